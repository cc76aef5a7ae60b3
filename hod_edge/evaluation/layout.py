"""MVTec AD's layout: test/good, test/<kind>, and ground_truth/<kind>/<stem>_mask.png."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hod_edge.addresses import redacted
from hod_edge.data.folders import labelled_files
from hod_edge.errors import HodError
from hod_edge.frames.decode import read_image

TEST, GOOD, MASKS = "test", "good", "ground_truth"


def absolute(path: str | Path) -> Path:
    """Without following links: a linked test folder has its masks beside the link."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def split(folder: str | Path) -> tuple[Path, list[Path]]:
    """The folder of good images and those of each kind of defect, from a set or its test folder."""
    test = Path(folder, TEST) if _holds(folder, TEST, GOOD) else Path(folder)
    if not _holds(test, GOOD):
        raise HodError(
            f"{redacted(folder)} has no folder {TEST}/{GOOD} or {GOOD}, as a set in MVTec AD's "
            "layout has. Give other data as --known and --unknown."
        )
    kinds = dict.fromkeys(name.parts[0] for name, _ in labelled_files(test))
    return test / GOOD, [test / kind for kind in kinds if kind != GOOD]


def expanded(known: Sequence[str], unknown: Sequence[str]) -> tuple[list[str], list[str]]:
    """With each whole set replaced by its good images if known, or else by its kinds of defect.

    If nothing is given as unknown, the defects of the known sets are.
    """
    good = [str(split(name)[0]) if _is_set(name) else name for name in known]
    sets = unknown or list(filter(_is_set, known))
    kinds = (kind for name in sets for kind in (split(name)[1] if _is_set(name) else [name]))
    return good, list(map(str, kinds))


def find_mask(image: Path) -> Path | None:
    """Where the mask of `image` is or should be, if it lies in a set that has masks."""
    image = absolute(image)
    test = next((folder for folder in image.parents if _has_masks(folder)), None)
    if test is None:
        return None
    plain = test.parent / MASKS / image.relative_to(test).with_suffix(".png")  # as in VisA
    usual = plain.with_stem(f"{image.stem}_mask")
    return plain if plain.exists() and not usual.exists() else usual


def read_mask(path: Path) -> np.ndarray:
    """True on defects: whatever is neither black nor transparent, so label maps do too."""
    marked = np.atleast_3d(read_image(path)) > 0
    return np.logical_and(marked[..., :3].any(2), marked[..., 3:].all(2))


def _is_set(name: str) -> bool:
    """It takes more than a folder "good", which may also be one class among several."""
    if _holds(name, TEST, GOOD):
        return _holds(name, MASKS) or _holds(name, "train")
    return _holds(name, GOOD) and _has_masks(absolute(name))


def _has_masks(folder: Path) -> bool:
    return folder.name == TEST and _holds(folder.parent, MASKS)


def _holds(folder: str | Path, *inner: str) -> bool:
    # Unlike Path's, this does not raise on a long address.
    return bool(folder) and os.path.isdir(Path(folder, *inner))  # noqa: PTH112

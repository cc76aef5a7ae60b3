"""Every form that DATA can take, as one list of named and labelled images."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from hod_edge import sample
from hod_edge.errors import HodError
from hod_edge.images.decode import SUFFIXES
from hod_edge.images.frames import Frame, Pixels, as_pixels

ONE_CLASS = "normal"  # the label of images that come without one
_SPLITS = {"test", "val", "valid", "validation"}


class Sample(NamedTuple):
    name: str  # relative to its source, so that a model can keep it
    label: str
    load: Callable[[], Pixels]


@dataclass(frozen=True)
class Source:
    """Images not yet decoded. `in_time_order` says that they are the frames of one recording."""

    samples: Iterable[Sample]
    count: int | None
    in_time_order: bool = False
    is_sample: bool = False  # the embedded one, which makes a model a demo


Data = str | os.PathLike[str] | Source


def open_source(data: Data) -> Source:
    if isinstance(data, Source):
        return data
    if not isinstance(data, str | os.PathLike):
        raise HodError(f"Data is given as a path, not as {type(data).__name__}.")
    path = Path(data)
    if path.is_dir():
        return _listed(_folder(path))
    if not path.exists():
        raise HodError(f"{path} does not exist. Give a folder of images or an .npz file.")
    if path.suffix.lower() == ".npz":
        return replace(_npz(path), is_sample=path.resolve() == sample.TRAIN)
    if path.suffix.lower() in SUFFIXES:
        return _listed([_sample(path.name, ONE_CLASS, path)])
    raise HodError(f"{path} is neither a folder of images nor an .npz file.")


def from_arrays(images: np.ndarray, labels: Sequence[object] | np.ndarray) -> Source:
    pairs = enumerate(zip(images, labels, strict=True))
    return _listed([_sample(f"#{row}", str(label), image) for row, (image, label) in pairs])


def image_files(folder: Path) -> list[Path]:
    """The images under `folder`, hidden ones aside, with frame9 before frame10."""

    def natural(path: Path) -> list[str | int]:
        parts = re.split(r"([0-9]+)", path.as_posix())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)]

    try:
        files = sorted(_walk(folder, frozenset()), key=lambda path: (natural(path), path))
    except OSError as error:
        raise HodError(f"Cannot list {error.filename}: {error.strerror}.") from error
    if not files:
        raise HodError(f"{folder} holds no images ({', '.join(sorted(SUFFIXES))}).")
    return files


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link back up the tree
        return
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, above | {real})
        elif path.suffix.lower() in SUFFIXES:
            yield path


def _sample(name: str, label: str, frame: Frame) -> Sample:
    return Sample(name, label, partial(as_pixels, frame))


def _listed(samples: list[Sample]) -> Source:
    return Source(samples, len(samples))


def _folder(folder: Path) -> list[Sample]:
    names = [path.relative_to(folder) for path in image_files(folder)]
    classes = {name.parts[0] for name in names if name.parent.parts}
    by_lower_case = {name.lower(): name for name in classes}
    if "train" in by_lower_case and _SPLITS & by_lower_case.keys():
        raise HodError(
            f"{folder} holds splits, not classes. "
            f"Name one of them, such as {folder / by_lower_case['train']}."
        )
    loose = [name for name in names if not name.parent.parts]
    if classes and loose:
        raise HodError(
            f"{folder} holds class folders and also {len(loose)} images of no class, such as "
            f"{loose[0]}. Move those into a class folder, or out."
        )
    return [
        _sample(name.as_posix(), name.parts[0] if classes else ONE_CLASS, folder / name)
        for name in names
    ]


def _npz(path: Path) -> Source:
    try:
        with np.load(path) as file:
            arrays = {key: file[key] for key in ("images", "labels", "classes") if key in file}
    except (BadZipFile, EOFError, OSError, TypeError, ValueError) as error:
        raise HodError(f"Cannot read {path} as an .npz of plain arrays: {error}") from error
    images = arrays.get("images")
    if images is None or images.ndim not in (3, 4) or not len(images):
        raise HodError(f"{path} needs an array 'images' of shape N x H x W or N x H x W x C.")
    labels = arrays.get("labels", np.full(len(images), ONE_CLASS))
    if labels.shape not in ((len(images),), (len(images), 1)):
        raise HodError(f"{path} has {len(images)} images but labels of shape {labels.shape}.")
    if "classes" in arrays and labels.dtype.kind in "iu":
        if labels.min() < 0 or labels.max() >= arrays["classes"].size:
            raise HodError(f"{path} has labels that are not positions in its array 'classes'.")
        labels = arrays["classes"].ravel()[labels]
    return from_arrays(images, labels.ravel().astype(str))

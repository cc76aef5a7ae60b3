"""Image lists as OpenOOD writes them: on each line a path and, after a space, its label."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from hod_edge.errors import HodError
from hod_edge.frames.decode import SUFFIXES

LIST_SUFFIXES = frozenset({".txt", ".lst", ".list"})

# Paths and labels may both hold spaces, so it is the image's extension that divides them.
_EXTENSION = "|".join(map(re.escape, SUFFIXES))
_LINE = re.compile(rf'"?(?P<path>.+(?:{_EXTENSION}))"?(?:\s+(?P<label>.+))?', re.IGNORECASE)
_OPENOOD_FOLDERS = ("images_classic", "images_largescale")


class Entry(NamedTuple):
    name: str  # never absolute
    label: str | None
    path: Path


def read_list(path: Path) -> list[Entry]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise HodError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise HodError(f"Cannot read {path}: {error.strerror}.") from error

    files: list[Path] = []
    labels: list[str | None] = []
    for number, line in enumerate(map(str.strip, lines), 1):
        match = _LINE.fullmatch(line)
        if not line or (line.startswith("#") and not match):
            continue
        if not match or (labels and (match["label"] is None) != (labels[0] is None)):
            raise HodError(
                f"Line {number} of {path} is {line[:80]!r}. Write an image's path on each line, "
                "and after it a space and a label, on every line or on none."
            )
        files.append(Path(match["path"].replace("\\", "/")))
        labels.append(match["label"])
    if not files:
        raise HodError(f"{path} lists no images.")
    root = _root(path, files)
    names = [Path(*file.parts[-2:]) if file.is_absolute() else file for file in files]
    return list(map(Entry, map(Path.as_posix, names), labels, (root / file for file in files)))


def _root(path: Path, files: list[Path]) -> Path:
    """The folder that the list's paths start from: the nearest one that has most of them."""
    above = path.absolute().parents
    roots = [folder / inner for folder in above for inner in ("", *_OPENOOD_FOLDERS)]
    tried = files[:: len(files) // 16 + 1]
    # Unlike Path.exists, this is False wherever the system cannot tell.
    found = {root: sum(os.path.exists(root / f) for f in tried) for root in [*roots, Path()]}  # noqa: PTH110
    root = max(found, key=found.__getitem__)
    if not found[root]:
        raise HodError(
            f"Cannot find the images of {path}, such as {files[0]}. Their paths start from the "
            "list's folder, a folder above it or the working folder."
        )
    return root

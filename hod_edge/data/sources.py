"""Every form that DATA can take, as one list of named and labelled images."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hod_edge import sample
from hod_edge.data.labels import ONE_CLASS
from hod_edge.data.lists import LIST_SUFFIXES, read_list
from hod_edge.data.npz import Npz
from hod_edge.data.video import VIDEO_SUFFIXES, Recording
from hod_edge.errors import HodError, HodWarning
from hod_edge.frames.decode import SUFFIXES
from hod_edge.frames.pixels import Frame, Pixels, as_pixels

_FORMS = "a folder of images, a video, an .npz file, an image list (.txt), cifar10 or cifar100"
_TRAINING = {"train", "training"}
_HELD_OUT = {"test", "testing", "val", "valid", "validation"}
# Listed although they cannot be read, so that they are reported and not silently passed over.
_OTHER_IMAGES = {".avif", ".dng", ".heic", ".heif", ".jp2", ".jxl"}


class Sample(NamedTuple):
    name: str  # relative to its source, so that a model can keep it
    label: str
    load: Callable[[], Pixels]


@dataclass(frozen=True)
class Source:
    """Images not yet decoded. `in_time_order` says that they are the frames of one recording."""

    samples: Iterable[Sample]  # may be gone through more than once
    count: int | None
    in_time_order: bool = False
    is_sample: bool = False  # the embedded one, which makes a model a demo


@dataclass(frozen=True)
class _Stream:
    start: Callable[[], Iterator[Sample]]

    def __iter__(self) -> Iterator[Sample]:
        return self.start()


Data = str | os.PathLike[str] | Source


def open_source(data: Data, split: str = "train") -> Source:
    """`split` is the part of "cifar10" or "cifar100" to take, unless named as in "cifar10:test"."""
    if isinstance(data, Source):
        return data
    if not isinstance(data, str | os.PathLike):
        raise HodError(f"Data is given as a path, not as {type(data).__name__}.")
    path, suffix = Path(data), Path(data).suffix.lower()
    if path.is_dir() and data != "":  # an unset shell variable is not the working folder
        return _listed(_folder(path))
    if not path.is_file():
        if named := re.fullmatch(r"(cifar100?)(?::(\w+))?", str(data).lower()):
            return _benchmark(named[1], named[2] or split)
        raise HodError(f"{data or 'An empty path'} does not exist. Give {_FORMS}.")
    if suffix in SUFFIXES:
        return _listed([_sample(path.name, ONE_CLASS, path)])
    if suffix in LIST_SUFFIXES:
        return _image_list(path)
    if suffix in VIDEO_SUFFIXES:
        return _video(path)
    if suffix == ".npz":
        return _npz(path)
    raise HodError(f"Cannot tell what {path} is from its extension. Give {_FORMS}.")


def from_arrays(images: np.ndarray, labels: Sequence[object] | np.ndarray) -> Source:
    return _listed(list(_numbered(images, labels)))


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
        elif path.suffix.lower() in SUFFIXES | _OTHER_IMAGES:
            yield path


def _sample(name: str, label: str, frame: Frame) -> Sample:
    return Sample(name, label, partial(as_pixels, frame))


def _numbered(images: Iterable[np.ndarray], labels: Iterable[object]) -> Iterator[Sample]:
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        yield _sample(f"#{row}", str(label), image)


def _listed(samples: list[Sample]) -> Source:
    return Source(samples, len(samples))


def _folder(folder: Path) -> list[Sample]:
    names = [path.relative_to(folder) for path in image_files(folder)]
    classes = {name.parts[0] for name in names if name.parent.parts}
    training = [name for name in classes if name.lower() in _TRAINING]
    if training and _HELD_OUT & {name.lower() for name in classes}:
        raise HodError(
            f"{folder} holds splits, not classes. Name one of them, such as {folder / training[0]}."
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
    file = Npz(path)
    labels = file.labels or [ONE_CLASS] * file.count
    samples = _Stream(lambda: _numbered(file.images(), labels))
    return Source(samples, file.count, is_sample=path.resolve() == sample.TRAIN)


def _image_list(path: Path) -> Source:
    return _listed([_sample(e.name, e.label or ONE_CLASS, e.path) for e in read_list(path)])


def _video(path: Path) -> Source:
    recording = Recording(path)
    numbers = recording.spread()

    def samples() -> Iterator[Sample]:
        taken = 0
        for number, pixels in recording.frames(numbers):
            taken += 1
            yield _sample(f"{path.name}#{number}", ONE_CLASS, pixels)
        if taken < 0.9 * len(numbers):
            warnings.warn(
                f"{path} claims {recording.length} frames but ends before frame {numbers[taken]}. "
                "It may have been cut off.",
                HodWarning,
                stacklevel=1,
            )

    return Source(_Stream(samples), len(numbers), in_time_order=True)


def _benchmark(name: str, split: str) -> Source:
    from hod_edge.data.benchmarks import load_benchmark  # slow to import, and seldom needed

    images, labels, classes = load_benchmark(name, split)
    return from_arrays(images, np.array(classes)[labels])

"""Every form that DATA can take, as one list of named and labelled images."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from hod_edge import sample
from hod_edge.addresses import redacted
from hod_edge.data.arrays import Frames, Labels, checked_frames, checked_labels
from hod_edge.data.folders import is_video_file, labelled_files
from hod_edge.data.labels import ONE_CLASS, normalised
from hod_edge.data.lists import LIST_SUFFIXES, read_list
from hod_edge.data.npz import Npz
from hod_edge.data.video import MOST_FRAMES, Recording
from hod_edge.errors import HodError
from hod_edge.frames.decode import SUFFIXES
from hod_edge.frames.pixels import Frame, Pixels, as_pixels

_FORMS = "a folder of images, a video, an .npz file, an image list (.txt), cifar10 or cifar100"


class Sample(NamedTuple):
    name: str  # relative to its source, so that a model can keep it
    label: str
    load: Callable[[], Pixels]


@dataclass(frozen=True)
class Source:
    """Images not yet decoded. Within a class, their order is taken for that in time."""

    samples: Iterable[Sample]  # may be gone through more than once
    count: int | None
    is_sample: bool = False  # the embedded one, which makes a model a demo
    parts: tuple["Source", ...] = ()  # the videos and runs of images that a folder joins
    classes: frozenset[str] = frozenset({ONE_CLASS})


@dataclass(frozen=True)
class _Stream:
    start: Callable[[], Iterator[Sample]]

    def __iter__(self) -> Iterator[Sample]:
        return self.start()


Data: TypeAlias = str | os.PathLike[str] | Frames | Source


def open_source(
    data: Data, split: str = "train", *, labels: Labels | None = None, channels: str = "rgb"
) -> Source:
    """`split` is the part of "cifar10" or "cifar100" to take, unless named as in "cifar10:test".

    `labels` and `channels` describe frames in memory: files know their classes and their colours.
    """
    if not isinstance(data, str | os.PathLike | Source):
        frames = checked_frames(data, channels)
        return from_arrays(frames, checked_labels(labels, len(frames)))
    if labels is not None:
        raise HodError("`labels` goes with arrays. A folder, list or .npz names its own classes.")
    if isinstance(data, Source):
        return data
    path, suffix = Path(data), Path(data).suffix.lower()
    # Unlike Path's, these do not take "" for the working folder, or raise on a long address.
    if os.path.isdir(data):  # noqa: PTH112
        return _folder(path)
    if not os.path.isfile(data):  # noqa: PTH113
        if named := re.fullmatch(r"(cifar100?)(?::(\w+))?", str(data).lower()):
            return _benchmark(named[1], named[2] or split)
        exists = os.path.exists(data)  # noqa: PTH110
        fault = "is a pipe or a device" if exists else "does not exist"
        raise HodError(f"{redacted(data) or 'An empty path'} {fault}. Give {_FORMS}.")
    if suffix in SUFFIXES:
        return _listed([_sample(path.name, ONE_CLASS, path)])
    if suffix in LIST_SUFFIXES:
        return _image_list(path)
    if is_video_file(path):
        return _video(path)
    if suffix == ".npz":
        return _npz(path)
    raise HodError(f"Cannot tell what {path} is from its extension. Give {_FORMS}.")


def from_arrays(images: Frames, labels: Labels) -> Source:
    return _listed(list(_numbered(images, labels)))


def _sample(name: str, label: str, frame: Frame) -> Sample:
    return Sample(name, normalised(label), partial(as_pixels, frame))


def _numbered(images: Frames, labels: Labels) -> Iterator[Sample]:
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        yield _sample(f"#{row}", str(label), image)


def _listed(samples: list[Sample]) -> Source:
    return Source(samples, len(samples), classes=frozenset(sample.label for sample in samples))


def _folder(folder: Path) -> Source:
    parts = []
    for is_video, files in groupby(labelled_files(folder), lambda file: is_video_file(file[0])):
        if is_video:
            parts += [_video_in(folder, name, label) for name, label in files]
        else:
            parts.append(_listed([_sample(n.as_posix(), label, folder / n) for n, label in files]))
    if len(parts) == 1:
        return parts[0]
    samples = _Stream(lambda: chain.from_iterable(part.samples for part in parts))
    count = sum(part.count or 0 for part in parts)
    classes = frozenset().union(*(part.classes for part in parts))
    return Source(samples, count, parts=tuple(parts), classes=classes)


def _video_in(folder: Path, name: Path, label: str) -> Source:
    video = _video(folder / name)

    def renamed(frame: Sample) -> Sample:
        return Sample((name.parent / frame.name).as_posix(), normalised(label), frame.load)

    samples = _Stream(lambda: map(renamed, video.samples))
    return replace(video, samples=samples, classes=frozenset({normalised(label)}))


def _npz(path: Path) -> Source:
    file = Npz(path)
    labels = file.labels or [ONE_CLASS] * file.count
    samples = _Stream(lambda: _numbered(file.images(), labels))
    classes = frozenset(map(normalised, set(labels)))
    return Source(samples, file.count, path.resolve() == sample.TRAIN, classes=classes)


def _image_list(path: Path) -> Source:
    return _listed([_sample(e.name, e.label or ONE_CLASS, e.path) for e in read_list(path)])


def _video(path: Path) -> Source:
    recording = Recording(path)

    def samples() -> Iterator[Sample]:
        for frame in recording.spread():
            yield _sample(f"{path.name}#{frame.number}", ONE_CLASS, frame.pixels)

    return Source(_Stream(samples), min(recording.length, MOST_FRAMES))


def _benchmark(name: str, split: str) -> Source:
    from hod_edge.data.benchmarks import load_benchmark  # slow to import, and seldom needed

    images, labels, classes = load_benchmark(name, split)
    return from_arrays(images, np.array(classes)[labels])

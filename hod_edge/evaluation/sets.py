"""The known and unknown images that a detector may fairly be measured on, with its verdicts."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from hod_edge.data.labels import ONE_CLASS, normalised
from hod_edge.data.sources import Data, Source, open_source
from hod_edge.data.stack import image_hash, load_each
from hod_edge.detector.detector import Detector
from hod_edge.detector.verdict import Verdict
from hod_edge.errors import HodError, HodWarning
from hod_edge.evaluation.layout import absolute
from hod_edge.frames.decode import SUFFIXES
from hod_edge.frames.pixels import Pixels
from hod_edge.model.model import Model
from hod_edge.statistics.intervals import effective_size

# Why an image is left out, by its key in the figures, for warnings and errors.
_REASONS = {
    "other_class": "of a class that the model does not have",
    "seen": "that the model has learnt",
    "in_both": "given as both known and unknown",
}


@dataclass(frozen=True)
class JudgedImage:
    source: Source
    position: int  # among the source's samples
    name: str  # within its set
    path: str  # with "#" and its number, for one of many in a file
    label: str
    hash: int
    verdict: Verdict  # without its heat map, or memory would grow with the patches


@dataclass(frozen=True)
class JudgedSet:
    """The images of a set that count, and how many were left out for each reason."""

    images: list[JudgedImage]
    unreadable: int
    left_out: dict[str, int] = field(default_factory=dict)

    @property
    def scores(self) -> np.ndarray:
        return np.array([image.verdict.score for image in self.images])

    @property
    def flagged_share(self) -> float:
        return float(np.mean([image.verdict.is_ood for image in self.images]))

    @cached_property
    def independent_images(self) -> float:
        return effective_size(self.scores, np.array([image.label for image in self.images]))


def judge(detector: Detector, data: Data, origin: str = "", *, progress: bool = False) -> JudgedSet:
    """A verdict on every readable image. `origin` is the file or folder that `data` came from."""
    source, preprocessing = open_source(data, "test"), detector.model.preprocessing

    def hashed(pixels: Pixels) -> tuple[Pixels, int]:
        return pixels, image_hash(preprocessing.unpainted(pixels))

    unreadable: list[str] = []
    loaded = load_each(source, hashed, unreadable, "Scoring" if progress else None)
    images = []
    for position, (name, label, _), (pixels, digest) in loaded:
        path, verdict = _path(origin, name), replace(detector.predict(pixels), heat=None)
        images.append(JudgedImage(source, position, name, path, label, digest, verdict))
    return JudgedSet(images, len(unreadable))


def read_again(
    images: Iterable[JudgedImage], progress: str | None = None
) -> Iterator[tuple[JudgedImage, Pixels]]:
    """Each of `images` with its pixels. Those of one source come in that source's order."""
    for _, group in groupby(images, lambda image: id(image.source)):
        wanted = {image.position: image for image in group}
        positions = sorted(wanted)
        every = islice(wanted[positions[0]].source.samples, positions[-1] + 1)
        samples = (sample for position, sample in enumerate(every) if position in wanted)
        for place, _, pixels in load_each(Source(samples, len(wanted)), lambda p: p, [], progress):
            yield wanted[positions[place]], pixels


def judge_sets(
    detector: Detector, known: Sequence[str], unknown: Sequence[str], *, progress: bool = False
) -> tuple[JudgedSet, dict[str, JudgedSet]]:
    """All of `known` as one set, and each of `unknown` by name, less what would bias a figure."""
    known_sources = list(_known_sources(known))  # a wrong path is refused before any scoring
    unknown_sources = {name: open_source(name, "test") for name in unknown}
    judged = partial(judge, detector, progress=progress)
    parts = [(_folder_of(absolute(name)), judged(source, name)) for name, source in known_sources]
    others = {name: judged(source, name) for name, source in unknown_sources.items()}

    familiar, foreign = _join(parts, model_classes(detector.model))
    seen = set(detector.model.trained_on.tolist())
    familiar = _leave_out(familiar, "--known", "other_class", lambda image: image.label in foreign)
    familiar = _leave_out(familiar, "--known", "seen", lambda image: image.hash in seen)
    both = {image.hash for image in familiar.images}
    both &= {image.hash for other in others.values() for image in other.images}

    def apart(judged: JudgedSet, name: str) -> JudgedSet:
        return _leave_out(judged, name, "in_both", lambda image: image.hash in both)

    return apart(familiar, "--known"), {name: apart(other, name) for name, other in others.items()}


def model_classes(model: Model) -> set[str]:
    return set(map(normalised, model.classes))


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _path(origin: str, name: str) -> str:
    folder = _folder_of(Path(origin))
    is_own_file = (folder / re.sub(r"#\d+$", "", name)).is_file()
    return str(folder / name) if is_own_file else f"{origin}#{name.removeprefix('#')}"


def _known_sources(names: Sequence[str]) -> Iterator[tuple[str, Source]]:
    """Each source once, after its name. The files of one folder form one source."""
    sources = {absolute(name): (name, open_source(name, "test")) for name in names}
    files: dict[Path, list[Source]] = {}
    for path, (name, source) in sources.items():
        is_image = path.is_file() and path.suffix.lower() in SUFFIXES
        if (is_image or path.is_dir()) and not sources.keys().isdisjoint(path.parents):
            continue  # part of a folder that is given too
        if is_image:
            files.setdefault(path.parent, []).append(source)
        else:
            yield name, source
    for folder, singles in files.items():
        samples = [sample for one in singles for sample in one.samples]
        yield str(folder), Source(samples, len(singles))


def _join(parts: Sequence[tuple[Path, JudgedSet]], classes: set[str]) -> tuple[JudgedSet, set[str]]:
    """One set, in which `test/*` has the labels of `test`, and the labels foreign to the model.

    Unless some label is one of `classes`, labels such as "day" and "night" are taken for no class.
    """
    class_parents = {folder.parent for folder, _ in parts if normalised(folder.name) in classes}
    unlabelled = all(image.label == ONE_CLASS for _, part in parts for image in part.images)
    if unlabelled and len({folder for folder, _ in parts}) > 1 and not class_parents:
        class_parents = {folder.parent for folder, _ in parts}
    images, labels = [], set()
    for folder, part in parts:
        own = {image.label for image in part.images}
        own = set() if own == {ONE_CLASS} else own
        if folder.parent in class_parents and not own & classes:
            label = normalised(folder.name)
            images += [replace(i, name=f"{label}/{i.name}", label=label) for i in part.images]
            labels.add(label)
        else:
            images += part.images
            labels |= own
    if labels and not labels & classes:
        warnings.warn(
            f"No label among the known images, such as {min(labels)!r}, is a class of the model. "
            "All are taken to be familiar.",
            HodWarning,
            stacklevel=3,
        )
    foreign = labels - classes - {ONE_CLASS} if labels & classes else set()
    return JudgedSet(images, sum(part.unreadable for _, part in parts)), foreign


def _leave_out(
    judged: JudgedSet, name: str, reason: str, unfit: Callable[[JudgedImage], bool]
) -> JudgedSet:
    dropped = list(filter(unfit, judged.images))
    if dropped:
        which = f"{_REASONS[reason]}, such as {dropped[0].name} ({dropped[0].label})"
        if len(dropped) == len(judged.images):
            raise HodError(f"{name} has no images but those {which}. Give other images.")
        message = f"Left out of {name}: {len(dropped)} of {len(judged.images)} images, {which}."
        warnings.warn(message, HodWarning, stacklevel=3)
    kept = [image for image in judged.images if not unfit(image)]
    return JudgedSet(kept, judged.unreadable, judged.left_out | {reason: len(dropped)})

"""Detection problems made from a folder of benchmark images. docs/quality.md gives its layout."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hod_edge.data.sources import Sample, Source, open_source

NEAR, FAR = "look-alikes", "wrong scenes"
_SCENES = ("trash", "steel", "land")
_FAR_SETS = ("textures", "places", "svhn", "mnist")


@dataclass(frozen=True)
class Problem:
    name: str
    train: Source
    known: Source
    unknown: dict[str, Source]


def listed(samples: list[Sample]) -> Source:
    return Source(samples, len(samples))


def samples_of(path: Path) -> list[Sample]:
    return list(open_source(path).samples)


def _where(samples: list[Sample], keep: Callable[[str], bool]) -> Source:
    return listed([sample for sample in samples if keep(sample.label)])


def _camera_sets(data: Path) -> list[Path]:
    return sorted(train.parent for train in (data / "camera").glob("*/train"))


def _wrong_scenes(folder: Path, split: str) -> Source:
    others = (folder.parent / name / split for name in _SCENES if name != folder.name)
    return listed([sample for other in others for sample in samples_of(other)[::3]])


def camera(data: Path) -> Iterator[Problem]:
    for folder in _camera_sets(data):
        train, test, near = (open_source(folder / part) for part in ("train", "test", "unknown"))
        yield Problem(folder.name, train, test, {NEAR: near, FAR: _wrong_scenes(folder, "test")})


def one_class(data: Path) -> Iterator[Problem]:
    for folder in _camera_sets(data):
        train, test = samples_of(folder / "train"), samples_of(folder / "test")
        for label in sorted({sample.label for sample in train}):
            others = {NEAR: _where(test, label.__ne__)}
            yield Problem(
                f"{folder.name}/{label}",
                _where(train, label.__eq__),
                _where(test, label.__eq__),
                others,
            )


def tuning(data: Path) -> Iterator[Problem]:
    """Each of three classes in turn as the unknown one, from the training folders alone."""
    for folder in _camera_sets(data):
        samples = samples_of(folder / "train")
        # Runs of ten files, since neighbours may show the same object.
        train = [sample for row, sample in enumerate(samples) if row % 40 >= 10]
        fresh = [sample for row, sample in enumerate(samples) if row % 40 < 10]
        for label in sorted({sample.label for sample in samples})[-3:]:
            unknown = {NEAR: _where(samples, label.__eq__), FAR: _wrong_scenes(folder, "train")}
            yield Problem(
                f"{folder.name}/{label}",
                _where(train, label.__ne__),
                _where(fresh, label.__ne__),
                unknown,
            )


def _cifar(data: Path, name: str, near: str) -> Iterator[Problem]:
    def part(stem: str) -> Source:
        return open_source(data / "cifar" / f"{stem}.npz")

    unknown = {stem: part(stem) for stem in (near, *_FAR_SETS)}
    known = listed(list(part(f"{name}_test").samples)[::4])
    yield Problem(name, part(f"{name}_train"), known, unknown)


SUITES: dict[str, Callable[[Path], Iterator[Problem]]] = {
    "camera": camera,
    "one-class": one_class,
    "tuning": tuning,
    "cifar10": lambda data: _cifar(data, "cifar10", "cifar100_sample"),
    "cifar100": lambda data: _cifar(data, "cifar100", "tin_cifar100"),
}

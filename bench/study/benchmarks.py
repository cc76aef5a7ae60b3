"""Reading a benchmark as two problems: one to choose settings on, and one to report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from hod_edge.data.sources import Sample, open_source
from hod_edge.data.stack import map_ahead
from hod_edge.errors import HodError
from study.splits import Splits

NAMES = ("many_signs", "cifar10", "cifar100")
_HELD_OUT = 2000
_CIFAR_NEAR = {
    "cifar10": ("cifar100_sample", "tin_cifar10"),
    "cifar100": ("cifar10_test", "tin_cifar100"),
}
_FAR = ("textures", "places", "svhn", "mnist")
_SIGN_SIZE = 35
_Parts = dict[str, list[Sample]]


@dataclass(frozen=True)
class Sources:
    """Each is any DATA. Without `validation` outliers, some known classes stand in for them."""

    train: str | Path
    test: str | Path
    validation: str | Path | None
    near: Sequence[str | Path]
    far: Sequence[str | Path]
    size: int = 32  # pixels a side


@dataclass(frozen=True)
class Limits:
    """The most images to take from the training set, the test set and each other set."""

    train: int | None = None
    test: int | None = None
    other: int | None = None


@dataclass(frozen=True)
class Benchmark:
    tuning: Splits  # holds no image that is reported on
    reported: Splits
    kinds: Mapping[str, Sequence[str]]  # the names of the "near" and the "far" sets


def named_sources(folder: Path, name: str) -> Sources:
    """One of `NAMES`, from a folder laid out as docs/dimensions.md says."""
    arrays = folder / "cifar" if (folder / "cifar").is_dir() else folder

    def files(*stems: str) -> list[Path]:
        return [arrays / f"{stem}.npz" for stem in stems]

    if name in _CIFAR_NEAR:
        train, test, validation = files(f"{name}_train", f"{name}_test", "tin_val")
        return Sources(train, test, validation, files(*_CIFAR_NEAR[name]), files(*_FAR))
    train, test, near = (folder / "camera" / name / part for part in ("train", "test", "unknown"))
    return Sources(train, test, None, [near], files(*_FAR[:2]), _SIGN_SIZE)


def load_benchmark(sources: Sources, limits: Limits) -> Benchmark:
    """Subsets are random, but always the same."""
    known = _samples(sources.train)
    if sources.validation:
        known, count = _shuffled(known), min(_HELD_OUT, len(known) // 5)
        tuning = {"train": known[count:][: limits.train], "held-out": known[:count][: limits.other]}
        tuning["validation"] = _shuffled(_samples(sources.validation))[: limits.other]
        reported = dict(tuning)
    else:
        tuning = _without_some_classes(known, limits)
        reported = {"train": _shuffled(known)[: limits.train]}

    reported["test"] = _shuffled(_samples(sources.test))[: limits.test]
    for data in (*sources.near, *sources.far):
        if (name := Path(data).stem) in reported | tuning:
            raise HodError(f"Two sets would be called {name!r}. Rename {data}.")
        reported[name] = _shuffled(_samples(data))[: limits.other]
    if {s.label for s in reported["test"]} - {s.label for s in reported["train"]}:
        raise HodError(f"{sources.test} has classes that the training images lack.")

    near, far = ([Path(data).stem for data in sets] for sets in (sources.near, sources.far))
    return Benchmark(
        _decoded(tuning, sources.size, ()),
        _decoded(reported, sources.size, (*near, *far)),
        {"near": near, "far": far},
    )


def _without_some_classes(known: list[Sample], limits: Limits) -> _Parts:
    """Every fourth class is unknown. The end of each other one is held out.

    The end and not a random part, since neighbouring files may show the same object.
    """
    labels = sorted({sample.label for sample in known})
    if len(labels) < 3:
        raise HodError("Give validation outliers, or at least three known classes.")
    parts: _Parts = {"train": [], "held-out": [], "validation": []}
    for place, label in enumerate(labels):
        samples = [sample for sample in known if sample.label == label]
        if place % 4 == 1:
            parts["validation"] += samples
        else:
            end = len(samples) - len(samples) // 4
            parts["train"] += samples[:end]
            parts["held-out"] += samples[end:]
    return {
        name: _shuffled(samples)[: limits.train if name == "train" else limits.other]
        for name, samples in parts.items()
    }


def _samples(data: str | Path) -> list[Sample]:
    return list(open_source(data).samples)


def _shuffled(samples: list[Sample]) -> list[Sample]:
    return [samples[i] for i in np.random.default_rng(0).permutation(len(samples))]


def _decoded(parts: _Parts, size: int, unknown: tuple[str, ...]) -> Splits:
    classes, train_labels = np.unique([s.label for s in parts["train"]], return_inverse=True)
    ends = np.cumsum([len(samples) for samples in parts.values()]).tolist()
    resized = map_ahead(lambda sample: sample.load().resized((size, size)), chain(*parts.values()))
    return Splits(
        images=np.fromiter(resized, (np.uint8, (size, size, 3)), ends[-1]),
        slices=dict(zip(parts, map(slice, [0, *ends], ends), strict=False)),
        train_labels=train_labels,
        test_labels=classes.searchsorted(np.array([s.label for s in parts.get("test", [])], str)),
        unknown=unknown,
    )

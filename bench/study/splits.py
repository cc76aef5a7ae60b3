"""One benchmark's images in one array, with the role that each stretch of it plays."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from hod_edge.data.sources import Sample, open_source
from hod_edge.data.stack import map_ahead
from hod_edge.errors import HodError

_HELD_OUT = 2000
_UNKNOWN_PER_SET = 2000
_CIFAR_NEAR = {
    "cifar10": ("cifar100_sample", "tin_cifar10"),
    "cifar100": ("cifar10_test", "tin_cifar100"),
}
_CIFAR_FAR = ("textures", "places", "svhn", "mnist")


@dataclass(frozen=True)
class Sources:
    """Known images to train and test on, and three kinds of unknown ones. Each is any DATA."""

    train: str | Path
    test: str | Path
    validation: str | Path
    near: Sequence[str | Path]
    far: Sequence[str | Path]


@dataclass(frozen=True)
class Splits:
    """`slices` has "train", "held-out", "validation", "test" and each near and far set.

    Training images come first, and are the bank. Settings are chosen on known images held out from
    the training set against the validation outliers, and on nothing else.
    """

    images: np.ndarray
    slices: dict[str, slice]
    train_labels: np.ndarray
    test_labels: np.ndarray
    near: tuple[str, ...]
    far: tuple[str, ...]

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.images.data)
        digest.update(repr(self.slices).encode() + self.train_labels.tobytes())
        return digest.hexdigest()[:12]

    @property
    def sizes(self) -> dict[str, int]:
        return {name: part.stop - part.start for name, part in self.slices.items()}

    def for_tuning(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of one value per image: the bank, the held-out known images, the validation outliers."""
        return (
            values[self.slices["train"]],
            values[self.slices["held-out"]],
            values[self.slices["validation"]],
        )


def cifar_sources(folder: Path, known: str) -> Sources:
    """The benchmark for "cifar10" or "cifar100", from .npz files in `folder` or its "cifar"."""
    folder = folder / "cifar" if (folder / "cifar").is_dir() else folder

    def files(*names: str) -> list[Path]:
        return [folder / f"{name}.npz" for name in names]

    train, test, validation = files(f"{known}_train", f"{known}_test", "tin_val")
    return Sources(train, test, validation, files(*_CIFAR_NEAR[known]), files(*_CIFAR_FAR))


def load_splits(
    sources: Sources, size: int, train_limit: int | None = None, test_limit: int | None = None
) -> Splits:
    """Read a subset that is random but always alike. A `test_limit` also cuts unknown sets."""

    def shuffled(data: str | Path) -> list[Sample]:
        samples = list(open_source(data).samples)
        return [samples[i] for i in np.random.default_rng(0).permutation(len(samples))]

    known = shuffled(sources.train)
    held_out = min(_HELD_OUT, len(known) // 5)
    parts = {
        "train": known[held_out:][:train_limit],
        "held-out": known[:held_out],
        "validation": list(open_source(sources.validation).samples),
        "test": shuffled(sources.test)[:test_limit],
    }
    near, far = (tuple(Path(data).stem for data in sets) for sets in (sources.near, sources.far))
    for name, data in zip(near + far, [*sources.near, *sources.far], strict=True):
        if name in parts:
            raise HodError(f"Two sets would be called {name!r}. Rename {data}.")
        parts[name] = shuffled(data)[: _UNKNOWN_PER_SET if test_limit else None]

    classes, train_labels = np.unique([s.label for s in parts["train"]], return_inverse=True)
    test_labels = [sample.label for sample in parts["test"]]
    if not np.isin(test_labels, classes).all():
        raise HodError(f"{sources.test} has classes that the training images lack.")

    ends = np.cumsum([len(samples) for samples in parts.values()]).tolist()
    resized = map_ahead(lambda sample: sample.load().resized((size, size)), chain(*parts.values()))
    return Splits(
        images=np.fromiter(resized, (np.uint8, (size, size, 3)), ends[-1]),
        slices=dict(zip(parts, map(slice, [0, *ends], ends), strict=False)),
        train_labels=train_labels,
        test_labels=np.searchsorted(classes, test_labels),
        near=near,
        far=far,
    )

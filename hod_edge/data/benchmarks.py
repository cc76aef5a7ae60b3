"""CIFAR-10 and CIFAR-100, through torchvision's download."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from hod_edge.errors import HodError

NAMES = ("cifar10", "cifar100")


class Benchmark(NamedTuple):
    images: np.ndarray  # uint8 (n, 32, 32, 3), RGB
    labels: np.ndarray  # (n,) positions in `classes`
    classes: list[str]


def load_benchmark(name: str, split: str = "train", folder: Path | None = None) -> Benchmark:
    """The "train" or "test" split. It is downloaded once, by default to the user's cache folder."""
    if name not in NAMES or split not in ("train", "test"):
        raise HodError(
            f"There is no {split!r} split of {name!r}. "
            f"Choose train or test, of {' or '.join(NAMES)}."
        )
    try:
        from torchvision import datasets
    except ImportError as error:
        raise HodError(f'Loading {name} needs torchvision: pip install -e ".[train]"') from error

    folder = folder or user_cache_path("hod-edge") / "datasets"
    reader = getattr(datasets, name.upper())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f"{name}.lock"):  # torchrun's processes all get here at once
            data = reader(folder, train=split == "train", download=True)
    except (OSError, RuntimeError) as error:
        raise HodError(
            f"Cannot download {name} ({error}). Fetch {reader.url} by other means into {folder}."
        ) from error
    return Benchmark(np.ascontiguousarray(data.data), np.array(data.targets), data.classes)

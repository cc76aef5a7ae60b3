"""One problem's images in one array, with the role that each stretch of it plays."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Splits:
    """`slices` starts with "train", which is also the bank.

    Choices are made on "held-out" known images against "validation" outliers, and on nothing else.
    Figures are those of "test" against each of the `unknown` sets. Either pair may be absent.
    """

    images: np.ndarray
    slices: dict[str, slice]
    train_labels: np.ndarray
    test_labels: np.ndarray
    unknown: tuple[str, ...]

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.images.data)
        digest.update(repr((self.slices, self.unknown)).encode())
        digest.update(self.train_labels.tobytes() + self.test_labels.tobytes())
        return digest.hexdigest()[:12]

    @property
    def sizes(self) -> dict[str, int]:
        return {name: part.stop - part.start for name, part in self.slices.items()}

"""What an encoder gives for a batch of images."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

_Table = TypeVar("_Table", bound="Table")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. Indexing selects rows of them all, and + appends."""

    def __len__(self) -> int:
        return len(self._columns()[0])

    def __getitem__(self: _Table, rows: np.ndarray | slice) -> _Table:
        return type(self)(*(column[rows] for column in self._columns()))

    def __add__(self: _Table, other: _Table) -> _Table:
        return self.joined([self, other])

    @classmethod
    def joined(cls: type[_Table], tables: Iterable[_Table]) -> _Table:
        columns = zip(*(table._columns() for table in tables), strict=True)
        return cls(
            *(c[0].joined(c) if isinstance(c[0], Table) else np.concatenate(c) for c in columns)
        )

    def _columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]


@dataclass(frozen=True, eq=False)
class Outputs(Table):
    """The graph's outputs under their ONNX names, float32."""

    head: np.ndarray  # (n, dim - 1), or (n, dim) without a novelty coordinate
    features: np.ndarray  # (n, rank), whitened; (n, 0) without a novelty coordinate
    patches: np.ndarray  # (n, rows, columns, patch_dim); (n, 0, 0, 0) in format 1

    @classmethod
    def named(
        cls, head: np.ndarray, features: np.ndarray | None = None, patches: np.ndarray | None = None
    ) -> "Outputs":
        """From whichever outputs a graph has. One that is not known here is a TypeError."""
        return cls(
            head,
            head[:, :0] if features is None else features,
            np.empty((len(head), 0, 0, 0), np.float32) if patches is None else patches,
        )

    @property
    def richest(self) -> np.ndarray:
        """The output that best tells images apart."""
        return self.features if self.features.size else self.head

    @property
    def finite(self) -> bool:
        return all(np.isfinite(values).all() for values in self._columns())


Encode = Callable[[np.ndarray], Outputs]  # of uint8 RGB images (n, height, width, 3)

"""The compiled loops. They trust their arguments: call them through their Python modules."""

import enum

import numpy as np

class Isa(enum.Enum):
    baseline = 0
    avx2 = 1
    avx512 = 2

def active_isa() -> Isa: ...
def limit_isa(limit: Isa) -> None:
    """Use the best instruction set of this processor that is not above `limit`."""

class Index:
    def __init__(self, tangents: np.ndarray, curvature: float) -> None: ...
    def search(
        self, queries: np.ndarray, threads: int, distances: np.ndarray, rows: np.ndarray
    ) -> None: ...
    @staticmethod
    def nbytes(count: int, dim: int) -> int: ...

def first_row_beyond(tangents: np.ndarray, norm: float) -> int:
    """The first row that is longer than `norm` or not finite, else -1."""

def resize(pixels: np.ndarray, out: np.ndarray, black: int, white: int) -> None: ...
def resize_yuv(
    y: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    row_shift: int,
    matrix: tuple[int, ...],
    window: tuple[int, int, int, int],
    out: np.ndarray,
) -> None:
    """`window` is top, left, height and width."""

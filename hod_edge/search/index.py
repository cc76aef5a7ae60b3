"""Exact nearest neighbours in the Lorentz model, over tangent vectors at the origin."""

import math
from bisect import bisect_right
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from hod_edge import _native
from hod_edge.cores import usable_cores
from hod_edge.cuda.availability import GpuError, open_on_gpu, warn_of_fallback
from hod_edge.errors import HodError
from hod_edge.search.limits import MAX_CUDA_K, MAX_RADIUS, MAX_ROWS

# Below this, the CPU has answered a query before a kernel has started.
_ROWS_WORTH_A_GPU = 10_000
_WHOLE = (int, np.integer)
_REAL = (float, np.floating, *_WHOLE)


class LorentzIndex:
    """A fixed bank of points that any number of threads may search at once.

    Args:
        tangents: (rows, dim) tangent vectors at the origin. They are copied, as float32.
        curvature: c > 0; the space has sectional curvature -c.
        device: "cpu", "cuda", or "auto" for CUDA if there is a GPU and the bank has 10,000 rows.
            A `k` above 1,024 is searched on the CPU in any case. If the GPU fails or differs from
            the CPU, "auto" warns once and goes on without it.
        threads: The most threads that share one call's queries; by default, one per usable core.
    """

    def __init__(
        self,
        tangents: ArrayLike,
        curvature: float = 1.0,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        if not (isinstance(curvature, _REAL) and 0 < curvature < math.inf):
            raise HodError(f"curvature is {curvature!r}. Pass a finite number above 0, such as 1.")
        _check_threads(threads)
        self.curvature = float(curvature)

        bank = _checked_tangents(tangents, "tangents", self.curvature)
        self._rows, self.dim = bank.shape
        if not 1 <= self._rows <= MAX_ROWS:
            raise HodError(
                f"The bank is empty or too large: it has {self._rows} rows. "
                f"Pass 1 to {MAX_ROWS} tangents."
            )
        if device == "auto" and self._rows < _ROWS_WORTH_A_GPU:
            device = "cpu"
        self._cpu, self._needs_cuda = _CpuSearch(bank, self.curvature, threads), device == "cuda"
        self._cuda = open_on_gpu(device, lambda: _cuda_search(bank, self.curvature, self._cpu))

    @property
    def device(self) -> str:
        return "cuda" if self._cuda else "cpu"

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        return (
            f"LorentzIndex(rows={len(self)}, dim={self.dim}, "
            f"curvature={self.curvature:g}, device={self.device!r})"
        )

    @property
    def nbytes(self) -> int:
        """The bank's bytes, padding and block bounds included.

        A batch with k = 1 may make the CPU keep a quarter more, for the rows rounded to bytes.
        """
        return (self._cuda or self._cpu).nbytes

    def search(
        self, queries: ArrayLike, k: int, threads: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the `k` nearest rows to each of the (n, dim) `queries`, on at most `threads`.

        Returns:
            float32 distances and int64 rows, each (n, k): nearest first, ties by row number.
        """
        if not (isinstance(k, _WHOLE) and 1 <= k <= self._rows):
            raise HodError(
                f"k is {k!r} and the bank has {self._rows} rows. "
                f"Pass a whole number from 1 to {self._rows}."
            )
        _check_threads(threads)
        queries = _checked_tangents(queries, "queries", self.curvature)
        if queries.shape[1] != self.dim:
            raise HodError(
                f"The queries have {queries.shape[1]} dimensions and the bank has {self.dim}. "
                "Embed both with the same model."
            )
        if (cuda := self._cuda) and k <= MAX_CUDA_K:
            try:
                return cuda.search(queries, int(k))
            except GpuError as error:
                if self._needs_cuda:
                    raise
                if self._cuda:  # or another thread has said so
                    self._cuda = None
                    warn_of_fallback(error)
        return self._cpu.search(queries, int(k), threads)


def rows_within(limit_bytes: int, dim: int) -> int:
    """The most rows of `dim` dimensions whose `LorentzIndex.nbytes` is within `limit_bytes`."""
    if dim < 1:
        raise HodError(f"dim is {dim}. Pass 1 or more.")
    counts = range(1, MAX_ROWS + 1)
    return bisect_right(counts, limit_bytes, key=lambda count: _native.Index.nbytes(count, dim))


class _Search(Protocol):
    nbytes: int

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]: ...


def _cuda_search(bank: np.ndarray, curvature: float, cpu: _Search) -> _Search:
    from hod_edge.search.index_cuda import CudaSearch

    return CudaSearch(bank, curvature, cpu.search)


class _CpuSearch:
    """The compiled search, for arguments that are already checked."""

    def __init__(self, bank: np.ndarray, curvature: float, threads: int | None) -> None:
        self._index = _native.Index(bank, curvature)
        self._threads = int(threads or usable_cores())
        self.nbytes = _native.Index.nbytes(*bank.shape)

    def search(
        self, queries: np.ndarray, k: int, threads: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        distances = np.empty((len(queries), k), np.float32)
        rows = np.empty((len(queries), k), np.int64)
        self._index.search(queries, int(threads or self._threads), distances, rows)
        return distances, rows


def _check_threads(threads: int | None) -> None:
    if threads is not None and not (isinstance(threads, _WHOLE) and threads >= 1):
        raise HodError(f"threads is {threads!r}. Pass 1 or more, or None for every core.")


def _checked_tangents(values: ArrayLike, name: str, curvature: float) -> np.ndarray:
    """`values` as a contiguous float32 matrix of points that float32 can tell apart."""
    try:
        given = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise HodError(f"Cannot read the {name} ({error}). Pass a NumPy array.") from error
    if given.dtype.kind not in "fiu":
        raise HodError(f"The {name} have dtype {given.dtype}. Pass an array of real numbers.")
    if given.ndim != 2 or given.shape[1] == 0:
        raise HodError(
            f"The {name} have shape {given.shape}. Pass shape (n, dim), or (1, dim) for one vector."
        )

    tangents = given
    if given.dtype != np.float32 or not given.flags.carray:
        with np.errstate(over="ignore"):  # reported below, as too far out
            tangents = given.astype(np.float32, order="C")

    row = _native.first_row_beyond(tangents, MAX_RADIUS / math.sqrt(curvature))
    if row < 0:
        return tangents
    if not np.isfinite(given[row]).all():
        raise HodError(
            f"Row {row} of the {name} is not finite. Remove it, or fix what made the NaN or inf."
        )
    raise HodError(
        f"Row {row} of the {name} lies at radius sqrt(curvature) * |v| = "
        f"{math.sqrt(curvature) * math.hypot(*given[row]):.4g}, and float32 cannot tell points "
        f"apart beyond {MAX_RADIUS:g}. Scale the vectors down or lower the curvature."
    )

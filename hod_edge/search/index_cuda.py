"""The host's side of nearest.cu and closest.cu, for arguments that are already checked."""

import ctypes
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hod_edge import geometry
from hod_edge.cuda.availability import gpu_errors
from hod_edge.cuda.driver import gpu
from hod_edge.cuda.kernel import fields, load_kernel
from hod_edge.cuda.memory import Pinned
from hod_edge.cuda.stream import CudaStream
from hod_edge.errors import HodError
from hod_edge.search.limits import MAX_CUDA_K, MAX_RADIUS

MAX_DIM = 4096  # a query and its list must fit in shared memory
FOUND = np.dtype([("row", "<u4"), ("distance", "<f4")])  # lorentz.h's Neighbour

Neighbours = tuple[np.ndarray, np.ndarray]  # distances and rows, each (n, k)

_CLUSTER = np.dtype("<f4, <f4, <f4, <i4, <i4")  # tiles.h's Cluster
_TALLY_BYTES = 16
_WARP, _TILE_ROWS = 32, 128
_SHARED_BYTES = 48 << 10
_MOST_QUERIES = 16  # per block: 64 running sums in each thread's registers
_CLOSEST_DIM, _CLOSEST_BYTES = 256, 128 << 10  # closest.cu's widest bank, and its smallest
_STAGING_BYTES = 32 << 20


class _Search(ctypes.Structure):
    _fields_ = (
        *fields(ctypes.c_void_p, "bank heads features clusters means axes tallies found"),
        *fields(ctypes.c_double, "sqrt_curvature max_norm"),
        *fields(ctypes.c_int, "quads queries k rank cluster_count axis_count"),
        *fields(ctypes.c_float, "growth cap lowest"),
    )


class Clusters(NamedTuple):
    """What a query's last coordinate is computed from, by the formula in nearest.cu."""

    means: np.ndarray  # (clusters, rank) float32
    axes: np.ndarray  # (any, rank) float32; cluster c has ``axes[starts[c]:starts[c + 1]]``
    starts: np.ndarray
    radii: np.ndarray
    slopes: np.ndarray
    floors: np.ndarray
    cap: float


class Tiling(NamedTuple):
    """A kernel, and the constants that it is compiled for."""

    kernel: str
    dim: int
    queries: int
    threads: int
    capacity: int = 0

    @classmethod
    def choose(cls, dim: int, k: int, queries: int, multiprocessors: int) -> "Tiling":
        """Of nearest.cu. A block takes as many queries as leave no multiprocessor idle.

        Rounding the share up lets all blocks run at once, unless they are full.
        """
        capacity = max(256, 1 << (2 * k - 1).bit_length())
        fitting = _SHARED_BYTES // (8 * capacity + 4 * dim + 64)
        queries = min(-(-queries // multiprocessors), fitting, _MOST_QUERIES)
        queries = 1 << queries.bit_length() - 1
        if queries > 1:
            return cls("nearest", dim, queries, 256, capacity)
        # 512 threads read a compact bank, up to 2,048 rows, at once.
        return cls("nearest", dim, 1, 512, max(capacity, 1024))

    @classmethod
    def closest(cls, dim: int) -> "Tiling":
        return cls("closest", dim, 8, 128)

    @property
    def source(self) -> str:
        return f"native/search/{self.kernel}.cu"

    @property
    def options(self) -> list[str]:
        return [f"-D{name.upper()}={getattr(self, name)}" for name in self._fields[1:]]

    def blocks(self, queries: int, rows: int) -> int:
        groups = -(-queries // self.queries)
        if self.kernel == "nearest":
            return groups
        return -(-groups * -(-rows // _TILE_ROWS) * _WARP // self.threads)


def shuffled(rows: int) -> np.ndarray:
    """The order in which the kernel meets a bank's rows."""
    return np.random.default_rng(0).permutation(rows)


def _tiles(tangents: np.ndarray, curvature: float) -> np.ndarray:
    rows, dim = tangents.shape
    order = shuffled(rows)
    table = np.zeros((rows + -rows % _TILE_ROWS, dim + -dim % 4 + 2), np.float32)
    table[:rows, :dim], table[:rows, -2] = geometry.poincare(
        tangents[order].astype(np.float64), curvature
    )
    table[rows:, -2] = np.nan
    words = table.view(np.uint32)
    words[:rows, -1] = order
    return words.reshape(-1, _TILE_ROWS, table.shape[1]).swapaxes(1, 2)


class DeviceBank:
    """A bank in device memory. With `clusters`, it computes each query's last coordinate too."""

    def __init__(
        self,
        stream: CudaStream,
        tangents: np.ndarray,
        curvature: float,
        clusters: Clusters | None = None,
    ) -> None:
        rows, self.dim = tangents.shape
        if self.dim > MAX_DIM:
            raise HodError(f"The bank has {self.dim} dimensions, and CUDA takes up to {MAX_DIM}.")
        self._stream, self._tiles = stream, stream.upload(_tiles(tangents, curvature))
        self.nbytes, self._rows = self._tiles.nbytes, rows
        self._search = search = _Search(bank=self._tiles.address, quads=(rows + 3) // 4)
        search.sqrt_curvature, search.max_norm = curvature**0.5, MAX_RADIUS / curvature**0.5
        # From this many queries on, nearest.cu's blocks are full and so share the bank's loads.
        self._few = _MOST_QUERIES * gpu().multiprocessors
        self._tallies = stream.upload(np.full((self._few, _TALLY_BYTES), 255, np.uint8))
        search.tallies = self._tallies.address
        if clusters:
            starts, lowest = clusters.starts, min(clusters.floors.min(), 0)
            columns = clusters.radii, clusters.slopes, clusters.floors - lowest
            table = np.array(list(zip(*columns, starts[:-1], starts[1:], strict=True)), _CLUSTER)
            self._clusters = list(map(stream.upload, (table, clusters.means, clusters.axes.T)))
            search.clusters, search.means, search.axes = (each.address for each in self._clusters)
            search.cluster_count, search.rank = clusters.means.shape
            search.axis_count = len(clusters.axes)
            search.cap, search.lowest = clusters.cap - lowest, lowest

    def enqueue(self, queries: int, k: int, heads: int, features: int, found: int) -> Tiling:
        """Queue the search. The last three are addresses, and `found` gets (queries, k) FOUND."""
        if k > MAX_CUDA_K:
            raise HodError(f"k is {k}, and CUDA takes up to {MAX_CUDA_K}.")
        search, tiling = self._search, self._tiling(queries, k)
        search.queries, search.k = queries, k
        search.heads, search.features, search.found = heads, features, found
        # A stage then fills at most the list's free room, unless it is four deviations unlucky.
        search.growth = (tiling.capacity - k) / (k + 6 * k**0.5 + 4)
        kernel = load_kernel(tiling.source, *tiling.options)
        kernel.launch(self._stream, tiling.blocks(queries, self._rows), tiling.threads, search)
        return tiling

    def _tiling(self, queries: int, k: int) -> Tiling:
        suits = self.dim <= _CLOSEST_DIM and self.nbytes > _CLOSEST_BYTES
        if suits and k == 1 and queries < self._few and not self._search.cluster_count:
            return Tiling.closest(self.dim)
        return Tiling.choose(self.dim, k, queries, gpu().multiprocessors)


def check_neighbours(
    found: np.ndarray,
    expected: Neighbours,
    queries: np.ndarray,
    bank: np.ndarray,
    curvature: float,
    slack: float = 0.0,
) -> None:
    """Raise unless the GPU `found` the CPU's distances, at rows that really are that far away."""
    (distances, rows), queries = expected, queries[:, None].astype(float)
    radii = np.maximum(*(geometry.radius(points, curvature) for points in (queries, bank[rows])))
    # One float32 step in the ball is a distance of about eps * cosh(radius).
    allowed = slack + 2e-6 * np.cosh(radii) / curvature**0.5 + 1e-4 * distances
    true = geometry.distance(queries, bank[found["row"] % len(bank)].astype(float), curvature)
    close = (abs(found["distance"] - distances) <= allowed) & (abs(true - distances) <= allowed)
    distinct = np.diff(np.sort(found["row"])).all()
    if not (close.all() and distinct and found["row"].max() < len(bank)):
        raise HodError("The GPU's search differs from the CPU's.")


class CudaSearch:
    """For queries on the host. The kernel reads and writes pinned memory, each byte once.

    Each tiling is a kernel of its own, so its first answers are compared with `on_cpu`'s.
    """

    def __init__(
        self, bank: np.ndarray, curvature: float, on_cpu: Callable[[np.ndarray, int], Neighbours]
    ) -> None:
        self._lock, self._tangents = threading.Lock(), bank.copy()
        self._curvature, self._on_cpu = curvature, on_cpu
        self._checked: set[Tiling] = set()
        with gpu():
            self._stream = CudaStream()
            self._bank = DeviceBank(self._stream, bank, curvature)
            self._queries = self._found = Pinned(0)
        self.nbytes = self._bank.nbytes
        self.search(0.9 * bank[[0, -1]], min(len(bank), 5))

    def search(self, queries: np.ndarray, k: int) -> Neighbours:
        distances = np.empty((len(queries), k), np.float32)
        rows = np.empty((len(queries), k), np.int64)
        step = _STAGING_BYTES // max(k * FOUND.itemsize, 4 * self._bank.dim)
        with gpu_errors(), gpu(), self._lock:
            for start in range(0, len(queries), step):
                part = slice(start, start + step)
                found = self._search(queries[part], k)
                distances[part], rows[part] = found["distance"], found["row"]
        return distances, rows

    def _search(self, queries: np.ndarray, k: int) -> np.ndarray:
        count = len(queries)
        if self._queries.nbytes < queries.nbytes:
            self._queries = Pinned(queries.nbytes)
        if self._found.nbytes < count * k * FOUND.itemsize:
            self._found = Pinned(count * k * FOUND.itemsize)
        self._queries.view(np.float32)[: queries.size] = queries.ravel()
        found = self._found.view(FOUND)[: count * k].reshape(count, k)
        last = found[:, -1]
        last["distance"] = np.nan  # stays if the kernel writes nothing
        try:
            tiling = self._bank.enqueue(count, k, self._queries.address, 0, self._found.address)
        finally:
            self._stream.synchronize()
        doubtful = ~np.isfinite(last["distance"]) | (last.view(np.uint64) == 0)
        if tiling not in self._checked:
            doubtful[:: -(-count // _MOST_QUERIES) | 1] = True
        if doubtful.any():
            asked, expected = queries[doubtful], self._on_cpu(queries[doubtful], k)
            check_neighbours(found[doubtful], expected, asked, self._tangents, self._curvature)
            self._checked.add(tiling)
        return found

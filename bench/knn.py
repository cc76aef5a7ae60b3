"""Time LorentzIndex against faiss and NumPy, one thread each.

The peers rank by the Lorentz inner product in float32, the usual way to search this space with
them. Their vectors are lifted to the hyperboloid beforehand and they return no distances, while
LorentzIndex is timed from tangents to distances.

The OpenBLAS inside faiss may not know a recent processor and fall back to slow kernels. If the
kernels printed differ from NumPy's, set OPENBLAS_CORETYPE to NumPy's.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product

import click
import faiss
import numpy as np
from harness import hardware, print_table, time_repeats
from threadpoolctl import threadpool_info, threadpool_limits

from hod_edge import _native
from hod_edge.search.index import LorentzIndex

CLUSTERS = 10
QUERIES = 512
SINGLE_QUERIES = 32
NUMPY_BATCH = 64  # keeps its score matrix small, which is quicker than one large product
REPEATS = 3


def make_points(rows: int, dim: int, clustered: bool) -> tuple[np.ndarray, np.ndarray]:
    """A bank and queries like it: classes at radius 2 with spread 0.5, or one Gaussian cloud."""
    rng = np.random.default_rng(0)
    points = rng.standard_normal((rows + QUERIES, dim), np.float32) / np.float32(np.sqrt(dim))
    if clustered:
        centres = rng.standard_normal((CLUSTERS, dim), np.float32)
        centres *= 2 / np.linalg.norm(centres, axis=1, keepdims=True)
        points = 0.5 * points + centres[rng.integers(CLUSTERS, size=len(points))]
    else:
        points *= 2
    return points[:rows], points[rows:]


def lift(tangents: np.ndarray, time_sign: int) -> np.ndarray:
    """Points of the hyperboloid. With one side's time negated, a dot product is Lorentz's."""
    radii = np.linalg.norm(tangents, axis=1, keepdims=True)
    return np.hstack([time_sign * np.cosh(radii), np.sinh(radii) / radii * tangents])


def numpy_search(bank: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    found = []
    for start in range(0, len(queries), NUMPY_BATCH):
        scores = queries[start : start + NUMPY_BATCH] @ bank.T
        nearest = np.argpartition(scores, -k, axis=1)[:, -k:]
        order = np.argsort(-np.take_along_axis(scores, nearest, 1), axis=1)
        found.append(np.take_along_axis(nearest, order, 1))
    return np.vstack(found)


@contextmanager
def faiss_through_blas() -> Iterator[None]:
    """By default faiss keeps its matrix product, often much the quicker, for larger batches."""
    default = faiss.cvar.distance_compute_blas_threshold
    faiss.cvar.distance_compute_blas_threshold = 0
    try:
        yield
    finally:
        faiss.cvar.distance_compute_blas_threshold = default


def seconds(call: Callable[[], object]) -> float:
    """The best of a few runs."""
    return float(time_repeats(call, REPEATS).min())


def batch_us(search: Callable, queries: np.ndarray, k: int) -> float:
    return 1e6 * seconds(lambda: search(queries, k)) / len(queries)


def single_us(search: Callable, queries: np.ndarray, k: int) -> float:
    singles = queries[:SINGLE_QUERIES, None]
    return 1e6 * seconds(lambda: [search(query, k) for query in singles]) / len(singles)


def against_peers(bank: np.ndarray, queries: np.ndarray, k: int) -> dict[str, str]:
    index = LorentzIndex(bank, device="cpu", threads=1)
    lifted_bank, lifted_queries = lift(bank, 1), lift(queries, -1)
    flat = faiss.IndexFlatIP(lifted_bank.shape[1])
    flat.add(lifted_bank)

    ours, ours_single = batch_us(index.search, queries, k), single_us(index.search, queries, k)
    theirs = batch_us(flat.search, lifted_queries, k)
    with faiss_through_blas():
        theirs_blas = batch_us(flat.search, lifted_queries, k)
    return {
        "batch us": f"{ours:.1f}",
        "faiss us": f"{theirs:.0f}",
        "faiss BLAS us": f"{theirs_blas:.0f}",
        "NumPy us": f"{batch_us(partial(numpy_search, lifted_bank), lifted_queries, k):.0f}",
        "x best faiss": f"{min(theirs, theirs_blas) / ours:.1f}",
        "single us": f"{ours_single:.1f}",
        "faiss single us": f"{single_us(flat.search, lifted_queries, k):.0f}",
    }


def own_costs(bank: np.ndarray, queries: np.ndarray, k: int) -> dict[str, str]:
    build = partial(LorentzIndex, bank, device="cpu", threads=1)
    index = build()
    return {
        "build ms": f"{1e3 * seconds(build):.2f}",
        "MB": f"{index.nbytes / 1e6:.3f}",
        "single us": f"{single_us(index.search, queries, k):.1f}",
        "batch us": f"{batch_us(index.search, queries, k):.1f}",
    }


@click.command(help=__doc__)
@click.option("--sweep", is_flag=True, help="Time LorentzIndex alone, from 256 rows to a million.")
def main(sweep: bool) -> None:
    if sweep:
        measure = own_costs
        cases = [(rows, 16, 5) for rows in (256, 2_000, 10_000, 100_000, 1_000_000)]
    else:
        measure = against_peers
        cases = [(50_000, 2, 50), (50_000, 16, 50), (50_000, 64, 50)]
        cases += [(30_000, 8, 5), (30_000, 24, 10), (60_000, 64, 5)]

    table = []
    with threadpool_limits(1):
        for clustered, (rows, dim, k) in product((True, False), cases):
            case = {"bank": "clusters" if clustered else "cloud", "rows": rows, "dim": dim, "k": k}
            table.append(case | measure(*make_points(rows, dim, clustered), k))
    print(*hardware().values(), _native.active_isa().name, f"faiss {faiss.__version__}", sep=", ")
    kernels = {pool["prefix"]: pool.get("architecture") for pool in threadpool_info()}
    print("BLAS kernels:", *(f"{name} {kernel}" for name, kernel in kernels.items() if kernel))
    print_table(table)


if __name__ == "__main__":
    main()

"""Time LorentzIndex against faiss and NumPy, one thread each.

The peers rank by the Lorentz inner product in float32, the usual way to search this space with
them. Their vectors are lifted to the hyperboloid beforehand and they return no distances, while
LorentzIndex is timed from tangents to distances.

The OpenBLAS inside faiss may not know a recent processor and fall back to slow kernels. If the
kernels printed differ from NumPy's, set OPENBLAS_CORETYPE to NumPy's.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import click
import faiss
import numpy as np
from harness import hardware, output_option, print_table, time_calls, time_repeats, write_results
from threadpoolctl import threadpool_info, threadpool_limits

from hod_edge import HodError, _native
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.bank.encoding import encode_array
from hod_edge.cli.output import plain_messages
from hod_edge.data.stack import ImageStack
from hod_edge.model.file import load_model
from hod_edge.search.index import LorentzIndex
from hod_edge.search.selection import spread

CLUSTERS = 10
QUERIES = 512
SINGLE_QUERIES = 32
NUMPY_BATCH = 64  # keeps its score matrix small, which is quicker than one large product
REPEATS = 3
FRAMES = 32  # whose patches are searched
BYTES_A_FLOAT = 4  # so a vector instruction multiplies this many times as many

# Rows, dimensions and k.
CASES = [(50_000, 2, 50), (50_000, 16, 50), (50_000, 64, 50)]
CASES += [(30_000, 8, 5), (30_000, 24, 10), (60_000, 64, 5)]
SWEEP = [(rows, 16, 5) for rows in (256, 2_000, 10_000, 100_000, 1_000_000)]

Row = dict[str, Any]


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


def faiss_search(flat: faiss.Index, blas: int, queries: np.ndarray, k: int) -> object:
    """Through its matrix product or not. By default it chooses by the batch's size, often badly."""
    default = faiss.cvar.distance_compute_blas_threshold
    faiss.cvar.distance_compute_blas_threshold = 0 if blas else 2**31 - 1
    try:
        return flat.search(queries, k)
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


def against_peers(bank: np.ndarray, queries: np.ndarray, k: int) -> Row:
    index = LorentzIndex(bank, device="cpu", threads=1)
    lifted_bank, lifted_queries = lift(bank, 1), lift(queries, -1)
    flat = faiss.IndexFlatIP(lifted_bank.shape[1])
    flat.add(lifted_bank)

    ours = batch_us(index.search, queries, k)
    theirs = [batch_us(partial(faiss_search, flat, blas), lifted_queries, k) for blas in (0, 1)]
    return {
        "batch us": ours,
        "faiss us": theirs[0],
        "faiss BLAS us": theirs[1],
        "NumPy us": batch_us(partial(numpy_search, lifted_bank), lifted_queries, k),
        "x best faiss": min(theirs) / ours,
        "single us": single_us(index.search, queries, k),
        "faiss single us": single_us(flat.search, lifted_queries, k),
    }


def own_costs(bank: np.ndarray, queries: np.ndarray, k: int) -> Row:
    build = partial(LorentzIndex, bank, device="cpu", threads=1)
    index = build()
    return {
        "build ms": 1e3 * seconds(build),
        "MB": index.nbytes / 1e6,
        "single us": single_us(index.search, queries, k),
        "batch us": batch_us(index.search, queries, k),
    }


def synthetic(measure: Callable[..., Row], cases: list[tuple[int, int, int]]) -> list[Row]:
    return [
        {"bank": "clusters" if clustered else "cloud", "rows": rows, "dim": dim, "k": k}
        | measure(*make_points(rows, dim, clustered), k)
        for clustered, (rows, dim, k) in product((True, False), cases)
    ]


def real_patches(path: Path, data: str) -> tuple[np.ndarray, np.ndarray]:
    """A model's patch bank, and the patches of some images, (images, cells, dim)."""
    model = load_model(path)
    if model.fp32.scorer.patches is None:
        raise HodError(f"{path} has no patches. Fit it again.")
    with ImageStack(data, model.preprocessing) as stack:
        found = encode_array(CpuEncoder(model.fp32.graph, 1), stack[spread(len(stack), FRAMES)])
    bank = model.fp32.scorer.patches.tangents
    return bank, found.patches.reshape(len(found), -1, bank.shape[1])


def multiply_adds_a_second() -> float:
    """In float32, as a matrix product that fits the cache reaches them."""
    square = np.ones((384, 384), np.float32)
    return len(square) ** 3 / float(time_repeats(lambda: square @ square, 100).min())


def patch_search(bank: np.ndarray, frames: np.ndarray) -> list[Row]:
    """faiss also ranks the tangents themselves by Euclidean distance, as PatchCore would."""
    index, (_, cells, dim) = LorentzIndex(bank, device="cpu", threads=1), frames.shape
    inner, euclidean = faiss.IndexFlatIP(dim + 1), faiss.IndexFlatL2(dim)
    inner.add(lift(bank, 1))
    euclidean.add(bank)

    def call(search: Callable, queries: np.ndarray) -> Callable[[int], object]:
        return lambda count: search(queries[count % len(queries)], 1)

    calls = {"ours": call(index.search, frames)}
    forms = {"IP": (inner, np.array([lift(f, -1) for f in frames])), "L2": (euclidean, frames)}
    for (name, (flat, queries)), blas in product(forms.items(), (0, 1)):
        calls[f"faiss {name}{' BLAS' * blas}"] = call(partial(faiss_search, flat, blas), queries)
    limit = 1e6 * cells * bank.size / multiply_adds_a_second()
    rows = []
    for cold in (True, False):
        times = {n: 1e3 * t["p50_ms"] for n, t in time_calls(calls, 2 * FRAMES, cold).items()}
        ours, *theirs = times.values()
        rows.append(
            {"caches": "cold" if cold else "warm", "shape": f"{cells} x {len(bank)} x {dim}"}
            | {f"{name} us": us for name, us in times.items()}
            | {"x best faiss": min(theirs) / ours, "float32 limit us": limit}
            | {"x byte limit": ours / (limit / BYTES_A_FLOAT)}
        )
    return rows


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--sweep", is_flag=True, help="Time LorentzIndex alone, from 256 rows to a million.")
@click.option(
    "--patches",
    type=(Path, str),
    multiple=True,
    metavar="MODEL DATA",
    help="Time this model's patch search on these images instead. May be repeated.",
)
@output_option("knn.json")
@plain_messages()
def main(sweep: bool, patches: tuple[tuple[Path, str], ...], output: Path) -> None:
    with threadpool_limits(1):
        if patches:
            table = [row for pair in patches for row in patch_search(*real_patches(*pair))]
        else:
            table = synthetic(own_costs, SWEEP) if sweep else synthetic(against_peers, CASES)
    isa = _native.active_isa().name
    print(*hardware().values(), isa, f"faiss {faiss.__version__}", sep=", ")
    pools = {pool["prefix"]: pool.get("architecture") for pool in threadpool_info()}
    kernels = {name: kernel for name, kernel in pools.items() if kernel}
    print("BLAS kernels:", kernels)
    print_table(table)
    write_results(output, isa=isa, faiss=faiss.__version__, blas=kernels, searches=table)


if __name__ == "__main__":
    main()

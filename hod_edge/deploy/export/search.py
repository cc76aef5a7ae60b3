"""`LorentzIndex` in ONNX. With points u of the Poincare ball and their weights w,

    sinh^2(sqrt(c) d / 2) = |u - u'|^2 w w'

Matrix products rank the bank, and their terms cancel. So they only make a shortlist, whose rows
are then measured by their differences from the query.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hod_edge import geometry
from hod_edge.deploy.export.builder import Tensor, joined
from hod_edge.search.limits import MAX_RADIUS

_TINY = 1e-30  # under a square root, as in geometry.py
_BLUR = np.finfo(np.float32).eps ** 0.5  # one product confuses rows within this times sinh(radius)
_GRID = 2.0**11  # sums of products of multiples of 1 / _GRID are exact in float32, up to 4
_MOST_PAIRS = 1 << 20  # of one frame's queries and rows that are ranked at once
_MOST_PARTS = 64
_SPARE = 64  # rows beyond the k-th, in all of one frame's shortlists together

_Ranking = Callable[[Tensor, np.ndarray, np.ndarray, int], tuple[Tensor, Tensor]]


class Found(NamedTuple):
    distances: Tensor  # (queries, k), nearest first
    rows: Tensor  # (queries, k) int64
    sound: Tensor  # (queries, 1) bool: false where `LorentzIndex` would refuse the query


def nearest(
    queries: Tensor,
    bank: np.ndarray,
    curvature: float,
    k: int,
    resolution: float,
    per_frame: int = 1,
) -> Found:
    """`queries` and `bank` are tangents, (any, dim). Each frame makes `per_frame` queries.

    Rows may be mistaken for each other if their distances are within `resolution`, which counts
    as at least 1e-5 sinh(radius) / sqrt(c).
    """
    scaled = queries * curvature**0.5
    squared_radii = scaled.squared_norm(keepdims=True)
    sound = squared_radii.op(
        "LessOrEqual", MAX_RADIUS**2
    )  # false for NaN, which must not be sorted
    radii = (squared_radii.where(sound, 0.0) + _TINY).op("Sqrt")
    points = scaled.where(sound, 0.0) * ((radii * 0.5).op("Tanh") / radii)

    blur = _BLUR * np.sinh(geometry.radius(bank, curvature).max()) / curvature**0.5
    rank = _ranked if blur <= resolution else _ranked_finely
    parts = min(-(-len(bank) * per_frame // _MOST_PAIRS), _MOST_PARTS, len(bank))
    keys, rows = [], []
    for part in np.array_split(np.arange(len(bank)), parts):
        count = min(k + _SPARE // per_frame, len(part))
        part_keys, places = _shortlist(points, bank[part], curvature, count, rank)
        keys.append(part_keys)
        rows.append(places + part[0].astype(np.int64))
    best, places = joined(keys, 1).top(k, largest=False)
    sinh_halves = best.op("Sqrt") * (radii * 0.5).op("Cosh")
    distances = sinh_halves.op("Asinh") * (2 / curvature**0.5)
    return Found(distances, joined(rows, 1).op("GatherElements", places, axis=1), sound)


def _shortlist(
    queries: Tensor, tangents: np.ndarray, curvature: float, count: int, rank: _Ranking
) -> tuple[Tensor, Tensor]:
    """The exact keys |u - u'|^2 w' of `count` rows that rank first, and those rows."""
    points, weights = geometry.poincare(tangents.astype(float), curvature)
    points = points.astype(np.float32).astype(float)  # as the graph will hold them
    rows, chosen = rank(queries, points, weights, count)
    gaps = chosen - queries.op("Unsqueeze", [1])
    return gaps.squared_norm() * queries.builder.op("Gather", weights, rows), rows


def _ranked(
    queries: Tensor, points: np.ndarray, weights: np.ndarray, count: int
) -> tuple[Tensor, Tensor]:
    """The first rows and their points, by the one product [u, |u|^2, 1] [-2 u', 1, |u'|^2] w'."""
    lifted = joined([queries, queries.squared_norm(keepdims=True)], 1).op("Pad", [0, 0, 0, 1], 1.0)
    matrix = np.vstack([-2 * points.T, np.ones(len(points)), (points * points).sum(1)]) * weights
    _, rows = (lifted @ matrix).top(count, largest=False)
    return rows, queries.builder.op("Gather", points, rows)


def _ranked_finely(
    queries: Tensor, points: np.ndarray, weights: np.ndarray, count: int
) -> tuple[Tensor, Tensor]:
    """As `_ranked`, for points that one product cannot tell apart, as near the ball's edge.

    Each u is split into h on a grid and a small rest l (Ozaki et al. 2012). In

        |u - u'|^2 = |h - h'|^2 + l (u + h) + l' (u' + h') - 2 (l h' + u l')

    the first term expands without any rounding, and the others are a thousand times smaller.
    """
    builder, on_grid = queries.builder, np.rint(points * _GRID) / _GRID
    bank_high, bank_low = builder.constant(on_grid), builder.constant(points - on_grid)
    high = (queries * _GRID).op("Round") / _GRID
    low = queries - high

    def products(own: Tensor, bank: Tensor) -> Tensor:
        # The bank goes first, because onnxruntime would keep a second, packed copy of the other.
        return bank.op("Gemm", own * -2.0, transB=1).op("Transpose", perm=[1, 0])

    coarse = products(high, bank_high) + high.squared_norm(keepdims=True) + (on_grid**2).sum(1)
    fine = products(low, bank_high) + products(queries, bank_low)
    fine = fine + (low * (queries + high)).sum(keepdims=True) + (points**2 - on_grid**2).sum(1)
    _, rows = ((coarse + fine) * weights).top(count, largest=False)
    return rows, bank_high.op("Gather", rows) + bank_low.op("Gather", rows)

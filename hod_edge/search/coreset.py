"""The rows that cover a set of points best: greedy k-centre (Gonzalez 1985), a batch at a time."""

import numpy as np

from hod_edge.search.index import LorentzIndex
from hod_edge.statistics.outliers import squared_distances

_CANDIDATES, _BATCH = 1024, 256
_ROUNDING = 1e-5
_SLACK = 0.92  # a chosen point is at least this far out, relative to the furthest of all


def coreset(
    points: np.ndarray, most: int, gaps: np.ndarray | None = None, radius: float = 0.0
) -> np.ndarray:
    """Up to `most` rows of `points`, each about the furthest from those before it.

    `gaps` are the points' distances to whatever covers them already. The choice ends early once
    every point lies within `radius` of something. Points are tangents, at a curvature of 1.
    """
    gaps = np.full(len(points), np.inf, np.float32) if gaps is None else gaps.copy()
    chosen: list[int] = []
    while len(chosen) < most and gaps.max(initial=0) > radius:
        batch = _furthest(points, gaps, min(_BATCH, most - len(chosen)), radius)
        distances, _ = LorentzIndex(points[batch], device="cpu").search(points, 1)
        np.minimum(gaps, distances[:, 0], out=gaps)
        gaps[batch] = 0
        chosen += batch
    return np.array(chosen, int)


def _furthest(points: np.ndarray, gaps: np.ndarray, most: int, radius: float) -> list[int]:
    """The greedy choice among the furthest points alone, for as long as no other could win.

    One pass over all the points then serves the whole batch.
    """
    if np.isinf(gaps[0]):  # nothing is covered yet
        return [0]
    count = min(_CANDIDATES, len(gaps))
    rows = np.argpartition(-gaps, count - 1)[:count]
    squares, left = squared_distances(points[rows], points[rows]), gaps[rows]
    between = np.sqrt(squares * (squares > _ROUNDING * squares.max()))  # a copy is at exactly 0
    np.fill_diagonal(between, 0)
    least = max(_SLACK * left.min() * (count < len(gaps)), radius)
    batch: list[int] = []
    while len(batch) < most and left[best := left.argmax()] > least:
        batch.append(int(rows[best]))
        left = np.minimum(left, between[best])
    return batch

"""The rows that cover a set of points best: greedy k-centre (Gonzalez 1985), a batch at a time."""

import numpy as np

from hod_edge.search.index import LorentzIndex
from hod_edge.statistics.outliers import squared_distances

_CANDIDATES, _BATCH = 1024, 256
_ROUNDING = 1e-5
_LOWERING = 0.97
_SLACK = 0.92  # a chosen point is at least this far out, relative to the furthest of all


def coreset(
    points: np.ndarray, most: int, gaps: np.ndarray | None = None, radius: float = 0.0
) -> np.ndarray:
    """Up to `most` rows of `points`, each about the furthest from those before it.

    `gaps` are the points' distances to whatever covers them already. The choice ends early once
    every point lies within `radius` of something. Points are tangents, at a curvature of 1.
    """
    cover = _Cover(points, gaps)
    chosen: list[int] = []
    while len(chosen) < most and cover.gaps.max(initial=0) > radius:
        batch = _furthest(points, cover.gaps, min(_BATCH, most - len(chosen)), radius)
        chosen += batch
        if len(chosen) < most:
            cover.add(batch)
    return np.array(chosen, int)


class _Cover:
    """Each point's gap to the chosen rows: exact for the furthest, and an upper bound for the rest.

    Most points soon lie too near a row ever to be chosen, and are not searched for again.
    """

    def __init__(self, points: np.ndarray, gaps: np.ndarray | None) -> None:
        self.gaps = np.full(len(points), np.inf, np.float32) if gaps is None else gaps.copy()
        self._points, self._seen = points, np.zeros(len(points), np.int32)  # batches
        self._batches: list[LorentzIndex] = []

    def add(self, batch: list[int]) -> None:
        level = self._least_candidate()
        self._batches.append(LorentzIndex(self._points[batch], device="cpu"))
        self.gaps[batch] = 0
        while True:
            self._update_from(level := _LOWERING * level)
            if (least := self._least_candidate()) >= level:
                return
            level = least

    def _least_candidate(self) -> float:
        rank = max(len(self.gaps) - _CANDIDATES, 0)
        return float(np.partition(self.gaps, rank)[rank])

    def _update_from(self, level: float) -> None:
        """Make exact every gap of `level` or more."""
        rows = np.flatnonzero(self.gaps >= level)
        for number, index in enumerate(self._batches):
            due = rows[(self._seen[rows] == number) & (self.gaps[rows] >= level)]
            distances, _ = index.search(self._points[due], 1)
            self.gaps[due] = np.minimum(self.gaps[due], distances[:, 0])
            self._seen[due] += 1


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

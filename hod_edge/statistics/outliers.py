"""Telling a few gross outliers from the bulk, and from a second population."""

import math

import numpy as np

MOST_STRAYS = 0.075  # of the data: a larger group of like images is a condition, such as night

_SEPARATION = 1.5  # between two conditions' means, in root-mean-square radii of the wider one
_REFERENCES = 2000  # points that neighbours are sought among, at most


def upper_fence(values: np.ndarray, spreads: float = 5.0) -> float:
    """``median + spreads * (80th percentile - median)`` of the values below that fence.

    This is sigma clipping with quantiles. It starts without the highest tenth, which could
    otherwise lift the fence over themselves.
    """
    fence = np.quantile(values, 0.9)
    for _ in range(3):
        median, high = np.quantile(values[values <= fence], [0.5, 0.8])
        fence = median + spreads * max(high - median, 0.05 * median)
    return float(fence)


def isolation(points: np.ndarray, company: int) -> np.ndarray:
    """Each point's distance to its `company`-th neighbour, which no smaller group can shorten."""
    step = math.ceil(len(points) / _REFERENCES)
    place = min(math.ceil(company / step), len(points[::step]) - 1)
    return np.sqrt(np.partition(squared_distances(points, points[::step]), place)[:, place])


def with_neighbours(
    marked: np.ndarray, candidates: np.ndarray, points: np.ndarray, votes: int, among: int
) -> np.ndarray:
    """`marked`, grown by the `candidates` with `votes` marks `among` their nearest points."""
    marked, rows = marked.copy(), np.flatnonzero(candidates & ~marked)
    neighbours = squared_distances(points[rows], points).argsort(1)[:, 1 : among + 1]
    for _ in range(3):
        marked[rows] |= marked[neighbours].sum(1) >= votes
    return marked


def conditions(points: np.ndarray) -> np.ndarray:
    """A number for each point: that of its well-separated population, by bisecting k-means."""
    found, fewest = np.zeros(len(points), int), max(MOST_STRAYS * len(points), 5)
    pending = [np.arange(len(points))]
    while pending:
        rows = pending.pop()
        if len(rows) < 2 * fewest:
            continue
        small, large = sorted(bisect(points[rows]), key=len)
        means = [points[rows[half]].mean(0) for half in (small, large)]
        radius = math.sqrt(points[rows[large]].var(0).sum())
        if len(small) >= fewest:
            radius = max(radius, math.sqrt(points[rows[small]].var(0).sum()))
        if np.linalg.norm(np.subtract(*means)) <= _SEPARATION * radius:
            continue
        pending.append(rows[large])
        if len(small) >= fewest:  # fewer may be strays, which must not hide a further split
            found[rows[small]] = found.max() + 1
            pending.append(rows[small])
    return found


def bisect(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of two groups, neither empty: 2-means from a split across the principal axis."""
    centred = points - points.mean(0)
    along = centred @ centred[np.square(centred).sum(1).argmax()]
    for _ in range(4):  # power iteration
        along = centred @ (centred.T @ (along / (np.abs(along).max() + 1e-30)))
    second = along > 0
    for _ in range(8):
        if second.all() or not second.any():  # the points are all alike
            second = np.arange(len(points)) >= len(points) // 2
            break
        a, b = centred[~second].mean(0), centred[second].mean(0)
        second = centred @ (b - a) > (b @ b - a @ a) / 2
    return np.flatnonzero(~second), np.flatnonzero(second)


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Euclidean, (m, width) and (n, width) -> (m, n). Accurate enough to rank neighbours by."""
    a, b = a - b.mean(0), b - b.mean(0)
    return np.maximum((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T, 0)

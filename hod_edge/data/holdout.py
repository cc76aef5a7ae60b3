"""Holding images out so that they are as new to the model as tomorrow's will be.

A held-out image with a near-copy in training scores too well, and the threshold it sets then
raises far more false alarms than promised. So near-duplicates stay together, files are held out in
runs, since neighbours by name are often neighbours in time, and a recording gives up its end.
"""

import numpy as np

from hod_edge.data.stack import ImageStack

_RUNS = 10  # per class
_NEAR = 0.35  # of the usual distance between two thumbnails of a class
_LINKS = 4  # nearest neighbours that each image can be tied to


def holdout_order(stack: ImageStack, seed: int) -> np.ndarray:
    """A place from 0 to 1 for each image within its class, for `hold_out`. Groups share a place."""
    if stack.in_time_order:
        return np.arange(len(stack)) / len(stack)
    rng = np.random.default_rng(seed)
    places = np.empty(len(stack))
    for label in np.unique(stack.labels):
        rows = np.flatnonzero(stack.labels == label)
        groups = near_duplicate_groups(stack.thumbnails[rows])
        # A slowly changing scene chains into one group, which only the files' order can cut.
        chained = np.bincount(groups)[groups] > len(rows) / 3
        groups[chained] = np.flatnonzero(chained)
        runs = rng.permutation(_RUNS)[groups * _RUNS // len(rows)]
        keys = runs * len(rows) + groups
        places[rows] = np.sort(keys).searchsorted(keys) / len(rows)
    return places


def hold_out(rows: np.ndarray, places: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Split `rows` into those kept and the last `count`, or a few more so as to cut no group.

    Each class keeps its first group, even if fewer are held out for it.
    """
    places = places[rows]
    held = places >= np.sort(places)[-count] if count else np.zeros(len(rows), bool)
    held &= places > 0
    return rows[~held], rows[held]


def near_duplicate_groups(thumbnails: np.ndarray) -> np.ndarray:
    """For each thumbnail, the first row of the group that chains of near-copies tie it to."""
    points = thumbnails.reshape(len(thumbnails), -1).astype(np.float32)
    points -= points.mean(0)
    squares = (points * points).sum(1)
    links = min(_LINKS + 1, len(points))
    nearest = np.empty((len(points), links), int)
    gaps = np.empty((len(points), links))
    usual = np.empty(len(points))
    for start in range(0, len(points), 256):
        block = slice(start, start + 256)
        squared = squares[block, None] + squares - 2 * points[block] @ points.T
        nearest[block] = squared.argpartition(links - 1)[:, :links]
        gaps[block] = np.take_along_axis(squared, nearest[block], 1)
        usual[block] = np.median(squared[:, :: len(points) // 512 + 1], 1)
    rows, columns = np.nonzero(gaps < _NEAR**2 * np.minimum(usual[:, None], usual[nearest]))
    ends = np.stack([rows, nearest[rows, columns]])

    groups = np.arange(len(points))
    while (groups[ends[0]] != groups[ends[1]]).any():
        roots = groups[ends]
        np.minimum.at(groups, roots.max(0), roots.min(0))
        while (groups[groups] != groups).any():
            groups = groups[groups]
    return groups

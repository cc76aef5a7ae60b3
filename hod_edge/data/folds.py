"""Holding images out so that they are as new to the model as tomorrow's will be.

A held-out image with a near-copy in training scores too well, and the threshold it sets then
raises far more false alarms than promised. So near-duplicates stay together, and images are held
out in blocks, since neighbours in a recording, or by name in a folder, are neighbours in time.
"""

import numpy as np

from hod_edge.statistics.outliers import squared_distances

_FEWEST = 3  # images of a group, for any to be held out
# Of the usual distance between two thumbnails of a group. Chance makes many images look alike, but
# seldom those that also follow one another.
_NEAR, _NEAR_IN_A_ROW = 0.15, 0.5
_MOST_COPIES = 30
_LINKS = 4  # nearest neighbours that each image can be tied to


def block_numbers(thumbnails: np.ndarray, groups: np.ndarray, blocks: int) -> np.ndarray:
    """For each image, which of its group's consecutive `blocks` it is in; -1 in a tiny group."""
    numbers = np.full(len(groups), -1)
    for group in np.unique(groups):
        if len(rows := np.flatnonzero(groups == group)) < _FEWEST:
            continue
        firsts = near_duplicate_groups(thumbnails[rows])
        # A slowly changing scene, or a part at every angle, chains into one group. Order cuts it.
        chained = np.bincount(firsts)[firsts] > min(len(rows) / 3, _MOST_COPIES)
        firsts[chained] = np.flatnonzero(chained)
        order = firsts.argsort(kind="stable")
        cuts = _cuts(thumbnails[rows[order]], blocks)
        numbers[rows] = cuts.searchsorted(np.sort(firsts).searchsorted(firsts), "right")
    return numbers


def _cuts(thumbnails: np.ndarray, blocks: int) -> np.ndarray:
    """Where each block but the first begins: near its even share, where the scene changes most."""
    points, count = thumbnails.reshape(len(thumbnails), -1).astype(np.float32), len(thumbnails)
    reach, cuts = min(count // blocks // 3, _MOST_COPIES), []
    for even in -(-np.arange(1, blocks) * count // blocks):
        places = np.arange(even - reach, even + reach + 1).clip(1, count - 1)
        gaps = [
            squared_distances(points[max(p - 3, 0) : p], points[p : p + 3]).min() for p in places
        ]
        cuts.append(places[np.argmax(gaps)])
    return np.array(cuts)


def near_duplicate_groups(thumbnails: np.ndarray) -> np.ndarray:
    """For each thumbnail, the first row of the group that chains of near-copies tie it to."""
    points = thumbnails.reshape(len(thumbnails), -1).astype(np.float32)
    links = min(_LINKS + 1, len(points))
    nearest = np.empty((len(points), links), int)
    gaps = np.empty((len(points), links))
    usual = np.empty(len(points))
    for start in range(0, len(points), 1024):
        block = slice(start, start + 1024)
        squared = squared_distances(points[block], points)
        nearest[block] = squared.argpartition(links - 1)[:, :links]
        gaps[block] = np.take_along_axis(squared, nearest[block], 1)
        usual[block] = np.median(squared[:, :: len(points) // 512 + 1], 1)
    in_a_row = np.abs(nearest - np.arange(len(points))[:, None]) <= 3
    near = np.where(in_a_row, _NEAR_IN_A_ROW, _NEAR)
    rows, columns = np.nonzero(gaps < near**2 * np.minimum(usual[:, None], usual[nearest]))
    ends = np.stack([rows, nearest[rows, columns]])

    groups = np.arange(len(points))
    while (groups[ends[0]] != groups[ends[1]]).any():
        roots = groups[ends]
        np.minimum.at(groups, roots.max(0), roots.min(0))
        while (groups[groups] != groups).any():
            groups = groups[groups]
    return groups

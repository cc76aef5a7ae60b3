"""Choosing rows where there is room for only so many."""

import numpy as np


def select_rows(labels: np.ndarray, hashes: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` positions, ascending: equally many of each class, as far as it has them.

    Within a class the smallest hashes win. That is a uniform sample, which keeps the density that
    a k-th neighbour's distance measures, and it is the same sample whenever it is drawn again.
    """
    order = np.lexsort((hashes, labels))
    turns = np.arange(len(order)) - labels[order].searchsorted(labels[order])
    return np.sort(order[turns.argsort(kind="stable")[:limit]])


def spread(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` positions, evenly from first to last."""
    return np.linspace(0, count - 1, min(count, max(most, 0))).round().astype(int)

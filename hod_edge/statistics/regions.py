"""The connected regions of a mask."""

import numpy as np


def connected_components(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Labels shaped like the 2-D `mask`, and their count, as `scipy.ndimage.label` gives them.

    Pixels that share an edge or a corner are connected. The background is 0, and the regions are
    numbered from 1 in reading order. The work is done on horizontal runs rather than on pixels.
    """
    mask = np.asarray(mask, bool)
    stride = mask.shape[1] + 1  # a blank column keeps runs from wrapping to the next row
    padded = np.zeros((len(mask), stride), bool)
    padded[:, :-1] = mask
    starts, ends = np.flatnonzero(np.diff(padded.ravel(), prepend=False)).reshape(-1, 2).T
    roots, regions = np.unique(
        _roots(len(starts), *_touching_runs(starts, ends, stride)), return_inverse=True
    )
    labels = np.zeros(mask.shape, np.int32)
    labels[mask] = np.repeat(regions + 1, ends - starts)
    return labels, len(roots)


def _touching_runs(
    starts: np.ndarray, ends: np.ndarray, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """Index pairs of a run [start, end) and each run that it touches in the row above."""
    first = ends.searchsorted(starts - stride)
    counts = starts.searchsorted(ends - stride, "right") - first
    lower = np.repeat(np.arange(len(starts)), counts)
    return lower, first[lower] + np.arange(len(lower)) - lower.searchsorted(lower)


def _roots(count: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The lowest node that edges (a, b) join each node to, by hooking and pointer jumping."""
    parents = np.arange(count)
    while (a != b).any():
        np.minimum.at(parents, np.maximum(a, b), np.minimum(a, b))
        while (parents[parents] != parents).any():
            parents = parents[parents]
        a, b = parents[a], parents[b]
    return parents

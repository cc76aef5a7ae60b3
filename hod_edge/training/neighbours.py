"""Choosing the k of a KNN score on validation outliers."""

import numpy as np

from hod_edge.search.index import LorentzIndex
from hod_edge.statistics.metrics import auroc

CANDIDATES = (1, 2, 5, 10, 20, 50, 100, 200, 300)
FLAT = 1e-12  # a curvature that float32 cannot tell from none


def choose_k(
    bank: np.ndarray, known: np.ndarray, unknown: np.ndarray, curvature: float
) -> tuple[int, float]:
    """The k whose k-th neighbour's distance has the best AUROC, as in the paper, and that AUROC.

    All three arrays are (n, dim) tangents. The `known` images must be outside the bank, and
    neither they nor the `unknown` ones should later calibrate or test the model. With a curvature
    of 0, distances are Euclidean.
    """
    index, most = (
        LorentzIndex(bank, curvature or FLAT, device="cpu"),
        min(CANDIDATES[-1], len(bank)),
    )
    return best_k(index.search(known, most)[0], index.search(unknown, most)[0])


def best_k(known: np.ndarray, unknown: np.ndarray) -> tuple[int, float]:
    """`choose_k` from each image's ascending distances to its neighbours, (n, neighbours)."""
    candidates = [k for k in CANDIDATES if k <= known.shape[1]]
    areas = {k: auroc(known[:, k - 1], unknown[:, k - 1]) for k in candidates}
    return max(areas.items(), key=lambda item: item[1])

"""Choosing the k of a KNN score on validation outliers, in curved or in flat space."""

import numpy as np
import torch

from hod_edge.search.index import LorentzIndex
from hod_edge.statistics.metrics import auroc

CANDIDATES = (1, 2, 5, 10, 20, 50, 100, 200, 300)

FLAT = 1e-12  # a curvature that float32 cannot tell from none
_WIDE = 160  # dimensions; from here a matrix product beats the index for a large batch


def make_index(bank: np.ndarray, curvature: float) -> LorentzIndex:
    """A one-thread index. With a curvature of 0 its distances are Euclidean."""
    return LorentzIndex(bank, curvature or FLAT, device="cpu", threads=1)


def nearest(
    bank: np.ndarray, queries: np.ndarray, k: int, curvature: float
) -> tuple[np.ndarray, np.ndarray]:
    """Distances to the `k` nearest rows of the bank and those rows, each (n, k), nearest first."""
    if curvature or bank.shape[1] < _WIDE:
        return make_index(bank, curvature).search(queries, k)
    rows = torch.as_tensor(bank)
    found = [
        torch.cdist(batch, rows).topk(k, largest=False)
        for batch in torch.as_tensor(queries).split(512)
    ]
    distances, indices = (torch.cat(part).numpy() for part in zip(*found, strict=True))
    return distances, indices


def choose_k(
    bank: np.ndarray, known: np.ndarray, unknown: np.ndarray, curvature: float
) -> tuple[int, float]:
    """The k whose k-th neighbour's distance has the best AUROC, as in the paper, and that AUROC.

    All three arrays are (n, dim) tangents. The `known` images must be outside the bank, and
    neither they nor the `unknown` ones should later calibrate or test the model.
    """
    candidates = [k for k in CANDIDATES if k <= len(bank)]
    distances, _ = nearest(bank, np.concatenate([known, unknown]), candidates[-1], curvature)
    areas = {k: auroc(*np.split(distances[:, k - 1], [len(known)])) for k in candidates}
    return max(areas.items(), key=lambda item: item[1])

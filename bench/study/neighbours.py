"""KNN search for every line of the study: curved or flat, from 2 dimensions to a backbone's."""

import numpy as np
import torch

from hod_edge.search.index import LorentzIndex
from hod_edge.training.neighbours import CANDIDATES, FLAT, best_k

_WIDE = 160  # dimensions; from here a matrix product beats the index for a large batch


def make_index(bank: np.ndarray, curvature: float) -> LorentzIndex:
    """A one-thread index. With a curvature of 0 its distances are Euclidean."""
    return LorentzIndex(bank, curvature or FLAT, device="cpu", threads=1)


def nearest(
    bank: np.ndarray, queries: np.ndarray, k: int, curvature: float
) -> tuple[np.ndarray, np.ndarray]:
    """Distances to the `k` nearest rows of the bank and their indices, (n, k), nearest first."""
    if curvature or bank.shape[1] < _WIDE:
        return make_index(bank, curvature).search(queries, k)
    points = torch.as_tensor(bank)
    found = [
        torch.cdist(batch, points).topk(k, largest=False)
        for batch in torch.as_tensor(queries).split(512)
    ]
    distances, indices = (torch.cat(part).numpy() for part in zip(*found, strict=True))
    return distances, indices


def tune_k(
    bank: np.ndarray, known: np.ndarray, unknown: np.ndarray, curvature: float
) -> tuple[int, float]:
    """The package's `choose_k`, through `nearest`."""
    most = min(CANDIDATES[-1], len(bank))
    distances, _ = nearest(bank, np.concatenate([known, unknown]), most, curvature)
    return best_k(*np.split(distances, [len(known)]))

"""KNN search for every line of the study: curved or flat, from 2 dimensions to a backbone's."""

import numpy as np
import torch

from hod_edge.search.index import LorentzIndex
from hod_edge.training.devices import training_device
from hod_edge.training.neighbours import FLAT

_WIDE = 160  # dimensions; from here a matrix product beats the index for a large batch


def nearest(
    bank: np.ndarray, queries: np.ndarray, k: int, curvature: float
) -> tuple[np.ndarray, np.ndarray]:
    """Distances to the `k` nearest rows of the bank and their indices, (n, k), nearest first."""
    if curvature or bank.shape[1] < _WIDE:
        return LorentzIndex(bank, curvature or FLAT, device="cpu", threads=1).search(queries, k)
    points = torch.as_tensor(bank, device=training_device())
    found = [
        torch.cdist(batch, points).topk(k, largest=False)
        for batch in torch.as_tensor(queries, device=points.device).split(512)
    ]
    distances, indices = (torch.cat(part).cpu().numpy() for part in zip(*found, strict=True))
    return distances, indices

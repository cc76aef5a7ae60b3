"""Drawing training rows from classes of unequal size."""

import torch
from torch import Tensor


def chances(classes: Tensor) -> Tensor:
    """Each row's weight in a draw: halfway between equal rows and equal classes."""
    _, members, counts = classes.unique(return_inverse=True, return_counts=True)
    return counts[members].float().rsqrt()


class Pool:
    """Draws rows in pairs of one class, so that each has a positive however many classes exist."""

    def __init__(self, features: Tensor, classes: Tensor, pairs: int) -> None:
        self.classes, order = classes.sort(stable=True)
        self.features, self.pairs, self.chances = features[order], pairs, chances(self.classes)
        self.firsts = torch.searchsorted(self.classes, self.classes)
        self.counts = torch.searchsorted(self.classes, self.classes, right=True) - self.firsts

    def draw(self) -> tuple[Tensor, Tensor]:
        rows = torch.multinomial(self.chances, self.pairs, replacement=True)
        partners = self.firsts[rows] + torch.randint(1 << 30, rows.shape) % self.counts[rows]
        rows = torch.cat([rows, partners])
        return self.features[rows], self.classes[rows]

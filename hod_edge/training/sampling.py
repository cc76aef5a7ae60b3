"""Drawing training images from classes of unequal size."""

import torch
from torch import Tensor


def chances(classes: Tensor) -> Tensor:
    """Square-root sampling: each image weighs 1 / sqrt(n) in a class of n."""
    _, members, counts = classes.unique(return_inverse=True, return_counts=True)
    return counts[members].float().rsqrt()


class Pool:
    """Draws features in pairs of one class, so that each has a positive in the batch."""

    def __init__(self, features: Tensor, classes: Tensor, pairs: int) -> None:
        self.classes, order = classes.sort(stable=True)
        self.features, self.pairs, self.chances = features[order], pairs, chances(self.classes)
        self.firsts = torch.searchsorted(self.classes, self.classes)
        self.counts = torch.searchsorted(self.classes, self.classes, right=True) - self.firsts

    def draw(self) -> tuple[Tensor, Tensor]:
        indices = torch.multinomial(self.chances, self.pairs, replacement=True)
        partners = (
            self.firsts[indices] + torch.randint(1 << 30, indices.shape) % self.counts[indices]
        )
        indices = torch.cat([indices, partners])
        return self.features[indices], self.classes[indices]

"""Heads that differ from HOD's in their geometry alone."""

import torch
from torch import Tensor, nn

from hod_edge.training.heads import TINY, Head


class EuclideanHead(Head):
    def distances(self, embeddings: Tensor) -> Tensor:
        a, b = embeddings.double(), embeddings.double()  # |a|² + |b|² - 2a·b cancels in float32
        squared = torch.addmm(a.square().sum(1)[:, None] + b.square().sum(1), a, b.T, alpha=-2)
        return squared.float().clamp_min(TINY).sqrt()


class SphericalHead(EuclideanHead):
    """Unit vectors, measured along great circles."""

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.normalize(super().forward(features), dim=-1)

    def distances(self, embeddings: Tensor) -> Tensor:
        half_chords = super().distances(embeddings) / 2
        return 2 * half_chords.clamp_max(1 - 1e-6).asin()  # asin is vertical at the antipode

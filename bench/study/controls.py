"""Heads that differ from HOD's in their geometry alone."""

import torch
from torch import Tensor, nn

from hod_edge import geometry
from hod_edge.training.heads import TINY, Head, lorentz_distances
from hod_edge.training.scratch import MAX_RADIUS

_RADIUS = 3.0  # where a circle is 3.3 times as long as a flat one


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


class CurvedHead(Head):
    """The Euclidean control's head, in a space curved so much that its rows lie near radius 3.

    HOD can escape its curvature by keeping near the origin. This head cannot.
    """

    def bend(self, embeddings: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Tangents, and the curvature at which `known` have that root-mean-square radius."""
        curvature = _RADIUS**2 / (known.square().sum(1).mean() + TINY)
        return geometry.bound_radius(embeddings, MAX_RADIUS, curvature), curvature

    def distances(self, embeddings: Tensor) -> Tensor:
        return lorentz_distances(*self.bend(embeddings, embeddings))

"""HOD with synthetic hyperbolic outliers (the HOD paper's section 3.3, Eq. 13 and 14)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from hod_edge import geometry
from hod_edge.training.heads import LorentzHead
from hod_edge.training.objectives import Contrastive

# The paper gives none of these counts. They make about as many outliers as the batch has rows.
_ROWS_PER_SEED = 10
_CANDIDATES = 50
_KEPT = 10


def wrapped_gaussian(centres: Tensor, sigma: float, count: int, c: Tensor | float) -> Tensor:
    """`count` draws around each centre, as tangents: (n, dim) -> (n, count, dim)."""
    noise = sigma * torch.randn(len(centres), count, centres.shape[1], device=centres.device)
    base = geometry.exp_origin(centres.double()[:, None], c)  # points cancel in float32
    steps = geometry.transport_from_origin(base, noise.double(), c)
    return geometry.log_origin(geometry.exp_map(base, steps, c), c).float()


def synthesise(tangents: Tensor, sigma: float, c: Tensor | float) -> tuple[Tensor, Tensor]:
    """Outliers (m, dim) around the rows nearest the origin, and which of them are accepted (m,).

    Follows the paper's text, since its printed inequality accepts everything: of the draws
    nearer the origin than their seed, keep the farthest. There may be none. A mask keeps shapes
    fixed, so a GPU never waits.
    """
    count = max(len(tangents) // _ROWS_PER_SEED, 1)
    seed_lengths, seeds = geometry.norm(tangents).topk(count, largest=False)
    candidates = wrapped_gaussian(tangents.index_select(0, seeds), sigma, _CANDIDATES, c)
    lengths = geometry.norm(candidates)
    lengths, kept = lengths.masked_fill(lengths >= seed_lengths[:, None], -1).topk(_KEPT)
    return candidates.take_along_dim(kept[..., None], 1).flatten(0, 1), lengths.flatten() >= 0


class Hyperplanes(nn.Module):
    """Tangents (n, dim) and their curvature -> one logit per hyperplane (n, count)."""

    def __init__(self, dim: int, count: int) -> None:
        super().__init__()
        self.orientations = nn.Parameter(torch.randn(count, dim) / dim**0.5)
        self.offsets = nn.Parameter(torch.zeros(count))

    def forward(self, tangents: Tensor, c: Tensor | float) -> Tensor:
        return geometry.hyperplane_logits(tangents, self.orientations, self.offsets, c)


class ContrastiveWithOutliers(Contrastive[LorentzHead]):
    """Eq. 14. From step `start`, adds a logistic loss on one hyperplane's logit f:

    ``alpha * (mean softplus(-f(embedding)) + mean softplus(f(outlier)))``.
    """

    def __init__(
        self,
        encoder: nn.Module,
        head: LorentzHead,
        temperature: float,
        *,
        dim: int,
        alpha: float,
        sigma: float,
        start: int,
    ) -> None:
        super().__init__(encoder, head, temperature)
        self.boundary = Hyperplanes(dim, 1)
        self.alpha, self.sigma, self.start = alpha, sigma, start
        self.changes_at = (start,)

    def loss(self, features: Tensor, labels: Tensor, step: int) -> Tensor:
        tangents, c = self.head(features), self.head.curvature()
        loss = self.contrast(tangents, labels)
        known = softplus(-self.boundary(tangents, c)).mean()
        if step < self.start:
            return loss + 0 * known  # DistributedDataParallel waits for every parameter's gradient
        outliers, accepted = synthesise(tangents, self.sigma, c)
        unknown = softplus(self.boundary(outliers, c))[:, 0] * accepted
        return loss + self.alpha * (known + unknown.sum() / accepted.sum().clamp_min(1))

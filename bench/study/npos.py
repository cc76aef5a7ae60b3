"""The spherical baselines: CIDER (Ming et al. 2023) and its extension NPOS (Tao et al. 2023)."""

import math
from dataclasses import astuple, dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from hod_edge.training.objectives import Objective
from study.controls import SphericalHead

_MOMENTUM = 0.95
_DISPERSION_WEIGHT = 0.5
_OUTLIER_WEIGHT = 0.1
_SEEDS = 2
_SIGMA = 0.1


class Cider(Objective):
    """Compactness around moving class prototypes, plus half the prototypes' dispersion."""

    prototypes: Tensor

    def __init__(
        self, encoder: nn.Module, head: SphericalHead, temperature: float, *, dim: int, classes: int
    ) -> None:
        super().__init__(encoder, head)
        self.temperature = temperature
        self.register_buffer("prototypes", torch.zeros(classes, dim))

    def loss(self, features: Tensor, labels: Tensor, step: int) -> Tensor:
        embeddings = self.head(features)
        prototypes = self.moved_prototypes(embeddings, labels)
        self.prototypes.copy_(prototypes.detach())  # in place, for a CUDA graph
        cosines = embeddings @ prototypes.detach().T
        compactness = functional.cross_entropy(cosines / self.temperature, labels)

        itself = torch.eye(len(prototypes), dtype=torch.bool, device=labels.device)
        between = (prototypes @ prototypes.T / self.temperature).masked_fill(itself, -math.inf)
        dispersion = between.logsumexp(1).mean() - math.log(len(prototypes) - 1)
        return compactness + _DISPERSION_WEIGHT * dispersion

    def moved_prototypes(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """The row-by-row moving average in closed form, normalised once at the end."""
        members, places, counts = _class_order(labels, len(self.prototypes))
        weights = (1 - _MOMENTUM) * _decay(counts[labels] - 1 - places)
        moved = _decay(counts)[:, None] * self.prototypes + (members.T * weights) @ embeddings
        return functional.normalize(moved, dim=1)


@dataclass(frozen=True)
class SynthesisSizes:
    """How much NPOS synthesises each step. The defaults are the published ones."""

    queue: int = 1000  # features remembered per class
    neighbour: int = 300  # the k of the KNN distance that finds a class's boundary
    boundary: int = 200  # farthest features, from which the seeds are drawn
    candidates: int = 600  # per seed
    kept: int = 200  # per class

    def divided(self, divisor: int) -> "SynthesisSizes":
        return SynthesisSizes(*(size // divisor for size in astuple(self)))


def synthesise(queues: Tensor, sizes: SynthesisSizes) -> Tensor:
    """Features (classes, queue, width) -> outliers beyond their edge (classes, kept, width)."""
    units = functional.normalize(queues, dim=2)

    def farthest(features: Tensor, count: int) -> Tensor:
        cosines = functional.normalize(features, dim=2) @ units.mT
        knn_distances = -cosines.topk(sizes.neighbour, sorted=False).values.amin(2)
        return features.take_along_dim(knn_distances.topk(count).indices[..., None], 1)

    draws = torch.rand(len(queues), sizes.boundary, 1, device=queues.device).topk(_SEEDS, 1).indices
    seeds = farthest(queues, sizes.boundary).take_along_dim(draws, 1)
    noise = _SIGMA * torch.randn(sizes.candidates, queues.shape[2], device=queues.device)
    return farthest((seeds[:, :, None] + noise).flatten(1, 2), sizes.kept)


class Npos(Cider):
    """From step `start` on, a small MLP also tells the encoder's features from synthetic ones."""

    queues: Tensor
    seen: Tensor
    synthesised: Tensor  # outliers that have entered the loss

    def __init__(
        self,
        encoder: nn.Module,
        head: SphericalHead,
        temperature: float,
        *,
        dim: int,
        classes: int,
        width: int,
        start: int,
        sizes: SynthesisSizes,
    ) -> None:
        super().__init__(encoder, head, temperature, dim=dim, classes=classes)
        self.start, self.sizes = start, sizes
        self.changes_at = (start,)
        self.discriminator = nn.Sequential(nn.Linear(width, 16), nn.ReLU(), nn.Linear(16, 1))
        self.register_buffer("queues", torch.zeros(classes, sizes.queue, width))
        self.register_buffer("seen", torch.zeros(classes, dtype=torch.long))
        self.register_buffer("synthesised", torch.tensor(0))

    def loss(self, features: Tensor, labels: Tensor, step: int) -> Tensor:
        loss = super().loss(features, labels, step)
        self.remember(features.detach(), labels)
        real = functional.softplus(-self.discriminator(features)).sum()
        if step < self.start:
            return loss + 0 * real  # DistributedDataParallel waits for every parameter's gradient
        outliers = synthesise(self.queues, self.sizes)
        full = self.seen >= self.sizes.queue
        synthetic = (functional.softplus(self.discriminator(outliers)).sum((1, 2)) * full).sum()
        count = full.sum() * self.sizes.kept
        self.synthesised += count
        return loss + _OUTLIER_WEIGHT * (real + synthetic) / (len(features) + count)

    def remember(self, features: Tensor, labels: Tensor) -> None:
        _, places, counts = _class_order(labels, len(self.seen))
        self.queues[labels, (self.seen[labels] + places) % self.sizes.queue] = features
        self.seen += counts


def _decay(moves: Tensor) -> Tensor:
    return (moves * math.log(_MOMENTUM)).exp()


def _class_order(labels: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Membership (n, classes), each row's place among those of its class (n,), class sizes."""
    members = labels[:, None] == torch.arange(classes, device=labels.device)
    running = members.cumsum(0)
    return members, running.take_along_dim(labels[:, None], 1)[:, 0] - 1, running[-1]

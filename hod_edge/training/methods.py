"""The six methods of the study with their published settings, on any encoder."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hod_edge.errors import HodError
from hod_edge.training.checkpoint import Checkpoint
from hod_edge.training.distributed import shard
from hod_edge.training.heads import Head, LorentzHead, SphericalHead
from hod_edge.training.loop import Recipe, seeded, train
from hod_edge.training.npos import Cider, Npos, Synthesis
from hod_edge.training.objectives import Contrastive, Objective
from hod_edge.training.synthesis import ContrastiveWithOutliers

METHODS = ("hod", "hod-synthesis", "euclidean", "spherical", "npos", "cider")
PROTOTYPE_METHODS = ("npos", "cider")

# The paper has no bound. Beyond this one float32 cannot tell neighbours apart.
_MAX_RADIUS = 8.0


@dataclass(frozen=True)
class Run:
    """One training run. The defaults are the papers'; their schedules scale with `steps`."""

    method: str = "hod"
    dim: int = 128
    steps: int = 20_000
    batch: int = 256  # images, each seen as two views
    seed: int = 0
    rate_factor: float = 1.0  # on the published learning rate
    temperature_factor: float = 1.0
    alpha: float = 0.1  # weight of hod-synthesis's outlier term
    sigma: float = 0.01  # spread of its outliers
    start: int | None = None  # its first step; a twentieth of the way unless given
    npos_sizes: Synthesis = field(default_factory=Synthesis)

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise HodError(f"Unknown method {self.method!r}. Choose from {', '.join(METHODS)}.")
        if min(self.dim, self.steps, self.batch) < 1:
            raise HodError("The dimension, the steps and the batch size must each be at least 1.")
        if not (self.alpha >= 0 and self.sigma > 0):
            raise HodError("alpha must be at least 0, and sigma above 0.")
        if self.start is not None and not 0 <= self.start < self.steps:
            raise HodError(f"Synthesis must start within the {self.steps} steps of training.")

    def recipe(self, device: torch.device) -> Recipe:
        recipe = (
            Recipe(self.steps, "sgd", rate=0.1, decay=1e-4)
            if self.method in PROTOTYPE_METHODS
            else Recipe(self.steps, "adamw", rate=1e-3, decay=0.2, warmup=self.steps // 50)
        )
        rate = recipe.rate * self.rate_factor
        return replace(recipe, rate=rate, seed=self.seed, mixed_precision=has_bfloat16(device))

    def objective(self, encoder: nn.Module, width: int, classes: int) -> Objective:
        if self.method in PROTOTYPE_METHODS:
            sphere = SphericalHead(width, self.dim, hidden=width)
            shared = encoder, sphere, 0.1 * self.temperature_factor
            if self.method == "cider":
                return Cider(*shared, dim=self.dim, classes=classes)
            start, sizes = self.steps * 2 // 5, self.npos_sizes
            return Npos(
                *shared, dim=self.dim, classes=classes, width=width, start=start, sizes=sizes
            )

        # The paper gives no head, temperature or initial curvature. Its optimiser settings are
        # those of MERU (Desai et al. 2023), so these are too.
        temperature = 0.07 * self.temperature_factor
        if self.method in ("euclidean", "spherical"):
            kind = Head if self.method == "euclidean" else SphericalHead
            control = kind(width, self.dim, hidden=0, learn_scale=True)
            return Contrastive(encoder, control, temperature)
        head = LorentzHead(
            width,
            self.dim,
            hidden=0,
            learn_scale=True,
            learn_curvature=True,
            max_radius=_MAX_RADIUS,
        )
        if self.method == "hod":
            return Contrastive(encoder, head, temperature)
        start = self.steps // 20 if self.start is None else self.start
        return ContrastiveWithOutliers(
            encoder,
            head,
            temperature,
            dim=self.dim,
            alpha=self.alpha,
            sigma=self.sigma,
            start=start,
        )


@dataclass(frozen=True)
class Embedded:
    """What a trained network makes of some inputs. `curvature` is 0 outside hyperbolic space."""

    embeddings: np.ndarray
    features: np.ndarray
    curvature: float
    head_bytes: int


def has_bfloat16(device: torch.device) -> bool:
    """Whether mixed precision runs natively, and so saves time."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def fit_run(
    run: Run,
    build_encoder: Callable[[], tuple[nn.Module, int]],
    views: Callable[[Tensor], Tensor],
    labels: Tensor,
    *,
    progress: str | None = None,
    checkpoint: Checkpoint | None = None,
) -> Objective:
    """Train on the device of `labels`, which count from 0.

    `build_encoder` returns a fresh encoder and the width of its features. `views` gets the rows of
    a batch, each twice in succession, and returns this process's share of the encoder's inputs.
    """
    classes = int(labels.max()) + 1
    if classes < 2:
        raise HodError("This method learns by contrasting classes. Give it at least two.")
    with seeded(run.seed):
        objective = run.objective(*build_encoder(), classes).to(labels.device)

    def draw(step: int) -> Sequence[Any]:
        rows = torch.randint(len(labels), (run.batch,), device=labels.device).repeat_interleave(2)
        return views(rows), shard(labels[rows]), step

    recipe, scales = run.recipe(labels.device), {"judge.": 0.1}
    train(objective, draw, recipe, rate_scales=scales, progress=progress, checkpoint=checkpoint)
    return objective


@torch.no_grad()
def encode(encoder: Callable[[Tensor], Tensor], batches: Iterable[Tensor]) -> Tensor:
    """The float32 features of all batches, computed in mixed precision where that is faster."""
    features = []
    for batch in batches:
        with torch.autocast(batch.device.type, torch.bfloat16, enabled=has_bfloat16(batch.device)):
            features.append(encoder(batch).float())
    return torch.cat(features)


@torch.no_grad()
def embed(objective: Objective, batches: Iterable[Tensor]) -> Embedded:
    head, features = objective.head, encode(objective.encoder, batches)
    return Embedded(
        embeddings=head(features).cpu().numpy(),
        features=features.cpu().numpy(),
        curvature=head.curvature().item() if isinstance(head, LorentzHead) else 0.0,
        head_bytes=sum(weights.nbytes for weights in head.layers.parameters()),
    )

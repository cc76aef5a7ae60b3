"""The six methods of the study with their published settings, on any encoder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hod_edge.errors import HodError
from hod_edge.training import scratch
from hod_edge.training.augment import to_float
from hod_edge.training.heads import LorentzHead
from hod_edge.training.loop import Recipe, has_bfloat16, seeded
from hod_edge.training.objectives import Contrastive, Objective
from study.controls import EuclideanHead, SphericalHead
from study.npos import Cider, Npos, SynthesisSizes

METHODS = ("hod", "hod-synthesis", "euclidean", "spherical", "npos", "cider")
PROTOTYPE_METHODS = ("npos", "cider")

_ALPHA = 0.1  # of hod-synthesis's outlier term
_PROTOTYPE_TEMPERATURE = 0.1
_LEARNING_RATE_SCALES = {"discriminator.": 0.1}  # NPOS's


@dataclass(frozen=True)
class Run:
    """One training run. The defaults are the papers'; their schedules scale with `steps`."""

    method: str = "hod"
    dim: int = scratch.MAX_DIM
    steps: int = scratch.STEPS
    batch: int = scratch.BATCH  # images, each seen as two views
    seed: int = 0
    learning_rate_factor: float = 1.0  # on the published value, as is the next
    temperature_factor: float = 1.0
    npos_sizes: SynthesisSizes = field(default_factory=SynthesisSizes)

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise HodError(f"Unknown method {self.method!r}. Choose from {', '.join(METHODS)}.")

    def recipe(self) -> Recipe:
        recipe = (
            Recipe(self.steps, "sgd", learning_rate=0.1, decay=1e-4, seed=self.seed)
            if self.method in PROTOTYPE_METHODS
            else scratch.hod_recipe(self.steps, self.seed)
        )
        return replace(recipe, learning_rate=recipe.learning_rate * self.learning_rate_factor)

    def objective(self, encoder: nn.Module, width: int, classes: int) -> Objective:
        if self.method in PROTOTYPE_METHODS:
            sphere = SphericalHead(width, self.dim, hidden=width)
            shared = encoder, sphere, _PROTOTYPE_TEMPERATURE * self.temperature_factor
            if self.method == "cider":
                return Cider(*shared, dim=self.dim, classes=classes)
            start, sizes = self.steps * 2 // 5, self.npos_sizes
            return Npos(
                *shared, dim=self.dim, classes=classes, width=width, start=start, sizes=sizes
            )

        temperature = scratch.TEMPERATURE * self.temperature_factor
        if self.method in ("euclidean", "spherical"):
            kind = EuclideanHead if self.method == "euclidean" else SphericalHead
            control = kind(width, self.dim, hidden=0, learn_scale=True)
            return Contrastive(encoder, control, temperature)
        alpha = _ALPHA if self.method == "hod-synthesis" else 0.0
        return scratch.hod_objective(
            encoder, width, self.dim, self.steps, temperature=temperature, alpha=alpha
        )


@dataclass(frozen=True)
class Embedded:
    """What a trained network makes of some inputs. `curvature` is 0 outside hyperbolic space."""

    embeddings: np.ndarray
    features: np.ndarray  # the encoder's output, before the head
    curvature: float
    head_bytes: int


def train_encoder(
    run: Run,
    build_encoder: Callable[[], tuple[nn.Module, int]],
    views: Callable[[Tensor], Tensor],
    classes: Tensor,
) -> Objective:
    """`build_encoder` returns a fresh encoder and its width. See `scratch.train_on_views`."""
    with seeded(run.seed):
        objective = run.objective(*build_encoder(), int(classes.max()) + 1)
    options = {"learning_rate_scales": _LEARNING_RATE_SCALES}
    scratch.train_on_views(objective, views, classes, run.batch, run.recipe(), **options)
    return objective


def train_resnet(
    run: Run, backbone: str, images: np.ndarray, classes: np.ndarray, **options: Any
) -> Objective:
    """From scratch. `classes` count from 0, and `options` are those of `loop.train`."""
    scratch.check_images(images, classes)
    with seeded(run.seed):
        encoder, width = scratch.resnet(backbone, max(images.shape[1:3]))
        objective = run.objective(encoder, width, int(classes.max()) + 1)
    options["learning_rate_scales"] = _LEARNING_RATE_SCALES
    scratch.train_on_images(objective, images, classes, run.batch, run.recipe(), **options)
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


def embed_images(objective: Objective, images: np.ndarray) -> Embedded:
    device = next(objective.parameters()).device
    batches = torch.as_tensor(images).split(256)
    return embed(objective, (to_float(batch.to(device)) for batch in batches))

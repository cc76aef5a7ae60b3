"""The default way to train: a head on the features of a frozen, pretrained backbone."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hod_edge.errors import HodError
from hod_edge.images.stack import ImageStack
from hod_edge.training.augment import to_float
from hod_edge.training.backbones import Backbone
from hod_edge.training.encoder import Encoder, Pooled
from hod_edge.training.heads import LorentzHead
from hod_edge.training.loop import Recipe, train
from hod_edge.training.losses import contrastive_loss
from hod_edge.training.novelty import Whitening, principal_axes
from hod_edge.training.options import FitOptions

_TEMPERATURE = 0.5
_MAX_RADIUS = 4.0
_BATCH = 128


def train_encoder(
    backbone: Backbone, stack: ImageStack, rows: np.ndarray, options: FitOptions, progress: bool
) -> Encoder:
    classes = torch.from_numpy(np.unique(stack.labels[rows], return_inverse=True)[1])
    if options.method == "hod" and not classes.any():
        raise HodError("The hod method contrasts classes, so it needs two. Use the default method.")

    pooled = Pooled(backbone)
    batches = stack.batches(rows, "Looking" if progress else None)
    groups = pooled.pool_all(to_float(torch.from_numpy(images)) for images in batches)
    pooled.adapt(groups)
    features = pooled.standardise(groups)

    whitening = Whitening(features, classes) if options.method == "default" else None
    dim = options.dim - (whitening is not None)
    if classes.any():
        head = _contrastive_head(features, classes, dim, options.seed, progress)
    else:
        head = _principal_head(features, dim)
    return Encoder(pooled, head, whitening).eval()


class _HeadLoss(nn.Module):
    def __init__(self, head: LorentzHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        return contrastive_loss(self.head.distances(self.head(features)), classes, _TEMPERATURE)


def _contrastive_head(
    features: Tensor, classes: Tensor, dim: int, seed: int, progress: bool
) -> nn.Module:
    def draw(_: int) -> Sequence[Tensor]:
        rows = torch.randint(len(features), (_BATCH,))
        return features[rows], classes[rows]

    head = LorentzHead(features.shape[1], dim, hidden=128, max_radius=_MAX_RADIUS)
    recipe = Recipe(200, rate=2e-3, warmup=20, decay=0.05, seed=seed)
    train(_HeadLoss(head), draw, recipe, progress="Training" if progress else None)
    return head


@torch.no_grad()
def _principal_head(features: Tensor, dim: int) -> nn.Module:
    """One class has nothing to be contrasted with, so its head keeps the ways it varies."""
    axes, variances = principal_axes(features, dim)
    head = LorentzHead(features.shape[1], dim, hidden=0, max_radius=_MAX_RADIUS)
    weights = next(head.layers.parameters()).zero_()
    weights[: axes.shape[1]] = axes.T / (variances.sum() + 1e-6).sqrt() / 2
    return head

"""Encoders that start from a pretrained backbone, and have a head fitted on its features."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from hod_edge.data.stack import ImageStack
from hod_edge.errors import HodError
from hod_edge.training.augment import float_batches
from hod_edge.training.backbones import Backbone
from hod_edge.training.decoys import DECOYS, decoy_classes
from hod_edge.training.encoder import Encoder, Pooled
from hod_edge.training.heads import LorentzHead
from hod_edge.training.loop import Recipe, train
from hod_edge.training.losses import contrastive_loss
from hod_edge.training.novelty import Whitening
from hod_edge.training.options import EFFORTS, FitOptions, growth
from hod_edge.training.sampling import Pool
from hod_edge.training.tuning import tune_backbone

_HIDDEN = 256
# All classes reach this radius, so distances mean the same in each. Further out, a known image
# between two classes would score higher than the novelty coordinate has room to answer.
_MAX_RADIUS = 1.0
_TEMPERATURE = 0.2
_DROPOUT = 0.5
_REAL_PAIRS, _DECOY_PAIRS, _UNKNOWN_PAIRS = 26, 38, 8  # in a batch


def default_encoder(
    backbone: Backbone,
    stack: ImageStack,
    rows: np.ndarray,
    unknown: ImageStack | None,
    options: FitOptions,
    progress: bool,
) -> Encoder:
    """`unknown` holds examples of what should be flagged, if the user has any."""
    classes, effort = _classes(stack.labels[rows]), EFFORTS[options.effort]
    # With one class and only decoys to tell it from, tuning does more harm than good.
    if effort.tuning_steps and classes.any():
        steps = round(effort.tuning_steps * growth(len(rows)))
        tune_backbone(backbone, stack, rows, classes, steps, options.seed, progress)

    pooled = Pooled(backbone)
    features = pooled.adapt(float_batches(stack, rows, "Encoding" if progress else None))
    count = min(effort.most_decoys // len(DECOYS), len(rows))
    decoys, decoy_labels = _decoys(pooled, stack, rows, classes, count, progress)
    pools = [Pool(features, classes, _REAL_PAIRS), Pool(decoys, decoy_labels, _DECOY_PAIRS)]
    if unknown is not None:
        examples = torch.cat([*map(pooled, float_batches(unknown, np.arange(len(unknown))))])
        pools.append(Pool(examples, -1 - _classes(unknown.labels), _UNKNOWN_PAIRS))
    head = _trained_head(pools, options.dim - 1, options, progress)
    return Encoder(pooled, head, Whitening(features, classes, decoys)).eval()


def hod_encoder(
    backbone: Backbone, stack: ImageStack, rows: np.ndarray, options: FitOptions, progress: bool
) -> Encoder:
    """The paper's loss alone, on the backbone as it is."""
    classes = _classes(stack.labels[rows])
    if not classes.any():
        raise HodError("The hod method contrasts classes, so it needs two. Use the default method.")
    pooled = Pooled(backbone)
    features = pooled.adapt(float_batches(stack, rows, "Encoding" if progress else None))
    pools = [Pool(features, classes, _REAL_PAIRS + _DECOY_PAIRS)]
    return Encoder(pooled, _trained_head(pools, options.dim, options, progress), None).eval()


def _classes(labels: np.ndarray) -> Tensor:
    return torch.from_numpy(np.unique(labels, return_inverse=True)[1])


def _decoys(
    pooled: Pooled, stack: ImageStack, rows: np.ndarray, classes: Tensor, count: int, progress: bool
) -> tuple[Tensor, Tensor]:
    """The features of `count` decoys of every kind, and their classes, after the real ones."""
    features, labels = [], []
    for kind, alter in enumerate(tqdm(DECOYS, "Making decoys", leave=False, disable=not progress)):
        chosen = torch.randperm(len(rows))[:count]
        for images in float_batches(stack, rows[chosen.numpy()]):
            features.append(pooled(alter(images).contiguous(memory_format=torch.channels_last)))
        labels.append(decoy_classes(classes[chosen], kind, int(classes.max()) + 1))
    return torch.cat(features), torch.cat(labels)


def _trained_head(pools: list[Pool], dim: int, options: FitOptions, progress: bool) -> LorentzHead:
    """The first of the `pools` holds the real images."""
    images, width = pools[0].features.shape
    head = LorentzHead(width, dim, hidden=_HIDDEN, max_radius=_MAX_RADIUS)
    # On a CPU, fresh random masks would cost as much as the head itself.
    masks = nn.functional.dropout(torch.ones(1024, width), _DROPOUT)

    def draw(_: int) -> Sequence[Tensor]:
        features, classes = map(torch.cat, zip(*(pool.draw() for pool in pools), strict=True))
        return features * masks[torch.randint(len(masks), classes.shape)], classes

    steps = options.steps or round(EFFORTS[options.effort].head_steps * max(growth(images), 1))
    recipe = Recipe(steps, learning_rate=2e-3, warmup=steps // 10, decay=0.2, seed=options.seed)
    train(_HeadLoss(head), draw, recipe, progress="Training" if progress else None)
    return head


class _HeadLoss(nn.Module):
    def __init__(self, head: LorentzHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        return contrastive_loss(self.head.distances(self.head(features)), classes, _TEMPERATURE)

"""The default way to train: tune a pretrained backbone, then fit a head on its features."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from hod_edge.errors import HodError
from hod_edge.images.stack import ImageStack
from hod_edge.training.augment import float_batches
from hod_edge.training.backbones import Backbone
from hod_edge.training.decoys import DECOYS, decoy_classes
from hod_edge.training.encoder import Encoder, Pooled
from hod_edge.training.heads import LorentzHead
from hod_edge.training.loop import Recipe, train
from hod_edge.training.losses import contrastive_loss
from hod_edge.training.novelty import Whitening
from hod_edge.training.options import EFFORTS, FitOptions
from hod_edge.training.tuning import tune_backbone

_HIDDEN = 256
_MAX_RADIUS = 2.0  # low enough that all classes reach it, so distances mean the same in each
_TEMPERATURE = 0.5
_DROPOUT = 0.5
_REAL_PAIRS, _DECOY_PAIRS, _UNKNOWN_PAIRS = 26, 38, 8  # in a batch


def train_encoder(
    backbone: Backbone,
    stack: ImageStack,
    rows: np.ndarray,
    unknown: ImageStack | None,
    options: FitOptions,
    progress: bool,
) -> Encoder:
    """`unknown` holds examples of what should be flagged, if the user has any."""
    classes = torch.from_numpy(np.unique(stack.labels[rows], return_inverse=True)[1])
    plain = options.method == "hod"
    if plain and not classes.any():
        raise HodError("The hod method contrasts classes, so it needs two. Use the default method.")

    effort, growth = EFFORTS[options.effort], (len(rows) / 1000) ** 0.5
    # With one class and only decoys to tell it from, tuning does more harm than good.
    if effort.tuning_steps and classes.any() and not plain:
        steps = round(effort.tuning_steps * growth)
        tune_backbone(backbone, stack, rows, classes, steps, options.seed, progress)

    pooled = Pooled(backbone)
    features = pooled.adapt(float_batches(stack, rows, "Encoding" if progress else None))
    if plain:
        pools = [_Pool(features, classes, _REAL_PAIRS + _DECOY_PAIRS)]
    else:
        count = min(effort.most_decoys // len(DECOYS), len(rows))
        decoys, decoy_labels = _decoys(pooled, stack, rows, classes, count, progress)
        pools = [_Pool(features, classes, _REAL_PAIRS), _Pool(decoys, decoy_labels, _DECOY_PAIRS)]
        if unknown is not None:
            examples = torch.cat([*map(pooled, float_batches(unknown, np.arange(len(unknown))))])
            kinds = torch.from_numpy(np.unique(unknown.labels, return_inverse=True)[1])
            pools.append(_Pool(examples, -1 - kinds, _UNKNOWN_PAIRS))

    dim = options.dim if plain else options.dim - 1
    head = LorentzHead(features.shape[1], dim, hidden=_HIDDEN, max_radius=_MAX_RADIUS)
    steps = options.steps or round(effort.head_steps * max(growth, 1))
    recipe = Recipe(steps, rate=2e-3, warmup=steps // 10, decay=0.2, seed=options.seed)
    train(_HeadLoss(head), _batches(pools), recipe, progress="Training" if progress else None)
    if plain:
        return Encoder(pooled, head, None).eval()
    # The other features vary so much within a class that they would drown out a wrong scene.
    means = slice(pooled.means_width)
    whitening = Whitening(features[:, means], classes, decoys[:, means])
    return Encoder(pooled, head, whitening).eval()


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


class _Pool:
    """Draws rows in pairs of one class, so that each has a positive however many classes exist."""

    def __init__(self, features: Tensor, classes: Tensor, pairs: int) -> None:
        self.classes, order = classes.sort(stable=True)
        self.features, self.pairs = features[order], pairs
        _, members, counts = self.classes.unique(return_inverse=True, return_counts=True)
        self.firsts, self.counts = (counts.cumsum(0) - counts)[members], counts[members]
        self.chances = self.counts.float().rsqrt()  # halfway between equal rows and equal classes

    def draw(self) -> tuple[Tensor, Tensor]:
        rows = torch.multinomial(self.chances, self.pairs, replacement=True)
        partners = self.firsts[rows] + torch.randint(1 << 30, rows.shape) % self.counts[rows]
        rows = torch.cat([rows, partners])
        return self.features[rows], self.classes[rows]


def _batches(pools: list[_Pool]) -> Callable[[int], Sequence[Tensor]]:
    # On a CPU, fresh random masks would cost as much as the head itself.
    masks = nn.functional.dropout(torch.ones(1024, pools[0].features.shape[1]), _DROPOUT)

    def draw(_: int) -> Sequence[Tensor]:
        features, classes = map(torch.cat, zip(*(pool.draw() for pool in pools), strict=True))
        return features * masks[torch.randint(len(masks), classes.shape)], classes

    return draw


class _HeadLoss(nn.Module):
    def __init__(self, head: LorentzHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        return contrastive_loss(self.head.distances(self.head(features)), classes, _TEMPERATURE)

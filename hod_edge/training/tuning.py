"""Tuning a pretrained backbone to the user's classes, without losing what it sees besides.

Frozen features often cannot tell one road sign or gesture from the next. Tuned on the labels alone,
they forget everything that the labels do not need, and that is where unknown things differ. So
each image's feature is also held to what the pretrained backbone made of it, and in the end the
weights go part of the way back.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hod_edge.images.stack import ImageStack
from hod_edge.training.augment import float_batches, nudge, to_float
from hod_edge.training.backbones import Backbone
from hod_edge.training.decoys import ALTERATIONS, decoy_classes
from hod_edge.training.loop import Recipe, train

_REAL, _DECOYS_OF_A_KIND = 32, 2  # in a batch
_ANCHORING = 3.0  # against the labels' loss
_CHANGE_KEPT = 0.7
_CLASSIFIER_RATE = 2e-3


def tune_backbone(
    backbone: Backbone,
    stack: ImageStack,
    rows: np.ndarray,
    classes: Tensor,
    steps: int,
    seed: int,
    progress: bool,
) -> None:
    """Change `backbone` in place. `classes` are those of `rows`, and count from 0."""
    batches = float_batches(stack, rows, "Studying images" if progress else None)
    anchors = torch.cat([backbone.summary(images) for images in batches])
    pretrained = {name: values.clone() for name, values in backbone.state_dict().items()}
    count = int(classes.max()) + 1
    chances = classes.bincount()[classes].float().rsqrt()

    def draw(_: int) -> Sequence[Tensor]:
        sizes = [_REAL] + [_DECOYS_OF_A_KIND] * len(ALTERATIONS)
        chosen = torch.multinomial(chances, sum(sizes), replacement=True)
        images = nudge(to_float(torch.from_numpy(stack[rows[chosen.numpy()]])))
        labels = classes[chosen]
        decoys = zip(ALTERATIONS, images.split(sizes)[1:], labels.split(sizes)[1:], strict=True)
        for kind, (alter, some, theirs) in enumerate(decoys):
            some[:], theirs[:] = alter(some).clone(), decoy_classes(theirs, kind, count)
        return images, labels, chosen[:_REAL]

    # The first layers hold few of the weights and take most of the time. Without batch norms, as
    # in a transformer, a network is larger and bears only small steps.
    robust = any(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules())
    frozen_share, rate = (0.02, 5e-4) if robust else (0.7, 1e-4)
    _thaw(backbone, frozen_share)
    train(
        _AnchoredLoss(backbone, anchors, count * (len(ALTERATIONS) + 1)),
        draw,
        Recipe(steps, rate=rate, warmup=steps // 7, seed=seed),
        rate_scales={"classifier.": _CLASSIFIER_RATE / rate},
        progress="Tuning" if progress else None,
    )
    backbone.requires_grad_(False).zero_grad()
    for name, values in backbone.state_dict().items():
        if values.is_floating_point():
            values.lerp_(pretrained[name], 1 - _CHANGE_KEPT)


def _thaw(network: nn.Module, frozen_share: float) -> None:
    weights = list(network.parameters())
    ends = np.cumsum([values.numel() for values in weights])
    for values, end in zip(weights, ends, strict=True):
        values.requires_grad_(bool(end > frozen_share * ends[-1]))


class _AnchoredLoss(nn.Module):
    def __init__(self, backbone: Backbone, anchors: Tensor, classes: int) -> None:
        super().__init__()
        self.backbone, self.centre = backbone, anchors.mean(0)
        self.anchors = anchors - self.centre
        width = anchors.shape[1]
        linear = nn.Linear(width, classes)
        nn.init.zeros_(linear.weight)  # a random one would begin by scrambling the backbone
        self.classifier = nn.Sequential(
            nn.BatchNorm1d(width, affine=False), nn.Dropout(0.2), linear
        )

    def train(self, mode: bool = True) -> "_AnchoredLoss":
        """Of the backbone's layers, only the batch norms being tuned adapt to the batches."""
        super().train(mode)
        for layer in self.backbone.modules():
            layer.training &= isinstance(layer, nn.BatchNorm2d) and layer.weight.requires_grad
        return self

    def forward(self, images: Tensor, labels: Tensor, real_rows: Tensor) -> Tensor:
        features = self.backbone.summary(images)
        real = features[: len(real_rows)] - self.centre
        drift = 1 - functional.cosine_similarity(real, self.anchors[real_rows]).mean()
        mistakes = functional.cross_entropy(self.classifier(features), labels, label_smoothing=0.1)
        return mistakes + _ANCHORING * drift

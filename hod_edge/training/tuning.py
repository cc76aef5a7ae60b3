"""Tuning a pretrained backbone to the user's classes, without losing what it sees besides.

Frozen features often cannot tell one road sign or gesture from the next. Tuned on the labels alone,
they forget everything that the labels do not need, and that is where unknown things differ. So
each image's feature is also held to what the pretrained backbone made of it, and in the end the
weights go part of the way back.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hod_edge.data.stack import ImageStack
from hod_edge.training.augment import float_batches, nudge, repainted, to_float
from hod_edge.training.backbones import Backbone
from hod_edge.training.decoys import ALTERATIONS, DECOYS, decoy_classes
from hod_edge.training.loop import Recipe, train
from hod_edge.training.options import growth
from hod_edge.training.sampling import chances

_REAL, _DECOYS_OF_A_KIND = 32, 2  # in a batch
_CHANGE_KEPT = 0.7
_CLASSIFIER_LEARNING_RATE = 2e-3


@dataclass(frozen=True)
class _Tuning:
    frozen_share: float  # of the weights, from the input on: those layers take the most time
    learning_rate: float
    anchoring: float  # against the labels' loss
    decoys: tuple[Callable[[Tensor], Tensor], ...]
    gains_from_bfloat16: bool


_WITH_BATCH_NORMS = _Tuning(0.02, 5e-4, 3.0, ALTERATIONS, gains_from_bfloat16=False)
# A transformer bears only small steps, and untuned it takes a blur or a texture for a thing.
_WITHOUT_BATCH_NORMS = _Tuning(0.3, 5e-5, 1.0, DECOYS, gains_from_bfloat16=True)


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
    tuning = _tuning_for(backbone, len(rows))
    mixed = tuning.gains_from_bfloat16 and torch.cpu._is_avx512_bf16_supported()
    batches = float_batches(stack, rows, "Studying images" if progress else None)
    with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
        anchors = torch.cat([backbone.summary(images).float() for images in batches])
    pretrained = {name: values.clone() for name, values in backbone.state_dict().items()}
    count, weights = int(classes.max()) + 1, chances(classes)

    def draw(_: int) -> Sequence[Tensor]:
        sizes = [_REAL] + [_DECOYS_OF_A_KIND] * len(tuning.decoys)
        chosen = torch.multinomial(weights, sum(sizes), replacement=True)
        images = nudge(to_float(torch.from_numpy(stack[rows[chosen.numpy()]])))
        labels = classes[chosen]
        decoys = zip(tuning.decoys, images.split(sizes)[1:], labels.split(sizes)[1:], strict=True)
        for kind, (alter, some, theirs) in enumerate(decoys):
            some[:], theirs[:] = alter(some).clone(), decoy_classes(theirs, kind, count)
        return repainted(images, stack), labels, chosen[:_REAL]

    _thaw(backbone, tuning.frozen_share)
    train(
        _AnchoredLoss(backbone, anchors, tuning.anchoring, count * (len(tuning.decoys) + 1)),
        draw,
        Recipe(
            steps,
            learning_rate=tuning.learning_rate,
            warmup=steps // 7,
            seed=seed,
            mixed_precision=mixed,
        ),
        learning_rate_scales={"classifier.": _CLASSIFIER_LEARNING_RATE / tuning.learning_rate},
        progress="Tuning" if progress else None,
    )
    backbone.requires_grad_(False).zero_grad()
    for name, values in backbone.state_dict().items():
        if values.is_floating_point():
            values.lerp_(pretrained[name], 1 - _CHANGE_KEPT)


def _tuning_for(backbone: Backbone, images: int) -> _Tuning:
    if not any(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules()):
        return _WITHOUT_BATCH_NORMS
    # More images bring more steps, which can be smaller, and hold the features in place themselves.
    tuning, longer = _WITH_BATCH_NORMS, max(growth(images), 1)
    return replace(
        tuning, learning_rate=tuning.learning_rate / longer, anchoring=tuning.anchoring / longer**2
    )


def _thaw(network: nn.Module, frozen_share: float) -> None:
    weights = list(network.parameters())
    ends = np.cumsum([values.numel() for values in weights])
    for values, end in zip(weights, ends, strict=True):
        values.requires_grad_(bool(end > frozen_share * ends[-1]))


class _AnchoredLoss(nn.Module):
    def __init__(self, backbone: Backbone, anchors: Tensor, anchoring: float, classes: int) -> None:
        super().__init__()
        self.backbone, self.centre = backbone, anchors.mean(0)
        self.anchors, self.anchoring = anchors - self.centre, anchoring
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
        return mistakes + self.anchoring * drift

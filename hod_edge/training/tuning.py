"""Tuning a pretrained backbone to the user's classes, without losing what it sees besides.

Frozen features often cannot tell one road sign or gesture from the next. Tuned on the labels alone,
they forget everything that the labels do not need, and that is where unknown things differ. So
each image's feature is also held to what the pretrained backbone made of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hod_edge import geometry
from hod_edge.data.stack import ImageStack
from hod_edge.training.augment import exposed, float_batches, nudge, repainted, to_float
from hod_edge.training.backbones import Backbone
from hod_edge.training.decoys import ALTERATIONS, DECOYS, FINE_DECOYS, decoy_classes
from hod_edge.training.heads import lorentz_distances
from hod_edge.training.loop import Recipe, has_bfloat16, train
from hod_edge.training.options import growth
from hod_edge.training.sampling import chances

_REAL, _DECOYS_OF_A_KIND = 32, 2  # in a batch
_CLASSIFIER_LEARNING_RATE = 2e-3
_BLACK = 0.02  # added to a brightness before its logarithm
_PROTOTYPE_DIM, _PROTOTYPE_RADIUS, _TEMPERATURE = 15, 1.5, 0.2


@dataclass(frozen=True)
class Tuning:
    frozen_share: float  # of the weights, from the input on: those layers take the most time
    learning_rate: float
    anchoring: float  # against the labels' loss
    decoys: tuple[Callable[[Tensor], Tensor], ...]
    change_kept: float = 0.7  # in the end, the weights go the rest of the way back
    retrains: bool = False  # with `_Prototypes`, and under as much light and shade as the data has
    gains_from_bfloat16: bool = False


_GENTLE = Tuning(0.02, 5e-4, 3.0, ALTERATIONS)
_RETRAINING = Tuning(0, 1e-3, 1.0, ALTERATIONS + FINE_DECOYS, change_kept=1, retrains=True)
# A transformer bears only small steps, and untuned it takes a blur or a texture for a thing.
_WITHOUT_BATCH_NORMS = Tuning(0.3, 5e-5, 1.0, DECOYS, gains_from_bfloat16=True)


def tuning_for(backbone: Backbone, images: int, retrains: bool) -> Tuning:
    if not backbone.has_batch_norms:
        return _WITHOUT_BATCH_NORMS
    # More images bring more steps, which can be smaller, and hold the features in place themselves.
    tuning, longer = _RETRAINING if retrains else _GENTLE, max(growth(images), 1)
    return replace(
        tuning, learning_rate=tuning.learning_rate / longer, anchoring=tuning.anchoring / longer**2
    )


def tune_backbone(
    backbone: Backbone,
    tuning: Tuning,
    stack: ImageStack,
    rows: np.ndarray,
    classes: Tensor,
    steps: int,
    seed: int,
    device: torch.device,
    progress: bool,
) -> None:
    """Change `backbone` in place. `classes` are those of `rows`, and count from 0.

    Batches are made on the CPU, so they are the same on any `device`.
    """
    backbone.to(device)
    mixed = tuning.gains_from_bfloat16 and has_bfloat16(device)
    batches = float_batches(stack, rows, "Studying images" if progress else None)
    with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
        anchors = torch.cat([backbone.summary(images.to(device)).float() for images in batches])
    pretrained = {name: values.clone() for name, values in backbone.state_dict().items()}
    count, weights = int(classes.max()) + 1, chances(classes)
    spread = _exposure_spread(stack, rows, classes) if tuning.retrains else 0

    def draw(_: int) -> Sequence[Tensor]:
        sizes = [_REAL] + [_DECOYS_OF_A_KIND] * len(tuning.decoys)
        chosen = torch.multinomial(weights, sum(sizes), replacement=True)
        images = nudge(to_float(torch.from_numpy(stack[rows[chosen.numpy()]])))
        images, labels = exposed(images, spread) if spread else images, classes[chosen]
        decoys = zip(tuning.decoys, images.split(sizes)[1:], labels.split(sizes)[1:], strict=True)
        for kind, (alter, some, theirs) in enumerate(decoys):
            some[:], theirs[:] = alter(some).clone(), decoy_classes(theirs, kind, count)
        return [each.to(device) for each in (repainted(images, stack), labels, chosen[:_REAL])]

    _thaw(backbone, tuning.frozen_share)
    train(
        _AnchoredLoss(backbone, anchors, tuning, count).to(device),
        draw,
        Recipe(
            steps,
            learning_rate=tuning.learning_rate,
            warmup=steps // 7,
            seed=seed,
            mixed_precision=mixed,
        ),
        learning_rate_scales=dict.fromkeys(
            ("classifier.", "prototypes."), _CLASSIFIER_LEARNING_RATE / tuning.learning_rate
        ),
        progress="Tuning" if progress else None,
    )
    backbone.requires_grad_(False).zero_grad()
    for name, values in backbone.state_dict().items():
        if values.is_floating_point():
            values.lerp_(pretrained[name], 1 - tuning.change_kept)
    backbone.cpu()


def _exposure_spread(stack: ImageStack, rows: np.ndarray, classes: Tensor) -> float:
    """The standard deviation of log brightness within a class."""
    means = torch.cat([images.mean((1, 2, 3)) for images in float_batches(stack, rows)])
    logs = (means + _BLACK).log()
    return float((logs - (classes.bincount(logs) / classes.bincount())[classes]).std())


def _thaw(network: nn.Module, frozen_share: float) -> None:
    weights = list(network.parameters())
    ends = np.cumsum([values.numel() for values in weights])
    for values, end in zip(weights, ends, strict=True):
        values.requires_grad_(bool(end > frozen_share * ends[-1]))


class _Prototypes(nn.Module):
    """Logits: minus the distances to a learned point for each class, in a small Lorentz space.

    A linear classifier is content once it can tell the classes apart. This one also draws each
    class together, in about as few dimensions as the head will have.
    """

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.BatchNorm1d(width, affine=False),
            nn.Linear(width, _PROTOTYPE_DIM),
            nn.BatchNorm1d(_PROTOTYPE_DIM, affine=False),
        )
        self.directions = nn.Linear(_PROTOTYPE_DIM, classes, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        tangents = geometry.bound_radius(self.embed(features) / _PROTOTYPE_DIM**0.5, 1.0)
        both = torch.cat([tangents, functional.normalize(self.directions.weight)])
        distances = lorentz_distances(_PROTOTYPE_RADIUS * both)[: len(features), len(features) :]
        return -distances / _TEMPERATURE


class _AnchoredLoss(nn.Module):
    def __init__(self, backbone: Backbone, anchors: Tensor, tuning: Tuning, classes: int) -> None:
        super().__init__()
        self.backbone, self.centre = backbone, anchors.mean(0)
        self.anchors, self.anchoring = anchors - self.centre, tuning.anchoring
        width = anchors.shape[1]
        self.prototypes = _Prototypes(width, classes) if tuning.retrains else None
        linear = nn.Linear(width, classes * (len(tuning.decoys) + 1))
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
        features, real = self.backbone.summary(images), slice(len(real_rows))
        loss = functional.cross_entropy(self.classifier(features), labels, label_smoothing=0.1)
        if self.prototypes:
            loss = loss + functional.cross_entropy(self.prototypes(features)[real], labels[real])
        likeness = torch.cosine_similarity(features[real] - self.centre, self.anchors[real_rows])
        return loss + self.anchoring * (1 - likeness.mean())

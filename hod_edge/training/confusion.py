"""Whether a pretrained backbone already tells the user's classes apart.

If it does, what it knows will tell unknown things from them too, and tuning must preserve that. If
it confuses them, as it does road signs, it is retrained, and the head's evidence leads.
"""

import warnings
from dataclasses import replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from hod_edge.data.sources import Source
from hod_edge.data.stack import load_each
from hod_edge.data.survey import survey
from hod_edge.errors import HodError
from hod_edge.scoring.novelty import class_balls
from hod_edge.training.backbones import pretrained_backbone
from hod_edge.training.describer import Describer
from hod_edge.training.design import Design
from hod_edge.training.encoder import Standardise
from hod_edge.training.options import FEWEST_TO_TUNE, FitOptions
from hod_edge.training.whitening import Whitening

_IMAGES, _FOLDS = 600, 3
_MOST_ERRORS = 0.04
_MOST_IMAGES = 5000  # of more, even a gentle tuning is long and loosely anchored


def needs_retraining(
    source: Source, design: Design, options: FitOptions, device: torch.device
) -> bool:
    if options.retrain is False:
        return False
    name, enough = design.effort.backbone, (source.count or FEWEST_TO_TUNE) >= FEWEST_TO_TUNE
    backbone = pretrained_backbone(name, design.shape) if design.tunes and enough else None
    if not (backbone and backbone.has_batch_norms):  # a transformer bears only small steps
        if options.retrain:
            raise HodError(
                f"Retraining needs two classes, {FEWEST_TO_TUNE} images, the default effort, focus "
                "and method, and a backbone with batch norms. Leave out --retrain."
            )
        return False
    if options.retrain or (source.count or 0) > _MOST_IMAGES:
        return bool(options.retrain)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # reading the whole source will give them
        preprocessing = survey(source, design.shape, options.region, options.ignore)
        _, samples, images = zip(*load_each(_thinned(source), preprocessing, []), strict=True)
    if len(images) < FEWEST_TO_TUNE:
        return False
    describer = Describer(backbone, preprocessing, device)
    labels = np.array([sample.label for sample in samples])
    vectors = describer.frames(np.stack(images))
    return error_rate(vectors, describer.pooled_widths, labels) > _MOST_ERRORS


def error_rate(vectors: Tensor, widths: list[int], labels: np.ndarray) -> float:
    """Of the nearest class mean among the whitened pooled `vectors`, cross-validated.

    A fold is a stretch of each class, since neighbouring images may show the same object. Classes
    with fewer images than there are folds are left out.
    """
    folds = np.full(len(labels), -1)
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        if count >= _FOLDS:
            folds[labels == label] = np.arange(count) * _FOLDS // count
    if not (counted := folds >= 0).any():
        return 0.0
    vectors, folds = vectors[torch.from_numpy(counted)], folds[counted]
    classes, errors = np.unique(labels[counted], return_inverse=True)[1], 0
    for fold in range(_FOLDS):
        seen = np.flatnonzero(folds != fold)
        standardised = Standardise(vectors[seen], widths)(vectors)
        features = Whitening(standardised[seen], torch.from_numpy(classes[seen]))(standardised)
        balls = class_balls(features[seen].numpy(), classes[seen], classes[seen])
        found = (balls.distances(features.numpy()) * balls.packed.slopes).argmin(1)
        errors += (found != classes)[folds == fold].sum()
    return errors / len(classes)


def _thinned(source: Source) -> Source:
    """About `_IMAGES` at random: every n-th could miss classes that take turns."""
    count = source.count or _IMAGES
    kept = np.random.default_rng(0).random(count) < _IMAGES / count
    return replace(source, samples=compress(source.samples, kept), count=int(kept.sum()))

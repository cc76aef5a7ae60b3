"""`ignore`: another mask for a fitted model. The graph stays, so this needs no torch.

A mask is painted on the encoder's input, which moves every embedding, even far from the paint.
So both banks and the threshold are made again from the images, as at the end of a fit.
"""

from dataclasses import replace

import numpy as np

from hod_edge.backends.backend import open_encoders
from hod_edge.bank import strays
from hod_edge.bank.building import Builder, Fold, Screening
from hod_edge.bank.encoding import encode_images
from hod_edge.bank.measuring import Measurement
from hod_edge.bank.update import IGNORE, Update, updating
from hod_edge.data.arrays import Labels
from hod_edge.data.sources import Data, open_source
from hod_edge.data.stack import ImageStack
from hod_edge.data.survey import survey
from hod_edge.errors import HodError
from hod_edge.frames.mask import Mask
from hod_edge.model.file import ModelPath
from hod_edge.model.model import Encoded, Model, Variant
from hod_edge.scoring.novelty import FITTED
from hod_edge.scoring.outputs import Encode
from hod_edge.scoring.patches import OF_THE_FIT
from hod_edge.statistics.outliers import conditions
from hod_edge.training.split import cross_validation, usable_rows

_MOST_IMAGES = {"frame": 4000, "patches": 750}  # by focus
_MOST_MISSING = 0.1  # of the fit's images in the bank


def ignore(
    model: ModelPath,
    mask: Mask | None,
    data: Data | None = None,
    *,
    labels: Labels | None = None,
    channels: str = "rgb",
    force: bool = False,
    device: str = "auto",
    progress: bool = False,
) -> Update:
    """Ignore what `mask` marks, in place of any earlier mask. None clears it.

    `data` are the images that the model was fitted on and has been taught, with `labels` and
    `channels` as for `fit`. With `force`, the change is made even if some of those are missing,
    or the model then goes blind.
    """
    if data is None:
        raise HodError(
            "A mask changes how the whole frame is encoded, and a model keeps no pictures to "
            "learn that from. Give the images that it was fitted on as well: "
            "hod-edge ignore MODEL MASK DATA."
        )
    source = open_source(data, labels=labels, channels=channels)
    with updating(model, IGNORE, force) as updater:
        old, before = updater.model, updater.model.preprocessing
        if old.fp32.scorer.patches is None:
            raise HodError("This model is of format 1. Fit a new one, with --ignore MASK.")
        ignored = survey(source, before.shape, before.region, mask).ignored
        new = replace(old, preprocessing=replace(before, ignored=ignored))
        if new.preprocessing == before:
            return Update(old, old)
        with ImageStack(source, new.preprocessing, progress=progress) as stack:
            stack.labels = _labels(old, stack.labels)
            if not force:
                _check_complete(old, stack)
            new = _rebuilt(new, stack, device, "Encoding" if progress else None)
        new = updater.save(new, "Mask less, or fit a new model with this mask.", new.strays)
    strays.warn_of(new.strays)
    counts = {"held_out": len(new.fp32.held_out), "strays": len(new.strays)}
    return Update(old, new, counts | {"unreadable": len(stack.unreadable)}, new.strays)


def _labels(model: Model, labels: np.ndarray) -> np.ndarray:
    found = np.unique(labels).tolist()
    if len(found) == len(model.classes) == 1:
        return np.full(len(labels), model.classes[0])
    if others := [label for label in found if label not in model.classes]:
        raise HodError(
            f"The model has no class {others[0]!r}. Sort the images into folders of its own "
            f"classes: {', '.join(model.classes)}."
        )
    return labels


def _check_complete(model: Model, stack: ImageStack) -> None:
    bank = model.fp32.scorer.bank
    missing, fitted = ~np.isin(bank.hashes, stack.hashes), bank.additions == FITTED
    if missing[fitted].sum() <= _MOST_MISSING * fitted.sum():
        missing &= ~fitted | ~np.isin(bank.labels, stack.labels)
    if missing.any():
        raise HodError(
            f"The model would forget images that are not in the data, such as "
            f"{bank.names[missing][0]}. Give all that it was fitted on and has been taught, or add "
            "--force to make only these familiar."
        )


def _rebuilt(model: Model, whole: ImageStack, device: str, progress: str | None) -> Model:
    settings, left_out = model.settings, strays.blank(whole.thumbnails, whole.labels)
    rows = usable_rows(whole, ~left_out, _MOST_IMAGES[settings.focus], settings.false_alarm_rate)
    stack, variants = whole.subset(rows), {}
    with open_encoders(model, device) as encoders:
        for name, variant in model.variants.items():
            variants[name], found = _measured(model, variant, encoders[name], stack, progress)
            left_out[rows] |= found
    return replace(
        model,
        variants=variants,
        trained_on=np.union1d(model.trained_on, whole.hashes[~left_out]),
        strays=tuple(whole.names[left_out].tolist()),
    )


def _measured(
    model: Model, old: Variant, encode: Encode, stack: ImageStack, progress: str | None
) -> tuple[Variant, np.ndarray]:
    settings, scorer, every = model.settings, old.scorer, np.arange(len(stack))
    rate = settings.false_alarm_rate
    assert scorer.patches
    images = encode_images(encode, stack, every, progress)
    builder = Builder(_groups(images), scorer.k, scorer.curvature, settings.bank_size, rate)
    parts = cross_validation(stack, builder.groups, rate)
    # The fit has screened these images, so only what it did not accept can be a stray.
    new = ~np.isin(stack.hashes, np.union1d(model.trained_on, old.held_out.images.hashes))
    screening = None if new.mean() > strays.MOST_LEFT_OUT else Screening(np.zeros_like(new), new)
    trusted = every[~new] if screening else every
    folds = [Fold(images, np.setdiff1d(trusted, held), held) for held in parts]
    evidence = builder.evidence(folds, screening, stack.thumbnails)
    measurement = Measurement(
        old.graph,
        encode,
        stack,
        builder,
        int((scorer.patches.labels == OF_THE_FIT).sum()),
        settings.focus,
        judges=scorer.patches.onset is not None,
        fixed_light=settings.fixed_light,
        seed=settings.seed,
    )
    whole = Fold(images, every[evidence.learnable], every[:0])
    variant, found = measurement.variant(whole, evidence, parts)
    return replace(variant, probes=old.probes), found


def _groups(images: Encoded) -> np.ndarray:
    """A number for each image: that of its class under one condition."""
    groups = np.full(len(images), -1)
    for label in np.unique(images.labels):
        own = images.labels == label
        groups[own] = groups.max() + 1 + conditions(images.outputs.richest[own])
    return groups

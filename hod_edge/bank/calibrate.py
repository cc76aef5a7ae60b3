"""`calibrate`: setting the threshold from fresh images."""

import warnings
from dataclasses import replace

import numpy as np

from hod_edge.bank import strays
from hod_edge.bank.held_out import recalibrated
from hod_edge.bank.update import Update, nearest_labels, updating
from hod_edge.data.arrays import Labels
from hod_edge.data.labels import normalised
from hod_edge.data.sources import Data, open_source
from hod_edge.data.stack import ImageStack
from hod_edge.errors import HodError, HodWarning
from hod_edge.model.file import ModelPath
from hod_edge.model.model import Encoded, HeldOut, Model, Variant
from hod_edge.search.selection import spread
from hod_edge.statistics.conformal import images_needed
from hod_edge.statistics.dependence import evidence_weights

_MOST_IMAGES = 5000


def calibrate(
    model: ModelPath,
    data: Data,
    *,
    labels: Labels | None = None,
    channels: str = "rgb",
    false_alarm_rate: float | None = None,
    force: bool = False,
    device: str = "auto",
    progress: bool = False,
) -> Update:
    """Set the threshold from `data`: fresh images of what the camera should see.

    Those that the model has learnt would score too well. They count with the score that they had
    when held out, or else are skipped. With `force`, the change is made even if the model then
    catches much less. `labels` and `channels` describe frames in memory, as for `bank_add`.
    """
    source = open_source(data, labels=labels, channels=channels)
    with updating(model, "calibrate", force) as updater:
        old, old_rate = updater.model, updater.model.settings.false_alarm_rate
        rate = old_rate if false_alarm_rate is None else float(false_alarm_rate)
        with ImageStack(source, old.preprocessing, progress=progress) as stack:
            rows = _usable_rows(old, stack, rate)
            encoded = updater.encode(stack, rows, device, "Calibrating" if progress else None)
        scores = _fair_scores(old.fp32, encoded["fp32"])
        stray = strays.blank(stack.thumbnails[rows], stack.labels[rows])
        stray[~stray] = strays.gross(scores[~stray], encoded["fp32"].outputs[~stray], old.fp32)
        images, thumbnails = encoded["fp32"][~stray], stack.thumbnails[rows[~stray]]
        # An image without a class takes its nearest reference's, and leaves when that class does.
        known = np.isin(images.labels, old.classes)
        classes = np.where(known, images.labels, nearest_labels(old, images))
        weights = evidence_weights(scores[~stray], thumbnails, images.labels)
        variants = {}
        for name, variant in old.variants.items():
            own = replace(encoded[name][~stray], labels=classes).condensed(variant.scorer)
            fresh = HeldOut(own, _fair_scores(variant, own), weights)
            variants[name] = recalibrated(variant, fresh, float(stray.mean()), old_rate, rate)
        new = replace(old, settings=replace(old.settings, false_alarm_rate=rate), variants=variants)
        advice = (
            f"It flags {np.mean(scores > old.fp32.threshold):.0%} of these images: if they show a "
            "new condition, teach it with `bank add`."
        )
        new = updater.save(new, advice, stack.names[rows[stray]].tolist())
    strays.warn_of(new.strays)
    counts = {
        "held_out": len(images),
        "skipped": len(stack) + stack.repeats - len(rows),
        "strays": len(new.strays),
        "unreadable": len(stack.unreadable),
    }
    return Update(old, new, counts, new.strays)


def _usable_rows(model: Model, stack: ImageStack, rate: float) -> np.ndarray:
    usable = ~np.isin(
        stack.hashes, np.setdiff1d(model.trained_on, model.fp32.held_out.images.hashes)
    )
    known = np.isin(stack.labels, [*map(normalised, model.classes)])
    if known.any() and not known.all():
        others = ", ".join(np.unique(stack.labels[~known]))
        message = f"Classes that the model does not have were left out: {others}."
        warnings.warn(message, HodWarning, stacklevel=1)
        usable &= known
    rows, needed = np.flatnonzero(usable), images_needed(rate)
    if len(rows) < needed:
        raise HodError(
            f"Too few images to calibrate: a false-alarm rate of {rate:g} needs {needed} that the "
            f"model was not fitted on, and {len(rows)} of these {len(stack)} are such. "
            "Add fresh images or raise the rate."
        )
    return rows[spread(len(rows), max(_MOST_IMAGES, 2 * needed))]


def _fair_scores(variant: Variant, images: Encoded) -> np.ndarray:
    held_out, scores = variant.held_out, variant.scorer.score(images.outputs).copy()
    _, new, old = np.intersect1d(images.hashes, held_out.images.hashes, return_indices=True)
    scores[new] = held_out.scores[old]
    return scores

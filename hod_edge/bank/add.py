"""`bank add`: from a batch of images to what is taught, under which class, and what is left out."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from hod_edge.bank import strays
from hod_edge.bank.held_out import with_scorer
from hod_edge.bank.limits import within_limits
from hod_edge.bank.teaching import overlap, taught
from hod_edge.bank.update import Update, nearest_labels, updating
from hod_edge.data.arrays import Labels
from hod_edge.data.labels import ONE_CLASS, check_teachable, normalised
from hod_edge.data.sources import Data, open_source
from hod_edge.data.stack import ImageStack
from hod_edge.detector.reasons import COVERED, diagnose
from hod_edge.errors import HodError
from hod_edge.frames.appearance import look_of
from hod_edge.model.file import ModelPath
from hod_edge.model.model import Encoded, HeldOut, Model, Variant
from hod_edge.search.selection import spread
from hod_edge.statistics.dependence import evidence_weights
from hod_edge.statistics.outliers import upper_fence

_FEW = 20  # images: too few to hold any out, or to tell whether they form a class
_MOST_HELD_OUT = 40  # of a new class


def bank_add(
    model: ModelPath,
    data: Data,
    *,
    label: str | None = None,
    labels: Labels | None = None,
    channels: str = "rgb",
    force: bool = False,
    device: str = "auto",
    progress: bool = False,
) -> Update:
    """Make the images in `data` familiar: a new class, a new condition, or false alarms.

    `label` is the class of them all. For frames in memory, `labels` has the class of each, and
    `channels` is "bgr" for those of OpenCV. The threshold stays as it is. With `force`, strays
    are taught too, and the change is made even if the model then catches less.
    """
    if label is not None:
        check_teachable(label)
        if labels is not None:
            raise HodError("Give `label` for all the images or `labels` for each, not both.")
    source = open_source(data, labels=labels, channels=channels)
    with updating(model, "bank add", force) as updater:
        old = updater.model
        with ImageStack(source, old.preprocessing, progress=progress) as stack:
            rows = np.arange(len(stack))
            encoded = updater.encode(stack, rows, device, "Adding" if progress else None)
            flagged, stray = old.fp32.flags(encoded["fp32"].outputs), np.zeros(len(stack), bool)
            if not force:
                stray = flagged & _strays(old.fp32, encoded["fp32"], stack.thumbnails)
                _refuse_covered(old, stack, rows[flagged & ~stray])
        rows = np.flatnonzero(~stray & (flagged | ~np.isin(stack.hashes, old.trained_on)))
        new, left_out = old, tuple(stack.names[stray].tolist())
        if len(rows):
            classes = _labels(old, encoded["fp32"][rows], label, data)
            variants = {
                name: _added(
                    old, name, replace(images[rows], labels=classes), stack.thumbnails[rows]
                )
                for name, images in encoded.items()
            }
            trained_on = np.union1d(old.trained_on, stack.hashes[rows])
            advice = "Check the images for blank frames and wrong scenes."
            new = updater.save(
                replace(old, variants=variants, trained_on=trained_on), advice, left_out
            )
    strays.warn_of(left_out)
    had, has = (version.fp32.scorer.bank.additions for version in (old, new))
    counts = {
        "added": len(rows),
        "held_out": len(new.fp32.held_out) - len(old.fp32.held_out),
        "skipped": len(stack) + stack.repeats - len(rows) - len(left_out),
        "strays": len(left_out),
        "unreadable": len(stack.unreadable),
        "still_flagged": int(new.fp32.flags(encoded["fp32"].outputs[rows]).sum()),
        "forgotten": len(np.setdiff1d(had, has)),
    }
    return Update(old, new, counts, left_out)


def _strays(variant: Variant, images: Encoded, thumbnails: np.ndarray) -> np.ndarray:
    scores = variant.scorer.score(images.outputs)
    return (
        strays.blank(thumbnails, images.labels)
        | strays.gross(scores, images.outputs, variant)
        | strays.isolated(images) & strays.as_foreign(images.outputs, variant)
    )


def _refuse_covered(model: Model, stack: ImageStack, rows: np.ndarray) -> None:
    """A covered lens can be of a shade that none of the blank challenges has."""
    usual, ignored = model.fp32.appearance, model.preprocessing.ignored
    for row in rows[strays.flat(stack.thumbnails)[rows]]:
        look = look_of(stack[row[None]][0], ignored)
        if usual and look and diagnose(look, usual) == COVERED:
            raise HodError(
                f"Nothing was taught: {stack.names[row]} is blank, as if the lens were covered. "
                "The camera could then be blind without an alarm. To teach it, add --force."
            )


def _labels(model: Model, images: Encoded, label: str | None, data: Data) -> np.ndarray:
    labels = images.labels
    if label is None and (labels == ONE_CLASS).all() and ONE_CLASS not in model.classes:
        if len(model.classes) == 1 or _look_known(model.fp32, images):
            return nearest_labels(model, images)
        if isinstance(data, str | os.PathLike):
            path = Path(data).resolve()
            label = path.name if path.is_dir() else path.stem
    spelling = {normalised(own): own for own in model.classes}  # format 1 did not normalise
    names = [*map(normalised, labels.tolist() if label is None else [label] * len(labels))]
    for name in set(names) - spelling.keys():
        check_teachable(name)
    return np.array([spelling.get(name, name) for name in names])


def _look_known(variant: Variant, images: Encoded) -> bool:
    """Whether images without a class are good ones or false alarms of the model's classes."""
    scores = variant.scorer.score(images.outputs)
    if np.median(scores) > upper_fence(variant.held_out.scores):
        return False
    if len(images) < _FEW or np.mean(scores > variant.threshold) < 0.25:
        return True
    # False alarms lie all around their classes, and a new class to one side.
    return variant.scorer.novelty is not None and overlap(variant, images) > 0.2


def _added(model: Model, name: str, images: Encoded, thumbnails: np.ndarray) -> Variant:
    old = model.variants[name]
    scorer = within_limits(taught(old, images), model.settings.bank_size)
    new = with_scorer(old, scorer, images.hashes)
    for label in np.setdiff1d(images.labels, model.classes):
        if len(rows := np.flatnonzero(images.labels == label)) > _FEW:
            # A trial without the last fifth measures the new class's false alarms.
            learnt, held = np.split(rows, [len(rows) - len(rows) // 5])
            held = held[spread(len(held), _MOST_HELD_OUT)]
            trial = taught(old, images[learnt])
            scores = trial.score(images.outputs[held])
            weights = evidence_weights(scores, thumbnails[held], images.labels[held])
            fresh = HeldOut(images[held].condensed(trial), scores, weights)
            new = replace(new, held_out=new.held_out + fresh)
    return new

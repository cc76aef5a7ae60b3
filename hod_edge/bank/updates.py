"""Teaching a stored model, and calibrating it again. No graph changes, so no engine is rebuilt."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hod_edge.backends.backend import open_backend
from hod_edge.backends.encoder import CpuEncoder, Encode
from hod_edge.bank.bank import with_images, without_label
from hod_edge.bank.shaped import FEW, jittered
from hod_edge.bank.threshold import settled
from hod_edge.bank.variant import encode_rows, scores_against
from hod_edge.data.holdout import hold_out, holdout_order
from hod_edge.data.labels import ONE_CLASS
from hod_edge.data.sources import Data, Source, open_source
from hod_edge.data.stack import ImageStack
from hod_edge.errors import HodError, HodWarning
from hod_edge.frames.pixels import Pixels
from hod_edge.model.file import ModelPath
from hod_edge.model.model import Encodings, Model
from hod_edge.model.store import update_model
from hod_edge.statistics.conformal import images_needed

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 200  # of a new class
_MOST_CALIBRATION = 5000


@dataclass(frozen=True)
class Update:
    """A model before and after a change, and how many images met which fate."""

    before: Model
    after: Model
    images: dict[str, int] = field(default_factory=dict)


def bank_add(
    model: ModelPath,
    data: Data,
    *,
    label: str | None = None,
    device: str = "auto",
    progress: bool = False,
) -> Update:
    """Make the images in `data` familiar: a new class, or false alarms of a known one.

    `label` is the class of them all. Images that come without a class join a model's only class,
    or else form one named after `data`. A fifth of a new class is held out for the threshold.
    """
    if label is not None and not label.strip():
        raise HodError("The label is empty. Name the class, or leave the label out.")
    source = open_source(data)

    def add(old: Model) -> Update:
        with _stack(old, source, progress) as stack, _encoders(old, device) as encoders:
            stack.labels = _labels(old, stack.labels, label, data)
            taught, held = _split_new(old, stack)
            images = {"added": len(taught), "held_out": len(held)}
            images |= {"skipped": len(stack) + stack.repeats - len(taught) - len(held)}
            images |= {"unreadable": len(stack.unreadable), "still_flagged": 0}
            if not len(taught):
                return Update(old, old, images)
            variants = {}
            for name, encode in encoders.items():
                rows = encode_rows(
                    encode, stack, np.r_[taught, held], "Adding" if progress else None
                )
                added, held_out = rows[: len(taught)], rows[len(taught) :]
                views = _view_features(encode, stack, taught)
                variants[name] = with_images(
                    old.variants[name], old.settings, added, held_out, views
                )
                flagged = _flagged(replace(old, variants=variants), name, added)
                images["still_flagged"] = max(images["still_flagged"], int(flagged.sum()))
            trained_on = np.union1d(old.trained_on, stack.hashes[taught])
            return Update(old, Model(old.settings, variants, trained_on), images)

    return _apply(model, add)


def bank_remove(model: ModelPath, label: str) -> Update:
    """Make the class `label` unfamiliar."""

    def remove(old: Model) -> Update:
        variants = {name: without_label(v, old.settings, label) for name, v in old.variants.items()}
        return Update(old, replace(old, variants=variants))

    return _apply(model, remove)


def calibrate(
    model: ModelPath,
    data: Data,
    *,
    false_alarm_rate: float | None = None,
    device: str = "auto",
    progress: bool = False,
) -> Update:
    """Set the threshold from `data`: fresh images of what the camera should see.

    They take the place of the model's held-out images. Those that it was fitted on or taught are
    skipped, since they would score too well.
    """
    source = open_source(data)

    def recalibrate(old: Model) -> Update:
        rate = old.settings.false_alarm_rate if false_alarm_rate is None else false_alarm_rate
        needed = images_needed(rate)
        with _stack(old, source, progress) as stack, _encoders(old, device) as encoders:
            rows = _calibration_rows(old, stack)
            if len(rows) < needed:
                raise HodError(
                    f"Too few images to calibrate: a false-alarm rate of {rate:g} needs {needed} "
                    f"that the model was not fitted on, and {len(rows)} of these {len(stack)} "
                    "are such. Add fresh images or raise the rate."
                )
            title = "Calibrating" if progress else None
            encoded = {name: encode_rows(run, stack, rows, title) for name, run in encoders.items()}
        if (share := _flagged(old, "fp32", encoded["fp32"]).mean()) > 0.5:
            warnings.warn(
                f"The model flagged {share:.0%} of these images, so a threshold that accepts them "
                "will miss much else. If they are familiar, undo this and use `bank add`.",
                HodWarning,
                stacklevel=1,
            )
        labels = _known_labels(old, encoded["fp32"])
        variants = {
            name: replace(variant, calibration=replace(encoded[name], labels=labels))
            for name, variant in old.variants.items()
        }
        new = Model(replace(old.settings, false_alarm_rate=float(rate)), variants, old.trained_on)
        images = {"held_out": len(rows), "skipped": len(stack) + stack.repeats - len(rows)}
        images |= {"unreadable": len(stack.unreadable)}
        return Update(old, settled(new, stack.in_time_order), images)

    return _apply(model, recalibrate)


def _apply(path: ModelPath, change: Callable[[Model], Update]) -> Update:
    updates = []

    def changed(model: Model) -> Model:
        updates.append(change(model))
        return updates[0].after

    update_model(path, changed)
    return updates[0]


def _stack(model: Model, source: Source, progress: bool) -> ImageStack:
    return ImageStack(source, model.preprocessing, progress=progress)


@contextmanager
def _encoders(model: Model, device: str) -> Iterator[dict[str, Encode]]:
    """One for each variant: the back end for the variant that it runs, and the CPU for the rest."""
    with closing(open_backend(model, device, None)) as backend:

        def active(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return backend.encode([Pixels(image) for image in images])

        yield {
            name: active if name == backend.variant else CpuEncoder(graph)
            for name, graph in model.graphs.items()
        }


def _labels(model: Model, labels: np.ndarray, label: str | None, data: Data) -> np.ndarray:
    if label is None and (labels == ONE_CLASS).all() and ONE_CLASS not in model.classes:
        if len(model.classes) == 1:
            label = model.classes[0]
        elif not isinstance(data, Source):
            path = Path(data).resolve()
            label = path.name if path.is_dir() else path.stem
    return labels if label is None else np.full(len(labels), label)


def _split_new(model: Model, stack: ImageStack) -> tuple[np.ndarray, np.ndarray]:
    """The rows to teach and those to hold out, of the images that the model does not have yet.

    Nothing of a known class is held out: picked for being flagged, it would skew the threshold.
    """
    variant, places = model.variants["fp32"], holdout_order(stack, model.settings.seed)
    new = ~np.isin(stack.hashes, np.r_[variant.bank.hashes, variant.calibration.hashes])
    held = np.zeros(len(stack), bool)
    for label in np.setdiff1d(stack.labels, model.classes):
        rows = np.flatnonzero(new & (stack.labels == label))
        if (count := min(int(_HELD_OUT_SHARE * len(rows)), _MOST_HELD_OUT)) and len(rows) > FEW:
            held[hold_out(rows, places, count)[1]] = True
    held &= ~np.isin(stack.hashes, model.trained_on)
    return np.flatnonzero(new & ~held), np.flatnonzero(held)


def _view_features(encode: Encode, stack: ImageStack, rows: np.ndarray) -> dict[str, np.ndarray]:
    features = {}
    for label in np.unique(stack.labels[rows]).tolist():
        if len(members := rows[stack.labels[rows] == label]) < FEW:
            batches = np.array_split(jittered(stack[members], 4 * FEW), 8)
            features[label] = np.concatenate([encode(batch)[1] for batch in batches])
    return features


def _calibration_rows(model: Model, stack: ImageStack) -> np.ndarray:
    usable = ~np.isin(stack.hashes, model.trained_on)
    known = np.isin(stack.labels, model.classes)
    if known.any() and not known.all():
        others = ", ".join(np.unique(stack.labels[~known]))
        message = f"Classes that the model does not have were left out: {others}."
        warnings.warn(message, HodWarning, stacklevel=1)
        usable &= known
    rows = np.flatnonzero(usable)
    return rows[:: len(rows) // (_MOST_CALIBRATION + 1) + 1]


def _known_labels(model: Model, rows: Encodings) -> np.ndarray:
    """Images without a class take their nearest reference's, and so leave when that class does."""
    variant = model.variants["fp32"]
    index = variant.bank.index(variant.novelty, model.settings.curvature)
    nearest = variant.bank.labels[index.search(rows.tangents(variant.novelty), 1)[1][:, 0]]
    return np.where(np.isin(rows.labels, model.classes), rows.labels, nearest)


def _flagged(model: Model, name: str, rows: Encodings) -> np.ndarray:
    variant = model.variants[name]
    scores = scores_against(variant.bank, rows, variant.novelty, model.settings)
    return scores > model.calibration(name).threshold

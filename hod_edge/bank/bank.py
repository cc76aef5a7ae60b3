"""Adding encoded images to one variant's bank, and taking a class out of it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hod_edge.bank.shaped import widened, with_cluster, without_class
from hod_edge.bank.threshold import rescored
from hod_edge.bank.variant import bank_rows, scores_against
from hod_edge.errors import HodError
from hod_edge.model.model import Encodings, Settings, Variant
from hod_edge.statistics.conformal import Calibration, images_needed

_WIDENINGS = (1.0, 1.15, 1.3, 1.5, 2.0)
_TOLERATED_RISE, _ALONE = 1.1, 0.75  # of the threshold


def with_images(
    variant: Variant,
    settings: Settings,
    added: Encodings,
    held_out: Encodings,
    views: Mapping[str, np.ndarray],
) -> Variant:
    """`added` go into the bank and `held_out` into the calibration, each class with a cluster.

    `views` are the features of jittered copies, for each class with too few images.
    """
    before = _threshold(variant, settings)
    calibration = variant.calibration + held_out
    candidates = [variant.novelty]
    if novelty := variant.novelty:
        labels, rate = np.unique(added.labels).tolist(), settings.false_alarm_rate
        for label in labels:
            features = added.features[added.labels == label]
            novelty = with_cluster(novelty, label, features, views.get(label), before, rate)
        # Held-out images outside their cluster score very high. Where the calibration is small
        # they would lift the threshold of every class, and a wider cluster costs far less.
        candidates = [widened(novelty, len(labels), factor) for factor in _WIDENINGS]

    tried = []
    for novelty in candidates:
        changed = replace(variant, novelty=novelty, calibration=calibration)
        bank = _merged(changed, added, before, settings)
        tried.append(rescored(replace(changed, bank=bank), settings))
        if _threshold(tried[-1], settings) <= _TOLERATED_RISE * before:
            break
    return min(tried, key=lambda candidate: _threshold(candidate, settings))


def without_label(variant: Variant, settings: Settings, label: str) -> Variant:
    classes = np.unique(variant.bank.labels).tolist()
    if label not in classes:
        raise HodError(f"The model has no class {label!r}. It has: {', '.join(classes)}.")
    bank, calibration = (rows[rows.labels != label] for rows in (variant.bank, variant.calibration))
    if len(bank) < settings.k:
        raise HodError(
            f"Without {label!r} the bank would have {len(bank)} rows, and it needs {settings.k}. "
            "Add another class first, or fit a new model."
        )
    if len(calibration) < (needed := images_needed(settings.false_alarm_rate)):
        raise HodError(
            f"Without {label!r} only {len(calibration)} held-out images would be left, and the "
            f"threshold needs {needed}. First run `hod-edge calibrate` on the other classes."
        )
    novelty = variant.novelty and without_class(variant.novelty, label)
    return rescored(replace(variant, novelty=novelty, bank=bank, calibration=calibration), settings)


def _threshold(variant: Variant, settings: Settings) -> float:
    return Calibration(variant.scores, settings.false_alarm_rate).threshold


def _merged(variant: Variant, added: Encodings, threshold: float, settings: Settings) -> Encodings:
    salt = added.hashes[0]
    if novelty := variant.novelty:
        # A row far up the novelty coordinate would vouch for whatever else is as novel.
        added = added[novelty.coordinate(added.features) <= threshold / 2 - novelty.depth]
    if len(added):
        # The score looks at the k-th neighbour, so an image on its own takes k rows to count.
        scores = scores_against(variant.bank + added, added, novelty, settings)
        alone = scores > _ALONE * threshold
        added = added[np.arange(len(added)).repeat(np.where(alone, settings.k, 1))]

    # The newcomers of a class share the room as a class of their own, or a full bank would drop
    # most of them. Salted, so that one update's survivors are not favoured in the next.
    bank = variant.bank + added
    groups = 2 * np.unique(bank.labels, return_inverse=True)[1]
    groups[len(variant.bank) :] += 1
    return bank[bank_rows(groups, (bank.hashes ^ salt) * np.uint64(0x9E3779B97F4A7C15), settings)]

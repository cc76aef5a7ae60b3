"""Keeping a threshold's promise when the held-out images are far out, or follow one another."""

from dataclasses import replace

import numpy as np

from hod_edge.bank.variant import scores_against
from hod_edge.model.model import Model, Settings, Variant
from hod_edge.scoring.novelty import Novelty
from hod_edge.statistics.conformal import images_needed

_HEADROOM = 3.0  # the novelty cap, in coordinates of an image at the threshold
_UNRELATED = 0.3  # the correlation below which two frames' scores count as separate evidence


def rescored(variant: Variant, settings: Settings) -> Variant:
    """`variant` with its calibration rows scored against its bank as it is now."""
    scores = scores_against(variant.bank, variant.calibration, variant.novelty, settings)
    return replace(variant, scores=scores)


def settled(model: Model, in_time_order: bool) -> Model:
    """The last step after a model has been given new calibration rows."""
    settings, variants = model.settings, {}
    for name, variant in model.variants.items():
        if novelty := variant.novelty:
            novelty = _with_headroom(novelty, variant.calibration.features, settings)
        variants[name] = rescored(replace(variant, novelty=novelty), settings)
    if in_time_order:
        rows = worst_of_each_stretch(variants["fp32"].scores, settings.false_alarm_rate)
        variants = {
            name: replace(
                variant, calibration=variant.calibration[rows], scores=variant.scores[rows]
            )
            for name, variant in variants.items()
        }
    return replace(model, variants=variants)


def _with_headroom(novelty: Novelty, features: np.ndarray, settings: Settings) -> Novelty:
    """If familiar images reached the cap, nothing could score clearly above them."""
    excess = np.quantile(novelty.excess(features), 1 - settings.false_alarm_rate)
    reach = _HEADROOM * float(excess - novelty.onset)
    if novelty.weight * reach <= novelty.cap:
        return novelty
    return replace(novelty, weight=novelty.cap / reach)


def worst_of_each_stretch(scores: np.ndarray, rate: float) -> np.ndarray:
    """Of a recording's `scores`, one position for each stretch over which they stay related.

    A hundred frames in a row may show only a few situations. Counted singly they promise a rate
    that later footage does not keep, so each stretch counts once, by its highest score.
    """
    ranks = scores.argsort().argsort() - (len(scores) - 1) / 2
    longest = max(len(scores) // images_needed(rate), 1)
    lags = range(1, longest)
    length = next((n for n in lags if ranks[n:] @ ranks[:-n] < _UNRELATED * ranks @ ranks), longest)
    stretches = np.array_split(np.arange(len(scores)), len(scores) // length)
    return np.array([rows[scores[rows].argmax()] for rows in stretches])

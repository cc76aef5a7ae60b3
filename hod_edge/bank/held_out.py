"""Keeping a variant's held-out scores true as its scorer changes, and as fresh images arrive."""

from dataclasses import replace

import numpy as np

from hod_edge.model.model import HeldOut, Variant
from hod_edge.scoring.scorer import Scorer
from hod_edge.search.selection import spread
from hod_edge.statistics.conformal import conformal_threshold, exceeds_rate, images_needed
from hod_edge.statistics.outliers import upper_fence

_ENOUGH_ALONE = 300  # independent images
_NUISANCE_ALARMS = 5  # times the rate
_POOL = 500  # held-out images, up to which fresh ones push no older ones out


def with_scorer(variant: Variant, scorer: Scorer, taught: np.ndarray | tuple[()] = ()) -> Variant:
    """Each held-out score moves by as much as its image's does, unless its hash is in `taught`.

    It cannot simply be computed again: a cross-validated fit has since learnt the image.
    """
    images, scores = variant.held_out.images, variant.held_out.scores
    change = scorer.score(images.outputs) - variant.scorer.score(images.outputs)
    scores = np.where(np.isin(images.hashes, taught), scores, np.maximum(scores + change, 0))
    return replace(variant, scorer=scorer, held_out=replace(variant.held_out, scores=scores))


def with_held_out(variant: Variant, held_out: HeldOut, rate: float) -> Variant:
    threshold = tolerant_threshold(held_out, variant.nuisance, rate)
    return replace(variant, threshold=threshold, held_out=held_out)


def tolerant_threshold(held_out: HeldOut, nuisance: np.ndarray, rate: float) -> float:
    """The conformal one, between two bounds.

    In a short recording it would be about the highest score. One event may not lift it over the
    fence of the rest, unless more than twice `rate` would then be flagged. And it is high enough
    for most images under `nuisance`, each of which has met several kinds at once.
    """
    scores = held_out.scores
    threshold = conformal_threshold(scores, held_out.weights, rate)
    if held_out.weights.sum() < 2 * images_needed(rate) < len(scores):
        threshold = min(threshold, max(upper_fence(scores), _exceeded_by(scores, 2 * rate)))
    return max(threshold, _exceeded_by(nuisance, _NUISANCE_ALARMS * rate))


def recalibrated(
    variant: Variant, fresh: HeldOut, stray_share: float, old_rate: float, rate: float
) -> Variant:
    """`fresh` replaces the held-out images of its classes if it is large, or shows a change.

    Otherwise it joins them, since a few images alone set a threshold only roughly. Chance alone
    then never raises the threshold.
    """
    fresh = _thinned(fresh, variant.held_out, images_needed(rate))
    old = variant.held_out[~np.isin(variant.held_out.images.hashes, fresh.images.hashes)]
    changed = exceeds_rate(fresh.scores > variant.threshold, old_rate, 0.001)
    if replacing := changed or fresh.weights.sum() >= _ENOUGH_ALONE:
        old = old[~np.isin(old.images.labels, fresh.images.labels)]
    room = _POOL if replacing else max(len(variant.held_out), _POOL) - len(fresh)
    pooled = old[spread(len(old), room)] + fresh
    share = variant.stray_share + (stray_share - variant.stray_share) * len(fresh) / len(pooled)
    after = with_held_out(replace(variant, stray_share=share), pooled, rate)
    if replacing or rate != old_rate or exceeds_rate(pooled.scores > variant.threshold, rate, 0.01):
        return after
    return replace(after, threshold=min(after.threshold, variant.threshold))


def _thinned(fresh: HeldOut, old: HeldOut, fewest: int) -> HeldOut:
    """Images that vary far less than a class does, as a still clip's do, count for fewer."""
    points, labels = old.images.outputs.richest, old.images.labels
    usual = np.median([points[labels == label].var(0).sum() for label in np.unique(labels)])
    variety = fresh.images.outputs.richest.var(0).sum() / (usual + 1e-12)
    return fresh[spread(len(fresh), max(round(4 * float(variety) * len(fresh)), fewest))]


def _exceeded_by(scores: np.ndarray, share: float) -> float:
    return float(np.quantile(scores, 1 - share)) if len(scores) and share < 1 else 0.0

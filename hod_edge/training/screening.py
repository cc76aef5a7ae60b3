"""Looking over the training images before any is learnt, for conditions and for strays."""

import math
from typing import NamedTuple

import numpy as np

from hod_edge.bank.building import Builder, Fold
from hod_edge.bank.strays import MOST_LEFT_OUT, if_few
from hod_edge.data.folds import block_numbers
from hod_edge.data.stack import ImageStack
from hod_edge.statistics.outliers import (
    MOST_STRAYS,
    conditions,
    isolation,
    upper_fence,
    with_neighbours,
)
from hod_edge.training.pretrained import PooledImages, head_recipe

SCREENING_DECOYS = 500

_KEPT = 0.85  # by each of two trimmings
_FEWEST_TRIMMED = 8  # images of a group
_SUSPECT = 3.5  # spreads of `upper_fence`
_DIM, _STEPS, _K, _BANK_SIZE = 16, 120, 5, 1 << 20


class Screening(NamedTuple):
    groups: np.ndarray  # a number for each image: that of its class under one condition
    suspects: np.ndarray  # bool: perhaps strays, so to be judged before they are trained on


def screen(pooled: PooledImages, stack: ImageStack, seed: int) -> Screening:
    """Suspects are what a small detector, fitted on the core of each group, finds far out."""
    points = pooled.standardised()
    groups = _grouped(stack.labels, conditions(points))
    scores, reference = _core_scores(pooled, points, groups, stack.thumbnails, seed)
    suspects = scores > upper_fence(scores[reference], _SUSPECT)
    if suspects.mean() > MOST_LEFT_OUT:  # a condition, though not far enough off to have shown
        together = np.flatnonzero(suspects)
        distances = isolation(points[together], math.ceil(MOST_STRAYS * len(points)))
        suspects[together[distances <= upper_fence(distances, _SUSPECT)]] = False
        return Screening(groups, if_few(suspects))
    grown = with_neighbours(suspects, scores > np.quantile(scores[reference], 0.75), points)
    return Screening(groups, grown if grown.mean() <= MOST_LEFT_OUT else suspects)


def _grouped(labels: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Within a class, too few images under one condition join those under its commonest."""
    classes = np.unique(labels, return_inverse=True)[1]
    counts = np.zeros((classes.max() + 1, found.max() + 1), int)
    np.add.at(counts, (classes, found), 1)
    found = np.where(counts[classes, found] < 5, counts.argmax(1)[classes], found)
    return np.unique(classes * counts.shape[1] + found, return_inverse=True)[1]


def _core(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The images that are isolated neither among all the images nor within their group."""
    company = math.ceil(MOST_STRAYS * len(points))
    distances = isolation(points, company)
    central, core = distances <= np.quantile(distances, _KEPT), np.zeros(len(points), bool)
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        if len(rows) >= _FEWEST_TRIMMED:
            if central[rows].mean() >= 0.3:  # else the class as a whole is unlike the others
                rows = rows[central[rows]]
            distances = isolation(points[rows], min(company, len(rows) // 2))
            rows = rows[distances <= np.quantile(distances, _KEPT)]
        core[rows] = True
    return core


def _core_scores(
    pooled: PooledImages, points: np.ndarray, groups: np.ndarray, thumbnails: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Every image's score, and which are a fair sample that the detector has not learnt."""
    core = _core(points, groups)
    reference = block_numbers(thumbnails, groups, 16) % 4 == 1
    if not (reference & core).any():  # every class is tiny
        return np.zeros(len(points)), core
    training = np.flatnonzero(core & ~reference)
    encoder = pooled.default_encoder(training, groups, _DIM, head_recipe(_STEPS, seed))
    fold = Fold(pooled.encoded(encoder), training, np.flatnonzero(reference & core))
    builder = Builder(groups, _K, curvature=1.0, bank_size=_BANK_SIZE, rate=0.05)
    return builder.scorer(fold, builder.scale([fold])).score(fold.images.outputs), reference

"""Looking over the training images before any is learnt, for conditions and for strays."""

import math

import numpy as np

from hod_edge.bank.building import Builder, Fold, Screening
from hod_edge.bank.challenges import foreign_scenes
from hod_edge.bank.strays import FOREIGN_SHARE, MOST_LEFT_OUT, if_few
from hod_edge.data.folds import block_numbers
from hod_edge.data.stack import ImageStack
from hod_edge.statistics.outliers import (
    MOST_STRAYS,
    conditions,
    isolation,
    squared_distances,
    upper_fence,
    with_neighbours,
)
from hod_edge.training.pretrained import PooledImages, head_recipe

SCREENING_DECOYS = 500

_CORE = 0.75  # of each group
_UNLIKE = 0.8  # of the root-mean-square distance between two images of a group
_NEARLY_FOREIGN = 0.5  # of a foreign scene's score
_FEWEST_TRIMMED = 8  # images of a group
_REMOTE, _SUSPECT, _CERTAIN = 3.0, 3.0, 7.0  # spreads of `upper_fence`
_DIM, _STEPS, _K, _BANK_SIZE = 16, 120, 5, 1 << 20


def screen(pooled: PooledImages, stack: ImageStack, seed: int) -> tuple[np.ndarray, Screening]:
    """A number for each image, that of its class under one condition, and what looks amiss.

    Distances in the backbone's own space find the plainest strays. Where the classes vary a lot,
    wrong scenes lie no further out than some familiar images do, and only a trained head tells.
    So a small detector is fitted on the core of each group, and what it scores almost as high
    as a foreign scene is suspect.
    """
    points = pooled.standardised()
    groups = _grouped(stack.labels, conditions(points))
    core, strays = _core_and_strays(points, groups)
    reference = (block_numbers(stack.thumbnails, groups, 16) % 4 == 1) & ~strays
    if not (reference & core).any():  # every class is tiny
        return groups, Screening(strays, strays)

    training = np.flatnonzero(core & ~reference)
    top = pooled.default_top(training, groups, _DIM, head_recipe(_STEPS, seed))
    fold = Fold(pooled.encoded(top), training, np.flatnonzero(reference & core))
    builder = Builder(groups, _K, curvature=1.0, bank_size=_BANK_SIZE, rate=0.05)
    scorer = builder.scorer(fold, builder.scale([fold]))
    scores = scorer.score(fold.images.outputs)
    foreign = np.median(scorer.score(pooled.outputs(top, np.array(foreign_scenes(stack.shape)))))
    high = scores > max(upper_fence(scores[reference], _SUSPECT), FOREIGN_SHARE * foreign)
    high &= _unlike_core(points, groups, core)
    high = with_neighbours(high, scores > _NEARLY_FOREIGN * foreign, points, votes=6, among=16)
    # Many high scorers are rather a condition that lay too close to the rest to be split off.
    high &= scores > np.quantile(scores, 1 - MOST_LEFT_OUT)
    return groups, Screening(strays, strays | high)


def _grouped(labels: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Within a class, too few images under one condition join those under its commonest."""
    classes = np.unique(labels, return_inverse=True)[1]
    counts = np.zeros((classes.max() + 1, found.max() + 1), int)
    np.add.at(counts, (classes, found), 1)
    found = np.where(counts[classes, found] < 5, counts.argmax(1)[classes], found)
    return np.unique(classes * counts.shape[1] + found, return_inverse=True)[1]


def _core_and_strays(points: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least isolated images of each group, and those that are isolated beyond doubt."""
    company = math.ceil(MOST_STRAYS * len(points))
    overall = isolation(points, company)
    remote = overall > upper_fence(overall, _REMOTE)
    core, strays = np.ones(len(points), bool), overall > upper_fence(overall, _CERTAIN)
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        if remote[rows].mean() > 0.7:  # the class as a whole is unlike the others
            remote[rows] = strays[rows] = False
        core[rows] = ~remote[rows]
        if len(rows := rows[core[rows]]) >= _FEWEST_TRIMMED:
            distances = isolation(points[rows], min(company, len(rows) // 2))
            core[rows] = distances <= np.quantile(distances, _CORE)
    return core, if_few(strays)


def _unlike_core(points: np.ndarray, groups: np.ndarray, core: np.ndarray) -> np.ndarray:
    """Which images are about as far from the core as two of their group are from each other.

    A part at an angle that the core happens to lack scores high too, but has close relatives there.
    """
    members = (points[core & (groups == group)] for group in np.unique(groups))
    pairs = np.array([2 * own.var(0).sum() if len(own) else 0 for own in members])
    unlike = ~core
    unlike[~core] = (
        squared_distances(points[~core], points[core]).min(1) > _UNLIKE**2 * pairs[groups[~core]]
    )
    return unlike

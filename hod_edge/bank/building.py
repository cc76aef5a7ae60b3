"""From an encoder's outputs to a scorer and a threshold, by images that it was not trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hod_edge.bank.strays import if_few
from hod_edge.errors import HodError
from hod_edge.model.model import Encoded
from hod_edge.scoring.novelty import FITTED, Novelty, balancing_weight, class_balls, scaled
from hod_edge.scoring.scorer import Bank, Scorer
from hod_edge.search.index import rows_within
from hod_edge.search.selection import select_rows
from hod_edge.statistics.conformal import conformal_threshold, images_needed
from hod_edge.statistics.dependence import evidence_weights
from hod_edge.statistics.outliers import upper_fence, with_neighbours

CROSS_VALIDATED = 0.75  # the weight of such a score: the folds share most of their training rows
_CONFIRMED = 3.5  # spreads of `upper_fence`


class Fold(NamedTuple):
    """All the images through one encoder, with the rows that it was trained and is tested on."""

    images: Encoded
    training: np.ndarray
    held: np.ndarray


class Screening(NamedTuple):
    """For each image, whether it is a stray for certain, and whether it is or may be one."""

    strays: np.ndarray
    suspects: np.ndarray


class Scale(NamedTuple):
    """Of the novelty coordinate: the arguments of `scaled`."""

    held_out: np.ndarray
    weight: float


class Evidence(NamedTuple):
    """What the folds say: the held-out `rows` with their scores, and the strays."""

    scale: Scale | None
    rows: np.ndarray
    scores: np.ndarray
    strays: np.ndarray  # bool, for every image
    learnable: np.ndarray  # likewise: not a stray, nor a suspect that is flagged


@dataclass(frozen=True)
class Builder:
    groups: np.ndarray  # a number for each image: that of its class under one condition
    k: int
    curvature: float
    bank_size: int
    rate: float
    novelty_share: float = 1.0  # of the usual weight

    def evidence(
        self, folds: Sequence[Fold], screening: Screening | None, thumbnails: np.ndarray
    ) -> Evidence:
        """No fold has trained on a suspect. Those that score far above the rest are strays.

        Without a screening, any image that scores so is.
        """
        nobody = np.zeros(len(self.groups), bool)
        certain, suspects = screening or (nobody, nobody)
        scale = self.scale([fold._replace(held=fold.held[~suspects[fold.held]]) for fold in folds])
        by_fold = [self.scorer(fold, scale).score(fold.images.outputs) for fold in folds]
        scores = by_fold[0].copy()
        for fold, own in zip(folds, by_fold, strict=True):
            scores[fold.held] = own[fold.held]
        rows = np.sort(np.concatenate([fold.held for fold in folds]))
        # Without the suspects, since a run of strays may make up much of a held-out block.
        usual = scores[rows[~suspects[rows]]]
        if screening:
            strays = certain | suspects & (scores > upper_fence(usual, _CONFIRMED))
        else:
            strays = if_few(scores > upper_fence(usual))
        strays = with_neighbours(
            strays, suspects, folds[0].images.outputs.richest, votes=1, among=5
        )
        if (~strays[rows]).sum() >= images_needed(self.rate):
            rows = rows[~strays[rows]]
        weights = evidence_weights(scores[rows], thumbnails[rows], self.groups[rows])
        threshold = conformal_threshold(scores[rows], weights, self.rate)
        learnable = ~strays & ~(suspects & (scores > threshold))
        return Evidence(scale, rows, scores[rows], strays, learnable)

    def scale(self, folds: Sequence[Fold]) -> Scale | None:
        """None if there is no novelty coordinate."""
        if not folds[0].images.outputs.features.size:
            return None
        heights, heads = [], []
        for fold in (fold for fold in folds if len(fold.held)):
            outputs = fold.images.outputs
            heights.append(self._balls(fold).uncapped(outputs.features[fold.held]))
            heads.append((outputs.head[self.bank_rows(fold)], outputs.head[fold.held]))
        weight = self.novelty_share * balancing_weight(heads, self.k, self.curvature)
        return Scale(np.concatenate(heights), weight)

    def scorer(self, fold: Fold, scale: Scale | None) -> Scorer:
        novelty = scale and scaled(self._balls(fold), *scale, self.curvature, self.rate)
        bank = bank_of(fold.images[self.bank_rows(fold)], 0.0 if novelty else None, FITTED)
        return Scorer(bank, novelty or None, self.curvature, self.k)

    def bank_rows(self, fold: Fold) -> np.ndarray:
        """A sample of the training rows. Those of a group smaller than k are repeated."""
        outputs, groups = fold.images.outputs, self.groups[fold.training]
        limit = rows_within(self.bank_size, outputs.head.shape[1] + bool(outputs.features.size))
        if min(len(groups), limit) < self.k:
            raise HodError(
                f"k = {self.k} is above the bank's size, {min(len(groups), limit)} rows. "
                "Lower k, add images or raise the bank size."
            )
        rows = fold.training.repeat(-(-self.k // np.bincount(groups)[groups]))
        return rows[select_rows(self.groups[rows], fold.images.hashes[rows], limit)]

    def _balls(self, fold: Fold) -> Novelty:
        training = fold.images[fold.training]
        return class_balls(training.outputs.features, self.groups[fold.training], training.labels)


def bank_of(images: Encoded, height: float | None, addition: int) -> Bank:
    """Rows at one `height` of the novelty coordinate, if there is one.

    At its own height, an unusual image's row would make everything as unusual score low.
    """
    tangents = images.outputs.head
    if height is not None:
        tangents = np.pad(tangents, ((0, 0), (0, 1)), constant_values=height)
    return Bank(
        tangents, images.labels, images.names, images.hashes, np.full(len(images), addition)
    )

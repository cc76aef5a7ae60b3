"""From embeddings to a scorer and a threshold, by cross-validation."""

import math
from dataclasses import dataclass

import numpy as np

from hod_edge.bank import strays
from hod_edge.bank.building import CROSS_VALIDATED, Builder, Fold, Screening
from hod_edge.bank.guard.process import GaussianProcess, class_codes, k_means, log_polar
from hod_edge.data.folds import block_numbers
from hod_edge.data.stack import image_hash
from hod_edge.errors import HodError
from hod_edge.model.model import Encoded
from hod_edge.scoring.novelty import Novelty, ball
from hod_edge.scoring.outputs import Outputs
from hod_edge.scoring.scorer import Scorer
from hod_edge.search.selection import select_rows, spread
from hod_edge.statistics.conformal import Calibration, conformal_threshold, images_needed
from hod_edge.statistics.dependence import evidence_weights

_MOST_ROWS = 10_000
_SPARE_ROWS = 11  # beyond those that the rate needs
_FOLDS, _STRETCHES = 5, 2
_CLUSTERS = 8
_SKETCH = 64  # dimensions
_K, _BANK_SIZE, _BANK_SIZE_PER_CLASS = 10, 128_000, 5000


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that a guard consists of."""

    process: GaussianProcess
    scorer: Scorer
    calibration: Calibration
    strays: np.ndarray  # positions among the embeddings that were given


class _Builder(Builder):
    def _balls(self, fold: Fold) -> Novelty:
        return only_ball(0.0, 1.0, np.inf)


def only_ball(radius: float, slope: float, cap: float) -> Novelty:
    """The process's feature is already a distance from all the classes, so one ball will do."""
    return Novelty((ball("", np.zeros(1, np.float32), radius, slope),), cap)


def fitted(embeddings: np.ndarray, labels: np.ndarray, rate: float) -> Fitted:
    rows = _usable_rows(embeddings, labels, rate)
    points, labels, rng = log_polar(embeddings[rows]), labels[rows], np.random.default_rng(0)
    # A random order and a random projection serve for the hashes and thumbnails of images.
    hashes = rng.permutation(len(rows)).astype(np.uint64)
    sketches = (points - np.median(points, 0)) @ rng.standard_normal((points.shape[1], _SKETCH))
    sketches /= np.abs(sketches).max() or 1

    def encoded(outputs: Outputs) -> Encoded:
        return Encoded(outputs, labels, rows.astype(str), hashes)

    suspects = strays.isolated(encoded(Outputs.named(points)))
    classes = np.unique(labels, return_inverse=True)[1]
    groups = classes if classes.any() else _clusters(sketches, ~suspects)
    codes = class_codes(classes.max() + 1)

    def trained(training: np.ndarray, held: np.ndarray) -> tuple[GaussianProcess, Fold]:
        process = GaussianProcess.fit(points[training], classes[training], codes)
        outputs = process(points)
        # Halfway to its code, an ambiguous row of the bank no longer vouches for look-alikes.
        outputs.head[training] = (outputs.head[training] + codes[classes[training]]) / 2
        return process, Fold(encoded(outputs), np.flatnonzero(training), held)

    blocks = _fold_numbers(sketches, groups, rate)
    held_out = (blocks == block for block in np.unique(blocks[blocks >= 0]))
    folds = [trained(~held & ~suspects, np.flatnonzero(held))[1] for held in held_out]
    bank_size = max(_BANK_SIZE, _BANK_SIZE_PER_CLASS * len(codes))
    # The more classes, the more of what sets a stranger apart shows in the head.
    share = float(np.clip(1.3 / len(codes) ** 0.5, 0.35, 0.75))
    builder = _Builder(
        groups, _K, curvature=1.0, bank_size=bank_size, rate=rate, novelty_share=share
    )
    evidence = builder.evidence(folds, Screening(np.zeros_like(suspects), suspects), sketches)

    scores, held = evidence.scores, evidence.rows
    weights = CROSS_VALIDATED * evidence_weights(scores, sketches[held], groups[held])
    threshold = conformal_threshold(scores, weights, rate)
    calibration = Calibration(threshold, rate, scores, weights, float(evidence.strays.mean()))
    process, whole = trained(evidence.learnable, held[:0])
    scorer = builder.scorer(whole, evidence.scale)
    return Fitted(process, scorer, calibration, rows[evidence.strays])


def _usable_rows(embeddings: np.ndarray, labels: np.ndarray, rate: float) -> np.ndarray:
    """Without exact copies. Of very many, an even sample and some of each class."""
    digests = np.array([image_hash(np.ascontiguousarray(row)) for row in embeddings], np.uint64)
    rows, needed = np.sort(np.unique(digests, return_index=True)[1]), images_needed(rate)
    if len(rows) < needed + _SPARE_ROWS:
        copies = len(embeddings) - len(rows)
        aside = f" (and {copies} exact copies)" if copies else ""
        raise HodError(
            f"Too few embeddings to calibrate: a false-alarm rate of {rate:g} needs "
            f"{needed + _SPARE_ROWS} and there are {len(rows)}{aside}. Add some or raise the rate."
        )
    even = spread(len(rows), max(_MOST_ROWS, 2 * needed))
    return rows[np.union1d(even, select_rows(labels[rows], digests[rows], _MOST_ROWS // 5))]


def _clusters(points: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Groups for rows without labels, lest one fold hold out a whole class of sorted rows."""
    groups, count = np.zeros(len(points), int), min(_CLUSTERS, math.ceil(len(points) / 100))
    groups[usual] = k_means(points[usual], spread(usual.sum(), count), rounds=10)[1]
    return groups


def _fold_numbers(sketches: np.ndarray, groups: np.ndarray, rate: float) -> np.ndarray:
    """For each row, the fold that holds it out, or -1 in a tiny class."""
    blocks = block_numbers(sketches, groups, _STRETCHES * _FOLDS)
    if (blocks >= 0).sum() < images_needed(rate):
        raise HodError(
            f"Too few embeddings to calibrate: of these {len(groups)}, too many are alone in their "
            f"class for {images_needed(rate)} to be held out. Add some, or leave the labels out."
        )
    return np.where(blocks >= 0, blocks % _FOLDS, -1)

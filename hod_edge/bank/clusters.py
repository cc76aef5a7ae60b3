"""Measuring the clusters of the novelty coordinate, and weighing it against the head."""

import numpy as np

from hod_edge import geometry
from hod_edge.scoring.novelty import Novelty, mean_distances
from hod_edge.search.index import LorentzIndex

_ONSET = -0.5
_BALANCE = 1.5
_CAP = 4.0  # as a radius
_RANGE = 6.0  # spreads below the cap, at least: known images that reached it would hide the rest


def fit_novelty(
    features: np.ndarray,
    labels: np.ndarray,
    held_out: np.ndarray,
    weight: float,
    curvature: float = 1.0,
) -> Novelty:
    """One cluster per class of the training `features`, scaled on the `held_out` features."""
    classes, members = np.unique(labels, return_inverse=True)
    means = np.stack([features[members == c].mean(0) for c in range(len(classes))])
    # The last feature is the length of what the others leave out, and no class mean has any.
    means[:, -1] = 0

    # Too few images are held out to size each class, so training images set their proportions,
    # taken at half strength: in full, a loose class would swallow the tight ones' look-alikes.
    own = np.linalg.norm(features - means[members], axis=1) + 1e-6
    sizes = np.array([np.median(own[members == c]) for c in range(len(classes))])
    sizes = np.sqrt(sizes / np.median(own)).clip(0.7, 1.4).astype(np.float32)

    centre, ninetieth = np.quantile((mean_distances(held_out, means) / sizes).min(1), [0.5, 0.9])
    spread = max(ninetieth - centre, 0.05 * centre, 1e-6)
    centres, spreads = sizes * np.float32(centre), sizes * np.float32(spread)
    cap = _CAP / curvature**0.5
    return Novelty(means, centres, spreads, classes, min(weight, cap / _RANGE), _ONSET, cap)


def balancing_weight(
    bank: np.ndarray, held_out: np.ndarray, k: int, curvature: float = 1.0
) -> float:
    """The weight at which an unusual novelty counts for a little more than an unusual head.

    `bank` and `held_out` are head outputs. How tightly a head packs its classes varies a
    hundredfold between data sets, so no fixed weight suits them all.
    """
    distances = LorentzIndex(bank, curvature, "cpu").search(held_out, k)[0][:, -1]
    unusual = max(float(np.quantile(distances, 0.9)), 0.02)
    # At radius r, a step across the ray is sinh(r) / r times as long as it looks.
    radius = float(np.median(geometry.radius(bank, curvature)))
    return float(_BALANCE * unusual * radius / np.sinh(radius) / (1 - _ONSET))

"""How well scores tell known images from unknown ones. A higher score is less familiar.

Every function takes the scores of known and of unknown images and returns a share in [0, 1].
"FPR95" has two meanings in the literature, so each has its own name here: `miss_rate` is the HOD
paper's and this project's, `false_alarm_rate` is OpenOOD's and pytorch-ood's.
"""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from hod_edge.errors import HodError


def auroc(known: ArrayLike, unknown: ArrayLike) -> float:
    """The chance that an unknown image scores above a known one. Ties count half."""
    known, unknown = _sorted(known, unknown)
    wins = np.searchsorted(known, unknown, "left") + np.searchsorted(known, unknown, "right")
    return float(wins.mean() / (2 * len(known)))


def aupr(known: ArrayLike, unknown: ArrayLike) -> float:
    """Average precision with unknown images as the positives. Depends on the two sets' sizes."""
    known, unknown = _sorted(known, unknown)
    caught = len(unknown) - np.searchsorted(unknown, unknown)
    false_alarms = len(known) - np.searchsorted(known, unknown)
    return float(np.mean(caught / (caught + false_alarms)))


def miss_rate(known: ArrayLike, unknown: ArrayLike, accepted: float = 0.95) -> float:
    """FPR95: unknown images accepted by the threshold that accepts 95% of the known ones."""
    known, unknown = _sorted(known, unknown)
    return float(np.mean(unknown <= known[_count(accepted, len(known)) - 1]))


def false_alarm_rate(known: ArrayLike, unknown: ArrayLike, caught: float = 0.95) -> float:
    """OpenOOD's FPR95: known images rejected by the threshold that catches 95% of unknown ones."""
    known, unknown = _sorted(known, unknown)
    return float(np.mean(known >= unknown[-_count(caught, len(unknown))]))


def _count(share: float, total: int) -> int:
    if not 0 < share <= 1:
        raise HodError(f"The share must be above 0 and at most 1, such as 0.95, not {share}.")
    return math.ceil(Fraction(str(share)) * total)  # in floats, 0.07 * 100 rounds up to 8


def _sorted(known: ArrayLike, unknown: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    known, unknown = np.asarray(known, np.float64), np.asarray(unknown, np.float64)
    for name, scores in (("known", known), ("unknown", unknown)):
        if scores.ndim != 1 or not scores.size:
            raise HodError(f"Give one score per {name} image, at least one; got {scores.shape}.")
        if np.isnan(scores).any():
            raise HodError(f"The {name} scores contain NaN, which cannot be ranked.")
    return np.sort(known), np.sort(unknown)

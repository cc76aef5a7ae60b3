"""95% confidence intervals for figures that are shares from 0 to 1."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hod_edge.statistics.dependence import autocorrelation_time

_Z = 1.96
_RESAMPLES = 200  # enough for a variance

Interval = tuple[float, float]


class Evidence(NamedTuple):
    """A row for each image, and how many independent images they are worth."""

    rows: np.ndarray
    size: float


def effective_size(scores: np.ndarray, groups: np.ndarray) -> float:
    """How many independent scores these are worth: fewer, if each is like its group's last."""
    ranks = np.sort(scores).searchsorted(scores).astype(float)
    parts = [ranks[groups == group] for group in np.unique(groups)]
    series = np.concatenate([part - part.mean() for part in parts])
    return max(len(scores) / autocorrelation_time(series), 1)


def wilson(share: float, size: float) -> Interval:
    """Wilson's score interval for a share of `size` independent trials."""
    pull = _Z**2 / size
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return max(min(low, share), 0.0), min(max(high, share), 1.0)  # against rounding


def bootstrap(share: float, figure: Callable[..., float], samples: Sequence[Evidence]) -> Interval:
    """Around `share`, which `figure` estimates from the rows of each of `samples`.

    It is Wilson's interval for as many trials as would vary like the resampled figure: p(1 - p) /
    variance. Unlike percentiles, that does not shrink to a point when a few images are all right.
    """
    rng, fewest = np.random.default_rng(0), min(sample.size for sample in samples)
    values = np.array(
        [
            figure(*(rng.choice(rows, math.ceil(size)) for rows, size in samples))
            for _ in range(_RESAMPLES)
        ]
    )
    if fewest < 2 or np.ptp(values) < 1e-9:
        return wilson(share, fewest)
    variance = values.var() * fewest / (fewest - 1)
    return wilson(share, float(values.mean() * (1 - values.mean()) / variance))

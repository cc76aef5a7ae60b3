"""A threshold with a stated false-alarm rate: split conformal prediction on held-out scores.

Related frames are not separate evidence, so each score has a weight: 1 for an independent image,
1 / m for one of a run of m related ones. The sum of the weights is the effective sample size.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from hod_edge.errors import HodError

_RELATED = 0.9  # a mean weight


def images_needed(rate: float) -> int:
    """The fewest independent held-out images that can promise `rate`: 19 for 5%."""
    if not 0 < rate < 1:
        raise HodError(f"The false-alarm rate must lie between 0 and 1, such as 0.05, not {rate}.")
    return math.ceil(1 / Fraction(str(rate))) - 1  # as typed: in binary, 1 / 0.05 is not 20


def conformal_threshold(scores: np.ndarray, weights: np.ndarray, rate: float) -> float:
    """The score at cumulative weight (1 - rate)(n + 1), for a total weight of n.

    For a short recording that would be its highest score, which one odd frame sets. So a third of
    the rate always stays above the threshold. With weights of 1 this limit changes nothing.
    """
    if len(scores) < images_needed(rate):
        raise HodError(
            f"Too few images to calibrate: a false-alarm rate of {rate:g} needs "
            f"{images_needed(rate)} held-out images and there are {len(scores)}. "
            "Add images or raise the rate."
        )
    if not np.isfinite(scores).all():
        raise HodError("A calibration score is not finite. Fit the model again.")
    order = scores.argsort()
    reached = weights[order].cumsum(dtype=float)
    wanted = min((1 - rate) * (reached[-1] + 1), (1 - rate / 3) * reached[-1])
    return float(scores[order[reached.searchsorted(wanted - 1e-9)]])


def exceeds_rate(flagged: np.ndarray, rate: float, significance: float) -> bool:
    """A one-sided binomial test: whether more are `flagged` than `rate` can explain."""
    count = int(flagged.sum())
    return count > 0 and _beta_quantiles(count, len(flagged) - count + 1, significance)[0] > rate


@dataclass(frozen=True, eq=False)
class Calibration:
    """A threshold that was asked to flag `rate` of familiar images, and the evidence for it."""

    threshold: float
    rate: float
    scores: np.ndarray
    weights: np.ndarray
    stray_share: float = 0.0  # of the images, which were left out of `scores`

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        """The chance that a familiar image scores at least as high as each of `scores`."""
        count = len(self.scores)
        return (count + 1 - self._sorted.searchsorted(scores)) / (count + 1)

    @property
    def independent_images(self) -> float:
        return float(self.weights.sum(dtype=float))

    @property
    def images_lacking(self) -> int:
        """How many more images, as related as these, it would take to promise a rate."""
        factor = images_needed(self.rate) / self.independent_images
        return max(math.ceil(len(self.scores) * (factor - 1) - 1e-3), 0)

    @cached_property
    def false_alarm_range(self) -> tuple[float, float]:
        """The 5th and 95th percentile of the real rate, or (0, 1) if images are lacking.

        That rate follows Beta(above + 1, below), of the weights on either side of the threshold.
        The upper end allows for strays that are familiar after all. Related scores can err on the
        safe side by any amount, so with them the lower end is 0.
        """
        if self.images_lacking:
            return 0.0, 1.0
        total, above = self.independent_images, self.weights[self.scores > self.threshold].sum()
        (low,) = _beta_quantiles(above + 1, total - above, 0.05)
        (high,) = _beta_quantiles(above + 1 + self.stray_share * total, total - above, 0.95)
        return low if self.weights.mean() > _RELATED else 0.0, high

    @cached_property
    def _sorted(self) -> np.ndarray:
        return np.sort(self.scores)


def _beta_quantiles(a: float, b: float, *levels: float) -> list[float]:
    """By summing the density, which spares the device SciPy."""
    rates = np.linspace(0, 1, 100_001)[1:-1]
    log_density = (a - 1) * np.log(rates) + (b - 1) * np.log1p(-rates)
    mass = np.exp(log_density - log_density.max()).cumsum()
    return rates[mass.searchsorted(mass[-1] * np.array(levels))].tolist()

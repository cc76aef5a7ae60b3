"""A threshold with a stated false-alarm rate, from the scores of held-out familiar images."""

import math
from fractions import Fraction

import numpy as np

from hod_edge.errors import HodError


def _exact(rate: float) -> Fraction:
    if not 0 < rate < 1:
        raise HodError(f"The false-alarm rate must lie between 0 and 1, such as 0.05, not {rate}.")
    return Fraction(str(rate))  # as typed: in binary, 0.95 * 20 is not 19


def images_needed(rate: float) -> int:
    """The fewest held-out images that can promise `rate`: 19 for 5%."""
    return math.ceil(1 / _exact(rate)) - 1


class Calibration:
    """A fresh familiar image scores above `threshold` with probability at most `rate`."""

    def __init__(self, scores: np.ndarray, rate: float) -> None:
        if len(scores) < images_needed(rate):
            raise HodError(
                f"Too few images to calibrate: a false-alarm rate of {rate:g} needs "
                f"{images_needed(rate)} held-out images and there are {len(scores)}. "
                "Add images or raise the rate."
            )
        if not np.isfinite(scores).all():
            raise HodError("A calibration score is not finite. Fit the model again.")
        self._sorted = np.sort(scores)
        self._rank = math.ceil((1 - _exact(rate)) * (len(scores) + 1))
        self.threshold = float(self._sorted[self._rank - 1])

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        """The chance that a familiar image scores at least as high as each of `scores`."""
        count = len(self._sorted)
        return (count + 1 - self._sorted.searchsorted(scores)) / (count + 1)

    def false_alarm_range(self) -> tuple[float, float]:
        """The 5th and 95th percentile of the rate that this one threshold will really give."""
        # That rate follows Beta(n + 1 - rank, rank). Summing its density spares a dependency.
        rates = np.linspace(0, 1, 100_001)[1:-1]
        above, below = len(self._sorted) - self._rank, self._rank - 1
        log_density = above * np.log(rates) + below * np.log1p(-rates)
        mass = np.exp(log_density - log_density.max()).cumsum()
        low, high = rates[mass.searchsorted(mass[-1] * np.array([0.05, 0.95]))]
        return float(low), float(high)

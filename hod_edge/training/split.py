"""Dividing the user's images between training, choosing settings and setting the threshold."""

from dataclasses import dataclass

import numpy as np

from hod_edge.data.holdout import hold_out, holdout_order
from hod_edge.data.stack import ImageStack
from hod_edge.errors import HodError
from hod_edge.statistics.conformal import images_needed

_CALIBRATION_SHARE, _MOST_CALIBRATION = 0.2, 2000
_VALIDATION_SHARE, _MOST_VALIDATION = 0.1, 1000
_FEWEST_TRAINING, _FEWEST_VALIDATION = 8, 3


@dataclass(frozen=True)
class Split:
    """Rows of a stack. `calibration` sets the threshold and takes part in nothing else."""

    training: np.ndarray
    validation: np.ndarray
    calibration: np.ndarray


def split_images(stack: ImageStack, false_alarm_rate: float, seed: int) -> Split:
    def share(part: float, fewest: int, most: int) -> int:
        return max(min(round(part * len(stack)), most), fewest)

    needed = images_needed(false_alarm_rate)
    fewest = needed + _FEWEST_TRAINING + _FEWEST_VALIDATION
    if len(stack) < fewest:
        copies = f" (and {stack.repeats} exact copies)" if stack.repeats else ""
        raise HodError(
            f"Too few images to calibrate: a false-alarm rate of {false_alarm_rate:g} needs "
            f"{fewest} and there are {len(stack)}{copies}. Add images or raise the rate."
        )
    places = holdout_order(stack, seed)
    count = share(_CALIBRATION_SHARE, needed, _MOST_CALIBRATION)
    rest, calibration = hold_out(np.arange(len(stack)), places, count)
    count = share(_VALIDATION_SHARE, _FEWEST_VALIDATION, _MOST_VALIDATION)
    training, validation = hold_out(rest, places, min(count, len(rest) // 3))
    if len(calibration) < needed or not len(validation) or len(training) < 2:
        raise HodError(
            f"Too few images to calibrate: of these {len(stack)}, too many are near-copies or "
            f"alone in their class for {needed} to be held out. Add more varied images."
        )
    return Split(training, validation, calibration)

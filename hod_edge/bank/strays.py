"""Images that do not belong with the rest of their data, and must not be learnt from."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from hod_edge.errors import HodWarning
from hod_edge.model.model import Encoded, Variant
from hod_edge.statistics.outliers import MOST_STRAYS, isolation, upper_fence

MOST_LEFT_OUT = 0.1  # of the data

_BLANK_LEVELS = 8  # from black or from white
_NAMED = 20


def blank(thumbnails: np.ndarray) -> np.ndarray:
    """Which are all black or all white, as when a camera starts or fails, unless most are."""
    values = thumbnails.reshape(len(thumbnails), -1)
    found = (values.max(1) <= _BLANK_LEVELS) | (values.min(1) >= 255 - _BLANK_LEVELS)
    return found & (found.mean() <= 0.5)


def gross(scores: np.ndarray, variant: Variant) -> np.ndarray:
    """Which of a batch's `scores` lie far above both its others and the model's held-out ones."""
    fence = max(upper_fence(scores), upper_fence(variant.held_out.scores), variant.threshold)
    return if_few(scores > fence)


def isolated(images: Encoded) -> np.ndarray:
    """Which lie far from the rest of their class: for when all of it is new, and scores alike."""
    found = np.zeros(len(images), bool)
    for label in np.unique(images.labels):
        points = images.outputs.richest[images.labels == label]
        distances = isolation(points, math.ceil(MOST_STRAYS * len(points)))
        found[images.labels == label] = if_few(distances > upper_fence(distances))
    return found


def warn_of(strays: Sequence[str]) -> None:
    if strays:
        more = f"\n  and {len(strays) - _NAMED} more: see `hod-edge info --json`."
        warnings.warn(
            f"Images unlike all the rest were left out: {len(strays)}. If they are familiar, teach "
            "them with `hod-edge bank add --force`.\n  "
            + "\n  ".join(strays[:_NAMED])
            + more * (len(strays) > _NAMED),
            HodWarning,
            stacklevel=1,
        )


def if_few(found: np.ndarray) -> np.ndarray:
    """`found`, or none of them if they are too many to be an accident."""
    return found & (found.mean() <= MOST_LEFT_OUT)

"""Images that do not belong with the rest of their data, and must not be learnt from."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hod_edge.bank.challenges import FOREIGN
from hod_edge.errors import HodWarning
from hod_edge.model.model import Encoded, Variant
from hod_edge.scoring.outputs import Outputs
from hod_edge.statistics.outliers import MOST_STRAYS, isolation, upper_fence

MOST_LEFT_OUT = 0.1  # of the data
FOREIGN_SHARE = 0.75  # of a foreign scene's score, which a stray's must reach

_FLAT = 8  # levels of 255
_NAMED = 20


def blank(thumbnails: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which show nothing but perhaps a caption, as when a lens is covered, unless most do."""
    values = thumbnails.reshape(len(thumbnails), -1, 3)
    found = (values.max((1, 2)) <= _FLAT) | (values.min((1, 2)) >= 255 - _FLAT)
    found &= found.mean() <= 0.5
    contrasts = _contrasts(thumbnails)
    for label in np.unique(labels):  # some classes, such as sheet metal, are nearly flat
        own = contrasts[labels == label]
        found[labels == label] |= own < min(_FLAT, np.median(own) / 16)
    return found


def flat(thumbnails: np.ndarray) -> np.ndarray:
    return _contrasts(thumbnails) < _FLAT


def _contrasts(thumbnails: np.ndarray) -> np.ndarray:
    low, high = np.quantile(thumbnails.reshape(len(thumbnails), -1, 3), [0.1, 0.9], axis=1)
    return (high - low).max(1)


def gross(scores: np.ndarray, outputs: Outputs, variant: Variant) -> np.ndarray:
    """Which of a batch's `scores` lie far above both its others and the model's held-out ones."""
    fence = max(upper_fence(scores), upper_fence(variant.held_out.scores), variant.threshold)
    return if_few((scores > fence) & as_foreign(outputs, variant))


def as_foreign(outputs: Outputs, variant: Variant) -> np.ndarray:
    """By the frame's evidence alone: synthetic scenes have hotter patches than real ones."""
    foreign = variant.challenges.outputs[variant.challenges.kinds == FOREIGN]
    score = replace(variant.scorer, patches=None).score
    return score(outputs) > FOREIGN_SHARE * np.median(score(foreign))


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

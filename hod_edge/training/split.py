"""Which images a fit uses, and which of those it holds out."""

import numpy as np

from hod_edge.data.folds import block_numbers
from hod_edge.data.stack import ImageStack
from hod_edge.errors import HodError
from hod_edge.search.selection import select_rows
from hod_edge.statistics.conformal import images_needed

_FOLDS = 5
_BLOCKS, _HELD_BLOCKS = 8, 2
_MOST_HELD_OUT, _SPARINGLY_HELD_OUT = 2000, 200
_FEWEST_TRAINING = 11


def usable_rows(stack: ImageStack, usable: np.ndarray, most: int | None, rate: float) -> np.ndarray:
    """Enough of the `usable` images to train on `most`: a uniform sample, and each class."""
    rows, needed = np.flatnonzero(usable), images_needed(rate)
    if len(rows) < needed + _FEWEST_TRAINING:
        others = {"exact copies": stack.repeats, "blank ones": len(stack) - len(rows)}
        aside = "".join(f" (and {count} {what})" for what, count in others.items() if count)
        raise HodError(
            f"Too few images to calibrate: a false-alarm rate of {rate:g} needs "
            f"{needed + _FEWEST_TRAINING} and there are {len(rows)}{aside}. "
            "Add images or raise the rate."
        )
    if most is None:
        return rows
    hashes, count = stack.hashes[rows], most + max(min(most // 3, _MOST_HELD_OUT), 2 * needed)
    return rows[
        np.union1d(hashes.argsort()[:count], select_rows(stack.labels[rows], hashes, most // 10))
    ]


def cross_validation(stack: ImageStack, groups: np.ndarray, rate: float) -> list[np.ndarray]:
    """The rows that each fold holds out: a fifth of every group.

    Images without classes may be one recording, so theirs is one stretch. Others' is two.
    """
    stretches = 1 if len(np.unique(stack.labels)) == 1 else 2
    blocks = block_numbers(stack.thumbnails, groups, stretches * _FOLDS)
    blocks[blocks >= 0] %= _FOLDS
    _check_enough(int((blocks >= 0).sum()), len(groups), rate)
    return [np.flatnonzero(blocks == block) for block in np.unique(blocks[blocks >= 0])]


def holdout(
    stack: ImageStack, groups: np.ndarray, rate: float, seed: int, sparing: bool = False
) -> np.ndarray:
    """The rows of a few blocks of every group: a quarter, or as many as `rate` needs.

    An eighth will do for a large set, and sooner if `sparing`.
    """
    blocks = block_numbers(stack.thumbnails, groups, _BLOCKS)
    order = 1 + np.random.default_rng(seed).permutation(_BLOCKS - 1)  # every group keeps its first
    most = max(_SPARINGLY_HELD_OUT if sparing else _MOST_HELD_OUT, 2 * images_needed(rate))
    usual = min(_HELD_BLOCKS, -(-most * _BLOCKS // len(groups)))
    for count in range(usual, _BLOCKS):
        if len(held := np.flatnonzero(np.isin(blocks, order[:count]))) >= 1.1 * images_needed(rate):
            break
    _check_enough(len(held), len(groups), rate)
    return held


def _check_enough(held: int, images: int, rate: float) -> None:
    if held < images_needed(rate):
        raise HodError(
            f"Too few images to calibrate: of these {images}, too many are alone in their class "
            f"for {images_needed(rate)} to be held out. Add images or raise the rate."
        )

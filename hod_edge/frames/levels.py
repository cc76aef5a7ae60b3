"""Levels: the two 16-bit values that become black and white. 8-bit frames need none."""

import numpy as np

from hod_edge.errors import HodError

Levels = tuple[int, int]
FULL_RANGE: Levels = (0, 65535)
SENSOR_RANGES: tuple[Levels, ...] = tuple((0, 2**bits - 1) for bits in (8, 10, 12, 14, 16))


def check_levels(levels: Levels) -> None:
    if not 0 <= levels[0] < levels[1] <= 65535:
        raise HodError(f"Levels are two rising values from 0 to 65535, not {levels}.")


def is_narrow(levels: Levels) -> bool:
    """Whether they stretch a part of a sensor's range, so that no 8-bit frame is comparable."""
    return tuple(levels) not in SENSOR_RANGES


def sparse(array: np.ndarray, side: int = 32) -> np.ndarray:
    """A view of every n-th row and column, at most `side` of each, without alpha."""
    height, width = array.shape[:2]
    return array[:: -(-height // side), :: -(-width // side), :3]


def bulk_range(array: np.ndarray) -> tuple[int, int, int]:
    """The 2nd, 50th and 98th percentiles of a frame, estimated from a thousand pixels."""
    values = np.sort(sparse(array), axis=None)
    tail = len(values) // 50
    return int(values[tail]), int(values[len(values) // 2]), int(values[-1 - tail])

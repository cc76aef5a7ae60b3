"""Synthetic images whose outputs a model keeps, so that an engine can be checked without data."""

import numpy as np

from hod_edge.frames.resize import Shape, resize

_SIDES = (2, 3, 4, 6, 8, 12, 16, 24)
PROBE_COUNT = len(_SIDES)


def probe_images(shape: Shape) -> np.ndarray:
    """Coloured blotches from coarse to fine, uint8 (8, *shape, 3). Part of the file format."""
    rng = np.random.RandomState(0)  # unlike default_rng, its stream is frozen
    return np.stack([resize(rng.randint(48, 208, (n, n, 3), np.uint8), shape) for n in _SIDES])

"""Images reduced to a few colours, by which blank frames and near-duplicates are found."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from hod_edge.frames.resize import resize

_SIDE = 12


def thumbnailer(ignored: np.ndarray | None) -> Callable[[np.ndarray], np.ndarray]:
    """From an encoder's input to uint8 (12, 12, 3): the means of equal parts of what is watched.

    Paint would give a blank frame contrast, and make all frames more alike. So with a mask the
    parts are runs of the watched pixels, taken tile by tile, and no longer lie on a grid.
    """
    if ignored is None:
        return partial(resize, shape=(_SIDE, _SIDE))
    rows, columns = np.nonzero(~ignored)
    area = math.ceil(len(rows) / _SIDE**2)
    tile = math.isqrt(area)
    order = np.lexsort((rows, columns, rows // tile))
    runs = order[np.linspace(0, len(order) - 1, _SIDE**2 * area).round().astype(int)]
    places = np.ravel_multi_index((rows[runs], columns[runs]), ignored.shape)

    def thumbnail(image: np.ndarray) -> np.ndarray:
        watched = image.reshape(-1, 3).take(places, axis=0).reshape(_SIDE, _SIDE * area, 3)
        return resize(watched, (_SIDE, _SIDE))

    return thumbnail

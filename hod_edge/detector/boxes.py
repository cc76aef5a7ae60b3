"""From a heat map to boxes around what is unfamiliar."""

import math
from typing import NamedTuple

import numpy as np

from hod_edge.frames.pixels import Region, span
from hod_edge.frames.resize import Shape
from hod_edge.statistics.regions import connected_components

_JOINED = 0.85  # of the threshold: warm cells between two hot ones make them one thing
_CORE = 0.7  # of a blob's peak: a cell sees well beyond itself, so strong things spread


class Box(NamedTuple):
    """In the frame's pixels, with `right` and `bottom` just outside. `score` is its peak heat."""

    left: int
    top: int
    right: int
    bottom: int
    score: float


def find_boxes(heat: np.ndarray, threshold: float, region: Region, shape: Shape) -> tuple[Box, ...]:
    """One for each blob that exceeds `threshold`, or else for the hottest. Strongest first.

    `heat` lies over the `region` of a frame of `shape`.
    """
    columns, rows = span(*region[::2], shape[1]), span(*region[1::2], shape[0])
    bar = min(threshold, float(heat.max()))
    blobs, _ = connected_components(heat >= _JOINED * bar)
    boxes = []
    for blob in np.unique(blobs[heat >= bar]):
        own = np.where(blobs == blob, heat, -1)
        down, across = np.nonzero(own >= _CORE * own.max())
        left, right = _extent(across, heat.shape[1], columns)
        top, bottom = _extent(down, heat.shape[0], rows)
        boxes.append(Box(left, top, right, bottom, float(own.max())))
    return tuple(sorted(boxes, key=lambda box: -box.score))


def _extent(cells: np.ndarray, count: int, pixels: slice) -> tuple[int, int]:
    step = (pixels.stop - pixels.start) / count
    first, end = math.floor(cells.min() * step), math.ceil((cells.max() + 1) * step)
    return pixels.start + first, min(pixels.start + end, pixels.stop)

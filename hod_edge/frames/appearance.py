"""Contrast, sharpness and texture: of one encoder input, and as usual for a camera."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hod_edge.frames.resize import resize

BLOCKS = 16  # along each side
FLAT = 2.0  # levels of detail, below which a block shows nothing

_SAMPLES = 4  # along a block's side: means of many pixels, so that noise is no detail
_FINE, _COARSE = 2, 8  # pixels
_LINES = 64  # across the image each way, along which sharpness is measured
_RARE = 0.02  # of the training images
_FIXED = 0.5  # the likeness that nine in ten frames of a fixed scene reach
_BRIGHTEST_BACKDROP = 160.0


class Look(NamedTuple):
    """Of one image. The maps are (BLOCKS, BLOCKS), in levels, and NaN where a mask touches."""

    brightness: np.ndarray
    detail: np.ndarray  # the standard deviation within each block
    sharpness: float  # of the softer axis: from 1/4 if edges are wide ramps, to 1 for noise

    @property
    def contrast(self) -> float:
        return float(self.brightness[np.isfinite(self.brightness)].std())

    @property
    def textured(self) -> float:
        """The share of the blocks that are not flat."""
        return float((self.detail >= FLAT).sum() / np.isfinite(self.detail).sum())


@dataclass(frozen=True, eq=False)
class Appearance:
    """The least that a camera's frames usually have of each measure in `Look`."""

    contrast: float
    sharpness: float
    textured: float
    backdrop: float  # the brightness of flat blocks
    layout: np.ndarray | None  # the median `detail`, if the scene is fixed; 0 under a mask


def look_of(image: np.ndarray, ignored: np.ndarray | None) -> Look | None:
    """Of an encoder's input. None if that is too small, or its mask leaves too little."""
    side = BLOCKS * _SAMPLES
    # NumPy is slow to reduce short axes, so each block's samples go along the first.
    colours = resize(image, (side, side)).reshape(*(BLOCKS, _SAMPLES) * 2, 3)
    planes = colours.transpose(4, 1, 3, 0, 2).astype(np.float32, order="C")
    blocks = planes.mean(0).reshape(-1, BLOCKS, BLOCKS)
    green = image[..., 1]
    brightness, detail = blocks.mean(0), blocks.std(0)
    if ignored is not None:
        touched = resize(np.uint8(255) * ignored[..., None], (BLOCKS, BLOCKS))[..., 0] > 0
        brightness[touched] = detail[touched] = np.nan
        green = np.where(ignored, np.float32(np.nan), green)
    if np.isfinite(detail).sum() < BLOCKS or min(green.shape) <= _COARSE:
        return None
    thinned = (axis[:, :: max(axis.shape[1] // _LINES, 1)] for axis in (green, green.T))
    lines = (some.astype(np.float32, order="C") for some in thinned)
    sharpness = min(_steps(some, _FINE) / _steps(some, _COARSE) for some in lines)
    return Look(brightness, detail, sharpness)


def appearance_of(images: np.ndarray, ignored: np.ndarray | None) -> Appearance | None:
    looks = [look for image in images if (look := look_of(image, ignored))]
    if not looks:
        return None
    measures = [(look.contrast, look.sharpness, look.textured) for look in looks]
    contrast, sharpness, textured = np.quantile(measures, _RARE, axis=0).tolist()
    flat = np.concatenate([look.brightness[look.detail < FLAT] for look in looks])
    backdrop = min(float(np.quantile(flat, _RARE)) if len(flat) else 255, _BRIGHTEST_BACKDROP)
    layout = np.nan_to_num(np.median([look.detail for look in looks], 0))
    is_fixed = np.quantile([likeness(look.detail, layout) for look in looks], 0.1) > _FIXED
    return Appearance(contrast, sharpness, textured, backdrop, layout if is_fixed else None)


def likeness(detail: np.ndarray, layout: np.ndarray) -> float:
    """The correlation of two maps of detail, each in logarithms and less its local mean.

    Logarithms make it independent of the light. Without the local mean, sky over ground would
    match sky over any other ground.
    """
    watched = np.isfinite(detail)
    logs = np.log(np.nan_to_num([detail, layout]) + FLAT) * watched
    means = _box_sum(logs)[:, watched] / _box_sum(watched[None])[:, watched]
    first, second = logs[:, watched] - means
    return float(first @ second / np.sqrt((first @ first) * (second @ second) + 1e-9))


def _box_sum(maps: np.ndarray) -> np.ndarray:
    """Over 3 x 3 blocks."""
    padded = np.zeros((len(maps), maps.shape[1] + 2, maps.shape[2] + 2), np.float32)
    padded[:, 1:-1, 1:-1] = maps
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


def _steps(image: np.ndarray, reach: int) -> float:
    """The 4-norm of the differences between rows, in which edges outweigh noise."""
    powers = np.square(np.square(image[reach:] - image[:-reach]))
    powers = powers[np.isfinite(powers)]
    return float((powers.sum() / max(powers.size, 1) + 1e-6) ** 0.25)

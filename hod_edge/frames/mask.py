"""The ignore mask: from a picture as someone drew it to the input pixels that it touches."""

import os
from collections.abc import Collection
from typing import TypeAlias

import numpy as np
from PIL import Image

from hod_edge.addresses import redacted
from hod_edge.errors import HodError
from hod_edge.frames.decode import check_size, image_array, read_image
from hod_edge.frames.pixels import Region, span
from hod_edge.frames.resize import Shape

Mask: TypeAlias = np.ndarray | Image.Image | str | os.PathLike[str]

# Of a mask's brightest value. Compression and soft edges leave few pixels between the two.
_BLACK, _WHITE = 0.15, 0.7
_MOST_GREY, _MOST_OF_ONE_GREY = 0.15, 0.01  # of the pixels
_ADVICE = "Paint what to ignore in solid white on black, or on a transparent layer."


def read_mask(mask: Mask) -> np.ndarray:
    """What `mask` marks, as bool (height, width) at its own resolution."""
    if isinstance(mask, str | os.PathLike):
        name, array = f"The mask {redacted(mask)}", read_image(mask)
    else:
        name, array = "The mask", _as_array(mask)
    brightness = _brightness(np.atleast_3d(array))
    if _is_photograph(brightness):
        raise HodError(f"{name} has many shades, like a photograph. {_ADVICE}")
    faint = brightness[(brightness > _BLACK) & (brightness <= 0.5)]
    if (
        np.bincount((255 * faint).astype(int), minlength=1).max()
        > _MOST_OF_ONE_GREY * brightness.size
    ):
        raise HodError(f"{name} has a dim area, which could mean either. {_ADVICE}")
    return brightness > 0.5


def touched_pixels(
    marked: np.ndarray, frames: Collection[Shape], region: Region, shape: Shape
) -> np.ndarray:
    """Which pixels of a resize of `region` to `shape` depend on what is `marked`: bool `shape`.

    `marked` is stretched over a whole frame of each of the shapes in `frames`, and a pixel of a
    frame counts as marked if any part of it is.
    """
    left, top, right, bottom = region
    for axis, ends in enumerate(((top, bottom), (left, right))):
        reaches = [_reach(len(marked), frame[axis], *ends, shape[axis]) for frame in frames]
        firsts, stops = np.min(reaches, 0)[0], np.max(reaches, 0)[1]
        lines = [marked[first:stop].any(0) for first, stop in zip(firsts, stops, strict=True)]
        marked = np.stack(lines, axis=1)  # transposed, so the other axis comes first
    return marked


def _reach(mask: int, frame: int, start: float, end: float, target: int) -> np.ndarray:
    """Along one axis, given its lengths: the first and stop in the mask of each target pixel."""
    crop, index = span(start, end, frame), np.arange(target)
    source = crop.stop - crop.start
    if source >= target:  # the taps of non-zero weight, as in taps.h
        first, stop = index * source // target, -(-(index + 1) * source // target)
    else:
        centre = np.maximum((2 * index + 1) * source - target, 0)
        first, stop = centre // (2 * target), np.minimum(1 - -centre // (2 * target), source)
    first, stop = first + crop.start, stop + crop.start
    return np.array([first * mask // frame, -(-stop * mask // frame)])


def _as_array(mask: object) -> np.ndarray:
    if isinstance(mask, Image.Image):
        mask = np.asarray(mask) if mask.mode in ("I", "F") else image_array(mask)
    if not isinstance(mask, np.ndarray):
        raise HodError(
            f"A mask is a file path, a NumPy array or a PIL image, not {type(mask).__name__}."
        )
    if mask.ndim not in (2, 3) or not mask.size or np.atleast_3d(mask).shape[2] > 4:
        raise HodError(f"A mask is H x W, or H x W x C with 1 to 4 channels, not {mask.shape}.")
    check_size(mask.shape[1], mask.shape[0])
    if mask.dtype.kind not in "buif" or not 0 <= mask.min() <= mask.max() < np.inf:
        raise HodError("A mask's values must be booleans, or finite numbers of at least 0.")
    return mask


def _brightness(array: np.ndarray) -> np.ndarray:
    """From 0 to 1, whatever the depth and the colour of the paint. Transparent counts as black."""
    has_alpha = array.shape[2] in (2, 4)
    brightness = (array[..., :-1] if has_alpha else array).max(2).astype(np.float32)
    if has_alpha and (alpha := array[..., -1].astype(np.float32)).min() < alpha.max():
        on_black = brightness * alpha
        black_paint = on_black.max() <= _BLACK * alpha.max() ** 2
        brightness = alpha if black_paint else on_black
    return brightness / (brightness.max() or 1)


def _is_photograph(brightness: np.ndarray) -> bool:
    """A mask's greys lie along its edges, so they are few beside its blacks and its whites."""
    black, white = (brightness <= _BLACK).mean(), (brightness >= _WHITE).mean()
    grey = ((brightness > _BLACK) & (brightness < _WHITE)).mean()
    return bool(grey > min(_MOST_GREY, black, 3 * white))

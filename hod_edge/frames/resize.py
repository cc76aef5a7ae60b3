"""The one resize, through which every image reaches the encoder, in training and on the device."""

import numpy as np

from hod_edge import _native
from hod_edge.errors import HodError
from hod_edge.frames.levels import FULL_RANGE, Levels, check_levels
from hod_edge.frames.yuv_array import YuvArray

# Within these, weights fit 16 bits and the sums in taps.h stay exact.
MAX_SIZE = 16_384
MAX_SIDE = 1 << 19

Shape = tuple[int, int]  # height, width


def resize(
    pixels: np.ndarray | YuvArray,
    shape: Shape,
    *,
    bgr: bool = False,
    levels: Levels = FULL_RANGE,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Stretch an image to `shape`, as uint8 RGB.

    Each axis is an exact area average going down and bilinear, with half-pixel centres, going up.

    Args:
        pixels: uint8 or uint16, (height, width, channels), with any strides. One channel is grey
            and a fourth is ignored. YUV gives the same result as its RGB picture.
        shape: Height and width of the result.
        bgr: Whether the first channel is blue.
        levels: The 16-bit values that become 0 and 255. Each sample is clamped, scaled and rounded
            before any averaging.
        out: A contiguous uint8 array, (*shape, 3), to fill and return.
    """
    if not 1 <= min(shape) <= max(shape) <= MAX_SIZE:
        raise HodError(f"Cannot resize to {shape} pixels. Choose sides from 1 to {MAX_SIZE}.")
    check_shape(pixels.shape)
    check_levels(levels)
    if out is None:
        out = np.empty((*shape, 3), np.uint8)
    elif out.shape != (*shape, 3) or out.dtype != np.uint8 or not out.flags.carray:
        raise HodError(f"out must be a writable, contiguous uint8 array of shape {(*shape, 3)}.")

    if isinstance(pixels, YuvArray):
        pixels.resize_into(out)
        return out
    if not (pixels.dtype.isnative and pixels.flags.aligned):
        pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    _fill(out, pixels[..., 2::-1] if bgr else pixels, levels)
    return out


def check_shape(shape: tuple[int, ...]) -> None:
    height, width, channels = shape
    if not (1 <= height <= MAX_SIDE and 1 <= width <= MAX_SIDE) or channels not in (1, 3, 4):
        raise HodError(
            f"Cannot resize an image of shape {shape}. "
            f"Give it sides of 1 to {MAX_SIDE} pixels and 1, 3 or 4 channels."
        )


def _fill(out: np.ndarray, pixels: np.ndarray, levels: Levels) -> None:
    """Present any layout to the loops as what they read fast: rows of interleaved samples."""
    row_step, pixel_step, channel_step = map(abs, pixels.strides)
    if pixels.shape[2] > 1 and channel_step > pixels.itemsize:
        grey = np.empty_like(out)
        for channel in range(3):
            _fill(grey, pixels[..., channel : channel + 1], levels)
            out[..., channel] = grey[..., 0]
    elif 0 < row_step < pixel_step:
        transposed = np.empty_like(out.swapaxes(0, 1), order="C")
        _native.resize(pixels.swapaxes(0, 1), transposed, *levels)
        out[...] = transposed.swapaxes(0, 1)
    else:
        _native.resize(pixels, out, *levels)

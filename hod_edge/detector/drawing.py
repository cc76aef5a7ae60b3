"""A frame with its verdict on it: the heat map and the boxes."""

import numpy as np
from PIL import Image, ImageDraw

from hod_edge.detector.verdict import Verdict
from hod_edge.frames.pixels import Pixels, span
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.frames.resize import MAX_SIZE

# RGBA by heat, in thresholds. The scale is fixed, so any two pictures can be compared.
_COLOURS = {
    0.7: (255, 235, 60, 0),
    1.0: (255, 170, 0, 90),
    1.3: (255, 60, 0, 110),
    2.0: (220, 0, 70, 120),
}
_HEATS = np.linspace(0, max(_COLOURS), 256)
_PALETTE = np.stack(
    [np.interp(_HEATS, list(_COLOURS), band) for band in zip(*_COLOURS.values(), strict=True)], 1
).astype(np.uint8)


def draw(
    pixels: Pixels, verdict: Verdict, preprocessing: Preprocessing, most_side: int | None = None
) -> Image.Image:
    """The whole frame as 8-bit RGB, shrunk if a side is above `most_side`, but never enlarged."""
    height, width = pixels.array.shape[:2]
    scale = min(1, min(most_side or MAX_SIZE, MAX_SIZE) / max(height, width))
    shape = max(round(scale * height), 1), max(round(scale * width), 1)
    picture = Image.fromarray(pixels._replace(levels=preprocessing.levels).resized(shape))
    if verdict.heat is not None:
        region = preprocessing.region
        columns, rows = span(*region[::2], shape[1]), span(*region[1::2], shape[0])
        size = columns.stop - columns.start, rows.stop - rows.start
        overlay = _overlay(verdict.heat / max(verdict.threshold, 1e-6), size)
        picture.paste(overlay, (columns.start, rows.start), overlay)
    for box in verdict.boxes:
        _outline(picture, *(round(scale * side) for side in box[:4]))
    return picture


def _overlay(heat: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """`heat` is in thresholds."""
    levels = (255 * np.minimum(heat / _HEATS[-1], 1)).round().astype(np.uint8)
    overlay = Image.fromarray(levels).resize(size, Image.Resampling.BICUBIC)
    overlay.putpalette(_PALETTE.tobytes(), "RGBA")
    return overlay.convert("RGBA")


def _outline(picture: Image.Image, left: int, top: int, right: int, bottom: int) -> None:
    """White with a black rim, which shows on any picture and on any heat."""
    pen, line = ImageDraw.Draw(picture), max(round(max(picture.size) / 400), 1)
    right, bottom = max(right - 1, left), max(bottom - 1, top)
    pen.rectangle((left - 1, top - 1, right + 1, bottom + 1), outline="black", width=1)
    pen.rectangle((left, top, right, bottom), outline="white", width=line)

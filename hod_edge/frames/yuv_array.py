"""A YUV frame that stands for its RGB picture, without that picture being made."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hod_edge import _native
from hod_edge.frames.device import DeviceArray

LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


class Layout(NamedTuple):
    """Two pixels side by side share their U and V, and so do 2^`row_shift` rows."""

    samples: tuple[tuple[int, int, int], ...]  # for Y, U and V: plane, first byte, bytes to next
    row_shift: int

    def plane_shapes(self, height: int, width: int) -> list[tuple[int, int]]:
        """The rows of each plane, and the bytes that a row needs."""
        chroma = -(-height >> self.row_shift), -(-width >> 1)
        sizes = zip(self.samples, [(height, width), chroma, chroma], strict=True)
        shapes = {plane: (rows, step * columns) for (plane, _, step), (rows, columns) in sizes}
        return list(shapes.values())


LAYOUTS = {
    "nv12": Layout(((0, 0, 1), (1, 0, 2), (1, 1, 2)), 1),
    "i420": Layout(((0, 0, 1), (1, 0, 1), (2, 0, 1)), 1),
    "i422": Layout(((0, 0, 1), (1, 0, 1), (2, 0, 1)), 0),
    "yuyv": Layout(((0, 0, 2), (0, 1, 4), (0, 3, 4)), 0),
}


@cache
def yuv_matrix(name: str, full_range: bool) -> tuple[int, ...]:
    """The fields of YuvMatrix in yuv.h."""
    red, blue = LUMA_WEIGHTS[name]
    green = 1 - red - blue
    black, luma, chroma = (0, 1.0, 1.0) if full_range else (16, 255 / 219, 255 / 224)
    red_v, blue_u = 2 * (1 - red) * chroma, 2 * (1 - blue) * chroma
    gains = luma, red_v, -blue_u * blue / green, -red_v * red / green, blue_u
    return black, *(round(gain * 2**13) for gain in gains)


@dataclass(frozen=True, eq=False)
class YuvArray:
    """Acts as the picture's uint8 array, (height, width, 3). `np.asarray` converts it.

    A crop, a flip or a transpose only changes which of the stored `rows` and `columns` are shown.
    """

    planes: tuple[Any, ...]  # of `Layout.plane_shapes`: NumPy arrays or DeviceArrays
    layout: Layout
    matrix: tuple[int, ...]
    rows: range
    columns: range
    transposed: bool = False

    itemsize = 1

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width = len(self.rows), len(self.columns)
        return (width, height, 3) if self.transposed else (height, width, 3)

    def __getitem__(self, index: Any) -> "YuvArray | np.ndarray":
        match index:
            case (slice(step=None | 1 | -1), slice(step=None | 1 | -1)):
                rows, columns = index[::-1] if self.transposed else index
                return replace(self, rows=self.rows[rows], columns=self.columns[columns])
        return np.asarray(self)[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        picture = np.empty(self.shape, np.uint8)
        self.resize_into(picture)
        return np.asarray(picture, dtype)

    def transpose(self) -> "YuvArray":
        """With rows and columns swapped."""
        return replace(self, transposed=not self.transposed)

    def samples(self) -> list[Any]:
        """Y, U and V of the whole frame as it is stored."""
        return [self.planes[plane][:, first::step] for plane, first, step in self.layout.samples]

    def resize_into(self, out: np.ndarray) -> None:
        """The loops read rows as they are stored, so it is the result that is turned."""
        rows, columns = self.rows, self.columns
        stored = (out.swapaxes(0, 1) if self.transposed else out)[:: rows.step, :: columns.step]
        result = stored if stored.flags.c_contiguous else np.empty(stored.shape, np.uint8)
        corner = min(rows[0], rows[-1]), min(columns[0], columns[-1])
        window = *corner, len(rows), len(columns)
        y, u, v = self.samples()
        _native.resize_yuv(y, u, v, self.layout.row_shift, self.matrix, window, result)
        if result is not stored:
            stored[...] = result


def on_gpu(array: object) -> bool:
    return isinstance(array.planes[0] if isinstance(array, YuvArray) else array, DeviceArray)

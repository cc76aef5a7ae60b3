"""`yuv_frame`: a camera's or a decoder's buffers, checked, as a frame."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from hod_edge.errors import HodError
from hod_edge.frames.decode import check_size
from hod_edge.frames.device import device_array, strided
from hod_edge.frames.pixels import Pixels, as_numpy, is_array
from hod_edge.frames.yuv_array import LAYOUTS, LUMA_WEIGHTS, YuvArray, on_gpu, yuv_matrix

_Shapes = Sequence[tuple[int, int]]  # of planes: rows, and the bytes that a row needs


def yuv_frame(
    data: Any,
    layout: str,
    width: int,
    height: int,
    *,
    stride: int | None = None,
    matrix: str = "bt601",
    full_range: bool = False,
) -> Pixels:
    """An 8-bit YUV frame, for wherever a frame is taken. It is neither copied nor converted.

    Args:
        data: One buffer that holds the planes in turn, or a list of planes. Each is bytes, a
            memoryview or a uint8 array, which for a CUDA detector may lie in GPU memory.
        layout: "nv12", "i420", "i422" or "yuyv" (also known as "yuy2").
        width: In pixels.
        height: In pixels.
        stride: Bytes from one row of Y to the next, for one flat buffer whose rows are padded.
            Planes, and arrays of two or more axes, show their own.
        matrix: "bt601", "bt709" or "bt2020".
        full_range: Whether black is 0 and white 255, rather than 16 and 235.
    """
    name = str(layout).lower().replace("yuy2", "yuyv")
    if name not in LAYOUTS:
        raise HodError(f"The layout is one of {', '.join(LAYOUTS)}, not {layout!r}.")
    if matrix not in LUMA_WEIGHTS:
        raise HodError(f"The matrix is one of {', '.join(LUMA_WEIGHTS)}, not {matrix!r}.")
    sizes = (width, height) if stride is None else (width, height, stride)
    if not all(isinstance(size, Integral) and size > 0 for size in sizes):
        raise HodError(f"Width, height and stride are whole numbers above 0, not {sizes}.")
    width, height = int(width), int(height)
    check_size(width, height)

    what, shapes = f"{width} x {height} {name.upper()}", LAYOUTS[name].plane_shapes(height, width)
    if not isinstance(data, list | tuple):
        planes = _split(data, shapes, stride and int(stride), what)
    elif len(data) != len(shapes):
        raise HodError(f"{what} has {len(shapes)} planes, and {len(data)} were given.")
    else:
        pairs = enumerate(zip(data, shapes, strict=True))
        planes = [_plane(plane, *shape, f"Plane {n} of {what}") for n, (plane, shape) in pairs]
    if len(set(map(on_gpu, planes))) > 1:
        raise HodError("Some planes are in GPU memory and some are not. Keep them together.")
    gains = yuv_matrix(matrix, bool(full_range))
    return Pixels(YuvArray(tuple(planes), LAYOUTS[name], gains, range(height), range(width)))


def _split(data: object, shapes: _Shapes, stride: int | None, what: str) -> list[Any]:
    """As in V4L2, a separate plane of U or V has half the stride of Y."""
    buffer, own_stride = _flat(data)
    stride, halved = stride or own_stride or shapes[0][1], len(shapes) == 3
    if stride < shapes[0][1]:
        raise HodError(f"A row of {what} takes {shapes[0][1]} bytes, and these have {stride}.")
    strides = [stride, *(max(-(-stride >> halved), length) for _, length in shapes[1:])]
    starts = [0]
    for (rows, _), step in zip(shapes, strides, strict=True):
        starts.append(starts[-1] + rows * step)
    last_padding = strides[-1] - shapes[-1][1]
    if not starts[-1] - last_padding <= buffer.size <= starts[-1]:
        raise HodError(
            f"{what} takes {starts[-1]} bytes at a stride of {stride}, and the buffer has "
            f"{buffer.size}. Check the size and the layout. If rows are padded, give `stride`, "
            "and if planes are, pass a list of them."
        )
    places = zip(starts[:-1], shapes, strides, strict=True)
    return [strided(buffer[start:], shape, (step, 1)) for start, shape, step in places]


def _plane(data: object, rows: int, length: int, what: str) -> Any:
    buffer, stride = _flat(data)
    stride = stride or buffer.size // rows
    if stride < length or not (rows - 1) * stride + length <= buffer.size <= rows * stride:
        raise HodError(
            f"{what} is {rows} rows of at least {length} bytes each, not {buffer.size} bytes "
            f"at a stride of {stride}. Check the size, the layout and the order of the planes."
        )
    return strided(buffer, (rows, length), (stride, 1))


def _flat(data: Any) -> tuple[Any, int | None]:
    """A view from the first byte to the last, and the stride if `data` has rows."""
    try:
        array: Any = device_array(data) or (
            as_numpy(data) if is_array(data) else np.asarray(memoryview(data))
        )
    except TypeError:
        raise HodError(
            f"YUV data is bytes, a memoryview or a uint8 array, not {type(data).__name__}."
        ) from None
    if array.dtype != np.uint8 or not array.size or not array.ndim:
        raise HodError(f"YUV data is uint8 samples, not {array.dtype} of shape {array.shape}.")
    axes = [axis for axis in zip(array.shape, array.strides, strict=True) if axis[0] > 1]
    (rows, stride), *inner = axes if len(axes) > 1 else [(1, array.size), *axes]
    length = math.prod(count for count, _ in inner)
    packed = all(
        step == math.prod(count for count, _ in inner[n + 1 :]) for n, (_, step) in enumerate(inner)
    )
    if not packed or stride < length:
        raise HodError("The bytes of a row of YUV must lie in order, with no gaps. Pass a copy.")
    return strided(array, ((rows - 1) * stride + length,), (1,)), stride if rows > 1 else None

"""PyAV's frames as arrays, by their own matrix and range. PyAV itself is not imported."""

import sys
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from hod_edge.errors import HodError
from hod_edge.frames.decode import check_size
from hod_edge.frames.yuv_array import LAYOUTS, YuvArray, yuv_matrix

if TYPE_CHECKING:
    from av import VideoFrame
    from av.video.reformatter import VideoReformatter

_UNSPECIFIED = 2  # in H.273, for the matrix, the primaries and the transfer function alike
_MATRICES = {1: "bt709", _UNSPECIFIED: "bt601", 5: "bt601", 6: "bt601", 9: "bt2020"}
_FULL_RANGE = 2
_LAYOUTS = {"yuv420p": "i420", "yuv422p": "i422", "nv12": "nv12", "yuyv422": "yuyv"}
_TURNS = (1, 0, 0, 1), (0, -1, 1, 0), (-1, 0, 0, -1), (0, 1, -1, 0)  # anticlockwise


def is_video_frame(frame: object) -> "TypeGuard[VideoFrame]":
    return isinstance(frame, getattr(sys.modules.get("av"), "VideoFrame", ()))


def video_array(frame: "VideoFrame") -> Any:
    """Turned by its `rotation`."""
    array = own_planes(frame) or converted(
        frame, sys.modules["av"].video.reformatter.VideoReformatter()
    )
    return upright(array, *_TURNS[round(frame.rotation / 90) % 4])


def own_planes(frame: "VideoFrame") -> YuvArray | None:
    """None unless the resize can read them.

    FFmpeg interpolates the chroma of an odd number of rows, so those are left to it as well.
    """
    check_size(frame.width, frame.height)
    name, planes = frame.format.name, frame.planes
    layout = LAYOUTS.get(_LAYOUTS.get(name.replace("yuvj", "yuv"), ""))
    if not layout or frame.colorspace not in _MATRICES or frame.height % 2:
        return None
    pairs = list(zip(planes, layout.plane_shapes(frame.height, frame.width), strict=True))
    if any(plane.line_size < length for plane, (_, length) in pairs):  # stored bottom up
        return None
    full_range = frame.color_range == _FULL_RANGE or "yuvj" in name
    return YuvArray(
        tuple(_rows(plane, shape) for plane, shape in pairs),
        layout,
        yuv_matrix(_MATRICES[frame.colorspace], full_range),
        range(frame.height),
        range(frame.width),
    )


def _rows(plane: Any, shape: tuple[int, int]) -> np.ndarray:
    return np.ndarray(shape, np.uint8, plane, strides=(plane.line_size, 1))


def converted(frame: "VideoFrame", reformatter: "VideoReformatter") -> np.ndarray:
    """RGB. Over 8 bits it is uint16, and grey stays so."""
    check_size(frame.width, frame.height)
    if not (components := frame.format.components):
        raise HodError(f"The frame lies in {frame.format.name}'s memory. Have PyAV download it.")
    if components[0].bits <= 8:
        layout = "rgb24"
    else:
        layout = "rgb48le" if len(components) > 2 else "gray16le"
    tags = frame.color_primaries, frame.color_trc, frame.colorspace
    # Neither is converted, but swscale refuses the reserved values that some cameras write.
    frame.color_primaries = frame.color_trc = _UNSPECIFIED
    try:
        rgb = reformatter.reformat(frame, format=layout, threads=1)
    except sys.modules["av"].FFmpegError:  # a matrix that it does not know
        frame.colorspace = _UNSPECIFIED
        rgb = reformatter.reformat(frame, format=layout, threads=1)
    finally:
        frame.color_primaries, frame.color_trc, frame.colorspace = tags
    return np.atleast_3d(rgb.to_ndarray())


def upright(array: Any, a: int, b: int, c: int, d: int) -> Any:
    """A view, to the nearest quarter turn, that shows the point (x, y) at (ax + cy, bx + dy)."""
    if abs(b) > abs(a):
        array = array.transpose() if isinstance(array, YuvArray) else array.swapaxes(0, 1)
        a, d = c, b
    return array[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1] if min(a, d) < 0 else array

"""What counts as a frame, and the way from a frame to the encoder's input."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from PIL import Image

from hod_edge.errors import HodError
from hod_edge.frames.decode import Bytes, check_size, image_array, read_image
from hod_edge.frames.device import CudaArray, DeviceArray, device_array
from hod_edge.frames.levels import FULL_RANGE, Levels
from hod_edge.frames.resize import Shape, resize
from hod_edge.frames.video_frame import is_video_frame, video_array
from hod_edge.frames.yuv_array import on_gpu

Region = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the frame
WHOLE_FRAME: Region = (0.0, 0.0, 1.0, 1.0)


class Pixels(NamedTuple):
    """A checked frame: H x W x C, uint8 or uint16, with 1, 3 or 4 channels."""

    array: Any  # a NumPy array, a YuvArray or, for the CUDA back end only, a DeviceArray
    bgr: bool = False
    levels: Levels = FULL_RANGE

    def cropped(self, region: Region) -> "Pixels":
        if region == WHOLE_FRAME:
            return self
        left, top, right, bottom = region
        height, width = self.array.shape[:2]
        array = self.array[span(top, bottom, height), span(left, right, width)]
        return Pixels(array, self.bgr, self.levels)

    def resized(self, shape: Shape, out: np.ndarray | None = None) -> np.ndarray:
        if on_gpu(self.array):
            raise HodError(
                "The frame is in GPU memory, and this runs on the CPU. Copy it to a NumPy array, "
                'or open the detector with device="cuda".'
            )
        return resize(self.array, shape, bgr=self.bgr, levels=self.levels, out=out)


class Tensor(Protocol):
    """Another library's array in ordinary memory. `__dlpack__` alone will do too."""

    def __array__(self) -> np.ndarray: ...


class VideoFrame(Protocol):
    """PyAV's."""

    def to_ndarray(self) -> np.ndarray: ...


Frame: TypeAlias = (
    np.ndarray
    | Image.Image
    | str
    | os.PathLike[str]
    | Bytes
    | CudaArray
    | Tensor
    | VideoFrame
    | Pixels
)


def span(start: float, stop: float, length: int) -> slice:
    """The pixels of an axis between two shares of its `length`: at least one."""
    first = min(round(start * length), length - 1)
    return slice(first, max(round(stop * length), first + 1))


def is_region(region: Region) -> bool:
    return len(region) == 4 and 0 <= region[0] < region[2] <= 1 and 0 <= region[1] < region[3] <= 1


def check_region(region: Region) -> None:
    if not is_region(region):
        raise HodError(
            "A region is left, top, right and bottom as shares of the frame, "
            f"such as 0.25 0 0.75 1, not {region}."
        )


def as_pixels(frame: Frame, bgr: bool = False) -> Pixels:
    """Check and, if need be, decode. `bgr` is for arrays: other frames know their order."""
    if isinstance(frame, np.ndarray):
        return Pixels(_checked(frame), bgr)
    if isinstance(frame, Pixels):
        return frame
    if isinstance(frame, Image.Image):
        return Pixels(_checked(image_array(frame)))
    if isinstance(frame, str | os.PathLike | Bytes):
        return Pixels(_checked(read_image(frame)))
    if array := device_array(frame):
        return Pixels(_checked(array), bgr)
    if is_array(frame):
        return Pixels(_checked(as_numpy(frame)), bgr)
    if is_video_frame(frame):
        return Pixels(video_array(frame))
    if frame is None:
        raise HodError(
            "The frame is None, which is what a failed camera or file read gives. "
            "Check that the read succeeded."
        )
    advice = " For several frames, use predict_batch()." * isinstance(frame, list | tuple)
    raise HodError(
        "A frame is a NumPy array, a tensor, a PIL image, a file path or a file's bytes, "
        f"not {type(frame).__name__}.{advice}"
    )


def is_array(frame: object) -> bool:
    """Of any library. Unlike files and PIL images, arrays do not know their channel order."""
    return hasattr(frame, "__array__") or hasattr(frame, "__dlpack__")


def as_frames(frames: Any) -> Iterable[Frame]:
    """Several frames as they are, and a single one as a list of one."""
    frames = device_array(frames) or frames
    # A column of paths, or a stack of frames on disk, is read one by one.
    is_lazy = isinstance(frames, Iterable) and len(getattr(frames, "shape", ())) in (1, 4)
    if hasattr(frames, "__dlpack__") or (is_array(frames) and not is_lazy):
        frames = as_numpy(frames)
    if isinstance(frames, np.ndarray | DeviceArray):
        # Three axes are one frame, unless no axis at either end can be the channels.
        grey_batch = frames.ndim == 3 and frames.shape[0] not in (1, 3, 4) and frames.shape[2] >= 16
        several = frames.ndim == 4 or grey_batch
    else:
        several = isinstance(frames, Iterable) and not isinstance(frames, str | Bytes | Pixels)
    return frames if several else [frames]


def as_numpy(tensor: Any) -> np.ndarray:
    """Without a copy, where its library allows that."""
    try:
        return np.asarray(tensor) if hasattr(tensor, "__array__") else np.from_dlpack(tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise HodError(
            f"Cannot read the frame's {type(tensor).__name__}. Pass uint8 or uint16 pixels in the "
            f"memory of the CPU or of an NVIDIA GPU. Its library says: {error}"
        ) from error


def _checked(array: Any) -> Any:
    shape = array.shape
    if array.size == 0:
        raise HodError(f"The frame is empty: its shape is {shape}. Check the camera read or crop.")
    if array.dtype.kind == "f" and isinstance(array, np.ndarray) and not np.isfinite(array).all():
        raise HodError("The frame holds non-finite values (NaN or infinity). Pass uint8 pixels.")
    if array.dtype.kind != "u" or array.itemsize > 2:
        raise HodError(
            f"The frame is {array.dtype}, which has no agreed white level. "
            "Scale it to uint8 (0 to 255) or uint16 (0 to 65535)."
        )
    if array.ndim == 2:
        array = array[:, :, None]
    elif array.ndim != 3 or shape[2] not in (1, 3, 4):
        if array.ndim == 3 and shape[0] in (1, 3, 4):
            raise HodError(
                f"The frame's shape {shape} looks channels-first. Pass frame.transpose(1, 2, 0), "
                "or in torch frame.permute(1, 2, 0). For several grey frames, pass a list."
            )
        raise HodError(
            f"A frame is H x W, or H x W x C with 1, 3 or 4 channels, not {shape}. "
            "For several frames, use predict_batch() or score(), and for YUV, yuv_frame()."
        )
    check_size(shape[1], shape[0])
    return array if array.dtype.isnative else array.astype(np.uint16)

"""Frames from a local camera or a GStreamer pipeline, through OpenCV."""

from collections.abc import Generator
from typing import Any

import numpy as np

from hod_edge.errors import HodError
from hod_edge.frames.pixels import Pixels, as_pixels
from hod_edge.frames.yuv import yuv_frame
from hod_edge.watch.pipeline import Yuv, known_ending


def opencv() -> Any:
    try:
        import cv2
    except ImportError as error:
        raise HodError('Cameras need OpenCV: pip install -e ".[video]"') from error
    # Its log would quote a pipeline, passwords included. The call moved between versions.
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)
    return cv2


class Camera:
    """`device` is an index, a device file or a pipeline."""

    can_be_abandoned = False  # it holds the device, and exiting while inside OpenCV can crash
    lost = 0

    def __init__(self, device: int | str) -> None:
        cv2 = self._cv2 = opencv()
        self._yuv: Yuv | None = None
        if isinstance(device, int):
            self._arguments: tuple[int | str, int] = device, cv2.CAP_ANY
        elif "!" not in device:
            self._arguments = device, cv2.CAP_V4L2
        elif cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            pipeline, self._yuv = known_ending(device)
            self._arguments = pipeline, cv2.CAP_GSTREAMER
        else:
            raise HodError(
                "This OpenCV has no GStreamer, like all those from pip. "
                "Use the system's (apt install python3-opencv), or give a stream's address."
            )

    def connect(self) -> Generator[Pixels | None, None, None]:
        capture = self._cv2.VideoCapture(*self._arguments)
        try:
            if not capture.isOpened():
                raise ConnectionError("OpenCV could not start it")
            yield None
            while (read := capture.read())[0]:
                yield self._pixels(read[1], capture.get(self._cv2.CAP_PROP_FRAME_HEIGHT))
        finally:
            capture.release()

    def _pixels(self, array: np.ndarray, height: float) -> Pixels:
        array = np.atleast_3d(array)
        rows, width, channels = array.shape
        if self._yuv and channels < 3:
            layout, matrix, full_range = self._yuv
            rows = rows if channels == 2 else 2 * rows // 3
            return yuv_frame(array, layout, width, rows, matrix=matrix, full_range=full_range)
        if channels == 2 or (channels == 1 and (rows == 1 or rows == 1.5 * height)):
            raise HodError(
                "The camera gives YUV (such as NV12, I420 or YUY2) or compressed frames. Use a "
                "pipeline that ends in: videoconvert ! video/x-raw,format=BGR ! appsink"
            )
        return as_pixels(array, bgr=channels > 1)

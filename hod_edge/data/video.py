"""Video files, cameras and streams, through OpenCV."""

import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from hod_edge.errors import HodError
from hod_edge.frames.decode import check_size
from hod_edge.frames.pixels import Pixels

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".h264", ".h265", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov"}
    | {".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"}
)
MOST_FRAMES = 1600  # that a recording gives as DATA
_CLIP, _STRIDE = 4, 8  # frames taken at each place of a long recording, and the step between them
_WORTH_SEEKING = 48  # frames; a seek decodes from the key frame before its target


def opencv() -> Any:
    # Failures are reported as errors, and the libraries' own logs would show a stream's password.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    try:
        import cv2
    except ImportError as error:
        raise HodError('Video needs OpenCV: pip install -e ".[video]"') from error
    return cv2


def next_frame(capture: Any) -> Pixels | None:
    """The next frame of a cv2.VideoCapture, or None at its end."""
    read, array = capture.read()
    if not read:
        return None
    check_size(array.shape[1], array.shape[0])
    return Pixels(np.atleast_3d(array), bgr=True)


class Recording:
    """A video file. `length` is its number of frames, which some containers only estimate."""

    def __init__(self, path: Path) -> None:
        self._cv2, self.path = opencv(), path
        capture = self._open()
        self.rate = capture.get(self._cv2.CAP_PROP_FPS)
        self.length = int(capture.get(self._cv2.CAP_PROP_FRAME_COUNT))
        self._seekable = self.length > 0
        if next_frame(capture) is None:
            raise HodError(f"{path} holds no frame that OpenCV can decode. Convert it to H.264.")
        if not self._seekable:  # a bare stream, or a recording that was cut off
            capture = self._open()
            capture.set(self._cv2.CAP_PROP_FORMAT, -1)  # count packets without decoding them
            self.length = sum(1 for _ in iter(capture.grab, False))

    def spread(self) -> list[int]:
        """The numbers of at most MOST_FRAMES frames, from start to end, that are quick to reach."""
        if self.length <= MOST_FRAMES * _STRIDE:
            return np.linspace(
                0, self.length - 1, min(self.length, MOST_FRAMES), dtype=int
            ).tolist()
        starts = np.linspace(0, self.length - _CLIP * _STRIDE, MOST_FRAMES // _CLIP, dtype=int)
        return (starts[:, None] + _STRIDE * np.arange(_CLIP)).ravel().tolist()

    def frames(self, numbers: list[int] | None = None) -> Iterator[tuple[int, Pixels]]:
        """The frames of these ascending `numbers`, or all, each with its number."""
        capture, place = self._open(), 0
        try:
            for number in count() if numbers is None else numbers:
                far = self._seekable and number - place > _WORTH_SEEKING
                if not (far and capture.set(self._cv2.CAP_PROP_POS_FRAMES, number)):
                    for _ in range(number - place):
                        capture.grab()
                if (pixels := next_frame(capture)) is None:
                    return
                yield number, pixels
                place = number + 1
        finally:
            capture.release()

    def _open(self) -> Any:
        # In full, or FFmpeg would take "12:30.mp4" for an address with the protocol "12".
        capture = self._cv2.VideoCapture(str(self.path.resolve()))
        if not capture.isOpened():
            raise HodError(f"Cannot read {self.path}: it is damaged, or not a video.")
        return capture

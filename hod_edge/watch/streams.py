"""Frames from a file, every one of them, or from a live source, always the newest."""

import math
import os
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hod_edge.data.video import Recording, next_frame, opencv
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Pixels

VideoSource = int | str | os.PathLike[str]

_TIMEOUT = 5  # seconds to open a stream, and to wait for its next frame
_FIRST_RETRY, _LAST_RETRY = 0.25, 5.0  # seconds
_HEARTBEAT = 0.2  # seconds
_ASSUMED_RATE = 25.0  # frames a second, of a file that does not say


class Shot(NamedTuple):
    frame: int  # counting every frame that the source gave, from 0
    seconds: float  # into the file, or since a live source was opened
    pixels: Pixels | None  # None while a live source is giving nothing


class FileStream:
    reconnects = 0

    def __init__(self, path: Path) -> None:
        self._recording = Recording(path)

    def __iter__(self) -> Iterator[Shot]:
        rate = self._recording.rate if 0 < self._recording.rate < math.inf else _ASSUMED_RATE
        for number, pixels in self._recording.frames():
            yield Shot(number, number / rate, pixels)


class LiveStream:
    """A thread drains the source, so that a slow consumer skips frames and never falls behind.

    A source that cannot be opened at first is an error. Later it is opened again for as long as
    it takes.
    """

    def __init__(self, source: int | str, library: int, timeout: float = math.inf) -> None:
        cv2 = opencv()
        self.reconnects, self._timeout = 0, timeout
        self._arguments: list[Any] = [source, library]
        if timeout < math.inf:
            keys = cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, cv2.CAP_PROP_READ_TIMEOUT_MSEC
            self._arguments.append([item for key in keys for item in (key, int(1000 * timeout))])
        self._arrived, self._closed = threading.Condition(), threading.Event()
        self._newest: Shot | Exception = Shot(-1, 0.0, None)

    def __iter__(self) -> Iterator[Shot]:
        capture = opencv().VideoCapture(*self._arguments)
        if not capture.isOpened():
            raise HodError(
                f"Cannot open {shown(self._arguments[0])}. Check that it is on and reachable, "
                "that you may use it, and that no other program holds it."
            )
        start = time.monotonic()
        reader = threading.Thread(target=self._drain, args=(capture, start), daemon=True)
        taken = self._newest
        reader.start()
        try:
            while True:
                with self._arrived:
                    if self._newest is taken:
                        self._arrived.wait(_HEARTBEAT)
                    fresh, taken = self._newest is not taken, self._newest
                if isinstance(taken, Exception):
                    raise taken
                yield taken if fresh else Shot(max(taken.frame, 0), time.monotonic() - start, None)
        finally:
            self._closed.set()
            reader.join(3 * _TIMEOUT)  # exiting while it is inside OpenCV could crash

    def _drain(self, capture: Any, start: float) -> None:
        number, pause = 0, _FIRST_RETRY
        try:
            while not self._closed.is_set():
                asked, pixels = time.monotonic(), next_frame(capture)
                # When a stream stalls, FFmpeg lets out one old frame at each time-out.
                if pixels is not None and time.monotonic() - asked < self._timeout:
                    self._publish(Shot(number, time.monotonic() - start, pixels))
                    number, pause = number + 1, _FIRST_RETRY
                    continue
                capture.release()
                if not self._closed.wait(pause):
                    self.reconnects += capture.open(*self._arguments)
                    pause = min(2 * pause, _LAST_RETRY)
        except Exception as error:  # raised again in the consumer's thread
            self._publish(error)
        finally:
            capture.release()

    def _publish(self, newest: Shot | Exception) -> None:
        with self._arrived:
            self._newest = newest
            self._arrived.notify()


def open_stream(source: VideoSource) -> FileStream | LiveStream:
    """`source` is a camera's index or device, a video file, an address or a GStreamer pipeline."""
    cv2, text = opencv(), str(source) if isinstance(source, int) else os.fspath(source)
    if re.fullmatch(r"[0-9]{1,4}", text):
        return LiveStream(int(text), cv2.CAP_ANY)
    if os.path.isfile(text):  # noqa: PTH113, as Path raises on a pipeline too long for a name
        return FileStream(Path(text))
    if re.match(r"[a-zA-Z][\w+.-]+://", text):
        return LiveStream(text, cv2.CAP_ANY, _TIMEOUT)
    if "!" in text:
        if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            raise HodError(
                "This OpenCV has no GStreamer, like all those from pip. "
                "Use the system's (apt install python3-opencv), or give a stream's address."
            )
        return LiveStream(text, cv2.CAP_GSTREAMER)
    if text.startswith("/dev/") and Path(text).is_char_device():
        return LiveStream(text, cv2.CAP_V4L2)
    raise HodError(
        f"{shown(text)} is not a video file. Give one, or a camera index such as 0, an address "
        "such as rtsp://camera/stream, or a GStreamer pipeline."
    )


def shown(source: int | str) -> str:
    """The source's name without the passwords that addresses and pipelines often carry."""
    if isinstance(source, int):
        return f"camera {source}"
    return re.sub(r"(?<=://)\S*@|(?<=\?)\S+|(?<=-pw=)\S+", "***", source)

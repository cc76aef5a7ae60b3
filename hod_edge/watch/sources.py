"""Which kind of video a SOURCE names."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from hod_edge.addresses import redacted
from hod_edge.data.video import Recording
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Frame, as_frames
from hod_edge.watch.camera import Camera
from hod_edge.watch.live import LiveVideo
from hod_edge.watch.stream import Stream
from hod_edge.watch.supplied import SuppliedFrames

VideoSource = int | str | os.PathLike[str] | Iterable[Frame | None]


def open_video(
    source: VideoSource, fps: float | None = None
) -> Recording | LiveVideo | SuppliedFrames:
    """A camera's index or device, a video file, an address, a GStreamer pipeline, or frames."""
    if isinstance(source, Iterable) and not isinstance(source, str | bytes):
        return SuppliedFrames(as_frames(source), fps)
    if not isinstance(source, int | str | os.PathLike):
        raise HodError(
            "A video source is a number, text, a path or an iterable of frames, "
            f"not {type(source).__name__}."
        )
    if fps is not None:
        raise HodError("fps is for your own frames. A camera or a video file has its own clock.")
    text = (
        str(source).removeprefix("file://") if isinstance(source, int | str) else os.fspath(source)
    )
    if re.fullmatch(r"[0-9]{1,4}", text):
        return LiveVideo(Camera(int(text)), f"camera {text}")
    if os.path.isfile(text):  # noqa: PTH113, as Path raises on a pipeline too long for a name
        return Recording(Path(text))
    if re.match(r"[a-zA-Z][\w+.-]+://", text):
        return LiveVideo(Stream(text), redacted(text))
    if re.search(r"!\s*appsink\b", text) or (
        text.startswith("/dev/") and Path(text).is_char_device()
    ):
        return LiveVideo(Camera(text), redacted(text))
    raise HodError(
        f"{redacted(text)} is not a video file. Give one, or a camera index such as 0, an address "
        "such as rtsp://camera/stream, or a GStreamer pipeline that ends in appsink."
    )

"""Frames that the caller supplies."""

import time
from collections.abc import Generator, Iterable

from hod_edge.frames.pixels import Frame


class SuppliedFrames:
    """Read in the caller's thread and never ahead, since a camera may refill one buffer.

    Frames are timed by `fps` if it is given, and else by the clock. None stands for no frame.
    """

    lost = 0

    def __init__(self, frames: Iterable[Frame | None], fps: float | None) -> None:
        self._frames, self._fps = frames, fps

    def __iter__(self) -> Generator[tuple[int, float, Frame | None], None, None]:
        number, start = -1, None
        for step, frame in enumerate(self._frames):
            now = step / self._fps if self._fps else time.monotonic()
            start = now if start is None else start
            number += frame is not None
            yield max(number, 0), now - start, frame

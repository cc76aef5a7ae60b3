"""Noticing frames whose red and blue are the wrong way round, as OpenCV's are by default."""

import threading
import warnings
from collections.abc import Callable

from hod_edge.errors import HodWarning
from hod_edge.frames.pixels import Pixels

_FRAMES = 6  # looked at, at most
_EVIDENCE = 3


class ChannelCheck:
    """Warns once if the first arrays are all flagged, yet familiar with red and blue swapped."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._left, self._familiar_swapped = _FRAMES, 0

    def observe(self, frame: Pixels, flagged: bool, flags: Callable[[Pixels], bool]) -> None:
        with self._lock:
            self._left = self._left if flagged else 0
            if not self._left:
                return
            self._left -= 1
            self._familiar_swapped += not flags(Pixels(frame.array, not frame.bgr))
            if self._familiar_swapped < _EVIDENCE:
                return
            self._left = 0
        warnings.warn(
            "The first frames were all flagged, yet look familiar with red and blue swapped. You "
            f'probably need Detector(channels="{"rgb" if frame.bgr else "bgr"}").',
            HodWarning,
            stacklevel=4,
        )

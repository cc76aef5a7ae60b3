"""Noticing frames whose red and blue are the wrong way round, as OpenCV's are by default."""

import threading
import warnings
from collections.abc import Callable

from hod_edge.errors import HodWarning
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.preprocessing import Preprocessing

_FRAMES = 6  # looked at, at most
_EVIDENCE = 3


class InputHints:
    """Warns once if the first arrays are all flagged, yet familiar with red and blue swapped."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        self._lock = threading.Lock()
        self._left, self._familiar_swapped = _FRAMES, 0

    def observe(
        self, frame: Pixels, is_array: bool, flagged: bool, flags: Callable[[Pixels], bool]
    ) -> None:
        """`frame` is whole, as given. `flags` is the verdict on any other whole frame."""
        if not is_array:  # files and PIL images know their channel order
            return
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

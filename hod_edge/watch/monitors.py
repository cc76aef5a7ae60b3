"""From a verdict on each frame to the few events worth telling someone about.

Each monitor is fed every frame in turn, in bounded memory. `feed` says whether `active` changed.
"""

import math
import zlib
from collections import deque

import numpy as np

from hod_edge.errors import HodError
from hod_edge.frames.device import DeviceArray
from hod_edge.frames.yuv_array import YuvArray

_ROUNDING = 1e-9  # ten tenths must make one


class _Monitor:
    active = False

    def _become(self, active: bool) -> bool:
        changed, self.active = active != self.active, active
        return changed


class Alarm(_Monitor):
    """Evidence builds up over flagged frames and drains over familiar ones.

    A frame at 1.5 times the threshold or more is one of the `patience` that start an alarm. One
    just above it is a fifth of one, because false alarms also come in runs. Twice `patience`
    familiar frames end the alarm. Given as "2s", patience is in seconds, and a frame counts for
    the time since the one before.
    """

    def __init__(self, patience: float | str) -> None:
        text = str(patience).strip()
        try:
            self._patience, self._timed = float(text.removesuffix("s")), text.endswith("s")
        except ValueError:
            self._patience = math.nan
        if not 0 < self._patience < math.inf:
            raise HodError(
                f"Patience is a number above 0: frames, as in 5, or seconds, as in 2s. Not {text}."
            )
        self.evidence, self._then = 0.0, 0.0  # as a share of the patience; in seconds

    def feed(self, score: float, threshold: float, now: float = 0.0) -> bool:
        # One frame after a long gap is still only one frame.
        step = min((now - self._then) / self._patience, 0.5) if self._timed else 1 / self._patience
        margin = 2 * (score - threshold) / max(threshold, 1e-12)
        weight = min(max(margin, 0.2), 1.0) if score > threshold else -0.5
        evidence, self._then = self.evidence + weight * step, now
        self.evidence = (
            0.0 if evidence < _ROUNDING else 1.0 if evidence > 1 - _ROUNDING else evidence
        )
        return self._become(self.evidence > 0 if self.active else self.evidence == 1)

    def reset(self) -> bool:
        self.evidence = 0.0
        return self._become(False)


class Drift(_Monitor):
    """Whether more of the last `window` frames were flagged than the `expected` share.

    An unbroken run of flagged frames is one thing in view, not a change in conditions. Only its
    start counts, unless it outlasts the window.
    """

    _RUN = 10

    def __init__(self, window: int) -> None:
        self._flags: deque[bool] = deque(maxlen=window)
        self._window, self._flagged, self._run = window, 0, 0

    @property
    def share(self) -> float:
        return self._flagged / max(len(self._flags), 1)

    def feed(self, flagged: bool, expected: float) -> bool:
        self._run = self._run + 1 if flagged else 0
        if self._run == self._window:
            self._flags.extend([True] * self._window)
            self._flagged = self._window
        elif not self._RUN < self._run < self._window:
            leaving = len(self._flags) == self._window and self._flags[0]
            self._flags.append(flagged)
            self._flagged += flagged - leaving
        # Two standard errors, with each run's worth of frames taken as one sample.
        margin = 2 * (expected * (1 - expected) * self._RUN / self._window) ** 0.5
        limit = expected + (0 if self.active else min(margin, (1 - expected) / 2))
        return self._become(self._flagged > limit * self._window)


class Freeze(_Monitor):
    """Whether no new picture has come for `seconds`.

    A live sensor never repeats itself exactly. A frozen picture does, though a video codec may
    turn it into a short cycle of almost equal ones.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds, self._last_new = seconds, 0.0
        self._seen: deque[int] = deque(maxlen=64)
        self._previous = np.empty(0, np.uint8)

    def feed(self, image: np.ndarray | YuvArray | DeviceArray | None, now: float) -> bool:
        """A picture in GPU memory is taken to be new: looking would cost a copy."""
        if isinstance(image, YuvArray):
            image = image.samples()[0]
        if isinstance(image, DeviceArray) or (image is not None and self._is_new(image)):
            self._last_new = now
        return self._become(now - self._last_new >= self._seconds)

    def _is_new(self, image: np.ndarray) -> bool:
        step = len(image) // 128 + 1
        sample = image[::step, ::step].copy()
        previous, self._previous = self._previous, sample
        if (digest := zlib.crc32(sample.data)) not in self._seen:
            self._seen.append(digest)
            return True
        if sample.shape != previous.shape:
            return True
        change = np.abs(sample.astype(np.int32) - previous).mean()
        return bool(change > 0.5 * np.iinfo(sample.dtype).max / 255)

"""From a verdict on each frame to the few events worth telling someone about.

Each monitor is fed every frame in turn, in bounded memory. `feed` says whether `active` changed.
"""

import zlib
from collections import deque

import numpy as np


class _Monitor:
    active = False

    def _become(self, active: bool) -> bool:
        changed, self.active = active != self.active, active
        return changed


class Alarm(_Monitor):
    """Evidence builds up over flagged frames and drains over familiar ones.

    A frame at 1.5 times the threshold or more is one of the `patience` that start an alarm. One
    just above it is a fifth of one, because false alarms also come in runs. Twice `patience`
    familiar frames end the alarm.
    """

    def __init__(self, patience: int) -> None:
        self._patience, self._evidence = patience, 0.0

    def feed(self, score: float, threshold: float) -> bool:
        if score > threshold:
            margin = 2 * (score - threshold) / max(threshold, 1e-12)
            self._evidence = min(self._evidence + min(max(margin, 0.2), 1.0), self._patience)
        else:
            self._evidence = max(self._evidence - 0.5, 0.0)
        return self._become(self._evidence > 0 if self.active else self._evidence == self._patience)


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

    def feed(self, image: np.ndarray | None, now: float) -> bool:
        if image is not None and self._is_new(image):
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

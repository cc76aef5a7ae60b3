"""Whether to share a frame between cores. That pays only while no other work wants them."""

from collections import deque
from statistics import median

_SAMPLES = 5  # calls on one thread, whose median is the time to beat
_FIRST_PAUSE, _LONGEST_PAUSE = 32, 2048  # calls on one thread, before sharing is tried again
_LONGEST_RUN = 512  # shared calls, before the time to beat is measured again
_TRIAL, _MOST_CREDIT = 1.0, 4.0  # in calls on one thread
_WORTHWHILE = 0.9  # of the time on one thread


class Sharing:
    """Shares for as long as the time saved covers the time lost, and tries ever less often if not.

    There is no lock, so a fork cannot inherit a held one. Threads may miscount, which only moves
    a trial.
    """

    def __init__(self) -> None:
        self.on = False
        self._alone: deque[float] = deque(maxlen=_SAMPLES)
        self._left = self._pause = _FIRST_PAUSE
        self._to_beat, self._credit = 1.0, _TRIAL

    def record(self, shared: bool, seconds: float) -> None:
        """The time that a call took for each image."""
        if shared != self.on:
            return
        self._left -= 1
        if not shared:
            self._alone.append(seconds)
            if self._left <= 0:
                self._to_beat = max(median(self._alone.copy()), 1e-9)
                self.on, self._left, self._credit = True, _LONGEST_RUN, _TRIAL
            return
        self._credit = min(self._credit + _WORTHWHILE - seconds / self._to_beat, _MOST_CREDIT)
        if self._credit < 0:
            self.on, self._left = False, self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        elif self._credit == _MOST_CREDIT:
            self._pause = _FIRST_PAUSE
        if self.on and self._left <= 0:
            self.on, self._left = False, _SAMPLES

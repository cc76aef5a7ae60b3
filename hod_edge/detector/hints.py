"""Warnings about frames that come in another form than the model's: each cause is named once."""

import warnings
from collections.abc import Callable

import numpy as np

from hod_edge.errors import HodWarning
from hod_edge.frames.levels import bulk_range, is_narrow, sparse
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.preprocessing import ASPECT_TOLERANCE, Preprocessing

_EXTRA_RUNS = 24  # of the encoder, in a detector's life
_SUSPICIOUS = 3  # flagged frames, in excess of familiar ones, before colours are tried swapped
_EVIDENCE = 4  # flagged frames in a row that are familiar when swapped
_COLOURFUL = 6  # mean |red - blue|, out of 255


class InputHints:
    """Looks out for swapped colours, another range of values and another aspect ratio.

    There is no lock, so a fork cannot inherit a held one. Threads may miscount, which only delays
    a hint: taking a cause from a dict, or a run from an iterator, is atomic.
    """

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing, self._narrow = preprocessing, is_narrow(preprocessing.levels)
        self._unsaid = dict.fromkeys(("aspect", "range", "colours"), True)
        self._deep_frames, self._range_matched = 0, False
        self._runs = iter(range(_EXTRA_RUNS, 0, -1))
        self._suspicion = self._evidence = self._misses = self._pause = 0

    def observe(
        self, frame: Pixels, is_array: bool, flagged: bool, flags: Callable[[Pixels], bool]
    ) -> None:
        """`frame` is whole, as given. `flags` is the verdict on any other whole frame."""
        height, width, channels = frame.array.shape
        aspect = self._preprocessing.aspect
        if aspect and abs(width / height / aspect - 1) > ASPECT_TOLERANCE:
            self._warn(
                "aspect",
                "The frame is {} x {}, an aspect ratio of {:.2f}, and the model was fitted on "
                "{:.2f}. That distorts the picture and raises false alarms. Use the camera mode of "
                "the training images, or fit again in this one.",
                *(width, height, width / height, aspect),
            )
        if frame.array.itemsize == 2:
            self._check_range(frame, flagged)
        elif self._narrow:
            self._warn(
                "range",
                "The frame is 8-bit, and the model was fitted on 16-bit values from {} to {}. Pass "
                "the sensor's raw uint16 frames, not the picture made from them for display.",
                *self._preprocessing.levels,
            )
        if not flagged:
            self._suspicion = max(self._suspicion - 1, 0)
            self._evidence = self._evidence if self._suspicion else 0
        elif is_array and channels > 1:  # files and PIL images know their channel order
            self._check_colours(frame, flags)

    def _check_range(self, frame: Pixels, flagged: bool) -> None:
        self._deep_frames += 1
        due = self._deep_frames <= 8 or self._deep_frames % 16 == 0
        if not (due and "range" in self._unsaid and isinstance(frame.array, np.ndarray)):
            return
        black, white = self._preprocessing.levels
        low, middle, high = bulk_range(self._preprocessing.view(frame).array)
        if low == high:  # a blank frame says nothing about its sensor
            return
        outside = not black <= (middle if self._narrow else high) <= white
        two_bits_short = not self._narrow and high <= white // 4
        if not (outside or two_bits_short):
            self._range_matched = True  # from now on, a dark frame is just dark
        elif flagged and (outside or not self._range_matched):
            self._warn(
                "range",
                "The frame's 16-bit values lie from {} to {}, and the model's levels are {} "
                "(black) to {} (white), so contrast is lost. If the bit depth or unit is not that "
                "of the training images, scale the frames to match. Otherwise fit again on them.",
                *(low, high, black, white),
            )

    def _check_colours(self, frame: Pixels, flags: Callable[[Pixels], bool]) -> None:
        self._suspicion = min(self._suspicion + 1, _SUSPICIOUS)
        if self._suspicion < _SUSPICIOUS or "colours" not in self._unsaid:
            return
        self._pause -= 1
        if self._pause > 0 or not self._is_colourful(frame):
            return
        if not next(self._runs, 0):
            self._unsaid.pop("colours", None)
        elif flags(frame._replace(bgr=not frame.bgr)):
            # Something really unfamiliar is in view, and must not use up the runs.
            self._evidence, self._pause, self._misses = 0, 2**self._misses, self._misses + 1
        else:
            self._evidence += 1
            if self._evidence >= _EVIDENCE:
                self._warn(
                    "colours",
                    "Frames are being flagged that look familiar with red and blue swapped. You "
                    'probably need Detector(channels="{}").',
                    "rgb" if frame.bgr else "bgr",
                )

    def _is_colourful(self, frame: Pixels) -> bool:
        if not isinstance(frame.array, np.ndarray):  # on the GPU, where looking costs a copy
            return True
        view = self._preprocessing.view(frame)
        small = view._replace(array=sparse(view.array, 16)).resized((16, 16)).astype(int)
        return bool(np.abs(small[..., 0] - small[..., 2]).mean() >= _COLOURFUL)

    def _warn(self, cause: str, message: str, *values: object) -> None:
        if self._unsaid.pop(cause, False):
            warnings.warn(message.format(*values), HodWarning, stacklevel=1)

"""What a watch gives for each frame."""

from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property
from typing import Any

import numpy as np

from hod_edge.detector.verdict import Verdict
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.yuv_array import on_gpu

Event = dict[str, Any]  # see docs/watching.md


@dataclass(frozen=True)
class Moment:
    """One frame with its verdict. Both are None where there are only events to tell."""

    frame: int
    seconds: float
    pixels: Pixels | None
    verdict: Verdict | None
    events: list[Event]

    @cached_property
    def image(self) -> np.ndarray | None:
        """RGB: uint8, or uint16 from a source of more than 8 bits. None if in GPU memory."""
        if not self.pixels or on_gpu(self.pixels.array):
            return None
        array = np.asarray(self.pixels.array)  # YUV is converted here, and not before
        if array.shape[2] == 1:
            return array.repeat(3, axis=2)
        return array[..., 2::-1] if self.pixels.bgr else array[..., :3]


def new_event(name: str, **details: object) -> Event:
    now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
    return {"event": name, "time": now} | details


def finding(verdict: Verdict) -> dict[str, Any]:
    """What was seen and where, as plain values."""
    return {"reason": verdict.reason, "boxes": [box._asdict() for box in verdict.boxes]}

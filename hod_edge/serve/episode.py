"""One alarm's frames, gathered from the first flagged one, in bounded memory."""

import io
from typing import Any

import numpy as np

from hod_edge.detector.drawing import draw
from hod_edge.detector.verdict import Verdict
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.serve.alarms import Alarm, AlarmLog, Record, new_id
from hod_edge.watch.moment import Event, finding

_MOST_FRAMES = 32  # when reached, every second one is dropped
_SIDE = 960  # pixels, of a picture at most
_FIRST_SAVE = 0.5  # seconds into an alarm. The age then doubles between saves, to spare the disk.


class Episode:
    """It is written to `log` only once it has become an alarm."""

    def __init__(self, camera: str, preprocessing: Preprocessing, log: AlarmLog) -> None:
        self.id, self.is_alarm = new_id(), False
        self._preprocessing, self._log = preprocessing, log
        self._record: Record = {"id": self.id, "camera": camera, "on": True, "ended": None}
        self._frames: list[np.ndarray] = []
        self._best: tuple[int, Pixels, Verdict] | None = None
        self._count, self._stride, self._saved_count = 0, 1, 0
        self._began = self._due = 0.0

    def add(self, pixels: Pixels, verdict: Verdict, seconds: float) -> None:
        """A flagged frame."""
        if not self._best or verdict.score > self._best[2].score:
            self._best = self._count, pixels, verdict
        if self._count % self._stride == 0:
            self._frames.append(self._preprocessing.unpainted(pixels))
        if len(self._frames) == _MOST_FRAMES:
            self._frames, self._stride = self._frames[::2], 2 * self._stride
        self._count += 1
        if self.is_alarm and seconds >= self._due:
            self._due = 2 * seconds - self._began
            self._save()

    def start(self, event: Event) -> None:
        self.is_alarm, self._record["started"] = True, event["time"]
        self._began, self._due = event["seconds"], event["seconds"] + _FIRST_SAVE
        self._save()

    def end(self, event: Event) -> None:
        if self._count > self._saved_count:
            self._save()
        self._log.amend(self.id, on=False, ended=event["time"])

    @property
    def peak(self) -> dict[str, Any]:
        assert self._best
        return {"peak": self._best[2].score, **finding(self._best[2])}

    def _save(self) -> None:
        assert self._best
        (number, pixels, verdict), self._saved_count = self._best, self._count
        # The best frame is the one that people see, so it is always among those taught.
        extra = [self._preprocessing.unpainted(pixels)] if number % self._stride else []
        record = self._record | finding(verdict)
        record |= {"score": verdict.score, "threshold": verdict.threshold, "best": number}
        record |= {"flagged": self._count, "view": view_of(self._preprocessing)}
        picture = jpeg(pixels, verdict, self._preprocessing)
        self._log.save(Alarm(record, picture, np.stack(self._frames + extra)))


def jpeg(pixels: Pixels, verdict: Verdict, preprocessing: Preprocessing) -> bytes:
    content = io.BytesIO()
    draw(pixels, verdict, preprocessing, _SIDE).save(content, "JPEG", quality=85)
    return content.getvalue()


def view_of(preprocessing: Preprocessing) -> list[float]:
    """What decides the encoder's input. Frames kept under one view cannot teach another."""
    return [*map(float, (*preprocessing.shape, *preprocessing.region, *preprocessing.levels))]

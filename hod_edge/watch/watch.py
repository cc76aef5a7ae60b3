"""A detector on a video source: a verdict for each frame, and events."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np

from hod_edge.detector.detector import Detector
from hod_edge.detector.verdict import Verdict
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Pixels
from hod_edge.watch.live import LiveVideo
from hod_edge.watch.monitors import Alarm, Drift, Freeze
from hod_edge.watch.reloader import Reloader
from hod_edge.watch.saver import FrameSaver
from hod_edge.watch.sources import VideoSource, open_video

PATIENCE, DRIFT_WINDOW, FROZEN_AFTER, SAVE_LIMIT_MB = 5, 300, 3.0, 500.0

Event = dict[str, Any]  # see docs/watching.md


@dataclass(frozen=True)
class Moment:
    """One frame with its verdict. Both are None where there are only events to tell.

    `image` is RGB: uint8, or uint16 from a source of more than 8 bits.
    """

    frame: int
    image: np.ndarray | None
    verdict: Verdict | None
    events: list[Event]


class Watch:
    """Iterate over it for a `Moment` per frame, until a file ends or `stop` is called.

    `source` is a camera index, a video file, a stream's address or a GStreamer pipeline.
    `patience` clearly unfamiliar frames start an alarm. Drift is judged over `drift_window`
    frames, and a picture is frozen after `frozen_after` seconds. Flagged frames go to the folder
    `save`, up to `save_limit` megabytes. Changes to the model's file are taken up as they happen.
    """

    def __init__(
        self,
        detector: Detector,
        source: VideoSource,
        *,
        patience: int = PATIENCE,
        drift_window: int = DRIFT_WINDOW,
        frozen_after: float = FROZEN_AFTER,
        save: str | os.PathLike[str] | None = None,
        save_limit: float = SAVE_LIMIT_MB,
    ) -> None:
        if not all(value > 0 for value in (patience, drift_window, frozen_after, save_limit)):
            raise HodError("patience, drift_window, frozen_after and save_limit must be above 0.")
        self._detector, self._video = detector, open_video(source)
        self._saver = None if save is None else FrameSaver(Path(save), save_limit * 1e6)
        self._alarm, self._freeze = Alarm(patience), Freeze(frozen_after)
        self._drift, self._reloader = Drift(drift_window), Reloader(detector)
        self._counts: Counter[str] = Counter()
        self._frame, self._seconds = 0, 0.0
        self._alarm_since, self._peak = 0, 0.0
        self._started = self._stopping = False

    @property
    def alarm(self) -> bool:
        """Whether an alarm is on."""
        return self._alarm.active

    def stop(self) -> None:
        """End the iteration, after a last moment with the summary. Safe in a signal handler."""
        self._stopping = True

    def events(self) -> Iterator[Event]:
        return (event for moment in self for event in moment.events)

    def __iter__(self) -> Iterator[Moment]:
        if self._started:
            raise HodError("A Watch runs once. Make a new one.")
        self._started = True
        with self._reloader, closing(iter(self._video)) as frames:
            for self._frame, self._seconds, pixels in frames:
                self._reloader.warn_of_failures()
                moment = self._judge(pixels)
                if moment.verdict or moment.events:
                    yield moment
                if self._stopping:
                    break
        self._reloader.warn_of_failures()
        yield Moment(self._frame, None, None, self._closing_events())

    def _judge(self, pixels: Pixels | None) -> Moment:
        image = verdict = saved = None
        events = []
        if pixels is not None:
            image, verdict = _rgb(pixels), self._detector.predict(pixels)
            self._counts.update(frames=1, flagged=verdict.is_ood)
            if self._saver and verdict.is_ood:
                saved = self._saver.save(image, self._frame)
            events += self._alarm_events(verdict, saved) + self._drift_events(verdict)
        if self._freeze.feed(image, self._seconds):
            details = {"reason": "no frames" if image is None else "same picture"}
            active = self._freeze.active
            events += [self._event("frozen", active=active, **(details if active else {}))]
        return Moment(self._frame, image, verdict, events)

    def _alarm_events(self, verdict: Verdict, saved: Path | None) -> list[Event]:
        score, threshold = verdict.score, verdict.threshold
        self._peak = max(self._peak, score) if self._alarm.active else score
        if not self._alarm.feed(score, threshold):
            return []
        if not self._alarm.active:
            return [self._alarm_end(cleared=True)]
        self._alarm_since = self._frame
        self._counts["alarms"] += 1
        picture = saved and str(saved)
        return [self._event("alarm_start", score=score, threshold=threshold, saved=picture)]

    def _alarm_end(self, cleared: bool) -> Event:
        return self._event("alarm_end", since=self._alarm_since, peak=self._peak, cleared=cleared)

    def _drift_events(self, verdict: Verdict) -> list[Event]:
        drift, (low, high) = self._drift, self._detector.false_alarm_range
        if high >= 1:  # the model promises nothing, and no share could exceed that
            asked = self._detector.model.settings.false_alarm_rate
            high = min(2 * asked, (1 + asked) / 2)
        if not drift.feed(verdict.is_ood, high):
            return []
        expected = [min(low, high), high]
        return [self._event("drift", active=drift.active, share=drift.share, expected=expected)]

    def _closing_events(self) -> list[Event]:
        video = self._video
        summary = self._event(
            "summary",
            **{key: self._counts[key] for key in ("frames", "flagged", "alarms")},
            reloads=self._reloader.count,
            skipped=video.skipped if isinstance(video, LiveVideo) else 0,
            lost=video.lost,
            reconnects=video.reconnects if isinstance(video, LiveVideo) else 0,
        )
        return [self._alarm_end(cleared=False), summary] if self._alarm.active else [summary]

    def _event(self, name: str, **details: object) -> Event:
        now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        seconds = round(self._seconds, 3)
        return {"event": name, "frame": self._frame, "seconds": seconds, "time": now} | details


def _rgb(pixels: Pixels) -> np.ndarray:
    if pixels.array.shape[2] == 1:
        return pixels.array.repeat(3, axis=2)
    return pixels.array[..., 2::-1] if pixels.bgr else pixels.array

"""A detector on a video source: a verdict for each frame, and events."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np

from hod_edge.detector.detector import Detector
from hod_edge.detector.verdict import Verdict
from hod_edge.errors import HodError, HodWarning
from hod_edge.watch.monitors import Alarm, Drift, Freeze
from hod_edge.watch.recorder import FrameKeeper
from hod_edge.watch.streams import Shot, VideoSource, open_stream

PATIENCE, DRIFT_WINDOW, FROZEN_AFTER, SAVE_LIMIT_MB = 5, 300, 3.0, 500.0

Event = dict[str, Any]  # see docs/watching.md


@dataclass(frozen=True)
class Moment:
    """One frame, as RGB, with its verdict. Both are None where there are only events to tell."""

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
        self._detector, self._stream = detector, open_stream(source)
        self._keeper = None if save is None else FrameKeeper(Path(save), save_limit * 1e6)
        self._alarm, self._freeze = Alarm(patience), Freeze(frozen_after)
        self._drift = Drift(drift_window)
        self._counts: Counter[str] = Counter()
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
        self._expect()
        shot, checked = Shot(0, 0.0, None), 0.0
        for shot in self._stream:
            if shot.seconds >= checked + 1:
                self._reload()
                checked = shot.seconds
            moment = self._judge(shot)
            if moment.verdict or moment.events:
                yield moment
            if self._stopping:
                break
        yield Moment(shot.frame, None, None, self._closing_events(shot))

    def _expect(self) -> None:
        self._expected = self._detector.false_alarm_range

    def _reload(self) -> None:
        try:
            if self._detector.reload():
                self._expect()
                self._counts["reloads"] += 1
        except HodError as error:
            warnings.warn(f"Keeping the model in use. {error}", HodWarning, stacklevel=1)

    def _judge(self, shot: Shot) -> Moment:
        image = verdict = None
        events = []
        if shot.pixels is not None:
            image = shot.pixels.array[..., ::-1]
            verdict = self._detector.predict(shot.pixels)
            self._counts.update(frames=1, flagged=verdict.is_ood)
            saved = (
                self._keeper.keep(image, shot.frame) if self._keeper and verdict.is_ood else None
            )
            events += self._alarm_events(shot, verdict, saved)
            if self._drift.feed(verdict.is_ood, self._expected[1]):
                drift, expected = self._drift, list(self._expected)
                events += [
                    _event("drift", shot, active=drift.active, share=drift.share, expected=expected)
                ]
        if self._freeze.feed(image, shot.seconds):
            details = {"reason": "no frames" if image is None else "same picture"}
            active = self._freeze.active
            events += [_event("frozen", shot, active=active, **(details if active else {}))]
        return Moment(shot.frame, image, verdict, events)

    def _alarm_events(self, shot: Shot, verdict: Verdict, saved: Path | None) -> list[Event]:
        score, threshold = verdict.score, self._detector.threshold
        self._peak = max(self._peak, score) if self._alarm.active else score
        if not self._alarm.feed(score, threshold):
            return []
        if not self._alarm.active:
            return [self._alarm_end(shot, cleared=True)]
        self._alarm_since = shot.frame
        self._counts["alarms"] += 1
        picture = saved and str(saved)
        return [_event("alarm_start", shot, score=score, threshold=threshold, saved=picture)]

    def _alarm_end(self, shot: Shot, cleared: bool) -> Event:
        return _event("alarm_end", shot, since=self._alarm_since, peak=self._peak, cleared=cleared)

    def _closing_events(self, shot: Shot) -> list[Event]:
        counts = {key: self._counts[key] for key in ("frames", "flagged", "alarms", "reloads")}
        counts["skipped"] = shot.frame + 1 - counts["frames"] if counts["frames"] else 0
        summary = _event("summary", shot, **counts, reconnects=self._stream.reconnects)
        return [self._alarm_end(shot, cleared=False), summary] if self._alarm.active else [summary]


def _event(name: str, shot: Shot, **details: object) -> Event:
    now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
    return {
        "event": name,
        "frame": shot.frame,
        "seconds": round(shot.seconds, 3),
        "time": now,
    } | details

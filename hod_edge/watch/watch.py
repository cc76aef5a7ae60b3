"""A detector on a video source: a verdict for each frame, and events."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path

from hod_edge.detector.detector import Detector
from hod_edge.detector.verdict import Verdict
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Frame, is_array
from hod_edge.watch.live import LiveVideo
from hod_edge.watch.moment import Event, Moment, finding, new_event
from hod_edge.watch.monitors import Alarm, Drift, Freeze
from hod_edge.watch.reloader import Reloader
from hod_edge.watch.saver import FrameSaver
from hod_edge.watch.sources import VideoSource, open_video

PATIENCE, DRIFT_WINDOW, FROZEN_AFTER, SAVE_LIMIT_MB = 5, 300, 3.0, 500.0


class Watch:
    """Iterate over it for a `Moment` per frame, until the frames end or `stop` is called.

    `source` is a camera index, a video file, a stream's address, a GStreamer pipeline, or any
    iterable of frames, which are timed by the clock unless their `fps` is given. `patience` clearly
    unfamiliar frames start an alarm, or so many seconds of them if written as "2s". Drift is judged
    over `drift_window` frames, and a picture is frozen after `frozen_after` seconds. Flagged frames
    go to the folder `save`, up to `save_limit` megabytes. With `reload`, changes to the model's
    file are taken up as they happen.
    """

    def __init__(
        self,
        detector: Detector,
        source: VideoSource,
        *,
        patience: int | str = PATIENCE,
        drift_window: int = DRIFT_WINDOW,
        frozen_after: float = FROZEN_AFTER,
        save: str | os.PathLike[str] | None = None,
        save_limit: float = SAVE_LIMIT_MB,
        fps: float | None = None,
        reload: bool = True,
    ) -> None:
        limits = drift_window, frozen_after, save_limit, fps
        if not all(limit is None or limit > 0 for limit in limits):
            raise HodError("drift_window, frozen_after, save_limit and fps must be above 0.")
        self._alarm, self._freeze = Alarm(patience), Freeze(frozen_after)
        self._detector, self._video, self._reload = detector, open_video(source, fps), reload
        self._saver = None if save is None else FrameSaver(Path(save), save_limit * 1e6)
        self._drift, self._reloader = Drift(drift_window), Reloader(detector)
        self._counts: Counter[str] = Counter()
        self._frame, self._seconds, self._alarm_since = 0, 0.0, 0
        self._peak: Verdict | None = None  # since the evidence began to build up
        self._started = self._stopping = self._dismissing = False

    @property
    def alarm(self) -> bool:
        """Whether an alarm is on."""
        return self._alarm.active

    @property
    def evidence(self) -> float:
        """For an alarm, which starts when this reaches 1 and ends when it is back at 0."""
        return self._alarm.evidence

    @property
    def is_live(self) -> bool:
        """Whether frames that come while the caller is busy are skipped."""
        return isinstance(self._video, LiveVideo)

    def dismiss(self) -> None:
        """End any alarm, from any thread. If its cause is still in view, a new one starts."""
        self._dismissing = True

    def stop(self) -> None:
        """End the iteration, after a last moment with the summary. Safe in a signal handler."""
        self._stopping = True

    def events(self) -> Iterator[Event]:
        return (event for moment in self for event in moment.events)

    def __iter__(self) -> Iterator[Moment]:
        if self._started:
            raise HodError("A Watch runs once. Make a new one.")
        self._started = True
        reloading = self._reloader if self._reload else nullcontext()
        with reloading, closing(iter(self._video)) as frames:
            for self._frame, self._seconds, frame in frames:
                self._reloader.warn_of_failures()
                moment = self._judge(frame)
                if moment.verdict or moment.events:
                    yield moment
                if self._stopping:
                    break
        self._reloader.warn_of_failures()
        yield Moment(self._frame, self._seconds, None, None, self._closing_events())

    def _judge(self, frame: Frame | None) -> Moment:
        pixels = None if frame is None else self._detector.as_pixels(frame)
        # An array goes as it came, so that the detector can tell of swapped colours.
        given = frame if is_array(frame) else pixels
        verdict = None if given is None else self._detector.predict(given)
        moment = Moment(self._frame, self._seconds, pixels, verdict, [])
        if self._dismissing:
            self._dismissing = False
            moment.events.extend([self._alarm_end(cleared=True)] if self._alarm.reset() else [])
        if verdict:
            self._counts.update(frames=1, flagged=verdict.is_ood)
            saved = None
            if self._saver and verdict.is_ood and moment.image is not None:
                saved = self._saver.save(moment.image, self._frame)
            moment.events.extend(self._alarm_events(verdict, saved) + self._drift_events(verdict))
        if self._freeze.feed(pixels and pixels.array, self._seconds):
            details = {"reason": "same picture" if pixels else "no frames"}
            active = self._freeze.active
            moment.events.append(self._event("frozen", active=active, **details if active else {}))
        return moment

    def _alarm_events(self, verdict: Verdict, saved: Path | None) -> list[Event]:
        score, threshold = verdict.score, verdict.threshold
        if not (self._peak and self._alarm.evidence and self._peak.score >= score):
            self._peak = verdict
        if not self._alarm.feed(score, threshold, self._seconds):
            return []
        if not self._alarm.active:
            return [self._alarm_end(cleared=True)]
        self._alarm_since = self._frame
        self._counts["alarms"] += 1
        details = {"score": score, "threshold": threshold, "saved": saved and str(saved)}
        return [self._event("alarm_start", **details, **finding(verdict))]

    def _alarm_end(self, cleared: bool) -> Event:
        assert self._peak
        details = {"since": self._alarm_since, "peak": self._peak.score, "cleared": cleared}
        return self._event("alarm_end", **details, **finding(self._peak))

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
        return new_event(name, frame=self._frame, seconds=round(self._seconds, 3), **details)

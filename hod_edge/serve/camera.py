"""One named camera: a thread that watches it for as long as it takes, and what it last saw."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hod_edge.addresses import redacted
from hod_edge.detector.detector import Detector
from hod_edge.errors import HodError
from hod_edge.serve.alarms import AlarmLog, new_id
from hod_edge.serve.episode import Episode, jpeg
from hod_edge.serve.names import slug
from hod_edge.watch.moment import Event, Moment, finding, new_event
from hod_edge.watch.watch import DRIFT_WINDOW, FROZEN_AFTER, PATIENCE, Watch

RETRY = 5.0  # seconds
EVENTS = "alarm_start", "alarm_end", "drift", "frozen", "offline", "summary"


@dataclass(frozen=True)
class Rules:
    """As for `Watch`. `max_fps` is the most frames a second to take from each camera."""

    patience: int | str = PATIENCE
    drift_window: int = DRIFT_WINDOW
    frozen_after: float = FROZEN_AFTER
    max_fps: float | None = None

    def __post_init__(self) -> None:
        if self.max_fps is not None and not self.max_fps * self.frozen_after >= 2:
            raise HodError(
                "At so few frames a second, every camera would seem stalled. "
                "--max-fps times --frozen-after must be at least 2."
            )


class Camera:
    """`tell` is called with each event, in the camera's thread. A video file plays once."""

    def __init__(
        self,
        name: str,
        source: str,
        detector: Detector,
        rules: Rules,
        log: AlarmLog,
        tell: Callable[[Event], None],
    ) -> None:
        self.name, self.slug, self.detector = name, slug(name), detector
        self.counts: Counter[str] = Counter()
        self._source, self._rules, self._log, self._tell = source, rules, log, tell
        self._watch = self._new_watch()  # a mistyped source is refused at once
        self._latest: tuple[Moment, float] | None = None  # and when it was judged
        self._drawn: tuple[Moment, bytes] | None = None
        self._episode: Episode | None = None
        self._active: dict[str, Event] = {}  # the alarm, drift, freeze or failure that is on
        self._stopping = threading.Event()
        self.thread = threading.Thread(target=self._run, daemon=True)

    def stop(self) -> None:
        self._stopping.set()
        self._watch.stop()

    def dismiss(self, alarm: str) -> None:
        if (episode := self._episode) and episode.id == alarm:
            self._watch.dismiss()

    def status(self) -> dict[str, Any]:
        """`problem` says why the camera is blind, or is None."""
        (moment, then), active = self._latest or (None, 0.0), dict(self._active)
        verdict, age = (moment.verdict, time.monotonic() - then) if moment else (None, None)
        silent = active.get("frozen", {}).get("reason") == "no frames"
        if "offline" in active:
            state, problem = "offline", active["offline"]["reason"]
        elif age is None:
            state, problem = "starting", "No frame has come yet."
        elif silent or age > self._rules.frozen_after:  # the thread itself may be stuck
            state, problem = "stalled", "Frames have stopped coming."
        elif "frozen" in active:
            state, problem = "frozen", "The picture does not change."
        else:
            state, problem = "alarm" if "alarm" in active else "ok", None
        status = {"camera": self.name, "slug": self.slug, "state": state, "problem": problem}
        status |= {"alarm": "alarm" in active, "drift": "drift" in active, "age": age}
        status |= {key: self.counts[key] for key in ("frames", "flagged", "alarms")}
        status |= {key: getattr(verdict, key, None) for key in ("score", "threshold", "label")}
        return status | (finding(verdict) if verdict else {"reason": None, "boxes": []})

    def picture(self) -> bytes:
        """The latest frame with its heat map. It is drawn only when asked for, and only once."""
        if not self._latest:
            raise HodError("No frame has come yet.")
        moment, drawn = self._latest[0], self._drawn
        if not (drawn and drawn[0] is moment):
            assert moment.pixels and moment.verdict
            preprocessing = self.detector.model.preprocessing
            drawn = self._drawn = moment, jpeg(moment.pixels, moment.verdict, preprocessing)
        return drawn[1]

    def _new_watch(self) -> Watch:
        return Watch(
            self.detector,
            self._source,
            patience=self._rules.patience,
            drift_window=self._rules.drift_window,
            frozen_after=self._rules.frozen_after,
            reload=False,
        )

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                if "offline" in self._active:
                    self._watch = self._new_watch()
                self._follow()
                break
            except Exception as error:  # whatever it is, it is told and the camera is tried again
                why = str(error) if isinstance(error, HodError) else repr(error)
                self._go_offline(why.replace(self._source, redacted(self._source)))
            self._stopping.wait(RETRY)
        if not self._stopping.is_set():
            self._go_offline("The video file has ended.")

    def _follow(self) -> None:
        start, pause = time.monotonic(), 1 / (self._rules.max_fps or float("inf"))
        for moment in self._watch:
            # A file is read faster than it was filmed. A live source is never ahead of the clock.
            self._stopping.wait(start + moment.seconds - time.monotonic())
            self._take(moment)
            if self._stopping.wait(pause if self._watch.is_live else 0):
                self._watch.stop()

    def _take(self, moment: Moment) -> None:
        if moment.pixels and (verdict := moment.verdict):
            self._latest = moment, time.monotonic()
            self.counts.update(frames=1, flagged=verdict.is_ood)
            if "offline" in self._active:
                self._announce(new_event("offline", active=False))
        for event in moment.events:
            if event["event"] == "alarm_end":  # after `dismiss`, this frame begins the next one
                self._end_alarm(event)
        if moment.pixels and moment.verdict and moment.verdict.is_ood:
            preprocessing = self.detector.model.preprocessing
            self._episode = self._episode or Episode(self.name, preprocessing, self._log)
            self._episode.add(moment.pixels, moment.verdict, moment.seconds)
        for event in moment.events:
            if event["event"] == "alarm_start":
                self._start_alarm(event)
            elif event["event"] != "alarm_end":
                self._announce(event)
        if not self._watch.evidence:
            self._episode = None

    def _start_alarm(self, event: Event) -> None:
        assert self._episode
        self._active["alarm"] = event
        self.counts["alarms"] += 1
        self._announce(event | {"alarm": self._episode.id})
        self._episode.start(event)

    def _end_alarm(self, event: Event) -> None:
        episode, self._episode = self._episode, None
        assert episode
        del self._active["alarm"]
        self._announce(event | {"alarm": episode.id})
        episode.end(event)

    def _go_offline(self, reason: str) -> None:
        if self._episode and (start := self._active.get("alarm")):
            details = {"since": start["frame"], "cleared": False, **self._episode.peak}
            self._end_alarm(new_event("alarm_end", **details))
        if self._active.get("offline", {}).get("reason") != reason:
            self._announce(new_event("offline", active=True, reason=reason))
        self._active, self._episode = {"offline": self._active["offline"]}, None

    def _announce(self, event: Event) -> None:
        if event.get("active"):
            self._active[event["event"]] = event
        else:
            self._active.pop(event["event"], None)
        self._tell(event | {"camera": self.name, "id": new_id()})

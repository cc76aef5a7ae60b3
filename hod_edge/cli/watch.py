"""hod-edge watch"""

import json
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from hod_edge.cli.output import device_option, json_option, printable
from hod_edge.detector.detector import Detector
from hod_edge.detector.verdict import Verdict
from hod_edge.watch import watch as watching
from hod_edge.watch.moment import Event

_CLEAR_LINE = "\r\033[K"
SENTENCES = {
    "alarm_start": "ALARM: score {score:.3g}, threshold {threshold:.3g}{cause}",
    "alarm_end": "Alarm over. It began at frame {since} and peaked at {peak:.3g}",
    "alarm_left_on": "Stopped during the alarm that began at frame {since}",
    "drift": "DRIFT: {share:.0%} of recent frames were flagged, against {expected[0]:.1%} to "
    "{expected[1]:.1%} expected. If all is well, use `bank add` or `calibrate`",
    "drift_over": "Drift over",
    "frozen": "FROZEN: {reason}",
    "frozen_over": "The picture is moving again",
    "summary": "Frames: {frames}, flagged: {flagged}, alarms: {alarms}, skipped: {skipped}, "
    "lost: {lost}, reconnects: {reconnects}",
}

patience_option = click.option(
    "--patience",
    default=str(watching.PATIENCE),
    metavar="N|Ns",
    help="Clear frames that start an alarm, or seconds of them, as in 2s.",
)
drift_option = click.option(
    "--drift-window", default=watching.DRIFT_WINDOW, help="Frames to judge drift over."
)
frozen_option = click.option(
    "--frozen-after", default=watching.FROZEN_AFTER, help="Seconds without a new picture."
)
save_limit_option = click.option(
    "--save-limit", default=watching.SAVE_LIMIT_MB, help="In MB; the oldest go first."
)


@click.command()
@click.argument("model", type=Path)
@click.argument("source")
@patience_option
@drift_option
@frozen_option
@click.option("--save", type=Path, metavar="FOLDER", help="Keep flagged frames here.")
@save_limit_option
@click.option("--threads", type=click.IntRange(1), help="The most CPU cores to use.")
@device_option
@json_option
def watch(
    model: Path, source: str, device: str, threads: int | None, as_json: bool, **options: Any
) -> None:
    """Raise alarms on SOURCE: a camera index, video file, stream address or GStreamer pipeline."""
    live_view, drawn = sys.stdout.isatty() and not as_json, 0.0
    with Detector(model, device=device, threads=threads) as detector:
        watcher = watching.Watch(detector, source, **options)
        with on_signal(watcher.stop):
            for moment in watcher:
                for event in moment.events:
                    when = f"{event['seconds']:9.1f} s  frame {event['frame']:<7}"
                    line = json.dumps(event) if as_json else f"{when} {sentence(event)}"
                    click.echo(_CLEAR_LINE + line if live_view else line)
                if live_view and moment.verdict and time.monotonic() > drawn + 0.1:
                    _draw(moment.frame, moment.verdict, watcher.alarm)
                    drawn = time.monotonic()


@contextmanager
def on_signal(stop: Callable[[], None]) -> Iterator[None]:
    """The first signal asks to stop, and a second one acts as it usually does."""

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def handle(*_: object) -> None:
        restore()
        stop()

    usual = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        restore()


def sentence(event: Event, sentences: Mapping[str, str] = SENTENCES) -> str:
    key = event["event"] + ("" if event.get("active", True) else "_over")
    cause = f", {event['reason']}" if event.get("reason") else ""
    if event.get("boxes"):
        cause += " at ({left}, {top}) to ({right}, {bottom})".format(**event["boxes"][0])
    template = sentences[key if event.get("cleared", True) else "alarm_left_on"]
    return template.format(**event, cause=cause).removesuffix(".") + "."


def _draw(frame: int, verdict: Verdict, alarm: bool) -> None:
    """One line, with a meter whose middle is the threshold."""
    filled = round(min(10 * verdict.score / max(verdict.threshold, 1e-12), 20))
    meter = ("#" * filled).ljust(20, ".")
    state = "ALARM" if alarm else "ok"
    line = f"{state:<6}frame {frame:<7} [{meter[:10]}|{meter[10:]}] {verdict.score:.3f} "
    line = (line + printable(verdict.label))[: shutil.get_terminal_size().columns - 1]
    colour = "red" if alarm else "yellow" if verdict.is_ood else "green"
    click.echo(_CLEAR_LINE + click.style(line, fg=colour), nl=False)

"""`hod-edge watch`, as typed."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from hod_edge.cli.main import main

TINY = Path(__file__).parents[1] / "released" / "format1.hod"
COMMAND = [sys.executable, "-c", "from hod_edge.cli.main import main; main()", "watch", TINY]


def test_one_intrusion_is_one_alarm(intrusion_film, names):
    result = CliRunner().invoke(main, ["watch", str(TINY), str(intrusion_film), "--json"])
    start, end, summary = events = list(map(json.loads, result.stdout.splitlines()))
    assert names(events) == ["alarm_start", "alarm_end", "summary"]
    assert 40 <= start["frame"] <= 45 and 70 <= end["frame"] <= 85 and end["cleared"]
    assert start["seconds"] == start["frame"] / 10 and end["since"] == start["frame"]
    assert (summary["frames"], summary["alarms"], summary["skipped"]) == (110, 1, 0)


def test_drift_and_a_frozen_picture_in_words(film, known):
    drifting = [255 - image if n % 4 == 0 else image for n, image in enumerate(known[0][:300])]
    path = film([*drifting, *[known[0][1]] * 90, *known[0][:5]], "film.mp4", "mp4v")
    output = CliRunner().invoke(main, ["watch", str(TINY), str(path)]).stdout
    assert [output.count(word) for word in ("DRIFT", "FROZEN: same", "moving again")] == [1, 1, 1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_with_a_summary(camera, known, number, names):
    camera.images = 255 - known[0]
    with subprocess.Popen([*COMMAND, camera.address, "--json"], stdout=subprocess.PIPE) as process:
        first = json.loads(process.stdout.readline())
        process.send_signal(number)
        events = [first, *map(json.loads, process.stdout)]
    assert process.returncode == 0
    assert [name for name in names(events) if name != "frozen"][-2:] == ["alarm_end", "summary"]


def test_live_view_on_a_terminal(intrusion_film):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*COMMAND, intrusion_film], stdout=theirs) as process:
        os.close(theirs)
        chunks = []
        with suppress(OSError):  # which is how Linux ends a terminal's output
            while chunk := os.read(ours, 4096):  # as it comes, or a full terminal would block it
                chunks.append(chunk)
    os.close(ours)
    shown = b"".join(chunks).decode()
    assert process.returncode == 0
    assert "ok    frame 0" in shown and "ALARM: score" in shown and "alarms: 1" in shown

"""Taking up a changed model during a watch."""

import shutil
import threading
from itertools import islice
from pathlib import Path

import pytest

import hod_edge
from hod_edge import HodWarning, Watch
from hod_edge.data.sources import from_arrays

TINY = Path(__file__).parents[1] / "released" / "format1.hod"


def test_updates_are_taken_up_and_damage_is_not(small, camera, known, until):
    negatives = 255 - known[0]
    camera.images = negatives[:120]
    watch = Watch(small, camera.address)
    moments = iter(watch)
    until(moments, "alarm_start")
    Path(small.path).write_text("half copied")
    with pytest.warns(HodWarning, match="Keeping the model in use") as caught:
        next(moment for moment in islice(moments, 3000) if len(caught))
    assert watch.alarm
    taught = shutil.copy(TINY, Path(small.path).with_name("taught.hod"))
    hod_edge.bank_add(taught, from_arrays(negatives[120:], ["negative"] * 280))
    Path(taught).replace(small.path)
    assert until(moments, "alarm_end")["cleared"]
    watch.stop()
    assert until(moments, "summary")["reloads"] == 1


def test_frames_are_judged_during_a_reload(small, intrusion_film, until, altered):
    began, may_end = threading.Event(), threading.Event()

    def reload():
        first = not began.is_set()
        began.set()
        return may_end.wait(60) and first

    moments = iter(Watch(altered(small, reload=reload), intrusion_film))
    next(moments)
    assert began.wait(60)
    until(moments, "alarm_end")
    may_end.set()
    assert until(moments, "summary")["reloads"] == 1

"""Watching a network camera that is slow, stalls, goes away or refuses."""

import socket
import time
import traceback

import pytest

from hod_edge import HodError, Watch
from hod_edge.watch import live


def test_a_slow_consumer_gets_the_newest_frame(small, camera, until):
    watch = Watch(small, camera.address)
    moments = iter(watch)
    frame = next(moment for moment in moments if moment.verdict).frame
    for _ in range(3):
        goal = camera.sent + 60
        while camera.sent < goal:
            time.sleep(0.01)
        frame, earlier = next(moments).frame, frame
        assert frame > earlier + 20
    watch.stop()
    assert until(moments, "summary")["skipped"] > 60


def test_a_lost_stream_is_reported_and_regained(small, camera, known, until):
    watch = Watch(small, camera.address, frozen_after=0.5)
    moments = iter(watch)
    next(moments)
    camera.on.clear()
    assert until(moments, "frozen")["reason"] == "no frames"
    camera.images = 255 - known[0]
    camera.on.set()
    assert not until(moments, "frozen")["active"]
    until(moments, "alarm_start")
    watch.stop()
    assert not until(moments, "alarm_end")["cleared"]


def test_a_slow_stream_keeps_its_connection(small, camera, monkeypatch, until):
    monkeypatch.setattr(live, "_SHORTEST_SILENCE", 0.05)
    camera.interval = 0.3
    watch = Watch(small, camera.address)
    moments = iter(watch)
    next(moment for moment in moments if moment.frame >= 14)
    watch.stop()
    assert until(moments, "summary")["reconnects"] == 0 and camera.connections == 1


def test_a_stalled_stream_is_opened_again(small, camera, monkeypatch, until):
    monkeypatch.setattr(live, "_SHORTEST_SILENCE", 0.5)
    watch = Watch(small, camera.address, frozen_after=0.2)
    moments = iter(watch)
    next(moment for moment in moments if moment.frame > 10)
    camera.flowing.clear()
    assert until(moments, "frozen")["reason"] == "no frames"
    deadline = time.monotonic() + 60
    while camera.connections < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    camera.flowing.set()
    assert not until(moments, "frozen")["active"]
    watch.stop()
    assert until(moments, "summary")["reconnects"] >= 1


def test_a_stream_that_never_begins_is_an_error(small, monkeypatch):
    monkeypatch.setattr(live, "_SILENCE_AT_FIRST", 0.3)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        pytest.raises(HodError, match="No video"),
    ):
        list(Watch(small, f"http://127.0.0.1:{server.getsockname()[1]}/video"))


def test_a_refused_stream_is_named_without_its_password(small, camera, capfd):
    camera.on.clear()
    address = camera.address.replace("//", "//me:s3cret@") + "/s3cret?key=s3cret"
    watch = Watch(small, address)
    with pytest.raises(HodError, match=r"Cannot open http://127.0.0.1:\d+/\*\*\*: .*5XX") as caught:
        list(watch)
    assert caught.value.__context__ is None
    said = [*traceback.format_exception(caught.value), repr(vars(watch)), *capfd.readouterr()]
    assert "s3cret" not in "".join(said)

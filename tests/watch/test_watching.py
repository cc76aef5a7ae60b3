"""Watching real files and a real MJPEG stream on loopback, from Python and from the shell."""

import json
import os
import pty
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from click.testing import CliRunner

import hod_edge
from hod_edge import Detector, HodError, HodWarning, Watch, yuv_frame
from hod_edge.cli.main import main
from hod_edge.data.sources import from_arrays
from hod_edge.watch import live

TINY = Path(__file__).parents[1] / "released" / "format1.hod"
COMMAND = [sys.executable, "-c", "from hod_edge.cli.main import main; main()", "watch", TINY]


@pytest.fixture
def tiny(tmp_path):
    return Detector(shutil.copy(TINY, tmp_path), device="cpu", threads=1)


@pytest.fixture
def film(tmp_path):
    def write(images, name="film.avi", codec="HFYU"):
        path, writer = tmp_path / name, None
        for image in images:
            fourcc, size = cv2.VideoWriter.fourcc(*codec), image.shape[1::-1]
            writer = writer or cv2.VideoWriter(str(path), fourcc, 10, size)
            writer.write(image if image.ndim == 3 else np.dstack([image] * 3))
        writer.release()
        return path

    return write


@pytest.fixture
def intrusion(film, known):
    """Frames 40 to 69 are negatives."""
    return film([*known[0][:40], *255 - known[0][40:70], *known[0][70:110]])


class Camera(BaseHTTPRequestHandler):
    """Serves `server.images` in a loop, while `server.on` is set."""

    def do_GET(self):
        server = self.server
        if not server.on.is_set():
            return self.send_error(503)
        server.connections += 1
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(OSError):
            while server.on.is_set():
                jpeg = cv2.imencode(".jpg", server.images[server.sent % len(server.images)])[1]
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(head.encode() + jpeg.tobytes() + b"\r\n")
                server.sent += 1
                time.sleep(server.interval)
                server.flowing.wait()
        return None

    def log_message(self, *_):
        pass


@pytest.fixture
def camera(known, monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        server.images, server.sent, server.on = known[0], 0, threading.Event()
        server.address = f"http://127.0.0.1:{server.server_port}/video"
        server.connections, server.interval, server.flowing = 0, 0.01, threading.Event()
        server.flowing.set()
        server.on.set()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.on.clear()
        server.flowing.set()
        server.shutdown()


def names(events):
    return [event["event"] for event in events]


def until(moments, name):
    """The next event called `name`."""
    return next(e for moment in islice(moments, 3000) for e in moment.events if e["event"] == name)


def test_a_file_gives_every_frame_as_rgb(tiny, film, known):
    images = [np.dstack([image, image // 2, image // 3]) for image in known[0][:12]]
    *moments, last = Watch(tiny, film(image[..., ::-1] for image in images))
    assert [moment.frame for moment in moments] == list(range(12))
    assert np.array_equal([moment.image for moment in moments], images)
    assert [moment.verdict.score for moment in moments] == list(tiny.score(images))
    assert last.verdict is None and last.events[-1]["frames"] == 12


def test_one_intrusion_is_one_alarm(intrusion):
    result = CliRunner().invoke(main, ["watch", str(TINY), str(intrusion), "--json"])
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


@pytest.mark.trains
def test_fit_on_a_video_holds_on_later_footage(film, known, tmp_path):
    """A fixed view under slowly changing light, with things passing and a noisy sensor."""
    rng, view = (
        np.random.default_rng(0),
        np.vstack([np.hstack(known[0][n : n + 3]) for n in (0, 3, 6)]),
    )

    def frame(number):
        image = view * (0.8 + 0.1 * np.sin(number / 15)) + rng.normal(10, 2, view.shape)
        left = 2 * number % 70
        image[50:64, left : left + 14] = known[0][20 + number // 35, ::2, ::2]
        return image.clip(0, 255).astype(np.uint8)

    frames = [frame(number) for number in range(450)]
    detector = hod_edge.fit(film(frames[:300]), output=tmp_path / "m.hod", progress=False)
    [summary] = Watch(detector, film(frames[300:])).events()
    assert summary["flagged"] <= 0.12 * 150
    other = [image.repeat(3, 0).repeat(3, 1) for image in known[0][:15]]
    events = Watch(detector, film([*frames[300:350], *other, *frames[350:400]])).events()
    assert names(events) == ["alarm_start", "alarm_end", "summary"]


def test_saved_frames_stay_under_the_limit(tiny, intrusion, tmp_path):
    folder = tmp_path / "kept"
    folder.mkdir()
    (folder / "mine.jpg").write_bytes(b"x" * 50_000)
    for _ in range(2):  # the second run counts what the first left
        start = until(Watch(tiny, intrusion, save=folder, save_limit=0.01), "alarm_start")
        assert tiny.is_ood(start["saved"])
        list(Watch(tiny, intrusion, save=folder, save_limit=0.01))
        saved = sorted(folder.glob("flagged-*"))
        assert 8_000 < sum(path.stat().st_size for path in saved) <= 10_000
    assert any(path.stem.endswith("069") for path in saved) and (folder / "mine.jpg").exists()


def test_failing_to_save_does_not_stop_the_watch(tiny, intrusion, tmp_path):
    watch = Watch(tiny, intrusion, save=tmp_path / "kept")
    (tmp_path / "kept").rmdir()
    (tmp_path / "kept").touch()
    with pytest.warns(HodWarning, match="not being saved") as caught:
        assert names(watch.events()) == ["alarm_start", "alarm_end", "summary"]
    assert len(caught) == 1


def test_a_damaged_frame_is_counted_and_passed(tiny, film, known):
    path = film(known[0][:40], codec="MJPG")
    with av.open(path) as container:
        packet = list(container.demux())[10]
    with path.open("r+b") as file:
        file.seek(packet.pos)
        file.write(bytes(packet.size))
    with pytest.warns(HodWarning, match="Frames lost: about 1"):
        *moments, last = Watch(tiny, path)
    assert [moment.frame for moment in moments] == [*range(10), *range(11, 40)]
    summary = last.events[-1]
    assert [summary[key] for key in ("frames", "lost", "skipped", "seconds")] == [39, 1, 0, 3.9]


def test_16_bit_frames_are_judged_and_saved_whole(tiny, known, tmp_path):
    images = 65535 - known[0][:8].astype(np.uint16) * 255
    with av.open(tmp_path / "a.mkv", "w") as container:
        track = container.add_stream("ffv1", 10, width=28, height=28, pix_fmt="gray16le")
        for image in images:
            container.mux(track.encode(av.VideoFrame.from_ndarray(image, "gray16le")))
        container.mux(track.encode())
    *moments, _ = Watch(tiny, tmp_path / "a.mkv", save=tmp_path / "kept", patience=1)
    assert np.array_equal([moment.image for moment in moments], np.stack([images] * 3, 3))
    start = until(moments, "alarm_start")
    assert np.array_equal(cv2.imread(start["saved"], -1), images[start["frame"]])


class Altered:
    """A real detector with some of its attributes replaced."""

    def __init__(self, detector, **attributes):
        vars(self).update(attributes, detector=detector)

    def __getattr__(self, name):
        return getattr(self.detector, name)


@pytest.mark.parametrize("every, drifts", [(4, 1), (1000, 0)])
def test_drift_when_the_model_promises_no_rate(tiny, film, known, every, drifts):
    familiar = known[0][tiny.score(known[0]) < tiny.threshold][:300]
    path = film(255 - image if n % every == 0 else image for n, image in enumerate(familiar))
    events = Watch(Altered(tiny, false_alarm_range=(0.0, 1.0)), path).events()
    expected = [0, 2 * tiny.model.settings.false_alarm_rate]
    assert [e["expected"] for e in events if e["event"] == "drift"] == [expected] * drifts


def test_updates_are_taken_up_and_damage_is_not(tiny, camera, known):
    negatives = 255 - known[0]
    camera.images = negatives[:120]
    watch = Watch(tiny, camera.address)
    moments = iter(watch)
    until(moments, "alarm_start")
    Path(tiny.path).write_text("half copied")
    with pytest.warns(HodWarning, match="Keeping the model in use") as caught:
        next(moment for moment in islice(moments, 3000) if len(caught))
    assert watch.alarm
    taught = shutil.copy(TINY, Path(tiny.path).with_name("taught.hod"))
    hod_edge.bank_add(taught, from_arrays(negatives[120:], ["negative"] * 280))
    Path(taught).replace(tiny.path)
    assert until(moments, "alarm_end")["cleared"]
    watch.stop()
    assert until(moments, "summary")["reloads"] == 1


def test_frames_are_judged_during_a_reload(tiny, intrusion):
    began, may_end = threading.Event(), threading.Event()

    def reload():
        first = not began.is_set()
        began.set()
        return may_end.wait(60) and first

    moments = iter(Watch(Altered(tiny, reload=reload), intrusion))
    next(moments)
    assert began.wait(60)
    until(moments, "alarm_end")
    may_end.set()
    assert until(moments, "summary")["reloads"] == 1


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's /proc")
def test_memory_is_flat_over_100_000_frames(tiny, film, known):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    images = np.concatenate([known[0], 255 - known[0][:20]])[:, ::2, ::2]
    watch = Watch(tiny, film(islice(cycle(images), 100_000)))
    sizes = [resident() for moment in watch if moment.frame % 10_000 == 9_999]
    assert len(sizes) >= 10 and sizes[-1] - sizes[0] < 1e6


def test_a_slow_consumer_gets_the_newest_frame(tiny, camera):
    watch = Watch(tiny, camera.address)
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


def test_a_lost_stream_is_reported_and_regained(tiny, camera, known):
    watch = Watch(tiny, camera.address, frozen_after=0.5)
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


def test_a_slow_stream_keeps_its_connection(tiny, camera, monkeypatch):
    monkeypatch.setattr(live, "_SHORTEST_SILENCE", 0.05)
    camera.interval = 0.3
    watch = Watch(tiny, camera.address)
    moments = iter(watch)
    next(moment for moment in moments if moment.frame >= 14)
    watch.stop()
    assert until(moments, "summary")["reconnects"] == 0 and camera.connections == 1


def test_a_stalled_stream_is_opened_again(tiny, camera, monkeypatch):
    monkeypatch.setattr(live, "_SHORTEST_SILENCE", 0.5)
    watch = Watch(tiny, camera.address, frozen_after=0.2)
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


def test_a_stream_that_never_begins_is_an_error(tiny, monkeypatch):
    monkeypatch.setattr(live, "_SILENCE_AT_FIRST", 0.3)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        pytest.raises(HodError, match="No video"),
    ):
        list(Watch(tiny, f"http://127.0.0.1:{server.getsockname()[1]}/video"))


def test_a_refused_stream_is_named_without_its_password(tiny, camera, capfd):
    camera.on.clear()
    address = camera.address.replace("//", "//me:s3cret@") + "/s3cret?key=s3cret"
    watch = Watch(tiny, address)
    with pytest.raises(HodError, match=r"Cannot open http://127.0.0.1:\d+/\*\*\*: .*5XX") as caught:
        list(watch)
    assert caught.value.__context__ is None
    said = [*traceback.format_exception(caught.value), repr(vars(watch)), *capfd.readouterr()]
    assert "s3cret" not in "".join(said)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_with_a_summary(camera, known, number):
    camera.images = 255 - known[0]
    with subprocess.Popen([*COMMAND, camera.address, "--json"], stdout=subprocess.PIPE) as process:
        first = json.loads(process.stdout.readline())
        process.send_signal(number)
        events = [first, *map(json.loads, process.stdout)]
    assert process.returncode == 0
    assert [name for name in names(events) if name != "frozen"][-2:] == ["alarm_end", "summary"]


def test_live_view_on_a_terminal(intrusion):
    ours, theirs = pty.openpty()
    subprocess.run([*COMMAND, intrusion], stdout=theirs, check=True)
    shown = os.read(ours, 100_000).decode()
    os.close(ours)
    os.close(theirs)
    assert "ok    frame 0" in shown and "ALARM: score" in shown and "alarms: 1" in shown


@pytest.mark.parametrize(
    "source, options", [("gone.mp4", {}), (".", {}), (TINY, {}), (0, {"patience": 0})]
)
def test_bad_arguments(tiny, source, options):
    with pytest.raises(HodError, match=r"not a video|above 0"):
        Watch(tiny, source, **options)


@pytest.mark.parametrize(
    "layout",
    ["BGR", "BGRx", "RGB", "NV12", "I420", "YUY2", "GRAY8"]
    + [f"{layout},colorimetry=bt709" for layout in ("NV12", "I420", "YUY2")],
)
def test_gstreamer_pipeline(tiny, layout):
    pipeline = f"videotestsrc is-live=true pattern=red ! video/x-raw,format={layout} ! appsink"
    if cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        moment = next(moment for moment in Watch(tiny, pipeline) if moment.verdict)
        red = [81] * 3 if layout == "GRAY8" else [255, 0, 0]
        assert moment.image.shape == (240, 320, 3)
        assert moment.image[0, 0] == pytest.approx(red, abs=6)
    else:
        with pytest.raises(HodError, match="no GStreamer"):
            Watch(tiny, pipeline)


@pytest.mark.parametrize(
    "ending, converted",
    [
        ("video/x-raw,format=NV12 ! appsink drop=1", "{BGR,GRAY8}"),
        ('appsink caps="video/x-raw, format=I420"', "{BGR,GRAY8}"),
        ("video/x-raw, format=(string)GRAY16_LE !appsink", "GRAY16_LE"),
    ],
)
def test_a_pipeline_is_made_to_end_in_a_known_format(tiny, monkeypatch, ending, converted):
    asked, closed = [], SimpleNamespace(isOpened=lambda: False, release=lambda: None)
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)
    monkeypatch.setattr(cv2, "VideoCapture", lambda text, _: asked.append(text) or closed)
    with pytest.raises(HodError, match=r"Cannot open videotestsrc \*\*\*:"):
        list(Watch(tiny, f"videotestsrc name=s3cret ! {ending}"))
    *_, converter, caps, sink = (part.strip() for part in asked[0].split("!"))
    assert (converter, caps) == ("videoconvert", f"video/x-raw,format={converted}")
    assert sink.startswith("appsink") and "caps" not in sink


@pytest.mark.parametrize(
    "caps, shape, colours",
    [
        ("format=NV12,colorimetry=bt709", (36, 32), {"matrix": "bt709"}),
        ("colorimetry=(string)1:4:0:0, format=I420", (36, 32), {"full_range": True}),
        ("format=YUY2,colorimetry=2:6:0:0 ! queue", (24, 32, 2), {"matrix": "bt2020"}),
    ],
)
def test_a_pipeline_that_names_its_colours_is_not_converted(
    tiny, monkeypatch, caps, shape, colours
):
    array, asked = np.random.default_rng(0).integers(256, size=shape, dtype="u1"), []
    capture = SimpleNamespace(
        isOpened=lambda: True, read=lambda: (True, array), get=lambda _: 24.0, release=lambda: None
    )
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)
    monkeypatch.setattr(cv2, "VideoCapture", lambda text, _: asked.append(text) or capture)
    watch = Watch(tiny, f"videotestsrc ! video/x-raw,{caps} ! appsink")
    image = next(moment.image for moment in watch if moment.verdict)
    layout = caps.partition("format=")[2][:4]
    assert f"videoconvert ! video/x-raw,format={layout},colorimetry=" in asked[0]
    assert np.array_equal(image, yuv_frame(array, layout, 32, 24, **colours).array)


@pytest.mark.parametrize(
    "shape, colour",
    [((24, 32, 3), [3, 2, 1]), ((24, 32, 4), [3, 2, 1]), ((24, 32), [1, 1, 1])]
    + [(shape, None) for shape in [(36, 32), (24, 32, 2), (1, 900)]],
)
def test_a_camera_gives_rgb_or_is_refused(tiny, monkeypatch, shape, colour):
    array = np.ones(shape, np.uint8) * np.arange(1, np.prod(shape[2:]) + 1, dtype=np.uint8)
    capture = SimpleNamespace(
        isOpened=lambda: True, read=lambda: (True, array), get=lambda _: 24.0, release=lambda: None
    )
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: capture)
    frames = (moment.image for moment in Watch(tiny, 0) if moment.verdict)
    if colour:
        assert np.array_equal(next(frames), np.tile(colour, (24, 32, 1)))
    else:
        with pytest.raises(HodError, match="NV12"):
            next(frames)

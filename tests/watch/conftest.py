"""A small detector, video files, and a real MJPEG camera on loopback."""

import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import cv2
import numpy as np
import pytest

from hod_edge import Detector


@pytest.fixture
def small(tiny):
    return Detector(tiny, device="cpu", threads=1)


class Altered:
    """A real detector with some of its attributes replaced."""

    def __init__(self, detector, **attributes):
        vars(self).update(attributes, detector=detector)

    def __getattr__(self, name):
        return getattr(self.detector, name)


@pytest.fixture
def altered():
    return Altered


@pytest.fixture
def intrusion(known):
    """Frames 40 to 69 are negatives."""
    return [*known[0][:40], *255 - known[0][40:70], *known[0][70:110]]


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
def intrusion_film(film, intrusion):
    return film(intrusion)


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


@pytest.fixture
def names():
    return lambda events: [event["event"] for event in events]


@pytest.fixture
def until():
    """The next event of some moments that has a name."""

    def event(moments, name):
        return next(e for each in islice(moments, 3000) for e in each.events if e["event"] == name)

    return event

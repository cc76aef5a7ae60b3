"""Real cameras, a real broker and a real server, all on loopback and started here."""

import io
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from PIL import Image

from hod_edge import Detector
from hod_edge.serve import camera as cameras
from hod_edge.serve.access import listen
from hod_edge.serve.camera import Rules
from hod_edge.serve.plant import Plant
from hod_edge.serve.server import serving


def wait_for(condition, seconds=25):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def encoded(image, kind="PNG"):
    Image.fromarray(image).save(content := io.BytesIO(), kind, quality=98, subsampling=0)
    return content.getvalue()


@pytest.fixture
def until():
    return wait_for


@pytest.fixture
def encode():
    return encoded


@pytest.fixture(scope="session")
def views(known):
    """Pictures that the `tiny` model finds clearly familiar, and clearly not."""
    detector, images = Detector(Path(__file__).parents[1] / "released/format1.hod"), known[0]
    return SimpleNamespace(
        familiar=images[detector.score(images) < 0.6 * detector.threshold][:100],
        strange=(255 - images)[detector.score(255 - images) > 1.5 * detector.threshold][:100],
    )


class Mjpeg(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if not server.on:
            return self.send_error(503)
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(OSError):
            while server.flowing.wait() and server.on:
                images = server.images
                jpeg = encoded(images[next(server.sent) % len(images)], "JPEG")
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(head.encode() + jpeg + b"\r\n")
                time.sleep(0.04)
        return None

    def log_message(self, *_):
        pass


@pytest.fixture
def stream(monkeypatch, views):
    """Makes a network camera that loops over its `images`, while `on` and `flowing`."""
    monkeypatch.delenv("http_proxy", raising=False)
    monkeypatch.setattr(cameras, "RETRY", 0.1)
    made = []

    def make(images=views.familiar):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Mjpeg)
        server.images, server.sent, server.on = images, count(), True
        server.address = f"http://127.0.0.1:{server.server_port}/video"
        server.flowing = threading.Event()
        server.flowing.set()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        made.append(server)
        return server

    yield make
    for server in made:
        server.on = False
        server.flowing.set()
        server.shutdown()
        server.server_close()


class Served:
    def __init__(self, model, streams, folder, token=None, rules=None, **options):
        self._stack, self._streams = ExitStack(), streams
        listener = self._stack.enter_context(listen("127.0.0.1", 0, token))
        sources = {name: getattr(own, "address", own) for name, own in streams.items()}
        plant = Plant(model, sources, folder, rules=rules, device="cpu", threads=1, **options)
        self.plant, self.port = self._stack.enter_context(plant), listener.getsockname()[1]
        self.address = self._stack.enter_context(serving(plant, listener, token))
        self.close, self._events = self._stack.close, []

    def ask(self, path, method="GET", body=None, headers=()):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, path, body, dict(headers))
        answer = connection.getresponse()
        answer.body = answer.read()
        connection.close()
        if "json" in answer.headers.get("Content-Type", ""):
            answer.json = json.loads(answer.body)
        return answer

    def state(self, name):
        return self.plant.cameras[name].status()["state"]

    def events(self, kind):
        self._events += self.plant.news()
        return [event for event in self._events if event["event"] == kind]

    def alarm(self, name, images, frames=8):
        """Show `images` until they have made an alarm, and give it once it has ended."""
        stream, counts = self._streams[name], self.plant.cameras[name].counts
        usual, stream.images, goal = stream.images, images, counts["flagged"] + frames
        wait_for(lambda: self.state(name) == "alarm" and counts["flagged"] >= goal)
        stream.images = usual
        wait_for(lambda: self.state(name) == "ok" and self.plant.alarms(1)[0]["ended"])
        return self.plant.alarms(1)[0]


@pytest.fixture
def serve(tmp_path, stream):
    """Starts a server in this process. Each one of a test keeps its alarms in the same folder."""
    with ExitStack() as stack:

        def start(model, streams, rules=Rules(patience=3), **options):  # noqa: B008
            served = Served(model, streams, tmp_path / "kept", rules=rules, **options)
            stack.callback(served.close)
            return served

        yield start


class Mosquitto:
    """It keeps its clients' sessions over a restart, as one in a plant should."""

    def __init__(self, program, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address, self._program, self._folder = f"127.0.0.1:{self.port}", program, folder
        self._process, self._clients = None, []

    def start(self, *settings):
        file = self._folder / "mosquitto.conf"
        lines = [f"listener {self.port} 127.0.0.1", *(settings or ["allow_anonymous true"])]
        lines += ["persistence true", f"persistence_location {self._folder}/", "log_dest none"]
        file.write_text("\n".join([*lines, *["user root"] * (os.geteuid() == 0), ""]))
        self._process = subprocess.Popen([self._program, "-c", file])
        wait_for(self._listens)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()

    def subscribe(self, login=(None, None)):
        """The list that all messages arrive in."""
        messages, ready = [], threading.Event()
        client = Client(CallbackAPIVersion.VERSION2, f"t{len(self._clients)}", clean_session=False)
        client.username_pw_set(*login)
        client.reconnect_delay_set(0.1, 0.1)
        client.on_message = lambda _client, _data, message: messages.append(message)
        client.on_subscribe = lambda *_: ready.set()
        client.connect("127.0.0.1", self.port)
        client.subscribe("#", qos=1)
        client.loop_start()
        self._clients.append(client)
        assert ready.wait(60)
        return messages

    def close(self):
        for client in self._clients:
            client.disconnect()
            client.loop_stop()
        self.stop()


@pytest.fixture
def mosquitto(tmp_path):
    if not (program := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("needs mosquitto")
    broker = Mosquitto(program, tmp_path)
    yield broker
    broker.close()

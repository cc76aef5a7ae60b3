"""Eight streams through `hod-edge serve`, while one stalls and the broker restarts.

Everything runs on loopback, with a real Mosquitto. MODEL is one of the embedded sample, such as the
demo. Each stream shows familiar pictures, and negatives of them for a few seconds in every thirty.
"""

import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import click
import numpy as np
from harness import hardware, print_table
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from PIL import Image

from hod_edge import Detector, sample

STREAMS, SIDE = 8, 448
PERIOD, INTRUSION = 30.0, 4.0  # seconds
STALL, OUTAGE = (0.2, 0.4), (0.5, 0.65)  # as shares of the run: of stream 0, and of the broker
WARM = 0.2  # of the run, after which memory is compared


def pictures(model: Path) -> tuple[list[bytes], list[bytes]]:
    """JPEGs that are clearly familiar and clearly not, so that what is due is beyond doubt."""

    def jpeg(image: np.ndarray) -> bytes:
        picture = Image.fromarray(image).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BOX)
        picture.save(content := io.BytesIO(), "JPEG", quality=95)
        return content.getvalue()

    with np.load(sample.TEST) as file, Detector(model, threads=1) as detector:
        images = file["images"][:200]
        jpegs = [*map(jpeg, images), *map(jpeg, 255 - images)]
        ratios = list(zip(jpegs, detector.score(jpegs) / detector.threshold, strict=True))
    return [j for j, ratio in ratios if ratio < 0.7], [j for j, ratio in ratios if ratio > 1.5]


class Cameras(ThreadingHTTPServer):
    """MJPEG at /0 to /7. The script runs from `start`, and notes when each intrusion began."""

    def __init__(self, model: Path, seconds: float, fps: float) -> None:
        super().__init__(("127.0.0.1", 0), _Stream)
        self.seconds, self.fps, self.start = seconds, fps, float("inf")
        self._familiar, self._strange = pictures(model)
        self.intrusions: list[dict[int, float]] = [{} for _ in range(STREAMS)]
        self.sent = [0] * STREAMS

    def during(self, shares: tuple[float, float], margin: float = 0.0) -> bool:
        now = time.time() - self.start
        return shares[0] * self.seconds - margin <= now < shares[1] * self.seconds + margin

    def frame(self, stream: int) -> bytes | None:
        if stream == 0 and self.during(STALL):
            return None
        self.sent[stream] += 1
        since = max(time.time() - self.start - 2 * stream - 5, -1)
        cycle, phase = divmod(since, PERIOD)
        # None begins where a stall, the reconnection after it or the end would cut it short.
        room = self.during((0, 1), -5) and not (stream == 0 and self.during(STALL, 20))
        if phase < 1 and room:
            self.intrusions[stream].setdefault(int(cycle), time.time())
        intruding = phase < INTRUSION and int(cycle) in self.intrusions[stream]
        choices = self._strange if intruding else self._familiar
        return choices[self.sent[stream] % len(choices)]


class _Stream(BaseHTTPRequestHandler):
    server: Cameras

    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        stream, stalled = int(self.path[1:]), False
        with suppress(OSError):
            while (jpeg := self.server.frame(stream)) is None or not stalled:
                if jpeg:
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}"
                    self.wfile.write(f"{head}\r\n\r\n".encode() + jpeg + b"\r\n")
                stalled = not jpeg  # such a connection stays open and silent, and then ends
                time.sleep(1 / self.server.fps)

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def running(*command: object, **options: Any) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def mosquitto(folder: Path, port: int) -> Iterator[subprocess.Popen]:
    if not (program := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")):
        raise click.ClickException("This needs Mosquitto: apt install mosquitto")
    settings = [f"listener {port} 127.0.0.1", "allow_anonymous true", "log_dest none"]
    settings += ["persistence true", f"persistence_location {folder}/"]
    settings += ["user root"] * (os.geteuid() == 0)  # or it would give up the right to the folder
    (folder / "broker.conf").write_text("\n".join(settings) + "\n")
    with running(program, "-c", folder / "broker.conf") as process:
        yield process


@contextmanager
def subscribed(port: int) -> Iterator[dict[str, dict[str, Any]]]:
    """The events by id, in a session that outlasts the broker's restart."""
    events: dict[str, dict[str, Any]] = {}
    client = Client(CallbackAPIVersion.VERSION2, "soak", clean_session=False)

    @client.connect_callback()
    def subscribe(*_: Any) -> None:
        client.subscribe("soak/camera/+/events", qos=1)

    @client.message_callback()
    def receive(_client: Client, _data: Any, message: MQTTMessage) -> None:
        event = json.loads(message.payload)
        events[event["id"]] = event

    client.reconnect_delay_set(1, 1)
    client.connect_async("127.0.0.1", port)
    client.loop_start()
    try:
        yield events
    finally:
        client.disconnect()
        client.loop_stop()


def observe(port: int) -> dict[str, Any]:
    """What an open page and Prometheus would ask for."""
    connection = HTTPConnection("127.0.0.1", port, timeout=30)

    def get(path: str) -> bytes:
        connection.request("GET", path)
        return connection.getresponse().read()

    status = json.loads(get("/health"))
    get("/alarms")
    get(f"/cameras/{int(time.time()) % STREAMS}.jpg")
    metrics = dict(re.findall(r"^process_(\w+) (\S+)", get("/metrics").decode(), re.MULTILINE))
    connection.close()
    return status | {"time": time.time(), "mb": float(metrics["resident_memory_bytes"]) / 1e6}


def soak(model: Path, cameras: Cameras, folder: Path) -> tuple[list[dict], list[dict]]:
    """An observation of the server each second, and the events that came over MQTT."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        broker_port = free.getsockname()[1]
    command = [sys.executable, "-c", "from hod_edge.cli.main import main; main()", "serve", model]
    command += [f"--camera={n}=http://127.0.0.1:{cameras.server_port}/{n}" for n in range(STREAMS)]
    command += ["--port=0", f"--mqtt=127.0.0.1:{broker_port}", "--mqtt-topic=soak", "--patience=1s"]
    with ExitStack() as stack:
        broker: subprocess.Popen | None = stack.enter_context(mosquitto(folder, broker_port))
        events = stack.enter_context(subscribed(broker_port))
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        server = stack.enter_context(running(*command, f"--save={folder}/kept", **pipes))
        address = next(line for line in server.stderr or () if line.startswith("Serving at"))
        port, seen = int(address.rpartition(":")[2]), []
        while not observe(port)["healthy"]:
            time.sleep(1)
        cameras.start = time.time()
        while cameras.during((0, 1)):
            if broker and cameras.during(OUTAGE):
                broker.terminate()
                broker = None
            elif not (broker or cameras.during(OUTAGE)):
                broker = stack.enter_context(mosquitto(folder, broker_port))
            seen.append(observe(port) | {"sent": list(cameras.sent)})
            time.sleep(1)
    return seen, list(events.values())


def stream_row(n: int, cameras: Cameras, seen: list[dict], events: list[dict]) -> dict[str, object]:
    own = [event for event in events if event["camera"] == str(n)]
    starts = [e["time"] for e in own if e["event"] == "alarm_start"]
    began = np.array(list(cameras.intrusions[n].values()))
    delays = np.array([datetime.fromisoformat(t).timestamp() for t in starts]) - began[:, None]
    matched = delays[(delays > 0) & (delays < PERIOD / 2)]
    states = [observation["cameras"][n] for observation in seen]
    judged = states[-1]["frames"] - states[0]["frames"]
    return {
        "stream": n,
        "intrusions": len(began),
        "caught": int(((delays > 0) & (delays < PERIOD / 2)).any(1).sum()),
        "alarms over MQTT": len(starts),
        "slowest alarm, s": float(matched.max(initial=0)),
        "frames judged": f"{judged / (seen[-1]['sent'][n] - seen[0]['sent'][n]):.1%}",
        "oldest frame, s": max(state["age"] for state in states),
        "seen blind": sum(bool(state["problem"]) for state in states),
    }


@click.command(context_settings={"show_default": True})
@click.argument("model", type=Path)
@click.option("--minutes", type=click.FloatRange(1), default=10.0)
@click.option("--fps", type=click.FloatRange(2), default=5.0, help="Of each stream.")
def main(model: Path, minutes: float, fps: float) -> None:
    os.environ.pop("http_proxy", None)
    with Cameras(model, 60 * minutes, fps) as cameras, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=cameras.serve_forever, daemon=True).start()
        seen, events = soak(model, cameras, Path(folder))
        cameras.shutdown()
    click.echo(", ".join(hardware().values()))
    print_table([stream_row(n, cameras, seen, events) for n in range(STREAMS)])
    waiting = max(observation["mqtt"]["waiting"] for observation in seen)
    click.echo(f"\n{len(seen)} observations. At most {waiting} events waited for the broker.")
    warm = np.array_split([observation["mb"] for observation in seen[int(WARM * len(seen)) :]], 8)
    click.echo(f"Memory once warm, MB: {' '.join(f'{np.median(part):.1f}' for part in warm)}")


if __name__ == "__main__":
    main()

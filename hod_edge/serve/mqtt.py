"""Events, states and a heartbeat to an MQTT broker. No camera ever waits for it."""

import json
import re
import secrets
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from hod_edge.errors import HodError
from hod_edge.serve.camera import Camera
from hod_edge.serve.discovery import camera_topic, discovery
from hod_edge.serve.names import slug
from hod_edge.serve.outbox import Outbox
from hod_edge.watch.moment import Event, new_event

# All in seconds.
HEARTBEAT = 10.0
_KEEP_ALIVE, _LAST_RETRY, _TICK, _LAST_WORDS = 10, 5, 0.1, 2.0

_UNREACHABLE, _UNTRUSTED = "It cannot be reached.", " Or its certificate is not trusted."
_ADDRESS = re.compile(r"(?:mqtt(s?)://)?(?:([\w.-]+)|\[([0-9a-fA-F:.]+)\])(?::(\d{1,5}))?/?")


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    tls: bool
    topic: str
    username: str | None
    password: str | None = field(repr=False)

    @classmethod
    def at(
        cls,
        address: str,
        topic: str | None = None,
        username: str | None = None,
        password: str | None = None,
    ) -> "Broker":
        """`address` is HOST, HOST:PORT, or either after mqtts:// for TLS."""
        parts = _ADDRESS.fullmatch(address)
        if not parts or not 0 < int(parts[4] or 1) < 65536:
            raise HodError(
                "A broker is HOST:PORT, or mqtts://HOST:PORT for TLS. Its user and password go in "
                "HOD_EDGE_MQTT_USERNAME and HOD_EDGE_MQTT_PASSWORD, where `ps` cannot show them."
            )
        topic = f"hod-edge/{slug(socket.gethostname())}" if topic is None else topic.rstrip("/")
        if not (re.fullmatch(r"[^$+#][^+#]{0,199}", topic) and topic.isprintable()):
            raise HodError("A topic has 1 to 200 characters, without + or #, or $ at its start.")
        if password and not username:
            raise HodError("HOD_EDGE_MQTT_PASSWORD needs HOD_EDGE_MQTT_USERNAME.")
        port = int(parts[4] or (8883 if parts[1] else 1883))
        return cls(parts[2] or parts[3], port, bool(parts[1]), topic, username, password)


class Publisher:
    """While entered, it sends the `outbox` in order, each event once the last is acknowledged.

    States are sent only while connected, since only the latest matters. `tell` hears of the
    connection's comings and goings.
    """

    def __init__(
        self,
        broker: Broker,
        outbox: Outbox,
        cameras: Sequence[Camera],
        tell: Callable[[Event], None],
    ) -> None:
        self._root, self._outbox, self._cameras, self._tell = broker.topic, outbox, cameras, tell
        self._problem: str | None = "Not connected yet."
        self._acknowledged: SimpleQueue[int] = SimpleQueue()
        self._in_flight: int | None = None
        self._states: dict[str, tuple[object, ...]] = {}
        self._next_beat, self._deadline = 0.0, float("inf")
        self._greeting = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        client = self._client = Client(CallbackAPIVersion.VERSION2, f"hod{secrets.token_hex(8)}")
        client.username_pw_set(broker.username, broker.password)
        if broker.tls:
            client.tls_set()
        client.will_set(f"{self._root}/status", "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, _LAST_RETRY)
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: self._report(_UNREACHABLE + _UNTRUSTED * broker.tls)
        client.on_disconnect = lambda *_: self._report(self._problem or "The connection was lost.")
        client.on_publish = lambda _client, _data, number, *_: self._acknowledged.put(number)
        client.connect_async(broker.host, broker.port, _KEEP_ALIVE)

    def __enter__(self) -> "Publisher":
        self._client.loop_start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._deadline = time.monotonic() + _LAST_WORDS
        self._thread.join()
        self._client.on_disconnect = None
        self._client.publish(f"{self._root}/status", "offline", retain=True)
        self._client.disconnect()  # a clean end, which the broker follows with no will
        self._client.loop_stop()

    def status(self) -> dict[str, Any]:
        waiting = {"waiting": len(self._outbox), "dropped": self._outbox.dropped}
        return {"connected": not self._problem, "problem": self._problem} | waiting

    def _on_connect(self, _client: Client, _data: Any, _flags: Any, code: Any, _: Any) -> None:
        self._greeting.set()
        self._report(f"It refused the connection: {code}." if code.is_failure else None)

    def _report(self, problem: str | None) -> None:
        if problem != self._problem:
            self._problem = problem
            self._tell(new_event("broker_down", active=bool(problem), reason=problem))

    def _run(self) -> None:
        while time.monotonic() < self._deadline:
            self._outbox.trim()
            if not self._problem:
                self._send_states()
                self._send_event()
            if self._deadline < float("inf") and (self._problem or not len(self._outbox)):
                return
            try:
                if self._acknowledged.get(timeout=_TICK) == self._in_flight:
                    self._outbox.sent()
                    self._in_flight = None
            except Empty:
                continue

    def _send_event(self) -> None:
        # If the connection breaks first, the client sends it again by itself.
        if self._in_flight is None and (event := self._outbox.oldest()):
            topic = f"{camera_topic(self._root, event['camera'])}/events"
            self._in_flight = self._client.publish(topic, json.dumps(event), qos=1).mid

    def _send_states(self) -> None:
        publish, statuses = self._client.publish, [camera.status() for camera in self._cameras]
        if self._greeting.is_set():  # a broker that has restarted may have kept nothing
            self._greeting.clear()
            self._next_beat = 0.0
            for camera in self._cameras:
                for topic, configuration in discovery(self._root, camera.name).items():
                    publish(topic, json.dumps(configuration), retain=True)
        beat = time.monotonic() >= self._next_beat
        for status in statuses:
            name, state = status["camera"], (status["state"], status["alarm"], status["drift"])
            if beat or state != self._states.get(name):
                self._states[name] = state
                publish(f"{camera_topic(self._root, name)}/state", json.dumps(status), retain=True)
        if beat:
            self._next_beat = time.monotonic() + HEARTBEAT
            blind = [status["camera"] for status in statuses if status["problem"]]
            heartbeat = new_event("heartbeat", healthy=not blind, blind=blind)
            publish(f"{self._root}/status", "online", retain=True)
            publish(f"{self._root}/heartbeat", json.dumps(heartbeat))

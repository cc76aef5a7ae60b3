"""The plant's status in Prometheus's format."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_OF_A_CAMERA = (  # the key in its status, then the metric's kind, name and help
    ("up", Gauge, "camera_up", "Whether new pictures are being judged."),
    ("alarm", Gauge, "alarm", "Whether an alarm is on."),
    ("drift", Gauge, "drift", "Whether more frames are flagged than false alarms explain."),
    ("score", Gauge, "score", "The latest frame's score."),
    ("threshold", Gauge, "threshold", "The threshold that it was judged by."),
    ("age", Gauge, "frame_age_seconds", "Time since the latest frame."),
    ("frames", Counter, "frames", "Frames judged."),
    ("flagged", Counter, "flagged_frames", "Frames above the threshold."),
    ("alarms", Counter, "alarms", "Alarms started."),
)


class _Status(Collector):
    def __init__(self, status: dict[str, Any]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        cameras = [camera | {"up": not camera["problem"]} for camera in self._status["cameras"]]
        for key, kind, name, meaning in _OF_A_CAMERA:
            family = kind(f"hod_edge_{name}", meaning, labels=["camera"])
            for camera in cameras:
                if camera[key] is not None:
                    family.add_metric([camera["camera"]], camera[key])
            yield family
        saving = not self._status["storage"]["problem"]
        yield Gauge("hod_edge_storage_up", "Whether alarms are being saved.", saving)
        if mqtt := self._status["mqtt"]:
            yield Gauge("hod_edge_mqtt_up", "Whether the broker is connected.", mqtt["connected"])
            yield Gauge("hod_edge_mqtt_waiting_events", "Not yet acknowledged.", mqtt["waiting"])
            yield Counter("hod_edge_mqtt_dropped_events", "Too many waited.", mqtt["dropped"])


def metrics(status: dict[str, Any]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Status(status))
    ProcessCollector(registry=registry)
    return generate_latest(registry)

"""Watching frames that the caller supplies, and the ROS 2 node that does so."""

import json
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from hod_edge import Detector, HodError, Watch
from hod_edge.cli.watch import sentence

BOX = (150, 120, 182, 152)


def refilling(images):
    buffer = np.empty_like(images[0])
    for image in images:
        buffer[:] = image
        yield buffer


@pytest.mark.parametrize("form", [list, np.array, refilling, lambda a: map(Image.fromarray, a)])
def test_every_form_of_frames_gives_the_same_alarm(small, intrusion, form):
    *moments, last = Watch(small, form(intrusion))
    assert [moment.verdict.score for moment in moments] == list(small.score(intrusion))
    start, end = (event for moment in moments for event in moment.events)
    assert 40 <= start["frame"] <= 45 and 70 <= end["frame"] <= 85
    assert last.events[-1]["frames"] == 110


def test_arrays_are_in_the_detectors_channel_order(tiny, small, known):
    images = [np.dstack([image, image // 2, image // 3, image]) for image in known[0][:3]]
    bgra = [image[..., [2, 1, 0, 3]] for image in images]
    for detector, frames in ((small, images), (Detector(tiny, channels="bgr"), bgra)):
        *moments, _ = Watch(detector, frames)
        assert np.array_equal([moment.image for moment in moments], np.array(images)[..., :3])
        assert [moment.verdict.score for moment in moments] == list(small.score(images))


def test_alarms_say_what_and_where(scene, scene_path):
    frames = scene.frames(24)
    frames[3:11] = [scene.with_object(frame, BOX) for frame in frames[3:11]]
    detector = Detector(scene_path, threads=1)
    start, end, _ = json.loads(json.dumps(list(Watch(detector, frames).events())))
    for event in (start, end):
        box = event["boxes"][0]
        assert box["left"] < 166 < box["right"] and box["top"] < 136 < box["bottom"]
        assert event["reason"] == "object"
    assert end["peak"] >= start["score"]
    assert f"object at ({start['boxes'][0]['left']}, " in sentence(start)


@pytest.mark.parametrize("fps", [5, 25])
def test_patience_in_seconds_holds_at_any_rate(small, known, fps):
    familiar = known[0][small.score(known[0]) < small.threshold]
    strange = (255 - known[0])[small.score(255 - known[0]) > 1.5 * small.threshold]
    frames = [*familiar[:fps], *strange[: 2 * fps], *familiar[: 3 * fps]]
    start, end, _ = Watch(small, frames, patience="1s", fps=fps).events()
    assert (start["seconds"], end["seconds"]) == pytest.approx((2 - 1 / fps, 5 - 1 / fps))


def test_none_is_a_camera_that_gives_nothing(small, known):
    frames = [*known[0][:3], *[None] * 40, *known[0][3:6]]
    frozen, moving, summary = Watch(small, frames, fps=10).events()
    assert (frozen["reason"], moving["active"], summary["frames"]) == ("no frames", False, 6)


def test_a_dismissed_alarm_returns_if_its_cause_stays(small, known, names):
    watch, events = Watch(small, 255 - known[0][:30]), []
    for moment in watch:
        events += moment.events
        if moment.frame == 15:
            watch.dismiss()
    assert names(events) == ["alarm_start", "alarm_end"] * 2 + ["summary"]
    assert events[1]["frame"] == 16


@pytest.mark.parametrize(
    "source, options, message",
    [
        (None, {}, "iterable of frames"),
        ([1.5], {}, "float"),
        ([], {"patience": "soon"}, "as in 2s"),
        ([], {"patience": "nans"}, "as in 2s"),
        ([], {"fps": 0}, "above 0"),
        ("film.avi", {"fps": 5}, "own clock"),
    ],
)
def test_bad_arguments(small, source, options, message):
    with pytest.raises(HodError, match=message):
        list(Watch(small, source, **options))


class Ros:
    """As much of rclpy, its one node and cv_bridge as the example uses."""

    def __init__(self, model, messages):
        self.parameters, self.messages = {"model": str(model), "patience": "5"}, list(messages)
        self.published, self.now, self.destroyed = {}, 0.0, False

    def ok(self):
        return bool(self.messages)

    def spin_once(self, node, timeout_sec):
        if message := self.messages.pop(0):
            self.receive(message)
        else:
            self.now += timeout_sec

    def declare_parameter(self, name, default):
        assert type(self.parameters[name]) is type(default)
        return SimpleNamespace(value=self.parameters[name])

    def create_subscription(self, kind, topic, callback, qos):
        assert (topic, qos.depth) == ("image", 1)
        self.receive = callback

    def create_publisher(self, kind, topic, depth):
        def publish(message):
            assert self.ok()
            self.published.setdefault(topic, []).append(message.data)

        return SimpleNamespace(publish=publish)

    def imgmsg_to_cv2(self, message, desired_encoding):
        assert (message.encoding, desired_encoding) in {("mono8", "rgb8"), ("16UC1", "passthrough")}
        return np.dstack([message.array] * 3) if desired_encoding == "rgb8" else message.array

    def destroy_node(self):
        self.destroyed = True


@pytest.mark.parametrize("encoding, scale", [("mono8", np.uint8(1)), ("16UC1", np.uint16(257))])
def test_the_ros_node(tiny, intrusion, names, monkeypatch, encoding, scale):
    images = [image.astype(scale.dtype) * scale for image in intrusion]
    ros = Ros(tiny, [*(SimpleNamespace(encoding=encoding, array=a) for a in images), *[None] * 20])
    box, nothing = SimpleNamespace, lambda: None
    modules = {
        "rclpy": box(init=nothing, try_shutdown=nothing, ok=ros.ok, spin_once=ros.spin_once),
        "rclpy.executors": box(ExternalShutdownException=InterruptedError),
        "rclpy.node": box(Node=lambda name: ros),
        "rclpy.qos": box(QoSProfile=box, ReliabilityPolicy=box(BEST_EFFORT=2)),
        "cv_bridge": box(CvBridge=lambda: ros),
        "sensor_msgs.msg": box(Image=box),
        "std_msgs.msg": box(Bool=box, String=box),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(time, "monotonic", lambda: ros.now)
    runpy.run_path(str(Path(__file__).parents[2] / "examples/ros2_node.py"), run_name="__main__")
    events, alarm = map(json.loads, ros.published["~/events"]), ros.published["~/alarm"]
    assert names(events) == ["alarm_start", "alarm_end", "frozen"]
    assert len(alarm) == 110 and all(alarm[46:70]) and not any(alarm[:40] + alarm[86:])
    assert ros.destroyed

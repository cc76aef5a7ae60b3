"""A ROS 2 node that guards an image topic. docs/watching.md says how to run it."""

import json
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import rclpy
from cv_bridge import CvBridge
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image
from std_msgs.msg import Bool, String

import hod_edge


def frames(node: Node) -> Iterator[np.ndarray | None]:
    """The newest image, or None while there is none, so that a silent camera is reported."""
    bridge, arrived = CvBridge(), []

    def receive(message: Image) -> None:
        deep = message.encoding in ("mono16", "16UC1")  # a thermal camera needs all its bits
        arrived.append(bridge.imgmsg_to_cv2(message, "passthrough" if deep else "rgb8"))

    newest = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
    node.create_subscription(Image, "image", receive, newest)
    while rclpy.ok():
        rclpy.spin_once(node, timeout_sec=0.2)
        yield arrived.pop() if arrived else None


def main() -> None:
    rclpy.init()
    node = Node("hod_edge")
    detector = hod_edge.Detector(node.declare_parameter("model", "detector.hod").value)
    patience = node.declare_parameter("patience", "0.5s").value
    alarm = node.create_publisher(Bool, "~/alarm", 10)
    events = node.create_publisher(String, "~/events", 10)
    watch = hod_edge.Watch(detector, frames(node), patience=patience)
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        for moment in watch:
            if not rclpy.ok():  # nothing can be published after a shutdown
                break
            if moment.verdict:
                alarm.publish(Bool(data=watch.alarm))
            for event in moment.events:
                events.publish(String(data=json.dumps(event)))
    node.destroy_node()
    rclpy.try_shutdown()


if __name__ == "__main__":
    main()

"""A camera on a ROS image topic, raw or compressed. It works beside any driver."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from uuid import uuid4

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CompressedImage, Image

from robo_rl.drivers.ros_transport import NO_LOG_FILE, avoid_shared_memory
from robo_rl.errors import InputError, first_line, refusing
from robo_rl.vision.cameras import FIRST_FRAME, Pixels
from robo_rl.vision.ros_images import from_compressed, from_raw

KINDS = {
    "sensor_msgs/msg/Image": (Image, from_raw),
    "sensor_msgs/msg/CompressedImage": (CompressedImage, from_compressed),
}


class RosCamera:
    """A `Source`. A frame's time is its arrival, as its stamp may be from another clock."""

    latest: tuple[float, Pixels]

    def __init__(self, topic: str, name: str) -> None:
        self.name = name
        self._complaint = ""
        self._closed = threading.Event()
        self._heard = threading.Event()
        with ExitStack() as undo:
            avoid_shared_memory()
            context = rclpy.Context()
            rclpy.init(args=NO_LOG_FILE, context=context, signal_handler_options=SignalHandlerOptions.NO)
            undo.callback(context.try_shutdown)
            node = rclpy.create_node(
                f"robo_rl_camera_{uuid4().hex[:8]}", context=context, start_parameter_services=False
            )
            undo.callback(node.destroy_node)
            self._subscribe(node, topic)
            executor = SingleThreadedExecutor(context=context)
            undo.callback(executor.shutdown)
            executor.add_node(node)
            (thread := threading.Thread(target=self._follow, args=(executor,), name=name, daemon=True)).start()
            undo.callback(thread.join)
            undo.callback(self._closed.set)
            if not self._heard.wait(FIRST_FRAME):
                raise InputError(f"nothing came from {name}, though it has a publisher. Check that the camera runs")
            if not hasattr(self, "latest"):
                raise InputError(f"{name} is of no use: {self._complaint}")
            self._undo = undo.pop_all()

    def _subscribe(self, node: Any, topic: str) -> None:
        with refusing(f"{self.name} is no topic's name", "Write it like ros:/camera/image_raw", (Exception,)):
            topic = node.resolve_topic_name(topic)
        end = time.monotonic() + FIRST_FRAME
        while not (publishers := node.get_publishers_info_by_topic(topic)):
            if time.monotonic() > end:
                raise InputError(f"nothing came from {self.name}. Start it, and check the name and ROS_DOMAIN_ID")
            time.sleep(0.02)
        if (stated := publishers[0].topic_type) not in KINDS:
            raise InputError(f"{self.name} has the type {stated}. Give a topic of {' or '.join(KINDS)}")
        kind, decode = KINDS[stated]
        # A frame is many packets, and best effort drops it if one is lost. So take reliability where it is offered.
        is_reliable = publishers[0].qos_profile.reliability == ReliabilityPolicy.RELIABLE
        qos = QoSProfile(
            depth=1, reliability=ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
        )
        node.create_subscription(kind, topic, lambda message: self._take(decode, message), qos)

    def _take(self, decode: Callable[[Any], Pixels], message: Any) -> None:
        try:
            self.latest = time.monotonic(), decode(message)
        except Exception as error:  # later, its silence trips
            self._complaint = first_line(error)
        self._heard.set()

    def _follow(self, executor: Any) -> None:
        while not self._closed.is_set():
            executor.spin_once(0.05)

    def close(self) -> None:
        self._undo.close()

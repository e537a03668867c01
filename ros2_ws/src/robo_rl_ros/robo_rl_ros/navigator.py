"""Takes a navigating policy's goals, in any frame that /tf joins to the odometry's."""

import math
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from rclpy.qos import DurabilityPolicy, QoSProfile

from robo_rl import Deployment, InputError
from robo_rl.control.model.body import Pose
from robo_rl.control.navigation.frame_tree import FrameTree
from robo_rl.control.navigation.mission import Mission
from robo_rl.drivers.ros import listen
from robo_rl.drivers.ros_sensors import quat_of, vector_of
from robo_rl.quaternions import to_euler

STATIC = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Navigator:
    def __init__(self, node: Any, deployment: Deployment, mission: Mission, odom_frame: str, map_frame: str) -> None:
        self.node = node
        self.deployment = deployment
        self.mission = mission
        self.odom_frame = odom_frame
        self.map_frame = map_frame
        self.frames = FrameTree()
        self._planning = ThreadPoolExecutor(1)  # a search must not delay a stop
        self._newest = deque[Any](maxlen=1)
        self._told = ""
        self._lacks = ""
        self._followed: Pose | None = None  # a goal in the map's frame, where there is no route that would follow it
        self._is_guessing = False  # a goal was taken with the map's frame unknown
        self.subscriptions = list[Any]()
        try:
            from tf2_msgs.msg import TFMessage
        except ImportError:
            self._lacks = ", as tf2_msgs is not installed"
        else:
            self.subscriptions += [
                listen(node, TFMessage, "/tf", 100, self.on_transforms),
                node.create_subscription(TFMessage, "/tf_static", partial(self.on_transforms, static=True), STATIC),
            ]

    def on_transforms(self, message: Any, *, static: bool = False) -> None:
        for each in message.transforms:
            pose = Pose(vector_of(each.transform.translation), quat_of(each.transform.rotation))
            self.frames.put(each.header.frame_id, each.child_frame_id, pose, math.inf if static else time.monotonic())

    def take(self, frame: str, point: Any) -> None:
        """A goal that is refused also ends the one before it."""
        self._followed = None
        try:
            if not np.isfinite(place := vector_of(point)).all():
                raise InputError("it is not finite")
            self._place_map()
            goal = self.frames.pose(frame or self.odom_frame, self.odom_frame, time.monotonic()).then(Pose(place)).pos
        except InputError as error:
            self._pass_on(f"the goal is refused: {error}{self._lacks}. Give one in '{self.odom_frame}', or mend /tf")
        else:
            if frame.lstrip("/") == self.map_frame and not self.mission.router:
                self._followed = Pose(place)
            if self.mission.router and not self.frames.connects(self.map_frame, self.odom_frame):
                self._is_guessing = True
                names = f"'{self.map_frame}' to '{self.odom_frame}'"
                self.node.get_logger().warning(f"no transform joins {names}, so the two are taken as one", once=True)
            self._pass_on(goal)

    def _pass_on(self, goal_or_refusal: Any) -> None:
        self._newest.append(goal_or_refusal)
        self._planning.submit(self._aim)

    def _aim(self) -> None:
        if not self._newest:
            return
        if isinstance(goal := self._newest.pop(), str):
            self.mission.cancel(goal)
            return
        self.mission.renew()
        with suppress(InputError):  # the mission's news has it
            self.deployment.set_command(x=goal[0], y=goal[1])

    def _place_map(self) -> None:
        if self.mission.router and self.frames.connects(self.map_frame, self.odom_frame):
            pose = self.frames.pose(self.map_frame, self.odom_frame, time.monotonic())
            self.mission.place_map(pose.pos[0], pose.pos[1], to_euler(pose.quat)[2])
            if self._is_guessing:
                self._is_guessing = False
                self.mission.cancel("it has stopped, as localization has just placed the map. Give the goal again")

    def follow(self) -> None:
        """Call it often: it moves the map, or a goal on it, as localization does, and logs the news."""
        try:
            self._place_map()
            if self._followed and self.mission.is_under_way:
                goal = self.frames.pose(self.map_frame, self.odom_frame, time.monotonic()).then(self._followed).pos
                self.mission.correct(goal[0], goal[1])
        except InputError as error:
            if self.mission.is_under_way:
                self._pass_on(f"it has stopped, as {error}. Mend the localization, and give the goal again")
        if (news := self.mission.news) != self._told:
            self._told = news
            self.node.get_logger().info(news)

    def close(self) -> None:
        self._planning.shutdown(cancel_futures=True)
        for subscription in self.subscriptions:
            self.node.destroy_subscription(subscription)

"""A policy's command, from topics. Any field can be set by name, and whatever is not taken is said aloud."""

import time
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from geometry_msgs.msg import PointStamped, PoseStamped, Twist, TwistStamped
from rclpy.time import Time
from sensor_msgs.msg import JointState

from robo_rl import Deployment, InputError
from robo_rl.control.model.body import Body
from robo_rl.drivers.ros import listen
from robo_rl.drivers.ros_sensors import quat_of, vector_of
from robo_rl.errors import unknown
from robo_rl.quaternions import to_euler
from robo_rl_ros.navigator import Navigator

TWIST = ("vx", "vy", "vz", "roll_rate", "pitch_rate", "yaw_rate")  # linear, then angular
PLACE = ("x", "y", "z")
ANGLES = ("roll", "pitch", "yaw")
NEGLIGIBLE = 1e-6
QUIET_TIME = 5.0  # s for which a complaint is not logged again
NAMED_DEPTH = 50  # each message may set other fields, so the newest does not stand for the rest


class Steering:
    """`complaint` is the latest thing that was refused, left out or clipped."""

    def __init__(self, node: Any) -> None:
        self.node = node
        self.complaint = ""
        self._said: dict[str, float] = {}
        self.deployment: Deployment | None = None
        self.navigator: Navigator | None = None
        self.cmd_vel: Any = None
        self._frames: list[str] = []
        for kind, topic, depth, take in (
            (PointStamped, "goal", 1, self._on_point),
            (PoseStamped, "goal_pose", 1, self._on_pose),
            (JointState, "~/command", NAMED_DEPTH, self._on_named),
        ):
            node.create_subscription(kind, topic, self._guarded(topic, take), depth)

    def attach(self, deployment: Deployment, stamped: bool, goal_frame: str, map_frame: str) -> None:
        self.deployment = deployment
        self._frames = [goal_frame]
        names = deployment.commands.names
        if "base_pos" not in deployment.policy.inputs and deployment.robot_model:  # as an arm's goal is about its base
            self._frames += [part.name for part in Body(deployment.robot_model).parts[:1]]
        # Only now, and only if it is used: the driver would take this node for the base that it looks for.
        if {*TWIST} & {*names}:
            take = self._guarded("cmd_vel", self._on_twist)
            self.cmd_vel = listen(self.node, TwistStamped if stamped else Twist, "cmd_vel", callback=take)
        if mission := deployment.journey:
            self.navigator = Navigator(self.node, deployment, mission, goal_frame, map_frame)
        ways = {"cmd_vel": TWIST, "goal_pose": PLACE + ANGLES, "~/command": names}
        if taken := [
            f"{self.node.resolve_topic_name(topic)} sets {', '.join(shared)}"
            for topic, fields in ways.items()
            if (shared := [name for name in names if name in fields])
        ]:
            self.node.get_logger().info("; ".join(taken))

    def detach(self) -> None:
        if self.navigator:
            self.navigator.close()
        if self.cmd_vel:
            self.node.destroy_subscription(self.cmd_vel)
        self.deployment = None
        self.navigator = None
        self.cmd_vel = None
        self.complaint = ""

    def warn_of_unheard_twists(self) -> None:
        """Twist and TwistStamped don't connect, and ROS says nothing about it."""
        for source in self.node.get_publishers_info_by_topic(self.cmd_vel.topic_name) if self.cmd_vel else ():
            if (kind := source.topic_type.rpartition("/")[2]) != self.cmd_vel.msg_type.__name__:
                self._complain(f"{source.node_name} steers with {kind}, which is not heard. See enable_stamped_cmd_vel")

    def _complain(self, text: str) -> None:
        """The logger's own throttle would let one complaint hide another."""
        self.complaint = text
        now = time.monotonic()
        self._said = {said: when for said, when in self._said.items() if now - when < QUIET_TIME}
        if text not in self._said:
            self._said[text] = now
            self.node.get_logger().warning(text)

    def _guarded(self, topic: str, take: Any) -> Any:
        def callback(message: Any) -> None:
            try:
                if not self.deployment:
                    raise InputError("the node is not configured. Send it again when it is")
                take(self.deployment, message)
            except InputError as error:
                self._complain(f"a message on {topic} is refused: {error}")

        return callback

    def _on_twist(self, deployment: Deployment, message: Any) -> None:
        if isinstance(message, TwistStamped):
            stamp = Time.from_msg(message.header.stamp).nanoseconds
            limit = deployment.safety.command_timeout
            if stamp and (self.node.get_clock().now().nanoseconds - stamp) / 1e9 > limit:
                raise InputError(f"its stamp is over {limit:g} s old. Check the sender's clock, and use_sim_time")
            message = message.twist
        values = dict(zip(TWIST, [*vector_of(message.linear), *vector_of(message.angular)], strict=True))
        self._set(deployment, self._taken_of(deployment, values, "cmd_vel"))

    def _on_point(self, deployment: Deployment, message: Any) -> None:
        self._aim(deployment, message.header.frame_id, dict(zip(PLACE, vector_of(message.point), strict=True)), "goal")

    def _on_pose(self, deployment: Deployment, message: Any) -> None:
        values = dict(zip(PLACE, vector_of(message.pose.position), strict=True))
        quat = quat_of(message.pose.orientation)
        if 0.5 < (size := np.linalg.norm(quat)) < 2:
            values |= zip(ANGLES, to_euler(quat / size), strict=True)
        elif {*ANGLES} & {*deployment.commands.names}:
            raise InputError("its orientation is no rotation. Give a quaternion of length 1")
        self._aim(deployment, message.header.frame_id, values, "goal_pose")

    def _aim(self, deployment: Deployment, frame: str, values: Mapping[str, float], topic: str) -> None:
        if not (taken := self._taken_of(deployment, values, topic)):
            raise InputError(
                f"the policy takes no goal. Its fields are: {', '.join(deployment.commands.names) or 'none'}"
            )
        if self.navigator:
            self.navigator.take(frame, SimpleNamespace(**values))
        elif frame.lstrip("/") in ("", *self._frames):
            self._set(deployment, taken)
        else:
            raise InputError(f"it is in the frame '{frame}'. Give it in '{self._frames[-1]}'")

    def _on_named(self, deployment: Deployment, message: Any) -> None:
        names = [*message.name]
        if not len(message.position) == len(names) == len({*names}) > 0 or message.velocity or message.effort:
            raise InputError("give each field once in 'name', and its value in 'position', even if it is a speed")
        if strange := [name for name in names if name not in deployment.commands.names]:
            raise unknown("command field", strange[0], deployment.commands.names)
        values = dict(zip(names, message.position, strict=True))
        if self.navigator and (place := {name: values.pop(name) for name in "xy" if name in values}):
            if len(place) == 1:
                raise InputError("a goal needs both x and y. Give them in one message")
            self._set(deployment, values)
            self.navigator.take("", SimpleNamespace(**place, z=0.0))
        else:
            self._set(deployment, values)

    def _taken_of(self, deployment: Deployment, values: Mapping[str, float], topic: str) -> dict[str, float]:
        """A standard message has more parts than most policies have fields. Those are best left at zero."""
        names = deployment.commands.names
        if left := [name for name, value in values.items() if name not in names and not abs(value) < NEGLIGIBLE]:
            self._complain(f"the policy takes no {', '.join(left)}, so that part of {topic} is left out")
        return {name: value for name, value in values.items() if name in names}

    def _set(self, deployment: Deployment, values: Mapping[str, float]) -> None:
        if values:
            deployment.set_command(**{name: float(value) for name, value in values.items()})
        commands = deployment.commands
        for name, low, high in zip(commands.names, commands.low, commands.high, strict=True):
            if name in values and not low - NEGLIGIBLE <= values[name] <= high + NEGLIGIBLE:
                self._complain(f"command '{name}' is clipped to the policy's range, {low:.3g} to {high:.3g}")

"""Publishes what RViz needs to show a robot: `joint_states`, `robot_description` and `/tf`."""

from collections.abc import Mapping
from typing import Any

from geometry_msgs.msg import TransformStamped
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from robo_rl.control.model.body import Body, Pose
from robo_rl.control.model.urdf import urdf_of
from robo_rl.drivers.driver import Array
from robo_rl.drivers.ros import LATCHED


def set_vector(message: Any, values: Array) -> None:
    message.x, message.y, message.z = values.tolist()


def set_quat(message: Any, quat: Array) -> None:
    message.w, message.x, message.y, message.z = quat.tolist()


class ModelPublisher:
    def __init__(self, node: Any, name: str, robot_model: str, actuation: Mapping[str, Any], joints: list[str]) -> None:
        """`joints` is the order of the arrays that are published: the driven ones, then any passive ones."""
        self.node = node
        self.joints = joints
        self.body = Body(robot_model or "<mujoco/>")
        self.root = self.body.parts[0].name if self.body.parts else "base_link"
        self.publishers = {"joints": node.create_publisher(JointState, "joint_states", 1)}
        if not self.body.parts:
            return
        self.publishers["description"] = node.create_publisher(String, "robot_description", LATCHED)
        self.publishers["description"].publish(String(data=urdf_of(self.body, name, actuation)))
        try:
            from tf2_msgs.msg import TFMessage
        except ImportError:
            node.get_logger().warning("tf2_msgs is not installed, so there is no /tf, and RViz cannot show the robot")
        else:
            self.publishers["tf"] = node.create_publisher(TFMessage, "/tf", 10)

    def publish_joints(self, stamp: Any, pos: Array, vel: Array, torque: Array | None) -> None:
        message = JointState(name=self.joints, position=pos.tolist(), velocity=vel.tolist())
        message.header.stamp = stamp
        if torque is not None:
            message.effort = torque.tolist() + [0.0] * (len(pos) - len(torque))  # a passive joint has none
        self.publishers["joints"].publish(message)

    def publish_frames(self, stamp: Any, pos: Array, base: Pose | None = None) -> None:
        """`base` is the root link's pose in `odom`, where that is known."""
        if not (publisher := self.publishers.get("tf")):
            return
        positions = dict(zip(self.joints, pos.tolist(), strict=True))
        message = publisher.msg_type()
        frames = [(p.parent, p.name, p.moved(positions.get(p.joint or "", 0.0))) for p in self.body.parts if p.parent]
        for parent, child, pose in frames + ([("odom", self.root, base)] if base else []):
            frame = TransformStamped(child_frame_id=child)
            frame.header.stamp = stamp
            frame.header.frame_id = parent
            set_vector(frame.transform.translation, pose.pos)
            set_quat(frame.transform.rotation, pose.quat)
            message.transforms.append(frame)
        publisher.publish(message)

    def close(self) -> None:
        for publisher in self.publishers.values():
            self.node.destroy_publisher(publisher)

"""ROS sensor messages, turned into a `Reading`. Each class takes one topic; none imports ROS."""

import cmath
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from robo_rl.drivers.driver import Array, Reading
from robo_rl.errors import InputError
from robo_rl.maps.outline import Lidar
from robo_rl.maps.scan_memory import ScanMemory
from robo_rl.maps.scans import Sweep, resampled
from robo_rl.policy.metadata import PASSIVE
from robo_rl.quaternions import from_euler, inverse, product, rotated, to_euler

OVERCHARGED = 1.2  # the most that a share of charge may read


def vector_of(message: Any) -> Array:
    return np.array([message.x, message.y, message.z])


def quat_of(message: Any) -> Array:
    """ROS keeps w last, and we keep it first."""
    return np.array([message.w, message.x, message.y, message.z])


class Sensor:
    kind: str  # the message's type
    fills: Sequence[str]
    depth = 1  # messages to queue
    interval = 0.0  # s between them, if that is long
    complaint = ""  # about the last message

    def take(self, message: Any, reading: Reading, now: float) -> float:
        """Returns since when all that it fills is known; 0 if some is not."""
        raise NotImplementedError


class Joints(Sensor):
    """Names are matched in every message: neither their order nor a full set is promised."""

    kind = "sensor_msgs/JointState"
    fills = ("joint_pos", "joint_vel", "joint_torque", *PASSIVE)
    depth = 8

    def __init__(self, joints: Sequence[str], passive: Sequence[str] = ()) -> None:
        self.driven = len(joints)
        joints = [*joints, *passive]
        self.places = {name: index for index, name in enumerate(joints)}
        self.heard = [0.0] * len(joints)
        self._earlier = [(0.0, 0.0)] * len(joints)  # a time and a position, to take a missing velocity from

    def take(self, message: Any, reading: Reading, now: float) -> float:
        names = message.name
        absent = [math.nan] * len(message.name)
        speeds, torques = (each if len(each) == len(names) else absent for each in (message.velocity, message.effort))
        if len(message.position) == len(names) == len({*names}):
            for name, pos, vel, torque in zip(names, message.position, speeds, torques, strict=True):
                if (index := self.places.get(name)) is not None:
                    positions = reading.joint_pos
                    velocities = reading.joint_vel
                    place = index
                    if index < self.driven:
                        reading.joint_torque[index] = 0.0 if math.isnan(torque) else torque  # ros2_control's "none"
                    else:
                        positions = reading.passive_pos
                        velocities = reading.passive_vel
                        place = index - self.driven
                    positions[place] = pos
                    self.heard[index] = now
                    if not math.isnan(vel):
                        velocities[place] = vel
                    elif now - (earlier := self._earlier[index])[0] > 0.008:
                        velocities[place] = (pos - earlier[1]) / (now - earlier[0]) if earlier[0] else 0.0
                        self._earlier[index] = now, pos
        if not (oldest := min(self.heard)):
            self.complaint = f"It gives no position of joint '{[*self.places][self.heard.index(oldest)]}'"
        return oldest


class Imu(Sensor):
    kind = "sensor_msgs/Imu"
    fills = ("base_quat", "base_ang_vel")

    def __init__(self, mounting: Sequence[float], gyro_frame: str) -> None:
        if len(mounting) != 3:
            raise InputError("setting 'imu_rpy' must be three numbers: roll, pitch and yaw")
        self.mounting = from_euler(*mounting) if any(mounting) else None
        self.in_world = gyro_frame == "world"

    def take(self, message: Any, reading: Reading, now: float) -> float:
        if -1 in (message.orientation_covariance[0], message.angular_velocity_covariance[0]):
            self.complaint = "It marks its orientation or angular velocity as absent. Run a filter that adds them"
            return 0.0
        quat = quat_of(message.orientation)
        gyro = vector_of(message.angular_velocity)
        if self.in_world:
            gyro = rotated(inverse(quat), gyro)
        if self.mounting is not None:
            quat = product(quat, inverse(self.mounting))
            gyro = rotated(self.mounting, gyro)
        reading.base_quat[:] = quat
        reading.base_ang_vel[:] = gyro
        return now


class Odometry(Sensor):
    """Its pose is in the world frame, and its twist in the body frame."""

    kind = "nav_msgs/Odometry"
    interval = 0.05

    def __init__(self, with_attitude: bool) -> None:
        self.fills = ("base_pos", "base_lin_vel", *Imu.fills * with_attitude)
        self.place = complex(math.nan)  # x + iy
        self.heading = 0.0

    def take(self, message: Any, reading: Reading, now: float) -> float:
        pose = message.pose.pose
        twist = message.twist.twist
        if "base_quat" in self.fills:
            reading.base_quat[:] = quat_of(pose.orientation)
            reading.base_ang_vel[:] = vector_of(twist.angular)
        reading.base_pos[:] = vector_of(pose.position)
        reading.base_lin_vel[:] = rotated(quat_of(pose.orientation), vector_of(twist.linear))
        self.place = complex(pose.position.x, pose.position.y)
        self.heading = to_euler(quat_of(pose.orientation))[2]
        return now


class ObjectPose(Sensor):
    """An object's pose in the base frame, as a tracker or a camera's node gives it."""

    kind = "geometry_msgs/PoseStamped"
    interval = 0.2

    def __init__(self, name: str, base_frames: Sequence[str]) -> None:
        self.fills = (f"{name}_pos", f"{name}_quat")
        self.base_frames = base_frames

    def take(self, message: Any, reading: Reading, now: float) -> float:
        if (frame := message.header.frame_id.lstrip("/")) not in ("", *self.base_frames):
            self.complaint = f"It is in the frame '{frame}'. Give it in '{self.base_frames[0]}', or see --base-frame"
            return 0.0
        pose = vector_of(message.pose.position), quat_of(message.pose.orientation)
        for name, values in zip(self.fills, pose, strict=True):
            if name in reading.objects:
                reading.objects[name][:] = values
        return now


class Battery(Sensor):
    """Its `percentage` should be a share, but a TurtleBot3's runs to 100. One over 1 shows that for good.

    Publishers leave fields at their defaults, so `present` tells nothing, and nor does 0 until a charge has been seen.
    """

    kind = "sensor_msgs/BatteryState"
    fills = ("battery",)
    full = 1.0
    has_gauge = False

    def take(self, message: Any, reading: Reading, now: float) -> float:
        self.full = 100.0 if message.percentage > OVERCHARGED else self.full
        self.has_gauge |= bool(message.percentage > 0)
        is_known = self.has_gauge and message.percentage >= 0
        reading.battery = min(message.percentage / self.full, 1.0) if is_known else math.nan
        return now


class Scan(Sensor):
    """Resampled by angle, as lidars vary their count of beams from scan to scan."""

    kind = "sensor_msgs/LaserScan"
    fills = ("scan",)
    interval = 0.25

    def __init__(
        self,
        layout: Any,
        size: int,
        yaw: float | None = None,
        upside_down: bool | None = None,
        blank: str | None = None,
        odometry: Odometry | None = None,
    ) -> None:
        """`yaw` and `upside_down` say how the lidar is mounted, if not as the `layout` has it."""
        self.lidar = lidar = Lidar.stated(layout, size)
        self.avoids = "outline" in layout
        self.odometry = odometry
        self.blank_is_clear = blank == "clear" if blank else None if self.avoids else True
        self.yaw = lidar.yaw if yaw is None else yaw
        upside_down = lidar.upside_down if upside_down is None else upside_down
        self.angles = (np.array(lidar.angles) - self.yaw) * (-1 if upside_down else 1)
        self.memory = ScanMemory(lidar.max_range, upside_down)

    def _recall(self, sweep: Sweep) -> Sweep:
        if not (base := self.odometry):
            return sweep
        place = base.place + complex(*self.lidar.pos[:2]) * cmath.exp(1j * base.heading)
        return self.memory.recall(sweep, place, base.heading + self.yaw)

    def take(self, message: Any, reading: Reading, now: float) -> float:
        sweep = Sweep(*(getattr(message, name) for name in Sweep._fields))
        if self.blank_is_clear is None and sweep.says_when_clear:
            self.blank_is_clear = False  # for good: in a small room no scan would show it
        try:
            reading.scan[:] = resampled(
                sweep, self.angles, self.lidar.max_range, self.avoids, self.blank_is_clear, self._recall
            )
        except InputError as error:
            self.complaint = str(error)
            reading.fault = f"the lidar is of no use. {error}"
            return 0.0
        self.complaint = reading.fault = ""
        return now

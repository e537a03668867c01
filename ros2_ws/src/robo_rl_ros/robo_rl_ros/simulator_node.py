"""A policy's robot in MuJoCo, in real time, behind the topics and forward controllers of a ros2_control stack."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import rclpy
from geometry_msgs.msg import PoseStamped, TwistStamped
from nav_msgs.msg import Odometry
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Imu, LaserScan
from std_msgs.msg import Float64MultiArray
from std_srvs.srv import Trigger

from robo_rl import InputError, load_policy
from robo_rl.control.fit import PolicySpec
from robo_rl.control.model.body import Pose
from robo_rl.control.realtime import ManualGC, Rate, raise_priority
from robo_rl.drivers.driver import Wanted
from robo_rl.drivers.ros import listen, waiting
from robo_rl.emulators.emulate import PRIORITY
from robo_rl.emulators.falls import knock_over, set_for
from robo_rl.emulators.plant import Plant
from robo_rl.emulators.surroundings import simulated_scene
from robo_rl.policy.runtime import Policy
from robo_rl.quaternions import inverse, rotated
from robo_rl.robots.formats.mjcf_writer import self_contained
from robo_rl_ros.model_publisher import ModelPublisher, set_quat, set_vector
from robo_rl_ros.running import run

PERIOD = 0.004  # s
SLOW_EVERY = 10  # ticks, for odometry, frames and services
OBJECTS_EVERY = 5  # ticks
BEAMS = 360
SCAN_EVERY = 25  # ticks


def _wanted(policy: Policy) -> Wanted:
    metadata = policy.metadata
    inputs = {name: math.prod(shape) for name, shape in policy.inputs.items()}
    return PolicySpec.of(metadata, inputs, [*policy.outputs]).wanted(
        metadata.robot_model, metadata.scene, metadata.skill
    )


class SimulatorNode(Node):
    def __init__(self) -> None:
        super().__init__("robo_rl_simulator")
        names = ("policy", "robot", "prefix", "map")
        policy, given, prefix, chart = (self.declare_parameter(name, "").value for name in names)
        if not (policy or given):
            raise InputError("there is nothing to simulate. Set the parameter 'policy' or 'robot'")
        wanted = _wanted(load_policy(policy)) if policy else Wanted([], "pd", {}, [], {}, "")
        scene, notes = simulated_scene(wanted, given, chart)
        robot = scene.robot
        if robot.rotors:
            raise InputError("no topic carries rotor thrusts. Simulate a multirotor with driver:=sim")
        rolls = "base_twist" in wanted.outputs
        for note in notes:
            self.get_logger().info(note)
        angles = tuple(np.linspace(0, math.tau, BEAMS, endpoint=False).tolist())
        self.plant = Plant(replace(scene, lidar=scene.lidar and replace(scene.lidar, angles=angles)))
        set_for(self.plant, wanted)
        if robot.floating and robot.feet:
            self.create_service(Trigger, "~/knock_over", self._knock_over)
        joints = robot.driven_names
        self.model = ModelPublisher(
            self, robot.name, self_contained(robot.spec), robot.actuation(), [*joints, *robot.passive_names]
        )
        self.published = np.array([*robot.driven, *robot.passive], int)
        command = self.plant.command
        self.servo_gains = robot.kp[robot.driven], robot.kd[robot.driven]
        fields = {"position": command.joint_target, "velocity": command.joint_vel_target, "kp": command.kp}
        fields |= {"kd": command.kd, "effort": command.joint_torque}
        self.spinner = SingleThreadedExecutor()
        self.inlets = {}
        self.spinner.add_node(self)
        self.listener = rclpy.create_node("robo_rl_motors", namespace=self.get_namespace(), use_global_arguments=False)
        self.cmd_vel = listen(self.listener, TwistStamped, f"{prefix}cmd_vel") if rolls else None
        self.scan = self.create_publisher(LaserScan, "scan", qos_profile_sensor_data) if scene.lidar else None
        for what, values in ({} if rolls else fields).items():
            name = f"{prefix}forward_{what}_controller"
            controller = rclpy.create_node(name, namespace=self.get_namespace(), use_global_arguments=False)
            controller.declare_parameter("joints", joints)
            self.spinner.add_node(controller)
            self.inlets[what] = listen(self.listener, Float64MultiArray, f"{name}/commands"), values
        self.clock_out = self.create_publisher(Clock, "/clock", 1)
        self.imu = self.create_publisher(Imu, "imu", 1)
        self.odom = self.create_publisher(Odometry, "odom", 1)
        self.objects = {each.name: self.create_publisher(PoseStamped, f"{each.name}_pose", 1) for each in scene.objects}
        self.commanded: set[str] = set()
        self.waited = 0.0  # s before the first command, in which the robot stays as it was set down
        self.collector = ManualGC()
        self.pace = Rate(PERIOD)
        self.turns = 0
        raise_priority(PRIORITY, None, core=min)

    def _knock_over(self, request: Any, response: Any) -> Any:
        knock_over(self.plant)
        response.success = True
        return response

    def turn(self) -> None:
        self.pace.wait()
        self._take_commands()
        if self.commanded:
            self.plant.catch_up()
        else:
            self.waited = self.pace.tick * PERIOD
        plant = self.plant
        stamp = Time(seconds=self.waited + self.plant.data.time).to_msg()
        self.model.publish_joints(
            stamp, plant.positions[self.published], plant.velocities[self.published], plant.joint_torque
        )
        if base := plant.base:
            imu = Imu()
            imu.header.stamp = stamp
            imu.header.frame_id = self.model.root
            set_quat(imu.orientation, base["base_quat"])
            set_vector(imu.angular_velocity, base["base_ang_vel"])
            set_vector(imu.linear_acceleration, plant.acceleration)
            self.imu.publish(imu)
        self.turns += 1
        if self.turns % 2 == 0:
            self.clock_out.publish(Clock(clock=stamp))
        if self.objects and self.turns % OBJECTS_EVERY == 2:
            self._publish_objects(stamp)
        if self.turns % SCAN_EVERY == 3:
            self._publish_scan(stamp)
        if self.turns % SLOW_EVERY == 1:
            self._publish_pose(stamp)
        elif self.turns % SLOW_EVERY == 5:
            self.spinner.spin_once(0)
            self.collector.tidy(self.pace.deadline)

    def _take_commands(self) -> None:
        for message in waiting(self.cmd_vel) if self.cmd_vel else ():
            if np.isfinite(twist := np.array([message.twist.linear.x, message.twist.angular.z])).all():
                self.plant.drive(twist)
                self.commanded.add("twist")
        for what, (subscription, values) in self.inlets.items():
            for message in waiting(subscription):
                if len(message.data) == len(values) and np.isfinite(message.data).all():
                    values[:] = message.data
                    self.commanded.add(what)
        if "kd" not in self.commanded and self.commanded & {"position", "velocity"}:  # then the joints are servos
            self.plant.command.kd[:] = self.servo_gains[1]
        if "kp" not in self.commanded and "position" in self.commanded:
            self.plant.command.kp[:] = self.servo_gains[0]

    def _publish_scan(self, stamp: object) -> None:
        if self.scan and (lidar := self.plant.lidar):
            ranges = self.plant.scan()
            step = math.tau / BEAMS
            scan = LaserScan(angle_max=math.tau - step, angle_increment=step, range_max=lidar.max_range)
            scan.header.stamp = stamp
            scan.header.frame_id = self.model.root
            scan.ranges = np.where(ranges < lidar.max_range, ranges, math.inf).tolist()
            self.scan.publish(scan)

    def _publish_objects(self, stamp: object) -> None:
        poses = self.plant.object_poses()
        for name, publisher in self.objects.items():
            message = PoseStamped()
            message.header.stamp = stamp  # with no frame, which stands for the base's
            set_vector(message.pose.position, poses[f"{name}_pos"])
            set_quat(message.pose.orientation, poses[f"{name}_quat"])
            publisher.publish(message)

    def _publish_pose(self, stamp: object) -> None:
        base = self.plant.base
        pose = Pose(base["base_pos"], base["base_quat"]) if base else Pose()
        self.model.publish_frames(stamp, self.plant.positions[self.published], pose)
        if base:
            odom = Odometry(child_frame_id=self.model.root)
            odom.header.stamp = stamp
            odom.header.frame_id = "odom"
            set_vector(odom.pose.pose.position, pose.pos)
            set_quat(odom.pose.pose.orientation, pose.quat)
            set_vector(odom.twist.twist.linear, rotated(inverse(pose.quat), base["base_lin_vel"]))
            set_vector(odom.twist.twist.angular, base["base_ang_vel"])
            self.odom.publish(odom)

    def close(self, signals: object) -> None:
        self.collector.close()


def main() -> int:
    return run(SimulatorNode)

"""Gazebo's robots behind the topics of a TurtleBot3, in real time, each with a policy node that is sent to goals."""

import math
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from geometry_msgs.msg import PoseStamped, TwistStamped
from nav_msgs.msg import Odometry
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import LaserScan
from std_srvs.srv import Trigger

from processes import started
from robo_rl import load_policy
from robo_rl.maps.outline import Lidar
from robo_rl.maps.rooms import Builder
from robo_rl.maps.solids import distances
from robo_rl.physics.gazebo.server import Server
from robo_rl.physics.gazebo.world import STEP, Berth
from robo_rl.robots.analysis.wheels import require_wheels, rolling
from robo_rl.robots.load import robot_from_text

PACKAGE = Path(__file__).parents[2] / "ros2_ws" / "src" / "robo_rl_ros"
NODE = f"import sys; sys.path.insert(0, {str(PACKAGE)!r}); from robo_rl_ros.policy_node import main; sys.exit(main())"
PERIOD, SCAN_HZ, DRIFT = 0.05, 5, 0.02  # s, Hz and m
PATIENCE, SPARE_SECONDS, TOUCHING = 3.0, 15.0, 0.002  # as in `check`


def heading(w, z):
    return complex(w, z) ** 2 / (w * w + z * z)


class Trip:
    """One robot, which is sent to each of its room's stops in turn. Places are x + iy."""

    def __init__(self, peer, name, room, outline, top_speed, localized):
        self.localized, self.sent = localized, None
        self.room, self.outline, self.top_speed, node = room, outline, top_speed, peer.node
        self.twists = peer.collect(TwistStamped, f"{name}/cmd_vel", 1)
        self.odom = node.create_publisher(Odometry, f"{name}/odom", 1)
        self.scan = node.create_publisher(LaserScan, f"{name}/scan", qos_profile_sensor_data)
        self.goal = node.create_publisher(PoseStamped, f"{name}/goal_pose", 1)
        self.arm, self.reset = (node.create_client(Trigger, f"{name}/robo_rl_policy/{to}") for to in ("arm", "reset"))
        self.arming, self.scanned, self.since, self.outcomes = None, 0.0, None, []

    @property
    def twist(self):
        return (self.twists[-1].twist.linear.x, self.twists[-1].twist.angular.z) if self.twists else (0.0, 0.0)

    @property
    def is_over(self):
        return len(self.outcomes) == len(self.room.stops) - 1

    def publish(self, report):
        odometry = Odometry()
        pose, twist = odometry.pose.pose, odometry.twist.twist
        pose.position.x, pose.position.y, pose.orientation.w, pose.orientation.z = report.odometry[:4]
        twist.linear.x, twist.angular.z = report.odometry[4:]
        self.odom.publish(odometry)
        if report.scanned > self.scanned:
            self.scanned = report.scanned
            self.scan.publish(LaserScan(**report.sweep._replace(ranges=report.sweep.ranges.tolist())._asdict()))

    def is_armed(self):
        if self.arming and self.arming.done() and self.arming.result().success:
            return True
        if self.arm.service_is_ready() and (not self.arming or self.arming.done()):
            if self.arming:  # the nodes, as they start, may starve Gazebo for long enough to trip one
                self.reset.call_async(Trigger.Request())
            self.arming = self.arm.call_async(Trigger.Request())
        return False

    def judge(self, report, now):
        """A goal is sent in the odometry's frame as that then lies. If `localized`, it is sent anew as that drifts.

        Reaching it is judged on the true pose.
        """
        place, ahead, stop = complex(*report.pos[:2]), heading(*report.quat[::3]), len(self.outcomes) + 1
        goal = complex(*self.room.stops[stop])
        sent = (believed := complex(*report.odometry[:2])) + (goal - place) / ahead * heading(*report.odometry[2:4])
        if self.since is None or (self.localized and abs(sent - self.sent) > DRIFT):
            message, self.sent = PoseStamped(), sent
            message.header.frame_id, message.pose.position.x, message.pose.position.y = "odom", sent.real, sent.imag
            self.goal.publish(message)
        if self.since is None:
            self.since, self.way = now, self.room.costs[stop].flat[self.room.floor.index(report.pos[:2])]
        centres, radius = self.outline.discs()
        discs = place + centres @ [1, 1j] * ahead
        touched = distances(self.room.solids, np.c_[discs.real, discs.imag]).min() - radius < TOUCHING
        is_late = now - self.since > PATIENCE * self.way / self.top_speed + SPARE_SECONDS
        has_stopped = abs(self.sent - believed) < 0.8 * self.outline.tolerance and self.twist == (0, 0)
        endings = {"collided": touched, "late": is_late, "reached": abs(goal - place) < self.outline.tolerance}
        if ending := next((name for name, is_so in (endings | {"drifted": has_stopped}).items() if is_so), None):
            self.outcomes.append((ending, now - self.since, abs(goal - place)))
            self.since = None


def drive(peer, policy, rng, robots, goals, options, localized):
    """Returns each goal's ending, seconds and last true distance; and the simulated seconds in each real one."""
    loaded = load_policy(policy)
    robot = rolling(robot_from_text(loaded.metadata.robot_model, "the policy's robot"))
    lidar, top_speed = (
        Lidar.stated(loaded.metadata.sensors["scan"], *loaded.inputs["scan"]),
        require_wheels(robot).top_speed,
    )
    rooms = [Builder(lidar.outline, top_speed).room(rng, goals + 1) for _ in range(robots)]
    turns = [np.array([math.cos(half), 0, 0, math.sin(half)]) for half in rng.uniform(0, math.pi, robots)]
    berths = [
        Berth(room.solids, np.r_[room.stops[0], lidar.outline.base_height], turn, np.ones(len(robot.links)))
        for room, turn in zip(rooms, turns, strict=True)
    ]
    with ExitStack() as stack:
        stack.callback((server := Server(robot, lidar, berths, SCAN_HZ)).close)
        server.run(round(1 / SCAN_HZ / STEP), {})
        trips = [
            Trip(peer, f"/robot_{index}", room, lidar.outline, top_speed, localized) for index, room in enumerate(rooms)
        ]
        for index in range(robots):
            settings = [f"policy:={policy}", "driver:=ros", "autostart:=true", "patience:=60.0"]
            words = [word for each in [*settings, f"options:=discovery=20 {options}"] for word in ("-p", each)]
            program = [sys.executable, "-c", NODE, "--ros-args", "-r", f"__ns:=/robot_{index}"]
            stack.enter_context(started(*words, program=program, stdout=None, stderr=None))
        give_up, began, ticks, due = time.monotonic() + 120, None, 0, 0.0
        while not all(trip.is_over for trip in trips):
            time.sleep(max((due := max(due + PERIOD, time.monotonic() - PERIOD)) - time.monotonic(), 0))
            twists = {index: trip.twist for index, trip in enumerate(trips) if not trip.is_over}
            for index, report in server.run(round(PERIOD / STEP), twists, {*range(robots)} - {*twists}, False).items():
                trips[index].publish(report)
                if began:
                    trips[index].judge(report, ticks * PERIOD)
            if began:
                ticks += 1
            elif all([trip.is_armed() for trip in trips]):  # noqa: C419
                began = time.monotonic()
            else:
                assert time.monotonic() < give_up, "a policy node was never armed"
        return [outcome for trip in trips for outcome in trip.outcomes], ticks * PERIOD / (time.monotonic() - began)

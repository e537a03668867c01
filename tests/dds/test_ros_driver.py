"""The `ros` driver against real publishers, subscribers and parameter services."""

import math

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped, Quaternion, Twist, TwistStamped, Vector3
from nav_msgs.msg import Odometry
from sensor_msgs.msg import BatteryState, Imu, JointState, LaserScan
from std_msgs.msg import Float64MultiArray, String

import robo_rl
from made_up import ABC, abc_policy, bowl_policy, cart_pole_policy, linear_policy, passed
from processes import QUICK, eventually
from robo_rl.drivers import Reading, ros_sensors
from robo_rl.drivers.ros import LATCHED
from robo_rl.quaternions import inverse, rotated

HALF = math.sqrt(0.5)
PATIENT = {"safety": QUICK, "discovery": 10}


def taken(sensor, message, joints=0, beams=0):
    reading = Reading(*(np.zeros(size) for size in (joints, joints, joints, 4, 3, 3, 3, beams, 0, 1, 3)))
    return reading if sensor.take(message, reading, 5.0) else None


def test_p13_a_scalar_last_quaternion_is_turned_at_the_boundary():
    reading = taken(ros_sensors.Imu([0, 0, 0], "body"), Imu(orientation=Quaternion(x=HALF, y=0.0, z=0.0, w=HALF)))
    assert rotated(inverse(reading.base_quat), np.array([0, 0, -1.0])) == pytest.approx([0, -1, 0], abs=1e-3)
    assert taken(ros_sensors.Imu([0, 0, 0], "body"), Imu(orientation_covariance=[-1.0] * 9)) is None


def test_p14_the_gyro_reaches_the_policy_in_the_body_frame():
    facing_left = Quaternion(z=HALF, w=HALF)
    for frame, rate in (("body", Vector3(x=1.0)), ("world", Vector3(y=1.0))):
        reading = taken(ros_sensors.Imu([0, 0, 0], frame), Imu(orientation=facing_left, angular_velocity=rate))
        assert reading.base_ang_vel == pytest.approx([1, 0, 0])
    askew = taken(
        ros_sensors.Imu([0, 0, math.pi / 2], "body"), Imu(orientation=facing_left, angular_velocity=Vector3(x=1.0))
    )
    assert (*askew.base_quat, *askew.base_ang_vel) == pytest.approx([1, 0, 0, 0, 0, 1, 0])
    odometry = Odometry()
    odometry.pose.pose.orientation, odometry.twist.twist.linear.x = facing_left, 2.0
    assert taken(ros_sensors.Odometry(True), odometry).base_lin_vel == pytest.approx([0, 2, 0])


def test_a_scan_is_resampled_by_angle_and_its_special_values_are_read():
    sensor = ros_sensors.Scan({"angles": [0, 1.5, -1.5, 3.1, -0.1, 0.8, 2.3], "max_range": 3}, 7)
    ranges = [1.0, math.nan, 2.0, -math.inf, 0.0, 9.0, 50.0, 9.0]
    scan = LaserScan(angle_increment=math.pi / 4, range_min=0.1, range_max=100.0, ranges=ranges)
    assert taken(sensor, scan, beams=7).scan == pytest.approx([1, 2, 3, 3, 1, 3, 0.1])
    scan.angle_increment = 0.1
    assert taken(sensor, scan, beams=7) is None


def test_joint_states_may_come_in_parts_and_without_velocities():
    sensor, reading = ros_sensors.Joints(["a", "b"]), Reading(*np.zeros((11, 2)))
    assert not sensor.take(JointState(name=["x", "b"], position=[9.0, 1.0]), reading, 1.0)
    assert "joint 'a'" in sensor.complaint
    assert sensor.take(JointState(name=["a"], position=[0.5], velocity=[2.0], effort=[math.nan]), reading, 1.1) == 1.0
    sensor.take(JointState(name=["b"], position=[1.1], velocity=[math.nan]), reading, 1.2)
    assert (*reading.joint_pos, *reading.joint_vel, *reading.joint_torque) == pytest.approx([0.5, 1.1, 2, 0.5, 0, 0])


def test_a_battery_is_read_as_a_share_or_in_percent():
    for given, read in ([0.5, 1.05, math.nan], [0.5, 1, math.nan]), ([50.0, 0.5], [0.5, 0.005]):
        gauge = ros_sensors.Battery()
        found = [taken(gauge, BatteryState(percentage=value, present=True)).battery for value in given]
        assert found == pytest.approx(read, nan_ok=True)


@pytest.mark.parametrize("present", [False, True])
def test_a_charge_of_zero_counts_only_from_a_battery_that_has_shown_one(present):
    gauge = ros_sensors.Battery()
    states = [BatteryState(voltage=12.0, percentage=value, present=present) for value in (0.0, 0.05, 0.0, -1.0)]
    found = [taken(gauge, state).battery for state in states]
    assert found == pytest.approx([math.nan, 0.05, 0, math.nan], nan_ok=True)


def test_a_flat_battery_ends_the_run_and_the_driver_leaves_no_log(peer, tmp_path, monkeypatch):
    policy = passed(linear_policy(tmp_path / "base.onnx", {"base_pos": 3}, {"base_twist": [0.1, 0]}))
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path / "logs"))
    peer.collect(Twist, "cmd_vel", 10), peer.repeat("odom", Odometry())
    peer.repeat("battery_state", battery := BatteryState(percentage=80.0, present=True))
    with robo_rl.Deployment(policy, "ros", **PATIENT) as deployment:
        run(deployment)
        battery.percentage = 15.0
        assert deployment.wait_for("safe", 20) and "battery is down to 15%" in deployment.status.cause
    assert not (tmp_path / "logs").exists()


def controller(peer, what, joints):
    peer.add_node(f"forward_{what}_controller").declare_parameter("joints", joints)
    return peer.collect(Float64MultiArray, f"forward_{what}_controller/commands")


def run(deployment):
    deployment.arm()
    deployment.wait_for("hold")
    deployment.start()


def becomes(messages, values):
    return eventually(lambda: messages and [*messages[-1].data] == pytest.approx(values, abs=1e-5))


def test_p15_silence_is_named_and_p12_each_controller_gets_its_own_order(peer, tmp_path):
    policy, orders = passed(abc_policy(tmp_path / "abc.onnx")), {"position": "cab", "kp": "bca", "kd": "abc"}
    sent = {what: controller(peer, what, [*order]) for what, order in orders.items()}
    with pytest.raises(robo_rl.InputError, match=r"/joint_states\. It has 0 publishers"):
        robo_rl.Deployment(policy, "ros")
    timer = peer.repeat("joint_states", state := JointState(name=["b", "c"], position=[0.0] * 2))  # best effort
    with pytest.raises(robo_rl.InputError, match="no position of joint 'a'"):
        robo_rl.Deployment(policy, "ros", **PATIENT)
    assert not any(sent.values())
    state.name, state.position = ["b", "extra", "c", "a"], [0.0] * 4
    with robo_rl.Deployment(policy, "ros", safe="damp", **PATIENT) as deployment:
        run(deployment)
        assert becomes(sent["position"], [0.3, 0.1, 0.2]) and becomes(sent["kp"], [20, 30, 10])
        timer.cancel()
        assert deployment.wait_for("safe", 20) and "/joint_states" in deployment.status.cause
        assert becomes(sent["kp"], [0, 0, 0]) and becomes(sent["kd"], [1, 2, 3])


def test_efforts_are_clamped_and_the_robots_description_must_fit(peer, tmp_path):
    efforts = controller(peer, "effort", [*"cab"])
    peer.repeat("joint_states", JointState(name=[*"abc"], position=[0.0] * 3, velocity=[1.0] * 3), 10)  # reliable
    limit = '<joint name="{}" type="revolute"><limit lower="-2" upper="2" effort="40" velocity="10"/></joint>'
    description = peer.node.create_publisher(String, "robot_description", LATCHED)
    description.publish(String(data=f"<robot>{''.join(map(limit.format, 'abc'))}</robot>"))
    with pytest.raises(robo_rl.InputError, match="torque limit of 'c' is 90"):
        robo_rl.Deployment(
            abc_policy(tmp_path / "strong.onnx", torque_limits=[50, 50, 90]), "ros", send="effort", **PATIENT
        )
    with robo_rl.Deployment(
        passed(abc_policy(tmp_path / "abc.onnx", [1, 0, 9])), "ros", send="effort", **PATIENT
    ) as deployment:
        run(deployment)
        assert becomes(efforts, [40, 9, -2])


def test_a_torque_goes_out_as_an_effort_from_a_passive_joint_and_ends_at_a_stop(peer, tmp_path):
    efforts = controller(peer, "effort", ["cart"])
    peer.repeat("joint_states", JointState(name=["pole", "cart"], position=[0.1, 0.0], velocity=[0.0] * 2))
    with robo_rl.Deployment(passed(cart_pole_policy(tmp_path / "cart.onnx")), "ros", **PATIENT) as deployment:
        try:
            run(deployment)
            assert becomes(efforts, [4])
        finally:
            deployment.stop()
        assert becomes(efforts, [0])


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        ({"joint_vel_target": [2, 0, -1]}, [1, -2, -6]),
        ({"joint_torque": [2, 0, -1]}, [2, 0, -1]),
        ({"joint_target": [0.1, 0.2, 0.3], "joint_vel_target": [2, 0, -1]}, [1, 0, 0]),
        ({"joint_target": [0.1, 0.2, 0.3], "joint_torque": [2, 0, -1]}, [1, 0, 2]),
    ],
    ids=["speeds", "torques", "targets and speeds", "targets and torques"],
)
def test_an_effort_holds_the_terms_of_the_policys_outputs_and_no_others(peer, tmp_path, outputs, expected):
    """The joints are off their default and moving, so a stiffness or damping that is left on would show."""
    policy = passed(linear_policy(tmp_path / "abc.onnx", {"joint_pos": 3}, outputs, **ABC))
    efforts = controller(peer, "effort", [*"abc"])
    peer.repeat("joint_states", JointState(name=[*"abc"], position=[0.1] * 3, velocity=[1.0] * 3))
    with robo_rl.Deployment(policy, "ros", send="effort", **PATIENT) as deployment:
        run(deployment)
        assert becomes(efforts, expected)


def test_each_object_has_a_topic_in_the_base_frame_and_its_silence_trips(peer, tmp_path):
    policy = passed(bowl_policy(tmp_path / "bowl.onnx", "joint_torque"))
    efforts = controller(peer, "effort", [*"abc"])
    peer.repeat("joint_states", JointState(name=[*"abc"], position=[0.0] * 3))
    peer.repeat("object_pose", PoseStamped())
    timer = peer.repeat("bowl_pose", bowl := PoseStamped())
    bowl.header.frame_id, bowl.pose.position.y = "camera", 0.5
    with pytest.raises(robo_rl.InputError, match=r"/bowl_pose.*in the frame 'camera'. Give it in 'base_link'"):
        robo_rl.Deployment(policy, "ros", **PATIENT)
    bowl.header.frame_id = "base_link"
    with robo_rl.Deployment(policy, "ros", **PATIENT) as deployment:
        run(deployment)
        assert becomes(efforts, [0, 0.5, 0])
        timer.cancel()
        assert deployment.wait_for("safe", 20) and "/bowl_pose" in deployment.status.cause
        assert becomes(efforts, [0, 0, 0])


@pytest.mark.parametrize("kind", [Twist, TwistStamped])
def test_a_wheeled_base_gets_the_twist_that_it_takes_and_stops(peer, tmp_path, kind):
    outputs = {"base_twist": ([0, 0], {"scan": np.array([[1, 0], [0, 0]]), "base_pos": np.eye(3)[:, 1:] * [0, 1]})}
    layout = {"scan": {"angles": [0, 3.14], "max_range": 3}}
    policy = linear_policy(tmp_path / "base.onnx", {"scan": 2, "base_pos": 3}, outputs, control_hz=10, sensors=layout)
    odometry, sent = Odometry(), peer.collect(kind, "cmd_vel", 10)
    odometry.pose.pose.position.z = 0.25
    peer.repeat("odom", odometry)
    peer.repeat("scan", LaserScan(angle_increment=math.pi, range_max=9.0, ranges=[2.0, 1.0]))

    def twist():
        return sent and (last := getattr(sent[-1], "twist", sent[-1])) and (last.linear.x, last.angular.z)

    with robo_rl.Deployment(passed(policy), "ros", max_speed=0.2, **PATIENT) as deployment:
        run(deployment)
        eventually(lambda: twist() == (0.2, 0.25))
    assert eventually(lambda: twist() == (0, 0))

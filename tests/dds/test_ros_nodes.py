"""Builds the workspace with colcon, and runs the installed nodes."""

import math
import signal
import subprocess
import sys
import types
from pathlib import Path

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import PointStamped, PoseStamped, Quaternion, TransformStamped, Twist, TwistStamped, Vector3
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CompressedImage, Image, JointState, LaserScan
from std_msgs.msg import Float64MultiArray, String
from std_srvs.srv import Trigger

import robo_rl
from made_up import TWIST, cart_pole_policy, colour_policy, linear_policy
from made_up_skills import go2_rise, standing_clip
from motion import Place, twist_between
from processes import QUICK, eventually, read_until, started
from robo_rl.drivers.ros import LATCHED

ROOT, NODE = Path(__file__).parents[2], "/robo_rl_policy"
OFFICE = ROOT / "tests" / "samples" / "map" / "office.yaml"
UNCHECKED = "walk-go2,walk-g1,navigate-turtlebot3,steered,to_goal"
OPTIONS = " ".join(f"safety.{name}={value}" for name, value in QUICK.items())


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    colcon = [sys.executable, "-m", "colcon", "build", "--base-paths", ROOT / "ros2_ws" / "src"]
    built = subprocess.run(colcon, cwd=folder, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    return folder / "install"


def node(install, name, **parameters):
    program = install / "robo_rl_ros" / "lib" / "robo_rl_ros" / name
    parameters = {"allow_unchecked": UNCHECKED} | parameters if name == "policy" else parameters
    words = [word for key, value in parameters.items() for word in ("-p", f"{key}:={value}")]
    sourced = ["bash", "-c", 'source "$0" && exec "$@"', install / "setup.bash", program]
    return started("--ros-args", *words, program=sourced)


def call(peer, step):
    answer = peer.call(Trigger, f"{NODE}/{step}")
    return answer.success, answer.message


def transit(peer, name):
    transition = Transition(id=getattr(Transition, f"TRANSITION_{name}"))
    return peer.call(ChangeState, f"{NODE}/change_state", transition=transition).success


def swap(peer, policy):
    return peer.call(
        SetParameters, f"{NODE}/set_parameters", parameters=[Parameter("policy", value=policy).to_parameter_msg()]
    ).results[0]


def place(odometry):
    pos, quat = odometry.pose.pose.position, odometry.pose.pose.orientation
    seconds = Time.from_msg(odometry.header.stamp).nanoseconds / 1e9
    return Place(seconds, [pos.x, pos.y, pos.z], [quat.w, quat.x, quat.y, quat.z])


def test_the_launch_files_are_installed(install):
    installed = install / "robo_rl_ros" / "share" / "robo_rl_ros" / "launch"
    assert {path.name: path.read_text() for path in installed.iterdir()} == {
        name: (ROOT / "launch" / name).read_text()
        for name in ("sim.launch.py", "robot.launch.py", "navigate.launch.py")
    }


def test_the_go2_walks_on_cmd_vel_through_both_nodes(install, peer, lockstep):
    odometry, clock = peer.collect(Odometry, "odom"), peer.collect(Clock, "/clock")

    def walked(seconds):
        """The odometry of that much of the simulator's own time."""
        first = len(eventually(lambda: odometry)) - 1
        eventually(lambda: place(odometry[-1]).time >= place(odometry[first]).time + seconds)
        return odometry[first:]

    def assert_keeps_to(wanted, seconds):
        messages = walked(seconds)
        assert twist_between(place(messages[0]), place(messages[-1])) == pytest.approx(wanted, abs=0.05)
        twists = [message.twist.twist for message in messages]
        stated = np.mean([[twist.linear.x, twist.linear.y, twist.angular.z] for twist in twists], 0)
        assert stated == pytest.approx(wanted, abs=0.05)

    settings = {"driver": "ros", "autostart": "true", "patience": 30.0, "use_sim_time": "true"}
    with (
        node(install, "simulator", policy="walk-go2", prefix="simulated_"),
        node(install, "policy", policy="walk-go2", options=f"{OPTIONS} prefix=simulated_", **settings) as policy,
    ):
        assert eventually(lambda: "connecting" not in (answer := call(peer, "arm"))[1] and answer, 60) == (True, "run")
        steering = peer.repeat("cmd_vel", Twist(linear=Vector3(x=0.5), angular=Vector3(z=0.4)), 10)
        walked(1.5)
        assert_keeps_to([0.5, 0, 0.4], seconds=3)
        steering.cancel()
        walked(1.5)
        assert_keeps_to([0, 0, 0], seconds=1)
        assert odometry[-1].pose.pose.position.z > 0.25
        assert Time.from_msg(clock[-1].clock) > Time.from_msg(clock[0].clock)
        assert peer.node.count_publishers("joint_states") == 1
        assert "/dev/shm/fastrtps" not in Path(f"/proc/{policy.pid}/maps").read_text()  # it can stall a publisher
        assert peer.node.count_publishers("forward_position_controller/commands") == 0  # a real robot's
        policy.send_signal(signal.SIGKILL)
        eventually(lambda: odometry[-1].pose.pose.position.z < 0.15)
        assert "not compared" not in read_until(policy.stderr, ": run")  # the robot's description was read


def test_a_cart_balances_its_passive_pole_by_torque_through_both_nodes(install, peer):
    states, policy = peer.collect(JointState, "joint_states"), cart_pole_policy("cart.onnx", push=-0.9)
    settings = {"driver": "ros", "autostart": "true", "patience": 30.0, "allow_unchecked": policy}
    with (
        node(install, "simulator", policy=policy, prefix="simulated_"),
        node(install, "policy", policy=policy, options=f"{OPTIONS} prefix=simulated_", **settings),
    ):
        assert eventually(lambda: "connecting" not in (answer := call(peer, "arm"))[1] and answer, 60) == (True, "run")
        eventually(lambda: states and [*states[-1].position] == pytest.approx([0.3, 0], abs=0.02), 30)
        assert states[-1].name == ["cart", "pole"] and call(peer, "stop") == (True, "safe")


def test_an_arm_lifts_the_object_whose_pose_the_simulator_publishes(install, peer, lockstep):
    poses = peer.collect(PoseStamped, "object_pose")
    settings = {"driver": "ros", "autostart": "true", "patience": 30.0, "allow_unchecked": "lift-so101"}
    with (
        node(install, "simulator", policy="lift-so101", prefix="simulated_"),
        node(install, "policy", policy="lift-so101", options=f"{OPTIONS} prefix=simulated_", **settings),
    ):
        assert eventually(lambda: poses, 60)[0].pose.position.z == pytest.approx(0.015, abs=0.002)
        assert eventually(lambda: "connecting" not in (answer := call(peer, "arm"))[1] and answer, 60) == (True, "run")
        eventually(lambda: poses[-1].pose.position.z > 0.07, 60)


def test_a_base_is_not_steered_by_its_own_twist_nor_by_a_goal_in_another_frame(install, peer):
    sent, outputs = peer.collect(TwistStamped, "cmd_vel", 10), {"base_twist": ([0, 0], {"command": np.eye(3, 2)})}
    linear_policy("steered.onnx", {"command": 3, "base_pos": 3}, outputs, command=TWIST)
    linear_policy("to_goal.onnx", {"command": 3, "base_pos": 3}, outputs, command=[{"name": name} for name in "xyz"])
    peer.repeat("odom", Odometry())
    peer.repeat("goal", goal := PointStamped(), 10)
    goal.header.frame_id, goal.point.x = "map", 0.25
    with node(install, "policy", policy="steered.onnx", driver="ros", options=f"{OPTIONS} discovery=10") as process:
        assert not transit(peer, "CONFIGURE")
        read_until(process.stderr, "its own output on /cmd_vel")
        assert swap(peer, "to_goal.onnx").successful and transit(peer, "CONFIGURE") and transit(peer, "ACTIVATE")
        assert "no goal yet" in call(peer, "arm")[1]
        goal.header.frame_id = "odom"
        eventually(lambda: call(peer, "arm")[0])
        eventually(lambda: sent and sent[-1].twist.linear.x == 0.25)


def diagnostics(peer):
    """Gives a function for the newest report's values."""
    reports = peer.collect(DiagnosticArray, "/diagnostics", 10)
    return lambda: {pair.key: pair.value for pair in eventually(lambda: reports, 60)[-1].status[0].values}


def sender(peer, kind, topic):
    publisher = peer.node.create_publisher(kind, topic, 10)
    eventually(publisher.get_subscription_count, 60)
    return publisher.publish


def test_a_push_goal_takes_its_yaw_from_the_pose(install, peer):
    report, goal = diagnostics(peer), goal_in("base", 0.22, 0.05)
    goal.pose.orientation = Quaternion(z=math.sin(math.pi / 8), w=math.cos(math.pi / 8))
    with node(install, "policy", policy="push-so101", autostart="true", options=OPTIONS) as process:
        read_until(process.stderr, "/goal_pose sets x, y, yaw")
        (send := sender(peer, PoseStamped, "goal_pose"))(goal)
        eventually(lambda: float(report()["command.yaw"]))
        assert [float(report()[f"command.{name}"]) for name in ("x", "y", "yaw")] == pytest.approx(
            [0.22, 0.05, math.pi / 4]
        )
        goal.pose.orientation.w = math.nan
        send(goal)
        read_until(process.stderr, "its orientation is no rotation")
        send(goal_in("map", 0.2, 0.0))
        read_until(process.stderr, "it is in the frame 'map'. Give it in 'base'")


def test_any_field_is_set_by_name_and_nothing_is_dropped_in_silence(install, peer):
    fields = [{"name": "vx"}, {"name": "vz"}, {"name": "self"}, {"name": "nozzle gap", "min": 0, "max": 1}]
    linear_policy("own.onnx", {"command": 4, "base_pos": 3}, {"base_twist": [0, 0]}, command=fields)
    report, _ = diagnostics(peer), peer.collect(Twist, "base", 10)
    peer.repeat("odom", Odometry())

    def command():
        return [float(report()[f"command.{field['name']}"]) for field in fields]

    settings = {"driver": "ros", "autostart": "true", "options": f"{OPTIONS} discovery=10 cmd_vel=base"}
    with node(install, "policy", policy="own.onnx", allow_unchecked="own", **settings) as process:
        read_until(process.stderr, "/command sets vx, vz, self, nozzle gap")
        send = sender(peer, JointState, f"{NODE}/command")
        peer.repeat("cmd_vel", Twist(linear=Vector3(x=0.25, y=0.5, z=-0.5)), 10)
        read_until(process.stderr, "takes no vy")
        send(JointState(name=["self"], position=[2.0]))
        for message, complaint in (
            (JointState(name=["nozzle gap"], position=[3.0]), "'nozzle gap' is clipped"),
            (JointState(name=["self", "nozle gap"], position=[9.0, 0.5]), "Did you mean 'nozzle gap'"),
            (JointState(name=["self"], velocity=[9.0]), "its value in 'position'"),
            (JointState(name=["self"], position=[math.nan]), "finite"),
        ):
            send(message)
            read_until(process.stderr, complaint)
        sender(peer, PointStamped, "goal")(PointStamped())
        read_until(process.stderr, "takes no goal")
        eventually(lambda: command() == [0.25, -0.5, 2, 1])


def test_an_unchecked_policy_is_refused_for_a_real_robot(install, peer):
    linear_policy("mine.onnx", {"base_pos": 3}, {"base_twist": [0, 0]})
    with node(install, "policy", policy="mine.onnx", driver="ros", autostart="true") as process:
        assert process.wait(60) == 2 and "has no verdict" in process.stderr.read()


def test_a_biped_balances_through_hold_and_ctrl_c_until_it_is_supported(install, peer):
    odometry, report = peer.collect(Odometry, "odom"), diagnostics(peer)
    settings = {"driver": "ros", "autostart": "true", "patience": 60.0, "options": f"{OPTIONS} prefix=simulated_"}
    with (
        node(install, "simulator", policy="walk-g1", prefix="simulated_"),
        node(install, "policy", policy="walk-g1", **settings) as policy,
    ):
        assert eventually(lambda: "connecting" not in (answer := call(peer, "arm"))[1] and answer, 60) == (True, "run")
        assert call(peer, "hold") == (True, "hold")
        policy.send_signal(signal.SIGINT)
        read_until(policy.stderr, f"call {NODE}/supported")
        first = len(odometry)
        eventually(lambda: len(odometry) > first + 75, 60)  # 3 s
        assert odometry[-1].pose.pose.position.z > 0.6 and report()["ending"] and policy.poll() is None
        assert not call(peer, "arm")[0] and call(peer, "supported")[0]
        assert policy.wait(60) == 0


def goal_in(frame, x, y):
    goal = PoseStamped()
    goal.header.frame_id, goal.pose.position.x, goal.pose.position.y = frame, x, y
    return goal


def test_the_turtlebot_drives_to_a_pose_through_both_nodes_and_says_why_it_refuses_one(install, peer):
    odometry, goals = peer.collect(Odometry, "odom"), peer.node.create_publisher(PoseStamped, "goal_pose", 1)
    shared = {"policy": "navigate-turtlebot3", "map": OFFICE}
    settings = {"driver": "ros", "autostart": "true", "arm": "true", "patience": 30.0}
    with (
        node(install, "simulator", prefix="simulated_", **shared),
        node(install, "policy", options=f"{OPTIONS} prefix=simulated_", **shared, **settings) as policy,
    ):
        read_until(policy.stderr, ": run")
        eventually(lambda: odometry and goals.get_subscription_count())
        for goal, news in (
            (goal_in("mars", 1.0, 0.0), "no transform leads from 'mars' to 'odom'"),
            (goal_in("odom", math.nan, 0.0), "not finite"),
            (goal_in("odom", 3.4, -1.0), "no way to the goal"),
            (goal_in("odom", 0.5, 0.2), "it has reached"),
        ):
            assert abs(odometry[-1].pose.pose.position.x) < 0.02
            goals.publish(goal)
            read_until(policy.stderr, news)
        place = odometry[-1].pose.pose.position
        assert math.hypot(place.x - 0.5, place.y - 0.2) < 0.15


def test_a_goal_is_transformed_and_stale_localization_stops_the_robot(peer, monkeypatch):
    """tf2_msgs is stood in for, as below."""
    monkeypatch.syspath_prepend(ROOT / "ros2_ws" / "src" / "robo_rl_ros")
    from robo_rl_ros.navigator import Navigator

    located = TransformStamped(child_frame_id="odom")
    located.header.frame_id, located.transform.translation.x = "map", 0.5
    located.transform.rotation = Quaternion(z=math.sqrt(0.5), w=math.sqrt(0.5))
    with robo_rl.Deployment("navigate-turtlebot3", "sim", map=OFFICE, safety=QUICK) as robot:
        navigator = Navigator(peer.node, robot, robot.journey, "odom", "map")
        navigator.take("odom", goal_in("odom", 0.5, 0.0).pose.position)
        eventually(lambda: robot.journey.is_under_way)
        navigator.on_transforms(types.SimpleNamespace(transforms=[located]))
        navigator.follow()
        assert "has just placed the map" in robot.journey.news
        navigator.take("map", goal_in("map", 3.0, 0.5).pose.position)
        eventually(lambda: "(3.00, 0.50) of the map" in robot.journey.news)
        assert robot.commands.at(0) == pytest.approx([0.5, -2.5])
        eventually(lambda: navigator.follow() or "s old" in robot.journey.news)
        assert not robot.journey.is_under_way
        navigator.close()


def test_a_goal_in_the_maps_frame_follows_localization(peer, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "ros2_ws" / "src" / "robo_rl_ros")
    from robo_rl_ros.navigator import Navigator

    located = TransformStamped(child_frame_id="odom")
    located.header.frame_id = "map"
    with robo_rl.Deployment("navigate-turtlebot3", "sim", safety=QUICK) as robot:
        navigator = Navigator(peer.node, robot, robot.journey, "odom", "map")
        for shift in (0.0, 0.25):
            located.transform.translation.y = shift
            navigator.on_transforms(types.SimpleNamespace(transforms=[located]), static=True)
            navigator.follow() if shift else navigator.take("map", goal_in("map", 3.0, 1.0).pose.position)
            eventually(lambda shift=shift: [*robot.snapshot()["command"]] == [3, 1 - shift])
        navigator.close()


@pytest.mark.parametrize("fault", ["silence", math.nan, 0.0, math.inf])
def test_a_failing_lidar_stops_the_base(peer, fault):
    sent = peer.collect(TwistStamped, "cmd_vel", 10)
    peer.repeat("odom", Odometry())
    timer = peer.repeat("scan", scan := LaserScan(angle_increment=math.tau / 217, range_max=8.0, ranges=[2.0] * 217))
    with robo_rl.Deployment(
        "navigate-turtlebot3", "ros", safety=QUICK, discovery=10, allow_unchecked=UNCHECKED
    ) as robot:
        robot.arm()
        robot.wait_for("hold")
        robot.start()
        robot.set_command(x=1.0, y=0.0)
        eventually(lambda: sent and sent[-1].twist.linear.x > 0.1)
        if fault == "silence":
            timer.cancel()
        else:
            scan.ranges = [fault] * 217
        assert robot.wait_for("safe", 20) and ("/scan" if fault == "silence" else "lidar") in robot.status.cause
        eventually(lambda: sent[-1].twist == Twist())


def test_ctrl_c_ends_a_node_that_waits_for_its_robot(install, peer):
    settings = {"autostart": "true", "arm": "true", "patience": 100.0, "options": "discovery=0.1"}
    with node(install, "policy", policy="walk-go2", driver="ros", **settings) as process:
        read_until(process.stderr, "nothing came from /joint_states")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


def test_options_are_read_strictly(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "ros2_ws" / "src" / "robo_rl_ros")
    from robo_rl_ros.policy_node import settings_in

    read = settings_in("imu-rpy=[0,0,1] realtime=False cpu=1 port='/dev/my arm'")
    assert read == {"imu_rpy": ["0", "0", "1"], "realtime": False, "cpu": 1, "port": "/dev/my arm"}
    for text in ("dry_run=1", "dry-run=true", "realtime=1", "cpu=[1]", "driver=sim", "interface"):
        with pytest.raises(robo_rl.InputError):
            settings_in(text)


def test_the_lifecycle_the_services_and_a_swap(install, peer):
    reports, joints = peer.collect(DiagnosticArray, "/diagnostics", 10), peer.collect(JointState, "joint_states")
    description = peer.collect(String, "robot_description", LATCHED)
    with node(install, "policy", policy="nothing", options=OPTIONS, record="run.mcap") as process:
        assert not transit(peer, "CONFIGURE")
        assert swap(peer, "walk-go2").successful and transit(peer, "CONFIGURE")
        assert "not active" in call(peer, "arm")[1]
        assert transit(peer, "ACTIVATE") and call(peer, "pose") == (True, "hold") and call(peer, "arm") == (True, "run")
        assert "in run" in swap(peer, "walk-go2-blind").reason
        assert call(peer, "hold") == (True, "hold")
        assert "does not fit" in swap(peer, "walk-g1").reason
        assert swap(peer, "walk-go2-blind").successful and call(peer, "arm") == (True, "run")
        assert call(peer, "stop") == (True, "safe") and "Reset it" in call(peer, "arm")[1]
        report = eventually(lambda: (last := reports[-1].status[0]).level == DiagnosticStatus.ERROR and last)
        assert "emergency stop" in report.message
        assert call(peer, "reset") == (True, "passive") and call(peer, "arm") == (True, "run")
        assert transit(peer, "DEACTIVATE")
        eventually(lambda: "deactivated" in reports[-1].status[0].message)
        assert (len(joints[-1].name), len(joints[-1].position)) == (12, 12)
        assert '<joint name="FL_calf_joint" type="revolute">' in description[0].data
        process.terminate()
        assert process.wait() == 0
    assert "policy swapped for walk-go2-blind" in [event["message"] for event in robo_rl.inspect("run.mcap")["events"]]


def test_every_link_gets_a_frame(peer, monkeypatch):
    """These builds of ROS lack tf2_msgs, so its one message, a list of real transforms, is stood in for."""
    monkeypatch.syspath_prepend(ROOT / "ros2_ws" / "src" / "robo_rl_ros")
    from robo_rl_ros.model_publisher import ModelPublisher

    stated, sent = robo_rl.load_policy("walk-go2").metadata, []
    model = ModelPublisher(peer.node, "go2", stated.robot_model, vars(stated), stated.joints)
    model.publishers["tf"] = types.SimpleNamespace(
        msg_type=lambda: types.SimpleNamespace(transforms=[]), publish=sent.append
    )
    model.publish_frames(Time().to_msg(), np.full(12, 1.0))
    frames = {frame.child_frame_id: frame for frame in sent[0].transforms}
    calf = frames["FL_calf"]
    assert (len(frames), calf.header.frame_id, calf.transform.translation.z) == (12, "FL_thigh", -0.213)
    assert (calf.transform.rotation.y, calf.transform.rotation.w) == pytest.approx((np.sin(0.5), np.cos(0.5)))


def test_each_skill_has_a_service(install, peer):
    reports = peer.collect(DiagnosticArray, "/diagnostics", 10)
    skills = f"{standing_clip('my-clip.onnx', 'walk-go2', 0.3)},{go2_rise('rise.onnx')}"
    with node(install, "policy", policy="walk-go2", skills=skills, options=OPTIONS, autostart="true") as process:
        read_until(process.stderr, "walk_go2, my_clip, rise")
        eventually(lambda: call(peer, "arm") == (True, "run"))
        assert call(peer, "switch/rise") == (False, "cannot switch to 'rise': the robot has not fallen")
        assert call(peer, "switch/my_clip") == (True, "run")
        read_until(process.stderr, "run: my-clip")
        read_until(process.stderr, "run: walk-go2")
        eventually(lambda: reports and reports[-1].status[0].message == "run: walk-go2")
        assert call(peer, "stop") == (True, "safe") and "Reset it" in call(peer, "switch/rise")[1]


def test_the_node_takes_raw_and_compressed_cameras_and_names_one_that_stops(install, peer, tmp_path):
    front = Image(encoding="bgr8", height=48, width=64, step=192, data=bytes([51, 102, 255]) * 64 * 48)
    top = cv2.imencode(".png", np.full((48, 64, 3), (0, 0, 51), np.uint8))[1].tobytes()
    peer.repeat("front/image_raw", front, 1)  # reliably, while the other is best effort
    timer = peer.repeat("top/compressed", CompressedImage(format="png", data=top))
    peer.repeat("joint_states", JointState(name=[*"abc"], position=[0.0] * 3))
    sent = peer.collect(Float64MultiArray, "forward_position_controller/commands")
    policy = colour_policy(tmp_path / "colour.onnx", drive="servo")
    options = f"{OPTIONS} joint_order=a,b,c discovery=10 sight.frame_timeout=1"
    options += " sight.cameras=[front=ros:/front/image_raw,top=ros:/top/compressed]"
    settings = {"driver": "ros", "autostart": "true", "arm": "true", "patience": 30.0}
    with node(install, "policy", policy=policy, options=options, **settings) as process:
        eventually(lambda: sent and np.allclose(sent[-1].data, [0.8, 0.4, 0.2], atol=1e-3), 60)
        timer.cancel()
        read_until(process.stderr, "camera 'top' (ros:/top/compressed) last gave a frame")

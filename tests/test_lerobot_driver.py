"""LeRobot's own SO-101 classes against the Feetech emulator, and a made-up robot of its kind."""

import json
import math
import os
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

import robo_rl
from emulated_arms import BOTH, emulated_arm
from made_up import arm_policy, colour_policy, filmed, passed
from processes import QUICK, eventually
from robo_rl.drivers.lerobot import LeRobotOptions
from robo_rl.drivers.lerobot_device import Device
from robo_rl.teaching.leader import Leader
from support import ROOT

START, GOAL = [0.3, -0.2, 0.2, 0.1, -0.3, 0.3], [-0.1, 0.1, -0.1, 0.3, 0.2, 0.6]
JOINTS = """
a: {unit: deg, range: [-120, 120], speed: 1e5, lead: 5}
b: {unit: rad, range: [-2, 2], speed: 1e3, lead: 1}
c: {unit: -0.04, zero: 50, range: [0, 100], speed: 1e5, lead: 50}
"""


@pytest.fixture
def lerobot(monkeypatch, tmp_path):
    if not (ROOT / ".venv-lerobot/rustypot").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("LeRobot is missing: run 'make .venv-lerobot/installed'")
    folders = ("tests/lerobot_site", "tests", ".venv-lerobot")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(str(ROOT / folder) for folder in folders))
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_lerobots_so101_is_limp_until_armed_never_leaps_and_is_left_holding(lerobot, tmp_path):
    policy = passed(arm_policy(tmp_path / "arm.onnx", GOAL, default_pos=START))
    with emulated_arm(tmp_path / "mine.json") as arm:
        arm.set(START)
        config = [f"port={arm.port}", "id=mine", f"calibration_dir={tmp_path}"]
        memory = [bytes(servo.memory[:56]) for servo in arm.emulator.servos.values()]
        settings = {"type": "so101_follower", "config": config, "safety": QUICK}
        with robo_rl.Deployment(policy, "lerobot", **settings) as robot:
            eventually(lambda: robot.snapshot().reading.heard.all())
            assert robot.snapshot().reading.joint_pos == pytest.approx(START, abs=0.004)
            assert [bytes(servo.memory[:56]) for servo in arm.emulator.servos.values()] == memory
            leads, drive = [], arm.emulator._drive
            command = arm.emulator.plant.command
            arm.emulator._drive = lambda: (drive(), leads.append(abs((command.joint_target - START) * command.kp)))
            robot.arm()
            assert robot.wait_for("hold", 20)
            assert 0 < np.max(leads) < 2  # N m. Its servos' goals were at tick 0
            robot.start()
            eventually(lambda: np.allclose(arm.pose("joint_target"), GOAL, atol=0.002))
            arm.order("fault elbow_flex")
            assert robot.wait_for("safe", 20)
            assert robot.status.cause == "motor fault: elbow_flex reports overheating"
        assert arm.order()["torque_on"] == [1] * 6


@pytest.mark.slow
def test_lerobots_two_leaders_read_in_radians_whatever_their_scale(lerobot, tmp_path):
    with emulated_arm(tmp_path / "two_left.json") as left, emulated_arm(tmp_path / "two_right.json") as right:
        left.set(START)
        right.set(GOAL)
        config = [f"left_arm_config.port={left.port}", f"right_arm_config={{port: {right.port}, use_degrees: false}}"]
        config += ["id=two", f"calibration_dir={tmp_path}"]
        with closing(Leader("lerobot:bi_so_leader", None, BOTH, config)) as leader:
            joints = eventually(lambda: (joints := leader.joints()) is not None and [*joints])
        assert joints == pytest.approx(START + GOAL, abs=0.004)
        assert not any(left.order()["torque_on"])


@pytest.mark.slow
def test_a_made_up_robot_gives_its_camera_keeps_its_limits_and_may_hang(lerobot, tmp_path):
    def calls():
        return [json.loads(line) for line in (tmp_path / "calls").read_text().split("\n")[:-1]]

    (tmp_path / "joints.yaml").write_text(JOINTS)
    policy = colour_policy(tmp_path / "colour.onnx", drive="servo", vel_limits=[], torque_limits=[])
    settings = {"type": "made_up", "config": f"folder={tmp_path}", "joints": "joints.yaml", "trust_connect": True}
    cameras = ["front=driver:eye", f"top={filmed(tmp_path / 'black.avi', (0, 0, 0))}"]
    sight = {"cameras": cameras, "frame_timeout": 10}
    with robo_rl.Deployment(policy, "lerobot", safety=QUICK, sight=sight, **settings) as robot:
        assert calls() == ["connect"]
        assert robot.sight.frames()["image_front"].shape == (48, 64, 3)
        robot.arm()
        assert robot.wait_for("hold", 20)
        robot.start()
        goal = {"a.pos": math.degrees(1), "b.pos": 0.4, "c.pos": 45, "wheel.vel": 0}
        eventually(lambda: calls()[-1] == pytest.approx(goal, abs=0.01))
        assert np.diff([call["a.pos"] for call in calls()[1:]]).max() == pytest.approx(5)
        (tmp_path / "hang").touch()
        assert robot.wait_for("safe", 20)
        assert "stale input: LeRobot's made_up" in robot.status.cause
        (tmp_path / "hang").unlink()
    assert "disconnect" not in calls()


@pytest.mark.parametrize(
    ("joints", "actions", "message"),
    [
        (None, "a.pos", r"units of its joints \(a\) are not known. Give --joints"),
        (JOINTS, "a.pos b.pos", "differ in the joint 'c'"),
        (JOINTS.replace("deg", "turns"), "a.pos b.pos c.pos", "joint 'a' .*its unit is 'turns'"),
        (JOINTS.replace(", lead: 1}", "}"), "a.pos b.pos c.pos", "joint 'b' .*'lead' is missing"),
        (JOINTS.replace("[0, 100]", "[100, 0]"), "a.pos b.pos c.pos", "range must rise"),
        (JOINTS, "a.pos delta_x", "delta_x, which are not joints' positions"),
        (JOINTS, "a.pos b.pos c.pos", "give --trust-connect"),
    ],
)
def test_a_robot_that_is_not_understood_is_refused_before_it_is_connected(tmp_path, joints, actions, message):
    (file := tmp_path / "joints.yaml").write_text(joints or "")
    robot = SimpleNamespace(action_features=dict.fromkeys(actions.split(), float))
    with pytest.raises(robo_rl.InputError, match=message):
        Device(robot, LeRobotOptions("odd", joints=joints and str(file)), leads=False).connect()

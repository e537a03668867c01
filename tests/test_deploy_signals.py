"""Deploying a user's task: torques and speeds as outputs, passive joints and further objects as inputs."""

from dataclasses import replace

import numpy as np
import pytest

import robo_rl
from compiled_c import STRICT, run, write
from made_up import ABC, bowl_policy, cart_pole_policy, linear_policy, passed
from processes import QUICK
from rehearsal import Rehearsal
from robo_rl.control.fit import limp_joints
from robo_rl.control.frame import Mode
from robo_rl.control.inference.runner import spec_of
from robo_rl.control.recording.reader import read_log
from robo_rl.embedded.c_source import CSource
from test_supervisor import CAB, SENSED, Bench

OUTPUTS = ["joint_target", "joint_vel_target", "joint_torque"]
POSES = ["object_pos", "bowl_pos", "bowl_quat"]


@pytest.fixture
def bench(tmp_path):
    def make(safe="hold", **outputs):
        policy = linear_policy(tmp_path / "abc.onnx", {"joint_pos": 3}, outputs, **ABC)
        return Bench(policy, replace(CAB, safe=safe, outputs=OUTPUTS, damping=0)).start()

    return make


def test_a_torque_follows_the_names_blends_in_and_is_clamped(bench):
    arm = bench(joint_torque=[1, 2, 300])
    arm.tick(8)
    assert 0 < arm.command.joint_torque[0] < 50 and 0 < arm.command.kp[0] < 30
    arm.reading.joint_vel[:] = 1
    arm.tick(30)
    assert arm.implied_torque().tolist() == [50, 1, 2]


@pytest.mark.parametrize("output", ["joint_torque", "joint_vel_target"])
@pytest.mark.parametrize(("safe", "kp"), [("hold", [30, 10, 20]), ("damp", [0] * 3), ("stop", [0] * 3)])
def test_a_trip_ends_the_push_and_leaves_the_safe_state(bench, output, safe, kp):
    arm = bench(safe, **{output: [1, 2, 3]})
    arm.reading.joint_pos[:] = 0.5
    arm.tick(30)
    assert getattr(arm.command, output).tolist() == [3, 1, 2] and not arm.command.kp.any()
    arm.supervisor.trip("a test")
    arm.tick()
    assert not getattr(arm.command, output).any()
    assert (arm.command.kp.tolist(), arm.command.kd.tolist()) == (kp, [3, 1, 2])
    assert not arm.implied_torque().any()


@pytest.mark.parametrize("output", ["joint_torque", "joint_vel_target"])
def test_a_hold_keeps_the_pose_and_no_joint_is_pushed_past_its_range(bench, output):
    arm = bench(**{output: [1, 2, -3]})
    arm.reading.joint_pos[:] = 2.05, 2.05, 1
    arm.tick(30)
    assert getattr(arm.command, output).tolist() == [-3, 0, 2]
    arm.supervisor.hold(arm.now)
    arm.reading.joint_pos[2] = 0.9
    arm.tick(5)
    assert arm.mode is Mode.HOLD and arm.implied_torque() == pytest.approx([0, 0, 2])


def test_a_torque_and_a_target_share_one_limit(bench):
    arm = bench(joint_torque=[45, -45, 0], joint_target=[1, 1, 1])
    arm.tick(30)
    assert arm.implied_torque() == pytest.approx([30, 50, -25])


def test_a_driver_without_torques_refuses_by_name_and_limp_joints_are_noted(tmp_path):
    policy = linear_policy(tmp_path / "a.onnx", {"joint_pos": 3}, {"joint_torque": [0] * 3}, **ABC | {"kd": [1, 0, 0]})
    with pytest.raises(robo_rl.InputError, match="cannot serve its output 'joint_torque'"):
        Bench(policy)
    spec, undamped = spec_of(robo_rl.load_policy(policy)), replace(CAB, damping=0)
    assert not limp_joints(spec, undamped)
    assert limp_joints(replace(spec, kp=[0, 1, 0]), undamped)[0].endswith("runs: c")


def test_a_cart_balances_its_pole_on_a_rail_and_stops_at_a_trip(tmp_path):
    cart = Rehearsal(cart_pole_policy(tmp_path / "cart.onnx"))
    assert cart.supervisor.spec.footing == "balances"
    cart.plant.data.qpos[1] = 0.1
    cart.start().run(6)
    assert cart.mode is Mode.RUN and np.abs(cart.plant.data.qpos).max() < 0.02
    cart.plant.data.qvel[0] = 0.5
    cart.supervisor.trip("a test")
    cart.run(4)
    assert not cart.frame.command.joint_torque.any() and abs(cart.plant.data.qpos[0]) < 0.15


def test_the_sent_torque_is_recorded_apart_from_the_measured_one(tmp_path):
    policy, recording = passed(cart_pole_policy(tmp_path / "cart.onnx", push=0.5)), tmp_path / "run.mcap"
    assert not robo_rl.deploy(policy, "sim", seconds=0.3, input="none", record=recording, safety=QUICK).cut_short
    ticks = read_log(recording).ticks
    running = ticks["mode"] == Mode.RUN
    assert ticks.keys() > {"joint_torque", "passive_pos"} and ticks["sent_joint_torque"][running].any()
    assert not ticks["sent_joint_torque"][ticks["mode"] == Mode.PASSIVE].any()
    top = np.abs(ticks["sent_joint_torque"][running]).max()
    assert robo_rl.inspect(recording)["joints"]["cart"]["top_torque"] == pytest.approx(top, abs=1e-5)


def test_further_objects_reach_the_policy_and_a_wild_pose_trips(tmp_path):
    policy = bowl_policy(tmp_path / "bowl.onnx")
    with pytest.raises(robo_rl.InputError, match="cannot serve its input 'bowl_pos', which the ros driver"):
        Bench(policy)
    arm = Bench(policy, replace(CAB, inputs=[*SENSED, *POSES]))
    with pytest.raises(robo_rl.InputError, match="bowl_quat has length 0"):
        arm.start()
    objects = arm.reading.objects
    objects["bowl_quat"][0], objects["bowl_pos"][:], arm.reading.object_pos[:] = 1, [0.3, 0.5, 0.7], 0.1
    assert arm.start().tick(30)[-1] == pytest.approx([0.6, 0.2, 0.4])
    objects["bowl_pos"][1] = np.nan
    arm.tick()
    assert arm.supervisor.cause == "the reading of bowl_pos is not finite"


@pytest.mark.parametrize(("inputs", "output"), [({"bowl_pos": 2}, 3), ({"bowl_quat": 3}, 3), ({"bowl_pos": 3}, 2)])
def test_a_pose_or_a_torque_of_the_wrong_size_is_refused(tmp_path, inputs, output):
    policy = linear_policy(tmp_path / "a.onnx", inputs, {"joint_torque": [0] * output}, **ABC, sensors={"bowl_pos": {}})
    with pytest.raises(robo_rl.InputError, match="but its metadata implies"):
        robo_rl.load_policy(policy)


def test_the_c_header_explains_torques_and_objects(tmp_path):
    files = CSource(robo_rl.load_policy(bowl_policy(tmp_path / "bowl.onnx", "joint_torque"))).files()
    header = files["robo_rl_policy.h"]
    assert "bowl_quat[4]; /* w, x, y, z; base frame" in header and "joint_torque[3]; /* N m" in header
    main = """#include "robo_rl_policy.h"
    int main(void) { float sides[] = ROBO_RL_SIDES_OF_BOWL; return robo_rl_selftest() || sides[2] != 0.05f; }\n"""
    run(write(tmp_path, files | {"main.c": main}), "gcc", *STRICT, "main.c", "robo_rl_policy.c", "-lm", "-o", "main")
    run(tmp_path, "./main")
    with pytest.raises(robo_rl.InputError, match="size of 'bowl'"):
        CSource(robo_rl.load_policy(bowl_policy(tmp_path / "flat.onnx", size=[1, 1]))).files()

"""One recipe for walkers of any size and build, and what is proved before one trains."""

import math
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch

import robo_rl
from made_up_walkers import loaded, walker
from robo_rl.control.inference.runner import spec_of
from robo_rl.errors import InputError
from robo_rl.physics.mujoco.engine import MujocoEngine
from robo_rl.physics.native.engine import NativeEngine
from robo_rl.robots.analysis.feet import foot_centre, posed
from robo_rl.robots.analysis.linkage import Linkage
from robo_rl.robots.analysis.statics import standing_torque
from robo_rl.robots.analysis.strides import lifts
from robo_rl.scenes import Scene
from robo_rl.tasks.locomotion.config import DEFAULTS
from robo_rl.tasks.locomotion.controller import ANCHOR
from robo_rl.tasks.locomotion.presets import preset
from robot_files import warned
from support import TINY, make_task


def suited(folder, **build):
    return preset(loaded(folder, **build), DEFAULTS)


def played(task, command, ticks):
    """The untrained policy on a fixed command: the engine's state after each tick."""
    task.reset_ended()
    for _ in range(ticks):
        task.command[:] = torch.tensor(command)
        task.step(task.action * 0)
        yield task.engine


def plain(folder, faults=(), **build):
    randomize = {name: value for name, value in vars(type(DEFAULTS.randomize)()).items() if value is not None}
    path = str(walker(folder, **build))
    return make_task("walk", robot=path, randomize=randomize | dict(faults), command_interval=1e6, episode_seconds=100)


@pytest.mark.parametrize(("legs", "end"), [(4, "points"), (2, "soles")])
def test_a_robot_four_times_the_size_moves_twice_as_fast_at_half_the_rate(tmp_path, legs, end):
    small, large = (suited(tmp_path, legs=legs, end=end, size=size) for size in (1, 4))
    assert large.max_forward == pytest.approx(2 * small.max_forward, abs=0.06)
    assert large.randomize.push[1] == pytest.approx(2 * small.randomize.push[1], rel=0.02)
    assert large.gait_hz == pytest.approx(small.gait_hz / 2, rel=0.02)
    assert math.log(large.ppo.discount) == pytest.approx(math.log(small.ppo.discount) / 2, rel=0.03)
    assert large.rewards == small.rewards


def test_slow_motors_get_a_gait_that_they_can_make(tmp_path):
    task = plain(tmp_path, yaml="joints: {'*': {velocity_limit: 5}}")
    assert task.config.gait_hz < 0.7 * suited(tmp_path).gait_hz
    targets = [engine.control[0].clone() for engine in played(task, [task.config.max_forward, 0, 0], 150)]
    assert 2 < torch.stack(targets[50:]).diff(dim=0).abs().max() / task.dt < 5


@pytest.mark.parametrize(
    ("build", "message"),
    [
        ({"yaml": "joints: {'*': {velocity_limit: 0.5}}"}, r"limited to 0.5 rad/s.*'motor'.*velocity_limit"),
        ({"yaml": "joints: {'*': {damping: 100}}"}, "a damping of 100.*set damping"),
        ({"yaml": "joints: {'*_knee': {torque_limit: 2}}"}, "_knee', which gives 2.*torque_limit or mass"),
        ({"yaml": "joints: {'*_hip': {default_pos: 2}, '*_knee': {default_pos: -0.4}}"}, "cannot walk"),
        ({"legs": 2, "end": "soles", "yaml": "joints: {'*_ankle': {default_pos: 0.3}}"}, "off level.*default_pos"),
        ({"legs": 2, "end": "soles", "yaml": "links: {trunk: {com: [0.3, 0, 0]}}\n"
          "joints: {'*': {default_pos: 0}}"}, "the weight .* beyond the feet"),
    ],
)  # fmt: skip
def test_a_robot_that_cannot_walk_is_refused_with_the_key_to_set(tmp_path, build, message):
    with pytest.raises(InputError, match=message):
        robo_rl.train("walk", walker(tmp_path, **build), tmp_path / "run", **TINY)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("hip", "knee", "fault"), [(1.3, -2.9, "outside its limits"), (1.25, -2.5, "legs folded")])
def test_a_keyframe_in_which_it_lies_is_not_the_default_pose(tmp_path, hip, knee, fault):
    key = f'<keyframe><key name="home" qpos="0 0 0 1 0 0 0 {f"0 {hip} {knee} " * 4}"/></keyframe>'
    robot = loaded(tmp_path, extra=key)
    assert warned(robot, fault) and robot.default_pos == pytest.approx(loaded(tmp_path).default_pos)


@pytest.mark.parametrize("tip", np.random.default_rng(0).uniform(-35, 35, 4).round())
def test_soles_are_level_however_the_file_draws_them(tmp_path, tip):
    robot = loaded(tmp_path, legs=2, end="soles", tip=tip)
    data = posed(robot.model, robot.default_pos)
    for foot in robot.feet:
        assert data.geom_xmat[robot.shapes[foot.shapes[0]].geom, 8] > 0.9999
        assert foot.stance[0] == pytest.approx(data.subtree_com[1, 0], abs=0.003)


def test_a_linkage_leg_stands_and_lifts_with_its_loop_shut(tmp_path):
    robot, serial = loaded(tmp_path, linked=True), loaded(tmp_path)
    assert robot.stand_height == pytest.approx(serial.stand_height, rel=0.02)
    crank, knee = ([joint.name for joint in robot.joints].index(f"l-1-1_{name}") for name in ("crank", "knee"))
    lifted = robot.default_pos + lifts(robot, 0.05)[0]
    assert foot_centre(posed(robot.model, lifted), robot.feet[0])[2] == pytest.approx(
        0.07 - robot.stand_height, abs=3e-3
    )
    for pose in (robot.default_pos, lifted):
        mujoco.mj_forward(robot.model, data := posed(robot.model, pose))
        assert np.abs(data.efc_pos[: data.ne]).max() < 2e-4 and pose[crank] == pytest.approx(pose[knee], abs=3e-3)
    assert standing_torque(robot)[crank] > 1 and standing_torque(robot)[knee] == pytest.approx(0, abs=1e-6)
    assert crank in Linkage(robot.model, robot.joints).motors(robot.feet[0].joints)


def test_a_crank_gets_the_gains_of_the_leg_that_it_drives(tmp_path):
    robot = loaded(tmp_path, linked=True)
    gains = dict(zip([joint.name for joint in robot.joints], robot.kp, strict=True))
    assert gains["l-1-1_crank"] == gains["l-1-1_hip"] > gains["l-1-1_knee"] == 0


@pytest.mark.slow
def test_a_walkers_loops_give_as_they_do_in_mujoco(tmp_path):
    robot = loaded(tmp_path, linked=True, yaml="joints: {'*_[hc]*': {kp: 100, kd: 2}}")
    crank, knee = ([joint.name for joint in robot.joints].index(f"l-1-1_{name}") for name in ("crank", "knee"))
    gives = []
    for kind in (NativeEngine, MujocoEngine):
        engine = kind(Scene(robot), 1, 0.02)
        for _ in range(75):
            engine.step()
        gives.append(float(engine.joint_pos[0, crank] - engine.joint_pos[0, knee]))
    assert gives[1] > 0.004 and gives[0] == pytest.approx(gives[1], rel=0.35)


@pytest.mark.slow
def test_wheels_drive_straight_without_a_step_and_legs_step_sideways(tmp_path):
    task = plain(tmp_path, end="wheels", yaml="joints: {'*_[rhk]*': {kp: 150, kd: 3}}")
    highest = [float(engine.foot_pos[..., 2].max()) for engine in played(task, [0.8, 0, 0], 150)]
    assert max(highest[50:]) < 0.005
    assert task.engine.body_lin_vel[:, 0].mean() == pytest.approx(0.8, abs=0.05)
    assert task.engine.foot_force.sum(1).mean() == pytest.approx(task.robot.mass * 9.81, rel=0.1)
    assert max(float(engine.foot_pos[..., 2].max()) for engine in played(task, [0, 0.2, 0], 50)) > 0.03
    held = make_task("walk", robot=str(tmp_path / "walker.yaml"), rolls=False, engine="mujoco")
    assert not held.controller.speed_joints and held.config.catch_speed


@pytest.mark.slow
def test_two_wheels_balance_and_follow_before_any_training(tmp_path):
    task = plain(tmp_path, legs=2, end="wheels")
    assert task.config.max_sideways == 0
    upright = [float(engine.body_up[:, 2].min()) for engine in played(task, [0.4, 0, 0], 300)]
    assert min(upright) > 0.9 and task.engine.body_lin_vel[:, 0].mean() == pytest.approx(0.4, abs=0.15)


def test_two_wheels_do_not_roll_away_with_a_tilted_imu(tmp_path):
    task = plain(tmp_path, {"tilt_bias": (0.015, 0.015)}, legs=2, end="wheels")
    speeds = [float(engine.body_lin_vel[:, 0].mean()) for engine in played(task, [0, 0, 0], 500)]
    assert abs(np.mean(speeds[25:75])) > 0.05
    assert abs(np.mean(speeds[-100:])) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "has", "lacks", "footing"),
    [
        ({"legs": 2}, "standing_drift", "standing_speed", "balances"),
        ({"legs": 2, "end": "wheels"}, "wheel_lift", "foot_lift", "balances"),
        ({"end": "wheels", "size": 4}, "wheel_lift", "alternation", "stands"),
    ],
)
def test_check_and_deploy_suit_the_build_and_the_size(tmp_path, build, has, lacks, footing):
    path = walker(tmp_path, **build)
    policy = robo_rl.train("walk", path, tmp_path / "run", engine="mujoco", **TINY).policy
    metrics = robo_rl.check(policy, trials=2).metrics
    assert has in metrics and lacks not in metrics
    reference = 0.715 if build.get("legs") == 2 else 0.426
    assert metrics["foot_slip"].limit == pytest.approx(
        0.1 * math.sqrt(0.4 * build.get("size", 1) / reference), abs=2e-3
    )
    spec = spec_of(robo_rl.load_policy(policy))
    strides = spec.settle_time * robo_rl.load_policy(policy).metadata.training.settings["gait_hz"]
    assert spec.footing == footing and strides > 2  # or a hold would freeze it in mid-stride


def test_only_a_biped_on_points_steps_on_a_zero_command(tmp_path):
    assert [suited(tmp_path, legs=2, end=end).keeps_stepping for end in ("points", "soles", "wheels")] == [
        True,
        False,
        False,
    ]
    assert not suited(tmp_path).keeps_stepping


def test_slow_legs_raise_the_body_and_no_action_outruns_them(tmp_path):
    task = plain(tmp_path, yaml="joints: {'*': {velocity_limit: 1.5}}")
    assert task.robot.kp.min() > 4 * loaded(tmp_path).kp.max()
    heights = [float(engine.base_pos[0, 2]) for engine in played(task, [0.05, 0, 0], 250)]
    assert np.mean(heights[100:]) > task.robot.stand_height  # lifting alone would let it sink
    targets = []
    for sign in (1, 1, -1, -1):
        task.step(task.action * 0 + 5 * sign)
        targets.append(task.engine.control.clone())
    assert torch.stack(targets).diff(dim=0).abs().max() / task.dt == pytest.approx(0.65 * 1.5, rel=1e-3)


@pytest.mark.parametrize("side", [-1, 1])
def test_a_shoved_biped_steps_out_with_the_foot_on_that_side(tmp_path, side):
    task = make_task("walk", robot=str(walker(tmp_path, legs=2, end="soles")), engine="mujoco")
    controller = task.controller
    state = torch.zeros(1, controller.state_size)
    controller.gait(state).strides_left[:] = -1.0
    state[:, ANCHOR] = torch.tensor([0.0, side * 2 * controller.catch_speed])
    pose = torch.tensor(task.robot.default_pos, dtype=torch.float32)[None]
    upright = {"base_quat": torch.tensor([[1.0, 0, 0, 0]]), "base_ang_vel": torch.zeros(1, 3)}
    inputs = upright | {"joint_pos": pose, "joint_vel": 0 * pose, "command": torch.zeros(1, 3), "state": state}
    phase = controller.gait(controller.observe(inputs)[1]).phase
    lifted = int((phase * 2 * math.pi + controller.foot_phases).sin().argmax())
    assert task.robot.feet[lifted].stance[1] * side > 0


def test_an_even_stride_is_still_sweeping_back_as_the_foot_lands(tmp_path):
    def hip_speed_at_landing(**settings):
        path = str(walker(tmp_path, legs=2, end="soles"))
        still = {"guided_lift": 0.0, "guide_lead": 0.0, "gait_phases": [0.0, 0.5], "engine": "mujoco"}
        controller = make_task("walk", robot=path, **still, **settings).controller
        states = torch.zeros(2, controller.state_size)
        gait = controller.gait(states)
        gait.phase[:, 0], gait.strides_left[:], gait.command[:, 0] = torch.tensor([0.49, 0.51]), 2.0, 0.5
        return float(controller.guided_target(states, torch.zeros(2, controller.action_size)).diff(dim=0)[0, 1])

    assert hip_speed_at_landing() > 0.003
    assert hip_speed_at_landing(even_stance=0.0) == pytest.approx(0, abs=1e-5)


def test_a_correction_to_slow_legs_adds_up_over_ticks_within_their_speed(tmp_path):
    path = str(walker(tmp_path, yaml="joints: {'*': {velocity_limit: 1.5}}"))
    controller = make_task("walk", robot=path, engine="mujoco").controller
    state, base = torch.zeros(1, controller.state_size), controller.rest_target[None] + 0.1
    targets = [controller.rest_target[None]]
    for _ in range(30):
        target, state = controller.corrected(base, torch.ones(1, controller.action_size), state)
        targets.append(target)
    assert torch.cat(targets).diff(dim=0).max() == pytest.approx(0.65 * 1.5 / 50, rel=1e-3)
    assert (targets[-1] - base).numpy() == pytest.approx(
        controller.scales[0].item() * (1 - controller.smoothing), rel=1e-3
    )


def test_slow_legs_get_whole_rounds_when_they_crouch_and_no_bob_on_terrain(tmp_path):
    robot = loaded(tmp_path, yaml="joints: {'*': {velocity_limit: 2}}")
    crouching = preset(robot, replace(DEFAULTS, max_crouch=0.05))
    assert crouching.guided_rise and crouching.ppo.most_iterations == 2 * crouching.ppo.iterations
    assert not preset(robot, replace(DEFAULTS, terrain="rough", gait_hz=1.0)).guided_rise


def test_a_slow_gait_that_is_asked_for_stops_in_fewer_steps(tmp_path):
    robot = loaded(tmp_path)
    assert [preset(robot, replace(DEFAULTS, gait_hz=hz)).stopping_half_strides for hz in (None, 1.0)] == [4, 2]

"""Our engines beside plain MuJoCo on the untouched file."""

import mujoco
import numpy as np
import pytest
import torch

from generated_robots import STEP, airborne, sledge, urdf_tree
from robo_rl.physics import engine_class
from robo_rl.robots.formats.mjcf_writer import for_policy_file
from robo_rl.robots.load import robot_from_text, stored_robot
from robo_rl.scenes import Scene

STEPS = 100


def engines(text, native):
    """MuJoCo's on the file, and on the model that a policy file would hold; and the native one, if it can."""
    robot = robot_from_text(text, "test")
    versions = [("mujoco", robot), ("mujoco", stored_robot(for_policy_file(robot)))]
    versions += [("native", robot)] * (native and not robot.needs_mujoco)
    return robot, [engine_class(name)(Scene(version), 1, STEP, STEP) for name, version in versions]


def start(robot, ours, model, rng):
    """All from one random state. Returns MuJoCo's data, and where it keeps the robot's joints."""
    data, joints = mujoco.MjData(model), [model.joint(joint.name) for joint in robot.joints]
    places, dofs = [joint.qposadr[0] for joint in joints], [joint.dofadr[0] for joint in joints]
    data.qpos[places], data.qvel[dofs] = robot.default_pos, rng.uniform(-0.5, 0.5, len(dofs))
    data.qvel[dofs] *= [joint.name not in "ab" for joint in joints]  # tied fingers start together
    if robot.floating:
        data.qpos[:7], data.qvel[:6] = [0, 0, 5, 0.8, 0, 0.6, 0], rng.uniform(-1, 1, 6)
    for engine in ours:
        for fields, values in zip(engine.coordinates(), (data.qpos, data.qvel), strict=True):
            sizes = [field.shape[1] for field in fields]
            for field, part in zip(fields, torch.tensor(values[: sum(sizes)]).split(sizes), strict=True):
                field[:] = part
    return data, places, dofs


def assert_alike(ours, data, tolerance):
    for engine in ours:
        qpos, qvel = (torch.cat(fields, 1)[0].numpy() for fields in engine.coordinates())
        assert qpos == pytest.approx(data.qpos[: len(qpos)], abs=tolerance / 10), engine.name
        assert qvel == pytest.approx(data.qvel[: len(qvel)], abs=tolerance), engine.name


@pytest.mark.parametrize("seed", range(20))
def test_masses_joints_and_actuators(seed):
    """The first actuator of each joint is given the control that means our target, and MuJoCo does the rest."""
    text, rng = airborne(seed), np.random.default_rng(seed)
    model, (robot, ours) = mujoco.MjModel.from_xml_string(text), engines(text, native=seed < 6)
    data, places, _ = start(robot, ours, model, rng)
    firsts = {}
    for actuator in reversed(range(model.nu)):
        on_tendon = model.actuator_trntype[actuator] == mujoco.mjtTrn.mjTRN_TENDON
        firsts["b" if on_tendon else model.joint(model.actuator_trnid[actuator, 0]).name] = actuator
    assert sorted(robot.driven_names) == sorted(firsts)

    targets, motors = rng.uniform(-0.6, 0.6, len(firsts)), []
    for joint, name, target in zip(robot.driven, robot.driven_names, targets, strict=True):
        actuator = firsts[name]
        gear, gain = model.actuator_gear[actuator, 0] * (1.1 if name == "b" else 1), model.actuator_gainprm[actuator, 0]
        constant, stiffness = model.actuator_biasprm[actuator, :2]
        data.ctrl[actuator] = -(constant + stiffness * gear * target) / gain
        if not stiffness:  # a plain motor leaves the gains to us
            motors.append((actuator, places[joint], target, gear))
            for engine in ours:
                engine.kp[0, joint], engine.kd[0, joint] = 5.0, 0.0
    for engine in ours:
        engine.control[0] = torch.tensor(targets)
    for _ in range(STEPS):
        for actuator, place, target, gear in motors:
            data.ctrl[actuator] = 5.0 * (target - data.qpos[place]) / gear
        mujoco.mj_step(model, data)
        for engine in ours:
            engine.step()
    assert_alike(ours, data, 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_contacts_with_the_floor(seed):
    """It settles, and then slides. The native engine's contacts are softer, so it only has to slow down as much."""
    text = sledge(seed)
    model, (_, ours) = mujoco.MjModel.from_xml_string(text), engines(text, native=seed < 4)
    data = mujoco.MjData(model)
    data.qpos[2] = 0.04
    for engine in ours:
        engine.base_pos[0, 2] = 0.04
    for speed in (0.0, 4.0):
        height, data.qvel[0] = data.qpos[2], speed
        heights = [float(engine.base_pos[0, 2]) for engine in ours]
        mujoco.mj_step(model, data, 300)
        for engine in ours:
            engine.base_lin_vel[0, 0] = speed
            for _ in range(300):
                engine.step()
    for engine, own in zip(ours, heights, strict=True):
        rest, slowing = (0.002, 0.15) if engine.name == "native" else (1e-5, 0.01)
        assert own == pytest.approx(height, abs=rest), engine.name
        assert float(engine.base_lin_vel[0, 0]) == pytest.approx(data.qvel[0], abs=slowing), engine.name


@pytest.mark.parametrize("seed", range(3))
def test_urdf(seed):
    """MuJoCo's own reader adds no motors, so the test applies their torques, and the armature that we report."""
    text, rng = urdf_tree(seed), np.random.default_rng(seed)
    model, (robot, ours) = mujoco.MjModel.from_xml_string(text), engines(text, native=seed < 1)
    data, places, dofs = start(robot, ours, model, rng)
    efforts = np.array([model.jnt_actfrcrange[model.joint(joint.name).id, 1] for joint in robot.joints])
    assert robot.driven == np.flatnonzero(efforts).tolist()
    model.dof_armature[dofs] = [joint.armature for joint in robot.joints]
    for engine in ours:
        engine.control[:], engine.kp[:], engine.kd[:] = 0.3, 5.0, 0.0
    for _ in range(STEPS):
        data.qfrc_applied[dofs] = (5.0 * (0.3 - data.qpos[places])).clip(-efforts, efforts)
        mujoco.mj_step(model, data)
        for engine in ours:
            engine.step()
    assert_alike(ours, data, 0.001)

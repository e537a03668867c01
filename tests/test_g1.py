"""The built-in G1 against its maker's file, and the engines under its maker's own walking policy."""

from xml.etree import ElementTree

import mujoco
import numpy as np
import onnxruntime
import pytest
import torch
import yaml

from robo_rl.physics import engine_class
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.analysis.symmetry import find_symmetry
from robo_rl.robots.load import load_robot
from robo_rl.scenes import Scene

COMMANDS = [(0.5, 0, 0), (1, 0, 0), (-0.5, 0, 0), (0, 0.3, 0), (0.5, 0, 0.2), (0, 0, 0)]  # m/s, m/s, rad/s


@pytest.fixture(scope="module")
def ours():
    return load_robot("g1")


@pytest.fixture(scope="module")
def theirs(vendor):
    return load_robot(vendor("g1/g1_29dof.xml"))


def random_poses(robot, count):
    low, high = np.array([joint.limits for joint in robot.joints]).T
    return np.random.default_rng(0).uniform(low, high, (count, len(low)))


def soles_and_mass_matrix(robot, pose):
    model = robot.spec.copy().compile()
    data, matrix = posed(model, pose), np.zeros((model.nv, model.nv))
    mujoco.mj_forward(model, data)
    for row, unit in zip(matrix, np.eye(model.nv), strict=True):
        mujoco.mj_mulM(model, data, row, unit)
    return data.geom_xpos[[robot.shapes[index].geom for foot in robot.feet for index in foot.shapes]], matrix


def test_joints_and_masses_are_the_makers(ours, theirs):
    assert ours.driven_names == theirs.driven_names
    assert [link.mass for link in ours.links] == pytest.approx([link.mass for link in theirs.links], rel=1e-3)
    for mine, other in zip(ours.joints, theirs.joints, strict=True):
        assert (*mine.limits, mine.torque_limit) == pytest.approx((*other.limits, other.torque_limit), abs=1e-3)


def test_top_speeds_are_the_makers(ours, vendor):
    joints = ElementTree.parse(vendor("g1/g1_29dof.urdf")).iterfind("joint[@type='revolute']")
    speeds = {joint.get("name"): float(joint.find("limit").get("velocity")) for joint in joints}
    assert {joint.name: joint.velocity_limit for joint in ours.joints} == speeds


def test_soles_and_mass_matrix_are_the_makers_in_any_pose(ours, theirs):
    for pose in random_poses(ours, 10):
        soles, matrix = soles_and_mass_matrix(ours, pose)
        their_soles, their_matrix = soles_and_mass_matrix(theirs, pose)
        assert soles == pytest.approx(their_soles, abs=3e-4)
        scale = np.sqrt(their_matrix.diagonal())  # so that a wrist counts as much as a hip
        assert np.abs((matrix - their_matrix) / np.outer(scale, scale)).max() < 0.003


def test_home_pose_balances_on_flat_soles(ours):
    centre = posed(ours.spec.copy().compile(), ours.default_pos).subtree_com[1]
    assert [len(foot.shapes) for foot in ours.feet] == [4, 4]
    assert centre[:2] == pytest.approx(np.mean([foot.stance[:2] for foot in ours.feet], 0), abs=0.005)
    assert ours.spec.key("home").qpos[2] == pytest.approx(ours.stand_height, abs=0.001)
    assert ours.warnings == ()


def test_left_and_right_are_exact_images(ours):
    mirror, model = find_symmetry(ours).joints, ours.spec.copy().compile()
    for pose in random_poses(ours, 3):
        image = pose[list(mirror.sources)] * mirror.signs
        assert posed(model, image).subtree_com[1] * [1, -1, 1] == pytest.approx(posed(model, pose).subtree_com[1])
    assert ours.default_pos[list(mirror.sources)] * mirror.signs == pytest.approx(ours.default_pos)


def test_limbs_touch_when_crossed_but_not_in_a_stride(ours):
    model = ours.spec.copy().compile()

    def contacts(**offsets):
        data = posed(model, ours.default_pos + [offsets.get(name[: -len("_joint")], 0) for name in ours.driven_names])
        mujoco.mj_collision(model, data)
        return data.ncon

    for swing in np.linspace(-0.7, 0.7, 15):
        legs = {"left_hip_pitch": swing, "right_hip_pitch": -swing, "left_hip_roll": 0.15, "right_hip_roll": 0.15}
        assert contacts(**legs) == contacts(**legs, left_knee=0.7, left_shoulder_pitch=-swing) == 0
    assert contacts(left_hip_roll=-0.25, right_hip_roll=0.25) > 0
    assert contacts(left_shoulder_roll=-0.5) > 0


class _DeployLoader(yaml.SafeLoader):
    """The file marks "all joints" with a Python tag, which is read as plain null."""


_DeployLoader.add_constructor("tag:yaml.org,2002:python/object/apply:builtins.slice", lambda *_: None)


class UnitreePolicy:
    """A unitree_rl_lab policy, driving each environment of an engine at that environment's command."""

    def __init__(self, folder):
        self.deploy = yaml.load((folder / "deploy.yaml").read_text(), _DeployLoader)
        self.motors = self.deploy["joint_ids_map"]  # the robot's joint for each of the network's
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.network = onnxruntime.InferenceSession(folder / "policy.onnx", options)

    def engine(self, name, robot, count):
        """The robot standing in the policy's default pose, with its gains."""
        engine = engine_class(name)(Scene(robot), count, self.deploy["step_dt"])
        engine.kp[:], engine.kd[:] = torch.tensor(self.deploy["stiffness"]), torch.tensor(self.deploy["damping"])
        engine.joint_pos[:, self.motors] = torch.tensor(self.deploy["default_joint_pos"])
        engine.refresh()
        engine.base_pos[:, 2] -= engine.foot_pos[..., 2].amin(1)
        engine.refresh()
        return engine

    def walk(self, engine, commands, seconds):
        """Yields after each step."""
        deploy, history = self.deploy, {}
        output, action = deploy["actions"]["JointPositionAction"], np.zeros((len(commands), len(self.motors)))
        for _ in range(round(seconds / deploy["step_dt"])):
            readings = {
                "base_ang_vel": engine.base_ang_vel.numpy(),
                "projected_gravity": -engine.body_up.numpy(),
                "velocity_commands": np.array(commands),
                "joint_pos_rel": engine.joint_pos.numpy()[:, self.motors] - deploy["default_joint_pos"],
                "joint_vel_rel": engine.joint_vel.numpy()[:, self.motors],
                "last_action": action,
            }
            for name, term in deploy["observations"].items():
                frame = readings[name] * term["scale"]
                history[name] = [*history.get(name, [frame] * term["history_length"])[1:], frame]
            observed = np.hstack([frame for frames in history.values() for frame in frames]).astype(np.float32)
            action = np.vstack([self.network.run(None, {"obs": row[None]})[0] for row in observed])
            engine.control.numpy()[:, self.motors] = action * output["scale"] + output["offset"]
            engine.step()
            yield


@pytest.fixture(scope="module")
def unitree_policy(vendor):
    return UnitreePolicy(vendor("../policies/unitree_rl_lab_g1"))


def mean_velocities(policy, engine, commands):
    """Forward, sideways and turning, over five seconds once under way."""
    samples = []
    for _ in policy.walk(engine, commands, 7):
        assert (engine.body_up[:, 2] > 0.9).all(), "a robot fell"
        samples.append(np.c_[engine.body_lin_vel[:, :2], engine.base_ang_vel[:, 2]])
    return np.mean(samples[len(samples) * 2 // 7 :], 0)


@pytest.mark.slow
def test_native_engine_is_fair_to_the_makers_policy(unitree_policy, theirs):
    in_mujoco, in_native = (
        mean_velocities(unitree_policy, unitree_policy.engine(name, theirs, len(COMMANDS)), COMMANDS)
        for name in ("mujoco", "native")
    )
    assert in_mujoco[0, 0] == pytest.approx(0.5, abs=0.05)
    assert in_native == pytest.approx(in_mujoco, abs=0.05)


def test_makers_policy_walks_the_builtin_robot_without_self_contact(unitree_policy, ours):
    engine = unitree_policy.engine("mujoco", ours, 1)
    assert not any(engine.self_contacts().any() for _ in unitree_policy.walk(engine, COMMANDS[:1], 4))
    assert engine.base_pos[0, 0] == pytest.approx(2, abs=0.3)

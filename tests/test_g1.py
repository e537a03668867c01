"""The built-in G1 against its maker's file."""

from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest

from robo_rl.robots.load import load_robot
from robo_rl.robots.stance import posed
from robo_rl.robots.symmetry import find_symmetry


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

"""The robot model as a robot's computer reads it, against MuJoCo."""

import mujoco
import numpy as np
import pytest

from robo_rl import quaternions
from robo_rl.control.model.body import Body
from robo_rl.control.model.urdf import urdf_of
from robo_rl.robots.formats.mjcf_writer import self_contained
from robo_rl.robots.load import load_robot
from support import random_tree


def link_poses(model, positions, names, root):
    data = mujoco.MjData(model)
    for joint, position in positions.items():
        data.joint(joint).qpos = position
    mujoco.mj_kinematics(model, data)
    axes, origin = data.body(root).xmat.reshape(3, 3), data.body(root).xpos
    return np.array([axes.T @ np.c_[data.body(n).xpos - origin, data.body(n).xmat.reshape(3, 3)] for n in names])


@pytest.mark.parametrize("source", ["go2", "g1", "so101", *range(6)])
def test_links_are_where_mujoco_has_them_and_so_are_the_urdfs(source):
    robot, rng = load_robot(source) if isinstance(source, str) else random_tree(source), np.random.default_rng(0)
    body, names = Body(self_contained(robot.spec)), [link.name for link in robot.links]
    positions, root = {joint.name: rng.uniform(-0.5, 0.5) for joint in robot.joints}, body.parts[0].name
    expected, poses = link_poses(robot.model, positions, names, root), body.poses(positions)
    found = [np.c_[poses[n].pos, np.array([quaternions.rotated(poses[n].quat, a) for a in np.eye(3)]).T] for n in names]
    assert np.array(found) == pytest.approx(expected, abs=1e-4)
    assert (body.mass, body.floating) == (pytest.approx(robot.mass, rel=1e-4), robot.floating)

    options = '<mujoco><compiler fusestatic="false" discardvisual="false" boundmass="1" boundinertia="1"/></mujoco>'
    drawn = mujoco.MjModel.from_xml_string(
        urdf_of(body, "a <robot>", robot.actuation()).replace("<link", options + "<link", 1)
    )
    assert link_poses(drawn, positions, names, root) == pytest.approx(expected, abs=1e-4)
    assert drawn.ngeom >= robot.model.ngeom


def test_mass_that_a_density_implies_is_counted():
    kinds = ("sphere", "box", "capsule", "cylinder", "ellipsoid")
    geoms = "".join(f'<geom type="{kind}" size=".1 .2 .3"/>' for kind in kinds) + '<geom size=".1" density="9"/>'
    text = f"<mujoco><worldbody><body><joint/>{geoms}</body></worldbody></mujoco>"
    assert Body(text).mass == pytest.approx(mujoco.MjModel.from_xml_string(text).body_mass.sum())


def test_euler_angles_round_trip_even_straight_up():
    rng = np.random.default_rng(0)
    for pitch in [*rng.uniform(-1.5, 1.5, 50), np.pi / 2, -np.pi / 2]:
        quat = quaternions.from_euler(rng.uniform(-3, 3), pitch, rng.uniform(-3, 3))
        assert abs(quaternions.from_euler(*quaternions.to_euler(quat)) @ quat) == pytest.approx(1)
        assert np.cos(quaternions.tilt(quat)) == pytest.approx(quaternions.rotated(quat, np.eye(3)[2])[2])

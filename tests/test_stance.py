"""Feet, the standing pose and the base's frame come from geometry alone."""

import re

import mujoco
import numpy as np
import pytest

import robo_rl
from robo_rl.inspection.editable import editable_yaml
from robo_rl.physics.mujoco.engine import MujocoEngine
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.analysis.statics import standing_torque
from robo_rl.robots.analysis.symmetry import find_symmetry
from robo_rl.robots.formats.mjcf_writer import self_contained
from robo_rl.robots.load import builtin_robots, load_robot, robot_from_text
from robo_rl.robots.read import ReadOptions
from robo_rl.scenes import Scene
from robo_rl.simulation.loading import robot_for
from robo_rl.tasks.locomotion.config import alternating_phases
from robot_files import biped, dog, inertial, joint, link, load, named, shape, warned
from support import ROOT, TINY

HEXAPOD = ROOT / "tests" / "robots" / "hexapod.urdf.xacro"
FRAMES = {  # forward, left and up
    "y forward": ((0, 1, 0), (-1, 0, 0), (0, 0, 1)),
    "y up": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "y up and z ahead": ((0, 0, -1), (-1, 0, 0), (0, 1, 0)),
}


def by_place(robot):
    """A row for each joint and for each foot, in an order that depends on nothing but where they are."""
    anchors = posed(robot.model, robot.default_pos).xanchor[1:]
    joints = np.c_[anchors, robot.default_pos, robot.kp, robot.kd]
    feet = np.c_[[foot.stance for foot in robot.feet], alternating_phases(robot)]
    return np.concatenate([np.ravel(sorted(rows.round(2).tolist())) for rows in (joints, feet)])


def with_footprint(text, height):
    above = joint("lift", "base_footprint", "trunk", "fixed", "", f"0 0 {height}")
    return text.replace("</robot>", f"{link('base_footprint', '')}{above}</robot>")


def test_names_and_the_order_of_joints_play_no_part(tmp_path):
    shuffled = dog(legs=((-1, -1), (1, 1), (-1, 1), (1, -1)))
    lies = {"trunk": "foot", "front": "wrist", "rear": "front", "left": "right", "right": "a", "shin": "head"}
    renamed = load(tmp_path, re.sub("|".join(lies), lambda word: lies[word[0]], shuffled))
    assert [foot.name for foot in renamed.feet][:2] == ["front_a_head", "wrist_right_head"]
    assert by_place(renamed) == pytest.approx(by_place(load(tmp_path, dog())), abs=0.011)


def test_hexapod_gets_six_feet_in_two_tripods():
    robot = load_robot(HEXAPOD)
    phases = dict(zip((foot.name for foot in robot.feet), alternating_phases(robot), strict=True))
    assert phases == {"tip1": 0.5, "tip2": 0, "tip3": 0.5, "tip4": 0, "tip5": 0.5, "tip6": 0}
    assert find_symmetry(robot).feet.sources == (3, 4, 5, 0, 1, 2)


@pytest.mark.parametrize("name", ["hexapod", "dog", "dog with y up"])
def test_worked_out_pose_stands_in_mujoco(tmp_path, name):
    texts = {"dog": dog(), "dog with y up": dog(FRAMES["y up"])}
    robot = load(tmp_path, texts[name]) if name in texts else load_robot(HEXAPOD)
    engine = MujocoEngine(Scene(robot), 1, 0.5)
    engine.control.numpy()[:] += standing_torque(robot) / robot.kp  # as an untrained policy does, against the sag
    for _ in range(4):
        engine.step()
    assert engine.body_up[0, 2] > 0.99
    assert engine.base_pos[0, 2] == pytest.approx(robot.stand_height, rel=0.05)
    assert engine.foot_force.min() > 0.4 * robot.mass * 9.81 / len(robot.feet)
    assert not engine.link_force.any() and not engine.self_contacts().any()


@pytest.mark.parametrize("height", [0.2, 0.23, 0.32])
def test_root_link_near_the_ground_is_not_the_base(tmp_path, height):
    robot, usual = load(tmp_path, with_footprint(dog(), height)), load(tmp_path, dog())
    assert by_place(robot) == pytest.approx(by_place(usual), abs=0.011)
    assert warned(robot, "new link", f"(0, 0, {height})", "base_footprint") and not warned(usual, "new link")


def test_a_low_root_link_stays_the_base_if_asked_and_inspect_writes_that(tmp_path):
    (tmp_path / "dog.urdf").write_text(with_footprint(dog(), 0.2))
    (file := tmp_path / "dog.yaml").write_text("file: dog.urdf\nrecentre: false")
    robot = load_robot(file)
    assert robot.links[0].name == "base_footprint" and warned(robot, "near the ground")
    file.write_text(editable_yaml(robot, file, ReadOptions(), tmp_path, walks=True))
    assert load_robot(file).links[0].name == "base_footprint"


def test_run_that_began_on_the_files_own_root_keeps_it(tmp_path, monkeypatch):
    (file := tmp_path / "dog.urdf").write_text(with_footprint(dog(), 0.2))
    with monkeypatch.context() as earlier:
        earlier.setattr("robo_rl.robots.load.origin_is_low", lambda robot: False)
        robo_rl.train("walk", file, tmp_path / "run", engine="mujoco", stop_after=1, **TINY)
    policy = robo_rl.load_policy(robo_rl.train("walk", file, tmp_path / "run", resume=True).policy)
    assert "robo_rl_base" not in policy.metadata.robot_model
    assert robot_for(policy, file).links[0].name == "base_footprint"


@pytest.mark.parametrize("frame", FRAMES)
def test_urdf_in_another_frame_is_turned_and_keeps_its_links(tmp_path, frame):
    robot, usual = load(tmp_path, dog(FRAMES[frame])), load(tmp_path, dog())
    assert by_place(robot) == pytest.approx(by_place(usual), abs=0.011)
    assert warned(robot, "new link", "is forward")
    for version in (robot, robot_from_text(self_contained(robot.spec), "test")):
        trunk = named(version.links, "trunk")
        assert trunk.rotation == pytest.approx(np.array(FRAMES[frame]), abs=1e-5)
        assert trunk.inertia.diagonal() == pytest.approx(np.abs(np.dot([0.01, 0.04, 0.045], FRAMES[frame])))
        assert (version.mass, len(version.shapes), len(version.feet)) == (pytest.approx(6), 5, 4)


@pytest.mark.parametrize(
    ("name", "placed", "doubt"),
    [
        ("go2", 'pos="0 0 0.3"', "origin is near the ground"),
        ("go2", 'quat="1 0 0 1"', "not to face along"),
        ("g1", 'quat="0 0 0 1"', "not to face along"),
    ],
)
def test_mjcf_in_another_frame_is_reported(name, placed, doubt):
    text = builtin_robots()[name].read_text().replace("<freejoint/>", "")
    text = re.sub(r'(<body name="\w+") pos="[^"]*"', rf'<body name="outer"><freejoint/>\1 {placed}', text, count=1)
    assert warned(robot_from_text(text.replace("</worldbody>", "</body></worldbody>"), "test"), doubt)


@pytest.mark.parametrize(
    ("addition", "feet"),
    [
        (link("load", inertial(), shape()) + joint("fix", "base", "load", "fixed", "", "0 0 0.2"), 2),
        (link("load", inertial(), shape()) + joint("fix", "base", "load", "fixed", "", "0 0 -0.32"), 0),
        (link("load", inertial(20)) + joint("fix", "base", "load", "fixed", "", "0 0.6 0"), 0),
    ],
    ids=["a trunk on legs", "arms beside a pedestal", "fingers far from the weight"],
)
def test_limbs_are_legs_only_if_the_robot_stands_on_them(tmp_path, addition, feet):
    robot = load(tmp_path, biped(addition))
    assert (len(robot.feet), robot.floating) == (feet, feet > 0)


def test_links_that_overlap_only_in_the_default_pose_do_not_collide(tmp_path):
    """The bulge is where the crouch puts a foot, and clear of the straight leg."""
    plain = load(tmp_path, dog())
    x, y, z = plain.feet[0].stance
    bulge = shape('<sphere radius="0.02"/>', xyz=f"{x} {y} {z + 0.05}")
    text = dog().replace("</link>", f"{bulge}</link>", 1)
    joints = {
        joint.name: {"default_pos": float(pos)} for joint, pos in zip(plain.joints, plain.default_pos, strict=True)
    }
    load(tmp_path, text)
    robot = load(tmp_path, f"{{file: robot.urdf, floating: true, joints: {joints}}}", "robot.yaml")
    data = posed(robot.model, robot.default_pos)
    mujoco.mj_collision(robot.model, data)
    assert data.ncon == 0 and warned(robot, "overlap", "trunk and front_left_shin")

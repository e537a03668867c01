"""A robot's YAML file overrides what would be worked out."""

import numpy as np
import pytest
import yaml

import robo_rl
from robo_rl.errors import InputError
from robo_rl.inspection.editable import editable_yaml
from robo_rl.robots.analysis.symmetry import find_symmetry
from robo_rl.robots.formats.mjcf_writer import self_contained
from robo_rl.robots.load import load_robot, robot_from_text
from robo_rl.robots.profile import profile_settings
from robo_rl.robots.read import ReadOptions
from robot_files import dog, named, warned, write
from support import TINY, make_task

Y_FORWARD = ((0, 1, 0), (-1, 0, 0), (0, 0, 1))


@pytest.fixture
def saved(tmp_path):
    """Writes a YAML file for a URDF in the folder below it."""

    def save(lines, description=None):
        write(tmp_path / "parts" / "dog.urdf", description or dog())
        return write(tmp_path / "dog.yaml", lines if "file:" in lines else f"file: parts/dog.urdf\n{lines}")

    return save


@pytest.mark.parametrize(("file", "name"), [("parts/dog.urdf", "rear_left_knee"), ("go2", "RL_calf_joint")])
def test_a_joints_values_take_effect_on_that_joint_alone(saved, file, name):
    values = "{default_pos: -1.5, kp: 77, kd: 0.7, torque_limit: 70, armature: 7e-3}"
    usual = load_robot(saved(f"file: {file}"))
    robot = load_robot(saved(f"file: {file}\njoints: {{{name}: {values}}}"))
    chosen = np.array(robot.driven_names) == name
    for key, value in {"default_pos": -1.5, "kp": 77, "kd": 0.7, "torque_limits": 70}.items():
        assert robot.actuation()[key] == pytest.approx(np.where(chosen, value, usual.actuation()[key])), key
    in_policy_file = named(robot_from_text(self_contained(robot.spec), "test").joints, name)
    assert (in_policy_file.torque_limit, in_policy_file.armature) == pytest.approx((70, 0.007))


def test_the_whole_robots_values_take_effect(saved):
    robot = load_robot(saved("symmetric: no\ncontact_stiffness: 1234\nfeet: [rear_left_shin, rear_right_shin]"))
    assert (find_symmetry(robot), robot.contact_stiffness, robot.floating) == (None, 1234, True)
    assert [foot.name for foot in robot.feet] == ["rear_left_shin", "rear_right_shin"]
    assert find_symmetry(load_robot(saved("")))
    assert not load_robot(saved("floating: false")).floating


@pytest.mark.parametrize(("forward", "ahead"), [("+y", "front"), ("-y", "rear"), ("+x", "right")])
def test_forward_can_be_chosen(saved, forward, ahead):
    robot = load_robot(saved(f"forward: {forward}", dog(Y_FORWARD)))
    assert [foot.stance[0] > 0 for foot in robot.feet] == [ahead in foot.name for foot in robot.feet]
    assert not warned(robot, "not to face")


def test_up_can_be_chosen(saved):
    upside_down = dog(((1, 0, 0), (0, -1, 0), (0, 0, -1)))
    assert load_robot(saved("up: -z", upside_down)).stand_height == pytest.approx(load_robot(saved("")).stand_height)


@pytest.mark.parametrize("description", [dog(), dog(Y_FORWARD)], ids=["usual", "turned"])
def test_what_was_worked_out_reads_back_as_the_same_robot(saved, description):
    robot = load_robot(saved("", description))
    again = load_robot(saved(yaml.safe_dump(profile_settings(robot, "parts/dog.urdf", ReadOptions())), description))
    assert again.actuation() == robot.actuation()
    assert [foot.stance.tolist() for foot in again.feet] == [foot.stance.tolist() for foot in robot.feet]
    assert not warned(again, "worked out")


def test_its_walk_settings_override_the_suited_ones_and_yield_to_flags(saved):
    path = saved("walk: {max_forward: 0.33, max_sideways: 0.22, rewards: {alive: 7}}")
    config = make_task("walk", robot=str(path), engine="mujoco", max_sideways=0.11).config
    assert (config.max_forward, config.max_sideways, config.rewards.alive) == (0.33, 0.11, 7)
    with pytest.raises(InputError, match=r"dog\.yaml, under 'walk'.*Did you mean 'max_forward'"):
        make_task("walk", robot=str(saved("walk: {max_foward: 1}")))


def test_any_task_has_a_section_under_tasks_which_inspect_keeps(saved, tmp_path):
    path = saved("walk: {max_forward: 0.33}\ntasks: {walk: {max_sideways: 0.22}, balance: {episode_seconds: 8}}")
    config = make_task("walk", robot=str(path), engine="mujoco").config
    assert (config.max_forward, config.max_sideways) == (0.33, 0.22)
    robot = load_robot(path)
    (tmp_path / "again.yaml").write_text(editable_yaml(robot, path, ReadOptions(), tmp_path, walks=True))
    assert load_robot(tmp_path / "again.yaml").task_settings["balance"] == {"episode_seconds": 8}
    for text in ("tasks: [balance]", "tasks: {balance: 8}"):
        with pytest.raises(InputError, match="must be written like"):
            load_robot(saved(text))


def test_resume_notices_an_edited_gain(saved, tmp_path):
    robo_rl.train("walk", saved("file: go2\njoints: {RL_calf_joint: {kp: 30}}"), tmp_path / "run", stop_after=1, **TINY)
    saved("file: go2\njoints: {RL_calf_joint: {kp: 31}}")
    with pytest.raises(InputError, match="not as it was"):
        robo_rl.train("walk", out=tmp_path / "run", resume=True)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("format: 2", "format 2.*Upgrade"),
        ("file: ''", "neither 'file' nor 'rotors'.*robo-rl inspect"),
        ("file: gone.urdf", r"gone\.urdf does not exist"),
        ("file: dog.yaml", "another YAML file"),
        ("symetric: no", "Did you mean 'symmetric'"),
        ("joints: [a]", "'joints' must be written like"),
        ("joints: {rear_left_knee: 3}", "'rear_left_knee': write its values like"),
        ("joints: {rear_left_kne: {kp: 3}}", "Did you mean 'rear_left_knee'"),
        ("joints: {rear_left_knee: {kp: -3}}", "'rear_left_knee'.*'kp'.*at least"),
        ("joints: {rear_left_knee: {default_pos: 90}}", "'rear_left_knee' is 90.*-2 to 2"),
        ("feet: rear_left_shin", "'feet' must be written like"),
        ("feet: [trunk]", "unknown foot 'trunk'.*front_left_shin"),
        ("xacro_args: {arm: true}", "not xacro"),
        ("forward: ahead", r"one of \+x, -x"),
        ("forward: +y\nup: -y", "two different axes"),
        ("up: -z", "then stands"),
        ("file: go2\nforward: +y", "turn a URDF"),
        ("file: go2\nfloating: false", "Edit its free joint"),
    ],
)
def test_bad_file_is_refused_with_the_fix(saved, lines, cause):
    with pytest.raises(InputError, match=cause):
        load_robot(saved(lines))

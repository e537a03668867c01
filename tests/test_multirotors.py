"""Multirotors as settings, the refusal of those that can't be controlled, and `fly` on craft of other sizes."""

import math
import re

import numpy as np
import pytest
import torch
import yaml

import robo_rl
from robo_rl.errors import InputError
from robo_rl.robots.analysis.multirotor import hover_thrust, mixer
from robo_rl.robots.formats.multirotor_file import multirotor_settings, spec_from_settings
from robo_rl.robots.load import load_robot, robot_from_text
from robo_rl.tasks.flight.fly import Fly
from support import ROOT, TINY, make_task


def ring(count, arm, first=None, height=0.03):
    """Rotors of alternating spin; by default none points straight ahead."""
    angles = np.radians((180 / count if first is None else first) + np.arange(count) * 360 / count)
    return [
        {"pos": [round(arm * math.cos(angle), 4), round(arm * math.sin(angle), 4), height], "spin": (-1) ** index}
        for index, angle in enumerate(angles)
    ]


def changed(rotors, **values):
    """Each keyword lists that key's value for the first few rotors."""
    return [
        rotor | {key: listed[index] for key, listed in values.items() if index < len(listed)}
        for index, rotor in enumerate(rotors)
    ]


X = ring(4, 0.25)
QUAD = {"mass": 1.5, "max_thrust": 8.5, "rotors": X}
HEXA = {"mass": 4, "max_thrust": 14, "lag": [0.08, 0.12], "inertia": [0.13, 0.13, 0.24], "torque_per_thrust": 0.02}
HEXA |= {"rotors": ring(6, 0.4)}
PLUS = {"mass": 0.9, "max_thrust": 5, "rotors": ring(4, 0.2, first=0)}
COAXIAL = {"mass": 6, "max_thrust": 16, "drag": 0.1}
COAXIAL |= {"rotors": ring(4, 0.38, height=0.05) + changed(ring(4, 0.38, height=-0.05), spin=[-1, 1, -1, 1])}
ODD = QUAD | {"com": [0.02, -0.01, -0.03], "inertia": [0.02, 0.025, 0.04, 0.001, -0.002, 0]}
ODD |= {"rotors": changed(X, axis=[[0, 1, 10]], max_thrust=[None, 7], torque_per_thrust=[None, None, 0.03])}
FLAT = QUAD | {"inertia": [0.0123454, 0.0123454, 0.0246908]}


def craft(settings, warnings=None):
    return robot_from_text(spec_from_settings(settings, [] if warnings is None else warnings).to_xml(), "test")


def saved(settings, folder):
    path = folder / "craft.xml"
    path.write_text(spec_from_settings(settings, []).to_xml())
    return path


def figures(robot):
    """All that an engine takes from a multirotor."""
    (body,) = robot.links
    rotors = [[*r.pos, *r.axis, r.spin, *r.thrust_curve, r.torque_per_thrust, *r.lag, r.drag] for r in robot.rotors]
    return np.r_[body.mass, body.com, body.inertia.ravel() / body.inertia.max(), body.inertia.max(), np.ravel(rotors)]


def test_settings_describe_the_same_craft_as_mjcf():
    text = """
        mass: 0.0306
        inertia: [94e-7, 9.6e-6, 1.75e-5]
        thrust_curve: [0.003525, 0.014373, 0.09223]
        torque_per_thrust: 0.004665
        lag: [0.055, 0.249]
        drag: 2e-3
        rotors:
          - {pos: [0.028, -0.028], spin: ccw}
          - {pos: [-0.028, -0.028], spin: CW}
          - {pos: [-0.028, 0.028, 0], spin: -1}
          - {pos: [0.028, 0.028, 0], spin: +1}
    """
    warnings = []
    robot = craft(yaml.safe_load(text), warnings)
    assert figures(robot) == pytest.approx(figures(load_robot("crazyflie")), abs=1e-9)
    assert (warnings, robot.warnings, len(robot.shapes)) == ([], (), 1)


def test_each_guess_is_reported_with_its_value():
    warnings = []
    robot = craft(QUAD, warnings)
    assert [warning.split("'")[1] for warning in warnings] == ["inertia", "torque_per_thrust", "lag", "drag"]
    assert "0.019, 0.019, 0.035" in warnings[0]
    assert robot.links[0].inertia == pytest.approx(np.diag([0.019, 0.019, 0.035]), abs=1e-6)


def test_a_rotors_own_values_come_first():
    rotors = craft(ODD | {"torque_per_thrust": 0.01}).rotors
    assert [rotor.max_thrust for rotor in rotors] == pytest.approx([8.5, 7, 8.5, 8.5], rel=1e-5)
    assert [rotor.torque_per_thrust for rotor in rotors] == pytest.approx([0.01, 0.01, 0.03, 0.01], rel=1e-5)
    assert rotors[0].axis == pytest.approx([0, 0.0995, 0.995], abs=1e-4)


@pytest.mark.parametrize("settings", [None, QUAD, COAXIAL, ODD, FLAT], ids=["mjcf", "quad", "coaxial", "odd", "flat"])
def test_written_settings_give_the_same_craft(settings):
    robot, warnings = craft(settings) if settings else load_robot("crazyflie"), []
    written = multirotor_settings(robot)
    again = craft(yaml.safe_load(yaml.safe_dump(written)), warnings)
    assert figures(again) == pytest.approx(figures(robot), rel=2e-4, abs=2e-5)
    assert [again.name, *(rotor.name for rotor in again.rotors)] == [robot.name, *(r.name for r in robot.rotors)]
    assert warnings == []


def test_a_robot_with_joints_has_no_such_settings():
    with pytest.raises(InputError, match="MJCF"):
        multirotor_settings(load_robot("go2"))


def test_names_stay_text():
    names = ['"/><body name="x', "a & b", 3, "ротор\u200d"]
    robot = craft(QUAD | {"name": 450, "rotors": changed(X, name=names)})
    assert (robot.name, [rotor.name for rotor in robot.rotors]) == ("450", [*map(str, names)])


def test_the_manuals_example_can_hover(tmp_path):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "multirotors.md").read_text(), re.DOTALL)[1]
    (tmp_path / "quad.yaml").write_text(example)
    assert hover_thrust(load_robot(tmp_path / "quad.yaml")) == pytest.approx([1.5 * 9.81 / 4] * 4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mas": 1}, "unknown key 'mas'. Did you mean 'mass'"),
        ({"mass": None}, "has no 'mass'"),
        ({"mass": "1.5 kg"}, "'mass' .* '1.5 kg'"),
        ({"mass": True}, "'mass'"),
        ({"mass": math.nan}, "'mass'"),
        ({"mass": 10**400}, "'mass'"),
        ({"name": False}, "in quotes"),
        ({"name": "a\0b"}, "one line"),
        ({"inertia": [0.01, 0.01]}, r"\[xx, yy, zz\]"),
        ({"inertia": [0.01, 0.01, 0.03]}, "sum of the other two"),
        ({"inertia": [0, 0.01, 0.01]}, "above zero"),
        ({"max_thrust": None}, "no 'max_thrust'.* newtons"),
        ({"thrust_curve": [0, 1, 5]}, "Give 6, the sum"),
        ({"thrust_curve": [0, -1, 9.5]}, "rises"),
        ({"lag": 50}, "seconds"),
        ({"rotors": 4}, "a list"),
        ({"rotors": X * 9}, "1 to 32"),
        ({"rotors": [[0.1, 0.1]]}, "rotor 1 is"),
        ({"rotors": changed(X, spin=["cw", "left"])}, "'spin' of rotor 2"),
        ({"rotors": changed(X, spin=[True])}, "'spin' of rotor 1"),
        ({"rotors": changed(X, position=[0])}, "rotor 1 has an unknown key 'position'"),
        ({"rotors": changed(X, pos=[[177, 177]])}, "metres"),
        ({"rotors": changed(X, pos=[[0, 0]] * 4)}, "within 5 mm"),
        ({"rotors": changed(X, axis=[[0, 0, 0]])}, "direction"),
        ({"rotors": changed(X, name=["a", "a"])}, "named 'a'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings_are_refused_with_the_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        spec_from_settings(QUAD | change, [])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rotors": ring(3, 0.25)}, "with 3 rotor"),
        ({"rotors": changed(X, spin=[1] * 4)}, "its yaw: all rotors spin the same way"),
        ({"rotors": changed(X, spin=[1, 1, -1, -1])}, "its yaw without tilting"),
        ({"torque_per_thrust": 0}, "its yaw: .* no drag torque"),
        ({"rotors": changed(X, pos=[[x, 0] for x in (-0.3, -0.1, 0.1, 0.3)])}, "its roll: .* in a line"),
        ({"rotors": changed(X, pos=[[0, y] for y in (-0.3, -0.1, 0.1, 0.3)])}, "its pitch: .* in a line"),
        ({"rotors": changed(X, axis=[[1, 0, 0]] * 4)}, "no rotor pushes upward"),
        ({"rotors": changed(X, axis=[[0, 0, -1]] * 4)}, "no rotor pushes upward"),
        ({"rotors": changed(X, axis=[[0, 0, -1]])}, "'rotor_1' would have to pull .* Turn its axis"),
        ({"mass": 4}, r"thrust-to-weight ratio is 0\.866.* under 3\.15 kg"),
        ({"com": [0.15, 0.15, 0], "max_thrust": 20}, r"'rotor_3' would have to pull with 2\.56 N"),
        ({"rotors": changed(X, max_thrust=[None, 3.8])}, r"'rotor_2' would have to give 3\.68 N of its 3\.8 N"),
        ({"max_thrust": None, "thrust_curve": [4, 0, 5]}, "4 N at its slowest"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_craft_that_cannot_be_controlled_is_refused_with_the_cause(change, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        make_task("fly", robot=str(saved(QUAD | change, tmp_path)))


def test_tilted_rotors_steer_the_yaw_without_opposite_spins():
    axes = [[-y * side, x * side, 1] for (x, y, _), side in ((rotor["pos"], rotor["spin"]) for rotor in X)]
    assert (hover_thrust(craft(QUAD | {"rotors": changed(X, spin=[1] * 4, axis=axes)})) > 0).all()


def test_spare_rotors_take_over_from_a_weak_one():
    robot = craft(HEXA | {"rotors": changed(HEXA["rotors"], max_thrust=[5])})
    thrust = hover_thrust(robot)
    assert mixer(robot) @ thrust == pytest.approx([4 * 9.81, 0, 0, 0], abs=1e-6)
    assert 0 < thrust[0] < 5 / 1.1


def test_the_crazyflie_gets_none_of_the_help_for_large_craft():
    task = make_task("fly")
    assert (task.foresight, task.controller.sluggish) == ((0, 0), False)
    assert task.controller.mix.abs().amax(1).tolist() == [1] * 4


def test_only_a_craft_that_is_slow_to_tilt_trains_for_longer():
    suited = [Fly.preset(robot, Fly.defaults) for robot in (load_robot("crazyflie"), craft(QUAD), craft(HEXA))]
    assert [config.ppo.iterations for config in suited] == [105, 105, 210]


def test_a_large_craft_tilts_no_faster_than_it_can_brake(tmp_path):
    task = make_task("fly", robot=str(saved(HEXA, tmp_path)))
    task.reset_ended()
    for _ in range(60):
        task.step(torch.tensor([0.0, 5.0, 0.0, 0.0]).expand(task.num_envs, 4))
    assert task.engine.base_ang_vel[:, 0].tolist() == pytest.approx([6] * task.num_envs, abs=1.5)


def test_a_large_craft_is_rewarded_for_starting_to_tilt_toward_the_setpoint(tmp_path):
    task = make_task("fly", robot=str(saved(HEXA, tmp_path)), num_envs=2)
    task.reset_ended()
    engine = task.engine
    task.command[:], task.stiffness[:] = torch.eye(10)[0] * 0.3, 0.0  # at rest, ahead of the craft
    engine.base_pos[:], engine.base_quat[:], engine.base_lin_vel[:] = 0.0, torch.eye(4)[0], 0.0
    engine.base_ang_vel[:] = torch.tensor([[0.0, 1.0, 0.0], [0.0, -1.0, 0.0]])
    task.world.reset(torch.arange(2))
    toward, away = task.reward_terms()["off_course"]
    assert toward < 0.75 < away


def test_a_large_craft_trains_to_a_file_that_is_judged(tmp_path):
    policy = robo_rl.train("fly", out=tmp_path / "run", robot=str(saved(COAXIAL, tmp_path)), **TINY).policy
    assert robo_rl.inspect(policy)["outputs"] == {"rotor_thrust": [8], "next_state": [26]}
    assert "recovered" in robo_rl.check(policy, engine="native", trials=2).metrics


@pytest.mark.long
@pytest.mark.parametrize("settings", [QUAD, PLUS, COAXIAL], ids=["quad", "plus", "coaxial"])
def test_other_craft_learn_to_fly_untuned(settings, tmp_path):
    policy = robo_rl.train("fly", out=tmp_path / "run", robot=str(saved(settings, tmp_path))).policy
    metrics = robo_rl.check(policy).metrics
    assert [name for name, metric in metrics.items() if not metric.passed] == []

"""The checks of terrain and of posture can pass, and can fail."""

import math

import numpy as np
import pytest

import robo_rl
from robo_rl.config import Randomization
from robo_rl.policy.runtime import shipped_policies
from robo_rl.robots.load import load_robot
from robo_rl.scenes import Scene
from robo_rl.simulation.loading import robot_for
from robo_rl.tasks.locomotion.courses import Crossing, courses_for
from robo_rl.trials import posture
from support import make_trials, rewritten

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def flat_policy():
    return robo_rl.load_policy("walk-go2")


@pytest.fixture(scope="module")
def g1():
    return load_robot("g1")


def courses(policy, seed=0, **asked):
    return courses_for(policy, robot_for(policy, None), asked, np.random.default_rng(seed))


def crossed(policy, engine, **asked):
    (course,) = courses(policy, **asked)
    trials = make_trials(policy, engine, 3)
    simulation = trials.simulation_of(Scene(trials.robot, terrain=course.terrain), Randomization())
    return Crossing(simulation, course).run(np.random.default_rng(0), lambda share: None)[0]


def test_flat_ground_policy_crosses_low_stairs_but_not_high_ones(flat_policy, engine_name):
    low, high = (crossed(flat_policy, engine_name, terrain="stairs", step_height=step) for step in (0.01, 0.25))
    assert (low.value, low.passed, high.value, high.passed) == (1, True, 0, False), (low, high)
    assert "25 cm" in high.meaning


def test_height_map_is_crossed_unless_it_is_too_rough(flat_policy, tmp_path):
    passed = []
    for height in (0.01, 0.6):
        np.save(tmp_path / "map.npy", np.random.default_rng(0).uniform(0, height, (12, 12)))
        passed.append(crossed(flat_policy, "mujoco", terrain=tmp_path / "map.npy", map_cell=0.25).passed)
    assert passed == [True, False]


def test_courses_are_as_hard_as_asked_and_differ_with_the_seed(flat_policy):
    asked = {"terrain": "rough", "step_height": 0.08, "max_slope": 15}
    stairs, slopes, rubble = (course.terrain for course in courses(flat_policy, **asked))
    assert np.abs(np.diff(stairs.heights, axis=0)).max() == pytest.approx(0.08, abs=1e-6)
    assert np.diff(slopes.heights, axis=0).max() / slopes.cell == pytest.approx(math.tan(math.radians(15)), rel=1e-3)
    assert rubble.heights.max() == pytest.approx(0.04, rel=0.02)
    assert not np.array_equal(rubble.heights, courses(flat_policy, 1, **asked)[2].terrain.heights)


def test_policy_is_judged_on_the_ground_that_it_trained_on(flat_policy, tmp_path):
    def claim_slopes(metadata):
        metadata["provenance"]["config"]["terrain"] = "slopes"

    assert courses(flat_policy) == []
    policy = rewritten(shipped_policies()["walk-go2"], tmp_path / "p.onnx", claim_slopes)
    report = robo_rl.check(policy, engine="native", trials=2, max_slope=55)
    assert report.metrics["slopes_crossed"].value == 0 and "slopes_crossed" in report.verdict


@pytest.mark.parametrize(
    ("policy", "asked", "cause"),
    [
        ("fly-crazyflie", {"terrain": "stairs"}, "'fly' have no use for --terrain"),
        ("walk-go2", {"step_height": 0.1}, "Say which ground"),
        ("walk-go2", {"terrain": "stairs", "step_height": -1}, "'step_height'.*at least 0"),
    ],
)
def test_ground_that_makes_no_sense_is_refused(policy, asked, cause):
    with pytest.raises(robo_rl.InputError, match=cause):
        robo_rl.check(policy, **asked)


@pytest.mark.parametrize(
    ("left", "right", "passes"),
    [("1000", "0010", True), ("1000", "1000", False), ("1010", "0000", False), ("101000", "000010", False)],
    ids=["walking", "hopping", "on one leg", "skipping"],
)
def test_only_steps_in_turn_pass_as_alternating(g1, left, right, passes):
    heights = 0.08 * np.array([[*left * 10], [*right * 10]], float).T[:, None, None]
    assert posture.alternation(g1, heights, np.ones((1, 1), bool)).passed == passes


def held(robot, pitch=0.0, **offsets):
    """A recording of one step of one trial, with the base pitched and some joints off their default."""
    pose = robot.default_pos + [offsets.get(name.removesuffix("_joint"), 0) for name in robot.driven_names]
    return {"joint_pos": pose[None, None], "body_up": np.array([[[-math.sin(pitch), 0, math.cos(pitch)]]])}


@pytest.mark.parametrize(("base", "waist"), [(0, 0), (0.3, 0), (0, 0.3), (0.3, -0.3)])
def test_torso_tilt_counts_the_base_and_the_waist(g1, base, waist):
    metric = posture.torso_tilt(g1, held(g1, base, waist_pitch=waist))
    assert (metric.value, metric.passed) == (pytest.approx(math.degrees(base + waist), abs=0.1), base + waist == 0)
    assert "torso_link" in metric.meaning


def test_limbs_that_touch_are_named(g1):
    assert posture.self_contacts(g1, held(g1) | {"self_contacts": np.zeros((1, 1))}).passed
    crossed_legs = held(g1, left_hip_roll=-0.25, right_hip_roll=0.25) | {"self_contacts": np.ones((1, 1))}
    metric = posture.self_contacts(g1, crossed_legs)
    assert not metric.passed and "left_knee_link and right_knee_link" in metric.meaning

"""The built-in clip, leads, and retargeting."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from robo_rl import InputError
from robo_rl.motions.bvh_file import read_bvh
from robo_rl.motions.clip import Clip
from robo_rl.motions.faults import demands_of
from robo_rl.motions.footing import pressure_centres, soles_of, standing, turns_of, undersides, yaw_of
from robo_rl.motions.leads import with_leads
from robo_rl.motions.load import MotionSettings, load_clip
from robo_rl.motions.npz_file import as_npz
from robo_rl.motions.performance import performance_of
from robo_rl.robots.load import builtin_robots, load_robot

robot_named = cache(load_robot)
FPS = 30


def warm_up(name):
    return load_clip("warm-up", robot_named(name), MotionSettings())


def most(clip, robot):
    return {demand.kind: demand.values.max(initial=0) for demand in demands_of(clip, robot)}


def assert_is_clean(clip, robot, slide):
    low, high = robot.finite_limits(robot.driven)
    assert (clip.joint_pos > low).all() and (clip.joint_pos < high).all()
    found = most(clip, robot)
    assert found["overlap"] == 0 and found["floor"] < 1e-3 and found["slide"] < slide


def balance_margins(robot, qpos, fps):
    """How far the zero-moment point is inside the feet that are down, m."""
    bottoms = np.hstack([undersides(robot, qpos, sole) for sole in soles_of(robot)])
    edges = [ConvexHull(points[points[:, 2] < 0.002, :2]).equations for points in bottoms]
    return np.array(
        [-(own @ [*centre, 1]).max() for own, centre in zip(edges, pressure_centres(robot, qpos, fps), strict=True)]
    )


@pytest.mark.parametrize("name", ["g1", "go2"])
def test_the_warm_up_is_feasible_with_margin(name):
    robot, clip = robot_named(name), warm_up(name)
    assert clip.qpos[[0, -1]] == pytest.approx(np.tile(standing(robot), (2, 1)), abs=1e-3)
    assert yaw_of(turns_of(clip.base_quat)).max() == pytest.approx(np.pi / 2, abs=0.1)
    assert np.ptp(clip.base_pos[:, 2]) > 0.15 * robot.stand_height
    assert_is_clean(clip, robot, slide=0.005)
    assert balance_margins(robot, clip.qpos, clip.fps).min() > 0.01
    position, speed, torque, *_ = demands_of(clip, robot)
    assert position.excess.max() < -0.05
    assert all((np.abs(demand.values) < 0.6 * demand.high).all() for demand in (speed, torque))


def test_the_pressure_centre_of_a_swaying_mass_is_the_pendulums():
    robot = robot_named("go2")
    qpos = np.tile(standing(robot), (100, 1))
    qpos[:, 0] = 0.01 * np.sin(6 * np.arange(100) / 100)
    height = robot.stand_height - 0.023
    swing = pressure_centres(robot, qpos, 100)[1:-1, 0] - pressure_centres(robot, qpos[[0, 0, 0]], 100)[1, 0]
    assert swing == pytest.approx(qpos[1:-1, 0] * (1 + 36 * height / 9.81), abs=1e-4)


@pytest.mark.parametrize(("name", "seed"), [("g1", 0), ("g1", 1), ("g1", 2), ("g1", 3), ("go2", 4), ("go2", 5)])
def test_leads_step_smoothly_from_standing_to_any_moment(name, seed):
    robot, whole = robot_named(name), warm_up(name)
    start = np.random.default_rng(seed).integers(50, len(whole.qpos) - 100)
    led = with_leads(replace(whole, qpos=whole.qpos[start : start + 40]), robot, 1.5)
    assert led.lead >= 75
    assert np.array_equal(led.qpos[led.lead : -led.lead], whole.qpos[start : start + 40])
    assert_is_clean(led, robot, slide=0.05)
    for rows in (led.qpos, led.qpos[::-1]):
        assert rows[0] == pytest.approx(standing(robot, *rows[0, :2], yaw_of(turns_of(rows[0, 3:7]))))
        assert np.abs(rows[1] - rows[0]).max() < 1e-3
        assert np.abs(np.diff(rows[led.lead - 1 : led.lead + 2], 2, axis=0)).max() < 0.02
        before_wind_up = rows[: led.lead - 25]
        assert np.percentile(balance_margins(robot, before_wind_up, led.fps), 5) > -0.005


@pytest.mark.parametrize(
    ("frames", "base", "message"),
    [
        (np.s_[:10], [0, 0, 1.2, 1, 0, 0, 0], r"starts .* in the air.* 0\.\d+ s .* --motion-start"),
        (np.s_[-10:], [0, 0, 0.1, 0.707, 0, 0.707, 0], r"ends .* lying.* --motion-end, or give --lead-seconds 0"),
    ],
)
def test_an_end_far_from_standing_is_refused(frames, base, message):
    robot = robot_named("g1")
    clip = Clip("a", 50.0, np.tile(standing(robot), (40, 1)))
    clip.qpos[frames, :7] = base
    with pytest.raises(InputError, match=message):
        with_leads(clip, robot, 1.0)
    assert with_leads(clip, robot, 0) is clip


def person(world=None, unit=1.0, seed=None, has_rest=False):
    """A BVH file, with y up and z ahead, in which someone lifts the right knee and holds the left arm out.

    With a `seed`, each bone has axes of its own, so that the rest pose means nothing.
    """
    time = np.arange(2 * FPS) / FPS
    lift, held = np.sin(np.pi * (time - 0.5).clip(0, 1)) ** 2, np.ones_like(time)
    swings = {"RHip": ("x", -lift), "RKnee": ("x", lift), "RAnkle": ("x", 0 * lift), "LElbow": ("y", -0.4 * held)}
    swings |= {"RShoulder": ("z", 1.3 * held)}
    tree = {"Hips": (None, (0, 0, 0)), "Chest": ("Hips", (0, 0.3, 0)), "Head": ("Chest", (0, 0.35, 0))}
    for side, x in (("R", -1), ("L", 1)):
        leg = {
            "Hip": (0.1 * x, -0.05, 0),
            "Knee": (0, -0.42, 0.04),
            "Ankle": (0, -0.42, -0.04),
            "Toe": (0, -0.06, 0.14),
        }
        arm = {
            "Collar": (0, 0.1, 0),
            "Shoulder": (0.19 * x, 0.05, 0),
            "Elbow": (0.28 * x, 0, 0),
            "Wrist": (0.2 * x, 0, 0),
        }
        for parent, limb in (("Hips", leg), ("Chest", arm)):
            for name, offset in limb.items():
                tree[side + name], parent = (parent, offset), side + name
    world, random = world or Rotation.identity(), np.random.default_rng(seed or 0)
    columns = [world.apply(np.outer(held, [3, 0.97, 2])) * unit]

    def bone(name, parents_axes):
        axes = Rotation.identity() if seed is None else Rotation.random(rng=random)
        axis, angles = swings.get(name, ("x", 0 * time))
        turns = parents_axes.inv() * Rotation.from_euler(axis, angles[:, None]) * axes
        order = "".join(random.permutation([*"XYZ"]))
        columns.append(turns.as_euler(order, degrees=True, suppress_warnings=True))
        channels = ["Xposition", "Yposition", "Zposition"] * (name == "Hips") + [f"{each}rotation" for each in order]
        offset = " ".join(map(str, parents_axes.inv().apply(tree[name][1]) * unit))
        inside = "".join(bone(child, axes) for child in tree if tree[child][0] == name) or "End Site { OFFSET 0 0 0 }"
        return f"JOINT {name}\n{{\nOFFSET {offset}\nCHANNELS {len(channels)} {' '.join(channels)}\n{inside}\n}}\n"

    hierarchy = bone("Hips", world.inv()).replace("JOINT", "ROOT", 1)
    values = np.hstack(columns)
    values = np.vstack([0 * values[: int(has_rest)], values])
    frames = "\n".join(" ".join(map(str, row)) for row in values.round(5))
    return f"HIERARCHY\n{hierarchy}MOTION\nFrames: {len(values)}\nFrame Time: 0.033333\n{frames}\n"


@pytest.fixture
def retargeted(tmp_path):
    def saved_and_loaded(text, robot="g1"):
        (tmp_path / "a.bvh").write_text(text)
        return load_clip(tmp_path / "a.bvh", robot_named(robot), MotionSettings())

    return saved_and_loaded


def test_the_robot_does_as_the_person_does(retargeted):
    clip, robot = retargeted(person()), robot_named("g1")
    done = performance_of(clip, robot)
    assert clip.fps == FPS
    assert done.clearance[:, 0].max() < 1e-3 and done.clearance[:, 1].max() > 0.1
    left, right = (done.pelvis[0].inv().apply(arm[1] - arm[0]) for arm in done.arms[0])
    assert left / np.linalg.norm(left) == pytest.approx([0, 1, 0], abs=0.1)
    assert right / np.linalg.norm(right) == pytest.approx([0, -np.cos(1.3), -np.sin(1.3)], abs=0.1)
    assert_is_clean(clip, robot, slide=0.02)


@pytest.mark.parametrize(("seed", "turn", "unit"), [(0, ("x", 90), 100), (1, ("z", 90), 39.4), (2, ("x", 180), 1000)])
def test_axes_unit_and_rest_pose_make_no_difference(retargeted, seed, turn, unit):
    usual = retargeted(person())
    other = retargeted(person(Rotation.from_euler(*turn, degrees=True), unit, seed, has_rest=True))
    assert other.joint_pos == pytest.approx(usual.joint_pos, abs=5e-3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.rsplit("\n", 2)[0], "promises 60 frames"),
        (lambda text: text.replace("MOTION", ""), "lacks"),
        (lambda text: text.replace("}", "", 1), "braces"),
        (lambda text: text.replace("Xposition", "Xscale"), "channels"),
        (lambda text: text.replace("0.033333", "0"), "--motion-fps"),
        (lambda text: text.replace("0.97", "nan", 1), "frame 0"),
        (lambda text: re.sub("OFFSET.*\n", "OFFSET 0 0 0\n", text.replace("0 }", "0\n}")), "no two legs"),
    ],
)
def test_a_bad_bvh_is_refused(retargeted, spoil, message):
    with pytest.raises(InputError, match=message):
        retargeted(spoil(person()))


def test_a_bvh_with_words_swapped_is_read_or_refused():
    random, words, refused = np.random.default_rng(0), person().split(), 0
    for _ in range(200):
        spoiled = [*words]
        spoiled[random.integers(300)] = words[random.integers(300)]
        try:
            capture = read_bvh(" ".join(spoiled))
            assert np.isfinite(capture.posed(len(capture.bones) - 1)[0]).all()
        except InputError:
            refused += 1
    assert refused > 100


def test_a_person_is_no_quadruped(retargeted):
    with pytest.raises(InputError, match="2 legs"):
        retargeted(person(), "go2")


@pytest.mark.parametrize("name", ["g1", "go2"])
def test_sliding_feet_are_planted_on_a_robot_of_other_proportions(name, tmp_path):
    owner, source = robot_named(name), warm_up(name)
    qpos = source.qpos[:250:2].copy()
    qpos[:, 0] += np.linspace(0, 0.1, len(qpos))
    source = replace(source, fps=25.0, qpos=qpos)
    (tmp_path / "a.npz").write_bytes(as_npz(source, owner))
    longer = {"g1": ('pos="0 -?0.0001 -0.3"', 'pos="0 0 -0.38"'), "go2": ("0.1934", "0.26")}[name]
    (tmp_path / "other.xml").write_text(re.sub(*longer, builtin_robots()[name].read_text()))
    robot = load_robot(tmp_path / "other.xml")
    clip = load_clip(tmp_path / "a.npz", robot, MotionSettings(motion_robot=name))
    assert "retargeted" in clip.notes[-1] and most(source, owner)["slide"] > 0.019
    assert_is_clean(clip, robot, slide=0.01)
    assert yaw_of(turns_of(clip.base_quat)) == pytest.approx(yaw_of(turns_of(source.base_quat)), abs=0.1)
    lifts = [performance_of(*pair).clearance > 0.02 for pair in ((clip, robot), (source, owner))]
    assert np.mean(lifts[0] == lifts[1]) > 0.9 and lifts[0].any(0).all()

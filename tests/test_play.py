"""What `play` simulates and records. Its page is in test_play_page.py."""

from contextlib import closing

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

from robo_rl import InputError
from robo_rl.maps.solids import distances, standing
from support import ROOT, make_trials, rewritten

DOWN = np.array([0.0, 0.0, -1.0])


def operator_of(policy, **options):
    return make_trials(policy, **options).operator()


def run(operator, seconds):
    for _ in range(round(seconds / operator.dt)):
        operator.carry_on()
        operator.step()


def places(operator):
    engine = operator.simulation.engine
    return (engine.base_pos if operator.robot.floating else engine.tool_pos).numpy().copy()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "command", "coasts", "wanders"),
    [
        ("walk-go2", {"vx": 1}, 0.4, 0.03),
        ("fly-crazyflie", {"x": 2}, 0.1, 0.1),
        ("navigate-turtlebot3", {}, 0.05, 0.002),
        ("navigate-go2", {}, 0.4, 0.03),
        ("swarm-crazyflie", {}, 0.8, 0.15),
        ("dodge-crazyflie", {}, 0.6, 0.1),
        ("reach-so101", {"y": 1}, 0.02, 0.001),
        ("lift-so101", {}, 0.02, 0.001),
        ("push-so101", {}, 0.02, 0.001),
    ],
)
def test_stop_halts_each_robot_where_it_is_and_a_second_stop_leaves_it_there(policy, command, coasts, wanders):
    with closing(operator_of(policy)) as operator:
        for name, value in command.items():
            operator.set(name, value)
        start = places(operator)
        run(operator, 1.5 if operator.robot.floating else 0.4)
        under_way = places(operator)
        operator.stop()
        run(operator, 2.5)
        halted = places(operator)
        operator.stop()
        run(operator, 1.5)
        gone, coasted, wandered = (
            np.linalg.norm(ends, axis=1).max() for ends in np.diff([start, under_way, halted, places(operator)], axis=0)
        )
        assert coasted < coasts < gone
        assert wandered < wanders


@pytest.mark.parametrize("policy", ["navigate-turtlebot3", "navigate-go2", "dodge-crazyflie"])
def test_no_goal_is_taken_in_an_obstacle_or_outside_the_walls(policy):
    with closing(operator_of(policy)) as operator:
        goals = operator.goals
        for x, y in standing(operator.stage.solids)[:, :2]:
            with pytest.raises(InputError, match="in or against an obstacle"):
                operator.steer({"x": x, "y": y})
        with pytest.raises(InputError, match=r"no way|off the map"):
            operator.click(np.array([operator.controls[0].low, operator.controls[1].high + 2, 9]), DOWN)
        with pytest.raises(InputError, match="horizon"):
            operator.click(np.array([0, 0, 9]), -DOWN)
        assert operator.goals.tolist() == goals.tolist()
        for free in (operator.mission.layouts.starts[0], goals[0]):
            operator.click(np.r_[free[:2], 9], DOWN)
            assert operator.goals[0, :2] == pytest.approx(free[:2])


def test_a_click_gathers_a_swarm_on_free_places_apart():
    with closing(operator_of("swarm-crazyflie")) as operator:
        beside = operator.stage.solids[0, :2] + [0.5, 0]
        operator.click(np.r_[beside, 9], DOWN)
        goals = operator.goals[:, :2]
        assert distances(operator.stage.solids, goals).min() > 0.2
        assert np.linalg.norm(goals - beside, axis=1).max() < 2
        assert np.sort(np.linalg.norm(goals[:, None] - goals, axis=2))[:, 1].min() > 0.45


def test_a_click_lays_the_object_or_moves_an_arms_goal_and_ends_a_stop():
    for policy in ("lift-so101", "push-so101"):
        with closing(operator_of(policy)) as operator:
            operator.stop()
            x = sum(operator.cell.area_x) / 2
            assert not operator.click(np.array([x, 0.05, 1]), DOWN)
            place = operator.goals[0] if operator.controls else operator.simulation.engine.object_pos[0, 0]
            assert (place[:2].tolist(), operator.held) == (pytest.approx([x, 0.05]), False)
            assert operator.click(np.array([5, 0, 1]), DOWN)


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "suffix"), [("walk-go2", "mp4"), ("walk-go2", "png"), ("fly-crazyflie", "gif")])
def test_video_shows_motion(cli, tmp_path, policy, suffix):
    path = tmp_path / "my videos" / f"tour.{suffix}"
    assert cli("play", policy, "--video", path, "--seconds", 0.8)[0] == 0
    if suffix == "mp4":
        _, *frames = imageio_ffmpeg.read_frames(str(path))
        first, last = (np.frombuffer(frames[index], np.uint8).reshape(400, 640, 3) for index in (0, -1))
        assert len(frames) == 20
    elif suffix == "gif":
        with Image.open(path) as animation:
            first = np.array(animation.convert("RGB"))
            animation.seek(19)
            last = np.array(animation.convert("RGB"))
    else:
        strip = np.array(Image.open(path))
        first, last = strip[:400, :640], strip[400:, -640:]
    below_caption = np.abs(first.astype(int) - last)[len(first) // 4 :]
    assert below_caption.mean() > 2


@pytest.mark.slow
def test_a_policy_plays_on_the_ground_that_it_trained_on(tmp_path):
    def on_slopes(metadata):
        metadata["provenance"]["config"]["terrain"] = "slopes"

    policy = rewritten(ROOT / "policies" / "walk-go2.onnx", tmp_path / "policy.onnx", on_slopes)
    assert operator_of(policy, terrain="flat").engine.terrain is None
    operator = operator_of(policy, max_slope=6)
    while operator.time < 0.5 * operator.tour_seconds:
        operator.follow_tour()
        operator.step()
    _, aside, height = operator.simulation.engine.base_pos[0].tolist()
    assert (operator.floor, height - operator.floor, aside) == pytest.approx((0.2, 0.3, 0), abs=0.07)


@pytest.mark.slow
def test_a_film_strip_shows_the_terrain(cli, tmp_path):
    assert cli("play", "walk-go2", "--terrain", "stairs", "--video", tmp_path / "a.png", "--seconds", 0.2)[0] == 0
    red, _, blue = np.array(Image.open(tmp_path / "a.png"), int).T
    assert (red > blue + 20).mean() > 0.05  # only blocks are brown

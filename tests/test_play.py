"""What `play` simulates and records. Its page is in test_play_page.py."""

from contextlib import closing

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image
from robo_rl.viewer.player import Player

from robo_rl import InputError
from robo_rl.maps.solids import distances, standing
from robo_rl.robots.read import ReadOptions
from robo_rl.viewer.play import player_for
from support import ROOT, rewritten

DOWN = np.array([0.0, 0.0, -1.0])


def player_of(policy, **surroundings):
    return player_for(policy, None, "mujoco", {}, ReadOptions(), **surroundings)


def run(player, seconds):
    for _ in range(round(seconds / player.dt)):
        player.carry_on()
        player.step()


def places(player):
    engine = player.simulation.engine
    return (engine.base_pos if player.robot.floating else engine.tool_pos).numpy().copy()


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
    with closing(player_of(policy)) as player:
        for name, value in command.items():
            player.set(name, value)
        start = places(player)
        run(player, 1.5 if player.robot.floating else 0.4)
        under_way = places(player)
        player.stop()
        run(player, 2.5)
        halted = places(player)
        player.stop()
        run(player, 1.5)
        gone, coasted, wandered = (
            np.linalg.norm(ends, axis=1).max() for ends in np.diff([start, under_way, halted, places(player)], axis=0)
        )
        assert coasted < coasts < gone
        assert wandered < wanders


@pytest.mark.parametrize("policy", ["navigate-turtlebot3", "navigate-go2", "dodge-crazyflie"])
def test_no_goal_is_taken_in_an_obstacle_or_outside_the_walls(policy):
    with closing(player_of(policy)) as player:
        goals = player.goals
        for x, y in standing(player.solids)[:, :2]:
            with pytest.raises(InputError, match="in or against an obstacle"):
                player.steer({"x": x, "y": y})
        with pytest.raises(InputError, match=r"no way|off the map"):
            player.click(np.array([player.controls[0].low, player.controls[1].high + 2, 9]), DOWN)
        with pytest.raises(InputError, match="horizon"):
            player.click(np.array([0, 0, 9]), -DOWN)
        assert player.goals.tolist() == goals.tolist()
        for free in (player.scene.starts[0], goals[0]):
            player.click(np.r_[free[:2], 9], DOWN)
            assert player.goals[0, :2] == pytest.approx(free[:2])


def test_a_click_gathers_a_swarm_on_free_places_apart():
    with closing(player_of("swarm-crazyflie")) as player:
        beside = player.solids[0, :2] + [0.5, 0]
        player.click(np.r_[beside, 9], DOWN)
        goals = player.goals[:, :2]
        assert distances(player.solids, goals).min() > 0.2
        assert np.linalg.norm(goals - beside, axis=1).max() < 2
        assert np.sort(np.linalg.norm(goals[:, None] - goals, axis=2))[:, 1].min() > 0.45


def test_a_click_lays_the_object_or_moves_an_arms_goal_and_ends_a_stop():
    for policy in ("lift-so101", "push-so101"):
        with closing(player_of(policy)) as player:
            player.stop()
            x = sum(player.simulation.cell.area_x) / 2
            assert not player.click(np.array([x, 0.05, 1]), DOWN)
            place = player.goals[0] if player.controls else player.simulation.engine.object_pos[0]
            assert (place[:2].tolist(), player.held) == (pytest.approx([x, 0.05]), False)
            assert player.click(np.array([5, 0, 1]), DOWN)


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


def test_a_policy_plays_on_the_ground_that_it_trained_on(tmp_path):
    def on_slopes(metadata):
        metadata["provenance"]["config"]["terrain"] = "slopes"

    policy = rewritten(ROOT / "policies" / "walk-go2.onnx", tmp_path / "policy.onnx", on_slopes)
    assert Player(policy, None, "mujoco", {"terrain": "flat"}, ReadOptions()).terrain is None
    player = Player(policy, None, "mujoco", {"max_slope": 6}, ReadOptions())
    while player.time < 0.5 * player.crossing_seconds:
        player.follow_tour()
        player.step()
    _, aside, height = player.simulation.engine.base_pos[0].tolist()
    assert (player.floor, height - player.floor, aside) == pytest.approx((0.2, 0.3, 0), abs=0.07)


def test_a_film_strip_shows_the_terrain(cli, tmp_path):
    assert cli("play", "walk-go2", "--terrain", "stairs", "--video", tmp_path / "a.png", "--seconds", 0.2)[0] == 0
    red, _, blue = np.array(Image.open(tmp_path / "a.png"), int).T
    assert (red > blue + 20).mean() > 0.05  # only blocks are brown

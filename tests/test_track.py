"""`track`: the file's contract, the measure, and what it learns from."""

import numpy as np
import pytest
import torch

import robo_rl
from robo_rl.errors import InputError
from robo_rl.motions.clip import Clip
from robo_rl.motions.dynamics import effort_of
from robo_rl.motions.landmarks import Point, key_points, pads_of, paths_of, placed
from robo_rl.motions.stored import stored_clips
from robo_rl.quaternions import from_euler, product, rotated
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.analysis.statics import standing_torque
from robo_rl.robots.load import load_robot
from robo_rl.simulation.skeleton import Skeleton
from robo_rl.tasks.skills.track_config import DEFAULTS, preset
from robo_rl.tasks.skills.track_trials import gap_between
from support import TINY, make_task, make_trials, random_tree, rewritten

GO2, G1 = load_robot("go2"), load_robot("g1")


def standing(robot, frames):
    return np.tile([0, 0, robot.stand_height, 1, 0, 0, 0, *robot.default_pos], (frames, 1))


def waving(path, joint, frames=26):
    """A Go2 that stands, and bends one joint by 0.2 rad in half a second."""
    qpos = standing(GO2, frames)
    qpos[:, 7 + joint] += np.linspace(0, 0.2, frames)
    np.savetxt(path, qpos, delimiter=",")
    return str(path)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return [waving(folder / f"wave{joint}.csv", joint) for joint in (0, 3)]


def untrained(folder, motion, lead):
    settings = TINY | {"ppo.iterations": 1, "ppo.learning_rate": 0, "guided_load": 0, "action_scale": 0.01}
    settings |= {"motion_joints": "model"}
    return robo_rl.train("track", "go2", folder, motion=motion, motion_fps=50, lead_seconds=lead, **settings).policy


@pytest.fixture(scope="module")
def single(clips, tmp_path_factory):
    return untrained(tmp_path_factory.mktemp("single"), clips[:1], 0)


def played(policy, commands, quat=(1, 0, 0, 0)):
    """Each tick's outputs, for a robot that stays where it is."""
    inputs = {"joint_pos": [GO2.default_pos], "joint_vel": [np.zeros(12)], "base_ang_vel": [np.zeros(3)]}
    inputs |= {"base_quat": [quat], **policy.initial_state(1)}
    ticks = []
    for command in commands:
        ticks.append(policy.step(inputs | {"command": [[command]]}))
        inputs["state"] = ticks[-1]["next_state"]
    return {name: np.vstack([tick[name] for tick in ticks]) for name in ticks[0]}


@pytest.mark.parametrize("seed", [1, 2, 4, 5])
def test_the_skeleton_agrees_with_mujoco_on_any_tree(seed):
    robot, rng = random_tree(seed), np.random.default_rng(seed)
    points = [Point(link, rng.normal(0, 0.1, 3)) for link in rng.integers(len(robot.links), size=9)]
    poses = rng.uniform(-2, 2, (3, len(robot.joints)))
    found = Skeleton(robot, points)(torch.tensor(poses, dtype=torch.float32)).mT.numpy()
    assert found == pytest.approx(np.array([placed(posed(robot.model, pose), points) for pose in poses]), abs=1e-4)


def test_the_g1s_key_points_are_mjlabs():
    parts = ["hip_roll", "knee", "ankle_roll", "shoulder_roll", "elbow", "wrist_yaw"]
    wanted = {"pelvis", "torso_link", *(f"{side}_{part}_link" for side in ("left", "right") for part in parts)}
    assert sorted(G1.links[point.link].name for point in key_points(G1)) == sorted(wanted)


def test_standing_takes_the_robots_weight_and_falling_none():
    qpos = standing(G1, 30)
    torque, load = effort_of(G1, Clip("", 50, qpos), pads_of(G1))
    assert load.sum(1) == pytest.approx(1, abs=0.01)
    assert torque[0] == pytest.approx(standing_torque(G1), abs=1.5)
    qpos[:, 2] += 3 - 9.81 / 2 * (np.arange(30) / 50) ** 2
    torque, load = effort_of(G1, Clip("", 50, qpos), pads_of(G1))
    assert not load.any() and np.abs(torque[15]).max() < 0.05


def test_body_error_forgives_place_and_heading_but_not_height():
    wanted, quats = paths_of(G1, qpos := standing(G1, 3), key_points(G1))
    turn = from_euler(0, 0, -2.5)
    qpos[0, :7] = *rotated(turn, qpos[0, :3]) + np.array([3, 4, 0]), *product(turn, qpos[0, 3:7])
    qpos[1, 2] += 0.1
    qpos[2] = np.nan
    gap = gap_between(G1, qpos, wanted, quats[:, 0])
    assert pytest.approx(np.array([[0, 0, 5, 2.5], [0.1, 0.1, 0, 0]]), abs=0.02) == np.array(gap)[:, :2].T
    assert np.isnan(gap.height_error[2])


@pytest.mark.slow
def test_without_leads_it_plays_a_frame_a_tick_and_holds_the_last(single):
    policy = robo_rl.load_policy(single)
    assert policy.inputs.keys() == {"joint_pos", "joint_vel", "base_quat", "base_ang_vel", "state"}
    bent = played(policy, [0] * 150)["joint_target"][:, 0] - GO2.default_pos[0]
    assert bent[:26] == pytest.approx(np.linspace(0, 0.2, 26), abs=0.02)  # and it leads by the drive's lag
    assert bent[30:] == pytest.approx(0.2, abs=0.002)
    assert policy.metadata.skill.seconds == [0.5] and policy.metadata.skill.start_moves


@pytest.mark.slow
def test_it_takes_its_heading_from_the_first_tick(single):
    policy = robo_rl.load_policy(single)
    ahead, turned = (played(policy, [0] * 20, from_euler(0.1, 0.05, yaw))["next_state"] for yaw in (0, 2.0))
    assert turned[:, 3:] == pytest.approx(ahead[:, 3:], abs=1e-5)
    assert np.arctan2(turned[-1, 2], turned[-1, 1]) == pytest.approx(2.0, abs=0.01)


@pytest.mark.slow
def test_a_command_chooses_the_clip_and_another_follows_only_once_it_has_led_out(clips, tmp_path):
    policy = robo_rl.load_policy(untrained(tmp_path, clips, 1))
    first, second = stored_clips(policy.metadata.motions, GO2)
    assert first.joint_pos[[0, -1]] == pytest.approx(np.array([GO2.default_pos] * 2), abs=1e-3)
    ticks = len(second.qpos) - 1
    targets = played(policy, [1] + [0] * (ticks + len(first.qpos)))["joint_target"]
    assert targets[:ticks] == pytest.approx(played(policy, [1] * ticks)["joint_target"], abs=1e-6)
    assert targets[ticks:] == pytest.approx(played(policy, [np.nan] * (len(first.qpos) + 1))["joint_target"], abs=0.01)
    assert (targets - GO2.default_pos)[[second.lead + 24, ticks + first.lead + 24], [3, 0]] == pytest.approx(
        0.2, abs=0.03
    )


@pytest.mark.slow
def test_a_run_resumes_only_with_its_own_clip(tmp_path):
    clip = waving(tmp_path / "my clip.csv", 0)
    robo_rl.train("track", "go2", run := tmp_path / "run", motion=clip, lead_seconds=0, stop_after=1, **TINY)
    assert robo_rl.load_policy(run).metadata.training.settings["motion"] == ["my clip.csv"]
    waving(clip, 0, frames=30)
    with pytest.raises(InputError, match="the motion is not as it was"):
        robo_rl.train("track", out=run, resume=True)


def test_episodes_start_shortly_before_where_others_failed(tmp_path):
    task = make_task("track", robot="go2", motion=waving(tmp_path / "a.csv", 0, 500), motion_fps=50, lead_seconds=0)
    before = ((task.starts >= 310) & (task.starts < 385)).float().mean()
    task.failed_at[:] = 401
    task.curriculum(0.1, {})
    assert before < 0.17 and ((task.starts >= 310) & (task.starts < 385)).float().mean() > 0.45


@pytest.mark.slow
def test_the_shipped_tracker_finishes_and_is_failed_against_another_clip(tmp_path):
    report = robo_rl.check("track-g1", trials=2, threshold=0)
    assert report.passed and report.metrics["body_error"].value < 0.03

    def hurried(metadata):
        metadata["motions"][0]["fps"] = 150

    other = rewritten(robo_rl.load_policy("track-g1").path, tmp_path / "p.onnx", hurried)
    assert not robo_rl.check(other, engine="native", trials=2).metrics["body_error"].passed


@pytest.mark.slow
def test_play_draws_the_clip_as_a_ghost(single):
    operator = make_trials(single).operator()
    first = np.array([marker.pos for marker in operator.markers()])
    for _ in range(20):
        operator.step()
    moved = np.linalg.norm(np.array([marker.pos for marker in operator.markers()]) - first, axis=1)
    assert (moved > 0.005).sum() == 2  # the thigh and the calf of one leg


def test_episodes_start_as_far_from_the_first_frame_as_deploy_admits(clips):
    task = make_task("track", robot="go2", motion=clips[:1], motion_fps=50, motion_joints="model", num_envs=100)
    task.starts.zero_()
    task.reset_ended()
    skill = task.described()["skill"]
    bent = np.abs(task.engine.joint_pos.numpy() - skill.start_pos).max()
    assert 0.9 * skill.start_pos_error < bent < 1.01 * skill.start_pos_error
    assert np.linalg.norm(task.engine.body_up.numpy() - skill.start_up, axis=1).max() > skill.start_up_error


def test_a_long_clip_gets_one_round_and_wider_networks():
    short, long = (preset(GO2, DEFAULTS, [Clip("still", 5, standing(GO2, 5 * seconds))]).ppo for seconds in (5, 60))
    assert long.most_iterations == long.iterations > short.most_iterations > short.iterations
    assert long.actor > short.actor

"""The tasks as other people's learners meet them."""

import runpy
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import robo_rl
from robo_rl import envs
from robo_rl.motions.footing import standing
from robo_rl.robots.load import load_robot
from robo_rl.tasks import TASKS
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*(Box|symmetric and normalized|render modes)")


def test_the_public_names_stay():
    assert envs.__all__ == ["GymEnv", "GymVectorEnv", "RslRlEnv"]


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_every_task_passes_gymnasiums_checker(task):
    check_env(gymnasium.make(f"robo_rl.envs:robo_rl/{task.capitalize()}-v0").unwrapped)


def test_a_trackers_hints_are_of_the_latest_observation(tmp_path):
    np.savetxt(clip := tmp_path / "still.csv", [standing(load_robot("go2"))] * 10, delimiter=",")
    env = envs.GymVectorEnv("track", 3, robot="go2", motion=clip, lead_seconds=0)
    env.reset(seed=0)
    env.task.steps_left[0] = 1
    env.step(np.zeros(env.action_space.shape))
    lag = env.task.engine.body_lin_vel / env.task.controller.lag_scale  # the first robot has begun anew
    assert env.hints().numpy() == pytest.approx(lag.numpy(), abs=1e-3)


def test_a_task_may_be_a_python_file():
    file = ROOT / "examples" / "cart_pole.py"
    assert envs.GymEnv(file).reset(seed=0)[0].shape == (6,)
    assert envs.RslRlEnv(str(file), num_envs=2).cfg["task"] == "cart_pole"


def test_a_single_episode_has_its_whole_length_and_a_fall_terminates_it():
    env = gymnasium.make("robo_rl/Walk-v0", episode_seconds=0.2)
    env.reset(seed=1)
    assert [env.step(np.zeros(12))[2:4] for _ in range(10)] == [(False, False)] * 9 + [(False, True)]
    env.reset()
    env.unwrapped.task.engine.base_quat[0] = torch.tensor([0.0, 1, 0, 0])
    assert env.step(np.zeros(12))[1:4] == (0.0, True, False)


def test_a_vector_resets_in_the_same_step_and_keeps_the_final_observation():
    ending, going_on = (gymnasium.make_vec("robo_rl/Fly-v0", num_envs=3) for _ in range(2))
    for env in (ending, going_on):
        assert env.reset(seed=2)[0] in env.observation_space
        env.task.steps_left[:] = 100
    ending.task.steps_left[1] = 1
    observation, _, terminated, truncated, info = ending.step(np.zeros((3, 4)))
    assert not terminated.any() and truncated.tolist() == info["_final_obs"].tolist() == [False, True, False]
    assert np.array_equal(info["final_obs"][1], going_on.step(np.zeros((3, 4)))[0][1])
    assert not np.allclose(observation[1], info["final_obs"][1]) and ending.task.running.all()
    recorded = gymnasium.wrappers.vector.RecordEpisodeStatistics(ending)
    recorded.reset()
    assert any("episode" in recorded.step(recorded.action_space.sample())[4] for _ in range(300))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["fly", "reach"])
def test_the_exported_file_does_what_the_network_did_in_the_environment(task, tmp_path):
    env = envs.RslRlEnv(task, num_envs=4)
    network = torch.nn.Sequential(torch.nn.Linear(env.observation_size, env.num_actions), torch.nn.Tanh())
    policy = robo_rl.load_policy(env.export(network, tmp_path / "policy.onnx"))
    start = env.task.world.generator.get_state()
    inputs = {name: values.numpy().copy() for name, values in env.task.inputs().items()}
    env.task.world.generator.set_state(start)
    with torch.inference_mode():
        env.step(network(env.task.reset_ended()[:, : env.observation_size]))
    assert policy.step(inputs)["next_state"] == pytest.approx(env.task.state.numpy(), abs=1e-4)
    assert policy.metadata.provenance["learner"] == "external"


def test_rsl_rl_can_set_the_episodes_ages():
    env = envs.RslRlEnv("fly", num_envs=2)
    env.episode_length_buf = torch.tensor([0, env.max_episode_length - 1])
    observations, _, dones, extras = env.step(torch.zeros(2, 4))
    assert dones.tolist() == extras["time_outs"].tolist() == [False, True]
    assert env.episode_length_buf.tolist() == [1, 0]
    assert observations["critic"].shape[1] > observations["actor"].shape[1] == env.observation_size


def test_mistakes_are_named(tmp_path):
    env = envs.GymVectorEnv("fly", 2)
    network = torch.nn.Linear(env.observation_size, 4)
    for mistake, cause in [
        (lambda: envs.GymEnv("fly", ppo={"horizon": 8}), "own learner"),
        (lambda: envs.GymEnv("fly", render_mode="human"), "robo-rl play"),
        (lambda: envs.GymEnv("fly", level=2), "from 0 to 1"),
        (lambda: envs.GymEnv("fly", max_sped=1), "max_speed"),
        (lambda: env.step(np.zeros(4)), r"Give \(2, 4\)"),
        (lambda: env.export(torch.nn.Linear(3, 4), tmp_path / "a.onnx"), "must map"),
        (lambda: env.export(network, env.export(network, tmp_path / "b.onnx")), "overwrite=True"),
    ]:
        with pytest.raises(robo_rl.InputError, match=cause):
            mistake()


def run_script(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    torch.manual_seed(0)
    runpy.run_path(str(ROOT / "sim" / name), run_name="__main__")


@pytest.mark.slow
@pytest.mark.parametrize(("script", "length"), [("train_sb3.py", 1), ("train_rsl_rl.py", 1)])
def test_an_example_script_ends_in_a_policy_file(script, length, tmp_path, monkeypatch):
    run_script(script, monkeypatch, tmp_path / "policy.onnx", length)
    assert robo_rl.check(tmp_path / "policy.onnx", engine="native", trials=2).task == "walk"


@pytest.mark.long
@pytest.mark.parametrize("script", ["train_sb3.py", "train_rsl_rl.py"])
def test_an_example_script_learns_to_walk(script, tmp_path, monkeypatch):
    run_script(script, monkeypatch, tmp_path / "policy.onnx")
    metrics = robo_rl.check(tmp_path / "policy.onnx").metrics
    assert metrics["falls"].passed and metrics["speed_error"].value < 0.1, metrics

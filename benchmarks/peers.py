"""Control steps a second in training the Go2 to walk, for each learner and engine that runs here, in turns.

python benchmarks/peers.py [--seconds S]

All have our task, 1024 robots, a 5 ms physics step, and our networks' sizes, horizon, epochs and minibatches.
"""

import argparse
import contextlib
import io
import statistics
import sys
import time
from pathlib import Path

import torch
from rsl_rl_peer import OURS, RECIPES, runner_for
from stable_baselines3 import PPO as BaselinesPPO
from stable_baselines3.common.vec_env import VecNormalize

from robo_rl.envs import GymVectorEnv, RslRlEnv
from robo_rl.learn.onpolicy.ppo import PPO
from robo_rl.learn.resolving import resolve
from robo_rl.tasks.locomotion.walk import Walk

sys.path.insert(0, str(Path(__file__).parents[1] / "sim"))
from train_sb3 import OneBatch

SETTINGS = {"num_envs": 1024, "physics_dt": 0.005, "curriculum": "uniform", "device": "cpu"}
STEPS = SETTINGS["num_envs"] * OURS.horizon
ROUNDS = 3


def ours(engine: str):
    config, robot = resolve(Walk, None, SETTINGS | {"engine": engine}, resume=False)
    return PPO(Walk(config, robot), OURS, seed=0).iterate


def rsl_rl(engine: str):
    runner = runner_for(RslRlEnv("walk", "go2", engine=engine, **SETTINGS), RECIPES["tuned"])
    return lambda: runner.learn(1)


def stable_baselines(engine: str):
    envs = VecNormalize(OneBatch(GymVectorEnv("walk", robot="go2", engine=engine, **SETTINGS)))
    networks = {"net_arch": {"pi": [*OURS.actor], "vf": [*OURS.critic]}, "activation_fn": torch.nn.ReLU}
    sizes = {"n_steps": OURS.horizon, "batch_size": STEPS // OURS.minibatches, "n_epochs": OURS.epochs}
    model = BaselinesPPO("MlpPolicy", envs, policy_kwargs=networks, **sizes)
    return lambda: model.learn(STEPS, reset_num_timesteps=False)


def rate(iterate, seconds: float) -> float:
    started, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() - started < seconds:
        iterate()
        steps += STEPS
    return steps / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="for each pair, in each of three rounds")
    seconds = parser.parse_args().seconds
    pairs = [(learner, engine) for engine in ("native", "mujoco") for learner in (ours, rsl_rl, stable_baselines)]
    with contextlib.redirect_stdout(io.StringIO()):
        iterations = {(learner.__name__, engine): learner(engine) for learner, engine in [*pairs, (ours, "warp")]}
        for iterate in iterations.values():
            iterate()  # compiles
        rounds = [{pair: rate(iterate, seconds) for pair, iterate in iterations.items()} for _ in range(ROUNDS)]
    medians = {pair: statistics.median(each[pair] for each in rounds) for pair in iterations}
    for (learner, engine), steps in medians.items():
        print(
            f"{learner} on {engine}: {steps:,.0f} steps/s; ours is {medians['ours', 'native'] / steps:.1f} times that"
        )


if __name__ == "__main__":
    main()

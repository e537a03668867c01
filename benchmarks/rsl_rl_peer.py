"""How long rsl_rl's PPO takes on the MuJoCo engine to pass `robo-rl check`, beside a whole `robo-rl train walk`.

python benchmarks/rsl_rl_peer.py [--robot GO2_FILE] [--recipe tuned|stock] [--seeds 0 1 2]

The peer gets our task, rewards, randomization, curriculum and 5 ms physics step. Its start-up, exports and checks
are not counted; ours are, but for the check.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import torch
from rsl_rl.runners import OnPolicyRunner
from training_time import timed

import robo_rl
from robo_rl.envs import RslRlEnv
from robo_rl.tasks.locomotion.walk import Walk

OURS = Walk.defaults.ppo
RECIPES = {
    # rsl_rl's own defaults, with the networks that are usual for a quadruped on flat ground.
    "stock": {"horizon": 24, "actor": [128] * 3, "critic": [128] * 3, "activation": "elu", "algorithm": {}},
    # The settings that we tuned for this task, under rsl_rl's adaptive learning rate.
    "tuned": {
        "horizon": OURS.horizon,
        "actor": OURS.actor,
        "critic": OURS.critic,
        "activation": "relu",
        "algorithm": {
            "num_learning_epochs": OURS.epochs,
            "num_mini_batches": OURS.minibatches,
            "gamma": OURS.discount,
            "lam": OURS.gae_lambda,
            "entropy_coef": OURS.entropy,
            "desired_kl": 0.03,
        },
    },
}
STEPS_BETWEEN_CHECKS = 245_760


def runner_for(env: RslRlEnv, recipe: dict) -> OnPolicyRunner:
    model = {"class_name": "MLPModel", "activation": recipe["activation"], "obs_normalization": True}
    noise = {"class_name": "GaussianDistribution", "init_std": 1.0}
    config = {
        "num_steps_per_env": recipe["horizon"],
        "obs_groups": {"actor": ["actor"], "critic": ["critic"]},
        "algorithm": {"class_name": "PPO", **recipe["algorithm"]},
        "actor": model | {"hidden_dims": recipe["actor"], "distribution_cfg": noise},
        "critic": model | {"hidden_dims": recipe["critic"]},
    }
    with contextlib.redirect_stdout(io.StringIO()):
        return OnPolicyRunner(env, config)


def peer_seconds(robot: str, seed: int, recipe: dict, limit: float, policy: Path) -> tuple[float, int, bool]:
    """Training seconds and steps until the first policy that passes, or until `limit`; and whether one did."""
    torch.manual_seed(seed)
    settings = {"engine": "mujoco", "physics_dt": 0.005, "seed": seed, "curriculum": Walk.defaults.curriculum}
    env = RslRlEnv("walk", robot, level=0.0, reward_scale=0.09, **settings)
    task = env.task
    runner = runner_for(env, recipe)
    seconds, steps = 0.0, 0
    while seconds < limit:
        started = time.perf_counter()
        runner.learn(STEPS_BETWEEN_CHECKS // (recipe["horizon"] * task.num_envs))
        seconds, steps = seconds + time.perf_counter() - started, steps + STEPS_BETWEEN_CHECKS
        task.curriculum(steps / (OURS.iterations * OURS.horizon * task.num_envs), {})
        env.export(runner.get_inference_policy().as_onnx(), policy, overwrite=True)
        # A few trials first: most policies are far from passing, and the whole check takes longer than their training.
        screening = robo_rl.check(policy, robot, trials=10)
        near = screening.metrics["speed_error"].value < 0.1
        verdict = robo_rl.check(policy, robot).verdict if near else screening.verdict
        print(f"    {seconds:.0f} s, {steps:,} steps: {verdict}", file=sys.stderr)
        if verdict == "PASS":
            return seconds, steps, True
    return seconds, steps, False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robot", default="go2")
    parser.add_argument("--recipe", choices=RECIPES, default="tuned")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--limit", type=float, default=600, help="seconds of training that the peer may take")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        train = [sys.executable, "-m", "robo_rl", "train", "walk", "--robot", options.robot, "--out"]
        timed([*train, f"{folder}/warm-up", "--stop-after", "1"])
        for seed in options.seeds:
            ours, _ = timed([*train, f"{folder}/{seed}", "--seed", str(seed)])
            verdict = robo_rl.check(f"{folder}/{seed}", options.robot).verdict
            recipe, policy = RECIPES[options.recipe], Path(folder, "peer.onnx")
            theirs, steps, passed = peer_seconds(options.robot, seed, recipe, options.limit, policy)
            outcome = "passed after" if passed else "had not passed after"
            print(
                f"seed {seed}: robo-rl {ours:.1f} s, {verdict}; rsl_rl ({options.recipe}) {outcome} {theirs:.0f} s "
                f"and {steps:,} steps; ratio {'' if passed else 'over '}{theirs / ours:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()

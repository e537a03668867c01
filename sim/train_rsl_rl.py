"""Trains a Go2 with rsl_rl's PPO, and writes it as a policy file.

pip install rsl-rl-lib
python sim/train_rsl_rl.py [POLICY [ITERATIONS]]
"""

import sys

from rsl_rl.runners import OnPolicyRunner

from robo_rl.envs import RslRlEnv

if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "runs/rsl-rl-walk.onnx"
    iterations = int(sys.argv[2]) if len(sys.argv) > 2 else 400
    env = RslRlEnv("walk", "go2")
    model = {"class_name": "MLPModel", "hidden_dims": [128, 128], "activation": "relu", "obs_normalization": True}
    algorithm = {"num_learning_epochs": 2, "num_mini_batches": 6, "gamma": 0.97, "lam": 0.8, "desired_kl": 0.03}
    config = {
        "num_steps_per_env": 16,
        "obs_groups": {"actor": ["actor"], "critic": ["critic"]},
        "algorithm": {"class_name": "PPO", "entropy_coef": 0.003, **algorithm},
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 0.8}},
        "critic": dict(model),
    }
    runner = OnPolicyRunner(env, config, device=str(env.device))
    runner.learn(iterations)
    print(env.export(runner.get_inference_policy().as_onnx(), path))

"""Trains a Go2 with Stable-Baselines3's PPO, and writes it as a policy file.

pip install stable-baselines3
python sim/train_sb3.py [POLICY [STEPS]]
"""

import sys

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecNormalize


class OneBatch(VecEnv):
    """A Gymnasium vector environment, as Stable-Baselines3 takes it. Its own kinds would step robots one by one."""

    def __init__(self, envs):
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self):
        return self.envs.reset()[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        observation, reward, terminated, truncated, info = self.envs.step(self.actions)
        infos = [{} for _ in reward]
        for index in (terminated | truncated).nonzero()[0]:
            infos[index] = {"terminal_observation": info["final_obs"][index], "TimeLimit.truncated": truncated[index]}
        return observation, reward, terminated | truncated, infos

    def get_attr(self, name, indices=None):
        return [getattr(self.envs, name)] * self.num_envs

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * self.num_envs

    def close(self):
        self.envs.close()

    set_attr = env_method = None  # PPO calls neither


class Actor(torch.nn.Module):
    """The mean action, with the normalization that the policy was trained behind."""

    def __init__(self, policy, normalizer):
        super().__init__()
        self.layers = torch.nn.Sequential(policy.mlp_extractor.policy_net, policy.action_net)
        self.mean, self.limit = torch.tensor(normalizer.obs_rms.mean).float(), normalizer.clip_obs
        self.scale = torch.tensor(normalizer.obs_rms.var + normalizer.epsilon).rsqrt().float()

    def forward(self, observation):
        return self.layers(((observation - self.mean) * self.scale).clamp(-self.limit, self.limit))


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "runs/sb3-walk.onnx"
    steps = int(sys.argv[2]) if len(sys.argv) > 2 else 9_000_000
    envs = gymnasium.make_vec("robo_rl.envs:robo_rl/Walk-v0", num_envs=1024, robot="go2")
    normalized = VecNormalize(OneBatch(envs), gamma=0.97, epsilon=1e-3)
    networks = {"net_arch": [128, 128], "activation_fn": torch.nn.ReLU, "log_std_init": -0.3}
    recipe = {"n_steps": 16, "batch_size": 2048, "n_epochs": 4, "gamma": 0.97, "gae_lambda": 0.85, "ent_coef": 0.003}
    model = PPO("MlpPolicy", normalized, lambda left: 1e-3 * min(max(2 * left, 0), 1), policy_kwargs=networks, **recipe)
    model.learn(steps)
    print(envs.export(Actor(model.policy, normalized), path))

"""A cart swings its pole up and balances it. The pole has no motor, and the policy gives the cart a force."""

from dataclasses import dataclass, field
from pathlib import Path

import torch

from robo_rl.tasks import Config, Controller, PPOConfig, Randomization, Task


@dataclass(frozen=True)
class Rewards:
    upright: float = 1.0
    off_centre: float = -0.3
    spin: float = -0.004
    effort: float = -0.05


@dataclass(frozen=True)
class Settings(Config):
    rewards: Rewards = field(default_factory=Rewards)


class Force(Controller):
    sensors = ("joint_pos", "joint_vel", "passive_pos", "passive_vel")
    output = "joint_torque"
    action_size = state_size = 1

    def observe(self, inputs):
        angle = inputs["passive_pos"]  # 0 with the pole hanging down
        rest = [inputs[name] for name in ("joint_pos", "joint_vel", "passive_vel", "state")]
        return torch.cat([angle.cos(), angle.sin(), *rest], 1), inputs["state"]

    def act(self, action, memory):
        return 20 * (0.5 * action).tanh(), action  # N


class CartPole(Task):
    name = "cart_pole"
    defaults = Settings(
        robot=str(Path(__file__).with_name("cart_pole.xml")),
        randomize=Randomization(link_mass=(0.8, 1.2), action_delay=(0, 0.015), joint_vel_noise=(-0.02, 0.02)),
        ppo=PPOConfig(iterations=150, horizon=32, discount=0.985, actor=(64, 64), critic=(64, 64)),
    )

    def make_controller(self):
        return Force()

    def start(self, ids):
        super().start(ids)
        self.engine.joint_pos[ids] = self.world.uniform((-1, 1), len(ids), 2) * self.command.new_tensor([0.5, 3.1])

    def reward_terms(self):
        cart, angle = self.engine.joint_pos.T
        squares = {"off_centre": cart**2, "spin": self.engine.joint_vel[:, 1] ** 2, "effort": self.action[:, 0] ** 2}
        return squares | {"upright": (1 - angle.cos()) ** 2 / 4}

    def has_succeeded(self):
        return self.engine.joint_pos[:, 1].cos() < -0.99

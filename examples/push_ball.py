"""A Go2 pushes a ball to a goal. The policy commands the shipped `walk` policy, which moves the legs."""

import math
from dataclasses import dataclass, field

import torch

from robo_rl.scenes import Marker, Object, Scene, cylinder, sphere
from robo_rl.tasks import CommandField, Config, Controller, ObjectRandomization, PPOConfig, RotationMatrix, Task

RADIUS = 0.2  # m, of the ball
GOAL = 0.35  # m: the goal's radius
BEHIND = 0.65  # m from the ball, where the robot lines up
TOP_SPEEDS = {"vx": 0.7, "vy": 0.45, "yaw_rate": 1.0}


@dataclass(frozen=True)
class Rewards:
    progress: float = 4.0  # m/s of the ball toward the goal
    lining_up: float = 2.0  # m/s of the robot toward its place behind the ball
    facing: float = 0.3
    in_goal: float = 2.5
    ball_speed: float = -2.0  # beyond a walk
    action_rate: float = -0.1


@dataclass(frozen=True)
class Settings(Config):
    inner: str = "walk-go2"  # the policy that follows `command_out`
    randomize: ObjectRandomization = field(default_factory=ObjectRandomization)
    rewards: Rewards = field(default_factory=Rewards)


def length(vectors):
    return (vectors.square().sum(1, keepdim=True) + 1e-9).sqrt()


class Dribbler(Controller):
    sensors = ("base_pos", "base_quat", "ball_pos")  # the ball is in the base frame, as a camera would give it
    command = (CommandField("x", None, None), CommandField("y", None, None))  # the goal, in the frame of base_pos
    output = "command_out"
    command_out = tuple(CommandField(name, -top, top) for name, top in TOP_SPEEDS.items())
    action_size = 3
    state_size = 5  # the last action, and where the ball was

    def __init__(self):
        super().__init__()
        self.rotation = RotationMatrix()
        self.constant("tops", [*TOP_SPEEDS.values()])

    def observe(self, inputs):
        axes = self.rotation(inputs["base_quat"])[:, :2, :2]
        goal = ((inputs["command"] - inputs["base_pos"][:, :2])[:, None] @ axes)[:, 0]  # in the base frame
        ball = inputs["ball_pos"][:, :2]
        to_go = length(goal - ball)
        way = (goal - ball) / to_go
        behind = ball - BEHIND * way
        moved = (ball - inputs["state"][:, 3:]).clamp(-0.3, 0.3)
        seen = [ball.clamp(-2, 2), way, to_go.clamp(max=2), behind.tanh(), (3 * behind).tanh(), moved]
        return torch.cat([*seen, inputs["state"][:, :3]], 1), torch.cat([ball, to_go], 1)

    def act(self, action, memory):
        ball, to_go = memory.split([2, 1], 1)
        shares = (0.7 * action).clamp(-1, 1) * (to_go > 0.7 * GOAL)  # it stands while the ball is in the goal
        return shares * self.tops, torch.cat([shares, ball], 1)


class PushBall(Task):
    name = "push_ball"
    defaults = Settings(
        robot="go2",
        control_hz=5.0,
        physics_dt=0.005,
        num_envs=128,
        episode_seconds=24.0,
        randomize=ObjectRandomization(
            mass=(0.95, 1.1), action_delay=(0, 0.01), object_density=(0.7, 1.4), object_noise=(-0.01, 0.01)
        ),
        ppo=PPOConfig(iterations=140, epochs=5, minibatches=4, discount=0.95, actor=(64, 64), critic=(128, 128)),
    )

    def __init__(self, config, robot, rewards):
        super().__init__(config, robot, rewards)
        self.gaps = self.zeros(2)  # m: from the ball to the goal, and from the robot to its place behind the ball
        self.last_gaps = self.zeros(2)

    def make_controller(self):
        return Dribbler()

    def make_scene(self):
        ball = Object("ball", sphere(RADIUS), pos=(1, 0, RADIUS), mass=0.6, rolling_friction=0.02)
        return Scene(self.robot, [ball])

    def anywhere(self, nearest, farthest, count):
        angle = self.world.uniform((-math.pi, math.pi), count, 1)
        return torch.cat([angle.cos(), angle.sin()], 1) * self.world.uniform((nearest, farthest), count, 1)

    def start(self, ids):
        super().start(ids)
        self.body("ball").pos[ids, :2] = ball = self.anywhere(0.8, 1.3, len(ids))
        self.command[ids] = ball + self.anywhere(1.0, 2.0, len(ids))

    def way(self):
        """The unit vector from the ball to the goal."""
        offset = self.command - self.body("ball").pos[:, :2]
        return offset / length(offset)

    def measure(self):
        ball = self.body("ball").pos[:, :2]
        behind = ball - BEHIND * self.way()
        self.last_gaps.copy_(self.gaps)
        self.gaps.copy_(torch.cat([length(self.command - ball), length(behind - self.engine.base_pos[:, :2])], 1))

    def privileged(self):
        return [self.gaps, length(self.body("ball").lin_vel), self.engine.body_lin_vel]

    def reward_terms(self):
        progress, lining_up = ((self.last_gaps - self.gaps) / self.dt).T
        ahead = self.controller.rotation(self.engine.base_quat)[:, :2, 0]
        in_goal = self.has_succeeded().float()
        return {
            "progress": progress,
            "lining_up": lining_up.clamp(-1, 1) * (1 - in_goal),
            "facing": (ahead * self.way()).sum(1) * (1 - in_goal),
            "in_goal": in_goal,
            "ball_speed": (length(self.body("ball").lin_vel)[:, 0] - 0.7).clamp(min=0),
            "action_rate": (self.action - self.last_action).square().mean(1),
        }

    def has_failed(self):
        return self.engine.link_force.sum(1) > 0  # anything but a foot is on the ground

    def has_succeeded(self):
        return self.gaps[:, 0] < GOAL

    def markers(self):
        return [Marker(cylinder(GOAL, 0.01), torch.nn.functional.pad(self.command, (0, 1)))]

    def status(self):
        return f"the ball is {self.gaps[0, 0]:.2f} m from the goal"

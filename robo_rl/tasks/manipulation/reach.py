"""`reach`: an arm brings its tool point to a goal, and holds it there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from robo_rl.config import PPOConfig
from robo_rl.policy.metadata import CommandField
from robo_rl.scenes import Marker, sphere
from robo_rl.settings import Doc
from robo_rl.simulation.tensors import at_most
from robo_rl.tasks.manipulation.config import ArmConfig
from robo_rl.tasks.manipulation.controller import ArmController
from robo_rl.tasks.manipulation.kinematics import Pose
from robo_rl.tasks.manipulation.task import ArmTask
from robo_rl.tasks.manipulation.trials import ArmTrials
from robo_rl.tasks.manipulation.workcell import Work, Workcell
from robo_rl.trials.signals import Signal, length

TOLERANCE = 0.01  # m
HEIGHTS = (0.03, 0.18)  # m of the goals, for the SO-101


@dataclass(frozen=True)
class ReachRewards:
    near: Annotated[float, Doc("falls off over the area's width")] = 2.0
    close: Annotated[float, Doc("falls off within a centimetre or two")] = 1.0
    success: Annotated[float, Doc("within 1 cm")] = 0.2
    action_rate: Annotated[float, Doc("change of the action")] = -0.1
    saturation: Annotated[float, Doc("asking for more than the top speed")] = -0.1
    speed: Annotated[float, Doc("the tool well over its speed")] = -2.0
    table: Annotated[float, Doc("pressing on the table")] = -1.0


@dataclass(frozen=True)
class ReachConfig(ArmConfig):
    rewards: ReachRewards = ReachRewards()


class ReachController(ArmController):
    """The network moves the tool along the base's axes."""

    sensors = ("joint_pos", "applied_target")
    action_size = 3

    def __init__(self, config: ArmConfig, cell: Workcell) -> None:
        super().__init__(config, cell)
        heights = tuple(round(height * cell.scale, 3) for height in HEIGHTS)
        bounds = {"x": cell.area_x, "y": cell.area_y, "z": heights}
        self.command = tuple(CommandField(name, *bounds[name]) for name in bounds)

    def view(self, inputs: Mapping[str, Tensor], pose: Pose) -> tuple[Tensor, list[Tensor]]:
        error = (inputs["command"] - pose.pos) / self.cube
        along_x = torch.cat([error[:, :1] * 0 + 1, error[:, :1] * 0], 1)
        return along_x, [at_most(error, 3.0), (2 * error).tanh()]

    def motion(self, action: Tensor, memory: Tensor) -> Tensor:
        return torch.cat([action, action[:, :2] * 0], 1)


class ReachTrials(ArmTrials):
    seconds = 12.0
    least_success = 0.99
    meaning = "within 1 cm"

    @property
    def signals(self) -> dict[str, Signal]:
        distance = Signal("m", lambda scenario: length(scenario.run["tool_pos"] - scenario.command(*"xyz")))
        return {"distance": distance} | super().signals


class Reach(ArmTask):
    name = "reach"
    work = Work(grasps=False, box=None, top=0.22)
    trials = ReachTrials
    controller_class = ReachController
    defaults = ReachConfig(
        robot="so101",
        control_hz=10.0,
        num_envs=256,
        physics_dt=0.01,
        episode_seconds=3.2,
        ppo=PPOConfig(
            iterations=50, epochs=4, discount=0.85, entropy=0.0, initial_noise=0.5, actor=(64, 64), critic=(64, 64)
        ),
    )

    @staticmethod
    def goals(cell: Workcell, shares: Tensor) -> Tensor:
        low, high = (height * cell.scale for height in HEIGHTS)
        return torch.cat([cell.on_table(shares[:, :2]), low + shares[:, 2:] * (high - low)], 1)

    def distance(self) -> Tensor:
        return (self.command - self.engine.tool_pos).norm(dim=1)

    def has_succeeded(self) -> Tensor:
        return self.distance() < TOLERANCE

    def privileged(self) -> list[Tensor]:
        return [self.distance()[:, None]]

    def reward_terms(self) -> dict[str, Tensor]:
        distance = self.distance() / self.cell.scale
        return self.shared_terms() | {"near": 1 - (distance / 0.2).tanh(), "close": 1 - (distance / 0.015).tanh()}

    def markers(self) -> list[Marker]:
        return [Marker(sphere(TOLERANCE), self.command)]

    def status(self) -> str:
        return f"{100 * self.distance()[0]:.1f} cm from the goal"

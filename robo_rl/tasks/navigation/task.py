"""A task in which the robot makes its own way to a goal, and fails if it touches anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from robo_rl.errors import InputError
from robo_rl.maps.outline import Lidar
from robo_rl.policy.runtime import Policy
from robo_rl.quaternions import heading
from robo_rl.robots.analysis.symmetry import Mirror
from robo_rl.robots.description import Array, Robot
from robo_rl.scenes.scene import Scene
from robo_rl.settings import Doc
from robo_rl.simulation.rotations import to_heading
from robo_rl.simulation.tensors import squares
from robo_rl.simulation.wiring import as_trained
from robo_rl.tasks.navigation.missions import has_fallen
from robo_rl.tasks.navigation.paths import PathCosts
from robo_rl.tasks.task import Reward, Task

LEVEL = Mirror.of_signs(1, -1)  # a vector along x and y
PRIVILEGED = LEVEL + Mirror.of_signs(1, 1)


@dataclass(frozen=True)
class NavigationRewards:
    alive: Annotated[float, Doc("for touching nothing")] = 1.5
    progress: Annotated[float, Doc("along the best path to the goal, as a share of the top speed")] = 1.0
    grazing: Annotated[float, Doc("passing close to an obstacle")] = -1.0
    action_rate: Annotated[float, Doc("change of the action")] = -0.1


def under(inner: Policy, robot: Robot, task: str) -> Robot:
    """The robot with the pose and gains of an inner policy, which must be for `task`."""
    if inner.metadata.task != task:
        raise InputError(f"the inner policy is for the task '{inner.metadata.task}'. Give --inner a '{task}' policy")
    return as_trained(robot, inner, f"Give --inner a policy that was trained for '{robot.name}'")


class NavigationTask(Task):
    """A subclass sets `obstacles` and `lidar` before it initialises this, and `paths` after."""

    obstacles: Array
    lidar: Lidar
    paths: PathCosts

    def __init__(self, config: Any, robot: Robot, rewards: Sequence[Reward], speed: float, margin: float) -> None:
        """`speed` is the top one. An obstacle within `margin` of the outline is grazed."""
        super().__init__(config, robot, rewards)
        self.path = self.zeros(1)[:, 0]  # its index in `paths`
        self.cost, self.last_cost = (self.zeros(1)[:, 0] for _ in range(2))
        self.downhill = self.zeros(2)
        self.gap = self.zeros(1)
        self.units = speed, margin
        self._scratch["own_ranges"] = self.path.new_tensor(self.lidar.own_ranges())

    def make_scene(self) -> Scene:
        return Scene(self.robot, obstacles=self.obstacles, lidar=self.lidar)

    def measure(self) -> None:
        assert self.world.lidar
        self.last_cost.copy_(self.cost)
        self.locate()
        self.gap.copy_((self.world.lidar.true_scan() - self._scratch["own_ranges"]).amin(1, keepdim=True))

    def locate(self) -> None:
        cost, downhill = self.paths.at(self.path, self.engine.base_pos[:, :2])
        self.cost.copy_(cost)
        self.downhill.copy_(to_heading(downhill, torch.stack(heading(self.engine.base_quat), 1)))

    def privileged(self) -> list[Tensor]:
        speed, margin = self.units
        detour = self.cost - squares(self.command[:, :2] - self.engine.base_pos[:, :2]).sqrt()
        return [self.downhill, detour[:, None].clamp(max=20 * speed), self.gap.clamp(max=3 * margin)]

    def has_failed(self) -> Tensor:
        return (self.engine.touched > 0) | has_fallen(self.engine)

    def reward_terms(self) -> dict[str, Tensor]:
        speed, margin = self.units
        return {
            "alive": torch.ones_like(self.cost),
            "progress": ((self.last_cost - self.cost) / (speed * self.dt)).clamp(-2, 2),
            "grazing": (1 - self.gap[:, 0] / margin).clamp(0, 1),
            "action_rate": squares(self.action - self.last_action) / self.controller.action_size,
        }

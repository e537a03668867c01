"""A task in which the robot makes its own way to a goal, and fails if it touches anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from robo_rl.errors import InputError
from robo_rl.maps.outline import Lidar
from robo_rl.physics.rooms import RoomEngine, Rooms
from robo_rl.policy.runtime import Policy, load_policy
from robo_rl.quaternions import heading
from robo_rl.robots.analysis.symmetry import Mirror
from robo_rl.robots.derive import with_stance
from robo_rl.robots.description import Robot
from robo_rl.settings import Doc
from robo_rl.tasks.roaming.ways import Ways
from robo_rl.tasks.roaming.world import RoomWorld, room_world
from robo_rl.tasks.rotations import to_heading
from robo_rl.tasks.task import Reward, Task
from robo_rl.tasks.tensors import squares
from robo_rl.tasks.wiring import require_same_motors

LEVEL = Mirror.of_signs(1, -1)  # a vector along x and y
PRIVILEGED = LEVEL + Mirror.of_signs(1, 1)


@dataclass(frozen=True)
class RoamingRewards:
    alive: Annotated[float, Doc("for touching nothing")] = 1.5
    progress: Annotated[float, Doc("along the best way to the goal, as a share of the top speed")] = 1.0
    grazing: Annotated[float, Doc("passing close to an obstacle")] = -1.0
    action_rate: Annotated[float, Doc("change of the action")] = -0.1


def inner_policy(source: str, robot: Robot, task: str) -> tuple[Policy, Robot]:
    """And the robot with that policy's pose and gains."""
    inner = load_policy(source)
    if (metadata := inner.metadata).task != task:
        raise InputError(f"the inner policy is for the task '{metadata.task}'. Give --inner a '{task}' policy")
    require_same_motors(inner, robot, f"Give --inner a policy that was trained for '{robot.name}'")
    return inner, with_stance(robot, metadata.joints, metadata.default_pos, metadata.kp, metadata.kd)


def beams_mirrored(count: int) -> Mirror:
    return Mirror(tuple(reversed(range(count))), (1,) * count)


class Roaming(Task):
    """A subclass sets `rooms` and `inner` before it initialises this, and `ways` after."""

    rooms: Rooms
    inner: Policy | None
    ways: Ways
    world: RoomWorld
    engine: RoomEngine

    def __init__(self, config: Any, robot: Robot, rewards: Sequence[Reward], speed: float, margin: float) -> None:
        """`speed` is the top one. An obstacle within `margin` of the outline is grazed."""
        super().__init__(config, robot, rewards)
        self.way, self.cost, self.last_cost = (self.zeros(1)[:, 0] for _ in range(3))
        self.downhill, self.gap = self.zeros(2), self.zeros(1)
        self.units = speed, margin
        self._scratch["own_ranges"] = self.way.new_tensor(self.lidar.own_ranges())

    @property
    def lidar(self) -> Lidar:
        return self.rooms.lidar

    def make_world(self, device: str) -> RoomWorld:
        config, fields = self.config, [field.name for field in self.controller.command_out]
        engine, inner = self.engine_name(config, self.robot, "cpu"), (self.inner, fields) if self.inner else None
        settings = config.control_hz, config.randomize, config.seed, inner, config.physics_dt, device
        return room_world(engine, self.robot, self.num_envs, self.rooms, *settings)

    def sensor_notes(self) -> dict[str, Any]:
        return {"scan": self.lidar.as_sensor(self.robot.links[0].name)}

    def measure(self) -> None:
        self.last_cost.copy_(self.cost)
        self.locate()
        self.gap.copy_((self.world.true_scan() - self._scratch["own_ranges"]).amin(1, keepdim=True))

    def locate(self) -> None:
        cost, downhill = self.ways.at(self.way, self.engine.base_pos[:, :2])
        self.cost.copy_(cost)
        self.downhill.copy_(to_heading(downhill, torch.stack(heading(self.engine.base_quat), 1)))

    def privileged(self) -> list[Tensor]:
        detour = self.cost - squares(self.command[:, :2] - self.engine.base_pos[:, :2]).sqrt()
        return [self.downhill, detour[:, None].clamp(max=20 * self.units[0]), self.gap.clamp(max=3 * self.units[1])]

    def has_failed(self) -> Tensor:
        return (self.engine.touched > 0) | self.world.has_fallen()

    def reward_terms(self) -> dict[str, Tensor]:
        speed, margin = self.units
        return {
            "alive": torch.ones_like(self.cost),
            "progress": ((self.last_cost - self.cost) / (speed * self.dt)).clamp(-2, 2),
            "grazing": (1 - self.gap[:, 0] / margin).clamp(0, 1),
            "action_rate": squares(self.action - self.last_action) / self.controller.action_size,
        }

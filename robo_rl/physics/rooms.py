"""The form of an engine whose robots move among obstacles, and see them with a level range sensor."""

import math
import re
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from robo_rl.maps.outline import Lidar, Outline
from robo_rl.physics.engine import Engine
from robo_rl.physics.native.rays import RayCaster
from robo_rl.quaternions import heading
from robo_rl.robots.analysis.feet import bounds, posed
from robo_rl.robots.analysis.wheels import rest_height
from robo_rl.robots.description import Array, Robot


@dataclass(frozen=True)
class Rooms:
    solids: Array  # (layout, solid, field of a `Solid`)
    lidar: Lidar


def outline_of(robot: Robot) -> Outline:
    low, high = (corner.round(4).tolist() for corner in bounds(robot))
    return Outline(high[0], -low[0], max(high[1], -low[1]), high[2], 0.0 if robot.rotors else rest_height(robot))


def mounted_lidar(robot: Robot, beams: int, field_of_view: float, max_range: float) -> Lidar:
    """At the last site or link that is named like a lidar, as its bracket comes before; else over the base."""
    model, data, outline = robot.model, posed(robot.model, robot.default_pos), outline_of(robot)
    frames = [(model.body(index).name, data.xpos[index], data.xmat[index]) for index in range(model.nbody)]
    frames += [(model.site(index).name, data.site_xpos[index], data.site_xmat[index]) for index in range(model.nsite)]
    named = [frame for frame in frames if re.search("scan|lidar|laser", frame[0], re.IGNORECASE)]
    above = np.array([0, 0, 0.0 if robot.feet or robot.rotors else 0.8 * outline.top])
    _, pos, axes = named[-1] if named else ("", above, np.eye(3).ravel())
    fan = Lidar.fan(pos, beams, field_of_view, max_range, outline)
    return replace(fan, yaw=round(math.atan2(axes[3], axes[0]), 5), upside_down=bool(axes[8] < 0))


class RoomEngine(Engine):
    """Each robot is alone in one of the layouts, on the plane z = 0."""

    layout: Tensor  # its index
    clock: Tensor  # s, by which solids swing
    touched: Tensor  # 1 once the robot has touched a solid, until it is written
    paused: Tensor  # where it is 1, an engine may save its time and leave the robot as it is

    def __init__(
        self,
        robot: Robot,
        num_envs: int,
        control_dt: float,
        physics_dt: float | None,
        device: str,
        rooms: Rooms,
    ) -> None:
        self.rooms = rooms
        super().__init__(robot, num_envs, control_dt, physics_dt, device)

    def _field_shapes(self) -> dict[str, dict[str, tuple[int, ...]]]:
        return super()._field_shapes() | {"room": dict.fromkeys(("layout", "clock", "touched", "paused"), ())}

    @abstractmethod
    def scan(self, pos: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """(N, beam): the lidar's ranges for a base at `pos` with this heading. No return reads as its `max_range`."""

    def clearance(self) -> Tensor:
        """(N,): from the robot's outline to the nearest solid, whatever the engine makes of its shapes."""
        return self.caster.clearance(self.layout, self.clock, self.base_pos, *heading(self.base_quat))

    @cached_property
    def caster(self) -> RayCaster:
        return RayCaster(self.rooms.solids, self.rooms.lidar, self.num_envs, self.device)

    def close(self) -> None:
        pass

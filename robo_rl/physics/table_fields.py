"""The interface of an engine for an arm at a table."""

from abc import abstractmethod
from typing import Any

import numpy as np
from torch import Tensor

from robo_rl.physics.engine import Engine
from robo_rl.physics.table import DENSITY, PHYSICS_DT, Table
from robo_rl.robots.description import Robot

SPEED_WINDOW = 0.02  # s over which the tool's speed is taken


class TableFields(Engine):
    """Of `Engine`'s outputs it computes none. Motors keep their full torque at any speed, as these tasks are slow."""

    model: Any  # the scene, as MuJoCo compiles it

    # State, in the base frame.
    object_pos: Tensor
    object_quat: Tensor
    object_vel: Tensor  # linear, then angular in the box's own frame

    # Parameters. `friction` is the box's against the table.
    object_size: Tensor  # its three sides
    object_density: Tensor
    finger_friction: Tensor
    finger_shift: Tensor  # (finger, axis): along the hand's axes
    finger_lean: Tensor  # (finger,): rad about its tip, by which it leans toward the other finger
    grip_torque: Tensor  # scales the gripper's torque limit

    # Outputs.
    tool_pos: Tensor
    tool_speed: Tensor  # its highest during the last step
    table_force: Tensor  # on the arm
    self_touch: Tensor  # how many contacts the arm has with itself
    finger_touch: Tensor  # (finger,): 1 where it touches the box

    def __init__(
        self,
        robot: Robot,
        table: Table,
        num_envs: int,
        control_dt: float,
        physics_dt: float | None = None,
        device: str = "cpu",
    ) -> None:
        self.table = table
        super().__init__(robot, num_envs, control_dt, physics_dt or PHYSICS_DT, device)

    def _field_shapes(self) -> dict[str, dict[str, tuple[int, ...]]]:
        groups = super()._field_shapes()
        groups["state"] |= {"object_pos": (3,), "object_quat": (4,), "object_vel": (6,)}
        groups["parameters"] |= {"object_size": (3,), "object_density": (), "finger_friction": ()}
        groups["parameters"] |= {"finger_shift": (2, 3), "finger_lean": (2,), "grip_torque": ()}
        groups["outputs"] |= {"tool_pos": (3,), "tool_speed": (), "table_force": (), "self_touch": ()}
        groups["outputs"] |= {"finger_touch": (2,)}
        return groups

    def _initial_values(self) -> dict[str, Any]:
        size = self.table.object_size or (0.0, 0.0, 0.0)
        return super()._initial_values() | {
            "object_pos": [-10 * self.robot.size, 0.0, size[2] / 2],
            "object_quat": [1.0, 0.0, 0.0, 0.0],
            "object_size": size,
            "object_density": DENSITY,
            "friction": 0.6,
            "finger_friction": 1.0,
            "grip_torque": 1.0,
        }

    def coordinates(self) -> tuple[list[Tensor], list[Tensor]]:
        if not self.table.object_size:
            return [self.joint_pos], [self.joint_vel]
        return [self.joint_pos, self.object_pos, self.object_quat], [self.joint_vel, self.object_vel]

    def self_contacts(self) -> Tensor:
        return self.self_touch

    @abstractmethod
    def shapes(self) -> list[np.ndarray]:
        """Each environment's geoms, for drawing: their positions, quaternions and sizes."""

    @abstractmethod
    def is_clear(self, joint_pos: Tensor, clearance: float) -> Tensor:
        """Whether each pose is free of self-collision, with all beyond the first link `clearance` above the table."""

    @property
    def _speed_span(self) -> int:
        return min(max(round(SPEED_WINDOW / self.physics_dt), 1), self.substeps)

    def _store_readings(self, sensed: Tensor, tool_pos: Tensor) -> None:
        """`sensed` is what the sensors of `table_scene` read."""
        first = 4 + len(self.table.finger_links()[0])
        self.finger_touch[:, 0], self.finger_touch[:, 1] = sensed[:, 4:first].any(1), sensed[:, first:].any(1)
        self.tool_pos[:], self.self_touch[:], self.table_force[:] = tool_pos, sensed[:, 3], sensed[:, 2].abs()

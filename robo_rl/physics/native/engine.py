"""The native engine behind the common interface."""

import json

import torch

from robo_rl.errors import InputError
from robo_rl.physics.engine import Engine
from robo_rl.physics.native.cpu import CpuKernel
from robo_rl.physics.native.dynamics import trace_robot
from robo_rl.physics.native.ground import as_feet_meet_it
from robo_rl.physics.native.trace import Program
from robo_rl.physics.terrain import Terrain
from robo_rl.robots.description import Robot

PHYSICS_DT = 0.005


class NativeEngine(Engine):
    """Tree robots against the ground. No self-collision, loose objects or closed chains."""

    name = "native"

    def __init__(
        self,
        robot: Robot,
        num_envs: int,
        control_dt: float,
        physics_dt: float | None = None,
        device: str = "cpu",
        terrain: Terrain | None = None,
    ) -> None:
        if robot.needs_mujoco:
            raise InputError(f"the native engine cannot simulate {', '.join(robot.needs_mujoco)}. Use --engine mujoco")
        super().__init__(robot, num_envs, control_dt, physics_dt or PHYSICS_DT, device, terrain)
        parts = [vars(part) for part in (*robot.links, *robot.joints, *robot.shapes, *robot.rotors, *robot.feet)]
        grid = terrain and (terrain.heights.shape, terrain.cell, terrain.origin)
        self._table = torch.zeros(1) if terrain is None else torch.from_numpy(as_feet_meet_it(terrain, robot))
        identity = json.dumps(
            [parts, robot.floating, robot.contact_stiffness, self.physics_dt, grid],
            default=lambda array: array.tolist(),
        )
        self.kernel = CpuKernel(identity, self.program)

    def program(self) -> Program:
        return trace_robot(self.robot, self.physics_dt, self.rows, self.terrain)

    def step(self) -> None:
        self.kernel.run(self.data, self.num_envs, self.substeps, self._table)

    def refresh(self) -> None:
        self.kernel.run(self.data, self.num_envs, 0, self._table)

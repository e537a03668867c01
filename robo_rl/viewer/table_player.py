"""One simulated arm under a policy, with its object and its goal."""

import math

import mujoco
import numpy as np
import torch

from robo_rl.judge.arm import HOLD_SECONDS, RULES
from robo_rl.judge.table import TableSimulation
from robo_rl.policy.runtime import Policy
from robo_rl.robots.description import Robot
from robo_rl.viewer.player import PUSH_SPEED, Control, Player
from robo_rl.viewer.stage import drawable


class TablePlayer(Player):
    simulation: TableSimulation
    push_hint = "Shove the object, in a random direction"

    def __init__(self, policy: Policy, robot: Robot, engine: str) -> None:
        self.robot, self.terrain, self.crossing, self.follows_point, self.floor = robot, None, None, False, 0.0
        self.simulation = TableSimulation(policy, robot, engine, 1)
        self.title, self.fields = f"{policy.metadata.task} on {robot.name}", policy.metadata.command
        self.controls = [Control(c.name, c.low, c.high, round((c.low + c.high) / 2, 2)) for c in self._controls()]
        self.time, self._rng, self.spec, cell = 0.0, np.random.default_rng(0), drawable(robot), self.simulation.cell
        self.centre = np.array([0.7 * sum(cell.area_x) / 2, sum(cell.area_y) / 2])
        self._half = np.array(cell.table.object_size or [cell.cube / 2] * 3) / 2
        shown = [
            ([1, 1, 1], [0.85, 0.2, 0.15, 1]),
            ([1, 1, 0.05 if cell.table.object_size else 1], [0.15, 0.67, 0.35, 1]),
        ]
        for shape, colour in shown:  # the object, and the goal
            body = self.spec.worldbody.add_body(mocap=True)
            body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=self._half * shape, rgba=colour, group=0)
            if policy.metadata.task == "push":  # which way it faces
                nose = self._half * shape * [0.6, 0, 1]
                body.add_geom(
                    type=mujoco.mjtGeom.mjGEOM_BOX, size=self._half * [0.4, 0.15, 0.03], pos=nose, rgba=[0, 0, 0, 1]
                )
        self.reset()

    def reset(self) -> None:
        self.simulation.place()
        self.simulation.start()
        self._began, self._held = self.time, 0.0

    def push(self) -> None:
        angle = self._rng.uniform(0, 2 * math.pi)
        self.simulation.world.engine.object_vel[0, :2] += (
            1.5 * PUSH_SPEED * torch.tensor([math.cos(angle), math.sin(angle)])
        )

    def follow_tour(self) -> None:
        """A new scene after each success, or once the time is up."""
        self._held = (self._held + self.simulation.dt) * bool(self.simulation.achieved())
        if self._held > HOLD_SECONDS or self.time - self._began > RULES[self.simulation.task.name][0]:
            self.reset()

    def status(self) -> str:
        return "at the goal" if self.simulation.achieved() else "on the way"

    def pose(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        engine, goal = self.simulation.world.engine, self.simulation.goals[0].tolist()
        data.qpos[:], data.mocap_pos[:] = engine.joint_pos[0], [0, 0, -100]
        if self.simulation.cell.table.object_size:
            data.mocap_pos[0], data.mocap_quat[0] = engine.object_pos[0], engine.object_quat[0]
        if self.simulation.task.name == "reach":
            data.mocap_pos[1] = goal
        elif goal:
            data.mocap_pos[1], data.mocap_quat[1] = [*goal[:2], 0], [math.cos(goal[2] / 2), 0, 0, math.sin(goal[2] / 2)]
        mujoco.mj_kinematics(model, data)

    def close(self) -> None:
        self.simulation.close()

"""A policy file in closed loop with an arm at a table."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from robo_rl.errors import InputError
from robo_rl.judge.simulation import Simulation
from robo_rl.physics.table_views import Mount
from robo_rl.policy.metadata import OBJECT_POSE
from robo_rl.policy.runtime import Policy
from robo_rl.robots.analysis.arm import find_arm
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.description import Robot
from robo_rl.robots.load import stored_robot
from robo_rl.settings import updated
from robo_rl.tasks import task_class
from robo_rl.tasks.arms.cameras import WristCameras
from robo_rl.tasks.arms.config import ArmConfig, TableRandomization
from robo_rl.tasks.arms.task import ArmTask
from robo_rl.tasks.arms.workcell import Workcell
from robo_rl.tasks.arms.world import TableWorld
from robo_rl.vision.images import as_input

PHYSICS_DT = 0.0025  # finer than in training, so that nothing rests on one step size
GOALS = {"reach": ("x", "y", "z"), "lift": (), "push": ("x", "y", "yaw")}
LAYOUT = ("area_x", "area_y", "object_size", "tool", "tool_speed")


def arm_task(name: str) -> type[ArmTask]:
    kind = task_class(name)
    if not issubclass(kind, ArmTask):
        raise InputError(f"'{name}' is not a task of an arm. Choose from: reach, lift, push")
    return kind


def config_of(policy: Policy, robot: Robot) -> ArmConfig:
    """The task's defaults, with the area, object and tool point that the policy was trained for."""
    layout = {name: value for name, value in policy.metadata.training.settings.items() if name in LAYOUT}
    config: Any = updated(arm_task(policy.metadata.task).defaults, layout | {"control_hz": policy.metadata.control_hz})
    if config.tool and len(config.tool) == 3 and policy.metadata.robot_model:  # two files may draw a link differently
        trained = stored_robot(policy.metadata.robot_model)
        (origin, axes), (new_origin, new_axes) = _hand_frame(trained), _hand_frame(robot)
        config = replace(config, tool=tuple(((origin + axes @ config.tool - new_origin) @ new_axes).tolist()))
    return config


def mount_of(policy: Policy, robot: Robot) -> Mount:
    colours, height, width = (*policy.inputs["image"], 0, 0)[:3]
    try:
        mount = Mount.stated(policy.metadata.sensors["image"])
    except (ValueError, KeyError, TypeError):
        raise InputError("the policy's metadata does not say where its camera is. Export it again") from None
    if colours != 3 or height != width or not 0 < width <= 1024 or not 1 < mount.fov < 179:
        raise InputError("the policy's image is not a square in RGB with a field of view. Export it again")
    if mount.link not in [link.name for link in robot.links]:
        raise InputError(f"robot '{robot.name}' has no link '{mount.link}' for the camera. Leave --robot out")
    return mount


def _hand_frame(robot: Robot) -> tuple[np.ndarray, np.ndarray]:
    data, body = posed(robot.model, np.zeros(len(robot.joints))), find_arm(robot).hand + 1
    return data.xpos[body], data.xmat[body].reshape(3, 3)


class TableSimulation(Simulation):
    served = Simulation.served | {*OBJECT_POSE, "image"}
    world: TableWorld

    def __init__(
        self,
        policy: Policy,
        robot: Robot,
        engine: str,
        count: int,
        seed: int = 0,
        conditions: TableRandomization | None = None,
    ) -> None:
        self.task, config = arm_task(policy.metadata.task), config_of(policy, robot)
        if missing := {*GOALS[self.task.name]} - {field.name for field in policy.metadata.command}:
            raise InputError(f"a {self.task.name} policy needs the command field '{min(missing)}'. Export it again")
        self.cell = Workcell(robot, config, self.task.name)
        self.cell.robot = robot  # it has the policy's pose and gains
        super().__init__(policy, robot, engine, count, seed, conditions or TableRandomization())
        self.cameras = None
        if "image" in policy.inputs:
            self.cameras = WristCameras(self.world, mount_of(policy, robot), seed, True, policy.inputs["image"][-1])

    def sense(self) -> dict[str, np.ndarray]:
        return super().sense() | ({"image": as_input(self.cameras.images())} if self.cameras else {})

    def close(self) -> None:
        if self.cameras:
            self.cameras.close()

    def _make_world(self, engine: str, conditions: Any, seed: int, terrain: Any) -> TableWorld:
        return TableWorld(self.cell, conditions, self.count, self.dt, seed, PHYSICS_DT, engine)

    def place(self) -> None:
        """The arm in its default pose, the object anywhere, and a new goal."""
        self.scatter(torch.tensor(self.robot.default_pos, dtype=torch.float32).expand(self.count, -1))

    def scatter(self, joints: torch.Tensor) -> None:
        draw, n = self.world.uniform, self.count
        self.world.place(torch.arange(n), joints, self.cell.on_table(draw((0, 1), n, 2)), draw((-math.pi, math.pi), n))
        goals = self.task.goals(self.cell, draw((0, 1), n, 3))
        self.set_command(**dict(zip(GOALS[self.task.name], goals.numpy().T, strict=True)))

    @property
    def goals(self) -> torch.Tensor:
        names = [field.name for field in self.policy.metadata.command]
        return torch.tensor(self.command[:, [names.index(name) for name in GOALS[self.task.name]]])

    def achieved(self) -> torch.Tensor:
        engine = self.world.engine
        rest = engine.object_size[:, 2] / 2
        return self.task.achieved(engine.tool_pos, engine.object_pos, engine.object_quat, rest, self.goals)

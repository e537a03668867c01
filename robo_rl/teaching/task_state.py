"""Between readings and a task of one environment, which judges them and is drawn."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from robo_rl.policy.metadata import PASSIVE
from robo_rl.quaternions import product, rotated
from robo_rl.robots.analysis.mimics import Mimics
from robo_rl.robots.description import Array
from robo_rl.scenes.objects import Marker
from robo_rl.tasks.task import Task
from robo_rl.tasks.teaching import Readings
from robo_rl.vision.cameras import Pixels

BASE = ("base_pos", "base_quat", "base_lin_vel", "base_ang_vel")
HIDDEN = np.array([0.0, 0.0, -1.0])  # the place of a loose object that is not in sight
ONLY = torch.arange(1)  # the environment's index


@dataclass(frozen=True)
class Sensed:
    """One tick's readings, with joints in the dataset's order."""

    inputs: dict[str, Array]  # as the policy file has them, without the batch axis
    image: Pixels | None
    is_known: bool = True  # whether the environment's task now holds the whole state
    blind: str | None = None  # why the policy can't rely on its inputs now


class Snapshot(NamedTuple):
    """What is drawn of a task at one moment."""

    pose: Array  # the robot's qpos, then each object's position and quaternion
    markers: list[Marker]

    @staticmethod
    def of(task: Task) -> "Snapshot":
        engine = task.engine
        base = [engine.base_pos[0], engine.base_quat[0]] * task.robot.floating
        objects = (
            [torch.cat([engine.object_pos[0], engine.object_quat[0]], 1).flatten()] if engine.scene.objects else []
        )
        markers = [
            replace(each, pos=np.asarray(each.pos) + 0, quat=np.asarray(each.quat) + 0) for each in task.markers()
        ]
        return Snapshot(torch.cat([*base, engine.joint_pos[0], *objects]).double().numpy(), markers)


def new_goal(task: Task) -> None:
    """Draws the command of a new episode, and leaves the robot and the scene as they are."""
    before = task.engine.data.clone()
    task.start(ONLY)
    task.engine.data[:] = before
    task.measure()


class TaskCopy:
    """A task that is never stepped, and not randomized. Readings are written into it."""

    def __init__(self, original: Task) -> None:
        config = replace(original.config, num_envs=1, randomize=type(original.config.randomize)())
        self.task = type(original)(config, original.robot)
        self.task.level = 1.0
        self.task.publish_level()
        self._mimics = Mimics(original.robot.model, original.robot.joints)
        self.task.engine.refresh()
        new_goal(self.task)

    def unmeasured(self, inputs: set[str]) -> list[str]:
        """The parts of the state that these inputs leave unknown."""
        robot = self.task.robot
        scene = self.task.engine.scene
        parts = {
            f"{scene.objects[index].name}_pos": f"the pose of '{scene.objects[index].name}'" for index in scene.loose
        }
        if self._mimics.folded(np.eye(len(robot.joints)))[:, robot.passive].any():
            parts["passive_pos"] = "the passive joints"
        if robot.floating:
            parts |= {"base_pos": "the base's position", "base_quat": "the base's orientation"}
        return [part for name, part in parts.items() if name not in inputs]

    def write(self, readings: Readings) -> None:
        """A loose object that they lack is hidden. All else that they lack stays as it is."""
        task = self.task
        engine = task.engine
        robot = task.robot
        values = {name: torch.tensor(value, dtype=torch.float32) for name, value in readings.items()}
        for driven, passive in zip(("joint_pos", "joint_vel"), PASSIVE, strict=True):
            for name, joints in ((driven, robot.driven), (passive, robot.passive)):
                if name in values:
                    getattr(engine, driven)[0, joints] = values[name]
        engine.joint_pos[0] = torch.tensor(self._mimics.followed(engine.joint_pos[0].numpy()))
        for name in values.keys() & {*BASE * robot.floating}:
            getattr(engine, name)[0] = values[name]
        for each in engine.scene.objects:
            body = task.body(each.name)
            if (pos := values.get(f"{each.name}_pos")) is not None:
                body.pos[:] = engine.base_pos + rotated(engine.base_quat, pos[None]) if robot.floating else pos
            elif not each.fixed:
                body.pos[:] = torch.tensor(HIDDEN)
            if (quat := values.get(f"{each.name}_quat")) is not None:
                body.quat[:] = product(engine.base_quat, quat[None]) if robot.floating else quat
        if "command" in values:
            task.command[0] = values["command"]
        engine.refresh()
        task.measure()

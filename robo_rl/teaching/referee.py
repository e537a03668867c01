"""What a tick's readings are, and whether they show success."""

from dataclasses import dataclass, replace

import torch

from robo_rl.robots.description import Array
from robo_rl.tasks.manipulation.task import ArmTask
from robo_rl.teaching.classifier import Classifier
from robo_rl.vision.cameras import Pixels


@dataclass(frozen=True)
class Sensed:
    """One tick's readings, with joints in the dataset's order."""

    inputs: dict[str, Array]  # as the policy file has them, without the batch axis
    image: Pixels | None
    scene: Array | None  # the object's position and quaternion, if it is in sight now
    blind: str | None = None  # why the policy can't rely on its inputs now


class Referee:
    def __init__(self, task: ArmTask, source: str) -> None:
        self.task, self.source = task, source
        self._judge = type(task)(replace(task.config, num_envs=1), task.robot)
        self.classifier: Classifier | None = None

    def goal_holds(self, sensed: Sensed, tool: Array, command: torch.Tensor) -> bool:
        joints = torch.tensor(sensed.inputs["joint_pos"], dtype=torch.float32)[None]
        size = self.task.cell.box
        if self.source == "classifier" and self.classifier and sensed.image is not None:
            targets = joints.new_tensor(sensed.inputs["applied_target"])[None]
            return bool(self.classifier.sees_success(torch.tensor(sensed.image)[None], joints, targets))
        if self.source != "object" or (size and sensed.scene is None):
            return False
        judge = self._judge
        judge.engine.tool_pos[:] = joints.new_tensor(tool)
        judge.command[:] = command
        if sensed.scene is not None:
            judge.body("object").pos[:], judge.body("object").quat[:] = joints.new_tensor(sensed.scene).split([3, 4])
        return bool(judge.has_succeeded())

    def is_lost(self, sensed: Sensed) -> bool:
        return sensed.scene is not None and bool(self.task.cell.is_lost(torch.tensor(sensed.scene)[None]))

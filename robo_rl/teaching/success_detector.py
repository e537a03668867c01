"""Whether a tick shows success or failure."""

import torch

from robo_rl.tasks.task import Task
from robo_rl.teaching.classifier import Classifier
from robo_rl.teaching.task_state import Sensed


class SuccessDetector:
    def __init__(self, task: Task, source: str) -> None:
        """`task` is the environment's, and holds the present state."""
        self.task = task
        self.source = source
        self.classifier: Classifier | None = None

    def goal_holds(self, sensed: Sensed) -> bool:
        if self.source == "classifier" and self.classifier and sensed.image is not None:
            joints = (torch.tensor(sensed.inputs[name]).float()[None] for name in ("joint_pos", "applied_target"))
            return bool(self.classifier.sees_success(torch.tensor(sensed.image)[None], *joints))
        return self.source == "object" and sensed.is_known and bool(self.task.has_succeeded())

    def has_failed(self, sensed: Sensed) -> bool:
        return sensed.is_known and bool(self.task.has_failed())

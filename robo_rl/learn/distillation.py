"""Teacher to student: the student drives, and learns to do what a policy file would do in its place."""

import math

import numpy as np
import torch
from torch import Tensor

from robo_rl.config import PPOConfig
from robo_rl.errors import InputError
from robo_rl.learn.ppo import PPO, Adam
from robo_rl.policy.runtime import Policy, load_policy
from robo_rl.tasks.task import Controller, Task
from robo_rl.tasks.world import SENSORS

STUDENT_NOISE = 0.4  # of its actions; enough to meet mistakes, and to go on exploring afterwards
WARM_UP = 20  # iterations over which the learning rate comes back, once PPO takes over


class Distillation(PPO):
    """Imitates for the first `imitation` share of the iterations, while the critic learns. Then it is plain PPO."""

    def __init__(self, task: Task, config: PPOConfig, seed: int) -> None:
        if type(task.controller).action_for is Controller.action_for:
            raise InputError(f"the task '{task.name}' cannot learn from a teacher. Leave --teacher out")
        super().__init__(task, config, seed)
        self.teacher = load_policy(task.config.teacher)
        _require_fit(self.teacher, task)
        self.teacher_state = torch.zeros(task.num_envs, *self.teacher.inputs.get("state", (0,)), device=task.device)
        self._points = {name: task.command.new_tensor(points) for name, points in self.teacher.scan_points().items()}
        with torch.no_grad():
            self.networks.log_std.clamp_(max=np.log(STUDENT_NOISE))

    @property
    def _since_imitation(self) -> int:
        return self.iteration - math.ceil(self.task.config.imitation * self.config.iterations)

    @property
    def imitating(self) -> bool:
        return self._since_imitation < 0

    @property
    def learning_rate(self) -> float:
        return super().learning_rate * (1.0 if self.imitating else min((self._since_imitation + 1) / WARM_UP, 1.0))

    def iterate(self) -> dict[str, float]:
        # Imitation's gradients are far smaller than PPO's. Scaled by them, PPO's first steps would wreck the student.
        if self._since_imitation == 0:
            self.optimizer = Adam(self.networks.weights)
        return super().iterate()

    def _forget(self, ended: Tensor) -> None:
        super()._forget(ended)
        self.teacher_state[ended] = 0.0

    def _aims(self, actions: Tensor) -> Tensor:
        if not self.imitating:
            return actions
        task = self.task
        inputs = task.world.sense(noisy=False) | {
            name: task.world.scan(points) for name, points in self._points.items()
        }
        inputs |= {"command": task.command, "state": self.teacher_state}
        outputs = self.teacher.step({name: values.nan_to_num().cpu().numpy() for name, values in inputs.items()})
        if "next_state" in outputs:
            self.teacher_state.copy_(torch.from_numpy(outputs["next_state"]))
        return task.action_for(task.command.new_tensor(outputs[task.controller.output])).nan_to_num()

    def _actor_loss(
        self, mean: Tensor, aim: Tensor, old_log_prob: Tensor, gain: Tensor, counts: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        loss, metrics = super()._actor_loss(mean, aim, old_log_prob, gain, counts)
        if not self.imitating:
            return loss, metrics | {"imitation_error": loss.new_zeros(())}
        errors = torch.nn.functional.smooth_l1_loss(mean, aim, reduction="none").mean(1)
        loss = (errors * counts).mean()
        return loss + 0 * self.networks.log_std.sum(), dict.fromkeys(metrics, loss.new_zeros(())) | {
            "imitation_error": loss
        }


def _require_fit(teacher: Policy, task: Task) -> None:
    metadata, robot = teacher.metadata, task.robot
    gains = [metadata.kp, metadata.kd]
    if metadata.task != task.name or task.controller.output not in teacher.outputs:
        cause = f"is for the task '{metadata.task}'"
    elif metadata.joints != robot.driven_names or len(metadata.rotors) != len(robot.rotors):
        cause = "has other joints or rotors, or another order of them"
    elif not np.allclose(gains, [robot.kp[robot.driven], robot.kd[robot.driven]], rtol=0.01):
        cause = "has other gains"
    elif metadata.control_hz != task.config.control_hz:
        cause = f"runs at {metadata.control_hz:g} Hz"
    elif [field.name for field in metadata.command] != [field.name for field in task.controller.command]:
        cause = "takes other commands"
    elif unserved := teacher.inputs.keys() - {*SENSORS, "command", "state", "height_scan"}:
        cause = f"needs the input '{min(unserved)}'"
    else:
        return
    raise InputError(f"the teacher {cause}. Give --teacher a policy that was trained for this task and robot")

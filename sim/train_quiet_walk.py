"""Trains a Go2 that sets its feet down gently, by adding one reward term.

python sim/train_quiet_walk.py [OUT]
"""

import sys

from torch import Tensor

import robo_rl
from robo_rl.tasks.locomotion.walk import Walk


def hard_landing(task: Walk) -> Tensor:
    """The squared downward speed of feet within 3 cm of the ground; one number per robot."""
    height, speed = task.engine.foot_pos[..., 2], task.engine.foot_vel[..., 2]
    return (speed.clamp(max=0).square() * (height < 0.03)).sum(1)


if __name__ == "__main__":
    out = sys.argv[1] if len(sys.argv) > 1 else "runs/quiet-walk"
    result = robo_rl.train("walk", "go2", out, rewards=[robo_rl.Reward("hard_landing", hard_landing, weight=-1.0)])
    print(result.policy, robo_rl.check(result.policy).verdict)

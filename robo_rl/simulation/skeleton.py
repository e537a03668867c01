"""Where points on a floating robot's links are, in operations plain enough for a policy file."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from robo_rl.motions.landmarks import Point, placed
from robo_rl.robots.analysis.feet import chain_to, posed
from robo_rl.robots.analysis.kinematics import screws_of
from robo_rl.robots.description import Robot


class Skeleton(nn.Module):
    """All joints' positions (N, joint), to the points in the base's frame (N, axis, point).

    Each joint is a screw motion of everything beyond it, about the zero pose.
    """

    forms: Tensor
    points: Tensor
    slides: Tensor

    def __init__(self, robot: Robot, points: Sequence[Point]) -> None:
        super().__init__()
        data = posed(robot.model, np.zeros(len(robot.joints)))
        runs = [(chain, len([*run])) for chain, run in groupby(chain_to(robot.model, point.link) for point in points)]
        self.chains = [chain for chain, _ in runs]
        self.counts = [count for _, count in runs]
        slides = np.array([joint.slides for joint in robot.joints])
        screws = screws_of(robot)
        forms = np.stack([np.eye(4) + screws @ screws, screws, -screws @ screws], 1)  # times 1, the sine and the cosine
        at_zero = np.vstack([placed(data, points).T, np.ones(len(points))])
        for name, values in (("forms", forms), ("points", at_zero), ("slides", slides * 1.0)):
            self.register_buffer(name, torch.tensor(values.round(9), dtype=torch.float32))

    def forward(self, joint_pos: Tensor) -> Tensor:
        sines = joint_pos.sin() * (1 - self.slides) + joint_pos * self.slides
        cosines = joint_pos.cos()
        frames: dict[tuple[int, ...], Tensor] = {(): torch.eye(4, device=joint_pos.device) + joint_pos[:, :1, None] * 0}
        for chain in sorted({whole[: depth + 1] for whole in self.chains for depth in range(len(whole))}):
            still, by_sine, by_cosine = self.forms[joint := chain[-1]]
            motion = still + sines[:, joint, None, None] * by_sine + cosines[:, joint, None, None] * by_cosine
            frames[chain] = frames[chain[:-1]] @ motion
        groups = self.points.split(self.counts, 1)
        return torch.cat([frames[chain][:, :3] @ group for chain, group in zip(self.chains, groups, strict=True)], 2)

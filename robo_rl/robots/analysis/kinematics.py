"""The tree of a robot's joints: their order by depth, and each one's motion."""

from collections.abc import Sequence

import numpy as np

from robo_rl.robots.analysis.feet import chain_to, posed
from robo_rl.robots.description import Array, Robot


def breadth_first(robot: Robot, joints: Sequence[int]) -> list[int]:
    """Isaac Lab's order, with siblings by name. Joints that are not among these count as fixed."""

    def place(joint: int) -> tuple[int, list[str]]:
        chain = [each for each in chain_to(robot.model, robot.joints[joint].link) if each in joints]
        depth = chain.index(joint)
        return depth, [robot.joints[each].name for each in chain[: depth + 1]]

    return sorted(joints, key=place)


def screws_of(robot: Robot) -> Array:
    """(joint, 4, 4): the twist by which each joint moves all beyond it, in the base's frame and the zero pose."""
    data = posed(robot.model, np.zeros(len(robot.joints)))
    axes, anchors = data.xaxis[int(robot.floating) :], data.xanchor[int(robot.floating) :]
    slides = np.array([joint.slides for joint in robot.joints])[:, None]
    screws = np.zeros((len(slides), 4, 4))
    screws[:, :3, :3] = np.cross(np.eye(3), (axes * ~slides)[:, None])
    screws[:, :3, 3] = np.where(slides, axes, np.cross(anchors, axes))
    return screws

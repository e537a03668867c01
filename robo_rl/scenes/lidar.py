"""A level range sensor on a robot."""

import math
import re
from dataclasses import replace

import numpy as np

from robo_rl.maps.outline import Lidar, Outline
from robo_rl.robots.analysis.feet import bounds, posed
from robo_rl.robots.analysis.wheels import rest_height
from robo_rl.robots.description import Robot


def outline_of(robot: Robot) -> Outline:
    low, high = (corner.round(4).tolist() for corner in bounds(robot))
    return Outline(high[0], -low[0], max(high[1], -low[1]), high[2], 0.0 if robot.rotors else rest_height(robot))


def mounted_lidar(robot: Robot, beams: int, field_of_view: float, max_range: float) -> Lidar:
    """A fan of level beams, from right to left, over `field_of_view` degrees.

    It is at the robot's last site or link that is named like a lidar, as its bracket comes before; else over the base.
    """
    model = robot.model
    data = posed(model, robot.default_pos)
    outline = outline_of(robot)
    frames = [(model.body(index).name, data.xpos[index], data.xmat[index]) for index in range(model.nbody)]
    frames += [(model.site(index).name, data.site_xpos[index], data.site_xmat[index]) for index in range(model.nsite)]
    named = [frame for frame in frames if re.search("scan|lidar|laser", frame[0], re.IGNORECASE)]
    above = np.array([0, 0, 0.0 if robot.feet or robot.rotors else 0.8 * outline.top])
    _, pos, axes = named[-1] if named else ("", above, np.eye(3).ravel())
    fan = Lidar.fan(pos, beams, field_of_view, max_range, outline)
    return replace(fan, yaw=round(math.atan2(axes[3], axes[0]), 5), upside_down=bool(axes[8] < 0))

"""The points of a legged robot by which a motion is judged, and those with which it can touch the floor."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import mujoco
import numpy as np

from robo_rl.quaternions import rotated
from robo_rl.robots.analysis.feet import chain_to, posed
from robo_rl.robots.description import Array, Robot

FAR_FOOT = 0.15  # of a leg's length. A foot that is further from its link's origin stands for the leg's end


class Point(NamedTuple):
    link: int
    pos: Array  # in the link's frame
    radius: float = 0.0


class Limb(NamedTuple):
    joints: tuple[int, ...]  # that move no other limb, from the base outward
    root: Point  # a hip or a shoulder
    middle: Point  # a knee or an elbow
    end: Point  # an ankle, a foot or a wrist


def torso_of(robot: Robot) -> int:
    """The link of the heaviest rigid part that is no leg's: on a humanoid, the one above the waist."""
    model = robot.model
    legs = {robot.joints[joint].link + 1 for foot in robot.feet for joint in foot.joints}
    masses = np.bincount(model.body_weldid, model.body_mass)
    return int(max(set(model.body_weldid[1:].tolist()) - legs, key=lambda body: masses[body])) - 1


def limbs_of(robot: Robot) -> list[Limb]:
    """The legs in the order of the feet, and then each arm: another chain of three joints or more, off the midline."""
    data = posed(robot.model, robot.default_pos)
    legs = [foot.joints for foot in robot.feet]
    trunk = set(chain_to(robot.model, torso_of(robot)))
    branches: dict[int, list[tuple[int, ...]]] = {}
    for link in range(len(robot.links)):
        if chain := tuple(joint for joint in chain_to(robot.model, link) if joint not in trunk):
            branches.setdefault(chain[0], []).append(chain)
    limbs = []
    for foot in robot.feet:
        own = tuple(joint for joint in foot.joints if sum(joint in leg for leg in legs) == 1)
        is_far = np.linalg.norm(foot.centre) > FAR_FOOT * foot.leg_length
        limbs.append(_limb(robot, data, own, Point(foot.link, foot.centre * is_far)))
    for first, chains in branches.items():
        arm = _before_fingers(chains)
        is_aside = abs(data.xanchor[first + 1, 1]) > 0.05 * robot.leg_length
        if len(arm) >= 3 and is_aside and not any(first in leg for leg in legs):
            limbs.append(_limb(robot, data, arm, Point(robot.joints[arm[-1]].link, np.zeros(3))))
    return limbs


def arms_of(robot: Robot) -> list[Limb]:
    """The left and the right one; or none, unless it has such a pair."""
    data = posed(robot.model, robot.default_pos)
    arms = limbs_of(robot)[len(robot.feet) :]
    return sorted(arms, key=lambda arm: -placed(data, [arm.root])[0, 1]) if len(arms) == 2 else []


def _before_fingers(chains: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """The longest chain that no other one branches off."""
    unbranched = [one for one in chains if all(one[: len(other)] == other[: len(one)] for other in chains)]
    return max(unbranched, key=len)


def _limb(robot: Robot, data: mujoco.MjData, joints: tuple[int, ...], end: Point) -> Limb:
    origins = [Point(robot.joints[joint].link, np.zeros(3)) for joint in joints]
    root = origins[int(len(joints) > 2)]
    first, last, *others = placed(data, [root, end, *origins])
    uneven = [abs(np.linalg.norm(each - first) - np.linalg.norm(each - last)) for each in others]
    return Limb(joints, root, origins[int(np.argmin(uneven))], end)


def key_points(robot: Robot) -> list[Point]:
    """The torso, the base if that is another link, and three points of each limb. On the G1 these are mjlab's 14."""
    trunk = [Point(link, np.zeros(3)) for link in dict.fromkeys([torso_of(robot), 0])]
    return trunk + [point for limb in limbs_of(robot) for point in (limb.root, limb.middle, limb.end)]


def pads_of(robot: Robot) -> list[Point]:
    """Balls, of which the lowest is the lowest part of the robot's shapes. A cylinder's rims are octagons."""
    ring = np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(8) * np.pi / 4])
    pads = []
    for shape in robot.shapes:
        radius, half = shape.size[:2]
        corners = {
            "sphere": [[0, 0, 0]],
            "capsule": [[0, 0, half], [0, 0, -half]],
            "cylinder": [[*(radius * spoke), z] for spoke in ring for z in (half, -half)],
            "box": shape.size * [*product((1, -1), repeat=3)],
        }[shape.kind]
        rounding = float(radius) * (shape.kind in ("sphere", "capsule"))
        pads += [Point(shape.link, shape.pos + shape.rotation @ corner, rounding) for corner in np.array(corners)]
    return pads


def placed(data: mujoco.MjData, points: Sequence[Point]) -> Array:
    """(point, axis), in the world frame."""
    bodies = [point.link + 1 for point in points]
    offsets = np.array([point.pos for point in points])[..., None]
    return np.asarray(data.xpos[bodies] + (data.xmat[bodies].reshape(-1, 3, 3) @ offsets)[..., 0])


def paths_of(robot: Robot, qpos: Array, points: Sequence[Point]) -> tuple[Array, Array]:
    """For rows of a `Clip`'s qpos: the points' positions (row, point, axis), and their links' w, x, y, z."""
    data = mujoco.MjData(robot.model)
    bodies = np.array([point.link + 1 for point in points])
    origins, quats = np.zeros((len(qpos), len(points), 3)), np.zeros((len(qpos), len(points), 4))
    for index, row in enumerate(qpos):
        data.qpos[:] = row
        mujoco.mj_kinematics(robot.model, data)
        origins[index] = data.xpos[bodies]
        quats[index] = data.xquat[bodies]
    return origins + rotated(quats, np.array([point.pos for point in points])), quats


def heights_of(robot: Robot, qpos: Array, pads: Sequence[Point]) -> Array:
    """(row, pad): of each one's underside."""
    return np.asarray(paths_of(robot, qpos, pads)[0][..., 2] - [pad.radius for pad in pads])

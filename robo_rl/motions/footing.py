"""How a robot stands on the floor: its soles, its centre of mass, and how far its feet slide."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from robo_rl.motions.landmarks import Point, pads_of, paths_of, placed
from robo_rl.quaternions import heading
from robo_rl.robots.analysis.feet import chain_to, posed
from robo_rl.robots.analysis.soles import has_ankle
from robo_rl.robots.description import Array, Robot

ON_SOLE = 0.01  # leg lengths above a foot's lowest point
TOUCHING = 0.005  # leg lengths above the floor
BEARING = 0.004  # leg lengths, over which a point's share of the load fades


def standing(robot: Robot, x: float = 0.0, y: float = 0.0, yaw: float = 0.0) -> Array:
    """A row of a `Clip`'s qpos: level, in the default pose, on the floor."""
    return np.r_[x, y, robot.stand_height, np.cos(yaw / 2), 0, 0, np.sin(yaw / 2), robot.default_pos]


def turns_of(quats: Array) -> Rotation:
    """From w, x, y, z."""
    return Rotation.from_quat(quats, scalar_first=True)


def yaw_of(turns: Rotation) -> Array:
    cosine, sine = heading(turns.as_quat(scalar_first=True))
    return np.asarray(np.arctan2(sine, cosine))


def soles_of(robot: Robot) -> list[list[Point]]:
    """For each foot, the balls that it stands on, all on one link. Without an ankle, that is one.

    Where the ankle does not roll, they are two on the sole's midline.
    """
    data, pads = posed(robot.model, robot.default_pos), pads_of(robot)
    soles = []
    for foot in robot.feet:
        own = [pad for pad in pads if chain_to(robot.model, pad.link) == foot.joints]
        places = placed(data, own)
        heights = places[:, 2] - [pad.radius for pad in own]
        down = np.flatnonzero(heights < heights.min() + ON_SOLE * robot.leg_length)
        corners = np.unique(down[(places[down, :2] @ [[1, 1, -1, -1], [1, -1, 1, -1]]).argmax(0)])
        in_link = (places - data.xpos[foot.link + 1]) @ data.xmat[foot.link + 1].reshape(3, 3)
        flat = [Point(foot.link, in_link[index], own[index].radius) for index in corners]
        if sum(abs(data.xaxis[joint + 1, 0]) > 0.7 for joint in foot.joints) < 2:  # it tips as its leg leans
            is_ahead = places[corners, 0] >= places[corners, 0].mean()
            ends = [corners[side] for side in (is_ahead, ~is_ahead) if side.any()]
            flat = [Point(foot.link, in_link[end].mean(0), own[end[0]].radius) for end in ends]
        is_flat = has_ankle(robot.model, data, robot.shapes, foot)
        soles.append(flat if is_flat else [Point(foot.link, foot.centre, foot.radius)])
    return soles


def undersides(robot: Robot, qpos: Array, sole: list[Point]) -> Array:
    """(row, point, axis): the bottom of each ball, in the world."""
    return paths_of(robot, qpos, sole)[0] - np.outer([point.radius for point in sole], [0, 0, 1])


def link_turns(robot: Robot, qpos: Array, link: int) -> Rotation:
    """For each row, from the link's attitude in standing."""
    quats = paths_of(robot, np.vstack([standing(robot), qpos]), [Point(link, np.zeros(3))])[1][:, 0]
    return turns_of(quats[1:]) * turns_of(quats[0]).inv()


def foot_turns(robot: Robot, qpos: Array, sole: list[Point]) -> Rotation:
    """A foot that is one ball counts as turning with the base."""
    return link_turns(robot, qpos, sole[0].link if len(sole) > 1 else 0)


def slips(bottoms: Array, leg_length: float) -> Array:
    """(row - 1, x or y): how far the part of a sole that would bear the load moves, from its `undersides`."""
    heights = (bottoms[1:, :, 2] + bottoms[:-1, :, 2]) / 2
    shares = np.exp((heights.min(1, keepdims=True) - heights) / (BEARING * leg_length))
    return np.asarray(np.einsum("fp,fpa->fa", shares / shares.sum(1, keepdims=True), np.diff(bottoms[..., :2], axis=0)))


def sliding_speeds(robot: Robot, qpos: Array, fps: float, sole: list[Point]) -> Array:
    """(row,), in m/s since the row before. It is zero for a foot that is off the floor in either."""
    bottoms = undersides(robot, qpos, sole)
    is_down = bottoms[..., 2].min(1) < TOUCHING * robot.leg_length
    return np.r_[0, np.linalg.norm(slips(bottoms, robot.leg_length), axis=1) * fps * (is_down[1:] & is_down[:-1])]


def centres_of_mass(robot: Robot, qpos: Array) -> Array:
    """(row, axis), in the world."""
    places = paths_of(robot, qpos, [Point(index, link.com) for index, link in enumerate(robot.links)])[0]
    return np.asarray(np.average(places, 1, [link.mass for link in robot.links]))


def pressure_centres(robot: Robot, qpos: Array, fps: float) -> Array:
    """(row, x or y): the zero-moment point, at which the floor must push. It has no meaning in flight."""
    model, data = robot.model, mujoco.MjData(robot.model)
    momenta = np.zeros((len(qpos) - 1, 3))
    for frame in range(len(momenta)):
        data.qpos[:] = qpos[frame]
        mujoco.mj_differentiatePos(model, data.qvel, 1 / fps, qpos[frame], qpos[frame + 1])
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel, mujoco.mj_subtreeVel):
            stage(model, data)
        momenta[frame] = data.subtree_angmom[1]
    centres = centres_of_mass(robot, qpos)
    force = robot.mass * (np.diff(centres, 2, axis=0) * fps**2 - model.opt.gravity)
    moment = np.diff(momenta, axis=0) * fps
    offsets = (centres[1:-1, 2:] * force[:, :2] + moment[:, 1::-1] * [1, -1]) / force[:, 2:]
    return np.pad(centres[1:-1, :2] - offsets, ((1, 1), (0, 0)), "edge")

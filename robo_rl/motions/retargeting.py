"""Has a robot repeat a performance: to the scale of its legs, with planted feet held in place."""

import mujoco
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from robo_rl.errors import InputError
from robo_rl.motions.clip import Clip
from robo_rl.motions.footing import sliding_speeds, slips, soles_of, standing, yaw_of
from robo_rl.motions.ik import Aim, attitude, loose_legs, solved
from robo_rl.motions.landmarks import Point, arms_of, placed, torso_of
from robo_rl.motions.performance import Performance, legs_of
from robo_rl.motions.stepping import eased
from robo_rl.robots.analysis.feet import chain_to, posed
from robo_rl.robots.description import GRAVITY, Array, Robot

Mask = NDArray[np.bool_]
LOW, SLOW = 0.05, 0.2  # a planted foot: in leg lengths, and in the root of gravity times that
LEAST_STANCE, LEAVING, BLUR, DRIFT = 0.06, 0.08, 0.015, 0.25  # s
LEAST_LIFT, RAISED = 0.02, 0.04  # leg lengths: of any other foot, and of a part of a sole that bears nothing
LONGEST_FLIGHT, UNEVEN = 1.0, 0.1  # s; and leg lengths by which a captured floor may be off
LEVEL = 0.12  # rad. A planted foot that tilts less is laid flat
PLANTED, SWINGING, BASE, PELVIS, TORSO, KNEES, ARMS = 40.0, 5.0, 2.0, 0.6, 0.6, 1.0, 2.0  # weights
CALM = 0.006  # without it, a shoulder spins where two of its axes line up
LOOSE, WAIST, FIRM = 0.06, 0.18, 1.0  # weights of the default pose: the last is for joints that no aim settles
SLIDING = 0.04  # leg lengths a second, on average, that call for a note


def retargeted(name: str, performance: Performance, robot: Robot, speed: float) -> Clip:
    """With a frame for each of the performance's, played `speed` times as fast. It starts over the origin."""
    if (count := len(performance.feet)) != len(robot.feet):
        raise InputError(f"it is on {count} legs, and '{robot.name}' has {len(robot.feet)}. Give a motion on as many")
    base, aims = _on_legs(performance, robot)
    aims += [Aim(Point(0, np.zeros(3)), base, BASE), *attitude(robot, 0, performance.pelvis, PELVIS)]
    aims += attitude(robot, torso_of(robot), performance.torso, TORSO)
    stiffness = loose_legs(robot, LOOSE, FIRM)
    stiffness[[*chain_to(robot.model, torso_of(robot))]] = WAIST
    rest, paths = posed(robot.model, robot.default_pos), _blurred(performance.arms, BLUR * performance.fps)
    for arm, path in zip(arms_of(robot), paths.swapaxes(0, 1), strict=False):
        aims += [_span(rest, arm.root, arm.middle, path[:, 1] - path[:, 0], ARMS)]
        aims += [_span(rest, arm.middle, arm.end, path[:, 2] - path[:, 1], ARMS)]
        stiffness[[*arm.joints[:4]]] = LOOSE  # any further ones are a wrist's
    sketch = np.tile(standing(robot), (len(base), 1))
    sketch[:, :7] = np.c_[base, performance.pelvis.as_quat(scalar_first=True)]
    qpos = solved(robot, sketch, fps := performance.fps * speed, aims, stiffness, calm=CALM)
    slide = np.mean([sliding_speeds(robot, qpos, fps, sole) for sole in soles_of(robot)])
    note = f"'{robot.name}' can't follow it, and its feet slide at {slide:.2f} m/s. A lower --motion-speed may help"
    return Clip(name, fps, qpos, notes=(*performance.notes, *[note] * bool(slide > SLIDING * robot.leg_length)))


def _on_legs(performance: Performance, robot: Robot) -> tuple[Array, list[Aim]]:
    """The base's path, and the aims of the soles and the thighs."""
    legs, rest = legs_of(robot), posed(robot.model, robot.default_pos)
    fps, pelvis = performance.fps, performance.pelvis
    built = np.array([placed(rest, [leg.root, leg.middle, leg.end]) for leg in legs.values()])
    scale = np.linalg.norm(np.diff(built, axis=1), axis=2).sum(1).mean() / performance.leg_length
    given = scale * _blurred(performance.legs, BLUR * fps)
    base = given[:, :, 0].mean(1) - pelvis.apply(built[:, 0].mean(0))
    base[:, :2] -= base[0, :2]
    heights = _over_floor(scale * performance.clearance, fps, robot.leg_length)
    is_planted = _planted(heights, scale * performance.slips, fps, robot.leg_length)

    aims, moves = [], []
    for index, (foot, leg) in enumerate(legs.items()):
        sole, stance = soles_of(robot)[foot], is_planted[:, index]
        grip = _grip(stance, fps)
        end = base + pelvis.apply(built[index, 0]) + given[:, index, 2] - given[:, index, 0]
        turns = _flattened(performance.feet[index], grip) if len(sole) > 1 else Rotation.identity(len(base))
        centres = end[:, None] + (placed(rest, sole) - built[index, 2]) @ turns.as_matrix().swapaxes(1, 2)
        bottoms = centres - np.outer([point.radius for point in sole], [0, 0, 1])
        clearance = _blurred(heights[:, index], BLUR * fps).clip(LEAST_LIFT * robot.leg_length)
        clearance *= np.sqrt(1 - grip)  # so that it is up before it sets off
        move = np.c_[_pinning(slips(bottoms, robot.leg_length), stance, grip), clearance - bottoms[..., 2].min(1)]
        # A raised heel is held loosely, or an ankle at its stop would drag the toes.
        bearing = 1 - eased((bottoms[..., 2] - bottoms[..., 2].min(1, keepdims=True)) / (RAISED * robot.leg_length))
        weights = SWINGING * (PLANTED / SWINGING) ** (grip[:, None] * bearing) / np.sqrt(len(sole))
        aims += [Aim(point, centres[:, each] + move, weights[:, [each]]) for each, point in enumerate(sole)]
        thigh = _span(rest, leg.root, leg.middle, given[:, index, 1] - given[:, index, 0], KNEES)
        aims += [thigh] * _bends_alike(built[index], pelvis, given[:, index])
        moves.append(move)
    return base + _blurred(np.mean(moves, 0), DRIFT * fps), aims


def _blurred(values: Array, frames: float) -> Array:
    return np.asarray(ndimage.gaussian_filter1d(values, frames, axis=0, mode="nearest"))


def _span(rest: mujoco.MjData, origin: Point, point: Point, towards: Array, weight: float) -> Aim:
    """The robot's own bone, pointing that way in each frame."""
    length = np.linalg.norm(np.diff(placed(rest, [origin, point]), axis=0))
    return Aim(point, length * towards / np.linalg.norm(towards, axis=1, keepdims=True).clip(1e-9), weight, origin)


def _bends_alike(built: Array, pelvis: Rotation, given: Array) -> bool:
    """A knee that points backward can't follow one that points forward."""
    bend = pelvis.inv().apply(2 * given[:, 1] - given[:, 0] - given[:, 2]).mean(0)
    return bool(bend @ (2 * built[1] - built[0] - built[2]) >= 0)


def _over_floor(heights: Array, fps: float, length: float) -> Array:
    """(frame, leg). A captured floor slopes and wanders, so it is taken to be where the lowest foot keeps coming to."""
    floor = ndimage.grey_opening(heights.min(1), round(LONGEST_FLIGHT * fps), mode="reflect")
    return heights - _blurred(floor.clip(max=UNEVEN * length), DRIFT * fps)[:, None]


def _planted(heights: Array, slid: Array, fps: float, length: float) -> Mask:
    """(frame, leg). Unless the body is in flight, the foot that is most at rest is planted, even if it slides."""
    speeds = _blurred(np.vstack([slid[:1], slid]), 2 * BLUR * fps) * fps
    heights = heights / (LOW * length)
    unrest = heights.clip(0) + (speeds / (SLOW * np.sqrt(GRAVITY * length))) ** 2 / 2
    is_planted = (unrest < 1) | ((heights < 1) & (unrest == unrest.min(1, keepdims=True)))
    return np.asarray(ndimage.median_filter(is_planted, (2 * round(LEAST_STANCE * fps) + 1, 1), mode="nearest"))


def _grip(stance: Mask, fps: float) -> Array:
    """(frame,): 1 while a foot is planted, and fading to 0 before and after."""
    away = ndimage.distance_transform_edt(~stance) if stance.any() else np.full(len(stance), np.inf)
    return 1 - eased(away / (LEAVING * fps))


def _flattened(turns: Rotation, grip: Array) -> Rotation:
    facing = Rotation.from_rotvec(np.outer(yaw_of(turns), [0, 0, 1]))
    tilts = (facing.inv() * turns).as_rotvec()
    kept = eased(np.linalg.norm(tilts, axis=1) / LEVEL / 2)
    return facing * Rotation.from_rotvec(tilts * (1 - grip * (1 - kept))[:, None])


def _pinning(steps: Array, stance: Mask, grip: Array) -> Array:
    """(frame, x or y): what to add to a foot's path, so that it stays at its mean place in each stance."""
    frames, moves = np.arange(len(stance)), np.zeros((len(stance), 2))
    if not stance.any():
        return moves
    slid = np.vstack([[0, 0], steps.cumsum(0)])
    for (span,) in ndimage.find_objects(ndimage.label(stance)[0]):
        moves[span] = slid[span].mean(0) - slid[span]
    path = slid + np.stack([np.interp(frames, frames[stance], column) for column in moves[stance].T], 1)
    nearest = ndimage.distance_transform_edt(~stance, return_distances=False, return_indices=True)[0]
    return np.asarray(path + grip[:, None] * (path[nearest] - path) - slid)

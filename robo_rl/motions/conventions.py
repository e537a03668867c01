"""Settles what a motion's file leaves unsaid, by which reading makes the most of a robot on a floor."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robo_rl.errors import InputError
from robo_rl.motions.footing import turns_of
from robo_rl.motions.landmarks import Point, heights_of, pads_of, paths_of
from robo_rl.motions.orders import MEANINGS, OTHER_ROBOT, Order, orders_of
from robo_rl.motions.sheet import Sheet
from robo_rl.quaternions import tilt
from robo_rl.robots.analysis.linkage import Linkage
from robo_rl.robots.description import Array, Robot

SAMPLES = 100  # frames on which a reading is judged
CLEARLY, AT_LEAST = 1.3, 0.01  # a reading is worse than another if its misfit is more by this factor and this amount
PLAINLY = 2.0, 0.05  # likewise, to rule out an order of joints. By chance alone, two differ by a third
PAST_LIMITS = 0.05  # rad more of all joints together, on average, which also rules one out
FAR_BEYOND = 1.0  # rad past their limits, of all joints together, in most frames. Real clips have up to 0.3
FLOOR_SHARE, UPRIGHT = 20, 0.5  # percent of the upright frames that go into the floor; and rad


class _Reading(NamedTuple):
    misfit: float
    quat_order: str
    joint_order: str
    qpos: Array  # of the sampled frames


def settled(sheet: Sheet, robot: Robot, quat_order: str | None, joint_order: str | None) -> tuple[Array, list[str]]:
    """A `Clip`'s qpos and notes. The last two arguments are the user's word, if any."""
    if len(sheet.base_pos) < 2:
        raise InputError("it has fewer than two frames. Give a longer one")
    if len(bad := np.flatnonzero(np.abs(np.linalg.norm(sheet.base_quat, axis=1) - 1) > 0.05)):
        raise InputError(
            f"the base's quaternion has the length {np.linalg.norm(sheet.base_quat[bad[0]]):.3g} in frame {bad[0]}. "
            "A frame needs the base's x, y, z, a unit quaternion, and then the joints"
        )
    orders, notes = orders_of(sheet, robot, joint_order)
    sheet = _in_si_units(sheet, robot, next(iter(orders.values())))
    quat_orders = [stated] if (stated := quat_order or sheet.quat_order) else ["xyzw", "wxyz"]
    frames = np.unique(np.linspace(0, len(sheet.base_pos) - 2, SAMPLES).astype(int))
    bodies = None if sheet.bodies is None else sheet.bodies[frames]
    readings = []
    for quat, joints in product(quat_orders, orders):
        qpos = _qpos(sheet, robot, quat, orders[joints], np.r_[frames, frames + 1])
        readings.append(_Reading(_misfit(robot, qpos, bodies), quat, joints, qpos))
    least = min(reading.misfit for reading in readings)
    best, *rivals = sorted((each for each in readings if each.misfit <= CLEARLY * least + AT_LEAST), key=_doubt)
    _require_within_reach(robot, best.qpos)
    if len(quat_orders) > 1:
        notes.append(_quat_note(best, [each for each in rivals if each.quat_order != best.quat_order]))
    if len(orders) > 1:
        notes.append(_joints_note(robot, best, readings, bodies))
    qpos = _qpos(sheet, robot, best.quat_order, orders[best.joint_order], np.arange(len(sheet.base_pos)))
    if robot.passive:
        _follow(robot, qpos, [joint for joint in robot.passive if joint not in orders[best.joint_order]])
    qpos[:, 2] -= (floor := _floor(robot, qpos))
    if floor:
        notes.append(f"it is {'lowered' if floor > 0 else 'raised'} by {abs(floor) * 100:.1f} cm, onto the floor")
    return qpos, [*sheet.notes, *notes]


def _in_si_units(sheet: Sheet, robot: Robot, order: Order) -> Sheet:
    hinges = np.array([joint is not None and not robot.joints[joint].slides for joint in order])
    # A wheel's angle may be large in any unit, so it is the middle of the joints that counts.
    if hinges.any() and np.percentile(np.abs(sheet.joint_pos[:, hinges]).max(0), 70) > 2 * np.pi:
        radians = np.where(hinges, np.radians(sheet.joint_pos), sheet.joint_pos)
        sheet = replace(sheet, joint_pos=radians, notes=(*sheet.notes, "its angles are taken for degrees"))
    height = np.percentile(sheet.base_pos[:, 2], 95) / robot.stand_height
    if height > 20:
        unit, scale = ("mm", 1e-3) if height > 300 else ("cm", 1e-2)
        notes = (*sheet.notes, f"its lengths are taken for {unit}")
        bodies = None if sheet.bodies is None else sheet.bodies * scale
        sheet = replace(sheet, base_pos=sheet.base_pos * scale, bodies=bodies, notes=notes)
    return sheet


def _qpos(sheet: Sheet, robot: Robot, quat_order: str, order: Order, frames: NDArray[np.int_]) -> Array:
    quat = np.roll(sheet.base_quat[frames], int(quat_order == "xyzw"), 1)
    joints = np.tile(robot.default_pos, (len(frames), 1))
    columns = [column for column, joint in enumerate(order) if joint is not None]
    joints[:, [joint for joint in order if joint is not None]] = sheet.joint_pos[frames][:, columns]
    return np.hstack([sheet.base_pos[frames], quat / np.linalg.norm(quat, axis=1, keepdims=True), joints])


def _beyond(robot: Robot, qpos: Array) -> Array:
    """(row, joint): how far past its limits."""
    low, high = robot.finite_limits(range(len(robot.joints)))
    return np.asarray(np.abs(qpos[:, 7:] - qpos[:, 7:].clip(low, high)))


def _misfit(robot: Robot, qpos: Array, bodies: Array | None) -> float:
    """Nearly zero for a true reading. The second half of `qpos` has the frame after each of the first half."""
    pads = pads_of(robot)
    now, after = np.split(paths_of(robot, qpos, pads)[0] / robot.leg_length, 2)
    heights = now[..., 2] - np.array([pad.radius for pad in pads]) / robot.leg_length
    lowest = heights.min(1)
    hover = np.median(np.abs(lowest - np.median(lowest)))
    slide = np.median(np.linalg.norm(after - now, axis=2)[np.arange(len(now)), heights.argmin(1)])
    misfit = _beyond(robot, qpos).sum(1).mean() + 3 * hover + 30 * slide + 0.3 * np.mean(1 - np.cos(tilt(qpos[:, 3:7])))
    if bodies is not None and bodies.shape[1] <= 4 * len(robot.links):
        origins = [Point(link, np.zeros(3)) for link in range(len(robot.links))]
        links = paths_of(robot, qpos[: len(bodies)], origins)[0]
        misfit += 10 * np.linalg.norm(bodies[:, :, None] - links[:, None], axis=3).min(2).mean() / robot.leg_length
    return float(misfit)


def _doubt(reading: _Reading) -> tuple[bool, float]:
    """Among readings that fit alike, the usual order of joints wins, and then a start that faces along x."""
    return reading.joint_order != "model", -abs(reading.qpos[0, 3])


def _joints_note(robot: Robot, best: _Reading, readings: list[_Reading], bodies: Array | None) -> str:
    # Feet tell the order only if the joints' moves keep them in place. Under a base that keeps still, they tell none.
    rigid = best.qpos.copy()
    rigid[:, 7:] = np.median(rigid[:, 7:], 0)
    fits = PLAINLY[0] * best.misfit + PLAINLY[1]
    joints_tell = _misfit(robot, rigid, bodies) > fits
    most_beyond = _beyond(robot, best.qpos).sum(1).mean() + PAST_LIMITS
    others = dict.fromkeys(
        each.joint_order
        for each in readings
        if each.joint_order != best.joint_order
        and (each.misfit <= fits or not joints_tell)
        and _beyond(robot, each.qpos).sum(1).mean() <= most_beyond
    )
    if "model" in others:
        raise InputError(
            f"its joints may be in {MEANINGS['model']}, or in {MEANINGS[best.joint_order]}, and its motion does not "
            f"tell which. Give --motion-joints model or {best.joint_order}"
        )
    doubt = f". It would also fit --motion-joints {' or '.join(others)}" * bool(others)
    return f"its joints are taken to be in {MEANINGS[best.joint_order]}{doubt}"


def _quat_note(best: _Reading, rivals: list[_Reading]) -> str:
    ups = [turns_of(reading.qpos[:, 3:7]).inv().apply([0, 0, 1]) for reading in (best, *rivals)]
    if any(np.abs(up - ups[0]).max() > 0.1 for up in ups):
        raise InputError(
            "its quaternions make as much sense with w first as with w last. Give --motion-quat wxyz or xyzw"
        )
    doubt = ". The other order would fit too; --motion-quat settles it" * bool(rivals)
    return f"its quaternions are taken to have w {'first' if best.quat_order == 'wxyz' else 'last'}{doubt}"


def _require_within_reach(robot: Robot, qpos: Array) -> None:
    beyond = np.median(_beyond(robot, qpos), 0)
    if beyond.sum() > FAR_BEYOND:
        raise InputError(
            f"it holds '{robot.joints[beyond.argmax()].name}' {beyond.max():.2g} rad past its limit most of the time. "
            f"{OTHER_ROBOT}. If its joints are in another order, give --motion-joints"
        )


def _follow(robot: Robot, qpos: Array, joints: list[int]) -> None:
    """Puts these passive joints where the driven ones do, each frame from where they were in the one before."""
    linkage, pose = Linkage(robot.model, robot.joints), robot.default_pos
    for row in qpos[:, 7:] if joints else ():
        row[joints] = pose[joints]
        row[joints] = (pose := linkage.followed(row))[joints]


def _floor(robot: Robot, qpos: Array) -> float:
    """A lying robot's shapes are a poor guide, so upright frames decide if there are enough."""
    sampled = qpos[:: -(-len(qpos) // 2000)]
    is_upright = tilt(sampled[:, 3:7]) < UPRIGHT
    lowest = heights_of(robot, sampled[is_upright] if is_upright.mean() > 0.1 else sampled, pads_of(robot)).min(1)
    floor = float(np.percentile(lowest, FLOOR_SHARE))
    return floor if abs(floor) > 5e-4 else 0.0

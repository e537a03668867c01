"""The way from standing to a clip's first frame, and from its last back to standing."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from robo_rl.errors import InputError
from robo_rl.motions.clip import Clip
from robo_rl.motions.footing import centres_of_mass, foot_turns, slips, soles_of, standing, turns_of, undersides, yaw_of
from robo_rl.motions.landmarks import heights_of, pads_of
from robo_rl.motions.stepping import Step, eased, hump, in_turn, sole_paths, stepped
from robo_rl.quaternions import tilt
from robo_rl.robots.analysis.feet import chain_to
from robo_rl.robots.description import GRAVITY, Array, Robot

# Lengths are in leg lengths, and times in the leg's own: the root of its length over gravity.
DOWN, ALOFT = 0.05, 0.08  # a foot bears weight under the first height; above the second, all are in the air
STILL = 0.2  # and under this speed
SWING_SPEED = 0.15
IN_PLACE = 0.004  # a foot that is this near to its place needs no step
MOST_TILT, MOST_SPEED = 1.2, 0.7
BRISK = 1.6  # rad, of a leg's joint: 6 rad/s on a G1
UNDER_WAY = 0.15  # a speed that takes a run-up
PHASE = 1.5  # the least time for a shift of weight, or a foot's swing
WIND_UP, JOIN = 1.5, 0.6  # in which the clip's speed is reached; and in which what is then left of a jump fades
DIP, HEIGHT = 0.03, 1.5  # the body sinks to step, and its height has little weight, or a straight knee would snap
CALM = 0.01
JOINT_SPEED = 2.0  # rad/s, on average


class _Approach(NamedTuple):
    """To the first of two rows of qpos. A lead-out is an approach to the clip played backward."""

    rows: Array
    stand: Array
    stepping: list[int]  # feet, in order
    aloft: list[int]  # feet that are off the floor on arrival, and so step last

    @property
    def phases(self) -> float:
        """Half a one at rest, a shift and a swing for each step, and a last shift unless a foot stays up."""
        return 0.5 + 2 * len(self.stepping) + (2 if self.aloft else 1)


def with_leads(clip: Clip, robot: Robot, seconds: float) -> Clip:
    """The leads are longer than `seconds` where the way needs it."""
    if seconds == 0:
        return clip
    notes = (*clip.notes, *_checked_ends(clip, robot))
    ends = [_approach(robot, rows, clip.fps) for rows in (clip.qpos[:2], clip.qpos[:-3:-1])]
    ways = [np.abs(end.rows[0] - end.stand)[7:][robot.driven].max() / JOINT_SPEED for end in ends]
    count = int(np.ceil(clip.fps * max(seconds, *ways, *(end.phases * PHASE * _beat(robot) for end in ends)) - 1e-6))
    before, after = (_lead(robot, end, count, clip.fps) for end in ends)
    return replace(clip, qpos=np.vstack([before, clip.qpos, after[::-1]]), lead=count, notes=notes)


def _beat(robot: Robot) -> float:
    return float(np.sqrt(robot.leg_length / GRAVITY))


def _foot_heights(robot: Robot, qpos: Array) -> Array:
    """(row, foot), in leg lengths."""
    return np.stack([undersides(robot, qpos, sole)[..., 2].min(1) for sole in soles_of(robot)], 1) / robot.leg_length


def _checked_ends(clip: Clip, robot: Robot) -> list[str]:
    """Refuses an end that no lead reaches. Returns notes on those that one reaches badly."""
    legs = [foot.joints for foot in robot.feet]
    shins = [foot.link for foot in robot.feet]
    others = [pad for pad in pads_of(robot) if chain_to(robot.model, pad.link) not in legs and pad.link not in shins]
    lowest = heights_of(robot, clip.qpos, others).min(1) if others else np.full(len(clip.qpos), np.inf)
    speeds = np.linalg.norm(np.gradient(centres_of_mass(robot, clip.qpos), axis=0), axis=1) * clip.fps
    faults = {
        "lying, or on more than its feet": (tilt(clip.base_quat) > MOST_TILT) | (lowest < 0.01 * robot.leg_length),
        "in the air": _foot_heights(robot, clip.qpos).min(1) > ALOFT,
        "moving too fast": speeds > MOST_SPEED * robot.leg_length / _beat(robot),
    }
    leg_speeds = np.abs(np.gradient(clip.joint_pos[:, sum(legs, ())], axis=0)).max(1) * clip.fps
    is_brisk = leg_speeds > BRISK / _beat(robot)
    calm = np.flatnonzero(~np.any([*faults.values(), is_brisk], 0))
    notes = []
    for frame, verb, flag in ((0, "starts", "--motion-start"), (len(clip.qpos) - 1, "ends", "--motion-end")):
        spare = np.abs(calm - frame).min() / clip.fps if len(calm) else 0
        cut = f"It is calm {spare:.2f} s from that end: cut it there with {flag}, or give" if spare else "Give"
        if fault := next((name for name, frames in faults.items() if frames[frame]), None):
            raise InputError(
                f"motion '{clip.name}' {verb} with the robot {fault}, which is too far from standing to lead "
                f"between them. {cut} --lead-seconds 0"
            )
        if is_brisk[frame]:
            notes.append(f"it {verb} amid a quick move, so its lead there is rough. {cut} --lead-seconds 0")
    return notes


def _approach(robot: Robot, rows: Array, fps: float) -> _Approach:
    """The robot stands so that one foot is in place already. If the clip is under way, it stands further back."""
    soles, heights = soles_of(robot), _foot_heights(robot, rows[:1])[0]
    slid = [np.linalg.norm(slips(undersides(robot, rows, sole), robot.leg_length)) for sole in soles]
    unrest = heights.clip(0) / DOWN + (np.array(slid) * fps * _beat(robot) / robot.leg_length / STILL) ** 2
    down = np.flatnonzero(unrest <= max(1, unrest.min())).tolist()
    centres = centres_of_mass(robot, rows)[:, :2]
    run_up = (centres[1] - centres[0]) * fps * _beat(robot)
    goals = [undersides(robot, rows[:1], sole)[0] for sole in soles]
    kept = min(down, key=lambda foot: np.linalg.norm(goals[foot].mean(0)[:2] - centres[0] + run_up))
    stand = standing(robot, yaw=float(yaw_of(foot_turns(robot, rows[:1], soles[kept]))[0]))
    pivot = goals[kept][:, 2].argmin()
    stand[:2] = (goals[kept] - undersides(robot, stand[None], soles[kept])[0])[pivot, :2]
    if np.linalg.norm(run_up) > UNDER_WAY * robot.leg_length:
        x, y = centres[0] - 1.5 * run_up
        stand = standing(robot, x, y, float(yaw_of(turns_of(rows[0, 3:7]))))

    def is_in_place(foot: int) -> bool:
        misses = np.linalg.norm((goals[foot] - undersides(robot, stand[None], soles[foot])[0])[:, :2], axis=1)
        bearing = goals[foot][:, 2] < goals[foot][:, 2].min() + 1e-3 * robot.leg_length
        return bool(misses[bearing].max() < IN_PLACE * robot.leg_length and misses.max() < 0.1 * robot.leg_length)

    stepping = in_turn(robot, stand, rows[0], [foot for foot in down if not is_in_place(foot)])
    return _Approach(rows, stand, stepping, [foot for foot in range(len(soles)) if foot not in down])


def _steps(robot: Robot, end: _Approach, count: int, fps: float) -> list[Step]:
    """A clip's feet often hover a little. Here they are on the floor until the last moment."""
    first, phase, beat = end.rows[0], count / end.phases, _beat(robot) * fps
    marks = [round((1.5 + index) * phase) for index in range(2 * len(end.stepping) + 1)]
    last_moment = count - int(np.ceil(JOIN * beat))
    steps = []
    for foot, sole in enumerate(soles_of(robot)):
        rest, there, further = undersides(robot, np.vstack([end.stand, end.rows]), sole)
        if foot in end.aloft:  # as late as it can, since a pose amid a step can't be held
            way = np.linalg.norm(there - rest, axis=1).max() + np.abs(further - there).max() * beat
            frames = np.ceil(max(1, way / robot.leg_length / SWING_SPEED) * beat)
            steps.append(Step(foot, int(max(marks[-1], count - frames)), count, first))
            continue
        grounded = first - np.eye(len(first))[2] * there[:, 2].min()
        if foot in end.stepping:
            turn = 2 * end.stepping.index(foot)
            steps.append(Step(foot, marks[turn], marks[turn + 1], grounded))
        else:
            steps.append(Step(foot, round(last_moment - phase), last_moment, grounded, is_lifted=False))
        steps.append(Step(foot, last_moment, count, first, is_lifted=False))
    return steps


def _lead(robot: Robot, end: _Approach, count: int, fps: float) -> Array:
    """The `count` rows before the clip's first."""
    first, phase, steps = end.rows[0], count / end.phases, _steps(robot, end, count, fps)
    ahead = np.arange(-count, 2.0)[:, None]  # of the clip's first frame. The last two rows are the clip's
    share = 1 + ahead / (count - phase / 2)
    wind_up = ahead * eased(1 + ahead / (WIND_UP * _beat(robot) * fps))
    sketch = _moved(end.stand, eased(share) * _between(end.stand, first))
    sketch = _moved(sketch, wind_up * _between(first, end.rows[1]))
    sketch[:, 2:3] -= DIP * robot.leg_length * hump(share) * bool(end.stepping or end.aloft)
    low, high = robot.finite_limits(range(len(robot.joints)))
    sketch[:, 7:] = sketch[:, 7:].clip(
        np.minimum(low, end.rows[:, 7:].min(0)), np.maximum(high, end.rows[:, 7:].max(0))
    )
    paths = sole_paths(robot, end.stand, steps, len(sketch))
    for step in (step for step in steps if step.foot in end.aloft):
        path, speed = paths[step.foot], np.diff(undersides(robot, end.rows, soles_of(robot)[step.foot]), axis=0)
        lowest = path[..., 2].min(1, keepdims=True)
        path += (wind_up * eased(1 + ahead / (0.8 * (count - step.start))))[..., None] * speed
        path[..., 2] += (lowest / 2 - path[..., 2].min(1, keepdims=True)).clip(0)  # or it would drag
    for path in paths:
        path[..., 2] -= path[..., 2].min(1, keepdims=True).clip(max=0)
    rows = stepped(robot, sketch, fps, steps, paths, HEIGHT, CALM)

    # A clip may break what the solver keeps to, as by a foot that slides or is in the floor.
    miss, next_miss = _between(rows[-2:], end.rows)
    fading = eased(1 + ahead / (JOIN * _beat(robot) * fps))
    rows = _moved(rows, fading * miss + fading**4 * ahead * (next_miss - miss))
    return np.vstack([end.stand, rows[1:count]])


def _between(start: Array, end: Array) -> Array:
    """From rows of qpos to others: (..., 6 + joint), with the base's turn as a rotation vector in the world's axes."""
    turn = (turns_of(end[..., 3:7]) * turns_of(start[..., 3:7]).inv()).as_rotvec()
    return np.concatenate([(end - start)[..., :3], turn, (end - start)[..., 7:]], -1)


def _moved(rows: Array, by: Array) -> Array:
    quats = (Rotation.from_rotvec(by[:, 3:6]) * turns_of(rows[..., 3:7])).as_quat(scalar_first=True)
    return np.hstack([rows[..., :3] + by[:, :3], quats, rows[..., 7:] + by[:, 6:]])

"""The built-in clip: a short routine in a robot's own measures, which therefore suits any that has legs."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from robo_rl.errors import InputError
from robo_rl.motions.clip import Clip
from robo_rl.motions.footing import soles_of, standing, turns_of, undersides
from robo_rl.motions.ik import Aim, attitude, solved
from robo_rl.motions.landmarks import Point, arms_of, placed
from robo_rl.motions.options import WARM_UP
from robo_rl.motions.stepping import Step, in_turn, sole_paths, stepped
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.analysis.pace import pace
from robo_rl.robots.description import Array, Robot

FPS = 50.0
BEAT, STEP_OF_MANY = 0.55, 0.4  # s at a pace of 1. The first is also a biped's step, with its shift of weight
SWING = 0.7  # of a step's time
CLOSE = 0.25  # of a foot's way to the midline
REST, BLUR = 0.3, 0.04  # s
SIZES = [(1, 1), (1, 0.5), (1, 0), (0.5, 0.5), (0.5, 0), (0.25, 0)]  # of the moves and the turns, until the legs reach
MOST_MISS = (0.004, 0.004, 0.03)  # of a sole along each axis, in leg lengths. One that tips on its edge rises
ARMS = {  # where the left upper arm and forearm point
    "low": ((0, 0.45, -1), (1, 0.4, -0.6)),
    "back": ((-0.6, 0.4, -1), (0.5, 0.3, -1)),
    "front": ((0.8, 0.3, -1), (1, 0, 0.7)),
    "wide": ((0.2, 1, -0.5), (0.8, 1, 0.1)),
    "reach": ((1, 0.25, -0.35), (1, 0.1, 0.15)),
    "high": ((1, 0.6, 0.25), (0.25, 0.25, 1)),
}


class Move(NamedTuple):
    """A pose to arrive in. Lengths are in leg lengths, and angles in rad. The feet step if the first two change."""

    left: float = 0.0
    turn: float = 0.0
    sway: float = 0.0  # to the left, as a share of the way to the outermost foot. The body leans and twists with it
    dip: float = 0.0
    bow: float = 0.0
    arms: tuple[str, str] | None = None  # left and right; None as in the default pose
    beats: float = 1.0
    is_close: bool = False  # a biped's feet come nearer to each other, so that its ankles allow a side step


QUARTER = np.pi / 2
ROUTINE = (
    Move(sway=0.4, dip=0.04, arms=("back", "front"), beats=1.25),
    Move(sway=-0.4, dip=0.04, arms=("front", "back"), beats=1.25),
    Move(turn=QUARTER / 2, dip=0.03, arms=("back", "front")),
    Move(turn=QUARTER, dip=0.02, arms=("low", "low")),
    Move(turn=QUARTER, dip=0.19, bow=0.2, arms=("reach", "reach"), beats=1.5),
    Move(turn=QUARTER, dip=0.01, arms=("high", "high"), beats=1.5),
    Move(turn=QUARTER / 2, dip=0.03, arms=("front", "back")),
    Move(dip=0.03, arms=("low", "low"), is_close=True),
    Move(left=0.13, dip=0.03, arms=("wide", "wide"), is_close=True),
    Move(dip=0.03, arms=("front", "front")),
    Move(beats=1.25),
)


def warm_up(robot: Robot) -> Clip:
    """It starts and ends standing."""
    postures = {arms: _posture(robot, arms) for arms in {move.arms for move in ROUTINE}}
    for size, turning in SIZES:
        keys = [standing(robot), *(_key(robot, move, postures[move.arms], size, turning) for move in ROUTINE)]
        times, steps = _schedule(robot, size, turning)
        sketch = _through(np.array(keys), times)
        paths = sole_paths(robot, sketch[0], steps, len(sketch))
        qpos = stepped(robot, sketch, FPS, steps, paths)
        misses = [undersides(robot, qpos, sole) - path for sole, path in zip(soles_of(robot), paths, strict=True)]
        if (np.abs(np.hstack(misses)) < np.multiply(MOST_MISS, robot.leg_length)).all():
            note = f"to suit its legs, the moves have {size:.0%} of their size, and the turn {turning:.0%}"
            return Clip(WARM_UP, FPS, qpos, notes=() if size == turning == 1 else (note,))
    raise InputError(f"the legs of '{robot.name}' can't step sideways, as it needs. Give a motion's file")


def _place(robot: Robot, move: Move, size: float, turning: float) -> Array:
    return standing(robot, y=size * move.left * robot.leg_length, yaw=turning * move.turn)


def _key(robot: Robot, move: Move, posture: Array, size: float, turning: float) -> Array:
    row = _place(robot, move, size, turning)
    facing = Rotation.from_euler("z", turning * move.turn)
    reach = min(max(foot.stance[1] for foot in robot.feet), 0.3 * robot.leg_length)
    row[:3] += size * facing.apply([0, move.sway * reach, -move.dip * min(robot.leg_length, robot.stand_height)])
    leaning = Rotation.from_euler("xyz", size * np.array([-0.15 * move.sway, move.bow, 0.4 * move.sway * turning]))
    return np.r_[row[:3], (facing * leaning).as_quat(scalar_first=True), posture]


def _schedule(robot: Robot, size: float, turning: float) -> tuple[list[float], list[Step]]:
    """When the robot sets off and each move ends, and the steps."""
    each = pace(robot) * (BEAT if len(robot.feet) == 2 else STEP_OF_MANY)
    times, steps, here = [REST], [], standing(robot)
    for move in ROUTINE:
        there = _place(robot, move, size, turning)
        feet = [] if np.array_equal(here, there) else in_turn(robot, here, there, range(len(robot.feet)))
        for index, foot in enumerate(feet):
            start, end = (round(FPS * (times[-1] + each * (index + 0.5 + half))) for half in (-SWING / 2, SWING / 2))
            goal = there.copy()
            inward = size * CLOSE * robot.feet[foot].stance[1] * (move.is_close and len(robot.feet) == 2)
            goal[:3] -= turns_of(there[3:7]).apply([0, inward, 0])
            steps.append(Step(foot, start, end, goal))
        times.append(times[-1] + (each * len(feet) or move.beats * BEAT * max(pace(robot), 1)))
        here = there
    return times, steps


def _through(keys: Array, times: list[float]) -> Array:
    moments = (np.arange(round((times[-1] + REST) * FPS) + 1) / FPS).clip(times[0], times[-1])
    curve = PchipInterpolator([0, *times, times[-1] + REST], [keys[0], *keys, keys[-1]])
    sketch = gaussian_filter1d(curve(moments), BLUR * FPS, axis=0, mode="nearest")
    sketch[:, 3:7] /= np.linalg.norm(sketch[:, 3:7], axis=1, keepdims=True)
    return np.asarray(sketch)


def _posture(robot: Robot, names: tuple[str, str] | None) -> Array:
    """The default pose, with the arms as named."""
    if not (names and (arms := arms_of(robot))):
        return robot.default_pos
    aloft = standing(robot)[None]
    aloft[0, 2] += robot.leg_length
    aims = [Aim(Point(0, np.zeros(3)), aloft[:, :3], 10.0), *attitude(robot, 0, Rotation.identity(1), 10.0)]
    rest = posed(robot.model, robot.default_pos)
    stiffness = np.full(len(robot.joints), 100.0)
    for arm, name, side in zip(arms, names, (1, -1), strict=True):
        stiffness[list(arm.joints)] = [0.03 if index < 4 else 1 for index in range(len(arm.joints))]  # wrists stay
        for origin, point, towards in zip((arm.root, arm.middle), (arm.middle, arm.end), ARMS[name], strict=True):
            length = np.linalg.norm(np.diff(placed(rest, [origin, point]), axis=0)) / np.linalg.norm(towards)
            aims.append(Aim(point, length * np.array([towards]) * [1, side, 1], 1.0, origin))
    return solved(robot, aloft, FPS, aims, stiffness)[0, 7:]

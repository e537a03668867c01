"""What the nominal trials show of a gait's form: limbs that touch, the torso's tilt, and the order of steps."""

from collections import Counter
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from robo_rl.motions.landmarks import torso_of
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.description import Array, Robot
from robo_rl.trials.metric import Metric
from robo_rl.trials.recording import mean_or_nan

POSES = 500  # looked at, of all that were recorded
NAMED_PAIRS = 3


def self_contacts(robot: Robot, run: dict[str, Array]) -> Metric:
    touching = run["self_contacts"] > 0
    pairs = Counter[str]()
    for joint_pos in _some(run["joint_pos"][touching]):
        data = posed(robot.model, joint_pos)
        mujoco.mj_collision(robot.model, data)
        for bodies in np.sort(robot.model.geom_bodyid[data.contact.geom], axis=1):
            pairs[" and ".join(robot.links[body - 1].name for body in bodies)] += 1
    named = ", ".join(pair for pair, _ in pairs.most_common(NAMED_PAIRS))
    meaning = f"in which limbs touched{named and ': '}{named}"
    touched = touching.any(0)
    return Metric(float(touched.sum()), "max", 0, "trials", meaning, {"nominal": touched})


def torso_tilt(robot: Robot, run: dict[str, Array]) -> Metric:
    model = robot.model
    torso = torso_of(robot) + 1
    upright = posed(model, robot.default_pos).xmat[torso, 6:].copy()
    tilts = []
    rows = np.concatenate([run["body_up"], run["joint_pos"]], 2).reshape(-1, 3 + len(robot.joints))
    for row in rows[picked := _some(np.arange(len(rows)))]:
        tilts.append(row[:3] @ posed(model, row[3:]).xmat[torso].reshape(3, 3) @ upright)
    degrees = np.degrees(np.arccos(np.clip(tilts, -1, 1)))
    highest = np.zeros(run["body_up"].shape[1])
    np.maximum.at(highest, picked % len(highest), degrees)
    meaning = f"of {robot.links[torso - 1].name}, 95th percentile"
    return Metric(float(np.percentile(degrees, 95)), "max", 10, "degrees", meaning, {"nominal": highest})


def alternation(robot: Robot, heights: Array, walks: NDArray[np.bool_]) -> Metric:
    """`heights` are two feet's, as (step, command, trial, foot). A step is a foot's rise above the other's."""
    lead = heights[..., 0] - heights[..., 1]
    clear = 0.03 * robot.stand_height
    turns: list[list[bool]] = [[] for _ in walks.T]  # of each trial
    for stretch, trial in zip(lead[:, walks].T, np.nonzero(walks)[1], strict=True):
        # Between two steps the feet must be nearly level, or one step with a dip in it would count as two.
        states = np.select([stretch > clear, stretch < -clear, np.abs(stretch) < clear / 3], [1, -1, 0], np.nan)
        states = states[~np.isnan(states)]
        steps = states[(np.diff(states, prepend=0) != 0) & (states != 0)]
        turns[trial] += [*(steps[1:] != steps[:-1])] or [False]
    share = mean_or_nan(np.concatenate(turns))
    shares = np.array([np.mean(own or 1) for own in turns])
    return Metric(share, "min", 0.98, "of steps", "follow a step of the other foot", {"nominal": shares})


def _some(rows: NDArray[Any]) -> NDArray[Any]:
    return rows[np.random.default_rng(0).permutation(len(rows))[:POSES]]

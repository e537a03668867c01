"""Where a clip asks for what its robot can't do."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from robo_rl.motions.clip import Clip
from robo_rl.motions.dynamics import effort_of, velocities
from robo_rl.motions.footing import sliding_speeds, soles_of
from robo_rl.motions.landmarks import heights_of, pads_of
from robo_rl.robots.description import GRAVITY, Array, Robot

PAST_STOP = 0.005  # rad
SLIDING = 0.08  # of the root of gravity times the leg's length: 0.2 m/s on a G1
OVERLAP, SUNK = 0.007, 0.03  # leg lengths
ONE_SPAN = 0.2  # s. Faults with less between them are one


class Demand(NamedTuple):
    """What a clip asks of some parts of the robot, and the most that each may be asked."""

    kind: str
    unit: str
    parts: Sequence[str]
    values: Array  # (frame, part)
    low: Array | float
    high: Array | float
    slack: float = 0.0  # for rounding

    @property
    def excess(self) -> Array:
        return np.asarray(np.maximum(self.values - self.high, self.low - self.values) - self.slack)


def demands_of(clip: Clip, robot: Robot) -> list[Demand]:
    driven, names, length = robot.driven, robot.driven_names, robot.leg_length
    joints, pads = [robot.joints[index] for index in driven], pads_of(robot)
    low, high = robot.finite_limits(driven)
    fastest = np.array([joint.velocity_limit for joint in joints])
    torque = effort_of(robot, clip, pads).torque[:, driven]
    slides = np.stack([sliding_speeds(robot, clip.qpos, clip.fps, sole) for sole in soles_of(robot)], 1)
    depths = -heights_of(robot, clip.qpos, pads)
    links = np.array([pad.link for pad in pads])
    sunk = np.stack([depths[:, links == link].max(1) for link in np.unique(links)], 1).clip(0)
    return [
        Demand("position", "rad", names, clip.joint_pos[:, driven], low, high, PAST_STOP),
        Demand("speed", "rad/s", names, velocities(clip)[:, 6:][:, driven], -fastest, fastest),
        Demand("torque", "N m", names, torque, *np.array([joint.torque_range for joint in joints]).T),
        Demand(
            "slide", "m/s", [foot.name for foot in robot.feet], slides, -np.inf, SLIDING * np.sqrt(GRAVITY * length)
        ),
        Demand("overlap", "m", *_overlaps(clip, robot), -np.inf, OVERLAP * length),
        Demand("floor", "m", [robot.links[link].name for link in np.unique(links)], sunk, -np.inf, SUNK * length),
    ]


def summary_of(clip: Clip, robot: Robot, demands: Sequence[Demand] | None = None) -> dict[str, Any]:
    """In plain JSON types."""
    return {
        "kind": "motion",
        "name": clip.name,
        "robot": robot.name,
        "frames": len(clip.qpos),
        "fps": clip.fps,
        "seconds": clip.seconds,
        "travel": float(np.linalg.norm(clip.base_pos[-1, :2] - clip.base_pos[0, :2])),
        "notes": [*clip.notes],
        "faults": [fault for demand in demands or demands_of(clip, robot) for fault in _faults(demand, clip.fps)],
    }


def _faults(demand: Demand, fps: float) -> Iterator[dict[str, Any]]:
    """One for each part that passes its limit, the worst first."""
    excess = demand.excess
    low, high = (np.broadcast_to(bound, len(demand.parts)) for bound in (demand.low, demand.high))
    for part in sorted(np.flatnonzero((excess > 0).any(0)).tolist(), key=lambda part: -excess[:, part].max()):
        frames, worst = np.flatnonzero(excess[:, part] > 0), excess[:, part].argmax()
        spans = np.split(frames / fps, np.flatnonzero(np.diff(frames) > max(ONE_SPAN * fps, 1)) + 1)
        value = demand.values[worst, part]
        yield {
            "kind": demand.kind,
            "part": demand.parts[part],
            "unit": demand.unit,
            "worst": float(value),
            "limit": float(np.clip(value, low[part], high[part])),
            "time": round(float(worst / fps), 3),
            "spans": [span[[0, -1]].round(3).tolist() for span in spans],
        }


def _overlaps(clip: Clip, robot: Robot) -> tuple[list[str], Array]:
    """The pairs of links that ever meet, and (frame, pair): how deep."""
    model, data = robot.model, mujoco.MjData(robot.model)
    depths: dict[str, Array] = {}
    for frame, row in enumerate(clip.qpos):
        data.qpos[:] = row
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        for bodies, distance in zip(model.geom_bodyid[data.contact.geom], data.contact.dist, strict=True):
            pair = " and ".join(robot.links[body - 1].name for body in sorted(bodies))
            own = depths.setdefault(pair, np.zeros(len(clip.qpos)))
            own[frame] = max(own[frame], -distance)
    return [*depths], np.reshape([*depths.values()], (len(depths), len(clip.qpos))).T

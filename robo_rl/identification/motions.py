"""Cuts logs of joints into blocks, each with the load that the robot's own links put on each joint."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import mujoco
import numpy as np
from scipy.signal import savgol_filter

from robo_rl.errors import InputError
from robo_rl.identification.table import Table, require_columns, resampled, unbroken
from robo_rl.robots.description import Array, Robot
from robo_rl.robots.parts import BASE_DOFS, BASE_QPOS

BLOCK = 2.0  # s
LONGEST_DELAY = 0.25  # s
DT = 0.002  # s
SAMPLE = 0.01  # s between the loads that are worked out
SMOOTHING = 0.11  # s over which positions are smoothed
STEPS, STRIDE = round(BLOCK / DT), round(SAMPLE / DT)
MOST_BLOCKS = 200
ANGLES = {"rad": 1.0, "deg": np.pi / 180, "°": np.pi / 180}
LENGTHS = {"m": 1.0, "mm": 1e-3}
STILL = 0.004  # standard deviation of a target under which the joint is not being moved, rad or m


@dataclass(frozen=True)
class Motions:
    """Axes: time within the block, block, driven joint."""

    start_pos: Array  # without the first axis, as is the next
    start_vel: Array
    travelled: Array  # the integral of the target over time, every DT from LONGEST_DELAY before the block
    inertia: Array  # of the links, every SAMPLE
    load: Array  # gravity's torque, and that of the other joints' motion; likewise
    moments: Array  # of the measurements, in steps from the block's start. NaN pads a block that has fewer
    measured: Array
    moved: np.ndarray  # (block, joint)

    def chosen(self, blocks: np.ndarray) -> "Motions":
        return Motions(*(values[..., blocks, :] for values in vars(self).values()))


def motions_in(tables: Sequence[Table], robot: Robot, hung: bool) -> tuple[Motions, list[dict[str, Any]]]:
    """And the stretches that they come from."""
    blocks: list[tuple[Array, ...]] = []
    stretches: list[dict[str, Any]] = []
    for table in tables:
        if robot.floating and not hung and not table.find("command.hung"):
            raise InputError(
                f"log {table.path} is not of 'robo-rl excite', and ground forces would spoil the fit. If the robot "
                "hung with its feet off the ground, give --hung"
            )
        for time, values in unbroken(table.time, _in_si(table, robot), BLOCK + LONGEST_DELAY):
            if np.median(np.diff(time)) > 0.051:
                raise InputError(
                    f"log {table.path} has under 20 rows a second, which is too few. Record 'robo-rl excite'"
                )
            for start, block in islice(_blocks(time, values, robot), MOST_BLOCKS - len(blocks)):
                blocks.append(block)
                log = str(table.path)
                begin = round(start - table.time[np.isfinite(table.time)][0], 2)
                if not (stretches and stretches[-1]["log"] == log and abs(stretches[-1]["end"] - begin) < 0.02):
                    stretches.append({"log": log, "start": begin})
                stretches[-1]["end"] = round(begin + BLOCK, 2)
    if len(blocks) < 8:
        raise InputError(
            f"the logs hold {len(blocks) * BLOCK:g} s of unbroken motion, and at least {8 * BLOCK:g} s are needed. "
            "Record 'robo-rl excite'"
        )

    def stacked(parts: Sequence[Array]) -> Array:
        if parts[0].ndim == 1:
            return np.stack(parts)
        longest = max(map(len, parts))
        return np.stack([np.pad(part, ((0, longest - len(part)), (0, 0)), constant_values=np.nan) for part in parts], 1)

    return Motions(*map(stacked, zip(*blocks, strict=True))), stretches


def _in_si(table: Table, robot: Robot) -> Array:
    """Positions, targets, and the base's quaternion."""
    others = {"joint_pos": ("pos", "position", "q"), "joint_target": ("target", "goal", "cmd", "command")}
    wanted = {
        f"{kind}.{name}": [f"{word}.{name}" for word in words]
        for kind, words in others.items()
        for name in robot.driven_names
    }
    columns = []
    for column, index in zip(require_columns(table, wanted), robot.driven * 2, strict=True):
        joint = robot.joints[index]
        size = np.abs(table.columns[column])
        fits = not np.median(size[np.isfinite(size)]) > 2 * np.pi if np.isfinite(size).any() else True
        fits = fits and not (size > 3 * np.abs(joint.limits).max() + 1).mean() > 0.01
        factors, unit = (LENGTHS, "m") if joint.slides else (ANGLES, "rad")
        columns.append(table.converted(column, factors, unit if fits else None))
    quat = [table.find(f"base_quat.{part}") for part in "wxyz"]
    upright = np.tile([[1.0], [0], [0], [0]], len(table.time))
    values = np.column_stack([*columns, *([table.columns[name or ""] for name in quat] if all(quat) else upright)])
    return np.where(np.abs(values) < 1e3, values, np.nan)


def _blocks(time: Array, values: Array, robot: Robot) -> Iterator[tuple[float, tuple[Array, ...]]]:
    count = len(robot.driven)
    pos, target, quat = np.split(values, [count, 2 * count], axis=1)
    grid = np.arange(time[0], time[-1], SAMPLE)
    width = round(max(SMOOTHING, 5 * np.median(np.diff(time))) / SAMPLE) | 1
    smooth = [savgol_filter(resampled(grid, time, pos), width, 3, order, SAMPLE, axis=0) for order in range(3)]
    # A target holds until the next row, so its integral is exact between the rows.
    travelled = np.vstack([np.zeros(count), np.cumsum(target[:-1] * np.diff(time)[:, None], 0)])
    size = STEPS // STRIDE
    for first in range(round(LONGEST_DELAY / SAMPLE), len(grid) - size, size):
        start = grid[first]
        rows = slice(first, first + size)
        inside = np.arange(*time.searchsorted([start, start + BLOCK - DT]))
        inside = inside[:: max(len(inside) // size, 1)]
        if (moved := target[inside].std(0) > STILL).any():
            steps = start + np.arange(-round(LONGEST_DELAY / DT), STEPS + 2) * DT
            loads = _loads(robot, quat[time.searchsorted(grid[rows])], *(part[rows] for part in smooth))
            moments = (time[inside, None] - start) / DT
            start_pos, start_vel, _ = (part[first] for part in smooth)
            yield start, (start_pos, start_vel, resampled(steps, time, travelled), *loads, moments, pos[inside], moved)


def _loads(robot: Robot, quats: Array, pos: Array, vel: Array, acc: Array) -> tuple[Array, Array]:
    """Each joint's own inertia without its armature, and the rest of the torque that the motion needs."""
    model = copy(robot.model)
    dofs = np.array(robot.driven) + BASE_DOFS * robot.floating
    model.dof_armature[:] = 0
    data = mujoco.MjData(model)
    torque = np.zeros(model.nv)
    inertias = []
    loads = []
    data.qpos[BASE_QPOS * robot.floating :] = robot.default_pos
    diagonal = (model.M_rowadr + model.M_rownnz - 1)[dofs]
    springs, rests = np.array([[robot.joints[i].stiffness, robot.joints[i].spring_rest] for i in robot.driven]).T
    for quat, *motion in zip(quats, pos, vel, acc, strict=True):
        data.qpos[dofs + robot.floating], data.qvel[dofs], data.qacc[dofs] = motion
        if robot.floating:
            data.qpos[3:BASE_QPOS] = quat
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_crb, mujoco.mj_comVel):
            stage(model, data)
        mujoco.mj_rne(model, data, 1, torque)
        inertias.append(data.M[diagonal])
        loads.append(torque[dofs] - inertias[-1] * motion[2] + springs * (motion[0] - rests))
    return np.array(inertias), np.array(loads)

"""Turns what another program recorded into our episodes. What it left unsaid, the user must say."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robo_rl.datasets.dataset import MAX_JOINTS
from robo_rl.datasets.episode import OUTCOMES, Episode, Layout, Outcome
from robo_rl.datasets.source import Source, Take, misplaced, require_counts
from robo_rl.errors import InputError, unknown
from robo_rl.vision.images import IMAGE_SIZE, prepared

UNITS = ("radians", "degrees", "normalised")  # the last two are LeRobot's for an SO-101, with the gripper in 0 to 100
GRIPPER = "gripper"
NO_CAMERA = "none"
EARLY_ARM = "main_"
RADIANS_PER_DEGREE = math.tau / 360 * 4095 / 4096  # LeRobot counts 4095 of a servo's 4096 ticks to the turn


@dataclass(frozen=True)
class Stated:
    """What the user says of a recording."""

    units: str | None = None
    ranges: Mapping[str, tuple[float, float]] | None = None  # rad at each joint's calibrated ends, unless in radians
    outcome: Outcome | None = None  # of every episode
    camera: str | None = None
    state: str | None = None  # the observation that holds joint positions
    joints: Sequence[str] | None = None  # their names, in the action's order
    fps: float | None = None  # the recording's rate
    control_hz: float | None = None  # a lower rate to thin it to


class Demonstrations:
    def __init__(self, source: Source, task: str | None, robot: str | None, stated: Stated) -> None:
        _require_answers(source, task, robot, stated)
        self.source = source
        self.stated = stated
        self.state = _chosen("state", stated.state, source.states)
        no_camera = stated.camera == NO_CAMERA or not (stated.camera or source.cameras)
        self.camera = None if no_camera else _chosen("camera", stated.camera, source.cameras)
        self.fps = float(source.fps or 0 if stated.fps is None else stated.fps)
        control_hz = self.fps if stated.control_hz is None else float(stated.control_hz)
        if not 1 <= control_hz <= self.fps <= 10_000:
            raise InputError(
                f"cannot import {self.fps:g} frames a second at {control_hz:g} Hz. "
                "Give an --fps from 1 to 10,000, and a --control-hz from 1 to that"
            )
        joints = list(stated.joints or source.joints or ())
        if not len(set(joints)) == len(joints) <= MAX_JOINTS:
            raise InputError(f"the joints' names repeat, or are over {MAX_JOINTS}. Name each once with --joints")
        if source.joints and misplaced(joints, source.joints):
            raise InputError(
                f"the dataset's action is in the order {','.join(source.joints)}, and --joints would swap these names. "
                "Leave it out: joints are matched by name later"
            )
        if stated.units != "radians" and any(name.startswith(EARLY_ARM) for name in source.joints or ()):
            raise InputError(
                f"joints named '{EARLY_ARM}...' are from LeRobot's early calibration, whose zeros and directions are "
                "not known here. Convert the recording to radians"
            )
        source.name_joints(joints)
        self.layout = Layout(str(task), str(robot), control_hz, joints, [])
        self.scale, self.offset, self.limit = np.array([_conversion(joint, stated) for joint in joints]).T

    def __iter__(self) -> Iterator[Episode]:
        return map(self._episode, self.source.takes(self.state, self.camera))

    def _episode(self, take: Take) -> Episode:
        length = len(take.state)
        require_counts(rows=length)
        self._require_plausible(take)
        # Thinning counts back from the last row, and gives each row the last target before the next.
        back = np.arange(0, length - 0.5, self.fps / self.layout.control_hz).round().astype(int)
        rows = length - 1 - back[::-1]
        acting = np.append(rows[1:] - 1, length - 1)
        position, action = (values * self.scale + self.offset for values in (take.state[rows], take.action[acting]))
        driving = np.full(len(rows), True) if take.intervention is None else take.intervention[acting]
        if self.stated.outcome or take.success is None:
            outcome = self.stated.outcome or "cut"
            reward = (rows == length - 1) & (outcome == "success")
        else:
            outcome = "success" if take.success.any() else "failure" if take.terminated else "cut"
            reward = take.success[rows]
        columns = {
            "joint_pos": position,
            "applied_target": np.concatenate([position[:1], action[:-1]]),
            "policy_action": np.where(driving[:, None], np.nan, action),
            "operator_action": np.where(driving[:, None], action, np.nan),
            "executed_action": action,
            "intervention": driving,
            "reward": reward,
        }
        if take.frames is not None:
            wanted = set(rows.tolist())
            columns["image"] = np.stack([prepared(f, IMAGE_SIZE) for row, f in enumerate(take.frames) if row in wanted])
        return Episode.of(columns, outcome)

    def _require_plausible(self, take: Take) -> None:
        joints = self.layout.joints
        if not take.state.shape[1:] == take.action.shape[1:] == (len(joints),):
            raise InputError(
                f"{len(joints)} joints are named, but the state has {take.state[0].size} values and the action "
                f"{take.action[0].size}. Check --joints, and that both are joint positions"
            )
        largest: NDArray[Any] = np.abs(take.state).max(0)
        for joint, value, limit in zip(joints, largest, self.limit, strict=True):
            if value > limit:
                raise InputError(f"'{joint}' reaches {value:.4g}, so it is not in {self.stated.units}. Check --units")


def _require_answers(source: Source, task: str | None, robot: str | None, stated: Stated) -> None:
    """Asks for everything at once."""
    if stated.units not in (None, *UNITS):
        raise unknown("unit", stated.units, UNITS)
    if stated.outcome not in (None, *OUTCOMES):
        raise unknown("outcome", stated.outcome, OUTCOMES)
    answered = {
        "--task NAME": task,
        "--robot NAME": robot,
        f"--units {'|'.join(UNITS)}": stated.units,
        "--calibration FILE|ID|nominal (`ranges` in Python)": stated.ranges or stated.units in (None, "radians"),
        f"--outcome {'|'.join(OUTCOMES)}": stated.outcome or source.records_success,
        f"--camera {'|'.join([*source.cameras, NO_CAMERA])}": stated.camera or len(source.cameras) < 2,
        f"--state {'|'.join(source.states)}": stated.state or len(source.states) < 2,
        "--joints NAME,...": stated.joints or source.joints,
        "--fps N": stated.fps is not None or source.fps is not None,
    }
    if missing := [option for option, answer in answered.items() if not answer]:
        raise InputError(f"the dataset does not record all that an import needs. Give {', '.join(missing)}")


def _chosen(kind: str, name: str | None, keys: list[str]) -> str:
    """A key may be given by its last part."""
    matches = [key for key in keys if name is None or key.endswith((f".{name}", f"/{name}"))]
    if name in keys:
        return str(name)
    if len(matches) != 1:
        raise unknown(kind, name, [*keys, NO_CAMERA] if kind == "camera" else keys)
    return matches[0]


def _conversion(joint: str, stated: Stated) -> tuple[float, float, float]:
    """The scale and offset to rad, and the largest reading that can be in these units."""
    if stated.units == "radians":
        return 1, 0, 2 * math.tau
    if not stated.ranges or joint not in stated.ranges:
        raise InputError(f"the calibration has no joint '{joint}'. Rename the joints with --joints, or give radians")
    low, high = stated.ranges[joint]
    if joint == GRIPPER:
        return (high - low) / 100, low, 100.5
    return (RADIANS_PER_DEGREE, 0, 360) if stated.units == "degrees" else ((high - low) / 200, 0, 100.5)

"""Turns what another program recorded into our episodes. What it left unsaid, the user must say."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from robo_rl.datasets.episode import OUTCOMES, Episode, Outcome
from robo_rl.datasets.layout import MAX_JOINTS, RADIANS, UNKNOWN, Layout, RecordedCamera
from robo_rl.datasets.source import Source, Take, misplaced, require_counts
from robo_rl.datasets.units import LARGEST, Conversion, Ranges
from robo_rl.errors import InputError, unknown
from robo_rl.vision.images import IMAGE_SIZE, prepared

NO_CAMERA = "none"
WRIST = re.compile("wrist|gripper|hand_?eye|in_hand", re.IGNORECASE)  # in the name of a camera that is there
SO_ARM = re.compile("so[-_]?(10[01]|follower|arm)", re.IGNORECASE)  # in LeRobot's names for an SO-100 or SO-101


@dataclass(frozen=True)
class Stated:
    """What the user says of a recording."""

    units: str | None = None
    ranges: Ranges | None = None  # with them, values are converted to radians
    outcome: Outcome | None = None  # of every episode
    camera: str | None = None  # the only one to keep, as the small column `image`
    state: str | None = None  # the observation that holds joint positions
    joints: Sequence[str] | None = None  # their names, in the action's order
    fps: float | None = None  # the recording's rate
    control_hz: float | None = None  # a lower rate to thin it to
    wrist: Sequence[str] | None = None  # the cameras that are on a wrist, whatever their names suggest


class Demonstrations:
    def __init__(self, source: Source, task: str | None, robot: str | None, stated: Stated) -> None:
        _require_answers(source, task, robot, stated)
        self.stated = stated
        state = _chosen("state", stated.state, source.states)
        keys = _chosen_cameras([stated.camera], source) if stated.camera else source.cameras
        on_wrist = [*filter(WRIST.search, keys)] if stated.wrist is None else _chosen_cameras(stated.wrist, source)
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
        self.conversion = Conversion(joints, source.joints or (), stated.units, stated.ranges)
        source.name_joints(joints)
        takes = source.takes(state, keys)
        first = next(takes)  # its frames tell the cameras' sizes, which descriptions give in either order
        self._takes = chain([first], takes)
        self.cameras = {key: _camera(key, first, key in on_wrist) for key in keys}
        if not (task := task or first.task):
            raise InputError("the dataset does not record its task. Give --task, with a name or a sentence")
        layout = Layout(task, robot or source.robot or UNKNOWN, control_hz, joints, [], units=self.conversion.units)
        if stated.camera:
            self.layout = replace(layout, image_from=next(iter(self.cameras.values()), None))
        else:
            self.layout = replace(layout, cameras=[*self.cameras.values()])

    def __iter__(self) -> Iterator[Episode]:
        yield from map(self._episode, self._takes)
        self.conversion.require_large_enough()

    def _episode(self, take: Take) -> Episode:
        length = len(take.state)
        require_counts(rows=length)
        self._require_plausible(take)
        # Thinning counts back from the last row, and gives each row the last target before the next.
        back = np.arange(0, length - 0.5, self.fps / self.layout.control_hz).round().astype(int)
        rows = length - 1 - back[::-1]
        acting = np.append(rows[1:] - 1, length - 1)
        position, action = self.conversion(take.state[rows]), self.conversion(take.action[acting])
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
        footage = {camera.key: take.footage[key].at(rows) for key, camera in self.cameras.items()}
        if small := self.layout.image_from:
            columns["image"] = np.stack([prepared(frame, IMAGE_SIZE) for frame in footage.pop(small.key)])
        return replace(Episode.of(columns, outcome), footage=footage, task=take.task)

    def _require_plausible(self, take: Take) -> None:
        joints = self.layout.joints
        if not take.state.shape[1:] == take.action.shape[1:] == (len(joints),):
            raise InputError(
                f"{len(joints)} joints are named, but the state has {take.state[0].size} values and the action "
                f"{take.action[0].size}. Check --joints, and that both are joint positions"
            )
        self.conversion.require_plausible(take.state)


def _require_answers(source: Source, task: str | None, robot: str | None, stated: Stated) -> None:
    """Asks for everything at once."""
    if stated.units not in (None, *LARGEST):
        raise unknown("unit", stated.units, LARGEST)
    if stated.outcome not in (None, *OUTCOMES):
        raise unknown("outcome", stated.outcome, OUTCOMES)
    converts = stated.ranges and stated.units != RADIANS
    if converts and not (robot or SO_ARM.search(source.robot or "")):
        raise InputError(
            f"the dataset's robot is {source.robot or 'not named'}, and only an SO-100's or SO-101's values can be "
            "converted. Leave out the calibration, or say with --robot that it is one"
        )
    answered = {
        "--task TEXT": task or source.records_task,
        "--units degrees|normalised": stated.units or not converts,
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


def _chosen_cameras(names: Sequence[str], source: Source) -> list[str]:
    return [_chosen("camera", name, source.cameras) for name in names if name != NO_CAMERA]


def _camera(key: str, take: Take, on_wrist: bool) -> RecordedCamera:
    name = re.sub(r"^observations?[./](images?[./])?", "", key)
    height, width, _ = take.footage[key][0].shape
    return RecordedCamera(re.sub(r"\W", "_", name, flags=re.ASCII), height, width, on_wrist)

"""The SO-101 arm: its joints, its calibration files, which are LeRobot's, and how ticks map to the model's radians."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np

from robo_rl.drivers.driver import Hardware
from robo_rl.drivers.feetech_bus import HIGHEST, LOWEST, OFFSET, TICKS, Register
from robo_rl.errors import InputError, refusing
from robo_rl.files import read_text

# In the order of the servos' ids, with the range in rad that each has in the maker's so101_new_calib model.
RANGES = {
    "shoulder_pan": (-1.9199, 1.9199),
    "shoulder_lift": (-1.7453, 1.7453),
    "elbow_flex": (-1.69, 1.69),
    "wrist_flex": (-1.6581, 1.6581),
    "wrist_roll": (-2.7438, 2.8412),
    "gripper": (-0.1745, 1.7453),
}
GRIPPER = "gripper"
ENDLESS = "wrist_roll"  # it has no stops to sweep between
MASS = 0.632  # kg
TORQUE = 2.94  # N m
STIFFNESS = 17.8  # N m/rad at a P gain of 16. It is an estimate, and sets how far a goal may lead its joint
RADIANS_PER_TICK = math.tau / TICKS
MIDDLE = TICKS // 2 - 1
# The way down to LeRobot's calibrations: the variable that moves each folder, and its name in the one before.
LEROBOT_FOLDERS = {"XDG_CACHE_HOME": ".cache", "HF_HOME": "huggingface", "HF_LEROBOT_HOME": "lerobot"}
LEROBOT_FOLDERS |= {"HF_LEROBOT_CALIBRATION": "calibration"}


@dataclass(frozen=True)
class Servo:
    """One entry of a calibration file. The servo itself subtracts `homing_offset` from what it reports."""

    id: int
    drive_mode: int
    homing_offset: int
    range_min: int
    range_max: int

    @property
    def registers(self) -> dict[Register, int]:
        return {OFFSET: self.homing_offset, LOWEST: self.range_min, HIGHEST: self.range_max}


Calibration = dict[str, Servo]


def hardware(sources: Sequence[str]) -> Hardware:
    return Hardware(
        "the SO-101",
        [*RANGES],
        "hold",
        "servo",
        inputs=["joint_pos", "joint_vel"],
        sources=sources,
        rate_hz=60,
        mass=MASS,
        pos_limits=[*RANGES.values()],
        torque_limits=[TORQUE] * len(RANGES),
        stiffness=STIFFNESS,
        grippers=[GRIPPER],
    )


def zero_tick(joint: str, servo: Servo) -> float:
    """The tick at 0 rad: the middle of the range. The gripper is shut at `range_min`, and at its lower limit."""
    if joint == GRIPPER:
        return servo.range_min - RANGES[GRIPPER][0] / RADIANS_PER_TICK
    return (servo.range_min + servo.range_max) / 2


def unwrapped(change: float) -> float:
    """A change of ticks, the short way round."""
    return (change + TICKS // 2) % TICKS - TICKS // 2


def from_sweep(servo_id: int, raw: Sequence[int]) -> Servo:
    """`raw` are ticks without any offset. The offset puts the encoder's seam opposite the middle of the travel."""
    path = np.unwrap(raw, period=TICKS)
    low, travel = int(min(path)), int(max(path) - min(path))
    offset = max(int(unwrapped(low + travel // 2 - MIDDLE)), -MIDDLE)
    start = (low - offset) % TICKS
    return Servo(servo_id, 0, offset, start, start + travel)


def calibration_text(calibration: Mapping[str, Servo]) -> str:
    return json.dumps({joint: asdict(servo) for joint, servo in calibration.items()}, indent=4) + "\n"


def find_calibration(name: str) -> Path:
    """`name` is a file, or the id that the arm has in LeRobot."""
    home = Path("~")
    for variable, default in LEROBOT_FOLDERS.items():
        home = Path(os.environ.get(variable) or home / default)
    robots = home.expanduser() / "robots"
    places = [Path(name), *(robots / folder / f"{name}.json" for folder in ("so_follower", "so101_follower"))]
    if found := next((path for path in places if os.path.isfile(path)), None):  # noqa: PTH113
        return found
    raise InputError(
        f"the calibration '{name}' is neither a file nor an arm in {places[1].parent}. "
        "Check it, or make one with 'robo-rl calibrate'"
    )


def read_calibration(path: Path) -> Calibration:
    text = read_text(path, "calibration file", 1)
    with refusing(f"calibration file {path} is not usable", "Make one with 'robo-rl calibrate'"):
        content = json.loads(text)
        if not isinstance(content, dict):
            raise ValueError("it is not one JSON object")
        if odd := {*content} ^ {*RANGES}:
            raise ValueError(f"joint '{min(odd)}' is {'missing' if min(odd) in RANGES else 'not one of an SO-101'}")
        calibration = {joint: _servo(joint, content[joint]) for joint in RANGES}
        if len({servo.id for servo in calibration.values()}) < len(RANGES):
            raise ValueError("two joints have one id")
    return calibration


def _servo(joint: str, entry: object) -> Servo:
    values = {key.name: entry.get(key.name) if isinstance(entry, dict) else None for key in fields(Servo)}
    for key, value in values.items():
        if type(value) not in (int, float) or not abs(value) < 1e6 or value % 1:  # type: ignore[arg-type,operator]
            raise ValueError(f"'{key}' of '{joint}' is not a whole number")
    servo = Servo(**{key: int(value) for key, value in values.items()})  # type: ignore[arg-type]
    if not 0 <= servo.range_min < servo.range_max < TICKS:
        raise ValueError(f"the range of '{joint}' is {servo.range_min} to {servo.range_max}")
    if not 0 <= servo.id <= 252 or abs(servo.homing_offset) > MIDDLE:
        raise ValueError(f"the id or homing_offset of '{joint}' is out of range")
    if servo.drive_mode:
        raise ValueError(f"'{joint}' has drive_mode {servo.drive_mode}, and no joint of an SO-101 is reversed")
    require_whole_travel(joint, servo)
    return servo


def require_whole_travel(joint: str, servo: Servo) -> None:
    """Half a sweep moves the zero. A sweep across the encoder's seam looks like nearly a full turn."""
    travel = (servo.range_max - servo.range_min) * RADIANS_PER_TICK
    expected = RANGES[joint][1] - RANGES[joint][0]
    if not 0.75 < travel / expected < 1.45:
        raise ValueError(
            f"'{joint}' travels {math.degrees(travel):.0f} degrees, where about {math.degrees(expected):.0f} are due"
        )

"""How a LeRobot robot's numbers map to SI, and its limits: known for the SO-100 and SO-101, and else from a file."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from robo_rl.drivers.driver import Hardware
from robo_rl.drivers.generic import grippers_among
from robo_rl.errors import InputError, refusing
from robo_rl.yaml_files import read_yaml

UNITS = {"rad": 1.0, "deg": math.pi / 180, "m": 1.0, "mm": 1e-3}
KEYS = ("unit", "zero", "range", "speed", "lead")
EXAMPLE = "{unit: deg, range: [-90, 90], speed: 180, lead: 10}"


class Scale(NamedTuple):
    """A joint's position in SI is (LeRobot's value - zero) * unit."""

    unit: float
    zero: float
    rounding: float = 0.0  # added to a target, where LeRobot would cut its fraction of a tick off


def of_so_arm(arm: Any) -> tuple[Hardware, list[Scale]]:
    """With the zeros and limits of the feetech driver. `arm` is a follower or a leader."""
    from robo_rl.drivers import so101  # late: it needs pyserial, which other robots don't

    scales = []
    for joint, servo in so101.read_calibration(arm.calibration_fpath).items():
        travel = servo.range_max - servo.range_min
        middle = servo.range_min + travel / 2
        # LeRobot's scale, as its ticks to a unit and its tick at zero. Its degrees count 4095 ticks to a turn.
        ticks, origin = {
            "DEGREES": (4095 / 360, middle),
            "RANGE_M100_100": (travel / 200, middle),
            "RANGE_0_100": (travel / 100, servo.range_min),
        }[arm.bus.motors[joint].norm_mode.name]
        zero = (so101.zero_tick(joint, servo) - origin) / ticks
        scales.append(Scale(ticks * so101.RADIANS_PER_TICK, zero, 0.5 / ticks))
    return so101.hardware([]), scales


def stated(path: str | None, joints: Sequence[str], leads: bool) -> tuple[Hardware, list[Scale]]:
    """From the user's file, whose numbers are in LeRobot's units. A leader needs no limits."""
    if not path:
        flag = "--leader-calibration" if leads else "--joints"
        raise InputError(
            f"the units of its joints ({', '.join(joints)}) are not known. "
            f"Give {flag} a YAML file with a line for each, like '{joints[0]}: {EXAMPLE}'"
        )
    content = read_yaml(Path(path), "joints file", f"lines such as '{joints[0]}: {EXAMPLE}'")
    if odd := {*map(str, content)} ^ {*joints}:
        raise InputError(f"{path} and the robot differ in the joint '{min(odd)}'. List just these: {', '.join(joints)}")
    scales, limits = [], []
    for joint in joints:
        with refusing(f"joint '{joint}' of {path} is not usable", f"Write it like {EXAMPLE}"):
            scales.append(scale := _scale(content[joint]))
            limits += [] if leads else [_limits(content[joint], scale)]
    hardware = Hardware("", joints, "hold", "servo", ["joint_pos", "joint_vel"], [], 1.0)
    columns: dict[str, Any] = dict(zip(("pos_limits", "vel_limits", "leads"), zip(*limits, strict=True), strict=False))
    return replace(hardware, grippers=grippers_among(joints, None), **columns), scales


def _number(key: str, value: Any) -> float:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"its {key} is {value!r}")
    return float(value)


def _scale(entry: Any) -> Scale:
    if odd := entry.keys() - {*KEYS}:
        raise ValueError(f"'{min(odd)}' is none of {', '.join(KEYS)}")
    if not (unit := _number("unit", UNITS.get(entry["unit"], entry["unit"]))):
        raise ValueError("its unit is 0")
    return Scale(unit, _number("zero", entry.get("zero", 0)))


def _limits(entry: Any, scale: Scale) -> tuple[list[float], float, float]:
    low, high = (_number("range", end) for end in entry["range"])
    speed, lead = (_number(key, entry[key]) for key in ("speed", "lead"))
    if min(high - low, speed, lead) <= 0:
        raise ValueError("its range must rise, and its speed and lead be above 0")
    return (
        sorted((end - scale.zero) * scale.unit for end in (low, high)),
        speed * abs(scale.unit),
        lead * abs(scale.unit),
    )

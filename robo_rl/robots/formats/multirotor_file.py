"""A multirotor as a few settings, such as a short YAML file holds: to a MuJoCo spec, and back."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from robo_rl.errors import InputError, unknown
from robo_rl.robots.analysis.multirotor import whole_body
from robo_rl.robots.description import Array, Robot
from robo_rl.robots.parts import DEFAULT_ROTOR_LAG

MAX_ROTORS = 32
UP = (0.0, 0.0, 1.0)
CONTROL = r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]"  # what MJCF cannot hold in a name
SPINS = {"cw": 1, "ccw": -1, "1": 1, "+1": 1, "-1": -1}
# Guesses, near the figures of common quadrotors.
INERTIA_SHARES = (0.2, 0.2, 0.37)  # of mass times the square of the arm
TORQUE_PER_ARM = 0.07
FRAME = (0.15, 0.17, 0.2, 1)
FRONT = (0.95, 0.45, 0.15, 1)
REAR = (0.2, 0.5, 0.9, 1)


@dataclass(frozen=True)
class Quantity:
    meaning: str
    counts: tuple[int, ...]
    low: float
    high: float


QUANTITIES = {
    "mass": Quantity("the take-off mass in kg", (1,), 0.001, 1e4),
    "com": Quantity("[x, y, z] in metres", (3,), -10, 10),
    "inertia": Quantity("[xx, yy, zz] or [xx, yy, zz, xy, xz, yz] in kg m^2", (3, 6), -1e6, 1e6),
    "max_thrust": Quantity("one rotor's top thrust in newtons", (1,), 0.001, 1e5),
    "thrust_curve": Quantity("[constant, linear, quadratic] in newtons", (3,), -1e5, 1e5),
    "torque_per_thrust": Quantity("drag torque over thrust, in metres", (1,), 0, 1),
    "lag": Quantity("a time constant or [rising, falling], in seconds", (1, 2), 1e-4, 2),
    "drag": Quantity("newtons per m/s of air across one disc", (1,), 0, 1e3),
    "pos": Quantity("[x, y] or [x, y, z] in metres", (2, 3), -10, 10),
    "axis": Quantity("the direction of thrust as [x, y, z]", (3,), -1e3, 1e3),
}
KEYS = ("name", "mass", "com", "inertia", "max_thrust", "thrust_curve", "torque_per_thrust", "lag", "drag", "rotors")
ROTOR_KEYS = ("name", "pos", "spin", "axis", "max_thrust", "torque_per_thrust")


class _Entries:
    """A mapping whose values are checked as they are read. Null counts as absent."""

    def __init__(self, content: Any, keys: Sequence[str], owner: str) -> None:
        if not isinstance(content, Mapping):
            raise InputError(f"{owner} is {_shown(content)}. Write it like {{pos: [0.1, -0.1, 0], spin: cw}}")
        for key in content:
            if key not in keys:
                raise InputError(f"{owner} has an {unknown('key', key, keys)}")
        self.content = content
        self.owner = owner

    def has(self, key: str) -> bool:
        return self.content.get(key) is not None

    def refusal(self, key: str, expected: str) -> InputError:
        if self.has(key):
            return InputError(f"'{key}' of {self.owner} is {_shown(self.content[key])}. Give {expected}")
        return InputError(f"{self.owner} has no '{key}'. Give {expected}")

    def numbers(self, key: str, default: Sequence[float] = ()) -> Array:
        if default and not self.has(key):
            return np.array(default)
        quantity = QUANTITIES[key]
        value = self.content.get(key)
        try:  # by way of text, which 1e-5 is to YAML, and as which `true` is no number
            numbers = [float(str(item)) for item in (value if isinstance(value, list | tuple) else [value])]
        except ValueError:
            numbers = []
        if len(numbers) not in quantity.counts:
            raise self.refusal(key, quantity.meaning)
        if not all(quantity.low <= number <= quantity.high for number in numbers):
            raise self.refusal(key, f"{quantity.meaning}, from {quantity.low:g} to {quantity.high:g}")
        return np.array(numbers)

    def name(self, default: str) -> str:
        name = self.content["name"] if self.has("name") else default
        if type(name) not in (str, int) or not str(name).strip() or re.search(CONTROL, str(name)):
            raise self.refusal("name", "one line of text, in quotes")
        return str(name)


def _shown(value: Any) -> str:
    return repr(value)[:80]


def spec_from_settings(content: Mapping[str, Any], warnings: list[str]) -> mujoco.MjSpec:
    """Adds a warning for each guess. Whether the multirotor can be controlled is for `hover_thrust` to say."""
    multirotor = _Entries(content, KEYS, "the multirotor")
    listed = content.get("rotors")
    if not isinstance(listed, list | tuple) or not 0 < len(listed) <= MAX_ROTORS:
        raise multirotor.refusal(
            "rotors", f"a list of 1 to {MAX_ROTORS}, with lines like '- {{pos: [0.1, 0.1], spin: cw}}'"
        )
    rotors = [_Entries(rotor, ROTOR_KEYS, f"rotor {number}") for number, rotor in enumerate(listed, 1)]
    names = [rotor.name(f"rotor_{number}") for number, rotor in enumerate(rotors, 1)]
    if len(set(names)) < len(names):
        raise InputError(f"two rotors are named '{max(names, key=names.count)}'. Rename one")
    places = np.array([[*rotor.numbers("pos"), 0.0][:3] for rotor in rotors])
    axes = np.array([_axis(rotor) for rotor in rotors])
    (mass,) = multirotor.numbers("mass")
    com = multirotor.numbers("com", (0.0, 0.0, 0.0))
    arm = float(np.linalg.norm((places - com)[:, :2], axis=1).mean())
    if arm < 0.005:
        raise InputError("the rotors are within 5 mm of the centre. Give each one's 'pos' in metres from it")

    def guessed(key: str, guess: list[float], basis: str) -> Array:
        guess = [float(f"{number:.2g}") for number in guess]
        if not multirotor.has(key):
            warnings.append(f"no '{key}' is given; using {', '.join(f'{number:g}' for number in guess)} {basis}")
        return multirotor.numbers(key, guess)

    spec = mujoco.MjSpec()
    spec.modelname = multirotor.name("multirotor")
    body = spec.worldbody.add_body(name="base", pos=[0, 0, 0.5 + arm], mass=mass, ipos=com, explicitinertial=True)
    body.add_freejoint()
    typical = [share * mass * arm**2 for share in INERTIA_SHARES]
    body.fullinertia = _inertia(
        multirotor, guessed("inertia", typical, f"kg m^2, from the mass and arms of {arm:.3g} m")
    )
    _draw(body, places, axes, com, arm)

    tops = _top_thrusts(multirotor, rotors)
    torques = []
    if multirotor.has("torque_per_thrust") or not all(rotor.has("torque_per_thrust") for rotor in rotors):
        torques = guessed("torque_per_thrust", [TORQUE_PER_ARM * arm], "m, from the arms' length").tolist()
    for rotor, name, place, axis, top in zip(rotors, names, places, axes, tops, strict=True):
        twist = _spin(rotor) * rotor.numbers("torque_per_thrust", torques)
        body.add_site(name=name, pos=place, size=[0.02 * arm] * 3)
        motor = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_SITE)
        motor.gear = [*axis, *axis * twist]
        motor.ctrlrange = [0, top]

    numerics = {
        "rotor_lag": np.resize(guessed("lag", [DEFAULT_ROTOR_LAG], "s"), 2),
        "rotor_drag": guessed("drag", [0.0], "N per m/s, so wind has no effect"),
    }
    if multirotor.has("thrust_curve"):
        numerics["rotor_thrust_curve"] = multirotor.numbers("thrust_curve")
    for name, data in numerics.items():
        spec.add_numeric(name=name, data=data, size=len(data))
    return spec


def _axis(rotor: _Entries) -> Array:
    axis = rotor.numbers("axis", UP)
    if np.linalg.norm(axis) < 1e-6:
        raise rotor.refusal("axis", "the direction of thrust, such as [0, 0, 1] for up")
    return axis / np.linalg.norm(axis)


def _spin(rotor: _Entries) -> int:
    spin = SPINS.get(str(rotor.content.get("spin")).lower().removesuffix(".0"))
    if spin is None:
        raise rotor.refusal("spin", "cw (or 1) or ccw (or -1), for how the propeller turns seen from above")
    return spin


def _inertia(multirotor: _Entries, given: Array) -> Array:
    xx, yy, zz, xy, xz, yz = full = np.r_[given, 0, 0, 0][:6]
    least, middle, most = np.linalg.eigvalsh([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
    if least < 1e-12 or least + middle < most * (1 - 1e-4):
        raise multirotor.refusal(
            "inertia", "moments above zero, none over the sum of the other two; or leave it out, for a guess"
        )
    # A flat multirotor is at the very limit, and rounding must not take it over.
    full[:3] += max(0.0, most * (1 + 2e-5) - least - middle)
    return full


def _top_thrusts(multirotor: _Entries, rotors: Sequence[_Entries]) -> list[float]:
    if not multirotor.has("thrust_curve"):
        own = all(rotor.has("max_thrust") for rotor in rotors) and not multirotor.has("max_thrust")
        shared = [] if own else multirotor.numbers("max_thrust").tolist()
        return [rotor.numbers("max_thrust", shared)[0] for rotor in rotors]
    curve = multirotor.numbers("thrust_curve")
    if min(curve[1:]) < 0 or max(curve[1:]) == 0 or curve.sum() <= 0:
        raise multirotor.refusal(
            "thrust_curve", "one that rises to above zero: linear and quadratic terms of 0 or more"
        )
    for entries in (multirotor, *rotors):
        if entries.has("max_thrust") and not math.isclose(entries.numbers("max_thrust")[0], curve.sum(), rel_tol=0.01):
            raise entries.refusal("max_thrust", f"{curve.sum():g}, the sum of 'thrust_curve', or remove one of the two")
    return [curve.sum()] * len(rotors)


def _draw(body: mujoco.MjsBody, places: Array, axes: Array, centre: Array, arm: float) -> None:
    """One unseen box collides. A hull, arms, motors and discs are for the eye, with the front discs in orange."""
    kinds = mujoco.mjtGeom
    low, high = np.vstack([places, centre]).min(0) - 0.15 * arm, np.vstack([places, centre]).max(0) + 0.15 * arm
    body.add_geom(type=kinds.mjGEOM_BOX, pos=(low + high) / 2, size=(high - low) / 2, rgba=[0, 0, 0, 0])

    def draw(kind: mujoco.mjtGeom, size: Sequence[float], rgba: Sequence[float] = FRAME, **where: Array) -> None:
        body.add_geom(type=kind, size=np.multiply(size, arm), rgba=rgba, contype=0, conaffinity=0, **where)

    gaps = np.linalg.norm((places[:, None] - places)[..., :2], axis=2) / arm
    radius = 0.44 * gaps[gaps > 0.2].min(initial=1.4)  # closer rotors are a coaxial pair
    draw(kinds.mjGEOM_BOX, [0.32, 0.2, 0.11], pos=centre)
    for place, axis in zip(places, axes, strict=True):
        outward = axis * arm * (-1 if (place - centre) @ axis < -0.02 * arm else 1)  # a low rotor hangs under its arm
        if np.linalg.norm(place - centre) > 0.1 * arm:
            draw(kinds.mjGEOM_CAPSULE, [0.04, 0, 0], fromto=np.r_[centre, place])
        draw(kinds.mjGEOM_CYLINDER, [0.07, 0, 0], fromto=np.r_[place - 0.05 * outward, place + 0.15 * outward])
        colour = FRONT if place[0] - centre[0] > 0.05 * arm else REAR
        disc = np.r_[place + 0.12 * outward, place + 0.13 * outward]
        draw(kinds.mjGEOM_CYLINDER, [radius, 0, 0], colour, fromto=disc)


def multirotor_settings(robot: Robot) -> dict[str, Any]:
    """The inverse of `spec_from_settings`, in plain types. The robot's links become one body."""
    if not robot.rotors or robot.joints or not robot.floating:
        raise InputError(f"robot '{robot.name}' is not one free body with rotors. Keep it as an MJCF file")
    com, inertia = whole_body(robot)
    first = robot.rotors[0]
    moments = _rounded(inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]])
    settings: dict[str, Any] = {"name": robot.name, "mass": _rounded([robot.mass])[0]}
    if np.abs(com).max() > 1e-6 * robot.size:
        settings["com"] = _rounded(com)
    settings["inertia"] = moments if any(moments[3:]) else moments[:3]

    rotors: list[dict[str, Any]] = [
        {"name": rotor.name, "pos": _rounded(rotor.pos), "spin": "cw" if rotor.spin > 0 else "ccw"}
        | ({} if _rounded(rotor.axis) == [*UP] else {"axis": _rounded(rotor.axis)})
        for rotor in robot.rotors
    ]
    has_curve = any(first.thrust_curve[:2])
    if has_curve:
        settings["thrust_curve"] = _rounded(first.thrust_curve)
    for key in ("torque_per_thrust",) if has_curve else ("max_thrust", "torque_per_thrust"):
        values = _rounded([getattr(rotor, key) for rotor in robot.rotors])
        settings[key] = max(values, key=values.count)
        for rotor, value in zip(rotors, values, strict=True):
            if value != settings[key]:
                rotor[key] = value
    return settings | {"lag": _rounded(first.lag), "drag": _rounded([first.drag])[0], "rotors": rotors}


def _rounded(values: Sequence[float] | Array) -> list[float]:
    """To five digits, and to zero where a value is only rounding noise beside the others."""
    noise = 1e-5 * np.abs(values).max()
    return [float(f"{value:.5g}") if abs(value) > noise else 0.0 for value in values]

"""Finds the stretches of a log in which a multirotor flew freely."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

from robo_rl.errors import InputError
from robo_rl.identification.table import Table, require_columns, resampled, unbroken
from robo_rl.robots.description import GRAVITY, Array

DT = 0.002  # s
ACC, GYRO, MOTORS = np.s_[:3, 3:6, 6:]  # among a log's columns
ACCELERATIONS = {"g": GRAVITY, "m/s^2": 1.0, "m/s2": 1.0, "m/s²": 1.0, "m/s/s": 1.0}
RATES = {"deg/s": np.pi / 180, "rad/s": 1.0, "°/s": np.pi / 180, "dps": np.pi / 180}
THROTTLES = {"share": 1.0, "%": 0.01, "pwm": 1 / 65536}
POWERED = 0.15  # of full throttle
LONGEST_CUT = 0.7  # s for which it may be less in flight
TAKE_OFF = 1.0  # s
LANDING = 0.3  # s
AROUND_SHOCK = 0.6  # s
SHORTEST = 1.5  # s
LONGEST_PART = 300.0  # s
SPEEDS = ("rpm", "erpm", "krpm", "r/min", "rev/min", "1/min", "rad/s", "hz", "rps", "rev/s")
LONGEST_PULSE = 2500  # µs, of the signal to a speed controller
LEAST_HOVER = 0.55  # of the model's throttle. A Crazyflie's rpm, taken for PWM, is under 0.45 of it
SHOCK = 1.0 * GRAVITY  # away from the mean over a tenth of a second


@dataclass(frozen=True)
class Flight:
    """Every `DT`, in the body frame. The first `lead` rows only bring the rotors' lag up to date."""

    log: str
    time: Array
    throttle: Array  # (step, rotor), 0 to 1
    acceleration: Array  # as an accelerometer reads it
    rates: Array
    lead: int


def flights_in(table: Table, rotors: int, hover: float) -> Iterator[Flight]:
    """`hover` is the throttle at which the model hovers."""
    for time, values in _in_parts(unbroken(table.time, _in_si(table, rotors, hover), SHORTEST)):
        if time[-1] - time[0] > len(time) * 0.05:
            raise InputError(f"log {table.path} has under 20 rows a second, too few to see a motor's lag. Log faster")
        grid = np.arange(time[0], time[-1], DT)
        width = max(round(DT / np.median(np.diff(time))), 1)  # so that faster samples are averaged, and not skipped
        sensed = resampled(grid, time, uniform_filter1d(values, min(width | 1, 99), axis=0))
        acceleration, rates, throttle = (sensed[:, part] for part in (ACC, GYRO, MOTORS))
        edges = np.flatnonzero(np.diff(_is_flying(acceleration, rates, throttle), prepend=False, append=False))
        for start, end in edges.reshape(-1, 2).tolist():
            first = max(start - _steps(TAKE_OFF), 0)
            if (end - start) * DT >= SHORTEST:
                rows = slice(first, end)
                lead = start - first
                yield Flight(str(table.path), grid[rows], throttle[rows], acceleration[rows], rates[rows], lead)


def _in_parts(stretches: Iterable[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """So that hours of log are never resampled at once."""
    for time, values in stretches:
        count = math.ceil(min((time[-1] - time[0]) / LONGEST_PART, len(time) / 1000))
        yield from zip(np.array_split(time, count), np.array_split(values, count), strict=True)


def _steps(seconds: float) -> int:
    return round(seconds / DT)


def _in_si(table: Table, rotors: int, hover: float) -> Array:
    wanted = {f"acc.{axis}": [f"accel.{axis}"] for axis in "xyz"} | {f"gyro.{axis}": [f"gyr.{axis}"] for axis in "xyz"}
    wanted |= {f"motor.m{n}": [f"m{n}", f"motor{n}", f"motor.{n}", f"throttle.{n}"] for n in range(1, rotors + 1)}
    names = require_columns(table, wanted)
    motors = names[MOTORS]
    pull = np.median(np.linalg.norm(_sample(table, names[ACC]), axis=1))
    # Units are told from the values only where these leave no doubt. The firmware's names mean the firmware's units.
    unstated = ["g" if 0.5 < pull < 2 else "m/s^2" if 5 < pull < 20 else None] * 3
    unstated += ["deg/s" if name.lower() in wanted else None for name in names[GYRO]]
    unstated += [_motors_unit(table, motors, all(name.lower() in wanted for name in motors), hover)] * rotors
    factors = [ACCELERATIONS] * 3 + [RATES] * 3 + [THROTTLES] * rotors
    values = np.empty((len(table.time), len(names)))
    for column, entry in zip(values.T, zip(names, factors, unstated, strict=True), strict=True):
        column[:] = table.converted(*entry)
    values[(np.abs(values[:, : MOTORS.start]) > 1e3).any(1) | (np.abs(values[:, MOTORS] - 0.5) > 0.51).any(1)] = np.nan
    return values


def _sample(table: Table, names: list[str]) -> Array:
    """Enough rows of these columns to tell their unit."""
    rows = np.column_stack([table.columns[name][:: 1 + len(table.time) // 100_000] for name in names])
    return np.asarray(np.nan_to_num(rows, posinf=0, neginf=0).clip(-1e9, 1e9))


def _motors_unit(table: Table, names: list[str], has_firmware_names: bool, hover: float) -> str | None:
    """Of columns that state none. Rotor speeds lie in the range of PWM, so the values alone never show that."""
    raw = _sample(table, names)
    units = [table.units.get(name, "").lower() for name in names]
    top = np.percentile(raw, 99)
    log = f"log {table.path}: the column '{names[0]}'"
    if speeds := [unit for unit in units if unit in SPEEDS]:
        raise InputError(
            f"{log} is a rotor's speed, in {speeds[0]}. Thrust and lag are fitted to what the motors were told, so "
            "log their commands"
        )
    if "pwm" in units and 800 < np.median(raw) <= top <= LONGEST_PULSE:
        raise InputError(f"{log} looks like pulses in µs, and 'pwm' counts to 65535. Save it as a share from 0 to 1")
    if top <= 1 or all(units):
        return "share"
    if top > LONGEST_PULSE:
        flying = np.median(raw[raw > top / 2]) * THROTTLES["pwm"]
        if has_firmware_names and top <= 65536 and flying > LEAST_HOVER * hover:
            return "pwm"
        raise InputError(
            f"{log} has no unit, and could be PWM or rpm. If these are commands that count to 65535, name each like "
            f"'{names[0]} [pwm]'. Rotor speeds are not fitted: log the motors' commands"
        )
    return None


def _is_flying(acceleration: Array, rates: Array, throttle: Array) -> np.ndarray:
    def mean(values: Array, seconds: float) -> Array:
        return uniform_filter1d(values, _steps(seconds), axis=0)

    def anywhere(marks: np.ndarray, before: float, after: float) -> np.ndarray:
        size = _steps(before) + _steps(after) + 1
        return maximum_filter1d(marks, size, origin=_steps(before) - size // 2, mode="nearest")

    collective = throttle.mean(1)
    powered = minimum_filter1d(maximum_filter1d(collective > POWERED, size := _steps(LONGEST_CUT) | 1), size)
    shaken = np.linalg.norm(mean(acceleration, 0.01) - mean(acceleration, 0.1), axis=1) > SHOCK
    shaken |= mean(acceleration[:, 2], 0.05) < -0.2 * GRAVITY  # rotors never pull
    turning = powered & (np.linalg.norm(mean(rates, 0.05), axis=1) > 0.2)
    # On the ground it reads 1 g, however slowly the rotors turn.
    slow = collective < 0.85 * np.median(collective[turning] if turning.any() else collective)
    resting = slow & (np.abs(mean(acceleration[:, 2], 0.05) / GRAVITY - 1) < 0.04)
    grounded = ~powered | (mean(resting.astype(float), 0.4) > 0.8)
    flying = ~anywhere(grounded, TAKE_OFF, LANDING) & ~anywhere(shaken, AROUND_SHOCK, AROUND_SHOCK)
    flying[: _steps(0.4)] = False  # the rotors' speed at the start is not known
    return flying

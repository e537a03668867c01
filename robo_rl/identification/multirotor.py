"""A multirotor's thrust curve, motor lag and inertia, from its accelerometer, gyro and throttles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize, signal

from robo_rl.errors import InputError
from robo_rl.identification.estimates import HELD_OUT_EVERY, Comparison, Estimate, Fit, joined, rounded, spread
from robo_rl.identification.flights import DT, Flight, flights_in
from robo_rl.identification.table import Table
from robo_rl.physics.actuators import rotor_lagged, rotor_setpoint
from robo_rl.robots.analysis.multirotor import mixer, whole_body
from robo_rl.robots.description import GRAVITY, Array, Robot
from robo_rl.robots.formats.multirotor_file import multirotor_settings

BLOCK = round(1.0 / DT)  # steps
LAGS = np.geomspace(0.005, 0.5, 140)  # s
BAND = (0.5, 10.0)  # Hz. Below it are trim and uneven motors, above it vibration
RESAMPLES = 200
DETERMINED = 0.2  # half of an interval, as a share of the value
IMPLAUSIBLE = 8.0  # times the model's inertia. Degrees for radians would be 57
LEAST_SWING = 0.02  # standard deviation of the collective throttle, under which no curve can be told
ENOUGH = 600.0  # s of flight. More would narrow no interval that matters


class _Data:
    """The flights, cut into blocks: (block, step, ...)."""

    def __init__(self, flights: list[Flight]) -> None:
        self.flights = flights
        self.lift = self.blocks([flight.acceleration[:, 2] for flight in flights])
        self.turning = self.blocks([_in_band(np.gradient(flight.rates, DT, axis=0)) for flight in flights])
        self.held_out = np.arange(len(self.lift)) % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
        used = np.flatnonzero(~self.held_out)
        # How often each block counts: once, and then in resamples of the blocks.
        self.counts = np.zeros((1 + RESAMPLES, len(self.lift)))
        self.counts[0, used] = 1
        self.counts[1:, used] = np.random.default_rng(0).multinomial(len(used), [1 / len(used)] * len(used), RESAMPLES)

    def blocks(self, signals: Sequence[Array]) -> Array:
        flown = [values[flight.lead :] for flight, values in zip(self.flights, signals, strict=True)]
        return np.concatenate([x[: len(x) // BLOCK * BLOCK].reshape(-1, BLOCK, *x.shape[1:]) for x in flown])

    def speeds(self, lag: float) -> list[Array]:
        kept = np.exp(-DT / lag)
        return [
            signal.lfilter([1 - kept], [1, -kept], flight.throttle - flight.throttle[0], axis=0) + flight.throttle[0]
            for flight in self.flights
        ]


def _in_band(values: Array) -> Array:
    return np.asarray(signal.sosfiltfilt(signal.butter(2, BAND, "bandpass", fs=1 / DT, output="sos"), values, axis=0))


def _first_flights(tables: Sequence[Table], robot: Robot, mass: float) -> list[Flight]:
    throttles = np.linspace(0, 1, 101)
    lift = sum(np.polyval(rotor.thrust_curve[::-1], throttles) for rotor in robot.rotors)
    hover = float(np.interp(mass * GRAVITY, lift, throttles))
    flights = []
    seconds = 0.0
    for flight in (flight for table in tables for flight in flights_in(table, len(robot.rotors), hover)):
        flights.append(flight)
        if (seconds := seconds + len(flight.time) * DT) >= ENOUGH:
            break
    return flights


def fit_multirotor(tables: Sequence[Table], robot: Robot, mass: float) -> Fit:
    settings = multirotor_settings(robot)
    flights = _first_flights(tables, robot, mass)
    if (blocks := sum((len(flight.time) - flight.lead) // BLOCK for flight in flights)) < 2 * HELD_OUT_EVERY:
        raise InputError(
            f"the logs hold {blocks} s of free flight, and at least {2 * HELD_OUT_EVERY} s are needed. Fly for longer, "
            "with climbs, descents and quick tilts; and check that acc.z reads +1 g at rest"
        )
    data = _Data(flights)
    wrenches = mixer(robot)
    first = robot.rotors[0]
    curve, found = _thrust_and_lag(data, robot, mass, wrenches[0])
    lag = found["motor_time_constant"].value
    lagged = data.speeds(lag)
    thrusts: list[Any] = [np.polyval(curve[::-1], speeds) for speeds in lagged]
    moments = whole_body(robot)[1].diagonal() * mass / robot.mass
    torques = data.blocks([_in_band(thrust @ wrenches[1:].T) for thrust in thrusts])
    for axis, name in enumerate(("inertia_xx", "inertia_yy")):
        found[name] = _inertia(data, torques, axis, moments[axis])
    inertia = np.array([found["inertia_xx"].value, found["inertia_yy"].value, moments[2]])
    inertia[2] *= inertia[:2].sum() / moments[:2].sum()
    inertia[2] = np.clip(inertia[2], 1.01 * abs(inertia[0] - inertia[1]), 0.99 * inertia[:2].sum())
    reason = "flights show only its ratio to the rotors' drag torque. It keeps the model's ratio to the other two"
    found["inertia_zz"] = Estimate(inertia[2], "kg m^2", moments[2], doubt=reason)
    yaw = _inertia(data, torques, 2, inertia[2])  # as it would be with the model's drag torque
    twist = first.torque_per_thrust
    twisted = inertia[2] / yaw.value
    ends = yaw.interval and (twist * inertia[2] / yaw.interval[1], twist * inertia[2] / yaw.interval[0])
    found["torque_per_thrust"] = Estimate(twist * twisted, "m", twist, ends, yaw.doubt)

    before = [np.polyval(first.thrust_curve[::-1], speeds) for speeds in _modelled_speeds(flights, robot)]
    held_out = _compared(data, wrenches, mass, (before, moments), (thrusts, inertia / [1, 1, twisted]))
    ranges = _ranges(found)
    low, high = np.percentile(data.blocks(lagged), [1, 99])
    if high < 0.95 and not found["max_thrust"].doubt:
        found["max_thrust"] = replace(found["max_thrust"], doubt=f"it is extrapolated from {high:.0%} of the throttle")
    summary: dict[str, Any] = {"mass": mass, "thrust_curve": [*map(rounded, curve)]}
    summary |= {"motor_time_constant": rounded(lag), "inertia": [*map(rounded, inertia)]}
    summary |= {"torque_per_thrust": rounded(twist * twisted)}
    stated = {key: value for key, value in summary.items() if key != "motor_time_constant"} | {"lag": rounded(lag)}
    rotors = [
        {key: rotor[key] for key in ("name", "pos", "spin", "axis") if key in rotor} for rotor in settings.pop("rotors")
    ]
    settings.pop("max_thrust", None)
    file = settings | stated | {"rotors": rotors, "fly": {"randomize": ranges}}
    stretches = [{"log": f.log, "start": round(f.time[f.lead], 2), "end": round(f.time[-1], 2)} for f in flights]
    notes = [f"the rotors ran at {low:.0%} to {high:.0%}. Beyond that the thrust curve is extrapolated"]
    notes += [
        f"the gyro of {t.path} is taken to be in deg/s" for t in tables if t.find("gyro.x", "gyr.x") not in t.units
    ]
    return Fit(
        found, held_out, stretches, summary, file, [*notes, f"thrust and inertia scale with the mass, {mass:g} kg"]
    )


def _thrust_and_lag(data: _Data, robot: Robot, mass: float, upward: Array) -> tuple[Array, dict[str, Estimate]]:
    """For each lag, the curve is a least-squares fit with no falling term. The lag with the least error wins."""
    grams = []
    for lag in LAGS:
        speeds = data.blocks(data.speeds(lag))
        terms = np.stack([*(speeds**power @ upward for power in range(3)), mass * data.lift], 2)
        grams.append(terms.transpose(0, 2, 1) @ terms)
    sums = np.einsum("rb,lbij->rlij", data.counts, np.array(grams))
    free = np.linalg.pinv(sums[..., :3, :3]) @ sums[..., :3, 3:]
    best = (sums[..., 3, 3] - (sums[..., 3:, :3] @ free)[..., 0, 0]).argmin(1)
    curves = np.array([_rising_curve(sums[row, index]) for row, index in enumerate(best)])
    first = robot.rotors[0]
    hover = mass * GRAVITY / upward.sum()
    lag = _estimate(LAGS[best], "s", float(np.mean(first.lag)))
    if best[0] in (0, len(LAGS) - 1):
        lag = replace(lag, value=lag.model, doubt="the best one is at an end of the range that was tried")
    top = _estimate(curves.sum(1), "N", first.max_thrust)
    throttle = data.blocks(data.speeds(lag.value)).mean(2)
    if throttle.std() < LEAST_SWING or top.doubt or curves[0, 1:].max() <= 0:
        scale = mass * data.lift.mean() / (np.polyval(first.thrust_curve[::-1], throttle).mean() * upward.sum())
        if not scale > 0:
            raise InputError("the logs show no thrust. Check that acc.z points up, and reads 1 g at rest")
        curves = np.tile(first.thrust_curve, (len(curves), 1)) * scale
        reason = "the throttle varied too little. The model's curve is scaled to fit the hover"
        top = replace(top, value=float(curves[0].sum()), doubt=reason)
    with np.errstate(all="ignore"):
        hovers = np.nan_to_num([rotor_setpoint(np, replace(first, thrust_curve=tuple(c)), hover) for c in curves])
    at_hover = _estimate(hovers, "share", float(rotor_setpoint(np, first, hover)))
    return curves[0], {"hover_throttle": at_hover, "max_thrust": top, "motor_time_constant": lag}


def _rising_curve(gram: Array) -> Array:
    values, vectors = np.linalg.eigh(gram)
    root = (vectors * np.sqrt(values.clip(min=0))).T
    return np.asarray(optimize.lsq_linear(root[:, :3], root[:, 3], ([-np.inf, 0, 0], np.inf), method="bvls").x)


def _estimate(
    samples: Array, unit: str, model: float, lows: Array | None = None, highs: Array | None = None
) -> Estimate:
    """The first sample is the estimate, and the rest are resamples. In doubt, the model's value stays."""
    low = np.percentile(samples if lows is None else lows, 2.5)
    high = np.percentile(samples if highs is None else highs, 97.5)
    if not 0 < low <= high < np.inf:
        return Estimate(
            model, unit, model, None, "the logs do not show it. Check the order of the motors, and the axes"
        )
    if high - low > 2 * DETERMINED * samples[0]:
        return Estimate(model, unit, model, (low, high), "its interval is too wide. Fly with more and quicker changes")
    return Estimate(float(samples[0]), unit, model, (float(low), float(high)))


def _inertia(data: _Data, torques: Array, axis: int, model: float) -> Estimate:
    """Noise in the gyro lowers one regression's slope, and errors in the torque raise the other's. It lies between."""
    torque = torques[..., axis]
    turning = data.turning[..., axis]
    both, torque_squared, turning_squared = (
        data.counts @ (one * other).sum(1) for one, other in ((torque, turning), (torque, torque), (turning, turning))
    )
    with np.errstate(all="ignore"):
        middle = np.sqrt(torque_squared / turning_squared)
        found = _estimate(middle, "kg m^2", model, both / turning_squared, torque_squared / both)
    if not 1 / IMPLAUSIBLE < found.value / model < IMPLAUSIBLE:
        return replace(found, value=model, doubt="it is far from the model's. Check the gyro's unit")
    return found


def _modelled_speeds(flights: list[Flight], robot: Robot) -> list[Array]:
    """With the lags of the robot's file, which may differ between rising and falling."""
    found = []
    for flight in flights:
        speeds = flight.throttle.copy()
        for step in range(1, len(speeds)):
            speeds[step] = rotor_lagged(np, robot.rotors[0], speeds[step - 1], flight.throttle[step], 1.0, 1.0, DT)
        found.append(speeds)
    return found


def _compared(data: _Data, wrenches: Array, mass: float, *models: tuple[list[Array], Array]) -> dict[str, Comparison]:
    """Each model is the flights' thrusts, and the moments of inertia."""
    lifts = [data.blocks([thrust @ wrenches[0] / mass for thrust in thrusts]) for thrusts, _ in models]
    turns = [data.blocks([_in_band(x @ wrenches[1:].T / moments) for x in thrusts]) for thrusts, moments in models]
    signals: dict[str, Any] = {"lift": ("m/s^2", data.lift, *lifts)}
    for axis, name in enumerate(("roll", "pitch", "yaw")):
        signals[f"{name} acceleration"] = ("rad/s^2", *(values[..., axis] for values in (data.turning, *turns)))
    return {
        name: Comparison(unit, DT, *(joined(values[data.held_out]) for values in rows))
        for name, (unit, *rows) in signals.items()
    }


def _ranges(found: dict[str, Estimate]) -> dict[str, list[float]]:
    """A log shows one multirotor on one day, so no range is as narrow as its interval. One lag hides a slower fall."""
    lag = spread(found["motor_time_constant"], 0.25, 0.5)
    inertia = max((spread(found[name], 0.15, 0.4) for name in ("inertia_xx", "inertia_yy")), key=max)
    return {
        "mass": [0.95, 1.08],
        "inertia": inertia,
        "thrust": spread(found["max_thrust"], 0.1, 0.2),
        "rotor_rise": lag,
        "rotor_fall": [lag[0], round(2 * lag[1], 2)],
        "rotor_torque": spread(found["torque_per_thrust"], 0.2, 0.4),
        "rotor_arm": [0.95, 1.05],
    }

"""The trials and limits for `fly`."""

import math
from functools import partial

import numpy as np
import torch

from robo_rl.config import Randomization
from robo_rl.errors import InputError
from robo_rl.quaternions import from_rotation_vector, product
from robo_rl.robots.description import Array
from robo_rl.scenes.scene import Scene
from robo_rl.simulation.runner import Simulation
from robo_rl.tasks.flight.operator import LAP_SECONDS, FlyOperator, figure_eight
from robo_rl.trials.metric import Metric
from robo_rl.trials.recording import Recording, Scenario, Tick, described, ticker
from robo_rl.trials.signals import OF_BASE, Signal, length
from robo_rl.trials.trials import Findings, Progress, Trials

THROW_SECONDS = 5
TRIM_SECONDS = 8
SCENARIOS = {
    "throws": "The robot is thrown near its goal: up to 0.5 m off, moving, spinning, and tilted by up to 90 degrees. "
    f"It has {THROW_SECONDS} s to recover.",
    "figure_eight": f"From a hover, the goal flies two laps of a figure eight, 2 m by 1 m, in {LAP_SECONDS} s each.",
    "off_trim": f"The robot hovers for {TRIM_SECONDS} s while it is unlike its model: 8% heavier, with uneven rotors, "
    "a sagging battery, wind, delay and noisy sensors.",
}
LOST, ARRIVED, ON_COURSE = 2.0, 0.2, 0.5  # m from the setpoint
POINT = np.array([0.0, 0.0, 3.0])  # high enough that a lost robot counts as lost before the floor stops it
OFF_TRIM = Randomization(
    mass=(1.08, 1.08),
    rotor_thrust=(0.96, 1.04),
    battery_sag=(0.05, 0.05),
    wind=(-1.0, 1.0),
    action_delay=(0.005, 0.005),
    sensor_delay=(0.01, 0.01),
    position_noise=(-0.005, 0.005),
    velocity_noise=(-0.03, 0.03),
    tilt_bias=(-0.02, 0.02),
    gyro_noise=(-0.1, 0.1),
)


class FlyTrials(Trials):
    needs_free_base = True
    runs_on_chip = True
    usual_count = 500

    @property
    def scenarios(self) -> list[str]:
        return [*SCENARIOS]

    @property
    def signals(self) -> dict[str, Signal]:
        thrust = Signal("N", lambda scenario: scenario.run["control"].max(2))
        return {"distance": Signal("m", lambda scenario: _distance(scenario.run)), "thrust": thrust} | OF_BASE

    def scene(self) -> Scene:
        if not self.robot.rotors or not {*"xyz"} <= {field.name for field in self.policy.metadata.command}:
            raise InputError("a fly policy needs rotors, and the command fields x, y and z. Export it again")
        return Scene(self.robot)

    def operator(self) -> FlyOperator:
        return FlyOperator(self.anew(1).make_simulation())

    def perturbed(self, simulation: Simulation, rng: np.random.Generator) -> Scenario:
        """A hover, with a push after a second."""
        simulation.engine.base_pos[:] = torch.tensor(POINT)
        recording = _hold_point(simulation, 1, lambda seconds: None)
        simulation.shove(0.0, rng)
        recording.run(THROW_SECONDS)
        return _arrival(recording)

    def run(self, rng: np.random.Generator, on_progress: Progress) -> Findings:
        tick = ticker(THROW_SECONDS + 2 * LAP_SECONDS + TRIM_SECONDS, on_progress)
        with self.simulation() as simulation:
            throws = _arrival(_throw(simulation, rng, tick))
            second = simulation.ticks(1)
            hover = _distance(throws.run)[-second:].mean(0)
            w, _, _, z = simulation.engine.base_quat.numpy().T  # the commanded yaw is 0
            heading = 2 * np.arctan2(np.abs(z), np.abs(w))
            laps, lap_errors = _figure_eight(simulation, rng, tick)
        with self.simulation(OFF_TRIM) as simulation:
            simulation.engine.base_pos[:] = torch.tensor(POINT)
            off_trim = _arrival(_hold_point(simulation, TRIM_SECONDS, tick))
            offset = length(off_trim.run["base_pos"][-2 * second :].mean(0, dtype=float) - POINT)
        recovered = "of throws: never 2 m away, within 0.2 m after 5 s"
        hovering = "median, in the fifth second after a throw"
        steady = "95th percentile, heavy and uneven, in wind"
        metrics = {
            "recovered": Metric.of(np.mean, {"throws": throws.succeeded}, "min", 0.99, "share", recovered),
            "hover_error": Metric.of(np.median, {"throws": hover}, "max", 0.04, "m", hovering),
            "heading_error": Metric.of(np.median, {"throws": heading}, "max", 0.2, "rad", "median, 5 s after a throw"),
            "figure_eight_rmse": Metric.of(_rms, {"figure_eight": lap_errors}, "max", 0.12, "m", "2 m by 1 m in 5.5 s"),
            "steady_offset": Metric.of(partial(np.quantile, q=0.95), {"off_trim": offset}, "max", 0.02, "m", steady),
        }
        return Findings(metrics, described((throws, laps, off_trim), SCENARIOS))


def _distance(run: dict[str, Array]) -> Array:
    setpoint = np.stack([run[f"command:{axis}"] for axis in "xyz"], 2)
    return np.nan_to_num(length(run["base_pos"] - setpoint), nan=math.inf, posinf=math.inf)


def _arrival(recording: Recording) -> Scenario:
    distance = _distance(recording.arrays())
    succeeded = (distance.max(0) < LOST) & (distance[-1] <= ARRIVED)
    meaning = f"never {LOST:g} m away, and at last within {ARRIVED:g} m"
    return recording.scenario(meaning, succeeded, np.maximum(distance.max(0) / LOST, distance[-1] / ARRIVED))


def _rms(values: Array) -> Array:
    return np.sqrt(np.square(values).mean(0))


def _directions(rng: np.random.Generator, count: int, dimensions: int = 3) -> Array:
    vectors = rng.normal(size=(count, 3)) * (np.arange(3) < dimensions)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _throw(simulation: Simulation, rng: np.random.Generator, tick: Tick) -> Recording:
    """Up to 0.5 m, 1 m/s and 1 rad/s along each axis, and 90 degrees of tilt, at any heading."""
    engine = simulation.engine
    count = simulation.count
    tilt = _directions(rng, count, 2) * rng.uniform(0, math.pi / 2, (count, 1))
    heading = np.array([0, 0, 1]) * rng.uniform(-math.pi, math.pi, (count, 1))
    engine.base_quat[:] = product(from_rotation_vector(torch.tensor(tilt)), from_rotation_vector(torch.tensor(heading)))
    engine.base_pos[:] = torch.tensor(POINT + rng.uniform(-0.5, 0.5, (count, 3)))
    engine.base_lin_vel[:], engine.base_ang_vel[:] = torch.tensor(rng.uniform(-1, 1, (2, count, 3)))
    return _hold_point(simulation, THROW_SECONDS, tick)


def _hold_point(simulation: Simulation, seconds: float, tick: Tick) -> Recording:
    simulation.start()
    simulation.set_command(**dict(zip("xyz", POINT, strict=True)))
    recording = Recording(simulation, [], tick)
    recording.run(seconds)
    return recording


def _figure_eight(simulation: Simulation, rng: np.random.Generator, tick: Tick) -> tuple[Scenario, Array]:
    """Two laps from a hover at the centre, with the setpoint's velocity and acceleration given. Both laps count."""
    simulation.place()
    simulation.engine.base_pos[:] = torch.tensor(POINT)
    simulation.start()
    direction = _directions(rng, simulation.count, 2)
    recording = Recording(simulation, [], tick)
    wanted = []
    for step in range(simulation.ticks(2 * LAP_SECONDS)):
        position, velocity, acceleration = figure_eight(step * simulation.dt, direction)
        simulation.set_setpoint(POINT + position, velocity, acceleration)
        recording.run(simulation.dt)
        wanted.append(POINT + figure_eight((step + 1) * simulation.dt, direction)[0])
    distance = length(recording.arrays()["base_pos"] - wanted)
    laps = recording.scenario(f"never {ON_COURSE:g} m off", distance.max(0) < ON_COURSE, distance.max(0) / ON_COURSE)
    return laps, _rms(distance)

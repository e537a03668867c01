"""The trials and limits for `walk`."""

import itertools
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robo_rl.config import Randomization
from robo_rl.errors import InputError
from robo_rl.policy.runtime import Policy
from robo_rl.robots.analysis.pace import pace
from robo_rl.robots.analysis.soles import is_on_points
from robo_rl.robots.description import GRAVITY, Array, Robot
from robo_rl.scenes.scene import Scene
from robo_rl.simulation.runner import Simulation
from robo_rl.tasks.locomotion.advice import FOR_WALKING
from robo_rl.tasks.locomotion.courses import Course, Crossing, courses_for, trained_ground
from robo_rl.tasks.locomotion.height_map import GENERATED
from robo_rl.tasks.locomotion.operator import WalkOperator
from robo_rl.trials import posture
from robo_rl.trials.metric import Bound, Metric
from robo_rl.trials.recording import OF_LEGS, Recording, Scenario, Tick, described, mean_or_nan, ticker, trial_means
from robo_rl.trials.side_by_side import Job, side_by_side
from robo_rl.trials.signals import OF_BASE, OF_JOINTS, Signal, length
from robo_rl.trials.trials import NOMINAL, Findings, Progress, Trials

Run = dict[str, Array]  # as in a `Scenario`
COURSE_TRIALS = 100  # of 50, a single miss would put the interval under 0.9
FIELDS = ("vx", "vy", "yaw_rate")
COMMAND_SECONDS, STAND_SECONDS = 4, 3  # the first second after each change is for settling
SCENARIOS = {
    "nominal": f"On flat ground, the robot follows two random commands for {COMMAND_SECONDS} s each, and then stands "
    f"for {STAND_SECONDS} s. It is exactly as modelled.",
    "stress": "The same commands, with 15% more mass, 16 ms of delay, noisy sensors, and a shove in each.",
}
ASTRAY = 0.4  # of the top speed: with a larger error in most seconds, a robot is not following its command
RUNNING_ERROR = 0.05  # of a runner's top speed
SHOVE = 0.5  # m/s, times the robot's `pace`
STRESS = Randomization(
    mass=(1.15, 1.15),
    action_delay=(0.016, 0.016),
    joint_pos_noise=(-0.01, 0.01),
    joint_vel_noise=(-1.5, 1.5),
    gyro_noise=(-0.2, 0.2),
    tilt_noise=(-0.05, 0.05),
)


class WalkTrials(Trials):
    """On flat ground, and then over courses of the kind of terrain that the policy trained on."""

    takes = ("terrain", "step_height", "max_slope", "map_cell", "map_height")
    needs_free_base = True
    usual_count = 50
    known_causes = FOR_WALKING

    @cached_property
    def _course_rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, 1])

    @cached_property
    def courses(self) -> list[Course]:
        return courses_for(self.policy, self.robot, self.options.given, self._course_rng)

    @property
    def beyond_practice(self) -> tuple[str, ...]:
        """A runner's feet skid further on the native engine's ground than on another's."""
        return ("foot_slip",) * bool(self.policy.metadata.training.braking_time)

    @property
    def scenarios(self) -> list[str]:
        return [*SCENARIOS, *(course.name for course in self.courses)]

    @property
    def signals(self) -> dict[str, Signal]:
        def error(scenario: Scenario) -> Array:
            return _twist(scenario.run) - scenario.command(*FIELDS)

        own = {
            "speed_error": Signal("m/s", lambda scenario: length(error(scenario)[..., :2])),
            "turn_error": Signal("rad/s", lambda scenario: np.abs(error(scenario)[..., 2])),
            "command_speed": Signal("m/s", lambda scenario: length(scenario.command("vx", "vy"))),
            "foot_force": Signal("N", lambda scenario: scenario.run["foot_force"].max(2)),
        }
        return OF_BASE | own | OF_JOINTS

    def scene(self) -> Scene:
        return Scene(self.robot)

    def run(self, rng: np.random.Generator, on_progress: Progress) -> Findings:
        """Each trial follows two commands in turn, and is then told to stand."""

        def progress(stage: int) -> Progress:
            return lambda share: on_progress((stage + min(share, 1.0)) / (1 + len(self.courses)))

        tick = ticker(2 * (2 * COMMAND_SECONDS + STAND_SECONDS) * _beat(self.policy, self.robot), progress(0))
        commands = _commands(self.policy, self.count, rng)
        jobs = [
            Job(NOMINAL, lambda simulation, tick: run_trials(simulation, commands, tick)),
            Job(STRESS, lambda simulation, tick: run_trials(simulation, commands, tick, shoves=rng)),
        ]
        nominal, stressed = side_by_side(self, jobs, tick)
        with np.errstate(all="ignore"):  # a diverged trial is NaN
            metrics = _metrics(self.policy, commands, nominal, stressed.run)
        scenarios = described((nominal, stressed), SCENARIOS)
        crossings = self.anew(self.asked or max(COURSE_TRIALS, self.fewest))
        for stage, course in enumerate(self.courses, 1):
            with np.errstate(all="ignore"), closing(crossings._on(course)) as simulation:
                found = Crossing(simulation, course).run(self._course_rng, progress(stage))
            metrics[f"{course.name}_crossed"], scenarios[course.name] = found
        return Findings(metrics, scenarios)

    def _on(self, course: Course | None) -> Simulation:
        return self.simulation_of(Scene(self.robot, terrain=course.terrain if course else None), NOMINAL)

    def notes(self) -> list[str]:
        trained = trained_ground(self.policy)["terrain"]
        if self.options.terrain is not None or trained in ("flat", *GENERATED):
            return []
        return [f"the policy trained on the height map {trained}. To check it there, give that file as --terrain"]

    def perturbed(self, simulation: Simulation, rng: np.random.Generator) -> Scenario:
        """One command, and then standing. Each has a push."""
        simulation.start()
        return run_trials(simulation, _commands(self.policy, simulation.count, rng)[1:], shoves=rng)

    def operator(self) -> WalkOperator:
        course = next(iter(self.courses), None)
        return WalkOperator(self.anew(1)._on(course), course)


def _metrics(policy: Policy, commands: Array, nominal: Scenario, stressed: Run) -> dict[str, Metric]:
    robot, run = nominal.robot, nominal.run
    count = len(nominal.succeeded)
    second = len(run["control"]) // (2 * COMMAND_SECONDS + STAND_SECONDS)
    twist = _twist(run)
    settled = _settled(commands)
    error = _errors(run, commands, second)
    height = robot.stand_height
    standing = slice((2 * COMMAND_SECONDS + 1) * second, None)
    walking = (settled[:, None] * second + np.arange(second)).ravel()
    # The lowest of the feet's peaks in each second: a gait that drags any foot scores low.
    peaks = run["foot_pos"][walking, ..., 2].reshape(len(settled), second, count, -1).max(1).min(2)
    asked = np.abs(commands[settled // COMMAND_SECONDS])
    rolls = bool(policy.metadata.speed_joints)
    moving = asked[..., rolls:].sum(2) > 0.2 * min(1.0, 2 * asked[..., 0].max())  # so that it must step
    loaded = run["foot_force"][walking] > 0.1 * robot.mass * GRAVITY / len(robot.feet)
    slip = np.linalg.norm(run["foot_vel"][walking, ..., :2], axis=3)
    stirring = np.linalg.norm(run["foot_vel"][standing], axis=3).max(2)

    top = np.abs(commands).max((0, 1)).round(2)
    biped = len(robot.feet) == 2
    fell, fell_stressed = (_fallen(each, robot).any(0) for each in (run, stressed))
    fall = "fell, or touched the ground with the trunk"
    scale = pace(robot)

    def speed(limit: float) -> float:
        return round(limit * scale, 3)

    def rate(limit: float) -> float:
        return round(limit / scale, 3)

    stress = f"15% more mass, 16 ms delay, noise, {speed(SHOVE):g} m/s shoves"
    most_error = speed(0.08 if biped else float(np.clip(0.07 * top[0] / scale, 0.07, 0.1)))
    if policy.metadata.training.braking_time:
        most_error = max(most_error, round(RUNNING_ERROR * top[0], 3))
    speeds = f"of the 1 s mean, up to {top[0]:g} forward and {top[1]:g} sideways"
    turns = f"of the 1 s mean, up to {top[2]:g}"
    at_rest = "of the base, on a zero command"
    metrics = {
        "falls": Metric.of(np.sum, {"nominal": fell}, "max", 0, "trials", fall),
        "speed_error": _mean(length(error[..., :2]), "max", most_error, "m/s", speeds),
        "turn_error": _mean(np.abs(error[..., 2]), "max", rate(0.1 if biped else 0.08), "rad/s", turns),
        "foot_lift": _mean(peaks, "min", round(0.12 * height, 3), "m", "peak of the lowest foot", moving),
        "foot_slip": _mean(slip, "max", speed(0.1), "m/s", "of feet that carry weight", loaded),
        "standing_speed": _mean(length(twist[standing, :, :2]), "max", speed(0.02), "m/s", at_rest),
        "standing_foot_speed": _mean(stirring, "max", speed(0.03), "m/s", "of the busiest foot, on a zero command"),
        "standing_shake": _mean(length(run["base_ang_vel"][standing]), "max", rate(0.1), "rad/s", at_rest),
        "stress_falls": Metric.of(np.sum, {"stress": fell_stressed}, "max", 0, "trials", stress),
    }
    if rolls:
        highest = run["foot_pos"][walking, ..., 2].reshape(len(settled), second, count, -1).max((1, 3))
        driving = biped | ~asked[..., 1:].any(2)
        meaning = "peak of the highest wheel, where no step is needed"
        metrics["wheel_lift"] = _mean(highest, "max", round(0.02 * height, 3), "m", meaning, driving)
    if rolls and biped:
        del metrics["foot_lift"]
    if is_on_points(robot):
        drift = length(twist[standing, :, :2].reshape(-1, second, count, 2).mean(1))
        metrics["standing_drift"] = _mean(drift, "max", most_error, "m/s", "of the 1 s mean, stepping on the spot")
        del metrics["standing_speed"], metrics["standing_foot_speed"], metrics["standing_shake"]
    if crouch := policy.metadata.crouch:
        off = np.abs(run["base_pos"][walking, :, 2] - height - run["command:height"][walking])
        metrics["height_error"] = _mean(off, "max", 0.015, "m", f"of the base, down to {crouch:g} lower")
    if "self_contacts" in run:
        metrics["self_contacts"] = posture.self_contacts(robot, run)
    if biped:
        metrics["torso_tilt"] = posture.torso_tilt(robot, run)
    if biped and not rolls:
        heights = run["foot_pos"][walking, ..., 2].reshape(len(commands), -1, count, 2).swapaxes(0, 1)
        metrics["alternation"] = posture.alternation(robot, heights, np.abs(commands).sum(2) > 0.2)
    return metrics


def _beat(policy: Policy, robot: Robot) -> float:
    """The trials' second, in s. That of a large robot is longer, as its strides are; and a runner must first brake."""
    return max(pace(robot), 1.0) + policy.metadata.training.braking_time


def _mean(values: Array, bound: Bound, limit: float, unit: str, meaning: str, counted: Any = True) -> Metric:
    """Over the nominal trials, which are the second axis."""
    counted = np.broadcast_to(counted, values.shape)
    by_trial = {"nominal": trial_means(values, counted, limit)}
    return Metric(mean_or_nan(values[counted]), bound, limit, unit, meaning, by_trial)


def _commands(policy: Policy, count: int, rng: np.random.Generator) -> Array:
    """(turn, trial, field): uniform over the policy's whole range, and its eight corners."""
    bounds = {field.name: (field.min, field.max) for field in policy.metadata.command}
    ranges = np.array([bounds.get(name, (None, None)) for name in FIELDS], float)
    if not np.isfinite(ranges).all():
        raise InputError(f"a walk policy needs the command fields {', '.join(FIELDS)}, with bounds. Export it again")
    commands = ranges[:, 0] + rng.random((2, count, 3)) * (ranges[:, 1] - ranges[:, 0])
    commands[0, :8] = list(itertools.product(*ranges))[:count]
    if policy.metadata.speed_joints:  # wheels are for driving straight on
        commands[1, 1::2, 1:] = 0
    return commands


def run_trials(
    simulation: Simulation, commands: Array, tick: Tick = lambda _: None, shoves: np.random.Generator | None = None
) -> Scenario:
    recording = Recording(simulation, OF_LEGS, tick)
    turns = [*((command, COMMAND_SECONDS) for command in commands), (commands[0] * 0, STAND_SECONDS)]
    for turn, (command, seconds) in enumerate(turns):
        crouches = (np.arange(simulation.count) + turn) % 3 / 2  # each trial stands tall, half down and right down
        simulation.set_command(**dict(zip(FIELDS, command.T, strict=True)))
        simulation.set_command(height=-simulation.policy.metadata.crouch * crouches)
        for second in range(seconds):
            if shoves and second == seconds // 2:
                simulation.shove(SHOVE * pace(simulation.robot), shoves)
            recording.run(_beat(simulation.policy, simulation.robot))
    run = recording.arrays()
    errors = _errors(run, commands, simulation.ticks(_beat(simulation.policy, simulation.robot)))
    top = next(max(abs(f.min or 0), abs(f.max or 0)) for f in simulation.policy.metadata.command if f.name == "vx")
    allowed = max(ASTRAY * top, min(0.15 * pace(simulation.robot), 0.6 * top))
    fallen = _fallen(run, simulation.robot)
    follows = np.median(length(errors[..., :2]), 0) <= allowed
    meaning = f"no fall, and within {allowed:.2g} m/s of the command in most seconds"
    return recording.scenario(meaning, ~fallen.any(0) & follows, fallen.sum(0) - run["body_up"][..., 2].min(0))


def _twist(run: Run) -> Array:
    return np.concatenate([run["body_lin_vel"][..., :2], run["base_ang_vel"][..., 2:]], 2)


def _settled(commands: Array) -> NDArray[np.intp]:
    return np.flatnonzero(np.arange(len(commands) * COMMAND_SECONDS) % COMMAND_SECONDS)


def _errors(run: Run, commands: Array, second: int) -> Array:
    """(second, trial, field), of the mean over each settled second."""
    twist = _twist(run)
    settled = _settled(commands)
    return twist.reshape(-1, second, *twist.shape[1:]).mean(1)[settled] - commands[settled // COMMAND_SECONDS]


def _fallen(run: Run, robot: Robot) -> NDArray[np.bool_]:
    upright = (run["body_up"][..., 2] > 0.5) & (run["base_pos"][..., 2] > 0.5 * robot.stand_height)
    return ~upright | run["link_force"][..., robot.trunk].any(2)

"""The trials and limits for `rise`."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from robo_rl.config import Randomization
from robo_rl.errors import InputError
from robo_rl.robots.analysis.pace import pace
from robo_rl.robots.description import GRAVITY, Array, Robot
from robo_rl.scenes.scene import Scene
from robo_rl.simulation.runner import Script, Simulation
from robo_rl.tasks.locomotion.trials import STRESS
from robo_rl.tasks.skills.advice import FOR_RISING
from robo_rl.tasks.skills.falls import drop
from robo_rl.tasks.skills.fit import require_body
from robo_rl.trials.metric import Metric
from robo_rl.trials.operator import Operator
from robo_rl.trials.recording import OF_LEGS, Recording, Scenario, Tick, described, mean_or_nan, ticker
from robo_rl.trials.side_by_side import Job, side_by_side
from robo_rl.trials.signals import length
from robo_rl.trials.stress import PEAK, counted
from robo_rl.trials.trials import NOMINAL, Findings, Progress, Trials

SCENARIOS = {
    "nominal": "The robot is dropped, turned any way and with its joints anywhere, and lies limp until it is still. "
    "Then the policy starts. The robot is exactly as modelled.",
    "stress": "The same, with 15% more mass, 16 ms of delay, and noisy sensors.",
}
AFTER_SECONDS = 1.0  # for which it must go on standing
MOST_TILT, LEAST_HEIGHT, MOST_BEND = 0.2, 0.9, 0.4  # rad; of the standing height; rad from the default pose


class Drops(Script):
    def __init__(self, rng: np.random.Generator, simulation: Simulation) -> None:
        super().__init__(simulation)
        self.rng = rng

    def place(self) -> None:
        drop(self.engine, self.rng)


class RiseTrials(Trials):
    needs_free_base = True
    known_causes = FOR_RISING

    def __post_init__(self) -> None:
        super().__post_init__()
        require_body(self.robot)

    @property
    def seconds(self) -> float:
        if not (skill := self.policy.metadata.skill) or not skill.seconds:
            raise InputError("a rise policy must say in its 'skill' how many seconds it takes. Export it again")
        return skill.seconds[0]

    @property
    def scenarios(self) -> list[str]:
        return [*SCENARIOS]

    def make_simulation(self, conditions: Randomization = NOMINAL) -> Simulation:
        rng = np.random.default_rng([self.seed, conditions == NOMINAL])
        return self.simulation_of(Scene(self.robot), conditions, partial(Drops, rng))

    def operator(self) -> "RiseOperator":
        return RiseOperator(self.anew(1).make_simulation(), self.seconds + AFTER_SECONDS)

    def run(self, rng: np.random.Generator, on_progress: Progress) -> Findings:
        tick = ticker(2 * (self.seconds + AFTER_SECONDS), on_progress)
        nominal, stressed = side_by_side(self, [Job(NOMINAL, self._rise), Job(STRESS, self._rise)], tick)
        with np.errstate(all="ignore"):  # a diverged trial is NaN
            return Findings(self._metrics(nominal), described((nominal, stressed), SCENARIOS))

    def perturbed(self, simulation: Simulation, rng: np.random.Generator) -> Scenario:
        simulation.start()
        return self._rise(simulation, lambda seconds: None)

    def _rise(self, simulation: Simulation, tick: Tick) -> Scenario:
        recording = Recording(simulation, OF_LEGS, tick)
        recording.run(self.seconds + AFTER_SECONDS)
        taken = _rise_times(self.robot, recording.arrays(), simulation.dt)
        meaning = f"within {self.seconds:g} s it stands upright in its default pose, on its feet alone, and stays so"
        return recording.scenario(meaning, taken <= self.seconds, taken)

    def _metrics(self, nominal: Scenario) -> dict[str, Metric]:
        robot, time = self.robot, pace(self.robot)
        run = {name: values[:, counted(nominal)] for name, values in nominal.run.items()}
        at_end = slice(-round(AFTER_SECONDS / nominal.dt), None)
        spin = np.percentile(length(run["base_ang_vel"]), PEAK)
        knock = np.percentile(run["link_force"].max(2), PEAK) / (robot.mass * GRAVITY)
        sway = mean_or_nan(length(run["base_lin_vel"][at_end]))
        taken = float(np.median(nominal.badness))
        return {
            "rise_time": Metric(taken, "max", self.seconds, "s", "median", {"nominal": nominal.badness}),
            "base_spin": Metric(float(spin), "max", round(2 * np.pi / time, 1), "rad/s", "peak"),
            "body_force": Metric(float(knock), "max", 3, "body weights", "peak, on a link that is no foot"),
            "standing_speed": Metric(sway, "max", round(0.02 * time, 3), "m/s", "of the base, at the end"),
        }


def is_standing(robot: Robot, run: dict[str, Array]) -> NDArray[np.bool_]:
    """(step, trial)."""
    is_upright = run["body_up"][..., 2] > np.cos(MOST_TILT)
    is_tall = run["base_pos"][..., 2] > LEAST_HEIGHT * robot.stand_height
    in_pose = np.abs(run["joint_pos"] - robot.default_pos)[..., robot.driven].max(2) < MOST_BEND
    return np.asarray(is_upright & is_tall & in_pose & ~run["link_force"].any(2))


def _rise_times(robot: Robot, run: dict[str, Array], dt: float) -> Array:
    """Of each trial: from when it stands to the end."""
    stays = np.logical_and.accumulate(is_standing(robot, run)[::-1])
    return np.asarray((~stays).sum(0) * dt)


class RiseOperator(Operator):
    """It is dropped again whenever its time is up."""

    def __init__(self, simulation: Simulation, seconds: float) -> None:
        self.tour_seconds = seconds
        super().__init__(simulation)

    def reset(self) -> None:
        super().reset()
        self.began = self.time

    def carry_on(self) -> None:
        if self.time - self.began > self.tour_seconds:
            self.reset()

    def follow_tour(self) -> None:
        self.carry_on()

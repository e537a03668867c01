"""Between the rounds of a training: is the policy good yet?"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robo_rl.policy.runtime import Policy
from robo_rl.simulation.loading import inner_for, robot_for
from robo_rl.tasks.task import Task
from robo_rl.trials.metric import Metric
from robo_rl.trials.stress import hardware_stress

FIRST_SEED = 2**31  # far from those that a user would give `check`
MARGIN = 0.92  # of a limit, as another engine finds other figures
OF_THE_ENGINE = ("foot_force",)  # its peaks tell more of the native engine's ground than of the policy
USABLE, SUCCESS = 0.5, 0.96  # shares of the trials. `check` needs the second, to be sure of 0.9


class Quality(NamedTuple):
    """By the task's own trials, in the engine that trains it."""

    iteration: int  # of the policy
    misses: dict[str, Metric]
    strain: float  # the largest share that it takes of an upper limit
    is_usable: bool
    advice: str | None
    excused: Collection[str] = ()  # the trials' `beyond_practice`

    @property
    def is_good(self) -> bool:
        return self.misses.keys() <= {*self.excused} and self.strain <= MARGIN

    @property
    def rank(self) -> tuple[bool, bool, int, float, float]:
        """Higher is better."""
        mishaps = sum(metric.value for metric in self.misses.values() if metric.unit == "trials")
        return self.is_usable, self.is_good, -len(self.misses), -mishaps, -self.strain

    def shortfall(self) -> str | None:
        if not self.misses:
            return None
        missed = ", ".join(f"{name} ({m.value:.3g} against {m.limit:g} {m.unit})" for name, m in self.misses.items())
        return f"in the engine that trained it, the policy misses {missed}. {self.advice}"


def quality_of(policy: Policy, task: Task) -> Quality:
    inner = inner_for(policy, getattr(task.config, "inner", None))
    robot = robot_for(policy, None, inner=inner)
    seed = FIRST_SEED + task.config.seed % FIRST_SEED
    trials = task.trials(type(task), policy, robot, task.engine.name, seed, inner)
    # Soles need firm ground, so a biped's range begins at the native engine's own. That edge would misjudge it.
    softest, firmest = task.config.randomize.contact_stiffness
    firmness = (softest + firmest) / 2 if softest >= 1 and task.engine.name == "native" else 1.0
    trials = replace(trials, asked=trials.count_between_rounds, firmness=firmness)
    with np.errstate(all="ignore"):  # a diverged trial is NaN
        metrics, scenarios = trials.run(np.random.default_rng(seed), lambda share: None)
        first = next(iter(scenarios.values()))
        metrics |= hardware_stress(first) if policy.drives_motors else {}
    metrics = {name: metric for name, metric in metrics.items() if name not in OF_THE_ENGINE}
    for name, scenario in scenarios.items():
        metrics[f"{name}_success"] = Metric(scenario.rate.value, "min", SUCCESS, "of the trials", scenario.rate.meaning)
    misses = {name: metric for name, metric in metrics.items() if not metric.passed}
    practised = [metric for name, metric in metrics.items() if name not in trials.beyond_practice]
    shares = [metric.value / metric.limit for metric in practised if metric.bound == "max" and metric.limit > 0]
    return Quality(
        iteration=policy.metadata.training.iterations or 0,
        misses=misses,
        strain=float(np.nan_to_num(shares, nan=np.inf).max(initial=0)),
        is_usable=bool(first.succeeded.mean() >= USABLE),
        advice=trials.advice(misses) if misses else None,
        excused=trials.beyond_practice,
    )

"""One number for a run, from a check of its policy file or from its training."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from robo_rl.errors import InputError, unknown
from robo_rl.evaluation.check import check
from robo_rl.evaluation.report import Report
from robo_rl.learn.run_folder import RunFolder

HEADROOM = (-1.0, 0.5)  # so that one missed limit outweighs one that is met with ease
LAST_SHARE = 0.1  # of the iterations, over which the reward is averaged


class Score(NamedTuple):
    value: float  # NaN is the worst
    higher_is_better: bool
    passed: bool | None  # its check, if there was one

    @property
    def merit(self) -> float:
        """Higher is better."""
        return -math.inf if math.isnan(self.value) else self.value if self.higher_is_better else -self.value


def headroom(report: Report) -> float:
    """The mean over the limits of how far each is kept, as a share of the limit. A limit of zero counts in trials."""
    shares = [
        (m.limit - m.value if m.bound == "max" else m.value - m.limit) / (abs(m.limit) or 10)
        for m in report.metrics.values()
    ]
    missed = [not metric.passed for metric in report.metrics.values()]
    return float((np.nan_to_num(shares, nan=-1).clip(*HEADROOM) - np.multiply(missed, 0.5)).mean())


def score_of(run: Path | str, metric: str, trial_settings: Mapping[str, Any]) -> Score:
    """`metric` is `score`, `reward`, or one of the check's."""
    if metric == "reward":
        if not (folder := Path(run).parent if Path(run).name == "policy.onnx" else Path(run)).is_dir():
            raise InputError(f"{run} is a policy alone, and the reward is in a run's folder. Give another --metric")
        if not (history := RunFolder(folder).load().history):
            raise InputError(f"{run} has not trained. Leave it out")
        last = history[-math.ceil(LAST_SHARE * len(history)) :]
        return Score(float(np.mean([row["reward"] for row in last])), True, None)
    report = check(run, **trial_settings)
    if metric == "score":
        return Score(headroom(report), True, report.passed)
    if metric not in (metrics := report.metrics | report.stress):
        raise unknown("metric", metric, ["score", "reward", *metrics])
    return Score(metrics[metric].value, metrics[metric].bound == "min", report.passed)

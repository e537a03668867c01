"""A report's plots, as SVG. Each is small and on its own, so that its text is as large on a phone as on a desktop."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from robo_rl.evaluation.report import Margin
from robo_rl.robots.description import Array
from robo_rl.trials.confidence import Rate
from robo_rl.trials.drawing import FAR
from robo_rl.trials.metric import Metric

GOOD = "#1a7f45"
BAD = "#c62828"
NEUTRAL = "#3566a8"
LIMIT: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
WIDTH = 3.3  # inches. At 300 px, text of 10 points has 12.6 px


def _axes(title: str, xlabel: str, height: float = 2.1) -> Any:
    axes = Figure(figsize=(WIDTH, height), layout="constrained").add_subplot()
    axes.set_title(title if len(title) < 36 else f"{title[:32]}...", fontsize=10, parse_math=False)
    axes.set_xlabel(xlabel)
    axes.locator_params(nbins=5)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Any) -> str:
    text = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "robo-rl"}):
        axes.figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def rates(by_scenario: Mapping[str, Rate], threshold: float) -> str:
    axes = _axes("", "success rate", 0.7 + 0.3 * len(by_scenario))
    for row, rate in enumerate(by_scenario.values()):
        colour = GOOD if rate.low >= threshold else BAD
        axes.plot([rate.low, rate.high], [row, row], color=colour, linewidth=3)
        axes.plot(rate.value, row, "o", color=colour, clip_on=False)
    axes.axvline(threshold, **LIMIT)
    axes.set_yticks(range(len(by_scenario)), [*by_scenario])
    axes.set_ylim(len(by_scenario) - 0.5, -0.5)
    axes.set_xlim(max(min(threshold, *(rate.low for rate in by_scenario.values())) - 0.1, 0), 1)
    return _svg(axes)


def margin(name: str, found: Margin, threshold: float) -> str:
    axes = _axes(name, found.unit)
    levels = [level for level, _ in found.curve]
    low, value, high = np.array([(rate.low, rate.value, rate.high) for _, rate in found.curve]).T
    if found.trained is not None:
        axes.axvspan(levels[0], found.trained, color=GOOD, alpha=0.12, linewidth=0)
    axes.fill_between(levels, low, high, color=NEUTRAL, alpha=0.15, linewidth=0)
    axes.plot(levels, value, "o-", color=NEUTRAL, markersize=4)
    axes.axhline(threshold, **LIMIT)
    axes.set(ylabel="success rate", ylim=(-0.03, 1.05))
    axes.xaxis.set_inverted(levels[-1] < levels[0])
    return _svg(axes)


def signal(label: str, rows: Array, dt: float) -> str:
    """`rows` are one trial's, and the two edges of the others' band."""
    axes = _axes(label, "seconds")
    own, low, high = rows
    time = np.arange(len(own)) * dt
    axes.fill_between(time, low, high, color=NEUTRAL, alpha=0.2, linewidth=0)
    axes.plot(time, own, color=BAD, linewidth=1)
    return _svg(axes)


def among_trials(name: str, metric: Metric, values: Array, trial: int) -> str:
    axes = _axes(f"{name}, {metric.unit}", "trial")
    values = values.clip(-FAR, FAR)
    axes.plot(np.arange(len(values)) + 1, values, ".", color=NEUTRAL, markersize=3)
    axes.plot(trial + 1, values[trial], "o", color=BAD)
    axes.axhline(metric.limit, **LIMIT)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _svg(axes)

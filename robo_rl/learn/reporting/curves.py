"""A run's learning curves as a picture."""

from collections.abc import Sequence
from pathlib import Path

from robo_rl.files import replacing
from robo_rl.learn.run_folder import Metrics

TOTALS = {"reward": "reward per step", "failures_per_minute": "failures per robot-minute"}


def draw_learning_curve(history: Sequence[Metrics], title: str, path: Path) -> None:
    from matplotlib import colormaps  # late: it is slow to import, and the policy is written first
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4))
    figure.suptitle(" ".join(title.split()), parse_math=False)
    # Fixed margins, as a layout engine would draw everything twice.
    *totals, terms = figure.subplots(1, 3, gridspec_kw={"left": 0.05, "right": 0.85, "bottom": 0.13, "top": 0.85})
    steps = [row["steps"] / 1e6 for row in history]
    for axes, name in zip(totals, TOTALS, strict=True):
        axes.plot(steps, [row[name] for row in history])
    names = [name for name in history[0] if name.startswith("rewards/")]
    names.sort(key=lambda name: -history[-1][name])  # the legend is in the order in which the lines end
    terms.set_prop_cycle(color=[*colormaps["tab10"](range(10))] * 3, linestyle=["-"] * 10 + ["--"] * 10 + [":"] * 10)
    lines = [terms.plot(steps, [row[name] for row in history])[0] for name in names]
    labels = [name.removeprefix("rewards/") for name in names]
    figure.legend(lines, labels, loc="center right", frameon=False, fontsize="x-small", labelspacing=0.15)
    for axes, heading in zip(figure.axes, [*TOTALS.values(), "reward terms"], strict=True):
        axes.set_title(heading, y=1)  # with a given height it measures nothing
        axes.set_xlabel("million control steps")
        axes.grid(alpha=0.25)
    with replacing(path) as partial:
        figure.savefig(partial, format="png", pil_kwargs={"compress_level": 1})

"""Measured and predicted signals, on the blocks that a fit did not see."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from robo_rl.files import replacing
from robo_rl.identification.estimates import Fit

SHOWN = 5.0  # s
STYLES: dict[str, dict] = {
    "measured": {"label": "measured", "color": "0.6", "lw": 2.5},
    "before": {"label": "the robot's file", "color": "tab:orange", "lw": 1.0},
    "after": {"label": "the fit", "color": "tab:blue", "lw": 1.0},
}


def draw_fit(fit: Fit, title: str, path: Path) -> None:
    columns = 1 if len(fit.held_out) <= 6 else 3
    rows = max(-(-len(fit.held_out) // columns), 1)
    figure = Figure(figsize=(14, 0.9 + 2.1 * rows), dpi=80, layout="constrained")
    figure.suptitle(title, parse_math=False)
    for index, (name, comparison) in enumerate(fit.held_out.items(), 1):
        axes = figure.add_subplot(rows, columns, index)
        errors = comparison.errors()
        count = round(SHOWN / comparison.dt)
        # The liveliest part, as it shows the most.
        energy = np.nancumsum(np.square(comparison.measured - comparison.before))
        start = int((energy[count:] - energy[:-count]).argmax()) if len(energy) > count else 0
        for key, style in STYLES.items():
            values = getattr(comparison, key)[start : start + count]
            axes.plot(np.arange(len(values)) * comparison.dt, values, **style)
        heading = f"{name}, {comparison.unit}: error {errors['before']:.3g}, now {errors['after']:.3g}"
        axes.set_title(heading, parse_math=False, fontsize=10)
        axes.grid(alpha=0.3)
        if index == 1:
            axes.legend(fontsize=8, ncols=3)
    figure.supxlabel("seconds of held-out blocks, end to end")
    with replacing(path) as partial:
        figure.savefig(partial)

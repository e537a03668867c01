"""What a motion holds, and where it asks too much of a robot."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from robo_rl.errors import InputError
from robo_rl.files import OutputKind, PathLike, claim_output, replacing
from robo_rl.motions.clip import Clip
from robo_rl.motions.faults import Demand, demands_of, summary_of
from robo_rl.motions.footing import soles_of, undersides
from robo_rl.motions.load import MotionSettings, load_clip
from robo_rl.robots.description import Robot
from robo_rl.viewer.film_strip import film_strip

PICTURE = OutputKind("picture of a motion")
TITLES = {
    "position": "position, from one limit (-1) to the other (1)",
    "speed": "speed, as a share of the limit",
    "torque": "torque by inverse dynamics, as a share of the limit",
    "slide": "feet that slide on the floor, m/s",
    "overlap": "links in each other, m",
    "floor": "links in the floor, m",
}
NAMED = 4  # curves in each panel


def inspect_motion(
    source: PathLike, robot: Robot, settings: MotionSettings, folder: Path | None, overwrite: bool
) -> dict[str, Any]:
    names = [f"{Path(source).stem}-{kind}.png" for kind in ("plot", "strip")]
    paths = [claim_output(folder / name, PICTURE, overwrite=overwrite) for name in names] if folder else []
    clip = load_clip(source, robot, settings)
    demands = demands_of(clip, robot)
    found = summary_of(clip, robot, demands) | {"written": [*map(str, paths)]}
    if not paths:
        return found
    with replacing(paths[0]) as partial:
        _plot(clip, robot, demands).savefig(partial, metadata={"Comment": PICTURE.mark})
    try:
        strip = film_strip(robot, clip)
    except InputError as error:
        return found | {"notes": [*found["notes"], f"no film strip was drawn: {error}"], "written": [str(paths[0])]}
    with replacing(paths[1]) as partial:
        strip.save(partial, **PICTURE.pillow_options())
    return found


def _plot(clip: Clip, robot: Robot, demands: Sequence[Demand]) -> Figure:
    figure = Figure(figsize=(14, 13), dpi=80, layout="constrained")
    figure.suptitle(f"{clip.name} on {robot.name}"[:170], parse_math=False)
    top, *panels = figure.subplots(1 + len(demands), sharex=True)
    time = np.arange(len(clip.qpos)) / clip.fps
    heights = np.stack([undersides(robot, clip.qpos, sole)[..., 2].min(1) for sole in soles_of(robot)], 1)
    _panel(top, "height of the feet, m", time, heights, [foot.name for foot in robot.feet])
    for axes, demand in zip(panels, demands, strict=True):
        values, limits = demand.values, [demand.high]
        if demand.kind == "position":
            values, limits = (2 * values - demand.high - demand.low) / (demand.high - demand.low), [-1, 1]
        elif np.ndim(demand.high):
            values, limits = values / np.where(values > 0, demand.high, np.negative(demand.low)).clip(1e-9), [-1, 1]
        _panel(axes, TITLES[demand.kind], time, values, demand.parts)
        axes.hlines(limits, 0, time[-1], "red", "dashed", linewidth=1)
        axes.axhline(0, color="0.5", linewidth=0.5)
        shade = {"color": "red", "alpha": 0.15, "transform": axes.get_xaxis_transform()}
        axes.fill_between(time, 0, 1, where=(demand.excess > 0).any(1), **shade)
    figure.supxlabel("seconds")
    return figure


def _panel(axes: Any, title: str, time: Any, values: Any, names: Sequence[str]) -> None:
    """The curves that go furthest have colours and names."""
    order = np.argsort(-np.abs(values).max(0))
    for part in order[NAMED:]:
        axes.plot(time, values[:, part], color="0.8", linewidth=0.7)
    for part in (named := [part for part in order[:NAMED] if values[:, part].any()]):
        axes.plot(time, values[:, part], label=" " + names[part][:60].replace("$", r"\$"), linewidth=1)
    axes.set_title(title, fontsize=10)
    axes.grid(alpha=0.3)
    if named:
        axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))

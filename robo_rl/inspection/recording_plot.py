"""A recording as one picture: the whole run on top, and below it each joint at a trip, or where it differed most."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from robo_rl.control.frame import Mode
from robo_rl.control.recording.reader import Log
from robo_rl.drivers.driver import Array
from robo_rl.files import OutputKind, replacing
from robo_rl.quaternions import tilt

PLOT = OutputKind("plot of a recording")
COLUMNS = 3
CLOSE_UP = 4.0  # s
SHADES = {Mode.RAMP: "gold", Mode.HOLD: "tab:blue", Mode.SAFE: "tab:red"}


def draw_recording(log: Log, simulated: Array | None, path: Path) -> None:
    ticks = log.ticks
    joints = log.hardware.joints if "joint_pos" in log.ticks else []
    time = ticks["time"] - ticks["time"][0]
    rows = 1 + -(-len(joints) // COLUMNS)
    figure = Figure(figsize=(14, 0.7 + 2.1 * rows), dpi=80, layout="constrained")
    trips = "".join(f"; trip: {event['cause']}" for event in log.events if event.get("tripped"))
    figure.suptitle(f"{log.hardware.name}, driver {log.run['driver']}{trips}"[:170], parse_math=False)
    panels = figure.subplots(rows, COLUMNS, squeeze=False).ravel()

    commands = dict(zip(log.spec.command, ticks["command"].T, strict=True)) if "command" in ticks else {}
    _panel(panels[0], "command (yellow: ramp, blue: hold, red: safe)", time, commands)
    attitude = {"tilt, rad": np.array([tilt(quat) for quat in ticks["base_quat"]])} if "base_quat" in ticks else {}
    attitude |= {"yaw rate, rad/s": ticks["base_ang_vel"][:, 2]} if "base_ang_vel" in ticks else {}
    _panel(panels[1], "base", time, attitude)
    _panel(panels[2], "timing, ms", time, {name: 1e3 * ticks[name] for name in ("latency", "lateness")})
    for axes in panels[:COLUMNS]:
        for mode, colour in SHADES.items():
            shade = {"color": colour, "alpha": 0.15, "linewidth": 0, "transform": axes.get_xaxis_transform()}
            axes.fill_between(time, 0, 1, where=ticks["mode"] == mode, **shade)

    differences = None if simulated is None else np.abs(simulated - ticks["joint_pos"])
    middle = time[-1] if differences is None else time[np.nanargmax(differences) // len(joints)]
    middle = next((event["time"] - ticks["time"][0] for event in log.events if event.get("tripped")), middle)
    start = max(min(middle - CLOSE_UP / 2, time[-1] - CLOSE_UP), 0.0)
    shown = (time >= start) & (time <= start + CLOSE_UP)
    curves = {"measured": ticks.get("joint_pos"), "sent": ticks.get("joint_target"), "simulated": simulated}
    for index, (joint, axes) in enumerate(zip(joints, panels[COLUMNS:], strict=False)):
        lines = {name: values[shown, index] for name, values in curves.items() if values is not None}
        _panel(axes, joint, time[shown], lines, legend=index == 0)
    for axes in panels[COLUMNS + len(joints) :]:
        axes.set_axis_off()
    figure.supxlabel("seconds")
    with replacing(path) as partial:
        figure.savefig(partial, metadata={"Comment": PLOT.mark})


def _panel(axes: Any, title: str, time: Array, lines: dict[str, Array], legend: bool = True) -> None:
    for name, values in lines.items():
        axes.plot(time, values, "--" if name == "simulated" else "-", label=name.replace("$", r"\$"), linewidth=1)
    axes.set_title(title, parse_math=False, fontsize=10)
    axes.grid(alpha=0.3)
    if not lines:
        axes.set_yticks([])
        axes.text(0.5, 0.5, "none", transform=axes.transAxes, ha="center", va="center", color="grey")
    if legend and lines:
        axes.legend(fontsize=8, loc="upper right")

"""A run's metrics for people: live in TensorBoard, and as a picture at the end."""

import time
from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from robo_rl.files import replacing
from robo_rl.learn.run_folder import Metrics


class TensorBoardLog:
    """Writes events on the caller's thread, so that a full disk is an ordinary error."""

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        self._writer = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._write(Event(file_version="brain.Event:2"))
        # Tells TensorBoard to drop what a killed run logged after its last checkpoint.
        self._write(Event(step=first_step + 1, session_log=SessionLog(status=SessionLog.START)))

    def add(self, metrics: Metrics) -> None:
        event = Event(step=int(metrics["steps"]))
        for name, value in metrics.items():
            event.summary.value.add(tag=name if "/" in name else f"train/{name}", simple_value=value)
        self._write(event)

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        self._writer.write(event.SerializeToString())
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def draw_learning_curve(history: Sequence[Metrics], title: str, path: Path) -> None:
    from matplotlib import colormaps  # late: it is slow to import
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4), dpi=90)
    figure.subplots_adjust(left=0.05, right=0.87, bottom=0.13, top=0.85, wspace=0.22)
    figure.suptitle(title, parse_math=False)
    total, failures, terms = figure.subplots(1, 3)
    steps = [row["steps"] / 1e6 for row in history]
    total.plot(steps, [row["reward"] for row in history])
    failures.plot(steps, [row["failures_per_minute"] for row in history], color="tab:red")
    for index, name in enumerate(name for name in history[0] if name.startswith("rewards/")):
        color = colormaps["tab20"](index % 20)
        terms.plot(steps, [row[name] for row in history], label=name.removeprefix("rewards/"), color=color)
    terms.legend(loc="center left", bbox_to_anchor=(1.02, 0.5), fontsize=8, frameon=False)
    for axes, heading in ((total, "reward per step"), (failures, "failures per robot-minute"), (terms, "reward terms")):
        axes.set(title=heading, xlabel="million control steps")
        axes.grid(alpha=0.3)
    with replacing(path) as partial:
        figure.savefig(partial)

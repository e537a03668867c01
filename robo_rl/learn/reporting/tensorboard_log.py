"""A run's metrics, live in TensorBoard."""

import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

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

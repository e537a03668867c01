"""The process that writes a run to MCAP. It outlives the others, so the file is whole even if they are killed."""

import json
import math
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from mcap.writer import Writer

from robo_rl import links
from robo_rl.control.fit import PolicySpec
from robo_rl.control.frame import ASKED, HEAD, TIME, Frame, Mode, sent_name
from robo_rl.drivers.driver import Hardware
from robo_rl.errors import InputError
from robo_rl.files import PathLike, claim_output
from robo_rl.version import __version__

FORMAT = 1
KEY = "robo_rl"
TICKS = "/robo_rl/ticks"
EVENTS = "/robo_rl/events"
SYNC_EVERY = 0.5  # s; a power cut loses no more than about this much
INFO, WARNING, ERROR = 2, 3, 4  # levels of foxglove.Log
_NUMBER = {"type": "number"}
_TEXT = {"type": "string"}
_WHOLE = {"type": "integer"}
_STAMP = {"type": "object", "properties": {"sec": _WHOLE, "nsec": _WHOLE}}
LOG_FIELDS = {"timestamp": _STAMP, "level": _WHOLE, "message": _TEXT, "name": _TEXT, "mode": _TEXT, "cause": _TEXT}


def new_path(path: PathLike | None) -> Path:
    if path is None:
        path = Path("runs") / f"deploy-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.mcap"
        path = next(free for n in range(10**6) if not (free := path.with_stem(path.stem + f"-{n}" * (n > 0))).exists())
    if Path(path).suffix.lower() != ".mcap":
        raise InputError(f"the recording {path} is not named .mcap. Choose a name that is")
    return claim_output(path).absolute()


class Recorder:
    def __init__(self, file: BinaryIO, setup: links.Message) -> None:
        spec = PolicySpec(**setup["terms"])
        hardware = Hardware(**setup["hardware"])
        self.file = file
        self.writer = Writer(file)
        self.frame = Frame(spec, hardware)
        self.epoch = time.time() - time.monotonic()
        sent = [*map(sent_name, spec.outputs), *(ASKED + name for name in spec.outputs)]
        sent += ["kp", "kd"] if hardware.joints else []
        names = [*hardware.inputs, *["joint_vel"] * ("joint_pos" in hardware.inputs), *sent, "command"]
        self.spans = {name: span for name, span in self.frame.spans.items() if name in names and span.stop > span.start}
        self.writer.start(library=f"robo-rl {__version__}")
        described = {key: setup[key] for key in ("run", "hardware", "terms", "robot_model")}
        described["skills"] = [{key: act[key] for key in ("name", "spec", "skill")} for act in setup.get("acts", ())]
        self.writer.add_metadata(KEY, {"json": json.dumps({"format": FORMAT, **described})})
        tick_fields: links.Message = dict.fromkeys(HEAD, _NUMBER) | {"mode": _TEXT}
        tick_fields |= {name: {"type": "array", "items": _NUMBER} for name in self.spans}
        self.ticks = self._channel(TICKS, "robo_rl.Tick", tick_fields)
        self.events = self._channel(EVENTS, "foxglove.Log", LOG_FIELDS)

    def _channel(self, topic: str, kind: str, properties: links.Message) -> int:
        schema = json.dumps({"type": "object", "properties": properties}).encode()
        return self.writer.register_channel(topic, "json", self.writer.register_schema(kind, "jsonschema", schema))

    def add(self, packet: bytes) -> None:
        if b"\0" in packet:  # JSON never has one, and a frame's mode always does
            self._add_tick(np.frombuffer(packet))
        else:
            self._add_event(json.loads(packet))

    def _add_tick(self, array: Any) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            array = array.round(6)
        values = array.tolist()
        if not np.isfinite(array).all():
            values = [value if math.isfinite(value) else None for value in values]
        tick = dict(zip(HEAD, values, strict=False)) | {name: values[span] for name, span in self.spans.items()}
        self._write(self.ticks, values[TIME], tick | {"mode": Mode(int(tick["mode"])).name.lower()})

    def _add_event(self, event: links.Message) -> None:
        seconds, nanoseconds = divmod(int((self.epoch + event["time"]) * 1e9), 10**9)
        if "mode" in event:
            text = f"{event['mode']}: {event['cause']}"
            level = ERROR if event.get("tripped") else INFO
        elif "swap" in event:
            text = f"policy swapped for {event['swap']}"
            level = INFO
        elif "skill" in event:
            text = f"switched to {event['skill']}"
            level = INFO
        else:
            text = f"warning: {event.get('warning') or event['refusal']}"
            level = WARNING
        log = {"timestamp": {"sec": seconds, "nsec": nanoseconds}, "name": "robo-rl", "message": text.rstrip(": ")}
        self._write(self.events, event["time"], event | log | {"level": level})
        self.sync()

    def _write(self, channel: int, moment: float, content: links.Message) -> None:
        stamp = int((self.epoch + moment) * 1e9)
        self.writer.add_message(channel, stamp, json.dumps(content, separators=(",", ":")).encode(), stamp)

    def sync(self) -> None:
        self.writer.flush()
        os.fsync(self.file.fileno())

    def follow(self, log: socket.socket) -> None:
        """Until every writer has closed. It reads in batches, so as to wake seldom."""
        synced = 0.0
        while True:
            while select.select([log], [], [], 0)[0]:
                if not (packet := log.recv(links.MAX_PACKET)):
                    self.writer.finish()
                    os.fsync(self.file.fileno())
                    return
                self.add(packet)
            if time.monotonic() - synced > SYNC_EVERY:
                synced = time.monotonic()
                self.sync()
            time.sleep(0.03)


def main() -> None:
    for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(ending, signal.SIG_IGN)  # it ends when the others have, with their last words
    setup, sockets = links.spawned()
    try:
        with Path(setup["path"]).open("xb") as file:
            Recorder(file, setup).follow(sockets["log"])
    except OSError as error:
        with suppress(OSError):
            print(f"robo-rl: the recording stops here, and the robot goes on: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()

"""Reads a recording, as far as it is whole."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mcap.records import Channel, Message, Metadata
from mcap.stream_reader import StreamReader

from robo_rl import migrations
from robo_rl.control.fit import PolicySpec
from robo_rl.control.frame import Mode
from robo_rl.control.recording.recorder import EVENTS, FORMAT, KEY, TICKS
from robo_rl.drivers.driver import Array, Hardware
from robo_rl.errors import InputError, refusing
from robo_rl.files import read_bytes

MAX_MEGABYTES, MAX_RECORD = 2000, 64 << 20
BATCH = 10_000  # ticks that are Python objects at one time


@dataclass(frozen=True)
class Log:
    run: dict[str, Any]
    hardware: Hardware
    spec: PolicySpec
    robot_model: str
    ticks: dict[str, Array]  # each has the tick as first axis. Joints are in the order of `hardware`
    events: list[dict[str, Any]]
    whole: bool  # false if it was cut off


def read_log(path: Path) -> Log:
    content = read_bytes(path, "recording", MAX_MEGABYTES)
    described = None
    topics = {}
    events = []
    whole = True
    batches: list[dict[str, Array]] = []
    ticks: list[bytes] = []
    with refusing(f"recording {path} is malformed", "Copy it again"):
        for record in _records(content):
            if record is None:
                whole = False
            elif isinstance(record, Metadata) and record.name == KEY:
                described = json.loads(record.metadata["json"])
                if described["format"] > FORMAT:
                    raise InputError(f"recording {path} has format {described['format']}. Upgrade robo-rl to read it")
            elif isinstance(record, Channel):
                topics[record.id] = record.topic
            elif isinstance(record, Message) and topics.get(record.channel_id) == EVENTS:
                events.append(json.loads(record.data))
            elif isinstance(record, Message) and topics.get(record.channel_id) == TICKS:
                ticks.append(record.data)
                if len(ticks) == BATCH:
                    batches = [*batches, _columns(ticks)]
                    ticks = []
        if described is None:
            raise InputError(f"{path} is not a recording of 'robo-rl deploy', or ends before it begins. Check the file")
        batches += [_columns(ticks)] if ticks else []
        columns = {name: np.concatenate([batch[name] for batch in batches]) for name in (batches[0] if batches else ())}
        hardware = Hardware(**described["hardware"])
        spec = PolicySpec(**described["terms"])
        return Log(described["run"], hardware, spec, described["robot_model"], columns, events, whole)


def _records(content: bytes) -> Any:
    """Ends with None if the file ends early, or goes bad."""
    try:
        yield from StreamReader(io.BytesIO(content), validate_crcs=True, record_size_limit=MAX_RECORD).records
    except Exception:  # the reader and its decompressors share no narrower base
        yield None


def _columns(packets: list[bytes]) -> dict[str, Array]:
    ticks = [migrations.recorded_tick(json.loads(packet)) for packet in packets]
    for tick in ticks:
        tick["mode"] = Mode[tick["mode"].upper()]
    return {name: np.array([tick[name] for tick in ticks], float) for name in ticks[0]}

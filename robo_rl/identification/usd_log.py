"""The logs of a Crazyflie's SD-card deck, in versions 1 and 2."""

import re
import struct
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from robo_rl.errors import MALFORMED, InputError, refusing
from robo_rl.identification.table import Table

ERRORS = (*MALFORMED, struct.error)
MAGIC = b"\xbc"
STAMPS = {1: ("<u4", 1e-3), 2: ("<u8", 1e-6)}  # type, and seconds per count
TYPES = {"B": "u1", "b": "i1", "H": "<u2", "h": "<i2", "I": "<u4", "i": "<i4", "f": "<f4", "e": "<f2"}
UNITS = {"acc": "g", "gyro": "deg/s", "motor": "pwm"}
MOST_EVENTS = 256
MOST_VARIABLES = 256
LONGEST_NAME = 256


def read_usd(path: Path, content: bytes) -> Table:
    """Of several kinds of event, the most frequent gives the times. The others' variables keep their last value."""
    with refusing(f"log {path} ends or is damaged within its header", "Copy it again from the card", ERRORS):
        version, count = struct.unpack_from("<HH", content, 1)
        if version not in STAMPS:
            raise InputError(f"log {path} is an SD-card log of version {version}, and 1 and 2 are read. Check the file")
        layouts, at = _layouts(content, version, count)
    whole = zlib.crc32(content[:-4]) == int.from_bytes(content[-4:], "little")
    # A power loss can leave a file's end filled with zeros.
    by_event = defaultdict[int, bytearray](bytearray)
    end = len(content) - 4 if whole else len(content.rstrip(b"\0"))
    while (event := int.from_bytes(content[at : at + 2], "little")) in layouts and at + layouts[event].itemsize <= end:
        by_event[event] += content[at : (at := at + layouts[event].itemsize)]
    if not by_event:
        raise InputError(f"log {path} holds no whole record. Check that logging was started")
    rows = {
        event: np.frombuffer(records, layouts[event])
        for event, records in sorted(by_event.items(), key=lambda entry: -len(entry[1]) // layouts[entry[0]].itemsize)
    }
    stamps = next(iter(rows.values()))[" time"]
    columns: dict[str, np.ndarray] = {}
    for index, records in enumerate(rows.values()):
        latest = records[" time"].searchsorted(stamps, "right") - 1 if index else np.arange(len(stamps))
        for name in (records.dtype.names or ())[2:]:
            if name not in columns and len(columns) < MOST_VARIABLES:
                with np.errstate(invalid="ignore"):
                    columns[name] = np.where(latest < 0, np.nan, records[name][latest].astype(float))
    time = stamps * STAMPS[version][1]
    cause = "is damaged somewhere" if end - at == 4 else "was cut off or is damaged"
    warning = f"log {path} {cause}, as its checksum does not fit. Its first {len(time):,} records are used"
    units = {name: UNITS[group] for name in columns if (group := name.partition(".")[0]) in UNITS}
    return Table(path, "Crazyflie SD card", time, columns, units, () if whole else (warning,))


def _layouts(content: bytes, version: int, count: int) -> tuple[dict[int, np.dtype], int]:
    """Each event's record, and where the first one starts."""
    at = 5
    layouts = {}

    def number() -> int:
        nonlocal at
        at += 2
        return int(struct.unpack_from("<H", content, at - 2)[0])

    def text() -> str:
        nonlocal at
        start = at
        at = content.index(b"\0", at, at + LONGEST_NAME) + 1
        return content[start : at - 1].decode()

    if count > MOST_EVENTS:
        raise ValueError
    for _ in range(count):
        event = number()
        _ = text()
        variables = number()
        found = [re.fullmatch(r"(\S+)\((.)\)", text()) for _ in range(min(variables, MOST_VARIABLES + 1))]
        if variables > MOST_VARIABLES or not all(found):
            raise ValueError
        own = [(match[1], TYPES[match[2]]) for match in found if match]
        layouts[event] = np.dtype([(" event", "<u2"), (" time", STAMPS[version][0]), *own])
    return layouts, at

"""`emulate`: runs an emulator, and takes its orders from standard input."""

import json
import os
import select
import sys
import time
from collections.abc import Callable
from contextlib import closing
from importlib import import_module
from typing import TYPE_CHECKING, Any

from robo_rl.control.realtime import ManualGC, raise_priority
from robo_rl.errors import InputError, unknown
from robo_rl.settings import updated

if TYPE_CHECKING:
    from robo_rl.emulators.emulator import Emulator

EMULATORS = {"unitree": "UnitreeEmulator", "feetech": "FeetechEmulator"}
PRIORITY = 40  # a robot keeps its pace however busy the computer is


def emulator_class(name: str) -> "type[Emulator]":
    if name not in EMULATORS:
        raise unknown("emulator", name, EMULATORS)
    return getattr(import_module(f"robo_rl.emulators.{name}"), EMULATORS[name])


def emulate(name: str, show: Callable[[str], None], complain: Callable[[str], None], **options: Any) -> None:
    """Until the order `quit`, or Ctrl-C."""
    kind: Any = emulator_class(name)
    with closing(kind(updated(kind.Options(), options))) as emulator, closing(ManualGC()) as collector:
        raise_priority(PRIORITY, None, core=min)
        show(emulator.greeting)
        sources = [sys.stdin]
        typed = b""
        while True:
            emulator.turn()
            collector.tidy(time.monotonic())
            if not select.select(sources, [], [], 0)[0]:
                continue
            if not (more := os.read(sys.stdin.fileno(), 4096)):
                sources = []
                more = b"\n"
            *lines, typed = (typed + more).split(b"\n")
            for line in filter(None, (line.decode(errors="replace").strip() for line in lines)):
                if line == "quit":
                    return
                try:
                    if answer := emulator.obey(line):
                        show(json.dumps(answer))
                except InputError as error:
                    complain(str(error))

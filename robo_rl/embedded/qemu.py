"""Builds the STM32F405's programs and runs them in QEMU."""

import os
import select
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robo_rl.embedded import link
from robo_rl.embedded.c_source import CSource
from robo_rl.embedded.export import generated_files, templates
from robo_rl.embedded.toolchain import COMPILER, QEMU, ToolError, require, run
from robo_rl.policy.runtime import Tensors

BOARD = ("-machine", "netduinoplus2", "-nodefaults", "-display", "none")  # its chip is an STM32F405
COUNTING = ("-icount", "shift=3")  # time advances by instructions, so that SysTick counts them
PATIENCE = 30.0  # s
CALIBRATION = 100_000  # instructions in the loop that replay.c times


def build(source: CSource, folder: Path, flies: bool) -> None:
    """Makes `replay.elf`, and `firmware.elf` if it `flies`, from the project that `export` writes."""
    require(COMPILER, "make", QEMU)
    for name, text in (templates("stm32f405") | generated_files(source, "stm32f405" if flies else "c")).items():
        (folder / name).write_text(text)
    run(folder, "make", "replay.elf", *["firmware.elf"] * flies)


class EmulatedChip:
    """A firmware behind its USART1."""

    def __init__(self, firmware: Path) -> None:
        # QEMU would outlive a parent that is killed.
        tied = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []
        command = [*tied, QEMU, *BOARD, "-serial", "stdio", "-kernel", firmware.name]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, 0, cwd=firmware.parent, stdin=pipe, stdout=pipe, stderr=pipe)
        self.dropped = 0
        self._pending = b""

    def send(self, frames: bytes) -> None:
        assert self.process.stdin
        try:
            self.process.stdin.write(frames)
        except BrokenPipeError:
            raise self._gone() from None

    def receive(self) -> link.Status:
        """The next sound status. The first says that the chip listens: what is sent before it is lost."""
        assert self.process.stdout
        deadline = time.monotonic() + PATIENCE
        while True:
            while link.END in self._pending:
                packed, self._pending = self._pending.split(link.END, 1)
                if packed and (status := link.status_in(packed)):
                    return status
                self.dropped += bool(packed)
            if not select.select([self.process.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
                raise self._gone()
            if not (chunk := os.read(self.process.stdout.fileno(), 4096)):
                raise self._gone()
            self._pending += chunk

    def close(self) -> None:
        with self.process:
            self.process.kill()

    def _gone(self) -> ToolError:
        self.process.kill()
        said = " ".join(self.process.communicate()[1].decode(errors="replace").split())[-300:]
        return ToolError(f"the emulated chip stopped answering ({said or 'no message'}). Use QEMU 6.2 or later")


class Replay(NamedTuple):
    selftest_passed: bool
    error: float  # the largest of |C - ONNX Runtime| / (1 + |ONNX Runtime|); NaN if the C refused a step
    instructions: float  # in the longest step
    stack: int  # bytes, in the deepest step


def replay(source: CSource, folder: Path, steps: Sequence[Tensors]) -> Replay:
    """Runs the folder's `replay.elf`. Each step holds one robot's inputs, its state, and ONNX Runtime's results."""
    given = [*source.inputs, *["state"] * bool(source.state_size)]
    results = [*source.outputs, *["next_state"] * bool(source.state_size)]
    inputs, wanted = (
        np.array([np.concatenate([step[name].ravel() for name in names]) for step in steps], "<f4")
        for names in (given, results)
    )
    inputs.tofile(folder / "steps.bin")
    run(folder, QEMU, *BOARD, *COUNTING, "-no-reboot", "-semihosting", "-kernel", "replay.elf")
    words = np.fromfile(folder / "results.bin", "<u4")
    if len(words) != 2 + len(steps) * (wanted.shape[1] + 3):
        raise ToolError("the emulated chip stopped before its last step. Use QEMU 6.2 or later")
    selftest, calibration = words[:2]
    rows = words[2:].reshape(len(steps), -1)
    found = rows[:, :-3].view("<f4")
    refused, counts, stack = rows[:, -3:].T
    error = np.nan if refused.any() else (np.abs(found - wanted) / (1 + np.abs(wanted))).max()
    instructions = round(int(counts.max()) * CALIBRATION / int(calibration))
    return Replay(bool(selftest == 0), float(error), instructions, int(stack.max()))

"""Finds and runs the cross compiler and the emulator."""

import shutil
import subprocess
from pathlib import Path

from robo_rl.errors import InputError

CROSS = "arm-none-eabi-"
COMPILER = CROSS + "gcc"
QEMU = "qemu-system-arm"
PROGRAMS = {  # to what needs it, and its Debian packages
    COMPILER: ("firmware, check --mcu and exact sizes in export", "gcc-arm-none-eabi libnewlib-arm-none-eabi"),
    QEMU: ("check --mcu", "qemu-system-arm"),
    "make": ("firmware and check --mcu", "make"),
}
TIMEOUT = 600  # s


class ToolError(InputError):
    """A program is missing, or failed."""


def require(*programs: str) -> None:
    if missing := [program for program in programs if shutil.which(program) is None]:
        packages = " ".join(PROGRAMS[program][1] for program in missing)
        raise ToolError(f"this needs {' and '.join(missing)}. On Debian or Ubuntu: apt install {packages}")


def run(folder: Path, *command: str) -> str:
    """Returns what it prints."""
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolError(f"{command[0]} did not run to its end ({error}). Check its installation") from None
    if done.returncode:
        said = " ".join(done.stderr.split())[-600:]
        raise ToolError(f"{command[0]} failed ({said}). Check that these are installed: {PROGRAMS[COMPILER][1]}")
    return done.stdout

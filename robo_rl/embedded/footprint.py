"""How much flash, RAM and stack a policy's C takes."""

import re
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from robo_rl.embedded.c_source import CSource
from robo_rl.embedded.chips import Chip
from robo_rl.embedded.toolchain import COMPILER, CROSS, require, run
from robo_rl.errors import InputError

OPTIONS = ("-std=c99", "-O2", "-fno-math-errno", "-ffunction-sections", "-fdata-sections")
# For an estimate. Each is a little over what the shipped policies take.
BYTES_PER_STATEMENT = 80
OTHER_CODE_BYTES = 4000
LIBM_RAM = 128
USUAL_STACK = 400


class Footprint(NamedTuple):
    """In bytes, with what it takes from libm. RAM covers the caller's three structs and the self-test's own."""

    flash: int
    ram: int
    stack: int  # the deepest that any of its functions can go


def estimated(source: CSource) -> Footprint:
    code = OTHER_CODE_BYTES + BYTES_PER_STATEMENT * len(source.body.statements)
    return Footprint(source.constant_bytes + code, 2 * source.caller_bytes + LIBM_RAM, USUAL_STACK)


def measured(source: CSource, chip: Chip) -> Footprint:
    """Links the policy alone, and reads the result."""
    require(COMPILER)
    entries = [f"{source.prefix}_{name}" for name in ("step", "reset", "selftest")]
    linking = ["-nostartfiles", "--specs=nano.specs", f"-Wl,--gc-sections,-e,{entries[0]},-u,{',-u,'.join(entries)}"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in source.files().items():
            (folder / file).write_text(text)
        run(folder, COMPILER, *chip.flags, *OPTIONS, *linking, f"{source.prefix}_policy.c", "-lm", "-o", "policy.elf")
        code, data, zeroed = map(int, run(folder, CROSS + "size", "policy.elf").splitlines()[1].split()[:3])
        listing = run(folder, CROSS + "objdump", "--disassemble", "--no-show-raw-insn", "policy.elf")
    stack = max(deepest_stack(listing, entry) for entry in entries)
    return Footprint(code + data, data + zeroed + source.caller_bytes, stack)


def deepest_stack(listing: str, entry: str) -> int:
    """An upper bound, from a Thumb disassembly: all that a function ever pushes counts under each of its calls."""
    bodies = dict(re.findall(r"^[0-9a-f]+ <(.+)>:\n((?:.+\n)*)", listing, re.MULTILINE))

    @cache
    def depth(name: str, callers: frozenset[str]) -> int:
        called = set(re.findall(r"\t(?:b[\w.]*|cbn?z)\t.*<([^+>]+)", bodies[name])) & bodies.keys()
        inside = callers | {name}
        return sum(_frames(bodies[name])) + max((depth(callee, inside) for callee in called - inside), default=0)

    return depth(entry, frozenset())


def _frames(body: str) -> Iterator[int]:
    for registers in re.findall(r"\t(?:v?push\S*\t|v?stmdb\S*\tsp!, )\{(.+)\}", body):
        for register in registers.split(", "):
            first, _, last = register.partition("-")
            count = int(last[1:]) - int(first[1:]) + 1 if last else 1
            yield count * (8 if register.startswith("d") else 4)
    for size in re.findall(r"\tsub\S*\tsp, (?:sp, )?#(\d+)|\[sp, #-(\d+)\]!", body):
        yield int("".join(size))


def require_fit(footprint: Footprint, weights: int, name: str, chip: Chip) -> None:
    needs = [
        (footprint.flash, chip.flash, "bytes of flash"),
        (footprint.ram, chip.ram, "bytes of RAM"),
        (footprint.stack, chip.stack, "bytes of stack"),
        (weights, chip.weights, "weights in the time of one step"),
    ]
    if short := [
        f"{need:,} {what}, and it has room for {most:,}" for need, most, what in needs if need > (most or need)
    ]:
        raise InputError(
            f"the policy is too big for the {name}: it needs {'; and '.join(short)}. "
            "Train a smaller network with --ppo.actor, or choose a larger chip"
        )

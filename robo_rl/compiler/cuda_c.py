"""Writes traced programs as CUDA C, one lane per thread, and joins them to the functions in `cuda_functions.cu`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from robo_rl.compiler.calls import BUILT_IN, HEADER, KINDS, OPERAND, TILE, Ticket
from robo_rl.compiler.trace import (
    AREA,
    GOLDEN,
    MASKS,
    MIXING,
    Program,
    Scalar,
    Symbol,
    needed,
    outside_branches,
    rare_choices,
)

WARP = 32
BLOCKS = (512, 256, 128, 64, 32)  # the threads that a block may have
WITH_PHYSICS = 256  # at most. With more, each would get under the 255 registers that physics needs
PANEL_ROWS, PANEL_DOWN = 8, 36  # of a warp's shared memory. The 4 spare floats spread a column over the banks
FETCHED = 16  # loads that are begun together
CONSTANTS = {
    **{"TILE": TILE, "HEADER": HEADER, "OPERAND": OPERAND, "TICKET": len(Ticket._fields)},
    **{"WARP": WARP, "PANEL_ROWS": PANEL_ROWS, "PANEL_DOWN": PANEL_DOWN},
    **{name.upper(): index for index, name in enumerate(Ticket._fields)},
    **{str(kind).removeprefix("torch.").upper(): index for index, kind in enumerate(KINDS)},
}
CALLS = {name: f"{name}(call, part)" for name in BUILT_IN}
CALLS |= {"move_in": "move<true>(call, part, tile)", "move_out": "move<false>(call, part, tile)"}
EXPRESSIONS = {
    **{"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "__fdiv_rn({0}, {1})", "neg": "-{0}"},
    **{"abs": "fabsf({0})", "sqrt": "sqrtf({0})", "round": "rintf({0})"},
    **{"less": "{0} < {1}", "at_most": "{0} <= {1}", "equal": "{0} == {1}"},
    # Not fminf and fmaxf, which would hide a NaN that the CPU's kernel shows.
    **{"min": "{0} < {1} ? {0} : {1}", "max": "{0} > {1} ? {0} : {1}"},
    **dict.fromkeys(("select", "rare"), "{0} ? {1} : {2}"),
    "substep": "(float)substep",
    "exponent": "(float)((int)(__float_as_uint({0}) >> 23 & 255) - 127)",
    "power_of_two": "__uint_as_float((__float2int_rz({0}) + 127u) << 23)",
    "hash": f"__uint_as_float(mixed(__float_as_uint({{0}}) + {GOLDEN}u * __float_as_uint({{1}})))",
    "unit": f"(float)(__float_as_uint({{0}}) >> 8) * {2.0**-24}f",
}
MODULE = """\
{constants}

{functions}
INLINE unsigned mixed(unsigned x)
{{
{mixing}
    return x;
}}

{programs}
INLINE void make(const Word *call, int part, int tile)
{{
    switch ((int)__ldg(call)) {{
{cases}
    }}
}}
"""
# A substep reads its parameters anew. Inlined, all that no substep changes would be computed ahead, and spilled.
SUBSTEPS = """\
FUNCTION void step_{index}(const Word *call, int part, int lane, int substep)
{{
{step.operands}
{step.text}
}}

INLINE void substeps_{index}(const Word *call, int part)
{{
    for (int lane = threadIdx.x; lane < number(call, 0); lane += blockDim.x)
        for (int substep = 0; substep < number(call, 1); substep++) step_{index}(call, part, lane, substep);
}}

"""
OUTPUTS = """\
FUNCTION void outputs_{index}(const Word *call, int part)
{{
{outputs.operands}
#pragma unroll 1
    for (int lane = threadIdx.x, lanes = number(call, 0); lane < lanes; lane += blockDim.x) {{
{outputs.text}
    }}
}}

"""


def write_cuda(programs: Sequence[Program], ordered: bool = True) -> str:
    """A module whose kernel is `run`. Its functions are numbered in the order of `BUILT_IN`, and then of `programs`.

    Without `ordered`, operations stay in the order of the trace, which is only good for comparing.
    """
    cases, texts = [*CALLS.values()], []
    for index, program in enumerate(programs):
        if program.step:
            texts.append(SUBSTEPS.format(index=index, step=_Body(program.step, ordered, fetched=1)))
        texts.append(OUTPUTS.format(index=index, outputs=_Body(program.outputs, ordered, FETCHED)))
        cases.append(f"substeps_{index}(call, part), " * bool(program.step) + f"outputs_{index}(call, part)")
    # Other work mostly waits for memory, and gains from more threads.
    constants = CONSTANTS | {"MOST_THREADS": WITH_PHYSICS if any(each.step for each in programs) else max(BLOCKS)}
    return MODULE.format(
        constants="\n".join(f"const int {name} = {value};" for name, value in constants.items()),
        functions=Path(__file__).with_name("cuda_functions.cu").read_text(),
        mixing=_indented(f"x = (x ^ x >> {shift}) * {factor}u;" for shift, factor in MIXING),
        programs="".join(texts),
        cases=_indented(f"case {index}: {case}; break;" for index, case in enumerate(cases)),
    )


def shared_bytes(threads: int) -> int:
    return threads // WARP * PANEL_ROWS * PANEL_DOWN * 4


class _Body:
    """A thread has 255 registers, so each value is made only when it is needed, and each result is stored at once.

    A robot's trace holds its whole kinematics first, and then, from `substep` on, the dynamics one limb at a time. The
    dynamics keep that order.
    """

    def __init__(self, results: dict[int, Scalar], ordered: bool, fetched: int) -> None:
        self.symbols = needed(results.values())
        self.loads = {symbol.args[0]: symbol for symbol in self.symbols if symbol.op == "load"}
        self.usual = outside_branches(results.values())
        self.is_usual = set(self.usual)
        self.choices = rare_choices(self.usual)
        self.lines: list[str] = []
        self.fetches: list[int] = []  # the lines that read memory at a place which is known from the start
        self.known: set[Symbol] = set()
        self._store(results, ordered)
        self.operands = self._operands(results)
        self.text = self._fetching_together(fetched)

    def _operands(self, results: dict[int, Scalar]) -> str:
        tables = {int(symbol.args[0]) for symbol in self.symbols if symbol.op in ("lookup", "gather")}
        areas = tables | {row // AREA for row in (*self.loads, *results)}
        starts = [f"float *const area{area} = operand(call, {area}, part);" for area in sorted(areas)]
        return _indented(starts + [f"const unsigned last{area} = last_of(call, {area});" for area in sorted(tables)])

    def _fetching_together(self, count: int) -> str:
        """The compiler can't lift a load over a store to another operand, so each would be waited for alone."""
        places = {line: self.fetches[index - index % count] for index, line in enumerate(self.fetches)}
        return _indented(self.lines[at] for at in sorted(range(len(self.lines)), key=lambda at: places.get(at, at)))

    def _store(self, results: dict[int, Scalar], ordered: bool) -> None:
        rows: dict[Scalar, list[int]] = defaultdict(list)
        for row, value in results.items():
            rows[value].append(row)
        dynamics_from = next((symbol.index for symbol in self.symbols if symbol.op == "substep"), np.inf)
        eager = [symbol for symbol in self.usual if not ordered or symbol.index > dynamics_from or symbol in rows]
        for value in [*eager, *(value for value in rows if not isinstance(value, Symbol))]:
            self._define([value])
            for row in rows.get(value, ()):
                self._define([self.loads.get(row)])  # what follows may need the old value
                self.lines.append(f"{_cell(row)} = {_name(value)};")

    def _missing(self, roots: Iterable[Scalar]) -> list[Symbol]:
        """Arguments first."""
        found: set[Symbol] = set()
        stack = list(roots)
        while stack:
            if isinstance(symbol := stack.pop(), Symbol) and symbol not in self.known and symbol not in found:
                found.add(symbol)
                stack += symbol.args
        return sorted(found, key=lambda symbol: symbol.index)

    def _define(self, roots: list[Scalar]) -> None:
        wanted = set(roots)
        for symbol in self._missing(roots):
            if symbol in self.known or (symbol not in self.is_usual and symbol not in wanted):
                continue
            if symbol.op == "rare":
                self._branch(self.choices.pop(symbol.args[0], [symbol]))  # alone, if one on the same mask needs it
                continue
            if symbol.op in ("load", "lookup") and not any(isinstance(arg, Symbol) for arg in symbol.args):
                self.fetches.append(len(self.lines))
            self.lines.append(_declaration(symbol))
            self.known.add(symbol)

    def _branch(self, choices: list[Symbol]) -> None:
        """Choices on one mask. What only their rare side needs stays inside the block."""
        mask = choices[0].args[0]
        arguments = [argument for choice in choices for argument in choice.args]
        self._define([symbol for symbol in self._missing(arguments) if symbol in self.is_usual])
        choices = [choice for choice in choices if choice not in self.known]
        self.lines += [f"float {_name(choice)} = {_name(choice.args[2])};" for choice in choices]
        inside = [_declaration(symbol) for symbol in self._missing(choice.args[1] for choice in choices)]
        inside += [f"{_name(choice)} = {_name(choice.args[1])};" for choice in choices]
        self.lines += [f"if ({_name(mask)}) {{", *(f"    {line}" for line in inside), "}"]
        self.known.update(choices)


def _declaration(symbol: Symbol) -> str:
    return f"const {'bool' if symbol.op in MASKS else 'float'} {_name(symbol)} = {_expression(symbol)};"


def _expression(symbol: Symbol) -> str:
    op, args = symbol.op, symbol.args
    if op == "load":
        return _cell(args[0])
    if op == "gather":
        return _entry(int(args[0]), f"__float_as_uint({_name(args[1])})")
    if op == "lookup":
        pairs = zip(args[1::2], args[2::2], strict=True)
        terms = [f"__float2int_rz({_name(index)}) * {int(stride) % 2**32}u" for index, stride in pairs]
        return _entry(int(args[0]), " + ".join(terms))
    if op == "div" and args[0] == 1:
        return f"1.0f / {_name(args[1])}"  # the quick form, which is good to two last bits
    return EXPRESSIONS[op].format(*map(_name, args))


def _cell(row: int) -> str:
    return f"(area{row // AREA} + lane)[{row % AREA * TILE}]"


def _entry(area: int, index: str) -> str:
    """The index has no sign, so one below zero is beyond the end too."""
    return f"area{area}[min({index}, last{area})]"


def _name(value: Scalar) -> str:
    if isinstance(value, Symbol):
        return repr(value)
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return f"{single!s}f" if np.isfinite(single) else f"__uint_as_float({single.view(np.uint32):#x}u)"


def _indented(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)

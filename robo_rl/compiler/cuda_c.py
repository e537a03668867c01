"""Writes a traced program as CUDA C, one robot per thread. It needs no header, so NVRTC can compile it alone."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from robo_rl.compiler.trace import Program, Scalar, Symbol, needed, rare_choices

BLOCK = 32  # threads: one warp, so that a few thousand robots spread over all multiprocessors
EXPRESSIONS = {
    **{"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}", "neg": "-{0}"},
    **{"abs": "fabsf({0})", "sqrt": "sqrtf({0})", "round": "rintf({0})", "less": "{0} < {1}"},
    # Not fminf and fmaxf, which would hide a NaN that the CPU's kernel shows.
    **{"min": "{0} < {1} ? {0} : {1}", "max": "{0} > {1} ? {0} : {1}"},
    **dict.fromkeys(("select", "rare"), "{0} ? {1} : {2}"),
    "lookup": "table[{0} >= 0.0f && {0} <= (float)last ? (int){0} : last]",
    "substep": "(float)substep",
}
# A substep reads its parameters anew. Inlined, all that no substep changes would be computed ahead, and spilled.
TEMPLATE = """\
static __device__ __noinline__ void step(float *column, long long stride, int substep, const float *table, int last)
{{
{step}
}}

static __device__ __noinline__ void outputs(float *column, long long stride, const float *table, int last)
{{
{outputs}
}}

extern "C" __global__ void __launch_bounds__({block}, 1)
run(float *data, long long stride, int count, int substeps, const float *table, int last)
{{
    const int env = blockIdx.x * blockDim.x + threadIdx.x;
    if (env >= count) return;
    for (int substep = 0; substep < substeps; substep++) step(data + env, stride, substep, table, last);
    outputs(data + env, stride, table, last);
}}
"""


def write_cuda(program: Program, ordered: bool = True) -> str:
    """Without `ordered`, operations stay in the order of the trace, which is only good for comparing."""
    step, outputs = (_Body(results, ordered).text() for results in (program.step, program.outputs))
    return TEMPLATE.format(step=step, outputs=outputs, block=BLOCK)


class _Body:
    """A thread has 255 registers, so each value is made as late as its limb's turn allows.

    The trace holds the kinematics of the whole robot first, and then the dynamics one limb at a time. The dynamics
    keep that order. All else waits until something reads it.
    """

    def __init__(self, results: dict[int, Scalar], ordered: bool) -> None:
        self.results = results
        self.ordered = ordered
        self.usual = needed([*results.values()], skip_rare=True)
        self.is_usual = set(self.usual)
        self.choices = rare_choices(self.usual)
        self.lines: list[str] = []
        self.known: set[Symbol] = set()

    def text(self) -> str:
        symbols = needed([*self.results.values()])
        loads = {symbol.args[0]: symbol for symbol in symbols if symbol.op == "load"}
        rows: dict[Scalar, list[int]] = defaultdict(list)
        for row, value in self.results.items():
            rows[value].append(row)
        dynamics_from = next((symbol.index for symbol in symbols if symbol.op == "substep"), np.inf)
        eager = [symbol for symbol in self.usual if not self.ordered or symbol.index > dynamics_from or symbol in rows]
        for value in [*eager, *(value for value in rows if not isinstance(value, Symbol))]:
            self._define([value])
            for row in rows.get(value, ()):
                self._define([loads.get(row)])  # what follows may need the old value
                self.lines.append(f"column[{row} * stride] = {_name(value)};")
        return "\n".join(f"    {line}" for line in self.lines)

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
        for symbol in self._missing(roots):
            if symbol in self.known or (symbol not in self.is_usual and symbol not in roots):
                continue
            if symbol.op == "rare":
                self._branch(self.choices[symbol.args[0]])
            else:
                self.lines.append(_declaration(symbol))
                self.known.add(symbol)

    def _branch(self, choices: list[Symbol]) -> None:
        """Choices on one mask. What only their rare side needs stays inside the block."""
        arguments = [argument for choice in choices for argument in choice.args]
        self._define([symbol for symbol in self._missing(arguments) if symbol in self.is_usual])
        self.lines += [f"float {_name(choice)} = {_name(choice.args[2])};" for choice in choices]
        inside = [_declaration(symbol) for symbol in self._missing(arguments)]
        inside += [f"{_name(choice)} = {_name(choice.args[1])};" for choice in choices]
        self.lines += [f"if ({_name(choices[0].args[0])}) {{", *(f"    {line}" for line in inside), "}"]
        self.known.update(choices)


def _declaration(symbol: Symbol) -> str:
    if symbol.op == "load":
        return f"const float {_name(symbol)} = column[{symbol.args[0]} * stride];"
    value = EXPRESSIONS[symbol.op].format(*map(_name, symbol.args))
    return f"const {'bool' if symbol.op == 'less' else 'float'} {_name(symbol)} = {value};"


def _name(value: Scalar) -> str:
    if isinstance(value, Symbol):
        return repr(value)
    return f"{np.float32(value)!s}f" if np.isfinite(value) else f"({np.sign(value)}f / 0.0f)"

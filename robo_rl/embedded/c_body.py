"""Writes a `Program`'s statements in C, and finds room for its arrays."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from robo_rl.embedded.c_functions import in_order_of_use
from robo_rl.embedded.program import Array, Element, Floats, Index, Layer, Loop, Program, literal, places

WIDTH = 120
INDENT = "    "
SHORT_LOOP = 8  # only innermost ones are unrolled: more would cost flash and stack
COUNTERS = "ijklmnpqrstuvxyzabcdefghIJKLMNPQRSTUVXYZ"


def wrapped(items: Iterable[str], indent: str = INDENT) -> str:
    lines = []
    line = indent
    for item in items:
        if len(line) + len(item) + 1 > WIDTH:
            lines.append(line.rstrip())
            line = indent
        line += f"{item}, "
    return "\n".join([*lines, line.rstrip()])


class Body:
    """In its C, `in` points to the inputs, `state` is the state, and `w` points to the working arrays."""

    def __init__(self, program: Program) -> None:
        self.work: dict[str, int] = {}  # name to size
        self.constants: list[str] = []
        self.constant_bytes = 0
        self._names = {array: name if name == "state" else f"in->{name}" for name, array in program.inputs.items()}
        self._tables: dict[bytes, str] = {}
        self._layers = 0
        for name, array in program.outputs.items():
            self.work[f"out_{name}"] = array.size
            self._names[array] = f"w->out_{name}"
        self._share_arrays(program.statements)
        self.statements = [self._layer(s) if isinstance(s, Layer) else self._loop(s) for s in program.statements]

    def _share_arrays(self, statements: Sequence[Loop | Layer]) -> None:
        """An array that has been read for the last time is used again, for the next one of its size."""
        last = {array: step for step, statement in enumerate(statements) for array in statement.reads}
        free = defaultdict[int, list[str]](list)
        shared = set()
        for step, statement in enumerate(statements):
            if (array := statement.target.array) not in self._names:
                name = free[array.size].pop() if free[array.size] else f"t{len(self.work)}"
                self.work[name] = array.size
                self._names[array] = f"w->{name}"
                shared.add(array)
            for array in dict.fromkeys(statement.reads):
                if last[array] == step and array in shared:
                    free[array.size].append(self._names[array].removeprefix("w->"))

    def _declare(self, name: str, values: Floats) -> str:
        self.constants.append(f"static const float {name}[{values.size}] = {{\n{wrapped(map(literal, values))}\n}};")
        self.constant_bytes += values.nbytes
        return name

    def _name(self, array: Array) -> str:
        if array.values is not None and array not in self._names:
            self._names[array] = self._declare(f"c{len(self.constants)}", array.values)
        return self._names[array]

    def _table(self, index: Index) -> str:
        if (key := index.tobytes()) not in self._tables:
            self._tables[key] = f"order{len(self._tables)}"
            bits = 16 if index.max() < 1 << 16 else 32
            numbers = wrapped(map(str, index.ravel()))
            self.constants.append(f"static const uint{bits}_t {self._tables[key]}[{index.size}] = {{\n{numbers}\n}};")
            self.constant_bytes += index.size * bits // 8
        return self._tables[key]

    def _element(self, element: Element, shape: Sequence[int]) -> str:
        array = element.array
        index = element.index.reshape(shape)
        values = None if element.is_place else array.values
        if values is not None and (values[index] == values[index.flat[0]]).all():
            return literal(values[index.flat[0]])
        place = _in_counters(index) or f"{self._table(index)}[{_in_counters(places(shape))}]"
        return f"{self._name(array)}[{place}]"

    def _layer(self, layer: Layer) -> str:
        self._layers += 1
        inputs, outputs = layer.weights.shape
        weights = self._declare(f"weights{self._layers}", in_order_of_use(layer.weights))
        bias = "0" if layer.bias is None else self._declare(f"bias{self._layers}", layer.bias)
        source = self._name(layer.source.array) + (f" + {start}" if (start := layer.source.index.flat[0]) else "")
        return f"{INDENT}layer({self._name(layer.target.array)}, {outputs}, {source}, {inputs}, {weights}, {bias});"

    def _loop(self, loop: Loop) -> str:
        formula = loop.formula
        rank = loop.target.index.ndim
        outer, inner = formula.shape[:rank], formula.shape[rank:]
        indices = [element.index for element in formula.elements]
        outer = _merged(outer, [loop.target.index[..., None], *(index.reshape(*outer, -1) for index in indices)])
        inner = _merged(inner, [index.reshape(-1, *inner).transpose(*range(1, len(inner) + 1), 0) for index in indices])
        target = self._element(loop.target, outer)
        value = "".join(p if isinstance(p, str) else self._element(p, outer + inner) for p in formula.parts)
        value = value.replace("--", "- -")  # a negation of a negation is no decrement
        heads = [f"for (int {c} = 0; {c} < {size}; {c}++)" for c, size in zip(COUNTERS, outer + inner, strict=False)]
        if heads and (outer + inner)[-1] <= SHORT_LOOP:
            heads[-1] = f"UNROLLED {heads[-1]}"
        if loop.fold is None:
            return textwrap.indent(_nested(heads, f"{target} = {value};"), INDENT)
        gather = _nested(heads[len(outer) :], f"{loop.fold[1].format(value)};")
        block = textwrap.indent(f"float total = {literal(loop.fold[0])};\n{gather}\n{target} = total;", INDENT)
        return textwrap.indent(_nested(heads[: len(outer)], f"{{\n{block}\n}}"), INDENT)


def _nested(heads: Sequence[str], statement: str) -> str:
    for depth, head in enumerate(reversed(heads)):
        beside = depth == 0 and (statement.startswith("{") or len(head) + len(statement) < WIDTH - 12)
        statement = f"{head} {statement}" if beside else f"{head}\n{textwrap.indent(statement, INDENT)}"
    return statement


def _merged(shape: Sequence[int], indices: Sequence[Index]) -> tuple[int, ...]:
    """The fewest loops that cover `shape`. Each index has that shape, and then one axis more."""
    sizes = [size for size in shape if size != 1]
    for axis in reversed(range(len(sizes) - 1)):
        joined = [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]]
        if not any(np.diff(index.reshape(*joined, -1), 2, axis).any() for index in indices):
            sizes = joined
    return tuple(sizes)


def _in_counters(index: Index) -> str | None:
    """`index` as a sum of the loops' counters times strides, if it is one."""
    start = int(index.flat[0])
    axes = range(index.ndim)
    strides = [int(index.take(1, axis).flat[0]) - start for axis in axes]
    if (index != start + np.tensordot(strides, np.indices(index.shape), 1)).any():
        return None
    terms = [COUNTERS[axis] if strides[axis] == 1 else f"{strides[axis]} * {COUNTERS[axis]}" for axis in axes]
    terms = [str(start)] * bool(start) + [term for term, stride in zip(terms, strides, strict=True) if stride]
    return " + ".join(terms).replace("+ -", "- ") or "0"

"""One step of a policy as a list of loops over float arrays, for a single robot.

A tensor is a `Formula`: a C expression over elements of arrays. Slicing or transposing one changes only which elements
it reads, and arithmetic makes it longer. Nothing is computed until a formula is stored.
"""

import math
import string
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

Index = NDArray[np.int64]
Floats = NDArray[np.float32]
ATOM, PRODUCT, SUM, OTHER = range(4)  # how loosely an expression binds


@dataclass(eq=False)
class Array:
    size: int
    name: str = ""  # inputs have one from the start; the others get theirs when the program is written out
    values: Floats | None = None  # of a constant


@dataclass(frozen=True, eq=False)
class Element:
    """For each place in a tensor, an element of `array`."""

    array: Array
    index: Index
    is_place: bool = False  # the C takes its address


@dataclass(frozen=True, eq=False)
class Formula:
    shape: tuple[int, ...]
    parts: tuple[str | Element, ...]
    binds: int = ATOM

    @staticmethod
    def of(array: Array, shape: tuple[int, ...]) -> "Formula":
        return Formula(shape, (Element(array, places(shape)),))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def elements(self) -> list[Element]:
        return [part for part in self.parts if isinstance(part, Element)]

    def picked(self, chosen: Index) -> "Formula":
        """The tensor whose entries are this one's at the flat places `chosen`."""
        parts = (
            replace(part, index=np.asarray(part.index.ravel()[chosen])) if isinstance(part, Element) else part
            for part in self.parts
        )
        return Formula(chosen.shape, tuple(parts), self.binds)


Value = Formula | np.ndarray  # an ndarray is known before the robot runs


@dataclass(frozen=True, eq=False)
class Loop:
    """`target = formula`. With `fold`, the formula has further axes at its end, over which `total` is gathered."""

    target: Element
    formula: Formula
    fold: tuple[float, str] | None = None  # total's first value, and the statement that takes in one more

    @property
    def reads(self) -> list[Array]:
        return [element.array for element in self.formula.elements]


@dataclass(frozen=True, eq=False)
class Layer:
    """`target = source @ weights + bias`, where `source` is a run of neighbours."""

    target: Element
    source: Element
    weights: Floats  # (inputs, outputs)
    bias: Floats | None

    @property
    def reads(self) -> list[Array]:
        return [self.source.array]


def places(shape: Sequence[int]) -> Index:
    return np.arange(math.prod(shape), dtype=np.int64).reshape(shape)


def literal(value: float | np.floating) -> str:
    """The shortest text that a C compiler reads back as the same float32."""
    number = np.float32(value)
    if np.isfinite(number):
        return f"{number!s}f"
    return "NAN" if np.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"


@dataclass
class Program:
    inputs: dict[str, Array] = field(default_factory=dict)
    outputs: dict[str, Array] = field(default_factory=dict)
    statements: list[Loop | Layer] = field(default_factory=list)
    _constants: dict[bytes, Array] = field(default_factory=dict)

    @property
    def weights(self) -> int:
        """How many weights and biases its layers have."""
        layers = [statement for statement in self.statements if isinstance(statement, Layer)]
        return sum(layer.weights.size + (0 if layer.bias is None else layer.bias.size) for layer in layers)

    def formula(self, value: Value) -> Formula:
        if isinstance(value, Formula):
            return value
        numbers = np.ascontiguousarray(value, np.float32).ravel()
        if numbers.size and (numbers == numbers[0]).all():
            return Formula(value.shape, (literal(numbers[0]),))
        array = self._constants.setdefault(numbers.tobytes(), Array(numbers.size, values=numbers))
        return Formula.of(array, value.shape)

    def stored(self, value: Value) -> Formula:
        """Computes `value` into a new array."""
        result = Formula.of(Array(math.prod(value.shape)), value.shape)
        self.write(result, value)
        return result

    def settled(self, value: Value) -> Formula:
        """`value` in a form that is free to read again and again."""
        formula = self.formula(value)
        return formula if len(formula.parts) == 1 else self.stored(formula)

    def write(self, target: Formula, value: Value) -> None:
        if target.size:
            self.statements.append(Loop(target.elements[0], self.formula(value)))

    def picked(self, value: Value, chosen: Index) -> Formula:
        formula = self.formula(value)
        return (self.settled(formula) if chosen.size > formula.size else formula).picked(chosen)

    def apply(self, template: str, *operands: Value, binds: int = ATOM) -> Formula:
        """Element by element, with broadcasting. `{}` in `template` stands for each operand in turn."""
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        parts: list[str | Element] = []
        waiting = [self.picked(operand, np.broadcast_to(places(operand.shape), shape)) for operand in operands]
        for text, slot, _, _ in string.Formatter().parse(template):
            parts.append(text)
            if slot is not None:
                operand = waiting.pop(0)
                # An operand that binds as loosely as its operator keeps its place only on the left.
                leftmost = parts == [""] and binds != OTHER
                bare = binds == ATOM or operand.binds < binds or (leftmost and operand.binds == binds)
                parts += operand.parts if bare else ("(", *operand.parts, ")")
        return Formula(shape, tuple(parts), binds)

    def looked_up(self, table: np.ndarray, rows: Value) -> Formula:
        """Rows of a constant. An index that is out of range, or not a number, takes the nearer end or the first row."""
        numbers = np.ascontiguousarray(table, np.float32).ravel()
        array = self._constants.setdefault(numbers.tobytes(), Array(numbers.size, values=numbers))
        rows = self.settled(rows)
        within = self.stored(self.apply(f"{{}} > 0.0f ? smaller({{}}, {literal(len(table) - 1)}) : 0.0f", rows, rows))
        shape = rows.shape + table.shape[1:]
        first = Element(array, np.broadcast_to(places(table.shape[1:]), shape), is_place=True)
        row = within.picked(np.broadcast_to(places(rows.shape + (1,) * (table.ndim - 1)), shape))
        return self.stored(
            Formula(shape, ("(&", first, f")[{numbers.size // len(table)} * (int32_t)", *row.parts, "]"))
        )

    def folded(self, value: Value, axes: Sequence[int], first: float, statement: str) -> Formula:
        """Gathers `value` along `axes`, which stay with length 1."""
        shape = value.shape
        axes = sorted({axis % len(shape) for axis in axes})
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        target = Element(Array(math.prod(sizes := [shape[axis] for axis in kept])), places(sizes))
        formula = self.picked(value, places(shape).transpose(*kept, *axes))
        self.statements.append(Loop(target, formula, (first, statement)))
        return Formula.of(target.array, tuple(1 if axis in axes else size for axis, size in enumerate(shape)))

    def layer(self, value: Formula, weights: Floats, bias: Floats | None) -> Formula:
        """`value` is one row."""
        if len(value.parts) > 1 or not value.elements or (np.diff(value.elements[0].index.ravel()) != 1).any():
            value = self.stored(value)
        result = Formula.of(Array(weights.shape[1]), (*value.shape[:-1], weights.shape[1]))
        self.statements.append(Layer(result.elements[0], value.elements[0], weights, bias))
        return result

    def pruned(self) -> "Program":
        """Without what no output needs."""
        needed = set(self.outputs.values())
        kept = []
        for statement in reversed(self.statements):
            if statement.target.array in needed:
                kept.append(statement)
                needed.update(statement.reads)
        return replace(self, statements=kept[::-1])

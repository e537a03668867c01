"""Symbolic scalars. Arithmetic on them records a graph, with constants folded and equal expressions shared.

Constants stay Python floats, so a robot's zero offsets and axis-aligned joints cost nothing. Nothing here knows
a back end; one has to provide these operations:

    load(row)  substep  add  sub  mul  div  neg  abs  sqrt  round  min  max  less(a, b)
    select(mask, a, b)  rare(mask, a, b)  lookup(index)

`rare` means the same as `select`, and adds that the mask is seldom true, so that skipping `a` will pay.
`lookup` reads a table that all environments share, and must stay inside it whatever the index.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

Scalar = Any  # a Symbol or a float
NEGLIGIBLE = 1e-12  # what rounding leaves of the zeros and ones in a rotation matrix
CACHE_LINE = 16  # floats
_order = attrgetter("index")


class Graph:
    """All symbols of one trace."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], Symbol] = {}

    def node(self, op: str, *args: Scalar) -> "Symbol":
        """The one symbol for this operation on these arguments."""
        key = (op, *args)
        if key not in self._known:
            self._known[key] = Symbol(self, len(self._known), op, args)
        return self._known[key]


class Symbol:
    """Signs are pulled outward and operands sorted, so that more expressions come out equal."""

    __slots__ = ("args", "graph", "index", "op")

    def __init__(self, graph: Graph, index: int, op: str, args: tuple[Scalar, ...]) -> None:
        self.graph = graph
        self.index = index  # above those of its arguments
        self.op = op
        self.args = args

    def __repr__(self) -> str:
        return f"v{self.index}"

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known yet: use where() in place of if")

    def __neg__(self) -> "Symbol":
        return self.args[0] if self.op == "neg" else self.graph.node("neg", self)

    def __add__(self, other: Scalar) -> Scalar:
        if isinstance(other, np.ndarray):
            return NotImplemented
        if not isinstance(other, Symbol):
            return self if abs(other) < NEGLIGIBLE**2 else self.graph.node("add", self, float(other))
        if self.op == "neg" and other.op == "neg":
            return -(-self + -other)
        if self.op == "neg" or other.op == "neg":
            plus, minus = (other, -self) if self.op == "neg" else (self, -other)
            if plus.index <= minus.index:
                return 0.0 if plus is minus else self.graph.node("sub", plus, minus)
            return -self.graph.node("sub", minus, plus)
        return self.graph.node("add", *sorted((self, other), key=_order))

    def __mul__(self, other: Scalar) -> Scalar:
        if isinstance(other, np.ndarray):
            return NotImplemented
        if self.op == "neg":
            return -(-self * other)
        if isinstance(other, Symbol):
            return -(self * -other) if other.op == "neg" else self.graph.node("mul", *sorted((self, other), key=_order))
        if other == 0:
            return 0.0
        if other < 0:
            return -(self * -other)
        return self if abs(other - 1) < NEGLIGIBLE else self.graph.node("mul", self, float(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Scalar) -> Scalar:
        return self + -other

    def __rsub__(self, other: Scalar) -> Scalar:
        return -self + other

    def __truediv__(self, other: Scalar) -> Scalar:
        return self * (1.0 / other)

    def __rtruediv__(self, other: Scalar) -> Scalar:
        return other * self.graph.node("div", 1.0, self)

    def __abs__(self) -> "Symbol":
        return self.graph.node("abs", -self if self.op == "neg" else self)

    def __lt__(self, other: Scalar) -> "Symbol":
        return _apply("less", self, other)

    def __gt__(self, other: Scalar) -> "Symbol":
        return _apply("less", other, self)


def _apply(op: str, *args: Scalar) -> Symbol:
    graph = next(arg.graph for arg in args if isinstance(arg, Symbol))
    return graph.node(op, *(arg if isinstance(arg, Symbol) else float(arg) for arg in args))


def _constant(*args: Scalar) -> bool:
    return not any(isinstance(arg, Symbol) for arg in args)


def sqrt(x: Scalar) -> Scalar:
    return math.sqrt(x) if _constant(x) else _apply("sqrt", x)


def minimum(a: Scalar, b: Scalar) -> Scalar:
    return min(a, b) if _constant(a, b) else a if b == math.inf else _apply("min", a, b)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    return max(a, b) if _constant(a, b) else a if b == -math.inf else _apply("max", a, b)


def clip(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return minimum(maximum(x, low), high)


def where(mask: Scalar, a: Scalar, b: Scalar, op: str = "select") -> Scalar:
    if _constant(mask):
        return a if mask else b
    return a if a == b else _apply(op, mask, a, b)


def rarely(mask: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """`where`, for a mask that is seldom true."""
    return where(mask, a, b, "rare")


def nearest(x: Scalar) -> Scalar:
    """The nearest whole number."""
    return float(round(x)) if _constant(x) else _apply("round", x)


def lookup(index: Symbol) -> Symbol:
    """An entry of the table that the kernel is run with."""
    return _apply("lookup", index)


def polynomial(x: Scalar, *coefficients: float) -> Scalar:
    """Lowest power first."""
    total: Scalar = 0.0
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def _fitted(function: Callable[[np.ndarray], np.ndarray]) -> list[float]:
    """Five coefficients in x^2 that follow an even function of x most closely from -0.5 to 0.5."""
    fit = np.polynomial.Chebyshev.interpolate(lambda square: function(np.sqrt(square)), 4, [0, 0.25])
    return [float(np.float32(value)) for value in fit.convert(kind=np.polynomial.Polynomial).coef]


_HALF_SINE = _fitted(lambda turns: np.pi * np.sinc(turns))  # over turns
_TWICE_HALF_COSINE = _fitted(lambda turns: 2 * np.cos(np.pi * turns))


def sincos(angle: Scalar) -> tuple[Scalar, Scalar]:
    """Good to float32, for any number of turns: polynomials at half of the wrapped angle."""
    turns = angle * (0.5 / math.pi)
    turns = turns - nearest(turns)
    square = turns * turns
    sin = turns * polynomial(square, *_HALF_SINE)
    twice_cos = polynomial(square, *_TWICE_HALF_COSINE)
    return sin * twice_cos, 1.0 - 2.0 * (sin * sin)


def exp(x: Scalar) -> Scalar:
    """Good to float32's rounding of 1, or of the result if that is larger: a series at x / 64, squared six times."""
    small = minimum(40.0, maximum(-20.0, x)) * (1 / 64)  # in this order NaN passes through
    excess = small * polynomial(small, *(1 / math.factorial(power) for power in range(1, 9)))
    for _ in range(6):
        excess = excess * (excess + 2.0)
    return excess + 1.0


@dataclass(frozen=True)
class Program:
    """Rows of a kernel's data, and what to put in them.

    `step` runs once per substep, and each run loads what the last one made. Then `outputs` runs once.
    """

    step: dict[int, Scalar]
    outputs: dict[int, Scalar]

    def digest(self) -> str:
        """It differs between any two programs that do."""
        symbols = needed([*self.step.values(), *self.outputs.values()])
        text = repr([self.step, self.outputs, [(symbol, symbol.op, symbol.args) for symbol in symbols]])
        return hashlib.sha256(text.encode()).hexdigest()


def row_stride(num_envs: int) -> int:
    """Floats in a row of a kernel's data. An odd number of cache lines spreads the rows over the cache's sets."""
    return (math.ceil(num_envs / CACHE_LINE) | 1) * CACHE_LINE


def rare_choices(symbols: list[Symbol]) -> dict[Symbol, list[Symbol]]:
    """Those that `rarely` made, by their mask."""
    choices: dict[Symbol, list[Symbol]] = {}
    for symbol in symbols:
        if symbol.op == "rare":
            choices.setdefault(symbol.args[0], []).append(symbol)
    return choices


def needed(roots: list[Scalar], skip_rare: bool = False) -> list[Symbol]:
    """The symbols that `roots` depend on, arguments first; optionally without the rare branches."""
    seen: set[Symbol] = set()
    stack = list(roots)
    while stack:
        symbol = stack.pop()
        if isinstance(symbol, Symbol) and symbol not in seen:
            seen.add(symbol)
            stack.extend(symbol.args[::2] if skip_rare and symbol.op == "rare" else symbol.args)
    return sorted(seen, key=_order)

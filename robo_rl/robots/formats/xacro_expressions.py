"""Evaluates the Python expressions in xacro's `${...}` without running any of the file's code.

The syntax tree is walked here. Values are plain data, only the functions listed below can be called, and all work
is counted.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from robo_rl.errors import InputError, first_line

MAX_STEPS = 300_000
MAX_ITEMS = 20_000
MAX_CHARACTERS = 20_000
MAX_EXPRESSION = 5000
Lookup = Callable[[str], Any]


def _power(base: Any, exponent: Any) -> float:
    result = math.pow(base, exponent)  # overflows at once, where an integer power would grow for hours
    return base**exponent if isinstance(base, int) and abs(result) < 2**63 and 0 <= exponent < 64 else result


def _times(left: Any, right: Any) -> Any:
    for sequence, count in ((left, right), (right, left)):
        if isinstance(sequence, Sequence) and isinstance(count, int) and len(sequence) * count > MAX_ITEMS:
            raise ValueError(f"it repeats to over {MAX_ITEMS:,} items")
    return left * right


def _remainder(left: Any, right: Any) -> Any:
    if isinstance(left, str | bytes):
        raise TypeError("text can't be formatted with %; join it with +")
    return left % right


def _rounded(value: float, digits: int | None = None) -> float:
    return round(value) if digits is None else round(value, max(digits, -400))


def _tokens(text: str, sep: str = ",; ", skip_empty: bool = True) -> list[str]:
    tokens = re.split(f"[{re.escape(sep)}]", text) if sep else [text]
    return [token for token in tokens if token or not skip_empty]


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: _times,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: _remainder,
    ast.Pow: _power,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}
_MATH_NAMES = """pi e tau inf sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh sqrt cbrt exp log log2
    log10 pow hypot fabs floor ceil trunc fmod copysign radians degrees isclose isnan isinf isfinite"""
_MATH = {name: getattr(math, name) for name in _MATH_NAMES.split()}
_PYTHON: dict[str, Any] = {
    **{function.__name__: function for function in (abs, all, any, bool, dict, float, int, len, list, str, tuple)},
    "min": lambda *values: min(*values),  # these leave out `key`, which would call a function uncounted
    "max": lambda *values: max(*values),
    "sorted": lambda values: sorted(values),
    "sum": lambda values: sum(values),
    "round": _rounded,
    "range": lambda *bounds: list(range(*bounds)[: MAX_ITEMS + 1]),
}
_DICT_METHODS: dict[str, Callable[..., Any]] = {
    "get": dict.get,
    "keys": list,
    "values": lambda data: list(data.values()),
    "items": lambda data: list(data.items()),
}


@lru_cache(maxsize=4096)
def _parsed(source: str) -> ast.expr:
    if len(source) > MAX_EXPRESSION:
        raise ValueError(f"it is over {MAX_EXPRESSION} characters long")
    return ast.parse(source.strip(), mode="eval").body


class Evaluator:
    def __init__(self, xacro_functions: Mapping[str, Callable[..., Any]]) -> None:
        self._steps = 0
        xacro = {"tokenize": _tokens, "dotify": dict, **xacro_functions}
        self.builtins = {**_MATH, **_PYTHON, **xacro, "math": _MATH, "python": _PYTHON, "xacro": xacro}

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise InputError(f"expanding it takes over {MAX_STEPS:,} steps. Look for macros or values that multiply")

    def bounded(self, value: Any) -> Any:
        """Counts a value as if written out: lists that hold each other, or YAML's aliases, are small only in memory."""
        parts = [value]
        characters = 0
        for part in parts:
            if isinstance(part, str | bytes):
                characters += len(part)
            elif isinstance(part, dict):
                parts += [*part, *part.values()]
            elif isinstance(part, list | tuple | set):
                parts += part
            too_long = characters > MAX_CHARACTERS * (1 if part is value else 10)
            if too_long or len(parts) > MAX_ITEMS or (isinstance(part, int) and part.bit_length() > 1024):
                raise InputError(f"a value grows past the limit of {MAX_ITEMS:,} items or characters. Shorten it")
        self.spend(len(parts) // 4 + characters // 50)
        return value

    def evaluate(self, source: str, lookup: Lookup) -> Any:
        """`lookup` gives a name's value, or raises NameError."""
        self.spend(len(source) // 20)
        try:
            return self._value(_parsed(source), lookup)
        except InputError:
            raise
        except (ArithmeticError, LookupError, MemoryError, NameError, SyntaxError, TypeError, ValueError) as error:
            cause = f"there is no key {error}" if isinstance(error, KeyError) else first_line(error)
            raise InputError(f"cannot evaluate ${{{source[:100]}}}: {cause}. Correct it") from None

    def _value(self, node: ast.expr | None, lookup: Lookup) -> Any:
        def value(part: ast.expr | None) -> Any:
            return self._value(part, lookup)

        def apply(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
            for argument in (*arguments, *named.values()):
                self.bounded(argument)
            return self.bounded(function(*arguments, **named))

        self.spend()
        match node:
            case None:
                return None
            case ast.Constant(constant) if isinstance(constant, int | float | str | None):
                return constant
            case ast.Name(name):
                return lookup(name)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], value(left), value(right))
            case ast.BoolOp(op, operands):
                for operand in operands:
                    if bool(result := value(operand)) == isinstance(op, ast.Or):
                        break
                return result
            case ast.Compare(left, comparisons, operands):
                last = value(left)
                for comparison, operand in zip(comparisons, operands, strict=True):
                    if not apply(_OPERATORS[type(comparison)], last, last := value(operand)):
                        return False
                return True
            case ast.IfExp(condition, then, otherwise):
                return value(then if value(condition) else otherwise)
            case ast.List(items) | ast.Tuple(items):
                return self.bounded((list if isinstance(node, ast.List) else tuple)(map(value, items)))
            case ast.Dict(keys, items):
                return self.bounded(dict(zip(map(value, keys), map(value, items), strict=True)))
            case ast.Subscript(container, ast.Slice(start, stop, step)):
                return apply(operator.getitem, value(container), slice(value(start), value(stop), value(step)))
            case ast.Subscript(container, key):
                return _item(value(container), value(key))
            case ast.Attribute(container, key):
                return _member(value(container), key)
            case ast.Call(function, arguments, keywords):
                return apply(value(function), *map(value, arguments), **{str(k.arg): value(k.value) for k in keywords})
        raise SyntaxError(f"'{ast.unparse(node)[:60]}' is beyond the arithmetic that is allowed")


def _item(container: Any, key: Any) -> Any:
    if not isinstance(container, Mapping | list | tuple | str):
        raise TypeError("only text, lists and dictionaries have items")
    return container[key]


def _member(container: Any, key: str) -> Any:
    """A dot reads a key of a dictionary. It never reaches Python's own attributes."""
    if not isinstance(container, Mapping):
        raise TypeError(f"'.{key}' is not allowed: a dot only reads from math, xacro, python, YAML data and includes")
    if key in _DICT_METHODS and isinstance(container, dict) and key not in container:
        return lambda *arguments: _DICT_METHODS[key](container, *arguments)
    return container[key]

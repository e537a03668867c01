"""The ONNX operators that C export knows, each as formulas. Booleans are floats, 0 or 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from robo_rl.embedded.program import ATOM, OTHER, PRODUCT, SUM, Array, Formula, Program, Value, places


class UnsupportedUse(Exception):
    """Completes the sentence 'C export does not support this operator ...'."""


@dataclass(frozen=True)
class Call:
    program: Program
    inputs: Sequence[Any]  # a Value, or None for an optional one that is left out
    attributes: dict[str, Any]
    opset: int

    def optional(self, position: int, attribute: str = "") -> Any:
        """Older operator sets have as an attribute what later ones take as an input."""
        if position < len(self.inputs) and self.inputs[position] is not None:
            return self.inputs[position]
        return np.array(self.attributes[attribute]) if attribute in self.attributes else None

    def number(self, attribute: str, default: float) -> np.ndarray:
        return np.array(self.attributes.get(attribute, default), np.float32)


# These only choose elements of their first input.
MOVES = frozenset(
    {"Expand", "Flatten", "Gather", "GatherElements", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
    | {"Transpose", "Unsqueeze"}
)
# These need only the shape of a tensor, or no tensor that changes.
SHAPES, SOURCES = frozenset({"Shape", "Size"}), frozenset({"Constant", "ConstantOfShape", "Range"})

FUNCTIONS = {"Abs": "fabsf", "Ceil": "ceilf", "Floor": "floorf", "Round": "rintf", "Sign": "sign", "Relu": "relu"}
FUNCTIONS |= {"Sin": "sine", "Cos": "cosine", "Sigmoid": "sigmoid", "Softplus": "softplus", "Softsign": "softsign"}
FUNCTIONS |= {name: f"{name.lower()}f" for name in ("Acos", "Asin", "Atan", "Erf", "Exp", "Log", "Sqrt", "Tanh")}
EXPRESSIONS = {
    **{name: (function + "({})", ATOM) for name, function in FUNCTIONS.items()},
    **{"Add": ("{} + {}", SUM), "Sub": ("{} - {}", SUM), "Mul": ("{} * {}", PRODUCT), "Div": ("{} / {}", PRODUCT)},
    **{"Neg": ("-{}", PRODUCT), "Reciprocal": ("1.0f / {}", PRODUCT), "Where": ("{} != 0.0f ? {} : {}", OTHER)},
    **{"Less": ("truth({} < {})", ATOM), "LessOrEqual": ("truth({} <= {})", ATOM), "Equal": ("truth({} == {})", ATOM)},
    **{"Greater": ("truth({} > {})", ATOM), "GreaterOrEqual": ("truth({} >= {})", ATOM)},
    **{"And": ("{} * {}", PRODUCT), "Or": ("larger({}, {})", ATOM), "Not": ("1.0f - {}", SUM)},
    "PRelu": ("leaky({}, {})", ATOM),
}
ADDING = (0.0, "total += {}")
LARGEST = (-math.inf, "total = larger(total, {})")
SMALLEST = (math.inf, "total = smaller(total, {})")


def _do(program: Program, operator: str, *operands: Value) -> Formula:
    template, binds = EXPRESSIONS[operator]
    if template.startswith("truth"):  # a comparison binds more tightly than a choice
        operands = tuple(program.stored(x) if isinstance(x, Formula) and x.binds == OTHER else x for x in operands)
    return program.apply(template, *operands, binds=binds)


def _pairwise(template: str, binds: int, call: Call) -> Value:
    return reduce(lambda left, right: call.program.apply(template, left, right, binds=binds), call.inputs)


def _clip(call: Call) -> Formula:
    value = call.inputs[0]
    low = call.optional(1, "min")
    high = call.optional(2, "max")
    if low is not None and high is not None:
        return call.program.apply("clip({}, {}, {})", value, low, high)
    if low is not None:
        return call.program.apply("larger({}, {})", value, low)
    return value if high is None else call.program.apply("smaller({}, {})", value, high)


def _cast(call: Call) -> Value:
    if call.attributes["to"] == TensorProto.BOOL:
        return call.program.apply("1.0f - {}", _do(call.program, "Equal", call.inputs[0], np.zeros(())), binds=SUM)
    if call.attributes["to"] != TensorProto.FLOAT:
        raise UnsupportedUse(f"to {TensorProto.DataType.Name(call.attributes['to']).lower()}")
    return call.inputs[0]


def _power(call: Call) -> Formula:
    base, exponent = call.inputs
    if isinstance(exponent, np.ndarray) and exponent.shape == () and exponent == 2:
        return call.program.apply("square({})", base)
    return call.program.apply("powf({}, {})", base, exponent)


def _remainder(call: Call) -> Formula:
    return call.program.apply("fmodf({}, {})", *call.inputs)  # ONNX allows no other kind on floats


def _selu(call: Call) -> Formula:
    curve = call.program.apply("elu({}, {})", call.inputs[0], call.number("alpha", 1.6732632423543772))
    return _do(call.program, "Mul", call.number("gamma", 1.0507009873554805), curve)


def _concat(call: Call) -> Formula:
    program = call.program
    axis = call.attributes["axis"]
    parts = [part for part in call.inputs if math.prod(part.shape)] or call.inputs[:1]
    shape = np.concatenate([np.empty(part.shape, bool) for part in parts], axis).shape
    result = Formula.of(Array(math.prod(shape)), shape)
    ends = np.cumsum([part.shape[axis] for part in parts])
    for part, chosen in zip(parts, np.split(places(shape), ends[:-1], axis), strict=True):
        program.write(result.picked(chosen), part)
    return result


def _mean(program: Program, value: Value, axes: Sequence[int]) -> Formula:
    total = program.folded(value, axes, *ADDING)
    return _do(program, "Div", total, np.array(math.prod(value.shape) / total.size))


def _length(program: Program, value: Value, axes: Sequence[int]) -> Formula:
    return _do(program, "Sqrt", program.folded(program.apply("square({})", value), axes, *ADDING))


def _reduction(how: Callable[[Program, Value, Sequence[int]], Formula] | tuple[float, str], call: Call) -> Value:
    value = call.inputs[0]
    given = call.optional(1, "axes")
    if not value.size:
        raise UnsupportedUse("on an empty tensor")
    if isinstance(given, Formula):
        raise UnsupportedUse("with axes that change from step to step")
    axes = [] if given is None else [int(axis) % len(value.shape) for axis in given]
    if not axes and call.attributes.get("noop_with_empty_axes"):
        raise UnsupportedUse("without axes")
    axes = axes or [*range(len(value.shape))]
    result = how(call.program, value, axes) if callable(how) else call.program.folded(value, axes, *how)
    return result if call.attributes.get("keepdims", 1) else result.picked(places(result.shape).squeeze(tuple(axes)))


def _softmax(call: Call) -> Formula:
    program = call.program
    value = call.program.settled(call.inputs[0])
    axis = call.attributes.get("axis", -1 if call.opset >= 13 else 1) % len(value.shape)
    axes = [axis] if call.opset >= 13 else [*range(axis, len(value.shape))]
    powers = program.stored(_do(program, "Exp", _do(program, "Sub", value, program.folded(value, axes, *LARGEST))))
    return _do(program, "Div", powers, program.folded(powers, axes, *ADDING))


def _layer_norm(call: Call) -> Formula:
    program = call.program
    value = call.program.settled(call.inputs[0])
    axes = [*range(call.attributes.get("axis", -1) % len(value.shape), len(value.shape))]
    centred = program.stored(_do(program, "Sub", value, _mean(program, value, axes)))
    variance = _mean(program, program.apply("square({})", centred), axes)
    spread = _do(program, "Sqrt", _do(program, "Add", variance, call.number("epsilon", 1e-5)))
    scaled = _do(program, "Mul", _do(program, "Div", centred, spread), call.inputs[1])
    return scaled if call.optional(2) is None else _do(program, "Add", scaled, call.inputs[2])


def _product(program: Program, left: Value, right: Value, bias: Value | None) -> Formula:
    """`left @ right + bias`, as NumPy has it."""
    one_row = isinstance(left, Formula) and 0 < left.size == left.shape[-1]
    if isinstance(left, Formula) and one_row and isinstance(right, np.ndarray) and right.ndim == 2 and right.size:
        if isinstance(bias, np.ndarray) and bias.size == right.shape[1] and bias.ndim <= len(left.shape):
            return program.layer(left, right.astype(np.float32), bias.astype(np.float32).ravel())
        result = program.layer(left, right.astype(np.float32), None)
    else:
        rows, columns = places(left.shape), places(right.shape)
        shape = np.shape(np.zeros(left.shape, bool) @ np.zeros(right.shape, bool))
        columns = columns[:, None] if columns.ndim == 1 else columns
        terms = program.picked(left, np.atleast_2d(rows)[..., None]), program.picked(right, columns[..., None, :, :])
        factors = program.apply("{}, {}", *terms)
        result = program.folded(factors, [-2], 0.0, "total = MULTIPLY_ADD({}, total)").picked(places(shape))
    return result if bias is None else _do(program, "Add", result, bias)


def _gemm(call: Call) -> Formula:
    program = call.program

    def prepared(value: Any, scale: str = "", turn: str = "") -> Any:
        factor = call.number(scale, 1.0)
        turned = call.attributes.get(turn)
        if not isinstance(value, Formula):
            return None if value is None else np.asarray((value.T if turned else value) * factor)
        value = value.picked(places(value.shape).T) if turned else value
        return value if factor == 1 else _do(program, "Mul", value, factor)

    left, right = prepared(call.inputs[0], turn="transA"), prepared(call.inputs[1], "alpha", "transB")
    return _product(program, left, right, prepared(call.optional(2), "beta"))


def _expression(operator: str, call: Call) -> Formula:
    return _do(call.program, operator, *call.inputs)


COMPUTED: dict[str, Callable[[Call], Value]] = {
    **{name: partial(_expression, name) for name in EXPRESSIONS},
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _concat,
    "Elu": lambda call: call.program.apply("elu({}, {})", call.inputs[0], call.number("alpha", 1.0)),
    "Gemm": _gemm,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda call: _do(call.program, "PRelu", call.inputs[0], call.number("alpha", 0.01)),
    "MatMul": lambda call: _product(call.program, call.inputs[0], call.inputs[1], call.optional(2)),
    "Max": partial(_pairwise, "larger({}, {})", ATOM),
    "Min": partial(_pairwise, "smaller({}, {})", ATOM),
    "Mod": _remainder,
    "Pow": _power,
    "ReduceL2": partial(_reduction, _length),
    "ReduceMax": partial(_reduction, LARGEST),
    "ReduceMean": partial(_reduction, _mean),
    "ReduceMin": partial(_reduction, SMALLEST),
    "ReduceSum": partial(_reduction, ADDING),
    "Selu": _selu,
    "Softmax": _softmax,
    "Sum": partial(_pairwise, "{} + {}", SUM),
}
SUPPORTED = MOVES | SHAPES | SOURCES | COMPUTED.keys()

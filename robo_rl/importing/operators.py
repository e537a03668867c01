"""ONNX operators of a network for one robot, as operations on rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper

from robo_rl.embedded.lowering import evaluated
from robo_rl.embedded.program import places
from robo_rl.errors import InputError
from robo_rl.policy_builder import Row

MAX_WIDTH = 100_000
MOVES = {"Identity", "Squeeze", "Unsqueeze", "Reshape", "Flatten", "Transpose", "Slice", "Split", "Gather", "Expand"}
ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Min", "Max", "Pow"}
FUNCTIONS = {"Elu", "Relu", "LeakyRelu", "Selu", "Tanh", "Sigmoid", "Softplus", "Softsign", "Erf", "Exp", "Sqrt", "Neg"}
LAYERS = {"Gemm", "MatMul", "LSTM", "GRU"}
OPERATORS = MOVES | ARITHMETIC | FUNCTIONS | LAYERS
OPERATORS |= {"Concat", "Clip", "Cast", "Shape", "Constant", "ConstantOfShape", "LayerNormalization"}


@dataclass(frozen=True)
class Changing:
    """A tensor of the original, as it is for one robot. `row` has its elements in order."""

    row: Row
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.row.width


def most_values(node: onnx.NodeProto, inputs: Sequence[Any]) -> float:
    """No result is larger than this."""
    given = [value for value in inputs if value is not None]
    if node.op_type in ("Expand", "ConstantOfShape"):
        return math.prod(np.abs(given[-1], dtype=float).clip(min=1).ravel()) * given[0].size
    if node.op_type in ARITHMETIC | {"Clip"}:
        return math.prod(np.broadcast_shapes(*(value.shape for value in given)))
    if node.op_type == "Gather" or (node.op_type in LAYERS and not isinstance(given[0], Changing)):
        return given[0].size * given[1].size
    return sum(value.size for value in given)


def results(node: onnx.NodeProto, inputs: Sequence[Any], opset: int) -> Sequence[Any]:
    kind = node.op_type
    changing = [value for value in inputs if isinstance(value, Changing)]
    if not changing:
        return evaluated(node, inputs, opset)
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    first = inputs[0]
    builder = changing[0].row.builder
    if kind == "Concat":
        whole = builder.join([x.row if isinstance(x, Changing) else changing[0].row.filled(x.ravel()) for x in inputs])
        ends = np.cumsum([value.size for value in inputs])
        parts = [places(value.shape) + end - value.size for value, end in zip(inputs, ends, strict=True)]
        return [_picked(whole, np.concatenate(parts, attributes["axis"]))]
    if kind in ARITHMETIC:
        shape = np.broadcast_shapes(*(value.shape for value in inputs))
        operands = [
            _picked(x.row, np.broadcast_to(places(x.shape), shape)).row
            if isinstance(x, Changing)
            else np.broadcast_to(x, shape).ravel()
            for x in inputs
        ]
        return [Changing(builder.node(kind, operands, math.prod(shape)), shape)]
    if kind in ("LSTM", "GRU"):
        return _recurrent(kind, inputs, attributes)
    if len(changing) > 1 or first is not changing[0]:
        raise InputError(f"its {kind} has weights or indices that change. Give an MLP, LSTM or GRU")
    if kind in MOVES | {"Shape"}:
        moved = evaluated(node, [places(first.shape), *inputs[1:]], opset)
        return moved if kind == "Shape" else [_picked(first.row, chosen) for chosen in moved]
    if kind in FUNCTIONS:
        return [Changing(first.row.apply(kind, **attributes), first.shape)]
    if kind == "Clip":
        given = dict(zip(("min", "max"), inputs[1:], strict=False)) | attributes
        stated = {key: bound for key, bound in given.items() if bound is not None}
        low, high = stated.get("min", -np.inf), stated.get("max", np.inf)
        return [Changing(first.row.clip(low, high), first.shape)]
    if kind == "Cast" and attributes["to"] == onnx.TensorProto.FLOAT:
        return [first]
    if kind == "LayerNormalization" and first.size == first.shape[-1]:
        return [Changing(first.row.apply(kind, *inputs[1:], epsilon=attributes.get("epsilon", 1e-5)), first.shape)]
    if kind in ("Gemm", "MatMul") and not attributes.get("transA"):
        weights = (inputs[1] if attributes.get("transB") else inputs[1].T) * np.float32(attributes.get("alpha", 1))
        bias = np.ravel(inputs[2]) * np.float32(attributes.get("beta", 1)) if len(inputs) > 2 else 0.0
        return [Changing(first.row.dense(weights, bias), (*first.shape[:-1], len(weights)))]
    raise InputError(f"its use of {kind} is not supported. Give an MLP, with or without an LSTM or GRU before it")


def _picked(row: Row, chosen: np.ndarray) -> Changing:
    if chosen.size > MAX_WIDTH:
        raise InputError(f"it has a layer of over {MAX_WIDTH:,} values. Check that it is the right file")
    return Changing(row[chosen.ravel()], chosen.shape)


def _recurrent(kind: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Changing]:
    padded: list[Any] = [*inputs, *[None] * 8]
    given, weights, loops, biases, _, *memory = padded[: 7 if kind == "LSTM" else 6]
    if attributes.get("direction", b"forward") != b"forward" or not all(isinstance(x, Changing) for x in memory):
        raise InputError(f"its {kind} runs both ways, or its memory is not in h_in and c_in. Export it again")
    if kind == "GRU" and not attributes.get("linear_before_reset"):
        raise InputError("its GRU resets before its linear layer, which torch's does not. Export it from torch")
    size = memory[0].size
    first, second = np.split(np.zeros(2 * len(weights[0])) if biases is None else biases[0], 2)
    order = (0, 2, 3, 1) if kind == "LSTM" else (1, 0, 2)  # torch's gates among ONNX's
    rows = np.concatenate([np.arange(size) + size * gate for gate in order])
    parts = (weights[0][rows], loops[0][rows], first[rows], second[rows])
    carried = recurrent_step(given.row, [x.row for x in memory], *parts)
    return [Changing(carried[0], (1, 1, 1, size)), *(Changing(row, (1, 1, size)) for row in carried)]


def recurrent_step(
    given: Row, memory: Sequence[Row], weights: np.ndarray, loops: np.ndarray, bias: ArrayLike, loop_bias: ArrayLike
) -> list[Row]:
    """One step of a GRU, or with two rows of memory an LSTM. The gates are in torch's order."""
    hidden = memory[0]
    size = memory[0].width
    fresh = given.dense(weights, bias)
    old = hidden.dense(loops, loop_bias)
    if len(memory) == 1:
        gates = (fresh[: 2 * size] + old[: 2 * size]).apply("Sigmoid")
        new = (fresh[2 * size :] + gates[:size] * old[2 * size :]).apply("Tanh")
        return [new + gates[size:] * (hidden - new)]
    both = fresh + old
    admit, keep, new, show = (both[gate * size : (gate + 1) * size] for gate in range(4))
    cell = keep.apply("Sigmoid") * memory[1] + admit.apply("Sigmoid") * new.apply("Tanh")
    return [show.apply("Sigmoid") * cell.apply("Tanh"), cell]

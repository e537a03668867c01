"""Writes a policy file from arithmetic on rows, for controllers that no training here has made. It needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from robo_rl.errors import InputError
from robo_rl.policy.metadata import Metadata
from robo_rl.policy.runtime import Policy

OPSET = 17
IR_VERSION = 8
EXAMPLES = 5


@dataclass(frozen=True, eq=False)
class Row:
    """A float32 tensor (batch, width). The other operand is a row, a number, or a number for each column."""

    builder: "Builder"
    name: str
    width: int

    def apply(self, operator: str, *others: "Row | ArrayLike", **attributes: Any) -> "Row":
        widths = [other.width if isinstance(other, Row) else np.size(other) for other in others]
        return self.builder.node(operator, [self, *others], max([self.width, *widths]), **attributes)

    def __add__(self, other: "Row | ArrayLike") -> "Row":
        return self.apply("Add", other) if isinstance(other, Row) or np.any(other) else self

    def __sub__(self, other: "Row | ArrayLike") -> "Row":
        return self.apply("Sub", other) if isinstance(other, Row) or np.any(other) else self

    def __mul__(self, other: "Row | ArrayLike") -> "Row":
        is_one = not isinstance(other, Row) and np.size(other) <= self.width and np.all(np.equal(other, 1))
        return self if is_one else self.apply("Mul", other)

    def __getitem__(self, columns: slice | ArrayLike) -> "Row":
        chosen = np.atleast_1d(np.arange(self.width)[columns])  # type: ignore[index]
        if np.array_equal(chosen, np.arange(self.width)):
            return self
        return self.builder.node("Gather", [self, self.builder.constant(chosen, np.int64)], len(chosen), axis=1)

    def dense(self, weights: np.ndarray, bias: ArrayLike = 0.0) -> "Row":
        """`weights` is (output, input)."""
        if weights.ndim != 2 or weights.shape[1] != self.width:
            raise ValueError(f"a layer of shape {weights.shape} gets {self.width} values")
        return self.builder.node("Gemm", [self, weights, np.broadcast_to(bias, len(weights))], len(weights), transB=1)

    def clip(self, low: ArrayLike, high: ArrayLike) -> "Row":
        row = self
        for operator, bound in (("Max", low), ("Min", high)):
            if np.isfinite(bound).any():
                row = row.apply(operator, np.clip(bound, -3e38, 3e38))
        return row

    def row_of(self, table: np.ndarray) -> "Row":
        """This is one whole number, which picks a row of `table`."""
        index = self.apply("Cast", to=onnx.TensorProto.INT64)
        return self.builder.node("Gather", [table, index], table.shape[1], axis=0).apply("Flatten")

    def filled(self, values: ArrayLike) -> "Row":
        """A row of constants, with this one's batch."""
        return self[[0] * np.size(values)] * 0.0 + values


class Builder:
    def __init__(self) -> None:
        self.inputs: dict[str, Row] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def input(self, name: str, width: int) -> Row:
        return self.inputs.setdefault(name, Row(self, name, width))

    def constant(self, values: ArrayLike, kind: type = np.float32) -> str:
        self._constants.append(numpy_helper.from_array(np.array(values, kind), f"constant_{len(self._constants)}"))
        return self._constants[-1].name

    def node(self, operator: str, operands: Sequence[Any], width: int, **attributes: Any) -> Row:
        """An operand is a row, the name of a constant, or numbers."""
        names = [x.name if isinstance(x, Row) else x if isinstance(x, str) else self.constant(x) for x in operands]
        self._nodes.append(helper.make_node(operator, names, [name := f"row_{len(self._nodes)}"], **attributes))
        return Row(self, name, width)

    def join(self, rows: Sequence[Row]) -> Row:
        return rows[0] if len(rows) == 1 else self.node("Concat", rows, sum(row.width for row in rows), axis=1)

    def model(self, outputs: Mapping[str, Row]) -> onnx.ModelProto:
        def described(rows: Mapping[str, Row]) -> list[onnx.ValueInfoProto]:
            kind = onnx.TensorProto.FLOAT
            return [helper.make_tensor_value_info(name, kind, ["batch", row.width]) for name, row in rows.items()]

        nodes = [*self._nodes, *(helper.make_node("Identity", [row.name], [name]) for name, row in outputs.items())]
        graph = helper.make_graph(nodes, "policy", described(self.inputs), described(outputs), self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)

    def policy(self, outputs: Mapping[str, Row], metadata: Metadata, appearance: str = "") -> Policy:
        """With examples, on readings near those of a robot that stands in its default pose."""
        model = self.model(outputs)
        rng = np.random.default_rng(0)

        def with_examples(examples: list[Any]) -> Policy:
            helper.set_model_props(model, replace(metadata, examples=examples).entries(appearance))
            return Policy(model.SerializeToString())

        policy = with_examples([])
        examples = []
        usual: dict[str, Any] = {"joint_pos": metadata.default_pos, "base_quat": [1, 0, 0, 0], "height_scan": -0.3}
        carried = policy.initial_state(1)
        for _ in range(EXAMPLES):
            given = {name: usual.get(name, 0) + rng.normal(0, 0.05, (1, *size)) for name, size in policy.inputs.items()}
            if "base_quat" in given:
                given["base_quat"] /= np.linalg.norm(given["base_quat"])
            sides = {"inputs": {name: row.astype(np.float32) for name, row in given.items()} | carried}
            sides["outputs"] = policy.step(sides["inputs"])
            if not all(np.isfinite(row).all() for row in sides["outputs"].values()):
                raise InputError("the policy's output is not finite on ordinary readings. Check its weights and scales")
            carried = {"state": sides["outputs"]["next_state"]}
            examples.append({side: {name: row[0].tolist() for name, row in sides[side].items()} for side in sides})
        return with_examples(examples)

"""A policy file as plain torch operations, which a tracer can follow and a GPU can run."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robo_rl.compiler.tracing import is_tracing, never_compiled, section, untraced
from robo_rl.policy.runtime import EXAMPLE_TOLERANCE, Policy

OLDEST_OPSET = 13  # before it, Softmax meant something else
TYPES = {1: torch.float32, 6: torch.int32, 7: torch.int64, 9: torch.bool}  # by ONNX's numbers


class TorchPolicy:
    """Holds no state. A file that has no torch form runs in ONNX Runtime."""

    def __init__(self, policy: Policy, device: torch.device) -> None:
        self.policy = policy
        self.device = device
        self.scan_points = {name: torch.tensor(points, device=device) for name, points in policy.scan_points().items()}

    def step(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """One tick. Tensors are float32, on the device, with the batch first. Unused inputs are ignored."""
        # Otherwise ONNX Runtime is quicker, and `check` judges the file as a robot runs it.
        wants_torch = is_tracing() or self.device.type != "cpu"
        if wants_torch and self.torch_form:
            return section(self.torch_form.run, inputs, name="the policy file beside the task")
        return self._step_on_host(inputs)

    @cached_property
    def torch_form(self) -> "TorchGraph | None":
        with untraced():  # a tracer must not see the constants being made
            try:
                on_cpu = TorchGraph(self.policy, torch.device("cpu"))
                _require_examples(on_cpu, self.policy)
            except Exception:  # whatever an unknown operator or form raises
                return None
            return on_cpu if self.device.type == "cpu" else TorchGraph(self.policy, self.device)

    @never_compiled("the policy file has an operator that only ONNX Runtime knows")
    def _step_on_host(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        arrays = {name: values.cpu().numpy() for name, values in inputs.items() if name in self.policy.inputs}
        return {name: torch.from_numpy(values).to(self.device) for name, values in self.policy.step(arrays).items()}


class TorchGraph:
    """Interprets the ONNX graph. Shapes, axes and bounds are Python ints or lists of them, and all else is a tensor."""

    def __init__(self, policy: Policy, device: torch.device) -> None:
        import onnx  # late: it is slow to import

        def constant(tensor: onnx.TensorProto) -> Any:
            if tensor.data_location == tensor.EXTERNAL:  # onnx would open a path of the file's choosing
                raise NotImplementedError("weights in another file")
            values = onnx.numpy_helper.to_array(tensor)
            return values.tolist() if values.dtype.kind == "i" else torch.tensor(values, device=device)

        model = onnx.load_from_string(policy.content)
        if any(entry.version < OLDEST_OPSET for entry in model.opset_import if entry.domain in ("", "ai.onnx")):
            raise NotImplementedError("an old opset")
        self.policy = policy
        self.constants = {"": None} | {tensor.name: constant(tensor) for tensor in model.graph.initializer}
        self.nodes: list[tuple[Callable[..., Any], list[str], list[str], dict[str, Any]]] = []
        for node in model.graph.node:
            kind = node.domain + node.op_type
            inputs = [*node.input]
            attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            if kind == "Constant":
                self.constants[node.output[0]] = constant(attributes["value"])
            elif kind == "Identity" and inputs[0] in self.constants:
                self.constants[node.output[0]] = self.constants[inputs[0]]
            else:
                if kind == "Gather" and isinstance(indices := self.constants.get(inputs[1]), list):
                    attributes["index"] = torch.tensor(indices, device=device)
                self.nodes.append((OPERATORS[kind], inputs, [*node.output], attributes))

    def run(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        values: dict[str, Any] = self.constants | {name: inputs[name] for name in self.policy.inputs}
        for operator, operands, results, attributes in self.nodes:
            result = operator(*(values[name] for name in operands), **attributes)
            values.update(zip(results, result if isinstance(result, tuple) else [result], strict=True))
        # Copies, as an output may be a view of `state`, which the caller overwrites.
        return {name: values[name].clone() for name in self.policy.outputs}


def _require_examples(graph: TorchGraph, policy: Policy) -> None:
    examples: list[Any] = policy.metadata.examples
    if not examples:
        ones = {name: np.ones((1, *shape), np.float32) for name, shape in policy.inputs.items()}
        sides = {"inputs": ones, "outputs": policy.step(ones)}
        examples = [{side: {name: rows[0] for name, rows in sides[side].items()} for side in sides}] * 2

    def batch(side: str, name: str) -> Tensor:
        return torch.from_numpy(np.array([example[side][name] for example in examples], np.float32))

    for name, values in graph.run({name: batch("inputs", name) for name in policy.inputs}).items():
        expected = batch("outputs", name)
        if values.shape != expected.shape or not (values - expected).abs().max() <= EXAMPLE_TOLERANCE:
            raise NotImplementedError(f"'{name}' differs from the examples")


def _gemm(x: Tensor, weight: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    x = x.T if attributes.pop("transA", 0) else x
    weight = weight.T if attributes.pop("transB", 0) else weight
    return x @ weight * attributes.get("alpha", 1) if bias is None else torch.addmm(bias, x, weight, **attributes)


def _gather(x: Any, indices: Any, axis: int = 0, index: Tensor | None = None) -> Any:
    """`index` is a list of `indices` as a tensor."""
    if isinstance(indices, Tensor):
        return x[(*[slice(None)] * (axis % x.ndim), indices)]
    if index is None:
        return x[indices] if isinstance(x, list) else x.select(axis, indices)
    if index.ndim == 1 and min(indices) >= 0:
        return x.index_select(axis, index)
    return x[(*[slice(None)] * (axis % x.ndim), index)]


def _slice(x: Any, starts: list[int], ends: list[int], axes: Any = None, steps: Any = None) -> Any:
    for axis, *bounds in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True):
        x = x[slice(*bounds)] if isinstance(x, list) else x[(*[slice(None)] * (axis % x.ndim), slice(*bounds))]
    return x


def _unsqueeze(x: Any, axes: list[int]) -> Any:
    if isinstance(x, int):
        return [x]
    return reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _reshape(x: Tensor, shape: list[int], allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)])


def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else torch.maximum(x, low)
    return x if high is None else torch.minimum(x, high)


def _layer_norm(x: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-5) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    scaled = centred / ((centred * centred).mean(-1, keepdim=True) + epsilon).sqrt() * scale
    return scaled if bias is None else scaled + bias


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduced(x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        return x if noop_with_empty_axes and not axes else function(x, axes or [*range(x.ndim)], bool(keepdims))

    return reduced


# Each takes a node's inputs by place and its attributes by name, so one that it doesn't know is an error.
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in ("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Reciprocal")},
    **{name: getattr(torch, name.lower()) for name in ("Sqrt", "Exp", "Log", "Erf", "Relu", "Sigmoid", "Tanh")},
    **{name: getattr(torch, name.lower()) for name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan")},
    **{name: getattr(torch, name.lower()) for name in ("Add", "Sub", "Mul", "Pow", "MatMul", "Where")},
    **{name: getattr(torch, f"logical_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    "Div": lambda x, y: x / y if x.is_floating_point() else torch.div(x, y, rounding_mode="trunc"),
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Max": lambda *operands: reduce(torch.maximum, operands),
    "Min": lambda *operands: reduce(torch.minimum, operands),
    "Clip": _clip,
    "Elu": functional.elu,
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * functional.elu(x, alpha),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Gemm": _gemm,
    "LayerNormalization": _layer_norm,
    "ReduceSum": _reduction(torch.sum),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMin": _reduction(torch.amin),
    "Identity": lambda x: x,
    "Cast": lambda x, to: x.to(TYPES[to]),
    "Shape": lambda x, start=0, end=None: [*x.shape[start:end]],
    "Gather": _gather,
    "Slice": _slice,
    "Split": lambda x, sizes, axis=0: x.split(sizes, axis),
    "Concat": lambda *parts, axis: reduce(list.__add__, parts) if type(parts[0]) is list else torch.cat(parts, axis),
    "Reshape": _reshape,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Squeeze": lambda x, axes: x.squeeze(axes),
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda x, perm=None: x.permute(perm or [*reversed(range(x.ndim))]),
    "Expand": lambda x, shape: x.expand(np.broadcast_shapes(x.shape, shape)),
}

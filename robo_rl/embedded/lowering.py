"""Turns a policy's ONNX graph into a `Program`, working out beforehand all that does not depend on the inputs."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from robo_rl.embedded.operators import COMPUTED, MOVES, SHAPES, SUPPORTED, Call, UnsupportedUse
from robo_rl.embedded.program import Array, Formula, Program, Value, places
from robo_rl.errors import InputError, first_line
from robo_rl.policy.runtime import Policy

MAX_NODES, MAX_VALUES = 20_000, 4_000_000  # the values are those of one tensor, and of all weights together
OLDEST_OPSET = 9
LONGEST_FORMULA = 12  # parts; a longer one is stored, so that a line stays readable


def lowered(policy: Policy) -> Program:
    model = onnx.load_from_string(policy.content)
    graph = model.graph
    opset = next((s.version for s in model.opset_import if s.domain in ("", "ai.onnx")), 0)
    _require_supported(policy, graph, opset)
    program = Program({name: Array(math.prod(shape), name) for name, shape in policy.inputs.items()})
    values: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values |= {name: Formula.of(array, (1, *policy.inputs[name])) for name, array in program.inputs.items()}
    uses = Counter([*(name for node in graph.node for name in node.input), *policy.outputs])
    for node in _with_lookups(_with_biases(graph, uses), graph):
        try:
            with np.errstate(all="ignore"):
                results = _results(program, node, [values[name] if name else None for name in node.input], opset)
            if any(uses[name] for name in node.output[len(results) :] if name):
                raise UnsupportedUse("with more than one output")
            if any(math.prod(result.shape) > MAX_VALUES for result in results):
                raise UnsupportedUse(f"on more than {MAX_VALUES:,} values")
        except UnsupportedUse as use:
            raise InputError(f"C export does not support the operator {node.op_type} {use}. {_ADVICE}") from None
        except (KeyError, ValueError, IndexError, RuntimeError, TypeError, MemoryError) as error:
            raise InputError(
                f"the operator {node.op_type} cannot be worked out for one robot ({first_line(error)}). {_ADVICE}"
            ) from None
        for name, result in zip(node.output, results, strict=False):
            if isinstance(result, Formula) and (uses[name] > 1 or len(result.parts) > LONGEST_FORMULA):
                result = program.settled(result)
            values[name] = result
    for name, shape in policy.outputs.items():
        if values[name].shape != (1, *shape):
            raise InputError(f"'{name}' does not have the shape that the file declares. Export the policy again")
        program.outputs[name] = program.stored(values[name]).elements[0].array
    return program.pruned()


_ADVICE = "Run this policy with 'robo-rl deploy' instead"


def operators_in(graph: onnx.GraphProto) -> set[str]:
    return {node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}" for node in graph.node}


def _require_supported(policy: Policy, graph: onnx.GraphProto, opset: int) -> None:
    if unknown := sorted(operators_in(graph) - SUPPORTED):
        camera = ", which the policy's camera needs" if "image" in policy.inputs else ""
        noun = "operator" if len(unknown) == 1 else "operators"
        raise InputError(f"C export does not support the {noun} {', '.join(unknown)}{camera}. {_ADVICE}")
    if opset < OLDEST_OPSET:
        raise InputError(f"the policy's operator set {opset} is too old for C export. Use {OLDEST_OPSET} or later")
    tensors = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute if a.HasField("t"))]
    if len(graph.node) > MAX_NODES or sum(math.prod(tensor.dims) for tensor in tensors) > MAX_VALUES:
        raise InputError(
            f"C export takes up to {MAX_NODES:,} operators and {MAX_VALUES:,} weights. Train a smaller one"
        )
    if graph.sparse_initializer or any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors):
        raise InputError("the policy has sparse weights, or weights in another file. Save it as one plain ONNX file")
    for tensor in [*policy.session.get_inputs(), *policy.session.get_outputs()]:
        if tensor.type != "tensor(float)" or not math.prod(tensor.shape[1:]):
            raise InputError(f"'{tensor.name}' is empty or not float32. Export the policy again")


def _with_biases(graph: onnx.GraphProto, uses: Counter[str]) -> list[onnx.NodeProto]:
    """The nodes, where a MatMul has taken the constant that is added to it as a third input."""
    constants = {tensor.name for tensor in graph.initializer}
    products = {node.output[0]: node for node in graph.node if node.op_type == "MatMul" and uses[node.output[0]] == 1}
    nodes = []
    for node in graph.node:
        product, bias = sorted(node.input, key=constants.__contains__) if node.op_type == "Add" else ("", "")
        if product in products and bias in constants:
            products[product].input.append(bias)
            products[product].output[0] = node.output[0]
        else:
            nodes.append(node)
    return nodes


def _with_lookups(nodes: list[onnx.NodeProto], graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes, less each Cast to integers that only chooses rows of tables. Those Gathers take its floats."""
    gathers = [node for node in nodes if node.op_type == "Gather" and not any(each.i for each in node.attribute)]
    rows = Counter(node.input[1] for node in gathers)
    uses = Counter([*(name for node in nodes for name in node.input), *(output.name for output in graph.output)])
    floats = {
        node.output[0]: node.input[0]
        for node in nodes
        if node.op_type == "Cast" and 0 < rows[node.output[0]] == uses[node.output[0]]
    }
    for node in gathers:
        node.input[1] = floats.get(node.input[1], node.input[1])
    return [node for node in nodes if node.output[0] not in floats]


def _results(program: Program, node: onnx.NodeProto, inputs: Sequence[Any], opset: int) -> Sequence[Value]:
    kind = node.op_type
    changing = [isinstance(value, Formula) for value in inputs]
    if (
        kind == "Where"
        and changing[0]
        and any(getattr(value, "dtype", np.dtype(float)).kind in "iu" for value in inputs)
    ):
        raise UnsupportedUse("on integers")  # the only way to one that changes, and the C would treat it as a float
    if kind == "Gather" and changing == [False, True] and inputs[0].dtype.kind == "f":
        return [program.looked_up(inputs[0], inputs[1])]
    if kind == "Gather" and not changing[1]:
        inputs = [inputs[0], inputs[1].astype(np.int64)]
    if not any(changing) and not (kind == "Softmax" and opset < 13):  # ONNX's evaluator knows only the later Softmax
        if kind == "MatMul" and len(inputs) == 3:
            return [np.asarray(inputs[0] @ inputs[1] + inputs[2])]
        return evaluated(node, inputs, opset)
    if kind in COMPUTED:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        return [COMPUTED[kind](Call(program, inputs, attributes, opset))]
    if kind not in MOVES | SHAPES or any(changing[1:]):
        raise UnsupportedUse("with indices or sizes that change from step to step")
    # Run on the places of the elements, an operator shows where it takes each one from.
    moved = evaluated(node, [places(inputs[0].shape), *inputs[1:]], opset)
    if kind in SHAPES:
        return moved
    source = program.settled(inputs[0]) if len(moved) > 1 else inputs[0]
    return [program.picked(source, chosen) for chosen in moved]


def evaluated(node: onnx.NodeProto, inputs: Sequence[Any], opset: int) -> list[np.ndarray]:
    if node.op_type == "Constant" and node.attribute[0].name == "value":  # most nodes, and far quicker this way
        return [numpy_helper.to_array(node.attribute[0].t)]
    given = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
    plain = helper.make_node(node.op_type, node.input, node.output)
    plain.attribute.extend(node.attribute)
    ins, outs = ([helper.make_empty_tensor_value_info(name) for name in side if name] for side in (given, node.output))
    graph = helper.make_graph([plain], "node", ins, outs)  # a bare node would be run as of the newest operator set
    return [np.asarray(result) for result in ReferenceEvaluator(graph, opsets={"": opset}).run(None, given)]

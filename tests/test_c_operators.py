"""Each operator that C export knows, and seeded random graphs of them, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from compiled_c import TOLERANCE, HostProgram, error, policy_content, write
from robo_rl.embedded.c_source import CSource
from robo_rl.embedded.operators import FUNCTIONS, SUPPORTED
from robo_rl.errors import InputError
from robo_rl.policy.runtime import Policy, session_for

SHAPE = (3, 4)  # of the inputs x and y, after the batch axis


class Graph:
    """`graph.Add("x", 1.0)` adds a node and gives its output's name. What is not a name becomes a constant."""

    def __init__(self):
        self.nodes, self.weights = [], []

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [f"n{len(self.nodes)}_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(operator, [*map(self.name_of, inputs)], names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def name_of(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype("f4") if array.dtype == float else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def policy(self, results, opset=17):
        """Each result, flattened, is an output."""
        for index, result in enumerate(results):
            self.nodes.append(helper.make_node("Reshape", [result, self.name_of([1, -1])], [f"out{index}"]))

        def sized(sizes):
            outputs = {f"out{index}": [size] for index, size in enumerate(sizes)}
            return policy_content(self.nodes, {"x": SHAPE, "y": SHAPE}, outputs, self.weights, opset)

        found = session_for(sized([None] * len(results))).run(None, dict.fromkeys("xy", np.ones((1, *SHAPE), "f4")))
        return Policy(sized([result.size for result in found]))


def assert_agrees(program, folder, policy):
    given = dict(zip("xy", np.random.default_rng(1).normal(size=(2, 30, 1, *SHAPE)).astype("f4"), strict=True))
    given["y"][0], given["x"][1], given["x"][2] = given["x"][0], 0, np.arange(-3, 3, 0.5).reshape(SHAPE)
    host = HostProgram(program("cc"), write(folder, CSource(policy).files()), policy)
    found, codes = host.step(given)
    assert host.selftest() == 0 and not codes.any()
    for row in range(30):
        for name, wanted in policy.step({name: values[row] for name, values in given.items()}).items():
            assert error(found[name][row], wanted[0]) < TOLERANCE, name


def every_operator(g):
    rng = np.random.default_rng(0)
    positive, small, row = g.Add(g.Abs("x"), 0.5), g.Mul(g.Tanh("x"), 0.9), g.Flatten("x")
    less, matrix, other = g.Less("x", "y"), g.Squeeze("x", [0]), g.Squeeze("y", [0])
    domains = {"Log": positive, "Sqrt": positive, "Acos": small, "Asin": small}
    yield from (getattr(g, name)(domains.get(name, "x")) for name in FUNCTIONS)
    yield from (getattr(g, name)(g.Mul("x", 3000.0)) for name in ("Sin", "Cos"))
    yield from (getattr(g, name)("x") for name in ("Neg", "Identity", "Selu", "Elu", "LeakyRelu", "Softmax"))
    yield from (getattr(g, name)("y", positive) for name in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "PRelu"))
    tests = [getattr(g, name)("x", "y") for name in ("LessOrEqual", "Equal", "Greater", "GreaterOrEqual")]
    tests += [
        g.And(less, g.Less("x", 0.0)),
        g.Or(less, g.Less("x", 0.0)),
        g.Not(less),
        g.Cast("x", to=TensorProto.BOOL),
    ]
    yield from (g.Cast(test, to=TensorProto.FLOAT) for test in tests)
    yield from (g.Reciprocal(positive), g.Pow("x", 2.0), g.Pow(positive, small), g.Mod("y", positive, fmod=1))
    yield from (g.Clip("x", -0.5, 0.7), g.Clip("x", 0.1), g.Clip("x", "", 0.1), g.Where(less, "x", 2.0))
    yield from (g.Elu("x", alpha=0.3), g.Softmax("x", axis=1), g.Max("x", "y", rng.normal(size=4)))
    for name in "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin":
        yield from (getattr(g, name)("x", axes=[1], keepdims=0), getattr(g, name)("x"))
    yield from (g.ReduceSum("x", [-1]), g.LayerNormalization("x", *rng.normal(size=(2, 4))))
    for outputs in 1, 4, 16, 39:
        weights, bias = rng.normal(size=(12, outputs)), rng.normal(size=outputs)
        yield from (g.Add(bias, g.MatMul(row, weights)), g.Gemm(row, weights.T, bias, transB=1, alpha=0.5, beta=2.0))
    yield from (g.MatMul("x", g.Transpose("y", perm=[0, 2, 1])), g.MatMul("x", rng.normal(size=4)))
    yield from (g.MatMul(rng.normal(size=(2, 3)), "x"), g.Gemm(matrix, other, 1.0, transA=1, alpha=2.0))
    yield from (g.Concat("x", np.ones((1, 3, 2)), "y", axis=-1), g.Slice("x", [3], [-9], [2], [-2]))
    yield from (g.Gather("x", [2, 0, -1, 0], axis=2), g.GatherElements("x", rng.integers(3, size=(1, 2, 4)), axis=1))
    yield from (*g.Split(g.Neg("x"), [1, 3], axis=2, outputs=2), g.Tile("x", [1, 2, 1]), g.Unsqueeze("x", [1]))
    yield g.Add(g.Expand(g.ReduceMax("x", axes=[1]), g.Shape("y")), g.ConstantOfShape(g.Shape("y")))
    yield g.Gather(row, g.Range(0, g.Size("x"), g.Constant(value_int=5)), axis=1)


def test_every_operator(program, tmp_path):
    policy = (graph := Graph()).policy([*every_operator(graph)])
    assert {node.op_type for node in graph.nodes} == SUPPORTED
    assert_agrees(program, tmp_path, policy)


def test_an_older_operator_set(program, tmp_path):
    g = Graph()
    results = [g.Clip("x", min=-0.2, max=0.3), g.ReduceSum("y", axes=[1]), g.Softmax("x"), g.Unsqueeze("y", axes=[0])]
    assert_agrees(program, tmp_path, g.policy([*results, g.Slice("x", starts=[1], ends=[3], axes=[2])], opset=9))


def random_value(g, rng, shared, depth):
    """Of shape (1, 3, 4), and of moderate size."""
    if depth == 0:
        return str(rng.choice(shared))

    def inner():
        return random_value(g, rng, shared, rng.integers(depth))

    def operand():
        return inner() if rng.random() < 0.7 else rng.normal(size=[(), (4,), (3, 1)][rng.integers(3)])

    def either_way(operator):
        return operator(*[inner(), operand()][:: rng.choice([1, -1])])

    def test():
        return g.Less(inner(), rng.normal()) if rng.random() < 0.7 else rng.choice([g.And, g.Or])(test(), g.Not(test()))

    choices = [
        *(lambda name=name: either_way(getattr(g, name)) for name in ("Add", "Sub", "Sub", "Mul", "Min")),
        lambda: g.Neg(inner()),
        lambda: g.Div(inner(), g.Add(g.Abs(inner()), 1.0)),
        lambda: g.Div(inner(), g.Neg(g.Reciprocal(g.Add(g.Sigmoid(inner()), 0.5)))),
        lambda: g.Where(test(), inner(), operand()),
        lambda: g.Gather(inner(), rng.integers(4, size=4), axis=2),
        lambda: g.Reshape(g.Transpose(inner()), [1, *SHAPE]),
        lambda: g.Sub(inner(), g.ReduceMean(inner(), axes=[int(rng.integers(1, 3))])),
        lambda: g.Concat(*g.Split(inner(), [1, 2], axis=1, outputs=2)[::-1], axis=1),
        lambda: g.Reshape(g.MatMul(g.Flatten(inner()), rng.normal(0, 0.3, (12, 12))), [1, *SHAPE]),
    ]
    return choices[rng.integers(len(choices))]()


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs(program, tmp_path, seed):
    graph, rng, shared = Graph(), np.random.default_rng(seed), ["x", "y"]
    for _ in range(40):
        shared.append(graph.Tanh(random_value(graph, rng, shared[:6], 4)))
    assert_agrees(program, tmp_path, graph.policy(shared[2:]))


def test_rows_of_a_table_are_looked_up_by_a_changing_index(program, tmp_path):
    graph, table = Graph(), np.random.default_rng(0).normal(size=(7, 2, 3))
    table[0] = 1  # all alike, and yet no literal
    rows = graph.Cast(graph.Mul(graph.Sigmoid("y"), 6.9), to=TensorProto.INT64)
    assert_agrees(program, tmp_path, graph.policy([graph.Gather(table, rows), graph.Gather(table[:, 0, 0], rows)]))


def test_an_old_softmax_of_a_constant_keeps_its_meaning(program, tmp_path):
    graph, values = Graph(), np.random.default_rng(0).normal(size=(1, *SHAPE))
    assert_agrees(program, tmp_path, graph.policy([graph.Add("x", graph.Softmax(values, axis=1))], opset=11))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda g: g.Gather("x", g.Cast(g.Sigmoid("y"), to=TensorProto.INT64), axis=1), "Cast to int64"),
        (lambda g: g.Cast(g.Div(g.Where(g.Less("x", "y"), 3, 5), 2), to=TensorProto.FLOAT), "Where on integers"),
        (lambda g: g.ReduceSum(g.Slice("x", [0], [0], [2]), [2]), "ReduceSum on an empty"),
        (lambda g: g.LayerNormalization("x", np.ones(4), outputs=2)[1], "more than one output"),
        (lambda g: g.ReduceSum(g.Expand("x", [400_000, 1, 1]), [0]), "more than 4,000,000 values"),
    ],
)
def test_unsupported_uses_are_refused_by_name(make, cause):
    with pytest.raises(InputError, match=cause):
        CSource((graph := Graph()).policy([make(graph)]))

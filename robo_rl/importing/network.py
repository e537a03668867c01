"""Reads another stack's ONNX network, and writes it anew as plain operations on rows, for any batch size.

Only operators that are known here pass, so a file can neither loop nor load anything.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from robo_rl.embedded.lowering import operators_in
from robo_rl.errors import InputError, about, refusing
from robo_rl.files import read_bytes
from robo_rl.importing.operators import LAYERS, MAX_WIDTH, OPERATORS, Changing, most_values, results
from robo_rl.policy.metadata import KEY
from robo_rl.policy.runtime import MAX_MEGABYTES, session_for
from robo_rl.policy_builder import Builder, Row

MAX_NODES, MAX_WEIGHTS = 5000, 50_000_000
MEMORY = {"h_in": "h_out", "c_in": "c_out"}
CLOCK = "time_step"  # a tracker's input, by which its other outputs give that frame of its clip
FRAMES = ("joint_pos", "joint_vel", "body_pos_w", "body_quat_w")
COMPARED_STEPS = 20
TOLERANCE = 1e-5
Step = Callable[[np.ndarray], np.ndarray]


class Network:
    """Observation and memory to action and memory. `frames` has the clip of a tracker that holds one."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        graph = model.graph
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        if KEY in self.metadata:
            raise InputError("it is a policy file already. Use it as it is")
        if odd := sorted(operators_in(graph) - OPERATORS):
            raise InputError(
                f"it has the operator {odd[0][:60]}. Give an MLP, with or without an LSTM or GRU before it"
            )
        if not 0 < len(graph.node) <= MAX_NODES or model.functions or graph.sparse_initializer:
            raise InputError(f"it is no plain graph of 1 to {MAX_NODES:,} operators. Export it again")
        self._opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        self._weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._shapes = {
            value.name: tuple(max(size.dim_value, 1) for size in value.type.tensor_type.shape.dim)
            for value in graph.input
            if value.name not in self._weights
        }
        self._clock = {CLOCK: np.zeros((1, 1), np.float32)} if self._shapes.pop(CLOCK, None) else {}
        outputs = [value.name for value in graph.output]
        self._memory = [name for name in MEMORY if name in self._shapes and MEMORY[name] in outputs]
        self.inputs = [name for name in self._shapes if name not in self._memory]
        self._output = "actions" if "actions" in outputs else outputs[0]
        self.observation_size, self.memory_size = (
            sum(math.prod(self._shapes[name]) for name in names) for names in (self.inputs, self._memory)
        )
        if not 0 < self.observation_size + self.memory_size <= MAX_WIDTH:
            raise InputError(f"it takes none or over {MAX_WIDTH:,} values. Check that it is the right file")
        first_layer = next((index for index, node in enumerate(graph.node) if node.op_type in LAYERS), 0)
        self.normalises = any(node.op_type in ("Div", "Mul") for node in graph.node[:first_layer])
        self.frames = self._read_frames() if self._clock else {}
        self.action_size = require_same(self, self._original)

    def __call__(self, observation: Row, memory: Row | None) -> tuple[Row, list[Row]]:
        values = self._values(observation, memory)
        return values[self._output].row, [values[MEMORY[name]].row for name in self._memory]

    def _values(self, observation: Row, memory: Row | None) -> dict[str, Any]:
        values: dict[str, Any] = self._weights | self._clock
        for row, names in ((observation, self.inputs), (memory, self._memory)):
            start = 0
            for name in names:
                assert row
                end = start + math.prod(self._shapes[name])
                values[name] = Changing(row[start:end], self._shapes[name])
                start = end
        budget = float(MAX_WEIGHTS)
        for node in self.model.graph.node:
            inputs = [values[name] if name else None for name in node.input]
            if (budget := budget - most_values(node, inputs)) < 0:
                raise InputError(f"it works on over {MAX_WEIGHTS:,} values. Check that it is the right file")
            with np.errstate(all="ignore"):
                values |= zip(node.output, results(node, inputs, self._opset), strict=False)
        return values

    def _read_frames(self) -> dict[str, np.ndarray]:
        """The tables from which those outputs are picked."""
        builder = Builder()
        values = self._values(
            builder.input("observation", self.observation_size), builder.input("state", self.memory_size)
        )
        tables = {node.output[0]: values[node.input[0]] for node in self.model.graph.node if node.op_type == "Gather"}
        if not all(isinstance(tables.get(name), np.ndarray) for name in FRAMES):
            raise InputError(f"it takes '{CLOCK}', but holds no clip with {', '.join(FRAMES)}. Export it again")
        frames = {name: tables[name].astype(float) for name in FRAMES}
        joints, bodies = frames["joint_pos"].shape, frames["body_pos_w"].shape[1:2]
        shapes = [joints[:2], joints[:2], (*joints[:1], *bodies, 3), (*joints[:1], *bodies, 4)]
        fits = [table.shape for table in frames.values()] == shapes and len(joints) == 2 and joints[0] > 1
        if not fits or not all(table.size and np.isfinite(table).all() for table in frames.values()):
            raise InputError("its clip is not finite, or has parts of other sizes. Export it again")
        return frames

    def _original(self) -> Step:
        session = session_for(self.model.SerializeToString())
        memory = {name: np.zeros(self._shapes[name], np.float32) for name in self._memory}
        ends = np.cumsum([math.prod(self._shapes[name]) for name in self.inputs])
        last = len(self.frames["joint_pos"]) - 1 if self.frames else 0
        moments = iter(np.linspace(0, last, COMPARED_STEPS).round().astype(int))

        def step(observation: np.ndarray) -> np.ndarray:
            parts = zip(self.inputs, np.split(observation.ravel(), ends[:-1]), strict=True)
            feed = {name: part.reshape(self._shapes[name]) for name, part in parts} | memory
            frame = next(moments)
            feed |= {name: zero + np.float32(frame) for name, zero in self._clock.items()}
            action, *rest = session.run([self._output, *(MEMORY[name] for name in memory), *self.frames], feed)
            memory.update(zip(self._memory, rest, strict=False))
            for table, theirs in zip(self.frames.values(), rest[len(memory) :], strict=True):
                if not np.array_equal(table[frame].ravel(), theirs.ravel()):
                    raise InputError(f"its '{CLOCK}' does not count the frames of its clip. Export it again")
            return action

        return step


def require_same(network: Any, open_original: Callable[[], Step]) -> int:
    """Runs `network` as it will be written, beside the file as it came. Returns the number of actions."""
    builder = Builder()
    memory = builder.input("state", network.memory_size) if network.memory_size else None
    action, carried = network(builder.input("observation", network.observation_size), memory)
    outputs = {"action": action} | ({"next_state": builder.join(carried)} if carried else {})
    session = session_for(builder.model(outputs).SerializeToString())
    original = open_original()
    state = {"state": np.zeros((1, network.memory_size), np.float32)} if memory else {}
    for row in np.random.default_rng(0).normal(0, 0.3, (COMPARED_STEPS, 1, network.observation_size)):
        ours, *rest = session.run(None, {"observation": row.astype(np.float32)} | state)
        theirs = np.ravel(original(row.astype(np.float32)))
        state = dict(zip(state, rest, strict=True))
        if not np.abs(ours[0] - theirs).max() <= TOLERANCE * max(1.0, np.abs(theirs).max()):
            raise InputError("its output is not finite, or it does more than can be read from it. Export it again")
    return action.width


def read_onnx(path: Path) -> Network:
    content = read_bytes(path, "network", MAX_MEGABYTES)
    # Protobuf, ONNX and its runtime share no narrower base of errors.
    with about(f"network {path}"), refusing("it is not a whole ONNX network", "Export it again", (Exception,)):
        model = onnx.load_from_string(content)
        _load_weights_beside(model, path.parent)
        attributes = (attribute for node in model.graph.node for attribute in node.attribute)
        if any(attribute.t.external_data or attribute.HasField("g") for attribute in attributes):
            raise InputError("an operator refers to another file or graph. Export it again")
        return Network(model)


def _load_weights_beside(model: onnx.ModelProto, folder: Path) -> None:
    read = lru_cache(1)(read_bytes)  # the tensors mostly share one file
    for tensor in model.graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            stated = {entry.key: entry.value for entry in tensor.external_data}
            if Path(stated["location"]).name != stated["location"]:
                raise InputError("its weights are not in a file beside it. Export it as one file")
            content = read(folder / stated["location"], "its weights' file", MAX_MEGABYTES)
            tensor.raw_data = content[int(stated.get("offset", 0)) :][: int(stated.get("length", len(content)))]
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]

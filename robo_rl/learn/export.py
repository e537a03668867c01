"""Writes a trained network, inside its task's controller, as a policy file, and proves the two equal."""

import io
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robo_rl.errors import TrainingError
from robo_rl.files import write_atomically
from robo_rl.learn.networks import NormalizedActor
from robo_rl.policy.metadata import KEY, Metadata
from robo_rl.policy.runtime import EXAMPLE_TOLERANCE, Policy
from robo_rl.robots.mjcf import for_policy_file
from robo_rl.tasks.task import Controller, Task

OPSET = 17
EXAMPLES = 5
COMPARED_STEPS, COMPARED_ROBOTS = 20, 16


class WholePolicy(nn.Module):
    """Raw inputs in the order of `names`, to the motor command and the next state.

    The state is the controller's, then the network's memory.
    """

    def __init__(self, controller: Controller, network: NormalizedActor, names: list[str]) -> None:
        super().__init__()
        self.controller, self.network, self.names = controller, network, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        named, size = dict(zip(self.names, inputs, strict=True)), self.controller.state_size
        observation, carried = self.controller.observe(named | {"state": named["state"][:, :size]})
        action, memory = self.network(observation, named["state"][:, size:])
        control, state = self.controller.act(action, carried)
        return control, torch.cat([state, memory], 1) if self.network.memory_size else state


@torch.no_grad()
def export_policy(task: Task, network: NormalizedActor, path: Path, provenance: Mapping[str, Any]) -> None:
    import onnx  # late: it is slow to import, and bad input should be refused before that

    controller, sequence = task.controller, _sample_inputs(task)
    whole = WholePolicy(controller, network, list(sequence[0]))
    output_names = [controller.output, "next_state"]
    expected, state = [], task.state.new_zeros(COMPARED_ROBOTS, controller.state_size + network.memory_size)
    for inputs in sequence:
        inputs["state"] = state
        control, state = whole(*inputs.values())
        expected.append(dict(zip(output_names, (control, state), strict=True)))

    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but the other takes longer than a third of a training.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            whole,
            tuple(sequence[0].values()),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=whole.names,
            output_names=output_names,
            dynamic_axes={name: {0: "batch"} for name in [*whole.names, *output_names]},
        )
    model = onnx.load_from_string(buffer.getvalue())
    for output in model.graph.output:  # the exporter can lose track of a width
        output.type.tensor_type.shape.dim[1].dim_value = expected[0][output.name].shape[1]

    def with_metadata(metadata: Metadata) -> bytes:
        onnx.helper.set_model_props(model, {KEY: metadata.to_json()})
        return model.SerializeToString()

    metadata = describe(task, provenance)
    policy = Policy(with_metadata(metadata))
    _compare(policy, sequence, expected)
    examples, carried = [], policy.initial_state(1)
    for inputs in sequence[:EXAMPLES]:
        given = {name: values[:1].cpu().numpy() for name, values in inputs.items()} | carried
        outputs = policy.step(given)
        carried = {"state": outputs["next_state"]}
        sides = {"inputs": given, "outputs": outputs}
        examples.append({side: {name: row[0].tolist() for name, row in sides[side].items()} for side in sides})
    write_atomically(path, with_metadata(replace(metadata, examples=examples)))


def _sample_inputs(task: Task) -> list[dict[str, Tensor]]:
    """Steps of inputs as training meets them: each step borrows them from other environments."""
    before = task.world.generator.get_state()
    inputs = task.inputs()
    task.world.generator.set_state(before)  # exporting must not change how training goes on
    rows = torch.arange(COMPARED_STEPS * COMPARED_ROBOTS).reshape(COMPARED_STEPS, -1) % task.num_envs
    return [
        {name: values[step].nan_to_num().clamp(-100, 100).contiguous() for name, values in inputs.items()}
        for step in rows
    ]


def _compare(policy: Policy, sequence: list[dict[str, Tensor]], expected: list[dict[str, Tensor]]) -> None:
    for inputs, wanted in zip(sequence, expected, strict=True):
        for name, values in policy.step({name: tensor.cpu().numpy() for name, tensor in inputs.items()}).items():
            error = np.abs(values - wanted[name].cpu().numpy()).max()
            if not error <= EXAMPLE_TOLERANCE * max(1.0, np.abs(values).max() / 10):  # float32's own rounding
                raise TrainingError(
                    f"the exported '{name}' is off the trained network's by {error:.2g}; no file was written"
                )


def describe(task: Task, provenance: Mapping[str, Any]) -> Metadata:
    robot = task.robot
    at_base = {"link": robot.links[0].name, "pos": [0.0, 0.0, 0.0], "quat": [1.0, 0.0, 0.0, 0.0]}
    sensors: dict[str, Any] = {name: at_base for name in task.controller.sensors if name.startswith("base_")}
    if task.controller.scan_points is not None:
        sensors["height_scan"] = at_base | {"points": task.controller.scan_points.tolist()}
    return Metadata(
        task=task.name,
        robot=robot.name,
        control_hz=task.config.control_hz,
        **robot.actuation(),
        command=list(task.controller.command),
        sensors=sensors,
        robot_model=for_policy_file(robot),
        provenance=dict(provenance),
    )

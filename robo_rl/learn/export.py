"""Writes a trained network, inside its task's controller, as a policy file, and proves the two equal."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robo_rl.errors import TrainingError
from robo_rl.files import write_atomically
from robo_rl.learn.graphs import BASE_OUTPUT, Graph, chained
from robo_rl.physics.actuators import target_limits
from robo_rl.policy.metadata import JOINT_OUTPUTS, PASSIVE, Metadata
from robo_rl.policy.runtime import EXAMPLE_TOLERANCE, Policy
from robo_rl.robots.appearance.cache import appearance_of
from robo_rl.robots.description import Robot
from robo_rl.robots.formats.mjcf_writer import for_policy_file
from robo_rl.scenes.stored import as_stored
from robo_rl.simulation.tensors import between
from robo_rl.tasks.task import Controller, Task

EXAMPLES, EXAMPLES_WITH_IMAGES = 5, 2
COMPARED_STEPS, COMPARED_ROBOTS = 20, 16


class WholePolicy(nn.Module):
    """Raw inputs in the order of `names`, to the motor command and the next state.

    The state is the controller's, then the network's memory. With `BASE_OUTPUT` among the inputs, the network's action,
    times `scale`, is a correction to that.
    """

    target_limits: Tensor | None = None  # (low or high, joint), which the engines applied in training

    def __init__(self, controller: Controller, network: nn.Module, names: list[str], scale: float = 1.0) -> None:
        super().__init__()
        self.controller = controller
        self.network = network
        self.names = names
        self.scale = scale
        self.state_size: int = controller.state_size + network.memory_size  # type: ignore[operator,assignment]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        named = dict(zip(self.names, inputs, strict=True))
        size = self.controller.state_size
        observation, carried = self.controller.observe(named | {"state": named["state"][:, :size]})
        action, memory = self.network(observation, named["state"][:, size:])
        if BASE_OUTPUT in named:
            control, state = self.controller.corrected(named[BASE_OUTPUT], action * self.scale, carried)
        else:
            control, state = self.controller.act(action, carried)
        if self.target_limits is not None:
            control = between(control, self.target_limits[0], self.target_limits[1])
        return control, torch.cat([state, memory], 1) if self.state_size > size else state


class WithSpeeds(nn.Module):
    """Splits the motor command of a controller with `speed_joints` into `joint_target` and `joint_vel_target`."""

    def __init__(self, whole: WholePolicy, robot: Robot) -> None:
        super().__init__()
        self.whole = whole
        self.by_speed = torch.zeros(len(robot.driven))
        self.by_speed[[*whole.controller.speed_joints]] = 1.0
        self.by_position = 1 - self.by_speed
        self.default_pos = torch.tensor(robot.default_pos[robot.driven], dtype=torch.float32)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        control, state = self.whole(*inputs)
        # A wheel's target is where it is, so that even a drive with a kp left over does not pull on it.
        idle = dict(zip(self.whole.names, inputs, strict=True)).get("joint_pos", self.default_pos)
        return control * self.by_position + idle * self.by_speed, control * self.by_speed, state


def input_names(controller: Controller, fronts: Sequence[Graph]) -> list[str]:
    base = [BASE_OUTPUT for front in fronts if BASE_OUTPUT in front.outputs]
    return [*controller.sensors, *["command"] * bool(controller.command), *base, "state"]


def export_policy(
    task: Task,
    network: nn.Module,
    path: Path,
    provenance: Mapping[str, Any],
    fronts: Sequence[Graph] = (),
    sensors: Mapping[str, Any] | None = None,
    is_trial: bool = False,
) -> None:
    """`network` is on the CPU. `fronts` run first, and give some of its inputs. `sensors` describes their own.

    A file that `is_trial` is not kept, and so does without the robot's appearance.
    """
    controller = task.exported_controller()
    whole = WholePolicy(controller, network, input_names(controller, fronts), task.config.residual_scale)
    write_policy(task, whole, path, provenance, fronts, sensors, is_trial)


@torch.no_grad()
def write_policy(
    task: Task,
    whole: WholePolicy,
    path: Path,
    provenance: Mapping[str, Any],
    fronts: Sequence[Graph],
    sensors: Mapping[str, Any] | None,
    is_trial: bool = False,
) -> None:
    import onnx  # late: it is slow to import, and bad input should be refused before that

    if task.controller.output in JOINT_OUTPUTS and np.isfinite(limits := target_limits(task.robot)).any():
        whole.target_limits = torch.tensor(limits.clip(-1e9, 1e9), dtype=torch.float32)
    sequence = _sample_inputs(task, fronts)
    has_speeds = bool(task.controller.speed_joints)
    exported = WithSpeeds(whole, task.robot) if has_speeds else whole
    output_names = [task.controller.output, *["joint_vel_target"] * has_speeds, "next_state"]
    expected = []
    sizes = [*(front.state_size for front in fronts), whole.state_size]
    state = torch.zeros(COMPARED_ROBOTS, sum(sizes))
    for inputs in sequence:
        inputs["state"] = state
        values = dict(inputs)
        states = list(state.split(sizes, 1))
        for index, front in enumerate(fronts):
            given = front.step(values | {"state": states[index]})
            values |= {name: torch.from_numpy(array) for name, array in given.items()}
            states[index] = values.pop("next_state", states[index])
        own = {name: (values | {"state": states[-1]})[name] for name in whole.names}
        *controls, states[-1] = exported(*own.values())
        expected.append(dict(zip(output_names, (*controls, state := torch.cat(states, 1)), strict=True)))
    graph = Graph.traced(exported, own, output_names)
    for front in reversed(fronts):
        graph = chained(front, graph)

    def with_metadata(metadata: Metadata, appearance: str = "") -> bytes:
        onnx.helper.set_model_props(graph.model, metadata.entries(appearance))
        return graph.model.SerializeToString()

    metadata = describe(task, provenance)
    metadata = replace(metadata, sensors={**(sensors or {}), **metadata.sensors})
    policy = Policy(with_metadata(metadata))
    _compare(policy, sequence, expected)
    examples = []
    carried = policy.initial_state(1)
    for inputs in sequence[: EXAMPLES_WITH_IMAGES if "image" in policy.inputs else EXAMPLES]:
        given = {name: inputs[name][:1].cpu().numpy() for name in policy.inputs} | carried
        outputs = policy.step(given)
        carried = {"state": outputs["next_state"]}
        sides = {"inputs": given, "outputs": outputs}
        examples.append({side: {name: row[0].tolist() for name, row in sides[side].items()} for side in sides})
    appearance = "" if is_trial else appearance_of(task.robot)
    write_atomically(path, with_metadata(replace(metadata, examples=examples), appearance))


def _sample_inputs(task: Task, fronts: Sequence[Graph]) -> list[dict[str, Tensor]]:
    """Steps of inputs as training meets them: each step borrows them from other environments."""
    before = task.world.generator.get_state()
    inputs = task.inputs()
    for name, shape in (entry for front in fronts for entry in front.inputs.items() if entry[0] not in inputs):
        if name == "image":  # a bright square on grey, in values that are short to write
            inputs[name] = torch.full((task.num_envs, *shape), 0.5)
            for index, image in enumerate(inputs[name]):
                image[index % 3, 30 + index % 11 :, 20 + index % 17 :][:12, :12] = 1.0
        else:
            inputs[name] = task.world.sense().get(name, task.command.new_zeros(task.num_envs, *shape))
    task.world.generator.set_state(before)  # exporting must not change how training goes on
    rows = torch.arange(COMPARED_STEPS * COMPARED_ROBOTS).reshape(COMPARED_STEPS, -1) % task.num_envs
    borrowed = [
        {name: values.cpu()[step].nan_to_num().clamp(-100, 100).contiguous() for name, values in inputs.items()}
        for step in rows
    ]
    return task.as_from_a_start(borrowed)


def _compare(policy: Policy, sequence: list[dict[str, Tensor]], expected: list[dict[str, Tensor]]) -> None:
    for inputs, wanted in zip(sequence, expected, strict=True):
        for name, values in policy.step({name: tensor.cpu().numpy() for name, tensor in inputs.items()}).items():
            error = np.abs(values - wanted[name].cpu().numpy()).max()
            if not error <= EXAMPLE_TOLERANCE * max(1.0, np.abs(values).max() / 10):  # float32's own rounding
                raise TrainingError(
                    f"the exported '{name}' is off the trained network's by {error:.2g}; no file was written"
                )


def _sensors(task: Task) -> dict[str, Any]:
    """The metadata's `sensors`."""
    scene = task.engine.scene
    names = {*task.controller.sensors} - {task.vision(task.config)}
    base = scene.robot.links[0].name
    at_base = {"link": base, "pos": [0.0, 0.0, 0.0], "quat": [1.0, 0.0, 0.0, 0.0]}
    sensors: dict[str, Any] = {name: at_base for name in task.controller.sensors if name.startswith("base_")}
    sensors |= {name: {"joints": scene.robot.passive_names} for name in PASSIVE if name in names}
    if task.controller.scan_points is not None:
        sensors["height_scan"] = at_base | {"points": task.controller.scan_points.tolist()}
    if scene.lidar and "scan" in names:
        sensors["scan"] = scene.lidar.as_sensor(base)
    if scene.crowd and "neighbors" in names:
        sensors["neighbors"] = {"pad": scene.crowd.pad}
    if scene.cameras and "image" in names:
        sensors["image"] = next(iter(scene.cameras.values())).as_sensor()
    for each in scene.objects:
        if names & {f"{each.name}_pos", f"{each.name}_quat"}:
            sensors[f"{each.name}_pos"] = {"size": each.size, "place": each.pos}
    for name, notes in task.sensor_notes().items():
        if name in sensors:
            sensors[name] = sensors[name] | notes
    return sensors


def _actuation(task: Task) -> dict[str, Any]:
    """The metadata's entries on motors."""
    stated = task.robot.actuation()
    places = sorted({*task.controller.speed_joints})
    for place in places:
        stated["kp"][place] = 0.0
    return stated | {"speed_joints": [stated["joints"][place] for place in places]}


def describe(task: Task, provenance: Mapping[str, Any]) -> Metadata:
    return Metadata(
        task=task.name,
        robot=task.robot.name,
        control_hz=task.config.control_hz,
        **_actuation(task),
        drive=getattr(task.config, "drive", task.robot.drive or task.controller.drive),
        command=list(task.controller.command),
        command_out=list(task.controller.command_out),
        sensors=_sensors(task),
        scene=as_stored(task.engine.scene),
        robot_model=for_policy_file(task.robot),
        provenance=dict(provenance),
        **task.described(),
    )

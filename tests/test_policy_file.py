"""The file's contract, met through plain ONNX Runtime."""

import json
import subprocess
import sys
from itertools import starmap

import mujoco
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import robo_rl
from robo_rl.learn.export import export_policy
from robo_rl.learn.networks.actor_critic import NormalizedActor, Normalizer
from robo_rl.policy.runtime import shipped_policies
from robo_rl.quaternions import from_rotation_vector, product
from robo_rl.robots.description import rotation_matrix
from robo_rl.simulation.rotations import RotationMatrix
from support import ROOT, make_task, rewritten

KEYS = "format task robot control_hz joints kp kd default_pos pos_limits vel_limits torque_limits drive rotors command"
KEYS += " sensors robot_model examples provenance"
SAMPLES = sorted((ROOT / "tests" / "samples").rglob("*.onnx"))


@pytest.fixture(params=[*shipped_policies().values(), *SAMPLES], ids=lambda path: path.stem)
def path(request):
    return request.param


def opened(path):
    session = onnxruntime.InferenceSession(path)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["robo_rl"], parse_constant=pytest.fail)

    def run(inputs):
        feed = {name: np.asarray(values, np.float32) for name, values in inputs.items()}
        return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))

    return run, metadata


def example_inputs(metadata):
    return {name: np.array([values]) for name, values in metadata["examples"][-1]["inputs"].items()}


def test_file_meets_the_format(path):
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    for tensor in (*model.graph.input, *model.graph.output):
        batch, width, *_ = tensor.type.tensor_type.shape.dim
        assert (tensor.type.tensor_type.elem_type, batch.dim_param, width.dim_value > 0) == (1, "batch", True)
    run, metadata = opened(path)
    assert set(KEYS.split()) <= metadata.keys()
    assert {"version", "seed", "config", "steps", "randomization"} <= metadata["provenance"].keys()
    robot = mujoco.MjModel.from_xml_string(metadata["robot_model"])
    assert [robot.joint(index).name for index in range(robot.nq > robot.njnt, robot.njnt)] == metadata["joints"]

    state = np.zeros_like(metadata["examples"][0]["inputs"]["state"])
    for example in metadata["examples"]:
        outputs = run({name: [values] for name, values in (example["inputs"] | {"state": state}).items()})
        for name, values in example["outputs"].items():
            assert outputs[name][0] == pytest.approx(values, abs=1e-4)
        state = outputs["next_state"][0]


def test_rows_of_a_batch_are_independent_and_q_equals_minus_q(path):
    run, metadata = opened(path)
    inputs = example_inputs(metadata)
    batch = {name: np.concatenate([values, values, values + 0.1]) for name, values in inputs.items()}
    for name in batch.keys() & {"base_quat", "object_quat"}:
        batch[name][1] *= -1
    for name, values in run(batch).items():
        assert values[0] == pytest.approx(run(inputs)[name][0], abs=1e-5)
        assert values[1] == pytest.approx(values[0], abs=1e-5)
        assert values[2] != pytest.approx(values[0], abs=1e-5)


def test_walk_ignores_its_heading():
    run, metadata = opened(shipped_policies()["walk-go2"])
    inputs = example_inputs(metadata)
    assert inputs.keys() == {"joint_pos", "joint_vel", "base_quat", "base_ang_vel", "command", "state"}
    turned = product(from_rotation_vector(torch.tensor([[0, 0, 2.0]]).double()), torch.tensor(inputs["base_quat"]))
    assert run(inputs | {"base_quat": turned})["joint_target"] == pytest.approx(run(inputs)["joint_target"], abs=1e-4)


def test_fly_sees_only_the_position_error_and_fits_a_microcontroller():
    path = shipped_policies()["fly-crazyflie"]
    run, metadata = opened(path)
    inputs, shift = example_inputs(metadata), np.array([30, -20, 10])
    moved = inputs | {"base_pos": inputs["base_pos"] + shift, "command": inputs["command"] + np.r_[shift, np.zeros(7)]}
    assert run(moved)["rotor_thrust"] == pytest.approx(run(inputs)["rotor_thrust"], abs=1e-4)
    far = run(inputs | {"base_pos": inputs["base_pos"] + 1e4})["rotor_thrust"]
    assert ((far > 0) & (far <= metadata["rotors"][0]["max_thrust"] + 1e-6)).all()
    assert [rotor["spin"] for rotor in metadata["rotors"]] == [-1, 1, -1, 1]
    assert 4 * sum(np.prod(weights.dims) for weights in onnx.load(path).graph.initializer) < 32_000


def test_rotation_matrices_match_mujocos():
    quats = from_rotation_vector(3 * torch.randn(50, 3, generator=torch.Generator().manual_seed(0)))
    assert RotationMatrix()(quats).numpy() == pytest.approx(np.array([*map(rotation_matrix, quats.numpy())]), abs=1e-5)


def test_normaliser_is_inside_the_graph(tmp_path):
    task = make_task("walk")
    task.reset_ended()
    observed = task.controller.observe(task.inputs())[0].shape[1]
    normalizer, identity = Normalizer(observed, task.device, epsilon=0.0), nn.Linear(observed, 12, bias=False)
    normalizer.mean[:], normalizer.variance[:] = 10.0, 4.0
    nn.init.eye_(identity.weight)
    export_policy(task, NormalizedActor(normalizer, identity), tmp_path / "policy.onnx", {})
    run, metadata = opened(tmp_path / "policy.onnx")
    outputs = run(example_inputs(metadata) | {"joint_pos": np.array([metadata["default_pos"]]) + 14})
    assert outputs["next_state"][0, :12] == pytest.approx(2.0, abs=1e-5)  # the state begins with the action


def test_export_that_differs_from_the_network_is_not_written(tmp_path):
    class Untraceable(nn.Module):
        memory_size = 0

        def forward(self, observation, memory):
            return observation[:, :12] + (0.0 if torch.jit.is_tracing() else 0.01), memory

    task = make_task("walk")
    task.reset_ended()
    with pytest.raises(robo_rl.TrainingError, match="off the trained network"):
        export_policy(task, Untraceable(), tmp_path / "policy.onnx", {})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.update(format=2), "format 2.*Upgrade"),
        (lambda m: m.pop("control_hz"), "control_hz"),
        (lambda m: m.update(control_hz=float("nan")), "strict JSON"),
        (lambda m: m["kp"].pop(), "'kp'"),
        (lambda m: m.update(joints=["a"] * 12), "'joints'"),
        (lambda m: m["command"].pop(), "'command' has shape"),
        (lambda m: m["examples"][1]["outputs"].update(joint_target=[0] * 12), "example 1"),
    ],
)
def test_bad_metadata_is_refused(tiny_run, tmp_path, change, cause):
    with pytest.raises(robo_rl.InputError, match=cause):
        robo_rl.load_policy(rewritten(tiny_run / "policy.onnx", tmp_path / "bad.onnx", change))


FUZZED = shipped_policies() | {path.parent.name: path for path in SAMPLES}


def slow_unless_typical(name, path):
    """In the usual run, one file stands for those with metadata like its own."""
    typical = "walk-go2", "fly-crazyflie", "lift-so101-camera", "navigate-turtlebot3", "format-1-walk"
    return pytest.param(path, id=name, marks=[pytest.mark.long] * (name not in typical))


@pytest.mark.parametrize("key", KEYS.split())
@pytest.mark.parametrize("path", list(starmap(slow_unless_typical, FUZZED.items())))
def test_any_wrong_type_in_the_metadata_is_harmless_or_refused(path, tmp_path, cli, key):
    for value in (None, "x", -1, [], [None], [[1]], {"a": 1}, [{"a": 1}]):
        changed = rewritten(path, tmp_path / "odd.onnx", lambda metadata, value=value: metadata.update({key: value}))
        assert cli("inspect", changed)[0] in (0, 2)


def test_unknown_keys_are_ignored(tiny_run, tmp_path):
    newer = rewritten(tiny_run / "policy.onnx", tmp_path / "newer.onnx", lambda metadata: metadata.update(colour="red"))
    assert robo_rl.load_policy(newer).metadata.robot == "go2"


def test_reading_a_policy_imports_neither_torch_nor_a_simulator():
    code = "import sys, robo_rl; robo_rl.inspect('walk-go2'); print({'torch', 'mujoco', 'llvmlite'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

"""Opens a policy file and runs it in ONNX Runtime."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robo_rl.errors import InputError, about, first_line, unknown
from robo_rl.files import PathLike, bundled, read_bytes
from robo_rl.policy.metadata import (
    APPEARANCE_KEY,
    KEY,
    PASSIVE,
    PER_JOINT,
    Metadata,
    frame_size,
    named_images,
    object_inputs,
    passive_joints,
)

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

MAX_MEGABYTES = 500
MAX_VALUES = 10_000_000  # in one input or output, for one robot
EXAMPLE_TOLERANCE = 1e-4
OTHER_FILES = (".urdf", ".xacro", ".xml", ".yaml", ".safetensors", ".mcap")
Tensors = dict[str, NDArray[np.float32]]


def shipped_policies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("policies").glob("*.onnx"))}


def load_policy(source: PathLike) -> "Policy":
    """`source` is a file, a run's folder, or the name of a shipped policy."""
    path = Path(source)
    if not path.exists() and path.name == path.stem == str(source):
        if path.name not in shipped_policies():
            raise unknown("policy", source, [*shipped_policies(), "or the path of a policy file"])
        path = shipped_policies()[path.name]
    if path.is_dir():
        path /= "policy.onnx"
    content = read_bytes(path, "policy file", MAX_MEGABYTES)
    if path.suffix.lower() in OTHER_FILES:
        raise InputError(f"{path} is not a policy file. Give a run's folder, or the policy.onnx that 'train' wrote")
    with about(f"policy file {path}"):
        return Policy(content, path)


def session_for(content: bytes) -> "InferenceSession":
    import onnxruntime  # late: it is slow to import, and every task imports this module

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # the networks are small
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4  # errors reach us as exceptions
    try:
        return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exception types share no narrower base
        raise InputError(f"it is not a whole ONNX model. Copy it again ({first_line(error)})") from None


class Policy:
    """A policy file that has been checked against its own metadata and examples."""

    def __init__(self, content: bytes, path: Path | None = None) -> None:
        self.path = path
        self.digest = hashlib.sha256(content).hexdigest()
        self.content, self.session = content, session_for(content)
        text = self.session.get_modelmeta().custom_metadata_map.get(KEY)
        if text is None:
            raise InputError(f"it is an ONNX model without '{KEY}' metadata. Convert it with `robo-rl import`")
        self.metadata, self.size_bytes = Metadata.from_json(text), len(content)
        # Name to shape, without the batch axis.
        self.inputs = {tensor.name: tuple(tensor.shape[1:]) for tensor in self.session.get_inputs()}
        self.outputs = {tensor.name: tuple(tensor.shape[1:]) for tensor in self.session.get_outputs()}
        self._check_shapes()
        self._replay_examples()

    @property
    def appearance(self) -> str:
        """The robot's meshes and colours, if the file has them. They are checked when they are drawn."""
        return str(self.session.get_modelmeta().custom_metadata_map.get(APPEARANCE_KEY, ""))

    @property
    def drives_motors(self) -> bool:
        """Itself, and not by way of a base's controller or an inner policy."""
        return not {"base_twist", "command_out"} & {*self.outputs}

    def initial_state(self, batch: int) -> Tensors:
        """The inputs that a start adds to the sensors': zeros for `state`, if the file has one."""
        return {"state": np.zeros((batch, *self.inputs["state"]), np.float32)} if "state" in self.inputs else {}

    def scan_points(self) -> Tensors:
        """Where `height_scan` is measured, if there is one: (point, x or y) from the base, turning with its yaw."""
        if "height_scan" not in self.inputs:
            return {}
        try:
            points = np.array(self.metadata.sensors["height_scan"]["points"], np.float32)
        except (KeyError, TypeError, ValueError):
            points = np.zeros(0, np.float32)
        if points.shape != (*self.inputs["height_scan"], 2) or not np.isfinite(points).all():
            raise InputError("its metadata does not list an x and y for each point of 'height_scan'. Export it again")
        return {"height_scan": points}

    def step(self, inputs: Mapping[str, ArrayLike]) -> Tensors:
        """One tick. Arrays have the batch first. Inputs that the file doesn't use are ignored."""
        if missing := self.inputs.keys() - inputs.keys():
            raise InputError(f"the policy needs the input '{min(missing)}', which is not supplied here")
        feed = {name: np.ascontiguousarray(inputs[name], np.float32) for name in self.inputs}
        try:
            return dict(zip(self.outputs, self.session.run(None, feed), strict=True))
        except Exception as error:
            raise InputError(f"the policy does not run on these inputs: {first_line(error)}") from None

    def _check_shapes(self) -> None:
        metadata, shapes = self.metadata, self.inputs | self.outputs
        for name, shape in shapes.items():
            if (
                not shape
                or not all(isinstance(size, int) for size in shape)
                or np.prod(shape, dtype=float) > MAX_VALUES
            ):
                raise InputError(f"'{name}' has shape {shape} after the batch axis, not a fixed size. Export it again")
        sizes = dict.fromkeys(PER_JOINT, len(metadata.joints))
        sizes |= dict.fromkeys(("base_pos", "base_lin_vel", "base_ang_vel"), 3)
        sizes |= {"base_quat": 4, "command": len(metadata.command), "rotor_thrust": len(metadata.rotors)}
        sizes |= object_inputs(metadata.sensors)
        sizes |= {"base_twist": 2, "command_out": len(metadata.command_out)}
        sizes |= dict.fromkeys(PASSIVE, len(passive_joints(metadata.sensors)))
        for name, size in sizes.items():
            if shapes.get(name, (size,)) != (size,):
                raise InputError(f"'{name}' has shape {shapes[name]}, but its metadata implies {size}. Export it again")
        if metadata.speed_joints and (lacking := {"joint_target", "joint_vel_target"} - self.outputs.keys()):
            raise InputError(f"it lists 'speed_joints', but has no output '{min(lacking)}'. Export it again")
        for name in named_images(self.inputs):
            frame_size(metadata.sensors, name, shapes[name])
        self.scan_points()
        if self.inputs.get("state") != self.outputs.get("next_state"):
            raise InputError("'state' and 'next_state' do not match. Export it again")

    def _replay_examples(self) -> None:
        for index, example in enumerate(self.metadata.examples):
            try:
                outputs = self.step({name: [values] for name, values in example["inputs"].items()})
                error = np.max([np.abs(values[0] - example["outputs"][name]).max() for name, values in outputs.items()])
            except (ValueError, TypeError, KeyError) as cause:
                raise InputError(
                    f"its example {index} does not fit it. Export it again ({first_line(cause)})"
                ) from None
            if not error <= EXAMPLE_TOLERANCE:
                raise InputError(
                    f"it is off by {error:.2g} on its own example {index}, so it is damaged. Copy it again"
                )

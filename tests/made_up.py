"""Policy files with hand-set weights, and a robot that only takes notes. Neither needs torch."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from robo_rl.drivers import Driver, Hardware
from robo_rl.files import bundled
from robo_rl.policy.runtime import load_policy
from robo_rl.policy.verdicts import Verdict, record

ABC = {"joints": ["a", "b", "c"], "kp": [10, 20, 30], "kd": [1, 2, 3], "default_pos": [0, 0, 0]}
ABC |= {"pos_limits": [[-2, 2]] * 3, "vel_limits": [10] * 3, "torque_limits": [50] * 3}
TWIST = [{"name": name, "min": -1, "max": 1} for name in ("vx", "vy", "yaw_rate")]
CART_POLE = """<mujoco model="cart-pole"><worldbody><body name="rail" pos="0 0 1"><geom size="0.01" pos="0 0.5 0"/>
<body name="cart"><joint name="cart" type="slide" axis="1 0 0" range="-2 2"/><geom size="0.05" mass="1"/>
<body name="pole"><joint name="pole" axis="0 1 0"/><geom type="capsule" size="0.01" fromto="0 0 0 0 0 0.6" mass="0.1"/>
</body></body></body></worldbody><actuator><motor joint="cart" forcerange="-20 20"/></actuator></mujoco>"""
SO101_JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]


def linear_policy(path, inputs, outputs, **metadata):
    """`inputs` maps names to sizes. Each output is (constant, {input: matrix}), or the constant alone."""
    nodes, weights, sizes = [], [], {}
    for name, terms in outputs.items():
        constant, matrices = terms if isinstance(terms, tuple) else (terms, {})
        matrices = {key: np.zeros((size, len(constant))) for key, size in inputs.items()} | matrices
        weights.append(numpy_helper.from_array(np.vstack([*matrices.values()]).astype("f4"), f"{name}_matrix"))
        weights.append(numpy_helper.from_array(np.array(constant, "f4"), f"{name}_constant"))
        nodes.append(helper.make_node("Gemm", ["all", f"{name}_matrix", f"{name}_constant"], [name]))
        sizes[name] = len(constant)
    sides = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", size]) for name, size in side.items()]
        for side in (inputs, sizes)
    ]
    graph = helper.make_graph([helper.make_node("Concat", [*inputs], ["all"], axis=1), *nodes], "p", *sides, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    stated = {"format": 1, "task": "test", "robot": "abc", "control_hz": 50} | metadata
    helper.set_model_props(model, {"robo_rl": json.dumps(stated)})
    onnx.save(model, path)
    return path


def passed(path):
    """As if it had passed `check`, so that a real driver takes it."""
    record(load_policy(path), Verdict())
    return path


def abc_policy(path, target=(0.1, 0.2, 0.3), **metadata):
    """Its targets are `target` plus the command."""
    outputs = {"joint_target": (target, {"command": np.eye(3)})}
    return linear_policy(path, {"joint_pos": 3, "command": 3}, outputs, **ABC | {"command": TWIST} | metadata)


def bowl_policy(path, output="joint_target", size=(0.1, 0.1, 0.05)):
    """Its output is the way from the object to the bowl."""
    outputs = {output: ([0] * 3, {"object_pos": -np.eye(3), "bowl_pos": np.eye(3)})}
    inputs = {"object_pos": 3, "bowl_pos": 3, "bowl_quat": 4}
    return linear_policy(path, inputs, outputs, **ABC, sensors={"bowl_pos": {"size": size}})


def cart_pole_policy(path, push=0.0):
    """A linear regulator, which balances a passive pole by the force on its cart."""
    gains = {"joint_pos": [[3]], "joint_vel": [[4.5]], "passive_pos": [[40]], "passive_vel": [[7]]}
    stated = {"robot": "cart-pole", "control_hz": 100, "joints": ["cart"], "kp": [20], "kd": [5], "default_pos": [0]}
    stated |= {"torque_limits": [20], "robot_model": CART_POLE, "sensors": {"passive_pos": {"joints": ["pole"]}}}
    return linear_policy(path, dict.fromkeys(gains, 1), {"joint_torque": ([push], gains)}, **stated)


def arm_policy(path, target, **metadata):
    stated = {"robot": "so101", "drive": "servo", "joints": SO101_JOINTS, "kp": [17.8] * 6, "kd": [0] * 6}
    stated |= {"default_pos": [0] * 6, "robot_model": (bundled("sim") / "robots" / "so101.xml").read_text()}
    return linear_policy(path, {"joint_pos": 6}, {"joint_target": target}, **stated | metadata)


def graph_policy(path, text, **metadata):
    """From a graph in ONNX's text form, for joints a, b and c."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> policy {text}')
    stated = {"format": 1, "task": "test", "robot": "abc", "control_hz": 20} | ABC | metadata
    helper.set_model_props(model, {"robo_rl": json.dumps(stated)})
    onnx.save(model, path)
    return passed(path)


def colour_policy(path, **metadata):
    """Its targets are the mean colour of the camera `front`, less that of `top`."""
    text = """(float[n, 3] joint_pos, float[n, 3, 6, 8] image_front, float[n, 3, 4, 4] image_top)
    => (float[n, 3] joint_target) {
        front = ReduceMean<axes = [2, 3], keepdims = 0>(image_front)
        top = ReduceMean<axes = [2, 3], keepdims = 0>(image_top)
        joint_target = Sub(front, top)
    }"""
    sensors = {"image_front": {}, "image_top": {"width": 640, "height": 480}}
    return graph_policy(path, text, **{"sensors": sensors} | metadata)


def planning_policy(path, side, chunk, **metadata):
    """Once in `chunk` calls it squares a matrix of `side` rows, as one that plans ahead would think. It gives zeros."""
    joints = len(metadata.get("joints", "abc"))
    text = f"""(float[n, {joints}] joint_pos, float[n, 1] state)
    => (float[n, {joints}] joint_target, float[n, 1] next_state)
    <float zero = {{0}}, float one = {{1}}, float chunk = {{{chunk}}}, int64[2] size = {{{side}, {side}}}> {{
        count = ReduceMax<keepdims = 0>(state)
        is_due = Equal(count, zero)
        plan = If(is_due) <
            then_branch = think () => (float thought) {{
                matrix = Expand(count, size)
                square = MatMul(matrix, matrix)
                thought = ReduceMax<keepdims = 0>(square)
            }},
            else_branch = recall () => (float recalled) {{ recalled = Identity(zero) }}
        >
        joint_target = Mul(joint_pos, plan)
        counted = Add(state, one)
        next_state = Mod<fmod = 1>(counted, chunk)
    }}"""
    return graph_policy(path, text, **metadata)


def filmed(path, rgb, width=64, height=48, seconds=600):
    """A video of one colour, at a frame a second."""
    import cv2

    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 1, (width, height))
    for _ in range(seconds):
        writer.write(np.full((height, width, 3), rgb[::-1], np.uint8))
    writer.release()
    return path


@dataclass(frozen=True)
class NoteOptions:
    notes: str = os.devnull
    safe: str = "damp"
    raises_after: float = 1e9
    arming_time: float = 0.0
    balances: bool = False


class NoteTaker(Driver):
    """Joints c, a and b, which go wherever they are sent. It writes each call to a file."""

    Options = NoteOptions

    def connect(self):
        self.file, self.pos, self.born = Path(self.options.notes).open("a", buffering=1), np.zeros(3), time.monotonic()  # noqa: SIM115
        safe, balances = self.options.safe, self.options.balances
        return Hardware("the note taker", [*"cab"], safe, "pd", ["joint_pos"], ["its wire"], 200, balances=balances)

    def read(self, reading):
        if time.monotonic() - self.born > self.options.raises_after:
            raise RuntimeError("the wire came off")
        reading.joint_pos[:], reading.heard[0] = self.pos, time.monotonic()

    def enable(self):
        print(json.dumps({"enabled": True}), file=self.file)
        if self.options.arming_time:
            self.wait(self.options.arming_time)

    def write(self, command):
        self.pos = command.joint_target.copy()
        note = {"time": time.monotonic(), "pid": os.getpid(), "target": self.pos.tolist(), "kp": command.kp.tolist()}
        print(json.dumps(note), file=self.file)


class UprightWheels(Driver):
    """A two-wheeler that reads upright whatever it is sent, so that a host that stalls can't topple it."""

    def connect(self):
        inputs = ["joint_pos", "joint_vel", "base_quat", "base_ang_vel"]
        return Hardware("the two-wheeler", ["left", "right"], "stop", "pd", inputs, ["its wire"], 100)

    def read(self, reading):
        reading.base_quat[0], reading.heard[0] = 1, time.monotonic()

    def write(self, command):
        pass


def install_driver(folder, name, entry):
    """Returns a PYTHONPATH on which a package offers the driver through its entry point."""
    info = Path(folder) / f"{name}-1.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[robo_rl.drivers]\n{name} = {entry}\n")
    return os.pathsep.join([str(folder), str(Path(__file__).parent), str(Path(__file__).parents[1])])

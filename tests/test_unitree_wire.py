"""Unitree's messages against the CRCs of its SDK, and against Cyclone's own serializer. No network is used."""

import dataclasses
import math
import time
from types import SimpleNamespace

import numpy as np
import pytest

import robo_rl
from robo_rl.control.fit import Limits
from robo_rl.control.frame import Frame
from robo_rl.control.inference.runner import spec_of
from robo_rl.drivers import Hardware
from robo_rl.drivers.unitree import UnitreeDriver
from robo_rl.drivers.unitree_robots import MODELS, g1_in_mode
from robo_rl.drivers.unitree_wire import Message, crc, idl_type
from robo_rl.robots.load import load_robot

GO, HG = "unitree_go", "unitree_hg"


def driven(motors, **values):
    motors["mode"], motors["q"], motors["dq"] = 1, 0.125 * np.arange(len(motors)) - 0.5, 0.25
    for name, value in values.items():
        motors[name] = value


def go_idle(fields):
    fields["head"], fields["level_flag"], motors = (0xFE, 0xEF), 0xFF, fields["motor_cmd"]
    motors["mode"], motors["q"], motors["dq"] = 1, 2.146e9, 16000


def go_command(fields):
    go_idle(fields)
    driven(fields["motor_cmd"][:12], tau=-1.5, kp=25, kd=0.5)


def state(fields, count):
    imu, fields["tick"], fields["wireless_remote"][3] = fields["imu_state"], 1000, 1
    imu["quaternion"], imu["accelerometer"], imu["temperature"] = (1, 0, 0, 0), (0, 0, 9.75), 40
    driven(fields["motor_state"][:count], tau_est=-1.5)


def go_state(fields):
    state(fields, 12)
    fields["head"], fields["bms_state"]["soc"], fields["power_v"] = (0xFE, 0xEF), 90, 28.5


def hg_damping(fields):
    fields["mode_machine"], fields["motor_cmd"]["mode"], fields["motor_cmd"]["kd"] = 5, 1, 8


def hg_command(fields):
    fields["mode_machine"] = 5
    driven(fields["motor_cmd"][:29], tau=-1.5, kp=25, kd=0.5)


def hg_state(fields):
    state(fields, 29)
    fields["mode_machine"] = 5


@pytest.mark.parametrize(
    ("family", "name", "fill", "golden"),
    [
        (GO, "LowCmd", None, 0x4B5A4880),
        (GO, "LowCmd", go_idle, 0x06E577CD),
        (GO, "LowCmd", go_command, 0x71A9AB71),
        (GO, "LowState", None, 0x85F11EA6),
        (GO, "LowState", go_state, 0xD404138B),
        (HG, "LowCmd", None, 0xFE172F9F),
        (HG, "LowCmd", hg_damping, 0xD7E3AB3A),
        (HG, "LowCmd", hg_command, 0x23B071C1),
        (HG, "LowState", None, 0xD64BB04A),
        (HG, "LowState", hg_state, 0x83B84D9C),
    ],
)
def test_golden_crcs(family, name, fill, golden):
    message = Message(family, name)
    if fill:
        fill(message.fields)
    assert int.from_bytes(message.encode()[-4:], "little") == golden
    assert crc((0x12345678).to_bytes(4, "little")) == 0xDF8A8A2B


@pytest.mark.parametrize(
    ("family", "name", "golden"),
    [
        (GO, "LowState", "853a99e23d0daa1610b65c526b40"),
        (GO, "LowCmd", "832876ceec9737d69f6ed62a3f63"),
        (HG, "LowState", "2f38296b52aa0230b92d378b1e39"),
        (HG, "LowCmd", "6569fc15f0d47aa8600b9e91fbbc"),
        (HG, "BmsState", "4b98d809a63f63c7cb31a818506b"),
        ("unitree_api", "Request", "cba4dc965d393ada76b4de081925"),
        ("unitree_api", "Response", "48c997d379c3e18c530b5f8fe946"),
    ],
)
def test_the_types_have_the_minimal_hashes_of_the_sdks(family, name, golden):
    described = idl_type(family, name).__idl__
    described.populate()
    described.fill_type_data()
    assert described.get_type_info().minimal.typeid_with_size.type_id.value.hex() == golden


def scramble(fields, rng):
    for name in fields.dtype.names:
        if fields[name].dtype.names:
            scramble(fields[name], rng)
        else:
            fields[name] = rng.integers(1, 120, fields[name].shape)


def flat(value):
    if dataclasses.is_dataclass(value):
        value = dataclasses.astuple(value)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return [x for part in value for x in flat(part)] if isinstance(value, list | tuple | bytes) else [value]


@pytest.mark.parametrize(
    ("family", "name", "size"),
    [(GO, "LowCmd", 808), (GO, "LowState", 1176), (HG, "LowCmd", 1000), (HG, "LowState", 2088)],
)
def test_the_bytes_are_cyclones_and_any_damage_is_noticed(family, name, size):
    rng, sent, received = np.random.default_rng(0), Message(family, name), Message(family, name)
    scramble(sent.fields, rng)
    cdr = sent.encode()
    sample = idl_type(family, name).deserialize(cdr)
    assert (len(cdr), sample.serialize(use_version_2=False), flat(sample)) == (size + 4, cdr, flat(sent.fields))
    assert received.decode(cdr) and not received.decode(cdr[:-4])
    for _ in range(100):
        damaged = bytearray(cdr)
        damaged[rng.choice(np.flatnonzero(damaged))] ^= 1 << rng.integers(8)
        assert not received.decode(bytes(damaged))
    assert received.encode() == cdr


@pytest.mark.parametrize(("name", "file"), [("go2", "go2/go2.xml"), ("g1", "g1/g1_29dof.xml")])
def test_the_drivers_limits_are_the_makers(vendor, name, file):
    robot, model = load_robot(vendor(file)), MODELS[name]
    joints = {joint.name: joint for joint in robot.joints}
    for joint, low, high, _, torque in model.motors:
        torque = 50 if torque == 35 else torque  # the G1's ankles and waist: this older file has more than its URDFs
        assert (*joints[joint].limits, joints[joint].torque_limit) == pytest.approx((low, high, torque), abs=1e-3), (
            joint
        )
    assert (len(model.motors), model.mass) == (len(robot.driven), pytest.approx(robot.mass, rel=0.06))


@pytest.mark.parametrize(
    ("mode", "hip_pitch", "hip_roll", "wrist"),
    [
        (2, (32, 88), (32, 88), (22, 5)),
        (5, (32, 88), (20, 139), (22, 5)),
        (11, (20, 139), (20, 139), (22, 5)),
        (13, (32, 88), (20, 139), (27, 13.4)),
        (15, (20, 139), (20, 139), (27, 13.4)),
    ],
)
def test_a_g1s_limits_go_by_its_mode_and_the_shipped_policy_fits_each(mode, hip_pitch, hip_roll, wrist):
    model = g1_in_mode(mode)
    limits = {motor[0]: motor[3:] for motor in model.motors}
    expected = {"hip_pitch": hip_pitch, "hip_roll": hip_roll, "wrist_pitch": wrist, "wrist_yaw": wrist}
    for side in ("left", "right"):
        for name, stated in (expected | {"ankle_roll": (30, 35), "knee": (20, 139)}).items():
            assert limits[f"{side}_{name}_joint"] == stated
    terms, (speeds, torques) = spec_of(robo_rl.load_policy("walk-g1")), zip(*limits.values(), strict=True)
    robot = Hardware("G1", model.joints, "damp", "pd", terms.inputs, [], 500, vel_limits=speeds, torque_limits=torques)
    assert (Limits(terms, robot).torque <= torques).all()


@pytest.mark.parametrize("mode", [1, 4, 6, 10, 12, 14, 16, 200])
def test_a_g1_with_other_joints_is_refused(mode):
    with pytest.raises(robo_rl.InputError, match=f"mode_machine {mode}"):
        g1_in_mode(mode)


class Heard(UnitreeDriver):
    """The driver's reading of one state, without a network."""

    def __init__(self, name):
        self.model, self.is_g1 = MODELS[name], name == "g1"
        self.state, self.command = (Message(self.model.family, kind) for kind in ("LowState", "LowCmd"))
        self._lay_out(len(self.model.motors))
        self.charges, self._charge = SimpleNamespace(take=list), Message(HG, "BmsState")
        self._machine, self._first_write, self._remote_bytes = 0, math.inf, b""
        terms = spec_of(robo_rl.load_policy(f"walk-{name}"))
        self.reading = Frame(terms, Hardware(name, self.model.joints, "damp", "pd", [], [], 500)).reading
        self.motors = self.state.fields["motor_state"]

    def now(self):
        self._unpack(self.reading)
        return self.reading


def test_a_go2_is_derated_well_before_it_trips_and_not_while_it_stands_or_freezes():
    go2 = Heard("go2")
    for degrees, heat in ((78, 0), (-5 % 256, 0), (82, 0.4), (84, 0.8), (85, 1)):
        go2.motors["temperature"][2] = degrees
        assert (go2.now().heat[2], "'FR_calf_joint' is at" in go2.reading.fault) == (pytest.approx(heat), heat == 1)


def test_a_g1_motors_time_out_is_a_fault_only_once_it_has_been_commanded():
    g1 = Heard("g1")
    for code, commanded_for, is_fault in ((1 << 30, -1, 0), (1 << 30, 0, 0), (1 << 30, 1, 1), (1 << 31, -1, 1)):
        g1.motors["motorstate"][3], g1._first_write = code, time.monotonic() - commanded_for
        assert ("left_knee_joint" in g1.now().fault) == is_fault


def test_the_go2s_charge_and_any_control_of_its_remote_are_read():
    go2 = Heard("go2")
    assert math.isnan(go2.now().battery)
    go2.state.fields["bms_state"]["cell_vol"][0] = 3000
    assert (go2.now().battery, go2.reading.remote_news) == (0, 0)
    go2.state.fields["bms_state"]["soc"], go2.state.fields["wireless_remote"][14] = 57, 1  # the right stick, forward
    assert (go2.now().battery, go2.now().remote_news) == (0.57, 1)


def test_the_motors_order():
    go2, g1 = MODELS["go2"].joints, MODELS["g1"].joints
    assert [go2[slot] for slot in (0, 4, 8, 9)] == ["FR_hip_joint", "FL_thigh_joint", "RR_calf_joint", "RL_hip_joint"]
    names = ["left_knee", "right_hip_roll", "waist_roll", "left_elbow", "right_wrist_yaw"]
    assert [g1[slot] for slot in (3, 7, 13, 18, 28)] == [f"{name}_joint" for name in names]

"""The servo bus: our bytes against published ones, Feetech's SDK against the emulator, and the driver on that."""

import json
import math
import os
import random
import threading
import time
from contextlib import closing, contextmanager

import mujoco
import numpy as np
import pytest
import scservo_sdk as sdk

import robo_rl
from made_up import SO101_JOINTS, arm_policy, passed
from processes import QUICK, emulated, eventually
from robo_rl.control.fit import PolicySpec
from robo_rl.control.frame import Frame
from robo_rl.drivers import feetech_bus as bus
from robo_rl.drivers import so101
from robo_rl.drivers.feetech import FeetechDriver, FeetechOptions
from robo_rl.emulators.feetech import FeetechEmulation, FeetechEmulator
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.load import load_robot
from support import ROOT

pytestmark = pytest.mark.slow

POSE = [0.5, -0.3, 0.4, 0.2, -1.0, 0.8]


@contextmanager
def arm(folder, *words):
    with emulated("feetech", "--port", folder / "port", "--calibration", folder / "arm.json", *words) as emulator:
        emulator.options = {"port": str(folder / "port"), "calibration": str(folder / "arm.json")}
        emulator.options["reply_timeout"] = 0.05
        yield emulator


@pytest.mark.parametrize(
    ("fields", "golden"),
    [
        ((1, bus.PING), "FF FF 01 02 01 FB"),
        ((1, bus.READ, bytes([3, 2])), "FF FF 01 04 02 03 02 F3"),
        ((1, 0, bus.PRODUCT.encode(777)), "FF FF 01 04 00 09 03 EE"),
        ((1, 0, bus.VELOCITY.encode(-100)), "FF FF 01 04 00 64 80 16"),
        ((1, 0x20), "FF FF 01 02 20 DC"),
        ((2, bus.WRITE, bytes([31]) + bus.OFFSET.encode(-709)), "FF FF 02 05 03 1F C5 0A 07"),
        ((2, 0, bus.POSITION.encode(4095)), "FF FF 02 04 00 FF 0F EB"),
    ],
)
def test_golden_packets(fields, golden):
    assert bus.packet(*fields) == bytes.fromhex(golden)
    assert [*bus.Parser().feed(bytes.fromhex(golden))] == [(*fields, b"")[:3]]


def test_the_bus_sends_the_golden_sync_packets():
    ours, theirs = os.openpty()
    with closing(bus.Bus(os.ttyname(theirs), 1_000_000, {})) as line:
        line.sync_write(bus.GOAL, dict(enumerate([2048, 1024, 3072, 0, 4095, 2047], 1)))
        golden = "FF FF FE 16 83 2A 02 01 00 08 02 00 04 03 00 0C 04 00 00 05 FF 0F 06 FF 07 FB"
        assert os.read(ours, 99) == bytes.fromhex(golden)
        assert line.sync_read([1, 2], bus.POSITION, 0.001) == {}
        assert os.read(ours, 10) == bytes.fromhex("FF FF FE 06 82 38 02 01 02 3C")


def test_a_late_reply_is_not_taken_for_the_next_and_a_pulled_cable_is_named(monkeypatch):
    def servo():
        requests = b""
        while len(requests) < 16:  # it answers only once it has been asked again
            requests += os.read(ours, 99)
        for _ in range(2):
            os.write(ours, bus.packet(1, 0, bus.PRODUCT.encode(777)))
            time.sleep(0.005)

    monkeypatch.setattr(bus, "PATIENT_TIMEOUT", 0.4)
    ours, theirs = os.openpty()
    with closing(bus.Bus(os.ttyname(theirs), 1_000_000, {1: "shoulder_pan"})) as line:
        (answering := threading.Thread(target=servo, daemon=True)).start()
        assert line.read(1, bus.PRODUCT) == 777
        assert line.sync_read([1], bus.POSITION, 0.02) == {}
        answering.join()
        os.close(ours)
        with pytest.raises(robo_rl.InputError, match="USB cable"):
            line.read(1, bus.POSITION)


def test_an_emulator_takes_over_a_dead_ones_link_but_not_a_live_ones(tmp_path):
    (link := tmp_path / "port").symlink_to("/dev/pts/999999")
    with closing(FeetechEmulator(FeetechEmulation(port=str(link)))) as first:
        with pytest.raises(robo_rl.InputError, match="exists already"):
            FeetechEmulator(FeetechEmulation(port=str(link)))
        assert str(link.readlink()) == first.port


def test_the_parser_finds_every_sound_packet_among_damaged_ones_however_it_is_cut():
    rng = random.Random(0)
    for _ in range(300):
        packets = [(rng.randrange(1, 7), 0, bytes(rng.choices([0xFF, rng.randrange(256)], k=2))) for _ in range(6)]
        chunks = [bytearray(bus.packet(*each)) for each in packets]
        chunks[spoiled := rng.randrange(5)][rng.randrange(8)] ^= 1 << rng.randrange(8)
        stream, parser, cut = b"".join(chunks), bus.Parser(8), rng.randrange(48)
        assert [*parser.feed(stream[:cut]), *parser.feed(stream[cut:])] == packets[:spoiled] + packets[spoiled + 1 :]
        value = rng.randint(-2047, 2047)
        assert bus.OFFSET.decode(bus.OFFSET.encode(value)) == value


def test_feetechs_sdk_works_the_emulator_which_ignores_a_wrong_checksum(tmp_path):
    with arm(tmp_path) as emulator:
        port, handler = sdk.PortHandler(emulator.options["port"]), sdk.PacketHandler(0)
        assert port.openPort()
        port.setPacketTimeout = lambda length: port.setPacketTimeoutMillis(2000)
        assert handler.ping(port, 1) == (777, sdk.COMM_SUCCESS, 0)
        goals, positions = sdk.GroupSyncWrite(port, handler, 42, 2), sdk.GroupSyncRead(port, handler, 56, 2)
        for servo in range(1, 7):
            goals.addParam(servo, [0x00, 0x09])
            positions.addParam(servo)
        goals.txPacket()
        assert [handler.write1ByteTxRx(port, servo, 40, 1)[0] for servo in range(1, 7)] == [sdk.COMM_SUCCESS] * 6
        eventually(lambda: positions.txRxPacket() == sdk.COMM_SUCCESS and abs(positions.getData(1, 56, 2) - 0x900) < 9)
        handler.write1ByteTxRx(port, 1, 21, 99)
        assert handler.read1ByteTxRx(port, 1, 21)[0] == 32  # the EEPROM is locked
        port.writePort(bytes.fromhex("FF FF 01 04 03 28 00 CE"))
        assert eventually(lambda: (state := emulator.status())["rejected"] and state)["torque_on"] == [1] * 6


def test_a_policy_moves_the_arm_which_holds_when_a_servo_falls_silent(tmp_path):
    with arm(tmp_path, "--drop", "0.02", "--corrupt", "0.02") as emulator:
        start = emulator.order("move shoulder_pan -1")
        settings = {"record": tmp_path / "run.mcap", "safety": QUICK, **emulator.options}
        with robo_rl.Deployment(passed(arm_policy(tmp_path / "arm.onnx", POSE)), "feetech", **settings) as deployment:
            assert emulator.status()["torque_on"] == [0] * 6
            deployment.arm()
            assert emulator.status()["joint_pos"] == pytest.approx(start["joint_pos"], abs=0.2)
            deployment.wait_for("hold")
            deployment.start()
            eventually(lambda: [*emulator.status()["joint_pos"].values()] == pytest.approx(POSE, abs=0.06))
            emulator.order("unplug wrist_flex")
            assert deployment.wait_for("safe", 20)
            assert "servo 4 (wrist_flex)" in deployment.status.cause
        after = emulator.status()
        assert ([*after["joint_pos"].values()], after["torque_on"]) == (pytest.approx(POSE, abs=0.12), [1] * 6)


def test_p20_lost_and_damaged_replies_never_give_a_bad_value(tmp_path):
    with arm(tmp_path, "--drop", "0.01", "--corrupt", "0.01") as emulator:
        emulator.order(*(f"move {joint} {angle}" for joint, angle in zip(SO101_JOINTS, POSE, strict=True)))
        terms = PolicySpec.of(robo_rl.load_policy(arm_policy(tmp_path / "arm.onnx", POSE)).metadata, {}, [])
        options = FeetechOptions(**emulator.options | {"reply_timeout": 0.01})
        with closing(FeetechDriver(options, terms.wanted("", {}))) as driver:
            reading = Frame(terms, driver.connect()).reading
            eventually(lambda: driver.read(reading) or reading.heard.all())
            for _ in range(1000):
                driver.read(reading)
                assert reading.joint_pos == pytest.approx(POSE, abs=0.003)
            assert reading.errors > 50
            emulator.order("fault elbow_flex")
            assert "servo 3 (elbow_flex) reports overheating" in eventually(
                lambda: driver.read(reading) or reading.fault
            )


def test_p19_a_travel_across_the_encoders_seam():
    servo = so101.from_sweep(1, [3900, 4050, 100, 300])
    assert (servo.range_max - servo.range_min, so101.unwrapped(0 - 4095)) == (496, 1)
    assert [(raw - servo.homing_offset) % 4096 for raw in (3900, 300)] == [servo.range_min, servo.range_max]
    rng = random.Random(0)
    for _ in range(200):
        start, travel = rng.randrange(4096), rng.randrange(100, 3900)
        servo = so101.from_sweep(1, [(start + travel * step // 8) % 4096 for step in (4, 2, 0, 3, 6, 8)])
        assert (servo.range_max - servo.range_min, abs(servo.homing_offset) <= 2047) == (travel, True)
        assert 0 <= servo.range_min == (start - servo.homing_offset) % 4096 < servo.range_max < 4096


def test_calibrating_by_hand_finds_the_emulators_truth(tmp_path):
    def person(shares):
        def follow(instruction):
            for share in shares if "stops" in instruction else ():
                emulator.order(*(f"move {joint} {low + share * (high - low)}" for joint, (low, high) in swept.items()))
                time.sleep(0.15)

        return follow

    swept = {joint: limits for joint, limits in so101.RANGES.items() if joint != "wrist_roll"}
    with arm(tmp_path) as emulator:
        with pytest.raises(robo_rl.InputError, match="'shoulder_pan' travels 110 degrees"):
            robo_rl.calibrate(emulator.options["port"], tmp_path / "new.json", wait=person([0.5, 0.25, 0]))
        with pytest.raises(robo_rl.InputError, match="'shoulder_pan' leapt"):
            robo_rl.calibrate(emulator.options["port"], tmp_path / "new.json", wait=person([1]))
        path = robo_rl.calibrate(emulator.options["port"], tmp_path / "new.json", wait=person([1, 0.6, 0.3, 0]))
        with pytest.raises(robo_rl.InputError, match="exists already"):
            robo_rl.calibrate(emulator.options["port"], path)
    found, truth = (json.loads(file.read_text()) for file in (path, tmp_path / "arm.json"))
    assert all(found[joint] == pytest.approx(truth[joint], abs=1) for joint in truth)


def test_the_wrong_port_arm_or_policy_is_named_and_no_motor_moves(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path))
    policy, mute = arm_policy(tmp_path / "arm.onnx", POSE), os.ttyname(os.openpty()[1])
    with arm(tmp_path) as emulator:
        other = json.loads((tmp_path / "arm.json").read_text())
        other["elbow_flex"]["homing_offset"] += 50
        (lerobot := tmp_path / "calibration" / "robots" / "so_follower").mkdir(parents=True)
        (lerobot / "other.json").write_text("\ufeff" + json.dumps(other, indent=1).replace("\n", "\r\n"))
        for file, port, calibration, cause in [
            (policy, "nowhere", "arm.json", "cannot open the port nowhere"),
            (policy, "port", "lost", f"nor an arm in {lerobot}"),
            (policy, mute, "arm.json", "servo 1 (shoulder_pan) does not answer"),
            (policy, "port", "other", "servo 3 (elbow_flex) holds another calibration"),
            (arm_policy(tmp_path / "pd.onnx", POSE, drive="pd"), "port", "arm.json", "its drive is 'pd'"),
        ]:
            code, _, errors = cli(
                "deploy", file, "--driver=feetech", "--port", port, "--calibration", calibration, "--arm"
            )
            assert (code, cause in errors) == (2, True), errors
        assert (emulator.status()["commands"], emulator.status()["torque_on"]) == (0, [0] * 6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda file: file.pop("gripper"), "'gripper' is missing"),
        (lambda file: file["gripper"].update(id=1), "two joints have one id"),
        (lambda file: file["gripper"].update(range_min="2"), "'range_min' of 'gripper'"),
        (lambda file: file["gripper"].update(range_min=file["gripper"]["range_max"]), "the range of 'gripper'"),
        (lambda file: file["elbow_flex"].update(range_min=100, range_max=4050), "'elbow_flex' travels 347"),
        (lambda file: file["wrist_roll"].update(range_min=2046, range_max=3070), "'wrist_roll' travels 90"),
        (lambda file: file["elbow_flex"].update(drive_mode=1), "drive_mode 1"),
    ],
)
def test_a_bad_calibration_file_is_refused(tmp_path, change, cause):
    content = json.loads((sample := ROOT / "tests" / "samples" / "so101-calibration.json").read_text())
    assert so101.read_calibration(sample)["gripper"].id == 6
    change(content)
    (tmp_path / "arm.json").write_text(json.dumps(content))
    with pytest.raises(robo_rl.InputError, match=cause):
        so101.read_calibration(tmp_path / "arm.json")


def test_ticks_map_to_lerobots_degrees_and_the_gripper_to_the_models_range():
    servo = so101.Servo(1, 0, 0, 800, 3200)
    degrees = math.degrees((2600 - so101.zero_tick("shoulder_pan", servo)) * so101.RADIANS_PER_TICK)
    assert degrees == pytest.approx(52.747 * 4095 / 4096, abs=1e-3)
    assert (800 - so101.zero_tick("gripper", servo)) * so101.RADIANS_PER_TICK == pytest.approx(-0.1745)


def test_the_built_in_arm_is_the_designers(vendor):
    spec = mujoco.MjSpec.from_file(str(vendor("so101/so101_new_calib.xml")))
    for element in [*spec.geoms, *spec.meshes]:
        spec.delete(element)
    theirs, ours = spec.compile(), load_robot("so101").model
    pose = np.array(POSE)
    assert posed(ours, pose).xipos == pytest.approx(posed(theirs, pose).xipos, abs=2e-4)
    assert ours.jnt_range == pytest.approx(theirs.jnt_range, abs=1e-4)
    assert np.array([*so101.RANGES.values()]) == pytest.approx(theirs.jnt_range, abs=1e-4)
    assert pytest.approx(theirs.body_mass.sum(), abs=1e-3) == so101.MASS

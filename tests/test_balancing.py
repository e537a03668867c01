"""Robots that can't stand without their policy: which they are, and how they start, hold and end."""

import os
import signal
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from threading import Timer

import numpy as np
import pytest

import robo_rl
from made_up import install_driver, linear_policy, passed
from processes import QUICK, eventually, read_until, safety_flags, started
from rehearsal import TWO_WHEELER, Rehearsal, two_wheeler_policy
from robo_rl.control.frame import STARTS, Duty, Mode
from robo_rl.control.inference.runner import spec_of
from robo_rl.control.model.footing import footing_of
from robo_rl.control.operator.input_devices import Gamepad
from robo_rl.control.recording.reader import read_log
from robo_rl.drivers.driver import SUPPORTED, Hardware
from robo_rl.policy.metadata import Metadata
from robo_rl.robots.formats.mjcf_writer import for_policy_file
from robo_rl.robots.load import load_robot

X, Z, TILT = 0, 2, 3
CART = """<mujoco><worldbody><body {mount}><joint name="cart" type="slide" axis="1 0 0"/><geom size="0.1"/>
<body><joint name="pole" {joint}/><geom type="capsule" size="0.02" fromto="0 0 0 0 0 0.5"/></body></body></worldbody>
{more}</mujoco>"""


def footing(model, joints=("left", "right"), inputs=("base_quat",), output="joint_target"):
    stated = Metadata("a task", "a robot", 50, [*joints], default_pos=[0] * len(joints), robot_model=model)
    return footing_of(stated, inputs, [output])


def with_shape(shape):
    return TWO_WHEELER.replace("<!-- more -->", shape)


@pytest.mark.parametrize(
    ("robot", "expected"), [("go2", "stands"), ("g1", "balances"), ("turtlebot3", "stands"), ("so101", "stands")]
)
def test_the_model_tells_whether_a_robot_stands(robot, expected):
    loaded = load_robot(robot)
    stated = Metadata("a task", "any name", 50, **loaded.actuation(), robot_model=for_policy_file(loaded))
    assert footing_of(stated, ["joint_pos"], ["joint_target"]) == expected


def test_wheels_stand_only_with_a_third_point_that_keeps_them_upright():
    def casters(z, more=""):
        return with_shape("".join(f'<geom size="0.01" pos="{x} 0 {z}" mass="0" {more}/>' for x in (-0.08, 0.08)))

    assert footing(TWO_WHEELER) == "balances"
    assert footing(casters(-0.04)) == footing(casters(-0.037)) == "stands"  # it may rock a little
    assert footing(casters(-0.02)) == "balances"  # skids that only catch it
    assert footing(casters(-0.04, 'contype="0" conaffinity="0"')) == "balances"
    assert footing(TWO_WHEELER, output="base_twist") == footing(TWO_WHEELER, inputs=["state"]) == "stands"


@pytest.mark.parametrize(
    ("mount", "joint", "more", "expected"),
    [
        ("", 'axis="0 1 0"', "", "balances"),
        ('euler="180 0 0"', 'axis="0 1 0"', "", "stands"),
        ("", 'axis="0 0 1"', "", "stands"),
        ("", 'axis="0 1 0" stiffness="9"', "", "stands"),
        ("", 'axis="0 1 0"', '<equality><joint joint1="pole" joint2="cart"/></equality>', "stands"),
    ],
)
def test_a_free_joint_under_its_load_needs_the_policy_too(mount, joint, more, expected):
    assert footing(CART.format(mount=mount, joint=joint, more=more), ["cart"], ["joint_pos"]) == expected


@pytest.fixture
def two_wheeler(tmp_path):
    return two_wheeler_policy(tmp_path / "two-wheeler.onnx")


@pytest.mark.parametrize(
    ("model", "balances", "expected"),
    [
        ("", True, "balances"),
        ("", None, "balances"),
        ("", False, "stands"),
        (TWO_WHEELER.replace("<geom ", '<geom contype="0" conaffinity="0" '), None, "balances"),
        (TWO_WHEELER.replace("<freejoint/>", ""), None, "stands"),
        (TWO_WHEELER.replace("<freejoint/>", ""), True, "balances"),
        (TWO_WHEELER, False, "balances"),
    ],
    ids=range(7),
)
def test_a_robot_balances_if_its_model_or_its_driver_says_so_or_neither_can_tell(tmp_path, model, balances, expected):
    terms = spec_of(robo_rl.load_policy(two_wheeler_policy(tmp_path / "p.onnx", robot_model=model)))
    hardware = Hardware("it", terms.joints, "stop", "pd", [*terms.inputs], ["a wire"], 100, balances=balances)
    assert terms.on(hardware).footing == expected
    assert replace(terms, in_charge=False).on(hardware).footing == "stands"


@pytest.mark.parametrize("gantry", [False, True])
@pytest.mark.parametrize("robot", ["biped", "two-wheeler"])
def test_a_balancer_stays_up_through_start_hold_and_end_until_it_is_supported(two_wheeler, robot, gantry):
    policy, command = ("walk-g1", {"vx": 0.5}) if robot == "biped" else (two_wheeler, {"go": 0.5})
    it = Rehearsal(policy, gantry=gantry).start(**command)
    assert any("gantry" in note for note in it.driver.notes) == gantry
    run = it.run(2, **command)
    it.supervisor.hold(it.now)
    held, ending = it.run(3, **command), it.end(3)
    assert run[-1, X] > 0.5 and abs(ending[-1, X] - ending[0, X]) < 0.25
    assert np.vstack([run, held, ending])[:, TILT].max() < 0.25
    assert (it.mode, it.supervisor.balancing, it.frame.head[STARTS]) == (Mode.HOLD, True, 1)
    with pytest.raises(robo_rl.InputError, match="is ending"):
        it.supervisor.start()
    it.frame.reading.buttons = SUPPORTED
    after = it.run(3)
    assert (it.mode, after[-1, TILT] < 0.3) == (Mode.SAFE, gantry)  # no hidden hand holds it
    assert not (gantry and it.supervisor.tripped)


def test_a_word_of_support_counts_only_when_it_is_newly_given_in_hold(two_wheeler):
    it = Rehearsal(two_wheeler).start()
    with pytest.raises(robo_rl.InputError, match="Hold it first"):
        it.supervisor.confirm_support()
    it.frame.reading.buttons = SUPPORTED  # and there it sticks
    it.run(0.1)
    it.supervisor.hold(it.now)
    assert (it.run(1)[-1, TILT] < 0.1, it.supervisor.duty) == (True, Duty.REST)


def test_a_trip_goes_limp_and_a_tether_needs_no_word(two_wheeler):
    it = Rehearsal("walk-g1").start()
    it.end(0.2)
    it.supervisor.trip("a stop")
    it.run(0.02)
    assert (it.frame.command.kp.any(), it.supervisor.tripped, it.supervisor.ending) == (False, True, "")
    it = Rehearsal(two_wheeler, tethered=True).start()
    assert (len(it.end(5)) * it.dt, it.supervisor.tripped) == (pytest.approx(1.5, abs=0.05), False)


def test_a_balancers_wheels_are_not_wound_back_before_its_start(two_wheeler):
    it = Rehearsal(two_wheeler, gantry=True)
    it.plant.set_joints(np.array([37.0, -5.0]), np.zeros(2))
    it.run(0.02)
    it.supervisor.arm(it.now)
    it.run(0.02)
    assert (it.mode, it.frame.command.joint_target) == (Mode.HOLD, pytest.approx([37, -5], abs=0.05))


def outer_policy(path):
    fields = [{"name": name, "min": None, "max": None} for name in "xyz"]
    outputs = {"command_out": ([0, 0, 0], {"command": np.eye(3)})}
    return linear_policy(path, {"command": 3}, outputs, command=fields, command_out=fields, control_hz=20)


@pytest.mark.parametrize("led", [False, True])
def test_a_craft_takes_off_hovers_in_hold_and_lands_at_its_end(tmp_path, led):
    goal, policies = {"x": 9, "y": 0, "z": 6}, [outer_policy(tmp_path / "outer.onnx")] * led
    it = Rehearsal(*policies, "fly-crazyflie").start(**goal)
    assert it.frame.reading.base_pos[Z] < 0.02
    paused = it.run(2, **goal)[-1]
    it.supervisor.hold(it.now)
    assert paused[Z] > 0.8 and it.run(2, **goal)[-1, :3] == pytest.approx(paused[:3], abs=0.15)
    assert it.frame.command.rotor_thrust.sum() == pytest.approx(9.81 * it.plant.robot.mass, rel=0.1)
    landing = it.end(15)
    assert (it.mode, it.supervisor.tripped, landing[-1, Z] < 0.02) == (Mode.SAFE, False, True)
    assert -np.diff(landing[:, Z]).min() / it.dt < 0.7 and landing[:, TILT].max() < 0.3


def test_a_craft_that_is_stopped_falls_and_one_that_will_not_sink_is_never_taken_for_landed():
    goal = {"x": 0, "y": 0, "z": 1}
    it = Rehearsal("fly-crazyflie").start(**goal)
    it.run(2.5, **goal)
    it.rest.command = lambda *_, **__: it.commands.at(0)
    assert (it.end(2)[-1, Z] > 0.8, it.supervisor.duty) == (True, Duty.LAND)
    it.supervisor.trip("a stop")
    assert it.run(1)[-1, Z] < 0.1


@pytest.mark.parametrize("duty", [Duty.REST, Duty.LAND])
def test_no_word_of_support_cuts_the_rotors_in_the_air(duty):
    goal = {"x": 0, "y": 0, "z": 1}
    it = Rehearsal("fly-crazyflie").start(**goal)
    it.run(2, **goal)
    it.supervisor.hold(it.now) if duty is Duty.REST else it.end(0.1)
    with pytest.raises(robo_rl.InputError, match="it is flying"):
        it.supervisor.confirm_support()
    it.frame.reading.buttons = SUPPORTED
    assert (it.run(0.5)[-1, Z] > 0.5, it.supervisor.duty) == (True, duty)
    assert (it.end(10)[-1, Z] < 0.02, it.mode, it.supervisor.tripped) == (True, Mode.SAFE, False)


def test_a_craft_whose_command_cannot_lower_it_is_not_said_to_land():
    policy = robo_rl.load_policy("fly-crazyflie")
    assert spec_of(policy).lands
    policy.metadata = replace(policy.metadata, command=policy.metadata.command[:2])
    assert (spec_of(policy).footing, spec_of(policy).lands) == ("flies", False)


@pytest.fixture
def real(two_wheeler, tmp_path, monkeypatch):
    """The words that deploy a two-wheeler through a driver that counts as real."""
    monkeypatch.chdir(tmp_path)
    site = install_driver(tmp_path / "site", "real", "made_up:UprightWheels")
    monkeypatch.setenv("PYTHONPATH", site)
    monkeypatch.syspath_prepend(tmp_path / "site")
    return ["deploy", passed(two_wheeler), "--driver", "real", "--arm", "--record", "run.mcap", *safety_flags(QUICK)]


@pytest.mark.slow
def test_an_unattended_run_balances_on_until_a_signal_says_that_it_is_supported(real):
    with started(*real, "--seconds", 0.2) as process:
        assert f"kill -USR1 {process.pid}" in read_until(process.stderr, "ending:")
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGHUP)
        time.sleep(2)
        assert process.poll() is None
        process.send_signal(signal.SIGUSR1)
        assert process.wait() == 130
    assert robo_rl.inspect("run.mcap")["trips"] == []


@pytest.mark.slow
def test_a_lost_gamepad_ends_a_balancers_run_in_order_and_a_second_ctrl_c_stops_it(real, tmp_path):
    os.mkfifo(tmp_path / "pad")
    pad = os.open(tmp_path / "pad", os.O_RDWR)
    with started(*real, "--gamepad", tmp_path / "pad") as process:
        read_until(process.stderr, "mode: run")
        os.close(pad)
        assert "goes on balancing" in read_until(process.stderr, "ending: the gamepad was disconnected")
        process.send_signal(signal.SIGINT)
        time.sleep(1.5)
        process.send_signal(signal.SIGINT)
        assert ("stop by a second Ctrl-C" in process.communicate()[1], process.returncode) == (True, 3)


def test_the_library_swaps_under_a_balancing_robot_and_waits_even_after_an_error(real, two_wheeler, tmp_path):
    def support_later(status):
        if status.ending and status.balancing and not seen:
            seen.append(status)
            Timer(0.3, robot.confirm_support).start()

    seen, fixed = [], TWO_WHEELER.replace("<freejoint/>", "")
    with (
        pytest.raises(ZeroDivisionError),
        robo_rl.Deployment(two_wheeler, "real", safety=QUICK, on_change=support_later) as robot,
    ):
        robot.arm()
        robot.wait_for("hold")
        assert not (robot.stands or robot.status.balancing)
        robot.start()
        robot.hold()
        with pytest.raises(robo_rl.InputError, match="in another way"):
            robot.swap(passed(two_wheeler_policy(tmp_path / "fixed.onnx", robot_model=fixed)))
        robot.swap(passed(two_wheeler_policy(tmp_path / "other.onnx", kp=[0.4] * 2)))
        eventually(lambda: robot.snapshot().command.kp[0] == 0.4)
        assert (robot.status.mode, robot.status.balancing) == ("hold", True)
        raise ZeroDivisionError
    assert (seen[0].ending, robot.status.tripped) == ("the program raised ZeroDivisionError", False)


@pytest.mark.slow
def test_a_program_that_just_ends_waits_for_the_key_in_its_terminal(real, two_wheeler):
    code = f"""import fcntl, termios, robo_rl
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
robot = robo_rl.Deployment({str(two_wheeler)!r}, "real", record="run.mcap", safety={QUICK})
robot.arm(), robot.wait_for("hold"), robot.start()"""
    ours, terminal = os.openpty()
    with started(program=[sys.executable, "-c", code], stdin=terminal, start_new_session=True) as process:
        assert "press p" in read_until(process.stderr, "goes on balancing")
        os.write(ours, b"p")
        assert process.wait() == 0
    assert [event["cause"] for event in read_log(Path("run.mcap")).events][-1] == "the run was ended"


def test_a_gamepad_gives_the_word_with_two_buttons_only(tmp_path):
    os.mkfifo(tmp_path / "pad")
    pad, steps = os.open(tmp_path / "pad", os.O_RDWR), []
    with closing(Gamepad(tmp_path / "pad", 3)) as device:
        for button in (3, 4, 3):  # Y, LB, Y
            os.write(pad, Gamepad.EVENT.pack(0, 1, 0x01, button))  # a press
            steps.append(device.poll().steps)
    assert steps == [[], [], ["supported"]]


@pytest.mark.slow
def test_a_simulated_craft_lands_when_its_time_is_up(cli, tmp_path):
    words = ["--command", "x=0,y=0,z=0.5", "--seconds", 1, "--record", tmp_path / "run.mcap", *safety_flags(QUICK)]
    code, _, errors = cli("deploy", "fly-crazyflie", "--driver", "sim", *words)
    heights = read_log(tmp_path / "run.mcap").ticks["base_pos"][:, Z]
    assert (code, heights.max() > 0.1, heights[-1] < 0.02) == (0, True, True), errors

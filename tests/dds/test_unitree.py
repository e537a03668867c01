"""The Unitree driver against the emulator, over real DDS. The driver runs from the install of `make robot`."""

import subprocess
import time
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest

import robo_rl
from made_up import linear_policy
from made_up_skills import go2_rise, standing_clip
from motion import Place, twist_between
from processes import PATIENT, QUICK, emulated, eventually, read_until, safety_flags, started
from robo_rl.control.operator.bring_up import BringUp
from robo_rl.drivers import unitree_wire as wire
from robo_rl.drivers.unitree_network import Network

ROOT = Path(__file__).parents[2]
ROBOT_VENV = ROOT / ".venv-robot"
RELEASED = ["--built-in-controller", "false"]


@contextmanager
def deployed(policy, domain, *words, safety=PATIENT):
    words = ["deploy", policy, "--driver", "unitree", "--domain", domain, *safety_flags(safety), *words]
    words += ["--allow-unchecked", policy]
    with started(*words, program=[ROBOT_VENV / "bin" / "robo-rl"]) as process:
        yield process


def connected(policy, domain):
    return robo_rl.Deployment(policy, "unitree", domain=domain, safety=QUICK, allow_unchecked=policy)


def mean_twist(robot, seconds, steering=False):
    """Over that much of the emulator's own time. While `steering`, shoulder buttons show that the remote is alive."""
    presses = cycle([["press L1"], ["press R1"]] if steering else [[]])
    first = robot.status()
    end = first["simulated"] + seconds
    last = eventually(lambda: (state := robot.order(*next(presses)))["simulated"] >= end and state)
    return twist_between(*(Place(state["simulated"], state["base_pos"], state["base_quat"]) for state in (first, last)))


def test_the_robots_install_has_no_torch_and_no_simulator():
    installed = {path.name.lower() for path in ROBOT_VENV.glob("lib/*/site-packages/*")}
    assert not installed & {"torch", "mujoco", "llvmlite", "onnx"}
    code = "import sys, robo_rl.control.deploy, robo_rl.control.safety.watchdog, robo_rl.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([ROBOT_VENV / "bin" / "python", "-c", code], text=True).split()
    assert "onnxruntime" in loaded and not {"torch", "mujoco"} & {*loaded}


def test_the_go2_is_released_armed_steered_and_stopped_with_its_remote_over_a_bad_line(domain, lockstep):
    with (
        emulated("unitree", "--domain", domain, "--drop", 0.05, "--corrupt", 0.05, "--delay", 0.002) as robot,
        deployed("walk-go2", domain, "--input", "remote", "--record", "run.mcap") as process,
    ):
        read_until(process.stderr, "mode: passive")
        time.sleep(0.3)
        assert (robot.status()["commands"], robot.order("press Start")["built_in"]) == (0, "normal")
        read_until(process.stderr, "mode: hold")
        assert robot.order("press A", "sticks -0.5 0.54 0")["base_pos"][2] > 0.25
        read_until(process.stderr, "mode: run")
        mean_twist(robot, 1, steering=True)
        assert mean_twist(robot, 1.5, steering=True) == pytest.approx([0.5, 0.23, 0], abs=0.06)
        assert "they count as zero" in read_until(process.stderr, "sticks:")  # its bytes have frozen
        mean_twist(robot, 0.7)
        assert mean_twist(robot, 0.7) == pytest.approx([0, 0, 0], abs=0.1)
        robot.order("press L2+B")
        assert ("remote" in process.communicate()[1], process.returncode) == (True, 3)
        state = robot.status()
    assert (state["kp"], state["kd"] > 0, state["conflicts"], state["rejected"] > 0) == (0, True, 0, True)
    assert robo_rl.inspect("run.mcap")["timing"]["errors"] > 0


def test_a_torque_reaches_the_go2s_motor_and_a_stop_damps_it(domain, tmp_path):
    go2 = robo_rl.load_policy("walk-go2").metadata
    stated = {key: getattr(go2, key) for key in ("robot", "joints", "kp", "kd", "default_pos", "robot_model")}
    outputs = {"joint_target": go2.default_pos, "joint_torque": np.eye(12)[1] * 5}
    policy = linear_policy(tmp_path / "pushing.onnx", {"joint_pos": 12}, outputs, **stated)
    with emulated("unitree", "--domain", domain, "--hung", *RELEASED) as robot, connected(policy, domain) as deployment:
        joint = deployment.hardware.joints.index(go2.joints[1])
        deployment.arm()
        deployment.wait_for("hold")
        deployment.start()
        eventually(lambda: deployment.snapshot().reading.joint_pos[joint] > go2.default_pos[1] + 0.1)
        deployment.stop()
        assert eventually(lambda: robot.status()["kp"] == 0 and not deployment.snapshot().command.joint_torque.any())


@pytest.fixture(params=["shipped", "imported"])
def g1_policy(request, tmp_path):
    if request.param == "shipped":
        return "walk-g1"
    if not (run := ROOT.parent / "shared/data/policies/unitree_rl_lab_g1").exists():
        pytest.skip("Unitree's policy is not beside the checkout")
    words = ["import", run, "--robot", "g1", "--out", tmp_path / "g1.onnx"]
    subprocess.run([ROOT / ".venv/bin/robo-rl", *words], check=True, env={})
    return tmp_path / "g1.onnx"


def test_the_g1_walks_and_is_damped_when_the_policys_process_is_killed(domain, g1_policy, lockstep):
    with (
        emulated("unitree", "--model", "g1", "--gantry", "--domain", domain) as robot,
        deployed(g1_policy, domain, "--arm", "--command", "vx=0.5", safety=QUICK) as process,
    ):
        read_until(process.stderr, "mode: run")
        robot.order("let_go")
        mean_twist(robot, 1.5)
        assert mean_twist(robot, 3) == pytest.approx([0.5, 0, 0], abs=0.07)
        process.kill()
        state = eventually(lambda: (state := robot.status())["kp"] == 0 and state)
    damping = max(8, *robo_rl.load_policy(g1_policy).metadata.kd)
    assert (state["kd"], state["rejected"], state["conflicts"]) == (damping, 0, 0)


def test_a_current_g1_has_its_own_limits_and_balances_on_a_low_battery_until_it_is_supported(domain):
    with (
        emulated("unitree", "--model", "g1", "--mode-machine", 15, "--gantry", "--domain", domain, *RELEASED) as robot,
        connected("walk-g1", domain) as deployment,
    ):
        torques = dict(zip(deployment.hardware.joints, deployment.hardware.torque_limits, strict=True))
        assert (torques["right_hip_pitch_joint"], torques["left_wrist_yaw_joint"]) == (139, 13.4)
        assert deployment.hardware.balances  # whatever the policy file says
        deployment.arm()  # though its motors, which nobody has commanded, report a time-out
        deployment.wait_for("hold")
        deployment.start()
        robot.order("let_go", "battery 15")
        eventually(lambda: deployment.status.ending)
        mean_twist(robot, 2.5)
        status, state = deployment.status, robot.order("catch", "press L2+Y")
        assert (status.mode, status.battery, state["tilt"] < 0.2, state["rejected"]) == ("hold", 0.15, True, 0)
        assert deployment.wait_for("safe", 20)
    assert (deployment.status.cause, deployment.status.tripped) == ("the battery is down to 15%", False)


def test_a_g1_without_a_gantry_stands_until_its_built_in_controller_is_released(domain):
    with emulated("unitree", "--model", "g1", "--domain", domain) as robot:
        assert "see --gantry" in robot.greeting
        with deployed("walk-g1", domain, "--input", "remote") as process:
            read_until(process.stderr, "mode: passive")
            eventually(lambda: robot.status()["simulated"] > 3)
            assert robot.order("press Start")["base_pos"][2] > 0.7
            eventually(lambda: robot.status()["base_pos"][2] < 0.4)


def test_each_fault_of_the_robot_trips_with_its_cause(domain):
    faults = {
        "silence 30": "stale input: rt/lowstate",
        "fault RL_thigh_joint": "'RL_thigh_joint' is at 125 degrees",
        "fake base_ang_vel 1 nan": "base_ang_vel is not finite",
        "fake joint_torque FL_hip_joint 40": "torque of 'FL_hip_joint'",
        "tip 1.3 0": "tilt",
    }
    with (
        emulated("unitree", "--domain", domain, "--hung", *RELEASED) as robot,
        connected("walk-go2", domain) as deployment,
    ):

        def is_rearmed():
            try:
                deployment.reset()
            except robo_rl.InputError:
                return False
            deployment.arm()
            return deployment.wait_for("hold")

        for order, cause in faults.items():
            eventually(is_rearmed)
            eventually(lambda: robot.status()["kp"] == 60)
            robot.order(order)
            assert deployment.wait_for("safe", 20) and cause in deployment.status.cause
            eventually(lambda: robot.status()["kp"] == 0)
            robot.order("mend")


@pytest.mark.parametrize(("order", "cause"), [("press Select", "emergency stop"), ("silence 30", "stale input")])
def test_a_stop_or_silence_while_the_go2_lies_down_ends_the_arming(domain, order, cause):
    with emulated("unitree", "--domain", domain) as robot, deployed("walk-go2", domain, "--arm") as process:
        read_until(process.stderr, "mode: passive")
        eventually(lambda: robot.status()["base_pos"][2] < 0.2)
        robot.order(order)
        assert cause in process.communicate()[1]
        assert (robot.status()["commands"], robot.status()["built_in"]) == (0, "normal")


def test_the_wrong_robot_or_a_second_writer_is_named_and_gets_no_command(domain):
    with deployed("walk-go2", domain, "--arm") as process:
        assert ("rt/lowstate. No robot is on interface 'lo'" in process.communicate()[1], process.returncode) == (
            True,
            2,
        )
    with emulated("unitree", "--domain", domain, *RELEASED) as robot:
        with deployed("walk-g1", domain, "--arm") as process:
            assert "the robot is not the Unitree G1" in process.communicate()[1]
        network = Network("lo", domain)
        rival = wire.Channel(network.participant, "rt/lowcmd", "unitree_go", "LowCmd").announce()
        with deployed("walk-go2", domain, "--arm") as process:
            headless = wire.Message("unitree_go", "LowCmd").encode()
            eventually(lambda: rival.send(headless) or process.poll())
            assert ("another program is publishing" in process.stderr.read(), process.returncode) == (True, 2)
        assert (robot.status()["commands"], robot.status()["rejected"] > 0) == (0, True)


@pytest.mark.parametrize(("tip", "passes"), [("0 0.35", True), ("0 -0.35", False), ("0.35 0", False)])
def test_bring_up_checks_which_way_the_imu_tips(domain, tip, passes):
    def say(line):
        if line.startswith("Now tip"):
            robot.order(f"tip {tip}" if "nose" in line else "tip -0.35 0")

    def is_level_and_still():
        state = robot.status()  # both at one instant: a swing passes through level, and stands still at its ends
        return state["tilt"] < 0.02 and np.linalg.norm(state["base_ang_vel"]) < 0.1

    def ask(question):
        robot.order("tip 0 0")
        return eventually(is_level_and_still)

    with (
        emulated("unitree", "--domain", domain, "--hung", *RELEASED) as robot,
        connected("walk-go2", domain) as deployment,
    ):
        deployment.arm(in_place=True)
        deployment.wait_for("hold")
        bring_up = BringUp(deployment, say, ask)
        bring_up.joints = []
        bring_up.run()
    texts = "\n".join(finding.text for finding in bring_up.findings)
    assert [finding.passed for finding in bring_up.findings] == ([True] * 3 if passes else [True, False]), texts
    assert passes or "its orientation gave" in texts, texts


def test_the_remote_plays_a_clip_and_gets_a_fallen_go2_up(domain):
    words = ["deploy", "walk-go2", standing_clip("clip.onnx", "walk-go2", 0.3), go2_rise("rise.onnx")]
    words += ["--driver", "unitree", "--domain", domain, "--input", "remote", "--arm", *safety_flags(QUICK)]
    with (
        emulated("unitree", "--domain", domain, *RELEASED) as robot,
        started(*words, program=[ROBOT_VENV / "bin" / "robo-rl"]) as process,
    ):
        assert "R1+Right is clip, R1+Y is rise" in read_until(process.stderr, "mode: run")
        robot.order("press R1+Right")
        assert "skill: clip" in read_until(process.stderr, "skill: walk-go2")
        # Only its IMU falls over, so that it sinks onto its belly, from which the made-up rise can get up.
        robot.order("fake base_quat 0 0.7", "fake base_quat 1 0.7")
        read_until(process.stderr, "press R1+Y")
        eventually(lambda: robot.status()["base_pos"][2] < 0.15)
        assert robot.order("mend", "press R1+Y")["kp"] == 0
        assert "skill: rise" in read_until(process.stderr, "skill: walk-go2")
        assert robot.order("knock_over 90")["base_pos"][2] > 0.22
        read_until(process.stderr, "press R1+Y")
        robot.order("press Select")
        assert "and then emergency stop" in process.stderr.read() and process.wait() == 3

"""`deploy` with its real processes, on the simulator and on a driver that comes from an entry point."""

import fcntl
import json
import os
import signal
import struct
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import robo_rl
from made_up import ABC, TWIST, abc_policy, arm_policy, install_driver, linear_policy, passed, planning_policy
from processes import PATIENT, PROGRAM, QUICK, eventually, read_until, safety_flags, started
from robo_rl.control.fit import PolicySpec
from robo_rl.control.frame import REMOTE_NEWS, TIME, Frame
from robo_rl.control.inference.commands import Commands
from robo_rl.control.operator.bring_up import BringUp, Puppet
from robo_rl.control.operator.input_devices import Gamepad, Remote
from robo_rl.control.realtime import Rate
from robo_rl.control.recording.reader import read_log
from robo_rl.control.safety.clearance import require_proven
from robo_rl.drivers.driver import Hardware
from robo_rl.policy.metadata import CommandField
from robo_rl.policy.verdicts import Verdict, record
from robo_rl.quaternions import from_euler

pytestmark = pytest.mark.slow


class Noted:
    def __init__(self, folder):
        self.policy, self.path = passed(abc_policy(folder / "abc.onnx")), folder / "notes"
        self.words = ["deploy", self.policy, "--driver", "notes", "--notes", self.path, *safety_flags(QUICK)]
        self.recording = folder / "run.mcap"
        self.words += ["--record", self.recording]

    def notes(self):
        return [json.loads(line) for line in self.path.read_text().split("\n")[:-1]] if self.path.exists() else []

    def is_sent(self, target):
        return any(note.get("target") == pytest.approx(target, abs=1e-3) for note in self.notes()[-1:])

    def is_damped(self):
        return any(note.get("kp") == [0, 0, 0] for note in self.notes()[-1:])

    @contextmanager
    def running(self, *words, **options):
        with started(*self.words, "--arm", *words, **options) as process:
            eventually(lambda: self.is_sent([0.3, 0.1, 0.2]))
            yield process

    def deployment(self, **settings):
        return robo_rl.Deployment(self.policy, "notes", notes=self.path, safety=QUICK, **settings)


@pytest.fixture
def noted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", install_driver(tmp_path / "site", "notes", "made_up:NoteTaker"))
    monkeypatch.syspath_prepend(tmp_path / "site")
    return Noted(tmp_path)


def test_the_go2_walks_in_the_simulator_and_its_run_is_recorded(cli, tmp_path):
    words = ["--command", "vx=0.5", "--seconds", "2", "--record", tmp_path / "my run.mcap", "--json"]
    code, output, errors = cli("deploy", "walk-go2", "--driver", "sim", *words, *safety_flags(QUICK))
    assert (code, json.loads(output)["status"]["mode"]) == (0, "safe"), errors
    assert 0.5 < read_log(tmp_path / "my run.mcap").ticks["base_pos"][-1, 0] < 1.5
    found = robo_rl.inspect(tmp_path / "my run.mcap")
    assert [event["message"] for event in found["events"]] == ["ramp", "hold", "run", "hold", "safe: the run was ended"]
    assert (found["whole"], found["trips"], found["replay"]["stand_out"]) == (True, [], [])


@pytest.mark.parametrize(
    ("ending", "code", "cause"),
    [
        (signal.SIGTERM, 3, "told to end (SIGTERM)"),
        (signal.SIGKILL, -9, "the policy's process died"),
        (signal.SIGSTOP, 3, "has not answered"),
        (signal.SIGINT, 130, None),
    ],
)
def test_the_robot_goes_safe_whatever_befalls_the_policys_process(noted, ending, code, cause):
    with noted.running(start_new_session=True, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)) as process:
        os.killpg(process.pid, ending)
        eventually(noted.is_damped)
        damped = len(noted.notes())
        process.send_signal(signal.SIGCONT)
        errors = process.communicate()[1]
    assert process.returncode == code
    assert all(note["kp"] == [0, 0, 0] for note in noted.notes()[damped:])
    assert {note["pid"] for note in noted.notes()[1:]}.isdisjoint({process.pid})
    found = robo_rl.inspect(noted.recording)
    assert (found["whole"], len(found["trips"])) == (True, bool(cause))
    assert not cause or (cause in errors and cause in found["trips"][0])


@pytest.mark.parametrize(
    ("ending", "cause"),
    [(signal.SIGKILL, "process died"), (signal.SIGSTOP, "process hung"), (signal.SIGTERM, "told to end")],
)
def test_the_robot_goes_safe_whatever_befalls_the_watchdog(noted, ending, cause):
    with noted.running() as process:
        os.kill(noted.notes()[-1]["pid"], ending)
        for _ in range(2 * (ending == signal.SIGSTOP)):  # an impatient operator must not cut the rescue short
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert (process.returncode, noted.is_damped(), cause in errors) == (3, True, True), errors


def test_a_driver_that_raises_trips_and_still_gets_the_safe_command(noted, cli):
    code, _, errors = cli(*noted.words, "--arm", "--raises-after", "1")
    assert (code, "the wire came off" in errors, noted.is_damped()) == (3, True, True), errors


def test_nothing_is_sent_without_arming_or_in_a_dry_run(noted, cli):
    code, _, errors = cli(*noted.words, "--input", "none")
    assert (code, "--arm" in errors) == (2, True)
    noted.recording.unlink(missing_ok=True)
    code, output, _ = cli(*noted.words, "--dry-run", "--seconds", "1.3")
    assert (code, noted.notes()) == (0, [])
    assert ["c", "0", "0.3", "30", "3", "9"] in [line.split() for line in output.splitlines()]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--driver", "unitre"], "Did you mean 'unitree'"),
        (["--driver", "sim", "--robot", "g1"], "no joint 'FL_hip_joint'"),
        (["--driver", "sim", "--command", "vx"], "vx=0.5"),
        (["--driver", "sim", "--command", "vz=1"], "unknown command field 'vz'"),
        (["--driver", "sim", "--safety.tilt", "nan"], "tilt"),
        (["--driver", "sim", "--record", "taken.mcap"], "exists already"),
        (["--driver", "sim", "--gamepad", "nowhere"], "cannot open gamepad"),
        (["--driver", "feetech"], "--port"),
        (["--driver", "unitree", "--interface", "nowhere0"], "unknown network interface 'nowhere0'"),
    ],
)
def test_bad_input_is_named(cli, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.mcap").write_text("mine")
    code, _, errors = cli("deploy", "walk-go2", *words)
    assert (code, cause in errors, (tmp_path / "taken.mcap").read_text()) == (2, True, "mine"), errors


def test_a_real_robot_is_armed_only_with_a_passing_verdict_or_an_override_by_name(noted, cli, tmp_path):
    record(robo_rl.load_policy(noted.policy), Verdict(failed=("falls",)))
    for words in ([], ["--allow-unchecked", "another"]):
        code, _, errors = cli(*noted.words, "--arm", *words)
        assert (code, "falls" in errors, "--allow-unchecked abc" in errors, noted.notes()) == (2, True, True, [])
    with noted.deployment(allow_unchecked="abc") as deployment:
        assert "'abc' runs without a passing verdict, as you allowed" in deployment.notes
        with pytest.raises(robo_rl.InputError, match="--allow-unchecked other"):
            deployment.swap(abc_policy(tmp_path / "other.onnx", [1, 1, 1]))
    outer = linear_policy(tmp_path / "outer.onnx", {"joint_pos": 3}, {"command_out": [0] * 3}, command_out=TWIST, **ABC)
    with pytest.raises(robo_rl.InputError, match="--allow-unchecked abc"):
        robo_rl.Deployment(passed(outer), "notes", inner=noted.policy)


def test_a_runs_policy_is_named_after_its_folder_and_only_a_blind_excitation_is_exempt(tmp_path):
    (tmp_path / "my dog").mkdir()
    policy = robo_rl.load_policy(abc_policy(tmp_path / "my dog" / "policy.onnx", provenance={"amplitudes": [1]}))
    for names in ("my dog", "cat, my dog", [tmp_path / "my dog"], str(policy.path)):
        assert require_proven(policy, names)
    for names in ((), "", "policy", "true", "."):
        with pytest.raises(robo_rl.InputError, match="--allow-unchecked 'my dog'"):
            require_proven(policy, names)
    routine = linear_policy(tmp_path / "sway.onnx", {"command": 3}, {"joint_target": [0] * 3}, command=TWIST, **ABC)
    with pytest.raises(robo_rl.InputError, match="sway"):
        require_proven(robo_rl.load_policy(routine))


@pytest.mark.parametrize("kind", ["remote", "gamepad"])
def test_sticks_count_only_while_their_device_shows_life(tmp_path, monkeypatch, kind):
    def forward_at(moment):
        clock.now = moment
        return device.poll().sticks[0]

    def touch_a_shoulder_button():
        frame.head[REMOTE_NEWS] += 1
        os.write(pad, struct.pack("=IhBB", 0, 1, 1, 5))

    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("robo_rl.control.operator.input_devices.time", clock)
    terms = PolicySpec.of(robo_rl.load_policy(abc_policy(tmp_path / "abc.onnx")).metadata, {}, [])
    frame = Frame(terms, Hardware("made up", [*"abc"], "damp", "pd", ["sticks"], ["wire"], 50))
    frame.reading.heard[:], frame.reading.sticks[0] = 1, 1
    os.mkfifo(tmp_path / "pad")
    os.write(pad := os.open(tmp_path / "pad", os.O_RDWR), struct.pack("=IhBB", 0, -32767, 0x82, 1))
    with closing(Remote(lambda: frame, 3) if kind == "remote" else Gamepad(tmp_path / "pad", 3)) as device:
        assert forward_at(0) == 0  # it may have frozen long ago
        touch_a_shoulder_button()
        assert [forward_at(moment) for moment in (1, 3, 3.5, 4, 60)] == pytest.approx([1, 1, 0.5, 0, 0])
        assert "have not changed for 3 s" in device.poll().warning
        touch_a_shoulder_button()
        assert forward_at(61) == 1
    os.close(pad)


@pytest.mark.parametrize("input", ["none", "keyboard"])
def test_a_fixed_velocity_with_no_input_does_not_move_a_real_robot_for_ever(noted, monkeypatch, input):
    monkeypatch.setattr(import_module("robo_rl.control.deploy"), "UNATTENDED_TIME", 0.3)

    def watch(deployment):
        if not any("nobody is at a keyboard" in note for note in deployment.notes):
            deployment.stop("it would never end")

    with Path(os.devnull).open() as nothing:
        monkeypatch.setattr("sys.stdin", nothing)
        settings = {"command": {"vx": 1}, "safety": QUICK, "safe": "hold", "watch": watch}
        outcome = robo_rl.deploy(noted.policy, "notes", arm=True, input=input, **settings)
    assert (outcome.cut_short, outcome.seconds > 0.29) == (False, True)


def test_a_driver_that_says_its_robot_balances_keeps_a_policy_without_a_model_running(noted):
    with noted.deployment(balances=True, supported=True) as deployment:
        deployment.arm()
        deployment.wait_for("hold")
        deployment.start()
        deployment.hold()
        deployment.swap(noted.policy)
        assert (deployment.stands, deployment.status.balancing) == (False, True)
        deployment.confirm_support()
        assert not deployment.status.balancing


def test_steps_through_the_library(noted, tmp_path):
    with noted.deployment() as deployment:
        with pytest.raises(robo_rl.InputError, match="in passive"):
            deployment.start()
        deployment.arm()
        assert deployment.wait_for("hold", 20)
        deployment.start()
        eventually(lambda: deployment.set_command(vx=0.5) or noted.is_sent([0.3, 0.6, 0.2]))
        eventually(lambda: noted.is_sent([0.3, 0.1, 0.2]))  # the command has gone stale
        other = passed(abc_policy(tmp_path / "other.onnx", [1, 0, -1], joints=["b", "c", "a"]))
        with pytest.raises(robo_rl.InputError, match="in run"):
            deployment.swap(other)
        deployment.hold()
        with pytest.raises(robo_rl.InputError, match="no joint 'd'"):
            deployment.swap(abc_policy(tmp_path / "odd.onnx", joints=["a", "b", "d"]), allow_unchecked="odd")
        deployment.swap(other)
        deployment.start()
        eventually(lambda: noted.is_sent([0, -1, 1]))
        assert noted.notes()[-1]["kp"] == [20, 30, 10]
        deployment.stop()
        assert (deployment.wait_for("safe", 20), deployment.status.cause) == (True, "emergency stop")
        deployment.reset()
        deployment.arm()
        assert deployment.wait_for("hold", 20)
    assert (noted.is_damped(), deployment.status.tripped) == (True, False)
    assert robo_rl.inspect(deployment.recording)["trips"] == ["emergency stop"]


def test_a_policy_that_is_always_late_trips_but_holds_up_no_tick(noted):
    def think():
        before = len(noted.notes())
        meanwhile.append(eventually(lambda: len(notes := noted.notes()[before:]) > 12 and notes))  # three periods

    meanwhile, safety = [], QUICK | {"late_share": 0.3, "policy_timeout": 5}
    with robo_rl.Deployment(noted.policy, "notes", notes=noted.path, safety=safety) as slow:
        slow.controller.step = think
        slow.arm()
        slow.wait_for("hold")
        slow.start()
        assert slow.wait_for("safe", 20)
        assert "of the ticks are late" in slow.status.cause
        assert len({tuple(note["target"]) for note in eventually(lambda: meanwhile)[0]}) == 1


@pytest.mark.parametrize(
    ("chunk", "message"),
    [(1, r"too slow for its 200 Hz: a call takes [\d.]+ ms"), (100, r"longest call takes \d+ ms.*policy-timeout")],
)
def test_a_policy_that_is_too_slow_is_refused_before_the_robot_is_touched(noted, monkeypatch, chunk, message):
    monkeypatch.setattr("robo_rl.control.inference.timing.MOST_SECONDS", 0.3)
    policy = planning_policy(noted.policy, 1000, chunk, control_hz=200)
    with pytest.raises(robo_rl.InputError, match=message):
        robo_rl.Deployment(policy, "notes", notes=noted.path, safety={"policy_timeout": 0.005})
    assert not noted.path.exists()


def test_a_policy_that_hangs_is_reported(noted):
    freed = threading.Event()
    with noted.deployment() as deployment:
        deployment.controller.step = freed.wait
        deployment.arm()
        deployment.wait_for("hold")
        deployment.start()
        assert deployment.wait_for("safe", 20) and "has not answered" in deployment.status.cause
        freed.set()


@pytest.mark.parametrize("stop", [lambda process: os.write(process.stdin.fileno(), b" "), subprocess.Popen.kill])
def test_output_that_blocks_holds_up_no_stop(noted, stop):
    unread, full = os.pipe()
    os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
    with noted.running("--input", "keyboard", stderr=full) as process:
        stop(process)
        eventually(noted.is_damped)
        os.close(unread)


def test_a_word_of_support_during_the_arming_holds_up_no_stop(noted):
    with started(*noted.words, "--input", "keyboard", "--arming-time", 600) as process:
        os.write(process.stdin.fileno(), b"\n")
        eventually(noted.notes)
        errors = process.communicate("p ")[1]  # a pipe is read one key at a time
    assert ("stop from the keyboard" in errors, process.returncode) == (True, 3), errors


def test_keys_in_a_terminal_arm_steer_and_stop(noted):
    ours, terminal = os.openpty()
    with started(*noted.words, "--input", "keyboard", stdin=terminal) as process:
        read_until(process.stderr, "mode: passive")
        assert not noted.notes()
        os.write(ours, b"\n\n")
        read_until(process.stderr, "mode: hold")
        os.write(ours, b"\n9")
        eventually(lambda: os.write(ours, b"\x1b[Ad") and noted.is_sent([0.3, 1.1, -0.8]))
        eventually(lambda: noted.is_sent([0.3, 0.1, 0.2]))
        os.write(ours, b" ")
        assert ("from the keyboard" in process.communicate()[1], process.returncode) == (True, 3)
    assert noted.is_damped()


def test_a_gamepad_arms_and_steers_and_its_loss_trips(noted, tmp_path):
    os.mkfifo(tmp_path / "pad")
    pad = os.open(tmp_path / "pad", os.O_RDWR)

    def event(kind, number, value):
        os.write(pad, struct.pack("=IhBB", 0, value, kind, number))

    event(0x81, 7, 1)  # down from the start
    with started(*noted.words, "--input", "gamepad", "--gamepad", tmp_path / "pad") as process:
        read_until(process.stderr, "mode: passive")
        time.sleep(0.2)
        assert not noted.notes()
        event(1, 7, 1)
        read_until(process.stderr, "mode: hold")
        event(1, 0, 1), event(2, 1, -32767), event(2, 0, 1000), event(2, 3, 32767)
        eventually(lambda: noted.is_sent([-0.7, 1.1, 0.2]))
        os.close(pad)
        assert ("disconnected" in process.communicate()[1], process.returncode) == (True, 3)


def test_bring_up_puts_each_move_into_words_and_ends_at_a_no(tmp_path):
    words = ["--driver", "sim", "--bring-up", "--input", "keyboard", "--record", tmp_path / "run.mcap"]
    with started("deploy", "walk-go2", *words, *safety_flags(QUICK)) as process:
        assert "'FL_calf' should start 19 cm forward, 14 cm left" in read_until(process.stderr, "move left")
        for answer, verdict in (("y", "pass  FL_hip_joint"), ("n", "FAIL  FL_thigh_joint")):
            read_until(process.stderr, "[y/n]")
            print(answer, end="", file=process.stdin, flush=True)
            read_until(process.stderr, verdict)
        assert process.wait() == 1


@pytest.mark.parametrize(
    ("gyro_scale", "pause", "verdict"),
    [
        (1, 0.02, "both saw"),
        (1, 0.12, "both saw"),
        (1, 0.4, "both saw"),
        (1, 2, "readings paused"),
        *((scale, pause, "its gyro gave") for scale in (-1, 0, 0.4, 57) for pause in (0.02, 0.4)),
    ],
)
def test_bring_up_judges_the_gyro_and_not_the_ticks_that_were_missed(tmp_path, monkeypatch, gyro_scale, pause, verdict):
    """On a clock of its own, the nose goes down at 0.5 rad/s, and no tick comes for `pause` early on the way.

    The first tick after that still has an old reading, as from a queue.
    """

    def tick(*_):
        read_at = frame.head[TIME] + 0.02
        frame.head[TIME] += pause if 1.05 < read_at < 1.07 else 0.02
        pitch = np.clip(0.5 * (read_at - 1), 0, 0.35)
        frame.reading.base_quat[:] = from_euler(0, pitch, 0)
        frame.reading.base_ang_vel[1] = gyro_scale * 0.5 * (0 < pitch < 0.35)
        bring_up.puppet.step()

    terms = PolicySpec.of(robo_rl.load_policy(abc_policy(tmp_path / "abc.onnx")).metadata, {}, [])
    frame = Frame(terms, hardware := Hardware("made up", [*"abc"], "damp", "pd", ["base_quat"], ["imu"], 50))
    deployment = SimpleNamespace(spec=terms, hardware=hardware, robot_model="", snapshot=lambda: frame, wait_for=tick)
    monkeypatch.setattr("robo_rl.control.operator.bring_up.time", SimpleNamespace(monotonic=lambda: frame.head[TIME]))
    bring_up = BringUp(deployment, print, lambda question: True)
    bring_up.puppet = Puppet(frame, np.zeros(3), 0.02)
    finding = bring_up._tip("nose down", 1, 1)
    assert (finding.passed, verdict in finding.text) == (verdict == "both saw", True), finding.text


def test_the_replay_singles_out_a_joint_that_differs_from_the_model(cli, tmp_path):
    policy = arm_policy(tmp_path / "arm.onnx", [1, 0.5, -1, 1, 1, 1])
    stiff = robo_rl.load_policy(policy).metadata.robot_model.replace(
        '"elbow_flex" range', '"elbow_flex" damping="6" range'
    )
    (tmp_path / "stiff.xml").write_text(stiff)
    settings = {"robot": tmp_path / "stiff.xml", "record": tmp_path / "run.mcap", "safety": QUICK}
    robo_rl.deploy(policy, "sim", seconds=0.8, input="none", **settings)
    code, output, _ = cli("inspect", tmp_path / "run.mcap", "--out", tmp_path)
    assert (code, "stand out: elbow_flex\n" in output, (tmp_path / "run.png").exists()) == (0, True, True), output


def test_a_full_disk_costs_the_recording_only(noted):
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 8; exec "$@"', "sh", *PROGRAM]
    words = ["deploy", noted.policy, "--driver", "notes", "--arm", "--seconds", "1.5", *safety_flags(QUICK)]
    ran = subprocess.run([*limited, *map(str, words)], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (ran.returncode, "the recording stops here" in ran.stderr) == (0, True), ran.stderr


def test_p18_the_runtime_has_one_thread_that_does_not_spin(tmp_path):
    options = robo_rl.load_policy("walk-go2").session.get_session_options()
    assert (options.intra_op_num_threads, options.inter_op_num_threads) == (1, 1)
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with robo_rl.Deployment("walk-go2", "sim", record=tmp_path / "run.mcap", safety=PATIENT | QUICK) as deployment:
        deployment.arm()
        deployment.wait_for("hold")
        deployment.start()
        before = time.process_time()
        assert not deployment.wait_for("safe", 2)
        assert time.process_time() - before < 0.2
        assert deployment.status.latency > 0


def test_deadlines_are_absolute_and_late_ticks_are_skipped(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.__setitem__(0, clock[0] + seconds + 0.001))
    pace, woke = Rate(0.01), []
    for work in (0.004, 0.002, 0.035, 0.001):
        clock[0] += work
        woke.append((pace.wait(), round(clock[0], 6)))
    assert woke == [(0, 0.011), (0, 0.021), (2, 0.056), (0, 0.061)]


def test_a_command_that_is_never_given_is_within_its_range():
    commands = Commands([CommandField("height", 0.3, 1.0), CommandField("vx", 0.2, 1.0)], timeout=1.0)
    assert commands.at(0.0).tolist() == [0.3, 0.0]
    commands.set({"vx": 0.5}, 0.0)
    assert (commands.at(0.5).tolist(), commands.at(2.0).tolist()) == ([0.3, 0.5], [0.3, 0.0])

"""The flight core behind its serial link: on the emulated STM32F405, and ported to this computer under sanitizers."""

import json
import math
import subprocess
from contextlib import closing

import numpy as np
import pytest

import robo_rl
from compiled_c import SANITIZERS, STRICT, run, write
from made_up import linear_policy
from robo_rl.embedded import link
from robo_rl.embedded.motors import CORNERS, SETPOINT
from robo_rl.embedded.qemu import EmulatedChip

pytestmark = pytest.mark.slow

HOST_BOARD = """\
#include <stdio.h>
#include <stdlib.h>
#include "board.h"
void board_init(void) {}
void board_send(uint8_t byte) { putchar(byte); if (byte == 0xC0) fflush(stdout); }
uint8_t board_receive(void) { const int byte = getchar(); if (byte == EOF) exit(0); return (uint8_t)byte; }
"""
GOAL = [1, 2, 3, *[0] * 7]
FLYING = ("flying", "")


def estimate(height=3.0, tilt=0.0, rate=0.0, x=1.0):
    half = math.radians(tilt) / 2
    return [x, 2, height, math.cos(half), math.sin(half), 0, 0, 0, 0, 0, 0, 0, rate]


class HostChip(EmulatedChip):
    def __init__(self, program):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([program], 0, stdin=pipe, stdout=pipe, stderr=pipe)
        self.dropped, self._pending = 0, b""


class Board:
    def __init__(self, chip):
        self.chip, self.tick, self.status = chip, 0, chip.receive()

    def arm(self, state=None, goal=GOAL):
        self.chip.send((link.setpoint_frame(goal) if goal else b"") + link.arm_frame(state or estimate()))
        return self.step(state)

    def step(self, state=None, count=1, goal=None):
        """Gives the mode and the reason."""
        for _ in range(count):
            self.tick += 1
            self.chip.send(
                (link.setpoint_frame(goal) if goal else b"") + link.step_frame(self.tick, state or estimate())
            )
            self.status = self.chip.receive()
            assert self.status.tick == self.tick
            assert self.status.mode in ("flying", "descending") or not self.status.thrust.any()
        return self.status.mode, self.status.reason


def open_policy(path, thrust):
    """At 100 Hz, with a rotor in each corner: front right, rear right, rear left, front left."""
    rotors = [
        {"pos": [x / 10, y / 10, 0], "spin": (-1) ** i, "max_thrust": 100} for i, (x, y) in enumerate(CORNERS.values())
    ]
    fields = [{"name": name, "min": -10, "max": 10} for name in SETPOINT]
    inputs = {"base_pos": 3, "base_quat": 4, "command": 10}
    return linear_policy(path, inputs, {"rotor_thrust": thrust}, rotors=rotors, command=fields, control_hz=100)


def built(folder, policy, program, **options):
    for name in "qemu-system-arm", "arm-none-eabi-gcc":
        program(name)
    robo_rl.export(policy, to="stm32f405", out=folder, allow_unchecked=policy.stem, **options)
    run(folder, "make", "--no-print-directory", "EXTRA_CFLAGS=-Werror")
    return folder


def ported(folder, program):
    sources = ["main.c", "host.c", "link.c", "flight.c", "robo_rl_policy.c"]
    run(write(folder, {"host.c": HOST_BOARD}), program("cc"), *STRICT, *SANITIZERS, *sources, "-lm", "-o", "host")
    return folder


@pytest.fixture(scope="module")
def project(tmp_path_factory, program):
    """Its four thrusts show what the policy was asked: 50 plus the command's x, z, vz and yaw."""
    folder, shown = tmp_path_factory.mktemp("a project"), np.eye(10)[:, [0, 2, 5, 9]]
    policy = open_policy(folder / "p.onnx", ([50] * 4, {"command": shown}))
    return ported(built(folder, policy, program), program)


@pytest.fixture(params=["host", "qemu"])
def board(request, project):
    chip = HostChip(project / "host") if request.param == "host" else EmulatedChip(project / "firmware.elf")
    with closing(chip):
        yield Board(chip)


def asked(board):
    return pytest.approx(board.status.thrust - 50, abs=1e-3)


def test_it_arms_only_when_told_level_and_with_a_fresh_setpoint(board):
    assert board.arm(goal=None) == ("disarmed", "no setpoint")
    assert board.step(goal=GOAL)[0] == "disarmed"
    board.step(count=51)
    assert board.arm(goal=None) == ("disarmed", "no setpoint")
    assert board.arm(estimate(tilt=35)) == ("disarmed", "not level")
    assert board.arm(estimate(height=math.nan)) == ("disarmed", "bad estimate")
    assert board.arm(estimate(tilt=25)) == FLYING and asked(board) == [1, 3, 0, 0]
    board.chip.send(link.framed(b"D"))
    assert board.step()[0] == "disarmed"
    assert board.arm(goal=None) == ("disarmed", "no setpoint")


def test_setpoints_are_kept_within_the_policys_ranges(board):
    board.arm(goal=[40, 0, 3, 0, 0, -40, 0, 0, 0, 4 * math.tau + 1])
    assert asked(board) == [10, 3, -10, 1]


def test_without_setpoints_it_descends_from_where_it_is_and_stops_on_the_ground(board):
    board.arm(goal=[5, 5, 5, 1, 1, 1, 1, 1, 1, 0.7])
    assert board.step(count=49) == FLYING
    assert board.step() == ("descending", "no setpoint") and asked(board) == [1, 2.995, -0.5, 0.7]
    for height in np.arange(3, 2.4, -0.005):
        assert board.step(estimate(height, x=1.5), goal=GOAL)[0] == "descending"
    assert asked(board) == [1.5, 2.39, -0.5, 0.7]
    assert board.step(estimate(2.4), count=75)[0] == "descending"
    assert board.step(estimate(2.4), count=27) == ("cut", "landed")


def test_a_setpoint_that_is_not_finite_starts_a_descent(board):
    board.arm()
    assert board.step(goal=[*GOAL[:9], math.inf]) == ("descending", "bad setpoint")
    assert np.isfinite(board.status.thrust).all()


@pytest.mark.parametrize(
    ("state", "lasts", "reason"),
    [
        (estimate(tilt=80), 50, "tumbled"),
        (estimate(rate=31), 0, "tumbled"),
        (estimate(rate=math.nan), 0, "bad estimate"),
        ([0] * 13, 0, "bad estimate"),
    ],
)
def test_a_cut_lasts_until_it_is_disarmed(board, state, lasts, reason):
    board.arm()
    assert board.step(state, lasts, GOAL) == FLYING
    assert board.step(state, 1, GOAL) == board.arm() == ("cut", reason)
    board.chip.send(link.framed(b"D"))
    assert board.arm() == FLYING


def test_a_craft_that_flips_round_and_round_is_cut(board):
    board.arm()
    assert [board.step(estimate(tilt=tilt), goal=GOAL) for tilt in range(0, 1800, 12)][-1] == ("cut", "tumbled")


def test_corrupt_frames_are_dropped_and_counted(board):
    board.arm()
    rng, good = np.random.default_rng(0), link.setpoint_frame([7] * 10)
    bad = [link.framed(b"?"), link.framed(b"D!"), link.framed(b"S" + bytes(39)), link.framed(b"D" + bytes(200))]
    bad += [good[:length] + link.END for length in (2, 5, 30)] + [good[:-1] + link.ESCAPE + link.END]
    for _ in range(30):
        flipped = bytearray(good)
        flipped[rng.integers(1, len(good) - 1)] ^= 1 << rng.integers(8)
        bad += [bytes(flipped)] * (flipped.count(link.END) == 2)
    bad += [rng.bytes(100).replace(link.END, b"") + link.END for _ in range(8)]
    for count, frame in enumerate(bad, 1):
        board.chip.send(frame)
        assert board.step() == FLYING and board.status.dropped == count and asked(board) == [1, 3, 0, 0]


def test_bytes_that_mark_a_frame_pass_inside_one(board):
    board.tick = int.from_bytes(b"\xbf\xdb\xdc\xdd", "little")
    assert board.arm() == FLYING and (board.status.dropped, board.chip.dropped) == (0, 0)


def test_the_host_drops_a_corrupt_status():
    packed = link.framed(link.STATUS.pack(b"T", link.VERSION, 1, 0, 9, 0) + bytes(16))[1:-1]
    assert link.status_in(packed).tick == 9
    for place in range(len(packed)):
        assert link.status_in(packed[:place] + bytes([packed[place] ^ 4]) + packed[place + 1 :]) is None


def test_p23_motors_are_named_by_position(tmp_path, program):
    policy = open_policy(tmp_path / "p.onnx", [0.1, 0.2, 0.3, 0.4])
    built(tmp_path, policy, program, motors=["front_right", "rear_left", "front_left", "rear_right"])
    with closing(EmulatedChip(tmp_path / "firmware.elf")) as chip:
        (board := Board(chip)).arm()
    assert board.status.thrust == pytest.approx([0.1, 0.3, 0.4, 0.2])


def test_an_overflow_cuts_and_a_failed_known_answer_test_never_arms(tmp_path, program):
    policy = open_policy(tmp_path / "p.onnx", ([0.25] * 4, {"base_pos": np.full((3, 4), 10)}))
    robo_rl.export(policy, to="stm32f405", out=tmp_path, allow_unchecked="p")
    with closing(HostChip(ported(tmp_path, program) / "host")) as chip:
        assert Board(chip).arm(estimate(height=1e38)) == ("cut", "bad result")
    source = tmp_path / "robo_rl_policy.c"
    source.write_text(source.read_text().replace("0.25f", "0.26f"))
    with closing(HostChip(ported(tmp_path, program) / "host")) as chip:
        assert Board(chip).arm() == ("disarmed", "selftest failed")


@pytest.fixture
def throws_only(monkeypatch):
    for name in "LAP_SECONDS", "TRIM_SECONDS":
        monkeypatch.setattr(f"robo_rl.tasks.flight.trials.{name}", 0.05)


def test_the_emulated_chip_recovers_from_a_throw(cli, project, throws_only):
    output = cli("check", "fly-crazyflie", "--mcu", "--json", "--trials", 1)[1]
    found = {name: metric["value"] for name, metric in json.loads(output)["metrics"].items()}
    assert (found["recovered"], found["cut_offs"], found["dropped_frames"]) == (1, 0, 0), output
    assert found["hover_error"] < 0.04 and found["c_error"] < 1e-5 and found["instructions"] < 40_000


def test_a_craft_falls_if_its_chip_does_not_arm(project, throws_only, monkeypatch):
    monkeypatch.setattr("robo_rl.tasks.flight.trials.THROW_SECONDS", 1)
    monkeypatch.setattr("robo_rl.evaluation.mcu.ON_THE_GROUND", [0] * 13)
    report = robo_rl.check("fly-crazyflie", mcu=True, trials=2)
    assert report.metrics["recovered"].value == 0 and not report.metrics["cut_offs"].passed
    assert any("bad estimate" in note for note in report.notes)


@pytest.mark.long
def test_the_emulated_chip_passes_all_its_flights(project):
    report = robo_rl.check("fly-crazyflie", mcu=True)
    assert report.passed and (report.trials, report.metrics["recovered"].value) == (36, 1)

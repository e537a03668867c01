"""The script that flies a Crazyflie, with the real cflib against a mock craft."""

import math
import os
import re
import runpy
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock, patch

import numpy as np
import pytest

import crazyflie_radio as radio
from crazyflie_radio import HEADING, START, MockCrazyflie
from processes import started
from robo_rl.tasks.flight.fly import FlyConfig
from robo_rl.tasks.flight.trials import LAP_SECONDS
from support import ROOT

pytestmark = pytest.mark.slow

SCRIPT = radio.FIRMWARE / "crazyflie/figure_eight.py"
PACKAGES = ROOT / ".venv-lerobot"
SHORT = ("--height", 0.4, "--size", 0.8, "--lap-time", 5.5, "--laps", 1)
PERIOD = 0.02
MIDWAY = 170  # setpoints: in the figure, and at speed


def interrupt(craft):
    craft.process.send_signal(signal.SIGINT)


def crash(craft):
    craft.log["supervisor.info"] = radio.CRASHED
    craft.set_core("NONE", "DISARMED")


def midway(event):
    return {"events": {MIDWAY: event}}


FLIGHTS = {
    "whole": {},
    "stock": {"brushless": True},
    "unsettled": {"variance_growth": 0.001},
    "interrupted": midway(interrupt),
    "interrupted twice": {"events": {MIDWAY: interrupt, MIDWAY + 50: interrupt}},
    "silent": midway(lambda craft: setattr(craft, "silent", True)),
    "strayed": midway(lambda craft: craft.drift.put(1, 0.8)),
    "flat": midway(lambda craft: craft.log.update({"pm.state": 3})),
    "descending": midway(lambda craft: craft.set_core("POLICY", "DESCENDING", "NO_SETPOINT")),
    "cut": midway(lambda craft: craft.set_core("NONE", "CUT", "TUMBLED")),
    "lost": midway(lambda craft: craft.drift.fill(math.nan)),
    "crashed": midway(crash),
    "hung up": midway(MockCrazyflie.hang_up),
    "not level": {"refusal": "NOT_LEVEL"},
    "never ready": {"log": {"supervisor.info": radio.AUTO_ARMS}},
    "other firmware": {"parameters": {"roboRl.enable": None}},
    "other controller": {"parameters": {"stabilizer.controller": 1}},
    "other estimator": {"parameters": {"stabilizer.estimator": 1}},
    "no deck": {"parameters": {"deck.bcFlow2": 0}},
    "low battery": {"log": {"pm.vbat": 3.5}},
    "locked": {"log": {"supervisor.info": radio.LOCKED}},
}


def run(craft, *flags):
    settings = os.environ | {"PYTHONPATH": str(PACKAGES), "OMP_NUM_THREADS": "1"}
    program = [sys.executable, ROOT / "tests" / "crazyflie_clock.py", str(radio.CLOCK), SCRIPT]
    with craft, started(craft.uri, *SHORT, *flags, program=program, env=settings) as craft.process:
        craft.out, craft.err = craft.process.communicate(timeout=120)
    assert "Traceback" not in craft.err, craft.err
    craft.code = craft.process.returncode
    return craft


@pytest.fixture(scope="module")
def flown():
    """The mock after the named flight. All run side by side, as they mostly sleep."""
    if not (PACKAGES / "cflib").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("cflib is missing: run 'make .venv-lerobot/installed'")
    with ThreadPoolExecutor(len(FLIGHTS)) as pool:
        runs = {
            name: pool.submit(run, MockCrazyflie(**options), *["--stock"] * (name == "stock"))
            for name, options in FLIGHTS.items()
        }
        yield lambda name: runs[name].result()


@pytest.fixture(scope="module")
def script():
    """Its names, without cflib."""
    modules = dict.fromkeys(["cflib", "cflib.crtp", "cflib.crazyflie", "cflib.crazyflie.log"], MagicMock())
    with patch.dict(sys.modules, modules):
        return runpy.run_path(str(SCRIPT))


def columns(craft):
    return radio.Sent(*map(np.array, zip(*craft.setpoints, strict=True)))


def assert_smooth(pos, vel, acc, resolution=0.001):
    for value, rate in (pos, vel), (vel, acc):
        assert np.abs(np.diff(value, axis=0) - PERIOD * (rate[1:] + rate[:-1]) / 2).max() < resolution + 1e-4
    assert np.abs(np.diff(acc, axis=0)).max() < 15 * PERIOD


def assert_stopped(craft):
    assert craft.stops > 0
    assert not craft.log["supervisor.info"] & radio.FLYING, "the supervisor would lock the craft"


def assert_landed(craft):
    last = craft.setpoints[-1]
    assert START[2] - 0.3 < last.pos[2] < START[2] - 0.05 and not last.vel.any()
    assert craft.stopped_at[2] == START[2]
    assert_stopped(craft)


def test_it_flies_an_eight_about_where_the_craft_stands_and_lands(flown):
    craft = flown("whole")
    assert (craft.code, craft.err, craft.pilots, craft.arming) == (0, "", {"POLICY"}, [])
    assert craft.parameters["kalman.resetEstimation"] == 1
    sent = columns(craft)
    offset = sent.pos - START
    level = (offset[:, 0] + 1j * offset[:, 1]) * np.exp(-1j * math.radians(HEADING))
    ahead, left = level.real / 0.4, level.imag / 0.2
    assert [ahead.min(), ahead.max(), left.min(), left.max()] == pytest.approx([-1, 1, -1, 1], abs=0.01)
    assert left**2 == pytest.approx(4 * ahead**2 * (1 - ahead**2), abs=0.04)
    assert offset[np.abs(level) > 0.005, 2] == pytest.approx(0.4, abs=0.002)
    assert np.abs([*offset[0], *offset[-1, :2]]).max() < 0.002
    assert sent.yaw == pytest.approx(HEADING, abs=0.3)
    assert_landed(craft)


def test_setpoints_are_smooth_and_beat_the_time_out(flown):
    sent = columns(flown("whole"))
    assert_smooth(sent.pos, sent.vel, sent.acc)
    assert np.diff(sent.time).max() < 0.5
    assert sent.time[-1] - sent.time[0] > 0.9 * PERIOD * len(sent.time)


def test_it_reports_the_error_and_the_longest_step(flown):
    out = flown("whole").out
    assert 0 < float(re.search(r"([\d.]+) m RMS", out)[1]) < 0.2
    assert "310 us" in out


def test_stock_flies_the_same_path_and_a_brushless_craft_is_armed_for_it(flown):
    craft = flown("stock")
    assert (craft.code, craft.pilots, craft.arming, craft.parameters["roboRl.enable"]) == (0, {"STOCK"}, [1, 0], 1)
    assert np.array_equal(columns(craft).pos[-600:], columns(flown("whole")).pos[-600:])
    assert " us" not in craft.out
    assert_landed(craft)


@pytest.mark.parametrize(
    ("name", "cause", "fix"),
    [
        ("other firmware", "no roboRl", "flash"),
        ("other controller", "Controller 1", "stabilizer.controller to 6"),
        ("other estimator", "complementary", "stabilizer.estimator to 2"),
        ("no deck", "no positioning deck", "Fit a Flow"),
        ("low battery", "3.50 V", "Charge"),
        ("locked", "locked", "Restart"),
        ("never ready", "does not arm", "restart"),
        ("unsettled", "does not settle", "Stand the craft still"),
    ],
)
def test_it_refuses_with_cause_and_fix(flown, name, cause, fix):
    craft = flown(name)
    assert craft.code == 1 and cause in craft.err and fix in craft.err, craft.err
    assert not craft.setpoints
    assert_stopped(craft)


def test_the_setpoint_stays_on_the_ground_when_the_core_refuses_to_arm(flown):
    craft = flown("not level")
    assert craft.code == 1 and "refuses to arm: not level" in craft.err
    assert np.abs(columns(craft).pos - START).max() < 0.002
    assert_stopped(craft)


@pytest.mark.parametrize(
    ("name", "why"), [("interrupted", "Interrupted"), ("silent", "log stopped"), ("flat", "battery ran low")]
)
def test_it_brakes_and_lands_where_it_is(flown, name, why):
    craft = flown(name)
    assert craft.code == 1 and why in craft.err, craft.err
    sent = columns(craft)
    assert_smooth(sent.pos, sent.vel, sent.acc)
    assert len(sent.pos) < len(flown("whole").setpoints) - 100
    assert_landed(craft)


def test_a_craft_that_strays_lands_there(flown):
    craft = flown("strayed")
    assert craft.code == 1 and "strayed" in craft.err, craft.err
    assert np.diff(columns(craft).pos[:, 1]).max() > 0.5
    assert_landed(craft)


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("cut", "cut the motors: tumbled"),
        ("crashed", "it has crashed"),
        ("lost", "out of control"),
        ("interrupted twice", "Interrupted twice"),
    ],
)
def test_it_stops_the_motors_without_landing(flown, name, why):
    craft = flown(name)
    assert craft.code == 1 and why in craft.err, craft.err
    assert craft.setpoints[-1].pos[2] > START[2]
    assert_stopped(craft)


def test_setpoints_keep_coming_until_the_core_has_landed_by_itself(flown):
    craft = flown("descending")
    assert craft.code == 1 and "descending by itself: no fresh setpoint" in craft.err, craft.err
    assert craft.stopped_at[2] == START[2]
    assert_stopped(craft)


def test_it_ends_when_the_link_breaks(flown):
    craft = flown("hung up")
    assert craft.code == 1 and "No link" in craft.err, craft.err


@pytest.mark.parametrize("flags", ["--size 2.1", "--lap-time 5", "--height 0.1", "--height nan", "--laps 0"])
def test_flags_out_of_range_are_refused(script, capsys, flags):
    with pytest.raises(SystemExit, match="2"):
        script["parse"](["udp://127.0.0.1:0", *flags.split()])
    assert f"{flags.split()[0]}: give " in capsys.readouterr().err


def test_the_hardest_figure_is_the_judged_one_and_any_landing_from_it_is_within_the_policys_limits(script):
    flags = script["parse"](["udp://127.0.0.1:0", "--size", "2", "--lap-time", str(LAP_SECONDS)])
    path = list(script["figure"]((0, 0, 2), 0.7, flags.size, flags.lap_time, flags.laps))
    for end in range(1, len(path), 40):
        pos, vel, acc = np.array([*path[:end], *script["landing"](path[end - 1], 0)]).swapaxes(0, 1)
        assert_smooth(pos, vel, acc, resolution=0.0002)
        assert np.abs(vel).max() < FlyConfig.max_speed and np.abs(acc).max() < FlyConfig.max_acceleration


def test_its_names_and_numbers_are_the_firmwares(script):
    assert set(re.findall(r"roboRl\.\w+", SCRIPT.read_text())) <= {*radio.OUR_LOG, *radio.OUR_PARAMETERS}
    for ours, theirs in (script["Pilot"], radio.PILOT), (script["Mode"], radio.MODE):
        assert {entry.name: entry.value for entry in ours}.items() <= theirs.items()
    texts = re.findall(r'case FLIGHT_(\w+): return "(.+)";', (radio.FIRMWARE / "core/flight.c").read_text())
    assert script["REASONS"] == {radio.REASON[name]: text for name, text in texts}

"""The exported Crazyflie controller, in closed loop behind a model of the firmware."""

import math

import numpy as np
import pytest

import robo_rl
from crazyflie import (
    BUILDS,
    FULL_STATE,
    HIGH_LEVEL,
    IDLE,
    RECENT,
    REST_HEIGHT,
    STICKS,
    STOCK_COMMAND,
    Crazyflie,
    MotorPath,
    compile_controller,
    glide,
    held,
)

pytestmark = pytest.mark.slow

GROUND, ALOFT = (0.3, -0.2, REST_HEIGHT), (0.3, -0.2, 0.6)
POLICY = "fly-crazyflie"
FLYING = ("policy", "flying", "")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    robo_rl.export(POLICY, to="crazyflie", out=(folder := tmp_path_factory.mktemp("project")), allow_unchecked=POLICY)
    return folder


@pytest.fixture(scope="module")
def craft_of(project, program, tmp_path_factory):
    program("cc")
    folders = {}

    def make(name="2.1+", **options):
        if name not in folders:
            folders[name] = tmp_path_factory.mktemp("build")
            assert compile_controller(project, folders[name], BUILDS[name]).stderr == ""
        return Crazyflie(folders[name] / "controller.so", BUILDS[name], **options)

    return make


@pytest.fixture
def hovering(craft_of):
    craft = craft_of()
    craft.fly(2, glide(GROUND, ALOFT, 2))
    craft.fly(1, held(ALOFT))
    assert craft.status == FLYING
    return craft


def test_the_motor_path_gives_the_firmwares_check_value():
    assert MotorPath(BUILDS["2.1+"], 3.7).pwm([65535 / 2] * 4) == pytest.approx(38480, abs=5)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize(("seed", "battery", "heading", "kind"), [(11, 4.1, 0, FULL_STATE), (12, 3.2, 130, HIGH_LEVEL)])
def test_it_takes_off_hovers_and_lands(craft_of, build, seed, battery, heading, kind):
    craft = craft_of(build, seed=seed, battery=battery, heading=math.radians(heading))
    assert craft.firmware.controllerOutOfTreeTest()
    craft.fly(2, glide(GROUND, ALOFT, 2, heading), kind)
    assert np.linalg.norm(craft.fly(4, held(ALOFT, heading), kind) - ALOFT, axis=1).max() < 0.1
    assert craft.angles == pytest.approx([0, 0, heading], abs=10)
    track = craft.fly(2.5, glide(ALOFT, (*GROUND[:2], -0.1), 2.5, heading), kind)
    assert craft.status == FLYING and np.diff(track[:, 2]).min() > -0.007  # under 0.7 m/s
    craft.fly(0.5, held(GROUND), IDLE)
    assert craft.position == pytest.approx(GROUND, abs=0.1) and craft.position[2] < 1.1 * REST_HEIGHT
    assert np.abs(craft.angles[:2]).max() < 1 and not craft.commands.any()


@pytest.mark.parametrize(("build", "battery"), [("2.1+", 2.9), ("legacy", 2.85)])
def test_it_flies_on_while_a_sagging_battery_saturates_the_motors(craft_of, build, battery):
    """The upgrade kit has more thrust than the policy ever asks for."""
    craft = craft_of(build, battery=battery)
    craft.fly(4, held(goal := (0.8, 0.2, 0.8)))
    assert craft.path.saturated > 5
    assert np.linalg.norm(craft.fly(1, held(goal)) - goal, axis=1).max() < 0.1


def test_it_turns_the_way_that_it_is_told(hovering):
    hovering.fly(4, held(ALOFT, 60))
    assert hovering.angles[2] == pytest.approx(60, abs=10)


def test_the_output_is_zero_while_idle(craft_of, hovering):
    for craft in craft_of(), hovering:
        craft.fly(0.001, held(ALOFT), IDLE)
        assert not craft.commands.any() and craft.status[:2] == ("none", "disarmed")


def test_the_log_has_each_motors_force(hovering):
    logged = [hovering.exposed(f"m{motor}", "float").value for motor in (1, 2, 3, 4)]
    assert hovering.commands / 65535 * BUILDS["2.1+"].most == pytest.approx(logged, abs=1e-5)


def test_the_parameter_hands_over_to_the_stock_controller_and_back_with_no_gap(hovering):
    for enable, pilot in (0, "stock"), (1, "policy"):
        hovering.exposed("enable").value = enable
        for _ in range(11):
            hovering.fly(0.001, held(ALOFT))
            assert hovering.commands.all()
        assert hovering.status[0] == pilot
        assert (hovering.commands.mean() == STOCK_COMMAND) == (pilot == "stock")
    assert np.linalg.norm(hovering.fly(2, held(ALOFT)) - ALOFT, axis=1).max() < 0.1


def test_sticks_go_to_the_stock_controller(hovering):
    hovering.fly(0.02, held(ALOFT), STICKS)
    assert hovering.status[0] == "stock" and hovering.commands.mean() == STOCK_COMMAND


def test_sticks_take_over_from_a_descent_and_a_position_does_not(hovering):
    hovering.fly(0.55)
    hovering.fly(0.05, held(ALOFT))
    assert hovering.status[:2] == ("policy", "descending")
    hovering.fly(0.02, held(ALOFT), STICKS)
    assert hovering.status[0] == "stock"


def test_an_export_keeps_the_choice_of_propellers(tmp_path):
    (tmp_path / "oot-config").write_text("mine")
    assert robo_rl.export(POLICY, to="crazyflie", out=tmp_path, overwrite=True, allow_unchecked=POLICY)["files"]
    assert (tmp_path / "oot-config").read_text() == "mine"


def test_it_does_not_start_without_a_positioning_deck(craft_of):
    craft = craft_of()
    craft.variable("has_deck").value = False
    craft.fly(0.2, held(ALOFT))
    assert not craft.commands.any() and "no sound estimate of position" in craft.console


def assert_comes_down(craft, pilot, reason, setpoint=None):
    """Under power all the way, at about 0.5 m/s, and then the motors stop."""
    height = craft.position[2]
    craft.fly(1.1)
    assert craft.status == (pilot, "descending", reason)
    deadline = craft.step + 2500 * height + 2000
    while craft.position[2] > 0.06:
        assert craft.status[:2] == (pilot, "descending") and craft.step < deadline
        craft.fly(0.04, setpoint)
    assert craft.data.qvel[2] > -0.7
    craft.fly(3.5, setpoint)
    assert craft.status[2] == "landed" and not craft.commands.any()
    assert craft.position[2] < 1.1 * REST_HEIGHT and np.abs(craft.angles[:2]).max() < 1


def raised(craft, height, kind=FULL_STATE):
    craft.lift(height - craft.position[2])
    craft.fly(0.1, held(craft.position.copy()), kind)
    return craft


@pytest.mark.parametrize("height", [0.3, 2, 12])
def test_the_policy_descends_until_it_is_down_when_the_radio_falls_silent(hovering, height):
    assert_comes_down(raised(hovering, height), "policy", "no setpoint")
    assert np.linalg.norm(hovering.position[:2] - ALOFT[:2]) < 0.1 + 0.03 * height


def test_a_climb_that_loses_its_link_is_not_taken_for_a_landing(hovering):
    hovering.fly(1.5, glide(ALOFT, (*ALOFT[:2], 3), 3))
    assert_comes_down(hovering, "policy", "no setpoint")


def test_a_link_that_returns_neither_ends_the_descent_nor_takes_off_again(hovering):
    assert_comes_down(raised(hovering, 2), "policy", "no setpoint", held((0, 0, 2)))
    assert not hovering.variable("is_locked").value


@pytest.mark.parametrize(("enable", "pilot"), [(1, "policy"), (0, "stock")])
def test_the_high_level_commander_does_not_hover_on_without_a_link(craft_of, enable, pilot):
    craft = craft_of(deck_mass=0.0)
    craft.fly(2, glide(GROUND, ALOFT, 2), HIGH_LEVEL)
    craft.exposed("enable").value = enable
    assert_comes_down(raised(craft, 3, HIGH_LEVEL), pilot, "no link")


def test_a_flight_that_never_had_a_link_goes_on(craft_of):
    craft = craft_of()
    craft.variable("has_radio").value = False
    craft.fly(2, glide(GROUND, ALOFT, 2), HIGH_LEVEL)
    craft.fly(2)
    assert craft.status == FLYING


@pytest.mark.parametrize(("has_deck", "height_noise"), [(True, 0.005), (False, 0.1)])
def test_the_stock_controller_descends_if_sticks_were_flying(hovering, has_deck, height_noise):
    raised(hovering, 4, STICKS).variable("has_deck").value = has_deck
    hovering.height_noise = height_noise
    assert_comes_down(hovering, "stock", "no setpoint")


def test_the_stock_controller_finishes_a_descent_if_the_policy_is_switched_off(hovering):
    raised(hovering, 3).fly(1)
    hovering.exposed("enable").value = 0
    assert_comes_down(hovering, "stock", "no setpoint")


def test_a_stop_ends_a_descent(hovering):
    raised(hovering, 3).fly(2.5)
    assert hovering.commands.all()
    hovering.fly(0.001, held(ALOFT), IDLE)
    hovering.fly(1)
    assert not hovering.commands.any()


def test_a_tumble_cuts_the_motors_until_the_setpoint_is_idle(hovering):
    hovering.data.qvel[3] = 40
    hovering.fly(0.02, held(ALOFT))
    assert hovering.status == ("none", "cut", "tumbled") and "tumbled" in hovering.console
    hovering.firmware.controllerOutOfTreeInit()  # as a write to stabilizer.controller does
    hovering.exposed("enable").value = 0
    hovering.fly(0.1, held(ALOFT))
    assert not hovering.commands.any()
    hovering.fly(0.001, held(ALOFT), IDLE)
    assert hovering.status[1] == "disarmed"


@pytest.mark.parametrize(("defines", "cause"), [(RECENT[1:], "2025.12 or later"), (RECENT[:1], "BAT_COMPENSATED=y")])
def test_an_unfit_firmware_does_not_compile(project, program, tmp_path, defines, cause):
    program("cc")
    done = compile_controller(project, tmp_path, BUILDS["2.1+"], defines)
    assert done.returncode and cause in done.stderr


def test_a_firmware_that_ignores_forces_fails_the_start_up_test(craft_of):
    craft = craft_of()
    craft.variable("ignores_forces").value = True
    assert not craft.firmware.controllerOutOfTreeTest() and "2025.12" in craft.console

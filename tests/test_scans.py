"""The TurtleBot3's lidars, as their drivers publish them: blank where there is no return, and blind close up."""

import cmath
import math
from types import SimpleNamespace

import numpy as np
import pytest

import robo_rl
from robo_rl.control.safety.guard import Guard
from robo_rl.control.safety.settings import Safety
from robo_rl.drivers.ros_sensors import Odometry, Scan
from robo_rl.maps.outline import Lidar
from robo_rl.maps.scans import Sweep

POLICY = robo_rl.load_policy("navigate-turtlebot3")
LAYOUT, BEAMS = POLICY.metadata.sensors["scan"], POLICY.inputs["scan"][0]
LIDAR = Lidar.stated(LAYOUT, BEAMS)
ANGLES = np.array(LIDAR.angles)


def wall(*corners):
    """Surfaces are rows of two ends, each x + iy."""
    return np.c_[corners[:-1], corners[1:]].astype(complex)


def post(centre, radius=0.02):
    return wall(*centre + radius * np.exp(1j * np.linspace(0, math.tau, 13)))


def cast(surfaces, place, angles):
    start, along, ray = surfaces[:, 0] - place, surfaces[:, 1] - surfaces[:, 0], np.exp(-1j * angles)[:, None]
    with np.errstate(all="ignore"):
        share = -(start * ray).imag / (along * ray).imag
        reach = ((start + share * along) * ray).real
    return np.where((share >= 0) & (share <= 1) & (reach > 0), reach, math.inf).min(1)


def lds_01(ranges):
    return Sweep(np.where((ranges > 0.12) & (ranges < 3.5), ranges, 0.0), 0.0, math.tau / 360, 0.12, 3.5)


def lds_02(ranges):
    """Its driver drops beams without a return, so a scan spans only from the first return to the last."""
    ranges = np.where((ranges > 0.16) & (ranges < 8), ranges, math.nan)
    first, last = np.flatnonzero(ranges > 0)[[0, -1]]
    return Sweep(ranges[first : last + 1], math.radians(first), math.tau / 360, 0.0, 100.0)


def lds_03(ranges):
    return Sweep(np.where(ranges > 0.15, np.where(ranges < 12, ranges, 0.0), math.nan), 0, math.tau / 360, 0.1, 100.0)


EVERY_LIDAR = pytest.mark.parametrize("model", [lds_01, lds_02, lds_03])
BEHIND = wall(-1 - 2j, -1 + 2j)
ROOM = wall(2 + 1.5j, -1 + 1.5j, -1 - 1.5j, 2 - 1.5j, 2 + 1.5j)


class Robot:
    def __init__(self, model, yaw=0.0, upside_down=False, blank=None):
        self.model, self.odometry, self.reading = model, Odometry(True), SimpleNamespace(scan=np.zeros(BEAMS))
        self.sensor, self.beams = Scan(LAYOUT, BEAMS, yaw, upside_down, blank, self.odometry), np.radians(range(360))
        self.beams = yaw + self.beams * (-1 if upside_down else 1)

    def scan(self, surfaces, place=0j, heading=0.0, spoil=lambda ranges: ranges):
        """None if the scan is refused."""
        self.odometry.place, self.odometry.heading = place, heading
        ranges = spoil(cast(surfaces, place + LIDAR.pos[0] * cmath.rect(1, heading), heading + self.beams))
        return self.reading.scan.copy() if self.sensor.take(self.model(ranges), self.reading, 1.0) else None


def truth(surfaces, place=0j):
    return cast(surfaces, place + LIDAR.pos[0], ANGLES).clip(max=LIDAR.max_range)


@EVERY_LIDAR
def test_no_return_is_open_space_and_a_few_lost_beams_are_not(model):
    def speckled(ranges):
        return np.where(np.isin(np.arange(360) % 10, (2, 3, 4)), math.inf, ranges)

    scan, true = Robot(model).scan(BEHIND, spoil=speckled), truth(BEHIND)
    assert (scan[np.abs(ANGLES) < 1.8] == LIDAR.max_range).all()
    assert scan[np.abs(ANGLES) > 2.2] == pytest.approx(true[np.abs(ANGLES) > 2.2], rel=0.08)


@EVERY_LIDAR
def test_a_wall_inside_the_least_range_is_still_a_wall(model):
    walls = np.r_[wall(0.05 - 2j, 0.05 + 2j), BEHIND]
    scan = Robot(model).scan(walls) if model is not lds_03 else _approached(Robot(model), walls)
    assert scan[np.abs(ANGLES) < 1] == pytest.approx(truth(walls)[np.abs(ANGLES) < 1], abs=0.01)
    assert Guard(LIDAR, Safety()).allowed(scan, 0.1, 0, 0) == (0, 0, 0)


def _approached(robot, surfaces):
    return [robot.scan(surfaces, complex(x)) for x in np.linspace(-0.32, 0, 9)][-1]


@EVERY_LIDAR
@pytest.mark.parametrize("mounting", [(0.0, False), (2.0, True)])
def test_a_leg_that_comes_too_near_to_be_measured_is_remembered_until_it_could_be_seen(model, mounting):
    robot, surfaces = Robot(model, *mounting), np.r_[post(0.07 + 0.02j), BEHIND]
    _approached(robot, surfaces)
    for _ in range(20):
        scan = robot.scan(surfaces)
    assert scan.min() == pytest.approx(truth(surfaces).min(), abs=0.005) and 0 < ANGLES[scan.argmin()] < 0.4
    assert Guard(LIDAR, Safety()).allowed(scan, 0.1, 0, 0) == (0, 0, 0)
    assert robot.scan(BEHIND, -0.2 + 0j).min() > 0.7 and robot.scan(BEHIND).min() > 0.9


@EVERY_LIDAR
@pytest.mark.parametrize("degrees_a_scan", [20, 90, 300])
def test_a_lidar_that_is_being_covered_is_refused(model, degrees_a_scan):
    robot = Robot(model)
    for covered in range(0, max(degrees_a_scan, 80) + 1, degrees_a_scan):
        scan = robot.scan(ROOM, spoil=lambda ranges, end=covered: np.where(np.arange(360) < end, 0.03, ranges))
    assert scan is None and "nothing covers it" in robot.reading.fault


@EVERY_LIDAR
def test_a_box_that_is_lifted_away_leaves_open_space(model):
    robot = Robot(model)
    assert robot.scan(np.r_[wall(0.2 - 0.3j, 0.2 + 0.3j), BEHIND]).min() < 0.25
    assert robot.scan(BEHIND).min() > 0.9


def test_stray_returns_do_not_pass_for_sight():
    robot = Robot(lds_01)
    assert robot.scan(ROOM, spoil=lambda ranges: ranges * (np.arange(360) % 90 == 0)) is None
    assert "covered or broken" in robot.reading.fault


def test_a_lidar_that_has_once_said_inf_for_open_space_is_blocked_where_it_is_blank():
    robot = Robot(lambda ranges: Sweep(ranges, 0.0, math.tau / 360, 0.12, 8.0))
    robot.scan(BEHIND)
    failed = {"spoil": lambda ranges: np.where(np.arange(360) < 30, math.nan, ranges)}
    assert robot.scan(ROOM, **failed).min() == Robot(lds_01, blank="blocked").scan(ROOM, **failed).min() == 0


def test_a_lidar_that_does_not_look_all_round_is_refused():
    robot = Robot(lambda ranges: Sweep(ranges[:270], 0.0, math.tau / 360, 0.02, 30.0))
    assert robot.scan(ROOM) is None and "do not cover" in robot.reading.fault


@EVERY_LIDAR
def test_the_shipped_policy_crosses_a_hall_through_a_door_and_touches_nothing(model):
    """Most beams are blank all the way. The base does as the guard lets it."""
    surfaces = np.r_[
        wall(1 + 0.25j, 1 + 2j), wall(1 - 0.25j, 1 - 2j), post(2 + 0j), post(2.5 + 0.4j), post(3.5 - 1j, 0.3)
    ]
    robot, guard, state = Robot(model), Guard(LIDAR, Safety()), np.zeros((1, *POLICY.inputs["state"]))
    place, heading, goal, dt = -0.5j, 2.0, 3.2 + 0.1j, 1 / POLICY.metadata.control_hz
    for _ in range(round(40 / dt)):
        scan = robot.scan(surfaces, place, heading)
        assert scan is not None, robot.reading.fault
        given = {"base_pos": [place.real, place.imag, 0], "command": [goal.real, goal.imag], "scan": scan}
        given["base_quat"] = [math.cos(heading / 2), 0, 0, math.sin(heading / 2)]
        outputs = POLICY.step({name: np.float32([values]) for name, values in given.items()} | {"state": state})
        (speed, turn), state = outputs["base_twist"][0], outputs["next_state"]
        speed, _, turn = guard.allowed(scan, float(speed), 0.0, float(turn))
        place, heading = place + cmath.rect(speed * dt, heading + turn * dt / 2), heading + turn * dt
        assert (
            cast(surfaces, place + LIDAR.pos[0] * cmath.rect(1, heading), heading + ANGLES) > LIDAR.own_ranges()
        ).all()
        if abs(place - goal) < LIDAR.outline.tolerance:
            return
    pytest.fail(f"it came only to {place:.2f}")

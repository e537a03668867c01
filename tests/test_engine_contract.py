"""What every engine must do, checked against theory."""

import math

import numpy as np
import pytest
import torch

from robo_rl.errors import InputError
from robo_rl.robots.load import load_robot
from support import flywheel, free_body, make_engine, robot

G = 9.81
SHAPES = {  # to the height at which it rests
    'type="sphere" size="0.1"': 0.1,
    'type="capsule" size="0.05 0.2" euler="0 1.5708 0"': 0.05,
    'type="box" size="0.2 0.15 0.05"': 0.05,
    'type="box" size="0.05 0.15 0.2" euler="0 1.5708 0"': 0.05,
    'type="box" size="0.15 0.05 0.2" euler="1.5708 0 0"': 0.05,
    'type="cylinder" size="0.15 0.05"': 0.05,
    'type="cylinder" size="0.05 0.2" euler="1.5708 0 0"': 0.05,
}


@pytest.fixture
def make(any_engine):
    return lambda model, count=1, dt=0.02: make_engine(any_engine, model, count, dt)


def are_same(any_engine, first, second):
    """On a GPU, Warp's sums come in any order."""
    if any_engine == "warp on cuda":
        return torch.allclose(first, second, rtol=1e-2, atol=1e-3)
    return torch.equal(first, second)


def run(engine, seconds):
    for _ in range(round(seconds / (engine.physics_dt * engine.substeps))):
        engine.step()


def test_falls_freely(make):
    engine = make(free_body('size="0.1"'))
    engine.base_pos[:, 2], engine.base_lin_vel[:, 0] = 10.0, 1.0
    run(engine, 1)
    assert engine.base_lin_vel[0].tolist() == pytest.approx([1, 0, -G], abs=1e-3)
    assert engine.base_pos[0].tolist() == pytest.approx([1, 0, 10 - G / 2 * (1 + engine.physics_dt)], abs=1e-3)


@pytest.mark.parametrize("geom", SHAPES)
def test_dropped_shape_comes_to_rest_on_its_weight(make, geom):
    engine = make(free_body(geom))
    engine.base_pos[:, 2], engine.mass_scale[:] = 0.4, 1.5
    engine.base_quat[0] = torch.tensor([1, 0.03, 0.04, 0]) / math.hypot(1, 0.03, 0.04)
    run(engine, 3)
    assert engine.link_force[0, 0] == pytest.approx(3 * G, rel=0.01)
    assert engine.base_pos[0, 2] == pytest.approx(SHAPES[geom], abs=0.004)
    assert abs(engine.base_lin_vel[0, 2]) < 1e-3


def test_box_slides_on_a_slope_by_coulombs_law(make):
    slope, frictions = math.radians(25), [0.1, 0.3, 0.8]
    engine = make(free_body('type="box" size="0.2 0.2 0.03"'), 3)
    engine.base_pos[:, 2], engine.friction[:] = 0.03, torch.tensor(frictions)
    engine.gravity[:] = G * torch.tensor([math.sin(slope), 0, -math.cos(slope)])
    run(engine, 0.4)
    before = engine.base_lin_vel[:, 0].clone()
    run(engine, 2)
    expected = [max(G * (math.sin(slope) - mu * math.cos(slope)), 0) for mu in frictions]
    assert ((engine.base_lin_vel[:, 0] - before) / 2).tolist() == pytest.approx(expected, rel=0.03, abs=1e-3)
    assert abs(engine.base_lin_vel[2, 0]) < 0.01


def test_ball_rolls_down_a_slope_at_five_sevenths(make):
    engine = make(free_body('size="0.1"'))
    engine.gravity[:] = G * torch.tensor([math.sin(0.2), 0, -math.cos(0.2)])
    run(engine, 1)
    assert engine.base_lin_vel[0, 0] == pytest.approx(5 / 7 * G * math.sin(0.2), rel=0.03)


def test_rolling_friction_slows_a_ball(make):
    engine = make(robot('<body><freejoint/><geom mass="2" size="0.1"/></body>', '<option cone="elliptic"/>'), 2)
    engine.base_lin_vel[:, 0], engine.base_ang_vel[:, 1], engine.rolling_friction[1] = 1.0, 10.0, 0.005
    run(engine, 1)
    assert engine.base_lin_vel[:, 0].tolist() == pytest.approx([1, 1 - 5 / 7 * G * 0.005 / 0.1], abs=0.02)


def test_stiffer_ground_yields_less_and_damping_stops_a_bounce(make):
    engine = make(free_body('size="0.1"'), 2)
    engine.contact_stiffness[:] = torch.tensor([0.5, 2.0])
    if "contact_stiffness" in engine.unsupported:
        with pytest.raises(InputError, match="cannot vary contact_stiffness"):
            engine.step()
        return
    run(engine, 1)
    assert 0.1 - engine.base_pos[0, 2] > 1.5 * (0.1 - engine.base_pos[1, 2]) > 0
    engine.contact_stiffness[:], engine.contact_damping[:], engine.base_pos[:, 2] = 1.0, torch.tensor([0.1, 1.5]), 0.3
    rebound = torch.zeros(2)
    for _ in range(25):
        engine.step()
        rebound = rebound.maximum(engine.base_lin_vel[:, 2])
    assert rebound[0] > rebound[1] + 0.2


def test_feet_carry_a_standing_robot_and_its_back_a_fallen_one(make):
    go2 = load_robot("go2")
    engine = make(go2, 2)
    engine.kp *= 4
    engine.base_quat[1] = torch.tensor([0.0, 1, 0, 0])
    run(engine, 3)
    weight = go2.mass * G
    assert engine.foot_force.sum(1).tolist() == pytest.approx([weight, 0], abs=0.01 * weight)
    assert engine.link_force.sum(1).tolist() == pytest.approx([0, weight], abs=0.01 * weight)
    assert engine.foot_pos[0, :, 2].abs().max() < 0.02
    assert engine.body_up[:, 2].tolist() == pytest.approx([1, -1], abs=0.01)


def test_outputs_are_in_their_stated_frames(make):
    engine = make(load_robot("go2"))
    engine.base_pos[:] = torch.tensor([1.0, 2, 3])
    engine.base_quat[:] = torch.tensor([1.0, 0, 0, 1]) / math.sqrt(2)  # facing +y
    engine.base_lin_vel[:], engine.base_ang_vel[:] = torch.tensor([0.0, 1, 0]), torch.tensor([0.0, 0, 2])
    engine.refresh()
    x, y, z = engine.robot.feet[0].stance
    assert engine.body_lin_vel[0].tolist() == pytest.approx([1, 0, 0], abs=1e-5)
    assert engine.foot_pos[0, 0].tolist() == pytest.approx([1 - y, 2 + x, 3 + z], abs=1e-5)
    assert engine.foot_vel[0, 0].tolist() == pytest.approx([-2 * x, 1 - 2 * y, 0], abs=1e-5)


def test_drive_reaches_its_target_within_its_torque_limit(make):
    engine = make(flywheel(), 2)
    engine.control[:], engine.motor_strength[1] = 1.0, 0.5
    run(engine, 0.1)
    assert engine.joint_torque[:, 0].tolist() == pytest.approx([2, 1])
    assert engine.joint_vel[:, 0].tolist() == pytest.approx([2, 1], rel=1e-3)
    run(engine, 5)
    assert engine.joint_pos[:, 0].tolist() == pytest.approx([1, 1], abs=1e-3)


def test_torque_fades_toward_the_top_speed(make):
    engine = make(flywheel(extra='<custom><numeric name="velocity_limit:j" data="4"/></custom>'), 3)
    engine.control[:, 0], engine.joint_vel[:, 0] = torch.tensor([1e3, 1e3, -1e3]), torch.tensor([1.0, 3, 3])
    engine.refresh()
    assert engine.joint_torque[:, 0].tolist() == pytest.approx([2, 1, -2])
    run(engine, 2)
    assert engine.joint_vel[:, 0].tolist() == pytest.approx([4, 4, -4], abs=0.01)


def test_joint_limits_hold(make):
    engine = make(flywheel('range="-0.5 0.25"'), 2)
    engine.control[:, 0] = torch.tensor([3.0, -3.0])
    run(engine, 2)
    assert engine.joint_pos[:, 0].tolist() == pytest.approx([0.25, -0.5], abs=0.005)


@pytest.mark.parametrize(
    ("joint", "after_a_second"),
    [('damping="0.1"', [5 * math.exp(-1), 5 * math.exp(-2)]), ('frictionloss="0.1"', [4, 3])],
)
def test_joint_friction_slows_a_wheel(make, joint, after_a_second):
    engine = make(flywheel(joint), 2)
    engine.kp[:], engine.kd[:], engine.joint_vel[:], engine.joint_friction[1] = 0.0, 0.0, 5.0, 2.0
    run(engine, 1)
    assert engine.joint_vel[:, 0].tolist() == pytest.approx(after_a_second, rel=0.015)


def test_held_control_acts_until_the_delay_is_over(make):
    engine = make(flywheel(), 3)
    engine.held_control[:], engine.control[:], engine.control_delay[:] = -9.0, 9.0, torch.tensor([0, 0.01, 0.02])
    engine.step()
    assert engine.joint_vel[:, 0].tolist() == pytest.approx([0.4, 0, -0.4], abs=1e-4)


def test_pendulum_feels_its_centre_of_mass_and_inertia(make):
    inertial = '<inertial pos="0 0 0" mass="2" diaginertia="0.1 0.1 0.1"/>'
    hinge = '<joint name="j" axis="0 1 0" armature="0.02"/>'
    engine = make(robot(f'<body pos="0 0 2">{inertial}{hinge}</body>'), 2, 0.002)
    engine.kp[:], engine.kd[:], engine.com_offset[:, 0, 0], engine.inertia_scale[1] = 0.0, 0.0, 0.3, 3.0
    engine.step()
    expected = [2 * G * 0.3 / (inertia + 2 * 0.3**2 + 0.02) for inertia in (0.1, 0.3)]
    assert (engine.joint_vel[:, 0] / 0.002).tolist() == pytest.approx(expected, rel=1e-4)


class TestRotors:
    @pytest.fixture
    def engine(self, make):
        engine = make(load_robot("crazyflie"), 2, 0.002)
        engine.base_pos[:, 2], engine.rotor_speed[:], engine.control[:] = 100.0, 0.8, self.thrust(0.8)
        return engine

    @staticmethod
    def thrust(speed):
        return 0.003525 + 0.014373 * speed + 0.09223 * speed**2

    def test_thrust_follows_the_curve_and_sags(self, engine):
        engine.battery_sag[1] = 0.25
        engine.step()
        lift = 4 * self.thrust(0.8) / 0.0306 * np.array([1, 1 - 0.25 * 0.64])
        assert (engine.base_lin_vel[:, 2] / 0.002).tolist() == pytest.approx(lift - G, abs=1e-3)

    def test_lag_differs_up_and_down(self, engine):
        engine.control[:] = torch.tensor([9.0, 0.0, 9.0, 0.0])
        engine.rotor_rise[1], engine.rotor_fall[1] = 2.0, 0.5
        run(engine, 0.05)
        for row, (rise, fall) in enumerate([(0.055, 0.249), (0.11, 0.1245)]):
            expected = [1 - 0.2 * math.exp(-0.05 / rise), 0.8 * math.exp(-0.05 / fall)]
            assert engine.rotor_speed[row, :2].tolist() == pytest.approx(expected, abs=1e-4)

    def test_front_right_rotor_rolls_pitches_and_yaws_negatively(self, engine):
        engine.rotor_strength[:, 0], engine.rotor_arm[1], engine.rotor_torque[1] = 1.1, 2.0, 3.0
        engine.step()
        turn = -0.1 * self.thrust(0.8) * np.array([0.028 / 9.4e-6, 0.028 / 9.6e-6, 0.004665 / 1.75e-5])
        assert (engine.base_ang_vel / 0.002).numpy() == pytest.approx(turn * [[1, 1, 1], [2, 2, 3]], rel=1e-3)

    def test_drag_goes_with_air_speed(self, engine):
        engine.wind[:, 0], engine.base_lin_vel[1, 0] = 2.0, 2.0
        engine.step()
        assert engine.base_lin_vel[:, 0].tolist() == pytest.approx([0.002 * 4 * 0.002 * 0.8 * 2 / 0.0306, 2], rel=1e-4)


@pytest.mark.parametrize("count", [1, 7, 33])
@pytest.mark.parametrize("poison", [math.nan, math.inf, 1e30])
def test_environments_are_independent_in_any_number(make, any_engine, count, poison):
    go2 = load_robot("go2")
    alone, crowd = make(go2), make(go2, count + 2)
    crowd.joint_vel[0, 0] = poison
    crowd.base_pos[1, 2] = 0.05  # on its belly, so that its neighbours take the branch for body contacts too
    for engine in (alone, crowd):
        run(engine, 0.2)
    assert not crowd.joint_pos[0].isfinite().all()
    assert are_same(any_engine, crowd.joint_pos[2:], alone.joint_pos.expand(count, -1))


def test_the_fields_are_the_whole_state(make, any_engine):
    first, second = make(load_robot("go2"), 2), make(load_robot("go2"), 2)
    first.mass_scale[1] = 1.3
    run(first, 0.3)
    second.data[:] = first.data
    for engine in (first, second):
        run(engine, 0.2)
    assert are_same(any_engine, first.data, second.data)

"""What a file says about its motors."""

from dataclasses import replace
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest

from robo_rl.drivers.ros_sensors import Joints
from robo_rl.emulators.plant import Plant
from robo_rl.errors import InputError
from robo_rl.learn.resolving import _robot_of, digest
from robo_rl.physics import engine_class
from robo_rl.robots.analysis.symmetry import find_symmetry
from robo_rl.robots.formats.mjcf_writer import for_policy_file
from robo_rl.robots.load import builtin_robots, load_robot, robot_from_text, stored_robot
from robo_rl.robots.profile import profile_settings
from robo_rl.robots.read import ReadOptions
from robo_rl.scenes import Scene
from robo_rl.yaml_files import dumped
from robot_files import arm, joint, link, urdf, warned, write
from support import OWN_ENGINES, WARP, flywheel, robot

SERVO = '<position joint="j" kp="50" kv="1" forcerange="-10 10"/>'
MOTOR = '<motor joint="j" ctrlrange="-10 10"/>'
FINGERS = """<body pos="0 0 1"><geom size="0.04" contype="0"/><site name="palm"/>
  <body><joint name="a" type="slide" axis="0 1 0" damping="1"/><geom size="0.02" contype="0"/><site name="tip"/></body>
  <body><joint name="b" type="slide" axis="0 -1 0" damping="1"/><geom size="0.02" contype="0"/></body></body>"""
GRIP = """<tendon><fixed name="grip"><joint joint="a" coef="0.5"/><joint joint="b" coef="0.5"/></fixed></tendon>
  <actuator><position name="hand" tendon="grip" kp="200" kv="5" forcerange="-50 50"/></actuator>"""
TIE = '<equality><joint joint1="a" joint2="b"/></equality>'


def driven_to(model, name, target, steps):
    engine = engine_class(name)(Scene(model), 1, 0.01)
    engine.control[:], speeds = target, []
    for _ in range(steps):
        engine.step()
        speeds.append(float(engine.joint_vel[0, 0]))
    return engine, speeds


@pytest.mark.parametrize(
    ("motors", "torques", "kp", "kd"),
    [
        (SERVO + '<damper joint="j" kv="2" ctrlrange="0 1"/>', (-10, 10), 50, 1),
        (SERVO + '<motor joint="j" ctrlrange="-1 1"/>', (-10, 10), 50, 1),
        (SERVO + '<intvelocity joint="j" kp="500" kv="10" actrange="-1 1" group="1"/>', (-10, 10), 50, 1),
        (SERVO + '<velocity joint="j" kv="2" forcerange="-3 4"/>', (-13, 14), 50, 3),
        (SERVO * 2, (-20, 20), 100, 2),
        (MOTOR * 2, (-20, 20), None, None),
        ('<motor joint="j" ctrlrange="0 10"/><motor joint="j" gear="-1" ctrlrange="0 3"/>', (-3, 10), None, None),
        ('<pid joint="j" kp="7" kv="2" forcerange="-1 5"/>', (-1, 5), 7, 2),
    ],
)
def test_the_actuators_of_a_joint_add_up(motors, torques, kp, kd):
    found = flywheel(motor=motors, extra='<option actuatorgroupdisable="1"/>')
    for version in (found, stored_robot(for_policy_file(found))):
        assert version.joints[0].torque_range == torques
        assert kp is None or (version.kp[0], version.kd[0]) == (kp, kd)


@pytest.mark.parametrize("name", [*OWN_ENGINES, "pybullet"])
def test_uneven_limits_and_a_servos_range_hold_in_the_engines(name):
    uneven = flywheel(motor='<position joint="j" kp="50" kv="1" forcerange="-2 10" ctrlrange="-1 0.5"/>')
    for target, torque in ((3, 10), (-3, -2)):
        engine, speeds = driven_to(uneven, name, target, 1)
        assert speeds[0] == pytest.approx(torque / 0.1 * 0.01, rel=0.02)
        assert float(engine.joint_torque) == pytest.approx(torque)
    assert float(driven_to(uneven, name, 3, 200)[0].joint_pos) == pytest.approx(0.5, abs=0.01)


def test_uneven_limits_reach_the_policy_file_and_come_back_from_yaml(tmp_path):
    text = builtin_robots()["so101"].read_text().replace("-2.94 2.94", "-1 2.94")
    uneven = load_robot(write(tmp_path / "arm.xml", text))
    assert (uneven.actuation()["torque_limits"][0], uneven.actuation()["torque_ranges"][0]) == (2.94, [-1, 2.94])
    again = load_robot(write(tmp_path / "arm.yaml", dumped(profile_settings(uneven, "arm.xml", ReadOptions()))))
    assert again.joints[0].torque_range == (-1, 2.94)


def test_limits_that_lean_the_same_way_on_both_sides_are_no_mirror_image():
    go2 = load_robot("go2")

    def with_hips(left, right):
        ranges = {0: left, 3: right}
        joints = [replace(each, torque_range=ranges.get(i, each.torque_range)) for i, each in enumerate(go2.joints)]
        return replace(go2, joints=tuple(joints))

    assert find_symmetry(with_hips((-5, 20), (-20, 5))) and not find_symmetry(with_hips((-5, 20), (-5, 20)))


@pytest.mark.parametrize("name", [*OWN_ENGINES, WARP])
@pytest.mark.parametrize("effort", ["", 'effort="9000"'])
def test_a_top_speed_holds_without_an_effort_within_reach(name, effort):
    slow = robot_from_text(arm(kind="continuous", axis="0 0 1", extra=f'<limit velocity="2" {effort}/>'), "test")
    _, speeds = driven_to(slow, name, 10, 50)
    assert 1.9 < speeds[-1] <= max(speeds) < 2.1


@pytest.mark.parametrize("name", OWN_ENGINES)
def test_a_top_speed_holds_on_a_light_link(name):
    body = '<body pos="0 0 1"><joint name="j" armature="0.002"/><geom size="0.01"/></body>'
    light = robot(body, '<actuator><position joint="j" kp="20" forcerange="-5 5"/></actuator>')
    _, speeds = driven_to(replace(light, joints=(replace(light.joints[0], velocity_limit=1.0),)), name, 0.2, 5)
    assert 0.9 < min(speeds[1:]) <= max(speeds) < 1.05


def test_a_rehearsal_has_uneven_limits_and_top_speeds():
    plant = Plant(Scene(flywheel(motor='<motor joint="j" ctrlrange="-2 10"/>')))
    plant.command.kp[:], plant.command.joint_target[:] = 50, -1
    assert plant.implied_share() == pytest.approx([25])
    plant.step(1)
    assert plant.joint_torque == pytest.approx([-2])
    plant = Plant(Scene(robot_from_text(arm(kind="continuous", axis="0 0 1", extra='<limit velocity="2"/>'), "test")))
    plant.command.kp[:], plant.command.joint_target[:] = 50, 10
    plant.step(100)
    assert plant.joint_vel == pytest.approx([2], abs=0.05)


def test_ros_joint_states_fill_the_passive_joints():
    reading = SimpleNamespace(**{name: np.zeros(1) for name in Joints.fills})
    message = SimpleNamespace(name=["pole", "cart"], position=[0.3, 0.1], velocity=[3.0, 1.0], effort=[])
    assert Joints(["cart"], ["pole"]).take(message, reading, 7.0) == 7.0
    assert [getattr(reading, name)[0] for name in Joints.fills] == [0.1, 1.0, 0.0, 0.3, 3.0]


def test_an_engine_that_cannot_hold_a_top_speed_says_so():
    slow = robot_from_text(arm(kind="continuous", extra='<limit velocity="2"/>'), "test")
    with pytest.raises(InputError, match="top speed of 'knuckle'"):
        engine_class("pybullet")(Scene(slow), 1, 0.01)


def test_a_velocity_servo_gives_a_top_speed_and_a_stall_torque():
    (wheel,) = flywheel(motor='<velocity joint="j" kv="2" gear="2" ctrlrange="-6 6"/>').joints
    assert (wheel.velocity_limit, wheel.torque_range) == (3, (-24, 24))


def test_a_tendon_drives_fingers_that_are_tied():
    hand = robot(FINGERS, GRIP + TIE)
    assert (hand.driven_names, hand.kp[1], hand.joints[1].torque_range) == (["b"], 200, (-50, 50))
    assert driven_to(hand, "mujoco", 0.03, 50)[0].joint_pos[0].tolist() == pytest.approx([0.03, 0.03], abs=1e-3)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (GRIP, "'hand' pulls on tendon 'grip'"),
        ('<actuator><position name="m" joint="a" timeconst="0.1"/></actuator>', "'m': its lag"),
        ('<actuator><motor name="m" joint="a" delay="0.01" nsample="9"/></actuator>', "'m': its delay"),
        ('<actuator><muscle name="m" joint="a" lengthrange="0 1"/></actuator>', "'m'.*muscle"),
        ('<actuator><dcmotor name="m" joint="a" motorconst="1" resistance="1"/></actuator>', "'m'.*dcmotor"),
        ('<actuator><pid name="m" joint="a" ki="1"/></actuator>', "'m'.*pid"),
        ('<actuator><adhesion name="m" body="world" ctrlrange="0 1"/></actuator>', "'m'.*adhesion"),
        ('<actuator><motor name="m" site="tip" refsite="palm" gear="1"/></actuator>', "'m': its refsite"),
        ('<actuator><general name="m" joint="a" biastype="affine" biasprm="0 5"/></actuator>', "'m'.*negative"),
        ('<actuator><damper name="m" joint="a" kv="1" ctrlrange="0 1"/></actuator>', "nothing drives it.*'m'"),
        ('<actuator><motor joint="a" ctrlrange="2 5"/></actuator>', "joint 'a' give 2 to 5"),
        ('<actuator><velocity name="m" joint="a" ctrlrange="0 9"/></actuator>', "'m': it takes speeds from 0 to 9"),
        ('<actuator><intvelocity name="m" joint="a" ctrlrange="-1 9" actrange="0 1"/></actuator>', "'m'.*-1 to 9"),
        ('<actuator><position joint="a"/><motor name="m" joint="a" ctrlrange="2 5"/></actuator>', "'m'.*be off"),
        ('<option><flag actuation="disable"/></option><actuator><motor joint="a"/></actuator>', "actuation"),
    ],
    ids=lambda value: value[-25:],
)
def test_other_actuators_are_refused_by_name(extra, cause):
    with pytest.raises(InputError, match=cause):
        robot(FINGERS, extra)


def test_a_stored_model_keeps_the_drives_that_it_was_trained_with():
    extra = GRIP.replace("<actuator>", '<actuator><position joint="a" timeconst="0.1"/>')
    assert stored_robot(f"<mujoco><worldbody>{FINGERS}</worldbody>{extra}</mujoco>").driven_names == ["a"]


def test_a_run_resumes_with_its_robot_as_it_was_read_then(tmp_path):
    path = write(tmp_path / "c.urdf", cartpole('<limit effort="0"/>'))
    config = SimpleNamespace(robot=path, repair=False, package_path=None, xacro_args=None)
    for as_stored, names in ((True, ["slider", "hinge"]), (False, ["slider"])):
        earlier = SimpleNamespace(robot=digest(load_robot(path, ReadOptions(as_stored=as_stored))), joints=names)
        assert _robot_of(config, earlier).driven_names == names


def test_a_rotors_filter_and_idle_thrust_are_mujocos():
    motor = '<general site="s" gear="0 0 1 0 0 0.01" ctrlrange="1 9" dyntype="filterexact" dynprm="0.08"/>'
    body = '<body pos="0 0 5"><freejoint/><geom size="0.1" mass="1"/><site name="s"/></body>'
    text = f"<mujoco><worldbody>{body}</worldbody><actuator>{motor}</actuator></mujoco>"
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(text))
    engine = engine_class("mujoco")(Scene(robot_from_text(text, "test")), 1, 0.2)
    data.act[:], data.ctrl[:], engine.control[:], engine.base_pos[0, 2] = 1, 7, 7, 5
    mujoco.mj_step(model, data, 100)
    engine.step()
    assert float(engine.base_lin_vel[0, 2]) == pytest.approx(data.qvel[2], abs=0.02)


def cartpole(limit, *rest, cart='<limit lower="-1" upper="1" effort="20" velocity="5"/>'):
    slider = joint("slider", "rail", "cart", "prismatic", cart, axis="1 0 0")
    links = [link(name) for name in ("rail", "cart", "pole")]
    return urdf(*links, slider, joint("hinge", "cart", "pole", "continuous", limit), *rest)


def controlled(**interfaces):
    joints = "".join(f'<joint name="{name}"><{kind}_interface/></joint>' for name, kind in interfaces.items())
    return f"<ros2_control>{joints}</ros2_control>"


def transmission(name):
    return f'<transmission><joint name="{name}"/></transmission>'


XACRO = '<xacro:property name="which" value="hinge"/>'
DIFF_DRIVE = "<gazebo><plugin><left_joint>{}</left_joint></plugin></gazebo>"


@pytest.mark.parametrize(
    ("text", "is_passive"),
    [
        (cartpole('<limit effort="0" velocity="50"/>'), True),
        (cartpole(""), True),
        (cartpole('<limit effort="9"/>', controlled(slider="command", hinge="state")), True),
        (cartpole('<limit velocity="9"/>', transmission("slider")), True),
        (cartpole('<limit effort="9"/>', XACRO, controlled(slider="command", hinge="state")), True),
        (cartpole('<limit effort="9"/>', transmission("slider")), False),
        (cartpole('<limit velocity="9"/>'), False),
        (cartpole('<limit effort="0"/>', transmission("hinge")), False),
        (cartpole('<limit effort="0"/>', cart='<limit lower="-1" upper="1" effort="0"/>'), False),
        (cartpole("", transmission("slider"), DIFF_DRIVE.format("hinge")), False),
        (cartpole("", XACRO, transmission("slider"), DIFF_DRIVE.format("${which}")), False),
        (cartpole('<limit lower="-1" upper="1"/>').replace("continuous", "revolute"), True),
        (cartpole("", cart='<limit lower="-1" upper="1"/>'), False),
        (cartpole('<limit effort="1e9" velocity="9"/>', transmission("slider")), True),
        (cartpole('<limit velocity="9"/>', controlled(hinge="state")), True),
        (cartpole("", DIFF_DRIVE.replace("left_joint", "leftFrontJoint").format("hinge")), False),
    ],
    ids=range(16),
)
def test_a_urdf_joint_without_a_motor_is_passive(text, is_passive):
    found = robot_from_text(text, "test")
    for version in (found, stored_robot(for_policy_file(found))):
        assert version.passive_names == ["hinge"] * is_passive
    assert warned(found, "hinge", "passive") == is_passive


def test_idlers_beside_wheels_with_an_effort_are_passive():
    limits = {"left": '<limit effort="5"/>', "right": '<limit effort="5"/>', "idler1": "", "idler2": ""}
    wheels = [link(name) + joint(name, "base", name, "continuous", limit) for name, limit in limits.items()]
    found = robot_from_text(urdf(link("base"), *wheels), "test")
    assert ({*found.driven_names}, {*found.passive_names}) == ({"left", "right"}, {"idler1", "idler2"})


def test_a_passive_joint_swings_freely_unless_yaml_drives_it(tmp_path):
    free = load_robot(write(tmp_path / "c.urdf", cartpole('<limit effort="0" velocity="1"/>')))
    engine = engine_class("native")(Scene(free), 1, 0.5)
    engine.joint_vel[0, 1] = 3.0
    engine.step()
    assert (free.joints[1].armature, float(engine.joint_vel[0, 1])) == (0, pytest.approx(3.0))
    chosen = "file: c.urdf\njoints: {hinge: {driven: true, torque_limit: 2}, slider: {driven: false}}"
    swapped = load_robot(write(tmp_path / "c.yaml", chosen))
    assert (swapped.driven_names, swapped.joints[1].torque_range) == (["hinge"], (-2, 2))

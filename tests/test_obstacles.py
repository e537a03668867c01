"""Obstacles and lidars in the engines, and the tasks among them."""

import math
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import robo_rl
from made_up import linear_policy
from processes import QUICK, eventually
from robo_rl.drivers.ros_sensors import Scan
from robo_rl.maps.rooms import Builder
from robo_rl.maps.scans import Sweep
from robo_rl.maps.solids import Solid, stacked
from robo_rl.physics import engine_class
from robo_rl.robots.analysis.wheels import rolling
from robo_rl.robots.load import load_robot
from robo_rl.scenes import Scene, mounted_lidar
from robo_rl.scenes.scene import NOBODY
from support import OFFICE, TINY, make_task, wheeled_world

pytestmark = pytest.mark.slow

NAVIGATE, SWARM, DODGE = "navigate-turtlebot3", "swarm-crazyflie", "dodge-crazyflie"


@pytest.fixture(scope="module")
def turtle():
    robot = rolling(load_robot("turtlebot3"))
    return robot, mounted_lidar(robot, 64, 360, 3.5)


def test_the_compiled_rays_are_mujocos_also_among_moving_obstacles(turtle):
    (robot, lidar), rng = turtle, np.random.default_rng(0)
    layouts = [Builder(lidar.outline, 0.2).room(rng, 2, moving=2) for _ in range(6)]
    scene = Scene(robot, obstacles=stacked([room.solids for room in layouts]), lidar=lidar)
    yaw = torch.linspace(-3, 3, 6)
    places, scans = torch.tensor([[*room.stops[0], 0.0] for room in layouts]).float(), []
    for name in ("native", "mujoco"):
        engine = engine_class(name)(scene, 6, 0.2)
        engine.layout[:], engine.clock[:] = torch.arange(6), 3.0
        scans.append(engine.scan(places, yaw.cos(), yaw.sin()).numpy())
    assert scans[0] == pytest.approx(scans[1], abs=1e-3) and (scans[0] < 3.5).mean() > 0.8


def test_a_late_scan_shows_a_wall_where_it_was(turtle):
    robot, lidar = turtle
    scene = Scene(robot, obstacles=np.array([[Solid(1.0, 0, 0.05, 1.0)]]), lidar=lidar)
    ranges = []
    for delay in (0.0, 0.3):
        world = wheeled_world("native", scene, scan_delay=(delay, delay))
        for _ in range(6):
            world.step(torch.tensor([[0.2, 0.0]]))
        ranges.append(world.sense()["scan"][0, 32])
    assert ranges[1] - ranges[0] == pytest.approx(0.3 * 0.2, abs=0.005)


def test_wheels_follow_a_twist_and_a_wall_is_felt_but_an_overhang_is_not(turtle, engine_name):
    robot, lidar = turtle
    layouts = np.array([[Solid(0.4, 0, 0.05, 1.0, low=low)] for low in (0.0, 0.3, 0.3)])
    world = wheeled_world(engine_name, Scene(robot, obstacles=layouts, lidar=lidar), [0.0] * 3)
    assert world.sense()["scan"][:2, 32].tolist() == pytest.approx([0.382, 3.5], abs=0.002)
    for _ in range(12):
        world.step(torch.tensor([[0.2, 0.0], [0.2, 0.0], [0.0, 1.0]]))
    assert world.engine.touched.tolist() == [1, 0, 0]
    assert world.engine.base_pos[1, 0] == pytest.approx(0.47, abs=0.03)
    assert 0.8 < world.engine.base_ang_vel[2, 2] <= 1  # the caster drags


def rover(folder, axles):
    """Its left wheels' axes are reversed, and its lidar hangs upside down, facing left."""
    link = (
        '<link name="{}"><inertial><mass value="{}"/><inertia ixx="{i}" iyy="{i}" izz="{i}" ixy="0" ixz="0" iyz="0"/>'
    )
    link += '</inertial><collision><origin rpy="1.5708 0 0"/><geometry>{}</geometry></collision></link>'
    joint = '<joint name="{0}_joint" type="{1}"><parent link="base"/><child link="{0}"/><origin {2}/>{3}</joint>'
    parts = [link.format("base", 8, '<box size="0.4 0.06 0.24"/>', i=0.1), '<link name="laser"/>']
    parts.append(joint.format("laser", "fixed", 'xyz="0.1 0 0.1" rpy="3.14159 0 1.5708"', ""))
    for index, (x, side) in enumerate(product(axles, (1, -1))):
        parts.append(link.format(f"wheel{index}", 0.4, '<cylinder radius="0.07" length="0.03"/>', i=0.001))
        motor = f'<axis xyz="0 {-side} 0"/><limit effort="8" velocity="8"/>'
        parts.append(joint.format(f"wheel{index}", "continuous", f'xyz="{x} {0.17 * side} 0"', motor))
    (folder / "rover.urdf").write_text(f'<robot name="rover">{"".join(parts)}</robot>')
    return rolling(load_robot(folder / "rover.urdf"))


def test_a_users_skid_steered_base_turns_and_its_lidars_mounting_is_undone(tmp_path, engine_name):
    lidar = mounted_lidar(robot := rover(tmp_path, (0.12, -0.12)), 4, 360, 3.5)
    world = wheeled_world(engine_name, Scene(robot, lidar=lidar))
    for _ in range(5):
        world.step(torch.tensor([[0.2, 1.0]]))
    assert world.engine.base_ang_vel[0, 2] > 0.5 and world.engine.body_lin_vel[0, 0] == pytest.approx(0.2, abs=0.03)
    reading = SimpleNamespace(scan=np.zeros(4))
    Scan(lidar.as_sensor("base"), 4).take(Sweep([1.0, 2.0, 3.0, 3.2], math.pi / 4, math.pi / 2, 0.1, 9.0), reading, 1.0)
    assert reading.scan.tolist() == [3, 2, 1, 3.2]  # from back right, by the front, to back left


def test_inspect_finds_the_wheels(cli):
    assert "track 0.16 m, up to 0.211 m/s" in cli("inspect", "turtlebot3")[1]


def test_navigate_trains_in_a_users_map(tmp_path):
    trained = robo_rl.train("navigate", out=tmp_path, map=str(OFFICE), **TINY)
    assert not robo_rl.check(trained.policy, map=OFFICE, trials=2, engine="native").passed


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (NAVIGATE, {"trials": 16}),
        (NAVIGATE, {"trials": 4, "map": OFFICE}),
        ("navigate-go2", {"trials": 3}),
        (DODGE, {"trials": 2}),
    ],
)
def test_a_shipped_policy_reaches_its_goals(name, options):
    metrics = robo_rl.check(name, **options).metrics
    assert metrics["reached"].value > 0.8 and metrics["collisions"].value == 0


def test_the_shipped_swarm_reaches_its_goals():
    # About one crowd in six has a collision, so a single crowd says little.
    metrics = robo_rl.check(SWARM, trials=128, engine="native").metrics
    assert metrics["reached"].passed and metrics["collisions"].passed


def seen(name, **given):
    policy = robo_rl.load_policy(name)
    inputs = {key: np.zeros((1, *shape), np.float32) for key, shape in policy.inputs.items()}
    inputs["base_quat"][0, 0], inputs["command"][0, 0] = 1, 2
    for key, values in given.items():
        inputs[key][0] = values
    return next(values[0] for key, values in policy.step(inputs).items() if key != "next_state")


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 0.0])
def test_the_file_itself_stands_still_on_a_scan_that_holds_no_range(value):
    assert seen(NAVIGATE, scan=3.0)[0] > 0.1
    assert seen(NAVIGATE, scan=value).tolist() == [0, 0]
    assert np.isfinite(seen(NAVIGATE, scan=np.r_[[value] * 5, [3.0] * 59])).all()


@pytest.mark.parametrize("value", [0.0, 1.0, math.nan])
def test_a_blank_image_makes_the_craft_hover(value):
    assert seen(DODGE, image=value).tolist() == [0] * 6


@pytest.mark.parametrize("side", [1, -1])
def test_a_craft_banks_away_from_a_neighbour_that_closes_in(side):
    neighbors = [(0, 0.3 * side, 0, 0, -0.8 * side, 0), *[NOBODY] * 3]
    lefts = np.array([rotor["pos"][1] for rotor in robo_rl.inspect(SWARM)["rotors"]])
    assert side * np.sign(lefts) @ seen(SWARM, command=0.0, scan=2.0, neighbors=neighbors) > 0.01


def crowd_at(places):
    task = make_task("swarm", crowd=2, density=0.0, replay=0.9)
    task.reset_ended()
    task.engine.base_pos[:] = task.command[:, :3] = torch.tensor(places * 4)
    task.engine.base_lin_vel[:] = 0.0
    task.world.draw_signals(torch.arange(8))
    return task


def test_a_craft_loses_thrust_under_another_but_not_beside_it():
    below, above = crowd_at([[0, 0, 1.0], [0, 0, 1.3]]).world.crowd.wake().mean(1)[:2]
    assert below > 0.1 and above < 1e-6
    assert crowd_at([[0, 0, 1.0], [0.5, 0, 1.3]]).world.crowd.wake().max() < 0.01


def test_a_collision_is_flown_again_from_before_it():
    task = crowd_at([[0, 0, 1.0], [0.05, 0, 1.0]])
    earlier = task.snapshots[1, :3].T.clone()
    assert task.step(torch.zeros(8, 4)).failed.all()
    task.reset_ended()
    again = (task.engine.base_pos == earlier).all(1).view(4, 2)
    assert again.any() and (again[:, 0] == again[:, 1]).all()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train navigate --robot go2", "Give a walk policy"),
        ("train navigate --robot so101", "no differential drive"),
        ("train navigate --robot go2 --inner fly-crazyflie", "Give --inner a 'walk' policy"),
        ("train swarm --robot go2", "rotors"),
        ("train navigate --engine pybullet", "has no obstacles"),
        ("check walk-go2 --engine gazebo", "only checks a robot on wheels"),
        (f"check {NAVIGATE} --crowd 3", "have no use for --crowd"),
        (f"check {NAVIGATE} --map gone.yaml", "gone.yaml"),
        ("deploy walk-go2 --driver sim --map gone.yaml", "a map is for a 'navigate'"),
    ],
)
def test_what_does_not_fit_is_refused(cli, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    code, _, errors = cli(*words.split())
    assert code == 2 and cause in " ".join(errors.split())


def test_a_video_shows_the_room_and_the_robot_moving(cli, tmp_path):
    assert cli("play", NAVIGATE, "--video", tmp_path / "room.png", "--seconds", 4)[0] == 0
    strip = np.array(Image.open(tmp_path / "room.png").convert("L"), float)
    first, last = strip[: len(strip) // 2, : strip.shape[1] // 4], strip[len(strip) // 2 :, -strip.shape[1] // 4 :]
    assert first.std() > 10 and np.abs(first - last).mean() > 1


def test_a_deployed_robot_follows_its_map_and_stops_at_an_unreachable_goal(tmp_path):
    with robo_rl.Deployment(NAVIGATE, "sim", map=OFFICE, safety=QUICK, record=tmp_path / "run.mcap") as robot:
        robot.arm()
        robot.wait_for("hold")
        robot.start()
        robot.set_command(x=3.0, y=0.0)
        eventually(lambda: robot.snapshot().reading.base_pos[0] > 0.2)
        with pytest.raises(robo_rl.InputError, match="no way to the goal"):
            robot.set_command(x=3.4, y=-1.0)
        eventually(lambda: not robot.snapshot().command.base_twist.any())
        assert robot.status.mode == "run"
        robot.set_command(x=3.0, y=0.0)
        robot.stop()
        robot.wait_for("safe")
        robot.reset()
        assert not robot.journey.is_under_way
    assert robo_rl.inspect(tmp_path / "run.mcap")["events"]


def test_the_guard_overrides_a_policy_that_drives_at_a_wall(tmp_path, turtle):
    stated = robo_rl.load_policy(NAVIGATE).metadata
    reckless = {"sensors": stated.sensors, "robot_model": stated.robot_model, "control_hz": 10}
    policy = linear_policy(tmp_path / "p.onnx", {"scan": 64, "base_pos": 3}, {"base_twist": [-0.2, 0]}, **reckless)
    safety = QUICK | {"stop_distance": 0.6}
    with robo_rl.Deployment(policy, "sim", obstacles=str(OFFICE), safety=safety, record=tmp_path / "r.mcap") as robot:
        robot.arm()
        robot.wait_for("hold")
        robot.start()
        eventually(lambda: robot.snapshot().reading.base_pos[0] < -0.1)
        eventually(lambda: not robot.snapshot().command.base_twist.any())
        gap = robot.snapshot().reading.base_pos[0] + 0.95 - turtle[1].outline.back
        assert robot.status.mode == "run" and 0.58 < gap < 0.66

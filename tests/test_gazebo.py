"""Needs Gazebo: `make test-gazebo`."""

import numpy as np
import pytest
import torch

import robo_rl
from robo_rl.maps.solids import Solid
from robo_rl.physics.engine import Engine
from robo_rl.quaternions import heading
from robo_rl.robots.analysis.wheels import rolling
from robo_rl.robots.load import load_robot
from robo_rl.scenes import Scene, mounted_lidar
from support import wheeled_world

pytestmark = pytest.mark.gazebo


def test_its_drive_follows_a_twist_its_lidar_agrees_with_our_rays_and_a_wall_stops_the_robot():
    robot = rolling(load_robot("turtlebot3"))
    lidar = mounted_lidar(robot, 64, 360, 3.5)
    layouts = np.array([[Solid(x, 0, 0.05, 2.0), Solid(0, 1, 0.3, 0.3, is_round=1.0)] for x in (0.3, 1.5)])
    world = wheeled_world("gazebo", Scene(robot, obstacles=layouts, lidar=lidar), [0.0, -1.0], action_delay=(0.1, 0.1))
    for _ in range(10):
        world.step(torch.tensor([[0.2, 0.0], [0.15, 0.5]]))
    engine, scan, yaw = world.engine, world.sense()["scan"][1], -1 + 0.5 * 1.9
    engine.close()
    assert engine.touched.tolist() == [1, 0] and engine.base_pos[0, 0] < 0.25
    arc = 0.15 / 0.5 * (np.exp(1j * yaw) - np.exp(-1j)) / 1j
    assert engine.base_pos[1, :2].tolist() == pytest.approx([arc.real, arc.imag], abs=0.02)
    assert 2 * engine.base_quat[1, 3].asin() == pytest.approx(yaw, abs=0.02)
    ours = Engine.scan(engine, engine.base_pos, *heading(engine.base_quat))[1]
    assert ((scan - ours).abs() < 0.06).float().mean() > 0.9 and (ours < 3.5).sum() > 20


def test_the_shipped_policy_reaches_its_goals():
    assert robo_rl.check("navigate-turtlebot3", engine="gazebo", trials=5, seed=1).metrics["reached"].value >= 0.8


def test_what_it_cannot_do_is_refused():
    for name, options in (("navigate-turtlebot3", {"moving": 1}), ("swarm-crazyflie", {})):
        with pytest.raises(robo_rl.InputError, match="the gazebo engine"):
            robo_rl.check(name, engine="gazebo", trials=2, **options)

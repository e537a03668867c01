"""Needs Gazebo: `make test-gazebo`."""

import numpy as np
import pytest
import torch

import robo_rl
from robo_rl.config import Randomization
from robo_rl.maps.solids import Solid
from robo_rl.physics.rooms import Rooms, mounted_lidar
from robo_rl.robots.load import load_robot
from robo_rl.robots.wheels import rolling
from robo_rl.tasks.roaming.world import room_world

pytestmark = pytest.mark.gazebo


def test_its_lidar_and_drive_agree_with_mujocos_and_a_wall_stops_the_robot():
    robot, ids, found = rolling(load_robot("turtlebot3")), torch.arange(2), []
    lidar = mounted_lidar(robot, 64, 360, 3.5)
    layouts = np.array([[Solid(x, 0, 0.05, 2.0), Solid(0, 1, 0.3, 0.3, is_round=1.0)] for x in (0.3, 1.5)])
    for engine in ("gazebo", "mujoco"):
        world = room_world(engine, robot, 2, Rooms(layouts, lidar), 5.0, Randomization(action_delay=(0.1, 0.1)), 0)
        world.put(ids, ids, torch.zeros(2, 2), torch.tensor([0.0, -1.0]))
        world.reset(ids)
        for _ in range(10):
            world.step(torch.tensor([[0.2, 0.0], [0.15, 0.5]]))
        assert world.engine.touched.tolist() == [1, 0] and world.engine.base_pos[0, 0] < 0.25
        found.append(world.sense())
        world.engine.close()
    for name in ("base_pos", "base_quat"):
        assert found[0][name][1].tolist() == pytest.approx(found[1][name][1].tolist(), abs=0.04)
    assert ((found[0]["scan"] - found[1]["scan"])[1].abs() < 0.2).float().mean() > 0.85


def test_the_shipped_policy_reaches_its_goals():
    assert robo_rl.check("navigate-turtlebot3", engine="gazebo", trials=5).metrics["reached"].value == 1


def test_what_it_cannot_do_is_refused():
    for name, options in (("navigate-turtlebot3", {"moving": 1}), ("swarm-crazyflie", {})):
        with pytest.raises(robo_rl.InputError, match="the gazebo engine"):
            robo_rl.check(name, engine="gazebo", trials=2, **options)

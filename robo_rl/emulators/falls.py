"""Knocks a simulated robot over, or lays it down as a skill begins."""

import math

import numpy as np

from robo_rl.control.fit import places
from robo_rl.drivers.driver import Wanted
from robo_rl.emulators.plant import Plant
from robo_rl.errors import InputError
from robo_rl.quaternions import from_euler, inverse, rotated, to_euler, turning_z_to
from robo_rl.robots.description import GRAVITY
from robo_rl.settings import Doc

LYING = Doc("start lying on its side, limp, as after a fall")
BLOW = 0.5  # the Froude number of the speed that a knock gives the base, for each foot that could catch it
SLUMP_TIME = 5.0  # s in which a robot that is laid down comes to rest


def require_legs(plant: Plant) -> None:
    if not (plant.robot.floating and plant.robot.feet):
        raise InputError(f"'{plant.robot.name}' has no legs, so it can neither lie down nor be knocked over")


def knock_over(plant: Plant, degrees: float = 90.0) -> None:
    """Toward this direction, anticlockwise from its front. It turns about its feet, too fast to step out."""
    require_legs(plant)
    base, height = plant.base, plant.robot.stand_height
    way = rotated(from_euler(0, 0, to_euler(base["base_quat"])[2] + math.radians(degrees)), np.eye(3)[0])
    speed = BLOW * min(len(plant.robot.feet), 4) * math.sqrt(GRAVITY * height)
    base["base_lin_vel"] += way * speed
    base["base_ang_vel"] += rotated(inverse(base["base_quat"]), np.cross([0, 0, 1], way)) * speed / height


def lay_down(plant: Plant) -> None:
    """On its side, with its motors damped."""
    require_legs(plant)
    plant.gantry = None
    plant.base["base_quat"][:] = from_euler(math.pi / 2, 0, 0)
    plant.set_down()
    plant.command.kp[:] = 0.0
    plant.command.kd[:] = plant.robot.kd[plant.robot.driven]
    plant.step(round(SLUMP_TIME / plant.model.opt.timestep))
    plant.data.time = 0.0


def set_for(plant: Plant, wanted: Wanted) -> None:
    """As the policy was trained to start: lying for a rise, and in its first pose for a clip."""
    skill = wanted.skill
    if not skill or plant.gantry or {*wanted.joints} != {*plant.robot.driven_names}:
        return
    if skill.rises:
        lay_down(plant)
    elif plant.robot.floating:
        plant.set_joints(np.array(skill.start_pos)[places(plant.robot.driven_names, wanted.joints)], plant.joint_vel)
        plant.base["base_quat"][:] = inverse(turning_z_to(np.array(skill.start_up)))
        plant.set_down()

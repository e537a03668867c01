"""How a robot's rotors move it as a whole."""

import numpy as np

from robo_rl.errors import InputError
from robo_rl.robots.description import GRAVITY, Array, Robot
from robo_rl.robots.stance import posed

MIN_THRUST_TO_WEIGHT = 1.1


def whole_body(robot: Robot) -> tuple[Array, Array]:
    """The centre of mass of all links in the default pose, and their inertia about it; base frame."""
    model = robot.spec.copy().compile()
    data = posed(model, robot.default_pos)
    xx, yy, zz, xy, xz, yz = data.cinert[1:, :6].sum(0)
    return data.subtree_com[1].copy(), np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])


def mixer(robot: Robot) -> Array:
    """(4, rotors): lift, and torque about the centre of mass, per newton of each rotor's thrust."""
    centre, wrenches = whole_body(robot)[0], []
    for rotor in robot.rotors:
        drag = rotor.axis * rotor.spin * rotor.torque_per_thrust
        wrenches.append([rotor.axis[2], *np.cross(rotor.pos - centre, rotor.axis) + drag])
    return np.array(wrenches).T


def hover_thrust(robot: Robot) -> Array:
    """Each rotor's nominal share of the weight. Refuses a craft that can't steer or can't hover."""
    wrenches = mixer(robot)
    if np.linalg.matrix_rank(wrenches, tol=1e-4 * robot.size) < 4:
        raise InputError(f"robot '{robot.name}' cannot steer about every axis. Check its rotors' positions and spins")
    thrust = np.linalg.pinv(wrenches)[:, 0] * robot.mass * GRAVITY
    if (thrust <= 0).any() or (thrust * MIN_THRUST_TO_WEIGHT > [rotor.max_thrust for rotor in robot.rotors]).any():
        raise InputError(f"robot '{robot.name}' cannot hover with 10% of thrust to spare. Check its mass and rotors")
    return thrust

"""How a robot's rotors move it as a whole."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from robo_rl.errors import InputError
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.description import GRAVITY, Array, Robot

MIN_THRUST_TO_WEIGHT = 1.1


def whole_body(robot: Robot) -> tuple[Array, Array]:
    """The centre of mass of all links in the default pose, and their inertia about it; base frame."""
    model = robot.spec.copy().compile()
    data = posed(model, robot.default_pos)
    xx, yy, zz, xy, xz, yz = data.cinert[1:, :6].sum(0)
    return data.subtree_com[1].copy(), np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])


def mixer(robot: Robot) -> Array:
    """(4, rotors): lift, and torque about the centre of mass, per newton of each rotor's thrust."""
    centre = whole_body(robot)[0]
    wrenches = []
    for rotor in robot.rotors:
        drag = rotor.axis * rotor.spin * rotor.torque_per_thrust
        wrenches.append([rotor.axis[2], *np.cross(rotor.pos - centre, rotor.axis) + drag])
    return np.array(wrenches).T


def thrust_to_weight(robot: Robot) -> float:
    return float(sum(rotor.max_thrust * max(rotor.axis[2], 0.0) for rotor in robot.rotors) / (robot.mass * GRAVITY))


def hover_thrust(robot: Robot) -> Array:
    """Each rotor's nominal share of the weight. Refuses a multirotor that can't steer or can't hover, and says why."""
    if not robot.floating or not robot.rotors or robot.driven:
        hint = "Try the task 'walk'" if robot.feet else "Give it a <freejoint/>, and a site actuator for each rotor"
        raise InputError(f"robot '{robot.name}' cannot fly: it needs four or more rotors and no driven joints. {hint}")
    wrenches = mixer(robot)
    if fault := _steering_fault(robot, wrenches):
        raise InputError(f"robot '{robot.name}' cannot steer {fault}")
    inverse = np.linalg.pinv(wrenches)
    weight = robot.mass * GRAVITY
    thrust = inverse[:, 0] * robot.mass * GRAVITY
    if _hover_fault(robot, thrust):
        # Beyond four rotors there are other ways to share the weight. Alternate projections find one in range.
        idle, top = np.array([(max(rotor.thrust_curve[0], 0.0), rotor.max_thrust) for rotor in robot.rotors]).T
        for _ in range(200):
            thrust = thrust.clip(idle + 0.2 * weight / len(thrust), 0.98 * top / MIN_THRUST_TO_WEIGHT)
            thrust += inverse @ ([weight, 0, 0, 0] - wrenches @ thrust)
    if fault := _hover_fault(robot, thrust):
        raise InputError(f"robot '{robot.name}' cannot hover: {fault}")
    return thrust


def _steering_fault(robot: Robot, wrenches: Array) -> str | None:
    """Which of lift, roll, pitch and yaw can't be set apart from the others, the cause and the fix."""
    rotors = robot.rotors
    tolerance = 1e-4 * robot.size
    if len(rotors) < 4:
        return f"with {len(rotors)} rotor(s): lift, roll, pitch and yaw take one each. Give it four or more"
    if np.linalg.matrix_rank(wrenches, tol=tolerance) == 4:
        return None
    if np.abs(wrenches[0]).max() < 1e-3:
        return "its height: no rotor pushes upward. Turn their axes toward +z"
    places = np.array([rotor.pos[:2] for rotor in rotors])
    _, spread, (along, _) = np.linalg.svd(places - places.mean(0))
    if spread[1] < 10 * tolerance:
        axis = "roll" if abs(along[0]) > 0.99 else "pitch" if abs(along[1]) > 0.99 else "roll and pitch apart"
        return f"its {axis}: its rotors lie in a line, and can't turn it about that line. Put rotors on both sides"
    if np.linalg.matrix_rank(wrenches[:3], tol=tolerance) < 3:
        return "its roll and pitch apart from its lift: too few rotors push upward. Turn their axes toward +z"
    if max(rotor.torque_per_thrust for rotor in rotors) < tolerance:
        return "its yaw: its rotors have no drag torque. Give torque_per_thrust, which in MJCF is gear's last number"
    if len({rotor.spin for rotor in rotors}) == 1:
        return "its yaw: all rotors spin the same way. Let neighbours spin in opposite ways"
    return "its yaw without tilting: rotors that spin alike are on the same side. Let neighbours spin in opposite ways"


def _hover_fault(robot: Robot, thrust: Array) -> str | None:
    """Why the rotors can't give `thrust` with some to spare, and the fix."""
    if (ratio := thrust_to_weight(robot)) == 0:
        return "no rotor pushes upward. Turn their axes toward +z"
    if ratio < MIN_THRUST_TO_WEIGHT:
        return (
            f"its thrust-to-weight ratio is {ratio:.3g}, and must be at least {MIN_THRUST_TO_WEIGHT}. "
            f"Lower its mass from {robot.mass:.3g} kg to under {ratio * robot.mass / MIN_THRUST_TO_WEIGHT:.3g} kg, "
            "or raise its thrust, which is in newtons per rotor"
        )
    balance = "Put the centre of mass amid the rotors, and let neighbours spin in opposite ways"
    for index in thrust.argsort():
        rotor = robot.rotors[index]
        needed = thrust[index]
        if needed < 1e-3 * thrust.max():
            action = f"pull with {-needed:.3g} N" if needed < -1e-3 * thrust.max() else "stand still"
            fix = "Turn its axis toward +z" if rotor.axis[2] <= 0 else balance
            return f"rotor '{rotor.name}' would have to {action} to keep it level and on its heading. {fix}"
        if needed <= rotor.thrust_curve[0]:
            return (
                f"rotor '{rotor.name}' would have to give {needed:.3g} N, but gives {rotor.thrust_curve[0]:.3g} N "
                "at its slowest. Check the mass, and the thrust curve's constant"
            )
        if needed * MIN_THRUST_TO_WEIGHT > rotor.max_thrust:
            return (
                f"rotor '{rotor.name}' would have to give {needed:.3g} N of its {rotor.max_thrust:.3g} N, which leaves "
                f"under {MIN_THRUST_TO_WEIGHT - 1:.0%} to spare. Raise its thrust, or move the centre of mass from it"
            )
    return None


def rotor_order(stated: Sequence[Mapping[str, Any]], robot: Robot) -> list[int]:
    """For each of the robot's rotors, which of a policy file's `rotors` is in that place."""
    if not robot.rotors:
        return []
    if len(stated) != len(robot.rotors):
        raise InputError(
            f"the policy drives {len(stated)} rotors, and the robot has {len(robot.rotors)}. Train one for it"
        )
    theirs = np.array([rotor["pos"] for rotor in stated])
    order = [int(np.linalg.norm(theirs - rotor.pos, axis=1).argmin()) for rotor in robot.rotors]
    for rotor, index in zip(robot.rotors, order, strict=True):
        if order.count(index) > 1 or stated[index]["spin"] != rotor.spin:
            raise InputError(
                f"the policy has no rotor with the place and spin of '{rotor.name}'. Train one for this robot"
            )
    return order

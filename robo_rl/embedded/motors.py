"""Fits a multirotor's policy to the flight core: which rotor each motor is, and where the setpoint goes."""

from collections.abc import Sequence

from robo_rl.embedded.c_source import CSource
from robo_rl.errors import InputError, unknown
from robo_rl.policy.metadata import Metadata

CORNERS = {"front_right": (1, -1), "rear_right": (-1, -1), "rear_left": (-1, 1), "front_left": (1, 1)}  # signs of x, y
SETPOINT = ("x", "y", "z", "vx", "vy", "vz", "ax", "ay", "az", "yaw")  # the order of flight_setpoint
SENSED = ("base_quat", "base_pos", "base_lin_vel", "base_ang_vel")


def corners_of(metadata: Metadata) -> list[str] | None:
    """Each rotor's corner, if there is exactly one in each."""
    places = [(x, y) for x, y, _ in (rotor["pos"] for rotor in metadata.rotors)]
    names = [name for x, y in places for name, (ahead, left) in CORNERS.items() if x * ahead > 0 and y * left > 0]
    return names if len(places) == len(set(names)) == len(CORNERS) else None


def rotor_of_each_motor(metadata: Metadata, motors: Sequence[str] | None) -> list[int]:
    """`motors` names the corner of each of the target's motors. Without it they are in the policy's order."""
    if motors is None:
        return [*range(len(metadata.rotors))]
    if odd := [name for name in motors if name not in CORNERS]:
        raise unknown("motor position", odd[0], CORNERS)
    if sorted(motors) != sorted(CORNERS):
        raise InputError(f"the motors must be each of these once, in the board's order: {', '.join(CORNERS)}")
    if (corners := corners_of(metadata)) is None:
        raise InputError("the policy's multirotor does not have one rotor in each corner. Train one for an X quadrotor")
    return [corners.index(name) for name in motors]


def require_flier(source: CSource) -> None:
    advice = "Give a policy that 'train fly' made, or export this one with --to c"
    fields = [field.name for field in source.policy.metadata.command]
    if [*source.outputs] != ["rotor_thrust"]:
        raise InputError(f"the firmware drives rotors, and the policy gives '{', '.join(source.outputs)}'. {advice}")
    if odd := [*(source.inputs.keys() - {*SENSED, "command"}), *(set(fields) - set(SETPOINT))]:
        raise InputError(f"the policy needs '{min(odd)}', which the firmware cannot supply. {advice}")
    if lacking := {"base_quat", "base_pos", "command", *"xyz"} - {*source.inputs, *fields}:
        raise InputError(f"the policy does not take '{min(lacking)}', so it could not land. {advice}")


def motors_header(source: CSource, motors: Sequence[str] | None) -> str:
    metadata = source.policy.metadata
    rotors = rotor_of_each_motor(metadata, motors)
    corners = corners_of(metadata)
    lines = []
    for motor, index in enumerate(rotors):
        rotor = metadata.rotors[index]
        place = "x {:.3g} m, y {:.3g} m".format(*rotor["pos"]) if corners is None else corners[index].replace("_", " ")
        lines.append(f" *   thrust[{motor}]: {place}, {'clockwise' if rotor['spin'] > 0 else 'anticlockwise'}")
    table = "\n".join(lines)
    return f"""\
{source.banner()}
#ifndef ROBO_RL_MOTORS_H
#define ROBO_RL_MOTORS_H

/* For each motor, its rotor's place in the policy's rotor_thrust. Seen from above:
{table} */
#define ROBO_RL_MOTORS {len(rotors)}
#define ROBO_RL_MOTOR_ROTORS {{{", ".join(map(str, rotors))}}}

/* For each field of the policy's command, its place among the ten numbers of a flight_setpoint. */
#define ROBO_RL_SETPOINT_FIELDS {{{", ".join(str(SETPOINT.index(field.name)) for field in metadata.command)}}}

#endif
"""

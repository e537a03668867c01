"""The settings that `reach`, `lift` and `push` share."""

from dataclasses import dataclass
from typing import Annotated, Literal

from robo_rl.config import ONE, ZERO, Config, Randomization
from robo_rl.settings import Doc, Range


@dataclass(frozen=True)
class TableRandomization(Randomization):
    """`friction` is the object's against the table. Lengths are for the SO-101, and scale with the object's size."""

    backlash: Annotated[Range, Doc("play to either side of each target, rad", 0)] = ZERO
    grip_torque: Annotated[Range, Doc("scale on the gripper's torque limit", 0.01)] = ONE
    finger_friction: Annotated[Range, Doc("coefficient against the object", 0.01)] = ONE
    finger_shift: Annotated[Range, Doc("of each finger along each axis, m", -0.02, 0.02)] = ZERO
    finger_lean: Annotated[Range, Doc("of a fixed finger toward the other, rad; half for one that moves", -1, 1)] = ZERO
    object_size: Annotated[Range, Doc("scale on the object's size", 0.1, 10)] = ONE
    object_sides: Annotated[Range, Doc("scale on each of its sides", 0.1, 10)] = ONE
    object_density: Annotated[Range, Doc("scale on 900 kg/m^3", 0.01)] = ONE
    object_noise: Annotated[Range, Doc("of object_pos along each axis, m")] = ZERO
    object_bias: Annotated[Range, Doc("of object_pos along each axis, m")] = ZERO
    object_offset: Annotated[tuple[float, ...], Doc("a fixed error of object_pos: x, y and z, m", -1, 1)] = (0.0,) * 3
    object_turn_noise: Annotated[Range, Doc("of object_quat about each axis, rad")] = ZERO
    object_turn_bias: Annotated[Range, Doc("of object_quat about each axis, rad")] = ZERO
    object_dropout: Annotated[Range, Doc("share of ticks in which the last reading is repeated", 0, 1)] = ZERO


RANDOMIZED = TableRandomization(
    mass=(0.85, 1.15),
    friction=(0.3, 0.9),
    kp=(0.85, 1.15),
    motor_strength=(0.9, 1.1),
    joint_friction=(0.85, 1.3),
    encoder_offset=(-0.006, 0.006),
    action_delay=(0.0, 0.05),
    sensor_delay=(0.0, 0.04),
    joint_pos_noise=(-0.001, 0.001),
    backlash=(0.0, 0.009),
    grip_torque=(0.25, 1.15),
    finger_friction=(0.7, 1.3),
    finger_shift=(-0.002, 0.002),
    finger_lean=(-0.05, 0.5),
    object_size=(0.85, 1.15),
    object_sides=(0.93, 1.07),
    object_density=(0.3, 2.0),
    object_noise=(-0.002, 0.002),
    object_bias=(-0.003, 0.003),
    object_turn_noise=(-0.04, 0.04),
    object_turn_bias=(-0.04, 0.04),
    object_dropout=(0.0, 0.15),
)


@dataclass(frozen=True)
class ArmConfig(Config):
    randomize: TableRandomization = RANDOMIZED
    drive: Annotated[Literal["servo", "pd"], Doc("servo if the arm closes its own position loop")] = "servo"
    area_x: Annotated[Range | None, Doc("where objects and goals lie, m; null for what the arm reaches", -10, 10)] = (
        None
    )
    area_y: Annotated[Range | None, Doc("likewise", -10, 10)] = None
    object_size: Annotated[float | None, Doc("the box's side, m; null to suit the hand", 0.002, 1)] = None
    tool: Annotated[
        tuple[float, ...] | None, Doc("x, y, z of the point that is steered, in the hand's link; null to work it out")
    ] = None
    tool_speed: Annotated[float, Doc("the most that targets move, m/s; a servo's peak is near twice that", 0.01, 2)] = (
        0.14
    )

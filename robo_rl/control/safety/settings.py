"""The supervisor's settings. Each is also a flag of `robo-rl deploy`."""

from dataclasses import dataclass
from typing import Annotated

from robo_rl.settings import Doc


@dataclass(frozen=True)
class Safety:
    input_timeout: Annotated[float, Doc("age at which a sensor's silence trips, s", 0.005, 5)] = 0.1
    policy_timeout: Annotated[float, Doc("delay at which a missing answer of the policy trips, s", 0.005, 5)] = 0.1
    late_share: Annotated[float, Doc("of ticks that may miss their deadline, over about a second", 0.01, 1)] = 0.5
    command_timeout: Annotated[float, Doc("age at which a velocity command goes to zero, s", 0.02, 10)] = 0.5
    stick_timeout: Annotated[
        float, Doc("without a change, by which a remote's or gamepad's sticks have faded to zero, s", 0.1, 30)
    ] = 3.0
    battery_warning: Annotated[float, Doc("share of charge under which it warns", 0, 1)] = 0.3
    battery_end: Annotated[float, Doc("share of charge under which a run ends in order, and none begins", 0, 1)] = 0.2
    tilt: Annotated[float, Doc("of the base that trips, rad", 0.05, 3.15)] = 1.0
    position_margin: Annotated[
        float, Doc("beyond a joint's limit that trips; at most a quarter of its range", 0, 1)
    ] = 0.15
    overload: Annotated[float, Doc("multiple of a joint's speed or torque limit that trips", 0.1, 3)] = 1.2
    dwell: Annotated[float, Doc("for which tilt, position, speed or torque must stay too high to trip, s", 0, 2)] = 0.06
    torque_share: Annotated[float, Doc("of each torque limit that commands may imply", 0.01, 1)] = 1.0
    stop_distance: Annotated[float, Doc("that a robot with a lidar keeps from what it sees, m", 0, 5)] = 0.015
    reaction_time: Annotated[float, Doc("from a scan to braking, which that guard allows for, s", 0.05, 5)] = 0.3
    braking: Annotated[float, Doc("that the guard counts on, m/s^2", 0.05, 20)] = 1.5
    patience: Annotated[float, Doc("without coming nearer, after which a goal is given up, s", 0.1, 1e6)] = 30.0
    ramp_time: Annotated[
        float, Doc("from the measured pose to the default one; and in which legs give way at an end, s", 0.1, 60)
    ] = 2.0
    blend_time: Annotated[float, Doc("from the held pose to the policy's targets, s", 0.02, 10)] = 0.3

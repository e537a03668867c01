"""What a driver is. All values are in SI units, and arrays over joints are in the order of `Hardware.joints`."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from robo_rl.errors import unknown
from robo_rl.pd_drive import PdDrive
from robo_rl.policy.metadata import Metadata
from robo_rl.policy.skill import Skill
from robo_rl.vision.cameras import Source

Array = NDArray[np.float64]
ARM, RUN, HOLD, STOP, SUPPORTED, RISE = 1, 2, 4, 8, 16, 32  # bits of `Reading.buttons`
PICKS = [64 << place for place in range(8)]  # further ones, which each ask for a skill


def _empty() -> Array:
    return np.zeros(0)


@dataclass(frozen=True)
class Wanted:
    """What is asked of the robot. A driver for one fixed robot can ignore it: `Hardware` is checked against it."""

    joints: Sequence[str]
    drive: str
    inputs: Mapping[str, int]  # the policy file's names, with their sizes
    outputs: Sequence[str]
    sensors: Mapping[str, Any]
    robot_model: str
    rotors: Sequence[Mapping[str, Any]] = ()
    scene: Mapping[str, Any] = field(default_factory=dict)  # the objects that the policy trained among
    skill: Skill | None = None  # of the first policy. A simulator sets its robot down as that one starts


@dataclass(frozen=True)
class Hardware:
    """What a driver says of its robot. A limit that is None or left out is not known, and the file's is used."""

    name: str
    joints: Sequence[str]
    safe: Literal["damp", "hold", "stop"]  # legs go slack against damping; an arm keeps its pose; wheels stop
    drive: str  # pd if it takes the commands' gains; servo if it closes its own position loop
    inputs: Sequence[str]  # the fields of `Reading`, and the keys of its `objects`, that `read` fills
    sources: Sequence[str]  # what readings come from, such as topics: one name for each of `Reading.heard`
    rate_hz: float  # at most this many reads and writes a second
    outputs: Sequence[str] = ("joint_target",)
    intervals: Sequence[float] = ()  # of each source that is slower than `rate_hz`, added to its time-out
    mass: float | None = None
    pos_limits: Sequence[Sequence[float | None]] = ()  # low and high
    vel_limits: Sequence[float | None] = ()
    torque_limits: Sequence[float | None] = ()
    twist_limits: Sequence[float] = (0.0, 0.0)  # m/s and rad/s, for `base_twist`
    gain_limits: Sequence[float] | None = None  # the highest kp and kd that a policy may have
    damping: float = 0.0  # the least kd of a damped joint
    standing_kp: float = 0.0  # the least kp in ramp and hold, as legs would sag at a policy's; kd is then `damping`
    stiffness: float | None = None  # the kp of a servo's own loop
    grippers: Sequence[str] = ()  # joints that keep their last target, and so their grip, when the arm holds
    unheld: bool = False  # of a simulator in which nobody holds a robot that balances, so that arming lets it go
    balances: bool | None = None  # whether it falls without a policy. True overrides the policy file's model
    leads: Sequence[float] = ()  # how far each target may be from its joint, where no torque limit bounds that
    cameras: Mapping[str, str] = field(default_factory=dict)  # the name of each that it has, to its `Feed.path`

    def __post_init__(self) -> None:
        if self.safe not in (states := ("damp", "hold", "stop")):
            raise unknown("safe state", self.safe, states)


@dataclass
class Reading:
    """`read` overwrites in place what is new, and leaves the rest."""

    joint_pos: Array
    joint_vel: Array
    joint_torque: Array
    base_quat: Array  # w, x, y, z; body to world
    base_ang_vel: Array  # in the body frame: x forward, y left, z up
    base_pos: Array  # in the world frame
    base_lin_vel: Array  # in the world frame
    scan: Array
    height_scan: Array
    heard: Array  # `time.monotonic()` of each source's newest good sample; 0 before the first
    sticks: Array  # of the robot's remote: forward, left, anticlockwise; from -1 to 1
    buttons: int = 0  # of the remote: ARM, RUN, HOLD, STOP, SUPPORTED, RISE and PICKS
    fault: str = ""  # what a motor reports, naming the joint
    errors: int = 0  # messages that were lost or damaged, so far
    object_pos: Array = field(default_factory=_empty)  # in the base frame; empty unless it is wanted
    object_quat: Array = field(default_factory=_empty)
    neighbors: Array = field(default_factory=_empty)  # flattened
    battery: float = math.nan  # the charge that is left, from 0 to 1; NaN if it is not known
    heat: Array = field(default_factory=_empty)  # of each motor: 0 until it should be derated, 1 at a fault
    remote_news: int = 0  # counts the remote's signs of life beyond `sticks` and `buttons`
    passive_pos: Array = field(default_factory=_empty)  # of the joints that the policy's `sensors` list
    passive_vel: Array = field(default_factory=_empty)
    # Each wanted NAME_pos and NAME_quat, in the base frame. `object_pos` and `object_quat` are among them.
    objects: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Command:
    """A joint's torque is kp (joint_target - pos) + kd (joint_vel_target - vel) + joint_torque."""

    joint_target: Array
    joint_vel_target: Array
    kp: Array
    kd: Array
    base_twist: Array  # forward m/s, yaw rad/s
    rotor_thrust: Array = field(default_factory=_empty)  # N, in the policy's order; zero unless it runs
    joint_torque: Array = field(default_factory=_empty)  # zero unless `Hardware.outputs` has it, and the policy runs

    def torque(self, joint_pos: Array, joint_vel: Array) -> Array:
        """What it asks of joints in this state."""
        drive = PdDrive.of(self.kp, self.kd, self.joint_target - joint_pos, self.joint_vel_target)
        return drive.torque(joint_vel) + self.joint_torque


@dataclass(frozen=True)
class NoOptions:
    pass


@dataclass
class Driver(ABC):
    """It lives in the watchdog's process. Before arming, only `connect` and `read` are called.

    Raise `InputError`, with the cause and the fix, for whatever the user can put right.
    """

    Options: ClassVar[type] = NoOptions  # a frozen dataclass, whose fields become flags of `deploy`
    real: ClassVar[bool] = True  # whether it may move hardware, and so must be armed explicitly

    options: Any
    wanted: Wanted
    notes: list[str] = field(default_factory=list)  # for the user, shown after `connect`
    wait: Callable[[float], None] = time.sleep  # for `enable`. It goes on reading, and raises after a stop
    supported: bool = True  # whether the operator has hold of a robot that balances. For a simulator's gantry

    @classmethod
    def camera(cls, metadata: Metadata, reading: Callable[[], Reading | None]) -> Source | None:
        """For a robot whose `image` comes from no device. It alone is called in the policy's process."""
        return None

    @abstractmethod
    def connect(self) -> Hardware:
        """Opens the link. It must move nothing."""

    @abstractmethod
    def read(self, reading: Reading) -> None:
        """Must return well within a period, with or without news."""

    def enable(self) -> None:  # noqa: B027
        """Takes the motors over, where they are. It may take seconds, which it should spend in `wait`."""

    @abstractmethod
    def write(self, command: Command) -> None:
        """Must not block."""

    def silence(self, source: str) -> str:
        """Why nothing may have come from `source`, and the fix."""
        return "Check that the robot is on and connected, and that the driver's read() sets 'heard'"

    def close(self) -> None:  # noqa: B027
        """Closes the link, however far `connect` got, and leaves the last command in force."""

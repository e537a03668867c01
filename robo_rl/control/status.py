"""How a deployment stands, as its operator is told."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Status:
    mode: str  # passive, ramp, hold, run or safe
    cause: str  # why it is safe
    tripped: bool  # whether that was a trip, rather than an orderly end
    ticks: int
    missed: int  # ticks that were skipped, or whose answer came late
    gaps: int  # silences of over half the input time-out
    errors: int  # messages that the driver lost or found damaged
    latency: float  # s from waking to the command going out, in a recent tick
    balancing: bool = False  # whether only the policy keeps the robot up, in hold too
    ending: str = ""  # the cause of an orderly end that is under way
    warning: str = ""  # of a low battery or a hot motor
    battery: float | None = None  # the charge that is left, from 0 to 1
    skill: str = ""  # the name of the policy or clip that is in charge
    done: bool = False  # whether that is a clip or a rise, and has come to its end
    switching: str = ""  # the one that waits to take over
    refusal: str = ""  # why the last one that waited did not
    fallen: bool = False  # whether it is safe by a fall, and a switch to the rise would get it up
    falls: int = 0

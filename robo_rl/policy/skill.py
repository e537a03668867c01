"""When a legged robot's policy may take over, and what it does from there."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Skill:
    """The metadata's `skill`. A file without one starts from standing still in `default_pos`, and never ends."""

    start_pos: list[float] | None  # of the driven joints, in the pose that it was trained to start in; None for any
    start_up: list[float] | None  # the world's z axis in the base's frame, likewise
    start_moves: bool = False  # its motion is already under way at its first tick
    most_tilt: float | None = None  # rad from upright that its motion takes the base; None for any
    seconds: list[float] = field(default_factory=list)  # until it is done, for each value of the command `clip`
    ends_standing: bool = True  # still, in `default_pos`

"""What a user can say of a motion's file. The command line lists these on computers that have no simulator too."""

from dataclasses import dataclass
from typing import Annotated, Literal

from robo_rl.settings import Doc

WARM_UP = "warm-up"  # the built-in motion


@dataclass(frozen=True)
class MotionSettings:
    """How to read a motion's file. They are settings of `train track`, and flags of the commands that take a clip."""

    motion_fps: Annotated[float | None, Doc("frames a second in the file; null to work it out", 1, 2000)] = None
    motion_quat: Annotated[
        Literal["wxyz", "xyzw"] | None, Doc("order of the file's quaternions, wxyz or xyzw; null to work it out")
    ] = None
    motion_joints: Annotated[
        str | None, Doc("order of the file's joints: model, physx, sdk, or names with commas; null to work it out")
    ] = None
    motion_up: Annotated[
        Literal["x", "y", "z"] | None, Doc("the axis of a BVH file that points up; null to work it out")
    ] = None
    motion_robot: Annotated[str | None, Doc("the robot that the file is for, if another: it is retargeted")] = None
    motion_start: Annotated[float, Doc("s of the file at which the clip starts", 0)] = 0.0
    motion_end: Annotated[float | None, Doc("s of the file at which it ends; null for the file's end", 0)] = None
    motion_speed: Annotated[float, Doc("how fast it is played: 0.5 takes twice as long", 0.1, 4)] = 1.0

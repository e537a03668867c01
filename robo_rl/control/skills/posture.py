"""How the robot stands or lies, against what an act expects."""

import math

import numpy as np

from robo_rl.control.fit import places
from robo_rl.control.skills.acts import UPRIGHT, Act
from robo_rl.drivers.driver import Array, Hardware, Reading
from robo_rl.quaternions import inverse, rotated, tilt

STILL_JOINT, STILL_BASE = 1.0, 0.3  # rad/s. A damped robot creeps for long, at a third of these
STILL_TIME = 0.4  # s
OFF_CLIP = 0.7  # rad from a clip's attitude, within which the base may pass the usual limit of tilt
CLIP_SLACK = 0.2  # s by which the robot may be ahead of its clip, or behind
RESTLESS = "the robot does not keep still"


class Posture:
    """Each judgement is a text that says what is wrong, or is empty."""

    def __init__(self, act: Act, reading: Reading, hardware: Hardware) -> None:
        self.act = act
        self.reading = reading
        self.joints = hardware.joints
        self.start_pos = np.array(act.start_pos)[places(hardware.joints, act.spec.joints)]  # in the robot's order
        self._posed = np.array([name not in act.spec.speed_joints for name in hardware.joints])
        self._ups = np.array(act.ups)

    def off_start(self) -> str:
        """For a rise, which starts anywhere, it is how far the robot is from standing."""
        most_error, most_lean = self.act.start_errors
        if not (lean := self._angle_to(np.array([self.act.start_up]))) < most_lean:
            return f"the base leans {lean:.2f} rad from where it should, over {most_lean:g}"
        errors = np.abs(self.reading.joint_pos - self.start_pos) * self._posed
        if not errors.max() < most_error:
            joint = self.joints[int(errors.argmax())]
            return f"'{joint}' is {errors.max():.2f} rad from where it should be, over {most_error:g}"
        return ""

    def fall(self, limit: float, tick: int | None) -> str:
        """`tick` is how far the act has got, or None once it has ended standing."""
        skill = self.act.skill
        lean = float(tilt(self.reading.base_quat))
        if tick is None or not skill:
            return f"the base's tilt is {lean:.2f} rad, over {limit:g}" if lean > limit else ""
        if len(self._ups):
            slack = round(CLIP_SLACK * self.act.spec.control_hz)
            tick = min(tick, len(self._ups) - 1)
            off = self._angle_to(self._ups[max(tick - slack, 0) : tick + slack + 1])
        else:
            off = 0.0 if skill.most_tilt is None else lean - skill.most_tilt
        if off > limit or (lean > limit and off > OFF_CLIP):
            return f"the base's tilt is {lean:.2f} rad, and {off:.2f} from that of '{self.act.name}'"
        return ""

    def _angle_to(self, ups: Array) -> float:
        """To the nearest of these directions of the world's z axis in the base's frame."""
        quat = self.reading.base_quat
        up = rotated(inverse(quat / max(math.hypot(*quat.tolist()), 1e-9)), np.array(UPRIGHT))
        return float(np.arccos((ups @ up).max().clip(-1, 1)))


class Stillness:
    """`unrest` is empty once the robot has kept still for a moment."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.restart()

    def restart(self) -> None:
        self._since = math.inf
        self.unrest = RESTLESS

    def watch(self, now: float) -> None:
        reading = self.reading
        is_calm = np.abs(reading.joint_vel).max() < STILL_JOINT and np.abs(reading.base_ang_vel).max() < STILL_BASE
        self._since = min(self._since, now) if is_calm else math.inf
        self.unrest = "" if now - self._since >= STILL_TIME else RESTLESS

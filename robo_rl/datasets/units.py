"""Another program's joint values: converted to radians where a calibration allows it, and otherwise left alone."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robo_rl.datasets.layout import RADIANS, UNKNOWN
from robo_rl.errors import InputError

# The largest reading in each of the units that a user may state. LeRobot has a gripper in 0 to 100 in both of its own.
LARGEST = {RADIANS: 2 * math.tau, "degrees": 360, "normalised": 100.5}
GRIPPERS = ("gripper", "left_gripper", "right_gripper")
EARLY_ARM = "main_"
RADIANS_PER_DEGREE = math.tau / 360 * 4095 / 4096  # LeRobot counts 4095 of a servo's 4096 ticks to the turn
Ranges = Mapping[str, tuple[float, float]]  # rad at each joint's calibrated ends


class Conversion:
    def __init__(self, joints: Sequence[str], source_names: Sequence[str], stated: str | None, ranges: Ranges | None):
        self.joints = joints
        self.stated = stated
        self._largest = 0.0  # of all readings so far
        # Its zeros are poses that were held by eye, and no file records them.
        is_early = any(name.startswith(EARLY_ARM) for name in source_names)
        if stated == RADIANS or not ranges:
            self.units = "early_degrees" if is_early and stated == "degrees" else stated or UNKNOWN
            self.scale, self.offset = np.ones(len(joints)), np.zeros(len(joints))
        elif is_early:
            raise InputError(
                f"joints named '{EARLY_ARM}...' are from LeRobot's early calibration, whose zeros are not known. "
                "Leave out --calibration, to keep the recording's own numbers"
            )
        else:
            self.units = RADIANS
            self.scale, self.offset = np.array([self._of(joint, ranges) for joint in joints]).T

    def __call__(self, values: NDArray[Any]) -> NDArray[Any]:
        return values * self.scale + self.offset

    def require_plausible(self, readings: NDArray[Any]) -> None:
        for joint, value in zip(self.joints, np.abs(readings).max(0), strict=True):
            if self.stated and value > LARGEST[self.stated]:
                raise InputError(f"'{joint}' reaches {value:.4g}, so it is not in {self.stated}. Check --units")
            self._largest = max(self._largest, value)

    def require_large_enough(self) -> None:
        """After the last episode."""
        if self.stated not in (None, RADIANS) and self._largest < math.tau:
            raise InputError(f"no joint passes {self._largest:.3g}, so they are not in {self.stated}. Check --units")

    def _of(self, joint: str, ranges: Ranges) -> tuple[float, float]:
        """The scale and offset to rad."""
        if joint not in ranges:
            raise InputError(
                f"the calibration has no joint '{joint}'. Give two arms --left-calibration and --right-calibration, "
                "rename the joints with --joints, or leave the calibration out"
            )
        low, high = ranges[joint]
        if joint in GRIPPERS:
            return (high - low) / 100, low
        return RADIANS_PER_DEGREE if self.stated == "degrees" else (high - low) / 200, 0

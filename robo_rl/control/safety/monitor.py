"""Looks for a reason to trip in what was measured."""

import math
from collections.abc import Callable

import numpy as np

from robo_rl.control.fit import Limits
from robo_rl.control.frame import GAPS, Frame
from robo_rl.control.safety.settings import Safety
from robo_rl.drivers.driver import Hardware

HUGE = 1e9  # beyond it a reading counts as not finite
MEASURES = (("position", "joint_pos"), ("speed", "joint_vel"), ("torque", "joint_torque"))


class Monitor:
    def __init__(
        self, frame: Frame, hardware: Hardware, limits: Limits, safety: Safety, fall: Callable[[], str]
    ) -> None:
        """`fall` says what is wrong with the base's attitude, if anything."""
        self.fall = fall
        self.is_fall = False  # whether the last fault was that
        self.frame = frame
        self.hardware = hardware
        self.limits = limits
        self.safety = safety
        margin = np.minimum(safety.position_margin, (limits.high - limits.low) / 4)
        loads = np.r_[limits.speed, limits.torque] * safety.overload
        others = np.full(len(frame.sensors) - 3 * len(hardware.joints), HUGE)
        self.low = np.r_[limits.low - margin, -loads, -others].clip(-HUGE, HUGE)
        self.high = np.r_[limits.high + margin, loads, others].clip(-HUGE, HUGE)
        self.timeouts = [safety.input_timeout + extra for extra in hardware.intervals or [0.0] * len(hardware.sources)]
        self.finite = False  # of the last reading
        self._nearest = np.zeros_like(self.low)
        self._outside = np.zeros(len(self.low), bool)
        self.joints_outside = self._outside[: len(hardware.joints)]  # whose position is out of range, or NaN
        self._since: dict[int, float] = {}  # since when each value is out of bounds; -1 is the tilt
        self._in_gap = False
        self._quats = {"the IMU's quaternion": frame.reading.base_quat}
        self._quats |= {name: values for name, values in frame.reading.objects.items() if name.endswith("_quat")}

    def fault(self, now: float, dwell: float) -> str | None:
        reading = self.frame.reading
        sensors = self.frame.sensors
        self.is_fall = False
        np.minimum(np.maximum(sensors, self.low, out=self._nearest), self.high, out=self._nearest)
        outside = np.not_equal(self._nearest, sensors, out=self._outside).nonzero()[0].tolist()  # NaN is among them
        self.finite = not outside or bool((np.abs(sensors) < HUGE).all())
        if cause := self._stale(now) or reading.fault:
            return cause
        if not self.finite:
            return f"the reading of {self._label(int(np.argmin(np.abs(sensors) < HUGE)))} is not finite"
        for name, quat in self._quats.items():
            if not 0.9 < (length := math.hypot(*quat.tolist())) < 1.1:
                return f"{name} has length {length:.2g}, so it is no orientation"
        if fall := self.fall():
            outside.append(-1)
        if outside or self._since:
            self._since = {index: self._since.get(index, now) for index in outside}
        if not (lasting := [index for index in outside if now - self._since[index] >= dwell]):
            return None
        self.is_fall = lasting == [-1]
        return fall if -1 in lasting else self._excess(lasting[0])

    def _stale(self, now: float) -> str | None:
        in_gap = False
        times = self.frame.reading.heard.tolist()
        for source, heard, timeout in zip(self.hardware.sources, times, self.timeouts, strict=True):
            if not now - heard <= timeout:
                return f"stale input: {source} was last heard {1e3 * (now - heard):.0f} ms ago"
            in_gap |= now - heard > timeout - self.safety.input_timeout / 2
        if in_gap and not self._in_gap:
            self.frame.head[GAPS] += 1
        self._in_gap = in_gap
        return None

    def _label(self, index: int) -> str:
        joints = self.hardware.joints
        if index < 3 * len(joints):
            return f"{MEASURES[index // len(joints)][1]} of '{joints[index % len(joints)]}'"
        place = index + self.frame.spans["joint_pos"].start
        return next(name for name, span in self.frame.spans.items() if span.start <= place < span.stop)

    def _excess(self, index: int) -> str:
        kind, joint = divmod(index, len(self.hardware.joints))
        limits = self.limits
        value = self.frame.sensors[index]
        bound = (np.clip(value, limits.low[joint], limits.high[joint]), limits.speed[joint], limits.torque[joint])[kind]
        return f"the {MEASURES[kind][0]} of '{self.hardware.joints[joint]}' is {value:.3g}, and its limit {bound:.3g}"

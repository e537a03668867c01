"""Watches what runs out slowly: the battery, and the motors' margin of heat. Each warns first, then ends the run."""

import math

from robo_rl.control.safety.settings import Safety
from robo_rl.drivers.driver import Hardware, Reading

LASTS = 1.0  # s for which a reserve must stay spent, as a battery's reading dips under load
SPENT_HEAT = 0.8  # of the way from derating to the driver's trip
LEAST_SHARE = 0.5  # of its torque and of the commanded speed, that is left to a motor at that trip


def derated(heat: float) -> float:
    return 1 - (1 - LEAST_SHARE) * min(heat, 1.0) if heat > 0 else 1.0


class Reserves:
    def __init__(self, hardware: Hardware, safety: Safety) -> None:
        self.hardware = hardware
        self.safety = safety
        self.warning = ""
        self.lack = ""  # why no run may begin
        self._since = math.inf

    def is_spent(self, reading: Reading, now: float) -> bool:
        """Call it at every tick. It renews `warning` and `lack`."""
        safety = self.safety
        heat = reading.heat.max(initial=0)
        warnings = []
        lacks = []
        if reading.battery < max(safety.battery_warning, safety.battery_end):
            warnings.append(f"the battery is low, and a run ends under {safety.battery_end:.0%}")
        if reading.battery < safety.battery_end:
            lacks.append(f"the battery is down to {reading.battery:.0%}")
        if heat > 0:
            joint = self.hardware.joints[int(reading.heat.argmax())]
            warnings.append(f"the motor of '{joint}' is hot, so the robot is slowed")
            lacks += [f"the motor of '{joint}' is close to overheating"] * bool(heat >= SPENT_HEAT)
        self.warning = "; ".join(warnings)
        self.lack = "; ".join(lacks)
        self._since = min(self._since, now) if lacks else math.inf
        return now - self._since >= LASTS

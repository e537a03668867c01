"""The SO-101 arm, over its servos' serial bus."""

import time
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from robo_rl.drivers import feetech_bus as feetech
from robo_rl.drivers import so101
from robo_rl.drivers.driver import Command, Driver, Hardware, Reading
from robo_rl.drivers.feetech_bus import Bus
from robo_rl.errors import InputError
from robo_rl.settings import Doc

SETTINGS = {feetech.REPLY_DELAY: 0, feetech.MODE: 0, feetech.TOP_ACCELERATION: 254}
SETTINGS |= {feetech.P_GAIN: 16, feetech.I_GAIN: 0, feetech.D_GAIN: 32}
GRIPPER_SETTINGS = {feetech.MAX_TORQUE: 500, feetech.PROTECTION_CURRENT: 250, feetech.OVERLOAD_TORQUE: 25}
MULTI_TURN = 0x10  # a bit of PHASE


@dataclass(frozen=True)
class FeetechOptions:
    port: Annotated[str | None, Doc("the arm's serial port, such as /dev/ttyACM0")] = None
    calibration: Annotated[str | None, Doc("a file from 'robo-rl calibrate' or LeRobot, or the arm's id there")] = None
    baud: Annotated[int, Doc("of the bus", *feetech.BAUDS)] = 1_000_000
    reply_timeout: Annotated[float, Doc("after which a servo is asked again, twice at most, s", 0.001, 0.1)] = 0.005


def require_sts3215(bus: Bus) -> None:
    for servo, label in bus.labels.items():
        if (product := bus.read(servo, feetech.PRODUCT)) != feetech.STS3215:
            raise InputError(f"{label} is product {product}, not an STS3215. Check that this is an SO-101's port")
    if len({bus.read(servo, feetech.FIRMWARE) for servo in bus.labels}) > 1:
        raise InputError("the servos run different firmware. Update them all to one version, with Feetech's tool")


class FeetechDriver(Driver):
    Options = FeetechOptions
    bus: Bus

    def connect(self) -> Hardware:
        options = self.options
        if not options.port or not options.calibration:
            raise InputError("the feetech driver needs --port and --calibration. 'robo-rl calibrate' makes that file")
        calibration = so101.read_calibration(so101.find_calibration(options.calibration))
        self.servos = [*calibration.values()]
        self.ids = [servo.id for servo in calibration.values()]
        self.bus = bus = Bus(options.port, options.baud, dict(zip(self.ids, calibration, strict=True)))
        require_sts3215(bus)
        for servo in self.servos:
            if any(bus.read(servo.id, register) != value for register, value in servo.registers.items()):
                raise InputError(
                    f"{bus.labels[servo.id]} holds another calibration than {options.calibration}. "
                    "Give this arm's file, or run 'robo-rl calibrate'"
                )
        self.zeros = np.array([so101.zero_tick(joint, servo) for joint, servo in calibration.items()])
        self.lowest, self.highest = np.array([[servo.range_min, servo.range_max] for servo in self.servos]).T
        self.gripper = calibration[so101.GRIPPER].id
        self._last = [0] * len(self.ids)
        return so101.hardware([*bus.labels.values()])

    def read(self, reading: Reading) -> None:
        replies = self.bus.sync_read(self.ids, feetech.POSITION, self.options.reply_timeout)
        now = time.monotonic()
        reading.fault = ""
        reading.errors = self.bus.errors
        for index, servo in enumerate(self.ids):
            error, tick = replies.get(servo, (0, None))
            if tick is None or not -feetech.TICKS < tick < 2 * feetech.TICKS:
                continue
            if heard := reading.heard[index]:  # the velocity register's unit is in doubt, so it is not used
                turned = so101.unwrapped(tick - self._last[index]) * so101.RADIANS_PER_TICK
                reading.joint_vel[index] = turned / max(now - heard, 0.01)
            reading.joint_pos[index] = (tick % feetech.TICKS - self.zeros[index]) * so101.RADIANS_PER_TICK
            self._last[index] = tick
            reading.heard[index] = now
            if causes := feetech.complaint(error, servo == self.gripper):
                reading.fault = f"motor fault: {self.bus.labels[servo]} reports {causes}"

    def enable(self) -> None:
        bus = self.bus
        for servo in self.ids:  # each in turn, as storing lets go of a joint that an earlier run left holding
            settings = SETTINGS | {feetech.PHASE: bus.read(servo, feetech.PHASE) & ~MULTI_TURN}
            bus.store(servo, settings | (GRIPPER_SETTINGS if servo == self.gripper else {}))
            bus.write(servo, feetech.ACCELERATION, 254)
            if not bus.read(servo, feetech.TORQUE_ON):  # or it would leap to the goal of some earlier run
                bus.write(servo, feetech.GOAL, bus.read(servo, feetech.POSITION))
                bus.write(servo, feetech.TORQUE_ON, 1)

    def write(self, command: Command) -> None:
        ticks = (command.joint_target / so101.RADIANS_PER_TICK + self.zeros).round().clip(self.lowest, self.highest)
        self.bus.sync_write(feetech.GOAL, dict(zip(self.ids, ticks.astype(int).tolist(), strict=True)))

    def silence(self, source: str) -> str:
        return "It did answer when given longer, so the adapter may be slow. Raise --reply-timeout"

    def close(self) -> None:
        """The torque stays on: without it the arm would fall, and drop what it holds."""
        if hasattr(self, "bus"):
            self.bus.close()

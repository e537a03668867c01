"""An SO-101's six servos, behind a pseudo-terminal. A packet with a wrong checksum is ignored, as on the bus."""

import os
import select
import time
import tty
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from robo_rl.drivers import feetech_bus as feetech
from robo_rl.drivers import so101
from robo_rl.drivers.feetech_bus import BROADCAST, TICKS, Parser, Register, packet
from robo_rl.emulators.emulator import Emulator, LineOptions
from robo_rl.emulators.plant import Plant
from robo_rl.errors import InputError
from robo_rl.files import claim_output, write_atomically
from robo_rl.robots.load import load_robot
from robo_rl.scenes.scene import Scene
from robo_rl.settings import Doc

RAW_ZEROS = (1338, 3900, 2700, 150, 2047, 3500)  # how the horns are mounted; some travels cross the encoder's seam
READ_ONLY = {*range(5), *range(56, 71)}
EEPROM_END = 40
OVERHEATING = 0x04
PAUSE = 0.01  # s of quiet, after which a servo drops half a packet


@dataclass(frozen=True)
class FeetechEmulation(LineOptions):
    robot: Annotated[str, Doc("a robot file with an SO-101's joints, such as one from 'robo-rl identify'")] = "so101"
    port: Annotated[str | None, Doc("a link to make to the pseudo-terminal")] = None
    calibration: Annotated[str | None, Doc("a file to write the servos' calibration to")] = None


class Servo:
    def __init__(self, calibration: so101.Servo) -> None:
        self.memory = bytearray(256)
        self.plugged = True
        shipped = {feetech.FIRMWARE: 0x0A03, feetech.PRODUCT: feetech.STS3215, Register(5): calibration.id}
        shipped |= {feetech.REPLY_DELAY: 250, feetech.MAX_TORQUE: 1000, feetech.PHASE: 0x1C, feetech.LOCK: 1}
        for register, value in (shipped | {feetech.P_GAIN: 32, feetech.D_GAIN: 32} | calibration.registers).items():
            self[register] = value

    def __getitem__(self, register: Register) -> int:
        return register.decode(self.memory[register.address : register.address + register.size])

    def __setitem__(self, register: Register, value: int) -> None:
        self.memory[register.address : register.address + register.size] = register.encode(value)

    def store(self, start: int, data: bytes) -> None:
        for address, byte in enumerate(data[: 256 - start], start):
            if address not in READ_ONLY and not (address < EEPROM_END and self[feetech.LOCK]):
                self.memory[address] = byte


def _true_calibration() -> so101.Calibration:
    calibration = {}
    for servo, (zero, (joint, limits)) in enumerate(zip(RAW_ZEROS, so101.RANGES.items(), strict=True), 1):
        sweep = zero + np.linspace(*limits, 9) / so101.RADIANS_PER_TICK
        calibration[joint] = so101.from_sweep(servo, sweep.round().astype(int).tolist())
        if joint == so101.ENDLESS:
            calibration[joint] = so101.Servo(servo, 0, zero - so101.MIDDLE, 0, TICKS - 1)
    return calibration


class FeetechEmulator(Emulator):
    Options = FeetechEmulation

    def __init__(self, options: FeetechEmulation) -> None:
        robot = load_robot(options.robot)
        if robot.driven_names != [*so101.RANGES] or len(robot.joints) != len(robot.driven):
            raise InputError(f"robot '{robot.name}' is no SO-101. Give one with the joints {', '.join(so101.RANGES)}")
        super().__init__(Plant(Scene(robot)), options)
        calibration = _true_calibration()
        self.servos = {entry.id: Servo(entry) for entry in calibration.values()}
        if options.calibration:
            path = Path(options.calibration)
            text = so101.calibration_text(calibration)
            if path.exists() and path.read_bytes() != text.encode():
                raise InputError(f"{path} exists, and may be a real arm's. Choose another --calibration")
            write_atomically(claim_output(path, overwrite=path.exists()), text)
        self._own_end, self._far_end = os.openpty()
        tty.setraw(self._far_end)
        os.set_blocking(self._own_end, False)
        self.port = os.ttyname(self._far_end)
        self._link = options.port and Path(options.port)
        if self._link:
            # A killed emulator's link leads nowhere, or to the terminal that has just been given its number.
            old = self._link.readlink() if self._link.is_symlink() else Path()
            left_over = old.parent == Path(self.port).parent and (old == Path(self.port) or not old.exists())
            if os.path.lexists(self._link) and not left_over:
                raise InputError(f"{self._link} exists already. Choose another --port")
            self._link.unlink(missing_ok=True)
            claim_output(self._link).symlink_to(self.port)
        self._framer = Parser()
        self._last_byte = 0.0
        self.greeting = f"Emulating an SO-101. Deploy with --driver feetech --port {self._link or self.port}"
        self.greeting += f" --calibration {options.calibration}" if options.calibration else ""
        self._measure()

    def turn(self) -> None:
        if select.select([self._own_end], [], [], 0.002)[0]:
            if time.monotonic() - self._last_byte > PAUSE:
                self._framer.pending.clear()
            self._last_byte = time.monotonic()
            damaged = self._framer.damaged
            for request in self._framer.feed(os.read(self._own_end, 4096)):
                self.inbound.put(packet(*request))
            self.counts["rejected"] += self._framer.damaged - damaged
        for message in self.inbound.arrived():
            requests = [*Parser().feed(message)]
            self.counts["rejected"] += not requests
            for request in requests:
                self._serve(*request)
        if replies := b"".join(self.outbound.arrived()):
            try:
                os.write(self._own_end, replies)
            except BlockingIOError:  # nobody is reading
                return
        self._drive()
        self._measure()

    def _serve(self, target: int, code: int, parameters: bytes) -> None:
        if code in (feetech.SYNC_READ, feetech.SYNC_WRITE) and target == BROADCAST and len(parameters) > 2:
            start, size = parameters[:2]
            rest = parameters[2:]
            if code == feetech.SYNC_READ:
                for servo in rest:
                    self._serve(servo, feetech.READ, parameters[:2])
                return
            self.counts["commands"] += 1
            for at in range(0, len(rest) - size, size + 1):
                if rest[at] in self.servos and self.servos[rest[at]].plugged:
                    self.servos[rest[at]].store(start, rest[at + 1 : at + 1 + size])
        elif target in self.servos and self.servos[target].plugged:
            error = self.servos[target][feetech.STATUS]
            data = b""
            if code == feetech.READ and len(parameters) == 2 and parameters[1] <= feetech.LONGEST - 6:
                data = bytes(self.servos[target].memory[parameters[0] : sum(parameters)])
            elif code == feetech.WRITE and len(parameters) > 1:
                self.servos[target].store(parameters[0], parameters[1:])
            elif code != feetech.PING:
                return
            self.outbound.put(packet(target, error, data))

    def _drive(self) -> None:
        command = self.plant.command
        for index, servo in enumerate(self.servos.values()):
            goal = min(max(servo[feetech.GOAL], servo[feetech.LOWEST]), servo[feetech.HIGHEST])
            lead = (goal - self._tick(index, self.plant.joint_pos[index])) * so101.RADIANS_PER_TICK
            command.joint_target[index] = self.plant.joint_pos[index] + lead
            share = servo[feetech.P_GAIN] / 16 * (servo[feetech.TORQUE_ON] == 1)
            command.kp[index] = self.plant.robot.kp[index] * share
            command.kd[index] = self.plant.robot.kd[index] * share
            self.plant.torque_limits[index] = so101.TORQUE * servo[feetech.MAX_TORQUE] / 1000
        if command.kp.any():  # with no torque at all, a hand holds the arm
            self.plant.catch_up()

    def _tick(self, index: int, radians: float) -> float:
        raw = RAW_ZEROS[index] + radians / so101.RADIANS_PER_TICK
        return (raw - self.servos[index + 1][feetech.OFFSET]) % TICKS

    def _measure(self) -> None:
        sensed = {name: np.nan_to_num(values, posinf=0, neginf=0).tolist() for name, values in self.sensed().items()}
        for index, servo in enumerate(self.servos.values()):
            servo[feetech.POSITION] = round(self._tick(index, sensed["joint_pos"][index])) % TICKS
            servo[feetech.STATUS] = OVERHEATING * (self.joints[index] in self.faulty)
            speed = sensed["joint_vel"][index] / so101.RADIANS_PER_TICK
            servo[feetech.VELOCITY] = round(min(max(speed, -32767), 32767))

    def status(self) -> dict[str, Any]:
        return super().status() | {"torque_on": [servo[feetech.TORQUE_ON] for servo in self.servos.values()]}

    def close(self) -> None:
        os.close(self._own_end)
        os.close(self._far_end)
        if self._link:
            self._link.unlink(missing_ok=True)

    def order_unplug(self, joint: str) -> None:
        """take its servo off the bus"""
        self.servos[self.joint_index(joint) + 1].plugged = False

    def order_mend(self) -> None:
        """end every staged fault"""
        super().order_mend()
        for servo in self.servos.values():
            servo.plugged = True

    def order_move(self, joint: str, radians: str) -> None:
        """by hand, up to its stop"""
        index = self.joint_index(joint)
        self.plant.positions[index] = np.clip(np.nan_to_num(float(radians)), *so101.RANGES[joint])

"""Feetech's serial protocol, as the STS3215 servo speaks it."""

import os
import select
import termios
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import serial

from robo_rl.errors import InputError

PING = 0x01
READ = 0x02
WRITE = 0x03
SYNC_READ = 0x82
SYNC_WRITE = 0x83
BROADCAST = 0xFE
HEADER = b"\xff\xff"
LONGEST = 250
BAUDS = (1200, 4_000_000)  # lowest and highest
TICKS = 4096  # to a turn
STS3215 = 777  # the servo's product number
ERRORS = {0x01: "its voltage", 0x02: "its angle sensor", 0x04: "overheating", 0x08: "overcurrent", 0x20: "overload"}
OVERLOAD = 0x20
TRIES = 3
PATIENT_TIMEOUT = 0.05


class Register(NamedTuple):
    address: int
    size: int = 1
    sign_bit: int | None = None  # signed values are a sign and a magnitude

    def encode(self, value: int) -> bytes:
        sign = 1 << self.sign_bit if self.sign_bit and value < 0 else 0
        return (abs(value) | sign).to_bytes(self.size, "little")

    def decode(self, data: bytes | bytearray) -> int:
        value = int.from_bytes(data, "little")
        return -(value ^ 1 << self.sign_bit) if self.sign_bit and value >> self.sign_bit & 1 else value


FIRMWARE = Register(0, 2)
PRODUCT = Register(3, 2)
REPLY_DELAY = Register(7)
PHASE = Register(18)
MODE = Register(33)
LOWEST = Register(9, 2)
HIGHEST = Register(11, 2)
OFFSET = Register(31, 2, 11)
P_GAIN, D_GAIN, I_GAIN = Register(21), Register(22), Register(23)
MAX_TORQUE = Register(16, 2)
PROTECTION_CURRENT = Register(28, 2)
OVERLOAD_TORQUE = Register(36)
TORQUE_ON = Register(40)
ACCELERATION = Register(41)
LOCK = Register(55)
TOP_ACCELERATION = Register(85)
GOAL = Register(42, 2, 15)
POSITION = Register(56, 2, 15)
VELOCITY = Register(58, 2, 15)
STATUS = Register(65)  # the error bits again


def packet(servo: int, code: int, parameters: bytes = b"") -> bytes:
    """`code` is the instruction in a request, and the error bits in a reply."""
    body = bytes([servo, len(parameters) + 2, code]) + parameters
    return HEADER + body + bytes([~sum(body) & 0xFF])


def complaint(error: int, is_gripper: bool) -> str:
    """What a servo's error bits say, if anything. A firm grip counts as an overload, and is no fault."""
    error &= ~(OVERLOAD * is_gripper)
    return ", ".join(text for bit, text in ERRORS.items() if error & bit) or f"error {error:#x}" * bool(error)


class Parser:
    """Finds packets in a stream. The header can also occur in data, so it moves on by one byte after a bad one."""

    def __init__(self, longest: int = LONGEST) -> None:
        self.pending = bytearray()
        self.longest = longest
        self.damaged = 0

    def feed(self, data: bytes) -> Iterator[tuple[int, int, bytes]]:
        """The servo, code and parameters of each whole packet."""
        pending = self.pending
        pending += data
        while (start := pending.find(HEADER)) >= 0:
            del pending[:start]
            if len(pending) < 4:
                return
            end = pending[3] + 4
            if pending[2] != 0xFF and 6 <= end <= self.longest:
                if len(pending) < end:
                    return
                if sum(pending[2:end]) & 0xFF == 0xFF:
                    found = pending[2], pending[4], bytes(pending[5 : end - 1])
                    del pending[:end]
                    yield found
                    continue
                self.damaged += 1
            del pending[0]
        del pending[:-1]


class Bus:
    def __init__(self, port: str, baud: int, names: Mapping[int, str]) -> None:
        """`names` are the joints' by servo id, for messages."""
        self.labels = {servo: f"servo {servo} ({name})" for servo, name in names.items()}
        self.port = port
        self.errors = 0
        try:
            self.line = serial.Serial(port, baud, timeout=0, exclusive=True)
        except (OSError, ValueError, OverflowError, termios.error) as error:
            number = getattr(error, "errno", None)
            cause = "another program has it" if "lock" in str(error) else os.strerror(number) if number else error
            raise InputError(
                f"cannot open the port {port}: {cause}. Name the arm's with --port (see /dev/serial/by-id), "
                "and be in the group 'dialout'"
            ) from None

    def send(self, servo: int, code: int, parameters: bytes) -> None:
        try:
            self.line.reset_input_buffer()  # a late reply must not pass for the next one
            os.write(self.line.fileno(), packet(servo, code, parameters))
        except (OSError, termios.error):
            raise self._gone() from None

    def _gone(self) -> InputError:
        return InputError(f"the port {self.port} has stopped working. Check the arm's USB cable")

    def _replies(self, servos: Sequence[int], size: int, timeout: float) -> dict[int, tuple[int, bytes]]:
        parser = Parser(size + 6)
        end = time.monotonic() + timeout
        replies: dict[int, tuple[int, bytes]] = {}
        while len(replies) < len(servos) and select.select([self.line], [], [], max(end - time.monotonic(), 0))[0]:
            if not (data := os.read(self.line.fileno(), 1024)):
                raise self._gone()
            for servo, error, content in parser.feed(data):
                if servo in servos and len(content) == size and error < 0x80:
                    replies[servo] = error, content
            if time.monotonic() > end:
                break
        self.errors += len(servos) - len(replies)
        return replies

    def sync_read(self, servos: Sequence[int], register: Register, timeout: float) -> dict[int, tuple[int, int]]:
        """The error bits and the value of each servo that answers. Those that don't are asked again."""
        found: dict[int, tuple[int, int]] = {}
        for _ in range(TRIES):
            if missing := [servo for servo in servos if servo not in found]:
                self.send(BROADCAST, SYNC_READ, bytes([register.address, register.size, *missing]))
                replies = self._replies(missing, register.size, timeout)
                found |= {servo: (error, register.decode(data)) for servo, (error, data) in replies.items()}
        return found

    def sync_write(self, register: Register, values: Mapping[int, int]) -> None:
        entries = b"".join(bytes([servo]) + register.encode(value) for servo, value in values.items())
        self.send(BROADCAST, SYNC_WRITE, bytes([register.address, register.size]) + entries)

    def read(self, servo: int, register: Register) -> int:
        return register.decode(self._exchange(servo, READ, bytes([register.address, register.size]), register.size))

    def write(self, servo: int, register: Register, value: int) -> None:
        self._exchange(servo, WRITE, bytes([register.address]) + register.encode(value), 0)

    def _exchange(self, servo: int, code: int, parameters: bytes, size: int) -> bytes:
        for unanswered in range(2 * TRIES):
            self.send(servo, code, parameters)
            if replies := self._replies([servo], size, PATIENT_TIMEOUT):
                time.sleep(unanswered * PATIENT_TIMEOUT)  # if it was only late, more replies are on their way
                return replies[servo][1]
        raise InputError(
            f"{self.labels[servo]} does not answer on {self.port}. Check the port, the arm's power and that cable"
        )

    def store(self, servo: int, values: Mapping[Register, int]) -> None:
        """Into EEPROM, which needs the torque off and wears out. So what is right already is left alone."""
        if wrong := {register: value for register, value in values.items() if self.read(servo, register) != value}:
            for register, value in ({TORQUE_ON: 0, LOCK: 0} | wrong).items():
                self.write(servo, register, value)
            self.write(servo, LOCK, 1)

    def close(self) -> None:
        self.line.close()

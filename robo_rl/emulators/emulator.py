"""What the emulators share: a plant, a line that can be made bad, and orders that stage faults."""

import inspect
import random
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from robo_rl.drivers.driver import Array
from robo_rl.emulators.plant import Plant
from robo_rl.errors import InputError, unknown
from robo_rl.quaternions import inverse, rotated, tilt
from robo_rl.settings import Doc


@dataclass(frozen=True)
class LineOptions:
    drop: Annotated[float, Doc("share of messages that are lost, each way", 0, 1)] = 0.0
    corrupt: Annotated[float, Doc("share that get one bit flipped", 0, 1)] = 0.0
    delay: Annotated[float, Doc("of every message, s", 0, 10)] = 0.0
    seed: Annotated[int, Doc("of those faults", 0)] = 0


class Line:
    """One direction of a link. The first `intact` bytes of a message belong to the transport, and never change."""

    def __init__(self, options: LineOptions, direction: str, intact: int = 0) -> None:
        self.options = options
        self.intact = intact
        self.silent_until = 0.0
        self._random = random.Random(f"{options.seed} {direction}")
        self._under_way: deque[tuple[float, bytes]] = deque()

    def put(self, message: bytes) -> None:
        now = time.monotonic()
        if self._random.random() < self.options.drop or now < self.silent_until:
            return
        damaged = bytearray(message)
        if self._random.random() < self.options.corrupt:
            damaged[self._random.randrange(self.intact, len(message))] ^= 1 << self._random.randrange(8)
        self._under_way.append((now + self.options.delay, bytes(damaged)))

    def arrived(self) -> Iterator[bytes]:
        while self._under_way and self._under_way[0][0] <= time.monotonic():
            yield self._under_way.popleft()[1]


class Emulator(ABC):
    """A method named `order_NAME` is an order that a user can type. Its docstring is the help."""

    Options: type = LineOptions
    greeting = ""  # how to reach it

    def __init__(self, plant: Plant, options: LineOptions, intact: int = 0) -> None:
        self.plant = plant
        self.joints = plant.robot.driven_names
        self.inbound = Line(options, "in", intact)
        self.outbound = Line(options, "out", intact)
        self.counts = {"commands": 0, "rejected": 0}
        self.faulty: set[str] = set()
        self._fakes: dict[tuple[str, int], float] = {}

    @abstractmethod
    def turn(self) -> None:
        """Serves the link and steps the plant, for a few milliseconds."""

    def close(self) -> None:  # noqa: B027
        pass

    def sensed(self) -> dict[str, Array]:
        plant = self.plant
        values = {"joint_pos": plant.joint_pos, "joint_vel": plant.joint_vel, "joint_torque": plant.joint_torque}
        values |= plant.base
        for (name, index), value in self._fakes.items():
            values[name] = values[name].copy()
            values[name][index] = value
        return values

    def status(self) -> dict[str, Any]:
        plant = self.plant
        command = plant.command
        found = {"time": time.monotonic(), "simulated": plant.data.time, **self.counts}
        for name, values in (("joint_pos", plant.joint_pos), ("joint_target", command.joint_target)):
            found[name] = dict(zip(self.joints, values.round(4).tolist(), strict=True))
        found |= {"kp": command.kp.max(), "kd": command.kd.max()}
        if base := plant.base:
            velocity = rotated(inverse(base["base_quat"]), base["base_lin_vel"])
            found |= {name: values.tolist() for name, values in base.items()}
            found |= {"twist": [*velocity[:2], base["base_ang_vel"][2]], "tilt": tilt(base["base_quat"])}
        return found

    @classmethod
    def orders(cls) -> dict[str, str]:
        """Name to its form and what it does."""
        methods = {name[6:]: getattr(cls, name) for name in dir(cls) if name.startswith("order_")}
        return {
            name: " ".join([name, *map(str.upper, [*inspect.signature(method).parameters][1:])]) + f": {method.__doc__}"
            for name, method in methods.items()
        }

    def obey(self, line: str) -> Any:
        name, *words = line.split()
        if name not in self.orders():
            raise unknown("order", name, self.orders())
        try:
            return getattr(self, f"order_{name}")(*words)
        except InputError:
            raise
        except (TypeError, ValueError, IndexError, OverflowError):
            raise InputError(f"'{line.strip()}' does not fit the form {self.orders()[name]}") from None

    def joint_index(self, joint: str) -> int:
        if joint not in self.joints:
            raise unknown("joint", joint, self.joints)
        return self.joints.index(joint)

    def order_status(self) -> dict[str, Any]:
        """print the robot's true state and the counts, as a line of JSON"""
        return self.status()

    def order_silence(self, seconds: str) -> None:
        """send nothing for this long"""
        self.outbound.silent_until = time.monotonic() + float(seconds)

    def order_fault(self, joint: str) -> None:
        """make a motor report that it overheats"""
        self.faulty.add(self.joints[self.joint_index(joint)])

    def order_fake(self, reading: str, joint_or_index: str, value: str) -> None:
        """report a false value, such as 'fake base_quat 0 nan'"""
        if reading not in self.sensed():
            raise unknown("reading", reading, self.sensed())
        index = self.joint_index(joint_or_index) if reading.startswith("joint") else int(joint_or_index)
        self._fakes[reading, range(len(self.sensed()[reading]))[index]] = float(value)

    def order_mend(self) -> None:
        """end every staged fault"""
        self.faulty.clear()
        self._fakes.clear()
        self.outbound.silent_until = 0.0

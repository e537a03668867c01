"""The Unitree Go2 and G1, over Cyclone DDS."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Literal

import numpy as np
from cyclonedds.builtin import BuiltinDataReader, BuiltinTopicDcpsPublication
from cyclonedds.core import DDSException

from robo_rl.drivers import unitree_wire as wire
from robo_rl.drivers.driver import (
    ARM,
    HOLD,
    PICKS,
    RISE,
    RUN,
    STOP,
    SUPPORTED,
    Array,
    Command,
    Driver,
    Hardware,
    Reading,
)
from robo_rl.drivers.unitree_network import CHECK_MODE, LOOPBACK, RELEASE_MODE, STAND_DOWN, Network, Service
from robo_rl.drivers.unitree_robots import CASING, MODELS, UNCOMMANDED, WINDING, g1_in_mode
from robo_rl.errors import InputError
from robo_rl.policy.metadata import JOINT_OUTPUTS
from robo_rl.settings import Doc

STATE = "rt/lowstate"
COMMAND = "rt/lowcmd"
BATTERY = "rt/lf/bmsstate"
CHORDS = [(ARM, ["Start"]), (RUN, ["A"]), (HOLD, ["X"]), (STOP, ["Select"]), (STOP, ["L2", "B"])]
CHORDS += [(SUPPORTED, ["L2", "Y"]), (RISE, ["R1", "Y"])]
CHORDS += zip(PICKS, map(list, product(["R1", "L1"], ["Up", "Right", "Down", "Left"])), strict=True)
MASKS = [(meaning, sum(1 << wire.BUTTONS.index(name) for name in names)) for meaning, names in CHORDS]
LYING_DOWN_TIME = 2.0
RELEASE_TIME = 1.0
RELEASE_TRIES = 5
LISTENING_TIME = 0.25
FIRST_STATE, FIRST_CHARGE = 3.0, 0.5  # s to wait for each
WAKING_TIME = 0.5  # s from our first command, by which every motor must have heard one
FROSTY = 200  # a Go2's temperature is one byte, so that from here up it is below zero


@dataclass(frozen=True)
class UnitreeOptions:
    interface: Annotated[str, Doc("the network interface that is cabled to the robot; lo for the emulator")] = LOOPBACK
    domain: Annotated[int | None, Doc("of DDS; null for 0, or 1 on lo", 0, 232)] = None
    model: Annotated[Literal["go2", "g1"] | None, Doc("the robot; null for the one with the policy's joints")] = None
    release: Annotated[bool, Doc("switch the built-in controller off when arming")] = True
    check_crc: Annotated[bool, Doc("ignore states whose CRC is wrong")] = True


def _happens(condition: Callable[[], bool], seconds: float) -> bool:
    end = time.monotonic() + seconds
    while not (happened := condition()) and time.monotonic() < end:
        time.sleep(0.005)
    return happened


class UnitreeDriver(Driver):
    Options = UnitreeOptions

    def connect(self) -> Hardware:
        shared = {name: len({*model.joints} & {*self.wanted.joints}) for name, model in MODELS.items()}
        self.model = model = MODELS[self.options.model or max(shared, key=shared.__getitem__)]
        self.network = Network(self.options.interface, self.options.domain)
        self.is_g1 = model.family == "unitree_hg"
        self.states = wire.Channel(self.network.participant, STATE, model.family, "LowState").listen()
        self.commands = wire.Channel(self.network.participant, COMMAND, model.family, "LowCmd").announce()
        self.state = wire.Message(model.family, "LowState")
        self.command = wire.Message(model.family, "LowCmd")
        self._lay_out(len(model.motors))
        self._tick = 0
        self._damaged = 0
        self._first_write = math.inf
        self._remote_bytes = b""
        if self.is_g1:
            self.model = model = g1_in_mode(self._meet_g1())
            self.notes.append("the G1 goes limp for a moment as it is armed. Hang it in its gantry first")
        _, low, high, speeds, torques = zip(*model.motors, strict=True)
        return Hardware(
            model.title,
            model.joints,
            "damp",
            "pd",
            inputs=["joint_pos", "joint_vel", "joint_torque", "base_quat", "base_ang_vel", "sticks", "heat"],
            outputs=JOINT_OUTPUTS,
            sources=[STATE],
            rate_hz=500,
            mass=model.mass,
            pos_limits=[*zip(low, high, strict=True)],
            vel_limits=speeds,
            torque_limits=torques,
            gain_limits=model.gain_limits,
            damping=model.damping,
            standing_kp=model.standing_kp,
            balances=model.balances,
        )

    def _meet_g1(self) -> int:
        """Returns its `mode_machine`, on which its motors' limits depend. Its battery has a topic of its own."""
        self.charges = wire.Channel(self.network.participant, BATTERY, self.model.family, "BmsState").listen()
        self._charge = wire.Message(self.model.family, "BmsState")
        if not _happens(self._take_state, FIRST_STATE):
            raise InputError(f"nothing usable came from {STATE}. {self.silence(STATE)}")
        self._machine = int(self.state.fields["mode_machine"])
        if not _happens(lambda: not math.isnan(self._battery()), FIRST_CHARGE):
            self.notes.append(f"nothing has come from {BATTERY}, so the battery is not watched until it does")
        return self._machine

    def _lay_out(self, count: int) -> None:
        """Fills in what never changes, and keeps views of the rest."""
        state = self.state.fields
        command = self.command.fields
        command["motor_cmd"]["mode"] = 1
        if not self.is_g1:
            command["head"] = wire.GO_HEAD
            command["level_flag"] = wire.LOW_LEVEL
            command["motor_cmd"]["q"] = wire.NO_POSITION
            command["motor_cmd"]["dq"] = wire.NO_SPEED
        motors = state["motor_state"][:count]
        imu = state["imu_state"]
        self._sensed = [motors["q"], motors["dq"], motors["tau_est"], imu["quaternion"], imu["gyroscope"]]
        self._sent = [command["motor_cmd"][key][:count] for key in ("q", "dq", "kp", "kd", "tau")]
        self._remote = state["wireless_remote"][: wire.REMOTE.itemsize].view(wire.REMOTE)
        self._heat = motors["temperature"].reshape(count, -1)
        self._warm, self._too_hot = np.array([CASING, WINDING][: self._heat.shape[1]]).T
        self._codes = motors["motorstate"] if self.is_g1 else np.zeros(count, int)

    def read(self, reading: Reading) -> None:
        if self._take_state():
            reading.heard[0] = time.monotonic()
            self._unpack(reading)
        reading.errors = self._damaged

    def _take_state(self) -> bool:
        """Whether a new, sound one has come."""
        for cdr in self.states.take():
            if not self.state.decode(cdr, self.options.check_crc):
                self._damaged += 1
            # A bridge that has lost the motors may go on repeating their last state. Some simulators never count.
            elif (tick := int(self.state.fields["tick"])) != self._tick or tick == 0:
                self._tick = tick
                return True
        return False

    def _unpack(self, reading: Reading) -> None:
        into = (reading.joint_pos, reading.joint_vel, reading.joint_torque, reading.base_quat, reading.base_ang_vel)
        for destination, values in zip(into, self._sensed, strict=True):
            destination[:] = values
        _, keys, right, turn_right, _, _, forward = self._remote.item()
        reading.sticks[:] = forward, -right, -turn_right
        reading.buttons = keys and sum({meaning for meaning, mask in MASKS if keys & mask == mask})
        # The remote sends no counter, so only a change of a key or an axis shows that it is alive.
        before = self._remote_bytes
        self._remote_bytes = self._remote.tobytes()[2:]
        reading.remote_news += before not in (b"", self._remote_bytes)
        degrees = self._heat if self.is_g1 else self._heat * (self._heat < FROSTY)
        ((degrees - self._warm) / (self._too_hot - self._warm)).max(1, out=reading.heat, initial=0)
        reading.battery = self._battery()
        reading.fault = self._fault(reading.heat)

    def _battery(self) -> float:
        if self.is_g1:
            for cdr in self.charges.take():
                self._charge.decode(cdr, check_crc=False)
        pack = self._charge.fields if self.is_g1 else self.state.fields["bms_state"]
        is_blank = not (pack["soc"] or pack["cell_vol"].any())  # as simulators leave it
        return math.nan if is_blank else int(pack["soc"]) / 100

    def _fault(self, heat: Array) -> str:
        is_awake = time.monotonic() - self._first_write > WAKING_TIME
        if self._codes.any() and (faulty := (self._codes if is_awake else self._codes & ~np.uint32(UNCOMMANDED))).any():
            index = int(faulty.nonzero()[0][0])
            meaning = ", so it hears no commands" * bool(faulty[index] & UNCOMMANDED)
            return f"motor fault: '{self.model.joints[index]}' reports the code {self._codes[index]:#x}{meaning}"
        if heat[index := int(heat.argmax())] >= 1:
            return f"motor fault: '{self.model.joints[index]}' is at {self._heat[index].max()} degrees C"
        if self.is_g1 and (machine := int(self.state.fields["mode_machine"])) != self._machine:
            return f"the G1's mode_machine has changed from {self._machine} to {machine}"
        if self.is_g1 and self.state.fields["mode_pr"]:
            return "the G1 reports its ankles and waist as motors A and B, not as pitch and roll (mode_pr is 1)"
        return ""

    def enable(self) -> None:
        if self.options.release:
            self._release_built_in_controller()
        # A reader of our own would also hear our writer, which has sent nothing so far.
        self.commands.listen()
        self.wait(LISTENING_TIME)
        others = self.commands.take()
        self.commands.reader = None
        if others:
            raise InputError(f"cannot arm: another program is publishing on {COMMAND}. End it first")
        if self.is_g1:
            self.command.fields["mode_machine"] = self.state.fields["mode_machine"]

    def _release_built_in_controller(self) -> None:
        switcher = Service(self.network, "motion_switcher")
        for attempt in range(RELEASE_TRIES):
            if not (active := switcher.call(CHECK_MODE, self.wait).get("name")):
                return
            if attempt == 0 and self.model.lies_down:
                Service(self.network, "sport").call(STAND_DOWN, self.wait)
                self.wait(LYING_DOWN_TIME)
            switcher.call(RELEASE_MODE, self.wait)
            self.wait(RELEASE_TIME)
        raise InputError(f"cannot arm: the built-in controller '{active}' stays on. Switch it off with the remote")

    def write(self, command: Command) -> None:
        sent = (command.joint_target, command.joint_vel_target, command.kp, command.kd, command.joint_torque)
        for destination, values in zip(self._sent, sent, strict=True):
            destination[:] = values
        self._first_write = min(self._first_write, time.monotonic())
        try:
            self.commands.send(self.command.encode())
        except DDSException as error:
            raise OSError(f"{COMMAND} could not be written ({error})") from None

    def silence(self, source: str) -> str:
        if self._damaged:
            return (
                f"All {self._damaged} of its messages were damaged. If this robot sets no CRC, pass --check-crc false"
            )
        publishers = BuiltinDataReader(self.network.participant, BuiltinTopicDcpsPublication).take(1000)
        kinds = {each.type_name.partition("::")[0] for each in publishers if each.topic_name == source}
        if kinds and self.model.family not in kinds:
            return f"It carries {min(kinds)} messages, so the robot is not {self.model.title}. Give its own policy"
        where = f"on interface '{self.options.interface}', in domain {self.network.domain_id}"
        if self.options.interface == LOOPBACK:
            return f"No robot is {where}. Name the cabled one with --interface, or start 'robo-rl emulate unitree'"
        return f"No robot is {where}. Check the cable, and that the interface has an address in 192.168.123.0/24"

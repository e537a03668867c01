"""The Unitree Go2 and G1, over Cyclone DDS."""

import time
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from cyclonedds.builtin import BuiltinDataReader, BuiltinTopicDcpsPublication
from cyclonedds.core import DDSException

from robo_rl.drivers import unitree_wire as wire
from robo_rl.drivers.driver import ARM, HOLD, RUN, STOP, Command, Driver, Hardware, Reading
from robo_rl.drivers.unitree_network import CHECK_MODE, LOOPBACK, RELEASE_MODE, STAND_DOWN, Network, Service
from robo_rl.drivers.unitree_robots import G1_WITH_29_JOINTS, HOTTEST_CASING, HOTTEST_WINDING, MODELS
from robo_rl.errors import InputError
from robo_rl.settings import Doc

STATE, COMMAND = "rt/lowstate", "rt/lowcmd"
CHORDS = [(ARM, ["Start"]), (RUN, ["A"]), (HOLD, ["X"]), (STOP, ["Select"]), (STOP, ["L2", "B"])]
MASKS = [(meaning, sum(1 << wire.BUTTONS.index(name) for name in names)) for meaning, names in CHORDS]
LYING_DOWN_TIME, RELEASE_TIME, RELEASE_TRIES, LISTENING_TIME = 2.0, 1.0, 5, 0.25


@dataclass(frozen=True)
class UnitreeOptions:
    interface: Annotated[str, Doc("the network interface that is cabled to the robot; lo for the emulator")] = LOOPBACK
    domain: Annotated[int | None, Doc("of DDS; null for 0, or 1 on lo", 0, 232)] = None
    model: Annotated[Literal["go2", "g1"] | None, Doc("the robot; null for the one with the policy's joints")] = None
    release: Annotated[bool, Doc("switch the built-in controller off when arming")] = True
    check_crc: Annotated[bool, Doc("ignore states whose CRC is wrong")] = True


class UnitreeDriver(Driver):
    Options = UnitreeOptions

    def connect(self) -> Hardware:
        shared = {name: len({*model.joints} & {*self.wanted.joints}) for name, model in MODELS.items()}
        self.model = model = MODELS[self.options.model or max(shared, key=shared.__getitem__)]
        self.network, self.is_g1 = Network(self.options.interface, self.options.domain), model.family == "unitree_hg"
        self.states = wire.Channel(self.network.participant, STATE, model.family, "LowState").listen()
        self.commands = wire.Channel(self.network.participant, COMMAND, model.family, "LowCmd").announce()
        self.state, self.command = wire.Message(model.family, "LowState"), wire.Message(model.family, "LowCmd")
        self._lay_out(len(model.motors))
        self._tick, self._damaged = 0, 0
        if self.is_g1:
            self.notes.append("the G1 balances only while the policy runs. Hang it in its gantry before you arm")
        _, low, high, speeds, torques = zip(*model.motors, strict=True)
        return Hardware(
            model.title,
            model.joints,
            "damp",
            "pd",
            inputs=["joint_pos", "joint_vel", "joint_torque", "base_quat", "base_ang_vel", "sticks"],
            sources=[STATE],
            rate_hz=500,
            mass=model.mass,
            pos_limits=[*zip(low, high, strict=True)],
            vel_limits=speeds,
            torque_limits=torques,
            gain_limits=model.gain_limits,
            damping=model.damping,
            standing_kp=model.standing_kp,
        )

    def _lay_out(self, count: int) -> None:
        """Fills in what never changes, and keeps views of the rest."""
        state, command = self.state.fields, self.command.fields
        command["motor_cmd"]["mode"] = 1
        if not self.is_g1:
            command["head"], command["level_flag"] = wire.GO_HEAD, wire.LOW_LEVEL
            command["motor_cmd"]["q"], command["motor_cmd"]["dq"] = wire.NO_POSITION, wire.NO_SPEED
        motors, imu = state["motor_state"][:count], state["imu_state"]
        self._sensed = [motors["q"], motors["dq"], motors["tau_est"], imu["quaternion"], imu["gyroscope"]]
        self._sent = [command["motor_cmd"][key][:count] for key in ("q", "dq", "kp", "kd")]
        self._remote = state["wireless_remote"][: wire.REMOTE.itemsize].view(wire.REMOTE)
        self._heat = motors["temperature"].reshape(count, -1)
        self._too_hot = np.array([HOTTEST_CASING, HOTTEST_WINDING][: self._heat.shape[1]])
        self._codes = motors["motorstate"] if self.is_g1 else np.zeros(count, int)

    def read(self, reading: Reading) -> None:
        for cdr in self.states.take():
            if not self.state.decode(cdr, self.options.check_crc):
                self._damaged = reading.errors = self._damaged + 1
            # A bridge that has lost the motors may go on repeating their last state. Some simulators never count.
            elif (tick := int(self.state.fields["tick"])) != self._tick or tick == 0:
                self._tick, reading.heard[0] = tick, time.monotonic()
                self._unpack(reading)

    def _unpack(self, reading: Reading) -> None:
        into = (reading.joint_pos, reading.joint_vel, reading.joint_torque, reading.base_quat, reading.base_ang_vel)
        for destination, values in zip(into, self._sensed, strict=True):
            destination[:] = values
        _, keys, right, turn_right, _, _, forward = self._remote.item()
        reading.sticks[:] = forward, -right, -turn_right
        reading.buttons = keys and sum({meaning for meaning, mask in MASKS if keys & mask == mask})
        reading.fault = self._fault()

    def _fault(self) -> str:
        if self._codes.any():
            index = int(self._codes.nonzero()[0][0])
            return f"motor fault: '{self.model.joints[index]}' reports the code {self._codes[index]:#x}"
        if (hot := self._heat >= self._too_hot).any():
            index = int(hot.nonzero()[0][0])
            return f"motor fault: '{self.model.joints[index]}' is at {self._heat[index].max()} degrees C"
        if self.is_g1 and (machine := int(self.state.fields["mode_machine"])) not in G1_WITH_29_JOINTS:
            return f"this G1 reports mode_machine {machine}, so it is not the one with 29 free joints"
        if self.is_g1 and self.state.fields["mode_pr"]:
            return "the G1 reports its ankles and waist as motors A and B, not as pitch and roll (mode_pr is 1)"
        return ""

    def enable(self) -> None:
        if self.options.release:
            self._release_built_in_controller()
        # A reader of our own would also hear our writer, which has sent nothing so far.
        self.commands.listen()
        self.wait(LISTENING_TIME)
        others, self.commands.reader = self.commands.take(), None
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
        sent = (command.joint_target, command.joint_vel_target, command.kp, command.kd)
        for destination, values in zip(self._sent, sent, strict=True):
            destination[:] = values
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

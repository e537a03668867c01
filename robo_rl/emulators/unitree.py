"""A Go2 or G1 behind Unitree's DDS topics. It is stricter than we know the robots to be."""

import json
import math
import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from robo_rl.control.fit import places
from robo_rl.control.realtime import Rate
from robo_rl.drivers import unitree_wire as wire
from robo_rl.drivers.unitree import BATTERY, COMMAND, STATE
from robo_rl.drivers.unitree_network import CHECK_MODE, LOOPBACK, RELEASE_MODE, STAND_DOWN, Network, Service, api
from robo_rl.drivers.unitree_robots import G1_MODES, MODELS, UNCOMMANDED, g1_in_mode
from robo_rl.emulators.emulator import Emulator, LineOptions
from robo_rl.emulators.falls import LYING, knock_over, lay_down
from robo_rl.emulators.plant import GANTRY, HUNG, Gantry, Plant
from robo_rl.errors import InputError, unknown
from robo_rl.robots.load import load_robot
from robo_rl.scenes.scene import Scene
from robo_rl.settings import Doc

PERIOD = 0.002
PRESS_TIME = 0.2
UNKNOWN_API = 3203
MOTOR_TIMEOUT = 1.0  # s without a command, after which a G1's motors say so. The real time is not known to us
BATTERY_EVERY = 25  # ticks
GO2_LYING = np.tile([0.0, 1.3, -2.65], 4)


@dataclass(frozen=True)
class UnitreeEmulation(LineOptions):
    model: Annotated[Literal["go2", "g1"], Doc("the robot")] = "go2"
    robot: Annotated[str | None, Doc("a file to simulate, in place of the built-in description")] = None
    hung: Annotated[bool, HUNG] = False
    gantry: Annotated[bool, GANTRY] = False
    mode_machine: Annotated[int, Doc("the G1's revision, which sets its motors' limits", 0, 255)] = 5
    domain: Annotated[int, Doc("of DDS, on loopback", 0, 232)] = 1
    built_in_controller: Annotated[bool, Doc("start standing under it, so that it must be released")] = True
    lying: Annotated[bool, LYING] = False


class UnitreeEmulator(Emulator):
    Options = UnitreeEmulation

    def __init__(self, options: UnitreeEmulation) -> None:
        if options.lying and (options.hung or options.gantry):
            raise InputError("a robot that lies is not held. Leave out --lying, or --hung and --gantry")
        self.options = options
        plant = Plant(Scene(load_robot(options.robot or options.model)), options.hung, gantry=options.gantry)
        super().__init__(plant, options, intact=len(wire.CDR_HEADER))
        model = MODELS[options.model]
        self.is_g1 = options.model == "g1"
        try:
            self.slots = np.array(places(self.joints, model.joints))
            places(model.joints, self.joints)
        except InputError as error:
            raise InputError(f"{options.robot} is not {model.title}: {error}. Check --model") from None
        self.network = network = Network(LOOPBACK, options.domain)
        self.states = wire.Channel(network.participant, STATE, model.family, "LowState").announce()
        self.commands = wire.Channel(network.participant, COMMAND, model.family, "LowCmd").listen(depth=16)
        self.state = wire.Message(model.family, "LowState")
        self.command = wire.Message(model.family, "LowCmd")
        self.services = [Service(network, name, serves=True) for name in ("motion_switcher", "sport")]
        self.remote = self.state.fields["wireless_remote"][: wire.REMOTE.itemsize].view(wire.REMOTE)
        self.pace = Rate(PERIOD)
        self.pressed_until = 0.0
        self.lying_down = False
        self.built_in = "normal" * (options.built_in_controller and not options.lying)
        if options.lying:
            lay_down(plant)
        self.counts["conflicts"] = 0  # commands that came while the built-in controller was on
        self.peak_torque_share = 0.0
        self.damped_at: float | None = None
        plant.command.kp[:] = 2 * plant.robot.kp[plant.robot.driven] * bool(self.built_in)
        plant.command.kd[:] = model.damping
        self.state.fields["motor_state"]["mode"][self.slots] = 1
        self.degrees = np.full(len(self.joints), 35)
        self.commanded_at = -math.inf
        self.greeting = f"Emulating {model.title} on {LOOPBACK}, domain {options.domain}. Deploy with --driver unitree"
        if plant.gantry:
            self.greeting += ". A gantry holds it" + (" in the air" if options.hung else " until the order 'let_go'")
        if self.is_g1:
            self._be_g1()
        else:
            self.state.fields["head"] = wire.GO_HEAD
            self.pack = self.state.fields["bms_state"]
        self.pack["soc"] = 90
        self.pack["cell_vol"][:8] = 3900

    def _be_g1(self) -> None:
        plant = self.plant
        machine = self.options.mode_machine
        self.state.fields["mode_machine"] = machine
        if machine in G1_MODES and not self.options.robot:
            limits = np.array([motor[3:] for motor in g1_in_mode(machine).motors])[self.slots]
            plant.speed_limits[:], plant.torque_limits[:] = limits.T
        self.charges = wire.Channel(self.network.participant, BATTERY, "unitree_hg", "BmsState").announce()
        self.charge = wire.Message("unitree_hg", "BmsState")
        self.pack = self.charge.fields
        if self.built_in and not plant.gantry:  # a gantry stands in for that controller's balance
            plant.gantry = Gantry(plant, hung=False)
            self.greeting += ". Its built-in controller keeps it up, and it falls once that is released: see --gantry"

    def turn(self) -> None:
        self.pace.wait()
        for cdr in self.commands.take(16):
            self.inbound.put(cdr)
        for cdr in self.inbound.arrived():
            self._take_command(cdr)
        if self.pace.tick % 10 == 0:
            self._answer_requests()
        if self.built_in and self.lying_down:
            target = self.plant.command.joint_target
            target += (GO2_LYING[self.slots] - target).clip(-2 * PERIOD, 2 * PERIOD)
        if self.is_g1 and self.pace.tick % BATTERY_EVERY == 0:
            self.charges.send(self.charge.encode())
        self.plant.catch_up()
        self.outbound.put(self._encode_state())
        for cdr in self.outbound.arrived():
            self.states.send(cdr)

    def _take_command(self, cdr: bytes) -> None:
        fields = self.command.fields
        sound = self.command.decode(cdr)
        if self.is_g1:
            sound = sound and fields["mode_machine"] == self.options.mode_machine and fields["mode_pr"] == 0
        else:
            sound = sound and tuple(fields["head"]) == wire.GO_HEAD and fields["level_flag"] == wire.LOW_LEVEL
        motors = fields["motor_cmd"][self.slots]
        values = np.array([motors[key] for key in ("q", "dq", "kp", "kd", "tau")], float)
        target, speed, kp, kd, torque = values
        if not (sound and np.isfinite(values).all() and min(kp.min(), kd.min()) >= 0):
            self.counts["rejected"] += 1
        elif self.built_in:
            self.counts["conflicts"] += 1
        else:
            self.counts["commands"] += 1
            self.commanded_at = time.monotonic()
            is_on = motors["mode"] == 1
            command = self.plant.command
            if command.kp.any() and not (kp * is_on).any():
                self.damped_at = self.commanded_at
            command.joint_target[:] = target
            command.joint_vel_target[:] = speed
            command.kp[:], command.kd[:], command.joint_torque[:] = np.array([kp, kd, torque]) * is_on
            share = float(np.abs(self.plant.implied_torque() / self.plant.torque_limits).max())
            self.peak_torque_share = max(self.peak_torque_share, share)

    def _answer_requests(self) -> None:
        for service in self.services:
            for request in service.take():
                asked = (service.name, request.header.identity.api_id)
                code = 0
                data = ""
                if asked == ("motion_switcher", CHECK_MODE):
                    data = json.dumps({"form": "0", "name": self.built_in})
                elif asked == ("motion_switcher", RELEASE_MODE):
                    self.plant.command.kp[:] *= not self.built_in
                    self.built_in = ""
                    if not (self.options.hung or self.options.gantry):
                        self.plant.gantry = None
                elif asked == ("sport", STAND_DOWN) and not self.is_g1:
                    self.lying_down = True
                else:
                    code = UNKNOWN_API
                header = api("ResponseHeader", request.header.identity, api("ResponseStatus", code))
                service.writer.write(api("Response", header, data, []))

    def _encode_state(self) -> bytes:
        fields = self.state.fields
        sensed = self.sensed()
        motors = fields["motor_state"]
        imu = fields["imu_state"]
        for key, name in (("q", "joint_pos"), ("dq", "joint_vel"), ("tau_est", "joint_torque")):
            motors[key][self.slots] = sensed[name]
        imu["quaternion"] = sensed["base_quat"]
        imu["gyroscope"] = sensed["base_ang_vel"]
        imu["accelerometer"] = self.plant.acceleration
        fields["tick"] = round(self.pace.tick * PERIOD * 1e3) % 2**32
        motors["temperature"].T[..., self.slots] = self.degrees
        if self.is_g1:
            is_commanded = self.built_in or time.monotonic() - self.commanded_at < MOTOR_TIMEOUT
            motors["motorstate"][self.slots] = 0 if is_commanded else UNCOMMANDED
        for joint in self.faulty:
            motors["temperature"][self.slots[self.joints.index(joint)]] = 125
        if self.plant.data.time > self.pressed_until:
            self.remote["keys"] = 0
        return self.state.encode()

    def status(self) -> dict[str, Any]:
        own = {"built_in": self.built_in, "peak_torque_share": self.peak_torque_share, "damped_at": self.damped_at}
        own["gantry"] = bool(self.plant.gantry and self.plant.gantry.holds)
        return super().status() | own

    def order_press(self, buttons: str) -> None:
        """on the remote, such as Start or L2+B"""
        for name in buttons.split("+"):
            if name not in wire.BUTTONS:
                raise unknown("button", name, wire.BUTTONS)
        self.remote["keys"] = sum({1 << wire.BUTTONS.index(name) for name in buttons.split("+")})
        self.pressed_until = self.plant.data.time + PRESS_TIME

    def order_shove(self, x: str, y: str) -> None:
        """add this velocity to the base, m/s in the world frame"""
        if not math.isfinite(float(x) + float(y)):
            raise InputError("a shove needs two finite numbers")
        self.plant.base["base_lin_vel"][:2] += np.clip([float(x), float(y)], -20, 20)

    def order_knock_over(self, degrees: str) -> None:
        """with a blow toward this direction, anticlockwise from its front"""
        if not math.isfinite(float(degrees)):
            raise ValueError
        knock_over(self.plant, float(degrees))

    def order_tip(self, roll: str, pitch: str) -> None:
        """a robot that hangs, in rad; nose down is a positive pitch"""
        gantry = self._gantry()
        gantry.roll, gantry.pitch = np.clip(np.nan_to_num([float(roll), float(pitch)]), -2, 2)

    def _gantry(self) -> Gantry:
        if not (self.plant.gantry and (self.options.hung or self.options.gantry)):
            raise InputError("nothing holds the robot. Start the emulator with --hung or --gantry")
        return self.plant.gantry

    def order_let_go(self) -> None:
        """of a robot in a gantry, as its policy starts"""
        self._gantry().holds = False

    def order_catch(self) -> None:
        """hold it in its gantry again"""
        self._gantry().holds = True

    def order_battery(self, percent: str) -> None:
        """report this charge"""
        self.pack["soc"] = min(max(int(percent), 0), 100)

    def order_heat(self, joint: str, degrees: str) -> None:
        """report this temperature of a motor, in Celsius"""
        self.degrees[self.joint_index(joint)] = min(max(int(degrees), -50), 150)

    def order_mend(self) -> None:
        """end every staged fault"""
        super().order_mend()
        self.degrees[:] = 35
        self.pack["soc"] = 90

    def order_sticks(self, lx: str, ly: str, rx: str) -> None:
        """of the remote, from -1 to 1; right and forward are positive. Its bytes then stay as they are"""
        values = [float(word) for word in (lx, ly, rx)]
        if not all(math.isfinite(value) and abs(value) <= 1 for value in values):
            raise ValueError
        self.remote["lx"], self.remote["ly"], self.remote["rx"] = values

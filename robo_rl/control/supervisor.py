"""The safety state machine, for every driver. It has no clock and no link of its own.

passive --arm--> ramp --> hold --start--> run --hold--> hold
any --trip--> safe --reset--> passive
"""

import math
from collections.abc import Callable

import numpy as np

from robo_rl.control.fit import Limits, Terms
from robo_rl.control.frame import ASKED, MODE, STARTS, Frame, Mode
from robo_rl.control.guard import Guard
from robo_rl.control.monitor import HUGE, Monitor
from robo_rl.control.safety import Safety
from robo_rl.drivers.driver import STOP, Command, Hardware
from robo_rl.errors import InputError

RAMP_SPEED = 1.0  # rad/s; a longer way takes longer than the ramp's time


class Supervisor:
    """Each tick: fill the frame's reading, `check`, `accept` any answer, and `decide` the frame's command."""

    def __init__(
        self, terms: Terms, hardware: Hardware, safety: Safety, on_change: Callable[[], None] = lambda: None
    ) -> None:
        self.hardware, self.safety, self.on_change = hardware, safety, on_change
        self.frame = Frame(terms, hardware)
        self.mode, self.cause, self.trips = Mode.PASSIVE, "", 0
        count = len(hardware.joints)
        # Rows of targets, kp and kd. A move goes from `_start` to `_goal`, and `_planned` is where it has got.
        self._start, self._goal, self._planned = np.zeros((3, 3, count))
        self._began, self._duration = 0.0, 1.0
        self._vel_goal, self._twist_goal = np.zeros(count), np.zeros(2)
        self._thrust_goal = np.zeros(len(terms.rotors))
        self._pos, self._vel, self._sound_pos, self._scratch, self._reach = np.zeros((5, count))
        self._grips = np.isin(hardware.joints, hardware.grippers)
        self._twist_limits = np.array(hardware.twist_limits, float)
        self.adopt(terms)

    def adopt(self, terms: Terms) -> None:
        """Takes on a policy's gains and limits. What is held stays as it is until the next start."""
        self.limits = limits = Limits(terms, self.hardware)
        self.monitor = Monitor(self.frame, self.hardware, limits, self.safety)
        self._by_position, self._by_speed = ("joint_target" in terms.outputs), ("joint_vel_target" in terms.outputs)
        self._by_twist, self._guard = "base_twist" in terms.outputs, Guard.of(terms, self.safety)
        self._gains = np.array([limits.kp * self._by_position, limits.kd])
        if self.hardware.stiffness is not None:
            self._gains[:] = [[self.hardware.stiffness], [0.0]]
        self._torque = np.minimum(limits.torque * self.safety.torque_share, HUGE)

    def check(self, now: float) -> None:
        reading, fault = self.frame.reading, self.monitor.fault(now, self.safety.dwell)
        if self.monitor.finite:
            self._pos[:], self._vel[:] = reading.joint_pos, reading.joint_vel
        if self.mode is Mode.PASSIVE and not self._planned[1].any():  # nothing is held, and no better pose is known
            self._sound_pos[:] = self._pos
        np.copyto(self._sound_pos, reading.joint_pos, where=~self.monitor.joints_outside)
        if reading.buttons & STOP:
            self.trip("emergency stop from the robot's remote")
        elif fault and self.mode is not Mode.PASSIVE:
            self.trip(fault)

    def take_over(self, last: Command) -> None:
        """Goes on from another supervisor's last command."""
        self._planned[:] = last.joint_target, last.kp, last.kd
        self._pos[:] = self._sound_pos[:] = self.frame.command.joint_target[:] = last.joint_target
        self.mode = Mode.HOLD if last.kp.any() else Mode.PASSIVE

    def trip(self, cause: str, orderly: bool = False) -> None:
        """The first cause stays, until `reset`. At an `orderly` end an arm keeps its targets, and so doesn't sag."""
        if self.mode is Mode.SAFE:
            return
        target, kp, kd = self._planned
        if self.hardware.safe == "damp":
            kp[:], kd[:] = 0.0, np.maximum(self._gains[1], self.hardware.damping)
        elif self.mode is not Mode.PASSIVE or not kp.any():  # after a reset it is still holding
            keeps = (self._grips | orderly) & (kp > 0)
            target[:], (kp[:], kd[:]) = np.where(keeps, self.frame.command.joint_target, self._sound_pos), self._gains
        self.cause, self.trips = cause, self.trips + 1
        self._enter(Mode.SAFE)

    def present_fault(self, now: float) -> str | None:
        pressed = "the remote's stop is pressed" if self.frame.reading.buttons & STOP else None
        return self.monitor.fault(now, 0.0) or pressed

    def require_sound(self, now: float, step: str) -> None:
        if fault := self.present_fault(now):
            raise InputError(f"cannot {step}: {fault}. Put that right first")

    def require(self, step: str, *modes: Mode) -> None:
        if self.mode not in modes:
            state = f"safe ({self.cause}). Reset it" if self.mode is Mode.SAFE else f"in {self.mode.name.lower()}"
            raise InputError(f"cannot {step}: the robot is {state}")

    def arm(self, now: float, in_place: bool = False) -> None:
        self.require("arm", Mode.PASSIVE)
        self.require_sound(now, "arm")
        measured, moves = self.frame.reading.joint_pos, (self._gains[0] > 0) & (not in_place)
        least = np.c_[[self.hardware.standing_kp, self.hardware.damping * bool(self.hardware.standing_kp)]]
        gains = np.maximum(self._gains, least * (self._gains[0] > 0))
        self._planned[0], self._planned[1:] = measured, gains
        self._goal[0], self._goal[1:] = np.where(moves, self.limits.default_pos, measured), gains
        self._begin(now, max(self.safety.ramp_time, np.abs(self._goal[0] - measured).max(initial=0) / RAMP_SPEED))
        self._enter(Mode.RAMP)

    def start(self) -> None:
        self.require("start the policy", Mode.HOLD)
        self._goal[:] = self._planned
        self._begin(math.inf, self.safety.blend_time)  # the blend waits for the first answer
        self.frame.head[STARTS] += 1
        self._enter(Mode.RUN)

    def hold(self) -> None:
        self.require("hold", Mode.RUN, Mode.HOLD)
        self._planned[0] = self.frame.command.joint_target
        self._enter(Mode.HOLD)

    def reset(self, now: float) -> None:
        """The safe command stays in force until the robot is armed again."""
        if self.mode is not Mode.PASSIVE:
            self.require("reset", Mode.SAFE)
            self.require_sound(now, "reset")
            self.cause = ""
            self._enter(Mode.PASSIVE)

    def accept(self, now: float) -> None:
        """Takes the frame's answer as the goal, if it belongs to the run that is under way."""
        frame = self.frame
        if self.mode is not Mode.RUN or frame.echo[1] != frame.head[STARTS]:
            return
        if not frame.answer.dot(frame.answer) < math.inf:
            self.trip("the policy's output is not finite")
            return
        if self._began == math.inf:
            self._began, self._goal[1:] = now, self._gains
        if self._by_position:
            self._goal[0] = frame[ASKED + "joint_target"]
        if self._by_speed:
            frame[ASKED + "joint_vel_target"].clip(-self.limits.speed, self.limits.speed, out=self._vel_goal)
        if self._by_twist:
            frame[ASKED + "base_twist"].clip(-self._twist_limits, self._twist_limits, out=self._twist_goal)
        if len(self._thrust_goal):
            frame[ASKED + "rotor_thrust"].clip(min=0, out=self._thrust_goal)

    def decide(self, now: float) -> None:
        command, share = self.frame.command, 0.0
        if self.mode is Mode.RUN or self.mode is Mode.RAMP:
            share = min(max((now - self._began) / self._duration, 0.0), 1.0)
            self._planned[:] = self._goal if share == 1 else self._start + (self._goal - self._start) * share
            if share == 1 and self.mode is Mode.RAMP:
                self._enter(Mode.HOLD)
        command.joint_target[:], command.kp[:], command.kd[:] = self._planned
        if self._by_speed or self._by_twist:
            np.multiply(self._vel_goal, share, out=command.joint_vel_target)
            np.multiply(self._twist_goal, share, out=command.base_twist)
        if self._guard and command.base_twist.any():
            vx, yaw_rate = command.base_twist.tolist()
            command.base_twist[:] = self._guard.allowed(self.frame.reading.scan, vx, 0.0, yaw_rate)[::2]
        if len(self._thrust_goal):  # a blend would drop the craft
            np.multiply(self._thrust_goal, self.mode is Mode.RUN, out=command.rotor_thrust)
        self._clamp()

    def _clamp(self) -> None:
        """Keeps the implied torque within its limit: by the target where there is a kp, and else by kd."""
        command, drag, reach = self.frame.command, self._scratch, self._reach
        target, kp, kd = command.joint_target, command.kp, command.kd
        # A wild reading may be what tripped, and must not drag a held arm after it.
        pos = self._sound_pos if self.mode is Mode.SAFE else self._pos
        if self.hardware.drive == "servo":  # a target beyond its range would only press it against the stop
            target.clip(self.limits.low, self.limits.high, out=target)
        np.multiply(np.subtract(self._vel, command.joint_vel_target, out=drag), kd, out=drag)
        if not kp.all():
            slack = kp == 0
            kd[slack] *= (self._torque / np.maximum(np.abs(drag), self._torque))[slack]
            target[slack], drag[slack], kp = pos[slack], 0.0, kp + slack
        for sign, bound in ((np.add, np.minimum), (np.subtract, np.maximum)):
            np.divide(sign(drag, self._torque, out=reach), kp, out=reach)
            bound(target, np.add(reach, pos, out=reach), out=target)

    def _begin(self, now: float, duration: float) -> None:
        self._start[:], self._began, self._duration = self._planned, now, duration
        self._vel_goal[:] = self._twist_goal[:] = self._thrust_goal[:] = 0.0

    def _enter(self, mode: Mode) -> None:
        self.mode = self.frame.head[MODE] = mode
        self.on_change()

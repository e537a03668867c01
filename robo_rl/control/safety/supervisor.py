"""The safety state machine, for every driver. It has no clock and no link of its own.

passive --arm--> ramp --> hold --start--> run --hold--> hold
any --trip or end--> safe --reset--> passive
run --switch--> run, under another policy
any --fall--> safe --switch to a rise--> run

A robot that can't stand is `supported`, by its operator or by the ground, until its first start. From then on its
policy runs in hold too, until it has landed or the operator has said that it is supported again.

Whenever a policy that gives speeds or torques is not running, those are zero, and the file's gains hold the joints.
A policy's `speed_joints` have no kp in any mode: their kd brakes them, and nothing turns them back to a position.
"""

import math
from collections import namedtuple
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from robo_rl.control.fit import Limits, PolicySpec
from robo_rl.control.frame import ASKED, DUTY, MODE, STARTS, Duty, Frame, Mode
from robo_rl.control.safety.clamp import Clamp, not_past_limits
from robo_rl.control.safety.guard import Guard
from robo_rl.control.safety.monitor import HUGE, Monitor
from robo_rl.control.safety.reserves import Reserves, derated
from robo_rl.control.safety.settings import Safety
from robo_rl.control.skills.acts import Act
from robo_rl.control.skills.repertoire import Repertoire
from robo_rl.drivers.driver import STOP, SUPPORTED, Array, Command, Hardware
from robo_rl.errors import InputError

RAMP_SPEED = 1.0  # rad/s; a longer way takes longer than the ramp's time
FIRST_STEP = 0.5  # rad from the measured pose, within which a rise's first targets must be, as nothing blends them in

# A multirotor is down once it has kept its height for this long, on too little thrust to hover.
DOWN_TIME, DOWN_BAND, DOWN_THRUST = 0.4, 0.03, 0.6  # s, m, and a share of its weight
GRAVITY = 9.81
TARGET, KP, KD, GAINS = np.s_[0, 1, 2, 1:]  # rows of a plan, which has targets, kp and kd
Gains = namedtuple("Gains", "kp kd")


class Supervisor:
    """Each tick: fill the frame's reading, `check`, `accept` any answer, and `decide` the frame's command."""

    def __init__(
        self,
        spec: PolicySpec,
        hardware: Hardware,
        safety: Safety,
        on_change: Callable[[], None] = lambda: None,
        tethered: bool = False,
        acts: Sequence[Act] = (),
    ) -> None:
        """If `tethered`, something will catch a robot that balances, so an end needn't wait for the operator.

        With `acts` to switch between, `spec` is what they need `together`.
        """
        self.hardware = hardware
        self.safety = safety
        self.on_change = on_change
        self.frame = Frame(spec, hardware)
        self.mode = Mode.PASSIVE
        self.cause = ""
        self.trips = 0
        self.duty = Duty.IDLE
        self.supported = True
        self.tethered = tethered
        self.ending = ""  # the cause of an orderly end that is under way
        self.tripped = False  # whether it is safe by a trip, and not by an orderly end
        self.fallen = False  # whether it is safe by a fall alone, from which a rise may get it up
        self.falls = 0
        self.repertoire = Repertoire(acts or [Act("", spec)], spec, self.frame, hardware)
        self._rests_after = False  # whether a hold or an end waits for the act that is under way
        self.reserves = Reserves(hardware, safety)
        self._buttons = SUPPORTED
        self._settled_at = math.inf
        self._level = math.inf, 0.0  # a multirotor's height, and since when
        count = len(hardware.joints)
        # A move goes from `_start` to `_goal`, and `_planned` is where it has got.
        self._start, self._goal, self._planned = np.zeros((3, 3, count))
        self._began = 0.0
        self._duration = 1.0
        self._vel_goal = np.zeros(count)
        self._twist_goal = np.zeros(2)
        self._torque_goal = np.zeros(count)
        self._thrust_goal = np.zeros(len(spec.rotors))
        self._pos, self._vel, self._sound_pos = np.zeros((3, count))
        self._clamp = Clamp(self.frame.command)
        self._grips = np.isin(hardware.joints, hardware.grippers)
        self._twist_limits = np.array(hardware.twist_limits, float)
        self._leads = np.array(hardware.leads, float)
        self._choose(0)

    @property
    def balancing(self) -> bool:
        """Whether only the policy keeps the robot up."""
        return self.spec.footing != "stands" and self.duty is not Duty.IDLE

    @property
    def lowering(self) -> bool:
        """Whether legs are giving way, as the last part of an orderly end."""
        return self.mode is Mode.SAFE and bool(self.ending)

    def swap(self, act: Act) -> None:
        """Takes another policy in place of the only one."""
        self.require("swap the policy", Mode.PASSIVE, Mode.HOLD)
        self.repertoire = Repertoire([act], act.spec, self.frame, self.hardware)
        self._choose(0)
        if self.balancing:  # the new policy takes over at once, and the old one's last answer stands until it does
            self.frame.head[STARTS] += 1
        self.on_change()

    def _choose(self, index: int) -> None:
        """Takes on an act's gains and limits. What is held stays as it is until that one answers."""
        self.repertoire.choose(index)
        spec = self.repertoire.act.spec
        self.limits = limits = Limits(spec, self.hardware)
        self.spec = spec.on(self.hardware)
        self.monitor = Monitor(self.frame, self.hardware, limits, self.safety, self._fall)
        self._by_position = "joint_target" in spec.outputs
        self._by_speed = "joint_vel_target" in spec.outputs
        self._top_speed = np.where(limits.speed_joints, limits.speed, 0.0) if spec.speed_joints else limits.speed
        self._by_twist = "base_twist" in spec.outputs
        self._guard = Guard.of(spec, self.safety)
        self._by_torque = "joint_torque" in spec.outputs
        # For ramp, hold and safe, and for the policy's run. Wheels that stop are not held in place.
        holds = self._by_position or ((self._by_speed or self._by_torque) and self.hardware.safe != "stop")
        damps = self._by_position or self._by_speed or not self._by_torque
        self._gains = Gains(limits.kp * holds, limits.kd)
        self._running_gains = np.array([limits.kp * self._by_position, limits.kd * damps])
        if self.hardware.stiffness is not None:
            self._running_gains[:] = [[self.hardware.stiffness], [0.0]]
            self._gains = Gains(*self._running_gains)
        self._cool_torque = np.minimum(limits.torque_each_way * self.safety.torque_share, HUGE)
        self._torque = self._cool_torque.copy()

    def check(self, now: float) -> None:
        reading = self.frame.reading
        fault = self.monitor.fault(now, self.safety.dwell)
        if self.monitor.finite:
            self._pos[:], self._vel[:] = reading.joint_pos, reading.joint_vel
        if self.mode is Mode.PASSIVE and not self._planned[KP].any():  # nothing is held, and no better pose is known
            self._sound_pos[:] = self._pos
        np.copyto(self._sound_pos, reading.joint_pos, where=~self.monitor.joints_outside)
        if reading.buttons & STOP:
            self.trip("emergency stop from the robot's remote")
        elif fault and self.monitor.is_fall and self.mode not in (Mode.PASSIVE, Mode.SAFE):
            self._go_safe(fault, orderly=False, is_fall=True)
        elif fault and self.mode is not Mode.PASSIVE:
            self.trip(fault)
        pressed = reading.buttons & ~self._buttons
        self._buttons = reading.buttons
        if pressed & SUPPORTED:
            with suppress(InputError):  # a remote has no way to hear a refusal
                self.confirm_support()
        self._watch_reserves(now)
        self._see_to_acts(now)
        self._come_to_rest(now)

    def _fall(self) -> str:
        """A robot that could get up may lie as it likes while it is safe, and its tilt then hides no other fault."""
        may_lie = self.mode is Mode.SAFE and self.repertoire.can_rise and not self.lowering
        return "" if may_lie else self.repertoire.fall(self.safety.tilt)

    def _see_to_acts(self, now: float) -> None:
        repertoire = self.repertoire
        repertoire.watch(now)
        if lateness := repertoire.lateness():
            self._go_safe(lateness, orderly=False, is_fall=True)
        elif repertoire.under_way and repertoire.is_done and repertoire.wanted is None:
            if repertoire.walker is None:
                self._rest(now)
            else:
                repertoire.want(repertoire.walker)
        if repertoire.wanted is None:
            return
        if not (misfit := repertoire.misfit(repertoire.wanted)):
            self._hand_over(repertoire.wanted, now)
        elif repertoire.has_waited_out:
            repertoire.call_off(misfit)
            if repertoire.under_way:  # it is upright, or it would have tripped. Letting it drop would be no safer
                self._rest(now)
            else:
                self._enter(self.mode, Duty.FOLLOW if self.mode is Mode.RUN else self.duty)

    def switch(self, index: int) -> None:
        """The act takes over once the robot is as it needs it. While passive, this only chooses the one to begin."""
        repertoire = self.repertoire
        act = repertoire.acts[index]
        repertoire.refusal = ""
        if self.mode is Mode.PASSIVE:
            self._choose(index)
        elif self.mode is not Mode.RUN or index != repertoire.index or repertoire.under_way:
            if not self.fallen:
                self.require(f"switch to '{act.name}'", Mode.HOLD, Mode.RUN)
            if objection := self._objection(act):
                raise InputError(f"cannot switch to '{act.name}': {objection}")
            repertoire.want(index)
        is_stopping = self.mode is Mode.RUN and repertoire.wanted is not None
        self._enter(self.mode, Duty.REST if is_stopping else self.duty)

    def _objection(self, act: Act) -> str:
        if self.ending or self.reserves.lack:
            return f"the run is ending ({self.ending or self.reserves.lack})"
        if objection := self.repertoire.objection():
            return objection
        if self.fallen and not act.rises:
            return "the robot has fallen. Get it up first"
        if act.rises and (self.duty is not Duty.IDLE or self._planned[KP].any()):
            return "the robot has not fallen"
        return "the robot is coming to a hold. Try again then" * (self.mode is Mode.RUN and self.duty is Duty.REST)

    def _hand_over(self, index: int, now: float) -> None:
        self._choose(index)
        self.cause = ""
        self.tripped = self.fallen = False
        if self.duty is Duty.IDLE:
            self._let_go(Mode.RUN, Duty.FOLLOW)
        else:  # targets and gains change together at the first answer, as a mix of two would suit neither policy
            self._restart(Mode.RUN, Duty.FOLLOW)
        if self._rests_after:
            self._rest(now)

    def _rest(self, now: float) -> None:
        """After an act that ends."""
        self.repertoire.under_way = self._rests_after = False
        self._wind_down(now) if self.ending else self._pause(now)

    def _watch_reserves(self, now: float) -> None:
        reading = self.frame.reading
        warning = self.reserves.warning
        if self.reserves.is_spent(reading, now) and self.mode is not Mode.PASSIVE:
            self.end(self.reserves.lack, now)
        if (warning or self.reserves.warning) and self.spec.footing == "stands":  # a balancer needs all of its torque
            self._torque[:] = self._cool_torque * [derated(heat) for heat in reading.heat.tolist()]
        if warning != self.reserves.warning:
            self.on_change()

    def _come_to_rest(self, now: float) -> None:
        is_settled = now >= self._settled_at
        if self.mode is Mode.RUN and is_settled:
            self._freeze()
        if not self.ending or self.mode is Mode.SAFE:
            return
        if self._is_down(now) if self.duty is Duty.LAND else self.balancing and self.tethered and is_settled:
            self._take_as_supported()
        if self.duty is Duty.IDLE:
            self._go_safe(self.ending, orderly=True, now=now)

    def _is_down(self, now: float) -> bool:
        height = float(self.frame.reading.base_pos[2])
        level, since = self._level
        weight = GRAVITY * (self.hardware.mass or self.spec.mass or 0.0)
        if not abs(height - level) < DOWN_BAND or self._thrust_goal.sum() > DOWN_THRUST * weight:
            self._level = height, now
            return False
        return now - since >= DOWN_TIME

    def take_over(self, last: Command) -> None:
        """Goes on from another supervisor's last command."""
        self._planned[:] = last.joint_target, last.kp, last.kd
        self._pos[:] = self._sound_pos[:] = self.frame.command.joint_target[:] = last.joint_target
        self.mode = Mode.HOLD if last.kp.any() else Mode.PASSIVE

    def trip(self, cause: str, orderly: bool = False) -> None:
        """Goes safe at once. The first cause stays, until `reset`; but a trip takes the place of legs giving way."""
        if self.mode is not Mode.SAFE or (self.lowering and not orderly):
            self._go_safe(cause, orderly)
        elif self.fallen and orderly:
            self._stay_down()
        elif self.fallen:
            self._go_safe(f"{self.cause}, and then {cause}", orderly)

    def _stay_down(self) -> None:
        self.fallen = False
        self.repertoire.halt("the run was ended")
        self.on_change()

    def _damp(self) -> None:
        # A leg's damping would make a light wheel chatter once it is off the ground.
        self._planned[KD] = np.maximum(self._gains.kd, self.hardware.damping * ~self.limits.speed_joints)

    def _go_safe(self, cause: str, orderly: bool, now: float = math.inf, is_fall: bool = False) -> None:
        """At an `orderly` end an arm keeps its targets, and so doesn't sag. Legs give way slowly, from `now` on."""
        target, kp, kd = self._planned
        self.fallen = is_fall and self.repertoire.can_rise and not self.ending
        self.falls += is_fall
        self.repertoire.halt(cause)
        self.repertoire.choose(self.repertoire.index)  # from its start
        self._rests_after = False
        self.ending = ""
        if self.hardware.safe == "damp":
            self._damp()
            if kp.any() and now < math.inf:
                self._goal[:] = self._planned
                self._goal[KP] = 0.0
                self._begin(now, self.safety.ramp_time)
                self.ending = cause
            else:
                kp[:] = 0.0
        elif self.mode is not Mode.PASSIVE or not kp.any():  # after a reset it is still holding
            keeps = (self._grips | orderly) & (kp > 0)
            target[:] = np.where(keeps, self.frame.command.joint_target, self._sound_pos)
            kp[:], kd[:] = self._gains
        self.cause = cause
        self.trips = self.trips + 1
        self.tripped = not orderly
        self._enter(Mode.SAFE, Duty.IDLE)

    def end(self, cause: str, now: float) -> None:
        """Begins an orderly end: the robot comes to a stand, lands, or balances until it is said to be supported."""
        if self.fallen:
            self._stay_down()
        if self.mode is Mode.SAFE or self.ending:
            return
        self.ending = cause
        if self._may_pause("the run is ending"):
            self._wind_down(now)
        self._come_to_rest(now)

    def _may_pause(self, why: str) -> bool:
        """A clip or a rise is not left in mid-motion, so the pause then comes after it."""
        self._rests_after = self.repertoire.under_way
        if self._rests_after:
            self.on_change()
        else:
            self.repertoire.call_off(why)
        return not self._rests_after

    def _wind_down(self, now: float) -> None:
        if self.balancing:
            self._settled_at = now + self.spec.settle_time
            self._level = (math.inf, now)
            self._enter(Mode.HOLD, Duty.LAND if self.spec.lands else Duty.REST)
        elif self.mode is Mode.RUN:
            self._pause(now)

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

    def require_fit_to_arm(self, now: float) -> None:
        self.require("arm", Mode.PASSIVE)
        self.require_sound(now, "arm")
        if self.reserves.lack:
            raise InputError(f"cannot arm: {self.reserves.lack}. Charge the robot, or let it cool")

    def arm(self, now: float, in_place: bool = False) -> None:
        self.require("arm", Mode.PASSIVE)
        self.require_sound(now, "arm")
        if self.repertoire.act.rises:  # on the floor, a ramp to the default pose would be dangerous
            self._planned[KP] = 0.0
            self._damp()
            self._enter(Mode.HOLD, Duty.IDLE)
            return
        measured = self.frame.reading.joint_pos
        moves = (self._gains.kp > 0) & (not in_place)
        balances = self.spec.footing == "balances"
        if balances or not self._by_position:
            moves &= np.isfinite(self.limits.low)  # a wheel is as good at any angle
        gains = self._holding_gains()
        self._planned[TARGET] = measured
        self._planned[GAINS] = gains
        self._goal[TARGET] = np.where(moves, self.repertoire.posture.start_pos, measured)
        self._goal[GAINS] = gains
        if balances and self.hardware.unheld:
            self._let_go(Mode.HOLD, Duty.REST)
            self._rests_after = self.repertoire.under_way
            return
        way = np.abs(self._goal[TARGET] - measured).max(initial=0) / RAMP_SPEED
        # A robot that balances is kept waiting no longer than its way needs.
        self._begin(now, max(self.safety.ramp_time * (min(way, 1.0) if balances else 1.0), way, 1e-3))
        self._enter(Mode.RAMP, Duty.IDLE)

    def _holding_gains(self) -> Array:
        """Legs would sag at a policy's gains, so a driver may ask for higher ones."""
        hardware = self.hardware
        least = np.c_[[hardware.standing_kp, hardware.damping if hardware.standing_kp else 0.0]]
        return np.maximum(self._gains, least * (self._gains.kp > 0))

    def start(self, index: int | None = None) -> None:
        """Of the act in charge, or of another."""
        self.require("start the policy", Mode.HOLD)
        if self.ending:
            raise InputError(f"cannot start the policy: the run is ending ({self.ending})")
        repertoire = self.repertoire
        index = repertoire.index if index is None else index
        is_new = index != repertoire.index or repertoire.wanted is not None or repertoire.act.seconds
        if is_new and not repertoire.under_way:
            self.switch(index)
            return
        self._settled_at = math.inf
        self._rests_after = False
        repertoire.refusal = ""
        if self.balancing:  # it goes on, with the memory that its balance needs
            self._enter(Mode.RUN, Duty.FOLLOW)
        else:
            self._let_go(Mode.RUN, Duty.FOLLOW)

    def _let_go(self, mode: Mode, duty: Duty) -> None:
        self._goal[:] = self._planned
        self.supported = False
        self._begin(math.inf, self.safety.blend_time)  # the blend waits for the first answer
        self._restart(mode, duty)

    def _restart(self, mode: Mode, duty: Duty) -> None:
        self._settled_at = math.inf
        self.repertoire.begin()
        self.frame.head[STARTS] += 1
        self._enter(mode, duty)

    def hold(self, now: float) -> None:
        """Legs first come to a stand, so the mode may change only later."""
        self.require("hold", Mode.RUN, Mode.HOLD)
        if self._may_pause("the robot was put in hold"):
            self._pause(now) if self.mode is Mode.RUN else self.on_change()

    def _pause(self, now: float) -> None:
        if self.balancing:
            self._enter(Mode.HOLD, Duty.REST)
        elif self.hardware.safe == "damp":
            self._settled_at = min(self._settled_at, now + self.spec.settle_time)
            self._enter(Mode.RUN, Duty.REST)
        else:
            self._freeze()

    def _freeze(self) -> None:
        self.repertoire.halt("the robot is held")
        self._planned[TARGET] = self.frame.command.joint_target
        if not self._by_position:
            self._planned[GAINS] = self._holding_gains()
        self._enter(Mode.HOLD, Duty.IDLE)

    def confirm_support(self) -> None:
        """The operator's word that a robot that balances is held or hung. Its policy then stops."""
        if self.balancing and self.spec.footing == "flies":
            fix = "End the run, and it lands" if self.spec.lands else "Its policy cannot land it, so catch and stop it"
            raise InputError(f"cannot take the multirotor as supported: it is flying, and would fall. {fix}")
        if self.mode is Mode.RUN:
            raise InputError("cannot take the robot as supported: it is in run. Hold it first")
        if self.balancing:
            self._take_as_supported()

    def _take_as_supported(self) -> None:
        self.supported = True
        self._freeze()

    def reset(self, now: float) -> None:
        """The safe command stays in force until the robot is armed again."""
        if self.mode is not Mode.PASSIVE:
            self.require("reset", Mode.SAFE)
            if self.lowering:
                raise InputError("cannot reset: the robot is still being lowered. Try again in a moment")
            self.require_sound(now, "reset")
            self.cause = ""
            self.tripped = self.fallen = False
            self.supported = True
            self.repertoire.refusal = ""
            self.repertoire.halt("the robot was reset")
            self._choose(0)
            self._enter(Mode.PASSIVE, Duty.IDLE)

    def accept(self, now: float) -> None:
        """Takes the frame's answer as the goal, if it belongs to the run that is under way."""
        frame = self.frame
        _, starts = frame.echo
        if self.duty is Duty.IDLE or starts != frame.head[STARTS]:
            return
        if not frame.answer.dot(frame.answer) < math.inf:
            self.trip("the policy's output is not finite")
            return
        self.repertoire.ticks += 1
        if self._began == math.inf:
            rises = self.repertoire.act.rises
            if rises and self._by_position and np.abs(frame[ASKED + "joint_target"] - self._pos).max() > FIRST_STEP:
                self.trip(f"the first targets of '{self.repertoire.act.name}' are far from the pose that it lies in")
                return
            self._began = -math.inf if self.balancing or rises else now  # it would fall during a blend
        self._goal[GAINS] = self._running_gains
        if self._by_position:
            self._goal[TARGET] = frame[ASKED + "joint_target"]
        if self._by_speed:
            frame[ASKED + "joint_vel_target"].clip(-self._top_speed, self._top_speed, out=self._vel_goal)
        if self._by_torque:
            self._torque_goal[:] = frame[ASKED + "joint_torque"]
        if self._by_twist:
            frame[ASKED + "base_twist"].clip(-self._twist_limits, self._twist_limits, out=self._twist_goal)
        if len(self._thrust_goal):
            frame[ASKED + "rotor_thrust"].clip(min=0, out=self._thrust_goal)

    def decide(self, now: float) -> None:
        command = self.frame.command
        share = 0.0
        if self.duty is not Duty.IDLE or self.mode is Mode.RAMP or self.lowering:
            share = min(max((now - self._began) / self._duration, 0.0), 1.0)
            self._planned[:] = self._goal if share == 1 else self._start + (self._goal - self._start) * share
            if share == 1 and self.mode is Mode.RAMP:
                self._enter(Mode.HOLD, Duty.IDLE)
            elif share == 1 and self.lowering:
                self.ending = ""
                self.on_change()
        command.joint_target[:], command.kp[:], command.kd[:] = self._planned
        if self._by_speed:
            command.joint_vel_target[:] = not_past_limits(self._vel_goal * share, self._pos, self.limits)
        if self._by_torque:
            forward, backward = self._torque
            torque = self._torque_goal.clip(-backward, forward) * share
            command.joint_torque[:] = not_past_limits(torque, self._pos, self.limits)
        if self._by_twist:
            np.multiply(self._twist_goal, share, out=command.base_twist)
        if self._guard and command.base_twist.any():
            vx, yaw_rate = command.base_twist.tolist()
            command.base_twist[:] = self._guard.allowed(self.frame.reading.scan, vx, 0.0, yaw_rate)[::2]
        if len(self._thrust_goal):
            np.multiply(self._thrust_goal, self.duty is not Duty.IDLE, out=command.rotor_thrust)
        if self.hardware.drive == "servo":  # a target beyond its range would only press it against the stop
            command.joint_target.clip(self.limits.low, self.limits.high, out=command.joint_target)
        # What the policy's own torque leaves for the gains.
        room = self._torque + np.outer([-1, 1], command.joint_torque) if self._by_torque else self._torque
        # A wild reading may be what tripped, and must not drag a held arm after it.
        pos = self._sound_pos if self.mode is Mode.SAFE else self._pos
        self._clamp.apply(pos, self._vel, room)
        if len(self._leads):
            command.joint_target.clip(pos - self._leads, pos + self._leads, out=command.joint_target)

    def _begin(self, now: float, duration: float) -> None:
        self._start[:] = self._planned
        self._began = now
        self._duration = duration
        self._vel_goal[:] = self._torque_goal[:] = self._twist_goal[:] = self._thrust_goal[:] = 0.0

    def _enter(self, mode: Mode, duty: Duty) -> None:
        self.mode, self.duty = self.frame.head[MODE], self.frame.head[DUTY] = mode, duty
        self.on_change()

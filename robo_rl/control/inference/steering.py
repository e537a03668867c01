"""One tick of the policy's process: it chooses the command, the operator's or a neutral one, and runs the policy."""

import math
from typing import Protocol

from robo_rl.control.frame import DUTY, STARTS, TIME, Duty, Frame
from robo_rl.control.inference.commands import Commands
from robo_rl.control.inference.neutral_command import NeutralCommand
from robo_rl.control.inference.runner import Cascade
from robo_rl.control.navigation.mission import Mission
from robo_rl.drivers.driver import Array


class Controller(Protocol):
    def restart(self) -> None: ...

    def step(self) -> None: ...


class Steering:
    def __init__(self, frame: Frame, period: float, mission: Mission | None = None) -> None:
        self.frame = frame
        self.period = period
        self.mission = mission
        self.has_reserve = False  # whether an outer policy is running, without which the inner one can rest
        self._starts = 0.0
        self._resting: NeutralCommand | None = None
        self._last: Array | None = None  # the command of the policy that drives the robot

    @property
    def is_new_start(self) -> bool:
        return bool(self.frame.head[STARTS] != self._starts)

    def answer(self, controller: Controller | None, commands: Commands, rest: NeutralCommand) -> None:
        """Fills the frame's `answer`."""
        frame = self.frame
        now, duty = self.frame.head[[TIME, DUTY]].tolist()
        self.has_reserve = isinstance(controller, Cascade) and duty == Duty.FOLLOW
        frame["command"][:] = commands.at(now if duty <= Duty.FOLLOW else math.inf)
        if self.mission:
            self._lead(self.mission, commands, duty == Duty.FOLLOW)
        if duty != Duty.IDLE and controller:
            if self.is_new_start:
                self._starts = frame.head[STARTS]
                controller.restart()
            self._step(controller, rest, duty)
        else:
            self._resting = self._last = None
        frame.echo[:] = now, self._starts

    def _step(self, controller: Controller, rest: NeutralCommand, duty: float) -> None:
        command = controller.command if isinstance(controller, Cascade) else self.frame["command"]
        if duty == Duty.FOLLOW:
            self._resting = None
            controller.step()
        else:
            position = self.frame.reading.base_pos
            if self._resting is not rest:
                self._resting = rest
                rest.begin(command if self._last is None else self._last, position)
            command[:] = rest.command(position, lands=duty == Duty.LAND)
            controller.rest() if isinstance(controller, Cascade) else controller.step()
        self._last = command.copy()

    def _lead(self, mission: Mission, commands: Commands, is_running: bool) -> None:
        waypoint = mission.command(self.frame.reading.base_pos, is_running * self.period)
        command = self.frame["command"]
        for index, name in enumerate(commands.names):
            command[index] = waypoint[name] if name in "xy" else min(command[index], waypoint.get(name, math.inf))

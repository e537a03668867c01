"""The loop of `deploy` that takes an operator's steps, and tells them what happens."""

import os
import queue
import signal
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from robo_rl.control.deployment import Deployment
from robo_rl.control.operator.bring_up import BringUp
from robo_rl.control.operator.input_devices import InputDevice, OperatorInput
from robo_rl.control.operator.skill_menu import SkillMenu
from robo_rl.control.safety.shutdown import awaits_support, request_for_support
from robo_rl.control.safety.watchdog_link import ENDED
from robo_rl.control.status import Status
from robo_rl.errors import InputError

POLL_INTERVAL = 0.02  # s
HOLD_TIME = 0.5  # s between the ramp and an automatic start
PICK_TIME = 1.0  # s for which the choice of a skill waits for the step before it


class Session:
    """Steps that take time, and output, which can block, go to other threads. So a stop is never kept waiting."""

    def __init__(
        self,
        deployment: Deployment,
        devices: list[InputDevice],
        steps: ThreadPoolExecutor,
        output: ThreadPoolExecutor,
        command: Mapping[str, float],
        say: Callable[[str], None],
        automatic: bool,
    ) -> None:
        self.deployment = deployment
        self.devices = devices
        self.steps = steps
        self.output = output
        self.command = command
        self._say = say
        self._watching: Future[None] | None = None
        self.automatic = automatic
        self.seconds = 0.0
        self.bring_up: BringUp | None = None
        self._pending: Future[None] | None = None
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._is_ending = False
        self._signalled: list[str] = []  # steps
        self._said: dict[str, str] = {}
        self.menu = SkillMenu(deployment.acts)
        self._picked: tuple[str, float] | None = None  # a skill that was asked for, and when
        deployment.set_command(**command)

    def say(self, line: str) -> None:
        self.output.submit(self._say, line)

    def _report(self, subject: str, news: str) -> None:
        if news != self._said.get(subject, "") and news:
            self.say(f"{subject}: {news}")
        self._said[subject] = news

    def signals(self) -> dict[int, Callable[[], None]]:
        told = "the policy's process was told to end ({})".format
        suspension: dict[int, Callable[[], None]] = {} if self.deployment.stands else {signal.SIGTSTP: self._end}
        return suspension | {
            signal.SIGINT: self.interrupt,
            signal.SIGTERM: lambda: self.deployment.stop(told("SIGTERM")),
            signal.SIGHUP: lambda: self.deployment.give_up(told("SIGHUP")),
            signal.SIGUSR1: lambda: self._signalled.append("supported"),
        }

    def interrupt(self) -> None:
        self.deployment.interrupts.count()
        self._end()

    def _end(self, cause: str = ENDED) -> None:
        self._is_ending = True
        self.automatic = False
        if self.bring_up:
            self.bring_up.abandoned = True
        self.deployment.end(cause)

    def prepare_bring_up(self, asks: bool) -> None:
        if "joint_target" not in self.deployment.spec.outputs:
            raise InputError("--bring-up moves joints to positions, and this policy gives none. Use --dry-run")
        self.bring_up = BringUp(self.deployment, self.say, self._ask if asks else None)

    def _ask(self, question: str) -> bool:
        self._answers = queue.SimpleQueue()  # an answer from before the question is none
        self.say(f"{question} [y/n]")
        while self.deployment.status.mode != "safe":
            with suppress(queue.Empty):
                return self._answers.get(timeout=0.1)
        raise InputError("the bring-up was cut short")

    def until_it_ends(self, seconds: float, watch: Callable[[Deployment], None]) -> None:
        deployment = self.deployment
        shown = ""
        since = 0.0
        last = time.monotonic()
        watched = 0.0
        self._greet()
        # After a fall it goes on for as long as someone could give the word to get up.
        while (status := deployment.status).mode != "safe" or (status.fallen and self._is_attended()):
            now = time.monotonic()
            mode = status.mode
            if mode != shown:
                shown = mode
                since = now
                self.say(f"mode: {mode}")
            self.seconds = self.seconds + (now - last) * (mode == "run" and not self._is_ending)
            last = now
            if mode == "run" and self.seconds >= watched:
                watched = self.seconds + 1
                self._watch(watch)
            asked = self._poll_devices()
            self._report("goal", deployment.journey.news if deployment.journey else "")
            self._report("warning", status.warning)
            self._report_skills(status)
            self.automatic &= "hold" not in asked
            is_over = "end" in asked or self.seconds >= seconds or (self.bring_up and self.bring_up.finished)
            if (is_over or status.ending) and not self._is_ending:
                self._end()
            if status.ending and not self._attend_to_the_end(status.ending):
                return
            if "hold" in asked or self._is_ending or self.bring_up:
                self._picked = None
            elif self._picked:
                self._switch(*self._picked)
            if "supported" in asked:
                self._confirm_support()
            if self._is_idle() and not self._is_ending:
                if self.automatic and (mode == "passive" or (mode == "hold" and now - since > HOLD_TIME)):
                    asked = ["next"]
                elif not (self.automatic or self._is_attended()):
                    self._end_if_nothing_is_left()
                self._take_step(mode, asked)
            time.sleep(POLL_INTERVAL)
        while deployment.status.ending:  # legs are giving way
            self._obey_stops([device.poll() for device in self.devices])
            time.sleep(POLL_INTERVAL)

    def _is_attended(self) -> bool:
        return any(device.is_open for device in self.devices)

    def _end_if_nothing_is_left(self) -> None:
        """A skill is over, or could not begin, and nobody is there to ask for another."""
        status = self.deployment.status
        if status.mode == "hold" and not status.switching and (status.done or status.refusal):
            self._end(status.refusal or ENDED)

    def _report_skills(self, status: Status) -> None:
        if len(self.deployment.acts) > 1:
            self._report("skill", status.skill)
        self._report("refused", status.refusal)
        self._report("fallen", f"{status.cause}. {self.menu.how_to_rise(self.devices)}" * status.fallen)

    def _switch(self, name: str, asked_at: float) -> None:
        """It doesn't wait for the robot, so that a hold can call the switch off."""
        if not self._pending:
            self.automatic = False
            self._pending = self.steps.submit(self.deployment.switch, name, wait=False)
        elif time.monotonic() - asked_at > PICK_TIME:
            self.say(f"cannot switch to '{name}': another step is under way. Try again when it is done")
        else:
            return
        self._picked = None

    def _obey_stops(self, polled: list[OperatorInput]) -> None:
        for each in polled:
            if each.stop:
                self.deployment.stop(each.stop)

    def _attend_to_the_end(self, cause: str) -> bool:
        """False if it would wait for a word that nobody is there to give, and that a simulator doesn't need."""
        deployment = self.deployment
        if not awaits_support(deployment):
            self._report("ending", cause + ". It lands" * deployment.spec.lands)
        elif deployment.real or self._is_attended():
            request = request_for_support(deployment, self.devices, f"run 'kill -USR1 {os.getpid()}'")
            self._report("ending", f"{cause}. {request}")
        else:
            self._report("ending", f"{cause}. A real robot would go on balancing until you said that it is supported")
            return False
        return True

    def _confirm_support(self) -> None:
        try:
            self.deployment.confirm_support()
        except InputError as error:
            self.say(str(error))

    def _watch(self, watch: Callable[[Deployment], None]) -> None:
        if not self._watching or self._watching.done():
            if self._watching:
                self._watching.result()  # raises what it raised
            self._watching = self.output.submit(watch, self.deployment)

    def _greet(self) -> None:
        deployment = self.deployment
        self.say(f"Connected to {deployment.hardware.name}. Recording to {deployment.recording}")
        for note in deployment.notes:
            self.say(f"note: {note}")
        commands = deployment.commands
        for name, low, high in zip(commands.names, commands.low, commands.high, strict=True):
            if name in self.command and not low <= self.command[name] <= high:
                self.say(f"note: '{name}' is clipped to the policy's range, {low:g} to {high:g}")
        for device in self.devices:
            self.say(device.help + self.menu.help(device))

    def _poll_devices(self) -> list[str]:
        """The first device steers, but for the fields of the fixed command. Any of them can stop the robot."""
        polled = [device.poll() for device in self.devices]
        self._obey_stops(polled)
        for each in polled:
            if each.lost and not self._is_ending:
                self.deployment.give_up(each.lost)
        self._report("sticks", polled[0].warning if polled else "")
        sticks = self.deployment.commands.from_sticks(polled[0].sticks) if polled and polled[0].sticks else {}
        self.deployment.set_command(**sticks | dict(self.command))
        if name := next(filter(None, map(self.menu.chosen, polled)), None):
            self._picked = name, time.monotonic()
        asked = [step for each in polled for step in each.steps]
        asked += [self._signalled.pop() for _ in range(len(self._signalled))]
        if {"yes", "no"} & {*asked}:
            self._answers.put("no" not in asked)
        return asked

    def _is_idle(self) -> bool:
        if self._pending and self._pending.done():
            step = self._pending
            self._pending = None
            try:
                step.result()
            except InputError as error:
                if self.automatic and not self.deployment.wait_for("safe", 0.05):
                    raise
                self.say(str(error))
            return False  # the mode has changed since it was read
        return self._pending is None

    def _arm(self) -> None:
        deployment = self.deployment
        deployment.arm(in_place=bool(self.bring_up))
        # Nobody may be holding it, so its policy must start before it tips.
        if deployment.spec.footing == "balances" and deployment.wait_for("hold") and self.automatic:
            deployment.start(wait=False)
            self.automatic = False

    def _take_step(self, mode: str, asked: list[str]) -> None:
        deployment = self.deployment
        if mode == "passive" and {"arm", "next"} & {*asked}:
            self._pending = self.steps.submit(self._arm)
        elif mode == "hold" and {"start", "next"} & {*asked}:
            start = self.bring_up.run if self.bring_up else partial(deployment.start, wait=False)
            self._pending = self.steps.submit(start)
            self.automatic = False
        elif "hold" in asked and (mode == "run" or (mode == "hold" and deployment.status.switching)):
            self._pending = self.steps.submit(deployment.hold)

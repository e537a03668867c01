"""`deploy`: one run of a policy on a robot, steered by a person or by a fixed command."""

import math
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robo_rl.control.deployment import Deployment
from robo_rl.control.inference.commands import is_rate
from robo_rl.control.operator.bring_up import Finding
from robo_rl.control.operator.input_devices import Gamepad, InputDevice, Keyboard, Remote, in_terminal
from robo_rl.control.operator.session import Session
from robo_rl.control.safety.settings import Safety
from robo_rl.control.safety.watchdog_link import ENDED
from robo_rl.control.status import Status
from robo_rl.drivers import driver_class
from robo_rl.errors import InputError, unknown
from robo_rl.files import PathLike
from robo_rl.settings import flattened, take_section, updated

INPUTS = ("keyboard", "gamepad", "remote", "none")
BRING_UP_TORQUE = 0.5
UNATTENDED_TIME = 30.0  # s for which a fixed velocity moves a real robot when nobody is at a keyboard
FIRST_GAMEPAD = "/dev/input/js0"


@dataclass(frozen=True)
class Outcome:
    status: Status
    recording: Path
    seconds: float  # for which the policy ran
    interrupted: bool
    findings: list[Finding]  # of a bring-up
    goal: str = ""  # how it stood with the goal of a policy that avoids obstacles

    @property
    def cut_short(self) -> bool:
        """By a trip, even one that the robot got up from, or by an orderly end that nobody asked for."""
        return self.status.tripped or self.status.cause != ENDED or self.status.falls > 0


def deploy(
    policy: PathLike,
    driver: str,
    *,
    arm: bool = False,
    seconds: float | None = None,
    command: Mapping[str, float] | None = None,
    input: str | None = None,
    gamepad: str | None = None,
    bring_up: bool = False,
    say: Callable[[str], None] = lambda line: None,
    watch: Callable[[Deployment], None] = lambda deployment: None,
    **settings: Any,
) -> Outcome:
    """Returns once the robot is safe for good. `settings` are those of `Deployment`.

    Real hardware waits for the operator's arm step, or for `arm`. `watch` is called every second of the policy's run.
    """
    if gamepad and (input := input or "gamepad") != "gamepad":
        raise InputError(f"--gamepad would do nothing with --input {input}. Give one of them")
    if input not in (None, *INPUTS):
        raise unknown("input", input, INPUTS)
    if seconds is not None and not seconds > 0:
        raise InputError(f"--seconds is {seconds}. Give a positive number, or leave it out")
    if bring_up and settings.get("dry_run"):
        raise InputError("--bring-up moves joints, and --dry-run moves nothing. Give one of them")
    if bring_up:
        hung = {"hung": True} if hasattr(driver_class(driver).Options(), "hung") else {}
        settings = {"safety.torque_share": BRING_UP_TORQUE, **hung} | flattened(settings) | {"puppet": True}
    stick_timeout = updated(Safety(), take_section(flattened(settings), "safety")).stick_timeout
    with ExitStack() as stack:
        devices: list[InputDevice] = []
        if input == "gamepad":
            devices.append(stack.enter_context(closing(Gamepad(gamepad or FIRST_GAMEPAD, stick_timeout))))
        has_keyboard = input == "keyboard" or (input != "none" and in_terminal())
        steps, output = (stack.enter_context(ThreadPoolExecutor(1)) for _ in range(2))
        deployment = stack.enter_context(Deployment(policy, driver, **settings))
        if input == "remote":
            if "sticks" not in deployment.hardware.inputs:
                raise InputError(f"{deployment.hardware.name} has no remote. Choose another --input")
            devices.append(Remote(deployment.snapshot, stick_timeout))
        if has_keyboard:
            devices.append(stack.enter_context(closing(Keyboard(needed=deployment.real and not arm))))
        if deployment.real and not (arm or devices):
            raise InputError("a real robot must be armed, and nobody is at a terminal. Pass --arm, or an --input")
        run = Session(deployment, devices, steps, output, command or {}, say, automatic=arm or not deployment.real)
        if bring_up:
            run.prepare_bring_up(asks=has_keyboard)
        elif deployment.commands.missing:
            hints = "".join(f" ({note})" for note in deployment.notes if "goal" in note)
            raise InputError(
                f"the policy needs a goal. Give it as --command {deployment.commands.missing[0]}=...{hints}"
            )
        moves = any(is_rate(name) and value for name, value in (command or {}).items())
        attended = any(isinstance(device, Keyboard) and device.needed for device in devices)  # its loss ends the run
        if deployment.real and moves and not (seconds or attended):  # the loss of a radio would go unnoticed
            seconds = UNATTENDED_TIME
            deployment.notes.append(f"nobody is at a keyboard, so the run ends after {seconds:g} s. See --seconds")
        stack.enter_context(_handled(run.signals()))
        stack.callback(deployment.close)  # while signals are still handled
        try:
            run.until_it_ends(seconds or math.inf, watch)
        except KeyboardInterrupt:
            run.interrupt()
    findings = run.bring_up.findings if run.bring_up else []
    if run.bring_up and not run.bring_up.finished:
        findings.append(Finding("bring-up", False, "it was not finished"))
    goal = deployment.journey.news if deployment.journey else ""
    return Outcome(deployment.status, deployment.recording, run.seconds, deployment.interrupts.any, findings, goal)


@contextmanager
def _handled(handlers: Mapping[int, Callable[[], None]]) -> Iterator[None]:
    taken = [*handlers] if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, lambda number, _: handlers[number]()) for number in taken}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

"""The policy's side of a deployment: it answers the watchdog on a thread of its own, and passes requests on."""

import json
import math
import os
import queue
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from robo_rl.control import links, recorder
from robo_rl.control.commands import Commands
from robo_rl.control.fit import Limits
from robo_rl.control.frame import ERRORS, GAPS, LATENCY, MISSED, MODE, STARTS, TICKS, TIME, Frame, Mode
from robo_rl.control.realtime import POLICY_PRIORITY, Collector, hasten
from robo_rl.control.runner import Cascade, Runner, terms_of
from robo_rl.control.safety import Safety
from robo_rl.drivers import driver_class
from robo_rl.drivers.driver import Hardware
from robo_rl.errors import InputError, first_line
from robo_rl.files import PathLike
from robo_rl.policy.runtime import Policy, load_policy
from robo_rl.settings import flattened, updated

WATCHDOG = "robo_rl.control.watchdog"
CONNECT_TIMEOUT, REQUEST_TIMEOUT = 60.0, 30.0  # s
WATCHDOG_TIMEOUT = 1.0  # s of silence, beyond the policy's time-out, after which the watchdog counts as hung
SETTLE_TIME = 1.5  # s on a zero command, in which a walking robot comes to a stand
SWITCH_INTERVAL = 2e-4  # s for which another Python thread can keep the control thread waiting


class Controller(Protocol):
    def restart(self) -> None: ...

    def step(self) -> None: ...


@dataclass(frozen=True)
class Status:
    mode: str  # passive, ramp, hold, run or safe
    cause: str  # why it is safe
    tripped: bool  # whether that was a trip, rather than the end that was asked for
    ticks: int
    missed: int  # ticks that were skipped, or whose answer came late
    gaps: int  # silences of over half the input time-out
    errors: int  # messages that the driver lost or found damaged
    latency: float  # s from waking to the command going out, in a recent tick


class Deployment:
    """A policy connected to a robot. Nothing is sent to the motors before `arm`.

    `settings` are the driver's options, and the supervisor's as `safety={...}`. A refused step raises `InputError`.
    Use it in a `with` block: leaving that makes the robot safe.
    """

    def __init__(
        self,
        policy: PathLike,
        driver: str,
        *,
        inner: PathLike | None = None,
        record: PathLike | None = None,
        dry_run: bool = False,
        realtime: bool = True,
        cpu: int | None = None,
        on_change: Callable[[Status], None] = lambda status: None,
        **settings: Any,
    ) -> None:
        if sys.platform != "linux":
            raise InputError("deploying needs Linux. Use 'robo-rl play' to watch a policy here")
        if cpu is not None and cpu not in os.sched_getaffinity(0):
            raise InputError(f"CPU {cpu} is not available. Choose from {sorted(os.sched_getaffinity(0))}")
        self.policy, self._inner = load_policy(policy), None if inner is None else load_policy(inner)
        self.terms, kind, options = terms_of(self.policy, self._inner), driver_class(driver), flattened(settings)
        limits = {name: options.pop(name) for name in [*options] if name.startswith("safety.")}
        self.safety = updated(Safety(), {name.removeprefix("safety."): value for name, value in limits.items()})
        self.real, self.recording = kind.real and not dry_run, recorder.new_path(record)
        self.commands = Commands(self.policy.metadata.command, self.safety.command_timeout)
        self._setup: links.Message = {"driver": driver, "options": asdict(updated(kind.Options(), options))}
        self._setup["dry_run"] = dry_run
        self._setup |= {"safety": asdict(self.safety), "realtime": realtime, "cpu": cpu, "rescue": None}
        self._on_change, self._resting = on_change, False
        self._event: links.Message = {"mode": "passive", "cause": "", "trips": 0, "tripped": False}
        self._replies: queue.SimpleQueue[links.Message] = queue.SimpleQueue()
        self._one_request, self._requests, self._closing, self._arming = threading.Lock(), 0, False, False
        with ExitStack() as undo:
            self._log, log_end = map(undo.enter_context, links.pair())
            ready = self._spawn_watchdog()
            undo.callback(self._release_watchdog)
            self.hardware, self.notes = Hardware(**ready["hardware"]), ready["notes"]
            if realtime and not ready["realtime"]:
                self.notes.append("real-time priority is not permitted. Allow it with 'rtprio 50' in limits.conf")
            self.realtime, self.frame = ready["realtime"], Frame(self.terms, self.hardware)
            self._newest, self.controller = self.frame.values.tobytes(), self._controller_for(self.policy)
            described = {"path": str(self.recording), "run": self._setup, "hardware": ready["hardware"]}
            self._recorder = links.spawn(recorder.__name__, described | self._described(), log=log_end)
            log_end.close()
            self._undo = undo.pop_all()
        self._thread = threading.Thread(target=self._serve, name="robo-rl control", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and not issubclass(kind, InputError | KeyboardInterrupt):
            self.stop(f"the program raised {kind.__name__}")
        self.close()

    @property
    def status(self) -> Status:
        event, head = self._event, self.snapshot().head
        counts = [int(head[place]) for place in (TICKS, MISSED, GAPS, ERRORS)]
        return Status(event["mode"], event["cause"], event["tripped"], *counts, latency=float(head[LATENCY]))  # type: ignore[misc]

    @property
    def robot_model(self) -> str:
        return (self._inner or self.policy).metadata.robot_model

    def snapshot(self) -> Frame:
        """A copy of the newest tick: its `reading`, and the `command` that was in force."""
        return self.frame.filled(self._newest)

    def set_command(self, **values: float) -> None:
        """By the policy's field names. Repeat it within `safety.command_timeout`, or its velocities go to zero."""
        self.commands.set(values, time.monotonic())

    def arm(self, in_place: bool = False) -> None:
        """Takes the motors over, and begins the ramp to the default pose. With `in_place` it holds the measured one."""
        self._arming = True
        try:
            self._request("arm", in_place=in_place)
        finally:
            self._arming = False

    def start(self) -> None:
        """From hold, with the policy's memory cleared."""
        if missing := self.commands.missing:
            raise InputError(f"cannot start the policy: it has no goal yet. Give the command '{missing[0]}'")
        self._request("start")

    def hold(self) -> None:
        """Pauses the policy, and keeps its last targets. A legged robot first comes to a stand."""
        try:
            self._rest(True)
            if self._event["mode"] == "run" and self.hardware.safe == "damp":
                self.wait_for("safe", SETTLE_TIME)
            self._request("hold")
        finally:
            self._rest(False)

    def stop(self, cause: str = "emergency stop") -> None:
        """Trips at once. It doesn't wait, so it is safe in a signal handler."""
        links.tell(self._talk, {"id": 0, "step": "stop", "cause": cause})

    def reset(self) -> None:
        """From safe back to passive, if the fault is gone."""
        self._request("reset")

    def swap(self, policy: PathLike) -> None:
        """While passive or holding. With an inner policy, it is the outer one that is swapped."""
        new = load_policy(policy)
        terms = terms_of(new, self._inner)
        Limits(terms, self.hardware)
        laid_out = {name: terms.sensors.get(name) for name in ("scan", "height_scan") if name in terms.inputs}
        if any(getattr(terms, key) != getattr(self.terms, key) for key in ("control_hz", "command", "outputs")) or any(
            self.terms.sensors.get(name) != layout for name, layout in laid_out.items()
        ):
            raise InputError("the new policy has another rate, command, output or scan. Start a new deployment for it")
        controller, commands = self._controller_for(new), Commands(new.metadata.command, self.safety.command_timeout)
        self._request("swap", terms=asdict(terms))
        self.policy, self.terms, self.controller, self.commands = new, terms, controller, commands
        links.tell(self._log, {"time": time.monotonic(), "swap": Path(policy).name})

    def wait_for(self, mode: str, timeout: float = math.inf) -> bool:
        """Returns whether `mode` was reached. A trip ends the wait."""
        end = time.monotonic() + timeout
        while self._event["mode"] not in (mode, "safe") and time.monotonic() < end:
            time.sleep(0.005)
        return bool(self._event["mode"] == mode)

    def close(self) -> None:
        """Makes the robot safe, and finishes the recording."""
        if not self._closing:
            self._closing = True
            links.tell(self._talk, {"id": 0, "step": "end", "cause": "the run was ended", "orderly": True})
            self._thread.join()
            self._undo.close()
            with suppress(subprocess.TimeoutExpired):
                self._recorder.wait(REQUEST_TIMEOUT)

    def _rest(self, resting: bool) -> None:
        self._resting = resting
        if isinstance(self.controller, Cascade):
            self.controller.resting = resting

    def _controller_for(self, policy: Policy) -> Controller:
        if self._inner:
            return Cascade(policy, self._inner, self.frame, self.hardware)
        return Runner(policy, self.frame, self.hardware)

    def _described(self) -> links.Message:
        return {"terms": asdict(self.terms), "robot_model": self.robot_model}

    def _spawn_watchdog(self, rescue: str | None = None) -> links.Message:
        (self._talk, talk), (self._ticks, ticks) = links.pair(), links.pair()
        with talk, ticks:
            setup = self._setup | self._described() | {"rescue": rescue}
            self.watchdog = links.spawn(WATCHDOG, setup, talk=talk, ticks=ticks, log=self._log)
        try:
            self._talk.settimeout(CONNECT_TIMEOUT)
            while (answer := links.hear(self._talk)) and "mode" in answer:
                pass
            self._talk.settimeout(None)
            if not answer or "hardware" not in answer:
                raise InputError(
                    answer["refusal"] if answer else "the driver ended while connecting. See its error above"
                )
        except BaseException as error:
            self._release_watchdog()
            if isinstance(error, TimeoutError):
                raise InputError(f"the driver did not connect in {CONNECT_TIMEOUT:g} s. Check the robot") from None
            raise
        return answer

    def _release_watchdog(self) -> None:
        self._talk.close()
        self._ticks.close()
        try:
            self.watchdog.wait(5)
        except subprocess.TimeoutExpired:
            self.watchdog.kill()
            self.watchdog.wait()

    def _request(self, step: str, **content: Any) -> None:
        with self._one_request:
            self._requests += 1
            links.tell(self._talk, {"id": self._requests, "step": step, "trips": self._event["trips"], **content})
            end = time.monotonic() + REQUEST_TIMEOUT
            while self._thread.is_alive() and time.monotonic() < end:
                with suppress(queue.Empty):
                    if (reply := self._replies.get(timeout=0.05))["reply"] == self._requests:
                        if reply["refusal"]:
                            raise InputError(reply["refusal"])
                        return
        self.stop("the watchdog did not answer")
        raise InputError(f"cannot {step}: {self._event['cause'] or 'the watchdog did not answer'}. Start anew")

    def _serve(self) -> None:
        interval, collector = sys.getswitchinterval(), Collector()
        sys.setswitchinterval(SWITCH_INTERVAL)
        if self._setup["realtime"]:
            hasten(POLICY_PRIORITY, self._setup["cpu"])
        try:
            failure = self._loop(collector)
        finally:
            collector.close()
            sys.setswitchinterval(interval)
        if failure and not (self._event["mode"] == "safe" and self.watchdog.poll() in (0, None) and "died" in failure):
            self._rescue(failure)

    def _loop(self, collector: Collector) -> str:
        """Until the watchdog ends or hangs. Returns which."""
        frame, starts, sockets = self.frame, 0.0, [self._talk, self._ticks]
        patience = WATCHDOG_TIMEOUT + self.safety.policy_timeout + 1 / self.terms.control_hz
        while True:
            ready = select.select(sockets, [], [], patience)[0]
            if self._ticks in ready and self._take_newest_frame():
                now = frame.head[TIME]
                frame["command"][:] = self.commands.at(math.inf if self._resting else now)
                if frame.head[MODE] == Mode.RUN:
                    try:
                        if frame.head[STARTS] != starts:
                            starts = frame.head[STARTS]
                            self.controller.restart()
                        self.controller.step()
                    except Exception as error:
                        self.stop(f"the policy failed: {first_line(error)}")
                        continue
                frame.echo[0], frame.echo[1] = now, starts
                links.offer(self._ticks, frame.answer)
                self._newest = frame.values.tobytes()
                collector.tidy(now)
            if self._talk in ready:
                if (message := links.hear(self._talk)) is None:
                    return "the watchdog's process died"
                if "reply" in message:
                    self._replies.put(message)
                else:
                    self._changed(message)
            if not ready and not self._arming:
                return "the watchdog's process hung"

    def _take_newest_frame(self) -> bool:
        taken = False
        with suppress(BlockingIOError, ConnectionError):
            while self._ticks.recv_into(self.frame.values, 0, socket.MSG_DONTWAIT):  # type: ignore[arg-type]
                taken = True
                if not select.select([self._ticks], [], [], 0)[0]:
                    break
        return taken

    def _changed(self, event: Mapping[str, Any]) -> None:
        self._event = dict(event)
        try:
            self._on_change(self.status)
        except Exception as error:
            self.stop(f"on_change raised {type(error).__name__}: {first_line(error)}")

    def _rescue(self, cause: str) -> None:
        """The robot still follows the last command of a watchdog that failed, so a new one makes it safe."""
        self.watchdog.kill()
        self._release_watchdog()
        if self.real and (self._arming or self._event["mode"] != "passive" or self._event["trips"]):
            try:
                self._spawn_watchdog(rescue=cause)
                self.watchdog.wait()
            except InputError as error:
                cause += f", and THE ROBOT COULD NOT BE MADE SAFE: {error}"
        event = {"mode": "safe", "cause": cause, "trips": -1, "tripped": True, "time": time.monotonic()}
        links.offer(self._log, json.dumps(event).encode())
        self._changed(event)

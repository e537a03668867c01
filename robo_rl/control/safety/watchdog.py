"""The only process that writes to the motors. It keeps the time, and asks the policy's process for each target.

If that process hangs or dies, the robot goes safe. Its answers count only within the run that they were asked for, and
its requests only if it knew of every trip, so it can't move the robot when it wakes up.
"""

import math
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from robo_rl import links
from robo_rl.control.fit import PolicySpec
from robo_rl.control.frame import BATTERY, BUTTONS, ERRORS, LATENCY, LATENESS, MISSED, REMOTE_NEWS, TICKS, TIME, Mode
from robo_rl.control.realtime import WATCHDOG_PRIORITY, ManualGC, Rate, raise_priority
from robo_rl.control.safety.settings import Safety
from robo_rl.control.safety.supervisor import Supervisor
from robo_rl.control.skills.acts import Act
from robo_rl.drivers import driver_class
from robo_rl.drivers.driver import Driver, Hardware
from robo_rl.errors import InputError, first_line, refusing
from robo_rl.settings import updated

FIRST_READING = 1.5  # s to wait for each source
LINGER = 0.5  # s of safe commands before it ends, so that some arrive over a link that loses many
ENDINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Watchdog:
    def __init__(self, driver: Driver, setup: links.Message, sockets: Mapping[str, socket.socket]) -> None:
        self.driver = driver
        self.dry_run = setup["dry_run"]
        self.talk = sockets["talk"]
        self.ticks = sockets["ticks"]
        self.log = sockets["log"]
        spec = PolicySpec(**setup["terms"])
        self.safety = Safety(**setup["safety"])
        if not isinstance(hardware := driver.connect(), Hardware):
            raise InputError("the driver's connect() gave no Hardware. Return one")
        acts = [Act.read(entry) for entry in setup["acts"]]
        self.supervisor = Supervisor(spec, hardware, self.safety, self._announce, setup["supported"], acts)
        self.frame = self.supervisor.frame
        self.every = max(int(hardware.rate_hz / spec.control_hz + 1e-6), 1)  # ticks to each of the policy's
        self.pace = Rate(1 / (spec.control_hz * self.every))
        self.enabled = False  # from then on, a command goes out at every tick
        self.ends_at = math.inf
        self.signalled = 0
        self._listening = [self.talk]
        self._asked_at = self._last_tick = 0.0
        self._waiting_since: float | None = None  # for an answer
        self._late_share = 0.0
        self._logged: tuple[object, ...] = (Mode.PASSIVE, 0)
        self._noted = {"warning": "", "refusal": "", "skill": acts[0].name}
        self._unheard_trip = ""
        driver.wait = self._wait_while_arming
        self._await_sources()

    def _await_sources(self) -> None:
        hardware = self.supervisor.hardware
        reading = self.frame.reading
        start = time.monotonic()
        while True:
            self.driver.read(reading)
            if reading.heard.all():
                return
            if time.monotonic() - start > FIRST_READING:
                source = hardware.sources[int(reading.heard.argmin())]
                raise InputError(f"nothing usable came from {source}. {self.driver.silence(source)}")
            time.sleep(self.pace.period)

    def run(self) -> None:
        collector = ManualGC()
        self._restart_clock()
        while (now := time.monotonic()) < self.ends_at or self.supervisor.lowering:
            collector.tidy(now)
            if self.supervisor.lowering:
                self.ends_at = max(self.ends_at, now + LINGER * (self.enabled and self.driver.real))
            self._tick()
        if self._unheard_trip:  # only now, as a terminal that takes no output would block the loop
            with suppress(OSError):
                print(f"robo-rl: safety trip: {self._unheard_trip}", file=sys.stderr, flush=True)

    def _use_driver(self, call: Callable[[Any], None], argument: object) -> None:
        """Whatever goes wrong in it, the loop goes on, and keeps trying to send the safe command."""
        try:
            call(argument)
        except Exception as error:
            self.supervisor.trip(f"the driver failed: {first_line(error)}")

    def _tick(self) -> None:
        pace = self.pace
        head = self.frame.head
        reading = self.frame.reading
        turn = pace.tick // self.every
        skipped = pace.wait()
        woke = time.monotonic()
        asks = pace.tick // self.every != turn
        self._use_driver(self.driver.read, reading)
        now = time.monotonic()
        self._watch_deadlines(woke, skipped, asks)
        if asks:
            head[TIME] = now
            head[BUTTONS] = reading.buttons
            head[ERRORS] = reading.errors
            head[BATTERY] = reading.battery
            head[REMOTE_NEWS] = reading.remote_news
            head[LATENESS] = woke - pace.deadline + skipped * pace.period
            links.offer(self.ticks, self.frame.values)
            self._asked_at = now
            self._waiting_since = self._waiting_since or now
        self.supervisor.check(now)
        # A slow answer must not hold up this tick's command. It is taken at a later tick.
        self._take_answers(pace.deadline + 0.7 * pace.period if asks else 0.0)
        self._write(time.monotonic())
        if asks:
            head[LATENCY] = time.monotonic() - woke
            links.offer(self.log, self.frame.values)
        self._serve()

    def _watch_deadlines(self, now: float, skipped: int, asks: bool) -> None:
        head = self.frame.head
        period = self.pace.period
        timeout = self.safety.policy_timeout
        held_up = now - self._last_tick - period
        self._last_tick = now
        self._take_answers(0.0)
        unanswered = asks and self._waiting_since is not None
        late = skipped + unanswered * self.every
        head[TICKS] += 1 + skipped
        head[MISSED] += skipped + unanswered
        self._late_share += (late - self._late_share * (1 + skipped)) * min(period, 1 / (1 + skipped))
        if self.supervisor.mode is Mode.PASSIVE:
            self._late_share = 0.0
        elif held_up > timeout:
            self.supervisor.trip(f"missed deadlines: the watchdog was held up for {1e3 * held_up:.0f} ms")
        elif self._waiting_since and (waited := now - self._waiting_since) > max(timeout, period * self.every):
            self.supervisor.trip(f"missed deadlines: the policy's process has not answered for {1e3 * waited:.0f} ms")
        elif self._late_share > self.safety.late_share:
            self.supervisor.trip(f"missed deadlines: {self._late_share:.0%} of the ticks are late")

    def _take_answers(self, until: float) -> None:
        frame = self.frame
        while self._waiting_since and self._listening:
            if not select.select([self.ticks], [], [], max(until - time.monotonic(), 0.0))[0]:
                return
            try:
                size = self.ticks.recv_into(frame.answer)  # type: ignore[arg-type]
            except ConnectionError:
                size = 0
            if size != frame.answer.nbytes:
                return
            answered, _ = frame.echo.tolist()
            # The age that counts is that of the readings behind the targets in force.
            self._waiting_since = None if answered == self._asked_at else answered + self.pace.period * self.every
            self.supervisor.accept(time.monotonic())

    def _write(self, now: float) -> None:
        self.supervisor.decide(now)
        self.driver.supported = self.supervisor.supported
        if self.enabled:
            self._use_driver(self.driver.write, self.frame.command)

    def _serve(self) -> None:
        if self.signalled:
            self._end(f"the watchdog was told to end ({signal.Signals(self.signalled).name})")
        while self._listening and select.select(self._listening, [], [], 0)[0]:
            if (request := links.hear(self.talk)) is None:
                self._listening = []
                self._end("the policy's process died")
                return
            try:
                self._obey(request)
                refusal = None
            except InputError as error:
                refusal = str(error)
            links.tell(self.talk, {"reply": request["id"], "refusal": refusal})

    def _obey(self, request: links.Message) -> None:
        supervisor = self.supervisor
        step = request["step"]
        if step == "ping":
            pass
        elif step == "stop":
            supervisor.trip(request["cause"])
            self._write(time.monotonic())
        elif step == "wind down":
            supervisor.end(request["cause"], time.monotonic())
        elif step == "supported":
            supervisor.confirm_support()
        elif step == "end":
            self._end(request["cause"], orderly=True)
        elif request["trips"] != supervisor.trips or self.ends_at < math.inf:
            raise InputError(f"cannot {step}: the robot has gone safe ({supervisor.cause})")
        elif step == "arm":
            self._arm(request["in_place"])
        elif step == "reset":
            supervisor.reset(time.monotonic())
        elif step == "swap":
            supervisor.swap(Act.read(request["act"]))
        elif step == "switch":
            supervisor.switch(request["index"])
        elif step == "hold":
            supervisor.hold(time.monotonic())
        else:
            supervisor.start(request["index"])

    def _arm(self, in_place: bool) -> None:
        supervisor = self.supervisor
        supervisor.require_fit_to_arm(time.monotonic())
        if not self.enabled and not self.dry_run:
            self._enable()
        if fault := supervisor.present_fault(now := time.monotonic()):  # the motors are ours, and need a command
            supervisor.trip(fault)
        supervisor.arm(now, in_place)

    def _enable(self) -> None:
        try:
            with refusing("cannot arm", "Check the connection", (Exception,)):
                self.driver.enable()
        finally:
            self._restart_clock()
        # What waited to be read in the meantime may be seconds old, so the ramp starts from a later sample.
        self._use_driver(self.driver.read, self.frame.reading)
        flushed = time.monotonic()
        heard = self.frame.reading.heard
        while (heard < flushed).any() and time.monotonic() - flushed <= max(self.supervisor.monitor.timeouts):
            self._tick()
        self.enabled = True
        self.ends_at += LINGER  # if it was told to end meanwhile

    def _wait_while_arming(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self._restart_clock()
        while True:
            self._tick()
            self.supervisor.require("arm", Mode.PASSIVE)
            self.supervisor.require_sound(now := time.monotonic(), "arm")
            if now >= end:
                return

    def rescue(self, cause: str, frame: list[float]) -> None:
        """In place of a watchdog that failed, and left the command of `frame` in force."""
        self.supervisor.take_over(self.frame.filled(np.array(frame).tobytes()).command)
        self.supervisor.check(time.monotonic())
        self.enabled = True
        self._end(cause)

    def _restart_clock(self) -> None:
        self.pace.restart()
        self._last_tick = time.monotonic()
        self._waiting_since = None

    def _end(self, cause: str, orderly: bool = False) -> None:
        """Of this process. `run` gives legs that are giving way their time for it."""
        self.supervisor.trip(cause, orderly)
        if self.ends_at == math.inf:
            self._write(now := time.monotonic())
            self.ends_at = now + LINGER * (self.enabled and self.driver.real)

    def _announce(self) -> None:
        supervisor = self.supervisor
        repertoire = supervisor.repertoire
        news = {"warning": supervisor.reserves.warning, "refusal": repertoire.refusal, "skill": repertoire.act.name}
        event = {"mode": supervisor.mode.name.lower(), "cause": supervisor.cause, "trips": supervisor.trips}
        event |= {"time": time.monotonic(), "tripped": supervisor.tripped}
        if self._logged != (supervisor.mode, supervisor.trips):
            links.tell(self.log, event)
        for kind, text in news.items():
            if text and text != self._noted[kind] and not (kind == "skill" and repertoire.is_plain):
                links.tell(self.log, {"time": event["time"], kind: text})
        self._logged = (supervisor.mode, supervisor.trips)
        self._noted = news
        event |= news | {"balancing": supervisor.balancing, "ending": supervisor.ending}
        event |= {"fallen": supervisor.fallen, "falls": supervisor.falls, "done": repertoire.is_done}
        event["next"] = repertoire.next_act.name
        event["switching"] = "" if repertoire.wanted is None else repertoire.acts[repertoire.wanted].name
        if not links.tell(self.talk, event) and event["tripped"]:
            self._unheard_trip = supervisor.cause


def main() -> None:
    setup, sockets = links.spawned()
    signals: list[int] = []
    for ending in ENDINGS:
        signal.signal(ending, lambda number, _: signals.append(number))
    kind = driver_class(setup["driver"])
    skill = Act.read(setup["acts"][0]).skill
    wanted = PolicySpec(**setup["terms"]).wanted(setup["robot_model"], setup["scene"], skill)
    with closing(kind(updated(kind.Options(), setup["options"]), wanted)) as driver:
        try:
            watchdog = Watchdog(driver, setup, sockets)
        except (InputError, OSError) as error:
            links.tell(sockets["talk"], {"refusal": str(error)})
            return
        for ending in ENDINGS:
            signal.signal(ending, lambda number, _: setattr(watchdog, "signalled", number))
        watchdog.signalled = next(iter(signals), 0)
        if setup["rescue"]:
            watchdog.rescue(**setup["rescue"])
        hardware = watchdog.supervisor.hardware
        realtime = setup["realtime"] and raise_priority(WATCHDOG_PRIORITY, setup["cpu"])
        ready = {"hardware": asdict(hardware), "notes": driver.notes, "realtime": realtime}
        links.tell(sockets["talk"], ready)
        watchdog.run()


if __name__ == "__main__":
    main()

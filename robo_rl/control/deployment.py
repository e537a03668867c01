"""The policy's side of a deployment: it answers the watchdog on a thread of its own, and passes requests on."""

import atexit
import math
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, Self

from onnxruntime import RunOptions

from robo_rl import links
from robo_rl.control.fit import Limits, PolicySpec, limp_joints, unchecked
from robo_rl.control.frame import BATTERY, ERRORS, GAPS, LATENCY, MISSED, TICKS, TIME, Frame
from robo_rl.control.inference.commands import Commands
from robo_rl.control.inference.neutral_command import NeutralCommand
from robo_rl.control.inference.runner import Cascade, Runner, spec_of
from robo_rl.control.inference.sight import Sight, SightOptions
from robo_rl.control.inference.steering import Controller, Steering
from robo_rl.control.inference.switchboard import MUTED, Switchboard
from robo_rl.control.inference.timing import require_quick_enough
from robo_rl.control.navigation.mission import NO_GOAL, Mission
from robo_rl.control.realtime import POLICY_PRIORITY, ManualGC, raise_priority
from robo_rl.control.recording import recorder
from robo_rl.control.safety.clearance import Names, listed, name_of, require_proven
from robo_rl.control.safety.guard import Guard, avoids_obstacles
from robo_rl.control.safety.settings import Safety
from robo_rl.control.safety.shutdown import Interrupts, shut_down
from robo_rl.control.safety.watchdog_link import ENDED, EXIT_TIMEOUT, REQUEST_TIMEOUT, WatchdogLink
from robo_rl.control.skills.acts import Act, acts_of, fields_of, notes_on, together
from robo_rl.control.status import Status
from robo_rl.drivers import driver_class
from robo_rl.drivers.driver import Hardware, Reading
from robo_rl.errors import InputError, first_line, unknown
from robo_rl.files import PathLike
from robo_rl.maps.outline import Lidar
from robo_rl.policy.metadata import OBJECT_POSE, named_images
from robo_rl.policy.runtime import Policy, load_policy
from robo_rl.policy.skill import CLIP
from robo_rl.settings import flattened, take_section, updated

SWITCH_INTERVAL = 2e-4  # s for which another Python thread can keep the control thread waiting
HELD = "Hold it or hang it up while it is armed, and let go as the policy starts"
UNHELD = "Nothing holds it here, so arming starts the policy. A real one must be held until then: see --gantry"


class Deployment:
    """A policy connected to a robot. Nothing is sent to the motors before `arm`.

    `settings` are the driver's options, and the supervisor's as `safety={...}`. A refused step raises `InputError`.
    `skills` are further policies to `switch` to. Cameras are `sight={...}`.
    If `unfed`, the policy only describes the robot, and cannot be started.
    A policy that avoids obstacles has a `journey`, which leads it across a ROS `map` if one is given.
    A real robot takes only policies that have passed `check`, or are named in `allow_unchecked`. If `puppet`, the
    policy never runs, and the caller sets a `controller` of its own.
    Use it in a `with` block: leaving that is an orderly `end`. For a robot that balances, that waits for
    `confirm_support`, unless it is `supported` throughout, as by a slack rope.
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
        unfed: bool = False,
        map: PathLike | None = None,
        allow_unchecked: Names = (),
        supported: bool = False,
        puppet: bool = False,
        skills: Sequence[PathLike] = (),
        **settings: Any,
    ) -> None:
        if sys.platform != "linux":
            raise InputError("deploying needs Linux. Use 'robo-rl play' to watch a policy here")
        if cpu is not None and cpu not in os.sched_getaffinity(0):
            raise InputError(f"CPU {cpu} is not available. Choose from {sorted(os.sched_getaffinity(0))}")
        self.policy = load_policy(policy)
        self._inner = None if inner is None else load_policy(inner)
        self._others = [load_policy(each) for each in ([skills] if isinstance(skills, str | Path) else skills)]
        policies = [self.policy, *self._others]
        if self._inner and (self._others or self._inner.metadata.skill):
            raise InputError("an outer policy can't share a robot with skills. Leave out --inner, or the skills")
        kind = driver_class(driver)
        options = flattened(settings)
        self.safety = updated(Safety(), take_section(options, "safety"))
        cameras = take_section(options, "sight")
        self.real = kind.real and not dry_run
        self.recording = recorder.new_path(record)
        self._allowed = listed(allow_unchecked)
        self._drives = not (dry_run or unfed or puppet)
        self.commands = Commands(fields_of(policies), self.safety.command_timeout)
        if map is not None and hasattr(kind.Options(), "obstacles"):  # a simulator's are the map's, unless it is told
            options.setdefault("obstacles", str(map))
        setup: links.Message = {"driver": driver, "options": asdict(updated(kind.Options(), options))}
        setup |= {"dry_run": dry_run, "safety": asdict(self.safety), "realtime": realtime, "cpu": cpu}
        setup |= {"supported": supported, "allow_unchecked": self._allowed}
        self._on_change = on_change
        self._run_options = RunOptions()
        self.supported = supported
        self.interrupts = Interrupts(self.stop)
        with ExitStack() as undo:
            self.journey = self._mission_across(map)
            undo.callback(self.journey.close if self.journey else lambda: None)
            sight = updated(SightOptions(), cameras)
            self._newest = b""
            own = None if sight.wrist or unfed else kind.camera(self.policy.metadata, self._reading)
            self.sight = undo.enter_context(closing(Sight(sight, self.policy.metadata, own)))
            self._own = ("image", *OBJECT_POSE) if unfed else self.sight.inputs
            self.acts = acts_of(policies, [self._spec_of(each) for each in policies])
            if puppet:  # no policy runs, so none sets the pose or the time
                self.acts = [replace(act, skill=None, ups=[]) for act in self.acts]
            self.spec = together(self.acts)
            for each in () if unfed or puppet else policies:
                require_quick_enough(self._chain(each), self.safety.policy_timeout)
            described = {
                "terms": asdict(self.spec),
                "acts": [asdict(act) for act in self.acts],
                "robot_model": self.robot_model,
                "scene": self.policy.metadata.scene,
            }
            self._log, log_end = (undo.enter_context(end) for end in links.pair())
            self._link = link = self._connect(setup | described)
            undo.enter_context(link.ticks)
            undo.callback(link.close)
            self.hardware = Hardware(**link.ready["hardware"])
            self.sight.add_drivers(self.hardware.cameras)
            for each in () if unfed else [*self._chain(self.policy), *self._others]:
                self.sight.require(each)
            self.realtime = link.ready["realtime"]
            self.spec = self._layout = self.spec.on(self.hardware)
            described["terms"] = asdict(self.spec)
            self.notes = link.ready["notes"] + unchecked(self._inner or self.policy, self.spec) * kind.real
            for act in self.acts if kind.real else ():
                lacks = unchecked(policies[act.policy], act.spec) if act.policy and not act.clip else []
                self.notes += [f"'{act.name}': {note}" for note in lacks]
            self.notes += self._cleared(*policies, self._inner) + notes_on(self.acts)
            self.notes += limp_joints(self.spec, self.hardware)
            if self.spec.footing == "balances" and not self.acts[0].rises:
                self.notes.append(f"this robot falls without its policy. {UNHELD if self.hardware.unheld else HELD}")
            if realtime and not self.realtime:
                self.notes.append("real-time priority is not permitted. Allow it with 'rtprio 50' in limits.conf")
            self.frame = Frame(self.spec, self.hardware)
            self._newest = self.frame.values.tobytes()
            self.controller: Controller | None = None if unfed or puppet else self._controller_for(self.policy)
            self._rest = self._rest_for(self.policy)
            self._incoming: list[tuple[Controller, NeutralCommand]] = []
            described |= {"path": str(self.recording), "run": setup, "hardware": link.ready["hardware"]}
            self._recorder = links.spawn(recorder.__name__, described, log=log_end)
            log_end.close()
            self._undo: ExitStack | None = undo.pop_all()
        self._thread = threading.Thread(target=self._serve, args=(realtime, cpu), name="robo-rl control", daemon=True)
        self._thread.start()
        link.listen(self._changed, (lambda: self.snapshot().values.tolist()) if self.real else None)
        if not self.stands:  # a program that just ends would drop it
            atexit.register(self.close)

    def _connect(self, setup: links.Message) -> WatchdogLink:
        try:
            return WatchdogLink(setup, self._log)
        except InputError as error:
            try:  # so that nobody mends a cable only to learn that the policy is refused
                self._cleared(self.policy, self._inner, *self._others)
            except InputError as refusal:
                raise InputError(f"{error}. Also, {refusal}") from None
            raise

    def _cleared(self, *policies: Policy | None, allow_unchecked: Names = ()) -> list[str]:
        """Notes on those that only the operator's word lets pass."""
        judged = policies if self.real and self._drives else ()
        allowed = [*self._allowed, *listed(allow_unchecked)]
        return [note for policy in judged if policy for note in require_proven(policy, allowed)]

    def _chain(self, policy: Policy) -> list[Policy]:
        return [policy, self._inner] if self._inner else [policy]

    def _spec_of(self, policy: Policy) -> PolicySpec:
        named = [name for each in self._chain(policy) for name in named_images(each.inputs)]  # `Sight` refuses these
        return replace(spec_of(policy, self._inner, [*self._own, *named]), in_charge=self._drives)

    def _mission_across(self, map: PathLike | None) -> Mission | None:
        metadata = self.policy.metadata
        inputs = self.policy.inputs
        on_floor = {*self.commands.names} - {"height"} == {*"xy"} and {"scan", "base_pos"} <= {*inputs}
        if not (on_floor and avoids_obstacles(metadata.sensors)):
            if map is not None:
                raise InputError("a map is for a 'navigate' policy, or another with a goal and a lidar. Leave it out")
            return None
        outline = Lidar.stated(metadata.sensors["scan"], math.prod(inputs["scan"])).outline
        return Mission(outline, metadata.crouch, self.safety.patience, map)

    def _reading(self) -> Reading | None:
        return self.snapshot().reading if self._newest else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and issubclass(kind, KeyboardInterrupt):
            self.interrupts.count()
        elif kind and not issubclass(kind, InputError):
            self.give_up(f"the program raised {kind.__name__}")
        self.close()

    @property
    def status(self) -> Status:
        event = self._link.event
        head = self.snapshot().head
        places = {"ticks": TICKS, "missed": MISSED, "gaps": GAPS, "errors": ERRORS}
        counts: dict[str, Any] = {name: int(head[place]) for name, place in places.items()}
        told = {key.name: event[key.name] for key in fields(Status) if key.name in event}
        if isinstance(self.controller, Switchboard) and self.controller.is_muted and told["mode"] == "run":
            told["warning"] = "; ".join(filter(None, [told["warning"], MUTED]))
        battery = None if math.isnan(head[BATTERY]) else float(head[BATTERY])
        return Status(**told, **counts, latency=float(head[LATENCY]), battery=battery)

    @property
    def stands(self) -> bool:
        """Whether the robot stays up without its policy. A biped, a two-wheeler or a multirotor does not."""
        return self.spec.footing == "stands"

    @property
    def robot_model(self) -> str:
        return (self._inner or self.policy).metadata.robot_model

    def snapshot(self) -> Frame:
        """A copy of the newest tick: its `reading`, and the `command` that was in force."""
        return self.frame.filled(self._newest)

    def set_command(self, /, **values: float) -> None:
        """By the policy's field names. Repeat it within `safety.command_timeout`, or its velocities go to zero.

        A goal to which the map has no way is refused, and the robot then stays where it is.
        """
        self.commands.set(values, now := time.monotonic())
        if self.journey and {*"xy"} & {*values} and not self.commands.missing:
            while not self.snapshot().head[TIME] and time.monotonic() < now + REQUEST_TIMEOUT:
                time.sleep(0.005)  # for the first reading
            goal = dict(zip(self.commands.names, self.commands.at(now).tolist(), strict=True))
            self.journey.aim(self.snapshot().reading.base_pos, goal["x"], goal["y"])

    def arm(self, in_place: bool = False) -> None:
        """Takes the motors over, and begins the ramp to the default pose. With `in_place` it holds the measured one.

        For a rise there is no ramp: the robot lies, damped, until the start.
        """
        if self._link.event["mode"] == "passive" and len(self.acts) > 1:
            self._link.request("switch", index=self._next_index())
        self._link.request("arm", in_place=in_place)

    def start(self, *, needs_object: bool = True, wait: bool = True) -> None:
        """From hold, with the policy's memory cleared unless it is balancing. Let go of a robot that can't stand.

        Without `needs_object`, its markers may be hidden. A clip or a rise begins as after a `switch`.
        """
        if (missing := self.commands.missing) and not self.journey:
            raise InputError(f"cannot start the policy: it has no goal yet. Give the command '{missing[0]}'")
        if self.controller is None:
            raise InputError("cannot start the policy: it was loaded only to describe the robot")
        if fault := self.sight.fault(needs_object):
            raise InputError(f"cannot start the policy: {fault}. Put that right first")
        self._ask_for("start", self._next_index(), wait)

    def switch(self, name: str, wait: bool = True) -> None:
        """To another of the policies, or to its clip `NAME:N`. A walker first comes to a stand.

        After a fall, a switch to the rise is your word that it may get up. While passive, it chooses the one to begin.
        Unless you `wait` until it has taken over, a late refusal is only in `status`.
        """
        index = self._index_of(name)
        if self.commands.missing:
            raise InputError(f"cannot switch: there is no goal yet. Give the command '{self.commands.missing[0]}'")
        if CLIP in self.acts[index].spec.command:
            self.commands.set({CLIP: self.acts[index].clip}, time.monotonic())
        self._ask_for("switch", index, wait)

    def _ask_for(self, step: str, index: int, wait: bool) -> None:
        self._link.request(step, index=index)
        name = self.acts[index].name
        while wait and (event := self._link.event)["switching"] == name:
            time.sleep(0.005)
        if wait and event["refusal"].startswith(f"'{name}' "):
            raise InputError(event["refusal"])

    def _index_of(self, name: str) -> int:
        """A policy's name alone stands for the clip that the command `clip` has chosen."""
        names = [act.name for act in self.acts]
        if name not in names and f"{name}:0" in names:
            name += f":{round(self.commands.at(math.inf)[self.commands.names.index(CLIP)])}"
        if name not in names:
            raise unknown("skill", name, names)
        return names.index(name)

    def _next_index(self) -> int:
        """Of the act that a start begins."""
        act = self.acts[self._index_of(self._link.event["next"])]
        return self._index_of(name_of([self.policy, *self._others][act.policy]))

    def hold(self) -> None:
        """Pauses the policy, and keeps its last targets. A legged robot first comes to a stand.

        A robot that can't stand stays where it is under its policy, on a neutral command.
        A clip or a rise first comes to its end.
        """
        self._link.request("hold")
        while self._link.event["mode"] == "run":
            time.sleep(0.005)

    def confirm_support(self) -> None:
        """Your word that a robot that balances is held or hung. In hold, it stops the policy. Refused in flight."""
        # It means nothing in other modes, and waiting behind an arming would keep the caller from reading a stop.
        if self._link.event["mode"] in ("hold", "run"):
            self._link.request("supported")

    def end(self, cause: str = ENDED) -> None:
        """Begins an orderly end, which leads to safe. It doesn't wait, so it is safe in a signal handler.

        Legs come to a stand and give way slowly, a multirotor lands, and a balancer goes on until `confirm_support`.
        """
        self._link.tell("wind down", cause=cause)

    def give_up(self, cause: str) -> None:
        """For a fault that leaves the policy able to run. It trips, unless the robot would fall."""
        (self.end if self._link.event["balancing"] else self.stop)(cause)

    def stop(self, cause: str = "emergency stop") -> None:
        """Trips at once. It doesn't wait, so it is safe in a signal handler."""
        self._link.tell("stop", cause=cause)

    def reset(self) -> None:
        """From safe back to passive, if the fault is gone. A mission's goal is forgotten, as it is by `swap`."""
        self._link.request("reset")
        self._forget_goal()

    def _forget_goal(self) -> None:
        if self.journey:
            self.journey.cancel(NO_GOAL)

    def swap(self, policy: PathLike, allow_unchecked: Names = ()) -> None:
        """While passive or holding. With an inner policy, it is the outer one that is swapped.

        The new one takes a robot that is balancing over at once.
        """
        waived = self._cleared(new := load_policy(policy), allow_unchecked=allow_unchecked)
        if self._others or new.metadata.skill or self.policy.metadata.skill:
            raise InputError("skills are not swapped. Give them all to a new deployment, and switch between them")
        spec = self._spec_of(new).on(self.hardware)
        Limits(spec, self.hardware)
        if difference := spec.unlike(self._layout) or "has another command" * (spec.command != self.spec.command):
            raise InputError(f"the new policy {difference}. Start a new deployment for it")
        self.sight.require(new)
        require_quick_enough(self._chain(new), self.safety.policy_timeout)
        controller = self._controller_for(new)
        commands = Commands(new.metadata.command, self.safety.command_timeout)
        self._incoming = [(controller, rest := self._rest_for(new))]
        try:
            self._link.request("swap", act=asdict(act := Act(name_of(new), spec)))
            self.policy = new
            self.acts = [act]
            self.spec = spec
            self.controller = controller
            self.commands = commands
            self._rest = rest
        finally:
            self._incoming = []
        self._link.setup |= {"terms": asdict(spec), "acts": [asdict(act)]}
        self._forget_goal()
        links.tell(self._log, {"time": time.monotonic(), "swap": Path(policy).name})
        for note in waived:
            links.tell(self._log, {"time": time.monotonic(), "warning": note})

    def wait_for(self, mode: str, timeout: float = math.inf) -> bool:
        """Returns whether `mode` was reached. A trip ends the wait."""
        end = time.monotonic() + timeout
        while self._link.event["mode"] not in (mode, "safe") and time.monotonic() < end:
            time.sleep(0.005)
        return bool(self._link.event["mode"] == mode)

    def close(self) -> None:
        """Ends in order, waits until the robot is safe, and finishes the recording."""
        undo = self._undo
        self._undo = None
        if not undo:
            return
        atexit.unregister(self.close)
        try:
            shut_down(self)
        finally:
            self._link.close()
            self._run_options.terminate = True  # in case the policy hangs
            self._thread.join(EXIT_TIMEOUT)
            undo.close()
            with suppress(subprocess.TimeoutExpired):
                self._recorder.wait(REQUEST_TIMEOUT)

    def _rest_for(self, policy: Policy) -> NeutralCommand:
        return NeutralCommand(self._inner or policy, self.stands, fields_of([self._inner or policy, *self._others]))

    def _controller_for(self, policy: Policy) -> Controller:
        if self._inner:
            guard = Guard.of(self.spec, self.safety)
            return Cascade(policy, self._inner, self.frame, self.hardware, self._run_options, self.sight, guard)
        policies = [policy, *self._others]
        runners = [Runner(each, self.frame, self.hardware, self._run_options, sight=self.sight) for each in policies]
        return Switchboard(self.acts, runners, self.frame, self.commands) if len(self.acts) > 1 else runners[0]

    def _serve(self, realtime: bool, cpu: int | None) -> None:
        """Until the watchdog is gone."""
        interval = sys.getswitchinterval()
        collector = ManualGC()
        frame = self.frame
        steering = Steering(frame, 1 / self.spec.control_hz, self.journey)
        sys.setswitchinterval(SWITCH_INTERVAL)
        if realtime:
            raise_priority(POLICY_PRIORITY, cpu)
        try:
            while self._take_newest_frame():
                # The watchdog has the new policy's gains before `swap` hears that it has.
                if steering.is_new_start and (incoming := self._incoming):
                    self.controller, self._rest = incoming[0]
                try:
                    steering.answer(self.controller, self.commands, self._rest)
                except Exception as error:
                    # An inner policy can still bring the robot down when the outer one, or its camera, has failed.
                    (self.give_up if steering.has_reserve else self.stop)(f"the policy failed: {first_line(error)}")
                    continue
                links.offer(self._link.ticks, frame.answer)
                self._newest = frame.values.tobytes()
                collector.tidy(frame.head[TIME])
        finally:
            collector.close()
            sys.setswitchinterval(interval)

    def _take_newest_frame(self) -> bool:
        ticks = self._link.ticks
        with suppress(OSError, ValueError):  # it was closed
            while ticks.recv_into(self.frame.values):  # type: ignore[arg-type]
                if not select.select([ticks], [], [], 0)[0]:
                    return True
        return False

    def _changed(self) -> None:
        try:
            self._on_change(self.status)
        except Exception as error:
            self.give_up(f"on_change raised {type(error).__name__}: {first_line(error)}")

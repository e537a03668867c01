"""The `TeachingEnvironment` of the simulator."""

import threading
from collections.abc import Callable
from contextlib import suppress

import torch

from robo_rl.control.fit import PolicySpec
from robo_rl.control.frame import ASKED, STARTS, Mode
from robo_rl.control.realtime import Rate
from robo_rl.control.safety.settings import Safety
from robo_rl.control.safety.supervisor import Supervisor
from robo_rl.drivers.driver import Hardware
from robo_rl.errors import InputError
from robo_rl.learn.export import describe
from robo_rl.scenes.camera import Camera
from robo_rl.simulation.cameras import Cameras
from robo_rl.teaching.actor import Actor
from robo_rl.teaching.run import TeachingRun
from robo_rl.teaching.task_state import BASE, Sensed
from robo_rl.vision.cameras import Pixels


class SimEnvironment:
    """Each episode is in a new draw of the task's randomized world."""

    name = "the simulator"
    real = False
    no_goal = ""

    def __init__(self, run: TeachingRun, safety: Safety, wait_for_others: Callable[[bool], None], seed: int) -> None:
        """In lockstep, `wait_for_others` is called after each tick, with whether an episode has just ended."""
        self.run = run
        self.task = run.task
        self.wait_for_others = wait_for_others
        self.notes: list[str] = []
        metadata = describe(self.task, {})
        hand = self.task.engine.scene.end_effector
        fingers = hand.arm.gripper.joints if hand and hand.arm.gripper else ()
        hardware = Hardware(
            self.name,
            metadata.joints,
            "hold",
            metadata.drive,
            ["joint_pos"],
            [self.name],
            metadata.control_hz,
            outputs=[run.layout.output],
            grippers=[self.task.robot.joints[index].name for index in fingers],
        )
        spec = PolicySpec.of(metadata, {"joint_pos": len(metadata.joints)}, [run.layout.output])
        self.supervisor = Supervisor(spec, hardware, safety)
        self._wishes: list[str | None] = [None]  # the cause of a stop, or None to arm
        self._image: Pixels | None = None
        self._left_out = set() if self.task.robot.floating else {*BASE} - {*run.controller.sensors}  # of the readings
        self.task.world.generator.manual_seed(seed)
        self.cameras = None
        if policy := run.camera:
            mount = Camera.stated(policy.metadata.sensors.get("image"), policy.inputs["image"])
            self.cameras = Cameras(self.task.engine, mount, "unseen", seed)
        elif camera := run.teaching.camera():
            try:
                self.cameras = Cameras(self.task.engine, camera)
            except InputError as error:
                self.notes.append(f"there are no pictures: {error}")
        self._now = 1e4  # the supervisor's clock is the simulation's
        self._teleport()

    def status(self) -> tuple[str, str]:
        return self.supervisor.mode.name.lower(), self.supervisor.cause

    def arm(self) -> None:
        self._wishes.append(None)

    def stop(self, cause: str) -> None:
        self._wishes.append(cause)

    def frames(self) -> dict[str, Pixels]:
        return {} if self._image is None else {"wrist": self._image}

    def _teleport(self) -> None:
        self.task.running[:] = False
        self.task.reset_ended()
        self._applied = self.task.engine.control.clone()
        if self.cameras:
            self.cameras.redress([0])

    def _sensed(self) -> Sensed:
        world = self.task.world
        readings = {"applied_target": self._applied} | world.sense()
        inputs = {name: rows[0].numpy().astype(float) for name, rows in readings.items() if name not in self._left_out}
        self._image = self.cameras.images(world.as_filmed())[0] if self.cameras else None
        return Sensed(inputs, self._image)

    def _obey(self, now: float, actor: Actor) -> None:
        supervisor = self.supervisor
        while self._wishes:
            if (cause := self._wishes.pop(0)) is not None:
                supervisor.trip(cause)
            elif supervisor.mode is not Mode.RUN:
                with suppress(InputError):
                    supervisor.reset(now)
                    supervisor.arm(now - 1e3, in_place=True)  # long ago, so that the ramp is over
                    supervisor.decide(now)
                    supervisor.start()
                    actor.interrupt()

    def begin(self, actor: Actor, on_tick: Callable[[], None]) -> None:
        self._actor = actor
        self._on_tick = on_tick
        self.tick()  # so that it is armed before any console connects

    def tick(self) -> bool:
        """Returns whether a new episode was set up."""
        supervisor = self.supervisor
        frame = self.supervisor.frame
        actor = self._actor
        output = self.run.layout.output
        if not self.task.engine.joint_pos.isfinite().all():
            supervisor.trip("the simulation diverged")
            self._teleport()
        sensed = self._sensed()
        self._now = (now := self._now + self.task.dt)
        frame.reading.joint_pos[:], frame.reading.joint_vel[:] = sensed.inputs["joint_pos"], sensed.inputs["joint_vel"]
        frame.reading.heard[:] = now
        supervisor.check(now)
        self._obey(now, actor)
        if supervisor.mode is Mode.RUN:
            frame[ASKED + output][:] = actor.tick(sensed)
            frame.echo[1] = frame.head[STARTS]
            supervisor.accept(now)
        supervisor.decide(now)
        # A scene that moves by itself waits for a driver; but not after a trip, whose cause must be able to pass.
        if actor.is_moving or self.run.teaching.quasi_static or supervisor.mode is not Mode.RUN:
            self._applied = torch.tensor(getattr(frame.command, output), dtype=torch.float32)[None]
            self.task.world.step(self._applied)
            self.task.measure()
            self.task.reward_terms()  # a task may keep count of something there
        if ended := actor.stage == "teleport":
            self._teleport()
            actor.stage = "episode"
        self._on_tick()
        return ended

    def serve(self, done: threading.Event) -> None:
        pace = Rate(self.task.dt)
        while not done.is_set():
            ended = self.tick()
            if self.run.config.lockstep and self._actor.mode != "pause" and self.supervisor.mode is Mode.RUN:
                self.wait_for_others(ended)
            else:
                pace.wait()

    def close(self) -> None:
        if self.cameras:
            self.cameras.close()
            self.cameras = None

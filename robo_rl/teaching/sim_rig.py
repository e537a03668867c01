"""The `Rig` of the simulator."""

import threading
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch

from robo_rl.control.fit import PolicySpec
from robo_rl.control.frame import ASKED, STARTS, Mode
from robo_rl.control.realtime import Rate
from robo_rl.control.safety.settings import Safety
from robo_rl.control.safety.supervisor import Supervisor
from robo_rl.drivers.driver import Hardware
from robo_rl.errors import InputError
from robo_rl.learn.export import describe
from robo_rl.policy.metadata import OBJECT_POSE
from robo_rl.scenes.camera import Camera
from robo_rl.simulation.cameras import Cameras
from robo_rl.teaching.actor import Actor
from robo_rl.teaching.lesson import Lesson
from robo_rl.teaching.referee import Sensed
from robo_rl.vision.cameras import Pixels


class SimRig:
    """Each episode is in a new draw of the task's randomized world."""

    name, real, knows_goal = "the simulator", False, True
    notes: list[str]

    def __init__(self, lesson: Lesson, safety: Safety, wait_for_others: Callable[[bool], None], seed: int) -> None:
        """In lockstep, `wait_for_others` is called after each tick, with whether an episode has just ended."""
        self.lesson, self.task, self.wait_for_others, self.notes = lesson, lesson.task, wait_for_others, []
        metadata, cell = describe(self.task, {}), self.task.cell
        grippers = [cell.robot.joints[index].name for index in (cell.arm.gripper.joints if cell.arm.gripper else ())]
        hardware = Hardware(
            self.name,
            metadata.joints,
            "hold",
            metadata.drive,
            ["joint_pos"],
            [self.name],
            metadata.control_hz,
            grippers=grippers,
        )
        self.supervisor = Supervisor(
            PolicySpec.of(metadata, {"joint_pos": len(metadata.joints)}, ["joint_target"]), hardware, safety
        )
        self._wishes: list[str | None] = [None]  # the cause of a stop, or None to arm
        self._image: Pixels | None = None
        self.task.world.generator.manual_seed(seed)
        self.cameras = None
        if cell.box:
            camera = lesson.camera
            try:
                if camera:
                    mount = Camera.stated(camera.metadata.sensors.get("image"), camera.inputs["image"])
                    self.cameras = Cameras(self.task.engine, mount, "unseen", seed)
                else:
                    self.cameras = Cameras(self.task.engine, cell.wrist_camera())
            except InputError as error:
                if camera:
                    raise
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
        if self.cameras:
            self.cameras.redress([0])

    def _sensed(self) -> Sensed:
        world, engine, has_object = self.task.world, self.task.engine, bool(self.task.cell.box)
        readings = world.sense()
        inputs = {
            name: readings[name][0].numpy().astype(float)
            for name in ("joint_pos", "joint_vel", "applied_target", *OBJECT_POSE * has_object)
        }
        self._image = self.cameras.images(world.as_filmed())[0] if self.cameras else None
        return Sensed(
            inputs,
            self._image,
            np.r_[engine.object_pos[0, 0], engine.object_quat[0, 0]].astype(float) if has_object else None,
        )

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
        self._actor, self._on_tick = actor, on_tick
        self.tick()  # so that it is armed before any console connects

    def tick(self) -> bool:
        """Returns whether a new episode was set up."""
        supervisor, frame, actor = self.supervisor, self.supervisor.frame, self._actor
        if not self.task.engine.joint_pos.isfinite().all():
            supervisor.trip("the simulation diverged")
            self._teleport()
        sensed, self._now = self._sensed(), (now := self._now + self.task.dt)
        frame.reading.joint_pos[:], frame.reading.joint_vel[:] = sensed.inputs["joint_pos"], sensed.inputs["joint_vel"]
        frame.reading.heard[:] = now
        supervisor.check(now)
        self._obey(now, actor)
        if supervisor.mode is Mode.RUN:
            frame[ASKED + "joint_target"][:], frame.echo[1] = actor.tick(sensed), frame.head[STARTS]
            supervisor.accept(now)
        supervisor.decide(now)
        self.task.world.step(torch.tensor(frame.command.joint_target, dtype=torch.float32)[None])
        if ended := actor.stage == "teleport":
            self._teleport()
            actor.stage = "episode"
        self._on_tick()
        return ended

    def run(self, done: threading.Event) -> None:
        pace = Rate(self.task.dt)
        while not done.is_set():
            ended = self.tick()
            if self.lesson.config.lockstep and self._actor.mode != "pause" and self.supervisor.mode is Mode.RUN:
                self.wait_for_others(ended)
            else:
                pace.wait()

    def close(self) -> None:
        if self.cameras:
            self.cameras.close()
            self.cameras = None

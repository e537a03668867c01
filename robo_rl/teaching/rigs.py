"""What the actor drives: a robot behind any driver, or the simulator. Both go through the safety supervisor."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import numpy as np
import torch

from robo_rl.control.deployment import Deployment
from robo_rl.control.fit import Terms, places
from robo_rl.control.frame import ASKED, STARTS, Mode
from robo_rl.control.realtime import Pace
from robo_rl.control.safety import Safety
from robo_rl.control.supervisor import Supervisor
from robo_rl.drivers.driver import Hardware
from robo_rl.errors import InputError
from robo_rl.judge.table import mount_of
from robo_rl.learn.export import describe
from robo_rl.physics.looks import Look
from robo_rl.physics.table_views import Mount
from robo_rl.policy.metadata import OBJECT_POSE
from robo_rl.tasks.arms.cameras import WristCameras
from robo_rl.teaching.actor import Actor
from robo_rl.teaching.lesson import Lesson
from robo_rl.teaching.referee import Sensed
from robo_rl.vision.cameras import Pixels
from robo_rl.vision.images import IMAGE_SIZE, prepared


class Rig(Protocol):
    name: str
    real: bool
    knows_goal: bool  # whether its sensors tell when the task's goal holds
    notes: list[str]

    def status(self) -> tuple[str, str]:
        """The supervisor's mode, and why it is safe."""

    def arm(self) -> None:
        """From passive or safe to run. It may take seconds."""

    def stop(self, cause: str) -> None: ...

    def frames(self) -> dict[str, Pixels]: ...

    def begin(self, actor: Actor, on_tick: Callable[[], None]) -> None: ...

    def run(self, done: threading.Event) -> None: ...

    def close(self) -> None: ...


class DriverRig:
    def __init__(self, lesson: Lesson, driver: str, settings: dict[str, Any]) -> None:
        with TemporaryDirectory() as folder:  # a file tells the driver and the supervisor what the run's policy needs
            lesson.export(None, {}, terms := Path(folder, "policy.onnx"))
            self.deployment = deployment = Deployment(terms, driver, **settings)
        self.name, self.real, self.notes = deployment.hardware.name, deployment.real, deployment.notes
        self._order = places(lesson.layout.joints, deployment.hardware.joints)
        self._has_object = bool(lesson.task.cell.table.object_size)
        self._size = lesson.eyes.inputs["image"][-1] if lesson.eyes else IMAGE_SIZE
        self._placeholder = {"object_pos": np.array([0.0, 0.0, -1.0]), "object_quat": np.eye(4)[0]}
        self._needs_object = self._has_object and not lesson.eyes
        deployment.controller = self
        deployment.set_command(**dict.fromkeys(lesson.layout.command, 0.0))  # the actor keeps the goal itself
        self.knows_goal = not self._has_object or "object_pos" in (*deployment.sight.inputs, *deployment.terms.inputs)
        if lesson.config.reward == "object" and not self.knows_goal:
            deployment.close()
            raise InputError("nothing measures the object's pose. Give --sight.table, or --reward operator")

    def status(self) -> tuple[str, str]:
        status = self.deployment.status
        return status.mode, status.cause

    def arm(self) -> None:
        deployment = self.deployment
        if fault := deployment.sight.fault(needs_object=False):  # it starts paused, and the grip may hide the markers
            raise InputError(f"cannot arm: {fault}. Put that right first")
        if self.status()[0] == "safe":
            deployment.reset()
        if self.status()[0] == "passive":
            deployment.arm(in_place=True)  # the controller's own way back keeps above the table
        if deployment.wait_for("hold") and self.status()[0] == "hold":
            deployment.start(needs_object=False)

    def stop(self, cause: str) -> None:
        self.deployment.stop(cause)

    def frames(self) -> dict[str, Pixels]:
        return {name: camera.latest[1] for name, camera in self.deployment.sight.cameras.items()}

    def restart(self) -> None:
        self._actor.interrupt()

    def step(self) -> None:
        frame, sight = self.deployment.frame, self.deployment.sight
        names = {"joint_pos": "joint_pos", "joint_vel": "joint_vel", "applied_target": "joint_target"}
        inputs = {name: frame[source][self._order] for name, source in names.items()}
        seen = {name: frame[name].copy() for name in OBJECT_POSE if len(frame[name])} | sight.read(None)
        blind = sight.fault(self._has_object and self._actor.stage == "episode")
        scene = np.r_[seen["object_pos"], seen["object_quat"]] if seen and not sight.is_object_hidden() else None
        image = prepared(sight.cameras["wrist"].latest[1], self._size) if "wrist" in sight.cameras else None
        inputs |= (self._placeholder | seen) if self._needs_object else {}
        frame[ASKED + "joint_target"][self._order] = self._actor.tick(Sensed(inputs, image, scene, blind))
        self._on_tick()

    def begin(self, actor: Actor, on_tick: Callable[[], None]) -> None:
        self._actor, self._on_tick = actor, on_tick

    def run(self, done: threading.Event) -> None:
        if not self.real:
            self.arm()
        while not done.wait(0.1):
            if self.status()[0] != "run":
                self._on_tick()

    def close(self) -> None:
        self.deployment.close()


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
            Terms.of(metadata, {"joint_pos": len(metadata.joints)}, ["joint_target"]), hardware, safety
        )
        self._wishes: list[str | None] = [None]  # the cause of a stop, or None to arm
        self._image: Pixels | None = None
        self.task.world.generator.manual_seed(seed)
        self.cameras = None
        if cell.table.object_size:
            camera = lesson.camera
            try:
                mount = mount_of(camera, cell.robot) if camera else Mount.on_wrist(cell.robot, cell.table)
                self.cameras = WristCameras(
                    self.task.world, mount, seed, True, camera.inputs["image"][-1] if camera else IMAGE_SIZE
                )
            except InputError as error:
                if camera:
                    raise
                self.notes.append(f"there are no pictures: {error}")
        self._plain, self._now = [Look.plain()], 1e4  # the supervisor's clock is the simulation's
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
        if self.cameras and self.lesson.camera:
            self.cameras.redress([0])
        elif self.cameras:
            self.cameras.looks = self._plain

    def _sensed(self) -> Sensed:
        world, engine, has_object = self.task.world, self.task.engine, bool(self.task.cell.table.object_size)
        readings = world.sense()
        inputs = {
            name: readings[name][0].numpy().astype(float)
            for name in ("joint_pos", "joint_vel", "applied_target", *OBJECT_POSE * has_object)
        }
        self._image = self.cameras.images()[0] if self.cameras else None
        return Sensed(
            inputs,
            self._image,
            np.r_[engine.object_pos[0], engine.object_quat[0]].astype(float) if has_object else None,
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
        pace = Pace(self.task.dt)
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

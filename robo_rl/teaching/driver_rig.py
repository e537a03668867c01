"""The `Rig` of a robot behind any driver."""

import threading
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from robo_rl.control.deployment import Deployment
from robo_rl.control.fit import places
from robo_rl.control.frame import ASKED
from robo_rl.errors import InputError
from robo_rl.policy.metadata import OBJECT_POSE
from robo_rl.teaching.actor import Actor
from robo_rl.teaching.lesson import Lesson
from robo_rl.teaching.referee import Sensed
from robo_rl.vision.cameras import Pixels
from robo_rl.vision.images import IMAGE_SIZE, prepared


class DriverRig:
    def __init__(self, lesson: Lesson, driver: str, settings: dict[str, Any]) -> None:
        with TemporaryDirectory() as folder:  # a file tells the driver and the supervisor what the run's policy needs
            lesson.export(lesson.blank_weights(), {}, terms := Path(folder, "policy.onnx"))
            self.deployment = deployment = Deployment(terms, driver, puppet=True, **settings)
        self.name, self.real, self.notes = deployment.hardware.name, deployment.real, deployment.notes
        self._order = places(lesson.layout.joints, deployment.hardware.joints)
        self._has_object = bool(lesson.task.cell.box)
        self._size = lesson.eyes.inputs["image"][-1] if lesson.eyes else IMAGE_SIZE
        self._placeholder = {"object_pos": np.array([0.0, 0.0, -1.0]), "object_quat": np.eye(4)[0]}
        self._needs_object = self._has_object and not lesson.eyes
        deployment.controller = self
        deployment.set_command(**dict.fromkeys(lesson.layout.command, 0.0))  # the actor keeps the goal itself
        self.knows_goal = not self._has_object or "object_pos" in (*deployment.sight.inputs, *deployment.spec.inputs)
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

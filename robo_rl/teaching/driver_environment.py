"""The `TeachingEnvironment` of a robot behind any driver."""

import threading
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from robo_rl.control.deployment import Deployment
from robo_rl.control.fit import places
from robo_rl.control.frame import ASKED, sent_name
from robo_rl.control.inference.runner import spec_of
from robo_rl.drivers import driver_class
from robo_rl.errors import InputError
from robo_rl.policy.metadata import OBJECT_POSE
from robo_rl.policy.runtime import Policy, load_policy
from robo_rl.teaching.actor import Actor
from robo_rl.teaching.run import TeachingRun
from robo_rl.teaching.task_state import HIDDEN, Sensed, TaskCopy, new_goal
from robo_rl.vision.cameras import Pixels
from robo_rl.vision.images import prepared


class DriverEnvironment:
    def __init__(self, run: TeachingRun, driver: str, settings: dict[str, Any], seed: int) -> None:
        self.run = run
        self._copy = TaskCopy(run.task)
        self.task = self._copy.task
        self.task.world.generator.manual_seed(seed)
        new_goal(self.task)
        with TemporaryDirectory() as folder:  # a file tells the driver and the supervisor what the run's policy needs
            run.export(run.blank_weights(), {}, file := Path(folder, "policy.onnx"))
            if driver_class(driver).real:
                self._require_rest(load_policy(file))
            self.deployment = deployment = Deployment(file, driver, puppet=True, **settings)
        self.name = deployment.hardware.name
        self.real = deployment.real
        self.notes = deployment.notes
        self._order = places(run.layout.joints, deployment.hardware.joints)
        deployment.controller = self
        deployment.set_command(**dict.fromkeys(run.layout.command, 0.0))  # the task keeps the goal itself
        unmeasured = self._copy.unmeasured({*deployment.sight.inputs, *deployment.spec.inputs})
        fix = "Give --sight.table" if "object" in self.task.engine.scene.object_names else "Let the controller sense it"
        self.no_goal = f"nothing measures {unmeasured[0]}. {fix}, or give --reward operator" if unmeasured else ""
        if self.task.engine.scene.contacts:
            self.notes.append("nothing measures contacts, so the task judges them only from the sensed poses")

    def _require_rest(self, policy: Policy) -> None:
        """A real robot must be safe whenever nobody drives it."""
        if spec_of(policy).footing != "stands":
            raise InputError(f"robot '{policy.metadata.robot}' would fall at every pause. Teach it in the simulator")
        if self.run.layout.output == "joint_torque" and not self.run.teaching.overrides("rest"):
            raise InputError(
                "the task gives 'joint_torque', so the robot would go limp at every pause. "
                "Give the task's Teaching the method rest, with torques that hold it"
            )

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
            deployment.arm(in_place=True)  # only the task knows a safe way to a start
        if deployment.wait_for("hold") and self.status()[0] == "hold":
            deployment.start(needs_object=False)

    def stop(self, cause: str) -> None:
        self.deployment.stop(cause)

    def frames(self) -> dict[str, Pixels]:
        return self.deployment.sight.frames()

    def restart(self) -> None:
        self._actor.interrupt()

    def step(self) -> None:
        run = self.run
        frame = self.deployment.frame
        sight = self.deployment.sight
        sources = {"joint_pos": "joint_pos", "joint_vel": "joint_vel", "applied_target": sent_name(run.layout.output)}
        inputs = {name: frame[source][self._order] for name, source in sources.items()}
        inputs |= {name: frame[name].copy() for name in self.deployment.spec.inputs.keys() - sources}
        inputs |= sight.read({})
        hidden = OBJECT_POSE if sight.is_object_hidden() else ()
        self._copy.write({name: values for name, values in inputs.items() if name not in hidden})
        is_known = not self.no_goal and not hidden
        if "object_pos" in sight.inputs and not run.eyes:  # until it has been seen
            inputs = {"object_pos": HIDDEN, "object_quat": np.eye(4)[0]} | inputs
        image = prepared(sight.cameras["wrist"].latest[1], run.image_size) if "wrist" in sight.cameras else None
        blind = sight.fault(needs_object=self._actor.stage == "episode")
        frame[ASKED + run.layout.output][self._order] = self._actor.tick(Sensed(inputs, image, is_known, blind))
        self._on_tick()

    def begin(self, actor: Actor, on_tick: Callable[[], None]) -> None:
        self._actor = actor
        self._on_tick = on_tick

    def serve(self, done: threading.Event) -> None:
        if not self.real:
            self.arm()
        while not done.wait(0.1):
            if self.status()[0] != "run":
                self._on_tick()

    def close(self) -> None:
        self.deployment.close()

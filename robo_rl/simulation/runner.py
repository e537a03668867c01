"""A policy file in closed loop with simulated robots. It knows the file only by the format's contract."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from robo_rl.errors import InputError
from robo_rl.physics import actuators
from robo_rl.policy.runtime import Policy
from robo_rl.robots.description import GRAVITY, Array
from robo_rl.scenes.objects import Marker
from robo_rl.simulation.perturbations import Perturbation, level_vectors
from robo_rl.simulation.wiring import WiredPolicy
from robo_rl.simulation.world import World

HOVER_HEIGHT = 1.0


class Script:
    """Sets a simulation's starts and commands. This one puts robots at rest, and leaves the commands to its user."""

    def __init__(self, simulation: "Simulation") -> None:
        self.simulation = simulation
        self.engine = simulation.engine

    def place(self) -> None:
        """Before a start, with the engine as it began: robots stand on the ground, and multirotors hover."""
        engine = self.engine
        robot = self.engine.robot
        for index, rotor in enumerate(robot.rotors):
            thrust = robot.mass * GRAVITY / len(robot.rotors)
            engine.base_pos[:, 2] = HOVER_HEIGHT
            engine.control[:, index] = thrust
            engine.rotor_speed[:, index] = float(actuators.rotor_setpoint(np, rotor, thrust))

    def after_start(self) -> None:
        pass

    def before_step(self) -> None:
        pass

    def after_step(self) -> None:
        pass

    def markers(self) -> list[Marker]:
        """What to draw of the task. Each call gives the same ones, at their present poses."""
        return []

    def image(self) -> torch.Tensor:
        """(N, 3, H, W): the policy's `image`."""
        return self.simulation.world.image()

    def close(self) -> None:
        pass


class Simulation:
    """The one closed loop, under `check`, `play` and all else that runs a policy file in an engine."""

    perturbation: Perturbation | None = None  # takes effect at the next start

    def __init__(self, policy: Policy, world: World, script: Callable[["Simulation"], Script] = Script) -> None:
        self.policy = policy
        self.world = world
        self.engine = world.engine
        self.robot = world.robot
        self.count = world.engine.num_envs
        self.dt = 1 / policy.metadata.control_hz
        self.command = np.zeros((self.count, len(policy.metadata.command)), np.float32)
        self._wired = WiredPolicy(policy, self.robot)
        self._initial = self.engine.data.clone()
        self.script: Any = script(self)
        served = {*world.sensors, "command", "state", "applied_target"}
        if type(self.script).image is not Script.image:
            served.add("image")
        if unserved := policy.inputs.keys() - served:
            raise InputError(f"the policy uses '{min(unserved)}', which this simulation cannot serve. Upgrade robo-rl")
        self.place()
        self.start()

    def place(self) -> None:
        self.engine.data[:] = self._initial
        self.script.place()

    def start(self) -> None:
        """Starts the policy afresh, from whatever state the engine is in."""
        self.world.reset(torch.arange(self.count))
        if self.perturbation:
            self.perturbation.apply(self.world)
        self._carried = self.policy.initial_state(self.count)
        self.script.after_start()

    def shove(self, speed: float, rng: np.random.Generator) -> None:
        """In a random level direction. A perturbation's pushes take the place of `speed`."""
        speeds = self.perturbation.values["push"] if self.perturbation else np.full(self.count, speed)
        self.engine.base_lin_vel[:, :2] += level_vectors(speeds, rng)

    def set_command(self, **values: np.ndarray | float) -> None:
        """By field name. Fields that the policy lacks are optional ones, and are left out."""
        for index, field in enumerate(self.policy.metadata.command):
            if field.name in values:
                self.command[:, index] = values[field.name]

    def set_setpoint(self, position: Array, velocity: Array, acceleration: Array) -> None:
        """Each is (robot, axis), in the world frame."""
        for prefix, values in (("", position), ("v", velocity), ("a", acceleration)):
            self.set_command(**{prefix + axis: column for axis, column in zip("xyz", values.T, strict=True)})

    def step(self) -> None:
        self.script.before_step()
        readings = self.world.sense()
        if self.perturbation:
            readings = self.perturbation.noisy(readings)
        if "image" in self.policy.inputs:
            readings["image"] = self.script.image()
        control, self._carried = self._wired.step(readings, self.command, self._carried)
        self.world.step(control)
        self.script.after_step()

    def ticks(self, seconds: float) -> int:
        return max(round(seconds / self.dt), 1)

    def close(self) -> None:
        self.script.close()
        self.world.close()

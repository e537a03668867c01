"""A policy file in closed loop with simulated robots. It knows the file only by the format's contract."""

import numpy as np
import torch

from robo_rl.config import Randomization
from robo_rl.errors import InputError
from robo_rl.files import PathLike
from robo_rl.judge.strain import Strain, level_vectors
from robo_rl.physics import actuators, engine_class
from robo_rl.physics.terrain import Terrain
from robo_rl.policy.metadata import PASSIVE, passive_joints
from robo_rl.policy.runtime import Policy, load_policy, shipped_policies
from robo_rl.robots.analysis.base_frame import BASE, turn_between
from robo_rl.robots.analysis.wheels import rolling
from robo_rl.robots.derive import with_stance
from robo_rl.robots.description import GRAVITY, Array, Robot
from robo_rl.robots.load import load_robot, stored_robot
from robo_rl.robots.profile import AS_DRAWN
from robo_rl.robots.read import ReadOptions
from robo_rl.tasks import ARM_TASKS, TASKS
from robo_rl.tasks.wiring import Wiring, require_same_motors, wiring
from robo_rl.tasks.world import SENSORS, World

HOVER_HEIGHT = 1.0
PLAINLY_TURNED = 45.0  # degrees: halfway to the nearest other choice of axes


def robot_for(
    policy: Policy, source: PathLike | None, options: ReadOptions | None = None, inner: Policy | None = None
) -> Robot:
    """The given robot, or the file's own, set to the gains and default pose of the policy that drives it."""
    if inner:
        robot = robot_for(inner, source, options)
        require_same_motors(policy, robot, f"Give --inner a policy that was trained for '{policy.metadata.robot}'")
        return robot
    metadata = policy.metadata
    if source is None and not metadata.robot_model:
        raise InputError("the policy file holds no robot model. Name one with --robot")
    robot = stored_robot(metadata.robot_model) if source is None else load_robot(source, options)
    if source and robot.links[0].name == BASE and robot.name == metadata.robot and BASE not in metadata.robot_model:
        robot = load_robot(source, options, profile=AS_DRAWN)  # as the policy's own model is
    if "base_twist" in policy.outputs:  # any differential drive takes a twist
        return rolling(robot)
    require_same_motors(policy, robot, f"Give --robot a description of '{metadata.robot}'")
    if not robot.floating and metadata.task in TASKS and metadata.task not in ARM_TASKS:
        raise InputError(f"robot '{robot.name}' has a fixed base. Give it a <freejoint/>")
    if source is not None and robot.feet:
        _require_same_frame(robot, metadata.robot_model)
    return with_stance(robot, metadata.joints, metadata.default_pos, metadata.kp, metadata.kd)


def inner_for(policy: Policy, source: PathLike | None) -> Policy | None:
    """The policy that this one commands: the given one, or else the shipped one that it trained with."""
    if "command_out" not in policy.outputs:
        if source is not None:
            raise InputError("the policy has no 'command_out'. Leave --inner out")
        return None
    trained = str(policy.metadata.training.settings.get("inner"))
    if source is None and trained not in shipped_policies():
        raise InputError(f"the policy commands another one, and trained with '{trained}'. Give that as --inner")
    return load_policy(shipped_policies()[trained] if source is None else source)


def _require_same_frame(robot: Robot, trained_model: str) -> None:
    try:
        trained = stored_robot(trained_model)
    except InputError:  # a missing or unusable model is one reason to give --robot
        return
    if (turn := turn_between(trained, robot)) > PLAINLY_TURNED:
        raise InputError(
            f"the base of robot '{robot.name}' is turned by {turn:.0f} degrees from the one that the policy trained "
            "with. Give --robot a YAML file with the training's 'forward' and 'up', or leave --robot out"
        )


class Simulation:
    served = frozenset(
        {
            *SENSORS,
            *PASSIVE,
            "command",
            "state",
            "applied_target",
            "height_scan",
            "joint_target",
            "rotor_thrust",
            "next_state",
        }
    )
    strain: Strain | None = None  # takes effect at the next start

    def __init__(
        self,
        policy: Policy,
        robot: Robot,
        engine: str,
        count: int,
        seed: int = 0,
        conditions: Randomization | None = None,
        terrain: Terrain | None = None,
    ) -> None:
        metadata = policy.metadata
        if unserved := {*policy.inputs, *policy.outputs} - self.served:
            raise InputError(f"the policy uses '{min(unserved)}', which this simulation cannot serve. Upgrade robo-rl")
        self.policy, self.robot, self.count, self.dt = policy, robot, count, 1 / metadata.control_hz
        self.output, self._joints_in, self._controls_out = self._wire()
        self._passive_in = robot.passive_places(passive_joints(metadata.sensors))
        self.world = self._make_world(engine, conditions or Randomization(), seed, terrain)
        self.engine = self.world.engine
        self.command = np.zeros((count, len(metadata.command)), np.float32)
        self._initial = self.engine.data.clone()
        self.place()
        self.start()

    def _wire(self) -> Wiring:
        return wiring(self.policy, self.robot)

    def _make_world(self, engine: str, conditions: Randomization, seed: int, terrain: Terrain | None) -> World:
        physics = engine_class(engine)(self.robot, self.count, self.dt, terrain=terrain)
        return World(physics, conditions, seed, self.policy.scan_points().get("height_scan"))

    def sense(self) -> dict[str, np.ndarray]:
        """In the robot's order of joints."""
        return {name: values.numpy() for name, values in self.world.sense().items()}

    def place(self) -> None:
        """Puts every robot at rest: standing on the ground, or hovering."""
        engine, robot = self.engine, self.robot
        engine.data[:] = self._initial
        for index, rotor in enumerate(robot.rotors):
            thrust = robot.mass * GRAVITY / len(robot.rotors)
            engine.base_pos[:, 2], engine.control[:, index] = HOVER_HEIGHT, thrust
            engine.rotor_speed[:, index] = float(actuators.rotor_setpoint(np, rotor, thrust))

    def start(self) -> None:
        """Starts the policy afresh, from whatever state the engine is in."""
        self.world.reset(torch.arange(self.count))
        if self.strain:
            self.strain.apply(self.world)
        self._carried = self.policy.initial_state(self.count)

    def shove(self, speed: float, rng: np.random.Generator) -> None:
        """In a random level direction. A strain's pushes take the place of `speed`."""
        speeds = self.strain.values["push"] if self.strain else np.full(self.count, speed)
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
        inputs = self.strain.noisy(self.sense()) if self.strain else self.sense()
        for name in ("joint_pos", "joint_vel"):
            inputs[name] = inputs[name][:, self._joints_in]
        inputs |= {name: inputs[name][:, self._passive_in] for name in PASSIVE if name in inputs}
        outputs = self.policy.step(
            inputs | {"command": self.command, "applied_target": inputs["joint_pos"]} | self._carried
        )
        self._carried = {"applied_target": outputs[self.output]}
        if "next_state" in outputs:
            self._carried["state"] = outputs["next_state"]
        self.world.step(torch.from_numpy(outputs[self.output][:, self._controls_out]))

    def ticks(self, seconds: float) -> int:
        return max(round(seconds / self.dt), 1)

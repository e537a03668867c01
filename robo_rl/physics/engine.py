"""The one interface of every engine: named float32 tensors, `step` and `refresh`."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from robo_rl.compiler.trace import row_stride
from robo_rl.errors import InputError
from robo_rl.physics.devices import usable_device
from robo_rl.physics.fields import field_shapes, initial_values
from robo_rl.physics.rays import RayCaster
from robo_rl.quaternions import heading
from robo_rl.robots.description import Array, Robot
from robo_rl.scenes.scene import Scene

TABLE_STEP = 0.005  # s, with an end effector


def sole_offsets(robot: Robot) -> Array:
    """(2, foot, axis): from each foot's link to its centre, in the link's axes; and on to its sole, in the world's."""
    return np.reshape([(foot.centre, (0, 0, -foot.radius)) for foot in robot.feet], (-1, 2, 3)).swapaxes(0, 1)


def shape_owners(robot: Robot) -> Array:
    """The matrix from the forces on the robot's shapes to `link_force` and then `foot_force`."""
    owners = np.zeros((len(robot.shapes), len(robot.links) + len(robot.feet)))
    owners[robot.body_shapes, [robot.shapes[shape].link for shape in robot.body_shapes]] = 1
    for index, foot in enumerate(robot.feet):
        owners[list(foot.shapes), len(robot.links) + index] = 1
    return owners


class Engine(ABC):
    """`num_envs` copies of a scene.

    Every field has the environment as its first axis, is in SI units, and keeps the robot's order of links,
    joints, rotors and feet, and the scene's of objects and contacts. Write fields in place. An environment that
    diverges shows a state that is not finite, and never disturbs the others.
    """

    name: ClassVar[str]
    devices: ClassVar[tuple[str, ...]] = ("cpu",)
    unsupported: ClassVar[tuple[str, ...]] = ()  # parameters that it can't vary, and refuses to find changed

    # State. On a fixed base, the base fields keep their initial values and stand for the world.
    base_pos: Tensor  # world frame
    base_quat: Tensor  # w, x, y, z; body to world
    base_lin_vel: Tensor  # world frame
    base_ang_vel: Tensor  # body frame
    joint_pos: Tensor
    joint_vel: Tensor
    rotor_speed: Tensor  # 0 to 1
    object_pos: Tensor  # world frame
    object_quat: Tensor
    object_vel: Tensor  # linear in the world frame, then angular in the object's own. A fixture's is not used

    # Control: what each driven joint takes as its `control`, then a thrust in newtons for each rotor.
    control: Tensor
    held_control: Tensor  # acts in place of `control` for the first `control_delay` seconds of a step
    control_delay: Tensor

    # Parameters. They start at the robot's own values.
    mass_scale: Tensor  # scales a link's mass and inertia alike
    inertia_scale: Tensor
    com_offset: Tensor  # link frame
    gravity: Tensor  # world frame
    friction: Tensor  # coefficient against the ground. The objects' own scale with it
    rolling_friction: Tensor  # metres; of the feet, or of all shapes on a robot without feet
    contact_stiffness: Tensor  # scales the engine's own contact model, as does the damping
    contact_damping: Tensor
    kp: Tensor
    kd: Tensor
    motor_strength: Tensor  # scales a drive's torque and its limit
    joint_friction: Tensor  # scales dry and viscous friction
    rotor_strength: Tensor  # scales thrust
    rotor_rise: Tensor  # scales the time constant of speeding up
    rotor_fall: Tensor  # and of slowing down
    rotor_torque: Tensor  # scales drag torque per thrust
    rotor_arm: Tensor  # scales the rotors' x and y
    battery_sag: Tensor  # share of thrust lost with all rotors at full speed
    wind: Tensor  # world frame
    object_size: Tensor  # its whole sides. Only a plain box's may change
    object_density: Tensor

    # Outputs, for the state after `step` or `refresh`.
    body_lin_vel: Tensor  # base_lin_vel in the body frame
    body_up: Tensor  # the world's z axis in the body frame
    joint_torque: Tensor  # from the drives
    link_force: Tensor  # the ground's normal force on each link's shapes, feet aside
    foot_pos: Tensor  # the sole, world frame
    foot_vel: Tensor  # of the foot's material at the sole, so zero when it rolls; world frame
    foot_force: Tensor  # the ground's normal force
    contact_force: Tensor  # on the first of each of the scene's `contacts`, from the second; world frame

    # With an end effector only: parameters, then outputs. Of the outputs above, it has the torques and contacts alone.
    # Motors keep their full torque at any speed, as such tasks are slow.
    finger_friction: Tensor
    finger_shift: Tensor  # (finger, axis): along the hand's axes
    finger_lean: Tensor  # (finger,): rad about its tip, by which it leans toward the other finger
    grip_torque: Tensor  # scales the gripper's torque limit
    tool_pos: Tensor
    tool_speed: Tensor  # its highest during the last step
    table_force: Tensor  # on the arm
    self_touch: Tensor  # how many contacts the arm has with itself
    finger_touch: Tensor  # (finger,): 1 where it touches a loose object

    # Among obstacles only.
    layout: Tensor  # its index
    clock: Tensor  # s, by which solids swing
    touched: Tensor  # 1 once the robot has touched a solid, until it is written
    paused: Tensor  # where it is 1, an engine may save its time and leave the robot as it is

    def __init__(
        self, scene: Scene, num_envs: int, control_dt: float, physics_dt: float | None = None, device: str = "cpu"
    ) -> None:
        """The physics step is the longest that divides `control_dt` and is within `physics_dt`, or the engine's own."""
        if device.startswith("cuda") and "cuda" not in self.devices:
            raise InputError(f"the {self.name} engine does not run on device '{device}'. Use --device cpu")
        self.scene = scene
        self.robot = scene.robot
        self.terrain = scene.terrain
        self.num_envs = num_envs
        self.device = usable_device(device)
        self.substeps = math.ceil(control_dt / (physics_dt or self._usual_step()) - 1e-6)
        self.physics_dt = control_dt / self.substeps
        self.dt = self.physics_dt * self.substeps

        # One row per scalar, one column per environment: SIMD lanes, GPU threads and torch's element-wise
        # kernels all read along a row. An odd number of cache lines per row spreads rows over the cache.
        groups = field_shapes(scene)
        self.shapes = {name: shape for group in groups.values() for name, shape in group.items()}
        self.parameter_names = list(groups["parameters"])
        self.rows: dict[str, slice] = {}  # by field and by group
        count = 0
        for name, shape in self.shapes.items():
            self.rows[name] = slice(count, count := count + math.prod(shape))
        self.data = torch.zeros(count, row_stride(num_envs), device=self.device)
        initial = initial_values(scene)
        for name, field in self.fields_of(self.data).items():
            setattr(self, name, field.copy_(torch.as_tensor(initial.get(name, 0.0))))
        self.data[:, num_envs:] = self.data[:, :1]  # a kernel steps the spare lanes too
        for name, (first, *_, last) in groups.items():
            self.rows[f"all_{name}"] = slice(self.rows[first].start, self.rows[last].stop)
        self._set_up()

    def fields_of(self, data: Tensor) -> dict[str, Tensor]:
        """Views of `data`, which is its own or a copy."""
        return {
            name: data[self.rows[name]].view(*shape, data.shape[1]).movedim(-1, 0)[: self.num_envs]
            for name, shape in self.shapes.items()
        }

    def _usual_step(self) -> float:
        return TABLE_STEP if self.scene.end_effector else float(self.robot.spec.option.timestep)

    @abstractmethod
    def _set_up(self) -> None:
        """Builds the simulator, once the fields are there. Raises InputError for a robot that it can't simulate."""

    def put_at_rest(self, ids: Tensor) -> None:
        """Gives these environments the state and control that they began with."""
        initial = initial_values(self.scene)
        groups = field_shapes(self.scene)
        for name in (*groups["state"], *groups["control"]):
            getattr(self, name)[ids] = self.data.new_tensor(initial.get(name, 0.0))

    def coordinates(self) -> tuple[list[Tensor], list[Tensor]]:
        """The fields that make up MuJoCo's qpos, and its qvel."""
        positions = [self.base_pos, self.base_quat] * self.robot.floating + [self.joint_pos]
        velocities = [self.base_lin_vel, self.base_ang_vel] * self.robot.floating + [self.joint_vel]
        for index in self.scene.loose:
            positions += [self.object_pos[:, index], self.object_quat[:, index]]
            velocities.append(self.object_vel[:, index])
        return positions, velocities

    @abstractmethod
    def step(self) -> None:
        """Advances every environment by one control period, and computes the outputs."""

    @abstractmethod
    def refresh(self) -> None:
        """Computes the outputs without advancing, for use after writing the state."""

    def ground_height(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.zeros_like(x) if self.terrain is None else self.terrain.height_at(x, y)

    def self_contacts(self) -> Tensor | None:
        """How many contacts each robot has with itself, or None if this engine doesn't look for them."""
        return None

    def scan(self, pos: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """(N, beam): the lidar's ranges for a base at `pos` with this heading. No return reads as its `max_range`."""
        return self._caster.ranges(self.layout, self.clock, pos, cos, sin)

    def clearance(self) -> Tensor:
        """(N,): from the robot's outline to the nearest obstacle, whatever the engine makes of its shapes."""
        return self._caster.clearance(self.layout, self.clock, self.base_pos, *heading(self.base_quat))

    @cached_property
    def _caster(self) -> RayCaster:
        assert self.scene.obstacles is not None and self.scene.lidar
        return RayCaster(self.scene.obstacles, self.scene.lidar, self.num_envs, self.device)

    def geoms(self) -> list[np.ndarray] | None:
        """Each environment's geoms as `scene_spec` orders them, if they may differ: positions, quaternions, sizes."""
        return None

    def close(self) -> None:  # noqa: B027
        """Ends any process of its own."""

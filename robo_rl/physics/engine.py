"""The one interface of every engine: named float32 tensors, `step` and `refresh`."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from robo_rl.compiler.trace import row_stride
from robo_rl.errors import InputError
from robo_rl.physics.devices import usable_device
from robo_rl.physics.terrain import Terrain
from robo_rl.robots.analysis.wheels import rest_height
from robo_rl.robots.description import GRAVITY, Array, Robot


def field_shapes(robot: Robot) -> dict[str, dict[str, tuple[int, ...]]]:
    """Each field's shape for one environment, by group. `Engine` documents the fields."""
    links, joints, rotors, feet = map(len, (robot.links, robot.joints, robot.rotors, robot.feet))
    controls = len(robot.driven) + rotors
    return {
        "state": {
            **{"base_pos": (3,), "base_quat": (4,), "base_lin_vel": (3,), "base_ang_vel": (3,)},
            **{"joint_pos": (joints,), "joint_vel": (joints,), "rotor_speed": (rotors,)},
        },
        "control": {"control": (controls,), "held_control": (controls,), "control_delay": ()},
        "parameters": {
            **{"mass_scale": (links,), "inertia_scale": (links,), "com_offset": (links, 3), "gravity": (3,)},
            **{"friction": (), "rolling_friction": (), "contact_stiffness": (), "contact_damping": ()},
            **dict.fromkeys(("kp", "kd", "motor_strength", "joint_friction"), (joints,)),
            **{"rotor_strength": (rotors,), "rotor_rise": (rotors,), "rotor_fall": (rotors,)},
            **{"rotor_torque": (), "rotor_arm": (), "battery_sag": (), "wind": (3,)},
        },
        "outputs": {
            **{"body_lin_vel": (3,), "body_up": (3,), "joint_torque": (joints,), "link_force": (links,)},
            **{"foot_pos": (feet, 3), "foot_vel": (feet, 3), "foot_force": (feet,)},
        },
    }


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
    """`num_envs` copies of a robot, on the plane z = 0 or on a terrain.

    Every field has the environment as its first axis, is in SI units, and keeps the robot's order of links,
    joints, rotors and feet. Write fields in place. An environment that diverges shows a state that is not
    finite, and never disturbs the others.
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

    # Control: a target for each driven joint (a speed if it `takes_speed`), then a thrust in newtons for each rotor.
    control: Tensor
    held_control: Tensor  # acts in place of `control` for the first `control_delay` seconds of a step
    control_delay: Tensor

    # Parameters. They start at the robot's own values.
    mass_scale: Tensor  # scales a link's mass and inertia alike
    inertia_scale: Tensor
    com_offset: Tensor  # link frame
    gravity: Tensor  # world frame
    friction: Tensor  # coefficient against the ground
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

    # Outputs, for the state after `step` or `refresh`.
    body_lin_vel: Tensor  # base_lin_vel in the body frame
    body_up: Tensor  # the world's z axis in the body frame
    joint_torque: Tensor  # from the drives
    link_force: Tensor  # the ground's normal force on each link's shapes, feet aside
    foot_pos: Tensor  # the sole, world frame
    foot_vel: Tensor  # of the foot's material at the sole, so zero when it rolls; world frame
    foot_force: Tensor  # the ground's normal force

    def __init__(
        self,
        robot: Robot,
        num_envs: int,
        control_dt: float,
        physics_dt: float | None = None,
        device: str = "cpu",
        terrain: Terrain | None = None,
    ) -> None:
        """The physics step is the longest that divides `control_dt` and is within `physics_dt`, or the engine's own."""
        if device.startswith("cuda") and "cuda" not in self.devices:
            raise InputError(f"the {self.name} engine does not run on device '{device}'. Use --device cpu")
        self.robot, self.num_envs, self.device = robot, num_envs, usable_device(device)
        self.terrain = terrain
        self.substeps = math.ceil(control_dt / (physics_dt or control_dt) - 1e-6)
        self.physics_dt = control_dt / self.substeps

        # One row per scalar, one column per environment: SIMD lanes, GPU threads and torch's element-wise
        # kernels all read along a row. An odd number of cache lines per row spreads rows over the cache.
        groups = self._field_shapes()
        shapes = {name: shape for group in groups.values() for name, shape in group.items()}
        stride = row_stride(num_envs)
        self.data = torch.zeros(sum(map(math.prod, shapes.values())), stride, device=self.device)
        self.rows: dict[str, slice] = {}  # by field and by group
        self.parameter_names = list(groups["parameters"])
        start, initial = 0, self._initial_values()
        for name, shape in shapes.items():
            self.rows[name] = slice(start, start := start + math.prod(shape))
            field = self.data[self.rows[name]].view(*shape, stride).movedim(-1, 0)
            field[:] = torch.as_tensor(initial.get(name, 0.0))
            setattr(self, name, field[:num_envs])
        for name, (first, *_, last) in groups.items():
            self.rows[f"all_{name}"] = slice(self.rows[first].start, self.rows[last].stop)

    def _field_shapes(self) -> dict[str, dict[str, tuple[int, ...]]]:
        return field_shapes(self.robot)

    def _initial_values(self) -> dict[str, Any]:
        robot = self.robot
        control = [*robot.default_pos[robot.driven], *[0.0] * len(robot.rotors)]
        scales = ["mass_scale", "inertia_scale", "contact_stiffness", "contact_damping", "motor_strength"]
        scales += ["joint_friction", "rotor_strength", "rotor_rise", "rotor_fall", "rotor_torque", "rotor_arm"]
        return {
            **dict.fromkeys(scales, 1.0),
            "control": control,
            "held_control": control,
            "base_pos": [0.0, 0.0, rest_height(robot)],
            "base_quat": [1.0, 0.0, 0.0, 0.0],
            "joint_pos": robot.default_pos,
            "gravity": [0.0, 0.0, -GRAVITY],
            "friction": robot.friction,
            "rolling_friction": robot.rolling_friction,
            "kp": robot.kp,
            "kd": robot.kd,
        }

    def put_at_rest(self, ids: Tensor) -> None:
        """Gives these environments the state and control that they began with."""
        initial, groups = self._initial_values(), self._field_shapes()
        for name in (*groups["state"], *groups["control"]):
            getattr(self, name)[ids] = self.data.new_tensor(initial.get(name, 0.0))

    def coordinates(self) -> tuple[list[Tensor], list[Tensor]]:
        """The fields that make up MuJoCo's qpos, and its qvel."""
        base = self.robot.floating
        positions = [self.base_pos, self.base_quat] * base + [self.joint_pos]
        return positions, [self.base_lin_vel, self.base_ang_vel] * base + [self.joint_vel]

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

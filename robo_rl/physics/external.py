"""What the engines on other people's simulators share: drives, rotors, delays and outputs, all in torch."""

import math
from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from robo_rl.errors import InputError
from robo_rl.pd_drive import PdDrive
from robo_rl.physics import actuators
from robo_rl.physics.engine import Engine, shape_owners, sole_offsets
from robo_rl.quaternions import inverse, rotated
from robo_rl.robots.description import Robot

DIVERGED = 1e10


class Effort(NamedTuple):
    """What acts on each robot during one substep."""

    target: Tensor  # (N, driven joint)
    torque_range: Tensor  # (N, driven joint, low or high)
    wrench: Tensor | None  # (N, force or torque, axis) of the rotors, in the body frame, about its origin


class Motion(NamedTuple):
    """Of each foot's link, in the world frame. Axes: environment, foot, component."""

    pos: Tensor
    quat: Tensor  # w, x, y, z
    lin_vel: Tensor  # of its origin
    ang_vel: Tensor


def require_plain_tree(robot: Robot, engine: str) -> None:
    """For a simulator that is given the robot link by link, and not its file."""
    links = [joint.link for joint in robot.joints]
    lacks = [*robot.needs_mujoco, *{f"several joints on '{robot.links[i].name}'" for i in links if links.count(i) > 1}]
    lacks += ["armature, damping or friction on the free joint"] * any(robot.base_joint)
    lacks += [
        f"the top speed of '{joint.name}', which has no torque limit"
        for joint in robot.joints
        if joint.driven and math.isfinite(joint.velocity_limit) and math.isinf(joint.torque_limit)
    ][:1]
    if lacks:
        raise InputError(f"the {engine} engine cannot simulate {', '.join(lacks)}. Use --engine mujoco")


class ExternalEngine(Engine):
    """Each step writes the fields into the simulator, and waits once for the device, to see if parameters changed."""

    governs = False  # its drives are implicit, and so can be `PdDrive.governed`

    def _set_up(self) -> None:
        robot = self.robot
        self._nominal = self.data[:, :1].clone()
        self._applied = torch.full_like(self._group("parameters"), torch.nan)
        tensor = self.data.new_tensor
        self._driven = tensor(robot.driven, dtype=torch.long)
        self._centres, self._to_soles = map(tensor, sole_offsets(robot))
        self._limits = tensor(actuators.motor_limits(robot, self.governs))
        self._owners = tensor(shape_owners(robot))
        self._targets = tensor(actuators.target_limits(robot))
        self._governed = tensor(actuators.governed_speeds(robot)) if self.governs else None
        self._masks = tensor(actuators.control_masks(robot))
        self._up = tensor([0.0, 0.0, 1.0])
        self._passive = tensor([[j.damping, j.stiffness, j.spring_rest] for j in robot.joints]).view(-1, 3).T

    @abstractmethod
    def _apply_parameters(self, changed: Tensor) -> None:
        """`changed` is a mask of environments, on the CPU."""

    @abstractmethod
    def _write_state(self) -> None: ...

    @abstractmethod
    def _advance(self, effort: Effort) -> None:
        """One substep, after which the state's fields are up to date."""

    @abstractmethod
    def _settle(self, stepped: bool) -> None:
        """Makes the two methods below valid for the present state."""

    @abstractmethod
    def _feet(self) -> Motion: ...

    @abstractmethod
    def _pressed(self) -> Tensor:
        """The ground's normal force on each link, and then on each foot."""

    def step(self) -> None:
        sound = self._load()
        delay = self.control_delay[:, None] / self.physics_dt
        for substep in range(self.substeps):
            control = actuators.delayed(torch, self.held_control, self.control, delay, substep).nan_to_num()
            wrench = self._spin_rotors(control[:, len(self._driven) :]) if self.robot.rotors else None
            self._advance(Effort(control[:, : len(self._driven)], self._torque_range(), wrench))
        self._finish(sound, stepped=True)

    def refresh(self) -> None:
        self._finish(self._load(), stepped=False)

    def _group(self, name: str) -> Tensor:
        return self.data[self.rows[f"all_{name}"], : self.num_envs]

    def _is_sound(self) -> Tensor:
        return (self._group("state").abs() < DIVERGED).all(0) & self._group("control").isfinite().all(0)

    def _load(self) -> Tensor:
        """Returns which environments are fit to step. The others stand by in the first pose, to spare the solver."""
        changed = (self._group("parameters") != self._applied).any(0).cpu()
        if changed.any():
            for name in self.unsupported:
                if (self.data[self.rows[name], : self.num_envs] != self._nominal[self.rows[name]]).any():
                    raise InputError(f"the {self.name} engine cannot vary {name}. Use another engine")
            self._apply_parameters(changed)
            self._applied.copy_(self._group("parameters"))
        sound = self._is_sound()
        state = self._group("state")
        state.copy_(torch.where(sound, state, self._nominal[self.rows["all_state"]]))
        self._write_state()
        return sound

    def _finish(self, sound: Tensor, stepped: bool) -> None:
        self._settle(stepped)
        self._store_outputs()
        self._group("state").masked_fill_(~(sound & self._is_sound()), torch.nan)

    def _store_outputs(self) -> None:
        self.body_lin_vel[:] = rotated(inverse(self.base_quat), self.base_lin_vel)
        self.body_up[:] = rotated(inverse(self.base_quat), self._up)
        self.joint_torque[:] = self._drive_torque(self.control[:, : len(self._driven)], self._torque_range())
        forces = self._pressed()
        links = len(self.robot.links)
        self.link_force[:], self.foot_force[:] = forces[:, :links], forces[:, links:]
        if self.robot.feet:
            feet = self._feet()
            arms = rotated(feet.quat, self._centres) + self._to_soles
            self.foot_pos[:] = feet.pos + arms
            self.foot_vel[:] = feet.lin_vel + torch.linalg.cross(feet.ang_vel, arms)

    def _torque_range(self) -> Tensor:
        ranges = actuators.torque_ranges(torch, self._limits, self.joint_vel[:, self._driven])
        return ranges * self.motor_strength[:, self._driven, None]

    def _drive(self, target: Tensor) -> PdDrive:
        """Motor strength is not in it."""
        kp, kd, position = (field[:, self._driven] for field in (self.kp, self.kd, self.joint_pos))
        drive = actuators.drive_of(kp, kd, target.clamp(*self._targets), position, self._masks)
        return drive if self._governed is None else drive.governed(torch, self._governed)

    def _drive_torque(self, target: Tensor, limits: Tensor) -> Tensor:
        """(N, joint), and zero for those without a drive."""
        wanted = self._drive(target).torque(self.joint_vel[:, self._driven]) * self.motor_strength[:, self._driven]
        return torch.zeros_like(self.joint_pos).index_copy_(
            1, self._driven, wanted.clamp(limits[..., 0], limits[..., 1])
        )

    def _joint_torque(self, effort: Effort) -> Tensor:
        """For a simulator that takes plain torques: the drives', with the joints' own damping and springs."""
        damping, stiffness, rest = self._passive
        passive = damping * self.joint_friction * self.joint_vel + stiffness * (self.joint_pos - rest)
        return self._drive_torque(effort.target, effort.torque_range) - passive

    def _spin_rotors(self, thrusts: Tensor) -> Tensor:
        rotors = self.robot.rotors
        speeds = self.rotor_speed.T
        for i, rotor in enumerate(rotors):
            setpoint = actuators.rotor_setpoint(torch, rotor, thrusts[:, i])
            lags = (self.rotor_rise, self.rotor_fall)
            speeds[i] = actuators.rotor_lagged(
                torch, rotor, speeds[i], setpoint, lags[0][:, i], lags[1][:, i], self.physics_dt
            )
        air = rotated(inverse(self.base_quat), self.base_lin_vel - self.wind)
        scales = [self.battery_sag, self.rotor_torque, self.rotor_arm]
        torque, force = actuators.rotor_wrench(rotors, [*speeds], [*self.rotor_strength.T], scales, [*air.T])
        return torch.stack([*force, *torque], 1).view(-1, 2, 3)

"""One robot in MuJoCo, in a scene, whose motors follow their last command for ever."""

import time
from functools import cached_property

import mujoco
import numpy as np

from robo_rl.drivers.driver import Array, Command
from robo_rl.pd_drive import PdDrive
from robo_rl.physics import actuators
from robo_rl.physics.mujoco.model import body_name, scene_spec
from robo_rl.physics.mujoco.solids import rays
from robo_rl.physics.servos import Servos
from robo_rl.quaternions import from_euler, inverse, product, rotated, to_euler
from robo_rl.robots.analysis.feet import depth, posed
from robo_rl.robots.analysis.wheels import Wheels, require_wheels
from robo_rl.robots.description import GRAVITY, Robot
from robo_rl.scenes.scene import Scene
from robo_rl.settings import Doc

MOST_BEHIND = 0.02  # s. Time beyond it is dropped: catching up would only make the next tick late too
GANTRY_RATE = 15.0  # rad/s of its springs
TIP_SPEED = 0.4  # rad/s, as by hand. A jerk would fall between a gyro's samples
HUNG = Doc("hang the robot up with its feet off the ground, as for a bring-up")
GANTRY = Doc("hold the robot upright on the ground until it is let go, as an operator does for one that balances")


class Plant:
    """Arrays over joints are in the order of `robot.driven_names`. Write to `command` in place."""

    def __init__(self, scene: Scene, hung: bool = False, gantry: bool = False) -> None:
        """It starts on the ground, and nothing but a `gantry` holds it. If `hung`, one keeps its feet in the air."""
        self.scene = scene
        self.robot = robot = scene.robot
        self.lidar = scene.lidar
        self.model = scene_spec(scene).compile()
        self.model.opt.timestep = min(self.model.opt.timestep, 0.002)
        self.model.actuator_gainprm[:, 0] = 1.0
        self.data = mujoco.MjData(self.model)
        # Views of all of the robot's joints. MuJoCo lists a free base before them, and loose objects after.
        self.positions = self.data.qpos[7 * robot.floating :][: len(robot.joints)]
        self.velocities = self.data.qvel[6 * robot.floating :][: len(robot.joints)]
        self.positions[:] = robot.default_pos
        self._driven = np.array(robot.driven, int)
        if robot.floating:
            self.data.qpos[:7] = [0, 0, _ground_height(robot), 1, 0, 0, 0]
        limits = actuators.motor_limits(robot)
        governed = actuators.governed_speeds(robot)
        self.torque_limits = limits[:2].max(0)
        self.speed_limits = limits[2]
        self._leaning = limits[:2] / self.torque_limits.clip(min=1e-12)  # under 1 the weaker way
        self._governed = governed if np.isfinite(governed).any() else None
        self._servos = Servos(robot)
        self._dofs = 6 * robot.floating + self._driven
        self._damping = self.model.dof_damping[self._dofs]
        self._back_emf = np.zeros(len(robot.driven))
        speeds, kp, kd, torques = np.zeros((4, len(robot.driven)))
        self.command = Command(self.joint_pos, speeds, kp, kd, np.zeros(2), np.zeros(len(robot.rotors)), torques)
        self._rotor_speeds = [0.0] * len(robot.rotors)
        self.gantry = Gantry(self, hung) if robot.floating and (hung or gantry) else None
        self._clock: float | None = None
        self.step(0)  # or the drives would report the torque of their model's own gains
        mujoco.mj_forward(self.model, self.data)

    @property
    def joint_pos(self) -> Array:
        return self.positions[self._driven]

    @property
    def joint_vel(self) -> Array:
        return self.velocities[self._driven]

    @property
    def joint_torque(self) -> Array:
        return self.data.actuator_force - self._back_emf * self.joint_vel

    @property
    def base(self) -> dict[str, Array]:
        """Views, under the names and in the frames of the policy file's inputs. A fixed robot has none."""
        qpos, qvel = self.data.qpos, self.data.qvel
        views = {"base_pos": qpos[:3], "base_quat": qpos[3:7], "base_lin_vel": qvel[:3], "base_ang_vel": qvel[3:6]}
        return views if self.robot.floating else {}

    @property
    def acceleration(self) -> Array:
        """What an accelerometer at the base's origin reads, in the body frame."""
        return (self.data.qacc[:3] - self.model.opt.gravity) @ self.data.xmat[1].reshape(3, 3)

    def object_poses(self) -> dict[str, Array]:
        """Each object's NAME_pos and NAME_quat, in the base frame."""
        base = self.data.body(int(self.robot.floating))  # on a fixed base, the world
        to_base = inverse(base.xquat)
        poses = {}
        for each in self.scene.objects:
            body = self.data.body(body_name(each))
            poses[f"{each.name}_pos"] = rotated(to_base, body.xpos - base.xpos)
            poses[f"{each.name}_quat"] = product(to_base, body.xquat)
        return poses

    def scan(self) -> Array:
        assert self.lidar
        base = self.base or {"base_pos": np.zeros(3), "base_quat": np.array([1.0, 0, 0, 0])}
        yaw = to_euler(base["base_quat"])[2]
        origin = base["base_pos"] + rotated(from_euler(0, 0, yaw), np.array(self.lidar.pos))
        angles = np.array(self.lidar.angles) + yaw
        directions = np.c_[np.cos(angles), np.sin(angles), np.zeros_like(angles)]
        return rays(self.model, self.data, origin, directions, self.lidar.max_range)

    def drive(self, twist: Array) -> None:
        """Sets `command` as a wheeled base's own controller would, for a robot that is `rolling`."""
        wheels = self._wheels
        speeds = twist @ wheels.speeds
        speeds /= max(np.abs(speeds * wheels.radii).max() / wheels.top_speed, 1.0)
        self.command.joint_vel_target[[self.robot.driven.index(joint) for joint in wheels.joints]] = speeds
        self.command.kp[:] = self.robot.kp[self._driven]
        self.command.kd[:] = self.robot.kd[self._driven]

    @cached_property
    def _wheels(self) -> Wheels:
        return require_wheels(self.robot)

    def _spin_rotors(self) -> None:
        rotors = self.robot.rotors
        data = self.data
        dt = self.model.opt.timestep
        for index, (rotor, thrust) in enumerate(zip(rotors, self.command.rotor_thrust.tolist(), strict=True)):
            setpoint = actuators.rotor_setpoint(np, rotor, thrust)
            self._rotor_speeds[index] = actuators.rotor_lagged(
                np, rotor, self._rotor_speeds[index], setpoint, 1.0, 1.0, dt
            )
        turn = data.xmat[1].reshape(3, 3)
        air = (self.base["base_lin_vel"] @ turn).tolist()
        torque, force = actuators.rotor_wrench(rotors, self._rotor_speeds, [1.0] * len(rotors), [0.0, 1.0, 1.0], air)
        data.qfrc_applied[:6] = [*turn @ force, *torque]

    def set_joints(self, pos: Array, vel: Array) -> None:
        self.positions[self._driven] = pos
        self.velocities[self._driven] = vel

    def set_down(self) -> None:
        """At rest, with its lowest shape on the ground."""
        mujoco.mj_kinematics(self.model, self.data)
        self.base["base_pos"][2] += max(depth(self.data, shape) for shape in self.robot.shapes)
        self.base["base_lin_vel"][:] = 0.0

    def implied_torque(self) -> Array:
        return self.command.torque(self.joint_pos, self.joint_vel)

    def implied_share(self) -> Array:
        """Of each motor's limit, the way that it is asked to push."""
        torque = self.implied_torque()
        return np.abs(torque) / (np.where(torque < 0, *self._leaning) * self.torque_limits).clip(min=1e-9)

    def catch_up(self) -> None:
        """Steps to the present."""
        now = time.monotonic()
        dt = self.model.opt.timestep
        self._clock = max(self._clock or now, now - MOST_BEHIND)
        steps = round((now - self._clock) / dt)
        self._clock += steps * dt
        self.step(steps)

    def step(self, steps: int) -> None:
        command = self.command
        model = self.model
        self.data.ctrl[:] = (
            command.kp * command.joint_target + command.kd * command.joint_vel_target + command.joint_torque
        )
        model.actuator_biasprm[:, 1] = -command.kp
        self._back_emf = self._servos.back_emf(command.kd)
        model.actuator_biasprm[:, 2] = self._back_emf - command.kd
        model.dof_damping[self._dofs] = self._damping + self._back_emf
        for _ in range(steps):
            shares = actuators.torque_range(np, (-1.0, 1.0), 1.0, self.joint_vel / self.speed_limits)
            model.actuator_forcerange.T[:] = np.multiply(shares, self.torque_limits) * self._leaning
            if self._governed is not None:
                drive = PdDrive.of(command.kp, command.kd, command.joint_target - self.joint_pos)
                model.actuator_biasprm[:, 2] = self._back_emf - drive.governed(np, self._governed).damping
            if self._servos.feel_load:
                model.dof_frictionloss[self._dofs] = self._servos.friction(self.joint_torque)
            self.data.qfrc_applied[:6] = 0.0
            if self.robot.rotors:
                self._spin_rotors()
            if self.gantry:
                self.gantry.pull(model.opt.timestep)
            mujoco.mj_step(model, self.data)


def _ground_height(robot: Robot) -> float:
    """Of the base, with the lowest shape on the ground."""
    if robot.feet:
        return robot.stand_height
    data = posed(robot.model, robot.default_pos)
    return max((depth(data, shape) for shape in robot.shapes), default=0.0)


class Gantry:
    """A rope and a steadying hand. While it `holds`, they keep the base upright where it was caught."""

    def __init__(self, plant: Plant, hung: bool) -> None:
        robot = plant.robot
        self.plant = plant
        self.holds = True
        self.roll = self.pitch = 0.0  # at which it holds the base
        self._lean = np.zeros(2)  # on its way there
        self._lever = robot.stand_height if robot.feet else robot.size
        plant.base["base_pos"][2] += 0.6 * (robot.leg_length if robot.feet else robot.size) * hung
        self._anchor = plant.base["base_pos"].copy()
        self._heading = 0.0

    def pull(self, dt: float) -> None:
        base = self.plant.base
        robot = self.plant.robot
        if not self.holds:
            self._anchor[:2] = base["base_pos"][:2]
            self._heading = to_euler(base["base_quat"])[2]
            return
        self._lean += ([self.roll, self.pitch] - self._lean).clip(-TIP_SPEED * dt, TIP_SPEED * dt)
        turn = np.zeros(3)
        mujoco.mju_subQuat(turn, from_euler(self._lean[0], self._lean[1], self._heading), base["base_quat"])
        force = robot.mass * GANTRY_RATE * (GANTRY_RATE * (self._anchor - base["base_pos"]) - base["base_lin_vel"])
        force[2] = max(force[2], 0.0)  # a rope
        torque = robot.mass * GRAVITY * self._lever * (2.0 * turn - 0.05 * base["base_ang_vel"])
        self.plant.data.qfrc_applied[:6] += [*force, *torque]

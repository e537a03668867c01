"""`walk`: a legged robot follows velocity commands, and stands still on zero.

Lengths, times and forces are scaled by the robot's standing height and weight, so the numbers here fit any size.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import torch
from torch import Tensor

from robo_rl.config import Config, PPOConfig, Randomization
from robo_rl.errors import InputError
from robo_rl.policy.metadata import CommandField
from robo_rl.robots.description import GRAVITY, Robot
from robo_rl.robots.stance import foot_jacobians, standing_torque
from robo_rl.robots.symmetry import ROTATION, SCALAR, VECTOR, Mirror, Symmetry
from robo_rl.settings import Doc
from robo_rl.tasks.rotations import RotationMatrix, quat_from_turn
from robo_rl.tasks.task import Controller, Mirrors, Reward, Task
from robo_rl.tasks.tensors import between, join, linear, squares

STANDS_BELOW = 0.02  # the sum of the command's magnitudes
STOPPING_STRIDES = 1.5
RAMP_TIME = 0.3  # s from zero to the largest command
DRIFT_TIME = 0.5  # s over which drift is remembered
ACTION_LIMIT = 8.0
FALLEN_TILT, FALLEN_HEIGHT = 0.6, 0.5  # the cosine of the tilt; a share of the standing height


@dataclass(frozen=True)
class WalkRewards:
    velocity: Annotated[float, Doc("follow the commanded velocity")] = 1.5
    mean_velocity: Annotated[float, Doc("the same, closely, averaged over a stride")] = 1.3
    yaw_rate: Annotated[float, Doc("follow the commanded turn")] = 0.5
    mean_yaw_rate: Annotated[float, Doc("the same, closely, averaged over a stride")] = 0.5
    foot_height: Annotated[float, Doc("lift each foot in time with the gait")] = 1.0
    alive: Annotated[float, Doc("for not falling")] = 1.0
    swing_force: Annotated[float, Doc("weight on a foot that should be in the air")] = -1.8
    foot_slip: Annotated[float, Doc("speed of feet on the ground")] = -0.8
    bounce: Annotated[float, Doc("vertical speed of the base")] = -3.0
    wobble: Annotated[float, Doc("roll and pitch rates")] = -1.0
    tilt: Annotated[float, Doc("of the base")] = -8.0
    height: Annotated[float, Doc("away from the standing height")] = -5.0
    pose: Annotated[float, Doc("joints away from the default pose")] = -0.8
    feet_close: Annotated[float, Doc("feet nearer each other than half their standing distance")] = -10.0
    body_contact: Annotated[float, Doc("anything but a foot on the ground")] = -0.5
    action_rate: Annotated[float, Doc("change of the action")] = -0.18
    torque: Annotated[float, Doc("effort")] = -2.0


@dataclass(frozen=True)
class WalkConfig(Config):
    max_forward: Annotated[float, Doc("largest command forward and back, m/s", 0.01)] = 1.0
    max_sideways: Annotated[float, Doc("largest command sideways, m/s", 0.01)] = 0.5
    max_yaw_rate: Annotated[float, Doc("largest turn command, rad/s", 0.01)] = 1.0
    command_interval: Annotated[float, Doc("mean time between new commands, s", 0.01)] = 3.0
    gait_hz: Annotated[float | None, Doc("strides per second; null to suit the robot's height", 0.1, 20)] = None
    foot_lift: Annotated[float, Doc("height of a swing, as a share of the standing height", 0, 1)] = 0.24
    action_scale: Annotated[float, Doc("rad of joint target per unit of action", 0.001)] = 0.25
    rewards: WalkRewards = WalkRewards()


class GaitState(NamedTuple):
    phase: Tensor  # in strides
    strides_left: Tensor  # before it stands
    command: Tensor  # after the ramp
    drift: Tensor  # from the command, lately: along x and y, and in heading


class WalkController(Controller):
    """The state is the last action, then the `GaitState`."""

    sensors = ("joint_pos", "joint_vel", "base_quat", "base_ang_vel")
    output = "joint_target"
    default_pos: Tensor
    rest_target: Tensor
    limits: Tensor
    clock_offsets: Tensor
    foot_phases: Tensor
    odometry: Tensor

    def __init__(self, config: WalkConfig, robot: Robot) -> None:
        super().__init__()
        limits = {"vx": config.max_forward, "vy": config.max_sideways, "yaw_rate": config.max_yaw_rate}
        self.command = tuple(CommandField(name, -limit, limit) for name, limit in limits.items())
        self.action_size, self.state_size = len(robot.driven), len(robot.driven) + 8
        self.dt, self.action_scale = 1 / config.control_hz, config.action_scale
        self.gait_hz = config.gait_hz or 0.45 * math.sqrt(GRAVITY / robot.stand_height)
        self.rotation = RotationMatrix()
        self.constant("limits", [*limits.values()])
        self.constant("clock_offsets", [0.0, math.pi / 2])
        self.constant("default_pos", robot.default_pos[robot.driven])
        self.constant("foot_phases", np.array(gait_offsets(robot)) * (2 * math.pi))
        horizontal = foot_jacobians(robot)[:, :2, [3, 4, 5, *(6 + index for index in robot.driven)]]
        self.constant("odometry", horizontal.T.reshape(horizontal.shape[2], -1) * (-math.pi / len(robot.feet)))
        # Soft gains sag under the robot's weight. With the sag taken out, an untrained policy already stands.
        sag = standing_torque(robot)[robot.driven] / robot.kp[robot.driven]
        self.constant("rest_target", robot.default_pos[robot.driven] + sag)

    def gait(self, state: Tensor) -> GaitState:
        return GaitState(state[:, -8:-7], state[:, -7:-6], state[:, -6:-3], state[:, -3:])

    def observe(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        last_action, gyro = inputs["state"][:, : self.action_size], inputs["base_ang_vel"]
        phase, strides_left, command, drift = self.gait(inputs["state"])
        # A sudden reversal would throw the feet into each other, so commands take effect on a ramp.
        asked, ramp = between(inputs["command"], -self.limits, self.limits), self.limits * (self.dt / RAMP_TIME)
        command = command + between(asked - command, -ramp, ramp)
        # Stopping dead would topple it. So the gait runs on, to a moment with all feet down.
        commanded = asked.abs().sum(1, keepdim=True) > STANDS_BELOW
        to_finish = STOPPING_STRIDES + 0.5 * (phase >= 0.5).float() - phase
        strides_left = torch.where(commanded, to_finish, (strides_left - self.gait_hz * self.dt).clamp(min=0))
        stepping = (strides_left > 0).float()
        clock = (phase * (2 * math.pi) + self.clock_offsets).sin() * stepping
        # Leg odometry: the base moves against the feet that are down, which counts most in mid-stance.
        planted = (-(phase * (2 * math.pi) + self.foot_phases).sin()).clamp(min=0) * stepping
        by_foot = linear(join([gyro, inputs["joint_vel"]]), self.odometry).reshape(-1, 2, len(self.foot_phases))
        twist = join([(by_foot * planted[:, None]).sum(2), gyro[:, 2:]])
        drift = (drift * (1 - self.dt / DRIFT_TIME) + (twist - command) * self.dt).clamp(-0.3, 0.3)
        joints = [inputs["joint_pos"] - self.default_pos, inputs["joint_vel"], last_action]
        observation = join([*joints, self.rotation(inputs["base_quat"])[:, 2], gyro, command, clock, drift])
        phase = phase + self.gait_hz * self.dt
        return observation, join([(phase - phase.floor()) * stepping, strides_left, command, drift])

    def act(self, action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        action = action.clamp(-ACTION_LIMIT, ACTION_LIMIT)
        return self.rest_target + action * self.action_scale, join([action, memory])


def gait_offsets(robot: Robot) -> list[float]:
    """Each foot's phase, in cycles. Neighbours alternate: a walk on two legs, a trot on four, tripods on six."""
    stances = [foot.stance for foot in robot.feet]
    ahead = [sum(other[0] > x and (other[1] > 0) == (y > 0) for other in stances) for x, y, _ in stances]
    return [float((count + (stance[1] > 0)) % 2 / 2) for count, stance in zip(ahead, stances, strict=True)]


class Walk(Task):
    name = "walk"
    defaults = WalkConfig(
        robot="go2",
        control_hz=50.0,
        episode_seconds=9.6,
        randomize=Randomization(
            mass=(0.9, 1.2),
            link_mass=(0.9, 1.1),
            inertia=(0.8, 1.2),
            com_offset=None,
            friction=(0.3, 1.2),
            rolling_friction=(0.0, 0.03),
            contact_stiffness=(0.25, 1.6),
            contact_damping=(0.5, 2.0),
            kp=(0.9, 1.1),
            kd=(0.8, 1.3),
            motor_strength=(0.9, 1.1),
            joint_friction=(0.3, 1.7),
            encoder_offset=(-0.02, 0.02),
            action_delay=(0.0, 0.016),
            sensor_delay=(0.0, 0.005),
            joint_pos_noise=(-0.01, 0.01),
            joint_vel_noise=(-1.0, 1.0),
            tilt_noise=(-0.03, 0.03),
            tilt_bias=(-0.015, 0.015),
            gyro_noise=(-0.15, 0.15),
            gyro_bias=(-0.02, 0.02),
            push=(-0.7, 0.7),
            push_interval=2.5,
        ),
        ppo=PPOConfig(
            iterations=210,
            horizon=12,
            minibatches=6,
            gae_lambda=0.72,
            learning_rate=4e-3,
            initial_noise=1.1,
            actor=(96, 96),
            critic=(64, 64),
        ),
    )
    config: WalkConfig
    controller: WalkController

    def __init__(self, config: WalkConfig, robot: Robot, rewards: Sequence[Reward] = ()) -> None:
        super().__init__(config, robot, rewards)
        self.height, self.weight = robot.stand_height, robot.mass * GRAVITY
        self.time_unit = math.sqrt(self.height / GRAVITY)
        self.speed_unit = self.height / self.time_unit
        self.mean_error = self.zeros(3)  # of vx, vy and the yaw rate, over about a stride
        self.in_trunk = self.command.new_tensor([link in robot.trunk for link in range(len(robot.links))])
        first, second = np.triu_indices(len(robot.feet), 1)
        stances, feet = np.array([foot.stance for foot in robot.feet]), np.eye(len(robot.feet))
        apart = np.linalg.norm(stances[first] - stances[second], axis=1, keepdims=True)
        self.foot_pairs = self.command.new_tensor((feet[first] - feet[second]) / apart.clip(1e-3))

    def make_controller(self) -> WalkController:
        robot = self.robot
        if robot.rotors:
            cause = "it has rotors. Try the task 'fly'"
        elif not robot.shapes:
            cause = "it has no collision shapes. Give its feet some"
        elif not robot.floating:
            cause = "its base is fixed. Give it legs that reach below it and, in MJCF, a <freejoint/>"
        elif not robot.feet or not robot.driven:
            cause = "it needs two or more driven legs on the ground. If it has them, add a standing keyframe 'home'"
        else:
            return WalkController(self.config, robot)
        raise InputError(f"robot '{robot.name}' cannot walk: {cause}")

    def start(self, ids: Tensor) -> None:
        engine, draw, n = self.engine, self.world.uniform, len(ids)
        pose = self.command.new_tensor(self.robot.default_pos)
        engine.base_pos[ids] = draw((1.0, 1.08), n, 1) * pose.new_tensor([0, 0, self.height])
        engine.base_quat[ids] = quat_from_turn(draw((-0.05, 0.05), n, 3))
        engine.base_lin_vel[ids] = engine.base_ang_vel[ids] = engine.joint_vel[ids] = self.mean_error[ids] = 0.0
        engine.joint_pos[ids] = pose + draw((-0.1, 0.1), n, len(pose))
        engine.control[ids] = self.controller.rest_target
        self.command[ids] = self._random_commands(n)

    def _random_commands(self, n: int) -> Tensor:
        """Straight lines, turns on the spot, standing and the range's very edges all come up often."""
        draw = self.world.uniform
        used = (draw((0, 1), n, 3) < 0.85) & (draw((0, 1), n, 1) < 0.92)
        return draw((-1.1, 1.1), n, 3).clamp(-1, 1) * self.controller.limits * used

    def advance(self) -> None:
        self.world.push_scale = self.level
        if (changes := self.world.happens(self.config.command_interval)) is not None:
            self.command.copy_(torch.where(changes, self._random_commands(self.num_envs), self.command))

    def privileged(self) -> list[Tensor]:
        engine = self.engine
        return [engine.body_lin_vel, self.mean_error, engine.foot_pos[..., 2], engine.base_pos[:, 2:]]

    def mirrors(self, symmetry: Symmetry) -> Mirrors | None:
        offsets = gait_offsets(self.robot)
        if any(offsets[foot] == offsets[twin] for foot, twin in enumerate(symmetry.feet.sources)):
            return None
        joints, twist = symmetry.joints, Mirror.of_signs(1, -1, -1)
        clock = Mirror.of_signs(-1, -1)  # the mirrored gait is half a cycle on
        observed = joints + joints + joints + VECTOR + ROTATION + twist + clock + twist
        return Mirrors(observed + VECTOR + twist + symmetry.feet + SCALAR, joints)

    def has_failed(self) -> Tensor:
        engine = self.engine
        toppled = (engine.body_up[:, 2] < FALLEN_TILT) | (engine.base_pos[:, 2] < FALLEN_HEIGHT * self.height)
        return toppled | (engine.link_force @ self.in_trunk > 0)

    def reward_terms(self) -> dict[str, Tensor]:
        engine, height, speed, time = self.engine, self.height, self.speed_unit, self.time_unit
        gait = self.controller.gait(self.state)
        error = join([engine.body_lin_vel[:, :2], engine.base_ang_vel[:, 2:]]) - gait.command
        self.mean_error.lerp_(error, min(1.0, 2 * self.dt * self.controller.gait_hz))
        phase = gait.phase.T * (2 * math.pi) + self.controller.foot_phases[:, None]
        swing = phase.sin().clamp(min=0).T * (gait.strides_left > 0)
        lift_error = engine.foot_pos[..., 2].clamp(min=0) - swing * (self.config.foot_lift * height)
        sliding = engine.foot_vel[..., :2].square().sum(2).sqrt() * (engine.foot_force > 0)
        apart = (self.foot_pairs @ engine.foot_pos.permute(2, 1, 0)[:2]).square().sum(0).sqrt().T
        joints = len(self.robot.driven)
        return {
            "velocity": (squares(error[:, :2]) * (-1 / (0.22 * speed) ** 2)).exp(),
            "mean_velocity": (squares(self.mean_error[:, :2]).sqrt() * (-1 / (0.12 * speed))).exp(),
            "yaw_rate": (error[:, 2].square() * (-1 / (0.085 / time) ** 2)).exp(),
            "mean_yaw_rate": (self.mean_error[:, 2].abs() * (-1 / (0.04 / time))).exp(),
            "foot_height": (squares(lift_error) * (-1 / (0.24 * height) ** 2)).exp(),
            "alive": torch.ones_like(self.steps_left),
            "swing_force": (swing * engine.foot_force).sum(1) / self.weight,
            "foot_slip": sliding.sum(1) / speed,
            "bounce": (engine.body_lin_vel[:, 2] / speed).square(),
            "wobble": squares(engine.base_ang_vel[:, :2]) * time**2,
            "tilt": squares(engine.body_up[:, :2]),
            "height": (engine.base_pos[:, 2] / height - 1).square(),
            "pose": squares(engine.joint_pos[:, self.world.driven] - self.controller.default_pos) / joints,
            "feet_close": (0.5 - apart).clamp(min=0).sum(1),
            "body_contact": engine.link_force.sign().sum(1),
            "action_rate": squares(self.action - self.last_action) / joints,
            "torque": squares(engine.joint_torque) / (joints * (self.weight * height) ** 2),
        }

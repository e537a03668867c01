"""What a `walk` policy file does around its network: command ramp, gait clock, leg odometry and joint targets."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robo_rl.errors import InputError
from robo_rl.policy.metadata import CommandField
from robo_rl.robots.analysis.linkage import Linkage
from robo_rl.robots.analysis.statics import foot_jacobians, standing_torque
from robo_rl.robots.analysis.strides import lifts, sweeps
from robo_rl.robots.analysis.symmetry import Mirror
from robo_rl.robots.description import Array, Robot
from robo_rl.simulation.rotations import RotationMatrix
from robo_rl.simulation.tensors import between, chosen, join, linear, nan_to_zero
from robo_rl.tasks.locomotion.config import WalkConfig, alternating_phases, natural_gait_hz, units
from robo_rl.tasks.locomotion.gait import gait_for, top_speeds
from robo_rl.tasks.task import Controller

STANDS_BELOW = 0.02  # the sum of the command's magnitudes
CROUCH_TIME, DEEPEST_CROUCH = 0.6, 0.4  # s from standing to the lowest height; and that, of the standing height
DRIFT_TIME = 0.5  # s over which drift is remembered
SWAY_TIME = 0.15  # s over which a standing robot's speed is averaged
SETTLING_STRIDES = 0.3  # after the last step, in which sway is ignored
FALLEN_TILT = 0.6  # its cosine. Past it an episode ends; there is nothing to catch, and steps would be kicks
GAIT_SIZE = 8  # of a `GaitState`
ANCHOR = slice(-GAIT_SIZE - 2, -GAIT_SIZE)  # in the state
SCAN_ALONG, SCAN_ACROSS, SCAN_SPACING = range(-4, 8), range(-1, 2), (0.2, 0.35)  # in leg lengths
SCAN_MIRROR = Mirror(
    tuple(len(SCAN_ACROSS) * x + y for x in range(len(SCAN_ALONG)) for y in reversed(range(len(SCAN_ACROSS)))),
    (1,) * (len(SCAN_ALONG) * len(SCAN_ACROSS)),
)


def scan_grid(robot: Robot) -> Array:
    """(point, x or y) in metres from the base, in axes that turn with its yaw."""
    return (np.array([*itertools.product(SCAN_ALONG, SCAN_ACROSS)]) * SCAN_SPACING * robot.leg_length).round(3)


class GaitState(NamedTuple):
    phase: Tensor  # in strides
    strides_left: Tensor  # before it stands; below zero, since it stood
    command: Tensor  # after the ramp
    drift: Tensor  # from the command, lately: along x and y, and in heading


class WalkController(Controller):
    """The network sees and moves the `learned` joints only. If it `sets_lift`, its last action does that.

    The state is the last action, then the ramped height if it can crouch, then the `last_target` if that `slews`, then
    the `ANCHOR` of `_sway` if the robot catches itself, then the `GaitState`.
    """

    output = "joint_target"

    def __init__(self, config: WalkConfig, robot: Robot) -> None:
        super().__init__()
        self.sensors = ("joint_pos", "joint_vel", "base_quat", "base_ang_vel", *["height_scan"] * config.height_scan)
        self.scan_points = scan_grid(robot) if config.height_scan else None
        highest = [config.max_forward or gait_for(robot).max_forward, config.max_sideways, config.max_yaw_rate]
        lowest = [-min(config.run_from or math.inf, highest[0]), -highest[1], -highest[2]]
        self.command = tuple(map(CommandField, ("vx", "vy", "yaw_rate"), lowest, highest))
        self.run_from = config.run_from
        self.longest_stride = config.longest_stride
        legs = Linkage(robot.model, robot.joints).motors([joint for foot in robot.feet for joint in foot.joints])
        self.joints = [joint for joint in robot.driven if joint in legs or config.learned_joints == "all"]
        self.learned = [robot.driven.index(joint) for joint in self.joints]
        self.holds_some = len(self.learned) < len(robot.driven)
        self.level_lift = config.level_lift
        self.sets_lift = config.level_lift < 1
        self.action_size = len(self.learned) + self.sets_lift
        self.state_size = self.action_size + 2 * bool(config.catch_speed) + GAIT_SIZE
        self.level_weight = config.level_weight
        self.max_crouch = config.max_crouch
        if self.max_crouch:
            self._add_crouch(robot)
        self.slews = bool(config.target_speed)
        if config.target_speed:
            speeds = top_speeds(robot)[robot.driven].clip(max=1e6)  # not all need be stated
            self.constant("slew", speeds * (config.target_speed / config.control_hz))
            self.state_size = self.state_size + len(robot.driven)
        first = self.action_size + bool(self.max_crouch)
        self.last_target = slice(first, first + len(robot.driven) * self.slews)  # from `rest_target`
        self.stopping_strides = config.stopping_half_strides / 2
        self.fading_strides = config.fading_strides
        self.catch_speed = config.catch_speed
        self.feels_lag = config.feels_lag
        self.smoothing = config.smoothing
        self.dt = 1 / config.control_hz
        self.soft_steps = config.soft_steps
        self.even_stance = config.even_stance
        self.guided_rise = config.guided_rise
        self.keeps_stepping = config.keeps_stepping
        self.height = robot.stand_height
        self.gait_hz = config.gait_hz or natural_gait_hz(robot)
        self.phases = config.gait_phases or alternating_phases(robot)
        if len(self.phases) != len(robot.feet):
            raise InputError(f"gait_phases needs one number for each of: {', '.join(foot.name for foot in robot.feet)}")
        first_up = robot.feet[int(np.argmin(self.phases))]
        self.first_side = float(np.sign(first_up.stance[1])) * config.steps_out
        self.load_delay = config.load_delay * self.gait_hz * (2 * math.pi)  # as an angle of the stride
        self.rotation = RotationMatrix()
        self.constant("limits", highest)
        self.constant("lower_limits", lowest)
        self.constant("ramp", self.limits * (self.dt / config.ramp_time))
        if config.acceleration:
            self.ramp[0] = config.acceleration * self.dt
        self.constant("clock_offsets", [0.0, math.pi / 2])
        self.constant("default_pos", robot.default_pos[self.joints])
        self.constant("scales", scales := self.action_scales(config, robot))
        self.constant("spread", np.eye(len(robot.driven))[self.learned] * scales[:, None])
        self.constant("foot_phases", np.array(self.phases) * (2 * math.pi))
        horizontal = foot_jacobians(robot)[:, :2, [3, 4, 5, *(6 + index for index in self.joints)]]
        self.constant("odometry", horizontal.T.reshape(horizontal.shape[2], -1) * (-math.pi / len(robot.feet)))
        self.constant("standing_odometry", -horizontal.mean(0).T / SWAY_TIME)
        # Soft gains sag under the robot's weight. With the sag taken out, an untrained policy already stands.
        sag = standing_torque(robot)[robot.driven] / robot.kp[robot.driven]
        self.constant("rest_target", robot.default_pos[robot.driven] + sag)
        self.is_guided = bool(config.guided_lift or config.guided_stride or config.guided_load)
        if self.is_guided:
            lift = lifts(robot, config.guided_lift * config.foot_lift * units(robot).length, self.level_weight)
            # A foot is down for half a stride, and so reaches a quarter of a stride's travel to either side.
            sweep = self.strides(robot).swapaxes(0, 1) * (-config.guided_stride / (4 * self.gait_hz))
            self.constant("guide_phases", self.foot_phases + config.guide_lead * self.gait_hz * (2 * math.pi))
            motors = Linkage(robot.model, robot.joints).motors
            load = [np.isin(robot.driven, motors(foot.joints)) * sag * config.guided_load for foot in robot.feet]
            self.constant("guide", np.vstack([np.vstack([lift, *sweep])[:, robot.driven], *load]))

    def action_scales(self, config: WalkConfig, robot: Robot) -> Array:
        """Of each learned joint."""
        return np.full(len(self.joints), config.action_scale)

    def strides(self, robot: Robot) -> Array:
        """The legs' part in following the command, as in `sweeps`."""
        return sweeps(robot, self.level_weight)

    def angles(self, learned_pos: Tensor) -> Tensor:
        """Of the learned joints, from the default pose."""
        return learned_pos - self.default_pos

    def needs_steps(self, asked: Tensor) -> Tensor:
        return asked.abs().sum(1, keepdim=True) > (-1.0 if self.keeps_stepping else STANDS_BELOW)

    def planted(self, phase: Tensor, stepping: Tensor) -> Tensor:
        """(N, foot): the weight of each in the leg odometry, which is greatest in mid-stance."""
        return (-(phase * (2 * math.pi) + self.foot_phases).sin()).clamp(min=0) * stepping

    def _add_crouch(self, robot: Robot) -> None:
        if self.max_crouch > (deepest := DEEPEST_CROUCH * robot.stand_height):
            raise InputError(f"max_crouch is {self.max_crouch:g} m. For this robot, give at most {deepest:.2g}")
        self.command = (*self.command, CommandField("height", -self.max_crouch, 0.0))
        self.state_size = self.state_size + 1
        half, whole = (
            lifts(robot, share * self.max_crouch, self.level_weight).sum(0)[robot.driven] for share in (0.5, 1.0)
        )
        self.constant("folding", np.array([4 * half - whole, 2 * whole - 4 * half]))  # a parabola through both

    def crouch(self, state: Tensor) -> Tensor:
        """(N, 1): the commanded height after its ramp, as an offset from standing."""
        return state[:, self.action_size : self.action_size + 1]

    def folded(self, state: Tensor) -> Tensor:
        """The change of the driven joints that lowers the body by `crouch`."""
        share = self.crouch(state) * (-1 / self.max_crouch)
        return linear(join([share, share * share]), self.folding)

    def gait(self, state: Tensor) -> GaitState:
        return GaitState(state[:, -8:-7], state[:, -7:-6], state[:, -6:-3], state[:, -3:])

    def swing(self, angle: Tensor, roughness: Tensor | float) -> Tensor:
        """A foot's height as a share of `foot_lift`, at this angle of its stride. It is up from 0 to pi.

        `roughness` goes from 0, for a low step that slows to a stop as it comes down, to 1 for a high one.
        """
        high = angle.sin().clamp(min=0)
        if not (self.sets_lift or self.soft_steps):
            return high
        low = torch.where(angle.cos() < 0, high * high, high) * self.level_lift
        return low + (high - low) * roughness

    def haste(self, command: Tensor) -> Tensor | float:
        """(N, 1): the rate of its steps, over `gait_hz`."""
        return (command[:, :1] / (self.longest_stride * self.gait_hz)).clamp(min=1) if self.longest_stride else 1.0

    def vigour(self, strides_left: Tensor) -> Tensor:
        """From 1 on the move to 0 at rest. Cut off at once, the last step would be slammed down."""
        return (strides_left / self.fading_strides).clamp(0, 1) if self.fading_strides else (strides_left > 0).float()

    def of_learned(self, values: Tensor) -> Tensor:
        return values.T[chosen(self.learned, values)].T if self.holds_some else values

    def observe(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        last_action = inputs["state"][:, : self.action_size]
        gyro = inputs["base_ang_vel"]
        joint_pos, joint_vel = self.of_learned(inputs["joint_pos"]), self.of_learned(inputs["joint_vel"])
        phase, strides_left, command, drift = self.gait(inputs["state"])
        up = self.rotation(inputs["base_quat"])[:, 2]
        # A sudden reversal would throw the feet into each other, so commands take effect on a ramp.
        given = nan_to_zero(inputs["command"])
        asked = between(given[:, :3] if self.max_crouch else given, self.lower_limits, self.limits)
        command = command + between(asked - command, -self.ramp, self.ramp)
        # Stopping dead would topple it. So the gait runs on, to a moment with all feet down.
        commanded = self.needs_steps(asked)
        if self.run_from:  # it slows to a walk first
            commanded = commanded | self.needs_steps(command * (command[:, :1] > self.run_from))
        to_finish = self.stopping_strides + 0.5 * (phase >= 0.5).float() - phase
        carried = [last_action]
        height = []
        if self.max_crouch:
            before = self.crouch(inputs["state"])
            most = self.max_crouch * self.dt / CROUCH_TIME
            height = [before + (given[:, 3:].clamp(-self.max_crouch, 0.0) - before).clamp(-most, most)]
            joint_pos = joint_pos - self.of_learned(self.folded(inputs["state"]))
            carried += height
        carried += [inputs["state"][:, self.last_target]] * self.slews
        if self.catch_speed:
            settled = strides_left < -SETTLING_STRIDES
            sway, anchor = self._sway(inputs["state"][:, ANCHOR], joint_pos, gyro, settled)
            shoved = sway.square().sum(1, keepdim=True) > self.catch_speed**2
            commanded = commanded | (shoved & (up[:, 2:] > FALLEN_TILT))
            if self.first_side:  # the other foot would have to cross over
                phase = torch.where(settled & shoved & (sway[:, 1:] * self.first_side < 0), 0.5, phase)
            drift = torch.where(settled, join([sway * DRIFT_TIME, drift[:, 2:]]), drift)
            carried.append(anchor)
        lowest = -1.0 if self.catch_speed else 0.0
        strides_left = torch.where(commanded, to_finish, (strides_left - self.gait_hz * self.dt).clamp(min=lowest))
        stepping = (strides_left > 0).float()
        loudness = strides_left.clamp(0, 1) if self.catch_speed else stepping  # fading, it tells of the last step
        clock = (phase * (2 * math.pi) + self.clock_offsets).sin() * loudness
        # Leg odometry: the base moves against the feet that are down.
        planted = self.planted(phase, stepping)
        by_foot = linear(join([gyro, joint_vel]), self.odometry).reshape(-1, 2, len(self.foot_phases))
        twist = join([(by_foot * planted[:, None]).sum(2), gyro[:, 2:]])
        drift = (drift * (1 - self.dt / DRIFT_TIME) + (twist - command) * self.dt).clamp(-0.3, 0.3)
        observed = [self.angles(joint_pos), joint_vel, last_action, up, gyro, command, clock, drift, *height]
        if self.feels_lag:
            state = inputs["state"]
            target = self.rest_target + state[:, self.last_target] if self.slews else self._target(state, last_action)
            observed.append(self.angles(self.of_learned(inputs["joint_pos"])) - self.angles(self.of_learned(target)))
        if self.scan_points is not None:
            observed.append(self.relief(inputs["height_scan"]))
        phase = phase + self.haste(command) * (self.gait_hz * self.dt)
        return join(observed), join([*carried, (phase - phase.floor()) * stepping, strides_left, command, drift])

    def _sway(self, anchor: Tensor, joint_pos: Tensor, gyro: Tensor, settled: Tensor) -> tuple[Tensor, Tensor]:
        """The base's recent velocity along x and y if all feet are down, and the next `anchor`.

        It comes from the change of the joints' positions, as their measured velocities are too noisy.
        """
        bent = linear(self.angles(joint_pos), self.standing_odometry[3:])
        sway = (anchor + bent + linear(gyro, self.standing_odometry[:3]) * self.dt) * settled
        return sway, sway * math.exp(-self.dt / SWAY_TIME) - bent

    def relief(self, scan: Tensor) -> Tensor:
        """Zero for level ground under a standing robot. Walls and pits read as at most its height; NaN as level."""
        return nan_to_zero(scan + self.height).clamp(-self.height, self.height)

    def act(self, action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self._slewed(*self._aim(action, memory))

    def corrected(self, output: Tensor, action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        if not self.slews:
            return super().corrected(output, action, memory)
        memory = memory[:, -self.state_size :]  # what comes before the state adds the same to both aims
        target, state = self._aim(action, memory)
        return self._slewed(output + target - self._aim(action * 0, memory)[0], state)

    def _aim(self, action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        action = action.clamp(-self.action_limit, self.action_limit)
        last_action = memory[:, : self.action_size]
        smoothed = action + (last_action - action) * self.smoothing if self.smoothing else action
        return self._target(memory, smoothed), join([action, memory[:, self.action_size :]])

    def _slewed(self, target: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if not self.slews:
            return target, state
        last = self.last_target
        offset = state[:, last] + between(target - self.rest_target - state[:, last], -self.slew, self.slew)
        return self.rest_target + offset, join([state[:, : last.start], offset, state[:, last.stop :]])

    def _target(self, memory: Tensor, action: Tensor) -> Tensor:
        moves = action[:, :-1] if self.sets_lift else action
        offsets = linear(moves, self.spread) if self.holds_some else moves * self.scales
        return self.guided_target(memory, action) + offsets

    def guided_target(self, memory: Tensor, action: Tensor) -> Tensor:
        rest = self.rest_target + self.folded(memory) if self.max_crouch else self.rest_target
        if not self.is_guided:
            return rest
        phase, strides_left, command, _ = self.gait(memory)
        angle = phase * (2 * math.pi) + self.guide_phases
        reach = angle.cos()
        if self.even_stance:  # with this second harmonic, a foot that is down moves at a steady speed
            reach = reach + reach * angle.sin() * (0.5 * self.even_stance)
        # An action near -1 or 1 is past the end, so that a little doubt doesn't shake the feet.
        roughness = (0.5 + action[:, -1:]).clamp(0, 1) if self.sets_lift else 0.0
        lift = self.swing(angle, roughness)
        if self.guided_rise:
            lift = lift + (angle.sin().clamp(max=0) - lift) * self.guided_rise
        reach = reach / self.haste(command) if self.longest_stride else reach
        parts = [lift, *(reach * command[:, axis : axis + 1] for axis in range(3))]
        # A leg that pushes before it is down slams its foot. So its load rises from nothing, to average its share.
        parts.append((angle - self.load_delay).sin().clamp(max=0) * -math.pi - 1)
        return rest + linear(join(parts), self.guide) * self.vigour(strides_left)

    def action_for(self, output: Tensor, memory: Tensor) -> Tensor:
        last_action = memory[:, : self.action_size]
        smoothed = self.of_learned(output - self.guided_target(memory, last_action)) / self.scales
        if self.sets_lift:
            smoothed = join([smoothed, last_action[:, -1:]])
        # Undoing the smoothing in full would make the actions ring.
        return smoothed + (smoothed - last_action) * self.smoothing

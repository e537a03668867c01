"""`walk`: a legged robot follows velocity commands, and stands still on zero.

Lengths, times and forces are in the robot's own `units`, so the numbers here fit any size.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from robo_rl.quaternions import from_rotation_vector, heading
from robo_rl.robots.analysis.feet import posed, twisting
from robo_rl.robots.analysis.linkage import Linkage
from robo_rl.robots.analysis.symmetry import ROTATION, SCALAR, VECTOR, Mirror, Symmetry
from robo_rl.robots.description import Array, Robot
from robo_rl.robots.validation.overlaps import free_travel
from robo_rl.scenes.scene import Scene
from robo_rl.simulation.tensors import chosen, join, linear, squares
from robo_rl.tasks.locomotion.config import DEFAULTS, WalkConfig, is_biped, require_walker, units
from robo_rl.tasks.locomotion.controller import FALLEN_TILT, SCAN_MIRROR, WalkController, scan_grid
from robo_rl.tasks.locomotion.grounds import PracticeGround, generated_ground
from robo_rl.tasks.locomotion.height_map import GENERATED, read_height_map
from robo_rl.tasks.locomotion.presets import preset
from robo_rl.tasks.locomotion.rolling import BalancingController, RollingController
from robo_rl.tasks.locomotion.running import require_gait_for_speed, require_reachable
from robo_rl.tasks.locomotion.trials import WalkTrials
from robo_rl.tasks.strain import Strain
from robo_rl.tasks.task import Mirrors, Reward, Task

FALLEN_HEIGHT = 0.5  # a share of the standing height
ROUGH_CARE = 0.1  # share of the penalties for hard and fast steps on rough ground. With more, robots stop at a stair
LEVEL_SPREAD, ROUGH_SPREAD = 0.04, 0.1  # standard deviation of the ground's height near the feet, in standing heights
NEAR_FEET = 1.8  # times the stance: far enough out to take in a stair that a foot has struck
STRAIGHT_SHARE = 0.3  # of the commands to a robot on wheels
LOW_STEP = 0.15  # of the standing height


class Footing(NamedTuple):
    """The robot against the ground that it is on."""

    base: Tensor  # (N,) height above the ground under its stance
    feet: Tensor  # (N, foot) heights
    lean: Tensor | float  # (N, 2) what `body_up` should be along x and y
    roughness: Tensor | float  # (N, 1) near the feet, from 0 on level ground to 1 among steps


class Walk(Task):
    name = "walk"
    trials = WalkTrials
    defaults = DEFAULTS
    config: WalkConfig
    controller: WalkController

    @classmethod
    def preset(cls, robot: Robot, config: WalkConfig) -> WalkConfig:
        require_walker(robot)
        suited = preset(robot, config)
        # An earlier run's own speed stands. Its config is known by `rolls`, which every run has settled.
        if config.max_forward and config.rolls is None:
            require_reachable(suited, robot, config.max_forward)
        return suited

    @classmethod
    def require_suited(cls, robot: Robot, config: WalkConfig, flags: Mapping[str, Any]) -> None:
        if flags.get("max_forward") or config.run_from:  # an earlier run's own speed stands
            require_gait_for_speed(config, robot)

    def __init__(self, config: WalkConfig, robot: Robot, rewards: Sequence[Reward] = ()) -> None:
        require_walker(robot)
        self.ground = _practice_ground(config, robot)
        super().__init__(config, robot, rewards)
        tensor = self.command.new_tensor
        self.units = units(robot)
        self.mean_error = self.zeros(3)  # of vx, vy and the yaw rate, over about a stride
        self.sway = self.zeros(6) if config.forgives_sway else None  # of that error: with the clock's sine, and cosine
        self.last_gyro = self.zeros(3) if "shake" in self.reward_weights else None
        self.in_trunk = tensor([link in robot.trunk for link in range(len(robot.links))])
        first, second = np.triu_indices(len(robot.feet), 1)
        stances = np.array([foot.stance for foot in robot.feet])
        feet = np.eye(len(robot.feet))
        gaps = stances[first] - stances[second]
        pairs = feet[first] - feet[second]
        self.foot_pairs = tensor(pairs / np.linalg.norm(gaps, axis=1, keepdims=True).clip(1e-3))

        facing = (stances[first, 1] * stances[second, 1] < 0) & (np.abs(gaps[:, 0]) < 0.5 * np.abs(gaps[:, 1]))
        # Two feet can't tell a slope, and a biped stays upright on one.
        slope = np.linalg.pinv(stances[:, :2] - stances[:, :2].mean(0)).T * (len(robot.feet) > 2)
        in_loops = Linkage(robot.model, robot.joints).in_loops  # a random start would tear these open
        self.fixed = {
            "facing_pairs": tensor(pairs[facing] / gaps[facing, 1:2]),
            "twisting": tensor(twisting(robot)[self.controller.joints]),
            "near_feet": tensor(np.vstack([stances[:, :2], NEAR_FEET * stances[:, :2]])),
            "slope": tensor(slope),
            "outside_loops": tensor([joint not in in_loops for joint in range(len(robot.joints))]),
            "scan": tensor(scan_grid(robot)),
            "trunk_ends": tensor(_trunk_ends(robot)),
            "forward": tensor([1.0, 0.0, 0.0]),
            "faster": (self.controller.limits[0] / -self.controller.lower_limits[0] - 1) * tensor([1.0, 0.0, 0.0]),
        }
        is_learned = [joint in self.controller.joints for joint in range(len(robot.joints))]
        self.strain = Strain(self.engine, np.where(is_learned, _roomy_limits(robot), [[-1e3], [1e3]]))

    def make_controller(self) -> WalkController:
        on_wheels = BalancingController if is_biped(self.robot) else RollingController
        return (on_wheels if self.config.rolls else WalkController)(self.config, self.robot)

    def make_scene(self) -> Scene:
        return Scene(self.robot, terrain=self.ground.terrain if self.ground else None)

    def map_digest(self) -> str | None:
        is_map = self.ground and self.config.terrain not in GENERATED
        return hashlib.sha256(self.ground.terrain.heights.tobytes()).hexdigest() if self.ground and is_map else None

    def varied(self) -> tuple[str, ...]:
        of_terrain = ("terrain_kind", "terrain_level") if self.config.terrain in GENERATED else ()
        return (*of_terrain, "friction", "mass", "action_delay")

    def start(self, ids: Tensor) -> None:
        engine = self.engine
        draw = self.world.uniform
        n = len(ids)
        pose = self.command.new_tensor(self.robot.default_pos)
        engine.base_pos[ids] = draw((1.0, 1.08), n, 1) * pose.new_tensor([0, 0, self.robot.stand_height])
        engine.base_quat[ids] = from_rotation_vector(draw((-0.05, 0.05), n, 3))
        engine.base_lin_vel[ids] = engine.base_ang_vel[ids] = engine.joint_vel[ids] = self.mean_error[ids] = 0.0
        engine.joint_pos[ids] = pose + draw((-0.1, 0.1), n, len(pose)) * self.fixed["outside_loops"]
        engine.control[ids] = self.controller.rest_target
        self.command[ids] = self._random_commands(n)
        if self.last_gyro is not None:
            self.last_gyro[ids] = 0.0
        if self.sway is not None:
            self.sway[ids] = 0.0
        if self.ground:
            tile = torch.stack([self.world.condition(name, (0, 1), n) for name in ("terrain_kind", "terrain_level")], 1)
            self.world.set_down(ids, self.ground.places(tile, draw((0, 1), n, 2)), draw((-math.pi, math.pi), n))

    def _random_commands(self, n: int) -> Tensor:
        """Straight lines, turns on the spot, standing and the range's very edges all come up often."""
        draw = self.world.uniform
        used = (draw((0, 1), n, 3) < 0.85) & (draw((0, 1), n, 1) < 1 - self.config.standing_share)
        shares = draw((-1.1, 1.1), n, 3)
        if self.config.corner_share:
            shares = torch.where(draw((0, 1), n, 1) < self.config.corner_share, shares * 8, shares)
        if self.config.rolls and not is_biped(self.robot):  # or it would seldom drive without stepping
            used = used & (draw((0, 1), n, 1) < 1 - STRAIGHT_SHARE * self.controller.across)
        walking = -self.controller.lower_limits
        twist = shares.clamp(-1, 1) * walking * used
        if (
            self.config.run_from
        ):  # half of the commands back become ones forward, and the top speed grows with the level
            twist = torch.where(draw((0, 1), n, 1) * self.fixed["forward"] > 0.5, twist.abs(), twist)
            twist = twist + twist.clamp(min=0) * self.fixed["faster"] * (0.4 + 0.6 * self.level)
        if not self.config.max_crouch:
            return twist
        return torch.cat([twist, draw((-1.7, 1.0), n, 1).clamp(-1, 0) * self.config.max_crouch], 1)

    def publish_level(self) -> None:
        self.world.push_scale.fill_(self.level)

    def advance(self) -> None:
        if (changes := self.world.happens(self.config.command_interval)) is not None:
            self.command.copy_(torch.where(changes, self._random_commands(self.num_envs), self.command))

    def measure(self) -> None:
        engine = self.engine
        if self.ground is None:
            self.footing = Footing(engine.base_pos[:, 2], engine.foot_pos[..., 2], 0.0, 0.0)
        else:
            near = self.world.scan(self.fixed["near_feet"])
            x, y, z = engine.foot_pos.permute(2, 1, 0)
            below = near[:, : len(self.robot.feet)]
            spread = (near - near.mean(1, keepdim=True)).square().mean(1, keepdim=True).sqrt() / self.units.length
            roughness = ((spread - LEVEL_SPREAD) / (ROUGH_SPREAD - LEVEL_SPREAD)).clamp(0, 1)
            lean = linear(below, self.fixed["slope"]).clamp(-0.55, 0.55) * 0.9
            self.footing = Footing(-below.mean(1), (z - engine.ground_height(x, y)).T, lean, roughness)

    def privileged(self) -> list[Tensor]:
        is_blind = self.ground and not self.config.height_scan
        scan = [self.controller.relief(self.world.scan(self.fixed["scan"]))] if is_blind else []
        return [*scan, self.engine.body_lin_vel, self.mean_error, self.footing.feet, self.footing.base[:, None]]

    def hints(self) -> Tensor:
        """The step height that the ground calls for, if the last action sets that."""
        return self.zeros(int(self.controller.sets_lift)) + (2 * self.footing.roughness - 1)

    def mirrors(self, symmetry: Symmetry) -> Mirrors | None:
        phases = self.controller.phases
        joints = symmetry.joints.part(self.controller.learned)
        shifts = {round((phases[other] - phases[foot]) % 1, 3) for foot, other in enumerate(symmetry.feet.sources)}
        if joints is None or shifts not in ({0.0}, {0.5}):
            return None
        twist = Mirror.of_signs(1, -1, -1)
        sign = -1 if shifts == {0.5} else 1  # the mirrored gait is half a stride on, or the same
        clock = Mirror.of_signs(sign, sign)
        actions = joints + SCALAR if self.controller.sets_lift else joints
        observed = joints + joints + actions + VECTOR + ROTATION + twist + clock + twist
        if self.config.max_crouch:
            observed += SCALAR
        if self.config.feels_lag:
            observed += joints
        if self.ground or self.config.height_scan:
            observed += SCAN_MIRROR
        return Mirrors(observed + VECTOR + twist + symmetry.feet + SCALAR, actions)

    def has_failed(self) -> Tensor:
        lowest = self.robot.stand_height - FALLEN_HEIGHT * max(self.robot.stand_height, self.units.length)
        toppled = (self.engine.body_up[:, 2] < FALLEN_TILT) | (self.footing.base < lowest)
        return toppled | (self.engine.link_force @ self.in_trunk > 0)

    def _without_sway(self, error: Tensor, phase: Tensor) -> Tensor:
        """Less its part that comes and goes with each stride, which would hide a steady error in the mean."""
        if self.sway is None:
            return error
        clock = (phase * (2 * math.pi) + self.controller.clock_offsets).sin() * (phase > 0)
        steady = error - self.sway[:, :3] * clock[:, :1] - self.sway[:, 3:] * clock[:, 1:]
        unexplained = (steady - self.mean_error) * min(1.0, 2 * self.dt * self.controller.gait_hz)
        self.sway += join([unexplained * clock[:, :1], unexplained * clock[:, 1:]])
        return steady

    def reward_terms(self) -> dict[str, Tensor]:
        engine = self.engine
        footing = self.footing
        length, time, speed, weight = self.units
        gait = self.controller.gait(self.state)
        joints = len(self.controller.joints)
        error = join([engine.body_lin_vel[:, :2], engine.base_ang_vel[:, 2:]]) - gait.command
        self.mean_error.lerp_(self._without_sway(error, gait.phase), min(1.0, 2 * self.dt * self.controller.gait_hz))
        phase = gait.phase.T * (2 * math.pi) + self.controller.foot_phases[:, None]
        vigour = self.controller.vigour(gait.strides_left)
        swing = phase.sin().clamp(min=0).T * vigour
        lift = self.controller.swing(phase.T, footing.roughness) * vigour
        lift_error = footing.feet.clamp(min=0) - lift * (self.config.foot_lift * length)
        if self.ground:  # a foot may go higher in mid-swing, to clear an edge
            lift_error = torch.where(lift_error > 0, lift_error * (1 - swing).square(), lift_error)
        feet = engine.foot_pos.permute(2, 1, 0)[:2]
        apart = (self.foot_pairs @ feet).square().sum(0).sqrt().T
        learned = engine.joint_pos
        if joints < learned.shape[1]:
            learned = learned.T[chosen(self.controller.joints, learned)].T
        offsets = self.controller.angles(learned)
        height_error = footing.base - self.robot.stand_height
        if self.config.max_crouch:
            offsets = offsets - self.controller.of_learned(self.controller.folded(self.state))
            height_error = height_error - self.controller.crouch(self.state)[:, 0]
        bent = offsets.square()
        tolerated: Tensor | float = self.config.speed_tolerance * speed
        if self.config.run_from:  # errors grow with the speed
            tolerated = tolerated * (gait.command[:, 0] / self.config.run_from).clamp(min=1).sqrt()
        # Two feet add up half the error of four, and swing lower.
        lift_tolerance = (0.08 if len(self.robot.feet) == 2 else 0.24) * length
        terms = {
            "velocity": (squares(error[:, :2]) * (-1 / (0.22 * tolerated) ** 2)).exp(),
            "mean_velocity": (squares(self.mean_error[:, :2]).sqrt() * (-1 / (0.12 * tolerated))).exp(),
            "yaw_rate": (error[:, 2].square() * (-1 / (0.085 / time) ** 2)).exp(),
            "mean_yaw_rate": (self.mean_error[:, 2].abs() * (-1 / (0.04 / time))).exp(),
            "foot_height": (squares(lift_error) * (-1 / lift_tolerance**2)).exp(),
            "alive": torch.ones_like(self.steps_left),
            "swing_force": (swing * engine.foot_force).sum(1) / weight,
            "foot_slip": self.strain.foot_slip() / speed,
            "bounce": (engine.body_lin_vel[:, 2] / speed).square(),
            "wobble": squares(engine.base_ang_vel[:, :2]) * time**2,
            "tilt": squares(engine.body_up[:, :2] - footing.lean),
            "height": (height_error / length).square(),
            "pose": bent.sum(1) / joints,
            "feet_close": (0.5 - apart).clamp(min=0).sum(1),
            "body_contact": engine.link_force.sign().sum(1),
            "action_rate": squares(self.action - self.last_action) / joints,
            "torque": squares(engine.joint_torque) / (joints * (weight * length) ** 2),
        }
        if "legs_cross" in self.reward_weights:
            cos, sin = heading(engine.base_quat)
            x, y = self.fixed["facing_pairs"] @ feet
            terms["legs_cross"] = (0.7 - (y * cos - x * sin)).clamp(min=0).sum(0)
        if "self_contact" in self.reward_weights:
            terms["self_contact"] = self.touches_itself()
        if "twist" in self.reward_weights:
            terms["twist"] = bent @ self.fixed["twisting"]
        if "near_limits" in self.reward_weights:
            terms["near_limits"] = self.strain.near_limits().sum(1)
        if "trunk_low" in self.reward_weights:
            ends = self.fixed["trunk_ends"]
            x, y, z = (self.controller.rotation(engine.base_quat) @ ends.T + engine.base_pos[..., None]).unbind(1)
            share = (z - engine.ground_height(x, y)) / (ends[:, 2] + self.robot.stand_height)
            terms["trunk_low"] = (self.config.trunk_clearance - share).clamp(min=0).sum(1)
        if "stillness" in self.reward_weights:
            terms["stillness"] = squares(error[:, :2]).sqrt() * (squares(gait.command) == 0) / tolerated
            if self.config.stillness_up_to:  # a robot that is shoved must give way
                terms["stillness"] = terms["stillness"].clamp(max=self.config.stillness_up_to)
        if "crouch" in self.reward_weights:
            terms["crouch"] = (height_error.abs() * (-1 / (0.06 * length))).exp()
        if "swerve" in self.reward_weights:
            terms["swerve"] = error[:, 2].abs() * time
        if "high_steps" in self.reward_weights:
            terms["high_steps"] = squares(self.action[:, -1:] - (2 * footing.roughness - 1)) * self.controller.sets_lift
        if "stuck" in self.reward_weights:
            terms["stuck"] = squares(self.mean_error[:, :2]).sqrt() / speed
        care = 1 - (1 - ROUGH_CARE) * footing.roughness
        if self.config.eases_in:  # a beginner that pays in full for its clumsy steps learns to take none
            care = care * self.level
        if "landing" in self.reward_weights:
            terms["landing"] = (self.strain.landing(footing.feet, self.config.soft_landing) * care).sum(1)
        if "overspeed" in self.reward_weights:
            terms["overspeed"] = (self.strain.overspeed() * care).sum(1)
        if "low_steps" in self.reward_weights:
            lacking = swing * LOW_STEP - footing.feet.clamp(min=0) / self.robot.stand_height
            terms["low_steps"] = lacking.clamp(min=0).sum(1)
        if "stamp" in self.reward_weights:
            terms["stamp"] = (self.strain.stamp() * care).sum(1)
        if "overload" in self.reward_weights:
            terms["overload"] = (self.strain.overload() * care).sum(1)
        if self.last_gyro is not None:
            terms["shake"] = squares(engine.base_ang_vel - self.last_gyro).sqrt() * time
            self.last_gyro.copy_(engine.base_ang_vel)
        if "relief" in self.reward_weights:
            # With the cost of a landing capped, a biped or a runner would rather strike the ground within one tick.
            in_full = ["self_contact", *["landing"] * is_biped(self.robot)]
            in_full += ["landing", "overspeed", "foot_slip", "stuck"] * bool(self.config.run_from)
            own = self.reward_weights.keys() - {*in_full, *(term.name for term in self.extra_rewards)}
            weighted = [term * self.reward_weights[name] for name, term in terms.items() if name in own]
            terms["relief"] = torch.stack(weighted).sum(0).neg().clamp(min=0)
        return terms


def _roomy_limits(robot: Robot) -> Array:
    """(low or high, joint): the free travel, less up to 0.25 rad, and never over halfway to the default pose."""
    limits = free_travel(robot)
    return limits + (0.5 * (robot.default_pos - limits)).clip(-0.25, 0.25)


def _trunk_ends(robot: Robot) -> Array:
    """(front or back, axis) in the base's frame: a little beyond the corners that would meet a stair first."""
    data = posed(robot.model, robot.default_pos)
    corners = [np.zeros(3)]
    for geom in (shape.geom for shape in robot.shapes if shape.link in robot.trunk):
        reach = np.abs(data.geom_xmat[geom].reshape(3, 3)) @ robot.model.geom_aabb[geom, 3:]
        corners += [(data.geom_xpos[geom] + reach * [side, 0, -1]) * [1, 0, 1] for side in (1, -1)]
    ends = np.array([max(corners, key=np.array([side, 0, -1]).dot) for side in (1, -1)])
    ends[:, 0] += np.array([0.1, -0.1]) * robot.leg_length
    return np.maximum(ends, [-np.inf, 0, 0.2 * robot.leg_length - robot.stand_height])


def _practice_ground(config: WalkConfig, robot: Robot) -> PracticeGround | None:
    if config.terrain == "flat":
        return None
    if config.terrain in GENERATED:
        hardest = config.step_height, config.max_slope
        return generated_ground(config.terrain, robot.leg_length, *hardest, config.seed, config.surprises)
    return PracticeGround(read_height_map(config.terrain, config.map_cell, config.map_height))

"""`track`: a legged robot plays motion clips. Lengths are in its legs' length, so the numbers here fit any size."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from robo_rl.motions.landmarks import key_points
from robo_rl.motions.skill import START_UP_ERROR, skill_of, start_pos_error
from robo_rl.motions.stored import as_stored
from robo_rl.quaternions import from_rotation_vector, product
from robo_rl.robots.analysis.linkage import Linkage
from robo_rl.robots.analysis.pace import pace
from robo_rl.robots.analysis.symmetry import ROTATION, VECTOR, Mirror, Symmetry
from robo_rl.robots.description import GRAVITY, Robot
from robo_rl.simulation.skeleton import Skeleton
from robo_rl.simulation.tensors import join, squares
from robo_rl.tasks.skills.clips import clips_for
from robo_rl.tasks.skills.fit import require_fit
from robo_rl.tasks.skills.reference import Reference
from robo_rl.tasks.skills.track_config import DEFAULTS, TrackConfig, preset
from robo_rl.tasks.skills.track_controller import FARTHEST, TrackController, mirror_of_points
from robo_rl.tasks.skills.track_trials import OFF_IN_HEIGHT, TrackTrials, watched_points
from robo_rl.tasks.strain import Strain, clear_of_stops
from robo_rl.tasks.task import Mirrors, Reward, Task

HOMING_TIME = 1.2  # s in which it should make up a drift
MEAN_TIME = 0.2  # s over which `mean_velocity` averages
MOST_TURNED = 0.9  # rad from the clip's orientation, past which an episode ends
STARTS = 4099  # rows from which an episode's first is drawn. A kernel would take 4,096 for its robots' number
FIRST_SHARE = 0.06  # of the episodes, which start where a clip does
BENT, LEANING = 0.04, 0.02  # rad off the clip at any start. At a clip's first frame, as far as a walker may leave it
DELAY_SHARES = (-0.3, 1.05)  # of the range, and cut off at its ends. Those are hardest, and so come up more often
RUN_UP = (0.3, 1.8)  # s before a failure, in which an episode may start


class Errors(NamedTuple):
    """Of the robot against its clip, in the world frame."""

    row: Tensor
    base: Tensor  # (N, axis)
    points: Tensor  # (N, axis, key point), with the clip moved to the torso's x and y
    feet: Tensor  # (N, axis, foot), with it moved to the base's
    angle: Tensor  # (N,)
    turn: Tensor  # (N, 3, 3): the base's own orientation

    @property
    def body(self) -> Tensor:
        return self.points.square().sum(1).sqrt().mean(1)

    @property
    def away(self) -> Tensor:
        """From the clip's path."""
        return squares(self.base[:, :2]).sqrt()


class Track(Task):
    name = "track"
    trials = TrackTrials
    defaults = DEFAULTS
    config: TrackConfig
    controller: TrackController

    @classmethod
    def preset(cls, robot: Robot, config: TrackConfig) -> TrackConfig:
        require_fit(cls.name, robot, config)
        return preset(robot, config, clips_for(config, robot))

    @classmethod
    def require_suited(cls, robot: Robot, config: TrackConfig, flags: Mapping[str, Any]) -> None:
        """Says what was guessed of each clip."""
        for clip in clips_for(config, robot):
            for note in clip.notes:
                logging.getLogger("robo_rl").warning("note: %s: %s", clip.name, note)

    def __init__(self, config: TrackConfig, robot: Robot, rewards: Sequence[Reward] = ()) -> None:
        require_fit(self.name, robot, config)
        self._clips = clips_for(config, robot)
        self._reference = reference = Reference(robot, self._clips)
        super().__init__(config, robot, rewards)
        tensor = self.command.new_tensor
        self.skeleton = Skeleton(robot, key_points(robot)).to(self.device)
        self.strain = Strain(self.engine, clear_of_stops(robot))
        self.mean_lag = self.zeros(3)
        self.failed_at = self.zeros(1)  # the row, plus one, where an episode failed in this rollout
        self.trouble = tensor(np.zeros(len(reference.rows)))  # recent failures at each row
        self.starts = tensor(np.zeros(STARTS))
        self._draw_starts()
        in_loops = Linkage(robot.model, robot.joints).in_loops  # a random start would tear these open
        down = {pad.link for pad in reference.pads}
        self.fixed = {
            "key_points": tensor(np.ascontiguousarray(reference.key_points.swapaxes(1, 2))),
            "base_quat": tensor(reference.qpos[:, 3:7].copy()),
            "joint_vel": tensor(reference.qvel[:, 6:].copy()),
            "sunk": tensor((0.003 * robot.leg_length - reference.lowest).clip(min=0)),
            "follows_walker": tensor(np.isin(reference.rows, reference.firsts) * (config.lead_seconds > 0)),
            "loosest": tensor([start_pos_error(robot) - BENT]),
            "rows_left": tensor(reference.last - reference.rows + 1),
            "outside_loops": tensor([joint not in in_loops for joint in range(len(robot.joints))]),
            "stays_up": tensor([link not in down for link in range(len(robot.links))]),
            "watched": tensor(watched_points(robot)),
        }

    def make_controller(self) -> TrackController:
        return TrackController(self.config, self.robot, self._reference)

    def as_from_a_start(self, ticks: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
        """Near each clip's first frames. Joints that leap from tick to tick would magnify the odometry's rounding."""
        reference = self._reference
        chosen = ticks[0]["command"][:, 0].long().numpy() if self.controller.command else 0
        first = reference.firsts[chosen]
        for tick, inputs in enumerate(ticks):
            qpos = torch.tensor(reference.qpos[np.minimum(first + tick, reference.last[first])], dtype=torch.float32)
            inputs["joint_pos"] = qpos[..., 7:][..., self.robot.driven].lerp(inputs["joint_pos"], 0.02)
            inputs["base_quat"] = qpos[..., 3:7].expand_as(inputs["base_quat"]).contiguous()
        return ticks

    def described(self) -> dict[str, Any]:
        return {"skill": skill_of(self._clips, self.robot), "motions": as_stored(self._clips, self.robot)}

    def map_digest(self) -> str:
        return hashlib.sha256(self._reference.qpos.round(3).tobytes()).hexdigest()

    def curriculum(self, progress: float, metrics: Mapping[str, float]) -> None:
        super().curriculum(progress, metrics)
        rows = self.failed_at[:, 0]
        self.trouble.mul_(0.95).index_add_(0, (rows - 1).clamp(min=0).long(), rows.sign())
        self.failed_at.zero_()
        self._draw_starts()

    def _draw_starts(self) -> None:
        """Fills `starts` with the quantiles of how often each row should begin an episode."""
        controller = self.controller
        moving = 1 - 0.9 * controller.is_held
        failures = (self.trouble * moving).cumsum(0)
        rows = torch.arange(len(moving), device=self.device)
        soon, late = ((rows + round(seconds / self.dt)).clamp(max=len(rows) - 1) for seconds in RUN_UP)
        hard = (failures[late] - failures[soon] + 1e-3) * moving
        first = torch.zeros_like(moving).index_fill_(0, controller.firsts.long(), 1.0)
        shares = (self.config.hard_share, hard), (1 - self.config.hard_share, moving), (FIRST_SHARE, first)
        odds = torch.stack([share * each / each.sum() for share, each in shares]).sum(0).cumsum(0)
        quantiles = (torch.arange(STARTS, device=self.device) + 0.5) * (odds[-1] / STARTS)
        self.starts.copy_(torch.searchsorted(odds, quantiles))

    def publish_level(self) -> None:
        self.world.push_scale.fill_(self.level)

    def start(self, ids: Tensor) -> None:
        engine, clip, fixed = self.engine, self.controller, self.fixed
        draw = self.world.uniform
        n = len(ids)
        first = self.starts[(draw((0, 1), n) * (STARTS - 1)).long()]
        row = first.long()
        drift = draw((-1, 1), n, 2) * draw((0, 1.2), n, 1) * (FARTHEST * self.robot.leg_length)
        loose = fixed["follows_walker"][row][:, None] * draw((0, 1), n, 1)
        lift = loose[:, 0] * (0.04 * self.robot.leg_length)
        engine.base_pos[ids] = clip.base_pos[row] + torch.column_stack([drift, fixed["sunk"][row] + lift])
        turn = join([draw((-1, 1), n, 2) * (LEANING + loose * START_UP_ERROR), draw((-0.15, 0.15), n, 1)])
        engine.base_quat[ids] = product(from_rotation_vector(turn), fixed["base_quat"][row])
        engine.base_lin_vel[ids] = clip.base_vel[row] + draw((-0.15, 0.15), n, 3) * pace(self.robot)
        engine.base_ang_vel[ids] = clip.spin[row]
        bent = draw((-1, 1), n, len(self.robot.joints)) * (BENT + loose * fixed["loosest"]) * fixed["outside_loops"]
        engine.joint_pos[ids] = clip.joint_pos[row] + bent
        engine.joint_vel[ids] = fixed["joint_vel"][row]
        engine.control[ids] = clip.target[row]
        self.state[ids, :5] = torch.column_stack([first, first * 0 + 1, first * 0, drift])
        if clip.command:
            self.command[ids] = clip.clip[row][:, None]
        self.mean_lag[ids] = 0.0
        self.world.chosen = {"action_delay": draw(DELAY_SHARES, n).clamp(0, 1)} | self.world.chosen
        self.steps_left[ids] = self.steps_left[ids].minimum(fixed["rows_left"][row])

    def measure(self) -> None:
        engine, clip = self.engine, self.controller
        row = clip.row_of(self.state)
        turn = clip.rotation(engine.base_quat)
        points = turn @ self.skeleton(engine.joint_pos) + engine.base_pos[..., None] - self.fixed["key_points"][row]
        level = turn.new_tensor([1.0, 1.0, 0.0])
        base = engine.base_pos - clip.base_pos[row]
        centres = engine.foot_pos.mT + turn.new_tensor([[0, 0, foot.radius] for foot in self.robot.feet]).T
        feet = centres - clip.feet[row] - (clip.base_pos[row] + base * level)[..., None]
        angle = (3 - (turn * clip.turn[row]).sum((1, 2))).clamp(min=0).sqrt()
        self.errors = Errors(row, base, points - points[..., :1] * level[:, None], feet, angle, turn)

    def _lag(self) -> Tensor:
        """The base's velocity, less the one that would follow the clip and make up the drift."""
        row, base, *_ = self.errors
        homing = self.controller.astray(base[:, :2], row)
        return self.engine.base_lin_vel - self.controller.base_vel[row] + join([homing / HOMING_TIME, base[:, 2:] * 0])

    def privileged(self) -> list[Tensor]:
        """Noise in the advantages is what limits the learning, so the critic gets each error that is rewarded."""
        engine, clip, errors = self.engine, self.controller, self.errors
        lag = self._lag()
        vectors = errors.turn.mT @ torch.stack([lag, self.mean_lag, errors.base], 2)
        rotations = [engine.base_ang_vel - clip.spin[errors.row], clip.turned_from(clip.turn[errors.row], errors.turn)]
        of_feet = [(errors.turn.mT @ each).flatten(1) for each in (errors.feet, engine.foot_vel.mT)]
        of_feet += [engine.foot_pos[..., 2], engine.foot_force.sign()]
        delay = engine.control_delay.reshape(-1) / self.dt
        sizes = [errors.body, errors.angle, squares(lag).sqrt(), errors.away, errors.base[:, 2], delay]
        return [vectors.mT.flatten(1), *rotations, *of_feet, torch.stack(sizes, 1)]

    def hints(self) -> Tensor:
        lag = self.engine.base_lin_vel - self.controller.base_vel[self.errors.row]
        return (lag[:, None] @ self.errors.turn)[:, 0] / self.controller.lag_scale

    def mirrors(self, symmetry: Symmetry) -> Mirrors | None:
        if (joints := symmetry.joints.part(self.controller.learned)) is None:
            return None
        feet = mirror_of_points(symmetry.feet)
        of_feet = feet + feet + symmetry.feet + symmetry.feet
        privileged = VECTOR + VECTOR + VECTOR + ROTATION + ROTATION + of_feet + Mirror.of_signs(*[1] * 6)
        return Mirrors(self.controller.mirror(symmetry, joints) + privileged, joints + VECTOR)

    def has_failed(self) -> Tensor:
        errors = self.errors
        off = (errors.points[:, 2].abs() * self.fixed["watched"]).amax(1)
        failed = (off > OFF_IN_HEIGHT * self.robot.leg_length) | (errors.angle > MOST_TURNED)
        self.failed_at.copy_(torch.where(failed & self.running, errors.row + 1.0, self.failed_at[:, 0])[:, None])
        return failed

    def reward_terms(self) -> dict[str, Tensor]:
        engine, errors = self.engine, self.errors
        length = self.robot.leg_length
        speed = (GRAVITY * length) ** 0.5
        lag = self._lag()
        self.mean_lag.lerp_(lag, self.dt / MEAN_TIME)
        spin = engine.base_ang_vel - self.controller.spin[errors.row]
        away = errors.away * (1 - self.controller.is_held[errors.row])
        return {
            "alive": torch.ones_like(away),
            "bodies": (errors.body / (-0.08 * length)).exp(),
            "feet": (errors.feet.square().sum(1).mean(1) / -((0.12 * length) ** 2)).exp(),
            "attitude": (errors.angle / -0.3).exp(),
            "velocity": (squares(lag).sqrt() / (-0.3 * speed)).exp(),
            "mean_velocity": (squares(self.mean_lag[:, :2]).sqrt() / (-0.08 * speed)).exp(),
            "place": (away / (-0.4 * length)).exp(),
            "spin": (squares(spin) / -((0.4 * speed / length) ** 2)).exp(),
            "foot_slip": self.strain.foot_slip() / speed,
            "action_rate": (self.action - self.last_action)[:, :-3].square().mean(1) * (0.3 + 0.7 * self.level),
            "landing": self.strain.landing(engine.foot_pos[..., 2]).sum(1) * self.level,
            "stamp": self.strain.stamp().sum(1) * self.level,
            "near_limits": self.strain.near_limits().sum(1),
            "overload": self.strain.overload().sum(1),
            "overspeed": self.strain.overspeed().sum(1),
            "self_contact": self.touches_itself(),
            "body_contact": engine.link_force.sign() @ self.fixed["stays_up"],
        }

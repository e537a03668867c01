"""`rise`: a legged robot gets from any fallen pose to standing, gently."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robo_rl.motions.landmarks import key_points, placed
from robo_rl.policy.skill import Skill
from robo_rl.robots.analysis.feet import posed, twisting
from robo_rl.robots.analysis.pace import pace
from robo_rl.robots.analysis.symmetry import FLIP, ROTATION, SCALAR, VECTOR, Mirror, Symmetry
from robo_rl.robots.description import GRAVITY, Array, Robot
from robo_rl.simulation.tensors import squares
from robo_rl.tasks.skills.falls import drop, part_way_up, sprawled
from robo_rl.tasks.skills.fit import require_body, require_fit
from robo_rl.tasks.skills.rise_config import DEFAULTS, RiseConfig, preset
from robo_rl.tasks.skills.rise_controller import RiseController, roomy_limits
from robo_rl.tasks.skills.rise_trials import RiseTrials
from robo_rl.tasks.strain import Strain
from robo_rl.tasks.task import Mirrors, Reward, Task

FALLEN, SPRAWLED, PART_WAY_UP = 2048, 1024, 2048  # starts of each kind
EASY_SPIN, EASY_JOINTS = 1.0, 2.0  # rad/s, over the `pace`
FEWEST_DROPS = 32  # however few the robots
EASY_SINKING = 0.3  # m/s, times the `pace`


class Rise(Task):
    name = "rise"
    trials = RiseTrials
    defaults = DEFAULTS
    config: RiseConfig
    controller: RiseController

    @classmethod
    def preset(cls, robot: Robot, config: RiseConfig) -> RiseConfig:
        require_fit(cls.name, robot, config)
        require_body(robot)
        return preset(robot, config)

    def __init__(self, config: RiseConfig, robot: Robot, rewards: Sequence[Reward] = ()) -> None:
        require_fit(self.name, robot, config)
        super().__init__(config, robot, rewards)
        self.strain = Strain(self.engine, roomy_limits(robot))
        rng = np.random.default_rng(config.seed)
        starts = [self._fallen(rng), sprawled(robot, SPRAWLED, rng), part_way_up(robot, PART_WAY_UP, rng)]
        self.fixed = {
            "starts": self.command.new_tensor(np.vstack(starts)),
            "default_pos": self.command.new_tensor(robot.default_pos),
            "stance": self.command.new_tensor(np.array([foot.stance for foot in robot.feet]).T),
            "twisting": self.command.new_tensor(twisting(robot) / len(robot.feet)),
        }

    def _fallen(self, rng: np.random.Generator) -> Array:
        """Rows of qpos."""
        engine = self.engine
        before = engine.data.clone()
        found = []
        for _ in range(max(2, math.ceil(FEWEST_DROPS / self.num_envs))):
            drop(engine, rng)
            found.append(torch.cat(engine.coordinates()[0], 1).cpu().numpy())
            engine.data.copy_(before)
        qpos = np.vstack(found)
        qpos[:, :2] = 0.0
        return np.asarray(np.resize(qpos[np.isfinite(qpos).all(1)], (FALLEN, qpos.shape[1])))

    def make_controller(self) -> RiseController:
        return RiseController(self.config, self.robot)

    def exported_controller(self) -> RiseController:
        """Without the haste of a training that is under way."""
        return self.make_controller()

    def described(self) -> dict[str, Any]:
        return {"skill": Skill(start_pos=None, start_up=None, seconds=[self.config.rise_seconds])}

    def curriculum(self, progress: float, metrics: Mapping[str, float]) -> None:
        """It must find a way up before it is slowed and pays for being rough, or it settles for kneeling."""
        self.level = max(self.level, min(1.0, (progress - 0.25) / 0.45))

    def publish_level(self) -> None:
        self.world.push_scale.fill_(self.level)
        self.controller.haste.fill_(1 + (self.config.early_haste - 1) * (1 - self.level))

    def start(self, ids: Tensor) -> None:
        engine, starts = self.engine, self.fixed["starts"]
        qpos = starts[self.world.uniform((0, len(starts) - 1), len(ids)).long()]
        engine.base_pos[ids], engine.base_quat[ids], engine.joint_pos[ids] = qpos[:, :3], qpos[:, 3:7], qpos[:, 7:]
        engine.base_lin_vel[ids] = engine.base_ang_vel[ids] = engine.joint_vel[ids] = 0.0
        share = self.world.uniform((0.6, 1.2), len(ids)) * (0.35 + 0.65 * self.level)  # a beginner is soon stuck
        self.steps_left[ids] = self.steps_left[ids] * share
        engine.control[ids] = qpos[:, 7:][:, self.world.driven]

    def privileged(self) -> list[Tensor]:
        engine = self.engine
        loads = engine.foot_force / (self.robot.mass * GRAVITY)
        return [engine.body_lin_vel, loads, engine.base_pos[:, 2:]]

    def mirrors(self, symmetry: Symmetry) -> Mirrors | None:
        points = placed(posed(self.robot.model, self.robot.default_pos), key_points(self.robot))
        twins = np.linalg.norm(points[:, None] * FLIP - points, axis=2).argmin(1)
        joints = symmetry.joints.part(self.controller.learned)
        if joints is None or (twins[twins] != np.arange(len(twins))).any():
            return None
        heights = Mirror(tuple(twins.tolist()), (1,) * len(twins))
        observed = joints + joints + joints + VECTOR + ROTATION + heights + VECTOR
        return Mirrors(observed + VECTOR + symmetry.feet + SCALAR, joints)

    def reward_terms(self) -> dict[str, Tensor]:
        engine, time = self.engine, pace(self.robot)
        weight = self.robot.mass * GRAVITY
        up = engine.body_up[:, 2]
        posture = self.controller.postures(engine.joint_pos, engine.body_up)
        right_way = (up + 0.7).clamp(0, 1)
        on_feet = (engine.foot_force.sum(1) / weight).clamp(max=1)
        is_up = posture.is_up[:, 0] * up.clamp(min=0)
        bent = (engine.joint_pos - self.fixed["default_pos"]).square().mean(1).sqrt()
        feet = self.controller.rotation(engine.base_quat).mT @ (engine.foot_pos.mT - engine.base_pos[..., None])
        astray = (feet - self.fixed["stance"]).square().sum(1).sqrt().mean(1)
        stirring = squares(engine.base_lin_vel).sqrt() + engine.foot_vel.square().sum(2).sqrt().mean(1)
        return {
            "alive": torch.ones_like(up),
            "upright": (1 + up) / 2 + 0.7 * (1 + up).clamp(0, 0.5).sqrt(),  # on its back, the cosine has no slope
            "height": posture.heights[:, 0].clamp(max=1) * right_way,
            "over_feet": (squares(posture.lean).sqrt() / -0.4).exp() * right_way,
            "on_feet": on_feet * right_way,
            "pose": ((bent / -0.5).exp() + (bent / -0.12).exp()) / 2 * is_up,
            "stance": (astray / (-0.25 * self.robot.leg_length)).exp() * is_up,
            "still": (stirring / (-0.4 * time)).exp() * is_up,
            "sinking": (-engine.base_lin_vel[:, 2] / time - EASY_SINKING).clamp(min=0) * self.level,
            "twist": (engine.joint_pos - self.fixed["default_pos"]).square() @ self.fixed["twisting"],
            "spin": (squares(engine.base_ang_vel).sqrt() * time - EASY_SPIN).clamp(min=0) * self.level,
            "joint_speed": (engine.joint_vel.abs() * time - EASY_JOINTS).clamp(min=0).sum(1) * self.level,
            "action_rate": (self.action - self.last_action).square().mean(1) * (0.3 + 0.7 * self.level),
            "knock": (engine.link_force / weight - 1).clamp(0, 4).sum(1) * self.level,
            "landing": self.strain.landing(engine.foot_pos[..., 2]).sum(1) * self.level,
            "near_limits": self.strain.near_limits().sum(1) * self.level,
            "overload": self.strain.overload().sum(1),
            "self_contact": self.touches_itself(),
        }

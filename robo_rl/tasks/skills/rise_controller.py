"""What a `rise` policy file does around its network: it works out its posture, and keeps its targets gentle."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from robo_rl.motions.landmarks import Point, arms_of, key_points, pads_of, torso_of
from robo_rl.robots.analysis.feet import chain_to, posed
from robo_rl.robots.analysis.linkage import Linkage
from robo_rl.robots.analysis.statics import standing_torque
from robo_rl.robots.description import Array, Robot
from robo_rl.simulation.rotations import RotationMatrix
from robo_rl.simulation.skeleton import Skeleton
from robo_rl.simulation.tensors import between, join, linear
from robo_rl.tasks.locomotion.gait import usable_speeds
from robo_rl.tasks.skills.rise_config import RiseConfig
from robo_rl.tasks.strain import clear_of_stops
from robo_rl.tasks.task import Controller

MOST_PULL = 0.65  # of a joint's torque limit, which its target's lead may ask for
STUCK, LONGEST = 0.35, 2.0  # of `rise_seconds`
WRIGGLE = 0.4  # of an action, once it is stuck. In training its exploration noise would have freed it
NEARLY_UP = 0.6  # of the torso's standing height


def _reach(robot: Robot) -> Array:
    """Of each joint: by how much its target may lead it."""
    strengths = np.array([joint.torque_limit for joint in robot.joints])
    return np.asarray((MOST_PULL * strengths / robot.kp.clip(min=1e-9)).clip(max=1e3))


def roomy_limits(robot: Robot) -> Array:
    """(low or high, joint). The floor pushes a joint well past its target, and a soft one the furthest."""
    return clear_of_stops(robot, (0.25 * _reach(robot)).clip(0.13, 0.25))


class Posture(NamedTuple):
    """Of a robot whose lowest part is on the floor. Lengths are shares of its torso's standing height."""

    heights: Tensor  # (N, key point); the first is the torso's
    lean: Tensor  # (N, 3): from the middle of the feet, level, to under the centre of mass; base frame

    @property
    def is_up(self) -> Tensor:
        """(N, 1): from 0 when it is low, to 1 at its full height."""
        return ((self.heights[:, :1] - NEARLY_UP) / (0.95 - NEARLY_UP)).clamp(0, 1)


class Postures(nn.Module):
    """All joints' positions, and the world's z axis in the base's frame, to a `Posture`."""

    radii: Tensor
    shares: Tensor

    def __init__(self, robot: Robot) -> None:
        super().__init__()
        pads = pads_of(robot)
        masses = [Point(index, link.com) for index, link in enumerate(robot.links)]
        groups = [key_points(robot), pads, masses, [Point(foot.link, foot.centre) for foot in robot.feet]]
        self.counts = [len(group) for group in groups]
        self.skeleton = Skeleton(robot, [point for group in groups for point in group])
        self.height = robot.stand_height + float(posed(robot.model, robot.default_pos).xpos[torso_of(robot) + 1, 2])
        self.register_buffer("radii", torch.tensor([pad.radius for pad in pads]))
        self.register_buffer("shares", torch.tensor([[link.mass / robot.mass] for link in robot.links]))

    def forward(self, joint_pos: Tensor, up: Tensor) -> Posture:
        points, pads, masses, feet = self.skeleton(joint_pos).split(self.counts, 2)
        floor = ((up[:, None] @ pads)[:, 0] - self.radii).amin(1, keepdim=True)
        centre = (masses @ self.shares)[..., 0]
        lean = centre - feet.mean(2)
        lean = lean - up * (lean * up).sum(1, keepdim=True)
        heights = (up[:, None] @ points)[:, 0] - floor
        return Posture(heights / self.height, lean / self.height)


class RiseController(Controller):
    """An action is a pose to make for. The targets begin where the joints are, and never run far ahead of them.

    The state is the time since it began, as a share of `rise_seconds`, and then the last targets and action.
    """

    sensors = ("joint_pos", "joint_vel", "base_quat", "base_ang_vel")
    output = "joint_target"

    def __init__(self, config: RiseConfig, robot: Robot) -> None:
        super().__init__()
        driven = robot.driven
        linkage = Linkage(robot.model, robot.joints)
        ends = [torso_of(robot), *(foot.link for foot in robot.feet), *(arm.middle.link for arm in arms_of(robot))]
        strong = linkage.motors([joint for link in ends for joint in chain_to(robot.model, link)])
        self.learned = [place for place, joint in enumerate(driven) if joint in strong]
        self.action_size = len(self.learned)
        self.state_size = 1 + len(driven) + self.action_size
        self.standing_scale = config.standing_scale
        self.share = 1 / (config.target_time * config.control_hz)
        self.tick = 1 / (config.rise_seconds * config.control_hz)
        self.rotation = RotationMatrix()
        self.postures = Postures(robot)
        self.constant("pick", np.eye(len(driven))[:, self.learned])
        self.constant("default_pos", robot.default_pos[driven])
        self.constant("whole_pose", robot.default_pos)
        self.constant("followers", linkage.folded(np.eye(len(robot.joints)), robot.default_pos).T[driven])
        self.constant("sag", standing_torque(robot)[driven] / robot.kp[driven])
        self.constant("slew", (usable_speeds(robot)[driven] / 2).clip(max=config.target_speed) / config.control_hz)
        self.constant("haste", [1.0])  # scales that, early in a training
        self.constant("wriggles", np.linspace(3, 7, self.action_size) * config.rise_seconds)  # 3 to 7 rad/s
        self.constant("reach", _reach(robot)[driven])
        self.constant("scales", config.action_scale * np.ptp(robot.finite_limits(driven), axis=0).clip(1.5, 4.0))
        self.constant("roomy", roomy_limits(robot)[:, driven])
        self.constant("limits", robot.finite_limits(driven))

    def observe(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        state, joint_pos = inputs["state"], inputs["joint_pos"]
        time, target, last_action = state.split([1, len(self.sag), self.action_size], 1)
        target = torch.where(time > 0, target, joint_pos)
        up = self.rotation(inputs["base_quat"])[:, 2]
        bend = joint_pos - self.default_pos
        posture = self.postures(self.whole_pose + linear(bend, self.followers), up)
        of_joints = [linear(each, self.pick) for each in (bend, inputs["joint_vel"], target - joint_pos)]
        observed = [*of_joints, up, inputs["base_ang_vel"], *posture]
        return join(observed), join([time, posture.is_up, target, last_action, joint_pos])

    def act(self, action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        time, is_up, last, last_action, joint_pos = memory.split(
            [1, 1, len(self.sag), self.action_size, len(self.sag)], 1
        )
        action = action.clamp(-self.action_limit, self.action_limit)
        moves = linear((action + last_action) / 2, self.pick.T)  # the mean cancels a flip at every tick
        moves = moves + linear((time * self.wriggles).sin(), self.pick.T) * (time > STUCK) * (1 - is_up) * WRIGGLE
        goal = self.default_pos + self.sag * is_up + moves * (self.scales + (self.standing_scale - self.scales) * is_up)
        slew = self.slew * torch.maximum(self.haste, 1 + is_up)  # its balance can't wait
        target = last + between((between(goal, *self.roomy) - last) * self.share * (1 + is_up), -slew, slew)
        target = between(target, joint_pos - self.reach, joint_pos + self.reach)
        cushioned = target + (between(joint_pos, *self.roomy) - joint_pos)  # twice as stiff near a stop
        control = between(between(cushioned, joint_pos - self.reach, joint_pos + self.reach), *self.limits)
        return control, join([(time + self.tick).clamp(max=LONGEST), target, action])

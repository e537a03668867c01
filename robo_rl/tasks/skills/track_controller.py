"""What a `track` policy file does around its network: the clip's clock and targets, and leg odometry."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from robo_rl.motions.landmarks import Point, paths_of
from robo_rl.policy.metadata import CommandField
from robo_rl.robots.analysis.feet import chain_to
from robo_rl.robots.analysis.linkage import Linkage
from robo_rl.robots.analysis.pace import pace
from robo_rl.robots.analysis.symmetry import ROTATION, SCALAR, VECTOR, Mirror, Symmetry
from robo_rl.robots.description import Array, Robot
from robo_rl.simulation.rotations import RotationMatrix, to_heading
from robo_rl.simulation.skeleton import Skeleton
from robo_rl.simulation.tensors import at_most, between, join, linear, nan_to_zero, squares
from robo_rl.tasks.skills.reference import Reference
from robo_rl.tasks.skills.track_config import TrackConfig
from robo_rl.tasks.strain import clear_of_stops
from robo_rl.tasks.task import Controller

AHEAD = (0.1, 0.24)  # s, times the `pace`: the moments of the clip that the network sees coming
SHORTEST_PERIOD = 0.8  # s, of the clock's hands. Each next one takes twice as long
DELAY = 0.008  # s, from the policy to the motors, as it usually is
FARTHEST = 0.5  # leg lengths of drift that the network is told of
TOUCHING = 0.008  # leg lengths above the lowest pad, at which the odometry trusts another e times less
SPEED_TIME = 0.08  # s over which the velocity's error is averaged
FASTEST = 3.0  # m/s, times the `pace`, of a pad that is down, against the base. More is a glitch
CALM = 0.03  # s
LAG_SCALE = 0.3  # m/s, times the `pace`, for each unit of the last three actions


class State(NamedTuple):
    """Each has a row for each robot."""

    row: Tensor  # of the `Reference`
    heading: Tensor  # the cosine and sine of the yaw from the clip's world to the robot's; zero before the first tick
    drift: Tensor  # of the base from the clip's path, along the clip's x and y
    lag: Tensor  # the base's velocity less the clip's, lately, by the legs' odometry; base frame
    pads: Tensor  # the last tick's; base frame, axis by axis
    action: Tensor


class TrackController(Controller):
    """With no action the joints already follow the clip. The network sees errors against it, and what is coming.

    Its last three actions are its estimate of the base's velocity less the clip's, which adds up to the drift. The
    legs' odometry alone is far off wherever a foot slips, or leaves the floor sooner than in the clip.
    """

    sensors = ("joint_pos", "joint_vel", "base_quat", "base_ang_vel")
    output = "joint_target"

    def __init__(self, config: TrackConfig, robot: Robot, reference: Reference) -> None:
        super().__init__()
        linkage = Linkage(robot.model, robot.joints)
        bearing = {each.link for each in (*reference.pads, *robot.feet)}
        support = linkage.motors([joint for link in bearing for joint in chain_to(robot.model, link)])
        self.joints = [joint for joint in robot.driven if joint in support or config.learned_joints == "all"]
        self.learned = [robot.driven.index(joint) for joint in self.joints]
        self.action_size = len(self.joints) + 3
        self.widths = [1, 2, 2, 3, 3 * len(reference.pads), self.action_size]  # of the `State`
        self.state_size = sum(self.widths)
        if (count := len(reference.firsts)) > 1:
            self.command = (CommandField("clip", 0, count - 1),)
        self.may_follow_on = config.lead_seconds > 0
        self.dt = 1 / config.control_hz
        self.smoothing = config.smoothing
        self.length = robot.leg_length
        self.longest_step = FASTEST * pace(robot) * self.dt
        self.lag_scale = LAG_SCALE * pace(robot)
        self.rotation = RotationMatrix()
        feet = [Point(foot.link, foot.centre) for foot in robot.feet]
        self.skeleton = Skeleton(robot, [*reference.pads, *feet])
        self.constant("radii", [pad.radius for pad in reference.pads])
        self.constant("driven", np.eye(len(robot.joints))[:, robot.driven])
        self.constant("pick", np.eye(len(robot.driven))[:, self.learned])
        self.constant("spread", self.pick.T * config.action_scale)
        self.constant("followers", linkage.folded(np.eye(len(robot.joints)), robot.default_pos).T[robot.driven])
        self.constant("limits", robot.finite_limits(robot.driven))
        self.constant("firsts", reference.firsts)
        self.constant("skew", np.cross(np.eye(3)[:, None], np.eye(3)).reshape(9, 3) / -2)
        self._tabulate(config, robot, reference, feet)

    def _tabulate(self, config: TrackConfig, robot: Robot, reference: Reference, feet: list[Point]) -> None:
        driven = robot.driven
        base_pos, joint_pos = reference.qpos[:, :3], reference.qpos[:, 7:].clip(*clear_of_stops(robot))
        joint_vel = reference.qvel[:, 6:] * (joint_pos == reference.qpos[:, 7:])
        pull = (robot.kd * joint_vel + config.guided_load * reference.torque)[:, driven] / robot.kp[driven]
        target = (joint_pos + joint_vel * (self.dt / 2 + DELAY))[:, driven] + pull
        # No network calms the other joints, or keeps them from overshooting into a stop.
        is_learned = np.isin(driven, self.joints)
        target = np.where(is_learned, target, reference.blurred(target, CALM).clip(*clear_of_stops(robot)[:, driven]))
        tables: dict[str, Any] = {
            "next_row": reference.ahead(self.dt),
            "clip": reference.clip,
            "is_held": reference.is_held,
            "turn": reference.turns.as_matrix(),
            "base_pos": base_pos,
            "base_vel": reference.qvel[:, :3],
            "spin": reference.qvel[:, 3:6],
            "joint_pos": joint_pos,
            "joint_vel": joint_vel[:, self.joints],
            "target": target,
            "load": reference.load,
            "feet": (paths_of(robot, reference.qpos, feet)[0] - base_pos[:, None]).swapaxes(1, 2),
            "plan": self._plan(robot, reference),
        }
        for name, values in tables.items():
            self.constant(name, np.ascontiguousarray(values))

    def _plan(self, robot: Robot, reference: Reference) -> Array:
        """What the network sees of the clip. With the clock it can remember what each moment needs."""
        pose = (reference.qpos[:, 7:] - robot.default_pos)[:, self.joints]
        by_foot = reference.load @ np.array([[pad.link == foot.link for foot in robot.feet] for pad in reference.pads])
        velocity = reference.qvel[:, :3]
        parts = [pose, by_foot, reference.in_base(velocity), reference.qvel[:, 3:6], reference.turns.as_matrix()[:, 2]]
        for rows in (reference.ahead(seconds * pace(robot)) for seconds in AHEAD):
            parts += [pose[rows] - pose, by_foot[rows], reference.in_base(velocity[rows] - velocity)]
        seconds = reference.rows * self.dt
        self.hands = max(math.ceil(math.log2(seconds[-1] / SHORTEST_PERIOD)), 0) + 1
        angles = np.outer(seconds, math.tau / SHORTEST_PERIOD / 2.0 ** np.arange(self.hands))
        return np.hstack([*parts, np.cos(angles), np.sin(angles)])

    def mirror(self, symmetry: Symmetry, joints: Mirror) -> Mirror:
        """Of the observation. A clip's mirror image never comes up, so the clock may be given any."""
        feet = mirror_of_points(symmetry.feet)
        errors = joints + joints + joints + VECTOR + ROTATION + ROTATION + VECTOR + SCALAR + VECTOR + VECTOR + feet
        now = joints + symmetry.feet + VECTOR + ROTATION + VECTOR
        coming = [joints + symmetry.feet + VECTOR] * len(AHEAD)
        return sum(coming, errors + now) + Mirror.of_signs(*[1] * self.hands, *[-1] * self.hands)

    def parts(self, state: Tensor) -> State:
        return State(*state.split(self.widths, 1))

    def row_of(self, state: Tensor) -> Tensor:
        return state[:, 0].long()

    def turned_from(self, wanted: Tensor, turn: Tensor) -> Tensor:
        """The axis, times the angle's sine; base frame."""
        return linear((wanted.transpose(1, 2) @ turn).flatten(1), self.skew)

    def astray(self, drift: Tensor, row: Tensor) -> Tensor:
        """The part of a drift that it should make up: none once the clip has ended."""
        return at_most(drift, FARTHEST * self.length) * (1 - self.is_held[row][:, None])

    def observe(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        last = self._at_clip(self.parts(inputs["state"]), inputs.get("command"))
        row = self.row_of(last.row)
        wanted = self.turn[row]
        measured = self.rotation(inputs["base_quat"])
        heading = torch.where(
            squares(last.heading)[:, None] > 0.5, last.heading, _yaw(measured @ wanted.transpose(1, 2))
        )
        # From the base's axes to the clip's world.
        turn = torch.cat([to_heading(measured, heading[..., None]), measured[:, 2:]], 1)
        bend = inputs["joint_pos"] - linear(self.joint_pos[row], self.driven)
        points = self.skeleton(self.joint_pos[row] + linear(bend, self.followers))
        pads, feet = points[..., : len(self.radii)], points[..., len(self.radii) :]
        gyro = inputs["base_ang_vel"]
        odometry = self._odometry(row, turn, pads, last.pads, gyro)
        lag = last.lag + (odometry[:, :3] - last.lag) * (self.dt / SPEED_TIME)
        astray = self.astray(last.drift, row)
        observed = [
            linear(bend, self.pick),
            linear(inputs["joint_vel"], self.pick) - self.joint_vel[row],
            last.action,
            gyro - self.spin[row],
            self.turned_from(wanted, turn),
            odometry,
            lag,
            (astray[:, None] @ turn[:, :2])[:, 0],
            (feet - turn.transpose(1, 2) @ self.feet[row]).flatten(1),
            self.plan[row],
        ]
        state = last._replace(heading=heading, lag=lag, pads=pads.flatten(1))
        return join(observed), join([*state, turn[:, :2].flatten(1)])

    def _at_clip(self, last: State, command: Tensor | None) -> State:
        """The commanded clip begins at the first tick, or once the one before has led out to standing."""
        if command is None:
            return last
        row = self.row_of(last.row)
        asked = (nan_to_zero(command) + 0.5).clamp(0, len(self.firsts) - 0.5).floor()
        begins = squares(last.heading)[:, None] < 0.5
        if self.may_follow_on:
            begins = begins | ((self.is_held[row][:, None] > 0) & (asked != self.clip[row][:, None]))
        anew = State(*(torch.where(begins, 0.0, part) for part in last))
        return anew._replace(row=torch.where(begins, self.firsts[self.row_of(asked)][:, None], last.row))

    def _odometry(self, row: Tensor, turn: Tensor, pads: Tensor, before: Tensor, gyro: Tensor) -> Tensor:
        """The errors of the base's velocity and height, if the lowest pads that the clip loads stay where they are."""
        before = before.reshape(-1, 3, len(self.radii))
        heights = (turn[:, 2:] @ pads)[:, 0] - self.radii
        load = self.load[row]
        weights = (load + 0.05) * ((heights.amin(1, keepdim=True) - heights) / (TOUCHING * self.length)).exp()
        weights = weights / weights.sum(1, keepdim=True)
        steps = (pads - before).clamp(-self.longest_step, self.longest_step)
        lever, moved = ((each @ weights[..., None])[..., 0] for each in (pads, steps))
        lag = -_cross(gyro, lever) - moved / self.dt - (self.base_vel[row][:, None] @ turn)[:, 0]
        height = -(heights * weights).sum(1, keepdim=True) - self.base_pos[row][:, 2:]
        is_down = (load.sum(1, keepdim=True) * 4 - 1).clamp(0, 1)
        return join([lag * (squares(before.flatten(1))[:, None] > 0), height]) * is_down

    def act(self, action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """`memory` is the state, and then the x and y of the base's axes in the clip's world."""
        now, row = self.parts(memory[:, :-6]), self.row_of(memory)
        action = action.clamp(-self.action_limit, self.action_limit)
        moves = (action + (now.action - action) * self.smoothing)[:, :-3]
        lag = (memory[:, -6:].reshape(-1, 2, 3) @ action[:, -3:, None])[..., 0] * self.lag_scale
        state = now._replace(row=self.next_row[row][:, None], drift=now.drift + lag * self.dt, action=action)
        return between(self.target[row] + linear(moves, self.spread), *self.limits), join(state)


def mirror_of_points(points: Mirror) -> Mirror:
    """Of their coordinates, axis by axis."""
    return points + Mirror(points.sources, tuple(-sign for sign in points.signs)) + points


def _yaw(rotation: Tensor) -> Tensor:
    """The cosine and sine of the turn about z that is nearest to these matrices."""
    both = torch.stack([rotation[:, 0, 0] + rotation[:, 1, 1], rotation[:, 1, 0] - rotation[:, 0, 1]], 1)
    return both / (squares(both)[:, None] + 1e-9).sqrt()


def _cross(a: Tensor, b: Tensor) -> Tensor:
    """A policy file has no operator for it."""
    (ax, ay, az), (bx, by, bz) = a.unbind(1), b.unbind(1)
    return torch.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], 1)

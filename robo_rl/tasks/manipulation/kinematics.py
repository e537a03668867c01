"""An arm's kinematics, in operations plain enough for a policy file. All is in the base frame."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.analysis.kinematics import screws_of
from robo_rl.robots.description import GRAVITY, Array, Robot
from robo_rl.scenes.scene import EndEffector
from robo_rl.simulation.rotations import to_heading
from robo_rl.simulation.tensors import at_most, between, chosen

TURN_WEIGHT, DAMPING = 0.08, 0.02  # in arm lengths: what a radian of the hand's turn, and of a joint, counts for
STOP_MARGIN = 0.02  # of a joint's range. Overshoot, play and a calibration's error must not take it to an end stop


class Pose(NamedTuple):
    pos: Tensor  # (N, 3) of the tool point
    axes: Tensor  # (N, 3, 3) by column: x is the way that the fingers open; z is up if they point down
    jacobian: Tensor  # (N, joint, 6): the tool's velocity, then the hand's angular velocity
    sag: Tensor  # (N, joint): by how much each target must lead its joint to hold the arm up

    @property
    def heading(self) -> Tensor:
        """(N, 2): the cosine and sine of the yaw of its x."""
        return unit(self.axes[:, :2, 0])

    @property
    def righting(self) -> Tensor:
        """(N, 2): about x and y, the turn that brings the fingers toward straight down."""
        return torch.stack([self.axes[:, 1, 2], -self.axes[:, 0, 2]], 1)


def steered_range(robot: Robot, joints: Sequence[int]) -> tuple[Array, Array]:
    """The lowest and highest positions that these joints are steered to."""
    low, high = robot.finite_limits(joints)
    margin = STOP_MARGIN * (high - low).clip(max=2 * np.pi)
    return low + margin, high - margin


def unit(vectors: Tensor) -> Tensor:
    return vectors / ((vectors * vectors).sum(1, keepdim=True) + 1e-10).sqrt()


def heading_of(quat: Tensor) -> Tensor:
    w, x, y, z = quat.split(1, 1)
    return unit(torch.cat([w * w + x * x - y * y - z * z, 2 * (x * y + w * z)], 1))


def quarter_turns(quat: Tensor, heading: Tensor) -> Tensor:
    """(N, 2): the cosine and sine of four times a box's yaw from `heading`, whichever face it lies on."""
    along, across = _doubled_axes(quat, heading)
    fourfold = [along * along - across * across, 2 * along * across]
    return torch.cat([part.sum(1, keepdim=True) for part in fourfold], 1) / 2


def half_turns(quat: Tensor, heading: Tensor) -> Tensor:
    """(N, 2): along the cosine and sine of twice an object's yaw from `heading`, also if it rolls about its x or y."""
    along, across = _doubled_axes(quat, heading)
    return torch.cat([along[:, :1] - along[:, 1:2], across[:, :1] - across[:, 1:2]], 1) / 2


def _doubled_axes(quat: Tensor, heading: Tensor) -> tuple[Tensor, Tensor]:
    """Each (N, axis): a body's axes seen from above, with their angles from `heading` doubled."""
    w, x, y, z = quat.split(1, 1)
    along = torch.cat([w * w + x * x - y * y - z * z, 2 * (x * y - w * z), 2 * (x * z + w * y)], 1)
    across = torch.cat([2 * (x * y + w * z), w * w - x * x + y * y - z * z, 2 * (y * z - w * x)], 1)
    cos, sin = heading[:, :1], heading[:, 1:2]
    along, across = along * cos + across * sin, across * cos - along * sin
    return along * along - across * across, 2 * along * across


class ArmKinematics(nn.Module):
    """Joints are those of `Arm.joints`. Each is a screw motion of everything beyond it, about the zero pose."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor: ...  # one of the constants below

    def __init__(self, robot: Robot, hand: EndEffector) -> None:
        super().__init__()
        arm = hand.arm
        data = posed(robot.model, np.zeros(len(robot.joints)))
        axes = data.xaxis[list(arm.joints)]
        anchors = data.xanchor[list(arm.joints)]
        self.count = len(arm.joints)
        slides = np.array([robot.joints[index].slides for index in arm.joints], float)[:, None]
        screws = screws_of(robot)[list(arm.joints)]
        lines = np.zeros((self.count, 4, 2))
        rest = np.eye(4)
        lines[:, :3, 0] = axes
        lines[:, :, 1] = np.c_[anchors, np.ones(self.count)]
        turn = data.xmat[arm.hand + 1].reshape(3, 3)
        rest[:3] = np.c_[turn @ arm.axes, data.xpos[arm.hand + 1] + turn @ hand.tool]
        low, high = stops = robot.finite_limits(arm.joints)
        inner_low, inner_high = steered_range(robot, arm.joints)
        self.length = float(np.linalg.norm(np.diff([*anchors, rest[:3, 3]], axis=0), axis=1).sum())
        self.length += float(((high - low) * slides[:, 0]).sum())
        weights = np.array([1 / self.length] * 3 + [TURN_WEIGHT] * 3)
        # Each joint's own load: the mass that it moves and the next one doesn't, times where that is; and the mass.
        bodies = [robot.joints[index].link + 1 for index in arm.joints]
        carried = robot.model.body_subtreemass[bodies, None] * np.c_[data.subtree_com[bodies], np.ones(self.count)]
        moments = -np.diff(carried, axis=0, append=0)[..., None]
        give = GRAVITY / robot.kp[list(arm.joints)] * (not robot.model.body_gravcomp.any())
        constants = {"screws": screws, "squares": screws @ screws, "lines": lines, "slides": slides, "rest": rest}
        constants |= {"moments": moments, "beyond": np.triu(np.ones((self.count,) * 2)), "give": give}
        constants |= {"stops": stops, "low": inner_low, "high": inner_high, "weights": weights, "eye": np.eye(6)}
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def forward(self, joints: Tensor) -> Pose:
        angles = joints[:, :, None]
        along = angles.sin() + (angles - angles.sin()) * self.slides
        moves = self.eye[:4, :4] + along[..., None] * self.screws + (1 - angles.cos())[..., None] * self.squares
        chain = [moves[:, 0]]
        for index in range(1, self.count):
            chain.append(chain[-1] @ moves[:, index])
        frames = torch.stack(chain, 1)
        tool = chain[-1] @ self.rest
        lines = frames @ self.lines
        axes = lines[:, :, :3, 0]
        levers = tool[:, None, :3, 3] - lines[:, :, :3, 1]
        after, before = chosen([1, 2, 0], joints), chosen([2, 0, 1], joints)
        swing = axes[..., after] * levers[..., before] - axes[..., before] * levers[..., after]
        jacobian = torch.cat([swing + (axes - swing) * self.slides, axes * (1 - self.slides)], 2)
        loads = self.beyond @ (frames @ self.moments)[..., 0]
        arms = loads[..., :2] - loads[..., 3:] * lines[:, :, :2, 1]
        turning = axes[..., 0] * arms[..., 1] - axes[..., 1] * arms[..., 0]
        held = turning + (axes[..., 2] * loads[..., 3] - turning) * self.slides[:, 0]
        return Pose(tool[:, :3, 3], tool[:, :3, :3], jacobian, held * self.give)

    def step_for(self, joints: Tensor, pose: Pose, twist: Tensor, preferred: Tensor) -> Tensor:
        """The joint step within the limits that gives a small `twist` (N, 6), and is otherwise near `preferred`.

        Position comes first: at the edge of its reach, the hand tilts.
        """
        jacobian = pose.jacobian * self.weights
        wanted = twist * self.weights
        step = preferred + self._solved(jacobian, wanted - (preferred[:, None] @ jacobian)[:, 0])
        room = self.low - joints, self.high - joints
        kept = between(step, *room)
        free = (1 - 300 * (step - kept).abs()).clamp(min=0)  # the others make up for a joint that has run out
        extra = self._solved(jacobian * free[:, :, None], ((step - kept)[:, None] @ jacobian)[:, 0])
        return between(kept + extra, *room)

    def _solved(self, jacobian: Tensor, wanted: Tensor) -> Tensor:
        """Damped least squares by Gauss-Jordan elimination, as ONNX has no solver."""
        rows = torch.cat([jacobian.transpose(1, 2) @ jacobian + self.eye * DAMPING**2, wanted[:, :, None]], 2)
        for index in range(6):
            pivot = rows[:, index : index + 1] / rows[:, index : index + 1, index : index + 1]
            rows = rows - (rows[:, :, index : index + 1] - self.eye[:, index : index + 1]) * pivot
        return (jacobian @ rows[:, :, 6:])[:, :, 0]

    def reaching(self, joints: Tensor, goals: Tensor, headings: Tensor | None = None, steps: int = 40) -> Tensor:
        """From `joints`, the poses that point down at `goals`, or come near."""
        for _ in range(steps):
            pose = self(joints)
            yaw = goals[:, :1] * 0 if headings is None else to_heading(headings, pose.heading)[:, 1:]
            twist = torch.cat([at_most(goals - pose.pos, 0.15 * self.length), 0.5 * pose.righting, 0.5 * yaw], 1)
            joints = joints + at_most(self.step_for(joints, pose, twist, joints * 0), 0.5)
        return joints

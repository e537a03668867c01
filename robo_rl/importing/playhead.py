"""A tracker's clip and clock in the graph, and what its network sees of them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from robo_rl.importing.recipe import Motion, Term
from robo_rl.motions.landmarks import Point, paths_of
from robo_rl.policy_builder import Row
from robo_rl.robots.analysis.feet import chain_to, posed
from robo_rl.robots.description import Array, Robot

STATE_SIZE = 6  # the frame; the heading's cosine and sine; where the clip's origin is, in the clip's axes
TRANSPOSED = np.arange(9).reshape(3, 3).T.ravel()


class Playhead:
    """One frame a tick, and then the last one for ever. Matrices are rows of their entries, row by row.

    The first tick moves the clip to the anchor's heading and place, as those stacks' own controllers do.
    """

    def __init__(self, motion: Motion, robot: Robot, started: Row, state: Row, base_turn: Callable[[], Row]) -> None:
        self.motion = motion
        self.robot = robot
        self.builder = state.builder
        self.is_first = started * -1.0 + 1.0
        self.base_turn = base_turn
        self.last = len(motion.clip.qpos) - 1
        self.frame, self.heading, self.origin = state[0].clip(0, self.last), state[1:3], state[3:]
        positions, quats = paths_of(robot, motion.clip.qpos, [Point(motion.anchor, np.zeros(3))])
        self.path = positions[:, 0]
        self.turns = Rotation.from_quat(quats[:, 0], scalar_first=True).as_matrix()

    def next_state(self) -> list[Row]:
        """After all readings."""
        return [(self.frame + 1.0).clip(0, self.last), self.heading, self.origin]

    def reading(self, term: Term) -> Row:
        if term.kind == "motion_anchor_ori_b":
            return _product(self._anchor_turn[TRANSPOSED], self._wanted_turn[[0, 1, 3, 4, 6, 7]])
        if term.kind == "motion_anchor_pos_b":
            return _product(self._anchor_turn[TRANSPOSED], self._way_to_go)
        names = [joint.name for joint in self.robot.joints]
        columns = [names.index(name) for name in term.joints]
        pos, vel = self.motion.clip.joint_pos[:, columns], self.motion.joint_vel[:, columns]
        tables = {"motion_command": [pos, vel], "motion_joint_pos": [pos], "motion_joint_vel": [vel]}
        return self.frame.row_of(np.hstack(tables[term.kind]))

    @cached_property
    def _wanted_turn(self) -> Row:
        return self.frame.row_of(self.turns.reshape(-1, 9))

    @cached_property
    def _in_base(self) -> Row:
        """The anchor's orientation and position side by side, 3 by 4. Each joint is a screw about the zero pose."""
        robot, body = self.robot, self.motion.anchor + 1
        data = posed(robot.model, np.zeros(len(robot.joints)))
        pose = self.frame.filled(np.eye(4)[:3].ravel())
        for index in chain_to(robot.model, self.motion.anchor):
            angle = self.builder.input("joint_pos", len(robot.driven))[robot.driven.index(index)]
            axis, screw = data.xaxis[index + 1], np.zeros((4, 4))
            if robot.joints[index].slides:
                screw[:3, 3] = axis
                pose += _times(pose, screw) * angle
            else:
                screw[:3] = np.c_[np.cross(np.eye(3), axis), np.cross(data.xanchor[index + 1], axis)]
                bent = _times(pose, screw @ screw) * (angle.apply("Cos") - 1.0)
                pose += _times(pose, screw) * angle.apply("Sin") - bent
        return _times(pose, np.vstack([np.c_[data.xmat[body].reshape(3, 3), data.xpos[body]], np.eye(4)[3]]))

    @cached_property
    def _in_world(self) -> Row:
        """Likewise in the world's axes, and from the base."""
        return _product(self.base_turn(), self._in_base)

    @cached_property
    def _to_clip(self) -> Row:
        """From the world's axes to the clip's. The nearest turn about z is well defined for a robot that lies, too."""
        turn = _product(self._in_world[np.arange(12) % 4 < 3], self._wanted_turn[TRANSPOSED])
        both = self.builder.join([turn[0] + turn[4], turn[3] - turn[1]])
        length = (both * both).dense(np.ones((1, 2)), 1e-12).apply("Sqrt")
        self.heading += both.apply("Div", length) * self.is_first
        by_cosine, by_sine = np.diag([1.0, 1, 0]), np.cross([0, 0, 1.0], np.eye(3))
        return self.heading.dense(np.c_[by_cosine.ravel(), by_sine.ravel()], np.diag([0, 0, 1.0]).ravel())

    @cached_property
    def _anchor_turn(self) -> Row:
        return _product(self._to_clip, self._in_world[np.arange(12) % 4 < 3])

    @cached_property
    def _way_to_go(self) -> Row:
        """From the anchor to where the clip has it, in the clip's axes."""
        place = _product(self._to_clip, self.builder.input("base_pos", 3) + self._in_world[3::4])
        offset = place - self.frame.row_of(self.path)
        self.origin += offset * self.is_first
        return self.origin - offset


def _product(left: Row, right: Row) -> Row:
    """Of a 3 by 3 matrix, and one with three rows."""
    count = right.width // 3
    row, column, inner = np.indices((3, count, 3)).reshape(3, -1)
    return (left[3 * row + inner] * right[count * inner + column]).dense(np.kron(np.eye(3 * count), np.ones(3)))


def _times(pose: Row, matrix: Array) -> Row:
    return pose.dense(np.kron(np.eye(3), matrix.T))

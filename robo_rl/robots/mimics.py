"""Joints that follow others, as the knee of a parallelogram leg follows its hip."""

from collections.abc import Sequence

import mujoco
import numpy as np

from robo_rl.robots.description import Array, Joint


class Mimics:
    """A follower is an undriven joint that a linear equality ties to another joint, or holds still."""

    def __init__(self, model: mujoco.MjModel, joints: Sequence[Joint]) -> None:
        first, reference = model.njnt - len(joints), np.array([joint.reference for joint in joints])
        self._ratios, self._offsets = np.eye(len(joints)), np.zeros(len(joints))
        ties = np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & model.eq_active0)
        ties = ties[~model.eq_data[ties, 2:5].any(1)]
        for tie in np.tile(ties, len(ties)):  # repeated, as a leader may itself follow
            follower, leader = model.eq_obj1id[tie] - first, model.eq_obj2id[tie] - first
            if not joints[follower].driven:
                offset, ratio = model.eq_data[tie, :2] * [1, leader >= 0]
                leader = max(leader, 0)
                self._ratios[follower] = ratio * self._ratios[leader]
                offset += ratio * (self._offsets[leader] - reference[leader])
                self._offsets[follower] = reference[follower] + offset

    def followed(self, pose: Array) -> Array:
        """`pose` with each follower where its leader puts it."""
        return self._ratios @ pose + self._offsets

    def folded(self, columns: Array) -> Array:
        """A Jacobian or forces, whose last columns are the joints', with each follower's moved to its leader's."""
        result, first = columns.copy(), columns.shape[-1] - len(self._ratios)
        result[..., first:] = columns[..., first:] @ self._ratios
        return result

    def leaders(self, joints: Sequence[int]) -> list[int]:
        """The joints that set the positions of these."""
        return np.flatnonzero(self._ratios[list(joints)].any(0)).tolist()

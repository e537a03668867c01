"""Joints that follow others, as the knee of a parallelogram leg follows its hip."""

from collections import namedtuple
from collections.abc import Collection, Sequence

import mujoco
import numpy as np

from robo_rl.robots.description import Array, Joint

_Tie = namedtuple("_Tie", "follower leader shift ratio")


def ties(model: mujoco.MjModel, leading: Collection[int]) -> tuple[Array, Array]:
    """The matrix and offsets that put each of the model's joints where its linear equalities do.

    The joints `leading` follow nothing. In a group without one of them, the equalities' `joint2` leads.
    """
    ratios = np.eye(model.njnt)
    shifts = np.zeros(model.njnt)
    reference = model.qpos0[model.jnt_qposadr]
    linear = (model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & model.eq_active0.astype(bool) & ~model.eq_data[:, 2:5].any(1)
    left = [_Tie(model.eq_obj1id[i], model.eq_obj2id[i], *model.eq_data[i, :2]) for i in np.flatnonzero(linear)]
    placed = {*leading, -1}  # an equality without `joint2` holds its joint still
    while left:
        ready = [tie for tie in left if tie.leader in placed]
        ready += [tie for tie in left if tie.follower in placed and tie.ratio]
        if not ready:
            followers = {tie.follower for tie in left}
            placed.add(next((tie.leader for tie in left if tie.leader not in followers), left[0].leader))
            continue
        left.remove(tie := ready[0])
        follower, leader, shift, ratio = tie
        if leader not in placed:
            follower, leader, shift, ratio = leader, follower, -shift / ratio, 1 / ratio
        if follower not in placed:
            ratio *= leader >= 0
            ratios[follower], shifts[follower] = ratio * ratios[leader], shift + ratio * shifts[leader]
            placed.add(follower)
    return ratios, reference + shifts - ratios @ reference


class Mimics:
    """A follower is an undriven joint that a linear equality ties to another joint, or holds still."""

    def __init__(self, model: mujoco.MjModel, joints: Sequence[Joint]) -> None:
        first = model.njnt - len(joints)
        ratios, offsets = ties(model, [index for index, joint in enumerate(joints, first) if joint.driven])
        self._ratios = ratios[first:, first:]
        self._offsets = offsets[first:]

    def followed(self, pose: Array) -> Array:
        """`pose` with each follower where its leader puts it."""
        return self._ratios @ pose + self._offsets

    def folded(self, columns: Array) -> Array:
        """A Jacobian or forces, whose last columns are the joints', with each follower's moved to its leader's."""
        result = columns.copy()
        first = columns.shape[-1] - len(self._ratios)
        result[..., first:] = columns[..., first:] @ self._ratios
        return result

    def leaders(self, joints: Sequence[int]) -> list[int]:
        """The joints that set the positions of these."""
        return np.flatnonzero(self._ratios[list(joints)].any(0)).tolist()

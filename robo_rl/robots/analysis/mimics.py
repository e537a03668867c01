"""Joints that follow others, as the knee of a parallelogram leg follows its hip."""

from collections.abc import Collection, Sequence

import mujoco
import numpy as np

from robo_rl.robots.description import Array, Joint


def ties(model: mujoco.MjModel, leading: Collection[int]) -> tuple[Array, Array]:
    """The matrix and offsets that put each of the model's joints where its linear equalities do.

    The joints `leading` follow nothing. In a group without one of them, the equalities' `joint2` leads.
    """
    ratios, shifts, reference = np.eye(model.njnt), np.zeros(model.njnt), model.qpos0[model.jnt_qposadr]
    linear = (model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & model.eq_active0.astype(bool) & ~model.eq_data[:, 2:5].any(1)
    left = [(model.eq_obj1id[tie], model.eq_obj2id[tie], *model.eq_data[tie, :2]) for tie in np.flatnonzero(linear)]
    placed = {*leading, -1}  # an equality without `joint2` holds its joint still
    while left:
        tie = next((tie for tie in left if tie[1] in placed), None) or next(
            (tie for tie in left if tie[0] in placed and tie[3]), None
        )
        if tie is None:
            followers = {tie[0] for tie in left}
            placed.add(next((tie[1] for tie in left if tie[1] not in followers), left[0][1]))
            continue
        left.remove(tie)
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
        self._ratios, self._offsets = ratios[first:, first:], offsets[first:]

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

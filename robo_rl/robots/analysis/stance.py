"""A standing pose, from geometry and mass."""

import itertools
from collections.abc import Sequence

import mujoco
import numpy as np

from robo_rl.robots.analysis.feet import find_feet, foot_at, foot_centre, limb_ends, posed
from robo_rl.robots.analysis.mimics import Mimics
from robo_rl.robots.description import Array, Foot, Joint, Shape
from robo_rl.robots.parts import BASE_DOFS, BASE_QPOS, is_floating

CROUCH = {2: 0.93}  # standing length of a leg over its full length, by the number of legs
CROUCH_OTHERWISE = 0.7
SPRAWL_OUT, SPRAWL_DOWN = 0.55, 0.45  # where an insect's foot goes from its hip, in leg lengths
ANKLED = 5  # a leg with this many joints also keeps its sole level


def declared_pose(model: mujoco.MjModel) -> Array | None:
    """Joint positions of the keyframe called home or stand, else of the first."""
    keys = [model.key(index) for index in range(model.nkey)]
    keys.sort(key=lambda key: not key.name.lower().startswith(("home", "stand")))
    return keys[0].qpos[BASE_QPOS * is_floating(model) :].copy() if keys else None


def standing_pose(model: mujoco.MjModel, joints: Sequence[Joint], shapes: Sequence[Shape]) -> Array:
    """Bends the legs to a crouch, with the feet level and the centre of mass over their middle."""
    stance = _Stance(model, joints)
    legs = stance.legs(shapes)
    if not legs:
        return stance.pose
    goals = np.array([stance.goal(foot, len(legs)) for foot in legs])
    radii = np.array([foot.radius for foot in legs])
    goals[:, 2] = (goals[:, 2] - radii).max() + radii
    for foot, goal in zip(legs, goals, strict=True):
        stance.fold(foot, goal, len(legs))
    for _ in range(4):  # moving the legs moves the centre of mass, and tips the shapes at their ends
        feet = {foot.joints: foot for foot in find_feet(model, shapes, stance.pose)}
        if any(foot.joints not in feet for foot in legs):
            break
        data = posed(model, stance.pose)
        soles = np.array([feet[foot.joints].stance for foot in legs])
        goals = np.array([foot_centre(data, foot) for foot in legs])
        most = 0.05 * legs[0].leg_length
        goals[:, 0] += np.clip(data.subtree_com[1, 0] - soles[:, 0].mean(), -most, most)
        goals[:, 2] += soles[:, 2].max() - soles[:, 2]
        for foot, goal in zip(legs, goals, strict=True):
            stance.reach(foot, goal)
    return stance.pose.round(3) + 0.0


class _Stance:
    def __init__(self, model: mujoco.MjModel, joints: Sequence[Joint]) -> None:
        self.model = model
        self.data = mujoco.MjData(model)
        self.mimics = Mimics(model, joints)
        self.reference = np.array([joint.reference for joint in joints])
        low, high = np.array([joint.limits for joint in joints]).reshape(-1, 2).T
        margin = 0.1 * np.minimum(high - low, 1.0)
        self.low, self.high = low + margin, high - margin
        self.drawn = posed(model, self.reference)
        self.pose = self.reference.clip(self.low, self.high)

    def _hip(self, foot: Foot) -> Array:
        return self.drawn.xanchor[foot.joints[0] + 1]

    def _hangs(self, foot: Foot) -> bool:
        return bool(self._hip(foot)[2] - foot.stance[2] > 0.35 * foot.leg_length)

    def legs(self, shapes: Sequence[Shape]) -> list[Foot]:
        """Limbs that the file draws hanging down. Failing that, four or more in pairs on the trunk's underside."""
        model = self.model
        drawn = self.drawn
        hanging = [foot for foot in find_feet(model, shapes, self.reference) if self._hangs(foot)]
        if len(hanging) >= 2:
            return hanging
        limbs = []
        for end in limb_ends(model, shapes):
            anchor = drawn.xanchor[foot_at(model, drawn, shapes, end).joints[-1] + 1]
            outward = drawn.geom_xpos[[shapes[index].geom for index in end]] - anchor
            furthest = outward[np.linalg.norm(outward, axis=1).argmax()]
            if furthest.any():
                limbs.append(foot_at(model, drawn, shapes, end, furthest / np.linalg.norm(furthest)))

        def paired(foot: Foot) -> bool:
            mirrored = self._hip(foot) * [1, -1, 1]
            near = 0.1 * foot.leg_length
            return any(other is not foot and np.linalg.norm(self._hip(other) - mirrored) < near for other in limbs)

        pairs = [foot for foot in limbs if paired(foot)]
        lowest = min((self._hip(foot)[2] for foot in pairs), default=0.0)
        pairs = [foot for foot in pairs if self._hip(foot)[2] < lowest + 0.3 * foot.leg_length]
        return pairs if len(pairs) >= 4 else []

    def _sprawls(self, foot: Foot) -> bool:
        """As an insect's leg: it swings about a vertical axis, and stands out from it."""
        out = np.linalg.norm((foot_centre(self.drawn, foot) - self._hip(foot))[:2])
        is_upright = abs(self.drawn.xaxis[foot.joints[0] + 1, 2]) > 0.7
        return bool(is_upright and out > 0.15 * foot.leg_length and len(foot.joints) < ANKLED)

    def goal(self, foot: Foot, legs: int) -> Array:
        """Where the foot's centre should stand."""
        hip = self._hip(foot)
        length = foot.leg_length
        offset = foot_centre(self.drawn, foot) - hip
        if self._sprawls(foot):
            return hip + length * np.r_[SPRAWL_OUT * offset[:2] / np.linalg.norm(offset[:2]), -SPRAWL_DOWN]
        crouched = CROUCH.get(legs, CROUCH_OTHERWISE) * length
        if self._hangs(foot):
            return hip + np.r_[offset[:2], max(offset[2], -crouched)]
        knee_axis = self.drawn.xaxis[foot.knee + 1]
        return hip + np.r_[(knee_axis * (offset @ knee_axis))[:2], -crouched]

    def fold(self, foot: Foot, goal: Array, legs: int) -> None:
        """A straight leg can fold either way. Tries each, and keeps the one that gets there with most room to move."""
        if not len(leg := np.array(self.mimics.leaders(foot.joints))):
            return
        folding = leg[np.abs(self.drawn.xaxis[leg + 1] @ self.drawn.xaxis[foot.knee + 1]) > 0.9][:3]
        middle = (self.low.clip(self.reference - 3) + self.high.clip(max=self.reference + 3))[leg] / 2
        sprawls = self._sprawls(foot)
        knee_way = [0, 0, 5] if sprawls else [0.1 if legs == 2 else -0.1, 0, 0]  # up; forward on two legs; else back
        tries = []
        for bends in itertools.product((-0.5, 0.5), repeat=len(folding)):
            self.pose[leg] = self.reference[leg]
            self.pose[folding] += bends
            miss = self.reach(foot, goal)
            knee = self.data.xanchor[foot.knee + 1] @ knee_way / foot.leg_length
            tries.append((50 * miss + np.abs(self.pose[leg] - middle).mean() - knee, self.pose[leg].tolist()))
        self.pose[leg] = min(tries)[1]
        self.pose = self.mimics.followed(self.pose)

    def reach(self, foot: Foot, goal: Array) -> float:
        """Moves the foot's centre toward `goal`. Returns what it misses by, in leg lengths."""
        model = self.model
        leg = np.array(self.mimics.leaders(foot.joints), int)
        length = foot.leg_length
        shift, turn = np.zeros((3, model.nv)), np.zeros((3, model.nv))
        step: np.ndarray = np.zeros(len(leg))
        for _ in range(100):
            self.pose[leg] = (self.pose[leg] + step.clip(-0.2, 0.2)).clip(self.low[leg], self.high[leg])
            self.pose = self.mimics.followed(self.pose)
            data = posed(model, self.pose, self.data)
            mujoco.mj_jac(model, data, shift, turn, foot_centre(data, foot), foot.link + 1)
            error = (goal - foot_centre(data, foot)) / length
            jacobian = self.mimics.folded(shift)[:, leg + BASE_DOFS] / length
            if len(leg) >= ANKLED:
                now, level = (source.xmat[foot.link + 1].reshape(3, 3) for source in (data, self.drawn))
                error = np.r_[error, 0.5 * np.cross(now.T, level.T).sum(0)]
                jacobian = np.vstack([jacobian, self.mimics.folded(turn)[:, leg + BASE_DOFS]])
            step = np.linalg.solve(jacobian.T @ jacobian + 0.005 * np.eye(len(leg)), jacobian.T @ error)
            if np.abs(step).max(initial=0) < 1e-5:
                break
        return float(np.linalg.norm(error))

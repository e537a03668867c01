"""Checks each link's mass and inertia: guesses what is missing, and refuses or repairs what is impossible."""

from collections.abc import Iterator
from functools import cached_property

import mujoco
import numpy as np

from robo_rl.errors import InputError
from robo_rl.robots.description import Array, rotation_quat
from robo_rl.robots.wording import Notes

DENSITY = 1000.0  # kg/m^3
ROUNDING = 1e-3  # a flat plate is on the edge of the possible, and its rounded moments may be this far over
PLACEHOLDER_SHARE = 0.01  # of the robot's mass: below it, a fixed link's inertia hardly counts
BARE_SHARE, BARE_RADIUS = 1e-3, 0.02  # a link with no shapes is taken for a light ball
NEGLIGIBLE = 1e-14  # MuJoCo's threshold for a moving link's mass and moments is just below


def check_inertias(spec: mujoco.MjSpec, repair: bool, base_may_move: bool, warnings: list[str]) -> None:
    if spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE:
        return
    stated = [body for body in spec.bodies[1:] if body.explicitinertial]
    total = sum(body.mass for body in stated if body.mass > 0)
    guesses = _Guesses(spec)
    refusals = []
    notes = Notes()
    for body in stated:
        if not np.isfinite([body.mass, *_matrix(body).flat]).all():
            raise InputError(f"link '{body.name}': its mass or inertia is NaN or infinite. Correct it")
        moments, axes = np.linalg.eigh(_matrix(body))
        moments[np.abs(moments) < max(NEGLIGIBLE, 1e-12 * np.abs(moments).max())] = 0
        if not (fault := _fault(body.mass, np.maximum(moments, spec.compiler.boundinertia or -np.inf))):
            _step_back_from_the_edge(body, moments, axes)
            continue
        placeholder = not body.joints and 0 <= body.mass < PLACEHOLDER_SHARE * total
        old = f"mass {body.mass:g} kg and moments {_shown(moments)}"
        if spec.compiler.balanceinertia and body.mass > 0 and moments[0] > 0:
            _set(body, np.full(3, moments.mean()))
            action = "averaged, as the file's balanceinertia asks"
        elif repair or placeholder:
            guesses.apply(body, abs(body.mass))
            action = "repaired" if repair else "replaced, as it is light and fixed"
        else:
            refusals.append(f"link '{body.name}' has {old}, which no real body has: {fault}")
            continue
        notes.add(f"link {{}} had {old}, where {fault}; {action}: {_summary(body)}", f"'{body.name}'")
    if refusals:
        raise InputError(f"{'; '.join(refusals)}. Correct the file, or pass --repair to compute them from the shapes")
    for group in _rigid_groups(spec.worldbody):
        if group[0].joints or base_may_move:
            _fill_in(spec, group, total, guesses, notes)
    warnings += notes.warnings()


def _fault(mass: float, moments: Array) -> str:
    small, middle, large = moments
    if mass < 0:
        return f"{mass:g} < 0"
    if small < -ROUNDING * abs(large):
        return f"{small:.4g} < 0"
    return f"{small:.4g} + {middle:.4g} < {large:.4g}" if small + middle < large * (1 - ROUNDING) else ""


def _step_back_from_the_edge(body: mujoco.MjsBody, moments: Array, axes: Array) -> None:
    """MuJoCo allows for no rounding, and the self-contained text keeps six digits."""
    small, middle, large = (float(f"{moment:.6g}") for moment in moments)
    full = not np.isnan(body.fullinertia[0])
    over = small < 0 or small + middle < large or moments[0] + moments[1] < moments[2]
    if over or (full and (small < NEGLIGIBLE or small + middle < large * (1 + 1e-9))):
        least = max(moments[0], moments[2] - moments[1], 0) + 2e-5 * moments[2]
        nudged = np.array([least, max(least, moments[1]), moments[2]])
        _set(body, nudged if full else np.abs(axes) @ nudged, axes if full else None)


def _rigid_groups(parent: mujoco.MjsBody) -> Iterator[list[mujoco.MjsBody]]:
    """The links that move as one, each group starting with the one that has the joint."""
    heads = list(parent.bodies)
    for head in heads:
        group = [head]
        for body in group:
            for child in body.bodies:
                (heads if child.joints else group).append(child)
        yield group


def _fill_in(spec: mujoco.MjSpec, group: list[mujoco.MjsBody], total: float, guesses: "_Guesses", notes: Notes) -> None:
    """Whatever moves needs a mass and an inertia, in at least one of its links."""

    def is_solid(body: mujoco.MjsBody) -> bool:
        if not body.explicitinertial:
            return any(geom.density if np.isnan(geom.mass) else geom.mass for geom in body.geoms)
        least = max(np.linalg.eigvalsh(_matrix(body))[0], spec.compiler.boundinertia)
        return min(max(body.mass, spec.compiler.boundmass), least) >= NEGLIGIBLE

    if any(map(is_solid, group)) or min(spec.compiler.boundmass, spec.compiler.boundinertia) > 0:
        return
    weighed = [body for body in group if body.mass >= NEGLIGIBLE]
    for body in weighed or [body for body in group if guesses.has_shapes(body)] or group[:1]:
        shaped = guesses.has_shapes(body)
        guesses.apply(body, body.mass if weighed else 0 if shaped else BARE_SHARE * (total or 1))
        source = "from the shapes" if shaped else f"as for a ball of radius {BARE_RADIUS} m"
        if weighed:
            notes.add(f"no inertia is given for {{}}; guessed {source}", body.name)
        else:
            notes.add(f"no mass is given for {{}}; guessed {source}", f"{body.name} ({body.mass:.3g} kg)")


class _Guesses:
    """What each link would be if its shapes were solid."""

    def __init__(self, spec: mujoco.MjSpec) -> None:
        self._spec = spec

    @cached_property
    def _solid(self) -> mujoco.MjModel:
        spec = self._spec.copy()
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
        spec.compiler.boundmass = 1e-13
        spec.compiler.boundinertia = 1e-14
        spec.compiler.settotalmass = -1
        spec.compiler.inertiagrouprange = [0, 5]
        for body in spec.bodies[1:]:
            body.mass = 0
            _set(body, np.zeros(3))
            collides = any(geom.contype or geom.conaffinity for geom in body.geoms)
            for geom in body.geoms:
                geom.mass = np.nan
                geom.density = DENSITY * bool(geom.contype or geom.conaffinity or not collides)
        return spec.compile()

    def has_shapes(self, body: mujoco.MjsBody) -> bool:
        return bool(body.geoms and self._solid.body(body.name).mass[0] > 1e-12)

    def apply(self, body: mujoco.MjsBody, mass: float) -> None:
        """Keeps the centre of mass of a link that states a mass."""
        centred = body.explicitinertial and body.mass != 0
        if self.has_shapes(body):
            solid = self._solid.body(body.name)
            body.mass = mass or solid.mass[0]
            _set(body, solid.inertia * body.mass / solid.mass[0])
            body.iquat = solid.iquat
            centre = solid.ipos
        else:
            body.mass = mass
            centre = np.zeros(3)
            _set(body, np.full(3, 0.4 * mass * BARE_RADIUS**2))
        body.explicitinertial = True
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        if not centred:
            body.ipos = centre


def _matrix(body: mujoco.MjsBody) -> Array:
    if np.isnan(body.fullinertia[0]):
        return np.diag(body.inertia)
    return body.fullinertia[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]]


def _set(body: mujoco.MjsBody, moments: Array, axes: Array | None = None) -> None:
    body.fullinertia = [np.nan, 0, 0, 0, 0, 0]
    body.inertia = moments
    if axes is not None:
        body.iquat = rotation_quat(axes * np.linalg.det(axes))


def _shown(moments: Array) -> str:
    return f"({', '.join(f'{moment:.4g}' for moment in moments)})"


def _summary(body: mujoco.MjsBody) -> str:
    return f"mass {body.mass:.4g} kg and moments {_shown(np.sort(body.inertia))}"

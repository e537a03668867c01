"""The geometry of objects. Each function gives a tuple of convex shapes, so `+` joins them into one object."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from robo_rl.compiler.cache import cached
from robo_rl.errors import InputError
from robo_rl.files import PathLike
from robo_rl.robots.description import Array, rotation_matrix
from robo_rl.robots.formats.mesh_files import read_triangles
from robo_rl.robots.formats.mjcf_writer import unshape

Numbers = tuple[float, ...]
ORIGIN = (0.0, 0.0, 0.0)
UPRIGHT = (1.0, 0.0, 0.0, 0.0)
SIZES = {"box": 3, "ellipsoid": 3, "sphere": 1, "cylinder": 2, "capsule": 2, "mesh": 0}  # how many numbers each takes
LARGEST = 1000.0  # m
LARGEST_MESH = 10.0  # m: a larger one is nearly always in millimetres
MOST_PARTS, MOST_VERTICES = 32, 64  # of a mesh, and of each of its convex parts
CONCAVITY = 0.05  # that a part may keep, as a share of the mesh's half size


def finite(what: str, values: Any, count: int) -> Numbers:
    """`values` as a tuple of `count` floats."""
    try:
        numbers = np.array(values, float).reshape(count)
    except (TypeError, ValueError):
        raise InputError(f"{what} is {values!r:.60}. Give {count} numbers") from None
    if not (np.abs(numbers) <= LARGEST).all():
        raise InputError(f"{what} is {values!r:.60}. Give finite numbers up to {LARGEST:g}")
    return tuple(numbers.tolist())


def unit_quat(what: str, values: Any) -> Numbers:
    quat = np.array(finite(what, values, 4))
    if not quat.any():
        raise InputError(f"{what} is zero. Give a quaternion: w, x, y, z")
    return tuple((quat / np.linalg.norm(quat)).tolist())


@dataclass(frozen=True)
class Shape:
    """A convex piece of an object, in the object's frame. `kind` and `size` are those of a MuJoCo geom."""

    kind: str
    size: Numbers = ()
    pos: Numbers = ORIGIN
    quat: Numbers = UPRIGHT
    vertices: Numbers = ()  # of a mesh, whose convex hull it is: x, y and z of each in turn

    def __post_init__(self) -> None:
        if self.kind not in SIZES:
            raise InputError(f"a shape cannot be a '{self.kind}'. Choose from: {', '.join(SIZES)}")
        vars(self).update(
            size=finite(f"the size of a {self.kind}", self.size, SIZES[self.kind]),
            pos=finite("a shape's pos", self.pos, 3),
            quat=unit_quat("a shape's quat", self.quat),
            vertices=finite("a mesh's vertices", self.vertices, 3 * (len(self.vertices) // 3)),
        )
        if min(self.size, default=1) <= 0:
            raise InputError(f"a {self.kind} has a size of {min(self.size):g}. Give one above zero")

    def outline(self) -> Array:
        """(point, axis), in the object's frame: a mesh's vertices, or the corners of a box around any other."""
        half = np.resize(self.size or 0.0, 3)
        if self.kind in ("cylinder", "capsule"):
            radius, half_height = self.size
            half = np.array([radius, radius, half_height + radius * (self.kind == "capsule")])
        points = np.reshape(self.vertices, (-1, 3)) if self.vertices else half * [*product((-1, 1), repeat=3)]
        return np.asarray(points @ rotation_matrix(np.array(self.quat)).T + self.pos)

    def add_to(self, spec: mujoco.MjSpec, body: mujoco.MjsBody, **attributes: Any) -> mujoco.MjsGeom:
        """As a geom of `body`, whatever the defaults of `spec` say of a geom's form."""
        geom = body.add_geom(pos=self.pos, quat=self.quat, material="", **attributes)
        unshape(geom)
        geom.type = getattr(mujoco.mjtGeom, f"mjGEOM_{self.kind.upper()}")
        geom.size[: len(self.size)] = self.size
        if self.vertices:
            name = f"robo_rl_hull_{len(spec.meshes)}"
            geom.meshname = spec.add_mesh(name=name, uservert=self.vertices, scale=[1, 1, 1]).name
        return geom


Shapes = tuple[Shape, ...]


def box(x: float, y: float, z: float, pos: Sequence[float] = ORIGIN, quat: Sequence[float] = UPRIGHT) -> Shapes:
    """With these whole sides, centred on `pos`."""
    return (Shape("box", (x / 2, y / 2, z / 2), tuple(pos), tuple(quat)),)


def sphere(radius: float, pos: Sequence[float] = ORIGIN) -> Shapes:
    """Centred on `pos`."""
    return (Shape("sphere", (radius,), tuple(pos)),)


def cylinder(radius: float, height: float, pos: Sequence[float] = ORIGIN, quat: Sequence[float] = UPRIGHT) -> Shapes:
    """Along its own z, centred on `pos`."""
    return (Shape("cylinder", (radius, height / 2), tuple(pos), tuple(quat)),)


def capsule(radius: float, height: float, pos: Sequence[float] = ORIGIN, quat: Sequence[float] = UPRIGHT) -> Shapes:
    """A cylinder of this height, with a half sphere on each end."""
    return (Shape("capsule", (radius, height / 2), tuple(pos), tuple(quat)),)


def mesh(path: PathLike, scale: float = 1.0) -> Shapes:
    """An STL, OBJ or DAE file, in its own frame. `scale` is 0.001 for one in millimetres.

    A hollow one, such as a bowl, stays hollow: it is cut into convex parts, once, and those are cached.
    """
    if not 0 < scale < np.inf:
        raise InputError(f"the scale of mesh {path} is {scale}. Give one above zero")
    triangles = read_triangles(Path(path))
    if (size := np.ptp(triangles.reshape(-1, 3), axis=0).max() * scale) > LARGEST_MESH:
        raise InputError(
            f"mesh {path} is {size:g} m across, over {LARGEST_MESH:g}. If it is in millimetres, give scale=0.001"
        )
    identity = f"convex parts {hashlib.sha256(triangles.tobytes()).hexdigest()}"
    parts = json.loads(cached(identity, lambda: json.dumps(_convex_parts(triangles)).encode()))
    return tuple(Shape("mesh", vertices=tuple((np.array(part) * scale).round(6).tolist())) for part in parts)


def _convex_parts(triangles: Array) -> list[list[float]]:
    import coacd  # late, as both are slow to import
    import trimesh

    whole = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles))
    coacd.set_log_level("error")
    parts = coacd.run_coacd(
        coacd.Mesh(whole.vertices, whole.faces),
        threshold=CONCAVITY,
        max_convex_hull=MOST_PARTS,
        decimate=True,
        max_ch_vertex=MOST_VERTICES,
        mcts_iterations=60,
    )
    return [vertices.ravel().tolist() for vertices, _ in parts]

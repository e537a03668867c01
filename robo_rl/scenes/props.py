"""Objects from the props of an MJCF scene."""

import re
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np

from robo_rl.errors import InputError, about, first_line
from robo_rl.files import PathLike, read_text
from robo_rl.quaternions import inverse, product, rotated
from robo_rl.robots.description import rotation_quat
from robo_rl.robots.formats.mjcf_reader import build_spec
from robo_rl.robots.formats.ros_packages import Locator
from robo_rl.robots.formats.xml_tree import MAX_MEGABYTES, parse_xml
from robo_rl.robots.scenery import keep_props_only
from robo_rl.scenes.objects import Object
from robo_rl.scenes.shapes import SIZES, Shape


def read_props(path: PathLike) -> list[Object]:
    """All that collides in an MJCF file, but for its robot and its floor, under the file's own names.

    A body with a free joint is a loose object. A body without joints, or a geom of the world, is a fixture.
    As in MuJoCo, a mesh collides as its convex hull.
    """
    text = read_text(Path(path), "scene file", MAX_MEGABYTES)
    with about(f"scene file {path}"):
        if (root := parse_xml(text)).tag not in ("mujoco", "mujocoinclude"):
            raise InputError("it is not MJCF. Give a file whose root element is <mujoco>")
        try:
            model = build_spec(root, text, Locator(Path(path), ()), keep_props_only, []).compile()
        except ValueError as error:
            raise InputError(f"it does not load. Correct what MuJoCo reports: {first_line(error)}") from None
        mujoco.mj_kinematics(model, data := mujoco.MjData(model))
        mujoco.mj_comPos(model, data)
        mujoco.mj_crb(model, data)
        solid = np.flatnonzero(model.geom_contype | model.geom_conaffinity)
        roots = model.body_rootid[model.geom_bodyid[solid]]
        props = [_prop(model, data, 0, [geom]) for geom in solid[roots == 0]]
        return props + [_prop(model, data, body, [*solid[roots == body]]) for body in np.unique(roots[roots > 0])]


def _prop(model: mujoco.MjModel, data: mujoco.MjData, body: int, geoms: list[int]) -> Object:
    """Of a body of the world and all that hangs on it; or for body 0, of one geom."""
    first = geoms[0]
    if body:
        name = model.body(body).name or f"body_{body}"
        pos, quat = data.xpos[body], data.xquat[body]
    else:
        name = model.geom(first).name or f"geom_{first}"
        pos, quat = data.geom_xpos[first], rotation_quat(data.geom_xmat[first])
    joints = model.jnt_type[model.body_rootid[model.jnt_bodyid] == body].tolist()
    if joints not in ([], [mujoco.mjtJoint.mjJNT_FREE]):
        raise InputError(f"'{name}' has joints, and an object is one rigid body. Remove them, or keep one <freejoint/>")
    material = model.geom_matid[first]
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    prop = Object(
        name if name[0].isalpha() else f"prop_{name}",
        tuple(_shape(model, data, geom, pos, quat) for geom in geoms),
        tuple(pos),
        tuple(quat),
        mass=float(model.body_subtreemass[body]) if joints else None,
        friction=float(model.geom_friction[first, 0]),
        rolling_friction=float(model.geom_friction[first, 2]) * (model.geom_condim[first] == 6),
        colour=tuple((model.geom_rgba[first] if material < 0 else model.mat_rgba[material])[:3]),
        fixed=not joints,
    )
    return _with_inertia(prop, data, body) if joints else prop


def _with_inertia(prop: Object, data: mujoco.MjData, body: int) -> Object:
    """That of the file, where its mass is not spread evenly."""
    axes = data.xmat[body].reshape(3, 3)
    centre = (data.subtree_com[body] - data.xpos[body]) @ axes
    xx, yy, zz, xy, xz, yz = data.crb[body, :6]  # about that centre, along the world's axes
    inertia = axes.T @ np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) @ axes
    even = prop.inertial
    same_moments = np.allclose(np.linalg.eigvalsh(inertia), np.sort(even["inertia"]), rtol=0.01, atol=0)
    if same_moments and np.allclose(centre, even["ipos"], atol=1e-5):
        return prop
    return replace(prop, inertia=(*centre, *inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]] / even["mass"]))


def _shape(model: mujoco.MjModel, data: mujoco.MjData, geom: int, origin: np.ndarray, turn: np.ndarray) -> Shape:
    kind = mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower()
    pos = rotated(inverse(turn), data.geom_xpos[geom] - origin).round(9) + 0.0
    quat = product(inverse(turn), rotation_quat(data.geom_xmat[geom])).round(9) + 0.0
    vertices = np.zeros(0)
    if kind == "mesh":
        mesh = model.mesh(model.geom_dataid[geom])
        vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]].astype(float).round(6).ravel()
    return Shape(kind, tuple(model.geom_size[geom, : SIZES.get(kind, 0)]), tuple(pos), tuple(quat), tuple(vertices))

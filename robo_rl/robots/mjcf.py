"""From a robot file's text to a MuJoCo spec that holds the robot alone, and back to self-contained text."""

import re
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np

from robo_rl.errors import InputError
from robo_rl.files import read_text

MAX_MEGABYTES, MAX_NESTING, MAX_INCLUDES = 20, 200, 100
VELOCITY_LIMIT = "velocity_limit:"  # a custom numeric, followed by the joint's name: MJCF has no field for it
PRIMITIVES = {
    mujoco.mjtGeom.mjGEOM_SPHERE: "sphere",
    mujoco.mjtGeom.mjGEOM_CAPSULE: "capsule",
    mujoco.mjtGeom.mjGEOM_BOX: "box",
    mujoco.mjtGeom.mjGEOM_CYLINDER: "cylinder",
}


def parse(text: str, path: Path | None) -> tuple[mujoco.MjSpec, bool]:
    """The spec, and whether the text was URDF. With no `path`, the text may not refer to other files."""
    text = _without_declaration(text)
    root = _checked_xml(text)
    if path is None and any(key.startswith("file") for element in root.iter() for key in element.attrib):
        raise InputError("it refers to other files, but must be self-contained. Pass the robot with --robot")
    spec = mujoco.MjSpec.from_string(text, include=_included(root, path.parent, {}) if path else None)
    if path is not None:
        spec.modelfiledir = f"{path.resolve().parent}/"
    spec.compiler.fusestatic = False
    for joint in root.findall("joint"):
        limit = joint.find("limit")
        if limit is not None and (speed := float(limit.get("velocity", 0))) > 0:
            spec.add_numeric(name=VELOCITY_LIMIT + joint.get("name", ""), data=[speed], size=1)
    return spec, root.tag == "robot"


def _included(root: ElementTree.Element, folder: Path, found: dict[str, bytes]) -> dict[str, bytes]:
    """The files that `root` includes, directly or not, read with the same care as the first."""
    for name in [element.get("file", "") for element in root.iter("include")]:
        if name not in found:  # MuJoCo itself refuses a loop
            if len(found) == MAX_INCLUDES:
                raise InputError(f"it includes over {MAX_INCLUDES} files. Merge some of them")
            text = _without_declaration(read_text(folder / name, "included file", MAX_MEGABYTES))
            found[name] = text.encode()
            _included(_checked_xml(text), folder, found)
    return found


def _without_declaration(text: str) -> str:
    """It may name an encoding, and the text is decoded already."""
    return re.sub(r"^\s*<\?xml[^>]*\?>", lambda found: "\n" * found[0].count("\n"), text)


def _checked_xml(text: str) -> ElementTree.Element:
    if "<!ENTITY" in text:
        raise InputError("it defines XML entities, which are not read. Write their values out")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"it is not well-formed XML ({error}). Give an MJCF or URDF file") from None
    if root.tag not in ("mujoco", "mujocoinclude", "robot"):
        raise InputError(f"its root element is <{root.tag}>. Give an MJCF (<mujoco>) or URDF (<robot>) file")
    level = [root]
    for _ in range(MAX_NESTING):
        level = [child for element in level for child in element]
    if level:
        raise InputError(f"its elements nest deeper than the limit of {MAX_NESTING}. Check that it is the right file")
    return root


def keep_robot_only(spec: mujoco.MjSpec, warnings: list[str]) -> None:
    """Drops floors, props and sensors: engines bring their own. Names every link and joint."""
    trees = list(spec.worldbody.bodies)
    if not trees:
        raise InputError("it has no bodies. Give the file that describes the robot itself")
    robot = max(trees, key=lambda tree: len(tree.find_all(mujoco.mjtObj.mjOBJ_JOINT)))
    for element in [*spec.sensors, *spec.worldbody.geoms, *spec.worldbody.lights]:
        spec.delete(element)
    kept = {geom.name for geom in spec.geoms}
    for pair in list(spec.pairs):
        if not {pair.geomname1, pair.geomname2} <= kept:
            warnings.append(
                f"the contact pair of '{pair.geomname1}' and '{pair.geomname2}' is scenery and was left out"
            )
            spec.delete(pair)
    for tree in trees:
        if tree is not robot:
            warnings.append(f"body '{tree.name}' is not attached to the robot and was left out")
            spec.delete(tree)
    for kind, elements in (("link", spec.bodies), ("joint", spec.joints)):
        for index, element in enumerate(elements):
            element.name = element.name or f"{kind}_{index}"


def bounding_box(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, np.ndarray]:
    """Centre (in the link's frame) and half sides (in the geom's axes) of a box around a geom."""
    offset = np.zeros(3)
    mujoco.mju_rotVecQuat(offset, model.geom_aabb[geom, :3], model.geom_quat[geom])
    return model.geom_pos[geom] + offset, model.geom_aabb[geom, 3:].copy()


def self_contained(original: mujoco.MjSpec) -> str:
    """MJCF that needs no other file: collision meshes become boxes, and visual meshes and textures go."""
    spec = original.copy()
    model = spec.compile()
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    for body in spec.bodies[1:]:
        compiled = model.body(body.name)
        body.explicitinertial, body.fullinertia = True, [np.nan, 0, 0, 0, 0, 0]
        body.mass, body.ipos, body.iquat, body.inertia = (
            compiled.mass[0],
            compiled.ipos,
            compiled.iquat,
            compiled.inertia,
        )
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    for geom, index in [(geom, geom.id) for geom in spec.geoms if geom.meshname]:
        if geom.contype or geom.conaffinity:
            primitive = mujoco.mjtGeom(model.geom_type[index]) in PRIMITIVES
            pos, size = (model.geom_pos[index], model.geom_size[index]) if primitive else bounding_box(model, index)
            contact = ("contype", "conaffinity", "condim", "friction", "priority", "solref", "solimp", "group", "name")
            settings = {name: np.copy(getattr(geom, name)).tolist() for name in contact}
            body, kind = geom.parent, geom.type if primitive else mujoco.mjtGeom.mjGEOM_BOX
            spec.delete(geom)
            body.add_geom(type=kind, pos=pos, size=size, quat=model.geom_quat[index], **settings)
        else:
            spec.delete(geom)
    spec.compile()
    root = ElementTree.fromstring(spec.to_xml())
    for parent in root.iter():
        for child in list(parent):
            if child.tag in ("mesh", "texture", "layer", "hfield", "skin"):
                parent.remove(child)
        for key in ("texture", "mesh", "meshdir", "texturedir", "assetdir"):
            parent.attrib.pop(key, None)
    return ElementTree.tostring(root, encoding="unicode")

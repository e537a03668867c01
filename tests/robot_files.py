"""Writes small URDF and mesh files for tests."""

import numpy as np
import trimesh

from robo_rl.robots.load import load_robot
from robo_rl.robots.read import ReadOptions

CUBE = '<box size="0.1 0.1 0.1"/>'
LIMIT = '<limit lower="-1" upper="1" effort="10" velocity="5"/>'


def inertial(mass=1, moments=(0.01, 0.01, 0.01), origin=""):
    terms = " ".join(f'{key}="{value}"' for key, value in zip(("ixx", "iyy", "izz"), moments, strict=True))
    return f'<inertial>{origin}<mass value="{mass}"/><inertia {terms} ixy="0" ixz="0" iyz="0"/></inertial>'


def shape(geometry=CUBE, tag="collision", xyz="0 0 0", rpy="0 0 0"):
    return f'<{tag}><origin xyz="{xyz}" rpy="{rpy}"/><geometry>{geometry}</geometry></{tag}>'


def mesh(filename, attributes="", **placement):
    return shape(f'<mesh filename="{filename}" {attributes}/>', **placement)


def link(name, *parts):
    return f'<link name="{name}">{"".join(parts or [inertial()])}</link>'


def joint(name, parent, child, kind="revolute", extra=LIMIT, xyz="0 0 0", axis="0 1 0"):
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    return f'<joint name="{name}" type="{kind}">{ends}<origin xyz="{xyz}"/><axis xyz="{axis}"/>{extra}</joint>'


def urdf(*parts):
    return f'<robot name="sample">{"".join(parts)}</robot>'


def arm(*parts, **settings):
    """`finger`, made of `parts`, on the joint `knuckle` of `base`."""
    return urdf(link("base"), link("finger", *parts), joint("knuckle", "base", "finger", **settings))


def biped(*parts):
    legs = []
    for side, y in (("left", 0.1), ("right", -0.1)):
        legs += [link(f"{side}_thigh"), link(f"{side}_shin", inertial(), shape(xyz="0 0 -0.2"))]
        legs += [joint(f"{side}_hip", "base", f"{side}_thigh", xyz=f"0 {y} 0")]
        legs += [joint(f"{side}_knee", f"{side}_thigh", f"{side}_shin", xyz="0 0 -0.2")]
    return urdf(link("base"), *legs, *parts)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def load(folder, text, name="robot.urdf", **options):
    return load_robot(write(folder / name, text), ReadOptions(**options))


def box_mesh(sides=(0.1, 0.2, 0.3), centre=(0, 0, 0), kind="stl"):
    return trimesh.creation.box(sides).apply_translation(centre).export(file_type=kind)


def collada(sides, metres=1, up="Z_UP", nodes='<node><instance_geometry url="#box"/></node>', library=""):
    box = trimesh.creation.box(sides)
    points, corners = (" ".join(map(str, np.ravel(values))) for values in (box.vertices, box.faces))
    axes = "".join(f'<param name="{axis}" type="float"/>' for axis in "XYZ")
    return f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
      <asset><unit name="unit" meter="{metres}"/><up_axis>{up}</up_axis></asset>
      <library_geometries><geometry id="box"><mesh>
        <source id="xyz"><float_array id="values" count="24">{points}</float_array>
          <technique_common><accessor source="#values" count="8" stride="3">{axes}</accessor></technique_common>
        </source>
        <vertices id="corners"><input semantic="POSITION" source="#xyz"/></vertices>
        <triangles count="12"><input semantic="VERTEX" source="#corners" offset="0"/><p>{corners}</p></triangles>
      </mesh></geometry></library_geometries>
      <library_nodes>{library}</library_nodes>
      <library_visual_scenes><visual_scene id="scene">{nodes}</visual_scene></library_visual_scenes>
      <scene><instance_visual_scene url="#scene"/></scene></COLLADA>"""


def named(items, name):
    (item,) = (item for item in items if item.name == name)
    return item


def warned(robot, *words):
    return any(all(word in warning for word in words) for warning in robot.warnings)


def dog(axes=((1, 0, 0), (0, 1, 0), (0, 0, 1)), legs=((1, 1), (1, -1), (-1, 1), (-1, -1))):
    """A quadruped of 6 kg with straight legs. `axes` are forward, left and up in its links' frames."""

    def at(*vector):
        return " ".join(f"{value:g}" for value in np.dot(vector, axes))

    def solid(name, mass, centre, *shapes):
        return link(name, inertial(mass, [0.005 * mass] * 3, f'<origin xyz="{centre}"/>'), *shapes)

    trunk = shape(f'<box size="{at(0.4, 0.12, 0.08).replace("-", "")}"/>')
    parts = [link("trunk", inertial(3, np.abs(np.dot([0.01, 0.04, 0.045], axes))), trunk)]
    for ahead, left in legs:
        leg, limit = f"{'front' if ahead > 0 else 'rear'}_{'left' if left > 0 else 'right'}", LIMIT.replace('1"', '2"')
        parts += [
            solid(f"{leg}_hip", 0.3, at(0, 0, 0)),
            solid(f"{leg}_thigh", 0.35, at(0, 0, -0.05)),
            solid(f"{leg}_shin", 0.1, at(0, 0, -0.07), shape('<sphere radius="0.02"/>', xyz=at(0, 0, -0.15))),
            joint(f"{leg}_roll", "trunk", f"{leg}_hip", xyz=at(0.16 * ahead, 0.06 * left, 0), axis=at(1, 0, 0)),
            joint(f"{leg}_pitch", f"{leg}_hip", f"{leg}_thigh", "revolute", limit, at(0, 0.04 * left, 0), at(0, 1, 0)),
            joint(f"{leg}_knee", f"{leg}_thigh", f"{leg}_shin", "revolute", limit, at(0, 0, -0.15), at(0, 1, 0)),
        ]
    return urdf(*parts)

"""Mesh files, and the primitives that stand in for them."""

import mujoco
import numpy as np
import pytest
import trimesh

from robo_rl.errors import InputError
from robo_rl.robots.description import rotation_matrix
from robo_rl.robots.formats import mesh_files
from robo_rl.robots.formats.mjcf_writer import self_contained
from robo_rl.robots.formats.shape_fitting import DIRECTIONS, Primitive, best_primitive, hull_points
from robo_rl.robots.load import robot_from_text
from robo_rl.robots.validation.overlaps import excluded_pairs
from robot_files import arm, box_mesh, collada, inertial, joint, link, load, mesh, shape, urdf, warned, write

SIDES = np.array([0.1, 0.2, 0.3])
BALL = trimesh.creation.icosphere(3).vertices
QUADS = "".join(f"v {x} {y} {z}\n" for x in (-0.05, 0.05) for y in (-0.1, 0.1) for z in (-0.15, 0.15))
QUADS += "mtllib gone.mtl\no first\nusemtl red\nf 1 2 4 3\no second\nusemtl blue\nf 5 6 8\nf -1 -2 -4\n"


def reach(shape, directions=DIRECTIONS):
    return Primitive(shape.kind, shape.size, shape.pos, shape.rotation).reach(directions)


def bounds(shape):
    return np.array([-reach(shape, -np.eye(3)), reach(shape, np.eye(3))])


def with_mesh(folder, name, content, attributes=""):
    write(folder / name, content)
    return load(folder, arm(inertial(), mesh(name, attributes)))


def fit(points):
    return best_primitive(hull_points(points), [np.eye(3)])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("binary.stl", box_mesh()),
        ("says_solid.STL", b"solid" + box_mesh()[5:]),
        ("text.stl", box_mesh(kind="stl_ascii").replace("solid", "solid pièce", 1).encode("cp1252")),
        ("plain.obj", box_mesh(kind="obj")),
        ("quads.obj", QUADS),
        ("inches.dae", collada(SIDES / 0.0254, metres=0.0254)),
        ("y_up.DAE", collada(SIDES, up="Y_UP")),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_each_format_gives_the_same_box(tmp_path, name, content):
    robot = with_mesh(tmp_path, name, content)
    assert bounds(robot.shapes[0]) == pytest.approx(np.array([-SIDES, SIDES]) / 2, abs=1e-6)
    assert warned(robot, "a box for finger")


def test_collada_nodes_place_their_geometry(tmp_path):
    inner = '<node id="part"><rotate>0 0 1 90</rotate><instance_geometry url="#box"/></node>'
    outer = '<node><translate>100 0 0</translate><instance_node url="#part"/></node>'
    robot = with_mesh(tmp_path, "part.dae", collada(SIDES * 100, 0.01, nodes=outer, library=inner))
    assert bounds(robot.shapes[0]) == pytest.approx(np.array([[0.9, -0.05, -0.15], [1.1, 0.05, 0.15]]), abs=1e-6)


def test_negative_scale_mirrors(tmp_path):
    robot = with_mesh(tmp_path, "part.stl", box_mesh(centre=(0, 0.5, 0)), 'scale="2 -1 1"')
    assert bounds(robot.shapes[0]) == pytest.approx(np.array([[-0.1, -0.6, -0.15], [0.1, -0.4, 0.15]]), abs=1e-6)


@pytest.mark.parametrize("scale", ["", 'scale="0.001 0.001 0.001"'])
def test_millimetres_are_noticed(tmp_path, scale):
    robot = with_mesh(tmp_path, "part.stl", box_mesh(SIDES * 1000), scale)
    assert bounds(robot.shapes[0])[1] == pytest.approx(SIDES / 2, abs=1e-6)
    assert warned(robot, "finger", "millimetres") == (not scale)


def test_mjcf_mesh_is_placed_as_mujoco_places_it(tmp_path):
    write(tmp_path / "part.stl", box_mesh(centre=(0.3, 0.2, 0.1)))
    asset = '<asset><mesh file="part.stl" scale="1 -2 3" refpos="0.1 0 0" refquat="1 1 0 0"/></asset>'
    body = '<inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/><geom type="mesh" mesh="part"/>'
    robot = load(tmp_path, f"<mujoco>{asset}<worldbody><body>{body}</body></worldbody></mujoco>", "robot.xml")
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml"))
    points = model.mesh_vert @ rotation_matrix(model.geom_quat[0]).T + model.geom_pos[0]
    assert bounds(robot.shapes[0]) == pytest.approx(np.array([points.min(0), points.max(0)]), abs=1e-5)


@pytest.mark.parametrize("sides", [(0.1, 0.2, 0), (0, 0.2, 0), (0, 0, 0)])
def test_flat_meshes_get_a_little_thickness(tmp_path, sides):
    flat = trimesh.creation.box()
    content = trimesh.Trimesh(flat.vertices * sides, flat.faces, process=False).export(file_type="stl")
    assert bounds(with_mesh(tmp_path, "flat.stl", content).shapes[0])[1] == pytest.approx(np.divide(sides, 2), abs=1e-3)


def multiplying_nodes():
    twice = '<node id="n{0}"><instance_node url="#n{1}"/><instance_node url="#n{1}"/></node>'
    library = '<node id="n0"/>' + "".join(twice.format(level + 1, level) for level in range(40))
    return collada(SIDES, nodes='<node><instance_node url="#n40"/></node>', library=library)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.stl", box_mesh()[:200], "Export it again"),
        ("nan.obj", "v 0 0 nan\nv 0 1 0\nv 1 0 0\nf 1 2 3\n", "NaN"),
        ("index.obj", "v 0 0 0\nf 1 2 9\n", "Export it again"),
        ("many.obj", "v 0 0 0" + "\nf 1 1 1" * (mesh_files.MAX_TRIANGLES + 1), "2,000,000 triangles"),
        ("pointer.stl", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("part.step", "ISO-10303-21;", "STL, OBJ or DAE"),
        ("cut.dae", collada(SIDES)[:400], "Export it again"),
        ("entity.dae", '<!DOCTYPE c [<!ENTITY a "b">]>' + collada(SIDES), "entities"),
        ("bomb.dae", multiplying_nodes(), "nodes"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_bad_meshes_are_refused_by_link(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=f"link 'finger'.*{name}.*{cause}"):
        with_mesh(tmp_path, name, content)


def test_huge_mesh_is_refused_unread_and_a_visual_one_is_never_opened(tmp_path):
    with (tmp_path / "huge.stl").open("wb") as file:
        file.truncate((mesh_files.MAX_MESH_MEGABYTES + 1) << 20)
    with pytest.raises(InputError, match="over the limit"):
        load(tmp_path, arm(inertial(), mesh("huge.stl")))
    write(tmp_path / "small.stl", box_mesh())
    assert len(load(tmp_path, arm(inertial(), mesh("small.stl"), mesh("huge.stl", tag="visual"))).shapes) == 1


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["sphere", "capsule", "cylinder", "box"])
def test_a_primitives_mesh_gives_that_primitive_back(kind, seed):
    rng = np.random.default_rng(seed)
    radius, length = rng.uniform(0.02, 0.05), rng.uniform(0.05, 0.3)
    points = {
        "sphere": BALL * radius,
        "capsule": trimesh.creation.capsule(length, radius).vertices,
        "cylinder": trimesh.creation.cylinder(radius, length).vertices,
        "box": trimesh.creation.box(rng.uniform(0.03, 0.3, 3)).vertices,
    }[kind]
    points = points @ trimesh.transformations.random_rotation_matrix(rng.random(3))[:3, :3] + rng.normal(size=3)
    found = fit(points)
    assert found.kind == kind
    assert reach(found) == pytest.approx((DIRECTIONS @ points.T).max(1), abs=0.002)


@pytest.mark.parametrize("seed", range(20))
def test_mirror_meshes_give_mirror_fits(seed):
    rng, mirror = np.random.default_rng(seed), np.array([1, -1, 1])
    points = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 3)) * 0.03
    left, right = fit(points), fit(rng.permutation(points * mirror))
    assert left.kind == right.kind
    assert reach(left) == pytest.approx(reach(right, DIRECTIONS * mirror), abs=1e-6)


def test_tapered_shin_ends_where_its_mesh_does():
    found = fit(np.vstack([BALL * 0.025, BALL * 0.012 + [0.02, 0, -0.25]]))
    tip = found.pos - found.rotation[:, 2] * np.sign(found.rotation[2, 2]) * found.size[1]
    assert found.kind == "capsule"
    assert tip - [0, 0, found.size[0]] == pytest.approx([0.02, 0, -0.262], abs=0.002)


def test_sole_stays_flat_under_an_ankle():
    found = fit(np.vstack([trimesh.creation.box([0.22, 0.1, 0.01]).vertices, BALL * 0.04 + [-0.05, 0, 0.06]]))
    assert (found.kind, np.abs(found.rotation).max(0).tolist()) == ("box", [1, 1, 1])
    assert bounds(found)[0] == pytest.approx([-0.11, -0.05, -0.005])


def test_engine_and_policy_file_get_the_same_fit_and_mujoco_a_small_hull(tmp_path):
    write(tmp_path / "shin.stl", trimesh.creation.capsule(0.2, 0.02, count=(64, 64)).export(file_type="stl"))
    robot = load(tmp_path, arm(inertial(), mesh("shin.stl", xyz="0.1 0 0", rpy="0.3 0.2 0.1")))
    again = robot_from_text(self_contained(robot.spec), "test")
    assert (robot.shapes[0].kind, again.shapes[0].kind) == ("capsule", "capsule")
    assert reach(again.shapes[0]) == pytest.approx(reach(robot.shapes[0]), abs=1e-5)
    assert 100 < robot.spec.compile().mesh_vertnum[0] <= len(DIRECTIONS)


@pytest.mark.parametrize(("apart", "of_meshes", "collide"), [(0, True, False), (0, False, True), (0.05, True, True)])
def test_hulls_around_a_double_hinge_do_not_collide(tmp_path, apart, of_meshes, collide):
    write(tmp_path / "part.stl", box_mesh(np.array([0.3, 0.3, 0.1])))

    def part(height):
        place = f"0 0 {height}"
        return mesh("part.stl", xyz=place) if of_meshes else shape('<box size="0.3 0.3 0.1"/>', xyz=place)

    links = link("shin", inertial(), part(0.06)), link("cross"), link("foot", inertial(), part(apart - 0.06))
    hinges = joint("pitch", "shin", "cross"), joint("roll", "cross", "foot", xyz=f"0 0 {-apart}", axis="1 0 0")
    assert not excluded_pairs(load(tmp_path, urdf(*links, *hinges), hinges_collide=True))  # as an earlier run has it
    assert excluded_pairs(load(tmp_path, urdf(*links, *hinges))) == ([] if collide else ["shin and foot"])

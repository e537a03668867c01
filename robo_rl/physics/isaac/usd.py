"""A robot and the ground as USD prims, written from their descriptions. Links, joints and shapes are numbered."""

from typing import Any

import numpy as np
from pxr import Gf, Sdf, UsdGeom, UsdPhysics, Vt

from robo_rl.physics.mujoco.ground import as_box
from robo_rl.quaternions import turning_z_to
from robo_rl.robots.description import Array, Robot, rotation_matrix, rotation_quat
from robo_rl.scenes.terrain import Terrain

LIGHTEST = 1e-6  # kg, for a link that has no mass
NO_BOUNCE = [0.02, 1.0]  # a limit's time constant and damping ratio. Newton's own is a spring with hardly any damping


def _quat(values: Any) -> Any:
    return Gf.Quatf(*map(float, values))


def _vector(values: Any) -> Any:
    return Gf.Vec3f(*map(float, values))


def _posed(shape: Any, pos: Any, quat: Any) -> Any:
    shape.AddTranslateOp().Set(Gf.Vec3d(*map(float, pos)))
    shape.AddOrientOp().Set(_quat(quat))
    return shape.GetPrim()


def _box(stage: Any, path: str, size: Any, pos: Any, quat: Any) -> Any:
    prim = _posed(cube := UsdGeom.Cube.Define(stage, path), pos, quat)
    cube.AddScaleOp().Set(_vector(size))  # of a cube with half sides of 1
    return prim


def write_ground(stage: Any, path: str, terrain: Terrain | None) -> Any:
    root = UsdGeom.Xform.Define(stage, path).GetPrim()
    prims = []
    lowest = 0.0 if terrain is None else float(terrain.heights.min())
    if terrain is not None and terrain.blocks:
        prims = [_box(stage, f"{path}/block{i}", **as_box(block)) for i, block in enumerate(terrain.blocks)]
    elif terrain is not None and np.ptp(terrain.heights) > 0:
        prims = [_height_field(stage, f"{path}/field", terrain)]
        lowest -= 0.01  # or the two would share contacts
    plane = UsdGeom.Plane.Define(stage, f"{path}/plane")
    plane.CreateAxisAttr("Z")
    for prim in [*prims, _posed(plane, [0, 0, lowest], [1, 0, 0, 0])]:
        UsdPhysics.CollisionAPI.Apply(prim)
    return root


def _height_field(stage: Any, path: str, terrain: Terrain) -> Any:
    """A mesh, with the mark by which Isaac Lab turns it back into a grid."""
    rows, columns = terrain.heights.shape
    x, y = np.indices((rows, columns)) * terrain.cell + np.reshape(terrain.origin, (2, 1, 1))
    corners = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    faces = (corners + np.array([0, columns, columns + 1, 0, columns + 1, 1])).ravel()
    mesh = UsdGeom.Mesh.Define(stage, path)
    mesh.CreatePointsAttr(Vt.Vec3fArray.FromNumpy(np.stack([x, y, terrain.heights], 2).reshape(-1, 3)))
    mesh.CreateFaceVertexIndicesAttr(Vt.IntArray.FromNumpy(faces.astype(np.int32)))
    mesh.CreateFaceVertexCountsAttr(Vt.IntArray.FromNumpy(np.full(len(faces) // 3, 3, np.int32)))
    mesh.GetPrim().CreateAttribute("newton:heightfield:resolution", Sdf.ValueTypeNames.Float).Set(terrain.cell)
    return mesh.GetPrim()


def write_robot(stage: Any, path: str, robot: Robot, rolls: bool) -> Any:
    """With `rolls`, the feet's contacts have the dimensions that rolling friction needs."""
    root = UsdGeom.Xform.Define(stage, path).GetPrim()
    UsdPhysics.ArticulationRootAPI.Apply(root)
    root.CreateAttribute("newton:selfCollisionEnabled", Sdf.ValueTypeNames.Bool).Set(False)
    if not robot.floating:  # a joint straight to the world would belong to no articulation
        stand = UsdGeom.Xform.Define(stage, f"{path}/stand").GetPrim()
        UsdPhysics.RigidBodyAPI.Apply(stand)
        UsdPhysics.MassAPI.Apply(stand).CreateMassAttr(1.0)
        UsdPhysics.MassAPI(stand).CreateDiagonalInertiaAttr(_vector([1, 1, 1]))
        UsdPhysics.FixedJoint.Define(stage, f"{path}/bolt").CreateBody1Rel().SetTargets([stand.GetPath()])
    poses: list[tuple[Array, Array]] = []
    for index, link in enumerate(robot.links):
        origin, axes = poses[link.parent] if index else (np.zeros(3), np.eye(3))
        poses.append((origin + axes @ link.pos, axes @ link.rotation))
        prim = _posed(UsdGeom.Xform.Define(stage, f"{path}/link{index}"), poses[-1][0], rotation_quat(poses[-1][1]))
        UsdPhysics.RigidBodyAPI.Apply(prim)
        mass = UsdPhysics.MassAPI.Apply(prim)
        moments, turn = np.linalg.eigh(link.inertia)
        mass.CreateMassAttr(max(link.mass, LIGHTEST))
        mass.CreateCenterOfMassAttr(_vector(link.com))
        mass.CreateDiagonalInertiaAttr(_vector(moments.clip(LIGHTEST**2)))
        mass.CreatePrincipalAxesAttr(_quat(rotation_quat(turn * np.linalg.det(turn))))
        if index or not robot.floating:
            _write_joint(stage, path, robot, index)
    rolling = {shape for foot in robot.feet for shape in foot.shapes} or range(len(robot.shapes))
    for index, shape in enumerate(robot.shapes):
        at = f"{path}/link{shape.link}/shape{index}"
        pose = (shape.pos, rotation_quat(shape.rotation))
        if shape.kind == "box":
            prim = _box(stage, at, shape.size, *pose)
        else:
            prim = _posed(solid := getattr(UsdGeom, shape.kind.capitalize()).Define(stage, at), *pose)
            solid.CreateRadiusAttr(float(shape.size[0]))
            if shape.kind != "sphere":
                solid.CreateHeightAttr(2 * float(shape.size[1]))
        UsdPhysics.CollisionAPI.Apply(prim)
        # The priority leaves friction and softness to the robot's side of a contact.
        for name, value in (("mjc:priority", 1), ("mjc:condim", 6 if rolls and index in rolling else 3)):
            prim.CreateAttribute(name, Sdf.ValueTypeNames.Int).Set(value)
    return root


def _write_joint(stage: Any, path: str, robot: Robot, index: int) -> None:
    """A joint's position in USD is the robot's less its reference."""
    link = robot.links[index]
    number, joint = next(((n, joint) for n, joint in enumerate(robot.joints) if joint.link == index), (0, None))
    if joint is None:
        tie = UsdPhysics.FixedJoint.Define(stage, f"{path}/weld{index}")
        anchor = np.zeros(3)
        axes = np.eye(3)
    else:
        kind = UsdPhysics.PrismaticJoint if joint.slides else UsdPhysics.RevoluteJoint
        tie = kind.Define(stage, f"{path}/joint{number}")
        anchor = joint.anchor
        axes = rotation_matrix(turning_z_to(joint.axis))
        tie.CreateAxisAttr("Z")
        tie.GetPrim().CreateAttribute("newton:armature", Sdf.ValueTypeNames.Float).Set(joint.armature)
        if np.isfinite(joint.limits).any():
            limits = np.clip(joint.stops, -1e6, 1e6) - joint.reference
            low, high = map(float, limits if joint.slides else np.degrees(limits))
            tie.CreateLowerLimitAttr(low)
            tie.CreateUpperLimitAttr(high)
            tie.GetPrim().CreateAttribute("mjc:solreflimit", Sdf.ValueTypeNames.DoubleArray).Set(NO_BOUNCE)
    tie.CreateBody0Rel().SetTargets([f"{path}/link{link.parent}" if index else f"{path}/stand"])
    tie.CreateBody1Rel().SetTargets([f"{path}/link{index}"])
    tie.CreateLocalPos0Attr(_vector(link.pos + link.rotation @ anchor))
    tie.CreateLocalRot0Attr(_quat(rotation_quat(link.rotation @ axes)))
    tie.CreateLocalPos1Attr(_vector(anchor))
    tie.CreateLocalRot1Attr(_quat(rotation_quat(axes)))

"""A robot and the ground as PyBullet's bodies. Its quaternions are x, y, z, w."""

from typing import Any, NamedTuple

import numpy as np
import pybullet as pb

from robo_rl.errors import InputError
from robo_rl.physics.mujoco.ground import as_box
from robo_rl.robots.description import Array, Robot, Shape, rotation_quat
from robo_rl.scenes.terrain import Terrain

WXYZ, XYZW = [3, 0, 1, 2], [1, 2, 3, 0]
LEVEL = [0.0, 0.0, 0.0, 1.0]
GROUND, ROBOTS = 1, 2  # collision groups
KINDS = {"sphere": pb.GEOM_SPHERE, "capsule": pb.GEOM_CAPSULE, "box": pb.GEOM_BOX, "cylinder": pb.GEOM_CYLINDER}
MOST_SHAPES, MOST_PARTS = 16, 127  # PyBullet's limits: on one part, and of one body
GEARING = 30.0  # PyBullet has no armature, so each joint turns a rotor through a gear, as a real one does
FAST = 1e6


class Part(NamedTuple):
    """One of PyBullet's links. A joint's frame is its link's, moved to the anchor."""

    parent: int  # 0 for the base, or one more than its index among the parts
    pos: Array
    rotation: Array
    kind: int
    axis: Array
    shape: int


def add_ground(world: Any, terrain: Terrain | None) -> None:
    lowest = 0.0 if terrain is None else float(terrain.heights.min())
    pieces: list[tuple[int, Any, Any]] = []
    if terrain is not None and terrain.blocks:
        for box in map(as_box, terrain.blocks):
            shape = world.createCollisionShape(pb.GEOM_BOX, halfExtents=box["size"])
            pieces.append((shape, box["pos"], np.array(box["quat"])[XYZW]))
    elif terrain is not None and (span := float(np.ptp(terrain.heights))) > 0:
        rows, columns = terrain.heights.shape
        cell = terrain.cell
        grid = {"numHeightfieldRows": rows, "numHeightfieldColumns": columns, "meshScale": [cell, cell, 1]}
        shape = world.createCollisionShape(
            pb.GEOM_HEIGHTFIELD,
            heightfieldData=terrain.heights.T.ravel().tolist(),
            flags=pb.GEOM_CONCAVE_INTERNAL_EDGE,
            **grid,
        )
        middle = np.add(terrain.origin, (np.array([rows, columns]) - 1) * cell / 2)
        pieces.append((shape, [*middle, lowest + span / 2], LEVEL))
        lowest -= 0.01  # or the two would share contacts
    for shape, pos, quat in [(world.createCollisionShape(pb.GEOM_PLANE), [0, 0, lowest], LEVEL), *pieces]:
        body = world.createMultiBody(0, shape, basePosition=pos, baseOrientation=quat)
        world.changeDynamics(body, -1, lateralFriction=1.0)  # the two sides' frictions are multiplied
        world.setCollisionFilterGroupMask(body, -1, GROUND, ROBOTS)


class Blueprint:
    """A link comes with a rotor, if its joint has one. Feet are parts too, so that their forces can be told apart."""

    def __init__(self, world: Any, robot: Robot) -> None:
        self.world = world
        self.robot = robot
        self.anchors = np.zeros((len(robot.links), 3))
        joints = {joint.link: joint for joint in robot.joints}
        self.parts: list[Part] = []
        self.links: list[int] = []  # PyBullet's index of each, in which the base is -1
        self.feet = [0] * len(robot.feet)
        self.rotors = {}
        self.base_shape = -1
        origin = np.zeros(3)
        axis = np.array([0.0, 0.0, 1.0])
        for index, link in enumerate(robot.links):
            joint = joints.get(index)
            self.anchors[index] = joint.anchor if joint else origin
            own = self._shape([robot.shapes[i] for i in robot.body_shapes if robot.shapes[i].link == index], index)
            if index == 0 and robot.floating:
                self.base_shape = own
                self.links.append(-1)
            else:
                parent, start = (self.links[link.parent] + 1, self.anchors[link.parent]) if index else (0, origin)
                pos = link.pos + link.rotation @ self.anchors[index] - start
                kind = pb.JOINT_FIXED if not joint else pb.JOINT_PRISMATIC if joint.slides else pb.JOINT_REVOLUTE
                if joint and joint.armature:
                    self.rotors[index] = self._add(Part(parent, pos, link.rotation, kind, joint.axis, -1))
                self.links.append(self._add(Part(parent, pos, link.rotation, kind, joint.axis if joint else axis, own)))
            for number, foot in enumerate(robot.feet):
                if foot.link == index:
                    sole = self._shape([robot.shapes[i] for i in foot.shapes], index)
                    part = Part(self.links[-1] + 1, origin, np.eye(3), pb.JOINT_FIXED, axis, sole)
                    self.feet[number] = self._add(part)
        self.joints = [self.links[joint.link] for joint in robot.joints]
        owners = {index: self.links[robot.shapes[index].link] for index in robot.body_shapes}
        owners |= {index: part for foot, part in zip(robot.feet, self.feet, strict=True) for index in foot.shapes}
        self._tractions = {  # a part has one friction for all of its shapes
            part: float(np.mean([robot.shapes[index].traction for index in owners if owners[index] == part]))
            for part in set(owners.values())
        }
        if len(self.parts) > MOST_PARTS:
            raise InputError(f"PyBullet takes {MOST_PARTS} links, feet and motors in all. Use --engine mujoco")

    def _add(self, part: Part) -> int:
        self.parts.append(part)
        return len(self.parts) - 1

    def _shape(self, shapes: list[Shape], link: int) -> int:
        if len(shapes) > MOST_SHAPES:
            name = self.robot.links[link].name
            raise InputError(
                f"link '{name}' has over the {MOST_SHAPES} shapes that PyBullet takes. Use --engine mujoco"
            )
        if not shapes:
            return -1
        sizes = [np.resize(shape.size, 3) for shape in shapes]
        return self.world.createCollisionShapeArray(
            [KINDS[shape.kind] for shape in shapes],
            radii=[size[0] for size in sizes],
            lengths=[2 * size[1] for size in sizes],
            halfExtents=[size.tolist() for size in sizes],
            collisionFramePositions=[(shape.pos - self.anchors[link]).tolist() for shape in shapes],
            collisionFrameOrientations=[rotation_quat(shape.rotation)[XYZW].tolist() for shape in shapes],
        )

    def build(self, values: dict[str, Array]) -> tuple[int, Array]:
        """A body with one environment's parameters; and its base's centre of mass and principal axes, w first."""
        world = self.world
        count = len(self.parts) + 1
        # The base comes last, where its index of -1 finds it.
        masses = np.zeros(count)
        centres = np.zeros((count, 3))
        moments = np.zeros((count, 3))
        axes = [LEVEL] * count
        for index, (link, part) in enumerate(zip(self.robot.links, self.links, strict=True)):
            scale = values["mass_scale"][index]
            principal, turn = np.linalg.eigh(link.inertia)
            masses[part] = link.mass * scale
            moments[part] = principal * scale * values["inertia_scale"][index]
            centres[part] = link.com + values["com_offset"][index] - self.anchors[index]
            axes[part] = rotation_quat(turn * np.linalg.det(turn))[XYZW].tolist()
        for joint in self.robot.joints:
            if joint.link in self.rotors:
                (masses if joint.slides else moments)[self.rotors[joint.link]] = joint.armature / GEARING**2
                masses[self.rotors[joint.link]] += 1e-9
        body = world.createMultiBody(
            masses[-1],
            self.base_shape,
            baseInertialFramePosition=centres[-1],
            baseInertialFrameOrientation=axes[-1],
            linkMasses=masses[:-1].tolist(),
            linkCollisionShapeIndices=[part.shape for part in self.parts],
            linkVisualShapeIndices=[-1] * len(self.parts),
            linkPositions=[part.pos.tolist() for part in self.parts],
            linkOrientations=[rotation_quat(part.rotation)[XYZW].tolist() for part in self.parts],
            linkInertialFramePositions=centres[:-1].tolist(),
            linkInertialFrameOrientations=axes[:-1],
            linkParentIndices=[part.parent for part in self.parts],
            linkJointTypes=[part.kind for part in self.parts],
            linkJointAxis=[part.axis.tolist() for part in self.parts],
        )
        world.changeDynamics(body, -1, linearDamping=0, angularDamping=0, maxJointVelocity=FAST)
        for part in range(-1, len(self.parts)):
            rolling = values["rolling_friction"] if part in self.feet or not self.robot.feet else 0.0
            friction = values["friction"] * self._tractions.get(part, 1.0)
            surface = {"lateralFriction": friction, "rollingFriction": rolling, "spinningFriction": rolling}
            world.changeDynamics(body, part, localInertiaDiagonal=moments[part].tolist(), **surface)
            world.setCollisionFilterGroupMask(body, part, ROBOTS, GROUND)
        self._fit_joints(body, values["joint_friction"])
        return body, np.concatenate([centres[-1], np.array(axes[-1])[WXYZ]])

    def _fit_joints(self, body: int, wear: Array) -> None:
        world = self.world
        for joint, part, scale in zip(self.robot.joints, self.joints, wear, strict=True):
            # Dry friction is a weak motor that tries to stand still.
            world.setJointMotorControl2(body, part, pb.VELOCITY_CONTROL, force=joint.friction * scale)
            if np.isfinite(joint.limits).any():
                low, high = np.clip(joint.stops, -FAST, FAST) - joint.reference
                world.changeDynamics(body, part, jointLowerLimit=low, jointUpperLimit=high)
            if (rotor := self.rotors.get(joint.link)) is not None:
                world.setJointMotorControl2(body, rotor, pb.VELOCITY_CONTROL, force=0)
                gear = world.createConstraint(body, part, body, rotor, pb.JOINT_GEAR, [0, 0, 1], [0] * 3, [0] * 3)
                world.changeConstraint(gear, gearRatio=-1 / GEARING, maxForce=FAST)

"""An arm at a table, with a loose box on it. The table is the plane z = 0 of the base frame."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from robo_rl.physics.mujoco_scene import FORCE, FOUND, NET_FORCE, contact_sensor, scene
from robo_rl.robots.analysis.arm import Arm
from robo_rl.robots.description import Array, Robot
from robo_rl.robots.numerics import ALL_BITS

OBJECT, TOOL = "robo_rl_object", "robo_rl_tool"
DENSITY = 900.0  # kg/m^3
PHYSICS_DT = 0.005


@dataclass(frozen=True)
class Table:
    arm: Arm
    tool: Array  # the point that is steered, in the frame of the hand's link
    object_size: tuple[float, float, float] | None  # the box's three sides; None for no box

    def finger_links(self) -> tuple[tuple[int, ...], ...]:
        return self.arm.gripper.fingers if self.arm.gripper else ((self.arm.hand,), ())


def table_scene(robot: Robot, table: Table) -> mujoco.MjSpec:
    """Whatever the file says, contacts are stiff and friction cones elliptic: a grasp slips without both.

    The box is the last body. The sensors are the table's force on the arm, the count of the arm's contacts with
    itself, and then the count of the box's contacts with each of the fingers' links.
    """
    spec, kinds = scene(robot), mujoco.mjtObj
    for sensor in list(spec.sensors):
        spec.delete(sensor)
    spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10
    spec.option.solver, spec.option.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 1e-6
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE  # its bounds would not follow reshaped fingers
    names = [link.name for link in robot.links]
    spec.body(names[table.arm.hand]).add_site(name=TOOL, pos=table.tool, rgba=[0] * 4)
    whole = (kinds.mjOBJ_XBODY, names[0])
    contact_sensor(spec, (kinds.mjOBJ_BODY, "world"), whole, FORCE, NET_FORCE)
    contact_sensor(spec, whole, whole, FOUND, 0)
    if table.object_size:
        half = np.array(table.object_size) / 2
        box = spec.worldbody.add_body(name=OBJECT, pos=[-10 * robot.size, 0, half[2]])
        box.simple, box.explicitinertial, box.mass, box.ipos = False, True, DENSITY * 8 * half.prod(), [0, 0, 0]
        box.inertia = box.mass / 3 * ((half**2).sum() - half**2)
        box.add_freejoint()
        stated: dict[str, Any] = {"contype": ALL_BITS, "conaffinity": ALL_BITS, "condim": 3, "group": 0}
        box.add_geom(name=OBJECT, type=mujoco.mjtGeom.mjGEOM_BOX, size=half, **stated)
        spec.geom(OBJECT).rgba = [0.85, 0.2, 0.15, 1]
        for link in (link for finger in table.finger_links() for link in finger):
            contact_sensor(spec, (kinds.mjOBJ_BODY, OBJECT), (kinds.mjOBJ_BODY, names[link]), FOUND, 0)
    # The fingers' friction counts against the box and the table, and the box's against the table.
    fingers = {names[link] for finger in table.finger_links() for link in finger}
    for geom in spec.geoms:
        geom.solref, geom.solimp = [0.01, 1], [0.95, 0.99, 0.001, 0.5, 2]
        geom.priority = -1 if geom.parent.name == "world" else int(geom.parent.name in fingers)
        if geom.parent.name == "world":  # a table, unlike the file's floor, stops every shape
            geom.contype = geom.conaffinity = ALL_BITS
    return spec

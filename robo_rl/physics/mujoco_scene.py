"""Puts a robot on the ground, with the drives and sensors that the MuJoCo engine reads and writes."""

from typing import TYPE_CHECKING

import mujoco

from robo_rl.physics.mujoco_ground import add_ground
from robo_rl.robots.description import Robot
from robo_rl.robots.numerics import ground_bits
from robo_rl.robots.validation.actuator_edits import add_motor
from robo_rl.robots.validation.fields import clear_unread

if TYPE_CHECKING:
    from robo_rl.physics.terrain import Terrain

FOUND, FORCE, NET_FORCE = 1, 2, 3  # a contact sensor's data flags, and its way of reducing contacts


def scene(robot: Robot, terrain: "Terrain | None" = None) -> mujoco.MjSpec:
    """The robot's own file keeps its contact model, solver and self-collision.

    Actuator i is a PD drive on driven joint i. The sensors are the ground's force on each of the robot's
    shapes, three numbers each in the world frame, and last the number of contacts of the robot with itself.
    """
    spec = robot.spec.copy()
    spec.compile()
    geoms = {geom.id: geom for geom in spec.geoms}
    for element in [*spec.keys, *spec.actuators]:
        spec.delete(element)
    # Files for MJX cut the solver short and lean on its warm start, which no step here has. It ends once it converges.
    usual = mujoco.MjOption()
    spec.option.iterations = max(spec.option.iterations, usual.iterations)
    spec.option.ls_iterations = max(spec.option.ls_iterations, usual.ls_iterations)
    spec.option.disableactuator = 0
    spec.option.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL)
    spec.option.integrator = (
        mujoco.mjtIntegrator.mjINT_IMPLICITFAST if robot.joints else mujoco.mjtIntegrator.mjINT_EULER
    )
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
    spec.option.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
    for body in spec.bodies[1:]:
        body.simple = False  # the shortcut for simple bodies would ignore a moved centre of mass

    spec.default.geom.margin = spec.default.geom.gap = 0  # for the ground, and any obstacles and objects
    clear_unread(spec.default.geom)
    # The lower priority leaves friction and softness to the robot's shapes; `condim` is raised to match.
    priority, kinds = min((geom.priority for geom in geoms.values()), default=0) - 1, mujoco.mjtObj
    for ground in add_ground(spec, terrain):
        ground.contype, ground.conaffinity = ground_bits(robot.model)
        ground.priority = priority
    for index, shape in enumerate(robot.shapes):
        geom = geoms[shape.geom]
        geom.name, geom.condim = geom.name or f"robo_rl_shape_{index}", max(geom.condim, 3 if shape.traction else 1)
        geom.friction[0] *= shape.grip
        contact_sensor(spec, (kinds.mjOBJ_BODY, "world"), (kinds.mjOBJ_GEOM, geom.name), FORCE, NET_FORCE)
    whole = (kinds.mjOBJ_XBODY, robot.links[0].name)
    contact_sensor(spec, whole, whole, FOUND, 0)

    for index in robot.driven:
        joint = robot.joints[index]
        if not spec.joint(joint.name).actgravcomp:  # or its limit bounds the drive and the compensation together
            spec.joint(joint.name).actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE
        drive = add_motor(spec, joint.name)
        drive.set_to_position(kp=robot.kp[index], kv=robot.kd[index])
        drive.dyntype = mujoco.mjtDyn.mjDYN_NONE
        if joint.tendon:
            drive.trntype, (drive.target, drive.gear[0]) = mujoco.mjtTrn.mjTRN_TENDON, joint.tendon
        drive.forcelimited, drive.forcerange = mujoco.mjtLimited.mjLIMITED_TRUE, [-1, 1]  # set at every step
    return spec


def contact_sensor(
    spec: mujoco.MjSpec, first: tuple[int, str], second: tuple[int, str], data: int, reduce: int
) -> None:
    sensor = spec.add_sensor(type=mujoco.mjtSensor.mjSENS_CONTACT, intprm=[data, reduce, 1])
    sensor.objtype, sensor.objname, sensor.reftype, sensor.refname = *first, *second

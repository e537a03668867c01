"""Draws a robot with ground, sky and light, with or without a screen."""

import mujoco
import numpy as np

from robo_rl.physics.mujoco_ground import add_ground
from robo_rl.physics.terrain import Terrain
from robo_rl.robots.description import Robot
from robo_rl.robots.formats.mjcf_writer import self_contained

INK = (25, 30, 40)


def drawable(robot: Robot) -> mujoco.MjSpec:
    """The robot in primitive shapes only. A link that has none is drawn as sticks to its children."""
    spec = mujoco.MjSpec.from_string(self_contained(robot.spec))
    for body in [body for body in spec.bodies[1:] if not body.geoms]:
        for child in body.bodies:
            if np.linalg.norm(child.pos) > 0.01 * robot.size:
                stick = body.add_geom(type=mujoco.mjtGeom.mjGEOM_CAPSULE, fromto=[0, 0, 0, *child.pos], density=0)
                stick.size[0], stick.contype, stick.conaffinity = 0.02 * robot.size, 0, 0
    return spec


def light(spec: mujoco.MjSpec, size: float) -> None:
    """Adds a sky, and a light that follows the robot."""
    spec.visual.quality.shadowsize, spec.visual.quality.offsamples = 2048, 4
    spec.visual.headlight.ambient, spec.visual.headlight.diffuse = [0.45] * 3, [0.25] * 3
    spec.visual.headlight.specular = [0] * 3
    spec.stat.extent, spec.visual.map.zfar = 4 * size, 300 / size  # with a nearer horizon, shadows are speckled
    spec.visual.map.shadowclip = 0.5  # a small shadow map stays sharp
    spec.add_texture(
        name="robo_rl_sky",
        type=mujoco.mjtTexture.mjTEXTURE_SKYBOX,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_GRADIENT,
        rgb1=[0.7, 0.82, 0.95],
        rgb2=[1, 1, 1],
        width=64,
        height=64,
    )
    rays = np.array([0.2, 0.3, -1])
    lamp = spec.worldbody.first_body().add_light(pos=-6 * size * rays, dir=rays, diffuse=[0.5] * 3, specular=[0] * 3)
    lamp.type, lamp.mode = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, mujoco.mjtCamLight.mjCAMLIGHT_TRACK


def lay_ground(spec: mujoco.MjSpec, terrain: Terrain | None) -> None:
    spec.add_texture(
        name="robo_rl_tiles",
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
        rgb1=[0.8, 0.84, 0.82],
        rgb2=[0.68, 0.74, 0.72],
        width=128,
        height=128,
    )
    material = spec.add_material(name="robo_rl_tiles", texuniform=True, texrepeat=[2, 2])
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "robo_rl_tiles"
    for index, geom in enumerate(add_ground(spec, terrain)):
        if geom.type == mujoco.mjtGeom.mjGEOM_BOX:  # in three shades, as one light makes all level tops look alike
            geom.rgba = [*np.multiply([0.82, 0.74, 0.6], 1 - 0.09 * (index % 3)), 1]
        else:
            geom.material, geom.rgba = "robo_rl_tiles", [1, 0.85, 0.7, 1] if index else [1, 1, 1, 1]

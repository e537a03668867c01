"""Pictures of corridors from a camera on a multirotor's nose, in random textures and light."""

import colorsys
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import NDArray

from robo_rl.maps.airspace import MOST_SOLIDS, WALLS, Corridor
from robo_rl.physics.mujoco.solids import geom_fields
from robo_rl.quaternions import product
from robo_rl.rendering.looks import TEXTURE_SIZE, Pattern
from robo_rl.rendering.renderer import Renderer
from robo_rl.rendering.scene_view import Pixels
from robo_rl.robots.description import Array, rotation_matrix
from robo_rl.scenes.camera import Camera

TEXTURES = 96  # for solids; and as many for floors and ceilings
LOOKS_AHEAD = (0.5, 0.5, -0.5, -0.5)


class Decor(NamedTuple):
    """Rows: the floor, the ceiling, and each solid."""

    materials: NDArray[np.int64]
    tints: Array
    rays: Array  # the direction of the lamp's light
    light: Array  # rows: the lamp's colour, the ambient light's, and that of a light at the camera


def _colour(rng: np.random.Generator, saturation: float, darkest: float) -> Array:
    return np.array(colorsys.hsv_to_rgb(rng.random(), saturation * rng.random(), rng.uniform(darkest, 1)))


def random_decor(rng: np.random.Generator) -> Decor:
    """More often than not, all walls are alike."""
    materials = rng.integers(TEXTURES, size=2 + MOST_SOLIDS)
    tints = rng.uniform(0.65, 1, (2 + MOST_SOLIDS, 3))
    materials[:2] += TEXTURES
    if rng.random() < 0.6:
        materials[2 : 2 + WALLS], tints[2 : 2 + WALLS] = materials[2], tints[2]
    strengths = rng.uniform([0.1, 0.35, 0.0], [0.6, 0.8, 0.3])
    return Decor(materials, tints, rng.normal(size=3), np.outer(strengths, _colour(rng, 0.25, 1.0)))


class CorridorView:
    def __init__(self, camera: Camera, patterns: Sequence[Pattern], rng: np.random.Generator) -> None:
        spec = mujoco.MjSpec()
        self.camera = camera
        self._geoms: dict[bytes, dict[str, Array]] = {}
        quality = spec.visual.quality
        quality.shadowsize = 0
        quality.offsamples = 0
        quality.numslices = 12
        quality.numquads = 1
        quality.numstacks = 1
        spec.stat.extent = 1.0
        spec.visual.map.znear = 0.03
        spec.visual.map.zfar = 40.0
        spec.visual.headlight.specular = [0] * 3
        for index in range(2 * TEXTURES):
            self._add_material(spec, f"material{index}", index >= TEXTURES, patterns, rng)
        body = spec.worldbody
        body.add_light(type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, specular=[0] * 3, castshadow=False)
        body.add_camera(fovy=camera.fov)
        for quat in ([1, 0, 0, 0], [0, 1, 0, 0]):
            body.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[16, 8, 40], pos=[11, 0, 0], quat=quat)
        for _ in range(MOST_SOLIDS):
            body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[1, 1, 1])
        self.renderer = Renderer(spec, camera.size, camera.size)
        self.renderer.view.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self.renderer.view.fixedcamid = 0
        self.renderer.model.geom_sameframe[:] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE

    @staticmethod
    def _add_material(
        spec: mujoco.MjSpec, name: str, is_level: bool, patterns: Sequence[Pattern], rng: np.random.Generator
    ) -> None:
        first, second = _colour(rng, 0.7, 0.2), _colour(rng, 0.7, 0.2)
        pattern = np.tile(np.rot90(patterns[int(rng.integers(len(patterns)))](rng), int(rng.integers(2))), (2, 2))
        side = TEXTURE_SIZE * rng.integers(1, 3)
        pixels = first + pattern[:side, :side, None] * (second - first) * rng.random() ** 0.5
        kind = mujoco.mjtTexture.mjTEXTURE_2D if is_level else mujoco.mjtTexture.mjTEXTURE_CUBE
        texture = spec.add_texture(name=name, type=kind, nchannel=3, width=side, height=side)
        texture.data = (255 * pixels).astype(np.uint8).tobytes()
        material = spec.add_material(name=name, specular=0, texuniform=is_level, texrepeat=[rng.uniform(0.3, 1.5)] * 2)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name

    def draw(self, corridor: Corridor, decor: Decor, pos: Array, quat: Array) -> Pixels:
        """For a base at this pose."""
        model = self.renderer.model
        used = slice(2, 2 + len(corridor.solids))
        if (key := corridor.solids.tobytes()) not in self._geoms:
            self._geoms[key] = geom_fields(corridor.solids)
        for name, values in self._geoms[key].items():
            getattr(model, f"geom_{name}")[used] = values
        model.geom_pos[1, 2], model.geom_matid[:], model.geom_rgba[:, :3] = corridor.ceiling, *decor[:2]
        model.geom_rgba[:, 3] = np.arange(model.ngeom) < used.stop
        model.geom_matid[used.stop :] = -1
        model.light_dir[0] = decor.rays / np.linalg.norm(decor.rays)
        model.light_diffuse[0], model.vis.headlight.ambient, model.vis.headlight.diffuse = decor.light
        model.cam_pos[0] = pos + rotation_matrix(quat) @ self.camera.pos
        model.cam_quat[0] = product(quat, np.array(self.camera.quat))
        mujoco.mj_kinematics(model, self.renderer.data)
        self.renderer.data.geom_xpos[:] = model.geom_pos  # MuJoCo does not place the world's own geoms anew
        for matrix, turn in zip(self.renderer.data.geom_xmat[used], model.geom_quat[used], strict=True):
            mujoco.mju_quat2Mat(matrix, turn)
        return np.asarray(self.renderer.draw())

    def close(self) -> None:
        self.renderer.close()

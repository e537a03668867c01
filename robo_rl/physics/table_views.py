"""Pictures of an arm at its table: from the camera on its wrist, and from across the table."""

import math
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from robo_rl.physics.looks import TEXTURE_SIZE, Look
from robo_rl.physics.rendering import Renderer
from robo_rl.physics.table import OBJECT, Table, table_scene
from robo_rl.quaternions import from_euler, product
from robo_rl.robots.description import Array, Robot
from robo_rl.robots.formats.mjcf_writer import self_contained
from robo_rl.robots.load import stored_robot

Pixels = NDArray[np.uint8]
FIELD_OF_VIEW = 90.0  # degrees, of the image's square


@dataclass(frozen=True)
class Mount:
    """A camera on the hand's link. It looks along its own -z, with y up in the image."""

    link: str
    pos: Array
    quat: Array
    fov: float

    @staticmethod
    def on_wrist(robot: Robot, table: Table) -> "Mount":
        """Beside the palm, looking at the table just past the fingertips."""
        arm, quat = table.arm, np.zeros(4)
        offset = np.array([0.0, 0.45, 0.65]) * arm.length
        back = offset / np.linalg.norm(offset) * [1, 0.6, 1]
        back /= np.linalg.norm(back)
        right = np.array([-1.0, 0, 0])
        mujoco.mju_mat2Quat(quat, (arm.axes @ np.column_stack([right, np.cross(back, right), back])).ravel())
        return Mount(robot.links[arm.hand].name, table.tool + arm.axes @ offset, quat, FIELD_OF_VIEW)

    @staticmethod
    def stated(sensor: Any) -> "Mount":
        """From a policy file's `sensors`. Raises ValueError, KeyError or TypeError if it is malformed."""
        pos, quat = np.array(sensor["pos"], float).reshape(3), np.array(sensor["quat"], float).reshape(4)
        return Mount(str(sensor["link"]), pos, quat, float(sensor["fov"]))

    def as_sensor(self) -> dict[str, Any]:
        return {
            "link": self.link,
            "pos": self.pos.round(5).tolist(),
            "quat": self.quat.round(5).tolist(),
            "fov": self.fov,
        }


class TableView:
    """With a `mount` it is that camera; without, one that overlooks the point `focus`."""

    def __init__(
        self, robot: Robot, table: Table, size: tuple[int, int], mount: Mount | None, focus: Array | None = None
    ) -> None:
        self.has_own_shapes = not robot.spec.meshes  # meshes would take a second a frame
        drawn = robot if self.has_own_shapes else stored_robot(self_contained(robot.spec), robot.name)
        spec, self.mount, self._look = table_scene(drawn, table), mount, None
        quality, self._size = spec.visual.quality, robot.size
        quality.shadowsize, quality.offsamples, quality.numslices = (256, 0, 8) if mount else (1024, 4, 16)
        quality.numquads, quality.numstacks = 1, 4 if mount else 8
        spec.stat.extent, spec.visual.map.znear, spec.visual.map.shadowclip = robot.size, 0.02, 1.2
        spec.visual.headlight.specular = [0] * 3
        texture = spec.add_texture(name="robo_rl_table", type=mujoco.mjtTexture.mjTEXTURE_2D, nchannel=3)
        texture.width = texture.height = TEXTURE_SIZE
        texture.data = bytes(3 * TEXTURE_SIZE**2)
        spec.add_material(name="robo_rl_table", specular=0).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = texture.name
        top = spec.worldbody.geoms[0]
        top.material, top.size, top.rgba = "robo_rl_table", [4 * robot.size, 4 * robot.size, 8 * robot.size], [1] * 4
        spec.worldbody.add_light(type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, specular=[0] * 3)
        if mount:
            spec.body(mount.link).add_camera(name="robo_rl_wrist")
        goal = spec.worldbody.add_body(name="robo_rl_goal", mocap=True, pos=[0, 0, -1])
        outline = np.array(table.object_size or [0.04 * robot.size] * 3) * [
            0.5,
            0.5,
            0.02 if table.object_size else 0.5,
        ]
        goal.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=outline, rgba=[0.1, 0.7, 0.35, 0.7])
        self.renderer = Renderer(spec, *size)
        view, model = self.renderer.view, self.renderer.model
        self._arm_geoms = np.flatnonzero((model.geom_bodyid > 0) & (model.geom_bodyid <= len(robot.links)))
        self._object = model.geom(OBJECT).id if table.object_size else None
        if mount:
            view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera("robo_rl_wrist").id
        else:
            view.lookat, view.azimuth, view.elevation, view.distance = focus, -32, -36, 1.25 * robot.size
        self.dress(Look.plain())

    def dress(self, look: Look) -> None:
        if look is self._look:
            return
        self._look, renderer, model = look, self.renderer, self.renderer.model  # type: ignore[assignment]
        texture = model.texture("robo_rl_table").id
        model.tex_data[model.tex_adr[texture] :][: look.table.size] = look.table.ravel()
        renderer.make_current()
        mujoco.mjr_uploadTexture(model, renderer.context, texture)
        model.material("robo_rl_table").texrepeat[:] = 8 / look.tile
        model.geom_quat[0] = from_euler(0, 0, look.table_yaw)
        model.geom_sameframe[0] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE
        model.geom_matid[self._arm_geoms], model.geom_rgba[self._arm_geoms] = -1, [*look.arm, 1]
        if self._object is not None:
            model.geom_rgba[self._object] = [*look.box, 1]
        model.light_dir[-1], model.light_pos[-1] = look.rays, -2 * self._size * look.rays
        model.light_diffuse[-1], model.light_castshadow[-1] = look.lamp, look.shadows
        model.vis.headlight.ambient, model.vis.headlight.diffuse = look.ambient, look.ambient * 0.4
        if self.mount:
            camera = model.camera("robo_rl_wrist")
            camera.pos = self.mount.pos + look.camera_shift
            camera.quat = product(self.mount.quat, from_euler(*look.camera_turn))
            camera.fovy = self.mount.fov * look.zoom

    def reshape(self, pos: Array, quat: Array, size: Array) -> None:
        """Takes one world's geoms from the engine, whose scene has the same ones first."""
        model = self.renderer.model
        if self.has_own_shapes:
            model.geom_pos[self._arm_geoms] = pos[self._arm_geoms]
            model.geom_quat[self._arm_geoms] = quat[self._arm_geoms]
            model.geom_sameframe[self._arm_geoms] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE
        if self._object is not None:
            model.geom_size[self._object] = size[-1]

    def draw(self, qpos: Array, goal: Array | None = None) -> Pixels:
        """`qpos` is the joints, then any object's position and quaternion. `goal` is x, y, z and yaw."""
        model, data = self.renderer.model, self.renderer.data
        data.qpos[:] = np.nan_to_num(qpos[: model.nq])
        if goal is not None:
            data.mocap_pos[0], data.mocap_quat[0] = goal[:3], [math.cos(goal[3] / 2), 0, 0, math.sin(goal[3] / 2)]
        mujoco.mj_kinematics(model, data)
        return np.asarray(self.renderer.draw())

    def close(self) -> None:
        self.renderer.close()

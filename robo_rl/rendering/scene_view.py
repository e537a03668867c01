"""Pictures of a scene: from one of its cameras, or from across it."""

from collections.abc import Sequence
from dataclasses import replace

import mujoco
import numpy as np
from numpy.typing import NDArray

from robo_rl.physics.mujoco.model import body_name, scene_spec
from robo_rl.quaternions import from_euler, product
from robo_rl.rendering.looks import TEXTURE_SIZE, Look
from robo_rl.rendering.markers import add_markers, place_markers
from robo_rl.rendering.renderer import Renderer
from robo_rl.robots.description import Array
from robo_rl.robots.formats.mjcf_writer import self_contained
from robo_rl.robots.load import stored_robot
from robo_rl.scenes.camera import Camera
from robo_rl.scenes.objects import Marker
from robo_rl.scenes.scene import Scene

Pixels = NDArray[np.uint8]
CAMERA = "robo_rl_camera"


class SceneView:
    """With a `camera` it is that one; without, one that overlooks the point `focus`."""

    def __init__(
        self,
        scene: Scene,
        size: tuple[int, int],
        camera: Camera | None,
        focus: Array | None = None,
        markers: Sequence[Marker] = (),
    ) -> None:
        robot = scene.robot
        self.scene = scene
        self.camera = camera
        self._look: Look | None = None
        self.has_own_shapes = not robot.spec.meshes  # meshes would take a second a frame
        drawn = robot if self.has_own_shapes else stored_robot(self_contained(robot.spec), robot.name)
        spec = scene_spec(replace(scene, robot=drawn))
        quality = spec.visual.quality
        self._size = robot.size
        quality.shadowsize, quality.offsamples, quality.numslices = (256, 0, 8) if camera else (1024, 4, 16)
        quality.numquads = 1
        quality.numstacks = 4 if camera else 8
        spec.stat.extent = robot.size
        spec.visual.map.znear = 0.02
        spec.visual.map.shadowclip = 1.2
        spec.visual.headlight.specular = [0] * 3
        texture = spec.add_texture(name="robo_rl_table", type=mujoco.mjtTexture.mjTEXTURE_2D, nchannel=3)
        texture.width = texture.height = TEXTURE_SIZE
        texture.data = bytes(3 * TEXTURE_SIZE**2)
        spec.add_material(name="robo_rl_table", specular=0).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = texture.name
        top = spec.worldbody.geoms[0]
        side = 0 if robot.floating else 4 * robot.size  # MuJoCo draws a plane of size 0 without end
        top.material = "robo_rl_table"
        top.size = [side, side, 8 * robot.size]
        top.rgba = [1] * 4
        spec.worldbody.add_light(type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, specular=[0] * 3)
        if camera:
            spec.body(camera.link).add_camera(name=CAMERA)
        self._scene_geoms = len(spec.geoms)
        add_markers(spec, markers)
        self.renderer = Renderer(spec, *size)
        view = self.renderer.view
        model = self.renderer.model
        self._robot_geoms = np.flatnonzero((model.geom_bodyid > 0) & (model.geom_bodyid <= len(robot.links)))
        bodies = [model.body(body_name(each)) for each in scene.objects]
        self.object_geoms = [np.flatnonzero(model.geom_bodyid == body.id) for body in bodies]
        if camera:
            view.type = mujoco.mjtCamera.mjCAMERA_FIXED
            view.fixedcamid = model.camera(CAMERA).id
        else:
            view.lookat = focus
            view.azimuth = -32
            view.elevation = -36
            view.distance = 1.25 * robot.size
        self.dress(Look.plain())

    def dress(self, look: Look) -> None:
        if look is self._look:
            return
        self._look = look
        renderer = self.renderer
        model = self.renderer.model
        texture = model.texture("robo_rl_table").id
        model.tex_data[model.tex_adr[texture] :][: look.table.size] = look.table.ravel()
        renderer.make_current()
        mujoco.mjr_uploadTexture(model, renderer.context, texture)
        model.material("robo_rl_table").texrepeat[:] = 8 / look.tile
        model.geom_quat[0] = from_euler(0, 0, look.table_yaw)
        model.geom_sameframe[0] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE
        model.geom_matid[self._robot_geoms] = -1
        model.geom_rgba[self._robot_geoms] = [*look.arm, 1]
        for index in self.scene.loose[:1]:
            colour = self.scene.objects[index].colour if look.box is None else look.box
            model.geom_rgba[self.object_geoms[index]] = [*colour, 1]
        model.light_dir[-1] = look.rays
        model.light_pos[-1] = -2 * self._size * look.rays
        model.light_diffuse[-1] = look.lamp
        model.light_castshadow[-1] = look.shadows
        model.vis.headlight.ambient = look.ambient
        model.vis.headlight.diffuse = look.ambient * 0.4
        if self.camera:
            camera = model.camera(CAMERA)
            camera.pos = self.camera.pos + look.camera_shift
            camera.quat = product(np.array(self.camera.quat), from_euler(*look.camera_turn))
            camera.fovy = self.camera.fov * look.zoom

    def reshape(self, pos: Array, quat: Array, size: Array) -> None:
        """Takes one world's geoms from the engine, whose scene has the same ones first."""
        model = self.renderer.model
        if self.has_own_shapes:
            model.geom_pos[self._robot_geoms] = pos[self._robot_geoms]
            model.geom_quat[self._robot_geoms] = quat[self._robot_geoms]
            model.geom_sameframe[self._robot_geoms] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE
        for each, geoms in zip(self.scene.objects, self.object_geoms, strict=True):
            if each.is_box:  # counted from the end, as the robot's drawn shapes may be fewer than its own
                model.geom_size[geoms] = size[geoms - self._scene_geoms]

    def draw(self, pose: Array, markers: Sequence[Marker] = ()) -> Pixels:
        """`pose` is the robot's qpos, then each object's position and quaternion."""
        model, data = self.renderer.model, self.renderer.data
        own, poses = np.split(np.nan_to_num(pose), [self.scene.robot.model.nq])
        poses = poses.reshape(-1, 7)
        data.qpos[:] = np.r_[own, poses[self.scene.loose].ravel()]
        fixed = np.delete(poses, self.scene.loose, 0)
        data.mocap_pos[: len(fixed)], data.mocap_quat[: len(fixed)] = np.split(fixed, [3], 1)
        place_markers(data, markers)
        mujoco.mj_kinematics(model, data)
        return np.asarray(self.renderer.draw())

    def close(self) -> None:
        self.renderer.close()

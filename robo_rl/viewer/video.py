"""Records a scripted tour as a video, an animation or a film strip."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing
from ctypes.util import find_library
from importlib import import_module
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import mujoco
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from robo_rl.errors import InputError, first_line
from robo_rl.files import replacing
from robo_rl.viewer.player import Player

SUFFIXES = (".mp4", ".gif", ".png")
WIDTH, HEIGHT, FPS = 640, 400, 25
STRIP_COLUMNS, STRIP_ROWS = 4, 2


def record(player: Player, path: Path, seconds: float) -> None:
    suffix, every_frame = path.suffix.lower(), np.arange(max(round(seconds * FPS), 1)) / FPS
    with closing(_Camera(player)) as camera, replacing(path) as partial:
        if suffix == ".mp4":
            with closing(imageio_ffmpeg.write_frames(str(partial), (WIDTH, HEIGHT), fps=FPS, quality=7)) as writer:
                writer.send(None)
                for frame in camera.film(every_frame):
                    writer.send(frame.tobytes())
        elif suffix == ".gif":
            frames = (frame.reduce(2) for frame in camera.film(every_frame))
            next(frames).save(partial, save_all=True, append_images=frames, duration=1000 // FPS, loop=0)
        else:
            # About one stride, or one lap, once the robot is under way.
            start, span = min(seconds / 2, 3.0), min(seconds / 2, 5.0 if player.follows_point else 0.48)
            strip = Image.new("RGB", (WIDTH * STRIP_COLUMNS, HEIGHT * STRIP_ROWS))
            times = start + np.linspace(0, span, STRIP_COLUMNS * STRIP_ROWS, endpoint=False)
            for index, frame in enumerate(camera.film(times)):
                strip.paste(frame, (index % STRIP_COLUMNS * WIDTH, index // STRIP_COLUMNS * HEIGHT))
            strip.save(partial)


def _gl_context() -> Any:
    """MuJoCo picks its OpenGL once, at import, and by default wants a screen. This works without one too."""
    try:
        if sys.platform != "linux" or os.environ.get("MUJOCO_GL") or os.environ.get("DISPLAY"):
            return mujoco.GLContext(WIDTH, HEIGHT)
        backend = "osmesa" if find_library("OSMesa") else "egl"
        return import_module(f"mujoco.{backend}").GLContext(WIDTH, HEIGHT)
    except Exception as error:  # each OpenGL loader fails in its own way
        raise InputError(
            f"OpenGL does not start ({first_line(error)}). On Debian or Ubuntu: apt install libosmesa6"
        ) from None


class _Camera:
    def __init__(self, player: Player) -> None:
        self.player, self.model = player, _staged(player).compile()
        self.data, self.gl = mujoco.MjData(self.model), _gl_context()
        self.gl.make_current()
        self.context = mujoco.MjrContext(self.model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)
        self.scene, self.options, self.view = mujoco.MjvScene(self.model, 5000), mujoco.MjvOption(), mujoco.MjvCamera()
        self.options.geomgroup[:], self.options.sitegroup[:] = 1, 0  # some files have collision shapes only
        self.view.azimuth, self.view.elevation = 115, -14
        self.view.distance = (9 if player.follows_point else 2.3) * player.robot.size

    def film(self, times: np.ndarray) -> Iterator[Image.Image]:
        player = self.player
        for moment in times:
            while player.time < moment - 1e-9:
                player.follow_tour()
                player.step()
            yield self._frame()

    def _frame(self) -> Image.Image:
        player, model, data = self.player, self.model, self.data
        if player.follows_point:
            data.mocap_pos[0] = player.setpoint
        player.pose(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)
        self.view.lookat = data.xpos[1] if player.follows_point else [*data.xpos[1, :2], 0.4 * player.robot.size]
        mujoco.mjv_updateScene(model, data, self.options, None, self.view, mujoco.mjtCatBit.mjCAT_ALL, self.scene)
        pixels, viewport = np.empty((HEIGHT, WIDTH, 3), np.uint8), mujoco.MjrRect(0, 0, WIDTH, HEIGHT)
        mujoco.mjr_render(viewport, self.scene, self.context)
        mujoco.mjr_readPixels(pixels, None, viewport, self.context)
        image = Image.fromarray(pixels[::-1])
        asked = ", ".join(f"{control.name} {player.command[control.name]:+.2f}" for control in player.controls)
        caption = f"{player.time:.2f} s    command: {asked}\n{player.status()}"
        ImageDraw.Draw(image).text((10, 8), caption, (25, 30, 40), ImageFont.load_default(18))
        return image

    def close(self) -> None:
        self.context.free()
        self.gl.free()


def _staged(player: Player) -> mujoco.MjSpec:
    """The robot with a floor, a sky, a light that follows it, and a marker for a setpoint."""
    spec, size = player.spec.copy(), player.robot.size
    spec.visual.global_.offwidth, spec.visual.global_.offheight = WIDTH, HEIGHT
    spec.visual.quality.shadowsize, spec.visual.quality.offsamples = 2048, 4
    spec.visual.headlight.ambient, spec.visual.headlight.diffuse = [0.45] * 3, [0.25] * 3
    spec.stat.extent, spec.visual.map.zfar = 4 * size, 30 / size
    spec.visual.map.shadowclip = 0.5  # a small shadow map stays sharp
    kinds, patterns = mujoco.mjtTexture, mujoco.mjtBuiltin
    spec.add_texture(
        name="robo_rl_sky",
        type=kinds.mjTEXTURE_SKYBOX,
        builtin=patterns.mjBUILTIN_GRADIENT,
        rgb1=[0.7, 0.82, 0.95],
        rgb2=[1, 1, 1],
        width=64,
        height=64,
    )
    spec.add_texture(
        name="robo_rl_tiles",
        type=kinds.mjTEXTURE_2D,
        builtin=patterns.mjBUILTIN_CHECKER,
        rgb1=[0.8, 0.84, 0.82],
        rgb2=[0.68, 0.74, 0.72],
        width=128,
        height=128,
    )
    material = spec.add_material(name="robo_rl_tiles", texuniform=True, texrepeat=[2, 2])
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "robo_rl_tiles"
    spec.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], material="robo_rl_tiles", rgba=[1, 1, 1, 1]
    )
    light = spec.worldbody.first_body().add_light(
        pos=[0, 0, 3], dir=[0.2, 0.3, -1], diffuse=[0.5] * 3, specular=[0] * 3
    )
    light.type, light.mode = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, mujoco.mjtCamLight.mjCAMLIGHT_TRACK
    if player.follows_point:
        spec.worldbody.add_body(mocap=True).add_geom(size=[0.15 * size, 0, 0], rgba=[0.15, 0.67, 0.35, 1])
    return spec

"""Records a scripted tour as a video, an animation or a film strip."""

import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from robo_rl.files import OutputKind, replacing
from robo_rl.physics.rendering import Renderer
from robo_rl.robots.analysis.feet import bounds
from robo_rl.robots.description import Array
from robo_rl.tasks.walk_config import natural_gait_hz
from robo_rl.viewer.player import Player
from robo_rl.viewer.stage import INK, lay_ground, light

SUFFIXES = (".mp4", ".gif", ".png")
VIDEO = OutputKind("recording of a policy")
MP4_MARK = ["-metadata", f"comment={VIDEO.mark}", "-movflags", "+faststart"]  # which puts it at the file's start
WIDTH, HEIGHT, FPS = 640, 400, 25
STRIP_COLUMNS, STRIP_ROWS = 4, 2


def record(player: Player, path: Path, seconds: float) -> None:
    suffix, every_frame = path.suffix.lower(), np.arange(max(round(seconds * FPS), 1)) / FPS
    with closing(_Camera(player)) as camera, replacing(path) as partial:
        if suffix == ".mp4":
            writer = imageio_ffmpeg.write_frames(
                str(partial), (WIDTH, HEIGHT), fps=FPS, quality=7, output_params=MP4_MARK
            )
            with closing(writer):
                writer.send(None)
                for frame in camera.film(every_frame):
                    writer.send(frame.tobytes())
        elif suffix == ".gif":
            frames = (frame.reduce(2) for frame in camera.film(every_frame))
            next(frames).save(
                partial, save_all=True, append_images=frames, duration=1000 // FPS, loop=0, comment=VIDEO.mark
            )
        else:
            strip = Image.new("RGB", (WIDTH * STRIP_COLUMNS, HEIGHT * STRIP_ROWS))
            for index, frame in enumerate(camera.film(_strip_times(player, seconds))):
                strip.paste(frame, (index % STRIP_COLUMNS * WIDTH, index // STRIP_COLUMNS * HEIGHT))
            strip.save(partial, **VIDEO.pillow_options())


def _strip_times(player: Player, seconds: float) -> Array:
    """The whole of a course, or of an arm's work; or else about one stride, or one lap, once the robot is under way."""
    count = STRIP_COLUMNS * STRIP_ROWS
    if player.crossing_seconds or player.centre is not None:
        return np.linspace(0, seconds, count + 2)[1:-1]
    cycle = 1 / natural_gait_hz(player.robot) if player.robot.feet else 5.0
    return min(seconds / 2, 3.0) + np.linspace(0, min(seconds / 2, cycle), count, endpoint=False)


class _Camera:
    def __init__(self, player: Player) -> None:
        self.player, spec, size = player, player.spec.copy(), player.robot.size
        light(spec, max(size, (player.overview or 0) / 3))
        lay_ground(spec, player.terrain)
        if player.follows_point:
            spec.worldbody.add_body(mocap=True).add_geom(size=[0.15 * size, 0, 0], rgba=[0.15, 0.67, 0.35, 1])
        self.renderer = Renderer(spec, WIDTH, HEIGHT)
        low, high = bounds(player.robot)
        self.middle, self.height, view = (low + high) / 2, high[2] - low[2], self.renderer.view
        view.azimuth, view.elevation = 115, -14
        view.distance = 9 * size if player.robot.rotors else max(2.3 * size, 1.8 * self.height)
        if player.centre is not None:
            view.azimuth, view.elevation, view.distance = 130, -28, 1.7 * size
        if player.overview:
            view.azimuth, view.elevation, view.distance = 25, -58, player.overview
        if player.crossing:  # from the side and further off, to show the ground's profile
            view.azimuth, view.distance = 100 + math.degrees(player.crossing.starts[0, 2]), 1.25 * view.distance

    def film(self, times: Array) -> Iterator[Image.Image]:
        player = self.player
        for moment in times:
            while player.time < moment - 1e-9:
                player.follow_tour()
                player.step()
            yield self._frame()

    def _frame(self) -> Image.Image:
        player, data = self.player, self.renderer.data
        if player.follows_point:
            data.mocap_pos[0] = player.goals[0]
        player.pose(self.renderer.model, data)
        base = data.xpos[1] if player.centre is None else player.centre
        self.renderer.view.lookat = [*base[:2], player.floor + 0.55 * self.height]
        if player.robot.rotors:
            self.renderer.view.lookat = base
        elif not player.robot.floating and player.centre is None:  # a user's own task
            self.renderer.view.lookat = self.middle
        if player.overview and not player.controls:  # a crowd, all of whose field is shown
            self.renderer.view.lookat = [-0.8, -0.4, 1.5]
        elif player.overview:
            self.renderer.view.lookat = base
        image = self.renderer.draw()
        asked = ", ".join(f"{control.name} {player.command[control.name]:+.2f}" for control in player.controls)
        caption = f"{player.time:.2f} s    {'command: ' * bool(asked)}{asked}\n{player.status()}"
        ImageDraw.Draw(image).text((10, 8), caption, INK, ImageFont.load_default(18))
        return image

    def close(self) -> None:
        self.renderer.close()

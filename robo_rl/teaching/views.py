"""The console's pictures, as JPEG. One thread draws them all, as OpenGL requires."""

import io
import itertools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any

import mujoco
import numpy as np
from PIL import Image, ImageDraw

from robo_rl.datasets.dataset import Dataset
from robo_rl.errors import InputError
from robo_rl.rendering.renderer import Renderer
from robo_rl.rendering.scene_view import SceneView
from robo_rl.tasks.teaching import Teaching
from robo_rl.teaching.episode_log import by_policy
from robo_rl.teaching.task_state import HIDDEN, Snapshot, TaskCopy
from robo_rl.vision.cameras import Pixels

SIZE = (720, 480)
CHANNELS = ("model", "wrist", "table", "replay_model", "replay_wrist")  # a picture's first byte is its place here
Angle = tuple[float, float]  # the azimuth and elevation in which the model is looked at, in degrees
CORNERS = np.array([*itertools.product((-1, 1), repeat=3)])
FACES = ((0, 1, 3, 2), (4, 5, 7, 6), (0, 1, 5, 4), (2, 3, 7, 6), (0, 2, 6, 4), (1, 3, 7, 5))
SHOWS_THROUGH = 0.35  # of a box's colour, for each of the two faces that a ray crosses


def packet(channel: str, pixels: Pixels) -> bytes:
    image = Image.fromarray(pixels)
    buffer = io.BytesIO(bytes([CHANNELS.index(channel)]))
    image.thumbnail(SIZE)
    buffer.seek(1)
    image.save(buffer, "JPEG", quality=82 if image.width > 200 else 95)
    return buffer.getvalue()


def with_geoms_showing(pixels: Pixels, renderer: Renderer, geoms: list[int]) -> Pixels:
    """Paints those that are boxes or spheres over the picture last drawn, so that they show through the robot."""
    image = Image.fromarray(pixels)
    pen = ImageDraw.Draw(image, "RGBA")
    eye = renderer.scene.camera[0]
    for index in geoms:
        geom = renderer.model.geom(index)
        place = renderer.data.geom(index)
        corners = place.xpos + (CORNERS * renderer.model.geom_aabb[index, 3:]) @ place.xmat.reshape(3, 3).T
        if np.allclose(place.xpos, HIDDEN) or not ((corners - eye.pos) @ eye.forward > eye.frustum_near).all():
            continue
        colour = (255 * geom.rgba[:3]).astype(int)
        paints = (*colour, round(255 * SHOWS_THROUGH)), (*colour // 2, 255)
        if geom.type == mujoco.mjtGeom.mjGEOM_SPHERE:
            centre = renderer.pixel(place.xpos)
            pen.circle(centre, abs(renderer.pixel(place.xpos + geom.size[0] * eye.up)[1] - centre[1]), *paints)
        elif geom.type == mujoco.mjtGeom.mjGEOM_BOX:
            for face in FACES:
                pen.polygon([renderer.pixel(corners[corner]) for corner in face], *paints)
    return np.asarray(image)


class Views:
    def __init__(self, teaching: Teaching, dataset: Dataset) -> None:
        self.view = teaching.view()
        self.usual_angle: Angle = (self.view.azimuth, self.view.elevation)
        self._replayed = TaskCopy(teaching.task)
        self._episode = lru_cache(2)(dataset.episode)
        self._painter = ThreadPoolExecutor(1, "views")
        self._drawn: SceneView | None = None
        self._last: tuple[Any, list[bytes]] = (None, [])
        task = self._replayed.task
        with suppress(InputError):  # the environment says that OpenGL is missing; cameras still show
            drawn = self._painter.submit(SceneView, task.engine.scene, SIZE, None, self.view.focus, task.markers())
            self._drawn = drawn.result()

    def _model(self, channel: str, snapshot: Snapshot, angle: Angle) -> list[bytes]:
        if not (drawn := self._drawn):
            return []
        renderer = drawn.renderer
        renderer.view.azimuth, renderer.view.elevation = angle
        renderer.view.distance = self.view.distance
        if drawn.scene.robot.floating:
            renderer.view.lookat[:2] = snapshot.pose[:2]
        shapes = sum(len(marker.shapes) for marker in snapshot.markers)
        geoms = [int(geom) for index in drawn.scene.loose for geom in drawn.object_geoms[index]]
        geoms += range(renderer.model.ngeom - shapes, renderer.model.ngeom)
        return [packet(channel, with_geoms_showing(drawn.draw(*snapshot), renderer, geoms))]

    def live(self, snapshot: Snapshot | None, frames: Mapping[str, Pixels], angle: Angle) -> list[bytes]:
        def draw() -> list[bytes]:
            if snapshot:
                poses = [np.ravel(part) for marker in snapshot.markers for part in (marker.pos, marker.quat)]
                shown = np.concatenate([snapshot.pose, *poses, angle]).round(3).tolist()
                if shown != self._last[0]:  # several consoles share one drawing
                    self._last = shown, self._model("model", snapshot, angle)
            return self._last[1] + [packet(name, pixels) for name, pixels in frames.items() if name in CHANNELS]

        return self._painter.submit(draw).result()

    def replayed(self, number: int, row: int, angle: Angle) -> tuple[dict[str, Any], list[bytes]]:
        episode = self._episode(number)
        at = {name: values[row] for name, values in episode.columns.items()}

        def draw() -> list[bytes]:
            self._replayed.write(at)
            return self._model("replay_model", Snapshot.of(self._replayed.task), angle)

        packets = self._painter.submit(draw).result()
        facts = {"type": "replayed", "episode": number, "row": row, "reward": float(at["reward"])}
        for name, drove in (("stints", episode.columns["intervention"]), ("policy_stints", by_policy(episode))):
            facts[name] = np.flatnonzero(np.diff(np.r_[0, drove, 0])).reshape(-1, 2).tolist()
        return facts, packets + ([packet("replay_wrist", at["image"])] if "image" in at else [])

    def close(self) -> None:
        if self._drawn:
            self._painter.submit(self._drawn.close)
        self._painter.shutdown()

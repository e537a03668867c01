"""The console's pictures, as JPEG. One thread draws them all, as OpenGL requires."""

import io
import itertools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from robo_rl.datasets.dataset import Dataset
from robo_rl.errors import InputError
from robo_rl.policy.metadata import OBJECT_POSE
from robo_rl.rendering.renderer import Renderer
from robo_rl.rendering.scene_view import SceneView
from robo_rl.robots.analysis.mimics import Mimics
from robo_rl.robots.description import Array
from robo_rl.scenes.objects import Marker
from robo_rl.scenes.scene import Scene
from robo_rl.scenes.shapes import box
from robo_rl.tasks.manipulation.workcell import Workcell
from robo_rl.teaching.logbook import by_policy
from robo_rl.vision.cameras import Pixels

SIZE = (720, 480)
CHANNELS = ("model", "wrist", "table", "replay_model", "replay_wrist")  # a picture's first byte is its place here
Angle = tuple[float, float]  # the azimuth and elevation in which the model is looked at, in degrees
USUAL_ANGLE: Angle = (-32, -36)
CORNERS = np.array([*itertools.product((-1, 1), repeat=3)])
FACES = ((0, 1, 3, 2), (4, 5, 7, 6), (0, 1, 5, 4), (2, 3, 7, 6), (0, 2, 6, 4), (1, 3, 7, 5))
SHOWS_THROUGH = 0.35  # of a box's colour, for each of the two faces that a ray crosses


def packet(channel: str, pixels: Pixels) -> bytes:
    image, buffer = Image.fromarray(pixels), io.BytesIO(bytes([CHANNELS.index(channel)]))
    image.thumbnail(SIZE)
    buffer.seek(1)
    image.save(buffer, "JPEG", quality=82 if image.width > 200 else 95)
    return buffer.getvalue()


def with_boxes_showing(pixels: Pixels, renderer: Renderer, geoms: list[int]) -> Pixels:
    """Paints boxes over the picture last drawn, so that they show through the arm."""
    image, model, data = Image.fromarray(pixels), renderer.model, renderer.data
    pen = ImageDraw.Draw(image, "RGBA")
    for geom in geoms:
        corners = data.geom_xpos[geom] + (CORNERS * model.geom_size[geom]) @ data.geom_xmat[geom].reshape(3, 3).T
        eye = renderer.scene.camera[0]
        if not ((corners - eye.pos) @ eye.forward > eye.frustum_near).all():
            continue
        points, colour = [renderer.pixel(corner) for corner in corners], (255 * model.geom_rgba[geom, :3]).astype(int)
        for face in FACES:
            pen.polygon([points[corner] for corner in face], (*colour, round(255 * SHOWS_THROUGH)), (*colour // 2, 255))
    return np.asarray(image)


class Views:
    def __init__(self, cell: Workcell, scene: Scene, dataset: Dataset) -> None:
        self.cell = cell
        self._goal = Marker(
            box(*np.multiply(cell.box, [1, 1, 0.04]) if cell.box else [0.04 * cell.robot.size] * 3), (0, 0, -1)
        )
        self._episode = lru_cache(2)(dataset.episode)
        self._mimics = Mimics(cell.robot.model, cell.robot.joints)
        self._painter = ThreadPoolExecutor(1, "views")
        self._view: SceneView | None = None
        self._last: tuple[Any, list[bytes]] = (None, [])
        try:
            focus = np.array([0.75 * sum(cell.area_x) / 2, sum(cell.area_y) / 2, 0.07 * cell.scale])
            self._view = self._painter.submit(SceneView, scene, SIZE, None, focus, [self._goal]).result()
        except InputError:  # the rig says that OpenGL is missing; cameras still show
            pass

    def _model(self, channel: str, joints: Array, thing: Array | None, command: Array, angle: Angle) -> list[bytes]:
        if not self._view:
            return []
        pose, has_box = self.cell.robot.default_pos.copy(), bool(self.cell.box)
        pose[self.cell.robot.driven] = joints
        qpos = np.r_[self._mimics.followed(pose), [0, 0, -1, 1, 0, 0, 0] * has_box if thing is None else thing]
        goal = None if not len(command) else np.r_[command[:2], 0.001, command[2]] if has_box else np.r_[command, 0]
        renderer = self._view.renderer
        renderer.view.azimuth, renderer.view.elevation = angle
        boxes = [] if goal is None else [renderer.model.ngeom - 1]
        boxes += [self._view.object_geoms[0][0]] if has_box and thing is not None else []
        marker = self._goal if goal is None else Marker((), goal[:3], [np.cos(goal[3] / 2), 0, 0, np.sin(goal[3] / 2)])
        return [packet(channel, with_boxes_showing(self._view.draw(qpos, [marker]), renderer, boxes))]

    def live(self, state: Mapping[str, Any], frames: Mapping[str, Pixels], angle: Angle) -> list[bytes]:
        def draw() -> list[bytes]:
            shown = np.round(
                [*state.get("joints", ()), *(state.get("object") or ()), *state.get("command", ()), *angle], 3
            ).tolist()
            if "joints" in state and shown != self._last[0]:  # several consoles share one drawing
                command = np.array(state["command"])
                self._last = shown, self._model("model", state["joints"], state["object"], command, angle)
            return self._last[1] + [packet(name, pixels) for name, pixels in frames.items()]

        return self._painter.submit(draw).result()

    def replayed(self, number: int, row: int, angle: Angle) -> tuple[dict[str, Any], list[bytes]]:
        episode = self._episode(number)
        at = {name: values[row] for name, values in episode.columns.items()}
        thing = np.r_[at["object_pos"], at["object_quat"]] if {*OBJECT_POSE} <= at.keys() else None
        packets = self._painter.submit(
            self._model, "replay_model", at["joint_pos"], thing, at.get("command", np.zeros(0)), angle
        ).result()
        facts = {"type": "replayed", "episode": number, "row": row, "reward": float(at["reward"])}
        for name, drove in (("stints", episode.columns["intervention"]), ("policy_stints", by_policy(episode))):
            facts[name] = np.flatnonzero(np.diff(np.r_[0, drove, 0])).reshape(-1, 2).tolist()
        return facts, packets + ([packet("replay_wrist", at["image"])] if "image" in at else [])

    def close(self) -> None:
        if self._view:
            self._painter.submit(self._view.close)
        self._painter.shutdown()

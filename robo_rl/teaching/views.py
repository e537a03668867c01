"""The console's pictures, as JPEG. One thread draws them all, as OpenGL requires."""

import io
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from robo_rl.datasets.dataset import Dataset
from robo_rl.errors import InputError
from robo_rl.physics.table_views import TableView
from robo_rl.policy.metadata import OBJECT_POSE
from robo_rl.robots.description import Array
from robo_rl.robots.mimics import Mimics
from robo_rl.tasks.arms.workcell import Workcell
from robo_rl.vision.cameras import Pixels

SIZE = (720, 480)
CHANNELS = ("model", "wrist", "table", "replay_model", "replay_wrist")  # a picture's first byte is its place here


def packet(channel: str, pixels: Pixels) -> bytes:
    image, buffer = Image.fromarray(pixels), io.BytesIO(bytes([CHANNELS.index(channel)]))
    image.thumbnail(SIZE)
    buffer.seek(1)
    image.save(buffer, "JPEG", quality=82 if image.width > 200 else 95)
    return buffer.getvalue()


class Views:
    def __init__(self, cell: Workcell, dataset: Dataset) -> None:
        self.cell = cell
        self._episode = lru_cache(2)(dataset.episode)
        self._mimics = Mimics(cell.robot.model, cell.robot.joints)
        self._painter = ThreadPoolExecutor(1, "views")
        self._view: TableView | None = None
        self._last: tuple[Any, list[bytes]] = (None, [])
        try:
            focus = np.array([0.75 * sum(cell.area_x) / 2, sum(cell.area_y) / 2, 0.07 * cell.scale])
            self._view = self._painter.submit(TableView, cell.robot, cell.table, SIZE, None, focus).result()
        except InputError:  # the rig says that OpenGL is missing; cameras still show
            pass

    def _model(self, channel: str, joints: Array, thing: Array | None, command: Array) -> list[bytes]:
        if not self._view:
            return []
        pose, has_box = self.cell.robot.default_pos.copy(), bool(self.cell.table.object_size)
        pose[self.cell.robot.driven] = joints
        qpos = np.r_[self._mimics.followed(pose), [0, 0, -1, 1, 0, 0, 0] if thing is None else thing]
        goal = None if not len(command) else np.r_[command[:2], 0.001, command[2]] if has_box else np.r_[command, 0]
        return [packet(channel, self._view.draw(qpos, goal))]

    def live(self, state: Mapping[str, Any], frames: Mapping[str, Pixels]) -> list[bytes]:
        def draw() -> list[bytes]:
            shown = np.round(
                [*state.get("joints", ()), *(state.get("object") or ()), *state.get("command", ())], 3
            ).tolist()
            if "joints" in state and shown != self._last[0]:  # several consoles share one drawing
                self._last = shown, self._model("model", state["joints"], state["object"], np.array(state["command"]))
            return self._last[1] + [packet(name, pixels) for name, pixels in frames.items()]

        return self._painter.submit(draw).result()

    def replayed(self, number: int, row: int) -> tuple[dict[str, Any], list[bytes]]:
        columns = self._episode(number).columns
        at = {name: values[row] for name, values in columns.items()}
        thing = np.r_[at["object_pos"], at["object_quat"]] if {*OBJECT_POSE} <= at.keys() else None
        packets = self._painter.submit(
            self._model, "replay_model", at["joint_pos"], thing, at.get("command", np.zeros(0))
        ).result()
        facts = {"type": "replayed", "episode": number, "row": row, "reward": float(at["reward"])}
        stints = np.flatnonzero(np.diff(np.r_[0, columns["intervention"], 0])).reshape(-1, 2).tolist()
        return facts | {"stints": stints}, packets + ([packet("replay_wrist", at["image"])] if "image" in at else [])

    def close(self) -> None:
        if self._view:
            self._painter.submit(self._view.close)
        self._painter.shutdown()

"""A camera in each of a world's environments."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np
from torch import Tensor

from robo_rl.physics.engine import Engine
from robo_rl.rendering.looks import Look
from robo_rl.rendering.scene_view import Pixels, SceneView
from robo_rl.scenes.camera import Camera
from robo_rl.vision.images import prepared

Looks = Literal["plain", "trained", "unseen"]  # the scene's own colours; or random ones, of either set


class Cameras:
    def __init__(self, engine: Engine, camera: Camera, looks: Looks = "plain", seed: int = 0) -> None:
        self.engine = engine
        self.kind = looks
        self.rng = np.random.default_rng([seed, 2])
        self.view = SceneView(replace(engine.scene, cameras={"": camera}), (camera.size, camera.size), camera)
        self.looks = [Look.plain()] * engine.num_envs
        self.redress(range(engine.num_envs))

    def redress(self, ids: Iterable[int]) -> None:
        for index in () if self.kind == "plain" else ids:
            self.looks[index] = Look.random(self.rng, self.kind == "unseen")

    def images(self, poses: Tensor) -> Pixels:
        """(environment, row, column, colour), at the poses that `World.as_filmed` gives."""
        geoms = self.engine.geoms()
        images = []
        for index, (look, pose) in enumerate(zip(self.looks, poses.cpu().numpy(), strict=True)):
            self.view.dress(look)
            if geoms:
                self.view.reshape(*(values[index] for values in geoms))
            images.append(prepared(self.view.draw(pose), self.view.renderer.viewport.width))
        return np.stack(images)

    def close(self) -> None:
        self.view.close()

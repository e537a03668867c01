"""The wrist camera of each of a world's arms."""

from collections.abc import Iterable

import numpy as np

from robo_rl.physics.looks import Look
from robo_rl.physics.table_views import Mount, Pixels, TableView
from robo_rl.tasks.arms.world import TableWorld
from robo_rl.vision.images import IMAGE_SIZE, prepared


class WristCameras:
    def __init__(self, world: TableWorld, mount: Mount, seed: int, unseen: bool, size: int = IMAGE_SIZE) -> None:
        engine = world.engine
        self.world, self.unseen, self.size, self.rng = world, unseen, size, np.random.default_rng([seed, 2])
        self.view = TableView(engine.robot, engine.table, (size, size), mount)
        self.looks = [Look.random(self.rng, unseen) for _ in range(engine.num_envs)]

    def redress(self, ids: Iterable[int]) -> None:
        for index in ids:
            self.looks[index] = Look.random(self.rng, self.unseen)

    def images(self) -> Pixels:
        """(environment, row, column, colour)."""
        poses, found = self.world.as_filmed().numpy(), []
        for look, qpos, *shapes in zip(self.looks, poses, *self.world.engine.shapes(), strict=True):
            self.view.dress(look)
            self.view.reshape(*shapes)
            found.append(prepared(self.view.draw(qpos), self.size))
        return np.stack(found)

    def close(self) -> None:
        self.view.close()

"""One policy, robot, engine and seed, from which each scenario gets its simulation."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from robo_rl.judge.episodes import EpisodeSimulation
from robo_rl.judge.rooms import RoomSimulation
from robo_rl.judge.scenes import Surroundings, scene_for
from robo_rl.judge.simulation import Simulation
from robo_rl.judge.table import TableSimulation
from robo_rl.physics.terrain import Terrain
from robo_rl.policy.runtime import Policy
from robo_rl.robots.description import Robot
from robo_rl.tasks import ARM_TASKS, ROOM_TASKS, TASKS


@dataclass(frozen=True)
class ProvingGround:
    policy: Policy
    robot: Robot
    engine: str
    count: int  # of trials
    seed: int
    conditions: Any = None  # for a task whose trials don't set their own
    inner: Policy | None = None  # that `policy` commands
    surroundings: Surroundings = field(default_factory=Surroundings)

    def anew(self, count: int, rng: np.random.Generator) -> "ProvingGround":
        return replace(self, count=count, seed=int(rng.integers(2**32)))

    @contextmanager
    def simulation(self, conditions: Any = None, terrain: Terrain | None = None) -> Iterator[Any]:
        """Without `conditions`, nothing is randomized. A diverged trial in it is NaN, and fails."""
        arguments = (self.policy, self.robot, self.engine, self.count, self.seed, conditions)
        with np.errstate(all="ignore"):
            if self.policy.metadata.task in ARM_TASKS:
                with closing(TableSimulation(*arguments)) as simulation:
                    yield simulation
            elif self.policy.metadata.task in ROOM_TASKS:
                scene = scene_for(self.policy, self.robot, self.count, self.seed, self.surroundings)
                with closing(RoomSimulation(*arguments[:3], self.seed, conditions, scene, self.inner)) as among:
                    yield among
            else:
                yield (Simulation if self.policy.metadata.task in TASKS else EpisodeSimulation)(*arguments, terrain)

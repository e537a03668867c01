"""Steps a simulation and keeps what the trials are judged on."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from robo_rl.judge.simulation import Simulation
from robo_rl.robots.description import Array


class Recording:
    def __init__(self, simulation: Simulation, fields: Sequence[str], tick: Callable[[float], None]) -> None:
        """`fields` are the engine's. `tick` is told each step's length, for a progress bar."""
        self.simulation, self.fields, self.tick = simulation, fields, tick
        self._steps: dict[str, list[Array]] = defaultdict(list)

    def run(self, seconds: float) -> None:
        engine = self.simulation.engine
        for _ in range(self.simulation.ticks(seconds)):
            self.simulation.step()
            for name in self.fields:
                self._steps[name].append(getattr(engine, name).numpy().astype(float))
            if (contacts := engine.self_contacts()) is not None:
                self._steps["self_contacts"].append(contacts.numpy())
            self.tick(self.simulation.dt)

    def arrays(self) -> dict[str, Array]:
        """Axes: step, trial, then the field's own."""
        return {name: np.stack(steps) for name, steps in self._steps.items()}


def mean_or_nan(values: Array) -> float:
    return float(values.mean()) if values.size else math.nan

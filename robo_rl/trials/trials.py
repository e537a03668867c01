"""How a task's policies are tried: what `check` runs, and what `play` shows."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from robo_rl.config import Config, Randomization
from robo_rl.errors import InputError, unknown
from robo_rl.files import PathLike
from robo_rl.maps.outline import Lidar
from robo_rl.physics import ENGINES
from robo_rl.policy.runtime import Policy
from robo_rl.robots.description import Robot
from robo_rl.scenes.camera import Camera
from robo_rl.scenes.scene import Scene
from robo_rl.scenes.stored import stored_scene
from robo_rl.simulation.perturbations import Factor, usual_factors
from robo_rl.simulation.runner import Script, Simulation
from robo_rl.simulation.wiring import output_of
from robo_rl.simulation.world import World
from robo_rl.trials.advice import FOR_STRESS, Advice, advice_for
from robo_rl.trials.metric import Metric
from robo_rl.trials.operator import Operator
from robo_rl.trials.recording import Scenario
from robo_rl.trials.signals import OF_BASE, OF_JOINTS, Signal

Progress = Callable[[float], None]  # is told the share that is done
NOMINAL = Randomization()


@dataclass(frozen=True)
class Options:
    """What the user asks of the trials, by the names of `check`'s arguments. None leaves it to the task."""

    terrain: PathLike | None = None
    step_height: float | None = None
    max_slope: float | None = None
    map_cell: float | None = None
    map_height: float | None = None
    map: PathLike | None = None
    moving: int | None = None
    crowd: int | None = None
    randomize: Mapping[str, Any] | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, {})}


class Findings(NamedTuple):
    metrics: dict[str, Metric]
    scenarios: dict[str, Scenario]  # the hardware's stress is measured in the first


@dataclass(frozen=True)
class Trials:
    """Of one policy, on one robot and engine. This base knows only the policy file, which is enough to play it."""

    task: Any  # its class; None if it is not at hand
    policy: Policy
    robot: Robot
    engine: str = "mujoco"
    seed: int = 0
    inner: Policy | None = None  # that `policy` commands
    options: Options = field(default_factory=Options)
    asked: int | None = None  # trials in each scenario, if not the usual number
    fewest: int = 1  # that can show the success rate that is asked for
    firmness: float = 1.0  # scale on the stiffness of contacts

    takes: ClassVar[tuple[str, ...]] = ()  # the options that mean something here
    known_causes: ClassVar[Mapping[str, Advice]] = FOR_STRESS  # by metric, the deepest first
    needs_free_base: ClassVar[bool] = False
    runs_on_chip: ClassVar[bool] = False  # with --mcu the flight controller's firmware drives the trials

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise unknown("engine", self.engine, ENGINES)
        if odd := [name for name in self.options.given if name not in self.takes]:
            flag = odd[0].replace("_", "-")
            raise InputError(f"the trials of '{self.policy.metadata.task}' have no use for --{flag}. Leave it out")
        if self.needs_free_base and not self.robot.floating:
            raise InputError(f"robot '{self.robot.name}' has a fixed base. Give it a <freejoint/>")

    @property
    def usual_count(self) -> int:
        return 100

    @property
    def count_between_rounds(self) -> int:
        """Of a training. It is twice that of `check` on a walker, so that a rare fall shows there first."""
        return max(100, self.count)

    @property
    def beyond_practice(self) -> Collection[str]:
        """The metrics for which no further round of training is spent."""
        return ()

    @property
    def count(self) -> int:
        """Of trials in a scenario."""
        return self.asked or max(self.usual_count, self.fewest)

    @property
    def scenarios(self) -> list[str]:
        """The names of those that `run` gives."""
        return []

    @property
    def signals(self) -> dict[str, Signal]:
        """What requirements may name, and the report plots."""
        return OF_BASE | OF_JOINTS

    def run(self, rng: np.random.Generator, on_progress: Progress) -> Findings:
        raise NotImplementedError

    def notes(self) -> list[str]:
        """For the report."""
        return []

    def advice(self, missed: Collection[str]) -> str:
        """The likely cause of missing these limits, and what to try next."""
        return str(advice_for(missed, self.policy.metadata.training, self.known_causes))

    def factors(self) -> list[Factor]:
        """Those whose margins `check --full` finds."""
        factors = usual_factors(self.robot)
        return [factor for factor in factors if not (self.inner and factor.name == "noise")]  # it would miss the inner

    def perturbed(self, simulation: Simulation, rng: np.random.Generator) -> Scenario:
        """One short scenario, under the simulation's `perturbation`."""
        raise NotImplementedError

    def operator(self) -> Operator:
        """For `play`."""
        return Operator(self.anew(1).make_simulation())

    def scene(self) -> Scene:
        """As the policy file states it."""
        inputs = self.policy.inputs
        sensors = self.policy.metadata.sensors
        return replace(
            stored_scene(self.robot, self.policy.metadata.scene, sensors, inputs),
            lidar=Lidar.stated(sensors.get("scan"), inputs["scan"][-1]) if "scan" in inputs else None,
            cameras={"image": Camera.stated(sensors.get("image"), inputs["image"])} if "image" in inputs else {},
        )

    def make_simulation(self, conditions: Randomization = NOMINAL) -> Simulation:
        return self.simulation_of(self.scene(), conditions)

    def simulation_of(
        self, scene: Scene, conditions: Randomization, script: Callable[[Simulation], Script] = Script
    ) -> Simulation:
        policy = self.policy
        low, high = conditions.contact_stiffness
        conditions = replace(conditions, contact_stiffness=(low * self.firmness, high * self.firmness))
        config = self.suited(Config(randomize=conditions))
        fields = [field.name for field in policy.metadata.command_out]
        world = World.of(scene, config, output_of(policy), policy.scan_points().get("height_scan"), self.inner, fields)
        return Simulation(policy, world, script)

    def suited(self, config: Any) -> Any:
        """A config, with these trials' engine, number and seed, and the policy's rate."""
        rate = self.policy.metadata.control_hz
        return replace(config, engine=self.engine, device="cpu", num_envs=self.count, seed=self.seed, control_hz=rate)

    @contextmanager
    def simulation(self, conditions: Randomization = NOMINAL) -> Iterator[Simulation]:
        """A trial that diverges in it is NaN, and fails."""
        with np.errstate(all="ignore"), closing(self.make_simulation(conditions)) as simulation:
            yield simulation

    def anew(self, count: int, rng: np.random.Generator | None = None) -> Self:
        """With so many trials; and with `rng`, other ones."""
        return replace(self, asked=count, seed=int(rng.integers(2**32)) if rng else self.seed)

"""The trials and limits for an arm at a table."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from robo_rl.config import Randomization
from robo_rl.robots.description import GRAVITY
from robo_rl.scenes.camera import Camera
from robo_rl.simulation import perturbations
from robo_rl.simulation.cameras import Cameras
from robo_rl.simulation.perturbations import Factor
from robo_rl.simulation.runner import Simulation
from robo_rl.tasks.manipulation.operator import HOLD_SECONDS, ArmOperator
from robo_rl.tasks.manipulation.workcell import LENGTH
from robo_rl.trials.episodes import EpisodeTrials, TaskScript, record_limits
from robo_rl.trials.metric import Metric
from robo_rl.trials.recording import Recording, Scenario, Tick, ticker
from robo_rl.trials.signals import OF_BASE, Signal
from robo_rl.trials.trials import NOMINAL, Findings, Progress

PHYSICS_DT = 0.0025  # finer than in training, so that nothing rests on one step size
TOP_SPEED = 0.3  # m/s
CAMERA_SHARE = 0.8
SCENARIO = "randomized"
SETUP = (
    "The arm starts in a random pose that touches nothing, with any object and goal anywhere in its area. "
    "Masses, friction, play in the gears, delay and the sensors' errors differ from trial to trial."
)
RECORDED = ("tool_pos", "tool_speed", "table_force", "self_touch")


class ArmScript(TaskScript):
    """The arm starts in `pose`, with the task's own layout."""

    def __init__(self, task: Any, pose: NDArray[np.float64], simulation: Simulation) -> None:
        super().__init__(task, simulation)
        self.poses = torch.tensor(pose, dtype=torch.float32).expand(simulation.count, -1)

    def place(self) -> None:
        self.task.pose_arm(self.ids, self.poses)
        self.task.lay_out(self.ids)


class ArmTrials(EpisodeTrials):
    """A trial succeeds if the task `has_succeeded` for a second on end. Subclass it to change the rules below."""

    seconds: ClassVar[float] = 20.0  # allowed. A longer arm has a longer way back, and gets more
    least_success: ClassVar[float] = 0.9  # of the trials
    must_last: ClassVar[bool] = True  # whether that second must be the last one
    meaning: ClassVar[str] = "has_succeeded"
    usual_count = 200

    @property
    def scenarios(self) -> list[str]:
        return [SCENARIO]

    @property
    def signals(self) -> dict[str, Signal]:
        own = {
            "tool_speed": Signal("m/s", lambda scenario: scenario.run["tool_speed"]),
            "tool_height": Signal("m", lambda scenario: scenario.run["tool_pos"][..., 2]),
            "table_force": Signal("N", lambda scenario: scenario.run["table_force"]),
        }
        return own | {name: signal for name, signal in super().signals.items() if name not in OF_BASE}

    def factors(self) -> list[Factor]:
        of_objects = {"object_noise": 0.002, "object_turn_noise": 0.04} if "object_pos" in self.policy.inputs else {}
        return [
            perturbations.delay(0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6),
            perturbations.mass(1.15, 1.3, 1.5, 2.0, 2.5, 3.0, 4.0),
            *self.friction_factors(),
            perturbations.motors("motor_strength", 0.9, 0.75, 0.6, 0.5, 0.4, 0.3, 0.2),
            perturbations.noise(joint_pos_noise=0.001, **of_objects),
        ]

    def friction_factors(self) -> list[Factor]:
        of_fingers = Factor("friction", "of the fingers", {"finger_friction": 1.0}, 1.0, (0.7, 0.5, 0.3, 0.2, 0.1))
        return [of_fingers] * self.task.work.grasps

    def make_simulation(self, conditions: Randomization = NOMINAL) -> Simulation:
        task = self.make_task(conditions, PHYSICS_DT)
        inputs = self.policy.inputs
        if "image" in inputs and not task.world.cameras:  # a vision encoder's, which must cope with any look
            camera = Camera.stated(self.policy.metadata.sensors.get("image"), inputs["image"])
            task.world.cameras["image"] = Cameras(task.engine, camera, "unseen", self.seed)
        return Simulation(self.policy, task.world, partial(ArmScript, task, self.robot.default_pos))

    def operator(self) -> ArmOperator:
        return ArmOperator(self.anew(1).make_simulation(), self.seconds)

    def perturbed(
        self, simulation: Simulation, rng: np.random.Generator, tick: Tick = lambda seconds: None
    ) -> Scenario:
        """From any safe pose."""
        task = simulation.script.task
        seconds = round(self.seconds * max(round(task.cell.kinematics.length / LENGTH, 1), 1))
        simulation.script.poses = task.cell.safe_poses(simulation.count, simulation.world.generator)
        simulation.script.place()
        simulation.start()
        recording = Recording(simulation, RECORDED, lambda step: tick(step / seconds))
        for _ in range(simulation.ticks(seconds)):
            recording.run(simulation.dt)
            recording.add(achieved=task.has_succeeded().numpy())
            record_limits(recording)
        held = held_for_a_second(recording.arrays()["achieved"], simulation.dt)
        when = "for the last second of" if self.must_last else "for 1 s, within"
        succeeded = held[-1] if self.must_last else np.asarray(held.any(0))
        return recording.scenario(f"{self.meaning} {when} {seconds:g} s", succeeded, -held.sum(0))

    def run(self, rng: np.random.Generator, on_progress: Progress) -> Findings:
        with self.simulation(self.config.randomize) as simulation:
            scenarios = {SCENARIO: replace(self.perturbed(simulation, rng, ticker(1.0, on_progress)), setup=SETUP)}
            return Findings(self.metrics(scenarios[SCENARIO]) | self.limit_metrics(scenarios), scenarios)

    def metrics(self, scenario: Scenario) -> dict[str, Metric]:
        run = scenario.run
        least = min(self.least_success, CAMERA_SHARE) if "image" in self.policy.inputs else self.least_success
        seconds = round(len(run["achieved"]) * scenario.dt)
        first = np.where(scenario.succeeded, run["achieved"].argmax(0) * scenario.dt, seconds)
        weight = self.robot.mass * GRAVITY
        speeds, forces = ({SCENARIO: run[name].max(0)} for name in ("tool_speed", "table_force"))
        touched = {SCENARIO: run["self_touch"].any(0)}
        peaks = "95th percentile of the trials' peaks"
        touches = "of trials in which the arm touches itself"
        return {
            "success": Metric.of(np.mean, {SCENARIO: scenario.succeeded}, "min", least, "share", scenario.meaning),
            "time_to_goal": Metric.of(np.median, {SCENARIO: first}, "max", seconds / 2, "s", "median"),
            "tool_speed": Metric.of(np.max, speeds, "max", TOP_SPEED, "m/s", "the highest in any trial"),
            "table_force": Metric.of(partial(np.quantile, q=0.95), forces, "max", 2 * weight, "N", peaks),
            "self_contacts": Metric.of(np.mean, touched, "max", 0.05, "share", touches),
        }


def held_for_a_second(achieved: NDArray[np.float64], dt: float) -> NDArray[np.bool_]:
    """(step, trial): whether it holds from that step on for so long."""
    return np.asarray(np.lib.stride_tricks.sliding_window_view(achieved, round(HOLD_SECONDS / dt) + 1, axis=0).all(2))

"""The trials and limits for `track`. Body error and finishing are measured as mjlab does, so that figures compare."""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from robo_rl.config import Randomization
from robo_rl.motions.clip import Clip
from robo_rl.motions.dynamics import has_flight, velocities
from robo_rl.motions.landmarks import heights_of, key_points, limbs_of, pads_of, paths_of
from robo_rl.motions.stored import stored_clips
from robo_rl.quaternions import from_rotation_vector, inverse, product, rotated
from robo_rl.robots.analysis.linkage import Linkage
from robo_rl.robots.analysis.pace import REFERENCE_LEG_ON_TWO, pace
from robo_rl.robots.description import Array, Robot
from robo_rl.scenes.scene import Scene
from robo_rl.simulation.runner import Script, Simulation
from robo_rl.tasks.locomotion.trials import STRESS
from robo_rl.tasks.skills.advice import FOR_TRACKING
from robo_rl.tasks.skills.track_config import LONG
from robo_rl.tasks.skills.track_operator import TrackOperator
from robo_rl.trials.metric import Metric
from robo_rl.trials.recording import OF_LEGS, Recording, Scenario, Tick, described, mean_or_nan, ticker
from robo_rl.trials.side_by_side import Job, side_by_side
from robo_rl.trials.signals import Signal, length
from robo_rl.trials.trials import NOMINAL, Findings, Progress, Trials

SCENARIOS = {
    "nominal": "The robot plays the whole clip, facing any way and with its joints a little off. It is as modelled.",
    "stress": "The same, with 15% more mass, 16 ms of delay, noisy sensors, and a shove in every 5 s.",
}
# In leg lengths. The lengths in metres are those for a leg like the G1's.
OFF_IN_HEIGHT = 0.25 / REFERENCE_LEG_ON_TWO
BODY_ERROR, BODY_ERROR_WITH_FLIGHT = 0.04 / REFERENCE_LEG_ON_TWO, 0.05 / REFERENCE_LEG_ON_TWO
DRIFT = 0.25 / REFERENCE_LEG_ON_TWO  # after `DRIFT_SECONDS`. It may grow as the root of the time
DRIFT_SECONDS = 5.0
HEADING_ERROR = 0.15  # rad
SHOVE, SHOVE_SECONDS = 0.3, 5.0  # m/s, times the `pace`
AFTER_SECONDS = 1.0  # for which it must go on standing, once it has led out


def watched_points(robot: Robot) -> list[bool]:
    """Of the key points: the torso, and the limbs' ends."""
    trunk = len(key_points(robot)) - 3 * len(limbs := limbs_of(robot))
    return [True, *[False] * (trunk - 1), *[False, False, True] * len(limbs)]


class Gap(NamedTuple):
    """Between a robot and its clip. Axes: moment, trial."""

    body_error: Array
    height_error: Array  # the largest of the watched points'
    drift: Array
    heading_error: Array


class ClipStarts(Script):
    """Puts each robot in the first frame of its clip. With several clips, the trials take them in turn."""

    def __init__(self, clips: list[Clip], rng: np.random.Generator | None, simulation: Simulation) -> None:
        """Without `rng` the start is exact."""
        super().__init__(simulation)
        self.clips = clips
        self.rng = rng
        self.chosen = np.arange(simulation.count) % len(clips)
        self.turns = np.tile([1.0, 0, 0, 0], (simulation.count, 1))  # from each clip's world to the engine's

    def place(self) -> None:
        robot, count = self.engine.robot, self.simulation.count
        qpos = np.array([clip.qpos[0] for clip in self.clips])[self.chosen]
        qvel = np.array([velocities(clip)[0] * (not clip.lead) for clip in self.clips])[self.chosen]
        if self.rng:
            self.turns = from_rotation_vector(np.outer(self.rng.uniform(-np.pi, np.pi, count), [0, 0, 1]))
            bent = self.rng.uniform(-0.03, 0.03, (count, len(robot.joints)))
            bent[:, Linkage(robot.model, robot.joints).in_loops] = 0
            qpos[:, 7:] = (qpos[:, 7:] + bent).clip(*robot.finite_limits(range(len(robot.joints))))
        qpos[:, 2] -= heights_of(robot, qpos, pads_of(robot)).min(1).clip(max=0)
        qpos[:, :7] = np.hstack([rotated(self.turns, qpos[:, :3]), product(self.turns, qpos[:, 3:7])])
        qvel[:, :3] = rotated(self.turns, qvel[:, :3])
        self.engine.store_coordinates(torch.tensor(qpos), torch.tensor(qvel))
        self.engine.control[:] = self.engine.joint_pos[:, robot.driven]
        self.simulation.set_command(clip=self.chosen)


class TrackTrials(Trials):
    needs_free_base = True
    known_causes = FOR_TRACKING

    @property
    def usual_count(self) -> int:
        return 100 if self.seconds < LONG else 50

    @property
    def count_between_rounds(self) -> int:
        return int(np.clip(100 * LONG / self.seconds, 16, 100))

    @property
    def beyond_practice(self) -> tuple[str, ...]:
        """The clip itself may ask for them."""
        return "torque_saturation", "joint_speed", "limit_hits", "foot_impact"

    @cached_property
    def clips(self) -> list[Clip]:
        stored = stored_clips(self.policy.metadata.motions, self.robot)
        return [clip.resampled(self.policy.metadata.control_hz) for clip in stored]

    @property
    def seconds(self) -> float:
        return max(clip.seconds + AFTER_SECONDS * bool(clip.lead) for clip in self.clips)

    @property
    def scenarios(self) -> list[str]:
        return [*SCENARIOS]

    @property
    def signals(self) -> dict[str, Signal]:
        units = {"body_error": "m", "drift": "m", "heading_error": "rad"}
        return {name: Signal(unit, partial(_recorded, name)) for name, unit in units.items()} | super().signals

    def make_simulation(self, conditions: Randomization = NOMINAL) -> Simulation:
        starts = partial(ClipStarts, self.clips, np.random.default_rng([self.seed, 1]))
        return self.simulation_of(Scene(self.robot), conditions, starts)

    def operator(self) -> TrackOperator:
        starts = partial(ClipStarts, self.clips, None)
        return TrackOperator(self.anew(1).simulation_of(Scene(self.robot), NOMINAL, starts), self.clips)

    def run(self, rng: np.random.Generator, on_progress: Progress) -> Findings:
        jobs = [Job(NOMINAL, self._play), Job(STRESS, partial(self._play, shoves=rng))]
        nominal, stressed = side_by_side(self, jobs, ticker(2 * self.seconds, on_progress))
        with np.errstate(all="ignore"):  # a diverged trial is NaN
            return Findings(self._metrics(nominal), described((nominal, stressed), SCENARIOS))

    def perturbed(self, simulation: Simulation, rng: np.random.Generator) -> Scenario:
        simulation.place()
        simulation.start()
        return self._play(simulation, lambda seconds: None, rng)

    def _play(self, simulation: Simulation, tick: Tick, shoves: np.random.Generator | None = None) -> Scenario:
        recording = Recording(simulation, OF_LEGS, tick)
        ticks = simulation.ticks(self.seconds)
        between = ticks // math.ceil(self.seconds / SHOVE_SECONDS)
        for step in range(ticks):
            if shoves and step % between == between // 2:
                simulation.shove(SHOVE * pace(self.robot), shoves)
            recording.run(simulation.dt)
        gap, counted = self._gaps(recording.arrays("base_pos", "base_quat", "joint_pos"), simulation.script)
        most = OFF_IN_HEIGHT * self.robot.leg_length
        astray = ~(gap.height_error <= most) & counted
        meaning = f"the torso and the limbs' ends are never {most:.2g} m off the clip in height"
        badness = astray.mean(0) + gap.body_error.mean(0)
        scenario = recording.scenario(meaning, np.asarray(~astray.any(0)), badness)
        scenario.run.update(gap._asdict())
        return scenario

    def _gaps(self, run: dict[str, Array], starts: ClipStarts) -> tuple[Gap, NDArray[np.bool_]]:
        """And the steps that count: a clip that ends in mid-motion can't be held to its last frame."""
        steps, count = run["base_pos"].shape[:2]
        gaps, counted = np.zeros((len(Gap._fields), steps, count)), np.ones((steps, count), bool)
        qpos = np.concatenate([run["base_pos"], run["base_quat"], run["joint_pos"]], 2)
        for trial, (chosen, turn) in enumerate(zip(starts.chosen, starts.turns, strict=True)):
            clip = self.clips[chosen]
            frames = np.arange(1, steps + 1).clip(max=len(clip.qpos) - 1)
            points, quats = (each[frames] for each in self._paths[chosen])
            gaps[..., trial] = gap_between(self.robot, qpos[:, trial], rotated(turn, points), product(turn, quats))
            counted[len(clip.qpos) - 1 :, trial] = clip.lead
        return Gap(*gaps), counted

    @cached_property
    def _paths(self) -> list[tuple[Array, Array]]:
        """Of each clip: its key points, and its torso's orientation."""
        paths = (paths_of(self.robot, clip.qpos, key_points(self.robot)) for clip in self.clips)
        return [(points, quats[:, 0]) for points, quats in paths]

    def _metrics(self, nominal: Scenario) -> dict[str, Metric]:
        """Over the clips themselves, without their leads, in the trials that finish. The worst clip counts."""
        run, leg = nominal.run, self.robot.leg_length
        found: dict[str, list[Metric]] = {"body_error": [], "drift": [], "heading_error": []}
        for index, clip in enumerate(self.clips):
            own = np.arange(len(nominal.succeeded)) % len(self.clips) == index
            steps = slice(clip.lead, len(clip.qpos) - 1 - clip.lead)
            flies = has_flight(self.robot, clip)
            most_error = round((BODY_ERROR_WITH_FLIGHT if flies else BODY_ERROR) * leg, 3)
            most_drift = round(DRIFT * leg * max(clip.seconds / DRIFT_SECONDS, 1) ** 0.5, 2)
            for name, values, limit, unit, meaning in (
                ("body_error", run["body_error"][steps].mean(0), most_error, "m", "mean distance of the key points"),
                ("drift", run["drift"][steps][-1], most_drift, "m", "of the torso, at the end"),
                ("heading_error", run["heading_error"][steps].mean(0), HEADING_ERROR, "rad", "of the torso, mean"),
            ):
                value = mean_or_nan(values[own & nominal.succeeded])
                metric = Metric(value, "max", limit, unit, f"{meaning}: {clip.name}", {"nominal": values * own})
                found[name] += [metric] * bool(own.any())
        return {
            name: max(each, key=lambda one: (not one.passed, one.value / one.limit)) for name, each in found.items()
        }


def gap_between(robot: Robot, qpos: Array, wanted: Array, wanted_quat: Array) -> Gap:
    """Of one trial. `wanted` are the clip's key points, which are first moved to the torso's x, y and heading."""
    points, quats = paths_of(robot, np.nan_to_num(qpos), key_points(robot))
    points[~np.isfinite(qpos).all(1)] = np.nan
    w, _, _, z = product(quats[:, 0], inverse(wanted_quat)).T
    yaw = 2 * np.arctan2(z * np.sign(w), np.abs(w))
    level = np.array([1.0, 1.0, 0.0])
    turn = from_rotation_vector(np.outer(yaw, [0, 0, 1]))[:, None]
    errors = points - points[:, :1] * level - rotated(turn, wanted - wanted[:, :1] * level)
    off = np.abs(errors[:, watched_points(robot), 2]).max(1)
    return Gap(length(errors).mean(1), off, length((points - wanted)[:, 0, :2]), np.abs(yaw))


def _recorded(name: str, scenario: Scenario) -> Array:
    return scenario.run[name]

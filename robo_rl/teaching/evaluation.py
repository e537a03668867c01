"""Tries what has been learned against the starting policy, and exports the best."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from robo_rl.datasets.episode import Episode
from robo_rl.evaluation.check import check
from robo_rl.files import write_atomically
from robo_rl.learn.offpolicy.methods import Method
from robo_rl.teaching.run import TeachingRun
from robo_rl.teaching.scores import START, Candidate, Scores

EVERY_SECONDS = 120  # of recorded time between candidates, in the simulator
SEEDS = 2**31  # the simulator's trials are on one from here up, which leaves the usual ones to `check`
TURN_TRIALS, TURN_FAILURES = 10, 5  # either ends a policy's turn in practice
IDLE_EPISODES = 3  # with no trial of the newest candidate among them, after which a fresher one takes its place


class Evaluation:
    """In the simulator the trials are `check`'s. But that would misjudge a correction for a real robot's faults, or a
    goal that only the operator knows. There the trials are episodes of practice, from number `first_episode` on.
    """

    def __init__(self, run: TeachingRun, method: Method, first_episode: int | None) -> None:
        self.run = run
        self.method = method
        self.first_episode = first_episode
        self._trials: dict[int, tuple[int, bool]] = {}  # by episode: the candidate, and whether it succeeded by itself
        self._episodes_at_entry = 0
        config = run.task.config
        simulated = {"randomize": asdict(config.randomize), "robot": config.robot, "trials": run.config.trials}
        conditions = json.loads(json.dumps(simulated if first_episode is None else {"first_episode": first_episode}))
        if run.scores_file.exists():
            self.scores = Scores.load(run.scores_file, len(method.averaged)).under(conditions)
        elif not method.updates:
            self.scores = Scores(conditions, Candidate(START, 0) if run.base else None, [])
        elif run.base:  # it has learned without trials, as `imitate` does
            taught = Candidate(START + 1, method.updates, method.averaged.clone(), has_won=True)
            self.scores = Scores(conditions, Candidate(START, 0), [taught])
        else:
            self.scores = Scores(conditions, Candidate(START, method.updates, method.averaged.clone()), [])
        self._saved: Any = None

    @property
    def trust(self) -> float:
        """How often the base policy succeeds by itself. It is taken to be good until it has failed."""
        start = self.scores.start
        return (start.successes + 1) / (start.trials + 1) if start and self.run.base else 0.0

    @property
    def on_trial(self) -> int | None:
        """The number of the candidate whose turn it is in practice."""
        if self.first_episode is None:
            return None
        return next(
            (candidate.number for candidate in self.scores.candidates if not _has_had_its_turn(candidate)), None
        )

    def note(self, number: int, episode: Episode) -> None:
        if self.first_episode is not None and number >= self.first_episode and "trial" in episode.columns:
            unaided = episode.outcome == "success" and not episode.columns["intervention"].any()
            self._trials[number] = int(episode.columns["trial"][0]), unaided

    def advance(self, kept: list[int], on_progress: Callable[[float], None]) -> None:
        """Brings the scores up to date, and enters the present weights if it is time. `kept` are episodes' numbers."""
        if self.first_episode is not None:
            self._count_episodes(kept)
        elif kept:
            run = self.run
            candidates = self.scores.candidates
            interval = run.config.learner.updates_per_step * EVERY_SECONDS * run.layout.control_hz
            if self.method.updates >= (candidates[-1].updates if candidates else 0) + interval:
                self.scores = self._with_latest()
            self._simulate(on_progress)
        self._save()

    def _count_episodes(self, kept: list[int]) -> None:
        trials = {number: self._trials[number] for number in kept if number in self._trials}
        for candidate in self.scores.candidates:
            outcomes = [unaided for whose, unaided in trials.values() if whose == candidate.number]
            candidate.successes = sum(outcomes)
            candidate.trials = len(outcomes)
        newest = self.scores.learned[-1] if self.scores.learned else None
        is_tried = newest and any(trials.get(number, [None])[0] == newest.number for number in kept[-IDLE_EPISODES:])
        is_idle = not is_tried and len(kept) >= self._episodes_at_entry + IDLE_EPISODES
        if not newest or _has_had_its_turn(newest) or is_idle:
            scores = self.scores
            self.scores = self._with_latest()
            self._episodes_at_entry = self._episodes_at_entry if scores is self.scores else len(kept)

    def _with_latest(self) -> Scores:
        return (
            self.scores.with_candidate(self.method.updates, self.method.averaged)
            if self.method.updates
            else self.scores
        )

    def _simulate(self, on_progress: Callable[[float], None]) -> None:
        run = self.run
        config = self.run.task.config
        for candidate in [candidate for candidate in self.scores.candidates if not candidate.trials]:
            on_progress(0.0)
            with TemporaryDirectory() as folder:
                run.export(candidate.weights, {}, file := Path(folder, "policy.onnx"))
                report = check(
                    file,
                    config.robot if run.robot_is_named else None,
                    seed=SEEDS + config.seed % SEEDS,
                    trials=run.config.trials,
                    randomize=asdict(config.randomize) if "randomize" in run.task.trials.takes else None,
                    task=type(run.task),
                    on_progress=on_progress,
                    **{name: getattr(config, name) for name in ("repair", "package_path", "xacro_args")},
                )
            candidate.trials = report.trials
            candidate.successes = round(min(rate.value for rate in report.rates.values()) * report.trials)
            self._save()

    def _save(self) -> None:
        if self._saved != (entries := [candidate.as_dict() for candidate in self.scores.candidates]):
            self.scores.save(self.run.scores_file)
            self._saved = entries

    def export(self, counts: dict[str, int], on_progress: Callable[[float], None]) -> Scores:
        """Writes the best policy, and the latest. Returns the scores by which it chose."""
        run = self.run
        updates = self.method.updates
        scores = self._with_latest()
        if self.first_episode is None and updates:  # in practice, the candidate whose turn it is stays
            self.scores = scores
            self._simulate(on_progress)
        best = scores.best
        told = counts | {"evaluation": described(scores)}
        run.export(self.method.averaged if updates else None, told | {"updates": updates}, run.latest_file)
        if best and (best.updates != updates or best.weights is None):
            run.export(best.weights, told | {"updates": best.updates})
        else:
            write_atomically(run.policy_file, run.latest_file.read_bytes())
        return scores


def _has_had_its_turn(candidate: Candidate) -> bool:
    return candidate.trials >= TURN_TRIALS or candidate.trials - candidate.successes >= TURN_FAILURES


def described(scores: Scores) -> dict[str, Any]:
    """For the console, and for a policy's provenance."""
    keys = ("updates", "successes", "trials")
    roles = {"best": scores.best, "start": scores.start}
    told = {role: each and {key: getattr(each, key) for key in keys} for role, each in roles.items()}
    return told | {"summary": scores.summary()}

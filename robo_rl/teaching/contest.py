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
from robo_rl.teaching.lesson import Lesson
from robo_rl.teaching.scoreboard import START, Entrant, Scoreboard

EVERY_SECONDS = 120  # of recorded time between entrants, in the simulator
SEEDS = 2**31  # the simulator's trials are on one from here up, which leaves the usual ones to `check`
TURN_TRIALS, TURN_FAILURES = 10, 5  # either ends a policy's turn on the rig
IDLE_EPISODES = 3  # with no trial of the newest entrant among them, after which a fresher one takes its place


class Contest:
    """In the simulator the trials are `check`'s. But that would misjudge a correction for a real arm's faults, or a
    goal that only the operator knows. There the trials are episodes of practice, from number `first_episode` on.
    """

    def __init__(self, lesson: Lesson, method: Method, first_episode: int | None) -> None:
        self.lesson, self.method, self.first_episode = lesson, method, first_episode
        self._trials: dict[int, tuple[int, bool]] = {}  # by episode: the entrant, and whether it succeeded by itself
        self._episodes_at_entry = 0
        config = lesson.task.config
        simulated = {"randomize": asdict(config.randomize), "robot": config.robot, "trials": lesson.config.trials}
        conditions = json.loads(json.dumps(simulated if first_episode is None else {"first_episode": first_episode}))
        if lesson.scores.exists():
            self.board = Scoreboard.load(lesson.scores, len(method.averaged)).under(conditions)
        elif not method.updates:
            self.board = Scoreboard(conditions, Entrant(START, 0) if lesson.base else None, [])
        elif lesson.base:  # it has learned without trials, as `imitate` does
            taught = Entrant(START + 1, method.updates, method.averaged.clone(), has_won=True)
            self.board = Scoreboard(conditions, Entrant(START, 0), [taught])
        else:
            self.board = Scoreboard(conditions, Entrant(START, method.updates, method.averaged.clone()), [])
        self._saved: Any = None

    @property
    def trust(self) -> float:
        """How often the base policy succeeds by itself. It is taken to be good until it has failed."""
        start = self.board.start
        return (start.successes + 1) / (start.trials + 1) if start and self.lesson.base else 0.0

    @property
    def on_trial(self) -> int | None:
        """The number of the entrant whose turn it is on the rig."""
        if self.first_episode is None:
            return None
        return next((entrant.number for entrant in self.board.entrants if not _has_had_its_turn(entrant)), None)

    def note(self, number: int, episode: Episode) -> None:
        if self.first_episode is not None and number >= self.first_episode and "trial" in episode.columns:
            unaided = episode.outcome == "success" and not episode.columns["intervention"].any()
            self._trials[number] = int(episode.columns["trial"][0]), unaided

    def advance(self, kept: list[int], on_progress: Callable[[float], None]) -> None:
        """Brings the scores up to date, and enters the present weights if it is time. `kept` are episodes' numbers."""
        if self.first_episode is not None:
            self._count_episodes(kept)
        elif kept:
            lesson, entrants = self.lesson, self.board.entrants
            interval = lesson.config.learner.updates_per_step * EVERY_SECONDS * lesson.layout.control_hz
            if self.method.updates >= (entrants[-1].updates if entrants else 0) + interval:
                self.board = self._with_latest()
            self._simulate(on_progress)
        self._save()

    def _count_episodes(self, kept: list[int]) -> None:
        trials = {number: self._trials[number] for number in kept if number in self._trials}
        for entrant in self.board.entrants:
            outcomes = [unaided for whose, unaided in trials.values() if whose == entrant.number]
            entrant.successes, entrant.trials = sum(outcomes), len(outcomes)
        newest = self.board.learned[-1] if self.board.learned else None
        is_tried = newest and any(trials.get(number, [None])[0] == newest.number for number in kept[-IDLE_EPISODES:])
        is_idle = not is_tried and len(kept) >= self._episodes_at_entry + IDLE_EPISODES
        if not newest or _has_had_its_turn(newest) or is_idle:
            board, self.board = self.board, self._with_latest()
            self._episodes_at_entry = self._episodes_at_entry if board is self.board else len(kept)

    def _with_latest(self) -> Scoreboard:
        return self.board.with_entrant(self.method.updates, self.method.averaged) if self.method.updates else self.board

    def _simulate(self, on_progress: Callable[[float], None]) -> None:
        lesson, config = self.lesson, self.lesson.task.config
        for entrant in [entrant for entrant in self.board.entrants if not entrant.trials]:
            on_progress(0.0)
            with TemporaryDirectory() as folder:
                lesson.export(entrant.weights, {}, file := Path(folder, "policy.onnx"))
                report = check(
                    file,
                    config.robot if lesson.robot_is_named else None,
                    seed=SEEDS + config.seed % SEEDS,
                    trials=lesson.config.trials,
                    randomize=asdict(config.randomize),
                    on_progress=on_progress,
                    **{name: getattr(config, name) for name in ("repair", "package_path", "xacro_args")},
                )
            entrant.successes, entrant.trials = round(report.metrics["success"].value * report.trials), report.trials
            self._save()

    def _save(self) -> None:
        if self._saved != (scores := [entrant.as_dict() for entrant in self.board.entrants]):
            self.board.save(self.lesson.scores)
            self._saved = scores

    def export(self, counts: dict[str, int], on_progress: Callable[[float], None]) -> Scoreboard:
        """Writes the best policy, and the latest. Returns the scores by which it chose."""
        lesson, updates, board = self.lesson, self.method.updates, self._with_latest()
        if self.first_episode is None and updates:  # on the rig, the entrant whose turn it is stays
            self.board = board
            self._simulate(on_progress)
        best, told = board.best, counts | {"evaluation": described(board)}
        lesson.export(self.method.averaged if updates else None, told | {"updates": updates}, lesson.latest_file)
        if best and (best.updates != updates or best.weights is None):
            lesson.export(best.weights, told | {"updates": best.updates})
        else:
            write_atomically(lesson.policy_file, lesson.latest_file.read_bytes())
        return board


def _has_had_its_turn(entrant: Entrant) -> bool:
    return entrant.trials >= TURN_TRIALS or entrant.trials - entrant.successes >= TURN_FAILURES


def described(board: Scoreboard) -> dict[str, Any]:
    """For the console, and for a policy's provenance."""
    keys, entrants = ("updates", "successes", "trials"), {"best": board.best, "start": board.start}
    scores = {role: entrant and {key: getattr(entrant, key) for key in keys} for role, entrant in entrants.items()}
    return scores | {"summary": board.summary()}

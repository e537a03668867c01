"""The learner. It meets the actor only through files, so either can die and start again with nothing lost."""

import json
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from robo_rl.datasets.dataset import Dataset
from robo_rl.datasets.episode import Columns, Episode
from robo_rl.errors import InputError, TrainingError, first_line
from robo_rl.learn.offpolicy.actors import features_of
from robo_rl.learn.offpolicy.methods import METHODS
from robo_rl.learn.offpolicy.replay import Replay, Steps, steps_of
from robo_rl.learn.tensor_files import read_tensors, write_tensors
from robo_rl.tasks import find_task
from robo_rl.teaching.classifier import train_classifier
from robo_rl.teaching.evaluation import Evaluation, described
from robo_rl.teaching.run import TeachingRun
from robo_rl.vision.images import as_input, prepared

ROBOTS = 16  # simulated, for the examples in the policy file
TURN = 0.25  # s of updates between looks at the dataset
CHECKPOINT_SECONDS = 5.0
SAME = 1e-3  # rad within which a target was executed as it was asked
Tell = Callable[[Mapping[str, Any]], None]


class Learner:
    def __init__(self, run: TeachingRun, dataset: Dataset, first_trial: int | None = None) -> None:
        """With `first_trial`, policies are scored by the episodes from that number on; else by `check`."""
        self.run = run
        self.dataset = dataset
        self.replay = Replay(run.teaching.blur)
        config = run.config.learner
        self.method = METHODS[config.method](*run.sizes, config, run.task.config.seed, bool(run.base))
        if run.checkpoint.exists():
            try:
                self.method.load_state_dict(read_tensors(run.checkpoint)[0])
            except ValueError as error:
                raise InputError(
                    f"{run.checkpoint} does not fit: {error}. Move it away to learn anew from the dataset"
                ) from None
        self.evaluation = Evaluation(run, self.method, first_trial)

    def read_episodes(self) -> None:
        known = self.replay.episodes
        self.replay.episodes = {n: known[n] if n in known else self._read(n) for n in self.dataset.kept()}

    def _read(self, number: int) -> Steps:
        self.evaluation.note(number, episode := self.dataset.episode(number))
        return self._steps(episode)

    @torch.no_grad()
    def _steps(self, episode: Episode) -> Steps:
        run = self.run
        columns = episode.columns
        rows = []
        state = None
        for index, operated in enumerate(columns["intervention"]):
            inputs = {name: values[index : index + 1] for name, values in columns.items()}
            if run.eyes or "image" in run.names:
                inputs["image"] = as_input(prepared(inputs["image"][0], run.image_size))[None]
            row, state = run.with_fronts(inputs, None if operated else state)
            rows.append(row)
            state = None if operated else state
        values = {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
        blank = np.zeros((len(episode), run.controller.state_size), np.float32)
        values["state"] = torch.tensor(columns.get("controller_state", blank))
        features, memory = features_of(run.teaching, values)
        rewards = torch.tensor(columns["reward"])
        operated = torch.tensor(columns["intervention"])
        return steps_of(
            features, self._actions(columns, memory), rewards, operated, episode.outcome, run.config.learner
        )

    def _actions(self, columns: Columns, memory: Tensor) -> Tensor:
        if not self.run.teaching.quasi_static:
            return torch.tensor(columns["controller_action"])
        actions = self.run.teaching.action_for(torch.tensor(columns["executed_action"]), memory)
        if columns.get("network_action", np.zeros(0)).shape == actions.shape:
            # Where the policy's target went out unchanged, its own action is the truer one: at a wall it shows a push.
            as_asked = np.abs(columns["executed_action"] - columns["policy_action"]).max(1) < SAME
            as_asked &= ~columns["intervention"] & np.isfinite(columns["network_action"]).all(1)
            actions[as_asked] = torch.tensor(columns["network_action"][as_asked])
        return actions

    @property
    def owed(self) -> int:
        """The updates that the data so far allows, and that have yet to be done."""
        steps = len(self.replay) if self.method.can_learn(self.replay) else 0
        allowed = int(self.run.config.learner.updates_per_step * steps)
        return max(allowed + self.method.offline - self.method.updates, 0)

    def save(self) -> None:
        write_tensors(self.run.checkpoint, self.method.state_dict(), {})
        self.publish()

    def publish(self) -> None:
        write_tensors(self.run.published, {"weights": self.method.actor.weights}, {})

    @property
    def counts(self) -> dict[str, int]:
        return {"steps": len(self.replay), "episodes": len(self.replay.episodes), "updates": self.method.updates}

    def export(self) -> None:
        """The latest weights, untried."""
        self.run.export(self.method.averaged if self.method.updates else None, self.counts)

    def serve(self, requests: "queue.SimpleQueue[str]", tell: Tell) -> None:
        """Until the request is `end`."""
        saved = time.monotonic()
        saved_updates = self.method.updates
        request = ""
        evaluation = self.evaluation
        while request != "end":
            self._catch_up(tell)
            end = time.monotonic() + TURN
            count = self.owed
            for _ in range(count):
                self.method.update(self.replay, evaluation.trust)
                if time.monotonic() > end:
                    break
            if count:
                self.publish()
            if self.method.updates != saved_updates and time.monotonic() - saved > CHECKPOINT_SECONDS:
                self.save()
                saved = time.monotonic()
                saved_updates = self.method.updates
            scores = {"evaluation": described(evaluation.scores), "on_trial": evaluation.on_trial}
            tell({"updates": self.method.updates, "owed": self.owed, "job": None} | scores)
            try:
                request = requests.get(timeout=0.0 if self.owed else 0.05)
            except queue.Empty:
                continue
            if request in ("export", "end"):
                self.save()
                self._catch_up(tell)
                scores = described(evaluation.export(self.counts, self._progress("trials", tell)))
                tell({"note": f"Wrote {self.run.policy_file}. {scores['summary']}", "evaluation": scores})
            elif request == "classify":
                self._classify(tell)

    def _catch_up(self, tell: Tell) -> None:
        self.read_episodes()
        self.evaluation.advance([*self.replay.episodes], self._progress("trials", tell))

    def _classify(self, tell: Tell) -> None:
        run = self.run
        progress = self._progress("classifier", tell)
        progress(0.0)
        try:
            report = train_classifier(self.dataset, run.teaching, run.classifier, on_progress=progress)
            tell({"classifier": report})
        except InputError as error:
            tell({"note": str(error)})

    def _progress(self, job: str, tell: Tell) -> Callable[[float], None]:
        """Of a job for which learning waits."""
        return lambda share: tell({"job": {"name": job, "share": round(share, 2)}, "owed": self.owed})


def main() -> None:
    """Requests are lines on standard input, whose end ends it. News is JSON lines on standard output."""
    folder, task_source, first_trial = sys.argv[1:]
    requests = queue.SimpleQueue[str]()
    signal.signal(signal.SIGTERM, lambda *_: requests.put("end"))
    with suppress(AttributeError, OSError):
        os.nice(10)  # the robot comes first
    torch.set_num_threads(1)

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line.strip())
        requests.put("end")

    def tell(news: Mapping[str, Any]) -> None:
        with suppress(OSError):
            os.write(sys.stdout.fileno(), json.dumps(news).encode() + b"\n")

    threading.Thread(target=listen, daemon=True).start()
    try:
        with FileLock(Path(folder, ".learner.lock")):  # one whose actor was killed may still be saving
            run = TeachingRun.open(folder, find_task(task_source), ROBOTS)
            Learner(run, Dataset(folder), json.loads(first_trial)).serve(requests, tell)
    except (InputError, TrainingError, OSError) as error:
        tell({"note": f"the learner stopped: {first_line(error)}"})
        os._exit(1)
    os._exit(0)  # the listening thread may hold standard input's lock


if __name__ == "__main__":
    main()

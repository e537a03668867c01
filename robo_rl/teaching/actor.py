"""One control tick: who drives, what is recorded, and when an episode ends. It never waits for anything."""

import math
import time
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from robo_rl.datasets.episode import Outcome
from robo_rl.learn.offpolicy.actors import features_of
from robo_rl.policy.metadata import OBJECT_POSE
from robo_rl.robots.description import Array
from robo_rl.tasks.task import Task
from robo_rl.teaching.controls import SILENCE, Controls
from robo_rl.teaching.episode_log import EpisodeLog
from robo_rl.teaching.leader import Leader
from robo_rl.teaching.run import TeachingRun
from robo_rl.teaching.scores import START
from robo_rl.teaching.success_detector import SuccessDetector
from robo_rl.teaching.task_state import Sensed, Snapshot, new_goal
from robo_rl.vision.images import as_input

Mode = Literal["pause", "demonstrate", "practise"]
# An episode is followed by a tick in which its last target goes out, and then by a reset or a wait for one.
Stage = Literal["episode", "ended", "teleport", "resetting", "waiting"]
ENDINGS: dict[str, Outcome] = {"success": "success", "failure": "failure", "reset": "cut", "discard": "cut"}
OVERTIME = 3  # times its length, for an episode that the operator is driving or that is about to succeed
LATE_MARK = 1.0  # s after an episode has ended, in which a mark was still meant for it


class Trial(NamedTuple):
    """A policy that is being scored. It drives whole episodes, without exploring."""

    candidate: int
    network: Any


class Actor:
    def __init__(
        self, run: TeachingRun, task: Task, controls: Controls, log: EpisodeLog, leader: Leader | None
    ) -> None:
        """`task` is the environment's: the run's own in the simulator, and else a copy that holds what is sensed."""
        self.run = run
        self.task = task
        self.teaching = run.teaching
        self.controls = controls
        self.log = log
        self.leader = leader
        self.can_teleport = task is run.task
        self.teleports = self.can_teleport and run.config.reset == "auto"
        self.detector = SuccessDetector(task, run.config.reward)
        self.network = run.new_actor(None)  # another thread replaces it, whole
        self.wanted_trial: Trial | None = None  # likewise
        self._trial: Trial | None = None  # that this episode is
        self._was_trial = False  # the episode that began last
        self.mode: Mode = "pause"
        self.stage: Stage = "episode"
        self.ticks = self.rows = self.streak = 0
        self.is_moving = False  # whether the robot is under a command, and not at rest
        self.snapshot: Snapshot | None = None  # for the console's picture
        self.driver = "nobody"
        self.state: dict[str, Any] = {"tick": -1}  # for the console
        seed = [run.task.config.seed, len(log.history())]
        self._rng = np.random.default_rng(seed)
        self._generator = torch.Generator().manual_seed(int(self._rng.integers(2**32)))
        self._pending: dict[str, Any] | None = None  # a row that lacks only its executed action
        self._ending: tuple[Outcome, bool] = ("cut", False)
        self._ended_at = -math.inf  # the tick at which an episode last did
        self._was_paused = False  # in this episode
        self._at_takeover: tuple[Array, Array] | None = None  # the applied targets, and the leader's joints
        self._script: Iterator[Array] = iter(())
        self._controller_state = torch.zeros(1, run.controller.state_size)
        self._forget()

    def _forget(self) -> None:
        self._base_state: Array | None = None
        self._memory = torch.zeros(1, self.network.memory_size)

    def interrupt(self) -> None:
        """The robot has gone safe, so the last target may never have gone out."""
        self._pending = None
        self.mode = "pause"
        self.driver = "nobody"
        self._controller_state.zero_()
        self.controls.halt(None)
        self.controls.halted = False
        self.controls.requests()
        if self.rows:
            self.log.finish(*self._ending if self.stage == "ended" else ("cut", False))
        if self.rows or self.stage != "episode":  # the scene is no longer one to start from
            self.stage = "teleport" if self.teleports else "waiting"
        self.rows = self.streak = 0

    @torch.no_grad()
    def tick(self, sensed: Sensed) -> Array:
        """The motor command."""
        self.ticks += 1
        takeover = self.controls.takeover
        self._sensed = sensed
        if self._pending:
            self.log.append(self._pending | {"executed_action": sensed.inputs["applied_target"]})
            self._pending = None
        ending = self._obey(self.controls.requests())
        if self.stage == "ended":
            self._begin_reset()
        inputs = {name: values[None] for name, values in sensed.inputs.items()} | {"command": self.task.command.numpy()}
        if sensed.image is not None:
            inputs["image"] = as_input(sensed.image)[None]
        values, self._base_state = self.run.with_fronts(inputs, self._base_state)
        features, memory = features_of(self.teaching, values | {"state": self._controller_state})

        motion = self._operator_motion(takeover)
        if self.controls.halted:
            self.controls.halted = False
            self.mode = "pause"
            motion = None
        if sensed.blind and self.mode != "pause":
            self.controls.say(f"Paused: {sensed.blind}")
            self.mode = "pause"
        if self.mode == "pause" and self.stage == "resetting":  # or the script would go on later, unasked
            self.stage = "waiting"
        practises = self.mode == "practise" and self.stage == "episode"
        if self.stage == "episode" and (self._was_paused or not self.rows):  # the next row begins an episode
            self._trial = self._next_trial() if practises and motion is None else None
        row = self._proposal(features, memory, practises)
        row["intervention"] = motion is not None
        self.driver = "operator" if motion is not None else "policy" if practises else "nobody"
        is_recording = self.stage == "episode" and self.mode != "pause"
        # A scene that moves by itself leaves no gap in an episode: when the operator lets go, the controls are centred.
        coasts = not self.teaching.quasi_static and is_recording and bool(self.rows) and not self._was_paused
        if self.driver == "nobody":
            motion = np.zeros(len(self.teaching.axes)) if coasts else self._scripted_motion()
        self.is_moving = motion is not None or practises
        if motion is not None:
            target = self.teaching.steer(motion, sensed.inputs, memory)[0].numpy()
        else:
            target = row["policy_action"] if practises else self.teaching.rest(sensed.inputs)
        row["operator_action"] = target if self.driver == "operator" else np.full_like(target, math.nan)
        if not self.teaching.quasi_static:
            row |= self._carry_state(motion, row["network_action"], memory)
        if self.driver != "policy":
            self._forget()

        if self._was_paused and self.rows and self.stage == "episode":  # the scene may have changed unrecorded
            if ending:
                self._end(ending)
            elif self.driver != "nobody":
                self.log.finish("cut")
                self.rows = self.streak = 0
        is_under_way = self.driver != "nobody" or coasts or (self.streak and not self._was_paused)
        self._was_paused = self.mode == "pause" or (self._was_paused and self.driver == "nobody")
        if self.stage == "episode" and (ending or (is_recording and is_under_way)):
            row |= sensed.inputs | {name: values[name][0] for name in (*OBJECT_POSE, "command") if name in values}
            row |= {"trial": self._trial.candidate} if self._trial else {}
            row |= {} if sensed.image is None else {"image": sensed.image}
            self._record(row, ending == "success" or self.detector.goal_holds(sensed), ending)
        self.snapshot = Snapshot.of(self.task)
        self.state = self._described(memory)
        return target.astype(float)

    def _obey(self, requests: list[str]) -> str | None:
        """Returns how the operator ends the episode, if so."""
        ending = None
        for step in requests:
            is_late = (self.ticks - self._ended_at) * self.task.dt < LATE_MARK or self.stage != "episode"
            if step in ENDINGS and is_late and (step != "reset" or self.rows):
                self.controls.say("That episode had already ended. To drop it, choose it in the list")
            elif step in ("demonstrate", "practise"):
                self.mode = step  # type: ignore[assignment]
                self._ended_at = -math.inf
            elif step == "ready" and self.stage in ("waiting", "resetting"):
                self.stage = "episode"
            elif step in ENDINGS and self.stage == "episode" and self.rows:
                ending = step
            elif step == "reset" and self.stage != "ended":
                self.stage = "ended"
        return ending

    def _operator_motion(self, takeover: Any) -> Array | None:
        at_takeover = self._at_takeover
        self._at_takeover = None
        if takeover is None:
            return None
        if time.monotonic() - takeover.heard > SILENCE and not self.run.config.lockstep:
            self.controls.halt("the console went silent during a takeover")
        elif takeover.motion is not None:
            return takeover.motion
        elif self.leader and (joints := self.leader.joints()) is not None:
            applied = self._sensed.inputs["applied_target"]
            self._at_takeover = at_takeover or (applied.copy(), joints.copy())
            return self.teaching.follow(applied, joints, self._at_takeover)
        else:
            self.controls.halt("the leader arm does not answer")
        return None

    def _next_trial(self) -> Trial | None:
        """The starting policy has its trials in a row. Later ones take every second episode."""
        trial = self.wanted_trial
        return trial if trial and (trial.candidate == START or not self._was_trial) else None

    def _proposal(self, features: Tensor, memory: Tensor, practises: bool) -> dict[str, Any]:
        """The network's action and its motor command. They are NaN unless the policy practises."""
        if not practises:
            sizes = {"network_action": self.run.controller.action_size, "policy_action": len(self.run.layout.joints)}
            return {name: np.full(size, math.nan) for name, size in sizes.items()}
        network = self._trial.network if self._trial else self.network
        if self.run.config.learner.method == "rlpd" and not self._trial:
            action = network.sample(features, self._generator)[0]
        else:
            action, self._memory = network(features, self._memory)
        return {"network_action": action[0].numpy(), "policy_action": self.teaching.act(action, memory)[0][0].numpy()}

    def _scripted_motion(self) -> Array | None:
        """The reset's next move, if one is under way."""
        if self.stage != "resetting":
            return None
        if (motion := next(self._script, None)) is not None:
            self.driver = "script"
            return motion
        is_still_solved = not self.run.layout.command and self.detector.goal_holds(self._sensed)
        self.stage = "waiting" if is_still_solved or self.detector.has_failed(self._sensed) else "episode"
        return None

    def _carry_state(self, motion: Array | None, by_network: Array, memory: Tensor) -> dict[str, Any]:
        """The controller's state follows whoever drives. Returns it as it was, with the action that was taken."""
        action = torch.tensor(by_network, dtype=torch.float32)[None].nan_to_num()
        if motion is not None:
            action = self.teaching.action_of(action.new_tensor(motion)[None], memory)
        row = {"controller_state": self._controller_state[0].clone(), "controller_action": action[0]}
        if self.is_moving:
            self._controller_state = self.teaching.act(action, memory)[1].clone()
        return row

    def _record(self, row: dict[str, Any], reward: bool, ending: str | None) -> None:
        self._pending = {name: np.asarray(values).copy() for name, values in (row | {"reward": reward}).items()}
        self._was_trial = bool(self._trial)
        self.rows = self.rows + 1
        self.streak = (self.streak + 1) * reward
        allowed = self.run.config.episode_seconds * (OVERTIME if self.streak or self.driver == "operator" else 1)
        endings = {
            "success": self.streak * self.task.dt > self.teaching.hold_seconds,
            "failure": self.detector.has_failed(self._sensed),
            "reset": self.rows * self.task.dt >= allowed,
        }
        if ending := ending or next((name for name, applies in endings.items() if applies), None):
            self._end(ending)
        self.task.advance()

    def _end(self, ending: str) -> None:
        self.stage = "ended"
        self._ending = (ENDINGS[ending], ending == "discard")
        self._ended_at = self.ticks

    def _begin_reset(self) -> None:
        if self.rows:
            self.log.finish(*self._ending)
        succeeded = bool(self.rows) and self._ending[0] == "success"
        self.rows = self.streak = 0
        self._controller_state.zero_()
        self._forget()
        if self.teleports or (self.can_teleport and self.detector.has_failed(self._sensed)):
            self.stage = "teleport"
            return
        if self.run.layout.command:
            new_goal(self.task)
        # An operator who was driving expects the robot to rest.
        if self.run.config.reset == "operator" or self.driver == "operator" or not self.teaching.has_reset_script:
            self.stage = "waiting"
        else:
            self.stage = "resetting"
            pose = self._object_pose()
            place = None if pose is None else pose[:3]
            self._script = self.teaching.reset_script(lambda: self._sensed.inputs, place, succeeded, self._rng)

    def _object_pose(self) -> Array | None:
        """Of the object that is named `object`, if that is in sight: its position and quaternion."""
        if not self._sensed.is_known or "object" not in self.task.engine.scene.object_names:
            return None
        body = self.task.body("object")
        return np.r_[body.pos[0], body.quat[0]].astype(float)

    def _described(self, memory: Tensor) -> dict[str, Any]:
        readings = self._sensed.inputs
        numbers = {"joints": readings["joint_pos"], "object": self._object_pose()} | self.teaching.state(readings)
        return {
            "tick": self.ticks,
            "mode": self.mode,
            "stage": self.stage,
            "driver": self.driver,
            "rows": self.rows,
            "streak": self.streak,
            "notice": self.teaching.notice(memory, self.driver),
            "trial": self._trial.candidate if self._trial and self.stage == "episode" else None,
            "reward_source": self.detector.source,
            "command": self.task.command[0].tolist(),
            "readings": {name: _plain(values) for name, values in readings.items()},
            **{name: _plain(values) for name, values in numbers.items()},
        }


def _plain(values: Any) -> Any:
    return None if values is None else np.nan_to_num(values).astype(float).round(4).tolist()

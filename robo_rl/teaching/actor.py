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
from robo_rl.tasks.manipulation.operator import HOLD_SECONDS
from robo_rl.teaching.controls import SILENCE, Controls
from robo_rl.teaching.leader import Leader
from robo_rl.teaching.lesson import Lesson
from robo_rl.teaching.logbook import Logbook
from robo_rl.teaching.referee import Referee, Sensed
from robo_rl.teaching.scoreboard import START
from robo_rl.teaching.scripts import Grip, motion_toward, putting_back
from robo_rl.vision.images import as_input

Mode = Literal["pause", "demonstrate", "practise"]
# An episode is followed by a tick in which its last target goes out, and then by a reset or a wait for one.
Stage = Literal["episode", "ended", "teleport", "resetting", "waiting"]
ENDINGS: dict[str, Outcome] = {"success": "success", "failure": "failure", "reset": "cut", "discard": "cut"}
OVERTIME = 3  # times its length, for an episode that the operator is driving or that is about to succeed
LATE_MARK = 1.0  # s after an episode has ended, in which a mark was still meant for it
STILL = 0.08  # a smaller motion is a leader arm's jitter


class Trial(NamedTuple):
    """A policy that is being scored. It drives whole episodes, without exploring."""

    entrant: int
    network: Any


class Actor:
    def __init__(
        self, lesson: Lesson, controls: Controls, logbook: Logbook, leader: Leader | None, can_teleport: bool
    ) -> None:
        self.lesson, self.controls, self.logbook, self.leader = lesson, controls, logbook, leader
        self.controller, self.cell = lesson.controller, lesson.task.cell
        self.teleports = can_teleport and lesson.config.reset == "auto"
        self.can_teleport, self.referee = can_teleport, Referee(lesson.task, lesson.config.reward)
        self.network = lesson.new_actor(None)  # another thread replaces it, whole
        self.wanted_trial: Trial | None = None  # likewise
        self._trial: Trial | None = None  # that this episode is
        self._was_trial = False  # the episode that began last
        self.mode: Mode = "pause"
        self.stage: Stage = "episode"
        self.ticks = self.rows = self.streak = 0
        self.astray = False
        self.driver = "nobody"
        self.state: dict[str, Any] = {"tick": -1}  # for the console
        seed = [lesson.task.config.seed, len(logbook.history())]
        self._rng = np.random.default_rng(seed)
        self._generator = torch.Generator().manual_seed(int(self._rng.integers(2**32)))
        self._pending: dict[str, Any] | None = None  # a row that lacks only its executed action
        self._ending: tuple[Outcome, bool] = ("cut", False)
        self._ended_at = -math.inf  # the tick at which an episode last did
        self._was_paused = False  # in this episode
        self._leader_offset: Grip | None = None
        self._script: Iterator[Array] = iter(())
        self._new_goal()
        self._forget()

    def _forget(self) -> None:
        self._base_state: Array | None = None
        self._memory = torch.zeros(1, self.network.memory_size)

    def _new_goal(self) -> None:
        self.command = self.lesson.task.goals(self.cell, torch.tensor(self._rng.random((1, 3)))).float()

    def interrupt(self) -> None:
        """The robot has gone safe, so the last target may never have gone out."""
        self._pending, self.mode, self.driver = None, "pause", "nobody"
        self.controls.halt(None)
        self.controls.halted = False
        self.controls.requests()
        if self.rows:
            self.logbook.finish(*self._ending if self.stage == "ended" else ("cut", False))
        if self.rows or self.stage != "episode":  # the scene is no longer one to start from
            self.stage = "teleport" if self.teleports else "waiting"
        self.rows = self.streak = 0

    @torch.no_grad()
    def tick(self, sensed: Sensed) -> Array:
        """The joint targets."""
        self.ticks += 1
        takeover, self._sensed = self.controls.takeover, sensed
        if self._pending:
            self.logbook.append(self._pending | {"executed_action": sensed.inputs["applied_target"]})
            self._pending = None
        inputs = {name: values[None] for name, values in sensed.inputs.items()} | {"command": self.command.numpy()}
        if sensed.image is not None:
            inputs["image"] = as_input(sensed.image)[None]
        self._grip = Grip.of(self.controller, sensed.inputs["joint_pos"])
        ending = self._obey(self.controls.requests())
        if self.stage == "ended":
            self._begin_reset()
            inputs["command"] = self.command.numpy()
        values, self._base_state = self.lesson.with_fronts(inputs, self._base_state)
        features, memory = features_of(self.controller, values)

        motion = self._operator_motion(takeover)
        if self.controls.halted:
            self.controls.halted, self.mode, motion = False, "pause", None
        if sensed.blind and self.mode != "pause":
            self.controls.say(f"Paused: {sensed.blind}")
            self.mode = "pause"
        if self.mode == "pause" and self.stage == "resetting":  # or the script would go on later, unasked
            self.stage = "waiting"
        practises = self.mode == "practise" and self.stage == "episode"
        if self.stage == "episode" and (self._was_paused or not self.rows):  # the next row begins an episode
            self._trial = self._next_trial() if practises and motion is None else None
        nothing = torch.full_like(values["joint_pos"], math.nan)
        action, by_policy = torch.full((1, self.controller.action_size), math.nan), nothing
        if practises:
            action, by_policy = self._policy(features, memory)
        self.astray = bool(self.controller.astray(memory))
        by_operator = nothing if motion is None else self._steered(motion, memory)
        if motion is not None and np.abs(motion).max() < STILL:  # walls and the way back wait for a direction
            by_operator = values["applied_target"]
        self.driver = "operator" if motion is not None else "policy" if practises else "nobody"
        target = by_policy if self.driver == "policy" else by_operator if motion is not None else self._idle(memory)
        if self.driver != "policy":
            self._forget()

        if self._was_paused and self.rows and self.stage == "episode":  # the scene may have changed unrecorded
            if ending:
                self._end(ending)
            elif self.driver != "nobody":
                self.logbook.finish("cut")
                self.rows = self.streak = 0
        is_under_way = self.driver != "nobody" or (self.streak and not self._was_paused)
        self._was_paused = self.mode == "pause" or (self._was_paused and self.driver == "nobody")
        if self.stage == "episode" and (ending or (self.mode != "pause" and is_under_way)):
            reward = ending == "success" or self.referee.goal_holds(sensed, self._grip.pos, self.command)
            row = {**sensed.inputs, "reward": reward, "intervention": motion is not None, "network_action": action[0]}
            row |= {"policy_action": by_policy[0], "operator_action": by_operator[0]}
            row |= {name: values[name][0] for name in (*OBJECT_POSE, "command") if name in values}
            row |= {"trial": self._trial.entrant} if self._trial else {}
            self._record(row | ({} if sensed.image is None else {"image": sensed.image}), reward, ending)
        self.state = self._described(sensed)
        return target[0].numpy().astype(float)

    def _obey(self, requests: list[str]) -> str | None:
        """Returns how the operator ends the episode, if so."""
        ending = None
        for step in requests:
            is_late = (self.ticks - self._ended_at) * self.controller.dt < LATE_MARK or self.stage != "episode"
            if step in ENDINGS and is_late and (step != "reset" or self.rows):
                self.controls.say("That episode had already ended. To drop it, choose it in the list")
            elif step in ("demonstrate", "practise"):
                self.mode, self._ended_at = step, -math.inf  # type: ignore[assignment]
            elif step == "ready" and self.stage in ("waiting", "resetting"):
                self.stage = "episode"
            elif step in ENDINGS and self.stage == "episode" and self.rows:
                ending = step
            elif step == "reset" and self.stage != "ended":
                self.stage = "ended"
        return ending

    def _operator_motion(self, takeover: Any) -> Array | None:
        offset, self._leader_offset = self._leader_offset, None
        if takeover is None:
            return None
        if time.monotonic() - takeover.heard > SILENCE and not self.lesson.config.lockstep:
            self.controls.halt("the console went silent during a takeover")
        elif takeover.motion is not None:
            return takeover.motion
        elif self.leader and (joints := self.leader.joints()) is not None:
            aimed = Grip.of(self.controller, self._sensed.inputs["applied_target"])
            led = Grip.of(self.controller, joints)
            self._leader_offset = offset or aimed.plus(led, -1)  # it follows the leader's changes, not its pose
            return motion_toward(self.controller, aimed, led.plus(self._leader_offset))
        else:
            self.controls.halt("the leader arm does not answer")
        return None

    def _next_trial(self) -> Trial | None:
        """The starting policy has its trials in a row. Later ones take every second episode."""
        trial = self.wanted_trial
        return trial if trial and (trial.entrant == START or not self._was_trial) else None

    def _policy(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        network = self._trial.network if self._trial else self.network
        if self.lesson.config.learner.method == "rlpd" and not self._trial:
            action = network.sample(features, self._generator)[0]
        else:
            action, self._memory = network(features, self._memory)
        return action, self.controller.act(action, memory)[0]

    def _steered(self, motion: Array, memory: Tensor) -> Tensor:
        return self.controller.steer(memory.new_tensor(motion)[None], memory, self.controller.astray(memory))

    def _idle(self, memory: Tensor) -> Tensor:
        """The reset's next move, or else the target that is in force."""
        if self.stage == "resetting":
            if (motion := next(self._script, None)) is not None:
                self.driver = "script"
                return self._steered(motion, memory)
            self.stage = "waiting" if self.referee.is_lost(self._sensed) else "episode"
        return memory.new_tensor(self._sensed.inputs["applied_target"])[None]

    def _record(self, row: dict[str, Any], reward: bool, ending: str | None) -> None:
        self._pending = {name: np.asarray(values).copy() for name, values in row.items()}
        self._was_trial = bool(self._trial)
        self.rows, self.streak = self.rows + 1, (self.streak + 1) * reward
        allowed = self.lesson.config.episode_seconds * (OVERTIME if self.streak or self.driver == "operator" else 1)
        endings = {
            "success": self.streak * self.controller.dt > HOLD_SECONDS,
            "failure": self.referee.is_lost(self._sensed),
            "reset": self.rows * self.controller.dt >= allowed,
        }
        if ending := ending or next((name for name, applies in endings.items() if applies), None):
            self._end(ending)

    def _end(self, ending: str) -> None:
        self.stage, self._ending, self._ended_at = "ended", (ENDINGS[ending], ending == "discard"), self.ticks

    def _begin_reset(self) -> None:
        if self.rows:
            self.logbook.finish(*self._ending)
        scene, succeeded = self._sensed.scene, bool(self.rows) and self._ending[0] == "success"
        carries = self.lesson.layout.task == "lift" and (succeeded if scene is None else scene[2] > self.cell.cube)
        self.rows = self.streak = 0
        self._new_goal()
        self._forget()
        if self.teleports or (self.can_teleport and self.referee.is_lost(self._sensed)):
            self.stage = "teleport"
        elif self.lesson.config.reset == "operator" or self.driver == "operator":  # who expects the arm to rest
            self.stage = "waiting"
        else:
            self.stage = "resetting"
            self._script = putting_back(self.controller, self.cell, lambda: self._grip, carries, self._rng)

    def _described(self, sensed: Sensed) -> dict[str, Any]:
        grip = self._grip
        state: dict[str, Any] = {
            "tick": self.ticks,
            "mode": self.mode,
            "stage": self.stage,
            "driver": self.driver,
            "rows": self.rows,
            "streak": self.streak,
            "astray": self.astray,
            "trial": self._trial.entrant if self._trial and self.stage == "episode" else None,
            "reward_source": self.referee.source,
            "command": self.command[0].tolist(),
        }
        numbers: dict[str, Any] = {
            "tool": grip.pos,
            "yaw": grip.yaw,
            "opening": grip.opening,
            "joints": sensed.inputs["joint_pos"],
            "object": sensed.scene,
        }
        return state | {
            name: None if v is None else np.nan_to_num(v).astype(float).round(4).tolist() for name, v in numbers.items()
        }

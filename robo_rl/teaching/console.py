"""The console's side of a connection: it passes messages on, and sends the state and the pictures."""

import json
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection

from robo_rl.errors import InputError, first_line
from robo_rl.learn.tensor_files import read_tensors
from robo_rl.page_server import Page
from robo_rl.settings import updated
from robo_rl.teaching import protocol
from robo_rl.teaching.actor import Actor, Trial
from robo_rl.teaching.classifier import load_classifier
from robo_rl.teaching.environment import TeachingEnvironment, require_goal
from robo_rl.teaching.learner_link import LearnerLink
from robo_rl.teaching.scores import Scores
from robo_rl.teaching.views import Angle, Views

SCRIPTS = ("link.js", "input.js", "plot.js", "look.js", "console.js")
PAGE = Page("teach", Path(__file__).with_name("page") / "console.html", SCRIPTS, protocol.MAX_BYTES)
MOST_CLIENTS = 8
SEAT_SECONDS = 5.0  # of silence, after which another console may take the controls
FRAME_SECONDS = 0.1


class Client:
    def __init__(self, connection: ServerConnection, angle: Angle) -> None:
        self.connection = connection
        self.news = threading.Event()
        self.heard = 0.0
        self.wants_views = False
        self.is_open = True
        self.angle = angle
        self.replay: tuple[int, int] | None = None
        self.wake = threading.Event()  # for its pictures

    def send(self, message: dict[str, Any]) -> None:
        self.connection.send(json.dumps(message))


class Console:
    def __init__(self, actor: Actor, environment: TeachingEnvironment, views: Views, task_source: str) -> None:
        """By `task_source`, the learner's process finds the task."""
        self.actor = actor
        self.environment = environment
        self.views = views
        self.run = actor.run
        self.controls = actor.controls
        self.log = actor.log
        self.clients: list[Client] = []
        self.operator: Client | None = None
        self.classifier_report: dict[str, Any] | None = None
        self._seat = threading.Lock()
        self._arming = threading.Lock()
        self._loaded = -1
        self._noted = 0  # the last note that any console was sent
        self._weight_count = len(self.run.blank_weights())
        self._load_weights()
        if self.run.scores_file.exists():  # a damaged file is refused before anything moves
            Scores.load(self.run.scores_file, self._weight_count)
        if self.run.classifier.exists():
            self._load_classifier()
        is_simulated = actor.can_teleport and self.run.config.reward == "object"
        first_trial = None if is_simulated else max(self.log.dataset.numbers(), default=-1) + 1
        self.learner = LearnerLink(self.run.path, task_source, first_trial, self._hear_learner)

    def _load_weights(self) -> None:
        if self.run.published.exists():
            weights = read_tensors(self.run.published)[0].get("weights")
            if weights is None or weights.shape != (self._weight_count,) or not weights.isfinite().all():
                raise InputError(f"{self.run.published} does not fit. Restore any base.onnx, or move it away")
            self.actor.network = self.run.new_actor(weights)

    def _load_trial(self, number: int | None) -> None:
        if number != (self.actor.wanted_trial and self.actor.wanted_trial.candidate):
            candidates = Scores.load(self.run.scores_file, self._weight_count).candidates
            trials = [Trial(one.number, self.run.new_actor(one.weights)) for one in candidates if one.number == number]
            self.actor.wanted_trial = trials[0] if trials else None

    def _load_classifier(self) -> None:
        self.actor.detector.classifier, self.classifier_report = load_classifier(self.run.classifier, self.run.teaching)

    def _hear_learner(self, news: dict[str, Any]) -> None:
        try:
            if news.get("updates", self._loaded) != self._loaded:
                self._loaded = news["updates"]
                self._load_weights()
            if "on_trial" in news:
                self._load_trial(news["on_trial"])
            if "classifier" in news:
                self._load_classifier()
                self.controls.say("The classifier is trained")
        except InputError as error:
            self.controls.say(str(error))
        if "note" in news:
            self.controls.say(news["note"])

    def ticked(self) -> None:
        for client in self.clients:
            client.news.set()

    def attend(self, connection: ServerConnection) -> None:
        if len(self.clients) >= MOST_CLIENTS:
            connection.close(1013, f"{MOST_CLIENTS} consoles are open already")
            return
        client = Client(connection, self.views.usual_angle)
        self.clients = [*self.clients, client]
        try:
            client.send(self._greeting())
            for feed in (self._send_states, self._send_pictures):
                threading.Thread(target=feed, args=(client,), daemon=True).start()
            for data in connection:
                try:
                    self._obey(client, protocol.parsed(data, len(self.run.teaching.axes)))
                except (InputError, OSError) as error:
                    client.send({"type": "refusal", "text": first_line(error)})
        except ConnectionClosed:
            pass
        finally:
            client.is_open = False
            self.clients = [other for other in self.clients if other is not client]
            with self._seat:
                if self.operator is client:
                    self.operator = None
                    self.controls.abandon("the console closed during a takeover")

    def _greeting(self) -> dict[str, Any]:
        run = self.run
        return run.teaching.facts() | {
            "type": "hello",
            "task": run.layout.task,
            "robot": run.layout.robot,
            "rig": self.environment.name,
            "real": self.environment.real,
            "control_hz": run.layout.control_hz,
            "episode_seconds": run.config.episode_seconds,
            "axes": run.teaching.axes,
            "hint": run.teaching.hint,
            "reset_hint": run.teaching.reset_hint,
            "has_leader": bool(self.actor.leader),
            "angle": self.views.usual_angle,
            "method": run.config.learner.method,
            "has_base": bool(run.base),
            "notes": self.environment.notes,
        }

    def _obey(self, client: Client, message: dict[str, Any]) -> None:
        kind = message["type"]
        controls = self.controls
        if kind not in protocol.FOR_ANYONE:
            self._seat_for(client)
        if kind in ("drive", "follow"):
            controls.drive(message.get("motion"))
        elif kind == "release":
            controls.release()
        elif kind == "lost":
            if self.operator is client:
                controls.abandon("the console lost the keyboard, gamepad or touch during a takeover")
        elif kind == "stop":
            self.environment.stop("emergency stop from the console")
        elif kind == "pause":
            controls.halt(None)
        elif kind in protocol.STEPS:
            if self.environment.status()[0] != "run":
                raise InputError("the robot is not armed. Arm it first")
            controls.request(kind)
        elif kind == "arm":
            threading.Thread(target=self._arm, daemon=True).start()  # a stop must not wait behind it
        elif kind in ("export", "classify"):
            self.learner.ask(kind)
            controls.say(
                "Exporting the best policy" if kind == "export" else "Training the classifier; learning waits meanwhile"
            )
        elif kind == "reward":
            self._choose_reward(message["source"])
        elif kind == "keep":
            self.log.keep(message["episode"], message["kept"])
        elif kind == "label":
            self.log.label(message["episode"], message["row"])
        elif kind == "watch":
            client.wants_views = message["views"]
        elif kind == "look":
            client.angle = message["azimuth"], message["elevation"]
        else:
            client.replay = message["episode"], min(message["row"], self.log.rows_of(message["episode"]) - 1)
            client.wake.set()

    def _choose_reward(self, source: str) -> None:
        if source == "classifier" and not self.actor.detector.classifier:
            raise InputError("there is no classifier yet. Mark some episodes, and train it")
        if source == "object":
            require_goal(self.environment)
        self.run.config = updated(self.run.config, {"reward": source})
        self.actor.detector.source = source
        self.run.save(exists=True)

    def _seat_for(self, client: Client) -> None:
        with self._seat:
            if self._seat_of(client) == "taken":
                raise InputError("another console has the controls. You can still pause and stop the robot")
            self.operator = client
            client.heard = time.monotonic()

    def _seat_of(self, client: Client) -> str:
        if (operator := self.operator) is client:
            return "yours"
        is_taken = operator and (time.monotonic() - operator.heard < SEAT_SECONDS or self.controls.takeover)
        return "taken" if is_taken else "free"

    def _arm(self) -> None:
        if self._arming.acquire(blocking=False):
            try:
                self.environment.arm()
            except InputError as error:
                self.controls.say(str(error))
            finally:
                self._arming.release()

    def _send_states(self, client: Client) -> None:
        """A slow console skips states. It never holds anything up."""
        version = -1
        noted = self._noted
        with suppress(ConnectionClosed):
            while client.is_open:
                if not client.news.wait(0.5):
                    continue
                client.news.clear()
                if version != self.log.version:
                    version = self.log.version
                    client.send({"type": "history", "episodes": self.log.history()})
                for number, text in list(self.controls.notes):
                    if number > noted:
                        noted = self._noted = number
                        client.send({"type": "note", "text": text})
                safety, cause = self.environment.status()
                about = {
                    "safety": safety,
                    "cause": cause,
                    "seat": self._seat_of(client),
                    "learner": self.learner.status,
                }
                client.send({"type": "state", **self.actor.state, **about, "classifier": self.classifier_report})

    def _send_pictures(self, client: Client) -> None:
        with suppress(ConnectionClosed, RuntimeError):  # the second, once the views are closed
            while client.is_open:
                client.wake.wait(FRAME_SECONDS)
                client.wake.clear()
                replay = client.replay
                client.replay = None
                packets: list[bytes] = []
                if replay:
                    try:
                        facts, packets = self.views.replayed(*replay, client.angle)
                    except InputError as error:
                        facts = {"type": "refusal", "text": str(error)}
                elif client.wants_views:
                    packets = self.views.live(self.actor.snapshot, self.environment.frames(), client.angle)
                for packet in packets:
                    client.connection.send(packet)
                if replay:
                    client.send(facts)

    def close(self) -> None:
        for client in self.clients:
            client.connection.close(1001, "teaching has ended")

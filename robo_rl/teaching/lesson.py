"""A teaching run's folder, and what the actor and the learner both build from it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robo_rl.datasets.dataset import Dataset
from robo_rl.datasets.episode import PER_JOINT, Episode, Layout
from robo_rl.errors import InputError
from robo_rl.files import PathLike, write_atomically
from robo_rl.learn.export import input_names, write_policy
from robo_rl.learn.graphs import BASE_OUTPUT, Graph
from robo_rl.learn.offpolicy.actors import TaughtPolicy, features_of, make_actor
from robo_rl.learn.onpolicy.other_policy import require_fit
from robo_rl.learn.session import shareable
from robo_rl.policy.metadata import OBJECT_POSE
from robo_rl.policy.runtime import Policy, load_policy
from robo_rl.policy.verdicts import verdict_file
from robo_rl.robots.description import Robot
from robo_rl.robots.load import builtin_robots, load_robot, read_options
from robo_rl.settings import flattened, settings, updated
from robo_rl.simulation.loading import robot_for
from robo_rl.tasks import task_class
from robo_rl.tasks.manipulation.task import ArmTask
from robo_rl.teaching.config import TASK_SETTINGS, TeachConfig, task_settings
from robo_rl.version import __version__
from robo_rl.yaml_files import dumped, read_yaml

FORMAT = 1
LAYOUT = ("area_x", "area_y", "object_size", "tool", "tool_speed")
CONFIG = "teaching.yaml"
OF_THE_ARM = ("robot", "repair", "package_path", "xacro_args", "tool_speed")  # a policy has its own of the others
MAY_CHANGE: tuple[str, ...] = ("episode_seconds", "reward", "reset", "lockstep", "randomize", "robot", "package_path")
MAY_CHANGE += ("learner.updates_per_step", "learner.learning_rate", "learner.imitation", "trials")


def arm_task(name: str) -> type[ArmTask]:
    if not issubclass(kind := task_class(name), ArmTask):
        raise InputError(f"'{name}' is not a task of an arm. Choose from: reach, lift, push")
    return kind


class Lesson:
    """`base.onnx` is the policy that is being corrected, and `eyes.onnx` the one whose camera finds the object."""

    driver: str | None = None  # of the real robot that the run has been on

    def __init__(
        self, path: PathLike, task: str, stated: Mapping[str, Any], policies: Mapping[str, Policy], count: int
    ) -> None:
        """`count` is the number of simulated arms."""
        self.path, self.policies, kind = Path(path), policies, arm_task(task)
        self.policy_file, self.checkpoint = self.path / "policy.onnx", self.path / "learner.safetensors"
        self.published, self.classifier = self.path / "actor.safetensors", self.path / "classifier.safetensors"
        self.latest_file, self.scores = self.path / "latest.onnx", self.path / "scores.safetensors"
        own = {name: value for name, value in stated.items() if name.partition(".")[0] not in TASK_SETTINGS}
        changes = {name: value for name, value in stated.items() if name not in own}
        self.config, config = updated(TeachConfig(), own), updated(kind.defaults, changes)
        example = next(iter(policies.values()), None)
        self.robot_is_named = "robot" in changes or not example
        self._untouched: Policy | None = None  # the base policy, if the run has changed nothing that its file holds
        if example:
            _require_task(example, task)
            robot = robot_for(example, config.robot if self.robot_is_named else None, _options(config))
            trained = kind.trained_config(example, robot)
            kept = {name: getattr(trained, name) for name in (*LAYOUT, "control_hz")} | {
                "drive": example.metadata.drive
            }
            config, as_trained = updated(config, kept | changes), updated(config, kept)
            if config == as_trained and not self.robot_is_named and "eyes" not in policies:
                self._untouched = example
        else:
            robot = load_robot(config.robot, _options(config))
        self.task = self._task(kind, config, robot, count)
        self.controller, cell = self.task.controller, self.task.cell
        joints, command = self.task.robot.driven_names, [field.name for field in self.controller.command]
        self.layout = Layout(task, cell.robot.name, config.control_hz, joints, command)

        self.eyes = self.base = self.camera = None
        for role, policy in policies.items():
            require_fit(policy, self.task, "policy" if role == "base" else role, ["image"])
            graph = Graph.of(policy)
            if role == "eyes" or "image" in policy.inputs:
                (self.eyes, graph), self.camera = graph.split_at_eyes(), policy
            if role == "base":
                self.base = graph.as_base("joint_target")
        self.fronts = [front for front in (self.eyes, self.base) if front]
        self.names = input_names(self.controller, self.fronts)
        sample = self.task.inputs() | ({BASE_OUTPUT: self.task.world.gears.applied} if self.base else {})
        self.sizes = features_of(self.controller, sample)[0].shape[1], self.controller.action_size

    @staticmethod
    def _task(kind: Any, config: Any, robot: Robot, count: int) -> Any:
        task = kind(replace(config, num_envs=count), robot)
        task.config = updated(task.config, task.cell.settings())
        task.reset_ended()
        return task

    @staticmethod
    def begin(
        path: PathLike,
        task: str,
        changes: Mapping[str, Any],
        policy: PathLike | None,
        eyes: PathLike | None,
        count: int,
        source: PathLike | None = None,
    ) -> "Lesson":
        """A new run. Nothing is written before `save`. `source` is the dataset that it will begin with."""
        if Path(path).exists() and (not Path(path).is_dir() or any(Path(path).iterdir())):
            raise InputError(f"{path} is not empty. Continue its run with --resume, or choose another --out")
        policies = {role: load_policy(file) for role, file in (("base", policy), ("eyes", eyes)) if file is not None}
        inherited = _settings_in(source, task, OF_THE_ARM if policies else TASK_SETTINGS) if source else {}
        return Lesson(path, task, inherited | _with_full_paths(flattened(changes)), policies, count)

    @staticmethod
    def open(path: PathLike, count: int, task: str | None = None, changes: Mapping[str, Any] | None = None) -> "Lesson":
        if not (file := Path(path, CONFIG)).is_file():
            raise InputError(f"{path} holds no {CONFIG}. Give the folder of an earlier 'teach' or 'imitate'")
        stated = flattened(read_yaml(file, "teaching config"))
        if (version := stated.pop("format", None)) != FORMAT:
            raise InputError(f"{file} has format {version!r}, and this version reads {FORMAT}. Upgrade robo-rl")
        if (own_task := str(stated.pop("task", None))) != (task or own_task):
            raise InputError(f"{path} teaches '{own_task}', not '{task}'. Give that task, or another --out")
        changes = _with_full_paths(flattened(changes or {}))
        policies = {
            role: load_policy(file) for role in ("base", "eyes") if (file := Path(path, f"{role}.onnx")).exists()
        }
        driver = stated.pop("driver", None)
        lesson = Lesson(path, own_task, stated | changes, policies, count)
        lesson.driver = driver and str(driver)
        for name, value in lesson._stated().items():
            if name in changes and stated.get(name) != value and not {name, name.partition(".")[0]} & {*MAY_CHANGE}:
                raise InputError(f"--resume cannot change '{name}'. Leave it out, or begin anew with --dataset {path}")
        if Dataset(path).layout != lesson.layout:
            raise InputError(f"the dataset in {path} is for other joints, or another rate. Restore the robot's file")
        return lesson

    def _stated(self) -> dict[str, Any]:
        stated = {setting.name: setting.value for setting in (*settings(self.config), *task_settings(self.task.config))}
        return json.loads(
            json.dumps({name: value for name, value in stated.items() if name != "robot" or self.robot_is_named})
        )

    def save(self, exists: bool) -> Dataset:
        """Writes the config, and for a new run its policies and an empty dataset."""
        dataset = Dataset(self.path) if exists else Dataset.create(self.path / "dataset", self.layout)
        for role, policy in self.policies.items():
            if not (file := self.path / f"{role}.onnx").exists():
                _copy(policy, file)
        content = {"format": FORMAT, "task": self.layout.task, "driver": self.driver, **self._stated()}
        del content["lockstep"]  # it goes with a script, and not with the run
        write_atomically(self.path / CONFIG, dumped(content))
        return dataset

    def adopted(self, source: PathLike) -> list[Episode]:
        """Another dataset's episodes, with the joints in this run's order."""
        other, ours = Dataset(source), self.layout
        theirs, needed = other.layout, {*self.controller.sensors, *["command"] * bool(ours.command)}
        needed = needed - {*OBJECT_POSE} | {"image"} if self.eyes else needed
        if theirs.task != ours.task or sorted(theirs.joints) != sorted(ours.joints):
            raise InputError(
                f"dataset {source} is for '{theirs.task}' with {', '.join(theirs.joints)}. "
                "Give that task, and its arm as --robot"
            )
        if theirs.control_hz != ours.control_hz:
            raise InputError(
                f"dataset {source} is at {theirs.control_hz:g} Hz. "
                f"Give that as --control-hz, or import it at {ours.control_hz:g}"
            )
        order, episodes = [theirs.joints.index(name) for name in ours.joints], []
        for episode in other:
            if missing := needed - episode.columns.keys():
                raise InputError(
                    f"dataset {source} has no '{min(missing)}', which the policy needs. "
                    "For a wrist camera's images, give --eyes"
                )
            columns = {
                name: values[:, order] if name in PER_JOINT else values for name, values in episode.columns.items()
            }
            for name in ("network_action", "trial"):  # they were another network's
                columns.pop(name, None)
            episodes.append(Episode.of(columns, episode.outcome))
        if not episodes:
            raise InputError(f"dataset {source} has no episodes. Record some with 'robo-rl teach'")
        return episodes

    def with_fronts(
        self, inputs: Mapping[str, Any], base_state: np.ndarray | None
    ) -> tuple[dict[str, Tensor], np.ndarray | None]:
        """One tick's inputs with what the eyes and the base policy add; and the base's next state. None is zeros."""
        values = dict(inputs)
        if self.eyes:
            values |= self.eyes.step(values)
        if self.base:
            values["state"] = np.zeros((1, self.base.state_size)) if base_state is None else base_state
            values |= self.base.step(values)
        return {name: torch.tensor(values[name], dtype=torch.float32) for name in self.names[:-1]}, values.get(
            "next_state"
        )

    def new_actor(self, weights: Tensor | None) -> Any:
        """Without weights it adds nothing to the base policy."""
        actor = make_actor(*self.sizes, self.config.learner, bool(self.base)).requires_grad_(False)
        blank = torch.nn.utils.parameters_to_vector(actor.parameters()) * 0
        torch.nn.utils.vector_to_parameters(blank if weights is None else weights.clone(), actor.parameters())
        return actor

    def blank_weights(self) -> Tensor:
        return torch.nn.utils.parameters_to_vector(self.new_actor(None).parameters())

    def export(self, weights: Tensor | None, provenance: Mapping[str, Any], path: Path | None = None) -> None:
        """Without weights it is the starting policy: where possible its very file, whose verdict then holds."""
        if weights is None and self._untouched:
            _copy(self._untouched, path or self.policy_file)
            return
        config = shareable(self.layout.task, self.task.config)
        config = {name: config[name] for name in TASK_SETTINGS if name != "robot" or self.robot_is_named}
        described = {
            "version": __version__,
            "seed": config["seed"],
            "config": config | asdict(self.config),
            **provenance,
        }
        described |= {
            "randomization": config["randomize"],
            **{role: p.metadata.provenance for role, p in self.policies.items()},
        }
        whole = TaughtPolicy(self.controller, self.new_actor(weights), self.names)
        sensors = {"image": self.camera.metadata.sensors["image"]} if self.camera else {}
        write_policy(self.task, whole, path or self.policy_file, described, self.fronts, sensors)


def _copy(policy: Policy, file: Path) -> None:
    """With its verdict. A copy that is there already keeps what `check` has found of it since."""
    if file.exists() and file.read_bytes() == policy.content:
        return
    if policy.path and (verdicts := verdict_file(policy.path)).exists():
        write_atomically(verdict_file(file), verdicts.read_bytes())
    write_atomically(file, policy.content)


def _settings_in(run: PathLike, task: str, sections: tuple[str, ...]) -> dict[str, Any]:
    """Of a run whose episodes are taken over, so that its arm, object and speed limit go with them."""
    stated = flattened(read_yaml(file, "teaching config")) if (file := Path(run, CONFIG)).is_file() else {}
    if (stated.get("format"), stated.get("task")) != (FORMAT, task):
        return {}
    return {name: value for name, value in stated.items() if name.partition(".")[0] in {*sections} - {"seed"}}


def _require_task(policy: Policy, task: str) -> None:
    if policy.metadata.task != task:
        raise InputError(
            f"the policy is for the task '{policy.metadata.task}', not '{task}'. Give that task, or another policy"
        )


def _options(config: Any) -> Any:
    return read_options(config.repair, config.package_path, config.xacro_args)


def _with_full_paths(changes: dict[str, Any]) -> dict[str, Any]:
    robot = str(changes.get("robot"))
    full: dict[str, Any] = (
        {"robot": str(Path(robot).resolve())}
        if "robot" in changes and robot not in builtin_robots() and Path(robot).exists()
        else {}
    )
    if isinstance(folders := changes.get("package_path"), list | tuple):
        full["package_path"] = [str(Path(folder).resolve()) for folder in folders]
    return changes | full

"""A teaching run's folder, and what the actor and the learner both build from it."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robo_rl.datasets.dataset import Dataset
from robo_rl.datasets.episode import Episode
from robo_rl.datasets.layout import OF_CONTROLLER, PER_JOINT, RADIANS, UNITS, Layout
from robo_rl.errors import InputError
from robo_rl.files import PathLike, write_atomically
from robo_rl.learn.export import input_names, write_policy
from robo_rl.learn.graphs import BASE_OUTPUT, Graph
from robo_rl.learn.offpolicy.actors import TaughtPolicy, features_of, make_actor
from robo_rl.learn.onpolicy.other_policy import require_fit
from robo_rl.learn.resolving import resolve
from robo_rl.learn.session import shareable
from robo_rl.learn.validation import require_declared, validate
from robo_rl.policy.metadata import JOINT_OUTPUTS, OBJECT_POSE
from robo_rl.policy.runtime import Policy, load_policy
from robo_rl.policy.verdicts import verdict_file
from robo_rl.robots.description import Robot
from robo_rl.robots.load import builtin_robots, read_options
from robo_rl.settings import flattened, settings, updated
from robo_rl.simulation.loading import robot_for
from robo_rl.tasks import TASKS
from robo_rl.tasks.task import Controller, Task
from robo_rl.tasks.teaching import MOST_AXES
from robo_rl.teaching.config import COMMON_SETTINGS, OF_THE_ROBOT, TeachConfig, own_settings, task_settings
from robo_rl.version import __version__
from robo_rl.vision.images import IMAGE_SIZE, prepared
from robo_rl.yaml_files import dumped, read_yaml

FORMAT = 1
CONFIG = "teaching.yaml"
MAY_CHANGE: tuple[str, ...] = ("episode_seconds", "reward", "reset", "lockstep", "randomize", "robot", "package_path")
MAY_CHANGE += ("learner.updates_per_step", "learner.learning_rate", "learner.imitation", "trials")


class TeachingRun:
    """`base.onnx` is the policy that is being corrected, and `eyes.onnx` the one whose camera finds the object."""

    driver: str | None = None  # of the real robot that the run has been on

    def __init__(
        self, path: PathLike, kind: type[Task], stated: Mapping[str, Any], policies: Mapping[str, Policy], count: int
    ) -> None:
        """`count` is the number of simulated robots."""
        self.path = Path(path)
        self.policies = policies
        self.policy_file = self.path / "policy.onnx"
        self.latest_file = self.path / "latest.onnx"
        self.checkpoint = self.path / "learner.safetensors"
        self.published = self.path / "actor.safetensors"
        self.classifier = self.path / "classifier.safetensors"
        self.scores_file = self.path / "scores.safetensors"
        require_declared(kind)
        self._own_settings = own_settings(kind)
        if taken := {*self._own_settings} & {each.name for each in fields(TeachConfig)}:
            raise InputError(f"the task's setting '{min(taken)}' is named like one of 'teach'. Rename it")
        changes = _in_sections(stated, [*COMMON_SETTINGS, *self._own_settings])
        self.config = updated(TeachConfig(), {name: value for name, value in stated.items() if name not in changes})
        self.robot_is_named = "robot" in changes or not policies
        self._untouched: Policy | None = None  # the base policy, if the run has changed nothing that its file holds
        config, robot = self._as_trained(kind, changes) if policies else resolve(kind, None, changes, resume=False)
        self.task = kind(replace(config, num_envs=count, device="cpu", curriculum="uniform"), robot)
        self.controller = self.task.controller
        self.teaching = kind.teaching(self.task)
        self._require_teachable()
        if kind.name not in TASKS and not self.path.joinpath(CONFIG).exists():
            validate(kind, config, robot)
        self.task.level = 1.0
        self.task.reset_ended()
        command = [field.name for field in self.controller.command]
        joints = self.task.robot.driven_names
        self.layout = Layout(
            kind.name, self.task.robot.name, config.control_hz, joints, command, self.controller.output
        )

        self.eyes = self.base = self.camera = None
        for role, policy in policies.items():
            require_fit(policy, self.task, "policy" if role == "base" else role, ["image"])
            graph = Graph.of(policy)
            if role == "eyes" or ("image" in policy.inputs and "image" not in self.controller.sensors):
                self.eyes, graph = graph.split_at_encoder()
                self.camera = policy
            if role == "base":
                self.base = graph.as_base(self.controller.output)
        self.fronts = [front for front in (self.eyes, self.base) if front]
        self.names = input_names(self.controller, self.fronts)
        sample = self.task.inputs() | ({BASE_OUTPUT: self.task.engine.control} if self.base else {})
        self.sizes = features_of(self.teaching, sample)[0].shape[1], self.controller.action_size
        self.image_size = IMAGE_SIZE
        if self.eyes or "image" in sample:
            self.image_size = self.eyes.inputs["image"][-1] if self.eyes else sample["image"].shape[-1]

    def _as_trained(self, kind: type[Task], changes: Mapping[str, Any]) -> tuple[Any, Robot]:
        """The config and the robot of the run's first policy, with the user's changes."""
        policy = next(iter(self.policies.values()))
        if (trained_for := policy.metadata.task) != kind.name:
            raise InputError(
                f"the policy is for the task '{trained_for}', not '{kind.name}'. Give that task, or another policy"
            )
        asked = updated(kind.defaults, changes)
        options = read_options(asked.repair, asked.package_path, asked.xacro_args)
        robot = robot_for(policy, asked.robot if self.robot_is_named else None, options)
        trained = kind.trained_config(policy, robot)
        kept = {name: getattr(trained, name) for name in (*self._own_settings, "control_hz")}
        if "drive" in kept:
            kept["drive"] = policy.metadata.drive
        config = updated(replace(kind.defaults, randomize=trained.randomize, **kept), changes)
        if config == replace(config, **kept) and not self.robot_is_named and "eyes" not in self.policies:
            self._untouched = policy
        return config, robot

    def _require_teachable(self) -> None:
        name = self.task.name
        if (output := self.controller.output) not in JOINT_OUTPUTS:
            raise InputError(
                f"the task '{name}' gives '{output}', and teaching can record and hold still only the commands of "
                f"joints. Use 'robo-rl train', or a task that gives one of: {', '.join(JOINT_OUTPUTS)}"
            )
        if self.controller.speed_joints:
            raise InputError(f"the task '{name}' has speed_joints, which teaching cannot record. Use 'robo-rl train'")
        if not 1 <= len(self.teaching.axes) <= MOST_AXES:
            raise InputError(f"the task '{name}' has {len(self.teaching.axes)} axes. Give it from 1 to {MOST_AXES}")
        inverts = type(self.controller).action_for is not Controller.action_for or self.teaching.overrides("action_for")
        if ("base" in self.policies or self.teaching.quasi_static) and not inverts:
            raise InputError(
                f"the controller of '{name}' cannot tell the action behind a '{output}', as correcting a policy needs. "
                "Give it the method action_for"
            )

    @staticmethod
    def begin(
        path: PathLike,
        kind: type[Task],
        changes: Mapping[str, Any],
        policy: PathLike | None,
        eyes: PathLike | None,
        count: int,
        source: PathLike | None = None,
    ) -> "TeachingRun":
        """A new run. Nothing is written before `save`. `source` is the dataset that it will begin with."""
        if Path(path).exists() and (not Path(path).is_dir() or any(Path(path).iterdir())):
            raise InputError(f"{path} is not empty. Continue its run with --resume, or choose another --out")
        policies = {role: load_policy(file) for role, file in (("base", policy), ("eyes", eyes)) if file is not None}
        # A policy has its own of the task's other settings.
        sections = [*OF_THE_ROBOT, *kind.teaching.inherited] if policies else [*COMMON_SETTINGS, *own_settings(kind)]
        inherited = _settings_in(source, kind.name, {*sections} - {"seed"}) if source else {}
        return TeachingRun(path, kind, inherited | _with_full_paths(flattened(changes)), policies, count)

    @staticmethod
    def open(path: PathLike, kind: type[Task], count: int, changes: Mapping[str, Any] | None = None) -> "TeachingRun":
        """The caller says which task it is: what is stored never leads to code."""
        if not (file := Path(path, CONFIG)).is_file():
            raise InputError(f"{path} holds no {CONFIG}. Give the folder of an earlier 'teach' or 'imitate'")
        stated = flattened(read_yaml(file, "teaching config"))
        if (version := stated.pop("format", None)) != FORMAT:
            raise InputError(f"{file} has format {version!r}, and this version reads {FORMAT}. Upgrade robo-rl")
        if (own_task := str(stated.pop("task", None))) != kind.name:
            raise InputError(f"{path} teaches '{own_task}', not '{kind.name}'. Give that task, or another --out")
        changes = _with_full_paths(flattened(changes or {}))
        policies = {
            role: load_policy(file) for role in ("base", "eyes") if (file := Path(path, f"{role}.onnx")).exists()
        }
        driver = stated.pop("driver", None)
        run = TeachingRun(path, kind, stated | changes, policies, count)
        run.driver = driver and str(driver)
        for name, value in run._stated().items():
            if name in changes and stated.get(name) != value and not {name, name.partition(".")[0]} & {*MAY_CHANGE}:
                raise InputError(f"--resume cannot change '{name}'. Leave it out, or begin anew with --dataset {path}")
        if Dataset(path).layout != run.layout:
            raise InputError(f"the dataset in {path} is for other joints, or another rate. Restore the robot's file")
        return run

    def _stated(self) -> dict[str, Any]:
        listed = [*settings(self.config), *task_settings(self.task.config, self._own_settings)]
        return json.loads(json.dumps({each.name: each.value for each in listed if self._states(each.name)}))

    def _states(self, setting: str) -> bool:
        return setting != "robot" or self.robot_is_named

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
        other = Dataset(source)
        ours = self.layout
        theirs = other.layout
        needed = {*self.controller.sensors, *["command"] * bool(ours.command)}
        needed = needed - {*OBJECT_POSE} | {"image"} if self.eyes else needed
        needed |= set() if self.teaching.quasi_static else {*OF_CONTROLLER}
        if (theirs.task, theirs.output) != (ours.task, ours.output) or sorted(theirs.joints) != sorted(ours.joints):
            raise InputError(
                f"dataset {source} is for '{theirs.task}' with the {theirs.output} of {', '.join(theirs.joints)}. "
                f"Give that task, and its robot as --robot; or import it with --task {ours.task}"
            )
        if theirs.units != RADIANS:
            raise InputError(
                f"dataset {source} is in {UNITS[theirs.units]}, and '{ours.task}' is in radians. "
                "Import it with --units, and with the arm's --calibration"
            )
        wrist = _wrist_footage(theirs, source) if self.eyes else None
        if theirs.control_hz != ours.control_hz:
            raise InputError(
                f"dataset {source} is at {theirs.control_hz:g} Hz. "
                f"Give that as --control-hz, or import it at {ours.control_hz:g}"
            )
        if theirs.joints != ours.joints and not self.teaching.quasi_static:  # the controller's columns have that order
            raise InputError(f"dataset {source} has its joints in another order. Give its robot as --robot")
        order = [theirs.joints.index(name) for name in ours.joints]
        episodes = []
        for episode in other:
            if episode.task not in (None, ours.task):
                raise InputError(
                    f"dataset {source} also has episodes of '{episode.task}'. "
                    f"If they all show '{ours.task}', import it with --task {ours.task}"
                )
            if wrist:
                episode.columns["image"] = np.stack([prepared(f, self.image_size) for f in episode.footage[wrist]])
            if missing := needed - episode.columns.keys():
                fix = (
                    "For a wrist camera's images, give --eyes"
                    if missing <= {*OBJECT_POSE}
                    else "Record it with 'teach'"
                )
                raise InputError(f"dataset {source} has no '{min(missing)}', which the policy needs. {fix}")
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
        tensors = {name: torch.tensor(values[name], dtype=torch.float32) for name in self.names if name != "state"}
        return tensors, values.get("next_state")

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
        config = {name: config[name] for name in (*COMMON_SETTINGS, *self._own_settings) if self._states(name)}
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
        whole = TaughtPolicy(self.teaching, self.new_actor(weights), self.names)
        sensors = {"image": self.camera.metadata.sensors["image"]} if self.camera else {}
        write_policy(self.task, whole, path or self.policy_file, described, self.fronts, sensors)


def _wrist_footage(layout: Layout, source: PathLike) -> str | None:
    """The camera whose frames a vision encoder gets; None for the column `image`. It knows only the wrist's view."""
    cameras = [layout.image_from] if layout.image_from else layout.cameras
    on_wrist = [camera.key for camera in cameras if camera.on_wrist]
    if cameras and len(on_wrist) != 1:
        raise InputError(
            f"the policy finds the object in a wrist camera's images, and of dataset {source}'s cameras "
            f"({', '.join(camera.name for camera in cameras)}) {len(on_wrist) or 'none'} are known to be on the wrist. "
            "If one is, import the recording again with --wrist NAME"
        )
    return on_wrist[0] if on_wrist and not layout.image_from else None


def _copy(policy: Policy, file: Path) -> None:
    """With its verdict. A copy that is there already keeps what `check` has found of it since."""
    if file.exists() and file.read_bytes() == policy.content:
        return
    if policy.path and (verdicts := verdict_file(policy.path)).exists():
        write_atomically(verdict_file(file), verdicts.read_bytes())
    write_atomically(file, policy.content)


def _in_sections(stated: Mapping[str, Any], sections: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in stated.items() if name.partition(".")[0] in sections}


def _settings_in(run: PathLike, task: str, sections: Collection[str]) -> dict[str, Any]:
    """Of a run whose episodes are taken over, so that its robot, objects and limits go with them."""
    stated = flattened(read_yaml(file, "teaching config")) if (file := Path(run, CONFIG)).is_file() else {}
    return _in_sections(stated, sections) if (stated.get("format"), stated.get("task")) == (FORMAT, task) else {}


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

"""What every task has in common: episodes, rewards, faults, and a controller that goes into the policy file."""

import hashlib
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from robo_rl.compiler.tracing import for_each, indices_of, is_tracing, section
from robo_rl.config import Config
from robo_rl.errors import InputError
from robo_rl.policy.metadata import CommandField
from robo_rl.policy.runtime import Policy, load_policy
from robo_rl.robots.analysis.symmetry import Mirror, Symmetry, find_symmetry
from robo_rl.robots.description import Array, Robot
from robo_rl.scenes.objects import Marker
from robo_rl.scenes.scene import Scene
from robo_rl.settings import updated, values_of
from robo_rl.simulation.actuation import driven_by
from robo_rl.simulation.kinematics import Body, body_of
from robo_rl.simulation.stateful import Stateful
from robo_rl.simulation.tensors import columns, join
from robo_rl.simulation.wiring import as_trained
from robo_rl.simulation.world import World
from robo_rl.tasks import DEFINED
from robo_rl.tasks.curriculum import Episodes
from robo_rl.tasks.teaching import Teaching
from robo_rl.trials.episodes import EpisodeTrials, Limit
from robo_rl.trials.trials import Trials

DIVERGED = 1e6  # no sound state, observation or reward comes near this


class Members(NamedTuple):
    """Columns of an observation that hold a set of like things, which the networks read through attention."""

    start: int
    number: int
    width: int  # of each


class Controller(nn.Module, ABC):
    """All that stands between raw sensors and the network, and between the network and the motors.

    Training calls it, and the exporter puts the very same code in the policy file. So it may use nominal
    constants only, never a randomized value.
    """

    sensors: tuple[str, ...]  # the policy file's inputs, besides `command` and `state`
    output: str  # its output, besides `next_state`
    # With `joint_target`: places in `robot.driven`, such as wheels', whose columns of the motor command are speeds
    # in rad/s (m/s for a slider). The policy file gives those as `joint_vel_target`.
    speed_joints: tuple[int, ...] = ()
    command: tuple[CommandField, ...] = ()
    command_out: tuple[CommandField, ...] = ()  # if its output is `command_out`
    state_size: int
    action_size: int
    drive = "pd"  # or servo, if the motors close their own position loop
    action_limit = 8.0  # no useful action is larger
    scan_points: Array | None = None  # of its `height_scan`, if it takes one
    members: Members | None = None

    @abstractmethod
    def observe(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The network's input, and whatever `act` needs to make the next state."""

    @abstractmethod
    def act(self, action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The motor command and the next state."""

    def action_for(self, output: Tensor, memory: Tensor) -> Tensor:
        """The action that gives this motor command, for imitating another policy."""
        raise NotImplementedError

    def corrected(self, output: Tensor, action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Like `act`, for an action that is a correction to another policy's motor command."""
        control, state = self.act(action, memory)
        return output + control - self.act(action * 0, memory)[0], state

    def constant(self, name: str, values: Any) -> None:
        self.register_buffer(name, torch.as_tensor(values, dtype=torch.float32))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor: ...  # a constant


@dataclass(frozen=True)
class Reward:
    """A term added to a task's reward. `function` takes the task, and gives one number per environment."""

    name: str
    function: Callable[[Any], Tensor]
    weight: float
    is_traced_state = True

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w .-]+", self.name):
            raise InputError(f"reward term {self.name!r} needs a name of letters, digits, spaces and _ . - only")
        if not isinstance(self.weight, Real) or not math.isfinite(self.weight):
            raise InputError(f"the weight of reward term '{self.name}' must be a finite number")


class Mirrors(NamedTuple):
    observation: Mirror  # the actor's part, then the privileged part
    action: Mirror


class Step(NamedTuple):
    """One row per environment."""

    observation: Tensor  # of the state that the step reached, also where that ends the episode
    reward: Tensor
    failed: Tensor  # the episode ended, and nothing follows it
    timed_out: Tensor  # the episode was cut short, so its future still counts
    valid: Tensor  # false where the environment diverged, or had ended before this step


class Task(Stateful, ABC):
    """Many environments of one robot. `step` never resets: those that end wait, as invalid, for `reset_ended`.

    So a rollout has no branches on data and no host synchronization, and final observations are never lost.
    """

    name: ClassVar[str]
    trials: ClassVar[type[Trials]] = EpisodeTrials  # what `check` runs and `play` shows
    teaching: ClassVar[type[Teaching]] = Teaching  # how `teach` lets an operator steer it
    limits: ClassVar[Sequence[Limit]] = ()  # of its own, in the usual trials
    defaults: ClassVar[Config]  # its class has a `rewards` section, with a weight for each of `reward_terms`

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            DEFINED[cls.name] = cls

    @classmethod
    def preset(cls, robot: Robot, config: Any) -> Config:
        """The config that suits this robot. `config` is `defaults` with the user's settings, which win in the end."""
        return config

    @classmethod
    def require_suited(cls, robot: Robot, config: Any, flags: Mapping[str, Any]) -> None:
        """Refuses `flags` of a new run that its other settings don't suit, as those of an earlier run may not."""

    @classmethod
    def vision(cls, config: Any) -> Literal["scan", "object"] | None:
        """Which of the controller's inputs a vision encoder learns to give from a camera, if any."""
        return None

    @classmethod
    def trained_config(cls, policy: Policy, robot: Robot) -> Any:
        """The defaults, with those settings of a policy's training that the task still has."""
        known = values_of(cls.defaults)
        kept = {name: value for name, value in policy.metadata.training.settings.items() if name in known}
        return updated(cls.defaults, kept | {"control_hz": policy.metadata.control_hz})

    def __init__(self, config: Any, robot: Robot, rewards: Sequence[Reward] = ()) -> None:
        self.config = config
        self.robot = robot
        self.extra_rewards = tuple(rewards)
        self.dt = 1 / config.control_hz
        self.num_envs = config.num_envs
        self.controller = controller = self.make_controller()
        inner = self.inner if controller.output == "command_out" else None
        self.robot = driven_by(robot, controller.output, controller.speed_joints)
        if controller.speed_joints and "applied_target" in controller.sensors:
            raise InputError("'applied_target' holds no speeds. With speed_joints, keep the last command in the state")
        if inner:
            self.robot = as_trained(robot, inner, f"Give --inner a policy that was trained for '{robot.name}'")
        fields = [field.name for field in controller.command_out]
        self.world = World.of(self.make_scene(), config, controller.output, controller.scan_points, inner, fields)
        self.engine = self.world.engine
        self.device = self.engine.device
        self.controller.to(self.device)

        self.command = self.zeros(len(self.controller.command))
        self.state = self.zeros(self.controller.state_size)
        self.action = self.zeros(self.controller.action_size)
        self.last_action = self.zeros(self.controller.action_size)
        self.steps_left = torch.zeros(self.num_envs, device=self.device)
        self.running = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        self.faults = torch.zeros((), dtype=torch.long, device=self.device)  # diverged environments so far
        self.level = 0.0  # the curriculum's difficulty, 0 to 1
        self.episodes = (
            Episodes(self.varied(), self.num_envs, self.world.generator) if config.curriculum == "alp_gmm" else None
        )

        weights = {name: weight for name, weight in asdict(config.rewards).items() if weight is not None}
        for place, term in enumerate(self.extra_rewards):
            if term.name in [other.name for other in self.extra_rewards[:place]]:
                raise InputError(f"there is a reward term '{term.name}' already. Give each of yours its own name")
            weights.pop(term.name, None)  # it replaces the task's own term of that name
            weights[term.name] = float(term.weight)
        self.reward_weights: dict[str, float] = weights
        self._term_sums = torch.zeros(len(weights), device=self.device)
        self._scratch: dict[str, Tensor] = {"weights": self._term_sums.new_tensor([*weights.values()])}
        self._scratch["tallies"] = self.zeros(len(weights) + 1)  # a kernel's own sums of each term, and of faults

    @abstractmethod
    def make_controller(self) -> Controller:
        """Raises InputError if the robot does not fit the task."""

    def exported_controller(self) -> Controller:
        """The one that goes into the policy file. It is on the CPU."""
        return self.controller if self.device.type == "cpu" else self.make_controller()

    def as_from_a_start(self, ticks: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
        """Inputs on the CPU that an export is tried on, from zero state. Each tick's are from other environments."""
        return ticks

    def make_scene(self) -> Scene:
        """The robot and all that is around it. This one has it alone on the floor."""
        return Scene(self.robot)

    @cached_property
    def inner(self) -> Policy:
        """The policy that follows a controller's `command_out`, as the setting `inner` names it."""
        if not (source := getattr(self.config, "inner", None)):
            raise InputError("a controller that gives 'command_out' needs a policy to follow it. Name one as 'inner'")
        return load_policy(source)

    def body(self, name: str) -> Body:
        """The true pose and speed of an object, or of a link of the robot."""
        return body_of(self.engine, name)

    def contact_force(self, first: str, second: str) -> Tensor:
        """(N, 3): the force on `first` from `second`, in newtons in the world frame. The scene must list the pair."""
        contacts = self.engine.scene.contacts
        if (second, first) in contacts:
            return -self.engine.contact_force[:, contacts.index((second, first))]
        if (first, second) not in contacts:
            raise InputError(f"the contact of '{first}' and '{second}' is not measured. Add it to the scene's contacts")
        return self.engine.contact_force[:, contacts.index((first, second))]

    def touches_itself(self) -> Tensor:
        """(N,): 1 where two of the robot's links press on each other. It is 0 in an engine that can't tell."""
        count = self.engine.self_contacts()
        return torch.zeros_like(self.steps_left) if count is None else count.clamp(max=1).float()

    def image(self, camera: str) -> Tensor:
        """(N, 3, H, W): what one of the scene's cameras sees, as RGB from 0 to 1."""
        return self.world.image(camera)

    def markers(self) -> list[Marker]:
        """What `play` and the report draw besides the scene, such as a goal. Always give the same ones."""
        return []

    def status(self) -> str:
        """A line for `play`, about the first environment."""
        return ""

    def start(self, ids: Tensor) -> None:
        """Sets the engine's state and control, and the command, for new episodes. This one puts all at rest."""
        self.engine.put_at_rest(ids)

    def advance(self) -> None:
        """Moves the command on by one tick, after the reward."""

    def privileged(self) -> list[Tensor]:
        """What the critic sees beyond the actor; each (N, k)."""
        return []

    @abstractmethod
    def reward_terms(self) -> dict[str, Tensor]:
        """Unweighted terms, each (N,), under the names of the config's weights."""

    def scripted_action(self) -> Tensor:
        """A plain way to act, which may read the true state. The actor first imitates it, for `ppo.warm_start`."""
        raise NotImplementedError

    def hints(self) -> Tensor:
        """(N, k): what the last k actions should be. With `ppo.hints`, those are fitted to it and not explored."""
        return self.zeros(0)

    def has_failed(self) -> Tensor:
        return torch.zeros_like(self.running)

    def has_succeeded(self) -> Tensor:
        """(N,): what `check` asks at an episode's end, unless the task has `trials` of its own."""
        raise NotImplementedError

    @property
    def defines_success(self) -> bool:
        return type(self).has_succeeded is not Task.has_succeeded

    def map_digest(self) -> str | None:
        """Of its objects, or of what it read from a map's or a motion's file. A resumed run knows its scene by that."""
        facts = [(each.name, each.fixed, each.size, each.mass, each.friction) for each in self.engine.scene.objects]
        return hashlib.sha256(json.dumps(facts, default=float).encode()).hexdigest() if facts else None

    def sensor_notes(self) -> dict[str, Any]:
        """What the entries of the policy file's `sensors` say, beyond what the scene does."""
        return {}

    def described(self) -> dict[str, Any]:
        """Further entries of the policy file's metadata: its `skill`, and its `motions`."""
        return {}

    def varied(self) -> tuple[str, ...]:
        """The conditions that a curriculum may choose: names that `World.condition` is asked for."""
        return ("mass", "action_delay")

    def measure(self) -> None:
        """Called whenever the state has changed, to work out what several of the methods above need."""

    def mirrors(self, symmetry: Symmetry) -> Mirrors | None:
        """How observations and actions look in the mirror, if the task is the same there."""
        return None

    def own_mirrors(self) -> Mirrors | None:
        """For a task that may be symmetric even where its robot is not."""
        symmetry = find_symmetry(self.robot)
        return self.mirrors(symmetry) if symmetry else None

    def curriculum(self, progress: float, metrics: Mapping[str, float]) -> None:
        """Called after each iteration with the share of training done and that iteration's metrics."""
        self.level = max(self.level, min(1.0, progress / 0.4))

    def publish_level(self) -> None:
        """Called before a rollout, to put `level` into tensors that all environments share, as a kernel can't."""

    def zeros(self, width: int) -> Tensor:
        return columns(self.num_envs, width, self.device)

    def reset_ended(self) -> Tensor:
        """Starts a new episode wherever none is running. Returns every environment's observation."""
        ids = indices_of(~self.running)
        if not is_tracing():
            self.publish_level()
        self.world.forget()
        if len(ids):
            nothing_chosen = self.world.chosen
            if self.episodes:
                self.world.chosen = self.episodes.turn_over(ids)
            self.state[ids] = self.action[ids] = 0.0
            self.steps_left[ids] = float(max(round(self.config.episode_seconds / self.dt), 1))
            if not is_tracing() and self.world.tick == 0:  # so that the first episodes don't all end together
                self.steps_left[ids] = (self.steps_left[ids] * self.world.uniform((0, 1), len(ids))).floor() + 1
            if self.episodes:
                self.episodes.lengths[ids] = self.steps_left[ids]
            self.running[ids] = True
            for_each(self.start, ids)
            self.world.reset(ids)
            self.world.chosen = nothing_chosen
        section(self.measure)
        return self._observe().nan_to_num_(0.0, 0.0, 0.0)

    def inputs(self) -> dict[str, Tensor]:
        """What the policy file would be given now."""
        readings = self.world.sense()
        if "image" in self.controller.sensors:
            readings["image"] = self.world.image()
        command = {"command": self.command} if self.controller.command else {}
        return {name: readings[name] for name in self.controller.sensors} | command | {"state": self.state}

    def _observe(self) -> Tensor:
        observation, memory = section(self.controller.observe, section(self.inputs))
        if "memory" in self._scratch:
            self._scratch["memory"].copy_(memory)
        else:  # a copy, as it may be the state itself
            self._scratch["memory"] = memory.clone()
        return join([observation, *section(self.privileged)])

    def step(self, action: Tensor, base_output: Tensor | None = None) -> Step:
        """With `base_output`, the action corrects that motor command."""
        controller = self.controller
        memory = self._scratch["memory"]
        self.last_action.copy_(self.action)
        self.action.copy_(action)
        control, state = (
            section(controller.act, self.action, memory)
            if base_output is None
            else section(controller.corrected, base_output, self.action, memory)
        )
        self.state.copy_(state)
        section(self.world.step, control)
        section(self.measure)

        terms = dict(section(self.reward_terms))
        for term in self.extra_rewards:
            name = f"the reward term '{term.name}'"
            terms[term.name] = section(self._extra_reward, term, name=name, source=term.function)
        stacked = torch.stack([terms[name] for name in self.reward_weights])
        reward = self._scratch["weights"] @ stacked
        failed = section(self.has_failed)
        section(self.advance)
        observation = self._observe()

        # A sum is finite and small only if all of its parts are.
        sound = observation.abs().sum(1) + self.world.sensed.abs().sum(1) + reward.abs() < DIVERGED
        valid = self.running & sound
        faulty = self.running & ~sound
        self.steps_left -= 1
        failed = failed & valid
        timed_out = (self.steps_left <= 0) & valid & ~failed
        self.running.copy_(valid & ~failed & ~timed_out)
        reward = torch.where(failed, reward.clamp(max=0), reward)  # a learner adds `Earnings.failure_value`
        reward = torch.where(valid, reward, 0.0)
        if self.episodes:
            self.episodes.returns += reward
        self._scratch["tallies"].T.add_(torch.cat([torch.where(valid, stacked, 0.0), faulty[None]]))
        if not is_tracing():
            self.add_up_tallies()
        return Step(torch.where(sound[:, None], observation, 0.0), reward, failed, timed_out, valid)

    def add_up_tallies(self) -> None:
        """Kernels leave that until their rollout is over."""
        sums = self._scratch["tallies"].sum(0)
        self._scratch["tallies"].zero_()
        self._term_sums += sums[:-1]
        self.faults += sums[-1].long()

    def action_for(self, output: Tensor) -> Tensor:
        """The action with which the next `step` would give the motors this command."""
        return self.controller.action_for(output, self._scratch["memory"])

    def _extra_reward(self, term: Reward) -> Tensor:
        value = term.function(self)
        if not isinstance(value, Tensor) or value.shape != (self.num_envs,):
            found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise InputError(f"reward term '{term.name}' gave {found}. Return a tensor of shape ({self.num_envs},)")
        return value.float()

    def take_reward_sums(self) -> Tensor:
        """Each weighted term, in the order of `reward_weights`, summed over the valid steps since the last call."""
        sums = self._term_sums * self._scratch["weights"]
        self._term_sums.zero_()
        return sums

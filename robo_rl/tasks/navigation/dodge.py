"""`dodge`: a multirotor flies along corridors by one camera. It gives setpoints to a `fly` policy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor

from robo_rl.config import Config, PPOConfig
from robo_rl.errors import InputError
from robo_rl.maps.airspace import CORRIDOR_LENGTH, CORRIDOR_LEVELS, PASSAGE, corridor, require_room
from robo_rl.maps.outline import Lidar
from robo_rl.maps.solids import stacked
from robo_rl.policy.metadata import CommandField
from robo_rl.robots.analysis.symmetry import Mirror
from robo_rl.robots.description import Robot
from robo_rl.scenes.lidar import outline_of
from robo_rl.settings import Doc
from robo_rl.simulation.rotations import RotationMatrix, facing, to_heading, to_world
from robo_rl.simulation.tensors import join
from robo_rl.tasks.flight.fly import Fly
from robo_rl.tasks.navigation.missions import put_at
from robo_rl.tasks.navigation.paths import PathCosts
from robo_rl.tasks.navigation.task import LEVEL, PRIVILEGED, NavigationRewards, NavigationTask, under
from robo_rl.tasks.navigation.trials import DodgeTrials
from robo_rl.tasks.task import Controller, Mirrors, Reward

CORRIDORS = 256
STARTS = 32  # places to start from in each
COLUMNS = 16  # of the image, for each of which the vision encoder gives a range
MAX_RANGE = 4.0  # m
NEAR = 0.7  # m at which nearness is half
MARGIN = 0.35  # m within which an obstacle is grazed
ARRIVED = 0.4  # m from the goal, within which it hovers
WIDEST_TURN = 0.8  # of half the field of view: it only flies where it looks


@dataclass(frozen=True)
class DodgeConfig(Config):
    inner: Annotated[str, Doc("the fly policy that this one will command")] = "fly-crazyflie"
    max_speed: Annotated[float, Doc("m/s", 0.1, 3)] = 1.0
    field_of_view: Annotated[float, Doc("of the camera's square image, degrees", 50, 120)] = 90.0
    rewards: NavigationRewards = NavigationRewards()  # noqa: RUF009


class DodgeController(Controller):
    """The action is a speed and a turn. The state is the last action. At the goal, or when blind, it hovers."""

    sensors = ("base_pos", "base_quat", "base_lin_vel", "scan")
    output = "command_out"
    action_size = state_size = 2

    def __init__(self, config: DodgeConfig) -> None:
        super().__init__()
        self.speed = config.max_speed
        self.lead = 0.5 / config.control_hz
        self.rotation = RotationMatrix()
        self.widest = WIDEST_TURN * math.radians(config.field_of_view) / 2
        self.command = tuple(CommandField(name, None, None) for name in "xyz")
        speeds = (CommandField(name, -self.speed, self.speed) for name in ("vx", "vy"))
        self.command_out = (*self.command, *speeds, CommandField("yaw", -math.pi, math.pi))

    def observe(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        goal = inputs["command"]
        place = inputs["base_pos"][:, :2]
        scan = inputs["scan"]
        ahead = facing(self.rotation(inputs["base_quat"]))
        offset = to_heading(goal[:, :2] - place, ahead)
        distance = ((offset * offset).sum(1, keepdim=True) + 1e-9).sqrt()
        velocity = to_heading(inputs["base_lin_vel"][:, :2], ahead)
        observation = join([NEAR / (scan + NEAR), offset / distance, velocity, inputs["state"]])
        sees = (scan.sum(1, keepdim=True) > 0).float()
        return observation, join([place, goal, ahead, distance, sees])

    def act(self, action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        place, goal, level, ahead, distance, sees = memory.split([2, 2, 1, 2, 1, 1], 1)
        goes = (distance > ARRIVED) & (sees > 0)
        shares = join([(action[:, :1] * 0.5 + 0.6).clamp(0, 1), (action[:, 1:] * 0.5).clamp(-1, 1)])
        shares = torch.where(goes, shares, 0.0)
        turn = shares[:, 1:] * self.widest
        course = to_world(join([turn.cos(), turn.sin()]), ahead)
        velocity = course * (shares[:, :1] * self.speed * distance.clamp(max=1.0))
        aim = torch.where(distance > ARRIVED, place + velocity * self.lead, goal)
        return join([aim, level, velocity, torch.atan2(course[:, 1:], course[:, :1])]), shares


class Dodge(NavigationTask):
    """The network reads one range for each column of the image. In the policy file, a vision encoder finds them."""

    name = "dodge"
    trials = DodgeTrials
    defaults = DodgeConfig(
        robot="crazyflie",
        control_hz=10.0,
        num_envs=256,
        episode_seconds=20.0,
        randomize=replace(Fly.defaults.randomize, scan_noise=(-0.2, 0.2), scan_delay=(0.0, 0.1)),
        ppo=PPOConfig(iterations=240, horizon=24, discount=0.96, entropy=0.005, actor=(64, 64), critic=(64, 64)),
    )
    config: DodgeConfig

    @classmethod
    def vision(cls, config: DodgeConfig) -> Literal["scan"]:
        return "scan"

    def __init__(self, config: DodgeConfig, robot: Robot, rewards: Sequence[Reward] = ()) -> None:
        outline = outline_of(robot)
        rng = np.random.default_rng([config.seed, 9])
        require_room(robot.name, len(robot.rotors), outline, PASSAGE)
        self.config = config
        robot = under(self.inner, robot, "fly")
        if config.max_speed > (most := min(field.max or 0 for field in self.inner.metadata.command[3:5])):
            raise InputError(f"the inner policy follows at most {most:g} m/s. Lower --max-speed")
        across = (1 - (2 * np.arange(COLUMNS) + 1) / COLUMNS) * math.tan(math.radians(config.field_of_view) / 2)
        self.lidar = Lidar((0.0, 0.0, 0.0), tuple(np.arctan(across).round(6).tolist()), MAX_RANGE, outline)
        self.corridors = [corridor(rng) for _ in range(min(CORRIDORS, 2 * config.num_envs))]
        self.obstacles = stacked([each.solids for each in self.corridors])
        super().__init__(config, robot, rewards, config.max_speed, MARGIN)
        costs, starts = [], []
        for each in self.corridors:
            floor = each.floor
            costs.append(floor.path_costs(goal := floor.index(each.goal) or 0, 2 * outline.reach, PASSAGE))
            regions = floor.regions(PASSAGE / 2)
            places = floor.point(np.arange(floor.clearance.size))
            inside = (regions == regions[goal]) & (places[:, 0] < CORRIDOR_LENGTH - 3)
            starts.append(rng.choice(places[inside], STARTS))
        self.paths = PathCosts(np.reshape(costs, (-1, *floor.clearance.shape)), floor, self.device)
        self._scratch["starts"] = self.path.new_tensor(np.concatenate(starts))
        self._scratch["goals"] = self.path.new_tensor(np.array([each.goal for each in self.corridors]))

    def make_controller(self) -> DodgeController:
        return DodgeController(self.config)

    def start(self, ids: Tensor) -> None:
        draw = self.world.uniform
        n = len(ids)
        starts = self._scratch["starts"]
        chosen = draw((0, len(starts)), n).floor().clamp(max=len(starts) - 1)
        layout = chosen // STARTS
        level = draw(CORRIDOR_LEVELS, n)
        places = torch.column_stack([starts[chosen.long()], level])
        put_at(self.engine, ids, layout, places, draw((-1, 1), n) ** 3 * math.pi)
        self.path[ids] = layout
        self.command[ids] = torch.column_stack([self._scratch["goals"][layout.long()], level])

    def advance(self) -> None:
        self.steps_left *= self.engine.base_pos[:, 0] < CORRIDOR_LENGTH + 0.5

    def measure(self) -> None:
        """The camera does not see what is beside the multirotor."""
        super().measure()
        self.gap[:, 0] = self.engine.clearance().clamp(max=3 * MARGIN)

    def own_mirrors(self) -> Mirrors | None:
        action = Mirror.of_signs(1, -1)
        return Mirrors(Mirror.reversing(COLUMNS) + LEVEL + LEVEL + action + PRIVILEGED, action)

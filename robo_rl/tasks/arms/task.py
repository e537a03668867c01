"""What `reach`, `lift` and `push` have in common as tasks."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from robo_rl.physics.table_fields import TableFields
from robo_rl.robots.description import GRAVITY, Robot
from robo_rl.settings import updated
from robo_rl.tasks.arms.config import ArmConfig
from robo_rl.tasks.arms.controller import ArmController
from robo_rl.tasks.arms.workcell import Workcell
from robo_rl.tasks.arms.world import TableWorld
from robo_rl.tasks.task import Reward, Task
from robo_rl.tasks.tensors import squares

STARTS = (256, 2048)  # the fewest and the most poses that episodes begin from
WAY_BACK_SECONDS = 12


class ArmTask(Task):
    """Episodes begin where the network takes over: after the controller has brought the arm back from any safe pose,
    or anywhere above the object."""

    has_objects = True
    controller_class: ClassVar[type[ArmController]]
    config: ArmConfig
    controller: ArmController
    engine: TableFields
    world: TableWorld

    @classmethod
    def preset(cls, robot: Robot, config: Any) -> ArmConfig:
        return updated(config, Workcell(robot, config, cls.name).settings())

    def __init__(self, config: ArmConfig, robot: Robot, rewards: Sequence[Reward] = ()) -> None:
        self.cell = Workcell(robot, config, self.name)
        super().__init__(config, self.cell.robot, rewards)
        self._scratch["starts"] = self._starting_poses(min(max(8 * config.num_envs, STARTS[0]), STARTS[1]))

    def make_controller(self) -> ArmController:
        return self.controller_class(self.config, self.cell)

    def make_world(self, device: str) -> TableWorld:
        config, engine = self.config, self.engine_name(self.config, self.robot, device)
        return TableWorld(
            self.cell, config.randomize, self.num_envs, self.dt, config.seed, config.physics_dt, engine, device
        )

    def sensor_notes(self) -> dict[str, Any]:
        """The object's size, where a simulator should put it, and the link that holds it for a calibration."""
        cell = self.cell
        if not cell.table.object_size:
            return {}
        place = [sum(cell.area_x) / 2, sum(cell.area_y) / 2, cell.table.object_size[2] / 2]
        return {
            "object_pos": {"size": cell.table.object_size, "place": place, "hand": self.robot.links[cell.arm.hand].name}
        }

    def _starting_poses(self, count: int) -> Tensor:
        cell, controller, generator = self.cell, self.controller, torch.Generator().manual_seed(self.config.seed)
        joints = cell.safe_poses(count // 4, generator)[:, self.robot.driven].to(self.device)
        still = {name: values[:1].expand(len(joints), -1) for name, values in self.inputs().items()}
        for _ in range(round(WAY_BACK_SECONDS / self.dt)):
            memory = controller.observe(still | {"joint_pos": joints - 1e-5, "applied_target": joints})[1]
            if not (astray := controller.astray(memory)).any():
                break
            joints = torch.where(astray > 0, controller.steer(joints.new_zeros(len(joints), 5), memory, astray), joints)
        above = cell.working_poses(count - len(joints), generator, float(cell.low[2]) + 1.4 * cell.cube)
        chains = torch.cat([(joints @ controller.chain).cpu(), above])
        return cell.whole(chains, torch.rand(count, 1, generator=generator))

    def start(self, ids: Tensor) -> None:
        draw, n, poses = self.world.uniform, len(ids), self._scratch["starts"]
        chosen = draw((0, len(poses) - 1), n).round().long()
        self.world.place(ids, poses[chosen.cpu()], self.cell.on_table(draw((0, 1), n, 2)), draw((-math.pi, math.pi), n))
        self.command[ids] = self.goals(self.cell, draw((0, 1), n, 3))

    @staticmethod
    @abstractmethod
    def goals(cell: Workcell, shares: Tensor) -> Tensor:
        """Commands, from uniform numbers (N, 3)."""

    @staticmethod
    @abstractmethod
    def achieved(tool_pos: Tensor, object_pos: Tensor, object_quat: Tensor, rest: Tensor, command: Tensor) -> Tensor:
        """Whether the goal holds now. `rest` is the height of the object's centre when it lies on the table."""

    def has_succeeded(self) -> Tensor:
        engine = self.engine
        return self.achieved(
            engine.tool_pos, engine.object_pos, engine.object_quat, engine.object_size[:, 2] / 2, self.command
        )

    def advance(self) -> None:
        pass

    def has_failed(self) -> Tensor:
        """The object is out of reach."""
        return self.cell.is_lost(self.engine.object_pos)

    def shared_terms(self) -> dict[str, Tensor]:
        return {
            "success": self.has_succeeded().float(),
            "action_rate": squares(self.action.clamp(-1, 1) - self.last_action.clamp(-1, 1)) / self.action.shape[1],
            "saturation": squares(self.action - self.action.clamp(-1, 1)) / self.action.shape[1],
            "speed": (self.engine.tool_speed / (1.6 * self.config.tool_speed) - 1).clamp(0, 1),
            "table": (self.engine.table_force / (self.robot.mass * GRAVITY)).clamp(max=1),
        }

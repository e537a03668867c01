"""An SO-101 picks a cube up, and puts it into a bowl whose shape is read from a mesh."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from robo_rl.scenes import Fixture, mesh
from robo_rl.tasks import ArmConfig, ArmTask, ArmTrials, GraspController, Limit, PPOConfig

RIM = 0.026  # m: the bowl's height
INSIDE = 0.025  # m from the bowl's middle, within which the cube is in it
CARRIED = 0.06  # m: the height at which the cube clears the rim


@dataclass(frozen=True)
class Rewards:
    # Each stage pays more than the one before it, and success more than all of them together.
    near: float = 1.0
    close: float = 1.0
    aligned: float = 0.5
    fingers: float = 0.4
    grasp: float = 1.0
    height: float = 2.0
    carry: float = 4.0
    release: float = 2.0
    success: float = 15.0
    withdraw: float = 3.0  # the hand goes up, once the cube is in the bowl
    fidget: float = -3.0  # and is then still
    action_rate: float = -0.8
    saturation: float = -0.5
    speed: float = -8.0
    table: float = -0.5
    knock: float = -6.0


@dataclass(frozen=True)
class Settings(ArmConfig):
    rewards: Rewards = field(default_factory=Rewards)


class Place(GraspController):
    """It sees the cube as the built-in `lift` does, and the bowl as well."""

    sensors = (*GraspController.sensors, "target_pos")

    def view(self, inputs, pose):
        frame, seen = super().view(inputs, pose)
        bowl = self.offset(inputs["target_pos"], pose)
        to_go = bowl - self.offset(inputs["object_pos"], pose)
        return frame, [*seen, bowl[:, :2] / 4, to_go[:, :2].tanh(), to_go[:, 2:]]


class Trials(ArmTrials):
    seconds = 25.0
    least_success = 0.9
    meaning = "the cube in the bowl, and let go,"


class CubeInBowl(ArmTask):
    name = "cube_in_bowl"
    controller_class = Place
    trials = Trials
    limits = (Limit("knock", lambda task: task.knock(), 60.0, "N"),)
    defaults = Settings(
        robot="so101",
        control_hz=10.0,
        num_envs=256,
        episode_seconds=8.0,
        tool_speed=0.1,
        ppo=PPOConfig(iterations=260, epochs=4, learning_rate=2e-3, discount=0.95, entropy=0.002, initial_noise=0.6),
    )

    def make_scene(self):
        scene = super().make_scene()  # the arm at its table, with a cube named `object`
        shapes = mesh(Path(__file__).with_name("bowl.obj"), scale=0.001)
        bowl = Fixture("target", shapes, pos=(sum(self.cell.area_x) / 2, self.cell.area_y[1], 0))
        return replace(scene, objects=[*scene.objects, bowl], contacts=[("object", "target"), ("robot", "target")])

    def lay_out(self, ids):
        """The cube on one side of the arm's area, and the bowl on the other."""
        draw, count = self.world.uniform, len(ids)
        is_mirrored = draw((0, 1), count) < 0.5
        for name, across in (("object", (0.0, 0.35)), ("target", (0.9, 1.0))):
            shares = torch.stack([draw((0, 1), count), draw(across, count)], 1)
            shares[:, 1] = torch.where(is_mirrored, 1 - shares[:, 1], shares[:, 1])
            self.lay(name, ids, self.cell.on_table(shares))

    def to_go(self):
        """m, from the cube to the middle of the bowl, seen from above."""
        return (self.body("target").pos - self.body("object").pos)[:, :2].norm(dim=1)

    def knock(self):
        return self.contact_force("robot", "target").norm(dim=1)

    def has_succeeded(self):
        rests_in_bowl = (self.to_go() < INSIDE) & (self.contact_force("object", "target")[:, 2] > 0)
        return rests_in_bowl & (self.body("object").pos[:, 2] < RIM + 0.01) & (self.engine.finger_touch.sum(1) == 0)

    def privileged(self):
        cube = self.body("object").pos
        offset = self.controller.offset(cube, self.hand())
        truth = torch.stack([cube[:, 2], self.to_go(), self.has_succeeded().float()], 1)
        return [(2 * offset).tanh(), truth, self.engine.finger_touch, self.engine.finger_lean]

    def reward_terms(self):
        cube, pose = self.body("object"), self.hand()
        joints = self.engine.joint_pos[:, self.robot.driven]
        distance = self.controller.offset(cube.pos, pose).norm(dim=1)  # in cubes
        turn = self.controller.turn_to_grasp(joints, pose, cube.quat)[:, 0]
        opened = self.controller.openness(joints)[:, 0].clamp(0, 1)
        grasp = self.engine.finger_touch.prod(1) * (distance < 0.9)
        raised = ((cube.pos[:, 2] - self.cell.cube / 2) / (CARRIED - self.cell.cube / 2)).clamp(0, 1)
        arrived = (self.to_go() < INSIDE).float()  # from here on the earlier stages are paid in full, so it may let go
        stages = {
            "near": 1 - (distance / 5).tanh(),
            "close": 1 - (distance / 0.8).tanh(),
            "aligned": torch.maximum(1 - (2 * turn.abs()).tanh(), 0.8 * grasp),
            "fingers": torch.where((distance < 0.45) | (grasp > 0), 3 - 2 * opened.clamp(min=0.3), opened),
            "grasp": grasp,
            "height": grasp * raised.sqrt(),
        }
        terms = {
            name: torch.maximum(value, arrived * (2.4 if name == "fingers" else 1)) for name, value in stages.items()
        }
        terms["carry"] = torch.maximum(grasp * raised, arrived) * (1 - self.to_go() / 0.25).clamp(min=0) ** 2
        terms["release"] = arrived * opened
        terms["withdraw"] = self.has_succeeded() * (pose.pos[:, 2] / 0.09).clamp(max=1)
        terms["fidget"] = self.has_succeeded() * self.action[:, [0, 1, 3]].clamp(-1, 1).square().mean(1)
        terms["knock"] = (self.knock() / 10).clamp(max=1)
        return self.shared_terms() | terms

    def status(self):
        return f"the cube is {100 * self.to_go()[0]:.1f} cm from the bowl's middle"

"""An arm's place of work: the area that it reaches pointing down, the pose that it waits in, and where it may go."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import mujoco
import numpy as np
import torch
from torch import Tensor

from robo_rl.errors import InputError
from robo_rl.physics.mujoco.model import scene_spec
from robo_rl.robots.analysis.arm import find_arm
from robo_rl.robots.analysis.mimics import Mimics
from robo_rl.robots.derive import with_stance
from robo_rl.robots.description import Robot, rotation_quat
from robo_rl.scenes.camera import Camera
from robo_rl.scenes.scene import EndEffector, Scene
from robo_rl.simulation.rotations import to_world
from robo_rl.tasks.manipulation.config import ArmConfig
from robo_rl.tasks.manipulation.gains import suiting_scales, with_scaled_gains
from robo_rl.tasks.manipulation.kinematics import ArmKinematics, steered_range
from robo_rl.tasks.manipulation.meshes import mesh_object

# For the SO-101, in metres. They grow with an arm's length, up to MOST_SCALE times.
LENGTH = 0.47
AREA = (0.15, 0.2)
CUBE = 0.03
MOST_SCALE = 1.5
WIDEST = 0.75  # of the fingers' opening, for an object
SEEDS = 24


class Work(NamedTuple):
    """What a task asks of its workcell. Lengths are in metres for the SO-101."""

    grasps: bool = True  # so it needs a gripper, and begins with that open
    box: tuple[float, float, float] | None = (1.0, 1.0, 1.0)  # the object's sides, in cubes; None for no object
    pushes: bool = False  # with its fingertips, which are then the tool point
    margins: tuple[float, float] = (0.025, 0.05)  # of the tool's box about the area: by the base; elsewhere
    further: float = 0.0  # by which the area lies further from the base than usual
    top: float = 0.12  # of the tool's box


class Postures(NamedTuple):
    """What the arm ranges over while it works, with some room to spare."""

    joint_low: Tensor
    joint_high: Tensor
    least_upright: float  # the cosine of the hand's tilt


class Workcell:
    """Arrays over joints cover the arm's chain, unless they say otherwise.

    Poses are solved only when they are asked for, as `settings` needs none.
    """

    def __init__(self, robot: Robot, config: ArmConfig, work: Work) -> None:
        self.arm = arm = find_arm(robot)
        if work.grasps and not arm.gripper:
            raise InputError(f"robot '{robot.name}' has no gripper with limits and a motor. Try reach or push")
        if config.tool is not None and len(config.tool) != 3:
            raise InputError("setting 'tool' must be three numbers: x, y and z")
        self._robot = robot
        self._grasps = work.grasps
        self._mimics = Mimics(robot.model, robot.joints)
        self._model = scene_spec(Scene(robot, end_effector=EndEffector(arm, arm.tip))).compile()
        self.kinematics = ArmKinematics(robot, EndEffector(arm, arm.tip))
        far = config.area_x[1] if config.area_x else 0.92 * self._farthest()
        self.scale = min(round(self.kinematics.length / LENGTH, 1), MOST_SCALE)
        far += work.further * self.scale * (not config.area_x)
        self.area_x = config.area_x or (round(far - AREA[0] * self.scale, 3), round(far, 3))
        self.area_y = config.area_y or (-round(AREA[1] * self.scale / 2, 3), round(AREA[1] * self.scale / 2, 3))
        cube = round(min(CUBE * self.scale, 0.5 * arm.gripper.width if arm.gripper else math.inf), 3)
        shape = work.box or (1.0, 1.0, 1.0)
        self.object_size = config.object_size or round(cube * shape[0], 3)
        self.cube = self.object_size / shape[0]
        self.box = work.box and tuple(side * self.cube for side in shape)  # the object's sides, m
        scales = suiting_scales(robot, arm, self.cube)
        self.has_unfit_gains = bool((scales != 1).any())
        if self.has_unfit_gains and config.suits_gains and config.drive == "pd":
            self._robot = robot = with_scaled_gains(robot, scales)
        self.mesh = None  # the user's own object, in the box's place
        if work.grasps and arm.gripper:
            if self.cube > WIDEST * arm.gripper.width:
                raise InputError(f"the fingers open to {arm.gripper.width:.3f} m. Give an object_size well under that")
            if source := getattr(config, "object", None):
                self.mesh = mesh_object(
                    source, getattr(config, "object_scale", 1.0), self.cube, WIDEST * arm.gripper.width
                )
        width = self.mesh.width if self.mesh else self.cube
        self.headroom = max(self.mesh.height - self.cube, 0.0) if self.mesh else 0.0  # m, for an object over a cube

        tool = arm.tip
        if arm.gripper and not work.pushes:  # between the open fingers
            tool = arm.tip + arm.axes @ [arm.gripper.opened_to(width + self.cube / 3)[1], 0, self.cube / 4]
        tool = np.array(config.tool or tool.round(4))
        self.end_effector = EndEffector(arm, tool, self.cube / CUBE)
        self.kinematics = ArmKinematics(robot, self.end_effector)
        self.opening = np.zeros((2, 0))  # shut, then as wide as the task needs
        if arm.gripper:
            opening = np.array([arm.gripper.positions[0], arm.gripper.opened_to(width + 1.2 * self.cube)[0]])
            self.opening = opening.clip(*steered_range(robot, arm.gripper.joints))

        # The box that the tool keeps to. At its floor, the fingertips are just clear of the table.
        inner, margin = (self.scale * size for size in work.margins)
        floor = float((tool - arm.tip) @ arm.axes[:, 2]) + 0.1 * self.cube
        self.low = torch.tensor([self.area_x[0] - inner, self.area_y[0] - margin, floor])
        top = work.top * self.scale + self.headroom
        self.high = torch.tensor([self.area_x[1] + margin, self.area_y[1] + margin, top])

    @cached_property
    def robot(self) -> Robot:
        """With the ready pose as its default."""
        robot = self._robot
        pose = self.whole(self.ready[None], torch.tensor([[float(self._grasps)]]))[0, robot.driven].tolist()
        kp, kd = robot.kp[robot.driven].tolist(), robot.kd[robot.driven].tolist()
        return with_stance(robot, robot.driven_names, [round(value, 4) for value in pose], kp, kd)

    def settings(self) -> dict[str, Any]:
        """What was worked out, for a config to state."""
        stated: dict[str, Any] = {"area_x": self.area_x, "area_y": self.area_y, "object_size": self.object_size}
        stated |= {"drive": "pd", "suits_gains": True} if self.has_unfit_gains else {}
        return stated | {"tool": self.end_effector.tool.tolist()}

    def wrist_camera(self) -> Camera:
        """Beside the palm, looking at the table just past the fingertips."""
        arm = self.arm
        offset = np.array([0.0, 0.45, 0.65]) * arm.length
        back = offset / np.linalg.norm(offset) * [1, 0.6, 1]
        back /= np.linalg.norm(back)
        right = np.array([-1.0, 0, 0])
        quat = rotation_quat(arm.axes @ np.column_stack([right, np.cross(back, right), back]))
        return Camera(self._robot.links[arm.hand].name, tuple(self.end_effector.tool + arm.axes @ offset), tuple(quat))

    def whole(self, joints: Tensor, openness: Tensor) -> Tensor:
        """All of the robot's joints, with the gripper from shut (0) to open (1)."""
        poses = np.tile(self._robot.default_pos, (len(joints), 1))
        poses[:, list(self.arm.joints)] = joints.numpy()
        if gripper := self.arm.gripper:
            shut, wide = getattr(self, "opening", gripper.positions[[0, 0]])
            poses[:, list(gripper.joints)] = shut + openness.numpy() * (wide - shut)
        return torch.tensor(np.array([self._mimics.followed(pose) for pose in poses]), dtype=torch.float32)

    def on_table(self, shares: Tensor) -> Tensor:
        """x and y in the area, from shares (N, 2) of its sides."""
        low, high = shares.new_tensor([self.area_x, self.area_y]).T
        return low + shares * (high - low)

    def is_lost(self, object_pos: Tensor) -> Tensor:
        x, y = object_pos[:, :2].T
        low, high = (self.low.tolist(), self.high.tolist())
        return (x < low[0]) | (x > high[0]) | (y < low[1]) | (y > high[1])

    def safe_poses(self, count: int, generator: torch.Generator) -> Tensor:
        """Uniform over the joints' ranges, among the poses that touch nothing and pass over any object."""
        found: list[Tensor] = []
        for _ in range(200):
            joints = self._anywhere(max(count, 64), generator)
            poses = self.whole(joints, torch.rand(len(joints), 1, generator=generator))
            found.append(poses[self._is_clear(poses, 1.4 * self.cube + self.headroom)])
            if sum(map(len, found)) >= count:
                return torch.cat(found)[:count]
        raise InputError(
            f"robot '{self._robot.name}' touches itself or the table in nearly every pose. Check its shapes"
        )

    def working_poses(self, count: int, generator: torch.Generator, lowest: float) -> Tensor:
        """Pointing down anywhere in the box, from the height `lowest` up."""
        low = torch.cat([self.low[:2], torch.tensor([lowest])])
        goals = low + torch.rand(count, 3, generator=generator) * (self.high - low)
        yaw = torch.rand(count, 1, generator=generator) * 2 - 1
        ready = self.ready.expand(count, -1)
        headings = to_world(self.kinematics(ready).heading, torch.cat([yaw.cos(), yaw.sin()], 1))
        return self.kinematics.reaching(ready, goals, headings, 15)

    def _is_clear(self, poses: Tensor, clearance: float) -> Tensor:
        """Whether each pose is free of self-collision, with all beyond the first link `clearance` above the table."""
        model = self._model
        clear = []
        model.geom_pos[0, 2] = clearance
        model.geom_sameframe[0] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE
        data = mujoco.MjData(model)
        low_by_design = model.body_weldid[model.geom_bodyid] <= self._robot.joints[0].link + 1
        for pose in poses.numpy():
            data.qpos[:] = pose
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            on_table = data.contact.geom.min(1) == 0
            clear.append(bool((on_table & low_by_design[data.contact.geom.max(1)]).all()))
        return torch.tensor(clear)

    def _anywhere(self, count: int, generator: torch.Generator) -> Tensor:
        low, high = self.kinematics.stops
        middle = (low + high) / 2
        half = ((high - low) / 2).clamp(max=math.pi)
        return middle + half * (2 * torch.rand(count, len(half), generator=generator) - 1)

    def _solutions(self, goals: Tensor, tilt: float) -> tuple[Tensor, Tensor]:
        """(goal, seed, joint), and which of them point down at their goal without a collision."""
        repeated = goals.repeat_interleave(SEEDS, 0)
        joints = self.kinematics.reaching(self._anywhere(len(repeated), torch.Generator().manual_seed(0)), repeated)
        pose = self.kinematics(joints)
        good = ((pose.pos - repeated).norm(dim=1) < 0.005 * self.kinematics.length) & (
            pose.axes[:, 2, 2] > math.cos(tilt)
        )
        if good.any():
            good[good.clone()] = self._is_clear(self.whole(joints[good], torch.zeros(1, 1)), 0.0)
        return joints.reshape(len(goals), SEEDS, -1), good.reshape(len(goals), SEEDS)

    def _farthest(self) -> float:
        """Along x, where the hand can still point straight down at the table."""
        along = torch.linspace(0.2, 1.0, 33) * self.kinematics.length
        goals = torch.stack([along, along * 0, along * 0 + 0.02 * self.kinematics.length], 1)
        if not (reached := self._solutions(goals, 0.03)[1].any(1)).any():
            raise self._out_of_reach()
        far = float(along[reached].max())
        return far if far < 0.4 else 0.85 * far  # a long arm is weak and slow when it is stretched out

    @cached_property
    def ready(self) -> Tensor:
        """Over the area's middle: elbow up, and far from the joints' limits."""
        goal = (self.low + self.high) / 2
        goal[2] = 0.08 * self.scale
        joints, good = (values[0] for values in self._solutions(goal[None].expand(4, 3), 0.3))
        if not good.any():
            raise self._out_of_reach()
        joints = joints[good]
        hand = self.kinematics
        middle = (hand.low + hand.high) / 2
        half = ((hand.high - hand.low) / 2).clamp(max=math.pi)
        for _ in range(30):  # the hand's yaw is free, as are any spare joints
            pose = hand(joints)
            inward = 0.2 * (middle - joints).clamp(-1, 1)
            yaw = (inward[:, None] @ pose.jacobian)[:, 0, 5:]
            joints = joints + hand.step_for(joints, pose, torch.cat([goal - pose.pos, pose.righting, yaw], 1), inward)
        joints = hand.reaching(joints, goal.expand(len(joints), 3), steps=10)
        lower = hand.reaching(joints, (goal * torch.tensor([1, 1, 0.3])).expand(len(joints), 3), steps=10)
        clear = self._is_clear(self.whole(lower, torch.zeros(1, 1)), 0.0)
        return joints[(((joints - middle) / half).square().sum(1) + 100 * ~clear).argmin()]

    @cached_property
    def postures(self) -> Postures:
        """Raises InputError if a corner of the area is out of reach."""
        corners = self.on_table(torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]))
        corners = torch.column_stack([corners, torch.full((4,), self.cube / 2)])
        pose = self.kinematics(self.kinematics.reaching(self.ready.expand(4, -1), corners))
        if (pose.pos - corners).norm(dim=1).max() > 0.2 * self.cube or pose.axes[:, 2, 2].min() < math.cos(0.5):
            raise self._out_of_reach()
        joints = self.working_poses(512, torch.Generator().manual_seed(0), float(self.low[2]))
        tilt = float(self.kinematics(joints).axes[:, 2, 2].min().clamp(-1, 1).acos())
        return Postures(joints.amin(0) - 0.6, joints.amax(0) + 0.6, math.cos(tilt + 0.3))

    def _out_of_reach(self) -> InputError:
        return InputError(
            f"robot '{self._robot.name}' cannot point its hand down at all of the area, at z = 0 of its base. "
            "Give --area-x and --area-y where it can"
        )

"""PyBullet behind the common interface. It shares no code and no contact model with MuJoCo."""

import weakref
from functools import partial
from typing import Any

import numpy as np
import pybullet as pb
import torch
from torch import Tensor

from robo_rl.physics.bullet.bodies import GEARING, WXYZ, XYZW, Blueprint, add_ground
from robo_rl.physics.external import ExternalEngine, Motion, require_plain_tree
from robo_rl.quaternions import inverse, product, rotated


class _World:
    """PyBullet's functions, on a simulation of its own."""

    def __init__(self) -> None:
        self._client = pb.connect(pb.DIRECT)
        weakref.finalize(self, pb.disconnect, self._client)

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, function := partial(getattr(pb, name), physicsClientId=self._client))
        return function


class BulletEngine(ExternalEngine):
    """All robots are in one world, where they pass through each other and themselves. Drives are explicit torques.

    Bullet finds forces only by stepping, so a refresh keeps those of the last step.
    """

    name = "pybullet"
    usual_step = 0.002
    unsupported = ("contact_stiffness", "contact_damping")  # its contacts are rigid

    def _set_up(self) -> None:
        require_plain_tree(robot := self.robot, self.name)
        super()._set_up()
        self._world = _World()
        # With no early end to the solver, no robot depends on its neighbours.
        self._world.setPhysicsEngineParameter(
            fixedTimeStep=self.physics_dt, solverResidualThreshold=0, deterministicOverlappingPairs=1
        )
        add_ground(self._world, self.terrain)
        self._plan = Blueprint(self._world, robot)
        self._bodies: dict[int, int] = {}  # by environment
        # PyBullet's base is the centre of mass, in the principal axes.
        self._inertial = torch.zeros(self.num_envs, 7).double()
        self._reference = np.array([joint.reference for joint in robot.joints])
        self._weights: dict[int, list[list[float]]] = {}  # on each link, where gravity is not the world's

    def _apply_parameters(self, changed: Tensor) -> None:
        values = {name: getattr(self, name).double().numpy() for name in self.parameter_names}
        for env in changed.nonzero()[:, 0].tolist():
            if env in self._bodies:
                self._world.removeBody(self._bodies[env])
            self._bodies[env], inertial = self._plan.build({name: values[name][env] for name in values})
            self._inertial[env] = torch.from_numpy(inertial)
        self._world.setGravity(*values["gravity"][0])
        masses = values["mass_scale"] * [link.mass for link in self.robot.links]
        extra = self.gravity - self.gravity[0]
        self._weights = {env: np.outer(masses[env], extra[env]).tolist() for env in self._bodies if extra[env].any()}

    def _write_state(self) -> None:
        world, plan = self._world, self._plan
        quat = self.base_quat.double()
        arm, turn = rotated(quat, self._inertial[:, :3]), rotated(quat, self.base_ang_vel.double())
        places = (self.base_pos + arm).tolist()
        speeds = (self.base_lin_vel + torch.linalg.cross(turn, arm)).tolist()
        quats = product(quat, self._inertial[:, 3:])[:, XYZW].tolist()
        geared = [index for index, joint in enumerate(self.robot.joints) if joint.link in plan.rotors]
        parts = plan.joints + [plan.rotors[self.robot.joints[index].link] for index in geared]
        travel = self.joint_pos.numpy() - self._reference
        rates = self.joint_vel.numpy()
        travel, rates = (np.hstack([x, x[:, geared] * k])[..., None] for x, k in ((travel, 0), (rates, GEARING)))
        for env, body in self._bodies.items():
            if self.robot.floating:
                world.resetBasePositionAndOrientation(body, places[env], quats[env])
                world.resetBaseVelocity(body, speeds[env], turn[env].tolist())
            if parts:
                world.resetJointStatesMultiDof(body, parts, travel[env].tolist(), rates[env].tolist())

    def _advance(self, target: Tensor, wrench: Tensor | None) -> None:
        world, plan = self._world, self._plan
        torques = self._joint_torque(target).tolist()
        for env, body in self._bodies.items():
            if plan.joints:
                world.setJointMotorControlArray(body, plan.joints, pb.TORQUE_CONTROL, forces=torques[env])
            for part, weight in zip(plan.links, self._weights.get(env, ()), strict=False):
                centre = world.getBasePositionAndOrientation(body) if part < 0 else world.getLinkState(body, part)
                world.applyExternalForce(body, part, weight, centre[0], pb.WORLD_FRAME)
        if wrench is not None:
            wrenches = rotated(self.base_quat[:, None], wrench).tolist()
            for env, body in self._bodies.items():
                torque, force = wrenches[env]
                world.applyExternalForce(body, -1, force, self.base_pos[env].tolist(), pb.WORLD_FRAME)
                world.applyExternalTorque(body, -1, torque, pb.WORLD_FRAME)
        world.stepSimulation()
        self._read_state()

    def _read_state(self) -> None:
        world = self._world
        bodies = self._bodies.values()
        if joints := self._plan.joints:
            states = np.array([[state[:2] for state in world.getJointStates(body, joints)] for body in bodies])
            self.joint_pos[:] = torch.from_numpy(states[..., 0] + self._reference)
            self.joint_vel[:] = torch.from_numpy(states[..., 1])
        if self.robot.floating:
            rows = [sum((*world.getBasePositionAndOrientation(b), *world.getBaseVelocity(b)), ()) for b in bodies]
            centre, axes, speed, turn = torch.tensor(rows, dtype=torch.float64).split([3, 4, 3, 3], 1)
            quat = product(axes[:, WXYZ], inverse(self._inertial[:, 3:]))
            arm = rotated(quat, self._inertial[:, :3])
            self.base_pos[:] = centre - arm
            self.base_lin_vel[:] = speed - torch.linalg.cross(turn, arm)
            self.base_quat[:] = quat * (quat * self.base_quat).sum(1, keepdim=True).sign()  # on the side that it was
            self.base_ang_vel[:] = rotated(inverse(quat), turn)

    def _feet(self) -> Motion:
        states = [self._world.getLinkStates(body, self._plan.feet, 1, 1) for body in self._bodies.values()]
        rows = torch.tensor([[sum((*foot[:2], *foot[6:]), ()) for foot in feet] for feet in states])
        anchor, axes, speed, turn = rows.split([3, 4, 3, 3], 2)
        arm = rotated(axes[..., WXYZ], -rows.new_tensor(self._plan.anchors[[foot.link for foot in self.robot.feet]]))
        return Motion(anchor + arm, axes[..., WXYZ], speed + torch.linalg.cross(turn, arm), turn)

    def _pressed(self) -> Tensor:
        envs = {body: env for env, body in self._bodies.items()}
        forces = np.zeros((self.num_envs, len(self._plan.parts) + 1))
        for contact in self._world.getContactPoints():
            side = int(contact[1] not in envs)
            forces[envs[contact[1 + side]], contact[3 + side]] += contact[9]
        return torch.from_numpy(forces[:, self._plan.links + self._plan.feet])

"""Isaac Lab behind the common interface: its scene, articulation and contact sensor, on the Newton back end."""

import sys
import warnings
import weakref
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import Any, ClassVar

import isaaclab.sim as isaac
import mujoco
import numpy as np
import torch
import warp as wp
from isaaclab.actuators import ImplicitActuatorCfg
from isaaclab.assets import ArticulationCfg, AssetBaseCfg
from isaaclab.scene import InteractiveScene, InteractiveSceneCfg
from isaaclab.sensors import ContactSensorCfg
from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg, NewtonShapeCfg
from newton import ModelFlags
from torch import Tensor

from robo_rl.physics.actuators import NO_LIMIT
from robo_rl.physics.external import ExternalEngine, Motion, require_plain_tree
from robo_rl.physics.isaac.usd import LIGHTEST, write_ground, write_robot
from robo_rl.quaternions import inverse, rotated

wp.config.log_level = wp.LOG_WARNING
warnings.filterwarnings("ignore", "Newton shape color replacement")
SURFACE = NewtonShapeCfg()  # Isaac Lab's own contact stiffness and damping
CONTACTS, CONSTRAINTS = 48, 192  # room in each world


def _spawner(write: Callable[[Any, str], Any]) -> Any:
    return isaac.SpawnerCfg(func=isaac.clone(lambda path, *_, **__: write(isaac.get_current_stage(), path)))


class IsaacEngine(ExternalEngine):
    """Drives are explicit torques, and a robot passes through itself. Isaac Lab's quaternions are x, y, z, w."""

    name = "isaaclab"
    devices = ("cpu", "cuda")
    usual_step = 0.002
    # A process has one simulation. The fields are the whole state, so an engine can always build it anew.
    _owner: ClassVar[Callable[[], object]] = type(None)

    def _set_up(self) -> None:
        require_plain_tree(robot := self.robot, self.name)
        super()._set_up()
        self._reference = self.data.new_tensor([joint.reference for joint in robot.joints])
        self._rolls = False

    def _load(self) -> Tensor:
        rolls = bool(self.rolling_friction.any())
        if IsaacEngine._owner() is not self or rolls > self._rolls:
            IsaacEngine._owner = type(None)
            self._rolls = rolls
            with redirect_stdout(sys.stderr):
                self._build()
            IsaacEngine._owner = weakref.ref(self)
            self._applied.fill_(torch.nan)
        return super()._load()

    def _build(self) -> None:
        robot, terrain = self.robot, self.terrain
        option = self.robot.spec.option
        isaac.SimulationContext.clear_instance()
        cone = "elliptic" if option.cone == mujoco.mjtCone.mjCONE_ELLIPTIC else "pyramidal"
        solver = MJWarpSolverCfg(njmax=CONSTRAINTS, nconmax=CONTACTS, cone=cone, impratio=option.impratio)
        solver.use_mujoco_contacts = terrain is None  # on terrain, Isaac Lab's own tasks also take Newton's
        physics = NewtonCfg(solver_cfg=solver, use_cuda_graph=self.device.type == "cuda")
        self._sim = isaac.SimulationContext(
            isaac.SimulationCfg(dt=self.physics_dt, device=str(self.device), physics=physics, save_logs_to_file=False)
        )
        scene = InteractiveSceneCfg(num_envs=self.num_envs, env_spacing=0.0)
        scene.ground = AssetBaseCfg(
            prim_path="/World/ground", spawn=_spawner(partial(write_ground, terrain=terrain)), collision_group=-1
        )
        motors = ImplicitActuatorCfg(joint_names_expr=[".*"], stiffness=0.0, damping=0.0, joint_effort_limit=NO_LIMIT)
        pose = {f"joint{i}": float(robot.default_pos[i] - joint.reference) for i, joint in enumerate(robot.joints)}
        scene.robot = ArticulationCfg(
            prim_path="{ENV_REGEX_NS}/Robot",
            spawn=_spawner(partial(write_robot, robot=robot, rolls=self._rolls)),
            init_state=ArticulationCfg.InitialStateCfg(joint_pos=pose, joint_vel=dict.fromkeys(pose, 0.0)),
            joint_ordering=[*pose] or None,
            body_ordering=["stand"] * (not robot.floating) + [f"link{index}" for index in range(len(robot.links))],
            actuators={"all": motors} if robot.joints else {},
        )
        if robot.shapes:
            shapes = ["{ENV_REGEX_NS}/Robot/link.*/shape.*"]
            scene.touch = ContactSensorCfg(prim_path="{ENV_REGEX_NS}/Robot/link.*", sensor_shape_prim_expr=shapes)
        self._scene = InteractiveScene(scene)
        self._sim.reset()
        self._body = self._scene["robot"]
        names = self._scene["touch"].sensor_names if robot.shapes else []
        self._sensed_owners = self._owners[[int(name.removeprefix("shape")) for name in names]]

    def _apply_parameters(self, changed: Tensor) -> None:
        body = self._body
        links = self.robot.links
        tensor = self.data.new_tensor
        manager = self._sim.physics_manager
        masses = self.mass_scale * tensor([max(link.mass, LIGHTEST) for link in links])
        moments = tensor(np.array([link.inertia + LIGHTEST**2 * np.eye(3) for link in links])).flatten(1)
        ids = [index + (not self.robot.floating) for index in range(len(links))]
        body.set_masses_index(masses=masses.contiguous(), body_ids=ids)
        inertias = (self.mass_scale * self.inertia_scale)[..., None] * moments
        body.set_inertias_index(inertias=inertias.contiguous(), body_ids=ids)
        centres = self.com_offset + tensor(np.array([link.com for link in links]))
        body.set_coms_index(coms=centres.contiguous(), body_ids=ids)
        if self.robot.joints:
            dry = self.joint_friction * tensor([joint.friction for joint in self.robot.joints])
            body.write_joint_friction_coefficient_to_sim_index(joint_friction_coeff=dry.contiguous())
        model = manager.get_model()
        wp.to_torch(model.gravity)[: self.num_envs] = self.gravity
        surface = {"ke": SURFACE.ke * self.contact_stiffness, "kd": SURFACE.kd * self.contact_damping}
        surface |= {"mu": self.friction, "mu_rolling": self.rolling_friction, "mu_torsional": self.rolling_friction}
        for name, values in surface.items() if self.robot.shapes else ():
            wp.to_torch(body.root_view.get_attribute(f"shape_material_{name}", model))[:] = values[:, None, None]
        manager.add_model_change(ModelFlags.SHAPE_PROPERTIES | ModelFlags.MODEL_PROPERTIES)

    def _write_state(self) -> None:
        body = self._body
        if self.robot.floating:
            body.write_root_link_pose_to_sim_index(root_pose=torch.cat([self.base_pos, self.base_quat.roll(-1, 1)], 1))
            turn = rotated(self.base_quat, self.base_ang_vel)
            body.write_root_link_velocity_to_sim_index(root_velocity=torch.cat([self.base_lin_vel, turn], 1))
        if self.robot.joints:
            body.write_joint_position_to_sim_index(position=(self.joint_pos - self._reference).contiguous())
            body.write_joint_velocity_to_sim_index(velocity=self.joint_vel.contiguous())

    def _advance(self, target: Tensor, wrench: Tensor | None) -> None:
        body = self._body
        if self.robot.joints:
            body.actuators.target_command.set_effort_index(value=self._joint_torque(target).contiguous())
        if wrench is not None:  # Isaac Lab takes it about the centre of mass
            torque, force = wrench[:, :1], wrench[:, 1:].contiguous()
            torque = torque - torch.linalg.cross(body.data.body_com_pos_b.torch[:, :1], force)
            body.instantaneous_wrench_composer.set_forces_and_torques_index(force, torque.contiguous(), body_ids=[0])
        self._scene.write_data_to_sim()
        self._sim.step(render=False)
        self._scene.update(self.physics_dt)
        if self.robot.floating:
            pose = body.data.root_link_pose_w.torch
            velocity = body.data.root_link_vel_w.torch
            self.base_pos[:], self.base_quat[:] = pose[:, :3], pose[:, 3:].roll(1, 1)
            self.base_lin_vel[:] = velocity[:, :3]
            self.base_ang_vel[:] = rotated(inverse(self.base_quat), velocity[:, 3:])
        if self.robot.joints:
            self.joint_pos[:] = body.data.joint_pos.torch + self._reference
            self.joint_vel[:] = body.data.joint_vel.torch

    def _settle(self, stepped: bool) -> None:
        """Forces come only from stepping, so a refresh keeps those of the last step."""
        self._sim.forward()

    def _feet(self) -> Motion:
        pose, velocity = (
            torch.stack([values.torch[:, foot.link + (not self.robot.floating)] for foot in self.robot.feet], 1)
            for values in (self._body.data.body_link_pose_w, self._body.data.body_link_vel_w)
        )
        return Motion(pose[..., :3], pose[..., 3:].roll(1, 2), velocity[..., :3], velocity[..., 3:])

    def _pressed(self) -> Tensor:
        if not self.robot.shapes:
            return self.data.new_zeros(self.num_envs, self._owners.shape[1])
        return self._scene["touch"].data.net_normal_forces_w.torch.norm(dim=2) @ self._sensed_owners

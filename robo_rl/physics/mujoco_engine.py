"""MuJoCo's batch API behind the common interface."""

from contextlib import suppress

import mujoco
import numpy as np
import torch

from robo_rl.errors import InputError
from robo_rl.pd_drive import PdDrive
from robo_rl.physics import actuators
from robo_rl.physics.engine import Engine, shape_owners, sole_offsets
from robo_rl.physics.mujoco_scene import scene
from robo_rl.physics.terrain import Terrain
from robo_rl.quaternions import cross, inverse, rotated
from robo_rl.robots.description import Array, Robot

_UNSTABLE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC", "CTRL")]


class MujocoEngine(Engine):
    """The fields are the only state: each step starts from them, so that a restored engine repeats exactly."""

    name = "mujoco"

    def __init__(
        self,
        robot: Robot,
        num_envs: int,
        control_dt: float,
        physics_dt: float | None = None,
        device: str = "cpu",
        terrain: Terrain | None = None,
    ) -> None:
        try:
            from mujoco.batch import Batch  # late: the other engines also work with the MuJoCo that Isaac Lab pins
        except ImportError:
            raise InputError(
                f"the mujoco engine needs MuJoCo 4.2, and this environment has {mujoco.__version__}. Give another "
                "--engine, or run: pip install --upgrade mujoco"
            ) from None
        super().__init__(robot, num_envs, control_dt, physics_dt or robot.spec.option.timestep, device, terrain)
        self.model = self._scene().compile()
        self.model.opt.timestep = self.physics_dt
        self.model.body_sameframe[1:] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE
        for sameframe in (self.model.geom_sameframe, self.model.site_sameframe):  # nothing may follow a moved centre
            sameframe[:] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE
        self._targets, self.governed = actuators.target_limits(robot), self._governed_speeds()
        self.model.actuator_ctrllimited[:] = np.isfinite(self._targets).any(0)
        self.model.actuator_ctrlrange[:] = self._targets.T.clip(-mujoco.mjMAXVAL, mujoco.mjMAXVAL)
        self.batch = Batch(self.model, num_envs, min(torch.get_num_threads(), num_envs))
        self._bind()
        self._applied = np.array(np.nan)
        self._driven = np.array(robot.driven, int)
        self._limits = actuators.motor_limits(robot)
        self._feet = np.array([foot.link + 1 for foot in robot.feet], int)
        self._centres, self._to_soles = sole_offsets(robot)
        self._owners = shape_owners(robot)
        self._by_speed = np.array([robot.joints[index].takes_speed for index in robot.driven], bool)

    def _scene(self) -> mujoco.MjSpec:
        return scene(self.robot, self.terrain)

    def _governed_speeds(self) -> Array:
        return actuators.governed_speeds(self.robot)

    def _bind(self) -> None:
        for name in ("xpos", "xmat", "cvel", "subtree_com", "sensordata"):
            self.batch.bind(name)

    def _is_stable(self) -> np.ndarray:
        return (self.batch.status == 0) & ~self.batch.warning.reshape(self.num_envs, -1, 2)[:, _UNSTABLE, 1].any(1)

    def _group(self, name: str) -> np.ndarray:
        return self.data[self.rows[f"all_{name}"], : self.num_envs].numpy()

    def step(self) -> None:
        batch, sound = self.batch, self._load()
        held, fresh = self.held_control.numpy(), self.control.numpy()
        delay, joints = self.control_delay.numpy()[:, None] / self.physics_dt, len(self._driven)
        for substep in range(self.substeps):
            control = actuators.delayed(np, held, fresh, delay, substep)
            batch.ctrl[:] = control[:, :joints]
            self._limit_torque()
            if self.robot.rotors:
                self._spin_rotors(control[:, joints:])
            last = substep == self.substeps - 1
            with suppress(mujoco.batch.SimulationError):  # read from `status` below
                batch.step(sound, stage=mujoco.mjtStage.mjSTAGE_VEL if last else mujoco.mjtStage.mjSTAGE_NONE)
            sound &= self._is_stable()
            self._substepped(sound)
        self._store_state()
        self._store_outputs()
        self._group("state")[:, ~sound] = np.nan

    def _substepped(self, stepped: np.ndarray) -> None:
        """For a scene that changes between substeps."""

    def refresh(self) -> None:
        sound = self._load()
        self.batch.ctrl[:] = self.control.numpy()[:, : len(self._driven)]
        self._limit_torque()
        with suppress(mujoco.batch.SimulationError):
            self.batch.forward(sound)
        self._store_outputs()

    def self_contacts(self) -> torch.Tensor:
        return torch.tensor(self.batch.sensordata[:, -1])

    def update_models(self) -> None:
        """Brings each environment's model in `batch` up to date with its parameters. The rotors' are not in it."""
        parameters = self._group("parameters")[: self.rows["rotor_strength"].start - self.rows["all_parameters"].start]
        if (changed := (parameters != self._applied).any(0)).any():
            self._apply_parameters()
            self.batch.set_const(changed)
            self._applied = parameters.copy()

    def _load(self) -> np.ndarray:
        """Copies the fields into MuJoCo. Returns which environments are fit to step."""
        self.update_models()
        batch = self.batch
        batch.qpos[:], batch.qvel[:] = (torch.cat(fields, 1).numpy() for fields in self.coordinates())
        batch.qacc_warmstart[:] = batch.warning[:] = 0
        return (np.abs(self._group("state")) < mujoco.mjMAXVAL).all(0) & np.isfinite(self._group("control")).all(0)

    def _apply_parameters(self) -> None:
        model, field, first_joint = self.model, self.batch.expand, 6 * self.robot.floating
        mass = self.mass_scale.numpy()
        links, joints = slice(1, 1 + len(self.robot.links)), slice(first_joint, first_joint + len(self.robot.joints))
        field("body_mass")[:, links] = model.body_mass[links] * mass
        field("body_inertia")[:, links] = model.body_inertia[links] * (mass * self.inertia_scale.numpy())[..., None]
        field("body_ipos")[:, links] = model.body_ipos[links] + self.com_offset.numpy()
        field("opt.gravity")[:] = self.gravity.numpy()
        self._apply_friction()
        for name in ("dof_damping", "dof_frictionloss"):
            field(name)[:, joints] = getattr(model, name)[joints] * self.joint_friction.numpy()

        # A positive solref is a time constant and a damping ratio; a negative one is stiffness and damping.
        stiffness, damping = self.contact_stiffness.numpy()[:, None], self.contact_damping.numpy()[:, None]
        direct = model.geom_solref[:, 0] < 0
        field("geom_solref")[..., 0] = model.geom_solref[:, 0] * np.where(direct, stiffness, 1 / damping)
        field("geom_solref")[..., 1] = model.geom_solref[:, 1] * np.where(direct, damping, damping / np.sqrt(stiffness))

        if len(self._driven):
            kp, kd = ((gain * self.motor_strength).numpy()[:, self._driven] for gain in (self.kp, self.kd))
            field("actuator_gainprm")[..., 0] = np.where(self._by_speed, kd, kp)
            field("actuator_biasprm")[..., 1:3] = -np.stack([kp, kd], -1)

    def _apply_friction(self) -> None:
        """Where the fields have the robot's own values, each shape keeps what its file says."""
        model, robot = self.model, self.robot
        friction, dimensions = self.batch.expand("geom_friction"), self.batch.expand("geom_condim")
        friction[:], dimensions[:] = model.geom_friction, model.geom_condim
        changed = (self.friction != robot.friction).numpy()
        geoms = np.array([shape.geom for shape in robot.shapes], int) + model.body_geomnum[0]  # the ground's come first
        traction = np.ones(model.ngeom)
        traction[geoms] = [shape.traction for shape in robot.shapes]
        friction[changed, :, 0] = self.friction.numpy()[changed, None] * traction
        changed = (self.rolling_friction != robot.rolling_friction).numpy()
        rolling = self.rolling_friction.numpy()[changed]
        for index in [index for foot in robot.feet for index in foot.shapes] or range(len(robot.shapes)):
            if traction[geom := geoms[index]]:
                friction[changed, geom, 1:], dimensions[changed, geom] = rolling[:, None], np.where(rolling > 0, 6, 3)

    def _torque_range(self) -> Array:
        """(environment, driven joint, low or high), at the joints' present speeds."""
        speeds = self.batch.qvel[:, 6 * self.robot.floating + self._driven]
        return actuators.torque_ranges(np, self._limits, speeds) * self.motor_strength.numpy()[:, self._driven, None]

    def _limit_torque(self) -> None:
        if len(self._driven):
            self.batch.expand("actuator_forcerange")[:] = self._torque_range()
        self._govern(self.batch.ctrl)

    def _drive(self, control: Array, positions: Array) -> PdDrive:
        """Motor strength is not in it."""
        kp, kd = (gain.numpy()[:, self._driven] for gain in (self.kp, self.kd))
        target = control.clip(*self._targets.astype(control.dtype))
        with np.errstate(over="ignore", invalid="ignore"):  # of an environment that has diverged
            drive = PdDrive.of(kp, kd, target - positions, target * self._by_speed)
            return drive.governed(np, self.governed.astype(kd.dtype))

    def _govern(self, control: Array) -> None:
        if np.isfinite(self.governed).any():
            kd = self._drive(control, self.batch.qpos[:, 7 * self.robot.floating + self._driven]).damping
            self.batch.expand("actuator_biasprm")[..., 2] = -kd * self.motor_strength.numpy()[:, self._driven]

    def _spin_rotors(self, thrusts: Array) -> None:
        rotors, speeds = self.robot.rotors, self.rotor_speed.numpy().T
        rise, fall = self.rotor_rise.numpy().T, self.rotor_fall.numpy().T
        for i, rotor in enumerate(rotors):
            setpoint = actuators.rotor_setpoint(np, rotor, thrusts[:, i])
            speeds[i] = actuators.rotor_lagged(np, rotor, speeds[i], setpoint, rise[i], fall[i], self.physics_dt)
        quat = self.batch.qpos[:, 3:7]
        air = rotated(inverse(quat), self.batch.qvel[:, :3] - self.wind.numpy())
        scales = [field.numpy() for field in (self.battery_sag, self.rotor_torque, self.rotor_arm)]
        torque, force = actuators.rotor_wrench(rotors, [*speeds], [*self.rotor_strength.numpy().T], scales, [*air.T])
        # A free joint takes force in the world frame, and torque about the body's origin in the body frame.
        self.batch.qfrc_applied[:, :3] = rotated(quat, np.stack(np.broadcast_arrays(*force), 1))
        self.batch.qfrc_applied[:, 3:6] = np.stack(np.broadcast_arrays(*torque), 1)

    def _store_state(self) -> None:
        qpos, qvel, floating = self.batch.qpos, self.batch.qvel, self.robot.floating
        self._put(joint_pos=qpos[:, 7 * floating :], joint_vel=qvel[:, 6 * floating :])
        if floating:
            self._put(base_pos=qpos[:, :3], base_quat=qpos[:, 3:7], base_lin_vel=qvel[:, :3], base_ang_vel=qvel[:, 3:6])

    def _store_outputs(self) -> None:
        batch, robot = self.batch, self.robot
        rotations = batch.xmat.reshape(self.num_envs, -1, 3, 3)
        base = rotations[:, int(robot.floating)]
        self._put(body_lin_vel=np.einsum("ni,nij->nj", self.base_lin_vel.numpy(), base), body_up=base[:, 2])

        driven, limits = self._driven, self._torque_range()
        drive = self._drive(self.control.numpy()[:, : len(driven)], self.joint_pos.numpy()[:, driven])
        with np.errstate(over="ignore", invalid="ignore"):
            wanted = drive.torque(self.joint_vel.numpy()[:, driven]) * self.motor_strength.numpy()[:, driven]
        self.joint_torque.numpy()[:, driven] = wanted.clip(limits[..., 0], limits[..., 1])

        forces, links, feet = np.abs(batch.sensordata[:, 2:-1:3]) @ self._owners, len(robot.links), self._feet
        self._put(link_force=forces[:, :links], foot_force=forces[:, links:])
        if robot.feet:
            soles = batch.xpos[:, feet] + (rotations[:, feet] @ self._centres[..., None])[..., 0] + self._to_soles
            turn, shift = batch.cvel[:, feet, :3], batch.cvel[:, feet, 3:]  # about the robot's centre of mass
            self._put(foot_pos=soles, foot_vel=shift + cross(turn, soles - batch.subtree_com[:, 1:2]))

    def _put(self, **fields: Array) -> None:
        with np.errstate(over="ignore"):
            for name, values in fields.items():
                getattr(self, name).numpy()[:] = values

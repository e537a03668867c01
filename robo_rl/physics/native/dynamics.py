"""One substep of a robot, by Featherstone's articulated-body algorithm, and the outputs of a state.

Integration is semi-implicit Euler, as in MuJoCo. Whatever is stiff (contacts, damping, dry friction, joint
limits) is linearly implicit, which keeps a 5 ms step stable.
"""

import math
from dataclasses import replace

import numpy as np

from robo_rl.compiler import trace
from robo_rl.compiler.trace import Graph, Program, Scalar, clip, polynomial, rarely, sqrt, where
from robo_rl.pd_drive import PdDrive
from robo_rl.physics import actuators
from robo_rl.physics.fields import field_shapes
from robo_rl.physics.native import contacts, spatial
from robo_rl.physics.native.frames import Fields, Frame, kinematics, mounts
from robo_rl.physics.native.spatial import ANGULAR, LINEAR, Matrix, array, constant, cross, join, symmetric
from robo_rl.robots.description import Robot, Shape
from robo_rl.scenes.scene import Scene
from robo_rl.scenes.terrain import Terrain

STICK_SPEED = 0.05  # rad/s of creep at which a joint's dry friction reaches 71% of its value
LIMIT_RATE = 400.0  # 1/s: a joint limit's stiffness is this squared, times the inertia that the joint feels
LIMIT_DAMPING_TIME = 0.02


def trace_robot(robot: Robot, dt: float, rows: dict[str, slice], terrain: Terrain | None = None) -> Program:
    graph = Graph()
    fields = {}
    for group in field_shapes(Scene(robot)).values():
        for name, shape in group.items():
            loads = [graph.node("load", row) for row in range(rows[name].start, rows[name].stop)]
            fields[name] = array(loads).reshape(shape)
    dynamics = Dynamics(robot, fields, dt, terrain)

    def by_row(values: Fields) -> dict[int, Scalar]:
        return {row: value for name in values for row, value in enumerate(values[name].ravel(), rows[name].start)}

    return Program(by_row(dynamics.next_state(graph.node("substep"))), by_row(dynamics.outputs()))


class Dynamics:
    def __init__(self, robot: Robot, fields: Fields, dt: float, terrain: Terrain | None) -> None:
        self.robot = robot
        self.fields = fields
        self.dt = dt
        self.terrain = terrain
        self.links, joint_mounts = mounts(robot)
        self.frames = kinematics(robot, joint_mounts, fields)
        self.ground = contacts.Ground.under(robot, fields)
        self.governed = dict(zip(robot.driven, actuators.governed_speeds(robot), strict=True))
        # A link fixed to the world can't fall, so it has no contacts.
        shapes = (robot.shapes[index] for index in robot.body_shapes)
        self.free_shapes = [shape for shape in shapes if robot.floating or self.links[shape.link].frame]

    def next_state(self, substep: Scalar) -> Fields:
        fields, dt, driven = self.fields, self.dt, self.robot.driven
        delay = fields["control_delay"][()] / dt
        control = [
            actuators.delayed(trace, held, fresh, delay, substep)
            for held, fresh in zip(fields["held_control"], fields["control"], strict=True)
        ]
        targets = dict(zip(driven, control, strict=False))
        rotor_speed = fields["rotor_speed"].copy()
        rise, fall = fields["rotor_rise"], fields["rotor_fall"]
        for i, rotor in enumerate(self.robot.rotors):
            setpoint = actuators.rotor_setpoint(trace, rotor, control[len(driven) + i])
            rotor_speed[i] = actuators.rotor_lagged(trace, rotor, rotor_speed[i], setpoint, rise[i], fall[i], dt)
        eliminated: dict[int, tuple[Matrix, Scalar, Matrix]] = {}
        inertia, bias = self._articulate(0, targets, eliminated)
        if self.robot.floating:
            inertia, bias = self._with_base_joint(inertia, bias)
            accelerations = [spatial.solve(inertia, self._rotor_wrench(rotor_speed) - bias)]
        else:
            accelerations = [join(constant(np.zeros(3)), -self.frames[0].gravity)]

        joint_vel = fields["joint_vel"].copy()
        for index, frame in enumerate(self.frames[1:]):
            coupling, unforced, coriolis = eliminated[index]
            acceleration = frame.transform.motion_to_child(accelerations[frame.parent]) + coriolis
            joint_acceleration = unforced - coupling @ acceleration
            acceleration[self._axis(index)] += joint_acceleration
            accelerations.append(acceleration)
            joint_vel[index] += joint_acceleration * dt

        state = {"joint_vel": joint_vel, "joint_pos": fields["joint_pos"] + joint_vel * dt, "rotor_speed": rotor_speed}
        return state | self._moved_base(accelerations[0]) if self.robot.floating else state

    def _with_base_joint(self, inertia: Matrix, bias: Matrix) -> tuple[Matrix, Matrix]:
        """A free joint's own armature, damping and friction. They act along the world's axes, and about the body's."""
        if not any(self.robot.base_joint):
            return inertia, bias
        armature, damping, friction = self.robot.base_joint
        base = self.frames[0]
        axes = constant(np.eye(6))
        axes[3:, 3:] = base.rotation
        falling = join(constant(np.zeros(3)), cross(base.velocity[ANGULAR], base.velocity[LINEAR]) + base.gravity)
        for axis in axes:
            speed = axis @ base.velocity
            drag = damping + friction / sqrt(speed * speed + STICK_SPEED**2)
            added = armature + drag * self.dt
            inertia = inertia + np.outer(axis * added, axis)
            bias = bias + axis * (drag * speed + added * (axis @ falling))
        return symmetric(inertia), bias

    def _axis(self, joint: int) -> int:
        return 5 if self.robot.joints[joint].slides else 2

    def _articulate(
        self, index: int, targets: dict[int, Scalar], eliminated: dict[int, tuple[Matrix, Scalar, Matrix]]
    ) -> tuple[Matrix, Matrix]:
        """Inertia and bias force of a frame with all that hangs on it. One limb at a time keeps few values alive."""
        frame = self.frames[index]
        inertia = self._own_inertia(index)
        bias = spatial.cross_force(frame.velocity, inertia @ frame.velocity)
        for joint, child in enumerate(self.frames[1:]):
            if child.parent != index:
                continue
            below, pushed = self._articulate(joint + 1, targets, eliminated)
            axis = self._axis(joint)
            force, resistance = self._joint_force(joint, targets.get(joint), below[axis, axis])
            inverse = 1.0 / (below[axis, axis] + resistance)
            coupling = below[axis] * inverse
            unforced = (force - pushed[axis]) * inverse
            coriolis = self._coriolis(joint, child)
            eliminated[joint] = coupling, unforced, coriolis

            reduced = below - np.outer(coupling, below[axis])
            reduced[axis] = reduced[:, axis] = coupling * resistance  # the same, without the cancellation
            reduced = symmetric(reduced)
            inertia = symmetric(inertia + child.transform.inertia_to_parent(reduced))
            bias = bias + child.transform.force_to_parent(pushed + reduced @ coriolis + below[axis] * unforced)
        return self._with_contacts(index, inertia, bias)

    def _own_inertia(self, index: int) -> Matrix:
        total = constant(np.zeros((6, 6)))
        fields = self.fields
        for i, (link, mount) in enumerate(zip(self.robot.links, self.links, strict=True)):
            if mount.frame == index and link.mass > 0:
                shift = constant(mount.rotation) @ fields["com_offset"][i]
                com = constant(mount.pos + mount.rotation @ link.com) + shift
                about_com = constant(mount.rotation @ link.inertia @ mount.rotation.T)
                about_com = about_com * (fields["mass_scale"][i] * fields["inertia_scale"][i])
                total = total + spatial.rigid_inertia(fields["mass_scale"][i] * link.mass, com, about_com)
        return total

    def _coriolis(self, joint: int, frame: Frame) -> Matrix:
        rate = array([0.0, 0.0, self.fields["joint_vel"][joint]])
        turn, shift = cross(frame.velocity[ANGULAR], rate), cross(frame.velocity[LINEAR], rate)
        return join(constant(np.zeros(3)), turn) if self.robot.joints[joint].slides else join(turn, shift)

    def _drive(self, index: int, target: Scalar) -> tuple[Scalar, Scalar]:
        """A PD drive's torque, and its damping while it is not saturated."""
        joint = self.robot.joints[index]
        fields = self.fields
        velocity = fields["joint_vel"][index]
        kd = fields["kd"][index]
        strength = fields["motor_strength"][index]
        target = clip(target, *joint.target_limits)
        if joint.control == "torque":
            drive = PdDrive(target, 0.0)
        elif joint.control == "speed":
            drive = PdDrive.of(0.0, kd, 0.0, speed_target=target)
        else:
            drive = PdDrive.of(fields["kp"][index], kd, target - fields["joint_pos"][index])
        fades_at = joint.velocity_limit
        if math.isfinite(self.governed[index]):
            drive = drive.governed(trace, joint.velocity_limit)
            fades_at = math.inf
        wanted = drive.torque(velocity)
        torque = clip(wanted, *actuators.torque_range(trace, joint.torque_range, fades_at, velocity))
        return torque * strength, where(abs(wanted - torque) > 0.0, 0.0, drive.damping * strength)

    def _joint_force(self, index: int, target: Scalar | None, link_inertia: Scalar) -> tuple[Scalar, Scalar]:
        """The force on a joint now, and the inertia that armature and the implicit terms add to it."""
        joint = self.robot.joints[index]
        position, velocity, wear = (self.fields[name][index] for name in ("joint_pos", "joint_vel", "joint_friction"))
        force, drive_damping = (0.0, 0.0) if target is None else self._drive(index, target)
        drag = wear * joint.damping + wear * joint.friction / sqrt(velocity * velocity + STICK_SPEED**2)
        force -= joint.stiffness * (position - joint.spring_rest)
        if any(map(math.isfinite, joint.limits)):
            back = clip(position, *joint.stops) - position
            lead = LIMIT_DAMPING_TIME + self.dt
            pushes = back * (back - velocity * lead) > 0.0
            stiffness = where(pushes, (link_inertia + joint.armature) * LIMIT_RATE**2, 0.0)
            force = force + stiffness * back
            drag = drag + stiffness * lead
        return force - drag * velocity, joint.armature + (drag + drive_damping) * self.dt

    def _with_contacts(self, index: int, inertia: Matrix, bias: Matrix) -> tuple[Matrix, Matrix]:
        frame = self.frames[index]
        for foot in self.robot.feet:
            if self.links[foot.link].frame == index:
                for shape in (self.robot.shapes[shape] for shape in foot.shapes):
                    under = replace(self.ground, friction=self.ground.friction * shape.traction)
                    for point in self._points(shape):
                        inertia, bias = contacts.with_contact(inertia, bias, point, frame, under, self.dt)
        shapes = [shape for shape in self.free_shapes if self.links[shape.link].frame == index]
        if not shapes:
            return inertia, bias
        ground = replace(self.ground, rolling=0.0) if self.robot.feet else self.ground
        touches = contacts.clearance(shapes, self.links, frame, self.terrain) < 0.0
        touching = (inertia, bias)
        for shape in shapes:
            under = replace(ground, friction=ground.friction * (shape.grip * shape.traction))
            for point in self._points(shape):
                touching = contacts.with_contact(*touching, point, frame, under, self.dt)
        choose = np.frompyfunc(lambda fallen, upright: rarely(touches, fallen, upright), 2, 1)
        return choose(touching[0], inertia), choose(touching[1], bias)

    def _points(self, shape: Shape) -> list[contacts.Point]:
        link = self.links[shape.link]
        return contacts.contact_points(shape, link, self.frames[link.frame], self.terrain)

    def _rotor_wrench(self, speeds: Matrix) -> Matrix:
        if not self.robot.rotors:
            return constant(np.zeros(6))
        fields = self.fields
        air = (fields["base_lin_vel"] - fields["wind"]) @ self.frames[0].rotation
        scales = [fields[name][()] for name in ("battery_sag", "rotor_torque", "rotor_arm")]
        return array(actuators.rotor_wrench(self.robot.rotors, speeds, fields["rotor_strength"], scales, air)).ravel()

    def _moved_base(self, acceleration: Matrix) -> Fields:
        """`acceleration` is spatial, in the body frame, and relative to free fall."""
        fields = self.fields
        base = self.frames[0]
        dt = self.dt
        in_body = acceleration[LINEAR] + cross(base.velocity[ANGULAR], base.velocity[LINEAR])
        linear = base.rotation @ in_body + fields["gravity"]
        lin_vel = fields["base_lin_vel"] + linear * dt
        ang_vel = fields["base_ang_vel"] + acceleration[ANGULAR] * dt
        half = ang_vel * (dt / 2)
        turn = half * polynomial(half @ half, 1.0, 1 / 3, 2 / 15)  # tan(angle / 2) along the axis
        real, imaginary = fields["base_quat"][0], fields["base_quat"][1:]
        quat = array([real - imaginary @ turn, *(imaginary + turn * real + cross(imaginary, turn))])
        return {
            "base_pos": fields["base_pos"] + lin_vel * dt,
            "base_quat": quat * (1.0 / sqrt(quat @ quat)),
            "base_lin_vel": lin_vel,
            "base_ang_vel": ang_vel,
        }

    def outputs(self) -> Fields:
        robot = self.robot
        base = self.frames[0]
        torque, link_force = constant(np.zeros(len(robot.joints))), constant(np.zeros(len(robot.links)))
        for joint, target in zip(robot.driven, self.fields["control"], strict=False):
            torque[joint] = self._drive(joint, target)[0]
        for link in {shape.link for shape in self.free_shapes}:
            shapes = [shape for shape in self.free_shapes if shape.link == link]
            touches = contacts.clearance(shapes, self.links, self.frames[self.links[link].frame], self.terrain) < 0.0
            link_force[link] = rarely(touches, self._normal_force(shapes), 0.0)
        foot_pos, foot_vel = [], []
        for foot in robot.feet:
            mount = self.links[foot.link]
            frame = self.frames[mount.frame]
            centre = constant(mount.pos + mount.rotation @ foot.centre)
            foot_pos.append(frame.pos + frame.rotation @ centre - constant([0, 0, foot.radius]))
            foot_vel.append(frame.rotation @ contacts.point_velocity(frame, centre - frame.rotation[2] * foot.radius))
        return {
            "body_lin_vel": base.velocity[LINEAR],
            "body_up": base.rotation[2],
            "joint_torque": torque,
            "link_force": link_force,
            "foot_pos": array(foot_pos),
            "foot_vel": array(foot_vel),
            "foot_force": array([self._normal_force([robot.shapes[i] for i in foot.shapes]) for foot in robot.feet]),
        }

    def _normal_force(self, shapes: list[Shape]) -> Scalar:
        frame = self.frames[self.links[shapes[0].link].frame]
        points = [point for shape in shapes for point in self._points(shape)]
        return sum(contacts.normal_force(point, frame, self.ground) for point in points)

"""Any robot with a ROS 2 stack: sensor topics in, and ros2_control's forward commands or a twist out."""

import os
import time
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Annotated, Any, Literal

import rclpy
from geometry_msgs.msg import Twist, TwistStamped
from rcl_interfaces.srv import GetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import BatteryState
from std_msgs.msg import Float64MultiArray, String

from robo_rl.drivers import ros_sensors
from robo_rl.drivers.driver import Command, Driver, Hardware, Reading
from robo_rl.drivers.generic import GRIPPERS, base_frames, grippers_among, stated_in_urdf
from robo_rl.drivers.ros_transport import NO_LOG_FILE, avoid_shared_memory
from robo_rl.errors import InputError, first_line
from robo_rl.policy.metadata import JOINT_OUTPUTS, object_names, passive_joints
from robo_rl.settings import Doc

# What each way of commanding sends, one forward controller for each.
SENT = {"position": ["position"], "gains": ["position", "kp", "kd"], "effort": ["effort"], "velocity": ["velocity"]}
SERVED = {"position": ["joint_target"], "gains": ["joint_target"], "velocity": ["joint_vel_target"]}
SERVED |= {"effort": [*JOINT_OUTPUTS], "twist": ["base_twist"]}
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
STRAGGLERS = 0.3  # s by which one node may be discovered after the others


@dataclass(frozen=True)
class RosOptions:
    joint_states: Annotated[str, Doc("the JointState topic")] = "joint_states"
    imu: Annotated[str, Doc("the Imu topic")] = "imu"
    odom: Annotated[str, Doc("the Odometry topic")] = "odom"
    scan: Annotated[str, Doc("the LaserScan topic")] = "scan"
    battery: Annotated[str, Doc("the BatteryState topic, if there is one")] = "battery_state"
    object_pose: Annotated[str, Doc("each object's PoseStamped topic, with {} for its name")] = "{}_pose"
    base_frame: Annotated[str | None, Doc("of those poses; null for the model's root link, or base_link")] = None
    scan_yaw: Annotated[float | None, Doc("of the lidar's x on the base, rad; null for the policy's", -7, 7)] = None
    scan_upside_down: Annotated[bool | None, Doc("the lidar's z points down; null as the policy has it")] = None
    scan_blank: Annotated[
        Literal["blocked", "clear"] | None,
        Doc("what NaN or 0 in a scan means; null for clear, unless the lidar gives +inf for that"),
    ] = None
    cmd_vel: Annotated[str, Doc("where a twist goes, as the Twist or TwistStamped that its subscriber takes")] = (
        "cmd_vel"
    )
    namespace: Annotated[str, Doc("of all these names")] = "/"
    prefix: Annotated[str, Doc("before the names that commands go to: the controllers' and cmd_vel")] = ""
    imu_rpy: Annotated[tuple[float, ...], Doc("the IMU's mounting on the base, as in URDF, rad")] = (0.0, 0.0, 0.0)
    gyro_frame: Annotated[Literal["body", "world"], Doc("of the IMU's angular velocity")] = "body"
    send: Annotated[
        Literal["position", "gains", "effort", "velocity"] | None,
        Doc("position; gains (position, kp and kd); effort (PD done here); velocity; null to suit the policy"),
    ] = None
    controllers: Annotated[
        tuple[str, ...] | None, Doc("one for each thing sent; null for names such as forward_position_controller")
    ] = None
    joint_order: Annotated[
        str | None, Doc("of the controllers, with commas; null to read their parameter 'joints'")
    ] = None
    safe: Annotated[Literal["damp", "hold"] | None, Doc("null to damp if the policy uses an IMU, and else hold")] = None
    grippers: Annotated[tuple[str, ...] | None, GRIPPERS] = None
    max_speed: Annotated[float, Doc("of a twist, m/s", 0)] = 0.5
    max_yaw_rate: Annotated[float, Doc("of a twist, rad/s", 0)] = 3.0
    rate: Annotated[float, Doc("of joint commands, at most, Hz", 1, 2000)] = 250.0
    discovery: Annotated[float, Doc("time to wait for each topic and controller, s", 0.1, 30)] = 1.5


def waiting(subscription: Any) -> Iterator[Any]:
    """Its queued messages, oldest first. An executor would cost more than the rest of a tick."""
    with subscription.handle:
        while taken := subscription.handle.take_message(subscription.msg_type, False):
            yield taken[0]


def listen(node: Any, kind: Any, topic: str, depth: int = 1, callback: Callable[[Any], None] | None = None) -> Any:
    """Best effort hears every kind of publisher. A reliable subscriber would not hear a best-effort sensor."""
    qos = QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)
    return node.create_subscription(kind, topic, callback or (lambda message: None), qos)


class RosDriver(Driver):
    Options = RosOptions
    context: Any = None
    executor: Any = None

    def connect(self) -> Hardware:
        options = self.options
        wanted = self.wanted
        avoid_shared_memory()
        self.context = rclpy.Context()
        rclpy.init(args=NO_LOG_FILE, context=self.context, signal_handler_options=SignalHandlerOptions.NO)
        try:
            self.node = rclpy.create_node(
                f"robo_rl_driver_{os.getpid()}",
                context=self.context,
                namespace=options.namespace,
                start_parameter_services=False,
            )
            self.executor = SingleThreadedExecutor(context=self.context)
            self.sensors = self._subscribe()
            self.battery = listen(self.node, BatteryState, options.battery)
            self.gauge = ros_sensors.Battery()
            for topic in self.sensors:
                if not self._found(lambda topic=topic: self.node.count_publishers(topic)):  # type: ignore[misc]
                    raise InputError(f"nothing came from {topic}. {self.silence(topic)}")
            send = options.send or self._usual_way()
            self.twist = self._twist_publisher() if "base_twist" in wanted.outputs else None
            self.outlets = {} if self.twist else self._outlets(send)
        except (rclpy.exceptions.NameValidationException, rclpy.exceptions.InvalidServiceNameException) as error:
            raise InputError(f"{first_line(error)}. Correct that name") from None
        way = "twist" if self.twist else send
        return Hardware(
            "the ROS robot",
            wanted.joints,
            self._safe_state(way),
            wanted.drive if "joint_target" not in wanted.outputs else "servo" if way == "position" else "pd",
            inputs=[name for sensor, _ in self.sensors.values() for name in sensor.fills],
            outputs=SERVED[way],
            sources=[*self.sensors],
            intervals=[max(sensor.interval, 0.05 * bool(self.twist)) for sensor, _ in self.sensors.values()],
            rate_hz=50 if self.twist else options.rate,
            twist_limits=(options.max_speed, options.max_yaw_rate),
            grippers=grippers_among(wanted.joints, options.grippers),
            **self._described(),
        )

    def _usual_way(self) -> str:
        outputs = self.wanted.outputs
        if "joint_torque" in outputs or {"joint_target", "joint_vel_target"} <= {*outputs}:
            return "effort"
        if "joint_target" not in outputs:
            return "velocity"
        return "position" if self.wanted.drive == "servo" else "gains"

    def _safe_state(self, way: str) -> Literal["damp", "hold", "stop"]:
        if way in ("twist", "velocity"):
            return "stop"
        if way == "position":
            if self.options.safe == "damp":
                raise InputError("joints that take positions alone cannot be damped. Use --safe hold")
            return "hold"
        return self.options.safe or ("damp" if {*ros_sensors.Imu.fills} & {*self.wanted.inputs} else "hold")

    def _found(self, condition: Callable[[], Any], seconds: float | None = None) -> Any:
        deadline = time.monotonic() + (self.options.discovery if seconds is None else seconds)
        while not (found := condition()) and time.monotonic() < deadline:
            time.sleep(0.02)
        return found

    def _subscribe(self) -> dict[str, tuple[ros_sensors.Sensor, Any]]:
        options = self.options
        wanted = self.wanted
        inputs = {*self.wanted.inputs}
        sensors: dict[str, ros_sensors.Sensor] = {}
        if wanted.joints and ("base_twist" not in wanted.outputs or inputs & {"joint_pos", "joint_vel"}):
            sensors[options.joint_states] = ros_sensors.Joints(wanted.joints, passive_joints(wanted.sensors))
        # A position comes with the heading of its own frame, which an IMU doesn't share.
        by_imu = "base_pos" not in inputs and "base_twist" not in wanted.outputs and inputs & {*ros_sensors.Imu.fills}
        if by_imu:
            sensors[options.imu] = ros_sensors.Imu(options.imu_rpy, options.gyro_frame)
        if inputs & {*(odometry := ros_sensors.Odometry(with_attitude=not by_imu)).fills}:
            sensors[options.odom] = odometry
        if "scan" in inputs:
            mounting = options.scan_yaw, options.scan_upside_down, options.scan_blank, odometry
            sensors[options.scan] = ros_sensors.Scan(wanted.sensors.get("scan"), wanted.inputs["scan"], *mounting)
        for name in object_names(wanted.sensors):
            if inputs & {f"{name}_pos", f"{name}_quat"}:
                frames = [options.base_frame] if options.base_frame else base_frames(wanted.robot_model)
                topic = options.object_pose.replace("{}", name)
                if topic in sensors:
                    raise InputError(f"two inputs would come from {topic}. Put {{}} into --object-pose")
                sensors[topic] = ros_sensors.ObjectPose(name, frames)
        subscribed = {}
        for topic, sensor in sensors.items():
            package, kind = sensor.kind.split("/")
            subscription = listen(self.node, getattr(import_module(f"{package}.msg"), kind), topic, sensor.depth)
            subscribed[subscription.topic_name] = sensor, subscription
        return subscribed

    def _twist_publisher(self) -> Any:
        topic = self.node.resolve_topic_name(self.options.prefix + self.options.cmd_vel)
        kinds = {each.topic_type for each in self._found(lambda: self.node.get_subscriptions_info_by_topic(topic))}
        known = {"geometry_msgs/msg/Twist": Twist, "geometry_msgs/msg/TwistStamped": TwistStamped}
        if not kinds:
            raise InputError(f"nobody takes {topic}. Start the base, or name its topic with --cmd-vel")
        if len(kinds) != 1 or not kinds < {*known}:
            takers = " and ".join(sorted(kinds))
            raise InputError(f"{topic} is taken as {takers}. Name a topic of the base alone with --cmd-vel")
        return self.node.create_publisher(known[min(kinds)], topic, 1)

    def _outlets(self, send: str) -> dict[str, tuple[Any, list[int]]]:
        """For each thing sent: its publisher, and our index of each of its controller's joints."""
        controllers = self.options.controllers or [f"forward_{what}_controller" for what in SENT[send]]
        if len(controllers) != len(SENT[send]):
            raise InputError(f"--controllers needs one name for each of: {', '.join(SENT[send])}")
        outlets = {}
        joints = [*self.wanted.joints]
        for what, controller in zip(SENT[send], [self.options.prefix + name for name in controllers], strict=True):
            publisher = self.node.create_publisher(Float64MultiArray, f"{controller}/commands", 1)
            if not self._found(publisher.get_subscription_count):
                raise InputError(f"nobody takes {publisher.topic_name}. Start that controller, or see --send")
            order = self._joint_order(controller)
            if sorted(order) != sorted(joints):
                odd = min({*order} ^ {*joints}, default=max(order, key=order.count, default=""))
                raise InputError(f"'{controller}' and the policy do not both drive joint '{odd}' once. Make them agree")
            outlets[what] = publisher, [joints.index(name) for name in order]
        return outlets

    def _joint_order(self, controller: str) -> list[str]:
        """Its commands carry no names, so the order is asked of the controller itself."""
        if self.options.joint_order:
            return self.options.joint_order.replace(",", " ").split()
        client = self.node.create_client(GetParameters, f"{controller}/get_parameters")
        asked: list[Any] = []

        def ask_again() -> list[Any]:  # a first request can be lost while the two are still discovering each other
            if client.service_is_ready():
                asked.append(client.call_async(GetParameters.Request(names=["joints"])))
                rclpy.spin_until_future_complete(self.node, asked[-1], self.executor, 0.25)
            return [value for answer in asked if answer.done() for value in answer.result().values]

        if values := self._found(ask_again):
            return [*values[0].string_array_value]
        raise InputError(f"nobody tells the parameter 'joints' of '{controller}'. Start it, or give --joint-order")

    def _described(self) -> dict[str, Any]:
        """A description that is offered must come: its limits would otherwise hold in some runs, and not in others."""
        # Not earlier: the executor that asks the controllers would take its one message.
        description = self.node.create_subscription(String, "robot_description", lambda message: None, LATCHED)
        topic = description.topic_name
        if not self._found(lambda: self.node.count_publishers(topic), STRAGGLERS):
            self.notes.append(f"there is no {topic}, so the robot's mass and limits are not compared")
            return {}
        if messages := self._found(lambda: [*waiting(description)]):
            return stated_in_urdf(messages[-1].data, self.wanted.joints)
        raise InputError(f"nothing came from {topic}, though it has a publisher. Latch it, or raise --discovery")

    def read(self, reading: Reading) -> None:
        now = time.monotonic()
        self._reading = reading
        for index, (sensor, subscription) in enumerate(self.sensors.values()):
            for message in waiting(subscription):
                reading.heard[index] = sensor.take(message, reading, now) or reading.heard[index]
        for message in waiting(self.battery):
            self.gauge.take(message, reading, now)

    def write(self, command: Command) -> None:
        if self.twist:
            message = self.twist.msg_type()
            if stamped := isinstance(message, TwistStamped):
                message.header.stamp = self.node.get_clock().now().to_msg()
            twist = message.twist if stamped else message
            twist.linear.x, twist.angular.z = command.base_twist.tolist()
            self.twist.publish(message)
        values = {"position": command.joint_target, "velocity": command.joint_vel_target}
        values |= {"kp": command.kp, "kd": command.kd}
        if "effort" in self.outlets:
            # On readings that have stopped, damping would be a constant push.
            reading = self._reading
            effort = command.torque(reading.joint_pos, reading.joint_vel)
            is_sound = time.monotonic() - reading.heard[0] < 0.1 and abs(effort).max() < 1e9
            values["effort"] = effort if is_sound else command.kp * 0.0
        for what, (publisher, order) in self.outlets.items():
            publisher.publish(Float64MultiArray(data=array("d", values[what][order].tolist())))

    def silence(self, source: str) -> str:
        sensor = self.sensors[source][0]
        count = self.node.count_publishers(source)
        fix = sensor.complaint or f"Start what publishes its {sensor.kind}, and check the name and ROS_DOMAIN_ID"
        return f"It has {count} publisher{'s' * (count != 1)}. {fix}"

    def close(self) -> None:
        if self.executor:
            self.executor.shutdown()
            self.node.destroy_node()  # or DDS's threads would still run while the process frees its memory
        if self.context:
            self.context.try_shutdown()

"""The lifecycle node that runs a policy. Configuring connects to the robot; only `~/arm` makes it move."""

import shlex
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import PointStamped, Twist, TwistStamped
from rcl_interfaces.msg import SetParametersResult
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.expand_topic_name import expand_topic_name
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.task import Future
from rclpy.time import Time
from std_srvs.srv import Trigger

from robo_rl import Deployment, InputError
from robo_rl.control.body import Pose
from robo_rl.control.commands import TWIST
from robo_rl.control.deploy import HOLD_TIME
from robo_rl.drivers.ros import RosOptions, listen
from robo_rl_ros.model_publisher import ModelPublisher
from robo_rl_ros.navigator import Navigator
from robo_rl_ros.running import run

# The first are read when the node is configured, and the second when it starts.
PARAMETERS = {"policy": "", "driver": "sim", "inner": "", "options": "", "record": "", "dry_run": False}
PARAMETERS |= {"enable_stamped_cmd_vel": False, "goal_frame": "odom", "map": "", "map_frame": "map"}
START_UP = {"autostart": False, "arm": False, "patience": 0.0}
Step = Callable[[Deployment], None]
SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE


def settings_in(text: str) -> dict[str, Any]:
    """The parameter `options`, as keywords of `Deployment`."""
    try:
        words = {key.replace("-", "_"): value for key, value in (word.split("=", 1) for word in shlex.split(text))}
    except ValueError:
        raise InputError("'options' is malformed. Write it like 'interface=eth0 safety.tilt=0.8'") from None
    if misplaced := {*words} & {*PARAMETERS, *START_UP, "on_change"}:
        raise InputError(f"'{min(misplaced)}' does not belong in 'options'. Give it as {min(misplaced)}:=...")
    settings: dict[str, Any] = {
        key: value.strip("[]").split(",") if value[:1] == "[" else value for key, value in words.items()
    }
    for key, read in (("cpu", int), ("realtime", {"true": True, "false": False}.__getitem__)):
        try:
            settings |= {key: read(words[key].lower())} if key in words else {}
        except (KeyError, ValueError):
            raise InputError(f"option '{key}' is '{words[key]}'. Write it like 'cpu=1 realtime=false'") from None
    return settings


class PolicyNode(LifecycleNode):
    def __init__(self) -> None:
        super().__init__("robo_rl_policy")
        self.declare_parameters("", [*(PARAMETERS | START_UP).items()])
        self.deployment: Deployment | None = None
        self.model: ModelPublisher | None = None
        self.navigator: Navigator | None = None
        self.active, self._busy, self.refusal, self._reported = False, False, "", ("", 0.0)
        self.steps, self.spinner = ThreadPoolExecutor(1), SingleThreadedExecutor()
        self.spinner.add_node(self)
        self.diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.cmd_vel: Any = None
        self._was_stopped = False  # a stop counts even while the robot is still being waited for
        self._heard = 0.0  # when the last reading that was published had come
        self.create_subscription(PointStamped, "goal", self._on_goal, 1)
        steps = {"arm": self._arm, "hold": Deployment.hold, "reset": Deployment.reset, "stop": self._stop}
        for name, step in steps.items():
            self.create_service(Trigger, f"~/{name}", self._service(step), callback_group=ReentrantCallbackGroup())
        self.add_on_set_parameters_callback(self._on_parameters)
        self.create_timer(0.02, self._publish, clock=Clock(clock_type=ClockType.STEADY_TIME))  # even if /clock stops
        self._starting, self._give_up = self._value("autostart"), time.monotonic() + self._value("patience")

    def _value(self, name: str) -> Any:
        return self.get_parameter(name).value

    def _autostart(self) -> None:
        """One transition a turn, so that a Ctrl-C while it connects ends the node before it arms."""
        if self.deployment:
            self._starting = False
            self.trigger_activate()
            if self._value("arm") and not self._was_stopped:
                self._begin(self._arm, lambda outcome: None)
        elif self.trigger_configure() != SUCCESS:
            is_silent = self.refusal.startswith(("nothing ", "nobody "))
            if time.monotonic() > self._give_up or not is_silent:
                raise InputError(self.refusal)

    def on_configure(self, state: Any) -> Any:
        try:
            self._connect()
        except Exception as error:  # rclpy would swallow it without a word
            self.refusal = str(error) if isinstance(error, InputError) else f"cannot configure: {error!r}"
            self.get_logger().error(self.refusal)
            self.on_cleanup(state)
            return FAILURE
        return SUCCESS

    def _connect(self) -> None:
        if not self._value("policy"):
            raise InputError("no policy is given. Set the parameter 'policy' to a file, or a shipped policy's name")
        settings, driver, dry_run = settings_in(self._value("options")), self._value("driver"), self._value("dry_run")
        settings |= {name: self._value(name) or None for name in ("inner", "record", "map")}
        if driver == "ros":
            settings = {"namespace": self.get_namespace()} | settings
        self.deployment = deployment = Deployment(self._value("policy"), driver, dry_run=dry_run, **settings)
        terms = deployment.terms
        # Only now, and only if it is used: the driver would take this node for the base that it looks for.
        if {*TWIST} & {*terms.command}:
            kind = TwistStamped if self._value("enable_stamped_cmd_vel") else Twist
            self.cmd_vel = listen(self, kind, "cmd_vel", callback=self._on_twist)
            if driver == "ros" and "base_twist" in terms.outputs:
                self._refuse_loop(settings)
        if journey := deployment.journey:
            self.navigator = Navigator(self, deployment, journey, self._value("goal_frame"), self._value("map_frame"))
        if driver != "ros":  # there, the robot's own stack publishes these
            joints = [*deployment.hardware.joints]
            self.model = ModelPublisher(self, terms.robot, deployment.robot_model, asdict(terms), joints)
        self.get_logger().info(f"connected to {deployment.hardware.name}; recording to {deployment.recording}")
        for note in [*deployment.notes, *["this is a dry run: nothing is sent to the robot"] * dry_run]:
            self.get_logger().warning(note)

    def _refuse_loop(self, settings: dict[str, Any]) -> None:
        topic = settings.get("prefix", "") + settings.get("cmd_vel", RosOptions.cmd_vel)
        if expand_topic_name(topic, "driver", "/" + settings["namespace"].lstrip("/")) == self.cmd_vel.topic_name:
            raise InputError(
                f"the policy would take its own output on {self.cmd_vel.topic_name} for its command. "
                "Steer it on another topic, such as with cmd_vel:=steer"
            )

    def on_activate(self, state: Any) -> Any:
        self.active = True
        return super().on_activate(state)

    def on_deactivate(self, state: Any) -> Any:
        self.active = False
        # While a driver takes the motors over, the mode is still passive.
        if self.deployment and (self._busy or self.deployment.status.mode != "passive"):
            self.deployment.stop("the node was deactivated")
        return super().on_deactivate(state)

    def on_cleanup(self, state: Any) -> Any:
        self.active = False
        for part in (self.deployment, self.navigator, self.model):
            if part:
                part.close()
        if self.cmd_vel:
            self.destroy_subscription(self.cmd_vel)
        self.deployment = self.navigator = self.model = self.cmd_vel = None
        return SUCCESS

    on_shutdown = on_error = on_cleanup

    def _arm(self, deployment: Deployment) -> None:
        """From passive or from hold, all the way to run."""
        if not self.active:
            raise InputError("cannot arm: the node is not active. Activate it first")
        if deployment.status.mode != "hold":
            deployment.arm()
            deployment.wait_for("hold")
            deployment.wait_for("safe", HOLD_TIME)
        deployment.start()

    def _stop(self, deployment: Deployment) -> None:
        deployment.stop("emergency stop from the stop service")
        deployment.wait_for("safe", 0.5)

    def _outcome(self, step: Step) -> tuple[bool, str]:
        try:
            if not (deployment := self.deployment):
                raise InputError("the node is not configured. Configure it first")
            step(deployment)
        except InputError as error:
            self.get_logger().error(str(error))
            return False, str(error)
        return True, deployment.status.mode

    def _begin(self, step: Step, then: Callable[[tuple[bool, str]], None]) -> None:
        """Steps that take time wait on another thread, so that a stop is never behind one."""

        def finish(ended: Any) -> None:
            self._busy = False
            then((False, repr(ended.exception())) if ended.exception() else ended.result())

        self._busy = True
        self.steps.submit(self._outcome, step).add_done_callback(finish)

    def _service(self, step: Step) -> Any:
        async def serve(request: Any, response: Any) -> Any:
            done = Future(executor=self.spinner)
            if step == self._stop:
                self._was_stopped = True
                done.set_result(self._outcome(step))
            elif self._starting:  # an arm that was kept would move the robot whenever that turns up
                done.set_result((False, "the node is still connecting. Try again when it is done"))
            elif self._busy:
                done.set_result((False, "another step is under way. Try again when it is done"))
            else:
                self._begin(step, done.set_result)
            response.success, response.message = await done
            return response

        return serve

    def _on_parameters(self, parameters: list[Any]) -> Any:
        values = {parameter.name: parameter.value for parameter in parameters if parameter.name in PARAMETERS}
        if not (self.deployment and values):
            return SetParametersResult(successful=True)
        if [*values] != ["policy"]:
            return SetParametersResult(successful=False, reason="clean the node up first")
        swapped, reason = self._outcome(lambda deployment: self._swap(deployment, values["policy"]))
        return SetParametersResult(successful=swapped, reason="" if swapped else reason)

    def _swap(self, deployment: Deployment, policy: str) -> None:
        """Refused before the file is loaded, which keeps cmd_vel and the stop service waiting."""
        if self._busy or deployment.status.mode == "run":
            raise InputError(f"cannot swap the policy: the robot is {'moving' if self._busy else 'in run'}. Hold it")
        deployment.swap(policy)

    def _on_twist(self, message: Any) -> None:
        if isinstance(message, TwistStamped):
            stamp = Time.from_msg(message.header.stamp).nanoseconds
            age = (self.get_clock().now().nanoseconds - stamp) / 1e9
            if stamp and self.deployment and age > self.deployment.safety.command_timeout:
                self.get_logger().warning(f"cmd_vel is {age:.1f} s old, and is ignored", throttle_duration_sec=5)
                return
            message = message.twist
        self._command(vx=message.linear.x, vy=message.linear.y, yaw_rate=message.angular.z)

    def _on_goal(self, message: Any) -> None:
        if self.navigator:
            self.navigator.take(message.header.frame_id, message.point)
            return
        if (frame := message.header.frame_id) not in ("", wanted := self._value("goal_frame")):
            self.get_logger().warning(f"a goal in '{frame}' is ignored. Give it in '{wanted}'", throttle_duration_sec=5)
            return
        self._command(x=message.point.x, y=message.point.y, z=message.point.z)

    def _command(self, **values: float) -> None:
        if self.deployment and (known := {k: v for k, v in values.items() if k in self.deployment.commands.names}):
            try:
                self.deployment.set_command(**known)
            except InputError as error:
                self.get_logger().warning(str(error), throttle_duration_sec=5)

    def _publish(self) -> None:
        if not (deployment := self.deployment):
            return
        stamp, status, now = self.get_clock().now().to_msg(), deployment.status, time.monotonic()
        reading, inputs = deployment.snapshot().reading, deployment.hardware.inputs
        if self.model and (heard := reading.heard.min(initial=now)) > self._heard:  # an old one gets no new stamp
            self._heard, torque = heard, reading.joint_torque if "joint_torque" in inputs else None
            base = Pose(reading.base_pos, reading.base_quat) if "base_pos" in inputs else None
            self.model.publish_joints(stamp, reading.joint_pos, reading.joint_vel, torque)
            self.model.publish_frames(stamp, reading.joint_pos, base)
        if self.navigator:
            self.navigator.follow()
        summary = f"{status.mode}: {status.cause}" if status.cause else status.mode
        if summary != self._reported[0] and status.tripped:
            self.get_logger().error(summary)
        elif summary != self._reported[0]:
            self.get_logger().info(summary)
        if summary != self._reported[0] or now - self._reported[1] > 1:
            self._reported = summary, now
            report = DiagnosticStatus(name=self.get_name(), message=summary, hardware_id=deployment.hardware.name)
            report.level = DiagnosticStatus.ERROR if status.tripped else DiagnosticStatus.OK
            values = asdict(status) | ({"goal": deployment.journey.news} if deployment.journey else {})
            report.values = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
            array = DiagnosticArray(status=[report])
            array.header.stamp = stamp
            self.diagnostics.publish(array)
            self._warn_of_unheard_twists()

    def _warn_of_unheard_twists(self) -> None:
        """Twist and TwistStamped don't connect, and ROS says nothing about it."""
        for source in self.get_publishers_info_by_topic(self.cmd_vel.topic_name) if self.cmd_vel else ():
            if (kind := source.topic_type.rpartition("/")[2]) != self.cmd_vel.msg_type.__name__:
                text = f"{source.node_name} steers with {kind}, which is not heard. See enable_stamped_cmd_vel"
                self.get_logger().warning(text, throttle_duration_sec=10)

    def turn(self) -> None:
        if self._starting:
            self._autostart()
        self.spinner.spin_once(0.02)

    def close(self, ending: signal.Signals | None) -> None:
        if self.deployment and ending != signal.SIGINT:
            self.deployment.stop(f"the node was told to end ({ending.name})" if ending else "the node failed")
        self.on_cleanup(None)


def main() -> int:
    return run(PolicyNode)

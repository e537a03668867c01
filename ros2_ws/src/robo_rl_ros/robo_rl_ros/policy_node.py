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
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.task import Future
from rclpy.time import Time
from std_srvs.srv import Trigger

from robo_rl import Deployment, InputError
from robo_rl.control.deploy import HOLD_TIME
from robo_rl.drivers.ros import listen
from robo_rl_ros.model_publisher import ModelPublisher
from robo_rl_ros.running import run

PARAMETERS = {"policy": "", "driver": "sim", "inner": "", "options": "", "record": ""}
SWITCHES = {"autostart": False, "arm": False, "enable_stamped_cmd_vel": False}
SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE


class PolicyNode(LifecycleNode):
    def __init__(self) -> None:
        super().__init__("robo_rl_policy")
        self.declare_parameters("", [*(PARAMETERS | SWITCHES).items(), ("patience", 0.0)])
        self.deployment: Deployment | None = None
        self.model: ModelPublisher | None = None
        self.active, self._busy, self.refusal, self._reported = False, False, "", ("", 0.0)
        self.steps, self.spinner = ThreadPoolExecutor(1), SingleThreadedExecutor()
        self.spinner.add_node(self)
        self.diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        stamped = self._value("enable_stamped_cmd_vel")
        self.cmd_vel = listen(self, TwistStamped if stamped else Twist, "cmd_vel")
        self.cmd_vel.callback = self._on_twist
        self.create_subscription(PointStamped, "goal", self._on_goal, 1)
        steps = {"arm": self._arm, "hold": Deployment.hold, "reset": Deployment.reset, "stop": self._stop}
        for name, step in steps.items():
            self.create_service(Trigger, f"~/{name}", self._service(step), callback_group=ReentrantCallbackGroup())
        self.add_on_set_parameters_callback(self._on_parameters)
        self.create_timer(0.02, self._publish, clock=Clock(clock_type=ClockType.STEADY_TIME))  # even if /clock stops
        if self._value("autostart"):
            self._autostart()

    def _value(self, name: str) -> Any:
        return self.get_parameter(name).value

    def _autostart(self) -> None:
        give_up = time.monotonic() + self._value("patience")
        while self.trigger_configure() != SUCCESS:
            if time.monotonic() > give_up or not self.refusal.startswith(("nothing", "nobody")):
                raise InputError(self.refusal)
        self.trigger_activate()
        if self._value("arm"):
            self.steps.submit(self._outcome, self._arm)

    def on_configure(self, state: Any) -> Any:
        try:
            self.deployment = self._connected()
        except InputError as error:
            self.refusal = str(error)
            self.get_logger().error(self.refusal)
            return FAILURE
        deployment, terms = self.deployment, self.deployment.terms
        for line in (
            f"connected to {deployment.hardware.name}; recording to {deployment.recording}",
            *deployment.notes,
        ):
            self.get_logger().info(line)
        if self._value("driver") != "ros":  # there, the robot's own stack publishes these
            joints = [*deployment.hardware.joints]
            self.model = ModelPublisher(self, terms.robot, deployment.robot_model, asdict(terms), joints)
        return SUCCESS

    def _connected(self) -> Deployment:
        if not self._value("policy"):
            raise InputError("no policy is given. Set the parameter 'policy' to a file, or a shipped policy's name")
        try:
            options: dict[str, Any] = dict(word.split("=", 1) for word in shlex.split(self._value("options")))
        except ValueError:
            raise InputError("'options' is malformed. Write it like 'interface=eth0 safety.tilt=0.8'") from None
        options = {key: text.strip("[]").split(",") if text[:1] == "[" else text for key, text in options.items()}
        if self._value("driver") == "ros":
            options = {"namespace": self.get_namespace()} | options
        if "cpu" in options:
            options["cpu"] = int(options["cpu"]) if options["cpu"].isdigit() else -1
        options |= {key: options[key] in ("true", "True") for key in ("dry_run", "realtime") if key in options}
        files: dict[str, Any] = {name: self._value(name) or None for name in ("inner", "record")}
        return Deployment(self._value("policy"), self._value("driver"), **files | options)

    def on_activate(self, state: Any) -> Any:
        self.active = True
        return super().on_activate(state)

    def on_deactivate(self, state: Any) -> Any:
        self.active = False
        if self.deployment and self.deployment.status.mode != "passive":
            self.deployment.stop("the node was deactivated")
        return super().on_deactivate(state)

    def on_cleanup(self, state: Any) -> Any:
        self.active = False
        for part in (self.deployment, self.model):
            if part:
                part.close()
        self.deployment = self.model = None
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
        if not self.active:
            deployment.stop("the node was deactivated")
        deployment.start()

    def _stop(self, deployment: Deployment) -> None:
        deployment.stop("emergency stop from the stop service")
        deployment.wait_for("safe", 0.5)

    def _outcome(self, step: Callable[[Deployment], None]) -> tuple[bool, str]:
        try:
            if not (deployment := self.deployment):
                raise InputError("the node is not configured. Configure it first")
            step(deployment)
        except InputError as error:
            self.get_logger().error(str(error))
            return False, str(error)
        return True, deployment.status.mode

    def _service(self, step: Callable[[Deployment], None]) -> Any:
        """Steps that take time wait on another thread, so that a stop is never behind one."""

        async def serve(request: Any, response: Any) -> Any:
            done = Future(executor=self.spinner)
            if step == self._stop:
                done.set_result(self._outcome(step))
            elif self._busy:
                done.set_result((False, "another step is under way. Try again when it is done"))
            else:
                self._busy = True
                self.steps.submit(self._outcome, step).add_done_callback(lambda ended: finish(ended, done))
            response.success, response.message = await done
            return response

        def finish(ended: Any, done: Any) -> None:
            self._busy = False
            done.set_result((False, repr(ended.exception())) if ended.exception() else ended.result())

        return serve

    def _on_parameters(self, parameters: list[Any]) -> Any:
        for parameter in parameters if self.deployment else ():
            if parameter.name == "policy":
                swapped, reason = self._outcome(lambda deployment, name=parameter.value: deployment.swap(name))  # type: ignore[misc]
                return SetParametersResult(successful=swapped, reason="" if swapped else reason)
            if parameter.name in PARAMETERS:
                return SetParametersResult(successful=False, reason="clean the node up first")
        return SetParametersResult(successful=True)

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
        if self.model and (reading := deployment.snapshot().reading).heard.all():
            torque = reading.joint_torque if "joint_torque" in deployment.hardware.inputs else None
            self.model.publish_joints(stamp, reading.joint_pos, reading.joint_vel, torque)
            self.model.publish_frames(stamp, reading.joint_pos)
        summary = f"{status.mode}: {status.cause}" if status.cause else status.mode
        if summary != self._reported[0]:
            self.get_logger().info(summary)
        if summary != self._reported[0] or now - self._reported[1] > 1:
            self._reported = summary, now
            report = DiagnosticStatus(name=self.get_name(), message=summary, hardware_id=deployment.hardware.name)
            report.level = DiagnosticStatus.ERROR if status.tripped else DiagnosticStatus.OK
            report.values = [KeyValue(key=key, value=str(value)) for key, value in asdict(status).items()]
            array = DiagnosticArray(status=[report])
            array.header.stamp = stamp
            self.diagnostics.publish(array)

    def turn(self) -> None:
        self.spinner.spin_once(0.02)

    def close(self, ending: signal.Signals | None) -> None:
        if self.deployment and ending != signal.SIGINT:
            self.deployment.stop(f"the node was told to end ({ending.name})" if ending else "the node failed")
        self.on_cleanup(None)


def main() -> int:
    return run(PolicyNode)

"""The lifecycle node that runs a policy. Configuring connects to the robot; only `~/arm` and `~/pose` move it."""

import re
import shlex
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import SetParametersResult
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.expand_topic_name import expand_topic_name
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.task import Future
from std_srvs.srv import Trigger

from robo_rl import Deployment, InputError
from robo_rl.control.model.body import Pose
from robo_rl.control.operator.session import HOLD_TIME
from robo_rl.control.safety.shutdown import awaits_support, request_for_support
from robo_rl.drivers.ros import RosOptions
from robo_rl.policy.metadata import passive_joints
from robo_rl_ros.model_publisher import ModelPublisher
from robo_rl_ros.running import run
from robo_rl_ros.steering import Steering

# The first are read when the node is configured, and the second when it starts.
PARAMETERS = {"policy": "", "driver": "sim", "inner": "", "options": "", "record": "", "dry_run": False}
PARAMETERS |= {"enable_stamped_cmd_vel": False, "goal_frame": "odom", "map": "", "map_frame": "map"}
PARAMETERS |= {"allow_unchecked": "", "supported": False, "skills": ""}
START_UP = {"autostart": False, "arm": False, "patience": 0.0}
SWAPPED = {"policy", "allow_unchecked"}  # these may change while it is configured
Step = Callable[[Deployment], None]
SUCCESS = TransitionCallbackReturn.SUCCESS
FAILURE = TransitionCallbackReturn.FAILURE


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


def skills_by_service(deployment: Deployment) -> dict[str, str]:
    """ROS allows only letters, digits and single underscores in a name, and no digit first."""
    skills: dict[str, str] = {}
    for act in deployment.acts if len(deployment.acts) > 1 or deployment.acts[0].rises else ():
        name = re.sub(r"[^A-Za-z0-9]+", "_", act.name if re.match("[A-Za-z]", act.name) else f"skill_{act.name}")
        if skills.setdefault(name, act.name) != act.name:
            raise InputError(f"two skills would have the service ~/switch/{name}. Rename '{act.name}'")
    return skills


class PolicyNode(LifecycleNode):
    def __init__(self) -> None:
        super().__init__("robo_rl_policy")
        self.declare_parameters("", [*(PARAMETERS | START_UP).items()])
        self.deployment: Deployment | None = None
        self.model: ModelPublisher | None = None
        self.steering = Steering(self)
        self._switches: set[str] = set()  # the services under ~/switch
        self._leaving = False  # whether a clean-up waits for the robot
        self.active = False
        self._busy = False
        self.refusal = ""
        self._reported = ("", 0.0)
        self.steps = ThreadPoolExecutor(1)
        self.spinner = SingleThreadedExecutor()
        self.spinner.add_node(self)
        self.diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._was_stopped = False  # a stop counts even while the robot is still being waited for
        self._heard = 0.0  # when the last reading that was published had come
        steps: dict[str, Step] = {"arm": self._arm, "pose": self._pose, "hold": Deployment.hold}
        self._urgent: dict[str, Step] = {"stop": self._stop, "end": self._end, "supported": Deployment.confirm_support}
        for name, step in (steps | {"reset": Deployment.reset} | self._urgent).items():
            self.create_service(Trigger, f"~/{name}", self._service(step), callback_group=ReentrantCallbackGroup())
        self.add_on_set_parameters_callback(self._on_parameters)
        self.create_timer(0.02, self._publish, clock=Clock(clock_type=ClockType.STEADY_TIME))  # even if /clock stops
        self._starting = self._value("autostart")
        self._give_up = time.monotonic() + self._value("patience")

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
        if self._leaving:
            self.get_logger().error("cannot configure: the last run has not ended. Call ~/supported or ~/stop")
            return FAILURE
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
        settings = settings_in(self._value("options"))
        driver = self._value("driver")
        dry_run = self._value("dry_run")
        settings |= {name: self._value(name) or None for name in ("inner", "record", "map")}
        settings |= {name: self._value(name) for name in ("allow_unchecked", "supported")}
        settings["skills"] = [name.strip() for name in self._value("skills").split(",") if name.strip()]
        if driver == "ros":
            settings = {"namespace": self.get_namespace()} | settings
        self.deployment = deployment = Deployment(self._value("policy"), driver, dry_run=dry_run, **settings)
        terms = deployment.spec
        self.steering.attach(deployment, *map(self._value, ("enable_stamped_cmd_vel", "goal_frame", "map_frame")))
        if self.steering.cmd_vel and driver == "ros" and "base_twist" in terms.outputs:
            self._refuse_loop(self.steering.cmd_vel.topic_name, settings)
        if driver != "ros":  # there, the robot's own stack publishes these
            joints = [*deployment.hardware.joints, *passive_joints(terms.sensors)]
            self.model = ModelPublisher(self, terms.robot, deployment.robot_model, asdict(terms), joints)
        self._offer_switches(deployment)
        self.get_logger().info(f"connected to {deployment.hardware.name}; recording to {deployment.recording}")
        for note in [*deployment.notes, *["this is a dry run: nothing is sent to the robot"] * dry_run]:
            self.get_logger().warning(note)

    def _offer_switches(self, deployment: Deployment) -> None:
        """A service for each skill, as no standard one carries a name. They stay, as one may owe an answer."""
        skills = skills_by_service(deployment)
        for name in skills.keys() - self._switches:
            serve = self._service(partial(self._switch, name))
            self.create_service(Trigger, f"~/switch/{name}", serve, callback_group=ReentrantCallbackGroup())
            self._switches.add(name)
        if skills:
            self.get_logger().info(f"skills, under {self.resolve_service_name('~/switch')}/: {', '.join(skills)}")

    def _switch(self, service: str, deployment: Deployment) -> None:
        if not self.active:
            raise InputError("cannot switch: the node is not active. Activate it first")
        deployment.switch(skills_by_service(deployment).get(service, service))

    def _refuse_loop(self, steered: str, settings: dict[str, Any]) -> None:
        topic = settings.get("prefix", "") + settings.get("cmd_vel", RosOptions.cmd_vel)
        if expand_topic_name(topic, "driver", "/" + settings["namespace"].lstrip("/")) == steered:
            raise InputError(
                f"the policy would take its own output on {steered} for its command. "
                "Steer it on another topic, such as with cmd_vel:=steer"
            )

    def on_activate(self, state: Any) -> Any:
        self.active = True
        return super().on_activate(state)

    def on_deactivate(self, state: Any) -> Any:
        self.active = False
        # While a driver takes the motors over, the mode is still passive.
        if self.deployment and (self._busy or self.deployment.status.mode != "passive"):
            self.deployment.give_up("the node was deactivated")
            self._say_if_it_waits()
        return super().on_deactivate(state)

    def on_cleanup(self, state: Any) -> Any:
        self._leaving = self._is_under_way()
        self.active = False
        if self.deployment and self._leaving:
            self.deployment.end("the node was cleaned up")
            self._say_if_it_waits()
        else:
            self._disconnect()
        return SUCCESS

    on_shutdown = on_error = on_cleanup

    def _is_under_way(self) -> bool:
        """Then the services must go on answering. A simulator has nobody to wait for."""
        if not (deployment := self.deployment) or (awaits_support(deployment) and not deployment.real):
            return False
        return (status := deployment.status).mode not in ("passive", "safe") or bool(status.ending)

    def _say_if_it_waits(self) -> None:
        if self.deployment and awaits_support(self.deployment):
            service = self.resolve_service_name("~/supported")
            self.get_logger().warning(request_for_support(self.deployment, [], f"call {service}"))

    def _disconnect(self) -> None:
        for part in (self.deployment, self.model):
            if part:
                part.close()
        self.steering.detach()
        self.deployment = None
        self.model = None
        self._leaving = False

    def _pose(self, deployment: Deployment) -> None:
        """From passive to hold."""
        if not self.active:
            raise InputError("cannot arm: the node is not active. Activate it first")
        deployment.arm()
        deployment.wait_for("hold")

    def _arm(self, deployment: Deployment) -> None:
        """From passive or from hold, all the way to run."""
        if deployment.status.mode != "hold" or not self.active:
            self._pose(deployment)
            deployment.wait_for("safe", HOLD_TIME * deployment.stands)
        deployment.start()

    def _end(self, deployment: Deployment) -> None:
        deployment.end("the end service was called")
        self._say_if_it_waits()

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
            if step in self._urgent.values():
                self._was_stopped |= step in (self._stop, self._end)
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
        if values.keys() - SWAPPED:
            return SetParametersResult(successful=False, reason="clean the node up first")
        if "policy" not in values:
            return SetParametersResult(successful=True)
        allowed = values.get("allow_unchecked", self._value("allow_unchecked"))
        swapped, reason = self._outcome(lambda deployment: self._swap(deployment, values["policy"], allowed))
        return SetParametersResult(successful=swapped, reason="" if swapped else reason)

    def _swap(self, deployment: Deployment, policy: str, allow_unchecked: str) -> None:
        """Refused before the file is loaded, which keeps cmd_vel and the stop service waiting."""
        if self._busy or deployment.status.mode == "run":
            raise InputError(f"cannot swap the policy: the robot is {'moving' if self._busy else 'in run'}. Hold it")
        deployment.swap(policy, allow_unchecked)

    def _publish(self) -> None:
        if not (deployment := self.deployment):
            return
        stamp = self.get_clock().now().to_msg()
        now = time.monotonic()
        reading = deployment.snapshot().reading
        inputs = deployment.hardware.inputs
        if self.model and (heard := reading.heard.min(initial=now)) > self._heard:  # an old one gets no new stamp
            self._heard = heard
            torque = reading.joint_torque if "joint_torque" in inputs else None
            base = Pose(reading.base_pos, reading.base_quat) if "base_pos" in inputs else None
            pos = np.r_[reading.joint_pos, reading.passive_pos]
            self.model.publish_joints(stamp, pos, np.r_[reading.joint_vel, reading.passive_vel], torque)
            self.model.publish_frames(stamp, pos, base)
        if navigator := self.steering.navigator:
            navigator.follow()
        self._report(deployment, stamp, now)

    def _report(self, deployment: Deployment, stamp: Any, now: float) -> None:
        status = deployment.status
        concerns = [f"ending, as {status.ending}"] * bool(status.ending) + [status.warning] * bool(status.warning)
        concerns += [status.refusal] * bool(status.refusal)
        state = status.cause or status.skill * (len(deployment.acts) > 1)
        summary = "; ".join([f"{status.mode}: {state}" if state else status.mode, *concerns])
        is_news = summary != self._reported[0]
        if is_news and status.tripped:
            self.get_logger().error(summary)
        elif is_news and concerns:
            self.get_logger().warning(summary)
        elif is_news:
            self.get_logger().info(summary)
        if is_news or now - self._reported[1] > 1:
            self._reported = (summary, now)
            commands = deployment.commands
            report = DiagnosticStatus(name=self.get_name(), message=summary, hardware_id=deployment.hardware.name)
            report.level = report.ERROR if status.tripped else report.WARN if concerns else report.OK
            values = asdict(status) | ({"goal": deployment.journey.news} if deployment.journey else {})
            values |= {f"command.{name}": value for name, value in zip(commands.names, commands.at(now), strict=True)}
            values |= {"complaint": self.steering.complaint}
            report.values = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
            array = DiagnosticArray(status=[report])
            array.header.stamp = stamp
            self.diagnostics.publish(array)
            self.steering.warn_of_unheard_twists()

    def turn(self) -> None:
        if self._starting:
            self._autostart()
        self.spinner.spin_once(0.02)
        if self._leaving and not self._is_under_way():
            self._disconnect()

    def close(self, signals: list[signal.Signals]) -> None:
        """SIGTERM and a second Ctrl-C are stops. After any other end, a balancer goes on until it is supported."""
        self.active = self._starting = False
        try:
            if deployment := self.deployment:
                if signals[:1] != [signal.SIGINT]:
                    deployment.give_up(
                        f"the node was told to end ({signals[0].name})" if signals else "the node failed"
                    )
                self._obey(deployment, signals)
                self.on_cleanup(None)
                while self.deployment:
                    self._obey(deployment, signals)
                    self.turn()
        finally:
            self._disconnect()

    def _obey(self, deployment: Deployment, signals: list[signal.Signals]) -> None:
        while signals:
            if (ending := signals.pop(0)) == signal.SIGTERM:
                deployment.stop("the node was told to end (SIGTERM)")
            elif ending == signal.SIGINT:
                deployment.interrupts.count()


def main() -> int:
    return run(PolicyNode)

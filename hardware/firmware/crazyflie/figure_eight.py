"""Takes off, flies a figure eight and lands, on a Crazyflie that runs robo-rl's controller.

    pip install cflib
    python figure_eight.py radio://0/80/2M/E7E7E7E7E7

The figure is centred above where the craft stands, with its long axis the way the nose points.
Ctrl-C lands. A second Ctrl-C stops the motors at once.
"""

import argparse
import logging
import math
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum, IntFlag
from itertools import chain, repeat
from typing import NamedTuple

import cflib.crtp
from cflib.crazyflie import Crazyflie
from cflib.crazyflie.log import LogConfig

PERIOD = 0.02  # s between setpoints, and between log entries
CLIMB_SPEED = 0.3  # m/s on average, up and down
EASE_TIME = 2.0  # s to reach the figure's pace, and to leave it; also the shortest climb or descent
BRAKE_TIME = 1.0  # s
REST_TIME = 0.5  # s on the floor before the motors stop
# The policy knows no floor, and would hover on it at nearly full weight. Aiming lower makes it let go.
BELOW_FLOOR = 0.15  # m
STRAYED, LOST = 0.5, 1.5  # m from the setpoint: it lands; it stops the motors
STOCK_LAG = 0.5  # s that the stock controller trails by, as it ignores a setpoint's velocity
LEAST_VOLTS = 3.7  # at rest
REACH = 30.0  # m from the origin; a setpoint is sent as 16 bits of millimetres
CONNECT_TIMEOUT, SETTLE_TIMEOUT, ANSWER_TIMEOUT, LOG_TIMEOUT, DESCENT_TIMEOUT = 60.0, 10.0, 3.0, 1.0, 10.0  # s

OUT_OF_TREE, COMPLEMENTARY, LOW_POWER = 6, 1, 3  # of stabilizer.controller, stabilizer.estimator and pm.state
DECKS = ("deck.bcFlow", "deck.bcFlow2", "deck.bcLighthouse4", "deck.bcLoco")
POSITION = ("stateEstimate.x", "stateEstimate.y", "stateEstimate.z")
VARIANCES = ("kalman.varPX", "kalman.varPY", "kalman.varPZ")
# A block holds 26 bytes.
FLIGHT_LOG = (*POSITION, "roboRl.pilot", "roboRl.mode", "roboRl.reason", "roboRl.stepUs", "supervisor.info", "pm.state")
GROUND_LOG = (*VARIANCES, "stateEstimate.yaw", "pm.vbat")


class Pilot(IntEnum):
    NONE = 0
    POLICY = 1
    STOCK = 2


class Mode(IntEnum):
    DESCENDING = 2
    CUT = 3


class Supervisor(IntFlag):
    AUTO_ARMS = 1 << 2
    CAN_FLY = 1 << 3
    FLYING = 1 << 4
    TUMBLED = 1 << 5
    LOCKED = 1 << 6
    CRASHED = 1 << 7
    DECK_FAULT = 1 << 11


OBSTACLES = {
    Supervisor.LOCKED: "it is locked. Restart it",
    Supervisor.TUMBLED: "it has tumbled. Stand it upright",
    Supervisor.CRASHED: "it has crashed. Check the propellers and restart it",
    Supervisor.DECK_FAULT: "a deck reports a fault. Reseat the decks and restart it",
}
REASONS = {
    1: "the policy failed its known-answer test",
    2: "no fresh setpoint",
    3: "a setpoint was not finite",
    4: "no sound estimate of position and attitude",
    5: "the policy's result was not finite",
    6: "not level",
    7: "tumbled",
    8: "landed after a descent",
    9: "the radio link was lost",
}

Vector = tuple[float, ...]
ZERO = (0.0, 0.0, 0.0)


class Setpoint(NamedTuple):
    """In the estimate's world frame, z up: m, m/s and m/s^2."""

    pos: Vector
    vel: Vector = ZERO
    acc: Vector = ZERO


class Stop(Exception):
    """The motors must stop, or must not start."""


class Land(Exception):
    """The flight must end, and the craft can still follow setpoints."""


class Descending(Exception):
    """The controller is landing by itself."""


def ticks(seconds: float) -> int:
    return round(seconds / PERIOD)


def for_rounding(vector: Vector) -> Vector:
    """cflib cuts to whole millimetres toward zero, which kinks a path at each change of sign. This makes it round."""
    return tuple(value + math.copysign(0.0005, value) for value in vector)


def move(start: Setpoint, goal: Vector, seconds: float) -> Iterator[Setpoint]:
    """The quintic that continues `start` and comes to rest at `goal`."""
    count = ticks(seconds)
    span, axes = count * PERIOD, []
    for pos, vel, acc, end in zip(*start, goal, strict=True):
        d, v, a = end - pos, vel * span, acc * span**2 / 2
        axes.append((pos, v, a, 10 * d - 6 * v - 3 * a, -15 * d + 8 * v + 3 * a, 6 * d - 3 * v - a))

    def derivative(order: int, share: float) -> Vector:
        return tuple(
            sum(math.perm(n, order) * terms[n] * share ** (n - order) for n in range(order, 6)) / span**order
            for terms in axes
        )

    for tick in range(1, count + 1):
        yield Setpoint(*(derivative(order, tick / count) for order in range(3)))


def climb(start: Vector, height: float) -> Iterator[Setpoint]:
    return move(Setpoint(start), (*start[:2], height), max(EASE_TIME, abs(height - start[2]) / CLIMB_SPEED))


def landing(start: Setpoint, floor: float) -> Iterator[Setpoint]:
    pos = start.pos
    if math.hypot(*start.vel, *start.acc) > 1e-3:
        pos = tuple(p + v * BRAKE_TIME / 2 + a * BRAKE_TIME**2 / 12 for p, v, a in zip(*start, strict=True))
        yield from move(start, pos, BRAKE_TIME)
    yield from climb(pos, floor - BELOW_FLOOR)
    yield from repeat(Setpoint((*pos[:2], floor - BELOW_FLOOR)), ticks(REST_TIME))


def eased(seconds: float) -> Vector:
    """A clock that starts from rest and reaches full pace after EASE_TIME: its reading, pace and change of pace."""
    u = min(max(seconds / EASE_TIME, 0.0), 1.0)
    reading = EASE_TIME * (u**3 - u**4 / 2) + max(seconds - EASE_TIME, 0.0)
    return reading, 3 * u**2 - 2 * u**3, 6 * u * (1 - u) / EASE_TIME


def figure(centre: Vector, yaw: float, size: float, lap_time: float, laps: int) -> Iterator[Setpoint]:
    """From rest at the centre to rest at the centre; `size` long and half as wide."""
    count = ticks(laps * lap_time)
    rate = math.tau * laps / (count * PERIOD)

    def turned(ahead: float, left: float) -> Vector:
        return ahead * math.cos(yaw) - left * math.sin(yaw), ahead * math.sin(yaw) + left * math.cos(yaw), 0.0

    for tick in range(1, count + ticks(EASE_TIME) + 1):
        clock = [a - b for a, b in zip(eased(tick * PERIOD), eased((tick - count) * PERIOD), strict=True)]
        waves = []
        for cycles, reach in (1, size / 2), (2, size / 4):
            angle, pace, change = (cycles * rate * value for value in clock)
            sine, cosine = reach * math.sin(angle), reach * math.cos(angle)
            waves.append((sine, cosine * pace, cosine * change - sine * pace**2))
        offset, vel, acc = map(turned, *waves)
        yield Setpoint(tuple(a + b for a, b in zip(centre, offset, strict=True)), vel, acc)


class Flight:
    def __init__(self, stock: bool) -> None:
        self.cf = Crazyflie()
        self.pilot = Pilot.STOCK if stock else Pilot.POLICY
        self.connected, self.link_error, self.interrupts = False, "", 0
        self.enable_before: int | None = None
        self.log: dict[str, float] = {}
        self.heard = self.due = 0.0
        self.setpoint, self.yaw = Setpoint(ZERO), 0.0
        self.slack = 0.0  # m that the craft may trail by, on top of the limits
        self.error = 0.0  # m, at the latest log entry
        self.errors: list[float] = []
        self.longest_step = 0.0  # us

    def on_interrupt(self, *_: object) -> None:
        # An exception raised here could leave cflib's send lock held, and then no stop would get out.
        self.interrupts += 1

    def on_connected(self, _uri: str) -> None:
        self.connected = True

    def on_link_error(self, _uri: str, message: str) -> None:
        self.link_error = self.link_error or message.partition("\n")[0].rstrip(".") or "no answer"

    def on_log(self, _timestamp: int, values: dict[str, float], _block: LogConfig) -> None:
        self.log = self.log | values
        if "roboRl.pilot" in values:
            self.heard, self.error = time.monotonic(), math.dist(self.position, self.setpoint.pos)
            if values["roboRl.pilot"] == Pilot.POLICY:
                self.longest_step = max(self.longest_step, values["roboRl.stepUs"])

    @property
    def position(self) -> Vector:
        return tuple(self.log[name] for name in POSITION)

    @property
    def supervisor(self) -> int:
        return int(self.log.get("supervisor.info", 0))

    @property
    def obstacle(self) -> str:
        return next((text for bit, text in OBSTACLES.items() if self.supervisor & bit), "")

    @property
    def reason(self) -> str:
        return REASONS.get(int(self.log["roboRl.reason"]), "it gives no known reason")

    def pace(self) -> None:
        """After a stall the path resumes where it was, rather than leaping ahead."""
        now = time.monotonic()
        self.due = max(self.due + PERIOD, now - PERIOD)
        time.sleep(max(self.due - now, 0.0))

    def check_link(self) -> None:
        if self.link_error:
            raise Stop(f"No link: {self.link_error}. Check the URI, the radio and that the craft is on.")

    def wait(self, condition: Callable[[], object], seconds: float) -> bool:
        """On the ground. Returns whether the condition came true in time."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.check_link()
            if self.interrupts:
                raise Stop("Interrupted before take-off.")
            if condition():
                return True
            self.pace()
        return False

    def parameter(self, name: str) -> int | None:
        group, _, key = name.partition(".")
        value = self.cf.param.values.get(group, {}).get(key)
        return None if value is None else int(value)

    def set_parameter(self, name: str, value: int) -> None:
        self.cf.param.set_value(name, value)
        if not self.wait(lambda: self.parameter(name) == value, ANSWER_TIMEOUT):
            raise Stop(f"The craft did not confirm {name} = {value}. Move the radio closer.")

    def connect(self, uri: str) -> None:
        self.cf.fully_connected.add_callback(self.on_connected)
        self.cf.connection_failed.add_callback(self.on_link_error)
        self.cf.connection_lost.add_callback(self.on_link_error)
        self.cf.open_link(uri)
        if not self.wait(lambda: self.connected, CONNECT_TIMEOUT):
            raise Stop(f"No answer from {uri}. Check the URI, and that the craft is on.")
        self.cf.link_statistics.stop()  # its pings can deadlock with a send that fails

    def check_firmware(self) -> None:
        if self.parameter("roboRl.enable") is None:
            raise Stop("The firmware has no roboRl parameters. Build the project beside this script and flash it.")
        if (controller := self.parameter("stabilizer.controller")) != OUT_OF_TREE:
            raise Stop(
                f"Controller {controller} is active, not the out-of-tree one. "
                f"Set stabilizer.controller to {OUT_OF_TREE}, or restart the craft."
            )
        if not any(map(self.parameter, DECKS)):
            raise Stop("There is no positioning deck. Fit a Flow, Lighthouse or Loco deck and restart the craft.")
        if self.parameter("stabilizer.estimator") == COMPLEMENTARY:
            raise Stop("The complementary estimator gives no position. Set stabilizer.estimator to 2, for Kalman.")

    def start_log(self) -> None:
        for names, period in (FLIGHT_LOG, PERIOD), (GROUND_LOG, 5 * PERIOD):
            block = LogConfig(names[0], round(1000 * period))
            for name in names:
                block.add_variable(name)
            try:
                self.cf.log.add_config(block)
            except KeyError as error:
                raise Stop(f"{error.args[0]}. Build the project beside this script and flash it.") from None
            block.data_received_cb.add_callback(self.on_log)
            block.start()
        if not self.wait(lambda: len(self.log) == len(FLIGHT_LOG + GROUND_LOG), ANSWER_TIMEOUT):
            raise Stop("The craft sends no log. Restart it.")

    def check_health(self) -> None:
        if (volts := self.log["pm.vbat"]) < LEAST_VOLTS:
            raise Stop(f"The battery is low: {volts:.2f} V, and a flight needs {LEAST_VOLTS} V. Charge it.")
        if self.obstacle:
            raise Stop(f"The supervisor will not let the craft fly: {self.obstacle}.")

    def settle(self) -> None:
        """Resets the estimate, and waits until it has held still for a second."""
        recent: deque[dict[str, float]] = deque(maxlen=ticks(1.0))
        # Without measurements the position can look still for a while, but the variances grow.
        bands = dict.fromkeys(POSITION, 0.05) | dict.fromkeys(VARIANCES, 0.001)

        def is_still() -> bool:
            now = self.log
            if not recent or now is not recent[-1]:
                recent.append(now)
            return len(recent) == recent.maxlen and all(
                all(abs(then[name] - now[name]) < band for name, band in bands.items())
                and abs(math.remainder(then["stateEstimate.yaw"] - now["stateEstimate.yaw"], 360)) < 3
                for then in recent
            )

        self.set_parameter("kalman.resetEstimation", 1)
        if not self.wait(is_still, SETTLE_TIMEOUT):
            raise Stop(
                "The position estimate does not settle. Stand the craft still, on a lit and patterned floor for a "
                "Flow deck, or in view of its base stations or anchors."
            )
        if max(map(abs, self.position)) > REACH:
            raise Stop(f"The craft is over {REACH:g} m from the origin, beyond a setpoint's range. Move the origin.")

    def arm(self) -> None:
        self.enable_before = self.parameter("roboRl.enable")
        self.set_parameter("roboRl.enable", int(self.pilot == Pilot.POLICY))
        self.cf.commander.send_stop_setpoint()  # clears an earlier flight's cut, and its last setpoint
        if not self.supervisor & Supervisor.AUTO_ARMS:
            self.cf.supervisor.send_arming_request(True)
        if not self.wait(lambda: self.supervisor & Supervisor.CAN_FLY and self.is_idle(), ANSWER_TIMEOUT):
            why = self.obstacle or "it does not arm. Check that the motors turn freely, and restart it"
            raise Stop(f"The supervisor will not let the craft fly: {why}.")

    def is_idle(self) -> bool:
        return self.log["roboRl.pilot"] == Pilot.NONE and self.log["roboRl.mode"] != Mode.CUT

    def send(self, setpoint: Setpoint) -> None:
        self.setpoint = setpoint
        heading = 0.0, 0.0, math.sin(self.yaw / 2), math.cos(self.yaw / 2)  # x, y, z, w
        self.cf.commander.send_full_state_setpoint(*map(for_rounding, setpoint), heading, 0.0, 0.0, 0.0)
        self.pace()

    def start_motors(self) -> None:
        """The path waits for the controller, so that one that starts late does not chase a setpoint far above."""
        self.yaw, here = math.radians(self.log["stateEstimate.yaw"]), Setpoint(self.position)
        for _ in range(ticks(LOG_TIMEOUT)):
            self.send(here)
            self.check_motors()
            if self.log["roboRl.pilot"] == self.pilot:
                return
        if time.monotonic() - self.heard > LOG_TIMEOUT / 2:
            raise Stop("The log stopped before take-off. Move the radio closer.")
        raise Stop(f"The controller refuses to arm: {self.reason}. Stand the craft level and restart it.")

    def check_motors(self) -> None:
        if self.interrupts > 1:
            raise Stop("Interrupted twice: the motors are stopped.")
        self.check_link()
        if self.log["roboRl.mode"] == Mode.CUT:
            raise Stop(f"The controller cut the motors: {self.reason}.")
        if self.obstacle:
            raise Stop(f"The supervisor stopped the motors: {self.obstacle}.")

    def check_control(self) -> None:
        self.check_motors()
        if self.log["roboRl.mode"] == Mode.DESCENDING:
            raise Descending(f"The controller is descending by itself: {self.reason}.")
        if self.log["roboRl.pilot"] == Pilot.NONE:
            raise Stop("The firmware stopped the motors. Its console, in cfclient, says why.")
        if not self.error < LOST + self.slack:
            raise Stop(f"The craft is out of control, {self.error:.2f} m from the path: the motors are stopped.")

    def check_progress(self) -> None:
        if self.error > STRAYED + self.slack:
            error, self.setpoint = self.error, Setpoint(self.position)  # chasing the old one could make it worse
            raise Land(f"The craft strayed {error:.2f} m from the path.")
        if self.interrupts:
            raise Land("Interrupted.")
        if time.monotonic() - self.heard > LOG_TIMEOUT:
            raise Land("The log stopped.")
        if self.log["pm.state"] == LOW_POWER:
            raise Land("The battery ran low.")

    def follow(self, path: Iterable[Setpoint]) -> None:
        for setpoint in path:
            self.send(setpoint)
            self.check_control()
            self.check_progress()
            self.errors.append(self.error)

    def await_descent(self) -> None:
        """The controller ignores these setpoints, but without any the supervisor locks the craft once it is down."""
        for setpoint in repeat(Setpoint(self.setpoint.pos), ticks(DESCENT_TIMEOUT)):
            self.send(setpoint)
            if self.log["roboRl.mode"] != Mode.DESCENDING:
                return
            self.check_motors()

    def fly(self, height: float, size: float, lap_time: float, laps: int) -> bool:
        """Returns whether it flew the whole path."""
        self.start_motors()
        start, whole = self.setpoint.pos, True
        centre = (*start[:2], start[2] + height)
        if self.pilot == Pilot.STOCK:
            self.slack = STOCK_LAG * math.tau / lap_time * size / math.sqrt(2)  # at the figure's top speed
        print("Taking off. Ctrl-C lands; a second one stops the motors.", flush=True)
        try:
            try:
                self.follow(chain(climb(start, centre[2]), figure(centre, self.yaw, size, lap_time, laps)))
            except Land as error:
                complain(f"{error} Landing.")
                whole = False
            for setpoint in landing(self.setpoint, start[2]):
                self.send(setpoint)
                self.check_control()
        except Descending as error:
            complain(error)
            self.await_descent()
            return False
        return whole

    def close(self) -> None:
        if self.connected:
            self.cf.commander.send_stop_setpoint()
            if self.enable_before is not None and not self.link_error:
                if not self.supervisor & Supervisor.AUTO_ARMS:
                    self.cf.supervisor.send_arming_request(False)
                self.cf.param.set_value("roboRl.enable", self.enable_before)
            # The supervisor counts the craft as flying for 2 s more, and locks it if setpoints end before that.
            for tick in range(ticks(ANSWER_TIMEOUT)):
                self.cf.commander.send_stop_setpoint()
                self.pace()
                if self.link_error or (tick > ticks(0.2) and not self.supervisor & Supervisor.FLYING):
                    break
        self.cf.close_link()

    def report(self) -> None:
        if self.errors:
            rms = math.hypot(*self.errors) / math.sqrt(len(self.errors))
            print(f"Tracking error until the landing: {rms:.3f} m RMS, {max(self.errors):.3f} m at most.")
        if self.longest_step:
            print(f"Longest logged step of the policy: {self.longest_step:.0f} us.")


def complain(message: object) -> None:
    print(message, file=sys.stderr, flush=True)


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("uri", help="the craft's address, as cfclient shows it")

    def add(flag: str, default: float, low: float, high: float, meaning: str, why: str) -> None:
        def number(text: str) -> float:
            if not low <= (value := type(default)(text)) <= high:
                raise argparse.ArgumentTypeError(f"give {low:g} to {high:g}, not {text}: {why}")
            return value

        parser.add_argument(flag, type=number, default=default, help=f"{meaning}; {low:g} to {high:g} ({default:g})")

    judged = "the policy is judged on a figure of 2 m by 1 m in 5.5 s, and on none larger or faster"
    add("--height", 0.8, 0.3, 2.0, "m above the start", "it must clear the floor and survive a fall")
    add("--size", 1.0, 0.2, 2.0, "the figure's length in m, twice its width", judged)
    add("--lap-time", 8.0, 5.5, 30.0, "s", judged)
    add("--laps", 2, 1, 10, "how many", "the battery must last")
    parser.add_argument("--stock", action="store_true", help="fly the same path with the stock PID controller")
    return parser.parse_args(words)


def main() -> int:
    flags = parse(sys.argv[1:])
    logging.getLogger("cflib").setLevel(logging.CRITICAL)  # its failures reach us through callbacks
    cflib.crtp.init_drivers()
    flight = Flight(flags.stock)
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, flight.on_interrupt)
    try:
        flight.connect(flags.uri)
        flight.check_firmware()
        flight.start_log()
        flight.check_health()
        flight.settle()
        flight.arm()
        return 0 if flight.fly(flags.height, flags.size, flags.lap_time, flags.laps) else 1
    except Stop as error:
        complain(error)
        return 1
    finally:
        flight.close()
        flight.report()


if __name__ == "__main__":
    sys.exit(main())

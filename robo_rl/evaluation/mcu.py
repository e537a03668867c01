"""`check --mcu`: the policy's C on an emulated STM32F405."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from robo_rl.embedded import footprint, link, qemu
from robo_rl.embedded.c_source import CSource
from robo_rl.embedded.chips import CHIPS
from robo_rl.embedded.motors import SETPOINT
from robo_rl.embedded.toolchain import COMPILER, QEMU, require
from robo_rl.errors import InputError
from robo_rl.policy.runtime import Policy, Tensors
from robo_rl.trials.metric import Metric

CHIP = "stm32f405"
MAX_FLIGHTS = 64  # each has an emulator of its own
COMPARED_STEPS = 1000
INSTRUCTIONS_PER_SECOND = 168e6 / 4  # half of its time, at two cycles each
STACK = 1024  # bytes, which leaves room on an RTOS task's stack
ESTIMATE = ("base_pos", "base_quat", "base_lin_vel", "base_ang_vel")  # the order of flight_estimate
ON_THE_GROUND = (0, 0, 0, 1, *[0] * 9)
RESEND = 0.2  # s after which an unchanged setpoint is sent again


class SampledPolicy(Policy):
    """Keeps an even sample of its steps, to run them again in C."""

    def __init__(self, policy: Policy, source: CSource, folder: Path, needs: footprint.Footprint) -> None:
        vars(self).update(vars(policy))
        self.source = source
        self.folder = folder
        self.needs = needs
        self.steps: list[Tensors] = []
        self._seen = 0
        self._rng = np.random.default_rng(0)

    def step(self, inputs: Mapping[str, ArrayLike]) -> Tensors:
        outputs = super().step(inputs)
        both = {name: np.asarray(inputs[name], np.float32) for name in self.inputs} | outputs
        sound = np.all([np.isfinite(values.reshape(len(values), -1)).all(1) for values in both.values()], 0)
        for robot in np.flatnonzero(sound):  # reservoir sampling
            self._seen += 1
            place = len(self.steps) if len(self.steps) < COMPARED_STEPS else int(self._rng.integers(self._seen))
            if place < COMPARED_STEPS:
                self.steps[place : place + 1] = [{name: values[robot].copy() for name, values in both.items()}]
        return outputs

    def metrics(self) -> dict[str, Metric]:
        found = qemu.replay(self.source, self.folder, self.steps)
        weights = self.source.program.weights
        error = found.error if found.selftest_passed else np.nan
        budget = round(INSTRUCTIONS_PER_SECOND / self.metadata.control_hz)
        share = f"in the longest step; {found.instructions / max(weights, 1):.2f} for each of {weights} weights"
        return {
            "c_error": Metric(error, "max", 1e-5, "", f"against ONNX Runtime, on each of {len(self.steps)} steps"),
            "instructions": Metric(found.instructions, "max", budget, "", share),
            "flash": Metric(self.needs.flash, "max", CHIPS[CHIP].flash, "bytes", "of the policy, with its self-test"),
            "stack": Metric(found.stack, "max", STACK, "bytes", "in the deepest step"),
        }

    def notes(self) -> list[str]:
        return [f"the trials ran in ONNX Runtime, and an {CHIP.upper()} in QEMU then ran a sample of their steps"]


class ChipInTheLoop(SampledPolicy):
    """Each robot's thrusts come from a chip of its own, in lockstep. ONNX Runtime only runs alongside."""

    def start_chips(self, count: int, stack: ExitStack) -> None:
        firmware = self.folder / "firmware.elf"
        self.chips = [stack.enter_context(closing(qemu.EmulatedChip(firmware))) for _ in range(count)]
        self.statuses = [chip.receive() for chip in self.chips]
        self.stops: Counter[str] = Counter()
        self._tick = 0
        self._sent = np.zeros((0, 0))

    def initial_state(self, batch: int) -> Tensors:
        self._starting = True
        return super().initial_state(batch)

    def step(self, inputs: Mapping[str, ArrayLike]) -> Tensors:
        outputs = super().step(inputs)
        estimates = np.hstack([np.asarray(inputs[name]) for name in ESTIMATE])
        setpoints = np.zeros((len(estimates), len(SETPOINT)))
        setpoints[:, [SETPOINT.index(field.name) for field in self.metadata.command]] = inputs["command"]
        self._tick += 1
        due = self._tick % max(round(RESEND * self.metadata.control_hz), 1) == 0
        for chip, estimate, setpoint in zip(self.chips, estimates, setpoints, strict=True):
            frames = link.setpoint_frame(setpoint) if due or not np.array_equal(setpoints, self._sent) else b""
            if self._starting:  # it is armed while level, and then thrown
                frames = link.framed(b"D") + link.setpoint_frame(setpoint) + link.arm_frame(ON_THE_GROUND)
            chip.send(frames + link.step_frame(self._tick, estimate))
        before = self.statuses
        self.statuses = [chip.receive() for chip in self.chips]
        for old, new in zip(before, self.statuses, strict=True):
            if new.mode != "flying" and (self._starting or old.mode == "flying"):
                self.stops[new.reason] += 1
        self._starting = False
        self._sent = setpoints
        return outputs | {"rotor_thrust": np.array([status.thrust for status in self.statuses])}

    def metrics(self) -> dict[str, Metric]:
        dropped = sum(status.dropped for status in self.statuses) + sum(chip.dropped for chip in self.chips)
        return super().metrics() | {
            "cut_offs": Metric(self.stops.total(), "max", 0, "flights", "that the firmware ended"),
            "dropped_frames": Metric(dropped, "max", 0, "frames", "on the UART, in both directions"),
        }

    def notes(self) -> list[str]:
        stops = [f"the firmware ended {count} flights: {reason}" for reason, count in self.stops.items()]
        return [f"each robot was flown by an {CHIP.upper()} in QEMU, which counts instructions and not cycles", *stops]


@contextmanager
def on_chip(policy: Policy, trials: int, flies: bool) -> Iterator[SampledPolicy]:
    """The policy, to be tried in place of the given one. If it `flies`, the chip drives the trials."""
    if flies and trials > MAX_FLIGHTS:
        raise InputError(f"with --mcu each trial has its own emulator. Give --trials {MAX_FLIGHTS} or fewer")
    require(COMPILER, "make", QEMU)
    source = CSource(policy)
    needs = footprint.measured(source, CHIPS[CHIP])
    footprint.require_fit(needs, source.program.weights, CHIP, CHIPS[CHIP])
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        qemu.build(source, folder, flies)
        sampled = (ChipInTheLoop if flies else SampledPolicy)(policy, source, folder, needs)
        if isinstance(sampled, ChipInTheLoop):
            sampled.start_chips(trials, stack)
        yield sampled

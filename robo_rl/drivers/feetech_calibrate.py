"""`calibrate`: measures an SO-101's ranges while a person moves it by hand."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from robo_rl.drivers import feetech_bus as feetech
from robo_rl.drivers import so101
from robo_rl.drivers.feetech import require_sts3215
from robo_rl.errors import InputError
from robo_rl.files import PathLike, claim_output, write_atomically

LET_GO = "Hold the arm, as its motors are about to let go."
TO_ZERO = "Turn wrist_roll to the middle of its travel: with the arm level, the moving jaw is then on top."
SWEEP = "Now move every other joint slowly to both of its stops, and shut and open the gripper."
LEAP = feetech.TICKS // 3  # between two readings. It could as well have gone the other way round


def calibrate(
    port: str, out: PathLike, *, overwrite: bool = False, baud: int = 1_000_000, wait: Callable[[str], object] = input
) -> Path:
    """Writes the file `out`, in LeRobot's format, and the same values to the servos.

    `wait` shows an instruction, and returns once it has been followed. Until the last one, only the torque is changed.
    """
    if not feetech.BAUDS[0] <= baud <= feetech.BAUDS[1]:
        raise InputError(f"--baud is {baud}. Give the bus's rate, which is 1000000 as the arm is shipped")
    path = claim_output(out, overwrite=overwrite)
    names = dict(enumerate(so101.RANGES, 1))
    with closing(feetech.Bus(port, baud, names)) as bus:
        require_sts3215(bus)
        wait(LET_GO)
        for servo in names:
            bus.write(servo, feetech.TORQUE_ON, 0)
        offsets = {servo: bus.read(servo, feetech.OFFSET) for servo in names}
        wait(TO_ZERO)
        rolling = next(servo for servo, joint in names.items() if joint == so101.ENDLESS)
        zero = bus.read(rolling, feetech.POSITION)
        sweeps = _positions_during(lambda: wait(SWEEP), bus) | {rolling: [zero]}
        calibration = {
            joint: so101.from_sweep(servo, [tick + offsets[servo] for tick in sweeps[servo]])
            for servo, joint in names.items()
        }
        calibration[so101.ENDLESS] = replace(calibration[so101.ENDLESS], range_min=0, range_max=feetech.TICKS - 1)
        try:
            for joint, entry in calibration.items():
                if any(abs(so101.unwrapped(b - a)) > LEAP for a, b in pairwise(sweeps[entry.id])):
                    raise ValueError(f"'{joint}' leapt between two readings, so its cable may be loose")
                so101.require_whole_travel(joint, entry)
        except ValueError as error:
            raise InputError(f"{error}. Nothing was saved. Calibrate again, and take it to both stops") from None
        write_atomically(path, so101.calibration_text(calibration))
        for entry in calibration.values():
            bus.store(entry.id, entry.registers)
    return path


def _positions_during(wait: Callable[[], object], bus: feetech.Bus) -> dict[int, list[int]]:
    ticks = {servo: [bus.read(servo, feetech.POSITION)] for servo in bus.labels}
    done = threading.Event()

    def sample() -> None:
        while not done.is_set():
            for servo, (_, tick) in bus.sync_read([*ticks], feetech.POSITION, feetech.PATIENT_TIMEOUT).items():
                ticks[servo].append(tick)
            time.sleep(0.01)

    with ThreadPoolExecutor(1) as pool:
        sampling = pool.submit(sample)
        try:
            wait()
        finally:
            done.set()
        sampling.result()
    return {servo: [*seen, bus.read(servo, feetech.POSITION)] for servo, seen in ticks.items()}  # all still answer

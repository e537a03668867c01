"""The microcontrollers that a policy can be measured for."""

from typing import NamedTuple

M4 = ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")
M7 = ("-mcpu=cortex-m7", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv5-sp-d16")
KB = 1024


class Chip(NamedTuple):
    core: str
    flags: tuple[str, ...]
    flash: int  # bytes, of its largest variant
    ram: int  # bytes in its largest block
    stack: int | None = None  # bytes, where the host firmware sets a limit
    weights: int | None = None  # the most for which the host firmware has time


CHIPS = {
    "stm32f303": Chip("Cortex-M4", M4, 512 * KB, 64 * KB),
    "stm32f405": Chip("Cortex-M4", M4, 1024 * KB, 128 * KB),
    "stm32f411": Chip("Cortex-M4", M4, 512 * KB, 128 * KB),
    "stm32g431": Chip("Cortex-M4", M4, 128 * KB, 32 * KB),
    "stm32f722": Chip("Cortex-M7", M7, 512 * KB, 256 * KB),
    "stm32h743": Chip("Cortex-M7", M7, 2048 * KB, 512 * KB),
    "nrf52840": Chip("Cortex-M4", M4, 1024 * KB, 256 * KB),
    # What its firmware leaves free; the self-test runs on a task with 1200 bytes of stack.
    # At about five cycles each, those weights fill 0.6 of the 1 ms that a step has.
    "crazyflie": Chip("Cortex-M4", M4, 680 * KB, 24 * KB, 800, 20_000),
}

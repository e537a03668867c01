"""`export`: a policy as C, alone or inside a firmware project."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robo_rl.embedded import footprint
from robo_rl.embedded.c_source import CSource
from robo_rl.embedded.chips import CHIPS
from robo_rl.embedded.motors import motors_header, require_flier, rotor_of_each_motor
from robo_rl.embedded.toolchain import ToolError
from robo_rl.errors import InputError, unknown
from robo_rl.files import PathLike, bundled, output_file, write_atomically
from robo_rl.policy.metadata import Metadata
from robo_rl.policy.runtime import load_policy

PREFIX = "robo_rl"
TEMPLATES = {  # each target's files from hardware/firmware
    "c": (),
    "stm32f405": ("core/*", "stm32f405/*"),
    "crazyflie": ("core/flight.*", "crazyflie/*"),
}
USERS_SETTINGS = "oot-config"  # never replaced: it names the propellers
CRAZYFLIE_MOTORS = {"front_right": -1, "rear_right": 1, "rear_left": -1, "front_left": 1}  # M1 to M4, with spins
CRAZYFLIE_THRUST = (0.09, 0.25)  # N: the top thrust of a motor, with a margin around all builds
CRAZYFLIE_LOOP_HZ = 1000


def export(
    policy: PathLike,
    *,
    to: str = "c",
    out: PathLike,
    prefix: str = PREFIX,
    chip: str | None = None,
    motors: Sequence[str] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes the policy's C into the folder `out`, and returns its files and its memory needs in bytes.

    `to` is 'c', 'stm32f405' or 'crazyflie'. A policy that does not fit `chip` is refused. `motors` names the corner
    of each motor of an STM32 board. Generated files are always replaced; a firmware's other files, which may have
    been edited, only with `overwrite`.
    """
    if to not in TEMPLATES:
        raise unknown("target", to, TEMPLATES)
    if chip is not None and chip not in CHIPS:
        raise unknown("chip", chip, CHIPS)
    if to != "c" and (prefix != PREFIX or chip not in (None, to)):
        raise InputError(f"--to {to} sets the prefix and the chip itself. Leave --prefix and --chip out")
    if motors is not None and to != "stm32f405":
        raise InputError(f"--to {to} sets the order of the motors itself. Leave --motors out")
    source, chip, notes = CSource(load_policy(policy), prefix), chip if to == "c" else to, []
    generated, target = generated_files(source, to, motors), CHIPS[chip or "stm32f405"]
    try:
        needs, method = footprint.measured(source, target), f"measured for a {target.core} at -O2"
    except ToolError as error:
        needs, method = footprint.estimated(source), "estimated"
        notes.append(f"the sizes are estimates. To measure them, {error}")
    if chip:
        footprint.require_fit(needs, source.program.weights, chip, target)
    texts = generated | templates(to)
    paths = {name: output_file(Path(out) / name) for name in texts}
    for name, text in texts.items():
        if name == USERS_SETTINGS and paths[name].exists():
            continue
        if name in generated or overwrite or not paths[name].exists():
            write_atomically(paths[name], text)
        elif paths[name].read_bytes() != text.encode():
            notes.append(f"{name} differs from this version's, and was kept. To replace it, give --overwrite")
    return {
        "target": to,
        "chip": chip,
        "files": [str(path) for path in paths.values()],
        "weights": source.program.weights,
        "weight_bytes": 4 * source.program.weights,
        **{f"{name}_bytes": size for name, size in needs._asdict().items()},
        "method": method,
        "notes": notes,
    }


def generated_files(source: CSource, to: str, motors: Sequence[str] | None = None) -> dict[str, str]:
    if to == "c":
        return source.files()
    require_flier(source)
    if to == "crazyflie":
        motors = [*CRAZYFLIE_MOTORS]
        _require_crazyflie(source.policy.metadata)
    return source.files() | {"robo_rl_motors.h": motors_header(source, motors)}


def templates(to: str) -> dict[str, str]:
    paths = (path for pattern in TEMPLATES[to] for path in sorted(bundled("hardware/firmware").glob(pattern)))
    return {path.name: path.read_text() for path in paths if path.is_file()}


def _require_crazyflie(metadata: Metadata) -> None:
    advice, (least, most) = "Train one with 'robo-rl train fly --robot crazyflie'", CRAZYFLIE_THRUST
    rotors = [metadata.rotors[index] for index in rotor_of_each_motor(metadata, [*CRAZYFLIE_MOTORS])]
    for rotor, (corner, spin) in zip(rotors, CRAZYFLIE_MOTORS.items(), strict=True):
        if rotor["spin"] != spin:
            raise InputError(f"the policy's {corner} rotor spins the other way than a Crazyflie's. {advice}")
        if not least <= rotor["max_thrust"] <= most:
            raise InputError(
                f"the policy is for rotors of {rotor['max_thrust']:.3g} N, and a Crazyflie's give {least} to {most} N. "
                + advice
            )
    steps = CRAZYFLIE_LOOP_HZ / metadata.control_hz
    if not math.isclose(steps, round(steps), rel_tol=1e-4):
        raise InputError(
            f"the policy runs at {metadata.control_hz:g} Hz, which does not divide the Crazyflie's "
            f"{CRAZYFLIE_LOOP_HZ} Hz. Train one with --control-hz 100"
        )

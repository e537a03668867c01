"""Measures each shipped policy's C on an emulated STM32F405, beside the C that emx-onnx-cgen makes of the same file.

    make bench-c

Both run the same steps in the same harness. The peer may fuse multiplies and adds, and gets the better of -O2 and -O3.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from compiled_c import realistic_steps
from robo_rl.embedded import footprint, qemu
from robo_rl.embedded.c_source import CSource
from robo_rl.embedded.chips import M4
from robo_rl.embedded.toolchain import COMPILER, CROSS, ToolError, run
from robo_rl.policy.runtime import load_policy, shipped_policies

# No heap, and no weights in a file of their own.
PEER_FLAGS = ["--input-dim", "batch=1", "--large-temp-threshold", "0", "--large-weight-threshold", "0"]


def adapter(source):
    """The peer's function behind our header."""
    arguments = [f"(void *){'state->' if name == 'state' else 'inputs->'}{name}" for name in source.policy.inputs]
    arguments += [
        "(void *)next" if name == "next_state" else f"(void *)outputs->{name}" for name in source.policy.outputs
    ]
    return f"""
        #include "robo_rl_policy.h"
        #include "model.c"
        int robo_rl_selftest(void) {{ return 0; }}
        int robo_rl_step(robo_rl_state *state, const robo_rl_inputs *inputs, robo_rl_outputs *outputs)
        {{
            float next[ROBO_RL_SIZE_STATE];
            model({", ".join(arguments)});
            memcpy(state->state, next, sizeof next);
            return 0;
        }}"""


def measured(source, folder, steps, flags=""):
    """The replay, and the flash that the step alone takes."""
    run(folder, "make", "--always-make", "replay.elf", f"EXTRA_CFLAGS={flags}")
    linking = "-nostartfiles", "--specs=nano.specs", "-Wl,--gc-sections,-e,robo_rl_step"
    run(folder, COMPILER, *M4, *footprint.OPTIONS, *linking, "robo_rl_policy.o", "-lm", "-o", "step.elf")
    flash = sum(map(int, run(folder, CROSS + "size", "step.elf").splitlines()[1].split()[:2]))
    return qemu.replay(source, folder, steps), flash


def of_peer(python, path, source, folder, steps):
    run(folder, python, "-m", "emx_onnx_cgen", "compile", str(path), "model.c", *PEER_FLAGS)
    (folder / "robo_rl_policy.c").write_text(adapter(source))
    script = folder / "stm32f405.ld"
    script.write_text(script.read_text().replace("+= 4K", "+= 64K"))  # it keeps every tensor on the stack
    tries = [measured(source, folder, steps, f"{level} -ffp-contract=fast") for level in ("-O2", "-O3")]
    return min(tries, key=lambda found: found[0].instructions)


def main(python):
    print("policy | weights | generator | instructions | per weight | over ours | flash | stack | error")
    for name, path in shipped_policies().items():
        if "image" in (policy := load_policy(path)).inputs:
            continue
        source, steps = CSource(policy), realistic_steps(policy)
        with TemporaryDirectory() as temporary:
            qemu.build(source, folder := Path(temporary), flies=False)
            rows = {"robo-rl": measured(source, folder, steps)}
            try:
                rows["emx-onnx-cgen"] = of_peer(python, path, source, folder, steps)
            except ToolError as error:
                print(f"{name}: the peer failed: {error}")
        for generator, (found, flash) in rows.items():
            weights, ratio = source.program.weights, found.instructions / rows["robo-rl"][0].instructions
            cells = name, weights, generator, found.instructions, f"{found.instructions / weights:.2f}", f"{ratio:.2f}"
            print(*cells, flash, found.stack, f"{found.error:.1e}", sep=" | ", flush=True)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()))

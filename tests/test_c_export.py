"""`export --to c`: the C against ONNX Runtime, on this computer and in QEMU, and what is refused."""

import json
import re
from itertools import pairwise

import numpy as np
import pytest
from onnx import helper, numpy_helper

import robo_rl
from compiled_c import (
    STRICT,
    TOLERANCE,
    UNTOUCHED,
    HostProgram,
    error,
    policy_content,
    realistic_steps,
    run,
    stacked,
    write,
)
from made_up import abc_policy, linear_policy
from robo_rl.embedded import footprint, qemu
from robo_rl.embedded.c_source import CSource
from robo_rl.embedded.chips import CHIPS, M4
from robo_rl.policy import verdicts
from robo_rl.policy.runtime import shipped_policies
from support import ROOT, rewritten

pytestmark = pytest.mark.slow

SHIPPED = [name for name in shipped_policies() if "camera" not in name and "dodge" not in name]
# Instructions beyond one use of each weight, where the network is too small to hide them.
OVERHEAD = {"reach-so101": 16_000, "swarm-crazyflie": 8000, "rise-go2": 16_000}
OVERHEAD |= {f"{task}-so101": 20_000 for task in ("lift", "push", "place", "stack")}
EVIL = '*/ #error "in" \\\n??/ /* "); system("x'


def mlp(path, sizes):
    rng, nodes, weights, value = np.random.default_rng(0), [], [], "command"
    for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
        for name, shape in (f"w{layer}", (outputs, inputs)), (f"b{layer}", (outputs,)):
            weights.append(numpy_helper.from_array(rng.normal(0, inputs**-0.5, shape).astype("f4"), name))
        nodes.append(helper.make_node("Gemm", [value, f"w{layer}", f"b{layer}"], [f"sum{layer}"], transB=1))
        value = "command_out" if layer == len(sizes) - 2 else f"h{layer}"
        nodes.append(helper.make_node("Tanh", [f"sum{layer}"], [value]))
    fields = {
        side: [{"name": f"f{i}", "min": -1, "max": 1} for i in range(size)]
        for side, size in (("command", sizes[0]), ("command_out", sizes[-1]))
    }
    path.write_bytes(policy_content(nodes, {"command": sizes[:1]}, {"command_out": sizes[-1:]}, weights, **fields))
    return path


@pytest.fixture(scope="module")
def cc(program):
    return program("cc")


@pytest.fixture(scope="module")
def cross(program):
    program("qemu-system-arm")
    return program("arm-none-eabi-gcc")


@pytest.fixture(scope="module")
def fly_files():
    return CSource(robo_rl.load_policy("fly-crazyflie")).files()


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_policy_matches_onnx_runtime_on_the_host_and_in_qemu(cc, cross, tmp_path, monkeypatch, name):
    source = CSource(policy := robo_rl.load_policy(name))
    steps = realistic_steps(policy)
    host, wanted = HostProgram(cc, write(tmp_path / "host", source.files()), policy), stacked(steps)
    found, codes = host.step(wanted)
    assert host.selftest() == 0 and len(codes) == 1000 and not codes.any()
    # An arm's network magnifies float32's rounding: ONNX Runtime's own state is up to 3e-5 from the exact one.
    # So does a tracker's odometry, which weighs its pads by millimetres of height.
    magnifies = "applied_target" in policy.inputs or bool(policy.metadata.motions)
    limits = dict.fromkeys(policy.outputs, TOLERANCE) | ({"next_state": 5e-5} if magnifies else {})
    assert all(error(found[output], wanted[output]) < limit for output, limit in limits.items())

    monkeypatch.setenv("EXTRA_CFLAGS", " ".join(STRICT[1:-1]))
    qemu.build(source, tmp_path, flies=False)
    chip = qemu.replay(source, tmp_path, steps)
    assert chip.selftest_passed and chip.error < limits["next_state"]
    assert 2 < (chip.instructions - OVERHEAD.get(name, 0)) / source.program.weights <= 3.5
    assert (
        0
        < chip.stack
        <= footprint.deepest_stack(
            run(tmp_path, "arm-none-eabi-objdump", "-d", "--no-show-raw-insn", "replay.elf").decode(), "robo_rl_step"
        )
    )
    if name == "fly-crazyflie":
        needs, guess = footprint.measured(source, CHIPS["stm32f405"]), footprint.estimated(source)
        assert chip.instructions < 40_000 and needs.flash < 64_000 and chip.stack <= needs.stack < 512
        assert needs.flash <= guess.flash < 1.3 * needs.flash and needs.ram <= guess.ram < 1.3 * needs.ram


def test_p25_a_policy_compiles_alone_matches_and_states_its_memory(cli, cc, tmp_path):
    path, out = mlp(tmp_path / "mlp.onnx", [18, 64, 64, 4]), tmp_path / "empty folder"
    code, output, _ = cli("export", path, "--to", "c", "--out", out)
    assert code == 0 and "22544 bytes" in output and re.search(r"flash \d+ bytes, RAM \d+ bytes, stack \d+", output)
    assert sorted(file.name for file in out.iterdir()) == ["robo_rl_policy.c", "robo_rl_policy.h"]
    assert "WEIGHT_BYTES 22544" in (out / "robo_rl_policy.h").read_text()
    policy, rows = robo_rl.load_policy(path), np.random.default_rng(1).normal(size=(100, 18)).astype("f4")
    wanted = np.vstack([policy.step({"command": row[None]})["command_out"] for row in rows])
    found, _ = HostProgram(cc, out, policy).step({"command": rows})
    assert np.abs(found["command_out"] - wanted).max() < 1e-5


def test_the_c_needs_no_heap_no_double_and_no_library_but_libm(cross, tmp_path, fly_files):
    run(write(tmp_path, fly_files), cross, *M4, *STRICT, "-O2", "-c", "robo_rl_policy.c")
    needed = run(tmp_path, "arm-none-eabi-nm", "-u", "-j", "robo_rl_policy.o").decode().split()
    # A compiler may turn any loop into these three, and so every C environment has them.
    assert all(re.fullmatch("[a-z0-9]+f|mem(cpy|set|move)", name) for name in needed), needed


def test_the_known_answer_test_notices_a_changed_weight(cc, tmp_path, fly_files):
    source = re.sub(r"(bias\d\[4\] = \{\s+)\S+", r"\g<1>0.4f,", fly_files["robo_rl_policy.c"])
    folder = write(tmp_path, fly_files | {"robo_rl_policy.c": source})
    assert HostProgram(cc, folder, robo_rl.load_policy("fly-crazyflie"), ()).selftest() == 1


def test_a_step_on_values_that_are_not_finite_changes_nothing(cc, tmp_path, fly_files):
    policy = robo_rl.load_policy("fly-crazyflie")
    given = stacked(realistic_steps(policy)[50:53])
    given["base_pos"][0, 1], given["command"][1, 9], given["base_quat"][2] = np.nan, np.inf, 1e30
    found, codes = HostProgram(cc, write(tmp_path, fly_files), policy, ["-O2", "-ffinite-math-only"]).step(given)
    assert codes.tolist() == [1, 1, 2]
    assert (found["rotor_thrust"] == UNTOUCHED).all() and np.array_equal(found["next_state"], given["state"])


def test_two_policies_link_into_one_cpp_program(program, cc, tmp_path):
    for prefix, target in ("left", 0.25), ("right", 0.5):
        robo_rl.export(abc_policy(tmp_path / "p.onnx", [target] * 3), out=tmp_path, prefix=prefix)
        run(tmp_path, cc, *STRICT, "-c", f"{prefix}_policy.c")
    (tmp_path / "main.cpp").write_text("""
        #include "left_policy.h"
        #include "right_policy.h"
        left_state a; left_inputs b; left_outputs c;
        const float kp[] = RIGHT_KP;
        int main() {
            return left_step(&a, &b, &c) || right_selftest() || c.joint_target[0] != 0.25f || kp[RIGHT_JOINT_B] != 20;
        }""")
    run(tmp_path, program("c++"), "-Wall", "-Werror", "main.cpp", "left_policy.o", "right_policy.o")
    run(tmp_path, "./a.out")


def test_names_in_a_policy_file_stay_text(cc, tmp_path):
    def rename(metadata):
        metadata |= {"task": EVIL, "robot": EVIL, "joints": [EVIL, "a b", "A-B"]}
        metadata["command"][0]["name"] = EVIL

    path = rewritten(abc_policy(tmp_path / "p.onnx"), tmp_path / "evil.onnx", rename)
    robo_rl.export(path, out=tmp_path / "c")
    text = "".join(file.read_text() for file in (tmp_path / "c").iterdir())
    assert not any(piece in text for piece in ("#error", "system(", "??"))
    assert len(set(re.findall(r"#define ROBO_RL_JOINT_(\w+) \d", text))) == 3
    assert HostProgram(cc, tmp_path / "c", robo_rl.load_policy(path)).selftest() == 0


def test_a_policy_too_big_for_the_chip_is_refused_with_the_figures(cli, tmp_path):
    path = mlp(tmp_path / "big.onnx", [18, 200, 200, 4])
    code, _, errors = cli("export", path, "--chip", "stm32g431", "--out", tmp_path / "c")
    assert code == 2 and not (tmp_path / "c").exists()
    needed = re.search(r"stm32g431: it needs ([\d,]+) bytes of flash, and it has room for 131,072", errors)[1]
    assert int(needed.replace(",", "")) > 4 * 44_804
    assert cli("export", path, "--chip", "stm32f405", "--out", tmp_path / "c")[0] == 0


def test_without_a_cross_compiler_sizes_are_called_estimates(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    found = json.loads(cli("export", "fly-crazyflie", "--out", tmp_path, "--json")[1])
    assert found["method"] == "estimated" and "apt install gcc-arm-none-eabi" in found["notes"][0]
    code, _, errors = cli("check", "fly-crazyflie", "--mcu")
    assert code == 2 and "qemu-system-arm" in errors


def test_an_edited_firmware_file_is_kept_unless_asked(cli, tmp_path):
    command = "export", "fly-crazyflie", "--to", "crazyflie", "--out", tmp_path, "--allow-unchecked", "fly-crazyflie"
    cli(*command)
    (tmp_path / "Kbuild").write_text("mine")
    assert "Kbuild differs" in cli(*command)[1] and (tmp_path / "Kbuild").read_text() == "mine"
    cli(*command, "--overwrite")
    assert "obj-y" in (tmp_path / "Kbuild").read_text()


@pytest.mark.parametrize("target", ["crazyflie", "stm32f405"])
def test_firmware_takes_only_a_policy_that_has_passed_or_is_named(cli, tmp_path, target):
    (path := tmp_path / "mine.onnx").write_bytes((ROOT / "tests/samples/format-1-fly/policy.onnx").read_bytes())
    command = "export", path, "--to", target, "--out", tmp_path / "fw"
    assert "no verdict" in cli(*command)[2] and "--allow-unchecked mine" in cli(*command, "--allow-unchecked", "x")[2]
    verdicts.record(robo_rl.load_policy(path), verdicts.Verdict(("recovered",)))
    assert "failed `check`" in cli(*command)[2] and not (tmp_path / "fw").exists()
    assert "keep this C off a real robot" in cli("export", path, "--out", tmp_path / "c")[1]
    assert "as you allowed" in cli(*command, "--allow-unchecked", "mine")[1]
    verdicts.record(robo_rl.load_policy(path), verdicts.Verdict())
    assert cli(*command)[0] == 0


def with_rotors(path, **changed):
    def change(metadata):
        metadata["rotors"][0] |= changed

    return rewritten(shipped_policies()["fly-crazyflie"], path, change)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("lift-so101-camera", "Conv.*camera"),
        ("summing.onnx", "does not support the operator CumSum"),
        ("keyword.onnx", "'float' cannot name a field"),
        ("fly-crazyflie --prefix a;b", "cannot start a name"),
        ("fly-crazyflie --to crazyfly", "Did you mean 'crazyflie'"),
        ("fly-crazyflie --chip stm32f450", "Did you mean 'stm32f405'"),
        ("fly-crazyflie --to crazyflie --motors front_left", "Leave --motors out"),
        ("fly-crazyflie --to stm32f405 --motors front_left,front_left,rear_left,rear_right", "each of these once"),
        ("fly-crazyflie --to stm32f405 --motors front_lft", "Did you mean 'front_left'"),
        ("walk-go2 --to crazyflie", "drives rotors"),
        ("reversed.onnx --to crazyflie", "spins the other way"),
        ("strong.onnx --to crazyflie", "rotors of 8 N"),
        ("odd.onnx --to crazyflie", "does not divide"),
    ],
)
def test_what_cannot_be_exported_gets_one_line_and_no_files(cli, tmp_path, monkeypatch, command, cause):
    monkeypatch.chdir(tmp_path)
    fly = shipped_policies()["fly-crazyflie"]
    with_rotors("reversed.onnx", spin=-robo_rl.load_policy(fly).metadata.rotors[0]["spin"])
    with_rotors("strong.onnx", max_thrust=8)
    rewritten(fly, "odd.onnx", lambda metadata: metadata.update(control_hz=300))
    linear_policy("keyword.onnx", {"float": 1}, {"base_twist": [0, 0]})
    node, axis = helper.make_node("CumSum", ["scan", "axis"], ["base_twist"]), np.array(1)
    content = policy_content([node], {"scan": [2]}, {"base_twist": [2]}, [numpy_helper.from_array(axis, "axis")])
    (tmp_path / "summing.onnx").write_bytes(content)
    code, output, errors = cli("export", *command.split(), "--out", "c")
    assert (code, output, errors.count("\n")) == (2, "", 1) and re.search(cause, errors), errors
    assert not (tmp_path / "c").exists()

"""No command writes outside its output and our cache, or opens a connection that was not asked for."""

import argparse
import shlex
import sys

import pytest

import foreign_runs
from made_up_logs import flight, sd_card
from processes import QUICK, safety_flags
from robo_rl.cli.main import build_parser
from support import ROOT, TINY, flags
from test_import import CORE
from traced import leaks

pytestmark = pytest.mark.slow

SAMPLES = shlex.quote(str(ROOT / "tests" / "samples"))
SMALL, SAFETY = shlex.join(flags(TINY)), shlex.join(safety_flags(QUICK))
IN_TURN = """
import shlex, sys
from robo_rl.cli.main import main
for command in sys.argv[1:]:
    assert main(shlex.split(command)) in (0, 1), command
"""
WARNING = """
import mujoco
from robo_rl.robots.load import load_robot
model = load_robot("crazyflie").spec.compile()
(data := mujoco.MjData(model)).qvel = 1e30
mujoco.mj_step(model, data)
"""
ON_A_ROBOT = ["list", "inspect walk-go2"]
USUAL = [
    "export fly-crazyflie --out ../out/c",
    f"train fly --out ../out/run {SMALL}",
    "check ../out/run --engine native --trials 1 --report ../out/report.html",
    "play fly-crazyflie --seconds 0.1 --video ../out/film.mp4",
    "inspect crazyflie --out ../out",
    "retarget warm-up --robot go2 --out ../out/routine.npz",
    f"deploy walk-go2 --driver sim --dry-run --seconds 0.2 --input none --record ../out/run.mcap {SAFETY}",
    f"dataset export {SAMPLES}/datasets/format-1 --to lerobot --out ../out/lerobot",
]
OTHERS = [
    "play fly-crazyflie --seconds 0.5",
    "check walk-go2 --mcu --engine native --trials 1",
    f"train fly --engine pybullet --out ../out/pybullet {SMALL}",
    f"train fly --engine warp --out ../out/warp {SMALL}",
    f"tune fly --out ../out/tuning --trials 1 --final-seeds 2 --check-trials 1 --check-engine native {SMALL}",
    "compare ../out/tuning/final/untuned --metric reward",
    f"inspect {SAMPLES}/format-1-arm.mcap --out ../out",
    "excite --robot so101 --seconds 10 --out ../out/sway.onnx",
    "identify ../log00 --robot crazyflie --out ../out/fit.yaml",
    "calibrate-camera lift-so101 --markers ../out/markers.pdf",
    f"dataset export {SAMPLES}/datasets/format-1 --to minari --out ../out/minari-v0",
    "dataset import ../out/minari-v0 --out ../out/imported",
    "import ../foreign --robot go2 --joint-order physx --out ../out/dog.onnx",
    "teach lift --out ../out/lesson --seconds 5",
    f"imitate {SAMPLES}/teaching-format-1 --out ../out/cloned --updates 2",
    "bench --seconds 0.1",
]


@pytest.fixture(autouse=True)
def tools(program):
    program("strace"), program("ip")


def test_the_usual_commands_keep_to_their_output(tmp_path):
    assert leaks(tmp_path, sys.executable, "-c", IN_TURN + WARNING, *USUAL) == []


def test_a_robots_computer_sends_no_telemetry(tmp_path):
    """ONNX Runtime would store a device id as it loads."""
    python = ROOT / ".venv-robot" / "bin" / "python"
    assert leaks(tmp_path, python if python.exists() else sys.executable, "-c", IN_TURN, *ON_A_ROBOT) == []


@pytest.mark.long
def test_the_other_commands_keep_to_their_output(tmp_path):
    (tmp_path / "log00").write_bytes(sd_card(flight()))
    terms = {name: foreign_runs.isaac_term(name) for name in CORE}
    foreign_runs.save_yaml(foreign_runs.env_config(terms), tmp_path / "foreign" / "params" / "env.yaml")
    foreign_runs.save_onnx(foreign_runs.mlp(45), 45, tmp_path / "foreign" / "exported" / "policy.onnx")
    assert leaks(tmp_path, sys.executable, "-c", IN_TURN, *OTHERS) == []


def test_no_command_is_left_out():
    parsers = next(action for action in build_parser([])._actions if isinstance(action, argparse._SubParsersAction))
    traced = {command.split()[0] for command in ON_A_ROBOT + USUAL + OTHERS}
    assert parsers.choices.keys() - traced == {"emulate", "calibrate"}  # see the next test


@pytest.mark.long
def test_an_emulated_arm_and_its_calibration_keep_to_their_output(tmp_path):
    script = """
from processes import emulated, started
port = "--port", "../out/arm"
with emulated("feetech", *port), started("calibrate", *port, "--out", "../out/arm.json") as run:
    assert "Nothing was saved" in run.communicate("\\n" * 3)[1]  # as nobody moved the arm
"""
    assert leaks(tmp_path, sys.executable, "-c", f"import sys; sys.path.append({str(ROOT / 'tests')!r})" + script) == []


def test_a_stray_file_and_a_call_are_found(tmp_path):
    script = """
import os, socket, tempfile
os.system("echo > ~/id; echo > ../out/fine")
os.mkdir("logs")
os.mkdir(os.path.join(tempfile.gettempdir(), "forgotten"))
server = socket.create_server(("127.0.0.1", 5000))
socket.create_connection(server.getsockname())
"""
    found = [line.replace(f"{tmp_path}/", "") for line in leaks(tmp_path, sys.executable, "-c", script)]
    assert found == ["connect 127.0.0.1 port 5000", "left tmp/forgotten", "wrote here/logs", "wrote home/id"]

import json
import subprocess
import sys

import pytest
import yaml

import robo_rl
from robo_rl.cli.flags import SETTING
from robo_rl.cli.main import build_parser
from robo_rl.robots.load import builtin_robots
from robo_rl.settings import settings
from robo_rl.tasks import TASKS, task_class
from support import TINY, flags

CRAZYFLIE = builtin_robots()["crazyflie"].read_text()
FILES = {
    "empty.xml": "",
    "empty.yaml": "\n",
    "empty.onnx": "",
    "junk.xml": "<mujoco><worldbody>",
    "junk.yaml": "seed: [1,",
    "junk.onnx": "not a model",
    "list.yaml": "- 1",
    "typo.yaml": "ppo:\n  iteration: 3",
    "code.yaml": "seed: !!python/object/apply:os.getpid []",
    "heavy.xml": CRAZYFLIE.replace("0.0306", "0.06"),
    "one_way.xml": CRAZYFLIE.replace("-0.004665", "0.004665"),
    "arm.xml": '<mujoco><worldbody><body><joint/><geom size="0.1"/></body></worldbody></mujoco>',
}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("dance", "invalid choice: 'dance'"),
        ("train", "required: TASK"),
        ("train wolk --robot go2", "Did you mean 'walk'"),
        ("train walk --robot go3", "Did you mean 'go2'"),
        ("train walk --engine havok", "unknown engine 'havok'"),
        ("train walk --device cuda", "--device cpu"),
        ("train walk --sed 3", "Did you mean --seed"),
        ("train walk --seed x", "'seed' is 'x'"),
        ("train walk --num-envs 0", "at least 1"),
        ("train walk --max-seconds -1", "above zero"),
        ("train walk --randomize.friction 1 0.5", "low then high"),
        ("train walk --randomize.com-links tail", "matches no link"),
        ("train walk --robot missing.xml", "does not exist"),
        ("train walk --robot empty.xml", "is empty"),
        ("train walk --robot junk.xml", "well-formed"),
        ("train walk --robot .", "not a file"),
        ("train walk --robot crazyflie", "Try the task 'fly'"),
        ("train walk --robot arm.xml", "base is fixed"),
        ("train fly --robot go2", "Try the task 'walk'"),
        ("train fly --robot heavy.xml", "cannot hover"),
        ("train fly --robot one_way.xml", "cannot steer"),
        ("train walk --config missing.yaml", "does not exist"),
        ("train walk --config empty.yaml", "is empty"),
        ("train walk --config junk.yaml", "not valid YAML"),
        ("train walk --config code.yaml", "not valid YAML"),
        ("train walk --config list.yaml", "holds no settings"),
        ("train walk --config typo.yaml", "Did you mean 'ppo.iterations'"),
        ("train walk --from nowhere", "holds no checkpoint"),
        ("train fly --out junk.xml", "cannot write"),
        ("check missing.onnx", "does not exist"),
        ("check empty.onnx", "is empty"),
        ("check junk.onnx", "not a whole ONNX model"),
        ("check walk-go3", "Did you mean 'walk-go2'"),
        ("check walk-go2 --robot crazyflie", "no driven joint 'FL_calf_joint'"),
        ("check fly-crazyflie --robot go2", "extra driven joint"),
        ("check walk-go2 --trials 0", "from 1"),
        ("check walk-go2 --report out.pdf", ".json or .html"),
        ("check walk-go2 --terrain stars", "unknown terrain 'stars'"),
        ("check walk-go2 --step-height 0.1", "--terrain"),
        ("check walk-go2 --terrain slopes --max-slope 80", "at most 60"),
        ("check walk-go2 --robot go2 --xacro-args legs", "NAME:=VALUE"),
        ("play fly-crazyflie --terrain stairs", "no use for --terrain"),
        ("play walk-go2 --robot go2 --xacro-args legs:=6", "not xacro"),
        ("inspect go2 --repair 2", "true or false"),
        ("inspect go2 --out junk.xml", "cannot create the folder"),
        ("inspect walk-go2 --out here", "is a policy"),
        ("play junk.onnx", "not a whole ONNX model"),
        ("play walk-go2 --video out.avi", ".mp4"),
        ("play walk-go2 --port 70000", "65535"),
        ("inspect junk.xml --json", "well-formed"),
        ("bench --seconds 0", "above 0"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(cli, tmp_path, monkeypatch, command, cause):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    code, output, errors = cli(*command.split())
    assert (code, output, errors.count("\n")) == (2, "", 1), errors
    assert cause in errors
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == FILES


def test_flags_override_the_config_file_which_overrides_the_defaults(cli, tmp_path):
    (tmp_path / "my config.yaml").write_text("seed: 4\nrandomize:\n  wind: [-2, 2]\n  mass: [1, 1.05]\n")
    given = ["--config", tmp_path / "my config.yaml", "--randomize.wind", "-5e-1", "0.5", "--out", tmp_path / "a run"]
    code, output, errors = cli("train", "fly", *given, *flags(TINY))
    assert (code, "s left" in errors, "policy.onnx" in output) == (0, True, True)
    config = yaml.safe_load((tmp_path / "a run" / "config.yaml").read_text())
    assert (config["seed"], config["control_hz"]) == (4, 100)
    assert (config["randomize"]["wind"], config["randomize"]["mass"]) == ([-0.5, 0.5], [1, 1.05])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("walk --repair --height-scan", {"repair": "true", "height_scan": "true"}),
        ("--repair walk --ppo.symmetry false", {"repair": "true", "ppo.symmetry": "false"}),
        ("walk --repair=no --height-scan True", {"repair": "no", "height_scan": "True"}),
    ],
)
def test_switches_work_bare_and_with_a_value(words, expected):
    arguments = ["train", *words.split()]
    options = vars(build_parser(arguments).parse_args(arguments))
    assert {name: options[SETTING + name] for name in expected} == expected


@pytest.mark.parametrize("task", TASKS)
def test_every_setting_is_a_documented_flag(task, cli, capfd):
    with pytest.raises(SystemExit, match="0"):
        cli("train", task, "--help")
    text = capfd.readouterr().out
    for setting in settings(task_class(task).defaults):
        assert f"--{setting.name.replace('_', '-')} " in text
        assert setting.doc.text, setting.name


def test_help_and_list_do_not_import_torch():
    code = "import sys; from robo_rl.cli.main import main; main(['list']); sys.exit('torch' in sys.modules)"
    assert "walk-go2" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_list(cli):
    found = json.loads(cli("list", "--json")[1])
    assert {*found["tasks"], *found["robots"], *found["engines"]} >= {"walk", "fly", "go2", "crazyflie", "mujoco"}


def test_inspect(cli):
    robot = json.loads(cli("inspect", "go2", "--json")[1])
    assert (len(robot["joints"]), len(robot["feet"]), robot["warnings"]) == (12, 4, [])
    assert robot["mass"] == pytest.approx(sum(link["mass"] for link in robot["links"].values()))
    assert robot["links"]["base"]["inertia"][0] == pytest.approx([0.0245, 0, 0.0015], abs=1e-6)
    assert json.loads(cli("inspect", "fly-crazyflie", "--json")[1])["outputs"]["rotor_thrust"] == [4]
    for name, word in (("go2", "RR_calf_joint"), ("crazyflie", "rear_left"), ("walk-go2", "read back")):
        assert word in cli("inspect", name)[1]


@pytest.mark.slow
def test_bench_reports_its_ratios(cli):
    found = json.loads(cli("bench", "--seconds", 0.01, "--json")[1])
    for figures in (found["one_core"]["feet_only"], found["one_core"]["all_shapes"]):
        assert figures["ratio"] == pytest.approx(figures["native"] / figures["mujoco"])
    assert list(found["nanoseconds_per_step"]) == ["1000", "10000", "100000"]
    assert "all_shapes" in cli("bench", "--robot", "crazyflie", "--seconds", 0.01)[1]


def test_public_names():
    verbs = ["bench", "calibrate", "calibrate_camera", "check", "compare", "deploy", "excite", "export"]
    verbs += ["export_dataset", "identify", "imitate", "import_dataset", "import_policy", "inspect", "list"]
    verbs += ["load_policy", "play", "print_markers", "retarget", "teach", "train", "tune"]
    assert robo_rl.__all__ == ["Dataset", "Deployment", "InputError", "Reward", "TrainingError", "__version__", *verbs]
    assert all(callable(getattr(robo_rl, name)) for name in verbs)

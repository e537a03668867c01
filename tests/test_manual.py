"""The manual's commands run, on small budgets, and its links lead somewhere."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
import trimesh
from PIL import Image

import manual
import robo_rl
from processes import QUICK, safety_flags
from robo_rl.cli.main import build_parser
from robo_rl.policy.runtime import shipped_policies
from robo_rl.robots.load import builtin_robots
from support import OFFICE, ROOT, TINY, flags

SAMPLES = ROOT / "tests" / "samples"
WRITTEN_FOR_USERS = [page for page in manual.PAGES if page not in ("docs/own-task.md", "docs/benchmarks.md")]
# These need a robot, an operator, a GPU, someone else's files, or a minute. Other tests run them on stand-ins.
ONLY_PARSED = re.compile(
    r"^(emulate|calibrate|teach|import|identify log|dataset import)|--driver (unitree|feetech|lerobot|pair|ros)"
    r"|cuda|gazebo|--dry-run|--bring-up|--mcu|g1.onnx|craft.yaml|sway.mcap|runs/dog-\*"
)
BUDGETS = {
    "train": flags(TINY),
    "check": ["--trials", 2],
    "play": ["--seconds", 0.1, "--port", 0],
    "deploy": ["--seconds", 0.2, "--input", "none", *safety_flags(QUICK)],
    "tune": ["--trials", 1, "--workers", 1, "--final-seeds", 1, "--metric", "reward", *flags(TINY)],
    "compare": ["--metric", "reward"],
    "imitate": ["--updates", 5],
}
EXITS = {"check": (0, 1), "deploy": (0, 3)}  # so short a training may fail its check, or trip the supervisor


@pytest.mark.parametrize("page", WRITTEN_FOR_USERS)
def test_every_flag_exists(page, monkeypatch):
    monkeypatch.chdir(ROOT)  # where the examples are
    for words in manual.commands(page):
        if "--driver ros" not in " ".join(words):  # its flags need ROS, which the tests in dds/ have
            assert build_parser(words).parse_known_args(words)[1] == [], words


@pytest.mark.parametrize("page", manual.PAGES)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / (target or Path(page).name)
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target


def test_the_readme_leads_to_every_page():
    assert [page for page in manual.PAGES[1:] if f"]({page})" not in (ROOT / "README.md").read_text()] == []


def test_the_api_reference_has_every_public_module():
    pinned = json.loads((SAMPLES / "public-api.json").read_text())
    modules = {name.rpartition(".")[0] for name in pinned if name.startswith("robo_rl.")} - pinned.keys()
    assert set(re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)) == modules


def budget(words):
    is_walk_or_fly = re.search(r"runs/(dog|my_dog|drone|blind)", " ".join(words))
    return [*BUDGETS.get(words[0], []), *["--engine", "native"] * (words[0] == "check" and bool(is_walk_or_fly))]


def runnable(page):
    return [words for words in manual.commands(page) if not ONLY_PARSED.search(" ".join(words))]


def lay_out(page, tiny_run):
    """What the page takes its reader to have."""
    said = " ".join(" ".join(words) for words in runnable(page))

    def policy(name):
        return lambda path: (path.mkdir(parents=True), shutil.copy(shipped_policies()[name], path / "policy.onnx"))

    def seeds(path):
        for seed in range(3):
            robo_rl.train("fly", out=path / str(seed), seed=seed, **TINY)

    walker = shipped_policies()["walk-go2"]
    taught = partial(shutil.copytree, SAMPLES / "teaching-format-1")
    makers = {
        "my_dog.urdf": partial(shutil.copy, ROOT / "docs" / "my_dog.urdf"),
        "dog.urdf": partial(shutil.copy, SAMPLES / "format-1-urdf" / "dog.urdf"),
        "go2.xml": partial(shutil.copy, builtin_robots()["go2"]),
        "office.yaml": lambda path: shutil.copytree(OFFICE.parent, ".", dirs_exist_ok=True),
        "cup.stl": lambda path: trimesh.creation.cylinder(20, 50).export(path),
        "yard.png": lambda path: Image.linear_gradient("L").save(path),
        "ours.yaml": lambda path: path.write_text(manual.blocks(page, "yaml")[0]),
        "runs/dog": lambda path: (shutil.copytree(tiny_run, path), shutil.copy(walker, path / "policy.onnx")),
        "runs/drone": policy("fly-crazyflie"),
        "runs/lift": taught,
        "runs/teach-lift": taught,
        "runs/plain": seeds,
        "runs/wider": seeds,
    }
    for name, make in makers.items():
        if re.search(rf" {name}\b", said) and not re.search(rf"--out {name}( |$)", said):
            make(Path(name))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in WRITTEN_FOR_USERS if runnable(page)])
def test_the_commands_run(page, tiny_run, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lay_out(page, tiny_run)
    for words in runnable(page):
        # A run this short can't pass `check`.
        is_firmware = words[0] == "export" and words[1].startswith("runs/") and "crazyflie" in words
        unchecked = ["--allow-unchecked", words[1].removeprefix("runs/")] if is_firmware else []
        code, _, errors = cli(*(word.replace("~", str(tmp_path)) for word in words), *budget(words), *unchecked)
        assert code in EXITS.get(words[0], (0,)), (words, errors)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["docs/api.md", "docs/training.md", "docs/deploying.md", "docs/policy-file.md"])
def test_the_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "policies", "policies")
    train = robo_rl.train
    monkeypatch.setattr(robo_rl, "train", lambda *given, ppo, **named: train(*given, **named, **TINY))
    monkeypatch.setattr(robo_rl, "check", partial(robo_rl.check, trials=2, engine="native"))
    deployment = robo_rl.Deployment
    monkeypatch.setattr(robo_rl, "Deployment", lambda *given, safety: deployment(*given, safety=safety | QUICK))
    exec(manual.blocks(page, "python")[0], {})

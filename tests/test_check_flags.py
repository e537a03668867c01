"""Each pair of `check`'s flags, on every task: it gives a verdict, or is refused by name."""

import json
import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from PIL import Image

import robo_rl
from robo_rl.cli.main import build_parser
from robo_rl.evaluation import margins
from robo_rl.robots.load import builtin_robots
from robo_rl.tasks import DEFINED, TASKS, task_class
from robo_rl.tasks.flight import trials as fly
from robo_rl.tasks.locomotion import courses
from robo_rl.tasks.locomotion import trials as walk
from robo_rl.tasks.navigation import trials as navigation
from robo_rl.trials.trials import Trials
from support import ARM_TASKS, TINY
from test_own_task import defined

pytestmark = pytest.mark.slow

# A choice is a flag with one value, or the lack of one that leads elsewhere. Those of one name exclude each other.
CHOICES = {
    "output:json": "--json",
    "output:text": "",
    "report:html": "--report report.html",
    "report:json": "--report report.json",
    "engine:mujoco": "",
    "engine:native": "--engine native",
    "robot": "--robot {robot}",
    "repair": "--repair",
    "package-path": "--package-path .",
    "xacro-args": "--xacro-args a:=1",
    "task": "--task {task}",
    "seed": "--seed 7",
    "threshold": "--threshold 0",
    "requirements": "--requirements own.yaml",
    "waive": "--waive {metric}",
    "terrain:kind": "--terrain stairs",
    "terrain:file": "--terrain ground.npy",
    "step-height": "--step-height 0.03",
    "max-slope": "--max-slope 5",
    "map-cell": "--map-cell 0.1",
    "map-height": "--map-height 0.05",
    "randomize": "--randomize motor_strength=0.8",
    "inner": "--inner {inner}",
    "map": "--map map.yaml",
    "moving": "--moving 2",
    "crowd": "--crowd 3",
    "full": "--full",
    "harden": "--harden harder.yaml",
    "mcu": "--mcu",
}
REFUSED_TOGETHER = [{"map", "moving"}, {"robot", "xacro-args"}]  # the robots here are not xacro
SLOW = {"full", "harden", "mcu"}
GROUND = {"terrain:kind", "terrain:file", "step-height", "max-slope", "map-cell", "map-height"}
NOT_FOR_ALL = GROUND | {"randomize", "inner", "map", "moving", "crowd", "engine:native"}
POLICIES = {  # what each takes of those, and a metric of its
    "walk-go2": (GROUND | {"engine:native"}, "foot_slip"),
    "track-g1": ({"engine:native"}, "drift"),
    "rise-go2": ({"engine:native"}, "base_spin"),
    "fly-crazyflie": ({"engine:native"}, "hover_error"),
    "reach-so101": ({"randomize"}, "tool_speed"),
    "lift-so101": ({"randomize"}, "dropped"),
    "push-so101": ({"randomize"}, "tool_speed"),
    "place-so101": ({"randomize"}, "tool_speed"),
    "stack-so101": ({"randomize"}, "tool_speed"),
    "insert-so101": ({"randomize"}, "tool_speed"),
    "reorient-leap": ({"randomize"}, "goals_in_a_row"),
    "navigate-turtlebot3": ({"map", "moving", "engine:native"}, "pace"),
    "navigate-go2": ({"map", "moving", "inner", "engine:native"}, "pace"),
    "swarm-crazyflie": ({"crowd", "engine:native"}, "pace"),
    "dodge-crazyflie": ({"inner", "engine:native"}, "pace"),
    "lean-go2": ({"randomize", "engine:native"}, "failures"),
}
NO_C = {"dodge-crazyflie": {"mcu"}}  # a camera's network has no C export


def clash(first, second):
    return first.partition(":")[0] == second.partition(":")[0] or {first, second} in REFUSED_TOGETHER


def taken_by(name):
    return [choice for choice in CHOICES if choice not in NOT_FOR_ALL - POLICIES[name][0] | NO_C.get(name, set())]


def covering(choices):
    """A few sets of choices, in which every two that can go together do so."""
    left = [pair for pair in combinations(choices, 2) if not clash(*pair)]
    left.sort(key=SLOW.isdisjoint)  # so that few sets are slow
    while left:
        row = set()
        for wanted in [*left, *zip(sorted({*choices} - SLOW))]:
            if not any(clash(new, old) for new in {*wanted} - row for old in row):
                row |= {*wanted}
        left = [pair for pair in left if not {*pair} <= row]
        yield sorted(row)


@pytest.fixture(scope="module")
def insert_policy(tmp_path_factory):
    """None is shipped."""
    return robo_rl.train("insert", out=tmp_path_factory.mktemp("insert"), engine="mujoco", **TINY).policy


@pytest.fixture(scope="module")
def own_policy(tmp_path_factory):
    defined()
    yield robo_rl.train("lean", out=tmp_path_factory.mktemp("lean"), episode_seconds=0.2, **TINY).policy
    del DEFINED["lean"]


@pytest.fixture
def brief_trials(monkeypatch):
    """Their length is no matter of flags. They then fail, so the search for margins is told to go on all the same."""
    begin = margins.MarginSearch.__init__

    def with_one_level(search, *arguments):
        begin(search, *arguments)
        search.factors = [replace(factor, levels=factor.levels[:1]) for factor in search.factors]

    for module, values in [
        (walk, {"COMMAND_SECONDS": 2, "STAND_SECONDS": 2}),
        (courses, {"PATIENCE": 0.05}),
        (fly, {"THROW_SECONDS": 0.5, "LAP_SECONDS": 0.25, "TRIM_SECONDS": 0.5}),
        *[(task_class(name).trials, {"seconds": 2}) for name in ARM_TASKS],
        *[(task_class(name).trials, {"seconds": 2}) for name in ("track", "rise")],
        (navigation, {"PATIENCE": 0, "SPARE_SECONDS": 0.6, "SWARM_SECONDS": 0.6}),
        (margins, {"BROKEN": 0, "SEARCH_ROUNDS": 1}),
        (margins.MarginSearch, {"__init__": with_one_level}),
    ]:
        for constant, value in values.items():
            monkeypatch.setattr(module, constant, value)


@pytest.fixture
def check(cli, brief_trials, name, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("ground.npy", np.random.default_rng(0).uniform(0, 0.02, (30, 30)))
    Image.fromarray(np.pad(np.full((60, 120), 254, np.uint8), 2)).save("map.pgm")
    limits = "negate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.2"
    (tmp_path / "map.yaml").write_text(f"image: map.pgm\nresolution: 0.05\norigin: [0, 0, 0]\n{limits}")
    task, robot = name.split("-")
    signal = {"so101": "tool_speed", "leap": "joint_vel"}.get(robot, "speed")
    (tmp_path / "own.yaml").write_text(f"still: always {signal} > 99")
    fixture = {"lean": "own_policy", "insert": "insert_policy"}.get(task)
    policy = request.getfixturevalue(fixture) if fixture else name
    inner = "walk-go2-crouch" if robot == "go2" else "fly-crazyflie"
    values = {"robot": builtin_robots()[robot], "metric": POLICIES[name][1], "inner": inner, "task": task}

    def run(choices):
        for written in ("report.html", "report.json", "harder.yaml"):
            (tmp_path / written).unlink(missing_ok=True)
        words = [word.format(**values) for choice in choices for word in CHOICES[choice].split()]
        return cli("check", policy, "--trials", 1, *words)

    return run


def assert_verdict(check, choices, folder):
    code, output, errors = check(choices)
    assert code == 1, (choices, errors)  # by the requirement
    assert "nothing was waived" not in output
    if "output:json" in choices:
        assert json.loads(output)["metrics"]["requirement:still"]["passed"] is False
    else:
        assert re.search(r"^FAIL: .*requirement:still", output, re.MULTILINE)
    assert (folder / "harder.yaml").exists() == ("harden" in choices)
    if "report:json" in choices:
        assert json.loads((folder / "report.json").read_text())["seed"] == 7
    else:
        assert "const replay" in (folder / "report.html").read_text()


def test_a_whole_trial_among_moving_obstacles(cli):
    code, output, _ = cli("check", "navigate-turtlebot3", "--moving", 2, "--json", "--trials", 1)
    assert (code, json.loads(output)["rates"]["goals"]["trials"]) == (1, 1)


def test_no_flag_and_no_task_is_left_out():
    usage = build_parser(["check"]).parse_args(["check", "x"]).parser.format_usage()
    assert {*re.findall(r"--[\w-]+", usage)} == {"--trials", *re.findall(r"--[\w-]+", " ".join(CHOICES.values()))}
    assert {name.split("-")[0] for name in POLICIES} == {*TASKS, "lean"}


@pytest.mark.parametrize("name", POLICIES)
def test_the_quick_flags_go_together(check, name, tmp_path):
    """With one choice of each name, as the long test has the rest."""
    left_out = {"xacro-args", "report:json", "output:text", "engine:native", *SLOW}
    for choices in covering([choice for choice in taken_by(name) if choice not in left_out]):
        assert_verdict(check, choices, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("name", POLICIES)
def test_all_flags_go_together(check, name, tmp_path, program):
    program("qemu-system-arm")
    for choices in covering(taken_by(name)):
        assert_verdict(check, choices, tmp_path)


class TrialsBegin(Exception):
    pass


@pytest.mark.parametrize("size", [1, pytest.param(2, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", POLICIES)
def test_a_flag_that_does_not_fit_is_refused_by_name_before_any_trial(check, name, size, monkeypatch):
    def begin(*arguments, **options):
        raise TrialsBegin

    monkeypatch.setattr(Trials, "simulation", begin)
    unfit = NOT_FOR_ALL - POLICIES[name][0] - {"engine:native"}
    for choices in combinations(CHOICES, size):
        if unfit & {*choices} or {*choices} in REFUSED_TOGETHER:
            code, output, errors = check(choices)
            flags = [CHOICES[choice].split()[0] for choice in choices if CHOICES[choice]]
            assert (code, output) == (2, ""), choices
            assert any(flag in errors for flag in flags), (choices, errors)

"""What a config file leaves out gets the preset's value, unless it did not exist when a run stored the file."""

import re
from dataclasses import replace
from functools import cache

import pytest

from robo_rl.cli.main import main
from robo_rl.learn.config_file import config_as_dict, read_config
from robo_rl.learn.resolving import resolve
from robo_rl.migrations import ADDED_SETTINGS
from robo_rl.settings import flattened, updated, values_of
from robo_rl.tasks import TASKS, task_class
from robo_rl.yaml_files import dumped, parsed
from robot_files import write
from support import ROOT

COUNT = "stored_settings"  # in the last files of format 1


@cache
def today(task):
    return resolve(task_class(task), None, {}, False)[0]


def stored(task):
    return flattened(config_as_dict(task, today(task)))


def in_format_1(task):
    return stored(task) | {"format": 1, COUNT: len(values_of(today(task)))}


def resolved(folder, task, content):
    kind = task_class(task)
    return resolve(kind, None, read_config(write(folder / "c.yaml", dumped(content)), kind), False)[0]


def without(content, *starts):
    return {key: value for key, value in content.items() if not key.startswith(starts)}


@pytest.mark.parametrize("task", TASKS)
def test_a_stored_config_states_every_setting(task):
    defaults = task_class(task).defaults
    assert flattened(config_as_dict(task, defaults)).keys() == {"format", "task", *values_of(defaults)}


@pytest.mark.parametrize("task", ["walk", "fly"])
@pytest.mark.parametrize("header", [(), (COUNT,), (COUNT, "format", "task")], ids=len)
@pytest.mark.parametrize("left_out", ["ppo.", "rewards.", "ppo.optimizer ppo.epochs"])
def test_what_is_taken_out_of_a_runs_config_gets_the_presets_value(tmp_path, task, header, left_out):
    assert today(task).ppo.optimizer == "soap"
    for content in (stored(task), in_format_1(task)):
        assert resolved(tmp_path, task, without(content, *header, *left_out.split())) == today(task)


@pytest.mark.parametrize("task", ADDED_SETTINGS)
def test_no_one_line_taken_out_makes_a_config_an_old_runs(tmp_path, task):
    for whole in (stored(task), in_format_1(task)):
        for name in ADDED_SETTINGS[task]:
            assert name not in read_config(write(tmp_path / "c.yaml", dumped(without(whole, name))), task_class(task))


def test_a_config_of_only_randomization_and_rewards_trains_as_none_does(tmp_path):
    content = {key: value for key, value in stored("walk").items() if key.startswith(("randomize.", "rewards."))}
    assert resolved(tmp_path, "walk", content | {"format": 1, "task": "walk"}) == today("walk")


def test_a_run_keeps_settings_off_that_came_after_it(tmp_path):
    before = without(in_format_1("swarm"), "scan_smoothing")
    assert today("swarm").scan_smoothing > 0
    for content in (before | {COUNT: before[COUNT] - 1}, without(before, COUNT)):
        assert resolved(tmp_path, "swarm", content) == replace(today("swarm"), scan_smoothing=0)


def test_an_earlier_run_in_format_2_keeps_them_off_too(tmp_path):
    before = without(stored("lift"), "ppo.most_iterations", "ppo.warm_start")
    assert today("lift").ppo.warm_start > 0 == resolved(tmp_path, "lift", before).ppo.warm_start
    assert resolved(tmp_path, "fly", without(stored("fly"), "ppo.most_iterations", "ppo.optimizer")) == today("fly")


def test_a_run_from_before_the_even_stride_keeps_its_own(tmp_path):
    later = "target_speed", "guided_rise", "even_stance", "steps_out", "stillness_up_to"
    later += "soft_landing", "longest_stride", "acceleration", "run_from"
    then = resolved(tmp_path, "walk", without(stored("walk"), *later) | {"robot": "g1"})
    assert (then.even_stance, then.steps_out) == (0, False)
    assert resolved(tmp_path, "walk", {"robot": "g1"}).steps_out


def test_a_run_from_before_soap_keeps_adam(tmp_path):
    then = resolved(tmp_path, "fly", without(in_format_1("fly"), COUNT, "ppo.optimizer"))
    assert then == updated(today("fly"), {"ppo.optimizer": "adam"})


def test_the_last_config_without_a_count_has_all_later_terms_off():
    kind, path = task_class("walk"), ROOT / "tests" / "samples" / "walk-config-without-count.yaml"
    config = config_as_dict("walk", resolve(kind, None, read_config(path, kind), False)[0])
    later = {"guided_load": 0, "guide_lead": 0, "level_lift": 1}
    later |= {f"rewards.{name}": None for name in ("landing", "overspeed", "high_steps", "stuck")}
    then = flattened(parsed(path.read_text(), "test")) | later | {"format": 2}
    assert {name: value for name, value in flattened(config).items() if name in then} == then


def default_in(text, flag):
    return re.search(rf" {flag} .*?\(default: (.*?)\)", " ".join(text.partition("settings:")[2].split()))[1]


@pytest.mark.parametrize(
    ("flags", "iterations", "optimizer", "epochs"),
    [
        ("", "280", "soap", "1"),
        ("--ppo.optimizer adam", "280", "adam", "2"),
        ("--terrain rough --height-scan", "1200", "soap", "1"),
        ("--robot g1 --terrain rough", "1800", "soap", "1"),
        ("--robot nobody", "180", "soap", "2"),
    ],
)
def test_the_help_shows_the_values_in_force(flags, iterations, optimizer, epochs, capsys):
    with pytest.raises(SystemExit):
        main(["train", "walk", *flags.split(), "--help"])
    text = capsys.readouterr().out
    shown = [default_in(text, f"--ppo.{name}") for name in ("iterations", "optimizer", "epochs")]
    assert shown == [iterations, optimizer, epochs]
    assert ("not suited to a robot" in " ".join(text.split())) == ("nobody" in flags)

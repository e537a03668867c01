import random

import pytest

from robo_rl.config import Config
from robo_rl.errors import InputError
from robo_rl.learn.config_file import config_as_dict, read_config, settings_in
from robo_rl.settings import settings, updated
from robo_rl.tasks import TASKS, task_class


@pytest.mark.parametrize("task", TASKS)
def test_config_survives_being_stored(task):
    defaults = task_class(task).defaults
    assert updated(type(defaults)(), settings_in(config_as_dict(task, defaults), task, "test")) == defaults


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_yaml_as_people_save_it(tmp_path, encoding):
    text = "# café\r\nnum-envs: 1e3\r\nppo:\r\n\tlearning_rate: 1e-3\r\n\tsymmetry: No\r\n"
    text += "randomize.mass: 1.1\r\nrandomize:\r\n"
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    config = updated(Config(), read_config(tmp_path / "c.yaml", task_class("walk")))
    assert (config.num_envs, config.ppo.learning_rate, config.ppo.symmetry) == (1000, 1e-3, False)
    assert config.randomize.mass == (1.1, 1.1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed: 1\nseed: 2", "given twice"),
        ("ppo.epochs: 1\nppo: {epochs: 2}", "given twice"),
        ("a: &a [1]\nb: *a", "aliases"),
        ("a: " + "[" * 5000 + "]" * 5000, "nests deeper"),
        ("#" * 2_000_000, "limit of 1 MB"),
        ("format: 3", "Upgrade"),
        ("task: fly", "for the task 'fly'"),
        ("ppo: 3", "is a section"),
        ("seed: 1.5", "whole number"),
        ("seed: true", "whole number"),
        ("control_hz: .nan", "a number"),
        ("control_hz: 12,5", "a number"),
        ("{control_hz: 12,5}", "Write 12.5"),
        ("control_hz: 1:30", "a number"),
        ("ppo: {precision: fp8}", "one of auto"),
        ("randomize: {mass: [1, 2, 3]}", "two numbers"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_config_names_its_cause(tmp_path, text, cause):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        updated(Config(), read_config(tmp_path / "c.yaml", task_class("walk")))


def test_any_value_is_refused_or_stored_stably():
    rng, accepted = random.Random(0), 0
    names = [setting.name for setting in settings(Config())]
    atoms = [None, True, -1, 0, 0.5, 3, 10**400, float("inf"), "", "auto", "2", "x", {}, {"a": 1}]
    for _ in range(1000):
        value = rng.choice(atoms) if rng.random() < 0.5 else rng.choices(atoms, k=rng.randrange(4))
        try:
            config = updated(Config(), {rng.choice(names): value})
        except InputError:
            continue
        accepted += 1
        assert updated(Config(), settings_in(config_as_dict("walk", config), "walk", "test")) == config
    assert 50 < accepted < 950


def test_a_flag_means_what_the_same_words_do_in_a_file(tmp_path):
    words = {"seed": "010", "num_envs": "0100", "threads": "0x10", "randomize.mass": "[0.9, 1.10]", "robot": "1.10"}
    (tmp_path / "c.yaml").write_text("".join(f"{key}: {word}\n" for key, word in words.items()))
    for changes in (words, read_config(tmp_path / "c.yaml", task_class("walk"))):
        config = updated(Config(), changes)
        assert (config.seed, config.num_envs, config.threads) == (10, 100, 16)
        assert (config.randomize.mass, config.robot) == ((0.9, 1.1), "1.10")
    with pytest.raises(InputError, match="two numbers"):
        updated(Config(), {"randomize.mass": ["1,9"]})

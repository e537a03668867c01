"""Files that earlier releases wrote must keep opening. Add a sample for each new format; never rewrite one."""

import shutil

import pytest

import robo_rl
from support import ROOT


@pytest.fixture(params=sorted((ROOT / "tests" / "samples").glob("format-*")), ids=lambda path: path.name)
def sample(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "sample")


def task_of(sample):
    return robo_rl.load_policy(sample).metadata.task


def test_policy_is_judged(sample):
    assert robo_rl.check(sample, trials=2).metrics


def test_checkpoint_resumes_and_fine_tunes(sample, tmp_path):
    assert len(robo_rl.train(task_of(sample), out=tmp_path / "tuned", from_run=sample).history) == 3
    assert [row["iteration"] for row in robo_rl.train(task_of(sample), out=sample, resume=True).history] == [1, 2, 3]


def test_config_trains(sample, tmp_path):
    assert robo_rl.train(task_of(sample), out=tmp_path / "again", config=sample / "config.yaml").ending == "finished"

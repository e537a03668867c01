"""Files that earlier releases wrote must keep opening. Add a sample for each new format; never rewrite one.

A sample is the checkpoint, config and policy of a run with `support.TINY` and `stop_after=2`, and its robot's URDF if
it has one.
"""

import shutil

import pytest

import robo_rl
from robo_rl.learn.run_folder import STANCE
from support import ROOT

RUNS = sorted(path.parent for path in (ROOT / "tests" / "samples").glob("*/config.yaml"))


@pytest.fixture(params=RUNS, ids=lambda path: path.name)
def sample(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "sample")


def train_again(sample, **arguments):
    return robo_rl.train(robo_rl.load_policy(sample).metadata.task, next(sample.glob("*.urdf"), None), **arguments)


def stance_of(run):
    metadata = robo_rl.load_policy(run).metadata
    return [getattr(metadata, name) for name in STANCE]


def test_policy_is_judged(sample):
    assert robo_rl.check(sample, trials=2, engine="native").metrics


def test_checkpoint_resumes_and_fine_tunes(sample, tmp_path):
    stance = stance_of(sample)
    assert len(train_again(sample, out=tmp_path / "tuned", from_run=sample).history) == 3
    assert [row["iteration"] for row in train_again(sample, out=sample, resume=True).history] == [1, 2, 3]
    assert stance_of(sample) == stance


def test_config_trains(sample, tmp_path):
    assert train_again(sample, out=tmp_path / "again", config=sample / "config.yaml").ending == "finished"

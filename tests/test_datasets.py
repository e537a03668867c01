"""Our own format of episodes: crashes, bad input, and the sample that an earlier release wrote."""

import json
import os
import pickle
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import made_up_episodes
from made_up_episodes import FILMED, LAYOUT, append_rows, assert_same, dataset_of, episode
from processes import read_until, started
from robo_rl.datasets.dataset import Dataset, Notes
from robo_rl.datasets.episode import Episode
from robo_rl.datasets.episode_files import read_episode
from robo_rl.errors import InputError
from robo_rl.vision.images import prepared
from support import ROOT

OUTSIDE = b'[{"name": "../x", "height": 1, "width": 1, "on_wrist": false}]'


@pytest.fixture
def dataset(tmp_path):
    return dataset_of(tmp_path / "dataset", [episode(0), episode(1, outcome="failure")])


def test_a_recorder_killed_in_its_third_episode_loses_nothing_and_the_next_goes_on(tmp_path):
    with started(tmp_path / "d", program=[sys.executable, made_up_episodes.__file__]) as recorder:
        read_until(recorder.stdout, "in the third")
        with pytest.raises(InputError, match="another program is recording"), Dataset(tmp_path / "d").recording():
            pass
        recorder.kill()
    dataset = Dataset(tmp_path / "d")
    first, second, third, fourth = (episode(n, rows, layout=FILMED) for n, rows in enumerate([6, 6, 4, 6]))
    assert_same(dataset, [first, second])
    with dataset.recording() as journal:
        assert_same([read_episode(journal.set_aside, FILMED)], [replace(third, outcome="cut")])
        append_rows(journal, fourth)
        assert journal.finish("success") == 2
    assert_same(dataset, [first, second, fourth])
    with dataset.recording() as journal:
        assert journal.set_aside is None


def journal_of(dataset, source):
    """What a kill would leave after these rows."""
    with dataset.recording() as journal:
        append_rows(journal, source)
        content = (dataset.path / "under_way.journal").read_bytes()
        journal.drop()
    return content


def test_a_torn_row_and_a_half_written_episode_are_cleared(dataset):
    (dataset.path / "under_way.journal").write_bytes(journal_of(dataset, episode(2))[:-10])
    (half := dataset.path / "episodes" / ".000002.77.partial.safetensors").write_bytes(b"half")
    assert dataset.numbers() == [0, 1]
    with dataset.recording() as journal:
        assert len(Episode.from_bytes(journal.set_aside.read_bytes())) == 5
    assert not half.exists()


def test_a_kill_just_after_an_episode_does_not_set_it_aside_as_well(dataset):
    (dataset.path / "under_way.journal").write_bytes(journal_of(dataset, episode(1)))
    with dataset.recording() as journal:
        assert journal.set_aside is None


def test_an_interrupt_keeps_the_episode_as_cut(dataset):
    with pytest.raises(KeyboardInterrupt), dataset.recording() as journal:
        append_rows(journal, episode(2))
        raise KeyboardInterrupt
    assert [one.outcome for one in dataset] == ["success", "failure", "cut"]


def test_columns_that_are_views_are_stored_by_value(dataset):
    backwards = Episode({name: values[::-1] for name, values in episode(2).columns.items()}, "cut")
    assert_same([dataset.episode(dataset.add(backwards))], [backwards])


def test_a_new_episode_does_not_take_the_number_of_one_discarded_and_deleted(dataset):
    dataset.save_notes(Notes({1}))
    (dataset.path / "episodes" / "000001.safetensors").unlink()
    dataset.add(episode(2))
    assert_same(dataset, [episode(0), episode(2)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.pop("executed_action"), "no column 'executed_action'"),
        (lambda c: c.update(joint_pos=c["joint_pos"][:, :2]), "'joint_pos' has shape"),
        (lambda c: c.update(image=c["image"][1:]), "'image' has shape"),
        (lambda c: c.update(reward=c["reward"].astype(float)), "type float64"),
        (lambda c: c["executed_action"].put(0, np.nan), "'executed_action' is not finite"),
        (lambda c: c["policy_action"].put(0, np.inf), "'policy_action' is not finite"),
        (lambda c: c.update({name: values[:0] for name, values in c.items()}), "from 1 to 100,000 rows"),
    ],
)
def test_an_episode_that_does_not_fit_is_not_added(dataset, change, message):
    change((bad := episode(2)).columns)
    with pytest.raises(InputError, match=message):
        dataset.add(bad)
    assert dataset.numbers() == [0, 1]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("dataset.json", lambda old: b"", "is empty"),
        ("dataset.json", lambda old: old[:40], "is damaged"),
        ("dataset.json", lambda old: b"[]", "is damaged"),
        ("dataset.json", lambda old: old.replace(b'"lift"', b"null"), "must be names"),
        ("dataset.json", lambda old: old.replace(b"12.5", b"NaN"), "out of range"),
        ("dataset.json", lambda old: old.replace(b"elbow", b"gripper"), "out of range"),
        ("dataset.json", lambda old: old.replace(b'"format": 2', b'"format": 3'), "format 3.*Upgrade"),
        ("dataset.json", lambda old: old.replace(b"radians", b"turns"), "units 'turns'"),
        ("dataset.json", lambda old: old.replace(b"[]", OUTSIDE), "a camera is named"),
        ("notes.json", lambda old: b'{"discarded": ["x"], "marks": []}', "notes.json is damaged"),
        ("episodes/000001.safetensors", lambda old: old[:-1], "000001.safetensors is damaged"),
        ("episodes/000001.safetensors", lambda old: b"\xff" * 100, "000001.safetensors is damaged"),
        ("episodes/000001.safetensors", lambda old: old.replace(b"failure", b"perhaps"), "its outcome"),
    ],
)
def test_damage_is_named(dataset, name, change, message):
    dataset.save_notes(Notes())
    (dataset.path / name).write_bytes(change((dataset.path / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        list(Dataset(dataset.path))


def test_other_folders_are_neither_opened_nor_taken_over(dataset, tmp_path):
    with pytest.raises(InputError, match=r"holds no dataset\.json"):
        Dataset(tmp_path / "absent")
    with pytest.raises(InputError, match="not empty"):
        Dataset.create(dataset.path, LAYOUT)


def test_the_format_1_sample_opens_and_can_be_continued(tmp_path):
    """Never rewrite the sample: add one for each new format."""
    dataset = Dataset(shutil.copytree(ROOT / "tests/samples/datasets/format-1", tmp_path / "sample"))
    assert (dataset.layout, dataset.notes()) == (LAYOUT, Notes({1}, {(0, 2): True}))
    assert [(len(one), one.outcome) for one in dataset] == [(3, "success"), (2, "cut")]
    first = dataset.episode(0).columns
    assert first["intervention"].tolist() == np.isfinite(first["operator_action"][:, 0]).tolist() == [0, 1, 0]
    assert (first["reward"].tolist(), first["image"].shape) == ([0, 1, 1], (3, 4, 4, 3))
    assert first["joint_pos"][0] == pytest.approx([0.63696, 0.26979, 0.04097], abs=1e-5)
    with dataset.recording() as journal:
        assert len(Episode.from_bytes(journal.set_aside.read_bytes())) == 2
    assert dataset.add(episode(5)) == 3


def test_the_format_2_sample_opens_and_can_be_continued(tmp_path):
    dataset = Dataset(shutil.copytree(ROOT / "tests/samples/datasets/format-2", tmp_path / "sample"))
    assert (dataset.layout, [(len(one), one.task) for one in dataset]) == (FILMED, [(3, None), (2, "Let go")])
    frames = np.array([*dataset.episode(0).footage["image_front"]], int)
    assert frames == pytest.approx(
        np.ones((3, 24, 32, 1)) * [[[[200, 40, 0]]], [[[200, 40, 80]]], [[[200, 40, 160]]]], abs=4
    )
    with dataset.recording() as journal:
        assert read_episode(journal.set_aside, FILMED).footage["image_wrist"][1].shape == (15, 17, 3)
    assert dataset.add(episode(5, layout=FILMED)) == 2


def test_frames_are_read_by_row_in_any_process_and_only_when_asked_for(tmp_path):
    dataset = dataset_of(tmp_path / "d", [episode(0, layout=FILMED)], FILMED)
    footage = pickle.loads(pickle.dumps(dataset.episode(0).footage["image_wrist"]))
    frames = np.array([*footage])
    np.testing.assert_array_equal([footage[4], footage[0], footage[-1]], frames[[4, 0, 5]])
    np.testing.assert_array_equal([*footage.at([1, 1, 4])], frames[[1, 1, 4]])
    with pytest.raises(InputError, match="must not descend"):
        footage.at([4, 1])
    footage.path.write_bytes(b"lost")
    assert len(dataset.episode(0)) == 6
    with pytest.raises(InputError, match=r"000000\.image_wrist\.mp4 is missing, damaged"):
        footage[0]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_raises_the_error_on_which_a_recorder_tries_again(tmp_path):
    stills = episode(0, layout=FILMED).footage["image_front"]
    for footage in (stills, stills.save(tmp_path / "front.mp4", 10)):
        with pytest.raises(OSError, match="No space left"):
            footage.save(Path("/dev/full"), 10)


def test_frames_that_do_not_fit_the_cameras_are_not_stored(tmp_path, monkeypatch):
    dataset, good = dataset_of(tmp_path / "d", [], FILMED), episode(0, layout=FILMED)
    front, wrist = good.footage.values()
    for other, message in [(front, "camera 'wrist' has shape"), (wrist.at([0]), "one frame for each row")]:
        with pytest.raises(InputError, match=message):
            dataset.add(replace(good, footage={"image_front": front, "image_wrist": other}))
    with pytest.raises(InputError, match="'image_front' is a camera of only one"):
        dataset.add(episode(0))
    monkeypatch.setattr("robo_rl.datasets.dataset.MAX_EPISODE_MEGABYTES", 0.001)
    with dataset.recording() as journal:
        for footage, message in [
            ({"image_front": front}, "no 'image_wrist'"),
            ({"image_front": front, "image_wrist": front}, "camera 'wrist' has shape"),
            (good.footage, "over the limit"),
        ]:
            with pytest.raises(InputError, match=message):
                append_rows(journal, replace(good, footage=footage))
        journal.drop()
    assert dataset.numbers() == []


def test_a_task_is_shown_on_a_terminal_that_lacks_its_letters(tmp_path):
    dataset = dataset_of(tmp_path / "d", [], replace(LAYOUT, task="Drücke den Knopf"))
    with started("dataset", "show", dataset.path, env=os.environ | {"PYTHONIOENCODING": "ascii"}) as process:
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, "") and r"Dr\xfccke den Knopf" in output


def test_a_description_saved_by_a_windows_editor_opens(dataset):
    text = json.dumps(json.loads((path := dataset.path / "dataset.json").read_text()), indent=4)
    path.write_text(text, "utf-16", newline="\r\n")
    assert Dataset(dataset.path).layout == LAYOUT


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2)])
def test_an_image_is_cut_to_its_centre_and_averaged(axes):
    image = np.full((4, 8, 3), 255, np.uint8)
    image[:, 2:6] = np.array([[0, 20, 40, 60], [20, 40, 60, 80]] * 2)[..., None]
    expected = np.array([[[20] * 3, [60] * 3]] * 2, np.uint8)
    np.testing.assert_array_equal(prepared(image.transpose(axes), 2), expected.transpose(axes), strict=True)

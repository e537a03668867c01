"""Exchange with LeRobot and Minari, judged by their own loaders and writers (see oracles.py)."""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import oracles
from made_up_episodes import FILMED, LAYOUT, assert_same, dataset_of, episode, film
from oracles import JOINTS, LENGTHS, colour, recorded
from robo_rl.cli import dataset as command
from robo_rl.datasets.dataset import Dataset, Notes
from robo_rl.datasets.exchange import export_dataset, import_dataset
from robo_rl.datasets.footage import Video
from robo_rl.drivers import so101
from robo_rl.errors import InputError
from support import ROOT

pytestmark = pytest.mark.slow

FORMATS = ["lerobot", "minari"]
KEPT = [episode(*each, layout=FILMED) for each in [(0,), (2, 4, "failure"), (3, 5, "cut"), (4, 1)]]
KEPT[1] = replace(KEPT[1], task="Let go")
CALIBRATION = ROOT / "tests/samples/so101-calibration.json"
SO101 = {"task": "lift", "robot": "so101", "units": "degrees", "ranges": so101.RANGES}
VIDEO = SO101 | {"outcome": "success", "camera": "front"}
MINARI = {"task": "lift", "robot": "so101", "units": "radians", "joints": JOINTS, "fps": 20, "state": "qpos"}
FRONT = "videos/observation.images.front/chunk-000/file-000.mp4"


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    """Two episodes have the front's frames out of a longer video: evenly spaced at the dataset's rate, and not."""
    folder = tmp_path_factory.mktemp("ours")
    video = Video.whole(film(folder / "long.mp4", range(0, 200, 10), rate=25, size=(24, 32), g="4"))
    for number, rows in [(1, [3, 5, 7, 9]), (2, [10, 11, 13, 16, 19])]:
        KEPT[number].footage["image_front"] = video.at(rows)
    dataset = dataset_of(folder / "dataset", [KEPT[0], episode(1, layout=FILMED), *KEPT[1:]], FILMED)
    dataset.save_notes(Notes({1}))
    return dataset


@pytest.fixture(scope="module")
def theirs(ours, tmp_path_factory):
    """The folder in which the libraries have loaded our exports, and written their own datasets."""
    if not (ROOT / ".venv-lerobot/installed").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("LeRobot is missing: run 'make .venv-lerobot/installed'")
    folder = tmp_path_factory.mktemp("theirs")
    export_dataset(ours, "lerobot", folder / "lerobot")
    export_dataset(ours, "minari", folder / "minari/ours-v0")
    settings = {"PYTHONPATH": ROOT / ".venv-lerobot", "MINARI_DATASETS_PATH": folder / "minari", "OMP_NUM_THREADS": "1"}
    settings |= {"HF_HOME": tmp_path_factory.mktemp("hub"), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, oracles.__file__, folder], env=os.environ | settings, capture_output=True, timeout=600
    )
    assert done.returncode == 0, done.stderr.decode()
    return folder


@pytest.fixture
def run(capfd):
    def run(*words):
        command.add_arguments(parser := argparse.ArgumentParser())
        assert not (options := parser.parse_args(map(str, words))).run(options)
        return capfd.readouterr().out

    return run


def joined(name):
    return np.concatenate([one.columns[name] for one in KEPT])


def assert_shows(images, number, rows):
    """Any white margin or other row's frame is further off than this."""
    assert images.shape == (len(rows), 64, 64, 3)
    assert np.abs(images - np.array([colour(number, row) for row in rows])[:, None, None]).max() <= 7


def refused(path, tmp_path, message, **options):
    with pytest.raises(InputError, match=message):
        import_dataset(path, tmp_path / "new" / "out", **options)
    assert not list(tmp_path.glob("new/*"))


def edit_json(path, change):
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("to", FORMATS)
def test_a_round_trip_gives_back_every_column_of_the_kept_episodes(ours, to, tmp_path):
    back = import_dataset(export_dataset(ours, to, tmp_path / "out"), tmp_path / "back")
    assert back.layout == FILMED
    assert_same(back, KEPT)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["back", "out"]


@pytest.mark.parametrize("to", FORMATS)
def test_a_round_trip_with_one_joint_no_command_and_a_sensor_in_some_episodes(to, tmp_path):
    layout = replace(LAYOUT, joints=["only"], command=[])
    episodes = [episode(0, layout=layout, without=lacks) for lacks in (["image", "object_pos"], ["image"])]
    out = export_dataset(dataset_of(tmp_path / "d", episodes, layout).path, to, tmp_path / "out")
    back = import_dataset(out, tmp_path / "back", task="other")
    assert back.layout == replace(layout, task="other")
    assert_same(back, episodes)


@pytest.mark.parametrize("to", FORMATS)
def test_a_round_trip_keeps_further_objects_and_passive_joints(to, tmp_path):
    plain, sizes = episode(0), {"bowl_pos": 3, "bowl_quat": 4, "passive_pos": 2}
    further = {name: np.full((len(plain), size), size, np.float32) for name, size in sizes.items()}
    episodes = [replace(plain, columns=plain.columns | further)]
    out = export_dataset(dataset_of(tmp_path / "d", episodes), to, tmp_path / "out")
    assert_same(import_dataset(out, tmp_path / "back"), episodes)


def test_lerobot_loads_our_export(theirs):
    found, equal = np.load(theirs / "lerobot.npz"), np.testing.assert_array_equal
    equal(found["observation.state"], joined("joint_pos"))
    equal(found["action"], joined("executed_action"))
    for name in ("policy_action", "operator_action", "intervention", "reward"):
        equal(found[name], joined(name))
    equal((found["observation.images.camera"] * 255).round().transpose(0, 2, 3, 1), joined("image"))
    equal(found["episode_index"], [0] * 6 + [1] * 4 + [2] * 5 + [3])
    equal(found["next.reward"][:6], [0, 0, 0, 1, 1, 1])
    equal(np.flatnonzero(found["next.done"]), [5, 9, 15])
    equal(np.flatnonzero(found["next.success"]), [5, 15])
    equal(found["pairs"], KEPT[1].columns["executed_action"][[[0, 1], [1, 2], [2, 3], [3, 3]]])
    assert found["task"].tolist() == [FILMED.task] * 6 + ["Let go"] * 4 + [FILMED.task] * 6
    for camera in FILMED.cameras:
        frames = np.array([frame for one in KEPT for frame in one.footage[camera.key]])
        seen = found[f"observation.images.{camera.name}"].transpose(0, 2, 3, 1) * 255
        np.testing.assert_allclose(seen, frames, atol=4)
        mean = found[f"mean observation.images.{camera.name}"]
        assert mean == pytest.approx(frames.mean((0, 1, 2))[:, None, None] / 255, abs=0.15)
    assert found["timestamp"][6:8] == pytest.approx([0, 0.08])
    assert found["std action"] == pytest.approx(joined("executed_action").std(0), rel=1e-5)
    assert found["mean operator_action"] == pytest.approx(np.nanmean(joined("operator_action"), 0))
    assert found["mean observation.images.camera"] == pytest.approx(np.full((3, 1, 1), 0.5), abs=0.02)


def test_minari_loads_our_export(theirs):
    found, equal = np.load(theirs / "minari.npz"), np.testing.assert_array_equal
    assert found["steps"] == 12
    for number, one in enumerate(KEPT):
        for name, values in one.columns.items():
            equal(found[f"{number} {name}"], values)
        equal(found[f"{number} actions"], one.columns["executed_action"][:-1])
        np.testing.assert_allclose(found[f"{number} image_wrist"], np.array([*one.footage["image_wrist"]], int), atol=4)
    equal(found["0 rewards"], [0, 0, 0, 1, 1])
    ends = [np.flatnonzero(found[f"{n} {key}"]).tolist() for key in ("terminations", "truncations") for n in range(3)]
    assert ends == [[4], [2], [], [], [], [3]]


def as_the_driver_reads(values, units):
    """By way of the servos' ticks, which LeRobot's scales are defined on."""
    radians = []
    for (joint, servo), value in zip(so101.read_calibration(CALIBRATION).items(), values.T, strict=True):
        low, high = servo.range_min, servo.range_max
        if joint == "gripper":
            tick = low + value / 100 * (high - low)
        else:
            tick = (
                (low + high) / 2 + value * 4095 / 360
                if units == "degrees"
                else low + (value + 100) / 200 * (high - low)
            )
        radians.append((tick - so101.zero_tick(joint, servo)) * so101.RADIANS_PER_TICK)
    return np.array(radians).T


@pytest.mark.parametrize("units", ["degrees", "normalised"])
def test_an_so101_recording_with_video_becomes_demonstrations(theirs, run, units, tmp_path):
    said = ["--task", "lift", "--robot", "so101", "--outcome", "success", "--camera", "front"]
    run("import", theirs / "video", "--out", tmp_path / "d", "--units", units, "--calibration", CALIBRATION, *said)
    dataset = Dataset(tmp_path / "d")
    assert (dataset.layout.joints, dataset.layout.control_hz, dataset.numbers()) == (JOINTS, 30, [0, 1, 2])
    for number, one in enumerate(dataset):
        columns, (state, action) = one.columns, (as_the_driver_reads(x, units) for x in recorded(number))
        assert columns["joint_pos"] == pytest.approx(state, abs=1e-5)
        assert columns["executed_action"] == pytest.approx(action, abs=1e-5)
        assert columns["operator_action"] == pytest.approx(action, abs=1e-5)
        assert columns["applied_target"] == pytest.approx(np.vstack([state[0], action[:-1]]), abs=1e-5)
        assert columns["intervention"].all() and np.isnan(columns["policy_action"]).all()
        assert (one.outcome, np.flatnonzero(columns["reward"]).tolist()) == ("success", [len(one) - 1])
        assert_shows(columns["image"], number, range(LENGTHS[number]))


def test_with_no_flag_every_camera_keeps_its_video_and_the_joints_their_numbers(theirs, run, tmp_path):
    said = run("import", theirs / "video", "--out", tmp_path / "d")
    assert "Pick up the cube on so_follower, at 30 Hz, in the recording's own" in said and "--outcome success" in said
    assert "image_front: 160 x 96\nimage_wrist: 160 x 96, on a wrist\n" in said
    whole = np.array([*Video.whole(theirs / "video" / FRONT)])
    dataset = Dataset(tmp_path / "d")
    np.testing.assert_array_equal([frame for one in dataset for frame in one.footage["image_front"]], whole)
    assert_shows(255 - np.array([*dataset.episode(2).footage["image_wrist"]])[:, :64, 48:112], 2, range(LENGTHS[2]))
    np.testing.assert_array_equal(dataset.episode(1).columns["joint_pos"], recorded(1)[0])


def test_two_arms_are_converted_by_their_own_calibrations(theirs, run, tmp_path):
    copy = shutil.copytree(theirs / "video", tmp_path / "copy")
    names = [f"{side}_{joint}.pos" for side in ("left", "right") for joint in JOINTS]
    table = pq.read_table(path := copy / "data/chunk-000/file-000.parquet")
    for key in ("action", "observation.state"):
        edit_json(copy / "meta/info.json", lambda info, key=key: info["features"][key].update(names=names, shape=[12]))
        table = table.drop_columns(key).append_column(key, pa.array([row * 2 for row in table[key].to_pylist()]))
    pq.write_table(table, path)
    refused(copy, tmp_path, "--left-calibration", **SO101)
    arms = ["--left-calibration", "nominal", "--right-calibration", CALIBRATION]
    assert "in radians" in run("import", copy, "--out", tmp_path / "d", "--units", "normalised", *arms)
    position, state = Dataset(tmp_path / "d").episode(0).columns["joint_pos"], recorded(0)[0]
    assert position[:, 3:6] == pytest.approx(state[:, 3:] / 100 * [1.6581, math.pi, 1.9198] - [0, 0, 0.1745], abs=1e-5)
    assert position[:, 6:] == pytest.approx(as_the_driver_reads(state, "normalised"), abs=1e-5)


def test_eyes_get_only_a_wrist_camera_s_frames_and_only_with_radians(theirs, tmp_path):
    from robo_rl.tasks import task_class
    from robo_rl.teaching.run import TeachingRun

    teaching = TeachingRun.begin(tmp_path / "run", task_class("lift"), {}, None, "lift-so101-camera", 1)

    def adopted(**options):
        shutil.rmtree(tmp_path / "d", ignore_errors=True)
        return teaching.adopted(import_dataset(theirs / "video", tmp_path / "d", control_hz=10, **SO101 | options).path)

    for options in ({}, {"camera": "wrist"}):
        assert_shows(255 - adopted(**options)[2].columns["image"], 2, [1, 4])
    assert_shows(adopted(wrist=["front"])[2].columns["image"], 2, [1, 4])
    (mixed := Dataset(tmp_path / "d")).add(replace(mixed.episode(0), task="push"))
    with pytest.raises(InputError, match="also has episodes of 'push'"):
        teaching.adopted(mixed.path)
    for options, message in [
        ({"camera": "front"}, r"\(front\) none are known to be on the wrist"),
        ({"wrist": ["none"]}, r"\(front, wrist\) none are known"),
        ({"ranges": None, "camera": "none"}, "is in LeRobot's degrees"),
    ]:
        with pytest.raises(InputError, match=message):
            adopted(**options)


def test_nominal_ranges_give_the_wrist_a_whole_turn(theirs, run, tmp_path):
    said = ["--task", "lift", "--robot", "so101", "--units", "normalised", "--calibration", "nominal"]
    run("import", theirs / "images", "--out", tmp_path / "d", "--camera", "none", *said)
    columns = Dataset(tmp_path / "d").episode(0).columns
    expected = recorded(0)[0][:, 3:] / 100 * [1.6581, math.pi, 1.9198] - [0, 0, 0.1745]
    assert columns["joint_pos"][:, 3:] == pytest.approx(expected, abs=1e-5)
    assert "image" not in columns


def test_thinning_keeps_the_last_row_and_each_interval_s_last_target(theirs, tmp_path):
    whole = import_dataset(theirs / "video", tmp_path / "whole", **VIDEO).episode(2).columns
    thin = import_dataset(theirs / "video", tmp_path / "thin", **VIDEO | {"camera": "wrist"}, control_hz=10)
    columns = thin.episode(2).columns
    assert thin.layout.control_hz == 10
    np.testing.assert_array_equal(columns["joint_pos"], whole["joint_pos"][[1, 4]])
    np.testing.assert_array_equal(columns["executed_action"], whole["executed_action"][[3, 4]])
    assert_shows(255 - columns["image"], 2, [1, 4])


def test_lerobot_s_own_images_outcomes_and_interventions_are_used(theirs, tmp_path):
    dataset = import_dataset(theirs / "images", tmp_path / "d", **SO101)
    assert [one.outcome for one in dataset] == ["success", "failure", "cut"]
    columns = dataset.episode(0).columns
    assert columns["reward"].tolist() == [0] * 6 + [1]
    assert columns["intervention"].tolist() == np.isnan(columns["policy_action"][:, 0]).tolist() == [0, 1] * 3 + [0]
    frames = [oracles.frame(1, row) for row in range(LENGTHS[1])]
    np.testing.assert_array_equal([*dataset.episode(1).footage["image_front"]], frames)


def test_a_state_in_another_order_is_matched_by_name(theirs, tmp_path):
    copy = shutil.copytree(theirs / "images", tmp_path / "copy")
    edit_json(copy / "meta/info.json", lambda info: info["features"]["observation.state"]["names"].reverse())
    position = import_dataset(copy, tmp_path / "d", **SO101).episode(0).columns["joint_pos"]
    assert position[:, 1] == pytest.approx(np.radians(recorded(0)[0][:, 4]), rel=1e-3)


@pytest.mark.parametrize("storage", oracles.STORAGES)
def test_minari_s_own_datasets_become_demonstrations(theirs, storage, tmp_path):
    dataset = import_dataset(theirs / f"minari/{storage}-v0", tmp_path / "d", **MINARI)
    assert [one.outcome for one in dataset] == ["success", "failure", "cut"]
    for number, one in enumerate(dataset):
        state, action = np.radians(recorded(number))
        np.testing.assert_array_equal(one.columns["joint_pos"], state)
        np.testing.assert_array_equal(one.columns["operator_action"], np.vstack([action[:-1], action[-2]]))
        assert one.columns["reward"].tolist() == [0] * (len(one) - 1) + [number == 0]
        assert_shows(np.array([*one.footage["image_pixels"]])[:, :64, 48:112], number, range(LENGTHS[number]))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("minari/hdf5-v0", {}, r"Give --task TEXT, --state \S+qpos\S+qvel, --joints \S+, --fps N$"),
        ("video", VIDEO | {"units": None}, "Give --units"),
        ("video", {"wrist": ["top"]}, "unknown camera 'top'"),
        ("video", VIDEO | {"units": "radians"}, "not in radians"),
        ("video", VIDEO | {"units": "degree"}, "Did you mean 'degrees'"),
        ("video", VIDEO | {"outcome": "won"}, "unknown outcome"),
        ("video", VIDEO | {"camera": "top"}, "unknown camera 'top'"),
        ("video", VIDEO | {"control_hz": 50}, "30 frames a second at 50 Hz"),
        ("video", VIDEO | {"joints": list("abcdef")}, "no joint 'a'"),
        ("minari/hdf5-v0", MINARI | {"joints": JOINTS[:5]}, "5 joints are named"),
        ("minari/hdf5-v0", MINARI | {"joints": ["a"] * 6}, "names repeat"),
        ("minari/hdf5-v0", MINARI | {"fps": math.nan}, "Give an --fps"),
        ("lerobot", {"units": "degrees"}, "own export"),
        ("absent", {}, "holds neither"),
    ],
)
def test_what_is_unsaid_or_cannot_be_is_asked_for(theirs, name, options, message, tmp_path):
    refused(theirs / name, tmp_path, message, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"codebase_version": "v1.6"}, "Convert it with LeRobot"),
        ({"storage_format": "lance"}, "default storage"),
        ({"total_episodes": 4}, "lists 3 of 4 episodes"),
        ({"total_episodes": 10**9}, "1 to 10,000"),
        ({"features": {}}, "no 'observation.state'"),
        ({"features": 3}, "is damaged"),
        ({"data_path": "../whole/data/chunk-000/file-000.parquet"}, "leads outside"),
        ({"video_path": f"../whole/{FRONT}"}, "leads outside"),
        ({"data_path": "{chunk_index:099999999999d}"}, "data_path is not a path"),
        ({"data_path": "{video_key.__class__}"}, "data_path is not a path"),
    ],
)
def test_bad_lerobot_metadata_is_refused(theirs, change, message, tmp_path):
    shutil.copytree(theirs / "video", tmp_path / "whole")
    copy = shutil.copytree(theirs / "video", tmp_path / "copy")
    edit_json(copy / "meta/info.json", lambda info: info.update(change))
    refused(copy, tmp_path, message, **VIDEO)


@pytest.mark.parametrize("keep", [None, 0, 0.7])
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("video", "meta/info.json"),
        ("video", "meta/episodes/chunk-000/file-000.parquet"),
        ("video", "data/chunk-000/file-000.parquet"),
        ("video", FRONT),
        ("minari/hdf5-v0", "data/metadata.json"),
        ("minari/hdf5-v0", "data/main_data.hdf5"),
        ("minari/arrow-v0", "data/2/part-0.arrow"),
    ],
)
def test_a_missing_or_cut_file_is_refused_and_leaves_nothing(theirs, name, file, keep, tmp_path):
    path = shutil.copytree(theirs / name, tmp_path / "copy") / file
    path.unlink() if keep is None else os.truncate(path, int(keep * path.stat().st_size))
    refused(tmp_path / "copy", tmp_path, "damaged|lacks|empty|neither", **VIDEO if name == "video" else MINARI)


def test_a_lost_frame_or_a_nan_is_refused(theirs, tmp_path):
    path = shutil.copytree(theirs / "video", tmp_path / "copy") / "data/chunk-000/file-000.parquet"
    table = pq.read_table(path)
    pq.write_table(table.slice(1), path)
    refused(tmp_path / "copy", tmp_path, "frames of episode 0 are missing", **VIDEO)
    nans = pa.array([[math.nan] * 6] * len(table))
    pq.write_table(table.drop_columns("action").append_column("action", nans), path)
    refused(tmp_path / "copy", tmp_path, "episode 0 .* is not finite", **VIDEO)


def test_links_lead_only_to_the_blobs_of_a_hub_cache(theirs, tmp_path):
    copy = shutil.copytree(theirs / "video", tmp_path / "snapshots" / "main")
    for folder in ("blobs", "elsewhere"):
        (tmp_path / folder).mkdir()
    (copy / FRONT).symlink_to((copy / FRONT).rename(tmp_path / "blobs" / "1f"))
    assert import_dataset(copy, tmp_path / "d", **VIDEO).numbers() == [0, 1, 2]
    (copy / FRONT).unlink()
    (copy / FRONT).symlink_to((tmp_path / "blobs" / "1f").rename(tmp_path / "elsewhere" / "1f"))
    refused(copy, tmp_path, "leads outside", **VIDEO)


@pytest.mark.parametrize("way", ["link", "virtual", "raw", "huge"])
def test_hdf5_that_reaches_into_other_files_or_unpacks_hugely_is_refused(theirs, way, tmp_path):
    other = theirs / "minari/ours-v0/data/main_data.hdf5"
    key, shape = "episode_0/observations/joint_pos", (6, 3)
    with h5py.File(shutil.copytree(other.parents[1], tmp_path / "out") / "data/main_data.hdf5", "r+") as file:
        del file[key]
        if way == "link":
            file[key] = h5py.ExternalLink(other, key)
        elif way == "virtual":
            (layout := h5py.VirtualLayout(shape, "f4"))[:] = h5py.VirtualSource(other, key, shape)
            file.create_virtual_dataset(key, layout)
        elif way == "raw":
            file.create_dataset(key, shape, "f4", external=[(other, 0, 72)])
        else:
            file.create_dataset(key, (10**12, 3), "f4", chunks=True)
    refused(tmp_path / "out", tmp_path, "over the limit" if way == "huge" else "is a link")


def test_minari_s_environment_is_never_loaded(theirs, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('the dataset ran code')")
    monkeypatch.syspath_prepend(tmp_path)
    copy = shutil.copytree(theirs / "minari/hdf5-v0", tmp_path / "copy")
    spec = json.dumps({"id": "Planted-v0", "entry_point": "planted:Env"})
    edit_json(copy / "data/metadata.json", lambda metadata: metadata.update(env_spec=spec))
    assert import_dataset(copy, tmp_path / "d", **MINARI).numbers() == [0, 1, 2]
    edit_json(copy / "data/metadata.json", lambda metadata: metadata.pop("action_space"))
    refused(copy, tmp_path, "never run", **MINARI)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("source.MAX_ROWS", 10, "13 rows"),
        ("footage.MAX_PIXELS", 100, "100 pixels"),
        ("source.MAX_EPISODE_MEGABYTES", 0.001, "unpacks"),
    ],
)
def test_size_limits_hold(theirs, limit, value, message, tmp_path, monkeypatch):
    monkeypatch.setattr(f"robo_rl.datasets.{limit}", value)
    refused(theirs / "images", tmp_path, message, **SO101)


@pytest.mark.parametrize("odd", [{"without": ["image"]}, {"image": (8, 8, 3)}])
def test_episodes_with_unlike_images_are_not_exported(odd, tmp_path):
    with pytest.raises(InputError, match=r"episode 1 differs .* 'image'"):
        export_dataset(dataset_of(tmp_path / "d", [episode(0), episode(1, **odd)]), "lerobot", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["d"]


def test_nothing_is_overwritten_and_nothing_empty_is_written(ours, tmp_path):
    out = export_dataset(ours, "minari", tmp_path / "out")
    for message, attempt in [
        ("already exists", lambda: export_dataset(ours, "lerobot", out)),
        ("already exists", lambda: import_dataset(out, ours.path)),
        ("cannot write", lambda: export_dataset(ours, "lerobot", out / "robo_rl.json" / "below")),
        ("Did you mean 'lerobot'", lambda: export_dataset(ours, "le-robot", tmp_path / "new")),
        ("has 0 episodes", lambda: export_dataset(dataset_of(tmp_path / "empty", []), "minari", tmp_path / "new")),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()
    assert_same(import_dataset(out, tmp_path / "new"), KEPT)


def test_the_commands_export_import_and_show(ours, run, tmp_path):
    assert "minari.load_dataset('mine-v0')" in run("export", ours.path, "--to", "minari", "--out", tmp_path / "mine-v0")
    assert "Press the {red} button on arm, at 12.5 Hz, in LeRobot's degrees" in run(
        "import", tmp_path / "mine-v0", "--out", tmp_path / "back"
    )
    assert run("show", ours.path).split()[-8:] == ["4", "2", "1", "1", "0.0", "31%", "1", "0"]
    summary = json.loads(run("show", tmp_path / "back", "--json"))
    assert summary["tasks"] == {FILMED.task: 3, "Let go": 1}
    assert summary["outcomes"] == {"success": 2, "failure": 1, "cut": 1}
    assert (summary["minutes"], summary["intervention_share"]) == pytest.approx((16 / 12.5 / 60, 5 / 16))
    assert json.loads(run("show", dataset_of(tmp_path / "empty", []).path, "--json"))["intervention_share"] is None


def test_exchange_loads_no_learning_library(ours, tmp_path):
    program = """if True:
        import sys
        from robo_rl.datasets.exchange import export_dataset, import_dataset
        for to in ("lerobot", "minari"):
            import_dataset(export_dataset(sys.argv[1], to, to), f"{to}-back")
        print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", program, ours.path], cwd=tmp_path, text=True).split()
    assert {"h5py", "torch", "lerobot", "minari", "gymnasium", "mujoco"}.intersection(loaded) == {"h5py"}

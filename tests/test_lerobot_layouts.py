"""LeRobot datasets as earlier versions and other robots lay them out."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from made_up_episodes import film
from robo_rl.datasets.exchange import export_dataset, import_dataset
from robo_rl.datasets.footage import Video
from robo_rl.errors import InputError
from robot_files import write

DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
CAMERA = "observation.images.cam-top"
TASKS = ["Öffne die Schublade", "Close it", "Öffne die Schublade"]
ABC, CBA = [*"abc"], [*"cba"]


def lay_out(folder, action_names, state_names, frames=0, keys=("action", "observation.state"), scale=1, **said):
    """Three episodes of v2.1 in two chunks, of four rows each. The state holds the action's values backwards."""
    named = zip(keys, (action_names, state_names), strict=True)
    features = {key: {"dtype": "float32", "shape": [3], "names": names} for key, names in named}
    if frames:
        features[CAMERA] = {"dtype": "video", "shape": [3, 48, 64]}
        features["depth"] = {"dtype": "video", "shape": [48, 64, 3], "info": {"video.is_depth_map": True}}
    info = {"codebase_version": "v2.1", "fps": 10, "total_episodes": 3, "chunks_size": 2, "features": features}
    write(folder / "meta/info.json", json.dumps(info | {"data_path": DATA, "video_path": VIDEO} | said))
    entries = [{"episode_index": n, "tasks": [task], "length": 4} for n, task in enumerate(TASKS)]
    write(folder / "meta/episodes.jsonl", "".join(json.dumps(entry) + "\n" for entry in entries))
    for number in range(3):
        place, row = {"episode_chunk": number // 2, "episode_index": number}, np.array([0.1, 0.2, 0.3 + number]) * scale
        columns = {keys[0]: [row] * 4, keys[1]: [row[::-1]] * 4, "timestamp": np.arange(4) / 10}
        columns |= {"episode_index": [number] * 4, "frame_index": [*range(4)]}
        pq.write_table(pa.table(columns), write(folder / DATA.format(**place), ""))
        if frames:
            film(folder / VIDEO.format(video_key=CAMERA, **place), np.arange(frames) * 20 + 60 * number)
    return folder


def imported(folder, action_names, state_names, **options):
    return import_dataset(lay_out(folder, action_names, state_names), folder / "out", **options)


def greys(footage):
    return np.mean([*footage], (1, 2, 3))


FORMS = {
    "list": lambda names: names,
    "nested": lambda names: [names],
    "one each": lambda names: [[f"{name}.pos"] for name in names],
    "motors": lambda names: {"motors": names},
    "groups": lambda names: {"arm": names[:2], "hand": names[2:]},
    "places": lambda names: {name: names.index(name) for name in "bac"},
    "by place": lambda names: {str(names.index(name)): name for name in "bac"},
    "places in a group": lambda names: {"axes": {name: names.index(name) for name in "bac"}},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("joints", [None, [*"abc"]])
def test_the_state_is_matched_to_the_action_however_the_names_are_written(tmp_path, form, joints):
    dataset = imported(tmp_path, FORMS[form]([*"abc"]), FORMS[form]([*"cba"]), joints=joints)
    assert dataset.layout.joints == [*"abc"]
    firsts = np.array([episode.columns["joint_pos"][0] for episode in dataset])
    assert firsts == pytest.approx(np.array([[0.1, 0.2, 0.3 + number] for number in range(3)]))


@pytest.mark.parametrize(
    ("action", "state", "joints", "named"),
    [
        (["motors"], [*"cba"], [*"abc"], [*"abc"]),
        (None, [*"cba"], ["a.pos", "b.pos", "c.pos"], ["a.pos", "b.pos", "c.pos"]),
        ({"l": [*"ab"], "r": ["a"]}, {"r": ["a"], "l": [*"ba"]}, None, ["l_a", "l_b", "r_a"]),
    ],
)
def test_names_that_are_missing_or_shared_between_groups(tmp_path, action, state, joints, named):
    dataset = imported(tmp_path, action, state, joints=joints)
    assert (dataset.layout.joints, dataset.episode(0).columns["joint_pos"][0]) == (
        named,
        pytest.approx([0.1, 0.2, 0.3]),
    )


@pytest.mark.parametrize(
    ("action", "options", "cause"),
    [
        ({"a": 1, "b": 2, "c": 3}, {}, "count from 0"),
        ([*"abc"], {"joints": [*"cba"]}, "would swap"),
        ([*"abc"], {"joints": [*"cbx"]}, "would swap"),
        (None, {"joints": [*"abx"]}, "'a' has another place in observation.state"),
        (None, {"joints": [*"ABC"]}, "'A' has another place"),
        ([*"aab"], {"joints": [*"xyz"]}, "two values are named 'a'"),
        (
            ["main_a", "main_b", "main_c"],
            {"units": "degrees", "robot": "so101", "ranges": {"a": (0, 1)}},
            "early calibration",
        ),
    ],
)
def test_names_that_leave_a_doubt_are_refused(tmp_path, action, options, cause):
    with pytest.raises(InputError, match=cause):
        imported(tmp_path, action, [*"cba"], **options)


def test_a_state_with_a_name_too_many_is_not_taken_in_the_actions_order(tmp_path):
    with pytest.raises(InputError, match="'a' has another place"):
        imported(tmp_path, [*"abc"], [*"cbad"])


@pytest.mark.parametrize(
    ("version", "keys"), [("v2.0", ("action", "observation.state")), ("v2.1", ("actions", "state"))]
)
def test_v2_imports_with_no_option(tmp_path, version, keys):
    dataset = import_dataset(lay_out(tmp_path, ABC, CBA, 4, keys, codebase_version=version), tmp_path / "out")
    layout = dataset.layout
    assert (layout.task, layout.robot, layout.units) == (TASKS[0], "unknown", "unknown")
    assert [(camera.key, camera.shape, camera.on_wrist) for camera in layout.cameras] == [
        ("image_cam_top", (48, 64, 3), False)
    ]
    assert [(one.task, one.outcome) for one in dataset] == [(None, "cut"), ("Close it", "cut"), (None, "cut")]
    found = np.array([greys(one.footage["image_cam_top"]) for one in dataset])
    assert found == pytest.approx(np.add.outer([0, 60, 120], [0, 20, 40, 60]), abs=3)


def test_a_video_that_lacks_a_frame_or_is_only_a_pointer_is_refused(tmp_path):
    with pytest.raises(InputError, match="lacks frames at the timestamps of episode 0"):
        import_dataset(lay_out(tmp_path, ABC, CBA, frames=3), tmp_path / "out")
    min(tmp_path.rglob("*.mp4")).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="git lfs pull"):
        import_dataset(tmp_path, tmp_path / "out")


@pytest.mark.parametrize(
    ("codec", "options"),
    [("libx264", {"g": "6"}), ("libx265", {"g": "2", "x265-params": "log-level=none:pools=none"})],
)
def test_any_stretch_of_a_video_with_reordered_frames_is_copied_whole(tmp_path, codec, options):
    video = Video.whole(film(tmp_path / "whole.mp4", np.arange(14) * 5, codec, **options))
    frames = np.array([*video])
    assert greys(frames) == pytest.approx(np.arange(14) * 5, abs=2.4)
    for first in range(12):
        copy = video.at([first, first + 2]).save(tmp_path / "part.mp4", 5)
        np.testing.assert_array_equal([*copy, copy[1]], frames[[first, first + 2, first + 2]])


@pytest.mark.parametrize(
    ("prefix", "stated", "units", "exported"),
    [
        ("", None, "unknown", "a"),
        ("", "normalised", "normalised", "a.pos"),
        ("", "degrees", "degrees", "a.pos"),
        ("main_", "degrees", "early_degrees", "main_a"),
    ],
)
def test_without_a_calibration_the_numbers_stay_and_their_units_are_recorded(tmp_path, prefix, stated, units, exported):
    names = [prefix + name for name in ABC]
    dataset = import_dataset(lay_out(tmp_path, names, names[::-1], scale=40), tmp_path / "out", units=stated)
    assert (dataset.layout.units, dataset.episode(2).columns["joint_pos"][0].tolist()) == (units, [4, 8, 92])
    info = json.loads((export_dataset(dataset, "lerobot", tmp_path / "back") / "meta/info.json").read_text())
    assert info["features"]["action"]["names"][0] == exported


def test_radians_are_not_taken_for_degrees_nor_another_arm_for_an_so101(tmp_path):
    with pytest.raises(InputError, match=r"no joint passes 2\.3, so they are not in degrees"):
        imported(tmp_path, ABC, CBA, units="degrees")
    lay_out(tmp_path, ABC, CBA, scale=40, robot_type="koch_follower")
    with pytest.raises(InputError, match="robot is koch_follower"):
        import_dataset(tmp_path, tmp_path / "out", units="degrees", ranges=dict.fromkeys(ABC, (0, 1)))

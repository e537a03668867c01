"""LeRobot's and Minari's own loaders and writers, as a program: `oracles.py FOLDER`, with `.venv-lerobot` on its path.

It loads our exports in FOLDER, saves there what the libraries made of them, and has them write datasets of their own.
"""

import multiprocessing.queues
import re
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import GenericAlias
from unittest.mock import MagicMock

import numpy as np

JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
LENGTHS = (7, 13, 5)
STORAGES = ("hdf5", "arrow", "parquet")


def recorded(number):
    """An episode's states and actions, which suit both of LeRobot's scales."""
    values = np.random.default_rng(number).uniform([-90] * 5 + [0], 90, (2, LENGTHS[number], 6))
    return values.astype(np.float32)


def colour(number, row):
    return 40 + 70 * number, 20 + 17 * row, 200 - 10 * row


def frame(number, row):
    """White, but for a little more than the centre square."""
    picture = np.full((96, 160, 3), 255, np.uint8)
    picture[:, 16:-16] = colour(number, row)
    return picture


def make_lerobot_importable():
    """It asks for Python 3.12 and torchvision's compiled part, but its datasets use only 3.12's ways to write types."""
    compile_source = SourceFileLoader.source_to_code

    def without_type_syntax(loader, data, path, **options):
        if "lerobot" in Path(path).parts:
            data = re.sub(rb"(?m)^type (\w+ =)", rb"\1", data)
            data, generic = re.subn(rb"(def \w+)\[\w+(: \w+)?\]\(", rb"\1(", data)
            data = b"from __future__ import annotations\n" + data if generic else data
        return compile_source(loader, data, path, **options)

    SourceFileLoader.source_to_code = without_type_syntax
    multiprocessing.queues.JoinableQueue.__class_getitem__ = classmethod(GenericAlias)
    sys.modules |= dict.fromkeys(("torchvision._meta_registrations", "lerobot.processor"), MagicMock())


def load_with_lerobot(folder):
    from lerobot.datasets import LeRobotDataset

    dataset = LeRobotDataset("local/ours", folder / "lerobot")
    items = [dataset[row] for row in range(len(dataset))]
    found = {key: np.array([np.asarray(item[key]) for item in items]) for key in items[0]}
    found |= {f"{kind} {key}": value for key, stats in dataset.meta.stats.items() for kind, value in stats.items()}
    ahead = LeRobotDataset("local/ours", folder / "lerobot", [1], delta_timestamps={"action": [0, 1 / dataset.fps]})
    found["pairs"] = np.array([ahead[row]["action"].numpy() for row in range(len(ahead))])
    np.savez(folder / "lerobot.npz", **found)


def write_with_lerobot(root, cameras, video, flags=()):
    """As `lerobot-record` does for an SO-101."""
    from lerobot.datasets import LeRobotDataset
    from lerobot.utils.feature_utils import hw_to_dataset_features

    motors = {f"{joint}.pos": float for joint in JOINTS}
    features = hw_to_dataset_features(motors | dict.fromkeys(cameras, frame(0, 0).shape), "observation", video)
    features |= hw_to_dataset_features(motors, "action")
    features |= {flag: {"dtype": "bool", "shape": (1,), "names": None} for flag in flags}
    dataset = LeRobotDataset.create("local/theirs", 30, features, root, "so_follower", video, encoder_threads=1)
    for number, length in enumerate(LENGTHS):
        for row, (state, action) in enumerate(zip(*recorded(number), strict=True)):
            last = row == length - 1
            said = {"next.success": number == 0 and row >= length - 2, "next.done": number < 2 and last}
            said["intervention"] = row % 2 == 1
            pictures = {"front": frame(number, row), "wrist": 255 - frame(number, row)}
            dataset.add_frame(
                {"observation.state": state, "action": action, "task": "Pick up the cube"}
                | {f"observation.images.{camera}": pictures[camera] for camera in cameras}
                | {flag: np.array([said[flag]]) for flag in flags}
            )
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()


def load_with_minari(folder):
    import minari

    dataset, found = minari.load_dataset("ours-v0"), {}
    assert "ours-v0" in minari.list_local_datasets()
    for episode in dataset:
        assert dataset.observation_space.contains({key: rows[0] for key, rows in episode.observations.items()})
        assert all(map(dataset.action_space.contains, episode.actions))
        steps = {key: getattr(episode, key) for key in ("actions", "rewards", "terminations", "truncations")}
        found |= {f"{episode.id} {key}": rows for key, rows in (steps | episode.observations | episode.infos).items()}
    np.savez(folder / "minari.npz", steps=dataset.spec.total_steps, **found)


def write_with_minari(storage):
    import minari
    from gymnasium.spaces import Box, Dict
    from minari.data_collector import EpisodeBuffer

    joints, episodes = Box(-np.inf, np.inf, (6,)), []
    for number, length in enumerate(LENGTHS):
        (states, actions), last = np.radians(recorded(number)), np.arange(length - 1) == length - 2
        pixels = np.array([frame(number, row) for row in range(length)])
        episodes.append(
            EpisodeBuffer(
                observations={"arm": {"qpos": states, "qvel": -states}, "pixels": pixels},
                actions=actions[:-1],
                rewards=[-0.5] * (length - 1),
                terminations=last & (number < 2),
                truncations=last & (number == 2),
                infos={"success": [number == 0 and row == length - 1 for row in range(length)]},
            )
        )
    seen = Dict(arm=Dict(qpos=joints, qvel=joints), pixels=Box(0, 255, frame(0, 0).shape, np.uint8))
    options = {"data_format": storage, "jpeg_encoding": storage != "parquet"}
    minari.create_dataset_from_buffers(
        f"{storage}-v0", episodes, action_space=joints, observation_space=seen, **options
    )


def main(folder):
    load_with_minari(folder)
    for storage in STORAGES:
        write_with_minari(storage)
    load_with_lerobot(folder)
    write_with_lerobot(folder / "video", ["front", "wrist"], video=True)
    write_with_lerobot(folder / "images", ["front"], video=False, flags=["next.success", "next.done", "intervention"])


if __name__ == "__main__":
    make_lerobot_importable()
    main(Path(sys.argv[1]))

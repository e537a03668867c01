"""Episodes for the tests of datasets. Run as a program, it records some and then stalls in the third."""

import sys
import time
from dataclasses import replace

import av
import numpy as np

from robo_rl.datasets.dataset import Dataset
from robo_rl.datasets.episode import Episode, column_type
from robo_rl.datasets.footage import Stills
from robo_rl.datasets.layout import Layout, RecordedCamera

LAYOUT = Layout("lift", "arm", 12.5, ["shoulder", "elbow", "gripper"], ["height"])
CAMERAS = [RecordedCamera("front", 24, 32), RecordedCamera("wrist", 15, 17, on_wrist=True)]
FILMED = replace(LAYOUT, task="Press the {red} button", units="degrees", cameras=CAMERAS)


def episode(seed, rows=6, outcome="success", layout=LAYOUT, without=(), image=(32, 40, 3)):
    """Has every column. The operator drives in every third row."""
    rng, shapes = np.random.default_rng(seed), layout.shapes() | {"image": image, "network_action": (2,)}
    columns = {
        name: rng.uniform(0, 256 if name == "image" else 1, (rows, *shape)).astype(column_type(name))
        for name, shape in shapes.items()
    }
    driving = columns["intervention"] = np.arange(rows) % 3 == 1
    columns["operator_action"][~driving] = columns["policy_action"][0] = columns["network_action"][0] = np.nan
    columns["reward"] = (np.arange(rows) >= rows - 2) & (outcome == "success")
    footage = {
        camera.key: Stills([np.full(camera.shape, rng.integers(256, size=3), np.uint8) for _ in range(rows)])
        for camera in layout.cameras
    }
    return replace(Episode.of({k: v for k, v in columns.items() if k not in without}, outcome), footage=footage)


def film(path, greys, codec="libx264", rate=10, size=(48, 64), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as out:
        stream = out.add_stream(codec, rate, options, height=size[0], width=size[1])
        for grey in greys:
            out.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((*size, 3), grey, np.uint8))))
        out.mux(stream.encode())
    return path


def dataset_of(path, episodes, layout=LAYOUT):
    dataset = Dataset.create(path, layout)
    for one in episodes:
        dataset.add(one)
    return dataset


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert (one.outcome, one.columns.keys()) == (other.outcome, other.columns.keys())
        for name, values in other.columns.items():
            np.testing.assert_array_equal(one.columns[name], values, err_msg=name, strict=True)
        assert (one.task, one.footage.keys()) == (other.task, other.footage.keys())
        for key, frames in other.footage.items():  # JPEG keeps plain colours nearly exact
            np.testing.assert_allclose(
                np.array([*one.footage[key]], int), np.array([*frames], int), atol=6, strict=True
            )


def append_rows(journal, source):
    for row in range(len(source)):
        journal.append({name: values[row] for name, values in (source.columns | source.footage).items()})


if __name__ == "__main__":
    with Dataset.create(sys.argv[1], FILMED).recording() as journal:
        for seed in range(2):
            append_rows(journal, episode(seed, layout=FILMED))
            journal.finish("success")
        append_rows(journal, episode(2, 4, layout=FILMED))
        print("in the third", flush=True)
        time.sleep(60)

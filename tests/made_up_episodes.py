"""Episodes for the tests of datasets. Run as a program, it records some and then stalls in the third."""

import sys
import time

import numpy as np

from robo_rl.datasets.dataset import Dataset
from robo_rl.datasets.episode import Episode, Layout, column_type

LAYOUT = Layout("lift", "arm", 12.5, ["shoulder", "elbow", "gripper"], ["height"])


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
    return Episode.of({name: values for name, values in columns.items() if name not in without}, outcome)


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


def append_rows(journal, source):
    for row in range(len(source)):
        journal.append({name: values[row] for name, values in source.columns.items()})


if __name__ == "__main__":
    with Dataset.create(sys.argv[1], LAYOUT).recording() as journal:
        for seed in range(2):
            append_rows(journal, episode(seed))
            journal.finish("success")
        append_rows(journal, episode(2, rows=4))
        print("in the third", flush=True)
        time.sleep(60)

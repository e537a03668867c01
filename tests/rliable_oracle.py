"""rliable's figures for pairs of samples, in JSON, as a program with `.venv-lerobot` on its path."""

import json
import sys

import numpy as np
from arch.bootstrap import IIDBootstrap

build = IIDBootstrap.__init__
IIDBootstrap.__init__ = lambda self, *data, random_state=None, **more: build(self, *data, **more)  # arch 8 dropped it

from rliable import library, metrics  # noqa: E402


def figures(scores, statistic, resamples):
    value, interval = library.get_interval_estimates({"": scores}, lambda *x: np.array([statistic(*x)]), reps=resamples)
    return [value[""][0], *interval[""][:, 0]]


np.random.seed(0)
found = []
for pair in json.load(sys.stdin):
    first, second = (np.array(sample)[:, None] for sample in pair)
    found.append(
        [figures(first, metrics.aggregate_iqm, 2000), figures((first, second), metrics.probability_of_improvement, 600)]
    )
print(json.dumps(found))

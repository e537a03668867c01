"""Needs Gazebo: `make test-gazebo`."""

import numpy as np
import pytest

from gazebo_bridge import drive
from processes import QUICK

pytestmark = pytest.mark.gazebo


def test_the_node_drives_gazebos_turtlebot_to_its_goals(peer):
    options = " ".join(f"safety.{name}={value}" for name, value in QUICK.items())
    outcomes, _ = drive(peer, "navigate-turtlebot3", np.random.default_rng(0), 1, 2, options, localized=True)
    assert [kind for kind, *_ in outcomes] == ["reached"] * 2

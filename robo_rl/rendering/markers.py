"""Markers as the last mocap bodies of a MuJoCo model."""

from collections.abc import Sequence

import mujoco
import numpy as np

from robo_rl.scenes.objects import Marker


def add_markers(spec: mujoco.MjSpec, markers: Sequence[Marker]) -> None:
    for marker in markers:
        body = spec.worldbody.add_body(mocap=True)
        for shape in marker.shapes:
            shape.add_to(spec, body, rgba=[*marker.colour, 1][:4], group=0)


def place_markers(data: mujoco.MjData, markers: Sequence[Marker]) -> None:
    """The same markers as were added, at the poses of their first environment."""
    for index, marker in enumerate(markers, -len(markers)):
        data.mocap_pos[index] = np.reshape(np.asarray(marker.pos), (-1, 3))[0]
        data.mocap_quat[index] = np.reshape(np.asarray(marker.quat), (-1, 4))[0]

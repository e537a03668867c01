"""One Gazebo, without a window, in a process of its own that steps only when it is told to."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robo_rl.errors import InputError
from robo_rl.maps.outline import Lidar
from robo_rl.maps.scans import Sweep
from robo_rl.physics.gazebo.world import STEP, Berth, origins, world_text
from robo_rl.robots.description import Array, Robot


class Report(NamedTuple):
    """Of one robot. The first four are the truth, in its room's frame."""

    pos: Array
    quat: Array  # w, x, y, z
    lin_vel: Array
    ang_vel: Array
    sweep: Sweep
    scanned: float  # s
    odometry: list[float] | None  # the drive's own, from the start: x, y, the turn's w and z, speed and yaw rate


class Server:
    def __init__(self, robot: Robot, lidar: Lidar, berths: Sequence[Berth], scan_hz: float) -> None:
        self.origins = origins(berths, lidar)
        self.scan_steps = round(1 / scan_hz / STEP)
        self.steps = 0
        self.folder = folder = Path(tempfile.mkdtemp(prefix="robo_rl_"))
        (folder / "world.sdf").write_text(world_text(robot, lidar, berths, 1 / (self.scan_steps * STEP)))
        python = Path(shutil.which("gz") or "gz").with_name("python3")
        # On loopback and in a partition of its own, it neither hears nor drives another Gazebo's robots.
        private = {"GZ_IP": "127.0.0.1", "GZ_PARTITION": folder.name, "GZ_HOMEDIR": str(folder), "HOME": str(folder)}
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [python, "-P", Path(__file__).with_name("worker.py"), folder / "world.sdf", str(len(berths))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | private,
                start_new_session=True,
            )
        self.close = weakref.finalize(self, _end, self.process, folder)

    def run(
        self, steps: int, twists: Mapping[int, Sequence[float]], parked: Iterable[int] = (), waits: bool = True
    ) -> dict[int, Report]:
        """`twists` are in force from now on. If it `waits`, each report has the newest scan that was due."""
        self.steps += steps
        since = (self.steps // self.scan_steps * self.scan_steps - 0.5) * STEP if waits else 0.0
        request = {"steps": steps, "twists": [[index, *twist] for index, twist in twists.items()]}
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(request | {"parked": [*parked], "scanned_since": since}), file=self.process.stdin)
            self.process.stdin.flush()
        if not (line := self.process.stdout.readline()):
            said = re.sub(r"\x1b\[[\d;]*m", "", (self.folder / "log").read_text(errors="replace")).strip()
            cause = said.rpartition("\n")[2] or f"it ended with status {self.process.wait()}"
            raise InputError(f"Gazebo failed: {cause}. See 'Gazebo' in docs/obstacles.md for what it needs")
        return {int(index): self._report(int(index), **report) for index, report in json.loads(line).items()}

    def _report(
        self, index: int, state: list[float], sweep: list[float], scanned: float, odometry: list[float] | None = None
    ) -> Report:
        pos, axis, lin_vel, ang_vel = np.reshape(state[:12], (4, 3))
        quat = np.r_[state[12], axis]
        scan = Sweep(np.array(sweep[0]), *sweep[1:])
        return Report(pos - self.origins[index], quat, lin_vel, ang_vel, scan, scanned, odometry)


def _end(process: "subprocess.Popen[str]", folder: Path) -> None:
    process.kill()
    process.communicate()
    shutil.rmtree(folder, ignore_errors=True)

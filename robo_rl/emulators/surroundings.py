"""Obstacles around the simulated robot, and what its lidar and its camera make of them."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from robo_rl.drivers.driver import Reading, Wanted
from robo_rl.errors import InputError, first_line
from robo_rl.maps.airspace import Corridor, corridor, crossing, pillars
from robo_rl.maps.outline import Lidar
from robo_rl.maps.rooms import Builder
from robo_rl.maps.ros_map import read_map
from robo_rl.maps.solids import distances
from robo_rl.rendering.corridor_view import CorridorView, random_decor
from robo_rl.rendering.looks import UNSEEN
from robo_rl.rendering.scene_view import Pixels
from robo_rl.robots.analysis.wheels import rolling
from robo_rl.robots.load import load_robot, stored_robot
from robo_rl.scenes.camera import Camera
from robo_rl.scenes.scene import Scene
from robo_rl.scenes.stored import stored_scene

FLIGHT_LEVEL = 1.2  # m
FRAME_TIME = 0.05  # s
SEED = 5


def _corridor() -> Corridor:
    return corridor(np.random.default_rng(SEED))


def simulated_scene(wanted: Wanted, source: str | None, map: str | None) -> tuple[Scene, list[str]]:
    """For a policy, and notes on it. `source` is a robot in place of the file's own, and `map` gives the obstacles."""
    if not (source or wanted.robot_model):
        raise InputError("the policy file holds no robot model. Name one with --robot")
    robot = load_robot(source) if source else stored_robot(wanted.robot_model)
    if "base_twist" in wanted.outputs:
        robot = rolling(robot)
    scene = stored_scene(robot, wanted.scene, wanted.sensors, wanted.inputs)
    return _among_obstacles(scene, wanted.sensors, wanted.inputs.get("scan", 0), map)


def _among_obstacles(scene: Scene, sensors: Mapping[str, Any], beams: int, map: str | None) -> tuple[Scene, list[str]]:
    """With the map, or else a layout that suits these `sensors`. The robot starts at the origin."""
    robot = scene.robot
    rng = np.random.default_rng(SEED)
    lidar = Lidar.stated(sensors.get("scan"), beams) if beams else None
    if map and not lidar:
        raise InputError("the policy takes no scan, so it would walk into the obstacles. Leave them out")
    if (scene.objects and not map) or not (lidar or (robot.rotors and "image" in sensors)):
        return replace(scene, lidar=lidar), []
    if not lidar:
        solids = (chosen := _corridor()).solids
        start, goal = np.zeros(2), chosen.goal
    elif map:
        solids = read_map(map).solids(Builder(lidar.outline, 1.0).wall_height)
        if distances(solids, np.zeros((1, 2))).min() < lidar.outline.side:
            raise InputError(f"the simulated robot starts at (0, 0), which is not free in {map}. Move its 'origin'")
        return replace(scene, obstacles=solids[None], lidar=lidar), [f"the simulated obstacles are those of {map}"]
    elif robot.rotors:
        solids = pillars(rng, 0.2)
        start, goal = (places[0, :2] for places in crossing(rng, solids, 1))
    else:
        solids, _, (start, goal), _ = Builder(lidar.outline, 1.0).room(rng, 2)
    solids[:, :2] -= start
    place = "x={:.2f},y={:.2f}".format(*(goal - start)) + f",z={FLIGHT_LEVEL:g}" * bool(robot.rotors)
    note = f"the simulated robot is among generated obstacles. A goal to try: {place}"
    return replace(scene, obstacles=solids[None], lidar=lidar), [note]


class CorridorCamera:
    """A `Source` that draws the corridor of `simulated_scene`, from where the newest reading puts the robot."""

    name = "the simulated camera"
    latest: tuple[float, Pixels]

    def __init__(self, sensor: Any, reading: Callable[[], Reading | None]) -> None:
        camera = Camera.stated(sensor)
        self._closed = threading.Event()
        self._started = threading.Event()
        self._failure = ""
        self._thread = threading.Thread(target=self._follow, args=(camera, reading), name=self.name, daemon=True)
        self._thread.start()
        self._started.wait()
        if self._failure:
            raise InputError(self._failure)

    def _follow(self, camera: Camera, reading: Callable[[], Reading | None]) -> None:
        try:
            rng = np.random.default_rng(SEED)
            scene = _corridor()
            pose = (np.zeros(3), np.eye(4)[0])
            view = CorridorView(camera, UNSEEN, rng)
            decor = random_decor(rng)
            while not self._closed.wait(FRAME_TIME):
                pose = (now.base_pos, now.base_quat) if (now := reading()) and now.base_quat.any() else pose
                self.latest = time.monotonic(), view.draw(scene, decor, *pose)
                self._started.set()
            view.close()
        except Exception as error:  # later, its silence trips
            self._failure = first_line(error)
            self._started.set()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1.0)

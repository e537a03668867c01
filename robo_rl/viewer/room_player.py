"""One robot, or one crowd, on its way among obstacles."""

import math
from collections import deque

import mujoco
import numpy as np

from robo_rl.errors import InputError
from robo_rl.judge.rooms import RoomSimulation
from robo_rl.judge.scenes import Surroundings, scene_for
from robo_rl.maps.solids import centres, fields
from robo_rl.physics.mujoco_solids import geom_fields
from robo_rl.policy.runtime import Policy
from robo_rl.robots.description import Array, Robot
from robo_rl.viewer.player import Control, Player
from robo_rl.viewer.stage import drawable

FRAME_TIME = 0.02  # s. A policy's tick may be ten times that, so poses in between are shown
SEED = 2  # of the layout
RESTS_FOR = 1.5  # s at the goal, or after a mishap
GREEN, BLUE = [0.15, 0.67, 0.35, 1], [0.1, 0.3, 0.9, 0.7]


class RoomPlayer(Player):
    simulation: RoomSimulation
    overview: float

    def __init__(self, policy: Policy, robot: Robot, engine: str, around: Surroundings, inner: Policy | None) -> None:
        self.robot, self.terrain, self.crossing, self.follows_point, self.floor = robot, None, None, False, 0.0
        self.scene = scene = scene_for(
            policy, robot, around.crowd if policy.metadata.task == "swarm" else 1, SEED, around
        )
        self.simulation = RoomSimulation(policy, robot, engine, 0, None, scene, inner)
        self.title, self.fields = f"{policy.metadata.task} on {robot.name}", policy.metadata.command
        self.time, self._rng, self.solids = 0.0, np.random.default_rng(0), scene.solids_of(0)
        places = np.vstack([self.solids[:, :2], scene.starts[:, :2], scene.goals[:, :2]])
        ends = zip("xy", places.min(0).tolist(), places.max(0).tolist(), scene.goals[0].round(2).tolist(), strict=False)
        self.controls = [Control(*each) for each in ends] if scene.crowd == 1 else []
        self.overview = 11.0 if scene.crowd > 1 else 4.5 if robot.rotors else 3 * self.simulation.lidar.outline.scale
        self.spec = drawable(robot)
        self._furnish()
        self.reset()

    def _furnish(self) -> None:
        """Bodies that `pose` moves: the goals, a ball around each craft of a crowd, and the solids that swing."""
        world, shown = self.spec.worldbody, self.solids.copy()
        self._balls = self.scene.crowd * (self.scene.crowd > 1)
        marker = self.overview / 150
        for colour, radius in [(GREEN, marker)] * len(self.scene.goals) + [(BLUE, 1.5 * marker)] * self._balls:
            world.add_body(mocap=True).add_geom(size=[radius, 0, 0], rgba=colour)
        top = self.scene.goals[:, 2].max() + 0.1 if self.robot.rotors else math.inf  # so that one can look in
        shown[:, 7] = np.minimum(fields(shown).high, top)
        self._heights, values = centres(shown, 0.0)[:, 2], geom_fields(shown)
        for index, moves in enumerate(fields(shown).rate != 0):
            own = {name: rows[index] for name, rows in values.items()} | {"type": mujoco.mjtGeom(values["type"][index])}
            (world.add_body(mocap=True) if moves else world).add_geom(**own | ({"pos": [0] * 3} if moves else {}))

    @property
    def dt(self) -> float:
        return FRAME_TIME

    @property
    def crossing_seconds(self) -> float | None:
        return 25.0 if self.scene.crowd == 1 else 12.0

    def reset(self) -> None:
        self.simulation.place()
        self.simulation.start()
        self.simulation.world.trail = self._trail = deque([self.simulation.world.sensed.clone()])
        self._along, self._rested, self._refusal, self._asked = 0.0, 0.0, "", self.scene.goals[0, :2].round(2).tolist()
        self._clock = 0.0

    def steer(self, values: dict[str, float]) -> None:
        if not values:
            self.follow_tour()
        elif (asked := [values["x"], values["y"]]) != self._asked:
            self._asked, self._refusal = asked, ""
            try:
                self.simulation.aim(0, np.r_[asked, self.simulation.goals[0, 2:]])
            except InputError as error:
                self._refusal = str(error)

    def step(self) -> None:
        self.time, self._clock = self.time + FRAME_TIME, self._clock + FRAME_TIME
        self._along += FRAME_TIME / self.simulation.world.dt
        while self._along > 1 + 1e-6 or len(self._trail) < 2:
            if len(self._trail) < 2:
                self.simulation.step()
            else:
                self._trail.popleft()
                self._along -= 1
        if not np.isfinite(self.simulation.distances).all():
            self.reset()

    def follow_tour(self) -> None:
        """It starts again once all are there."""
        simulation = self.simulation
        there = simulation.distances < max(simulation.lidar.outline.tolerance, 0.2 * bool(self.robot.rotors))
        self._rested = (self._rested + FRAME_TIME) * bool((there | simulation.mishaps).all())
        if self._rested > RESTS_FOR:
            self.reset()

    @property
    def command(self) -> dict[str, float]:
        return dict(zip("xyz", self.simulation.goals[0].tolist(), strict=False))

    def status(self) -> str:
        simulation = self.simulation
        touched = f"; {simulation.mishaps.sum()} touched something" * bool(simulation.mishaps.any())
        return self._refusal or f"{simulation.distances.max():.2f} m to go{touched}"

    def _shown(self) -> Array:
        """Each robot's sensed fields, at the moment that is drawn."""
        return self._trail[0].lerp(self._trail[min(1, len(self._trail) - 1)], self._along).double().numpy()

    def pose(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        shown, rows, goals = self._shown(), self.simulation.engine.rows, self.simulation.goals
        data.qpos[:] = np.r_[shown[0, :7], shown[0, rows["joint_pos"]]]
        swinging = np.c_[centres(self.solids, self._clock)[:, :2], self._heights][fields(self.solids).rate != 0]
        data.mocap_pos[:] = np.vstack([np.c_[goals, np.zeros(len(goals))][:, :3], shown[: self._balls, :3], swinging])
        mujoco.mj_kinematics(model, data)

    def close(self) -> None:
        self.simulation.close()

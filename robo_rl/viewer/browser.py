"""The live 3D view, with a slider for each command field and buttons to push and reset the robot."""

import contextlib
import io
import queue
import socket
import time
from collections.abc import Callable

import mujoco
import numpy as np
import trimesh
import viser

from robo_rl.errors import InputError
from robo_rl.physics.terrain import Terrain
from robo_rl.viewer.player import Player

FRAME_SECONDS = 1 / 30
MAP_POINTS = 300  # along each side of a height map, at most: a browser is slow to draw more


def serve(player: Player, host: str, port: int, seconds: float | None, on_ready: Callable[[str], None]) -> None:
    """Runs in real time until `seconds` have passed, or Ctrl-C."""
    try:
        if not 0 <= port <= 65535:
            raise OSError(0, "the port must be from 0 to 65535")
        socket.create_server((host, 0)).close()  # viser would hang on an address that it can't bind
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}. Change --host or --port") from None
    with contextlib.redirect_stdout(io.StringIO()):  # its own banner
        server = viser.ViserServer(host, port, label="robo-rl", verbose=False)
    try:
        view = _View(server, player)
        on_ready(f"http://{host}:{server.get_port()}")
        with contextlib.suppress(KeyboardInterrupt):
            _run(view, player, seconds)
    finally:
        with contextlib.redirect_stdout(io.StringIO()):
            server.stop()


def _run(view: "_View", player: Player, seconds: float | None) -> None:
    due = time.monotonic()
    while seconds is None or player.time < seconds:
        view.apply_input()
        ticks = max(round(FRAME_SECONDS / player.dt), 1)
        for _ in range(ticks):
            player.step()
        view.draw()
        due = max(due + ticks * player.dt, time.monotonic())  # a slow machine plays slowly
        time.sleep(max(due - time.monotonic(), 0))


def _mesh(kind: mujoco.mjtGeom, size: np.ndarray) -> trimesh.Trimesh:
    if kind == mujoco.mjtGeom.mjGEOM_BOX:
        return trimesh.creation.box(2 * size)
    if kind == mujoco.mjtGeom.mjGEOM_CYLINDER:
        return trimesh.creation.cylinder(size[0], 2 * size[1])
    if kind == mujoco.mjtGeom.mjGEOM_CAPSULE:
        return trimesh.creation.capsule(2 * size[1], size[0], count=[12, 12])
    return trimesh.creation.icosphere(2).apply_scale(size if kind == mujoco.mjtGeom.mjGEOM_ELLIPSOID else size[0])


def terrain_mesh(terrain: Terrain) -> trimesh.Trimesh:
    if terrain.blocks:
        box = trimesh.creation.box()
        far, left, upper = (box.vertices > 0).astype(int).T
        corners = [np.c_[np.take(b.x, far), np.take(b.y, left), np.take(b.top, far) * upper] for b in terrain.blocks]
        faces = [box.faces + index * len(box.vertices) for index in range(len(corners))]
        return trimesh.Trimesh(np.vstack(corners), np.vstack(faces), process=False)
    kept = [np.linspace(0, count - 1, min(count, MAP_POINTS)).round().astype(int) for count in terrain.heights.shape]
    x, y = np.meshgrid(*kept, indexing="ij")
    points = np.stack(
        [x * terrain.cell + terrain.origin[0], y * terrain.cell + terrain.origin[1], terrain.heights[x, y]], 2
    )
    ids = np.arange(x.size).reshape(x.shape)
    squares = np.stack([ids[:-1, :-1], ids[1:, :-1], ids[1:, 1:], ids[:-1, 1:]], 2).reshape(-1, 4)
    return trimesh.Trimesh(points.reshape(-1, 3), squares[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3), process=False)


class _View:
    """The scene is drawn about the robot, so the camera follows it and stays free to orbit."""

    def __init__(self, server: viser.ViserServer, player: Player) -> None:
        self.server, self.player, size = server, player, player.robot.size
        self.model = player.spec.compile()
        self.data = mujoco.MjData(self.model)
        self.requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()  # buttons call from other threads
        self.world = server.scene.add_frame("/world", show_axes=False)
        self.grid = server.scene.add_grid(
            "/world/ground", 20, 20, cell_size=0.25, section_size=1.0, shadow_opacity=0.25
        )
        if player.terrain:
            mesh = terrain_mesh(player.terrain)
            server.scene.add_mesh_simple(
                "/world/terrain",
                np.asarray(mesh.vertices),
                np.asarray(mesh.faces),
                color=(190, 170, 135),
                flat_shading=True,
            )
        self.links = [server.scene.add_frame(f"/world/{body}", show_axes=False) for body in range(self.model.nbody)]
        for index in range(self.model.ngeom):
            self._add_shape(index)
        self.marker = server.scene.add_icosphere(
            "/world/setpoint", 0.15 * size, (40, 170, 90), visible=player.follows_point
        )
        height = player.robot.stand_height if player.robot.feet else 0.0
        distance = 7 * size if player.follows_point else max(1.6 * size, 2 * height)
        server.initial_camera.position = (distance, -1.3 * distance, height + 0.5 * distance)
        if player.overview:
            server.initial_camera.position = (-0.5 * player.overview, -0.3 * player.overview, player.overview)
        server.initial_camera.look_at = (0.0, 0.0, 0.6 * height)

        server.gui.configure_theme(show_logo=False, show_share_button=False, control_width="large")
        server.gui.add_text("Policy", player.title, disabled=True)
        self.status = server.gui.add_text("Measured", "", disabled=True)
        self.sliders = {
            control.name: server.gui.add_slider(
                control.name, round(control.low, 2), round(control.high, 2), 0.01, control.rest
            )
            for control in player.controls
        }
        for label, action, hint in (
            ("Push", player.push, player.push_hint),
            ("Stop", self._rest, "Put the sliders back"),
            ("Reset", self._reset, "Put the robot and the sliders back"),
        ):
            server.gui.add_button(label, hint=hint).on_click(self._queued(action))

    def _queued(self, action: Callable[[], None]) -> Callable[[object], None]:
        return lambda _: self.requests.put(action)

    def _add_shape(self, index: int) -> None:
        geom = self.model.geom(index)
        red, green, blue, alpha = self.model.mat_rgba[geom.matid[0]] if geom.matid[0] >= 0 else geom.rgba
        if alpha > 0:
            mesh = _mesh(mujoco.mjtGeom(geom.type[0]), geom.size)
            self.server.scene.add_mesh_simple(
                f"/world/{geom.bodyid[0]}/{index}",
                np.asarray(mesh.vertices),
                np.asarray(mesh.faces),
                color=(int(255 * red), int(255 * green), int(255 * blue)),
                flat_shading=True,
                wxyz=geom.quat,
                position=geom.pos,
            )

    def _rest(self) -> None:
        for control in self.player.controls:
            self.sliders[control.name].value = control.rest  # type: ignore[misc]

    def _reset(self) -> None:
        self._rest()
        self.player.reset()

    def apply_input(self) -> None:
        while not self.requests.empty():
            self.requests.get()()
        self.player.steer({name: slider.value for name, slider in self.sliders.items()})

    def draw(self) -> None:
        player, data = self.player, self.data
        player.pose(self.model, data)
        with self.server.atomic():
            self.world.position = -(data.xpos[1] if player.follows_point else np.r_[data.xpos[1, :2], player.floor])
            self.grid.position = data.xpos[1].round() * [1, 1, 0]
            for link, pos, quat in zip(self.links[1:], data.xpos[1:], data.xquat[1:], strict=True):
                link.position, link.wxyz = pos.copy(), quat.copy()
            if player.follows_point:
                self.marker.position = player.setpoint
            self.status.value = player.status()  # type: ignore[misc]

"""A clip on its robot, as one picture of many moments."""

from contextlib import closing

import mujoco
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from robo_rl.motions.clip import Clip
from robo_rl.motions.footing import centres_of_mass, turns_of, yaw_of
from robo_rl.rendering.figure import drawable, drawn_bounds
from robo_rl.rendering.renderer import Renderer
from robo_rl.rendering.stage import INK, lay_ground, light
from robo_rl.robots.description import Robot
from robo_rl.scenes.scene import Scene

WIDTH, HEIGHT = 240, 300  # of each moment
COLUMNS, ROWS = 8, 3
FIELD_OF_VIEW = 30.0  # degrees


def film_strip(robot: Robot, clip: Clip) -> Image.Image:
    """The camera follows the robot, and keeps the direction that it has to the first frame."""
    spec = drawable(robot)
    low, high = drawn_bounds(robot, spec)
    light(spec, robot.size)
    lay_ground(spec, Scene(robot))
    spec.visual.global_.fovy = FIELD_OF_VIEW
    frames = np.linspace(0, len(clip.qpos) - 1, COLUMNS * ROWS).round().astype(int)
    centres = centres_of_mass(robot, clip.qpos[frames])
    picture = Image.new("RGB", (COLUMNS * WIDTH, ROWS * HEIGHT))
    with closing(Renderer(spec, WIDTH, HEIGHT)) as renderer:
        view = renderer.view
        view.azimuth, view.elevation = 150 + np.degrees(yaw_of(turns_of(clip.base_quat[0]))), -12
        view.distance = 0.66 * np.linalg.norm((high - low) * [1.3, 1.3, 1]) / np.tan(np.radians(FIELD_OF_VIEW / 2))
        for index, (frame, centre) in enumerate(zip(frames, centres, strict=True)):
            renderer.data.qpos[:] = clip.qpos[frame]
            mujoco.mj_kinematics(renderer.model, renderer.data)
            view.lookat = [*centre[:2], max(centre[2], np.median(centres[:, 2]))]
            panel = renderer.draw()
            pen = ImageDraw.Draw(panel)
            pen.text((8, 6), f"{frame / clip.fps:.2f} s", INK, ImageFont.load_default(16))
            pen.rectangle((0, 0, WIDTH - 1, HEIGHT - 1), outline="white")
            picture.paste(panel, (index % COLUMNS * WIDTH, index // COLUMNS * HEIGHT))
    return picture

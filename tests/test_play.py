import re
import signal
import subprocess
from contextlib import contextmanager

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from robo_rl.physics.terrain import Block, Terrain
from robo_rl.robots.read import ReadOptions
from robo_rl.viewer.browser import terrain_mesh
from robo_rl.viewer.player import Player
from support import PROGRAM, ROOT, rewritten

CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
CHROMIUM_FLAGS += ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
# Drawn in software as fast as it can be, the scene takes every core from the simulation and from the page's controls.
FEW_FRAMES = """
    window.requestAnimationFrame = (draw) => setTimeout(() => draw(performance.now()), 1000);
    window.cancelAnimationFrame = clearTimeout;
"""


@contextmanager
def playing(policy, chromium):
    command = [*PROGRAM, "play", policy, "--port", "18431"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
            page = browser.new_page(viewport={"width": 900, "height": 560})
            page.add_init_script(FEW_FRAMES)
            page.set_default_timeout(90_000)
            page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
            page.goto(url)
            yield page
            browser.close()
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()


def measured(page, pattern):
    expect(page.get_by_role("textbox", disabled=True).last).to_have_value(re.compile(pattern), timeout=90_000)


def slide(page, index, key):
    page.get_by_role("slider").nth(index).focus()
    page.keyboard.press(key)


def test_slider_steers_the_go2_and_stop_halts_it(program):
    with playing("walk-go2", program("chromium")) as page:
        measured(page, r"vx .0\.00")
        slide(page, 0, "End")
        measured(page, r"vx \+(0\.9|1\.0)")
        page.get_by_role("button", name="Stop").click()
        measured(page, r"vx .0\.00")


def test_push_moves_the_crazyflie_and_it_comes_back(program):
    with playing("fly-crazyflie", program("chromium")) as page:
        measured(page, r"^0\.0[01] m")
        # A push is over within a second, which a page drawn in software can miss. So keep pushing until it shows.
        push = """() => {
            [...document.querySelectorAll("button")].find((button) => button.innerText === "Push").click();
            const boxes = [...document.querySelectorAll("input:disabled")];
            return boxes.some((box) => /^(?!0\\.0[01]).* m from/.test(box.value));
        }"""
        page.wait_for_function(push, polling=500)
        measured(page, r"^0\.0[01] m")


@pytest.mark.parametrize(("policy", "suffix"), [("walk-go2", "mp4"), ("walk-go2", "png"), ("fly-crazyflie", "gif")])
def test_video_shows_motion(cli, tmp_path, policy, suffix):
    path = tmp_path / "my videos" / f"tour.{suffix}"
    assert cli("play", policy, "--video", path, "--seconds", 0.8)[0] == 0
    if suffix == "mp4":
        _, *frames = imageio_ffmpeg.read_frames(str(path))
        first, last = (np.frombuffer(frames[index], np.uint8).reshape(400, 640, 3) for index in (0, -1))
        assert len(frames) == 20
    elif suffix == "gif":
        with Image.open(path) as animation:
            first = np.array(animation.convert("RGB"))
            animation.seek(19)
            last = np.array(animation.convert("RGB"))
    else:
        strip = np.array(Image.open(path))
        first, last = strip[:400, :640], strip[400:, -640:]
    below_caption = np.abs(first.astype(int) - last)[len(first) // 4 :]
    assert below_caption.mean() > 2


def test_a_policy_plays_on_the_ground_that_it_trained_on(tmp_path):
    def on_slopes(metadata):
        metadata["provenance"]["config"]["terrain"] = "slopes"

    policy = rewritten(ROOT / "policies" / "walk-go2.onnx", tmp_path / "policy.onnx", on_slopes)
    assert Player(policy, None, "mujoco", {"terrain": "flat"}, ReadOptions()).terrain is None
    player = Player(policy, None, "mujoco", {"max_slope": 6}, ReadOptions())
    while player.time < 0.5 * player.crossing_seconds:
        player.follow_tour()
        player.step()
    _, aside, height = player.simulation.engine.base_pos[0].tolist()
    assert (player.floor, height - player.floor, aside) == pytest.approx((0.2, 0.3, 0), abs=0.07)


def test_a_film_strip_shows_the_terrain(cli, tmp_path):
    assert cli("play", "walk-go2", "--terrain", "stairs", "--video", tmp_path / "a.png", "--seconds", 0.2)[0] == 0
    red, _, blue = np.array(Image.open(tmp_path / "a.png"), int).T
    assert (red > blue + 20).mean() > 0.05  # only blocks are brown


def test_the_browser_gets_the_terrains_shape():
    ramp = terrain_mesh(Terrain.of_blocks([Block((1, 3), (0, 1), (0, 0.5)), Block((3, 4), (0, 1), (0.5, 0.5))], 0.1))
    assert (ramp.volume, ramp.bounds.tolist()) == (pytest.approx(1.0), [[1, 0, 0], [4, 1, 0.5]])
    slope = terrain_mesh(Terrain(np.outer(np.arange(1000), np.ones(3)).astype(np.float32) * 0.1, 0.1, (-5, 2)))
    assert slope.bounds == pytest.approx(np.array([[-5, 2, 0], [94.9, 2.2, 99.9]]))
    assert slope.face_normals.mean(0) == pytest.approx([-0.707, 0, 0.707], abs=1e-3)

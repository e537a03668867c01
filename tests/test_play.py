import re
import signal
import subprocess
from contextlib import contextmanager

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from support import PROGRAM

CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
CHROMIUM_FLAGS += ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]


@contextmanager
def playing(policy, chromium):
    command = [*PROGRAM, "play", policy, "--port", "18431"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
            page = browser.new_page(viewport={"width": 900, "height": 560})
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

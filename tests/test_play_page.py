"""`play`'s page in Chromium, with real key, pointer and touch events."""

import http.client
import re
import signal
import threading
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from browsers import DESKTOP, PHONE, chromium, opened, picture, pixels_of, scrolls_sideways, smallest_text
from consoles import socket_of
from processes import started
from robo_rl.trials.drawing import GOAL
from robo_rl.viewer.browser import serve
from test_play import operator_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser(program):
    with chromium(program("chromium")) as launched:
        yield launched


@contextmanager
def served(operator):
    """Gives the address. The end comes as Ctrl-C does."""
    addresses, ready, over, pose = [], threading.Event(), threading.Event(), operator.pose

    def interruptible(*arguments):
        if over.is_set():
            raise KeyboardInterrupt
        pose(*arguments)

    operator.pose = interruptible
    thread = threading.Thread(
        target=serve, args=(operator, "127.0.0.1", 0, None, lambda url: (addresses.append(url), ready.set()))
    )
    thread.start()
    try:
        assert ready.wait(60)
        yield addresses[0]
    finally:
        over.set()
        thread.join()


@contextmanager
def playing(browser, policy, device=DESKTOP):
    with closing(operator_of(policy)) as operator, served(operator) as url, opened(browser, url, device) as page:
        expect(page.locator("#banner")).to_be_hidden()
        yield page, operator


def shows(page, pattern):
    expect(page.locator("#status")).to_have_text(re.compile(pattern))


def box(page, name):
    return page.get_by_role("textbox", name=re.compile(f"^{name} "))


def type_in(page, name, text):
    box(page, name).click(click_count=3)
    page.keyboard.type(text, delay=60)  # so that states arrive between the keys
    page.keyboard.press("Enter")


def press(page, name):
    page.get_by_role("button", name=name).click()


def until(page, condition):
    for _ in range(900):
        if condition():
            return
        page.wait_for_timeout(100)
    pytest.fail("it never happened")


def runs_for(page, operator, seconds):
    end = operator.time + seconds
    until(page, lambda: operator.time > end)


def pixel_of(page, point):
    return dict(zip("xy", page.evaluate("(point) => page.view.pixel(point)", [*map(float, point)]), strict=True))


def test_typing_sliding_stopping_and_pausing_a_walk(browser):
    with playing(browser, "walk-go2") as (page, operator):
        assert page.title() == "walk on go2 · robo-rl play"
        assert page.locator(".unit").all_inner_texts() == ["m/s", "m/s", "rad/s"]
        page.get_by_role("slider", name="vx, m/s").press("End")
        shows(page, r"vx \+(0\.9|1\.0)")
        press(page, "Pause")
        expect(page.locator("#banner")).to_have_text("Paused")
        paused_at = operator.time
        for typed, value in [("-0.5", -0.5), ("0,25", 0.25), ("\N{MINUS SIGN}.3 m/s", -0.3), ("7", 1)]:
            type_in(page, "vx", typed)
            until(page, lambda value=value: operator.command["vx"] == pytest.approx(value))
            expect(box(page, "vx")).to_have_value(str(value))
        expect(page.locator("#note")).to_have_text("vx goes from -1 to 1 m/s")
        type_in(page, "vx", "fast")
        expect(page.locator("#note")).to_contain_text("no number")
        assert (operator.command["vx"], operator.time) == (1, paused_at)
        press(page, "Play")
        page.keyboard.press("Escape")
        shows(page, r"vx .0\.00")


def test_a_tap_sets_a_goal_that_can_be_seen_and_one_on_a_wall_is_refused(browser):
    with playing(browser, "navigate-turtlebot3", PHONE) as (page, operator):
        press(page, "Pause")
        assert (smallest_text(page) >= 12, scrolls_sideways(page)) == (True, False)
        ring = pixels_of(picture(page), GOAL)
        assert np.ptp(ring, axis=0).min() >= 20

        goal, wall = operator.goals[0], operator.stage.solids[0]
        page.locator("canvas").tap(position=pixel_of(page, [*wall[:2], wall[7] / 2]))
        expect(page.locator("#note")).to_contain_text("That is an obstacle")
        type_in(page, "y", "99")
        expect(page.locator("#note")).to_contain_text("in or against an obstacle")
        assert operator.goals[0].tolist() == goal.tolist()

        start = operator.mission.layouts.starts[0]
        page.locator("canvas").tap(position=pixel_of(page, [*start, 0]))
        until(page, lambda: np.linalg.norm(operator.goals[0, :2] - start) < 0.05)
        expect(box(page, "x")).to_have_value(f"{operator.goals[0, 0]:.3f}".rstrip("0"))


def test_a_drag_turns_the_view_and_a_click_sends_the_craft(browser):
    with playing(browser, "fly-crazyflie") as (page, operator):
        page.mouse.move(100, 400)
        page.mouse.down()
        page.mouse.move(250, 400, steps=3)
        page.mouse.up()
        runs_for(page, operator, 0.3)
        assert (operator.goals.tolist(), page.evaluate("page.view.turn")) == ([[0, 0, 1]], pytest.approx(-2))
        press(page, "Pause")
        expect(page.locator("#banner")).to_have_text("Paused")
        page.locator("canvas").click(position=pixel_of(page, [0.3, -0.2, 1]))
        until(page, lambda: operator.goals[0] == pytest.approx([0.3, -0.2, 1], abs=0.02))
        press(page, "Push")
        until(page, lambda: operator.simulation.engine.base_lin_vel.norm() > 0.3)
        page.keyboard.press("p")
        shows(page, r"^0\.0[01] m")


def test_the_lift_waits_for_the_page_and_stop_holds_the_arm(browser):
    with closing(operator_of("lift-so101")) as operator, served(operator) as url:
        with connect(socket_of(url), proxy=None) as unseen:
            for _ in range(10):
                unseen.recv(30)
        assert operator.time == 0
        with opened(browser, url) as page:
            shows(page, "success")
            press(page, "Stop")
            expect(page.locator("#banner")).to_have_text("Stopped")
            runs_for(page, operator, 2.5)
            assert operator.status().endswith("success")
            press(page, "Let the policy go on")
            shows(page, r"is 0\.0 cm up")


def test_only_the_printed_address_opens_it_and_the_page_tells_of_the_end(browser):
    with started("play", "fly-crazyflie", "--port", 0) as process:
        url = re.search(r"http://127\.0\.0\.1\S+", process.stdout.readline())[0]
        address = urlsplit(url)
        for link, origin in [(url, "https://example.com"), (url, "null"), (url.partition("=")[0], None)]:
            with pytest.raises(InvalidStatus, match="403"):
                connect(socket_of(link), origin=origin, proxy=None)
        for path, host, status in [("/", address.netloc, 403), (f"/?{address.query}", "example.com", 403)]:
            with closing(http.client.HTTPConnection(address.netloc)) as plain:
                plain.request("GET", path, headers={"Host": host})
                assert plain.getresponse().status == status
        for text in ["[]", "{", '{"type": "close"}', '{"type": "set", "name": "x", "value": NaN}', "[" * 1000]:
            with connect(socket_of(url), proxy=None) as link, pytest.raises(ConnectionClosed, match="not understand"):
                link.send(text)
                while True:
                    link.recv(30)

        with opened(browser, url) as page:
            shows(page, "from the goal")
            process.send_signal(signal.SIGSTOP)
            expect(page.locator("#banner")).to_contain_text("not answering")
            process.send_signal(signal.SIGCONT)
            expect(page.locator("#banner")).to_be_hidden()
            process.send_signal(signal.SIGINT)
            expect(page.locator("#banner")).to_contain_text("robo-rl play has stopped")
            expect(page.get_by_role("button", name="Stop")).to_be_disabled()
        assert (process.wait(60), process.stderr.read()) == (0, "")

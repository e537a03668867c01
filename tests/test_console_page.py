"""The console's page in Chromium, with real key, pointer and touch events."""

import io
import re
import signal
import time
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import robo_rl
from browsers import CHROMIUM_FLAGS
from consoles import SMALL, client_of, finished, teaching, teaching_here
from processes import eventually
from test_feetech import arm

pytestmark = pytest.mark.slow

# Chromium has no way to plug a gamepad in, so this one is made up.
GAMEPAD = """window.pad = {axes: [0, 0, 0, 0], mapping: "standard",
    buttons: [...Array(16)].map(() => ({pressed: false, value: 0}))};
    navigator.getGamepads = () => [null, window.pad]"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    out = tmp_path_factory.mktemp("page") / "run"
    with teaching(out, *SMALL, "--episode-seconds", 600, "--learner.updates-per-step", 0.1) as process:
        yield process
        finished(process)


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=CHROMIUM_FLAGS[:4])


@contextmanager
def page_of(console, browser):
    page, problems = browser.new_page(viewport={"width": 1280, "height": 800}, has_touch=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on(
        "request",
        lambda request: re.match(r"(blob:)?http://127\.0\.0\.1|data:", request.url) or problems.append(request.url),
    )
    page.goto(console.url)
    expect(page.locator("#model")).to_be_visible()
    try:
        yield page
    finally:
        page.close()
    assert not problems


@pytest.fixture
def page(console, browser):
    with page_of(console, browser) as page:
        page.keyboard.press("2")
        shows(page, "The policy is driving")
        yield page


def shows(page, text):
    expect(page.locator("#banner")).to_contain_text(text)


def tool_of(console):
    return np.array(state_of(console)["tool"])


def state_of(console, condition=lambda state: True):
    with client_of(console) as watcher:
        return watcher.until(condition)


def rows_pass(console, count):
    with client_of(console) as watcher:
        start = watcher.until(lambda _: True)["tick"]
        return watcher.until(lambda state: state["tick"] >= start + count)["rows"]


def history_of(console):
    with client_of(console) as watcher:
        watcher.until(lambda _: True)
        return watcher.history


def drives_of(page):
    """A list that gathers the motions which the page sends from now on."""
    page.evaluate("""window.motions = []; const sent = link.socket.send.bind(link.socket);
        link.socket.send = (text) => (motions.push(JSON.parse(text).motion), sent(text)); null""")
    return lambda: page.evaluate("motions.findLast(Boolean)")


def touch(page, fingers, kind, *names):
    boxes = {name: page.locator(name).bounding_box() for name in names}
    points = [{"x": box["x"] + 9, "y": box["y"] + 9, "id": sum(name.encode())} for name, box in boxes.items()]
    fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def test_keys_move_the_arm_and_the_correction_is_in_the_dataset(console, page):
    before = page.locator("#model").screenshot()
    page.keyboard.down("Space")
    shows(page, "You are driving")
    for key, side in (("a", 1), ("d", -1)):
        page.keyboard.down(key)
        eventually(lambda side=side: side * tool_of(console)[1] > 0.06)
        page.keyboard.up(key)
    page.keyboard.up("Space")
    shows(page, "The policy is driving")
    assert page.locator("#model").screenshot() != before
    page.keyboard.press("Enter")
    expect(page.locator("#episodes button").first).to_contain_text(re.compile(r"Success.*% corrected"))
    expect(page.locator("#success-rate")).to_have_text("100%")

    rows = robo_rl.Dataset(console.out).episode(0).columns
    operated = rows["intervention"]
    assert operated.any() and not operated[0] and not operated[-1]
    assert rows["executed_action"][operated] == pytest.approx(rows["operator_action"][operated], abs=0.02)
    assert np.ptp(rows["executed_action"][operated, 0]) > 0.3 and np.isfinite(rows["policy_action"]).all()

    page.locator("#episodes button").first.click()
    expect(page.locator("#replay-facts")).to_contain_text("the operator drove")
    expect(page.locator("#replay_wrist")).to_be_visible()
    page.get_by_role("button", name="Success from here").click()
    page.get_by_role("button", name="Discard episode").click()
    expect(page.locator("#keep")).to_contain_text("Restore episode")
    notes = robo_rl.Dataset(console.out).notes()
    assert notes.discarded == {0} and {*notes.marks.values()} == {False, True}
    page.get_by_role("button", name="Export policy").click()
    expect(page.locator("#notes")).to_contain_text("policy.onnx")
    expect(page.locator("#evaluation")).to_contain_text(re.compile("of 2 trials|Nothing has been learned"))
    assert robo_rl.load_policy(console.out).metadata.task == "lift"


@pytest.mark.parametrize("loss", ["focus", "tab"])
def test_losing_the_page_in_a_takeover_stops_the_arm(console, page, loss):
    page.keyboard.down("Space")
    page.keyboard.down("w")
    shows(page, "You are driving")
    with client_of(console) as watcher:
        page.close() if loss == "tab" else page.evaluate("dispatchEvent(new Event('blur'))")
        assert watcher.until(lambda state: state["driver"] != "operator")["mode"] == "pause"
    time.sleep(0.6)
    stopped = tool_of(console)
    time.sleep(0.5)
    assert tool_of(console) == pytest.approx(stopped, abs=0.003)


def test_a_double_enter_stores_one_success(console, page):
    rows_pass(console, 2)
    before = len(history_of(console))
    page.keyboard.press("Enter")
    page.wait_for_timeout(300)
    page.keyboard.press("Enter")
    expect(page.locator("#notes")).to_contain_text("had already ended")
    rows_pass(console, 3)
    assert len(history_of(console)) == before + 1


def test_a_demonstration_that_is_marked_after_letting_go_is_one(console, page):
    page.keyboard.press("p")
    shows(page, "Paused")
    page.keyboard.press("1")
    shows(page, "show it how")
    page.keyboard.down("Space")
    shows(page, "You are driving")
    page.keyboard.up("Space")
    shows(page, "show it how")
    page.keyboard.press("Enter")
    expect(page.locator("#episodes button").first).to_contain_text(re.compile("Success.*demonstration"))
    page.locator("#episodes button").first.click()
    expect(page.locator("#replay-facts")).to_contain_text("nobody drove")


def test_while_a_replay_is_open_the_keys_spare_the_live_episode(console, page):
    rows_pass(console, 2)
    page.keyboard.press("Backspace")
    expect(page.locator("#episodes button").first).to_contain_text("Failure")
    page.locator("#episodes button").first.click()
    rows, before = rows_pass(console, 11), len(history_of(console))
    page.evaluate(GAMEPAD + "; pad.buttons[0].pressed = true")
    for key in ("Delete", "Delete", "Enter", "Backspace"):
        page.keyboard.press(key)
    expect(page.locator("#keep")).to_contain_text("Restore episode")
    expect(page.locator("#notes")).to_contain_text("A replay is open")
    assert rows_pass(console, 3) > rows and len(history := history_of(console)) == before and not history[-1]["kept"]
    page.keyboard.press("x")
    expect(page.locator("#replay")).to_be_hidden()
    page.keyboard.press("Delete")
    expect(page.locator("#episodes button")).to_have_count(before + 1)


def test_the_controls_are_shown_as_free_once_the_other_console_is_silent(console, browser):
    with client_of(console, max_queue=None) as other, page_of(console, browser) as page:
        other.send("practise")
        expect(page.locator("#seat")).to_be_visible()
        expect(page.locator("#seat")).to_be_hidden()
        page.keyboard.down("Space")
        shows(page, "You are driving")
        page.keyboard.up("Space")


def test_dragging_turns_the_view(console, page):
    def picture():
        return np.asarray(Image.open(io.BytesIO(page.screenshot(clip=clip))), float)

    page.keyboard.press("p")
    shows(page, "Paused")
    rows_pass(console, 5)
    box = page.locator("#model").bounding_box()
    clip = box | {"y": box["y"] + 40, "width": box["width"] * 0.7, "height": box["height"] - 60}
    usual = picture()
    page.mouse.move(300, 250)
    page.mouse.down()
    page.mouse.move(600, 250)
    page.mouse.up()
    eventually(lambda: np.abs(picture() - usual).mean() > 4)
    page.mouse.dblclick(300, 250)
    eventually(lambda: np.abs(picture() - usual).mean() < 2)


def test_the_classifier_shows_its_progress(console, page):
    with client_of(console) as watcher:
        for _ in range(4):
            page.keyboard.press("2")
            watcher.until(lambda state: state["rows"] > 5)
            count = len(watcher.history)
            page.keyboard.press("Enter")
            watcher.until(lambda state, count=count: len(watcher.history) > count and state["rows"] < 5)
            page.evaluate(f"send('label', {{episode: {watcher.history[-1]['number']}, row: 5}})")
    page.keyboard.press("p")
    page.get_by_role("button", name="Train classifier").click()
    expect(page.locator("#classify")).to_be_disabled()
    eventually(lambda: 0 < page.locator("#classifier-job progress").evaluate("bar => bar.value") < 1)
    expect(page.locator("#classifier")).to_contain_text("precision", timeout=180_000)
    expect(page.locator("#classifier-job")).to_be_hidden()


def test_each_finger_adds_its_direction_and_the_last_one_hands_back(console, page):
    fingers, motion = page.context.new_cdp_session(page), drives_of(page)
    up, left = "[data-axis='2'][data-sign='1']", "[data-axis='1'][data-sign='1']"
    touch(page, fingers, "touchStart", up)
    touch(page, fingers, "touchStart", up, left)
    eventually(lambda: motion() == [0, 0.6, 0.6, 0, 0])
    state_of(console, lambda state: state["tool"][1] > 0.06 and state["tool"][2] > 0.11)
    touch(page, fingers, "touchEnd", up)
    eventually(lambda: motion() == [0, 0.6, 0, 0, 0])
    shows(page, "You are driving")
    touch(page, fingers, "touchEnd")
    shows(page, "The policy is driving")
    touch(page, fingers, "touchStart", up)
    shows(page, "You are driving")
    touch(page, fingers, "touchCancel")
    shows(page, "Paused")


def test_a_second_finger_stops_the_arm(page):
    fingers = page.context.new_cdp_session(page)
    touch(page, fingers, "touchStart", "#hold")
    shows(page, "You are driving")
    touch(page, fingers, "touchStart", "#hold", "#stop")
    shows(page, "Stopped: emergency stop")
    touch(page, fingers, "touchEnd")
    page.get_by_role("button", name="Arm the robot").click()
    shows(page, "Paused")


def test_a_gamepad_steers_marks_and_stops(console, page):
    motion = drives_of(page)
    page.evaluate(GAMEPAD + "; pad.mapping = ''; pad.buttons[5].pressed = true")
    expect(page.locator("#odd-pad")).to_be_visible()
    shows(page, "The policy is driving")
    page.evaluate("pad.mapping = 'standard'; pad.axes = [0.25, -0.5, 0.05, 1]; pad.buttons[7].value = 0.75")
    eventually(lambda: motion() == [0.5, -0.25, -1, 0, -0.75])
    state_of(console, lambda state: state["driver"] == "operator" and state["tool"][2] < 0.06)
    page.evaluate("pad.buttons[5].pressed = false")
    shows(page, "The policy is driving")

    before = len(history_of(console))
    page.evaluate("pad.buttons[1].pressed = true")  # and it stays down
    rows_pass(console, 15)
    assert [episode["outcome"] for episode in history_of(console)[before:]] == ["failure"]

    page.evaluate("pad.buttons[5].pressed = true")
    shows(page, "You are driving")
    page.evaluate("window.unplugged = pad; window.pad = null; dispatchEvent(new Event('gamepaddisconnected'))")
    shows(page, "Paused")
    page.evaluate("window.pad = unplugged; pad.buttons.forEach((button, index) => (button.pressed = index == 8))")
    shows(page, "Stopped: emergency stop")
    page.get_by_role("button", name="Arm the robot").click()
    shows(page, "Paused")


def test_a_leader_arm_steers_while_space_is_held_and_its_loss_pauses(browser, tmp_path, monkeypatch):
    """The leader is the emulator of a servo bus."""
    monkeypatch.setattr("robo_rl.teaching.leader.STALE", 3)  # a shared machine can stall for a moment
    monkeypatch.setattr("robo_rl.teaching.actor.SILENCE", 60)
    with arm(tmp_path) as leader:
        settings = {"leader": leader.options["port"], "leader_calibration": leader.options["calibration"]}
        settings |= {"reward": "operator", "reset": "operator", "episode_seconds": 600, "policy": "lift-so101"}
        settings |= {"learner.width": 16, "learner.updates_per_step": 0.01}
        leader.order(*(f"move {joint} 0" for joint in ("shoulder_pan", "shoulder_lift", "elbow_flex")))
        with teaching_here(tmp_path / "run", **settings) as console, page_of(console, browser) as page:
            expect(page.get_by_label("Follow the leader arm")).to_be_checked()
            page.keyboard.down("Space")
            shows(page, "You are driving")
            start = tool_of(console)[1]
            leader.order(f"move shoulder_pan {0.15 * np.sign(start)}")  # toward the middle
            state_of(console, lambda state: (start - state["tool"][1]) * np.sign(start) > 0.02)
            page.keyboard.up("Space")

            expect(page.locator("#evaluation")).to_contain_text("the starting one: not tried yet")
            page.keyboard.press("2")
            shows(page, "in a trial of how it started")
            page.evaluate("keyStep('next'); document.getElementById('ready').hidden = false; keyStep('next')")
            shows(page, "Put the object back")  # a double press has not started the next episode
            expect(page.locator("#evaluation")).to_contain_text("the starting one: 0 of 1 trials")
            expect(page.locator("#episodes button")).to_contain_text("trial")

            page.keyboard.down("Space")
            shows(page, "You are driving")
            leader.order("unplug elbow_flex")
            expect(page.locator("#notes")).to_contain_text("the leader arm does not answer")
            shows(page, "Paused")


def test_the_page_says_when_the_robot_does_not_answer(console, page):
    console.send_signal(signal.SIGSTOP)
    try:
        shows(page, "No answer from the robot")
    finally:
        console.send_signal(signal.SIGCONT)
    shows(page, "The policy is driving")


def test_escape_stops_the_arm_until_it_is_armed_again(page):
    page.keyboard.press("Escape")
    shows(page, "Stopped: emergency stop")
    page.get_by_role("button", name="Arm the robot").click()
    shows(page, "Paused")

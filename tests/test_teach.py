"""`robo-rl teach` as a process: its server's guards, its two processes' deaths, and real drivers."""

import http.client
import os
import re
import shutil
import signal
import sys
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

import robo_rl
from consoles import SMALL, client_of, finished, teaching, teaching_here
from processes import QUICK, eventually, safety_flags
from robo_rl.policy.verdicts import Verdict, record
from robo_rl.teaching.actor import Actor
from robo_rl.teaching.controls import Controls
from support import ROOT, video_of
from test_feetech import arm

sys.path.insert(0, str(ROOT / "sim"))
from scripted_operator import operate

pytestmark = pytest.mark.slow

LEFT = [0, 0.5, 0, 0, 0]


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    with teaching(tmp_path_factory.mktemp("console") / "my run", *SMALL) as process:
        yield process
        finished(process)


def status_of(url, path=None, **headers):
    parts = urlsplit(url)
    link = http.client.HTTPConnection(parts.hostname, parts.port, timeout=30)
    link.request("GET", path or f"/?{parts.query}", headers=headers)
    return link.getresponse().status


def test_the_page_needs_the_token_and_the_servers_own_name(console):
    url = console.url
    assert url.startswith("http://127.0.0.1:") and status_of(url) == 200
    assert [status_of(url, path) for path in ("/", "/?token=", "/?token=%C3%A9", "/socket")] == [403] * 4
    assert status_of(url, f"/../teaching.yaml?{urlsplit(url).query}") == 404
    assert [status_of(url, Host=host) for host in ("example.test", "10.1.2.3", "localhost:1")] == [403, 403, 200]


@pytest.mark.parametrize("origin", ["http://example.test", "http://127.0.0.1:1", "null"])
def test_another_sites_page_cannot_connect(console, origin):
    with pytest.raises(InvalidStatus, match="403"), client_of(console, origin=origin):
        pass


def test_bad_messages_are_refused_and_a_huge_one_ends_the_connection(console):
    with client_of(console) as client:
        for data in (
            "{",
            b"\0",
            '{"type": "drive", "motion": [NaN, 0, 0, 0, 0]}',
            '{"type": "keep", "episode": 9999, "kept": true}',
        ):
            client.link.send(data)
        assert client.until(lambda _: len(client.texts) >= 4)["driver"] != "operator"
        client.link.send(" " * 2000)
        with pytest.raises(ConnectionClosed):
            client.until(lambda _: False)


def test_one_operator_drives_and_anyone_can_stop(console):
    with client_of(console) as first, client_of(console) as second:
        first.until(lambda state: state.get("driver") == "operator", LEFT)
        second.send("drive", motion=[0, -1, 0, 0, 0])
        assert second.hears("another console has the controls")["seat"] == "taken"
        second.send("stop")
        assert first.until(lambda state: state["safety"] == "safe")["cause"] == "emergency stop from the console"
        first.send("arm")
        assert first.until(lambda state: state["safety"] == "run")["mode"] == "pause"


def test_a_dropped_connection_in_a_takeover_stops_the_arm(console):
    with client_of(console) as watcher:
        with client_of(console) as operator:
            operator.send("practise")
            operator.until(lambda state: state["driver"] == "operator" and state["mode"] == "practise", LEFT)
            operator.link.socket.close()
        watcher.until(lambda state: state["driver"] == "operator")
        assert watcher.until(lambda state: state["driver"] != "operator")["mode"] == "pause"


def test_the_chosen_reward_is_stored(console):
    with client_of(console) as client:
        client.send("reward", source="operator")
        client.until(lambda state: state["reward_source"] == "operator")
    eventually(lambda: "reward: operator" in (console.out / "teaching.yaml").read_text())


def test_a_takeover_drives_the_next_tick_while_the_learner_is_busy(tmp_path, monkeypatch):
    """The order of arrivals and ticks is what counts, so the machine's pace does not."""
    events = []
    drive, tick = Controls.drive, Actor.tick

    def noted_tick(actor, sensed):
        events.append(entry := [])
        target = tick(actor, sensed)
        entry.append(actor.driver)
        return target

    monkeypatch.setattr(Controls, "drive", lambda *arguments: (drive(*arguments), events.append("arrived")))
    monkeypatch.setattr(Actor, "tick", noted_tick)
    monkeypatch.setattr("robo_rl.teaching.actor.SILENCE", 60)
    settings = {"episode_seconds": 1, "learner": {"updates_per_step": 1000}, "trials": 2}
    with teaching_here(tmp_path, **settings) as here, client_of(here) as client:
        client.send("practise")
        for _ in range(5):
            client.until(lambda state: state["learner"]["updates"] and state["driver"] == "policy", seconds=120)
            client.send("drive", motion=LEFT)
            assert client.until(lambda state: state["driver"] == "operator")["learner"]["owed"] > 0
            client.send("release")
    arrivals = [index for index, event in enumerate(events) if event == "arrived"]
    # A tick that was already beginning may take it too, and be followed by the release.
    assert len(arrivals) == 5 and all(["operator"] in (events[i - 1], events[i + 1]) for i in arrivals)


def learner_of(process):
    children = [
        int(pid) for path in Path(f"/proc/{process.pid}/task").glob("*/children") for pid in path.read_text().split()
    ]
    return next((pid for pid in children if b"learner" in Path(f"/proc/{pid}/cmdline").read_bytes()), None)


def test_either_process_can_die_with_nothing_lost(tmp_path):
    out = tmp_path / "run"
    with teaching(out, *SMALL, "--episode-seconds", 1) as process, client_of(process) as client:
        client.send("practise")
        client.until(lambda _: (out / "learner.safetensors").exists(), seconds=120)
        os.kill(hung := learner_of(process), signal.SIGSTOP)
        before = client.until(lambda state: state["learner"]["updates"] and len(client.history) > 2)["tick"]
        client.until(lambda state: state["tick"] > before + 5 and state["driver"] == "operator", LEFT)
        client.send("release")
        os.kill(hung, signal.SIGKILL)
        client.hears("will start again")
        client.send("practise")
        assert client.until(lambda state: state["learner"]["alive"])["learner"]["updates"] > 0
        client.until(lambda state: state["rows"] == 4)
        client.send("pause")
        client.until(lambda state: state["mode"] == "pause")
        orphan, episodes = learner_of(process), [episode.columns["joint_pos"] for episode in robo_rl.Dataset(out)]
        process.kill()
    with teaching(out, "--resume") as process:
        assert "set aside" in finished(process)
    assert not Path(f"/proc/{orphan}/fd/0").exists()
    after = [episode.columns["joint_pos"] for episode in robo_rl.Dataset(out)]
    assert all(np.array_equal(*pair) for pair in zip(episodes, after, strict=False)) and len(after) >= len(episodes) > 2
    assert robo_rl.load_policy(out).metadata.provenance["episodes"] == len(after)


@pytest.mark.long
def test_the_scripted_operators_demonstrations_are_cloned(tmp_path):
    with teaching(tmp_path / "shown", "--lockstep", "--learner.updates-per-step", 0.01) as process:
        history = operate(process.url, demonstrations=100, minutes=1.5)
        finished(process)
    assert all(episode["operated"] == episode["rows"] for episode in history)
    cloned = robo_rl.imitate(tmp_path / "shown", tmp_path / "cloned", updates=1500).policy
    assert robo_rl.check(cloned, trials=16).metrics["success"].value > 0.2


@pytest.mark.long
@pytest.mark.parametrize("meddles", [False, True])
def test_practice_leaves_a_good_policy_good(tmp_path, meddles):
    with teaching(tmp_path / "run", "--lockstep", "--policy", "lift-so101") as process:
        operate(process.url, demonstrations=0, minutes=2, corrects=False, meddles=meddles)
        assert re.search(r"starting (one|policy): \d+ of 80 trials", finished(process))
    files = ("lift-so101", tmp_path / "run" / "policy.onnx", tmp_path / "run" / "latest.onnx")
    before, *after = (robo_rl.check(file, trials=100).metrics["success"].value for file in files)
    assert min(after) >= before - 0.04


def test_a_real_arm_waits_to_be_armed_and_follows_a_leader(tmp_path):
    (tmp_path / "leader").mkdir()
    wrist = video_of(np.full((48, 64, 3), 90, np.uint8), tmp_path / "wrist.avi", 120)
    with arm(tmp_path) as follower, arm(tmp_path / "leader") as leader:
        words = [f"--{name.replace('_', '-')}={value}" for name, value in follower.options.items()]
        words += ["--leader", leader.options["port"], "--leader-calibration", leader.options["calibration"]]
        words += ["--sight.cameras", f"front={wrist}"]
        words += [
            "--sight.wrist",
            wrist,
            "--sight.frame-timeout",
            5,
            "--eyes",
            "lift-so101-camera",
            "--reward",
            "operator",
        ]
        with (
            teaching(tmp_path / "run", "--driver", "feetech", *words, *safety_flags(QUICK)) as process,
            client_of(process) as client,
        ):
            client.send("practise")
            assert client.hears("not armed")["safety"] == "passive" and client.about["real"]
            client.send("arm")
            client.until(lambda state: state["safety"] == "run" and "tool" in state)
            client.send("demonstrate")
            client.until(lambda state: state["tool"][1] > 0.05 and state["tool"][2] < 0.15, LEFT)
            client.send("release")
            rows = client.until(lambda state: state["driver"] == "nobody")["rows"]
            assert client.until(lambda state: state["rows"] > rows + 10, "leader")["tool"][1] > 0.04  # it has not moved
            client.send("success")
            client.until(lambda _: client.history, "leader")
            client.send("stop")
            client.until(lambda state: state["safety"] == "safe")
            finished(process)
    episode = robo_rl.Dataset(tmp_path / "run").episode(0)
    assert episode.outcome == "success" and episode.columns["image"].shape[1:] == (64, 64, 3)
    with pytest.raises(robo_rl.InputError, match="a real robot's"):
        robo_rl.teach("lift", out=tmp_path / "run", resume=True, console_port=0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--policy", "walk-go2"], "is for the task 'walk'"),
        (["--eyes", "lift-so101"], "does not find the object"),
        (["--resume"], "holds no teaching.yaml"),
        (["--reward", "classifier"], "no classifier yet"),
        (["--sight.wrist", 0], "its own cameras"),
        (["--driver", "sim", "--lockstep"], "keeps real time"),
        (["--driver", "feetech"], "needs --port"),
        (["--console-port", 70000], "--console-port must be"),
    ],
)
def test_bad_usage_is_refused_and_leaves_nothing(cli, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    code, _, error = cli("teach", "lift", "--out", "run", *words)
    assert code == 2 and message in error and not (tmp_path / "run").exists()


def test_a_real_arm_does_not_practise_a_policy_that_has_failed_its_check(cli, tmp_path):
    (file := tmp_path / "mine.onnx").write_bytes(robo_rl.load_policy("lift-so101").content)
    record(robo_rl.load_policy(file), Verdict(("success",), seed=77))
    words = ["teach", "lift", "--out", tmp_path / "run", "--policy", file, "--driver", "feetech", "--console-port", 0]
    assert "--allow-unchecked mine" in cli(*words)[2]
    assert "needs --port" in cli(*words, "--allow-unchecked", "mine")[2]


def test_a_stored_run_resumes_on_the_sim_driver(tmp_path):
    out = shutil.copytree(ROOT / "tests" / "samples" / "teaching-format-1", tmp_path / "run")
    with teaching(out, "--resume", "--driver", "sim", *safety_flags(QUICK)) as process, client_of(process) as client:
        state = client.until(lambda state: state["learner"]["alive"] and state["safety"] == "run" and "object" in state)
        assert (
            state["learner"]["updates"] >= 20
            and len(client.history) == 1
            and state["object"][2] == pytest.approx(0.015, abs=1e-3)
        )
        finished(process)

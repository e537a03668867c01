"""Cameras, markers and calibration, on frames that MuJoCo renders; and the camera policy."""

import json
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import robo_rl
from consoles import client_of, finished, teaching
from marked_scene import HEIGHT, SIZE, WIDTH, MarkedScene
from processes import QUICK, eventually, safety_flags
from robo_rl.control.inference.sight import Sight, SightOptions
from robo_rl.control.operator import camera_calibration
from robo_rl.emulators.feetech import FeetechEmulation, FeetechEmulator
from robo_rl.errors import InputError
from robo_rl.learn.graphs import Graph
from robo_rl.rendering.looks import TRAINED, UNSEEN, Look
from robo_rl.vision.calibration import View, fit_camera
from robo_rl.vision.images import as_input, prepared
from robo_rl.vision.pinhole import Pinhole
from support import ROOT, TINY, video_of
from test_feetech import arm

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scene():
    made = MarkedScene()
    yield made
    made.renderer.close()


def yawed(yaw):
    return np.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)])


def errors(scene, camera, height, count=8):
    rng, found = np.random.default_rng(0), []
    for _ in range(count):
        pos, quat = np.r_[rng.uniform([0.14, -0.1], [0.29, 0.1]), height], yawed(rng.uniform(-np.pi, np.pi))
        seen_pos, seen_quat = scene.box.locate(scene.frame(pos, quat), camera)
        found.append([np.linalg.norm(seen_pos - pos), 2 * np.arccos(min(abs(seen_quat @ quat), 1))])
    return np.max(found, 0)


def test_markers_give_the_pose_on_the_table_and_above_it(scene):
    assert (errors(scene, scene.camera, SIZE / 2) < [0.001, 0.04]).all()
    assert (errors(scene, scene.camera, 0.08) < [0.012, 0.04]).all()
    assert scene.box.locate(scene.frame([0.2, 0, -1], yawed(0)), scene.camera) is None
    assert (
        scene.box.locate(scene.frame([0.2, 0, SIZE / 2], [0.5**0.5, 0.5**0.5, 0, 0]), scene.camera) is None
    )  # toppled


def test_the_command_calibrates_a_camera_while_the_limp_arm_is_moved(scene, tmp_path, monkeypatch, cli):
    rng = np.random.default_rng(1)
    poses = rng.uniform([-0.5, -1.0, -0.3, -0.5, -1.5, 0.2], [0.5, 0.4, 0.3, 0.6, 1.5, 0.2], (30, 6))
    poses[:, 2] += 0.4 - poses[:, 1]  # so that the hand stays in the picture
    frames, shown, done = [scene.frame_holding(pose) for pose in poses], [0], threading.Event()
    port, calibration = tmp_path / "port", tmp_path / "arm.json"
    emulator = FeetechEmulator(FeetechEmulation(port=str(port), calibration=str(calibration)))
    emulator._drive = lambda: emulator.plant.set_joints(poses[shown[0]], 0 * poses[0])  # a hand holds it

    class Filming(SimpleNamespace):
        latest = property(lambda self: (time.monotonic(), frames[shown[0]]))

    def move():
        began = time.monotonic()
        while not done.is_set():
            shown[0] = int((time.monotonic() - began) / 0.6) % len(poses)
            emulator.turn()

    monkeypatch.setattr(camera_calibration, "open_camera", lambda source, name: Filming(close=lambda: None))
    monkeypatch.setattr(camera_calibration, "STILL_TIME", 0.3)
    monkeypatch.setattr(camera_calibration, "PATIENCE", 15)
    monkeypatch.chdir(tmp_path)
    (mover := threading.Thread(target=move)).start()
    try:
        driver = ["--driver", "feetech", "--port", port, "--calibration", calibration, "--reply-timeout", 0.1]
        code, _, error = cli("calibrate-camera", "lift-so101", *driver, "--camera", 0, "--out", "camera.json")
    finally:
        done.set()
        mover.join()
        emulator.close()
    assert code == 0, error
    assert (errors(scene, Pinhole.read(tmp_path / "camera.json"), SIZE / 2) < [0.003, 0.05]).all()


def test_calibration_refuses_views_that_do_not_settle_it(scene):
    rng, points = np.random.default_rng(0), scene.box.corners[0]
    places = rng.uniform([0.1, -0.1, 0], [0.3, 0.1, 0.2], (12, 3))
    views = [View(place, np.eye(3), points, scene.camera.pixels(place + points)) for place in places]
    for given, message in ((views[:3], "are needed"), (views, "one direction"), ([views[0]] * 9, "one plane")):
        with pytest.raises(InputError, match=message):
            fit_camera(given, WIDTH, HEIGHT)


def test_the_sheet_has_each_marker_at_its_size(tmp_path, scene):
    sheet = Image.open(robo_rl.print_markers("lift-so101", tmp_path / "markers.png"))
    points, pixels = scene.box.found(np.asarray(sheet.convert("RGB").reduce(4)))
    assert len(points) == 20
    assert np.linalg.norm(pixels[0] - pixels[1]) * 4 / sheet.info["dpi"][0] * 0.0254 == pytest.approx(0.0225, abs=3e-4)
    assert robo_rl.print_markers("push-so101", tmp_path / "markers.pdf").read_bytes().startswith(b"%PDF")


def test_a_stored_calibration_opens_and_a_damaged_one_is_refused(tmp_path):
    sample = ROOT / "tests" / "samples" / "camera-format-1.json"
    assert Pinhole.read(sample).pixels(np.array([0.2, 0, 0.05])) == pytest.approx([479.5, 359.5], abs=0.01)
    for change in ({"format": 2}, {"focal": -1}, {"axes": [1, 2]}, {"axes": (2 * np.eye(3)).tolist()}, {"pos": None}):
        (tmp_path / "bad.json").write_text(json.dumps(json.loads(sample.read_text()) | change))
        with pytest.raises(InputError, match=r"is damaged|has format 2"):
            Pinhole.read(tmp_path / "bad.json")


def test_opencv_and_mujoco_frames_become_the_same_image(scene, tmp_path):
    frame = scene.frame([0.2, 0, SIZE / 2], yawed(0.3), [0, 0, 0, 1, 0, 0])
    options = SightOptions(wrist=str(video_of(frame, tmp_path / "wrist.avi", 1)))
    with closing(Sight(options, robo_rl.load_policy("lift-so101").metadata)) as sight:
        image = sight.read({"image": (3, 64, 64)})["image"]
    assert image.shape == (3, 64, 64) and np.abs(image - as_input(prepared(frame, 64))).mean() < 0.01
    assert np.abs(image[::-1] - image).mean() > 0.05  # so BGR would have shown


def test_a_real_arm_goes_for_the_marked_cube_and_trips_when_the_camera_stops(scene, tmp_path):
    (tmp_path / "camera.json").write_text(scene.camera.as_json())
    video = video_of(scene.frame([0.2, 0.08, SIZE / 2], yawed(0.3)), tmp_path / "table.avi", 9)
    sight = {"table": str(video), "calibration": str(tmp_path / "camera.json"), "frame_timeout": 1.0}
    with arm(tmp_path) as emulator:
        with pytest.raises(InputError, match=r"cannot serve its input 'object_pos'.*--sight\.table"):
            robo_rl.Deployment("lift-so101", "feetech", record=tmp_path / "none.mcap", **emulator.options)
        settings = {"record": tmp_path / "run.mcap", "safety": QUICK, "sight": sight, **emulator.options}
        with robo_rl.Deployment("lift-so101", "feetech", allow_unchecked="lift-so101", **settings) as robot:
            robot.arm()
            assert robot.wait_for("hold", 20)
            robot.start()
            eventually(lambda: abs(robot.snapshot().reading.joint_pos[0] + np.arctan2(0.08, 0.2 - 0.039)) < 0.1)
            assert robot.wait_for("safe", 30)
            assert "last gave a frame" in robot.status.cause


def test_teaching_a_real_arm_records_where_the_markers_are(scene, tmp_path):
    (tmp_path / "camera.json").write_text(scene.camera.as_json())
    video = video_of(scene.frame([0.2, 0.08, SIZE / 2], yawed(0.3)), tmp_path / "table.avi", 120)
    words = ["--sight.table", video, "--sight.calibration", tmp_path / "camera.json", "--sight.frame-timeout", 5]
    words += ["--policy", "lift-so101", "--driver", "feetech", "--episode-seconds", 1, *safety_flags(QUICK)]
    words += ["--allow-unchecked", "lift-so101"]
    with arm(tmp_path) as emulator:
        words += [f"--{name.replace('_', '-')}={value}" for name, value in emulator.options.items()]
        with teaching(tmp_path / "run", *words) as process, client_of(process) as client:
            client.send("arm")
            client.until(lambda state: state["safety"] == "run" and state.get("object"))
            client.send("practise")
            client.until(lambda _: client.history)
            finished(process)
    assert robo_rl.Dataset(tmp_path / "run").episode(0).columns["object_pos"][-1, :2] == pytest.approx(
        [0.2, 0.08], abs=0.01
    )


@pytest.mark.parametrize("source", ["no such file", "rtsp://camera", __file__])
def test_a_camera_that_is_none_is_refused(source):
    with pytest.raises(InputError, match="camera"):
        Sight(SightOptions(wrist=source), robo_rl.load_policy("lift-so101").metadata)


def test_judging_has_textures_and_light_that_training_lacks():
    def bearings(unseen):
        rays = np.array([Look.random(np.random.default_rng(seed), unseen).rays for seed in range(50)])
        return np.arctan2(rays[:, 1], rays[:, 0]) % (np.pi / 2)

    assert not {*TRAINED} & {*UNSEEN} and bearings(False).max() < np.pi / 4 < bearings(True).min()


def test_the_camera_policy_lifts_without_the_objects_pose():
    assert robo_rl.load_policy("lift-so101-camera").inputs.keys() == {"image", "joint_pos", "applied_target", "state"}
    assert robo_rl.check("lift-so101-camera", trials=12, seed=7).metrics["success"].value > 0.7


def test_a_camera_run_resumes_and_its_eyes_come_apart_again(tmp_path):
    robo_rl.train("lift", out=tmp_path, camera=True, teacher="lift-so101", stop_after=1, **TINY)
    policy = robo_rl.load_policy(robo_rl.train("lift", out=tmp_path, resume=True).policy)
    eyes, rest = Graph.of(policy).split_at_encoder()
    example = policy.metadata.examples[1]
    inputs = {name: [values] for name, values in example["inputs"].items()}
    assert rest.step(inputs | eyes.step(inputs))["joint_target"][0] == pytest.approx(
        example["outputs"]["joint_target"], abs=1e-5
    )

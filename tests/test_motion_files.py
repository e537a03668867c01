"""Reading motions in the field's forms, and writing our own."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import robo_rl
from robo_rl import InputError
from robo_rl.motions.footing import standing, turns_of
from robo_rl.motions.landmarks import Point, paths_of
from robo_rl.motions.load import MotionSettings, load_clip
from robo_rl.robots.load import load_robot, robot_from_text
from support import ROOT

SAMPLES = ROOT / "tests" / "samples"
ISAAC_GO2 = [f"{leg}_{part}_joint" for part in ("hip", "thigh", "calf") for leg in ("FL", "FR", "RL", "RR")]
SDK_GO2 = [f"{leg}_{part}_joint" for leg in ("FR", "FL", "RR", "RL") for part in ("hip", "thigh", "calf")]
BASE = ["x", "y", "z", "qw", "qx", "qy", "qz"]


@pytest.fixture(scope="module")
def dog():
    return load_robot("go2")


@pytest.fixture(scope="module")
def rows(dog):
    return load_clip("warm-up", dog, MotionSettings()).qpos[40:240:4]


@pytest.fixture
def read(dog, tmp_path):
    """Saves rows, text, bytes or a dictionary of arrays, and loads that."""

    def saved_and_loaded(content, name="a.csv", robot=dog, **settings):
        path = tmp_path / name
        if isinstance(content, dict):
            np.savez(path := path.with_suffix(".npz"), **content)
        else:
            content = as_text(content) if isinstance(content, np.ndarray) else content
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_clip(path, robot, MotionSettings(**settings))

    return saved_and_loaded


def as_text(rows, header=()):
    return "".join(",".join(map(str, row)) + "\n" for row in [*[header] * bool(header), *rows.round(7).tolist()])


def columns(robot, names):
    return [7 + robot.driven_names.index(name) for name in names]


def changed(rows, where, values):
    rows = rows.copy()
    rows[where] = values
    return rows


@pytest.mark.parametrize("seed", range(12))
def test_orders_units_and_floor_are_settled_at_any_heading(dog, rows, read, seed):
    random = np.random.default_rng(seed)
    turn = Rotation.from_euler("z", random.choice([0, np.pi, random.uniform(-3, 3)]))
    true = np.c_[turn.apply(rows[:, :3]), (turn * turns_of(rows[:, 3:7])).as_quat(scalar_first=True), rows[:, 7:]]
    pos = (true[:, :3] + np.array([0, 0, random.uniform(-0.05, 0.05)])) * random.choice([1, 100, 1000])
    joints = true[:, columns(dog, [dog.driven_names, ISAAC_GO2, SDK_GO2][seed % 3])] * random.choice([1, 180 / np.pi])
    clip = read(np.c_[pos, np.roll(true[:, 3:7], -(seed % 2), 1), joints])
    assert clip.qpos == pytest.approx(true, abs=1e-3)
    assert f"w {['first', 'last'][seed % 2]}" in " ".join(clip.notes)


@pytest.mark.parametrize("name", ["dance", "jumpjack", "wave"])
def test_real_clips_have_w_first_and_30_frames_a_second(name):
    if not (path := ROOT.parent / "shared" / "data" / "motions" / "g1" / f"{name}.csv").exists():
        pytest.skip("the clips are not beside the checkout")
    clip = load_clip(path, load_robot("g1"), MotionSettings())
    assert clip.fps == 30
    assert clip.qpos[:, 3:] == pytest.approx(np.loadtxt(path, delimiter=",")[:, 3:], abs=1e-4)


@pytest.mark.parametrize(
    "spelled",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "   "),
        lambda text: "Take 3\n\n" + text.replace("\n", ",\n\n") + "# the end",
        lambda text: ",".join(map(str, range(19))) + "\n" + text,
        lambda text: "".join(f"{count},{line}" for count, line in enumerate(text.splitlines(True))),
    ],
)
def test_csv_as_programs_save_it(rows, read, spelled):
    assert read(spelled(as_text(rows))).qpos == pytest.approx(rows, abs=1e-6)


def test_a_header_settles_every_column_and_the_rate(dog, rows, read):
    header = np.array(
        ["Time [ms]", "root_x", "root_y", "root_z", *BASE[3:], *(f"{n}_dof" for n in dog.driven_names), "tail"]
    )
    table = np.c_[np.arange(len(rows)) * 12.5, rows, rows[:, 0]]
    order = np.random.default_rng(0).permutation(len(header))
    clip = read(as_text(table[:, order], header[order].tolist()))
    assert clip.qpos == pytest.approx(rows, abs=1e-6)
    assert (clip.fps, clip.notes) == (80, ("columns of no joint are left out: tail",))


@pytest.mark.parametrize(
    ("name", "given", "fps"), [("a.csv", None, 30), ("a.bvh_60hz.csv", None, 60), ("a_60hz.csv", 24.0, 24)]
)
def test_the_rate_comes_from_the_flag_or_the_name(rows, read, name, given, fps):
    assert read(rows, name, motion_fps=given).fps == fps


@pytest.mark.parametrize("fps", [30, 50, 120])
def test_free_fall_tells_the_rate(dog, read, fps):
    time = np.arange(2 * fps) / fps - 1
    jump = np.tile(standing(dog), (len(time), 1))
    jump[:, 2] += (0.3 - 9.81 / 2 * time**2).clip(0)
    assert read(jump).fps == fps


def test_a_stretch_is_cut_and_slowed(rows, read):
    clip = read(rows, motion_fps=10.0, motion_start=1.0, motion_end=3.0, motion_speed=0.5)
    assert clip.qpos == pytest.approx(rows[10:31], abs=1e-6)
    assert clip.seconds == 4


def test_doubt_about_the_quaternion_is_settled_by_its_flag(dog, read):
    leaning = np.tile(standing(dog), (5, 1))
    leaning[:, 3:7] = [0.7, 0.1, 0.1, 0.7]
    with pytest.raises(InputError, match="--motion-quat"):
        read(changed(leaning, np.s_[:, 3:7], [0.5, 0.5, -0.5, 0.5]))
    assert read(leaning, motion_quat="xyzw").base_quat[0] == pytest.approx([0.7, 0.7, 0.1, 0.1])


def test_a_leg_that_moves_under_a_still_base_does_not_tell_left_from_right(dog, read):
    waving = np.tile(standing(dog), (26, 1))
    [hip] = columns(dog, ["FR_hip_joint"])
    waving[:, hip] += np.linspace(0, 0.2, 26)  # into the floor. In the SDK's order, a left foot would lift instead
    with pytest.raises(InputError, match="Give --motion-joints model or sdk"):
        read(waving)
    assert read(waving, motion_joints="model").joint_pos == pytest.approx(waving[:, 7:], abs=1e-6)
    waving[:, hip] *= -1
    assert "It would also fit --motion-joints sdk" in " ".join(read(waving).notes)
    by_depth = read(np.c_[waving[:, :7], waving[:, columns(dog, ISAAC_GO2)]])  # the joints' limits tell that one
    assert by_depth.joint_pos == pytest.approx(waving[:, 7:], abs=1e-6)


@pytest.mark.parametrize("has_world", [False, True])
def test_an_npz_of_bodies_in_isaac_labs_order(dog, rows, read, has_world):
    places, quats = paths_of(dog, rows, [Point(link, np.zeros(3)) for link in range(len(dog.links))])
    places, quats = (np.pad(each, ((0, 0), (int(has_world), 0), (0, 0))) for each in (places, quats))
    clip = read(
        {"fps": [50], "joint_pos": rows[:, columns(dog, ISAAC_GO2)], "body_pos_w": places, "body_quat_w": quats}
    )
    assert clip.fps == 50
    assert clip.qpos == pytest.approx(rows, abs=1e-6)
    assert "Isaac Lab" in " ".join(clip.notes)


def test_a_pickle_is_never_run(rows, read, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    assert "pickled" in " ".join(read({"qpos": rows, "joint_names": np.array([Trap()])}).notes)
    with pytest.raises(InputError, match="never read"):
        read({"joint_pos": np.array([Trap()])})
    assert not (tmp_path / "sprung").exists()


def test_a_huge_array_is_refused_by_its_header(read):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive, archive.open("qpos.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 19)})
    with pytest.raises(InputError, match="over the limit"):
        read(content.getvalue(), "a.npz")


def test_passive_joints_follow(dog, rows, read):
    model = (ROOT / "sim" / "robots" / "go2.xml").read_text()
    tail = '<body name="tail" pos="-0.3 0 0.1"><joint name="wag" /><geom size="0.02"/></body></body></worldbody>'
    tie = '<equality><joint joint1="wag" joint2="FL_thigh_joint" polycoef="0 -1 0 0 0"/></equality></mujoco>'
    model = model[: model.rindex("</body>")] + tail + model[model.index("</worldbody>") + 12 : model.index("<keyframe")]
    clip = read(rows, robot=robot_from_text(model + tie, "a dog with a tail"))
    assert clip.qpos[:, -1] == pytest.approx(-rows[:, 8], abs=1e-6)


@pytest.mark.parametrize(
    ("spoil", "settings", "message"),
    [
        (lambda rows: changed(rows, (3, 9), np.nan), {}, "line 4, column 10: 'nan'"),
        (lambda rows: as_text(rows) + "#REF!" + ",0" * 18, {}, "line 51, column 1"),
        (lambda rows: as_text(rows)[:-60], {}, "line 50 has"),
        (lambda rows: rows[:, :-1], {}, "11 joints .* --motion-robot"),
        (lambda rows: rows[:1], {}, "fewer than two"),
        (lambda rows: changed(rows, np.s_[:, 3:7], 0.1), {}, "quaternion has the length"),
        (lambda rows: changed(rows, np.s_[:, 7:], 0.5), {}, "past its limit"),
        (lambda rows: as_text(rows[:, :-1], [*BASE, *SDK_GO2[:-1]]), {}, "stands on: RL_calf_joint"),
        (lambda rows: as_text(rows, [*BASE, *SDK_GO2[:-1], SDK_GO2[0]]), {}, "two columns"),
        (lambda rows: "# format: 2\n" + as_text(rows), {}, "Upgrade"),
        (lambda rows: {"qpos": rows, "fps": 0}, {}, "--motion-fps"),
        (lambda rows: {"joint_pos": rows[:, 7:], "root_pos": rows[1:, :3], "root_rot": rows[:, 3:7]}, {}, "shape"),
        (lambda rows: rows, {"motion_start": 9.0}, "lasts 1.63 s"),
        (lambda rows: rows, {"motion_joints": "physics"}, "Did you mean 'physx'"),
        (lambda rows: rows, {"motion_robot": "so101"}, "no legs"),
    ],
)
def test_refusals_give_the_cause(rows, read, spoil, settings, message):
    with pytest.raises(InputError, match=message):
        read(spoil(rows), **settings)


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
def test_a_damaged_file_is_read_or_refused(read, suffix):
    random, refused = np.random.default_rng(0), 0
    whole = np.frombuffer((SAMPLES / f"motion-format-1{suffix}").read_bytes(), np.uint8)
    for _ in range(60):
        content = changed(whole, random.integers(len(whole), size=2), random.choice(whole, 2))
        try:
            assert np.isfinite(read(content[: random.integers(10 * len(whole))].tobytes(), f"a{suffix}").qpos).all()
        except InputError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
def test_stored_samples_need_no_guess(dog, suffix):
    clip = load_clip(SAMPLES / f"motion-format-1{suffix}", dog, MotionSettings())
    assert (clip.fps, clip.notes) == (50, ())
    assert clip.qpos == pytest.approx(
        np.loadtxt(SAMPLES / "motion-format-1.csv", delimiter=",")[:, [0, 1, 2, 6, 3, 4, 5, *range(7, 19)]], abs=1e-5
    )


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
def test_retarget_writes_what_is_read_back_and_spares_other_files(dog, tmp_path, cli, suffix):
    command = ["retarget", "warm-up", "--robot", "go2", "--motion-end", 1, "--out", out := tmp_path / f"a{suffix}"]
    out.write_text("mine")
    assert cli(*command)[0] == 2
    assert cli(*command, "--overwrite")[0] == cli(*command)[0] == 0
    written, made = (load_clip(source, dog, MotionSettings(motion_end=1.0)) for source in (out, "warm-up"))
    assert written.qpos == pytest.approx(made.qpos, abs=1e-5)
    assert replace(written, name=made.name, qpos=None) == replace(made, qpos=None)


def test_inspect_finds_planted_faults(tmp_path, cli):
    robot = load_robot("g1")
    rows = np.tile(standing(robot), (200, 1))
    wrist, shoulder = columns(robot, ["left_wrist_pitch_joint", "left_shoulder_roll_joint"])
    rows[20:31, wrist] = 1.7
    rows[70:81, shoulder] = -0.5
    rows[160:, shoulder] += 2 - 2 * np.cos(np.arange(40) * 0.4)
    rows[120:, 0] = np.arange(80).clip(max=20) * 0.01
    np.savez(path := tmp_path / "a.npz", qpos=rows, fps=50)
    found = json.loads(cli("inspect", path, "--robot", "g1", "--json")[1])
    spans = {(fault["kind"], fault["part"]): fault["spans"] for fault in found["faults"]}
    assert spans["position", "left_wrist_pitch_joint"] == [[0.4, 0.6]]
    assert spans["slide", "right_ankle_roll_link"] == [[2.42, 2.8]]
    assert spans["overlap", "torso_link and left_shoulder_yaw_link"][0] == [1.4, 1.6]
    assert spans["speed", "left_wrist_pitch_joint"][0][0] == pytest.approx(0.4, abs=0.05)
    assert spans["torque", "left_shoulder_roll_joint"][-1][1] > 3.2
    assert "0.40 to 0.60" in cli("inspect", path, "--robot", "g1")[1]
    assert "--robot" in cli("inspect", path)[2]


@pytest.mark.slow
def test_inspect_draws_a_plot_and_a_strip(tmp_path, monkeypatch):
    monkeypatch.setattr("robo_rl.viewer.film_strip.ROWS", 1)
    found = robo_rl.inspect("warm-up", robot="go2", out=tmp_path, motion_end=2)
    assert len(found["written"]) == 2 - any("OpenGL" in note for note in found["notes"])
    assert all(np.asarray(Image.open(path)).std() > 10 for path in found["written"])


def test_a_jolt_in_the_first_frames_is_repaired_and_the_timing_is_kept(read, rows):
    jolted = rows.copy()
    jolted[0, 0] += 0.11
    sound, repaired = (read(each, motion_fps=60, motion_joints="model") for each in (rows, jolted))
    assert not any("jumps" in note for note in sound.notes) and "first 2 frames" in repaired.notes[-1]
    assert repaired.qpos[:2] == pytest.approx(repaired.qpos[[2, 2]])
    assert repaired.joint_pos[2:] == pytest.approx(sound.joint_pos[2:])

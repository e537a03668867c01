"""ROS maps, the planner, scans, and what leads and guards a robot among obstacles. No simulator runs here."""

import math
import shutil

import numpy as np
import pytest
from PIL import Image

from robo_rl import InputError
from robo_rl.control.model.body import Pose
from robo_rl.control.navigation.frame_tree import FrameTree
from robo_rl.control.navigation.mission import Mission
from robo_rl.control.safety.guard import Guard
from robo_rl.control.safety.settings import Safety
from robo_rl.maps.outline import Lidar, Outline
from robo_rl.maps.planner import Planner
from robo_rl.maps.rooms import Builder
from robo_rl.maps.ros_map import MAX_CELLS, Map, read_map
from robo_rl.maps.scans import Sweep, resampled
from robo_rl.maps.solids import distances, standing
from robo_rl.quaternions import from_euler
from support import OFFICE

SMALL, TALL = Outline(0.04, 0.1, 0.09, 0.19), Outline(0.1, 0.1, 0.1, 0.1, 0.24)
LIDAR = Lidar.fan((0, 0, 0.1), 64, 360, 3.5, SMALL)
ANGLES = np.array(LIDAR.angles)


@pytest.fixture
def office(tmp_path):
    return shutil.copytree(OFFICE.parent, tmp_path / "my maps") / OFFICE.name


def test_a_map_has_ros_axes_and_what_is_unknown_is_blocked():
    chart = read_map(OFFICE)
    floor = chart.floor()
    free = {
        (0, 0): True,
        (0.35, -0.65): False,
        (0.35, 0.65): True,
        (1.5, 0): False,
        (1.5, 0.75): True,
        (3.7, 1.3): False,
    }
    assert {place: floor.clearance.flat[floor.index(place)] > 0 for place in free} == free
    inside = distances(standing(chart.solids(1.0)), floor.point(np.arange(chart.blocked.size))).min(0) < 0
    assert (inside == chart.blocked.ravel()).all()


@pytest.mark.parametrize("saved", ["windows", "png", "negated", "text"])
def test_a_map_is_the_same_however_it_was_saved(office, saved):
    text, image = office.read_text(), office.with_suffix(".pgm")
    grey = np.array(Image.open(image))
    if saved == "windows":
        text = "\ufeff" + text.replace("office.pgm", r"C:\maps\office.pgm").replace("\n", "\r\n")
    elif saved == "png":
        Image.fromarray(grey).convert("RGB").save(image.with_suffix(".png"))
        text = text.replace(".pgm", ".png")
    elif saved == "negated":
        Image.fromarray(np.where(grey == 254, 0, 255).astype(np.uint8)).save(image)
        text = text.replace("negate: 0", "negate: yes\nframe_id: map\nmap_name: office")
    else:
        image.write_text("P2\n# made by hand\n100 60\n255\n" + " ".join(map(str, grey.ravel())))
    office.write_bytes(text.encode())
    assert (read_map(office).blocked == read_map(OFFICE).blocked).all()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("resolution: 0.05", "", "'resolution' is missing"),
        ("0.05", ".nan", "'resolution' is nan"),
        ("-1.5, 0.0]", "-1.5]", "'origin' is"),
        ("-1.5, 0.0]", "-1.5, 1.0]", "turned"),
        ("office.pgm", "gone.pgm", "gone.pgm"),
        ("office.pgm", "office.yaml", "no whole PGM"),
        ("0.25", "0.9", "Swap them"),
        ("trinary", "binary", "unknown mode"),
        ("clearance: 0.3", "", "overhang 1: 'clearance' is missing"),
        ("clearance: 0.3", "clearance: 0.3, Clearence: 0.1", "overhang 1: unknown key 'Clearence'. Did you mean"),
        ("clearance: 0.3", "clearance: 1,9", "Write 1.9"),
        ("overhangs:", "overhang:", "unknown key 'overhang'. Did you mean 'overhangs'"),
        ("overhangs:", "beams:", "Did you mean 'overhangs'"),
        ("free_thresh", "Free_threshold", "Did you mean 'free_thresh'"),
        ("negate: 0", "negate: 0\nnegate: 1", "given twice"),
        ("mode:", "  mode: [", "office.yaml"),
    ],
)
def test_a_malformed_map_is_refused_with_the_cause(office, old, new, cause):
    office.write_text(office.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_map(office)


def test_a_damaged_image_is_read_or_refused(office):
    rng, image = np.random.default_rng(0), office.with_suffix(".pgm")
    whole, refused = image.read_bytes(), 0
    for _ in range(100):
        content = bytearray(whole[: rng.choice([len(whole), rng.integers(20, len(whole))])])
        content[rng.integers(16)] = rng.choice([*b"0189 -#\n\xff"])
        image.write_bytes(content)
        try:
            read_map(office)
        except InputError:
            refused += 1
    assert refused > 50


def test_a_route_goes_through_the_door_and_ducks_only_there():
    route = Planner(chart := read_map(OFFICE), TALL, crouch=0.08).route([0, 0], [3, 0])
    assert distances(standing(chart.solids(1.0)), route.points).min() > TALL.side
    heights = [route.command(point)["height"] for point in route.points]
    assert (heights[0], heights[-1]) == (0, 0) and heights[np.abs(route.points[:, 0] - 1.5).argmin()] == -0.08


def test_a_robot_that_strays_along_a_wall_is_led_back_to_the_door():
    blocked = np.zeros((80, 80), bool)
    blocked[40], blocked[40, 10:20] = True, False  # a wall at x = 2, with a door at y = 0.75
    route = Planner(Map(blocked, 0.05, np.zeros(2), np.zeros((0, 12))), SMALL).route([1, 0.75], [2.3, 3.5])
    for y in np.linspace(0.75, 3, 40):
        waypoint = route.command(np.array([1.8, y]))
    assert waypoint["y"] < 1.5


@pytest.mark.parametrize(
    ("outline", "goal", "cause"),
    [
        (TALL, (3, 0), "no way .* 0.36 m high"),
        (SMALL, (3.4, -1), "no way"),
        (SMALL, (0.35, -0.65), "in or against an obstacle"),
        (SMALL, (40, 0), "off the map"),
    ],
)
def test_an_unreachable_goal_is_refused(outline, goal, cause):
    with pytest.raises(InputError, match=cause):
        Planner(read_map(OFFICE), outline).route([0, 0], goal)


@pytest.mark.slow
def test_a_map_at_the_size_limit_is_crossed_through_its_one_narrow_door(office):
    side = math.isqrt(MAX_CELLS)
    grey = np.full((side, side), 254, np.uint8)
    grey[:, 2001], grey[1000:1005, 2001] = 0, 254  # a wall of one cell, with a door of 25 cm
    grey[-99:, 3000], grey[-99, 3000:] = 0, 0  # and a closed room
    Image.fromarray(grey).save(office.with_suffix(".pgm"))
    planner = Planner(read_map(office), SMALL)
    start, door, goal = np.array([[2, 2], [99.075, 153.2], [190, 30]])
    route = planner.route(start, goal)
    assert distances(standing(planner.chart.solids(1.0)), route.points).min() > SMALL.side
    assert route.remaining == pytest.approx(np.linalg.norm([door - start, goal - door], axis=1).sum(), rel=0.12)
    with pytest.raises(InputError, match="no way"):
        planner.route(start, [190, 0])
    ends = planner.floor.point(Builder(SMALL, 1.0).stops(np.random.default_rng(0), planner.floor, 2))
    assert planner.route(*ends).remaining > 1
    Image.fromarray(np.vstack([grey, grey[:1]])).save(office.with_suffix(".pgm"))
    with pytest.raises(InputError, match="over 16,777,216 pixels"):
        read_map(office)


def test_the_search_of_a_band_finds_a_way_wherever_the_whole_search_does(monkeypatch):
    rng, ratios = np.random.default_rng(0), []
    for _ in range(10):
        blocked = np.kron(rng.random((25, 21)) < 0.3, np.ones((7, 7), bool))
        planner = Planner(Map(blocked, 0.05, np.zeros(2), np.zeros((0, 12))), SMALL)
        regions = planner.fine.regions(planner.radius)
        for first, last in rng.choice(np.flatnonzero(regions), (4, 2)):
            ends = planner.fine.point([first, last])
            if regions[first] != regions[last]:
                with pytest.raises(InputError, match="no way"):
                    planner.route(*ends)
                continue
            best = planner.route(*ends).remaining
            with monkeypatch.context() as patch:
                patch.setattr("robo_rl.maps.planner.MAX_POINTS", 0)
                ratios.append(planner.route(*ends).remaining / best)
    assert len(ratios) > 15 and max(ratios) < 1.2 and np.mean(ratios) < 1.03


def sweep(ranges, start=0.0, way=1):
    return Sweep(np.array(ranges, float), start, way * math.tau / len(ranges), 0.12, 8.0)


def test_a_thin_leg_is_seen_where_it_is_by_a_lidar_of_any_beam_count():
    rng = np.random.default_rng(0)
    for _ in range(100):
        ranges, start, way = np.full(rng.integers(128, 2000), 3.0), rng.uniform(-4, 4), rng.choice([-1, 1])
        ranges[beam := rng.integers(len(ranges))] = 0.5
        seen = ANGLES[resampled(sweep(ranges, start, way), ANGLES, 3.5, avoids=True) == 0.5]
        off = np.angle(np.exp(1j * (seen - start - way * beam * math.tau / len(ranges))))
        assert len(seen) and np.abs(off).max() < math.tau / 64


@pytest.mark.parametrize("blank", [math.nan, 0.0, -1.0])
def test_blank_beams_are_bridged_if_few_and_blocked_if_many(blank):
    ranges = np.full(360, 2.0)
    ranges[::3], ranges[70:110], ranges[250:290] = blank, blank, math.inf
    scan = resampled(sweep(ranges), np.radians([0, 90, -90]), 3.5, avoids=True)
    assert scan.tolist() == [2, 0, 3.5]
    assert resampled(sweep(ranges), np.radians([90]), 3.5, True, blank_is_clear=True).tolist() == [3.5]
    ranges[np.arange(360) % 13 > 0] = blank
    with pytest.raises(InputError, match="Over half"):
        resampled(sweep(ranges), ANGLES, 3.5, avoids=True)


@pytest.mark.parametrize("value", [math.nan, 0.0, math.inf])
def test_a_scan_without_a_return_is_refused(value):
    with pytest.raises(InputError, match="no return at all"):
        resampled(sweep([value] * 360), ANGLES, 3.5, True, blank_is_clear=True)


@pytest.mark.parametrize("too_near", [-math.inf, 0.11])
def test_what_is_inside_the_lidars_least_range_stops_the_robot(too_near):
    scan = resampled(sweep([too_near] * 9 + [2.0] * 351), ANGLES, 3.5, avoids=True)
    assert Guard(LIDAR, Safety()).allowed(scan, 0.05, 0, 0) == (0, 0, 0)


def wall_ahead(gap):
    return np.where(np.cos(ANGLES) > 0, ((SMALL.front + gap) / np.cos(ANGLES)).clip(max=3.5), 3.5)


def test_the_guard_stops_a_robot_that_is_driven_at_a_wall_and_lets_it_back_off():
    guard, gap, speeds = Guard(LIDAR, Safety()), 1.0, [0.0] * 10
    for _ in range(500):  # at 50 Hz, and the wheels answer 0.2 s late
        speeds.append(guard.allowed(wall_ahead(gap), 0.5, 0, 0)[0])
        gap -= speeds[-11] * 0.02
    assert speeds[10] == 0.5 and speeds[-1] == 0 and Safety().stop_distance <= gap < 0.1
    assert guard.allowed(wall_ahead(0.005), -0.1, 0, 0) == (-0.1, 0, 0)
    assert guard.allowed(wall_ahead(0.005), 0, 0, 2.0) == (0, 0, 0)  # a corner would swing into it


@pytest.mark.parametrize("blank", [math.nan, 0.0])
def test_the_guard_does_not_drive_where_it_cannot_see(blank):
    assert Guard(LIDAR, Safety()).allowed(np.where(np.abs(ANGLES) < 0.3, blank, 3.5), 0.2, 0, 0) == (0, 0, 0)


def test_a_mission_that_gets_nowhere_ends_and_can_be_tried_again():
    mission, here = Mission(SMALL, 0.0, 2.0, None), np.array([1.0, 2.0, 0.0])
    assert mission.command(here, 0.2) == {"x": 1, "y": 2}
    for _ in range(2):
        mission.renew()
        mission.aim(here, 5, 5)
        assert [mission.command(here, 0.5)["x"] for _ in range(8)] == [5] * 6 + [1] * 2
        assert "came no nearer" in mission.news


def test_a_mission_follows_the_map_as_localization_places_it_and_stops_at_a_refusal():
    mission, here = Mission(SMALL, 0.0, 30.0, OFFICE), np.array([10.0, 0.0, 0.0])
    try:
        mission.place_map(10, 0, math.pi / 2)
        mission.aim(here, 10, 3)
        assert "(3.00, 0.00) of the map" in mission.news
        waypoint = mission.command(here, 0.2)
        assert waypoint["x"] < 10 and 0.3 < waypoint["y"] < 0.8  # toward the door
        with pytest.raises(InputError, match="no way"):
            mission.aim(here, 11, 3.4)
        assert mission.command(here, 0.2) == {"x": 10, "y": 0, "height": 0}
    finally:
        mission.close()


def test_frames_are_chained_either_way_and_only_while_they_are_sound():
    rng, tree = np.random.default_rng(0), FrameTree()
    poses = [Pose(rng.normal(size=3), from_euler(*rng.uniform(-3, 3, 3))) for _ in range(3)]
    tree.put("/map", "odom", poses[0], 10.0)
    tree.put("map", "dock", poses[1])
    tree.put("dock", "pin", poses[2])
    there, expected = poses[0].then(tree.pose("pin", "odom", 11.0)), poses[1].then(poses[2])
    assert [*there.pos, *there.quat] == pytest.approx([*expected.pos, *expected.quat])
    assert tree.pose("pin", "dock", 99.0).pos == pytest.approx(poses[2].pos)
    tree.put("a", "b", Pose(quat=np.zeros(4)))
    tree.put("b", "a", Pose(quat=np.zeros(4)))
    for frames, cause in ((("pin", "odom"), "89.0 s old"), (("a", "odom"), "no transform"), (("a", "b"), "no pose")):
        with pytest.raises(InputError, match=cause):
            tree.pose(*frames, 99.0)

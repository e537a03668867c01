"""Several policies on one robot, on a clock of the test's own."""

import math
from dataclasses import replace

import numpy as np
import pytest

import robo_rl
from made_up import ABC, TWIST, abc_policy
from made_up_skills import clip_skill, counting_clip, go2_rise, pulling_rise, rise_skill, standing_clip, stored_motion
from rehearsal import Rehearsal
from robo_rl.control.frame import TIME, Duty, Mode
from robo_rl.control.inference.commands import Commands
from robo_rl.control.inference.neutral_command import NeutralCommand
from robo_rl.control.inference.runner import Runner, spec_of
from robo_rl.control.inference.steering import Steering
from robo_rl.control.inference.switchboard import Switchboard
from robo_rl.control.safety.settings import Safety
from robo_rl.control.safety.supervisor import Supervisor
from robo_rl.control.skills.acts import acts_of, fields_of, together
from robo_rl.drivers.driver import STOP
from robo_rl.emulators.falls import knock_over
from robo_rl.motions.skill import start_pos_error
from robo_rl.quaternions import from_euler
from robo_rl.robots.load import load_robot
from test_supervisor import CAB, DT

BIPED = replace(CAB, balances=True)
WALK, DANCE, RISE = range(3)


class Stage:
    """The robot stays as the test puts it. Its joints are c, a and b."""

    def __init__(self, *files, hardware=BIPED, tethered=False):
        policies, self.now = [robo_rl.load_policy(file) for file in files], 100.0
        acts = acts_of(policies, [spec_of(policy) for policy in policies])
        self.supervisor = Supervisor(together(acts), hardware, Safety(ramp_time=0.1), tethered=tethered, acts=acts)
        self.frame, self.repertoire = self.supervisor.frame, self.supervisor.repertoire
        self.reading, self.command = self.frame.reading, self.frame.command
        self.commands, self.steering = Commands(fields_of(policies), 0.5), Steering(self.frame, DT)
        self.rest = NeutralCommand(policies[0], False, fields_of(policies))
        self.board = Switchboard(acts, [Runner(p, self.frame, hardware) for p in policies], self.frame, self.commands)
        self.lean(0).run(DT)

    def lean(self, pitch, roll=0):
        self.reading.base_quat[:] = from_euler(roll, pitch, 0)
        return self

    def run(self, seconds, until=lambda: False, **command):
        for _ in range(round(seconds / DT)):
            self.now += DT
            self.reading.heard[:] = self.frame.head[TIME] = self.now
            self.commands.set(command, self.now)
            self.supervisor.check(self.now)
            self.steering.answer(self.board, self.commands, self.rest)
            self.supervisor.accept(self.now)
            self.supervisor.decide(self.now)
            if until():
                break
        return self

    def start(self):
        self.supervisor.arm(self.now)
        self.run(2, lambda: self.supervisor.mode is Mode.HOLD).supervisor.start()
        return self.run(1, lambda: self.supervisor.mode is Mode.RUN)

    def switch(self, index, **command):
        self.supervisor.switch(index)
        return self.run(6, lambda: self.repertoire.wanted is None, **command)

    def fall(self):
        self.reading.joint_pos[:] = 1.5, -1, 0.7
        return self.lean(1.6).run(0.2)

    @property
    def state(self):
        return self.supervisor.mode, self.repertoire.act.name

    @property
    def targets(self):
        return self.command.joint_target[[1, 2, 0]]


@pytest.fixture
def files(tmp_path):
    walk = abc_policy(tmp_path / "walk.onnx", [0] * 3)
    return walk, counting_clip(tmp_path / "dance.onnx", 1), pulling_rise(tmp_path / "rise.onnx", 2)


@pytest.mark.parametrize("hardware", [BIPED, CAB])
def test_a_walker_stands_before_a_clip_which_then_hands_back(files, hardware):
    stage = Stage(*files, hardware=hardware).start().run(1, vx=0.4)
    assert stage.targets == pytest.approx([0.4, 0, 0])
    for _ in range(2):  # the second time shows that the clip's memory is cleared
        stage.reading.joint_vel[0] = 3
        stage.supervisor.switch(DANCE)
        stage.run(1, vx=0.4)
        assert stage.state == (Mode.RUN, "walk") and not stage.targets.any()
        assert stage.command.kp.tolist() == [30, 10, 20]
        stage.reading.joint_vel[0] = 0
        stage.run(1, lambda: stage.repertoire.index == DANCE, vx=0.4)
        assert (stage.targets.tolist(), stage.command.kp.tolist()) == ([0, 0, 0], [7, 5, 6])
        assert stage.run(0.5, vx=0.4).targets == pytest.approx([0.25, 0, 0])
        with pytest.raises(robo_rl.InputError, match="'dance' is under way"):
            stage.supervisor.switch(WALK)
        assert stage.run(0.46, vx=0.4).state == (Mode.RUN, "dance")
        assert stage.run(1, vx=0.4).state == (Mode.RUN, "walk")
        assert stage.board.is_muted and not stage.targets.any() and stage.command.kp.tolist() == [30, 10, 20]
        assert stage.run(DT).run(DT, vx=0.4).targets == pytest.approx([0.4, 0, 0])


@pytest.mark.parametrize(
    ("reading", "value", "why"),
    [
        ("joint_vel", 2, "does not keep still"),
        ("base_ang_vel", 1, "does not keep still"),
        ("joint_pos", 0.3, "'c' is 0.30 rad from where it should be, over 0.24"),
        ("base_quat", from_euler(0, 0.15, 0), "leans 0.15 rad"),
    ],
)
def test_a_robot_that_is_not_as_a_clip_needs_it_walks_on(files, reading, value, why):
    stage = Stage(*files).start()
    getattr(stage.reading, reading)[:] = value
    stage.switch(DANCE)
    assert stage.repertoire.refusal.startswith("'dance' was not started") and why in stage.repertoire.refusal
    assert (*stage.state, stage.supervisor.duty) == (Mode.RUN, "walk", Duty.FOLLOW)


@pytest.mark.parametrize(
    ("stated", "off", "lean", "starts"),
    [
        ({}, 0.2, 0.08, True),
        ({}, 0.3, 0, False),
        ({"start_pos_error": 0.4, "start_up_error": 0.2}, 0.35, 0.15, True),
        ({"start_pos_error": 0.1}, 0.15, 0, False),
        ({"start_up_error": 0.03}, 0, 0.05, False),
    ],
)
def test_a_clip_starts_within_what_its_file_says(files, tmp_path, stated, off, lean, starts):
    older = {key: value for key, value in clip_skill([0] * 3, 1).items() if not key.endswith("_error")}
    stage = Stage(files[WALK], counting_clip(tmp_path / "own.onnx", 1, skill=older | stated)).start().lean(lean)
    stage.reading.joint_pos[0] = off
    assert stage.switch(DANCE).state == (Mode.RUN, "own" if starts else "walk")


@pytest.mark.parametrize(("robot", "error"), [("g1", 0.24), ("go2", 0.44)])
def test_soft_legs_may_start_further_off(robot, error):
    assert start_pos_error(load_robot(robot)) == pytest.approx(error, abs=0.011)


def test_a_hold_calls_a_switch_off_but_waits_for_a_clip_and_a_stop_does_not(files):
    stage = Stage(*files, tethered=True).start()
    stage.supervisor.switch(DANCE)
    stage.supervisor.hold(stage.now)
    assert stage.run(2).state == (Mode.HOLD, "walk") and "put in hold" in stage.repertoire.refusal
    stage.switch(DANCE).supervisor.hold(stage.now)
    assert stage.run(0.9).state == (Mode.RUN, "dance")
    assert stage.run(0.2).state == (Mode.HOLD, "walk")
    stage.switch(DANCE).supervisor.end("the end", stage.now)
    assert stage.run(0.9).state == (Mode.RUN, "dance")
    assert stage.run(2).state == (Mode.SAFE, "walk") and not stage.supervisor.tripped
    stage = Stage(*files).start().switch(DANCE)
    stage.supervisor.trip("stop")
    assert stage.run(DT).state == (Mode.SAFE, "dance") and not stage.command.kp.any()
    stage.supervisor.reset(stage.now)
    assert stage.start().state == (Mode.RUN, "walk")


def test_a_clip_that_leaves_the_robot_in_another_pose_is_not_followed_by_the_walker(files):
    stage = Stage(*files).start().switch(DANCE)
    stage.reading.joint_pos[0] = 0.8
    assert stage.run(8).state == (Mode.HOLD, "dance") and "'walk' was not started" in stage.repertoire.refusal


def test_each_policy_sees_only_its_own_command_in_its_own_range(files, tmp_path):
    fields = [{"name": "height", "min": -1, "max": 0}, {"name": "vx", "min": -2, "max": 2}, TWIST[1]]
    other = abc_policy(tmp_path / "run.onnx", [0] * 3, command=fields)
    stage = Stage(files[0], other, counting_clip(tmp_path / "two.onnx", 0.5, 1)).start()
    assert [act.name for act in stage.repertoire.acts] == ["walk", "run", "two:0", "two:1"]
    assert stage.run(0.1, vx=1.5, height=-0.3, clip=1).targets == pytest.approx([1, 0, 0])
    assert not stage.switch(1).run(0.1).targets.any()
    assert stage.run(0.1, vx=1.5, height=-0.3, yaw_rate=1).targets == pytest.approx([-0.3, 1.5, 0])
    assert stage.switch(3).run(0.6, clip=0, vx=1).targets == pytest.approx([0.3, 0.1, 0])
    assert stage.run(1).state == (Mode.RUN, "run") and not stage.targets.any()


def test_after_a_fall_it_rises_on_the_word_once_it_lies_still(files):
    stage = Stage(*files).start()
    with pytest.raises(robo_rl.InputError, match="has not fallen"):
        stage.supervisor.switch(RISE)
    stage.fall().run(10, vx=0.4)
    assert stage.supervisor.fallen and stage.state == (Mode.SAFE, "walk") and not stage.command.kp.any()
    with pytest.raises(robo_rl.InputError, match="Get it up first"):
        stage.supervisor.switch(DANCE)
    stage.reading.base_ang_vel[0] = 1
    assert "does not keep still" in stage.switch(RISE).repertoire.refusal
    stage.reading.base_ang_vel[0] = 0
    assert stage.run(3).state == (Mode.SAFE, "walk")  # that word has lapsed
    assert stage.switch(RISE).state == (Mode.RUN, "rise") and not stage.supervisor.tripped
    assert stage.command.joint_target == pytest.approx(0.95 * stage.reading.joint_pos)
    assert stage.command.kp.tolist() == [4, 2, 3]
    assert stage.run(2.9).state == (Mode.RUN, "rise")
    assert stage.run(0.2).state == (Mode.SAFE, "rise") and "did not get the robot up in 2 s" in stage.supervisor.cause
    stage.switch(RISE).lean(0).reading.joint_pos[:] = 0.1
    assert stage.run(1, vx=0.4).state == (Mode.RUN, "walk") and not stage.targets.any()
    assert stage.fall().state == (Mode.SAFE, "walk") and stage.supervisor.falls == 3


@pytest.mark.parametrize("order", ["before", "after", "during the wait"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda stage: setattr(stage.reading, "buttons", STOP),
        lambda stage: setattr(stage.reading, "fault", "a motor is hot"),
        lambda stage: stage.reading.joint_pos.fill(2.5),
        lambda stage: stage.supervisor.end("the end", stage.now),
    ],
)
def test_nothing_but_a_fall_is_cleared_by_a_rise(files, spoil, order):
    stage = Stage(*files).start()
    if order != "before":
        stage.fall()
    if order == "during the wait":
        stage.supervisor.switch(RISE)
    spoil(stage)
    stage.run(0.2).reading.buttons, stage.reading.fault = 0, ""
    assert stage.fall().run(1).state == (Mode.SAFE, "walk") and not stage.supervisor.fallen
    with pytest.raises(robo_rl.InputError, match="Reset it"):
        stage.supervisor.switch(RISE)


def test_a_rise_is_armed_in_damping_and_must_begin_where_the_robot_lies(files, tmp_path):
    stage = Stage(files[RISE]).fall()
    stage.supervisor.arm(stage.now)
    assert stage.run(1).state == (Mode.HOLD, "rise")
    assert (stage.command.kp.any(), stage.command.kd.tolist()) == (False, [3, 2.5, 2.5])
    stage.supervisor.start()
    stage.run(1).lean(0).reading.joint_pos[:] = 0
    assert stage.run(1).state == (Mode.HOLD, "rise") and stage.supervisor.balancing
    assert stage.fall().supervisor.fallen
    assert "may be hanging" in Stage(files[RISE]).start().run(6).repertoire.refusal
    stage = Stage(pulling_rise(tmp_path / "jerk.onnx", 2, share=1)).fall().start()
    assert "first targets" in stage.supervisor.cause and not stage.command.kp.any()


def test_a_stopped_robot_that_lies_can_be_reset_and_armed_for_its_rise_alone(files):
    stage = Stage(*files).start()
    stage.supervisor.trip("stop")
    stage.fall().supervisor.reset(stage.now)
    with pytest.raises(robo_rl.InputError, match="cannot arm: the base's tilt"):
        stage.supervisor.arm(stage.now)
    assert stage.switch(RISE).start().state == (Mode.RUN, "rise")


def test_a_flip_may_tilt_only_when_and_as_its_clip_does(files, tmp_path):
    pitches = np.r_[[0] * 40, np.linspace(0, math.tau, 31), [0] * 30]
    skill = clip_skill([0] * 3, 2, most_tilt=math.pi)
    flip = counting_clip(tmp_path / "flip.onnx", 2, motions=[stored_motion(pitches)], skill=skill)

    def lasts(attitudes):
        stage = Stage(files[0], flip).start().switch(1)
        return sum(stage.lean(*each).run(DT).supervisor.mode is Mode.RUN for each in attitudes)

    assert lasts([pitch] for pitch in [*[0] * 5, *pitches, *[0] * 20]) == 126  # a little late, and on to the walker
    assert lasts([[1.2]] * 50) <= 4
    assert lasts([pitch] for pitch in [*pitches[:63], *[4.7] * 40]) < 82  # it lands on its back
    assert lasts([0, pitch] for pitch in pitches) < 55  # about the wrong axis
    assert Stage(files[0], flip).start().lean(1.1).run(0.1).state == (Mode.SAFE, "walk")


def test_without_its_clip_a_tracker_is_held_to_its_most_tilt(tmp_path):
    bow = counting_clip(tmp_path / "bow.onnx", 1, skill=clip_skill([0] * 3, 1, most_tilt=1.2))
    assert Stage(bow).start().lean(2).run(0.1).state == (Mode.SAFE, "bow")
    stage = Stage(bow).start().lean(1.4)
    assert stage.run(0.9).state == (Mode.RUN, "bow") and stage.run(0.3).state == (Mode.SAFE, "bow")


def test_a_lone_clip_is_ramped_to_its_first_pose_and_holds_after_its_last(tmp_path):
    skill = clip_skill([0.8, 0, 0], 1, start_moves=True, ends_standing=False)
    stage = Stage(counting_clip(tmp_path / "clip.onnx", 1, skill=skill))
    stage.reading.joint_pos[1] = 0.7
    stage.supervisor.arm(stage.now)
    assert stage.run(1).targets == pytest.approx([0.8, 0, 0])
    for _ in range(2):
        stage.supervisor.start()
        assert stage.run(1, lambda: stage.supervisor.mode is Mode.RUN).targets == pytest.approx(0)
        assert stage.run(1.1).state == (Mode.HOLD, "clip") and stage.supervisor.balancing


def test_a_later_clip_starts_in_a_pose_of_its_own(tmp_path):
    motions = [stored_motion([0] * 51, b=0), stored_motion([0] * 51, b=0.7)]
    stage = Stage(counting_clip(tmp_path / "two.onnx", 1, 1, motions=motions))
    stage.switch(1).supervisor.arm(stage.now)
    assert stage.run(1).targets == pytest.approx([0, 0.7, 0])


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"control_hz": 25}, "'odd' has another rate"),
        ({"joints": ["a", "b", "d"]}, "'odd': the policy, made for 'abc', does not fit"),
        ({"default_pos": [0, 0.4, 0]}, "'odd' stands with 'b' at 0.40, and 'walk' starts with it at 0.00"),
        ({"skill": clip_skill([0, 0, 0.4], 1)}, "'odd' starts with it at 0.40"),
        ({"skill": clip_skill([0] * 3, 1, start_moves=True)}, "does not start and end standing"),
        ({"skill": clip_skill([0] * 3, 1, ends_standing=False)}, "does not start and end standing"),
        ({"skill": rise_skill(1)}, "both 'odd' and 'rise' get up"),
        ({"motions": [stored_motion([0] * 9)]}, "not as long as"),
        ({"motions": [{"qpos": "?"}]}, "'motions' are malformed"),
    ],
)
def test_files_that_do_not_fit_are_refused(files, tmp_path, changes, why):
    with pytest.raises(robo_rl.InputError, match=why):
        Stage(files[WALK], counting_clip(tmp_path / "odd.onnx", 1, **changes), files[RISE])


def test_skills_need_legs_and_names_of_their_own(files):
    with pytest.raises(robo_rl.InputError, match="robot with legs"):
        Stage(*files, hardware=replace(CAB, safe="hold"))
    with pytest.raises(robo_rl.InputError, match="two policies are named 'walk'"):
        Stage(files[WALK], files[WALK])


@pytest.mark.parametrize(
    "skill",
    [
        [],
        {},
        clip_skill([0, 0], 1),
        clip_skill([0, 0, "0"], 1),
        clip_skill([0] * 3, 1, 2),
        clip_skill([0] * 3, -1),
        clip_skill([0] * 3, 1, start_up=[0, 0, 0]),
        clip_skill([0] * 3, 1, start_up=None),
        clip_skill([0] * 3, 1, most_tilt=90),
        clip_skill([0] * 3, 1, ends_standing="no"),
        clip_skill([0] * 3, 1, start_pos_error=0),
        clip_skill([0] * 3, 1, start_up_error="0.1"),
        rise_skill(1) | {"seconds": []},
    ],
)
def test_a_malformed_skill_is_refused(tmp_path, skill):
    with pytest.raises(robo_rl.InputError, match="its metadata is malformed"):
        robo_rl.load_policy(abc_policy(tmp_path / "bad.onnx", **ABC, skill=skill))


@pytest.mark.parametrize("walker", ["walk-g1", "walk-go2"])
def test_a_simulated_walker_stops_for_a_clip_walks_on_and_is_knocked_over(walker, tmp_path):
    robot = Rehearsal(walker, skills=[standing_clip(tmp_path / "clip.onnx", walker, 0.5)]).start()
    repertoire = robot.supervisor.repertoire
    robot.run(1, vx=0.5)
    robot.supervisor.switch(1)
    robot.run(3, lambda: repertoire.index == 1, vx=0.5)
    assert repertoire.index == 1 and np.abs(robot.frame.reading.base_lin_vel).max() < 0.05
    robot.run(1)
    assert np.ptp(robot.run(1.5, vx=0.5)[:, 0]) > 0.4 and repertoire.index == 0
    knock_over(robot.plant)
    robot.run(1.5)
    assert (robot.mode, robot.supervisor.falls, robot.supervisor.fallen) == (Mode.SAFE, 1, False)


def test_the_simulated_robot_is_set_down_as_its_skill_starts(tmp_path):
    lying = Rehearsal(go2_rise(tmp_path / "rise.onnx"))
    assert lying.plant.base["base_pos"][2] < 0.2 and np.abs(lying.plant.data.qvel).max() < 1
    go2 = robo_rl.load_policy("walk-go2").metadata
    pose, up = [0.1, 0.9, -1.7] * 4, [-math.sin(0.3), 0, math.cos(0.3)]
    stated = {key: getattr(go2, key) for key in (*ABC, "robot_model")}
    skill = clip_skill(pose, 1, start_up=up, start_moves=True)
    reading = Rehearsal(pulling_rise(tmp_path / "clip.onnx", 1, **stated, skill=skill)).frame.reading
    assert reading.joint_pos == pytest.approx(pose) and reading.base_quat == pytest.approx(from_euler(0, 0.3, 0))

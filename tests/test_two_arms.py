"""Two emulated SO-101s as one robot, and as two leaders."""

from contextlib import closing

import numpy as np
import pytest

import robo_rl
from emulated_arms import BOTH, emulated_arm, two_arm_policy
from processes import QUICK, eventually
from robo_rl.drivers import Command, Wanted
from robo_rl.drivers.pair import PairDriver, PairOptions
from robo_rl.teaching.leader import Leader

LEFT, RIGHT = [0.3, -0.2, 0.2, 0.1, -0.3, 0.3], [-0.3, 0.1, -0.2, -0.1, 0.2, 0.1]
WANTED = Wanted(BOTH, "servo", {}, [], {}, "")


@pytest.fixture
def arms(tmp_path):
    with emulated_arm(tmp_path / "left.json") as left, emulated_arm(tmp_path / "right.json") as right:
        yield left, right


def words(arm):
    return "feetech", f"port={arm.port}", f"calibration={arm.calibration}", "reply-timeout=0.05"


@pytest.mark.slow
def test_each_arm_gets_its_own_targets_and_a_fault_of_one_stops_both(arms, tmp_path):
    left, right = arms
    policy = two_arm_policy(tmp_path / "two.onnx", LEFT, RIGHT)
    settings = {"left": words(left), "right": words(right), "safety": QUICK, "record": tmp_path / "run.mcap"}
    with robo_rl.Deployment(policy, "pair", **settings) as robot:
        assert robot.hardware.grippers == ["left_gripper", "right_gripper"]
        robot.arm()
        assert robot.wait_for("hold", 20)
        robot.start()
        eventually(lambda: np.allclose([left.pose(), right.pose()], [LEFT, RIGHT], atol=0.06))
        eventually(lambda: np.allclose(robot.snapshot().reading.joint_pos, LEFT + RIGHT, atol=0.06))
        right.order("fault elbow_flex")
        assert robot.wait_for("safe", 20)
        assert robot.status.cause == "the right arm: motor fault: servo 3 (elbow_flex) reports overheating"
    assert left.order()["torque_on"] == right.order()["torque_on"] == [1] * 6
    assert robo_rl.inspect(robot.recording)["trips"] == [robot.status.cause]


def test_an_arm_whose_port_is_gone_does_not_keep_the_other_from_its_command(arms):
    left, right = arms
    with closing(PairDriver(PairOptions(words(left), words(right)), WANTED)) as driver:
        driver.connect()
        driver.arms["left"].close()
        with pytest.raises(robo_rl.InputError, match=r"^the left arm: .*USB cable$"):
            driver.write(Command(np.array(LEFT + RIGHT), *np.zeros((4, 12))))
        eventually(lambda: np.allclose(right.pose("joint_target"), RIGHT, atol=0.06))


def test_two_leaders_are_read_as_one_and_the_silence_of_either_shows(arms):
    left, right = arms
    left.set(LEFT)
    right.set(RIGHT)
    with closing(Leader(f"{left.port},{right.port}", f"{left.calibration},{right.calibration}", BOTH[::-1])) as leader:
        assert eventually(lambda: (joints := leader.joints()) is not None and [*joints]) == pytest.approx(
            (LEFT + RIGHT)[::-1], abs=0.06
        )
        left.order("unplug gripper")
        eventually(lambda: leader.joints() is None)
    assert not any(left.order()["torque_on"] + right.order()["torque_on"])


@pytest.mark.parametrize(
    ("left", "joints", "message"),
    [
        (None, BOTH, "needs --left and --right"),
        (("feetech", "/dev/ttyACM0"), BOTH, "the left arm: '/dev/ttyACM0' is no new option"),
        (("feetech", "prot=x"), BOTH, "the left arm: unknown setting 'prot'"),
        (("sim",), BOTH, "moves no hardware"),
        (("feetech",), ["gripper"], "no joint that begins with 'left_'"),
    ],
)
def test_a_pair_that_is_none_is_refused(left, joints, message):
    driver = PairDriver(PairOptions(left, ("feetech",)), Wanted(joints, "servo", {}, [], {}, ""))
    with closing(driver), pytest.raises(robo_rl.InputError, match=message):
        driver.connect()

import numpy as np
import pytest

import robo_rl
from robo_rl.policy.runtime import shipped_policies
from support import TINY, rewritten

pytestmark = pytest.mark.slow


def test_student_comes_to_act_like_its_teacher(tmp_path):
    settings = TINY | {"num_envs": 64, "ppo.iterations": 50, "ppo.actor": [64], "ppo.learning_rate": 0.005}
    history = robo_rl.train("walk", out=tmp_path, teacher="walk-go2", imitation=0.9, **settings).history
    errors = [row["imitation_error"] for row in history]
    assert np.mean(errors[40:45]) < 0.5 * np.mean(errors[:5])
    assert errors[45:] == [0] * 5 and history[-1]["kl"] > 0  # PPO has taken over
    assert max(row["kl"] for row in history) < 0.02  # gently, or it would undo what was learned


def test_blind_student_learns_from_a_teacher_that_sees_and_fine_tunes_without_it(tmp_path):
    robo_rl.train("walk", out=tmp_path / "teacher", height_scan=True, **TINY)
    student = robo_rl.train("walk", out=tmp_path / "student", teacher=tmp_path / "teacher", **TINY)
    assert student.history[0]["imitation_error"] > 0
    assert "height_scan" not in robo_rl.load_policy(student.policy).inputs
    tuned = robo_rl.train("walk", out=tmp_path / "tuned", from_run=tmp_path / "student")
    assert "imitation_error" not in tuned.history[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.update(task="fly"), "is for the task 'fly'"),
        (lambda m: m["joints"].reverse(), "has other joints"),
        (lambda m: m.update(kp=[99] * 12), "has other gains"),
        (lambda m: m.update(control_hz=123), "runs at 123 Hz"),
        (lambda m: m["command"].reverse(), "takes other commands"),
    ],
)
def test_teacher_that_does_not_fit_is_refused(tmp_path, change, cause):
    teacher = rewritten(shipped_policies()["walk-go2"], tmp_path / "teacher.onnx", change)
    with pytest.raises(robo_rl.InputError, match=f"the teacher {cause}.*Give --teacher"):
        robo_rl.train("walk", out=tmp_path / "run", teacher=teacher, **TINY)
    assert not (tmp_path / "run").exists()

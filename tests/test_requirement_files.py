"""Requirements, as people write them."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from robo_rl.errors import InputError
from robo_rl.evaluation.requirements import MAX_REQUIREMENTS, MAX_WORDS, read_requirements
from robo_rl.trials.signals import OF_BASE, OF_JOINTS
from robot_files import write

AT_ZERO = {
    name: signal._replace(of=lambda _: np.zeros((9, 1)), by_joint=False)
    for name, signal in (OF_BASE | OF_JOINTS).items()
}


def margins(folder, text):
    found = read_requirements(write(folder / "ours.yaml", text), AT_ZERO, ["nominal"], ["knee"])
    return {name: each.metric({"nominal": SimpleNamespace(dt=0.02)}).value for name, each in found.items()}


def test_names_that_are_one_number_are_two_requirements(tmp_path):
    names = ["1.1", "1.10", "01", "1", "1.0", "no", "false", "~"]
    text = "".join(f"{name}: always speed < {place}.5\n" for place, name in enumerate(names))
    assert margins(tmp_path, text) == {name: place + 0.5 for place, name in enumerate(names)}
    with pytest.raises(InputError, match=r"'1\.1' is given twice"):
        margins(tmp_path, text + "'1.1': always speed < 1")


@pytest.mark.parametrize(
    ("comparison", "bound"),
    [
        *((f"tilt < 15{unit}", math.radians(15)) for unit in ("°", " °", "º", "deg", " Degrees")),
        ("tilt ≤ 15° and speed < 1", math.radians(15)),
        ("spin < 90°/s", math.pi / 2),
        ("joint_vel < 60 rpm", math.tau),
        ("height > \N{MINUS SIGN}20 cm", 0.2),
        ("speed < 3.6 km/h", 1),
        *((f"torque < 30{unit}", 30) for unit in (" N m", "Nm", " N·m")),
    ],
)
def test_a_bound_may_have_a_unit(tmp_path, comparison, bound):
    assert margins(tmp_path, f"it: always {comparison}") == {"it": pytest.approx(bound)}


def test_a_file_is_read_up_to_its_limits(tmp_path):
    longest = "always " * (MAX_WORDS - 3) + "speed < 1"
    text = "".join(f"{number}: {longest}\n" for number in range(MAX_REQUIREMENTS))
    assert [*margins(tmp_path, text).values()] == [1] * MAX_REQUIREMENTS
    for more, cause in ((f"{text}a: {longest}", "1 to 200"), (f"a: always {longest}", "over 100 words")):
        with pytest.raises(InputError, match=cause):
            margins(tmp_path, more)

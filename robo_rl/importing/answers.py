"""What the user says of a policy where its files are silent, or wrong. Each field is a flag of `robo-rl import`."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from robo_rl.errors import InputError
from robo_rl.settings import Doc, Range

History = Literal["by_term", "by_frame"]
Format = Literal["unitree_rl_lab", "mjlab", "beyondmimic", "isaaclab", "legged_gym"]


@dataclass(frozen=True)
class Answers:
    format: Annotated[Format | None, Doc("the stack that trained it; null to see from the files")] = None
    joint_order: Annotated[str | None, Doc("of the network: physx, model, sdk, or names with commas")] = None
    other_joints: Annotated[Literal["default", "zero"] | None, Doc("where to hold joints that the policy lacks")] = None
    control_hz: Annotated[float | None, Doc("the policy's rate", 1, 2000)] = None
    vx: Annotated[Range | None, Doc("lowest and highest forward command, m/s", -100, 100)] = None
    vy: Annotated[Range | None, Doc("the same sideways", -100, 100)] = None
    yaw_rate: Annotated[Range | None, Doc("the same for turning, rad/s", -100, 100)] = None
    observations: Annotated[str | None, Doc("the terms in the network's order, with commas")] = None
    scales: Annotated[str | None, Doc("of terms, such as base_ang_vel=0.25,command=2:2:0.25")] = None
    history: Annotated[History | None, Doc("by_term: all frames of one term, then the next; or by_frame")] = None
    history_order: Annotated[Literal["oldest_first", "newest_first"] | None, Doc("oldest_first or newest_first")] = None
    history_fill: Annotated[Literal["first", "zeros"] | None, Doc("at a start: the first frame, or zeros")] = None
    quaternion: Annotated[Literal["wxyz", "xyzw"] | None, Doc("as the network takes it: wxyz or xyzw")] = None
    gait_period: Annotated[float | None, Doc("of a gait phase, s", 0.01, 100)] = None
    action_scale: Annotated[float | None, Doc("rad of target per unit of action", 1e-6, 100)] = None
    kp: Annotated[str | None, Doc("one number, or with commas one for each action")] = None
    kd: Annotated[str | None, Doc("likewise")] = None
    kp_scale: Annotated[float, Doc("on all position gains", 1e-3, 1e3)] = 1.0
    kd_scale: Annotated[float, Doc("on all velocity gains", 1e-3, 1e3)] = 1.0
    gain_order: Annotated[Literal["policy", "sdk"] | None, Doc("of the gains in the source: policy or sdk")] = None
    prefer: Annotated[Literal["env", "deploy"] | None, Doc("which YAML file holds, if they disagree")] = None


class Question(NamedTuple):
    setting: str
    text: str
    usual: Any  # None if there is no telling


class Unanswered(InputError):
    def __init__(self, questions: list[Question]) -> None:
        lines = [f"  {as_flags({q.setting: '...' if q.usual is None else q.usual})}\n      {q.text}" for q in questions]
        super().__init__("\n".join(["the files do not record the following. Check each, and give its flag:", *lines]))
        self.questions = questions


def as_flags(settings: dict[str, Any]) -> str:
    def words(value: Any) -> str:
        if isinstance(value, tuple):
            return " ".join(map(words, value))
        return f"{value:g}" if isinstance(value, float) else value

    return " ".join(f"--{name.replace('_', '-')} {words(value)}" for name, value in settings.items())


class Interview:
    """Gathers all open questions, so that the user meets them at once, and the notes on what was assumed."""

    def __init__(self, answers: Answers) -> None:
        self.answers = answers
        self.open: dict[str, Question] = {}
        self.notes: list[str] = []

    def ask(self, setting: str, text: str, usual: Any = None) -> Any:
        """Without an answer, reading goes on with the `usual` one, only to find further questions."""
        if (answer := getattr(self.answers, setting)) is not None:
            return answer
        self.open.setdefault(setting, Question(setting, text, usual))
        if usual is None:
            self.finish()
        return usual

    def finish(self) -> None:
        if self.open:
            raise Unanswered([*self.open.values()])

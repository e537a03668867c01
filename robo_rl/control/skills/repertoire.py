"""Which act is in charge, how far it has got, and which one waits to take over. The supervisor acts on it."""

from collections.abc import Sequence
from contextlib import nullcontext

from robo_rl.control.fit import Limits, PolicySpec
from robo_rl.control.frame import SKILL, Frame
from robo_rl.control.skills.acts import Act, require_fit_together
from robo_rl.control.skills.posture import Posture, Stillness
from robo_rl.drivers.driver import Hardware
from robo_rl.errors import InputError, about

PATIENCE = 3.5  # s, beyond a walker's time to stop, for which a switch waits for the robot
GRACE = 1.0  # s beyond a rise's own time, in which it can come to rest


class Repertoire:
    """A *walker* is an act that never ends. Any other is `under_way` from its start until it has handed back."""

    def __init__(self, acts: Sequence[Act], shared: PolicySpec, frame: Frame, hardware: Hardware) -> None:
        self.acts = acts
        self.frame = frame
        self.is_plain = len(acts) == 1 and not acts[0].seconds  # one policy, which may be for any kind of robot
        if not self.is_plain and hardware.safe != "damp":
            raise InputError(f"skills are for a robot with legs, which {hardware.name} lacks. Give one other policy")
        for act in acts:
            with about(f"'{act.name}'") if len(acts) > 1 else nullcontext():
                Limits(act.spec, hardware)
        Limits(shared, hardware)  # with the senses by which a switch is judged
        require_fit_together(acts, shared, hardware)
        self.postures = [Posture(act, frame.reading, hardware) for act in acts]
        self.stillness = Stillness(frame.reading)
        self.can_rise = any(act.rises for act in acts)
        self.walker = next((index for index, act in enumerate(acts) if not act.seconds), None)  # to hand back to
        self.wanted: int | None = None
        self.refusal = ""  # why the last one that was wanted did not take over
        self.under_way = False
        self._now = self._deadline = 0.0
        self.choose(0)

    @property
    def act(self) -> Act:
        return self.acts[self.index]

    @property
    def next_act(self) -> Act:
        """That a start begins: the one in charge, or the walker to which it could not hand back."""
        return self.acts[self.walker] if self.is_done and self.walker is not None else self.act

    @property
    def posture(self) -> Posture:
        return self.postures[self.index]

    def choose(self, index: int) -> None:
        self.index = self.frame.head[SKILL] = index
        self.ticks = 0  # that its policy has answered. That is its clip's clock, which a missed tick holds up
        self.is_done = False
        if not self.act.seconds:
            self.walker = index

    def begin(self) -> None:
        """Of the act that is chosen."""
        self.choose(self.index)
        self.under_way = bool(self.act.seconds)
        self.wanted = None
        self.stillness.restart()

    def want(self, index: int) -> None:
        self.wanted = index
        self._deadline = self._now + self.act.spec.settle_time + PATIENCE

    def call_off(self, why: str) -> None:
        if self.wanted is not None:
            self.refusal = f"'{self.acts[self.wanted].name}' was not started: {why}"
            self.wanted = None

    def halt(self, why: str) -> None:
        """No policy runs any more."""
        self.call_off(why)
        self.under_way = False

    def objection(self) -> str:
        """To an operator's asking for another act."""
        if self.under_way:
            return f"'{self.act.name}' is under way, and is not left in mid-motion. Wait for its end, or stop the robot"
        if self.wanted is not None:
            return f"'{self.acts[self.wanted].name}' waits to take over. Try again in a moment"
        return ""

    def watch(self, now: float) -> None:
        """Call it at every tick."""
        self._now = now
        if self.under_way or self.wanted is not None:
            self.stillness.watch(now)
        else:
            self.stillness.restart()
        if self.under_way and not self.is_done:
            self.is_done = not self._off_standing() if self.act.rises else self._elapsed >= self.act.seconds

    @property
    def has_waited_out(self) -> bool:
        return self._now > self._deadline

    @property
    def _elapsed(self) -> float:
        return self.ticks / self.act.spec.control_hz

    def misfit(self, index: int) -> str:
        """Why this act can't take over now."""
        if not self.act.spec.in_charge:  # a dry run, which can't bring the robot to any state
            return ""
        if self.acts[index].rises and not self.postures[index].off_start():
            return "the robot is upright in its standing pose, so it may be hanging"
        if not self.acts[index].rises and (why := self.postures[index].off_start()):
            return why
        return self.stillness.unrest

    def _off_standing(self) -> str:
        if self.walker is not None:
            return self.misfit(self.walker)
        return self.posture.off_start() or self.stillness.unrest

    def lateness(self) -> str:
        """Of a rise that has had its time."""
        if self.under_way and self.act.rises and not self.is_done and self._elapsed > self.act.seconds + GRACE:
            return f"'{self.act.name}' did not get the robot up in {self.act.seconds:g} s: {self._off_standing()}"
        return ""

    def fall(self, limit: float) -> str:
        """What is wrong with the base's attitude, for the act in charge and how far it has got."""
        skill = self.act.skill
        stands = not self.act.seconds or (self.is_done and skill and skill.ends_standing)
        return self.posture.fall(limit, None if stands else self.ticks)

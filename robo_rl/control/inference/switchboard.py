"""Runs whichever of several policies the supervisor has put in charge."""

from collections.abc import Sequence

import numpy as np

from robo_rl.control.frame import SKILL, Frame
from robo_rl.control.inference.commands import GOAL, Commands, is_rate
from robo_rl.control.inference.runner import Runner
from robo_rl.control.skills.acts import Act
from robo_rl.policy.skill import CLIP

MUTED = "the command counts as zero since the switch. Let go of it once"


class Switchboard:
    """A `Controller`. The frame has the command fields of all the policies, and each one sees only its own."""

    def __init__(self, acts: Sequence[Act], runners: Sequence[Runner], frame: Frame, commands: Commands) -> None:
        self.acts = acts
        self.runners = runners
        self.frame = frame
        self.commands = commands
        self.is_muted = False  # a stick that is held through a switch must not set the next policy off
        self._act: Act | None = None
        self._rates = np.array([is_rate(name) for name in commands.names], bool)
        self._own, self._fixed = np.zeros((2, len(commands.names)))

    def restart(self) -> None:
        act = self.acts[int(self.frame.head[SKILL])]
        names = self.commands.names
        self._runner = self.runners[act.policy]
        self._runner.restart()
        self.commands.serve(self._runner.policy.metadata.command)
        if self._act not in (None, act):
            self.is_muted = True
            if lasting := [name for name in names if not is_rate(name) and name not in (*GOAL, CLIP)]:
                self.commands.set(dict.fromkeys(lasting, 0.0), 0.0)
                self.frame["command"][[names.index(name) for name in lasting]] = 0.0
        self._act = act
        # The clip is the one that the supervisor watches, whatever is commanded meanwhile.
        self._own[:] = [name in act.spec.command and not (name == CLIP and act.seconds) for name in names]
        self._fixed[:] = [act.clip * (name == CLIP) for name in names]

    def step(self) -> None:
        command = self.frame["command"]
        self.is_muted = self.is_muted and bool((command * self._own)[self._rates].any())
        command[:] = command.clip(self.commands.low, self.commands.high) * self._own + self._fixed
        if self.is_muted:
            command[self._rates] = 0.0
        self._runner.step()

"""`track` in `play`: the robot, and its clip as a ghost."""

from robo_rl.trials.operator import Operator


class TrackOperator(Operator):
    pass

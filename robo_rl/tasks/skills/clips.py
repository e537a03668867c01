"""The clips that a `track` config names."""

from robo_rl.errors import InputError
from robo_rl.motions.clip import Clip
from robo_rl.motions.leads import with_leads
from robo_rl.motions.load import load_clip
from robo_rl.robots.description import Robot
from robo_rl.tasks.skills.track_config import TrackConfig

LONGEST = 600.0  # s, of all clips together


def clips_for(config: TrackConfig, robot: Robot) -> list[Clip]:
    """At the control rate, and with their leads."""
    clips = [load_clip(source, robot, config).resampled(config.control_hz) for source in config.motion]
    if short := [clip.name for clip in clips if len(clip.qpos) < 3]:
        raise InputError(f"motion '{short[0]}' lasts under three of the policy's ticks. Give a longer stretch of it")
    if (seconds := sum(clip.seconds for clip in clips)) > LONGEST:
        raise InputError(f"the motion lasts {seconds:.0f} s. A policy holds up to {LONGEST:g}, so cut it")
    return [with_leads(clip, robot, config.lead_seconds) for clip in clips]

"""The settings of `track`, and those that suit a robot and its clips."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from robo_rl.config import Config, PPOConfig
from robo_rl.motions.clip import Clip
from robo_rl.motions.dynamics import has_flight
from robo_rl.motions.options import WARM_UP, MotionSettings
from robo_rl.robots.analysis.pace import pace
from robo_rl.robots.description import Robot
from robo_rl.settings import Doc
from robo_rl.simulation.servos import with_servos
from robo_rl.tasks.locomotion.config import DEFAULTS as OF_WALK

LONG = 30.0  # s of motion


@dataclass(frozen=True)
class TrackRewards:
    alive: Annotated[float, Doc("for staying with the clip")] = 3.5
    bodies: Annotated[float, Doc("the body error is small")] = 5.0
    feet: Annotated[float, Doc("the feet are where the clip has them, under the base")] = 1.5
    attitude: Annotated[float, Doc("the base is turned as in the clip")] = 2.0
    velocity: Annotated[float, Doc("the base moves as in the clip, and back toward its path")] = 2.0
    mean_velocity: Annotated[float, Doc("the same, closely, averaged over about a step")] = 1.5
    place: Annotated[float, Doc("the base is on the clip's path")] = 2.0
    spin: Annotated[float, Doc("the base turns as fast as in the clip")] = 0.5
    foot_slip: Annotated[float, Doc("speed of feet on the ground")] = -1.0
    action_rate: Annotated[float, Doc("change of the action")] = -0.6
    landing: Annotated[float, Doc("feet that come down on the ground too fast")] = -2.5
    stamp: Annotated[float, Doc("a foot that takes nearly twice the robot's weight, or more")] = -1.0
    near_limits: Annotated[float, Doc("joints close to a limit")] = -25.0
    overload: Annotated[float, Doc("joints near their torque limit")] = -2.0
    overspeed: Annotated[float, Doc("joints near their top speed")] = -3.0
    self_contact: Annotated[float, Doc("links that press on each other")] = -0.5
    body_contact: Annotated[float, Doc("links on the ground that the clip never puts there")] = -1.0


@dataclass(frozen=True)
class TrackConfig(MotionSettings, Config):
    motion: Annotated[tuple[str, ...], Doc("clips: CSV, NPZ or BVH files, or built-in ones by name")] = (WARM_UP,)
    lead_seconds: Annotated[float, Doc("from standing to a clip's first frame, and back from its last", 0, 10)] = 1.5
    learned_joints: Annotated[
        Literal["support", "all"], Doc("those that carry the robot in a clip, or all. The others just follow it")
    ] = "support"
    guided_load: Annotated[float, Doc("share of the clip's torques that the policy file gives by itself", 0, 2)] = 0.75
    action_scale: Annotated[float, Doc("rad of joint target per unit of action", 0.001)] = 0.4
    smoothing: Annotated[float, Doc("weight of the last action in the targets", 0, 0.5)] = 0.5
    hard_share: Annotated[float, Doc("of the episodes that start shortly before where others failed", 0, 1)] = 0.5
    rewards: TrackRewards = TrackRewards()


DEFAULTS = TrackConfig(
    robot="g1",
    episode_seconds=4.0,
    randomize=replace(
        OF_WALK.randomize,
        friction=(0.4, 1.2),
        rolling_friction=(0.0, 0.0),
        contact_stiffness=(1.0, 10.0),
        push=(-0.6, 0.6),
        push_interval=1.6,
        action_delay=(0.0, 0.02),
        joint_vel_noise=(-1.5, 1.5),
        tilt_noise=(-0.04, 0.04),
        gyro_noise=(-0.25, 0.25),
    ),
    ppo=PPOConfig(
        iterations=500,
        horizon=16,
        epochs=1,
        minibatches=12,
        discount=0.98,
        learning_rate=1.7e-3,
        clip=0.15,
        initial_noise=1.0,  # with less, what an action does is lost among the stumbles
        entropy=0.006,
        hints=0.25,
        actor=(128, 96),
        critic=(96, 64),
        optimizer="soap",
    ),
)


def preset(robot: Robot, config: TrackConfig, clips: Sequence[Clip]) -> TrackConfig:
    seconds = sum(clip.seconds for clip in clips)
    flies = any(has_flight(robot, clip) for clip in clips)
    iterations = int(round(max(140 * seconds**0.7, 440) + 1300 * flies, -1))
    learning_rate = round(DEFAULTS.ppo.learning_rate * (DEFAULTS.ppo.iterations / iterations) ** 0.16, 5)
    rounds = 2 if flies else 3
    ppo = replace(config.ppo, iterations=iterations, most_iterations=rounds * iterations, learning_rate=learning_rate)
    ppo = replace(ppo, hints=1.0) if flies else ppo  # the legs' odometry is blind in the air
    config = replace(config, ppo=ppo)
    config = _long(config) if seconds > LONG else config
    low, high = (round(push * pace(robot), 3) for push in config.randomize.push)
    return replace(config, randomize=with_servos(replace(config.randomize, push=(low, high)), robot))


def _long(config: TrackConfig) -> TrackConfig:
    """There is more to remember, and a single slip fails the whole clip. So balance comes before all else."""
    return replace(
        config,
        hard_share=0.7,
        ppo=replace(
            config.ppo,
            most_iterations=config.ppo.iterations,
            actor=(192, 128),
            critic=(128, 128),
            discount=0.988,
            gae_lambda=0.92,
            entropy=0.009,
        ),
        randomize=replace(
            config.randomize,
            push=(-0.5, 0.5),
            push_interval=2.5,
            friction=(0.5, 1.3),
            contact_stiffness=(0.7, 8.0),
            action_delay=(0.0, 0.018),
        ),
        rewards=replace(config.rewards, action_rate=-0.25, place=1.2, mean_velocity=1.0),
    )

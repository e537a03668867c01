"""The settings of `rise`, and those that suit a robot."""

from dataclasses import dataclass, replace
from typing import Annotated

from robo_rl.config import Config, PPOConfig
from robo_rl.robots.analysis.pace import pace
from robo_rl.robots.description import Robot
from robo_rl.settings import Doc
from robo_rl.simulation.servos import with_servos
from robo_rl.tasks.locomotion.config import DEFAULTS as OF_WALK
from robo_rl.tasks.locomotion.config import is_biped


@dataclass(frozen=True)
class RiseRewards:
    alive: Annotated[float, Doc("a constant, which keeps the sum above zero")] = 1.0
    upright: Annotated[float, Doc("the trunk is the right way up")] = 2.0
    height: Annotated[float, Doc("of the torso, once the trunk is not upside down")] = 3.0
    over_feet: Annotated[float, Doc("the centre of mass is over the feet")] = 1.0
    on_feet: Annotated[float, Doc("the feet carry the weight")] = 1.0
    pose: Annotated[float, Doc("once it is up, the joints are in the default pose")] = 3.0
    stance: Annotated[float, Doc("once it is up, the feet are where that pose has them")] = 4.0
    still: Annotated[float, Doc("once it is up, the base and the feet are at rest")] = 2.0
    sinking: Annotated[float, Doc("the base comes down fast")] = -4.0
    twist: Annotated[float, Doc("legs turned out of their plane, as in the splits")] = -0.3
    spin: Annotated[float, Doc("the base turns fast")] = -4.0
    joint_speed: Annotated[float, Doc("joints move fast")] = -0.3
    action_rate: Annotated[float, Doc("change of the action")] = -0.3
    knock: Annotated[float, Doc("a link that the ground strikes with more than the robot's weight")] = -0.5
    landing: Annotated[float, Doc("feet that come down on the ground too fast")] = -5.0
    near_limits: Annotated[float, Doc("joints close to a limit")] = -15.0
    overload: Annotated[float, Doc("joints near their torque limit")] = -6.0
    self_contact: Annotated[float, Doc("links that press on each other")] = -0.3


@dataclass(frozen=True)
class RiseConfig(Config):
    rise_seconds: Annotated[float, Doc("in which it must be standing", 1, 120)] = 6.0
    target_speed: Annotated[float, Doc("most at which a joint's target moves, rad/s", 0.1, 100)] = 2.7
    target_time: Annotated[float, Doc("in which a target follows the action, s", 0.02, 1)] = 0.08
    action_scale: Annotated[float, Doc("share of a joint's range per unit of action, as it lies", 0.001)] = 0.5
    standing_scale: Annotated[float, Doc("rad per unit of action, as it stands", 0.001)] = 0.2
    early_haste: Annotated[float, Doc("times target_speed, early in the training", 1, 10)] = 2.5
    rewards: RiseRewards = RiseRewards()


DEFAULTS = RiseConfig(
    robot="go2",
    episode_seconds=4.0,
    randomize=replace(
        OF_WALK.randomize,
        friction=(0.4, 1.2),
        rolling_friction=(0.0, 0.0),
        contact_stiffness=(0.5, 2.5),
        push=(-0.3, 0.3),
        joint_vel_noise=(-1.5, 1.5),
        tilt_noise=(-0.04, 0.04),
        gyro_noise=(-0.3, 0.3),  # with a clean gyro it learns gains so high that it buzzes as it stands
    ),
    ppo=PPOConfig(
        iterations=700,
        most_iterations=1400,
        horizon=24,
        epochs=1,
        minibatches=12,
        discount=0.985,
        gae_lambda=0.93,
        learning_rate=2.5e-3,
        clip=0.15,
        entropy=0.008,  # with less, it settles for leaning on its end stops
        initial_noise=0.9,
        actor=(96, 64),
        critic=(96, 64),
        optimizer="soap",
    ),
)


def preset(robot: Robot, config: RiseConfig) -> RiseConfig:
    if is_biped(robot):
        config = replace(
            config,
            rise_seconds=10.0,
            target_speed=2.0,
            action_scale=0.35,
            rewards=replace(config.rewards, spin=-1.5, landing=-2.0),
            episode_seconds=6.0,
            randomize=replace(config.randomize, contact_stiffness=(1.0, 8.0)),
            ppo=replace(
                config.ppo,
                iterations=2200,
                most_iterations=4400,
                clip=0.2,
                entropy=0.003,  # with more, it buzzes as it stands
                actor=(128, 128),
                critic=(128, 128),
            ),
        )
    time = pace(robot)
    low, high = (round(push * time, 3) for push in config.randomize.push)
    return replace(
        config,
        rise_seconds=round(config.rise_seconds * max(time, 1), 1),
        episode_seconds=round(config.episode_seconds * max(time, 1), 1),
        target_speed=round(config.target_speed / time, 2),
        randomize=with_servos(replace(config.randomize, push=(low, high)), robot),
    )

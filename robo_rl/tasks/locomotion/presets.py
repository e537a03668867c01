"""The settings of `walk` that suit a robot's build and its ground. `preset` says which apply, and in what order."""

import math
from dataclasses import replace

from robo_rl.robots.analysis.pace import pace
from robo_rl.robots.description import Robot
from robo_rl.simulation.servos import with_servos
from robo_rl.tasks.locomotion.config import WalkConfig, is_biped, units
from robo_rl.tasks.locomotion.gait import (
    LOWEST_LIFT,
    Gait,
    bobs,
    free_gait_hz,
    gait_for,
    has_rolling_ankles,
    lag,
    reserve,
    turns_by_pivoting,
    vigour,
)
from robo_rl.tasks.locomotion.proof import require_fit
from robo_rl.tasks.locomotion.running import running


def preset(robot: Robot, config: WalkConfig) -> WalkConfig:
    """Each step keeps what it does not name. All but the last are stated for legs of the reference length."""
    require_fit(robot, config)
    gait = gait_for(robot, config.rolls is not False, config.terrain)
    speed = config.max_forward or gait.max_forward
    config = replace(config, **gait._replace(gait_hz=config.gait_hz or gait.gait_hz)._asdict())
    if is_biped(robot):
        is_flat = config.terrain == "flat"
        config = _biped_on_flat(_biped(config), robot) if is_flat else _biped_on_terrain(config, robot)
    else:
        config = _on_flat(config, robot) if config.terrain == "flat" else _many_on_terrain(_on_terrain(config, robot))
    config = _on_wheels(config, robot) if config.rolls else config
    config = _crouching(config, robot) if config.max_crouch else config
    if gait.guided_rise:
        config = _biped_on_slow_legs(config) if is_biped(robot) else _on_slow_legs(config, robot)
    config = running(config, robot, speed)
    config = replace(config, randomize=with_servos(config.randomize, robot))
    return _at_pace(config, robot)


def _at_pace(config: WalkConfig, robot: Robot) -> WalkConfig:
    """A larger or slower robot takes longer to answer, so the learner must look further ahead."""
    ppo, randomize = config.ppo, config.randomize
    low, high = (round(push * pace(robot), 3) for push in randomize.push)
    time = pace(robot) / math.sqrt(_quickness(robot, config) if bobs(robot, config.terrain) else 1)
    in_time = max(round(2 * (config.gait_hz or 0) * max(pace(robot), 1)), 2)  # half strides in which it must stop
    return replace(
        config,
        episode_seconds=round(config.episode_seconds * time, 2),
        # A quick body answers a flip at every tick.
        smoothing=round(min(config.smoothing / min(pace(robot), 1), 0.5), 2),
        ramp_time=round(config.ramp_time * time / math.sqrt(vigour(robot)), 2),
        command_interval=round(config.command_interval * time, 2),
        stopping_half_strides=min(config.stopping_half_strides, in_time),
        ppo=replace(
            ppo,
            horizon=round(ppo.horizon * max(time, 1)),
            discount=round(ppo.discount ** (1 / time), 4),
            gae_lambda=round(ppo.gae_lambda ** (1 / time), 4),
        ),
        randomize=replace(
            randomize,
            push=(low, high),
            push_interval=round(randomize.push_interval * time, 2),
        ),
    )


def climbable_step(robot: Robot, sees: bool) -> float:
    """The stair that `check` asks for, in m: 10 cm blind and 15 cm with a height scan, for legs like the Go2's."""
    step = (0.352 if sees else 0.235) * robot.leg_length * (0.5 if is_biped(robot) else 1.0)
    return round(step, 3 if robot.leg_length < 0.3 else 2)


def climbable_slope(robot: Robot) -> float:
    """In degrees."""
    return 10.0 if is_biped(robot) else 20.0


def _on_flat(config: WalkConfig, robot: Robot) -> WalkConfig:
    """It has few iterations, and these keep its seeds close together."""
    ppo = replace(
        config.ppo, iterations=280, most_iterations=840, learning_rate=3.6e-3, initial_noise=0.6, actor=(96, 64)
    )
    return replace(
        config,
        curriculum="uniform",
        standing_share=0.12,
        corner_share=0.2,  # most falls come with all three fields at their largest
        guided_load=round(_guided_load(robot, config), 2),
        guide_lead=round(min(lag(robot), 0.2), 3),
        guided_stride=0.58,
        soft_steps=True,
        forgives_sway=True,
        stopping_half_strides=4,  # after a shorter stop it rocks back, and steps again to catch itself
        fading_strides=0.5,
        eases_in=True,
        ppo=ppo.suited_to_optimizer(soap_minibatches=8),
        randomize=replace(
            config.randomize,
            push=(-1.1, 1.1),
            # Seeds that meet slippery ground and long delays only at a range's very end fall there now and then.
            friction=(0.25, 1.0),
            action_delay=(0.0, 0.02),
            rolling_friction=(0.0, round(max(0.02, 2 * robot.rolling_friction / robot.size), 3)),
            contact_stiffness=(0.3, 2.2),  # a trot is faster on soft ground, so a real one should lie midway
        ),
        rewards=replace(
            config.rewards,
            alive=2.0,
            velocity=1.8,
            mean_velocity=2.6,
            foot_height=2.0,  # or the wish for soft landings makes a foot drag
            near_limits=-9.0,
            foot_slip=-1.6,
            swerve=-3.5,
            landing=-7.5,
            overspeed=-14.0,
            low_steps=-6.0,
            self_contact=-25.0,
            stillness=-8.0,
            shake=-2.0,  # or some seeds buzz as they stand
            relief=1.0,  # or the penalties that follow a push drown the reward for speed
        ),
    )


def _quickness(robot: Robot, config: WalkConfig) -> float:
    """Its rate of steps, as a share of the one that suits its size."""
    return min(max((config.gait_hz or 0) / free_gait_hz(robot), 0.05), 1.0)


def _guided_load(robot: Robot, config: WalkConfig) -> float:
    """Its peak must fit the torque limits; and it moves the joints, for which slow motors have no speed to spare."""
    by_torque = (1.6 * float(reserve(robot).min()) - 1) / (math.pi - 1)
    return max(min(by_torque, (_quickness(robot, config) + 0.005) ** 3, 1.0), 0.0)


def _many_on_terrain(config: WalkConfig) -> WalkConfig:
    """Without the smoothing and `shake`, some seeds buzz as they stand."""
    config = replace(
        config,
        smoothing=0.4,
        ppo=replace(config.ppo, learning_rate=2.2e-3).suited_to_optimizer(soap_minibatches=8),
        randomize=replace(config.randomize, push=(-1.0, 1.0)),
        rewards=replace(config.rewards, alive=1.5, mean_velocity=1.8, shake=-2.0),
    )
    return config if config.height_scan else _many_blind(config)


def _many_blind(config: WalkConfig) -> WalkConfig:
    """With lower steps or a lower nose, some seeds trip on the first stair and strike the next with their chin."""
    return replace(
        config,
        curriculum="uniform",
        surprises=True,
        eases_in=True,
        feels_lag=True,
        foot_lift=0.5,
        level_lift=0.73,
        trunk_clearance=0.8,
        load_delay=0.025,  # at full speed a foot comes down late, and an early load slams it
        fading_strides=0.5,
        ppo=replace(config.ppo, iterations=1000, learning_rate=2e-3, initial_noise=0.5, hints=1.0, critic=(96, 64)),
        rewards=replace(
            config.rewards,
            alive=3.0,  # or it presses on, and topples, when its front feet are caught
            mean_velocity=2.4,
            mean_yaw_rate=0.7,
            tilt=-6.0,
            trunk_low=-5.0,
            near_limits=-11.0,  # it walks tall, and so its knees are near their stops
            landing=-9.5,
            overspeed=-9.0,
        ),
    )


def _biped(config: WalkConfig) -> WalkConfig:
    """Balancing takes a longer view, and more practice at standing."""
    return replace(
        config,
        standing_share=0.2,
        stopping_half_strides=4,
        command_interval=2.5,
        guided_lift=1.0,
        guided_load=0.0,  # stiff legs hardly sag or lag
        guide_lead=0.0,
        ppo=replace(
            config.ppo,
            horizon=16,
            gae_lambda=0.9,
            discount=0.98,
            learning_rate=1.5e-3,
            initial_noise=0.5,
            entropy=0.005,
            actor=(128, 128),
            critic=(128, 128),
        ),
        randomize=replace(
            config.randomize,
            contact_stiffness=(0.5, 5.0),
            rolling_friction=(0.0, 0.0),
            push=(-0.65, 0.65),
            tilt_noise=(-0.04, 0.04),
        ),
        rewards=replace(
            config.rewards,
            alive=3.8,
            mean_velocity=2.0,
            tilt=-30.0,
            stillness=-10.0,
            swerve=-1.0,
            shake=-2.0,
            legs_cross=-4.0,
            twist=-2.0,
            landing=None,
            relief=1.0,  # or the penalties of a few stumbles drown all else, and it learns to shuffle
        ),
    )


def _biped_on_terrain(config: WalkConfig, robot: Robot) -> WalkConfig:
    config = _biped(_on_terrain(config, robot))
    return replace(
        config,
        ppo=replace(config.ppo, iterations=1800, initial_noise=0.8).suited_to_optimizer(soap_minibatches=12),
        rewards=replace(config.rewards, landing=-2.0, stamp=-3.0),
    )


def _biped_on_flat(config: WalkConfig, robot: Robot) -> WalkConfig:
    """Without the curriculum, smoothing and `stillness` here, some seeds sway after a stop, or buzz."""
    rewards = replace(
        config.rewards,
        mean_velocity=5.0,
        mean_yaw_rate=1.0,
        swerve=-3.0,
        foot_slip=-1.6,
        stillness=-40.0,
        landing=-5.0,
        low_steps=-18.0,
        stamp=-5.0,
        overspeed=-8.0,
        legs_cross=-6.0,
        near_limits=-8.0,
    )
    if turns_by_pivoting(robot):  # that is hard to find, and costs some shaking
        rewards = replace(rewards, swerve=-15.0, mean_yaw_rate=2.0, shake=-0.7)
        config = replace(config, stopping_half_strides=3)  # it is slow to settle after its last step
    push = round(0.9 * _quickness(robot, config) ** 0.25, 2)  # shoves that its steps can't catch only make it worse
    return replace(
        config,
        curriculum="uniform",
        smoothing=0.5,
        soft_steps=True,
        forgives_sway=True,
        guided_stride=0.92,
        steps_out=True,
        even_stance=0.7,  # or a foot lands at speed, and skids
        fading_strides=0.5 * has_rolling_ankles(robot),  # without those, only a whole step can end its sway
        guide_lead=round(min(0.75 * lag(robot), 0.2), 3),
        ppo=replace(config.ppo, iterations=500, most_iterations=1500).suited_to_optimizer(soap_minibatches=12),
        randomize=replace(
            config.randomize,
            push=(-push, push),
            contact_stiffness=(1.0, 10.0),
            gyro_noise=(-0.35, 0.35),  # with a clean gyro it learns gains so high that it buzzes as it stands
        ),
        rewards=rewards,
    )


def _on_terrain(config: WalkConfig, robot: Robot) -> WalkConfig:
    sees = config.height_scan
    config = replace(
        config,
        smoothing=0.25,
        speed_tolerance=config.speed_tolerance if is_biped(robot) else 1.0,
        step_height=round(1.3 * climbable_step(robot, sees), 3),
        max_slope=1.3 * climbable_slope(robot),
        catch_speed=round(0.1 * units(robot).speed, 2),  # a needless step on an edge has its own risk
        ppo=replace(
            config.ppo,
            iterations=1200 if sees else 900,
            memory="none" if sees else "gru",
            horizon=16,
            gae_lambda=0.85,
            discount=0.98,
            learning_rate=1.5e-3,
            actor=(128, 128),
            critic=(128, 128),
        ),
        randomize=replace(config.randomize, friction=(0.35, 1.2), contact_stiffness=(0.5, 2.5)),
        rewards=replace(
            config.rewards,
            bounce=-1.5,
            wobble=-0.5,
            pose=-0.4,
            height=-3.0,
            tilt=-4.0,
            action_rate=-0.12,
            body_contact=-0.3,
            trunk_low=-2.0,
        ),
    )
    gait = gait_for(robot, terrain=config.terrain)
    if is_biped(robot):
        return replace(config, foot_lift=round((1.19 if sees else 1.315) * gait.foot_lift, 3))
    return _high_steps(config, gait) if sees else _blind_high_steps(_high_steps(config, gait), gait)


def _high_steps(config: WalkConfig, gait: Gait) -> WalkConfig:
    """Steps that clear a stair land too hard for a floor. So the network chooses their height."""
    return replace(
        config,
        foot_lift=round(1.865 * gait.foot_lift, 3),
        level_lift=0.7,
        guided_stride=0.67,
        guide_lead=0.033,
        corner_share=0.25,
        # With much more for `stuck`, it turns away from a stair.
        rewards=replace(config.rewards, foot_height=1.5, near_limits=-7.0, landing=-6.0, high_steps=-0.3, stuck=-2.3),
    )


def _blind_high_steps(config: WalkConfig, gait: Gait) -> WalkConfig:
    """A blind foot must clear a stair that it doesn't expect. Such steps take longer, and more care to land."""
    return replace(
        config,
        foot_lift=round(2.1 * gait.foot_lift, 3),
        level_lift=0.8,
        gait_hz=round(0.85 * gait.gait_hz, 2),
        rewards=replace(
            config.rewards, foot_height=2.2, near_limits=-6.0, trunk_low=-4.0, landing=-10.0, overspeed=-5.0
        ),
    )


def _on_slow_legs(config: WalkConfig, robot: Robot) -> WalkConfig:
    """Lifting a foot takes nearly all of a joint's speed. Left free to, the network would rather not lift it."""
    quickness = _quickness(robot, config)
    return replace(
        config,
        guided_lift=1.0,
        guided_stride=1.0,
        foot_lift=round(1.1 * LOWEST_LIFT, 3),
        soft_steps=False,
        target_speed=0.65,
        action_scale=round(config.action_scale * quickness, 3),
        speed_tolerance=round(config.speed_tolerance * quickness, 2),
        # Its joints never get far below their top speed, so a third round would find it no better.
        ppo=replace(config.ppo, most_iterations=2 * config.ppo.iterations),
        randomize=replace(config.randomize, gyro_noise=(-0.35, 0.35)),  # or it buzzes on its stiff legs
        rewards=replace(config.rewards, low_steps=-40.0, swing_force=-4.0, overspeed=-7.0, shake=-5.0, swerve=-10.0),
    )


def _biped_on_slow_legs(config: WalkConfig) -> WalkConfig:
    """Long gear trains don't give way, so even a slow foot lands with a blow."""
    return replace(
        config,
        soft_landing=0.25,
        randomize=replace(config.randomize, contact_stiffness=(3.0, 16.0)),
        rewards=replace(config.rewards, landing=-10.0),
    )


def _on_wheels(config: WalkConfig, robot: Robot) -> WalkConfig:
    config = replace(
        config,
        catch_speed=None,
        smoothing=0.5,  # nothing damps a buzz of the wheels
        randomize=replace(config.randomize, rolling_friction=(0.0, 0.002)),
    )
    if not is_biped(robot):
        return replace(config, rewards=replace(config.rewards, landing=-12.0))  # a wheel is heavy
    ppo = replace(config.ppo, iterations=200) if config.terrain == "flat" else config.ppo  # it has no steps to learn
    return replace(
        config,
        ramp_time=0.8,
        action_scale=round(0.48 * config.action_scale, 3),  # the balance law does most
        # Its trim needs long stretches in which to settle, as it will have them in use.
        episode_seconds=29.0,
        command_interval=5.0,
        standing_share=0.35,
        stillness_up_to=0.08,
        ppo=ppo,
        randomize=replace(config.randomize, push_interval=4.3),
        rewards=replace(config.rewards, alive=6.0, wobble=-10.0, stillness=-45.0),
    )


def _crouching(config: WalkConfig, robot: Robot) -> WalkConfig:
    if not is_biped(robot) and config.terrain == "flat":
        config = replace(config, foot_lift=0.22)  # or folded legs take steps that are too low
    return replace(
        config,
        ppo=replace(config.ppo, iterations=max(config.ppo.iterations, 600)),
        rewards=replace(config.rewards, crouch=1.0),
    )

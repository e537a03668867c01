"""The settings of `walk`, their defaults, and the measures of a robot that they refer to."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from robo_rl.config import Config, PPOConfig, Randomization
from robo_rl.errors import InputError
from robo_rl.robots.analysis.strides import LEVEL_WEIGHT
from robo_rl.robots.description import GRAVITY, Robot
from robo_rl.settings import Doc


@dataclass(frozen=True)
class WalkRewards:
    """A term whose weight is null is not computed."""

    velocity: Annotated[float, Doc("follow the commanded velocity")] = 1.5
    mean_velocity: Annotated[float, Doc("the same, closely, averaged over a stride")] = 1.3
    yaw_rate: Annotated[float, Doc("follow the commanded turn")] = 0.5
    mean_yaw_rate: Annotated[float, Doc("the same, closely, averaged over a stride")] = 0.5
    foot_height: Annotated[float, Doc("lift each foot in time with the gait")] = 1.0
    alive: Annotated[float, Doc("for not falling")] = 1.0
    swing_force: Annotated[float, Doc("weight on a foot that should be in the air")] = -1.8
    foot_slip: Annotated[float, Doc("speed of feet on the ground")] = -0.8
    bounce: Annotated[float, Doc("vertical speed of the base")] = -3.0
    wobble: Annotated[float, Doc("roll and pitch rates")] = -1.0
    tilt: Annotated[float, Doc("of the base")] = -8.0
    height: Annotated[float, Doc("away from the standing height")] = -5.0
    pose: Annotated[float, Doc("joints away from the default pose")] = -0.8
    feet_close: Annotated[float, Doc("feet nearer each other than half their standing distance")] = -10.0
    body_contact: Annotated[float, Doc("anything but a foot on the ground")] = -0.5
    action_rate: Annotated[float, Doc("change of the action")] = -0.18
    torque: Annotated[float, Doc("effort")] = -2.0
    legs_cross: Annotated[float | None, Doc("left and right feet nearer than 70% of the stance's width")] = None
    twist: Annotated[float | None, Doc("joints that turn a leg out of its plane, away from the default pose")] = None
    near_limits: Annotated[float | None, Doc("joints close to a limit, or to where a limb hits the robot")] = -3.0
    trunk_low: Annotated[float | None, Doc("the trunk's ends nearer the ground than trunk_clearance")] = None
    stillness: Annotated[float | None, Doc("speed of the base on a zero command")] = -3.0
    swerve: Annotated[float | None, Doc("error in the yaw rate, however large")] = None
    crouch: Annotated[float | None, Doc("follow the commanded height, closely")] = None
    shake: Annotated[float | None, Doc("change of the base's angular velocity in one tick")] = -1.0
    landing: Annotated[float | None, Doc("feet that come down on the ground too fast")] = -3.5
    overspeed: Annotated[float | None, Doc("joints near their top speed")] = -3.0
    high_steps: Annotated[float | None, Doc("asking for high steps on level ground, or low ones on rough")] = None
    stuck: Annotated[float | None, Doc("error in the velocity, averaged over a stride, however large")] = None
    relief: Annotated[
        float | None, Doc("what the terms lack to sum to zero; self_contact and a biped's landing aside")
    ] = None
    self_contact: Annotated[float | None, Doc("links that press on each other")] = -2.0
    overload: Annotated[float | None, Doc("joints near their torque limit")] = -4.0
    low_steps: Annotated[float | None, Doc("swinging feet that stay near the ground")] = None
    stamp: Annotated[float | None, Doc("a foot that takes nearly twice the robot's weight, or more")] = None


@dataclass(frozen=True)
class WalkConfig(Config):
    max_forward: Annotated[float | None, Doc("largest command forward, m/s; null for its walking speed", 0.01)] = None
    run_from: Annotated[
        float | None, Doc("speed above which it runs, and the largest command back, m/s; null if it never runs", 0.01)
    ] = None
    longest_stride: Annotated[float | None, Doc("at a speed that needs longer ones, it steps faster, m", 0.001)] = None
    acceleration: Annotated[float | None, Doc("of the command forward, m/s^2; null to go by ramp_time", 0.01)] = None
    max_sideways: Annotated[float, Doc("largest command sideways, m/s", 0)] = 0.5
    max_yaw_rate: Annotated[float, Doc("largest turn command, rad/s", 0.01)] = 1.0
    max_crouch: Annotated[float, Doc("adds the command 'height', down to this far under standing, m", 0, 10)] = 0.0
    command_interval: Annotated[float, Doc("mean time between new commands, s", 0.01)] = 3.0
    ramp_time: Annotated[float, Doc("in which a command may go from zero to its largest, s", 0.02, 10)] = 0.3
    standing_share: Annotated[float, Doc("of the commands that are zero", 0, 1)] = 0.08
    corner_share: Annotated[float, Doc("of the commands that are pushed out to the range's corners", 0, 1)] = 0.0
    gait_hz: Annotated[float | None, Doc("strides per second; null to suit the robot's height", 0.1, 20)] = None
    gait_phases: Annotated[
        tuple[float, ...] | None, Doc("of each foot, in strides; null for neighbours that alternate", 0, 1)
    ] = None
    foot_lift: Annotated[float, Doc("height of a swing, as a share of the standing height", 0, 1)] = 0.24
    level_lift: Annotated[
        float, Doc("share of that height on level ground. Below 1, one more action sets how high the steps are", 0, 1)
    ] = 1.0
    guided_lift: Annotated[float, Doc("share of that swing which the policy file makes by itself", 0, 2)] = 0.9
    guided_rise: Annotated[
        float, Doc("share of that lift which the legs on the ground make, by raising the body", 0, 0.5)
    ] = 0.0
    guided_stride: Annotated[float, Doc("share of the stride for the command which it makes by itself", 0, 2)] = 0.8
    guided_load: Annotated[float, Doc("the same, of the shift of the weight onto the planted feet", 0, 2)] = 1.0
    even_stance: Annotated[
        float,
        Doc("at 0 the stride is a sine; at 1 a foot that is down moves at a nearly even speed", 0, 1),
    ] = 0.0
    guide_lead: Annotated[float, Doc("by which that guide runs ahead of the gait, as joints lag, s", 0, 0.2)] = 0.025
    level_weight: Annotated[
        float, Doc("of a level sole in that guide, against the foot's place, if a leg cannot have both", 0, 1)
    ] = LEVEL_WEIGHT
    load_delay: Annotated[float, Doc("by which the shift of the weight follows the swing, s", 0, 0.2)] = 0.0
    stopping_half_strides: Annotated[int, Doc("at most this many follow a zero command", 2, 20)] = 3
    fading_strides: Annotated[float, Doc("before it stands, over which the steps shrink to nothing", 0, 1)] = 0.0
    catch_speed: Annotated[
        float | None,
        Doc("a standing robot that sways this fast takes steps to catch itself, m/s; null for never", 0.01),
    ] = None
    steps_out: Annotated[bool, Doc("a biped catches itself with the foot on the side to which it sways")] = False
    feels_lag: Annotated[bool, Doc("the network is told how far each joint lags its target, as in a stumble")] = False
    smoothing: Annotated[
        float, Doc("weight of the last action in the targets; 0.5 cancels a flip at every tick", 0, 0.5)
    ] = 0.35
    target_speed: Annotated[
        float | None, Doc("most at which a joint's target moves, as a share of its top speed; null for any", 0.01, 10)
    ] = None
    soft_steps: Annotated[bool, Doc("a swing slows to a stop as it comes down")] = False
    soft_landing: Annotated[float, Doc("speed from which the penalty landing grows, m/s times the pace", 0, 3)] = 0.7
    forgives_sway: Annotated[bool, Doc("the mean velocity leaves out what comes and goes with each stride")] = False
    eases_in: Annotated[bool, Doc("the penalties landing and overspeed grow from zero, as the pushes do")] = False
    trunk_clearance: Annotated[float, Doc("of the trunk's ends, as a share of that in standing", 0, 1)] = 0.6
    speed_tolerance: Annotated[float, Doc("scale on the speed error that the rewards tolerate", 0.01, 100)] = 1.0
    stillness_up_to: Annotated[float | None, Doc("cap on the unweighted term stillness; null for none", 1e-3)] = None
    action_scale: Annotated[float, Doc("rad of joint target per unit of action", 0.001)] = 0.25
    rolls: Annotated[bool | None, Doc("wheels roll, and are not held as feet; null for wherever they can")] = None
    keeps_stepping: Annotated[bool, Doc("on a zero command too, as a biped on point feet must")] = False
    learned_joints: Annotated[Literal["legs", "all"], Doc("the others hold their default pose")] = "all"
    terrain: Annotated[str, Doc("flat, stairs, slopes, steps, rubble, rough (all four), or a height map's file")] = (
        "flat"
    )
    step_height: Annotated[float, Doc("of the highest stair, m; steps and rubble are lower", 0, 10)] = 0.14
    max_slope: Annotated[float, Doc("of the steepest slope, degrees", 0, 60)] = 26.0
    surprises: Annotated[bool, Doc("practise more on the hard levels, and on stairs that follow level ground")] = False
    map_cell: Annotated[float, Doc("distance between a height map's points, m", 1e-3, 10)] = 0.05
    map_height: Annotated[float | None, Doc("of white in a height map that is an image, m", 1e-4, 1e3)] = None
    height_scan: Annotated[bool, Doc("give the policy the ground's height around it")] = False
    rewards: WalkRewards = WalkRewards()


DEFAULTS = WalkConfig(
    robot="go2",
    control_hz=50.0,
    episode_seconds=9.6,
    curriculum="alp_gmm",
    randomize=Randomization(
        mass=(0.9, 1.2),
        link_mass=(0.9, 1.1),
        inertia=(0.8, 1.2),
        com_offset=None,
        friction=(0.3, 1.2),
        rolling_friction=(0.0, 0.03),
        contact_stiffness=(0.25, 1.6),
        contact_damping=(0.5, 2.0),
        kp=(0.9, 1.1),
        kd=(0.8, 1.3),
        motor_strength=(0.9, 1.1),
        joint_friction=(0.3, 1.7),
        encoder_offset=(-0.02, 0.02),
        action_delay=(0.0, 0.016),
        sensor_delay=(0.0, 0.005),
        joint_pos_noise=(-0.01, 0.01),
        joint_vel_noise=(-1.0, 1.0),
        tilt_noise=(-0.03, 0.03),
        tilt_bias=(-0.015, 0.015),
        gyro_noise=(-0.15, 0.15),
        gyro_bias=(-0.02, 0.02),
        scan_noise=(-0.015, 0.015),
        scan_offset=(-0.025, 0.025),
        push=(-0.7, 0.7),
        push_interval=2.5,
    ),
    ppo=PPOConfig(
        iterations=180,
        horizon=12,
        minibatches=6,
        gae_lambda=0.72,
        learning_rate=4e-3,
        initial_noise=0.8,
        actor=(96, 96),
        critic=(64, 64),
        optimizer="soap",
    ),
)


class Units(NamedTuple):
    """What rewards are measured in, so that their weights fit a robot of any size."""

    length: float
    time: float
    speed: float
    force: float


def units(robot: Robot) -> Units:
    length = max(robot.stand_height, 0.62 * robot.leg_length)  # sprawling legs are long for their height
    time = math.sqrt(length / GRAVITY)
    return Units(length, time, length / time, robot.mass * GRAVITY)


def is_biped(robot: Robot) -> bool:
    return len(robot.feet) == 2


def natural_gait_hz(robot: Robot) -> float:
    return 0.45 * math.sqrt(GRAVITY / units(robot).length)


def alternating_phases(robot: Robot) -> list[float]:
    """Each foot's phase, in strides. Neighbours alternate: a walk on two legs, a trot on four, tripods on six."""
    stances = [foot.stance for foot in robot.feet]
    ahead = [sum(other[0] > x and (other[1] > 0) == (y > 0) for other in stances) for x, y, _ in stances]
    return [float((count + (stance[1] > 0)) % 2 / 2) for count, stance in zip(ahead, stances, strict=True)]


def require_walker(robot: Robot) -> None:
    if robot.rotors:
        cause = "it has rotors. Try the task 'fly'"
    elif not robot.shapes:
        cause = "it has no collision shapes. Give its feet some"
    elif len(robot.joints) > 1 and (robot.model.dof_parentid < 6 * robot.floating).all():
        cause = "each of its limbs has one joint, and a leg needs two or more. Free a joint that is fixed, or add one"
    elif not robot.floating:
        cause = (
            "its base is fixed. In MJCF, give it a <freejoint/>. A URDF needs legs that reach below its base, "
            "or a YAML file that sets 'up', 'floating' or the joints' default_pos"
        )
    elif len(robot.feet) < 2 or not any(robot.joints[joint].driven for foot in robot.feet for joint in foot.joints):
        cause = "it needs two or more driven legs on the ground. If it has them, add a standing keyframe 'home'"
    else:
        return
    raise InputError(f"robot '{robot.name}' cannot walk: {cause}")

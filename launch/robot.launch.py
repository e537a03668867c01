"""Connects a policy to a robot. Nothing moves until: ros2 service call /robo_rl_policy/arm std_srvs/srv/Trigger"""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, Shutdown
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

A_DAY = "86400"  # s
ARGUMENTS = {  # name to type, default and meaning
    "policy": (str, None, "a policy file, or the name of a shipped policy"),
    "driver": (str, None, "unitree, feetech, lerobot, pair, ros, sim, or another from 'robo-rl list'"),
    "options": (str, "", "the driver's and the supervisor's, such as 'interface=eth0 safety.tilt=0.8'"),
    "skills": (str, "", "further policies, with commas, to switch to by the services under ~/switch"),
    "inner": (str, "", "a policy that takes the first one's command_out"),
    "record": (str, "", "a new .mcap file; by default one in runs/"),
    "dry_run": (bool, "false", "read the robot and run the policy, but send nothing"),
    "arm": (bool, "false", "move at once, without a call of the arm service"),
    "allow_unchecked": (str, "", "policies, with commas, that may move a real robot though they have not passed check"),
    "supported": (bool, "false", "a rope will catch a robot that balances, so an end need not wait for your word"),
    "enable_stamped_cmd_vel": (bool, "false", "cmd_vel is a TwistStamped, not a Twist"),
    "goal_frame": (str, "odom", "the frame of the robot's position, and so of a goal"),
    "map": (str, "", "a ROS map's YAML file, across which a navigating policy is led"),
    "map_frame": (str, "map", "that map's frame"),
    "patience": (float, "0.0", "seconds for which to try again while the robot is silent"),
    "use_sim_time": (bool, "false", "stamp messages by /clock"),
}


def generate_launch_description() -> LaunchDescription:
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (_, default, text) in ARGUMENTS.items()
    ]
    values = {
        name: ParameterValue(LaunchConfiguration(name), value_type=kind) for name, (kind, *_) in ARGUMENTS.items()
    }
    steering = DeclareLaunchArgument("cmd_vel", default_value="cmd_vel", description="the topic that steers the policy")
    node = Node(
        package="robo_rl_ros",
        executable="policy",
        parameters=[{**values, "autostart": True}],
        remappings=[("cmd_vel", LaunchConfiguration("cmd_vel"))],
        output="screen",
        on_exit=Shutdown(),
        sigterm_timeout=A_DAY,  # after a Ctrl-C, a robot that balances goes on until it is said to be supported
        sigkill_timeout=A_DAY,
    )
    return LaunchDescription([*declared, steering, node])

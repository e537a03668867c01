"""A policy and its simulated robot, armed at once. Steer it on /cmd_vel. Other arguments are robot.launch.py's."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import EqualsSubstitution, LaunchConfiguration, PathJoinSubstitution, ThisLaunchFileDir
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue


def generate_launch_description() -> LaunchDescription:
    over_topics = EqualsSubstitution(LaunchConfiguration("driver"), "ros")
    simulated = {name: ParameterValue(LaunchConfiguration(name), value_type=str) for name in ("policy", "robot")}
    drivers = "ros for the simulator node; sim for MuJoCo inside the policy node"
    return LaunchDescription(
        [
            DeclareLaunchArgument("policy", default_value="walk-go2", description="a file, or a shipped policy"),
            DeclareLaunchArgument("driver", default_value="ros", choices=["ros", "sim"], description=drivers),
            DeclareLaunchArgument("robot", default_value="", description="to simulate in place of the policy's own"),
            DeclareLaunchArgument("arm", default_value="true", description="move without a call of the arm service"),
            Node(
                package="robo_rl_ros",
                executable="simulator",
                parameters=[simulated],
                output="screen",
                condition=IfCondition(over_topics),
                on_exit=Shutdown(),
            ),
            IncludeLaunchDescription(
                PathJoinSubstitution([ThisLaunchFileDir(), "robot.launch.py"]),
                launch_arguments={
                    **{name: LaunchConfiguration(name) for name in ("policy", "driver", "arm")},
                    "patience": "20.0",
                    "use_sim_time": over_topics,
                }.items(),
            ),
        ]
    )

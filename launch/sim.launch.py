"""A policy and its simulated robot, armed at once. Steer it on /cmd_vel. Other arguments are robot.launch.py's."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, SetLaunchConfiguration, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import EqualsSubstitution, LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

# It arms by itself, so its commands go to names on which no real robot in the same domain listens.
PREFIX = "simulated_"


def generate_launch_description() -> LaunchDescription:
    over_topics = EqualsSubstitution(LaunchConfiguration("driver"), "ros")
    simulated = {name: ParameterValue(LaunchConfiguration(name), value_type=str) for name in ("policy", "robot", "map")}
    drivers = "ros for the simulator node; sim for MuJoCo inside the policy node"
    return LaunchDescription(
        [
            DeclareLaunchArgument("policy", default_value="walk-go2", description="a file, or a shipped policy"),
            DeclareLaunchArgument("driver", default_value="ros", choices=["ros", "sim"], description=drivers),
            DeclareLaunchArgument("robot", default_value="", description="to simulate in place of the policy's own"),
            DeclareLaunchArgument("map", default_value="", description="a ROS map's YAML file, for 'navigate'"),
            DeclareLaunchArgument("arm", default_value="true", description="move without a call of the arm service"),
            Node(
                package="robo_rl_ros",
                executable="simulator",
                parameters=[{**simulated, "prefix": PREFIX}],
                output="screen",
                condition=IfCondition(over_topics),
                on_exit=Shutdown(),
            ),
            SetLaunchConfiguration(
                "options",
                [LaunchConfiguration("options", default=""), f" prefix={PREFIX}"],
                condition=IfCondition(over_topics),
            ),
            # The `ros` driver counts as real, but a rehearsal needs no verdict.
            SetLaunchConfiguration(
                "allow_unchecked",
                [
                    word
                    for name in ("policy", "skills", "inner", "allow_unchecked")
                    for word in (LaunchConfiguration(name, default=""), ",")
                ],
            ),
            IncludeLaunchDescription(
                str(Path(__file__).with_name("robot.launch.py")),  # a plain path, so that --show-args follows it
                launch_arguments={
                    **{name: LaunchConfiguration(name) for name in ("policy", "driver", "arm")},
                    "patience": "20.0",
                    "use_sim_time": over_topics,
                }.items(),
            ),
        ]
    )

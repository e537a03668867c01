"""Drives a robot to each PoseStamped on /goal_pose, once it is armed. Other arguments are robot.launch.py's."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.conditions import IfCondition, UnlessCondition
from launch.substitutions import LaunchConfiguration


def generate_launch_description() -> LaunchDescription:
    simulated, folder = LaunchConfiguration("simulated"), Path(__file__).parent
    chosen = [(name, LaunchConfiguration(name)) for name in ("policy", "driver")]  # launch wants required ones passed
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "policy", default_value="navigate-turtlebot3", description="a file, or a shipped one"
            ),
            DeclareLaunchArgument("driver", default_value="ros", description="ros for scan, odom and cmd_vel"),
            DeclareLaunchArgument(
                "simulated", default_value="false", description="simulate the robot, and arm at once"
            ),
            IncludeLaunchDescription(
                str(folder / "robot.launch.py"), launch_arguments=chosen, condition=UnlessCondition(simulated)
            ),
            IncludeLaunchDescription(str(folder / "sim.launch.py"), condition=IfCondition(simulated)),
        ]
    )

"""Gazebo as a judge of wheeled robots among obstacles, with its own differential drive and its own lidar."""

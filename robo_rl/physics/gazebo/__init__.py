"""Gazebo as an engine for wheeled robots among obstacles, with its own differential drive and its own lidar."""

"""Thin ROS 2 nodes over `robo_rl.Deployment` and the simulated robot."""

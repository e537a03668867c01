"""Places to move in: obstacles, generated layouts, ROS maps, and routes through them. No torch, no simulator."""

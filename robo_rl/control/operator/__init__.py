"""What needs a person at the robot: input devices, bring-up and camera calibration."""

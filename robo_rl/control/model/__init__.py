"""A policy file's robot model, without MuJoCo."""

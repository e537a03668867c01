"""Simulated robots in real time: the `sim` driver, and MuJoCo behind the real robots' wire protocols."""

"""Motion clips of legged robots: reading, retargeting, and what a clip implies. NumPy and MuJoCo, without torch."""

"""With this folder on PYTHONPATH, the driver's process can import LeRobot, and finds a plugin of it."""

import sys

if "robo_rl.drivers.lerobot_process" in sys.orig_argv:
    from oracles import make_lerobot_importable

    make_lerobot_importable()

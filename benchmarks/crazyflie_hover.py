"""Hovers the shipped policy through the Crazyflie's controller, on each brushed build and with decks of several masses.

PYTHONPATH=tests python benchmarks/crazyflie_hover.py
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import robo_rl
from crazyflie import BUILDS, REST_HEIGHT, Crazyflie, compile_controller, glide, held

GROUND, ALOFT = (0.3, -0.2, REST_HEIGHT), (0.3, -0.2, 0.6)
BATTERY_OF_SEED = {21: 4.1, 22: 3.7, 23: 3.2}


def worst_error(library, build, seed):
    craft = Crazyflie(library, build, seed=seed, battery=BATTERY_OF_SEED[seed])
    craft.fly(2, glide(GROUND, ALOFT, 2))
    return np.linalg.norm(craft.fly(4, held(ALOFT)) - ALOFT, axis=1).max()


def main(folder):
    robo_rl.export("fly-crazyflie", to="crazyflie", out=folder)
    print("build | deck, g | largest error in 4 s of each seed, cm")
    for name, build in BUILDS.items():
        (built := folder / name).mkdir()
        compile_controller(folder, built, build).check_returncode()
        for grams in 0, 4, 6:
            loaded = build._replace(mass=build.mass + grams / 1000)
            errors = [worst_error(built / "controller.so", loaded, seed) for seed in BATTERY_OF_SEED]
            print(name, grams, ", ".join(f"{100 * error:.1f}" for error in errors), sep=" | ", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))

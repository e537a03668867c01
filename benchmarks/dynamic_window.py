"""`navigate` beside a dynamic-window planner: the same rooms, scan, speeds and rate, with and without a map.

make bench-navigate
"""

import argparse
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import torch

from robo_rl import load_policy
from robo_rl.control.safety.guard import Guard
from robo_rl.control.safety.settings import Safety
from robo_rl.maps.planner import LOOK_AHEAD, Planner
from robo_rl.maps.ros_map import Map
from robo_rl.maps.solids import NOTHING, fields
from robo_rl.quaternions import heading
from robo_rl.robots.analysis.wheels import require_wheels
from robo_rl.simulation.loading import robot_for
from robo_rl.tasks.navigation.missions import Mission
from robo_rl.tasks.navigation.trials import SENSED, NavigateTrials
from robo_rl.trials.trials import Options

TOP_YAW_RATE = 1.5  # rad/s, the policy's
SPEEDS, TURNS, ALONG = (-0.3, 0.0, 0.3, 0.65, 1.0), torch.linspace(-1, 1, 9), torch.linspace(0.2, 1, 5)
# What the search draws from, evenly in the logarithm. The distance left to the goal has the weight 1.
RANGES = {
    "horizon": (0.6, 4.0),
    "window": (0.4, 3.0),  # rad/s by which the yaw rate may change in a tick
    "look_ahead": (0.2, 1.0),  # along the route, if there is a map
    "margin": (0.005, 0.06),
    "roomy": (0.05, 0.6),
    "clearance": (0.02, 3.0),
    "heading": (0.01, 1.0),
    "speed": (0.02, 3.0),
}
TUNING_SEED, TUNING_TRIALS, MOVING = 100, 60, 2


class InPlaceOf:
    """Passes for the policy, so that the same trials run it."""

    def __init__(self, rooms):
        self.policy = rooms.trials.policy
        self.lidar = rooms.scene.lidar
        self.top_speed = require_wheels(rooms.scene.robot).top_speed

    def __getattr__(self, name):
        return getattr(self.policy, name)


class Guarded(InPlaceOf):
    def step(self, inputs):
        outputs, guard = self.policy.step(inputs), Guard(self.lidar, Safety())
        for twist, scan in zip(outputs["base_twist"], inputs["scan"], strict=True):
            twist[:] = guard.allowed(scan, twist[0], 0.0, twist[1])[::2]
        return outputs


class DynamicWindow(InPlaceOf):
    """Fox, Burgard and Thrun (1997), with the robot's true outline, and the goal-distance term of ROS's planners."""

    def __init__(self, rooms, **weights):
        super().__init__(rooms)
        self.__dict__.update(weights)

    def step(self, inputs):
        given = {name: torch.tensor(inputs[name]) for name in ("scan", "command", "base_pos", "base_quat", "state")}
        active = given["scan"].amin(1) < self.lidar.max_range  # the others' trials have ended
        twists = torch.zeros(len(active), 2)
        twists[active] = self._best(*(values[active] for values in given.values()))
        return {"base_twist": twists.numpy(), "next_state": twists.numpy()}

    def _best(self, scan, command, pos, quat, last):
        lidar, box = self.lidar, self.lidar.outline
        goal = torch.complex(*(command - pos[:, :2]).T) * torch.complex(*heading(quat)).conj()
        speed, turn = torch.cartesian_prod(torch.tensor(SPEEDS) * self.top_speed, TURNS * self.window).T
        turn = (last[:, 1:] + turn).clamp(-TOP_YAW_RATE, TOP_YAW_RATE)  # (robot, arc)
        yaw = turn[..., None] * ALONG * self.horizon
        chord = speed[:, None] * ALONG * self.horizon * torch.sinc(yaw / (2 * torch.pi))
        x, y, cos, sin = chord * (yaw / 2).cos(), chord * (yaw / 2).sin(), yaw.cos(), yaw.sin()
        returns = scan[..., None] * torch.tensor(lidar.directions).float() + torch.tensor(lidar.pos[:2])
        returns = torch.cat([returns, torch.ones_like(scan)[..., None]], 2).mT[:, None]
        along = torch.stack([cos, sin, -x * cos - y * sin - (box.front - box.back) / 2], 3) @ returns
        across = torch.stack([-sin, cos, x * sin - y * cos], 3) @ returns
        along, across = along.abs_().sub_((box.front + box.back) / 2).relu_(), across.abs_().sub_(box.side).relu_()
        gap = along.square_().addcmul_(across, across).amin((2, 3)).sqrt()
        left = goal[:, None, None] - torch.complex(x, y)
        askew = (left * torch.complex(cos, -sin))[..., -1].angle().abs()
        cost = (
            left.abs().amin(2) + self.heading * askew - self.speed * speed - self.clearance * gap.clamp(max=self.roomy)
        )
        # If no arc keeps the margin, the one that comes closest to doing so wins.
        best = (cost + (gap < self.margin) * (100 - 1e3 * gap)).argmin(1)
        return torch.stack([speed[best], turn[torch.arange(len(best)), best]], 1)


class Rooms:
    """Those of `check`'s trials, made once for all drivers."""

    def __init__(self, policy, count, seed, moving, mapped):
        options = Options(moving=moving)
        self.trials = NavigateTrials(None, policy, robot_for(policy, None), seed=seed, options=options, asked=count)
        self.scene = self.trials.scene()
        rooms = [solids[fields(solids).low != NOTHING.low] for solids in self.scene.obstacles] if mapped else []
        charts = (Map.drawn(solids, np.full(2, 6.0), 0.04, solids[:0]) for solids in rooms)
        planners = tuple(Planner(chart, self.scene.lidar.outline) for chart in charts)
        self.layouts = replace(self.trials.layouts, planners=planners)

    def outcome(self, driver, engine):
        for planner in self.layouts.planners:
            planner.look_ahead = getattr(driver, "look_ahead", LOOK_AHEAD * planner.outline.scale)
        trials = replace(self.trials, policy=driver, engine=engine)
        simulation = trials.simulation_of(self.scene, SENSED, partial(Mission, self.layouts))
        with np.errstate(all="ignore"), closing(simulation):
            scenario, collided, seconds = trials.travel(simulation)
        return scenario.succeeded, collided, seconds


def tuned(rooms, tries, earlier):
    """It tries what was best in `earlier` settings, then at random, and for two thirds near the best so far."""
    rng, (low, high), best = np.random.default_rng(len(earlier)), np.log([*RANGES.values()]).T, (-np.inf, None, None)
    for attempt in range(tries):
        drawn = rng.uniform(low, high) if attempt < tries / 3 else best[1] + rng.normal(0, 0.12 * (high - low))
        drawn = earlier[attempt] if attempt < len(earlier) else drawn
        planner = DynamicWindow(rooms, **dict(zip(RANGES, np.exp(drawn).tolist(), strict=True)))
        reached, collided, seconds = rooms.outcome(planner, "native")
        score = reached.mean() - collided.mean() - 1e-3 * seconds.clip(max=100).mean()
        best = max(best, (score, drawn, planner), key=lambda entry: entry[0])
    earlier.append(best[1])
    return best[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", nargs="?", default="navigate-turtlebot3")
    for flag, default in (("--trials", 500), ("--tries", 40), ("--seed", 1)):
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    policy = load_policy(options.policy)
    earlier = []
    for moving, mapped in product((0, MOVING), (False, True)):
        practice = Rooms(policy, TUNING_TRIALS, TUNING_SEED, moving, mapped)
        planner = tuned(practice, options.tries, earlier)
        rooms = Rooms(policy, options.trials, options.seed, moving, mapped)
        drivers = {"policy": policy, "policy and guard": Guarded(rooms), "dynamic window": planner}
        outcomes = {name: rooms.outcome(each, "mujoco") for name, each in drivers.items()}
        by_all = np.all([reached for reached, _, _ in outcomes.values()], 0)
        weights = ", ".join(f"{name} {getattr(planner, name):.2g}" for name in RANGES)
        print(f"{moving} moving, {'a' if mapped else 'no'} map; {by_all.sum()} reached by all; {weights}")
        for name, (reached, collided, seconds) in outcomes.items():
            print(
                f"  {name:17} {reached.sum()} reached, {collided.sum()} collided, {seconds[by_all].mean():.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()

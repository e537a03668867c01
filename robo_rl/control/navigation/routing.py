"""Plans routes in a process of its own, as a search would keep the control thread waiting."""

import threading
from pathlib import Path

import numpy as np

from robo_rl import links
from robo_rl.drivers.driver import Array
from robo_rl.errors import InputError
from robo_rl.maps.outline import Outline
from robo_rl.maps.planner import Planner, Route
from robo_rl.maps.ros_map import read_map

MOST_WAYPOINTS = 4000  # that fit into a packet


class Router:
    def __init__(self, path: Path, outline: Outline, crouch: float) -> None:
        self.planner = Planner(read_map(path), outline, crouch)
        self._lock = threading.Lock()
        self._link, other = links.pair()
        with other:
            setup = {"map": str(path.absolute()), "outline": vars(outline), "crouch": crouch}
            self._process = links.spawn(__name__, setup, talk=other)

    def route(self, start: Array, goal: Array) -> Route:
        with self._lock:
            asked = links.tell(self._link, {"start": start.tolist(), "goal": goal.tolist()})
            answer = (links.hear(self._link) if asked else None) or {"refusal": "the planner has died. Start again"}
        if "refusal" in answer:
            raise InputError(answer["refusal"])
        return Route(self.planner, np.array(answer["points"]))

    def close(self) -> None:
        self._link.close()
        self._process.kill()
        self._process.wait()


def main() -> None:
    setup, sockets = links.spawned()
    planner = Planner(read_map(setup["map"]), Outline(**setup["outline"]), setup["crouch"])
    while request := links.hear(sockets["talk"]):
        try:
            points = planner.route(request["start"], request["goal"]).points
            answer: links.Message = {"points": points[:: -(1 + len(points) // MOST_WAYPOINTS)][::-1].round(3).tolist()}
        except InputError as error:
            answer = {"refusal": str(error)}
        links.tell(sockets["talk"], answer)


if __name__ == "__main__":
    main()

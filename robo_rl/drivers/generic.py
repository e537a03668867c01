"""For the drivers that serve any robot, and so must find out what a fixed one would know."""

import re
from collections.abc import Sequence
from typing import Any

from robo_rl.errors import InputError, about, unknown
from robo_rl.robots.formats.xml_tree import number, parse_xml
from robo_rl.settings import Doc

GRIPPERS = Doc("joints that keep their grip when an arm holds; null for those named grip, finger or jaw")


def grippers_among(joints: Sequence[str], chosen: Sequence[str] | None) -> list[str]:
    for name in chosen or ():
        if name not in joints:
            raise unknown("joint", name, joints)
    return [*chosen] if chosen else [name for name in joints if re.search("grip|finger|jaw", name, re.IGNORECASE)]


def base_frames(robot_model: str) -> list[str]:
    """What the base frame of a policy file's model may be called. That of a fixed robot is its file's world frame."""
    root = parse_xml(robot_model or "<mujoco/>", "the policy's robot model").find("worldbody//body")
    if root is None:
        return ["base_link"]
    names = [root.get("name", "base_link"), "base_link"]
    if root.find("freejoint") is not None or root.find("joint[@type='free']") is not None:
        return names
    is_elsewhere = {"pos", "quat"} & root.attrib.keys() or root.find("joint") is not None
    return ["world"] if is_elsewhere else [*names, "world"]


def stated_in_urdf(text: str, joints: Sequence[str]) -> dict[str, Any]:
    """The mass and limits of a robot's own description, as fields of `Hardware`."""
    with about("the robot's robot_description does not fit the policy"):
        root = parse_xml(text, "it")
        stated = {joint.get("name"): joint for joint in root.findall("joint")}
        rows = []
        for name in joints:
            if name not in stated:
                raise InputError(f"it has no joint '{name}'")
            limit = stated[name].find("limit")
            endless = stated[name].get("type") == "continuous"
            low, high, speed, torque = (number(limit, key, 0, True) for key in ("lower", "upper", "velocity", "effort"))
            # Exporters write zero for a limit that they don't know.
            rows.append(([None, None] if endless or low >= high else [low, high], speed or None, torque or None))
        mass = sum(number(mass, "value", 0) for mass in root.findall("link/inertial/mass"))
    keys = ("pos_limits", "vel_limits", "torque_limits")
    return {"mass": mass or None} | {key: [row[place] for row in rows] for place, key in enumerate(keys)}

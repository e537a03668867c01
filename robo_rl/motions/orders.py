"""Which joint each column of a motion's file may be."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from robo_rl.errors import InputError, unknown
from robo_rl.motions.sheet import Sheet, plain_name
from robo_rl.robots.analysis.kinematics import breadth_first
from robo_rl.robots.description import Robot
from robo_rl.robots.wording import listed

Order = tuple[int | None, ...]  # for each column, an index into the robot's joints; None for one that it lacks
MEANINGS = {
    "model": "the order of the robot's file, as in MuJoCo",
    "physx": "Isaac Lab's order, breadth first",
    "sdk": "the order of Unitree's SDK",
}
OTHER_ROBOT = "If it is another robot's motion, name that one with --motion-robot"


def orders_of(sheet: Sheet, robot: Robot, asked: str | None) -> tuple[dict[str, Order], list[str]]:
    """The orders that are possible, by name and with the likeliest first; and notes."""
    width = sheet.joint_pos.shape[1]
    if asked and asked not in MEANINGS:
        names = [name.strip() for name in asked.split(",")]
        if len(names) == 1:
            raise unknown("joint order", asked, [*MEANINGS, "or the joints' names, with commas between them"])
        if len(names) != width:
            raise InputError(f"it has {width} joints, and --motion-joints names {len(names)}. Name each column's")
        return _named(names, robot)
    own = {plain_name(joint.name) for joint in robot.joints}
    if sheet.joints and not asked and own.intersection(map(plain_name, sheet.joints)):
        return _named(sheet.joints, robot)
    if width not in (len(robot.driven), len(robot.joints)):
        raise InputError(
            f"it has {width} joints after the base's 7 columns, and '{robot.name}' has {len(robot.driven)}. "
            f"{OTHER_ROBOT}. Otherwise name its columns with --motion-joints"
        )
    usual = _usual(robot, robot.driven if width == len(robot.driven) else range(width))
    if asked:
        return {asked: usual[asked]}, []
    distinct = {name: order for name, order in usual.items() if name == "model" or order != usual["model"]}
    return distinct, [f"none of its joints' names is one of '{robot.name}'"] * bool(sheet.joints)


def _usual(robot: Robot, joints: Sequence[int]) -> dict[str, Order]:
    # Unitree's quadrupeds number their legs from the front, and the right one first.
    feet = sorted(robot.feet, key=lambda foot: (*np.sign(foot.stance[:2]) * [-1, 1],)) if len(robot.feet) == 4 else []
    by_leg = dict.fromkeys([*(joint for foot in feet for joint in foot.joints if joint in joints), *joints])
    by_depth = [joint for joint in breadth_first(robot, range(len(robot.joints))) if joint in joints]
    return {"model": tuple(joints), "physx": tuple(by_depth), "sdk": tuple(by_leg)}


def _named(names: Sequence[str], robot: Robot) -> tuple[dict[str, Order], list[str]]:
    own = {name: index for index, joint in enumerate(robot.joints) for name in (plain_name(joint.name), joint.name)}
    order = tuple(own.get(name, own.get(plain_name(name))) for name in names)
    if twice := [joint for joint, count in Counter(order).items() if joint is not None and count > 1]:
        raise InputError(f"it has two columns for '{robot.joints[twice[0]].name}'. Remove or rename one")
    legs = {joint for foot in robot.feet for joint in foot.joints}
    missing = [joint for joint in robot.driven if joint not in order]
    if needed := [robot.joints[joint].name for joint in missing if joint in legs]:
        raise InputError(f"it lacks joints that '{robot.name}' stands on: {listed(needed)}. {OTHER_ROBOT}")
    extra = [name for name, joint in zip(names, order, strict=True) if joint is None]
    kept = [robot.joints[joint].name for joint in missing]
    notes = {"joints that it lacks keep their default positions": kept, "columns of no joint are left out": extra}
    return {"names": order}, [f"{text}: {listed(which)}" for text, which in notes.items() if which]

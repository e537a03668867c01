"""Which of a URDF's joints have no motor. The format has no word for it, so files say it in several ways."""

import re
from xml.etree.ElementTree import Element

import mujoco

from robo_rl.errors import about
from robo_rl.robots.formats.urdf_joints import UNBOUNDED
from robo_rl.robots.formats.xml_tree import number
from robo_rl.robots.wording import Notes

WHEEL_TAG = re.compile(r"(left|right)\w*joint$")  # in Gazebo's drives: left_joint, leftFrontJoint and so on
UNREAD = "unread"  # the tag of what is left where xacro could not expand one of the lists of motors
FIX = "To drive one, set 'driven: true' for it in the robot's YAML file"


def names_a_wheel(element: Element) -> bool:
    return bool(WHEEL_TAG.search(element.tag.lower()))


def passive_joints(root: Element, spec: mujoco.MjSpec, elements: dict[str, Element], notes: Notes) -> set[str]:
    joints = [
        joint
        for joint in spec.joints
        if joint.type != mujoco.mjtJoint.mjJNT_FREE and elements[joint.name].find("mimic") is None
    ]
    limits = {joint.name: elements[joint.name].find("limit") for joint in joints}
    efforts = {}
    for name, limit in limits.items():
        with about(f"joint '{name}'"):
            efforts[name] = number(limit, "effort", -1, unbounded=True)
    controlled = {joint.get("name"): joint.find("command_interface") for joint in root.iterfind("ros2_control/joint")}
    commanded = {name for name, interface in controlled.items() if interface is not None}
    commanded |= {joint.get("name") for joint in root.iterfind("transmission/joint")}
    lists_motors = not commanded.isdisjoint(limits) and root.find(UNREAD) is None
    commanded |= {(tag.text or "").strip() for tag in root.iterfind("gazebo/plugin/*") if names_a_wheel(tag)}
    states_motors = lists_motors or max(efforts.values(), default=0) > 0  # CAD programs write 0 for every effort

    passive = set()
    for name in limits:
        if name in commanded or not states_motors:
            continue
        is_bounded = 0 < efforts[name] < UNBOUNDED
        if name in controlled and (lists_motors or not is_bounded):
            reason = "<ros2_control> only reads it"
        elif efforts[name] == 0:
            reason = "its effort is 0"
        elif (lists_motors and not is_bounded) or _is_bare(limits[name]):
            reason = "it has no effort limit and no transmission, unlike other joints"
        else:
            continue
        passive.add(name)
        notes.add(f"{{}}: passive, as {reason}. {FIX}", name)
    return passive


def _is_bare(limit: Element | None) -> bool:
    return limit is None or not (limit.get("effort") or limit.get("velocity"))

"""Cuts a spec down to the robot alone. What the file says of its contacts with the floor moves onto its shapes."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import Any

import mujoco
import numpy as np

from robo_rl.errors import InputError
from robo_rl.robots import numerics
from robo_rl.robots.validation.fields import unread
from robo_rl.robots.wording import listed

_Obj, _Trn, _Eq = mujoco.mjtObj, mujoco.mjtTrn, mujoco.mjtEq
_FLOORS = (mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD)
_CONTACT = ("condim", "friction", "solref", "solimp", "margin")
_KINDS = {mujoco.MjsJoint: _Obj.mjOBJ_JOINT, mujoco.MjsSite: _Obj.mjOBJ_SITE, mujoco.MjsGeom: _Obj.mjOBJ_GEOM}


def keep_robot_only(spec: mujoco.MjSpec, as_stored: bool, warnings: list[str]) -> None:
    """Drops floors, props and sensors: engines bring their own. Names every link and joint."""
    trees = _Trees(spec)
    robot = trees.robot()
    own = [geom for geom in trees.bodies[robot].find_all(_Obj.mjOBJ_GEOM) if geom.type not in _FLOORS]
    if not as_stored:
        trees.require_apart(robot)
        _take_over_contacts(spec, own, trees.fixed_scenery(robot))
    names = {geom.name for geom in own}
    pairs = [pair for pair in spec.pairs if not {pair.geomname1, pair.geomname2} <= names]
    floors = [geom for geom in trees.bodies[robot].find_all(_Obj.mjOBJ_GEOM) if geom.type in _FLOORS]
    for element in [*pairs, *spec.sensors, *spec.worldbody.geoms, *floors, *spec.worldbody.lights]:
        spec.delete(element)
    for index, tree in enumerate(trees.bodies):
        if index != robot:
            if spec.compiler.settotalmass > 0 and not as_stored:
                raise InputError(f"its settotalmass also counts '{tree.name}', which is not the robot. Remove either")
            warnings.append(
                f"body '{tree.name}' is not attached to the robot and was left out, unless a task asks for it"
            )
            spec.delete(tree)
    for asset in [*spec.hfields, *spec.skins]:  # nothing needs their files now
        spec.delete(asset)
    for tracker in [*spec.cameras, *spec.lights]:
        if tracker.targetbody and spec.body(tracker.targetbody) is None:
            tracker.targetbody, tracker.mode = "", mujoco.mjtCamLight.mjCAMLIGHT_FIXED
    for kind, elements in (("link", spec.bodies), ("joint", spec.joints)):
        taken = {element.name for element in elements}
        for index, element in enumerate(elements):
            name = f"{kind}_{index}"
            while name in taken:
                name += "_"
            element.name = element.name or name


def keep_props_only(spec: mujoco.MjSpec) -> None:
    """Drops floors, and the robot if the file has one: that is what has motors."""
    if spec.actuators:
        trees = _Trees(spec)
        spec.delete(trees.bodies[trees.robot()])
    floors = [geom for geom in spec.geoms if geom.type in _FLOORS]
    for element in [*spec.keys, *spec.pairs, *spec.sensors, *spec.cameras, *spec.lights, *floors, *spec.hfields]:
        spec.delete(element)


class _Trees:
    """The world's bodies, each with all that hangs on it. They go by number."""

    def __init__(self, spec: mujoco.MjSpec) -> None:
        self.spec, self.bodies = spec, list(spec.worldbody.bodies)
        if not self.bodies:
            raise InputError("it has no bodies. Give the file that describes the robot itself")
        self._owners = {(_Obj.mjOBJ_BODY, tree.name): index for index, tree in enumerate(self.bodies) if tree.name}
        for index, tree in enumerate(self.bodies):
            for kind in (_Obj.mjOBJ_BODY, *_KINDS.values()):
                self._owners |= {(kind, element.name): index for element in tree.find_all(kind) if element.name}
        self._joints = [len(tree.find_all(_Obj.mjOBJ_JOINT)) for tree in self.bodies]
        kinds = dict.fromkeys((_Trn.mjTRN_JOINT, _Trn.mjTRN_JOINTINPARENT), _Obj.mjOBJ_JOINT)
        kinds |= {_Trn.mjTRN_TENDON: _Obj.mjOBJ_TENDON, _Trn.mjTRN_BODY: _Obj.mjOBJ_BODY}
        self._motors = Counter(
            tree
            for actuator in spec.actuators
            for tree in self._holding(kinds.get(actuator.trntype, _Obj.mjOBJ_SITE), actuator.target)
        )

    def _holding(self, kind: mujoco.mjtObj, *names: str) -> set[int]:
        if kind == _Obj.mjOBJ_TENDON:
            tendons = [tendon for name in names if (tendon := self.spec.tendon(name)) is not None]
            return set().union(*map(self._along, tendons))
        return {self._owners[kind, name] for name in names if (kind, name) in self._owners}

    def _along(self, tendon: mujoco.MjsTendon) -> set[int]:
        """A geom of the world's counts as tree -1: it is left out, unlike the world's sites."""
        ends = [wrap.target for wrap in tendon.path if wrap.target is not None]
        trees = {tree for end in ends for tree in self._holding(_KINDS[type(end)], end.name)}
        return trees | {-1 for end in ends if isinstance(end, mujoco.MjsGeom) and end.parent.name == "world"}

    def robot(self) -> int:
        """The one with the most actuators, and then the most joints."""
        return max(range(len(self.bodies)), key=lambda tree: (self._motors[tree], self._joints[tree]))

    def _couplings(self) -> Iterator[tuple[str, set[int]]]:
        for tendon in self.spec.tendons:
            yield f"tendon '{tendon.name}'", self._along(tendon)
        for tie in self.spec.equalities:
            kind = {_Eq.mjEQ_JOINT: _Obj.mjOBJ_JOINT, _Eq.mjEQ_TENDON: _Obj.mjOBJ_TENDON}.get(tie.type, tie.objtype)
            if tie.active:
                yield f"the equality of '{tie.name1}' and '{tie.name2}'", self._holding(kind, tie.name1, tie.name2)

    def require_apart(self, robot: int) -> None:
        for label, trees in self._couplings():
            if robot in trees and (others := trees - {robot}):
                other = "world" if min(others) < 0 else self.bodies[min(others)].name
                raise InputError(
                    f"{label} ties the robot to '{other}', which is not part of it. "
                    "Put both inside one <body>, or remove the tie"
                )
        rivals = [tree.name for index, tree in enumerate(self.bodies) if self._motors[index] == self._motors[robot]]
        if self._motors[robot] and len(rivals) > 1:
            raise InputError(
                f"the bodies {listed(map(repr, rivals))} have equally many actuators, so each could be the robot. "
                "Put them inside one <body> if they are one robot, or remove the others"
            )

    def fixed_scenery(self, robot: int) -> list[mujoco.MjsGeom]:
        """The ground first."""
        geoms = list(self.spec.worldbody.geoms)
        for index, tree in enumerate(self.bodies):
            is_fixed = index != robot and not self._joints[index] and not tree.mocap
            geoms += [geom for geom in tree.find_all(_Obj.mjOBJ_GEOM) if is_fixed or geom.type in _FLOORS]
        grounds = _grounds(geoms)
        return sorted(geoms, key=lambda geom: geom not in grounds)


def _meet(first: Any, contype: int, conaffinity: int) -> bool:
    return bool(first.contype & conaffinity or first.conaffinity & contype)


def _grounds(scenery: list[mujoco.MjsGeom]) -> list[mujoco.MjsGeom]:
    """The planes and height fields; failing those, the widest box that lies flat."""
    slabs = [geom for geom in scenery if geom.type == mujoco.mjtGeom.mjGEOM_BOX and geom.size[2] < min(geom.size[:2])]
    widest = sorted(slabs, key=lambda geom: geom.size[0] * geom.size[1])[-1:]
    return [geom for geom in scenery if geom.type in _FLOORS] or widest


def _take_over_contacts(spec: mujoco.MjSpec, own: list[mujoco.MjsGeom], scenery: list[mujoco.MjsGeom]) -> None:
    """Our ground leaves a contact's friction and softness to the robot's shape, and knows no pairs."""
    used = reduce(or_, (geom.contype | geom.conaffinity for geom in spec.geoms), 0)
    ground_bit, object_bit, *_ = [*(1 << bit for bit in range(31) if not used >> bit & 1), 1 << 30, 1 << 29]
    on_ground, on_objects = _pairs(spec, own, scenery)
    grounds = _grounds(scenery)
    floors = [geom for geom in grounds if geom.contype or geom.conaffinity]
    for exclude in spec.excludes:  # our ground is the world's
        for end in ("bodyname1", "bodyname2"):
            if floors and floors[0].parent.name and getattr(exclude, end) == floors[0].parent.name:
                setattr(exclude, end, "world")
    mixed: dict[str, dict[str, Any]] = {}
    for geom in own:
        floor = next((floor for floor in floors if _meet(geom, floor.contype, floor.conaffinity)), None)
        pair = on_ground.get(geom.name)
        # A pair with a wall says nothing of a floor that the shape meets anyway.
        if pair and (floor is None or any(each.name in (pair.geomname1, pair.geomname2) for each in grounds)):
            _set_contact(geom, _of_pair(spec, pair, geom))
            geom.contype |= ground_bit
        elif floor is not None:
            key = str([getattr(side, name) for side in (geom, floor) for name in (*_CONTACT, "priority")])
            mixed[key] = mixed.get(key) or _mixed(spec, geom, floor)
            _set_contact(geom, mixed[key])
        if geom.name in on_objects:
            geom.contype |= object_bit

    contype, conaffinity = (reduce(or_, (getattr(g, key) for g in scenery), 0) for key in ("contype", "conaffinity"))
    has_floor = floors or (on_ground and grounds)
    passing = [g for g in own if (g.contype or g.conaffinity) and not _meet(g, contype, conaffinity | ground_bit)]
    if has_floor and passing:
        numerics.state_ground_bits(spec, contype, conaffinity | ground_bit)


def _pairs(
    spec: mujoco.MjSpec, own: list[mujoco.MjsGeom], scenery: list[mujoco.MjsGeom]
) -> tuple[dict[str, mujoco.MjsPair], set[str]]:
    """By the name of the robot's geom: its pair with the ground; and the names of those paired with loose objects."""
    names, every = {geom.name for geom in own}, {geom.name for geom in spec.geoms}
    ranks = {geom.name: rank for rank, geom in enumerate(scenery)}
    found, on_objects = [], set()
    for pair in spec.pairs:
        for name, other in ((pair.geomname1, pair.geomname2), (pair.geomname2, pair.geomname1)):
            if name in names and other not in names:
                if other in ranks or other not in every:  # a robot's file may name the floor that its scene adds
                    found.append((ranks.get(other, 0), name, pair))
                else:
                    on_objects.add(name)
    return {name: pair for _, name, pair in sorted(found, key=lambda entry: -entry[0])}, on_objects


def _of_pair(spec: mujoco.MjSpec, pair: mujoco.MjsPair, geom: mujoco.MjsGeom) -> dict[str, Any]:
    label, friction = f"the contact pair of '{pair.geomname1}' and '{pair.geomname2}'", pair.friction
    if names := unread(pair):
        raise InputError(f"{label} has {listed(names)}, which is not simulated against the ground. Remove that")
    if (pair.condim >= 3 and friction[0] != friction[1]) or (pair.condim == 6 and friction[3] != friction[4]):
        raise InputError(
            f"{label} has a friction that depends on the direction ({' '.join(f'{each:g}' for each in friction)}), "
            "which is not simulated. Make the first two numbers equal, and the last two"
        )
    if any({each.bodyname1, each.bodyname2} == {"world", geom.parent.name} for each in spec.excludes):
        raise InputError(f"{label} goes against the <exclude> of '{geom.parent.name}' and the world. Remove either")
    return {name: getattr(pair, name) for name in _CONTACT} | {"friction": friction[[0, 2, 3]]}


def _mixed(spec: mujoco.MjSpec, geom: mujoco.MjsGeom, floor: mujoco.MjsGeom) -> dict[str, Any]:
    """MuJoCo itself mixes the two sides, for a ball on a plane."""
    if names := unread(floor):
        raise InputError(f"the floor '{floor.name}' has {listed(names)}, which is not simulated. Remove that")
    probe = mujoco.MjSpec()
    probe.option = spec.option
    probe.option.disableflags = probe.option.enableflags = 0
    ball = probe.worldbody.add_body()
    ball.add_freejoint()
    for source, body, kind in ((floor, probe.worldbody, _FLOORS[0]), (geom, ball, mujoco.mjtGeom.mjGEOM_SPHERE)):
        body.add_geom(type=kind, size=[1, 1, 1], **{name: getattr(source, name) for name in (*_CONTACT, "priority")})
    data = mujoco.MjData(model := probe.compile())
    mujoco.mj_fwdPosition(model, data)
    if not data.ncon:
        raise InputError(f"the margin of a shape of '{geom.parent.name}' is not usable. Give zero or more")
    contact = data.contact[0]
    values = (contact.dim, contact.friction[[0, 2, 3]], contact.solref, contact.solimp, contact.includemargin)
    return {name: np.copy(value).tolist() for name, value in zip(_CONTACT, values, strict=True)}


def _set_contact(geom: mujoco.MjsGeom, contact: dict[str, Any]) -> None:
    for name, value in contact.items():
        if not np.allclose(getattr(geom, name), value, rtol=1e-9, atol=0):
            setattr(geom, name, value)
    if geom.condim == 1:  # frictionless only with a priority, as against MuJoCo's default floor
        geom.priority = max(geom.priority, 1)

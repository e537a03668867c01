"""Stand-ins for trained skills."""

import base64
import json
from dataclasses import asdict

import numpy as np
import onnx

from made_up import ABC, linear_policy, passed
from robo_rl.policy.runtime import load_policy
from robo_rl.policy.skill import Skill
from robo_rl.quaternions import from_euler


def clip_skill(pose, *seconds, **changes):
    return asdict(Skill(list(pose), [0, 0, 1], most_tilt=0.1, seconds=list(seconds))) | changes


def rise_skill(seconds):
    return asdict(Skill(None, None, seconds=[seconds]))


def stored_motion(pitches, **pose):
    """Of a base that pitches so, at 50 Hz."""
    frames = np.array([[0, 0, 0, *from_euler(0, pitch, 0), *pose.values()] for pitch in pitches], "<f4")
    return {"fps": 50, "joints": [*pose], "qpos": base64.b64encode(frames.tobytes()).decode()}


def counting_clip(path, *seconds, motions=(), skill=None, **metadata):
    """Its targets are a hundredth of its ticks so far, a tenth of its `clip`, and 0."""
    several = {"command": 1} if len(seconds) > 1 else {}
    terms = {"state": np.array([[0.01, 0, 0]])} | {name: np.array([[0, 0.1, 0]]) for name in several}
    outputs = {"joint_target": ([0] * 3, terms), "next_state": ([1], {"state": np.eye(1)})}
    stated = ABC | {"kp": [5, 6, 7], "skill": skill or clip_skill([0] * 3, *seconds), "motions": list(motions)}
    stated["command"] = [{"name": "clip", "min": 0, "max": len(seconds) - 1}] * len(several)
    return linear_policy(path, {"state": 1, "joint_pos": 3} | several, outputs, **stated | metadata)


def pulling_rise(path, seconds, share=0.05, **metadata):
    """It draws its targets to the default pose. That gets a quadruped up from its belly, but not from its side."""
    stated = ABC | {"kp": [2, 3, 4], "skill": rise_skill(seconds)} | metadata
    pose = np.array(stated["default_pos"])
    outputs = {"joint_target": (share * pose, {"applied_target": (1 - share) * np.eye(len(pose))})}
    return linear_policy(path, {"applied_target": len(pose)}, outputs, **stated)


def go2_rise(path):
    go2 = load_policy("walk-go2").metadata
    stated = {key: getattr(go2, key) for key in (*ABC, "robot", "robot_model")} | {"kp": [60] * 12, "kd": [2] * 12}
    return passed(pulling_rise(path, 6, **stated))


def standing_clip(path, walker, seconds):
    """A shipped walker on a zero command, as a clip in which nothing moves."""
    model = onnx.load_from_string((policy := load_policy(walker)).content)
    model.graph.input.remove(next(each for each in model.graph.input if each.name == "command"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((1, 3), "f4"), "command"))
    stated = json.loads(policy.metadata.to_json()) | {"command": [], "examples": []}
    stated |= {
        "skill": clip_skill(stated["default_pos"], seconds, start_pos_error=0.44),
        "motions": [stored_motion([0] * round(50 * seconds + 1))],
    }
    onnx.helper.set_model_props(model, {"robo_rl": json.dumps(stated)})
    onnx.save(model, path)
    return passed(path)

"""The SO-101 and a box with markers, as a camera beside the table sees them in MuJoCo."""

import mujoco
import numpy as np

from robo_rl.rendering.renderer import Renderer
from robo_rl.robots.load import load_robot
from robo_rl.vision.markers import FACES, SHARE, MarkedBox, pattern
from robo_rl.vision.pinhole import Pinhole

SIZE, WIDTH, HEIGHT, FOV = 0.03, 960, 720, 42.0


class MarkedScene:
    def __init__(self):
        self.box, spec, kinds = MarkedBox([SIZE] * 3), load_robot("so101").spec.copy(), mujoco.mjtGeom
        spec.worldbody.add_geom(type=kinds.mjGEOM_PLANE, size=[1, 1, 1], rgba=[0.5, 0.45, 0.4, 1])
        body, cell = spec.worldbody.add_body(mocap=True), SHARE * SIZE / 6
        body.add_geom(type=kinds.mjGEOM_BOX, size=[SIZE / 2] * 3, rgba=[1, 1, 1, 1])
        for number, (_, outward, up) in FACES.items():
            outward, up = np.array([outward, up], float)
            for row, column in np.argwhere(pattern(number) == 0):
                pos = outward * SIZE / 2 + (2.5 - row) * cell * up + (column - 2.5) * cell * np.cross(up, outward)
                body.add_geom(type=kinds.mjGEOM_BOX, size=np.where(outward, 5e-5, cell / 2), pos=pos, rgba=[0, 0, 0, 1])
        pos = np.array([0.5, -0.22, 0.3])
        ahead = (np.array([0.2, 0, 0.05]) - pos) / np.linalg.norm(np.array([0.2, 0, 0.05]) - pos)
        right = np.cross(ahead, [0, 0, 1]) / np.linalg.norm(np.cross(ahead, [0, 0, 1]))
        focal, down = HEIGHT / 2 / np.tan(np.radians(FOV / 2)), np.cross(ahead, right)
        self.camera = Pinhole(WIDTH, HEIGHT, focal, 0.0, pos, np.column_stack([right, down, ahead]))
        spec.worldbody.add_camera(pos=pos, xyaxes=[*right, *-down], fovy=FOV)
        spec.visual.headlight.ambient, spec.stat.extent, spec.visual.map.znear = [0.6] * 3, 1.0, 0.1
        self.renderer = Renderer(spec, WIDTH, HEIGHT)
        self.renderer.view.type, self.renderer.view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0

    def frame(self, pos, quat, joints=(1.5, -1, 0, 0, 0, 0)):
        data = self.renderer.data
        data.qpos[:], data.mocap_pos[0], data.mocap_quat[0] = joints, pos, quat
        mujoco.mj_kinematics(self.renderer.model, data)
        return np.asarray(self.renderer.draw())

    def frame_holding(self, joints):
        """The box sits askew between the fingertips."""
        data, quat = self.renderer.data, np.zeros(4)
        data.qpos[:] = joints
        mujoco.mj_kinematics(self.renderer.model, data)
        hand = data.body("gripper")
        mujoco.mju_mulQuat(quat, hand.xquat, np.array([0.05, 1, 0.1, 0]) / np.linalg.norm([0.05, 1, 0.1]))
        return self.frame(hand.xpos + hand.xmat.reshape(3, 3) @ [0.008, 0.002, -0.112], quat, joints)

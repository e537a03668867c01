<!-- Unitree G1 with 29 joints: the maker's published masses, lengths and limits, on primitive shapes.
     The maker's torso has its centre of mass 0.3 mm to the left; here left and right are exact images. -->
<mujoco model="g1">
  <compiler angle="radian"/>
  <option timestep="0.002"/>

  <default>
    <joint axis="0 1 0" armature="0.01"/>
    <geom material="shell"/>
    <default class="drawn">
      <geom contype="0" conaffinity="0"/>
    </default>
    <default class="sole">
      <geom size="0.005" material="dark"/>
    </default>
    <default class="hip">
      <position kp="150" kv="5"/>
    </default>
    <default class="knee">
      <position kp="200" kv="6"/>
    </default>
    <default class="ankle">
      <position kp="65" kv="2.5"/>
    </default>
    <default class="waist">
      <position kp="200" kv="5"/>
    </default>
    <default class="arm">
      <position kp="40" kv="2"/>
    </default>
  </default>

  <asset>
    <material name="shell" rgba="0.72 0.75 0.8 1"/>
    <material name="dark" rgba="0.18 0.19 0.22 1"/>
    <material name="visor" rgba="0.2 0.6 0.95 1"/>
  </asset>

  <worldbody>
    <body name="pelvis" pos="0 0 0.793">
      <freejoint/>
      <inertial mass="3.813" pos="0 0 -0.076" diaginertia="0.01055 0.00931 0.00792"/>
      <geom size="0.062" pos="0 0 -0.085" material="dark"/>
      <geom class="drawn" type="cylinder" size="0.055" fromto="0 0 -0.06 0 0 0" material="dark"/>

      <body name="left_hip_pitch_link" pos="0 0.0645 -0.1027">
        <inertial mass="1.35" pos="0.0027 0.0478 -0.0261" fullinertia="0.00181 0.00142 0.00128 3.7e-05 -3.4e-05 0.00017"/>
        <joint name="left_hip_pitch_joint" range="-2.531 2.88"/>
        <geom class="drawn" type="cylinder" size="0.042" fromto="0 0 0 0 0.09 -0.02" material="dark"/>
        <body name="left_hip_roll_link" pos="0 0.052 -0.0305" euler="0 -0.1749 0">
          <inertial mass="1.52" pos="0.0298 -0.001 -0.0879" fullinertia="0.00238 0.00241 0.00166 0 -0.00039 1.8e-05"/>
          <joint name="left_hip_roll_joint" axis="1 0 0" range="-0.524 2.967"/>
          <geom class="drawn" type="capsule" size="0.047" fromto="0.025 0 -0.01 0.025 0 -0.11"/>
          <body name="left_hip_yaw_link" pos="0.025 0 -0.1241">
            <inertial mass="1.702" pos="-0.0577 -0.011 -0.1508" fullinertia="0.00578 0.00761 0.00315 -0.00054 -0.00239 -0.00071"/>
            <joint name="left_hip_yaw_joint" axis="0 0 1" range="-2.758 2.758"/>
            <geom type="capsule" size="0.044" fromto="0 0 -0.02 -0.06 0 -0.15"/>
            <geom class="drawn" type="cylinder" size="0.048" fromto="-0.078 -0.044 -0.177 -0.078 0.038 -0.177" material="dark"/>
            <body name="left_knee_link" pos="-0.0783 0.0021 -0.1773" euler="0 0.1749 0">
              <inertial mass="1.932" pos="0.0055 0.004 -0.1207" fullinertia="0.01133 0.01128 0.00151 4.8e-05 -4.5e-05 -0.00071"/>
              <joint name="left_knee_joint" range="-0.087 2.88"/>
              <geom type="capsule" size="0.036" fromto="0.015 0 -0.04 0.01 0 -0.22"/>
              <geom class="drawn" type="capsule" size="0.022" fromto="0.01 0 -0.22 0.003 0 -0.3"/>
              <body name="left_ankle_pitch_link" pos="0 -0.0001 -0.3">
                <inertial mass="0.074" pos="-0.0073 0 0.0111" fullinertia="8.4e-06 1.9e-05 1.3e-05 0 -2.9e-06 0"/>
                <joint name="left_ankle_pitch_joint" range="-0.873 0.524"/>
                <body name="left_ankle_roll_link" pos="0 0 -0.0176">
                  <inertial mass="0.608" pos="0.0265 0 -0.0164" fullinertia="0.000223 0.00162 0.00167 0 8.9e-05 0"/>
                  <joint name="left_ankle_roll_joint" axis="1 0 0" range="-0.262 0.262"/>
                  <geom class="sole" pos="-0.05 0.025 -0.03"/>
                  <geom class="sole" pos="-0.05 -0.025 -0.03"/>
                  <geom class="sole" pos="0.12 0.03 -0.03"/>
                  <geom class="sole" pos="0.12 -0.03 -0.03"/>
                  <geom class="drawn" type="box" size="0.1 0.036 0.008" pos="0.037 0 -0.027" material="dark"/>
                  <geom class="drawn" type="capsule" size="0.024" fromto="-0.035 0 -0.005 0.07 0 -0.011" material="dark"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>

      <body name="right_hip_pitch_link" pos="0 -0.0645 -0.1027">
        <inertial mass="1.35" pos="0.0027 -0.0478 -0.0261" fullinertia="0.00181 0.00142 0.00128 -3.7e-05 -3.4e-05 -0.00017"/>
        <joint name="right_hip_pitch_joint" range="-2.531 2.88"/>
        <geom class="drawn" type="cylinder" size="0.042" fromto="0 0 0 0 -0.09 -0.02" material="dark"/>
        <body name="right_hip_roll_link" pos="0 -0.052 -0.0305" euler="0 -0.1749 0">
          <inertial mass="1.52" pos="0.0298 0.001 -0.0879" fullinertia="0.00238 0.00241 0.00166 0 -0.00039 -1.8e-05"/>
          <joint name="right_hip_roll_joint" axis="1 0 0" range="-2.967 0.524"/>
          <geom class="drawn" type="capsule" size="0.047" fromto="0.025 0 -0.01 0.025 0 -0.11"/>
          <body name="right_hip_yaw_link" pos="0.025 0 -0.1241">
            <inertial mass="1.702" pos="-0.0577 0.011 -0.1508" fullinertia="0.00578 0.00761 0.00315 0.00054 -0.00239 0.00071"/>
            <joint name="right_hip_yaw_joint" axis="0 0 1" range="-2.758 2.758"/>
            <geom type="capsule" size="0.044" fromto="0 0 -0.02 -0.06 0 -0.15"/>
            <geom class="drawn" type="cylinder" size="0.048" fromto="-0.078 0.044 -0.177 -0.078 -0.038 -0.177" material="dark"/>
            <body name="right_knee_link" pos="-0.0783 -0.0021 -0.1773" euler="0 0.1749 0">
              <inertial mass="1.932" pos="0.0055 -0.004 -0.1207" fullinertia="0.01133 0.01128 0.00151 -4.8e-05 -4.5e-05 0.00071"/>
              <joint name="right_knee_joint" range="-0.087 2.88"/>
              <geom type="capsule" size="0.036" fromto="0.015 0 -0.04 0.01 0 -0.22"/>
              <geom class="drawn" type="capsule" size="0.022" fromto="0.01 0 -0.22 0.003 0 -0.3"/>
              <body name="right_ankle_pitch_link" pos="0 0.0001 -0.3">
                <inertial mass="0.074" pos="-0.0073 0 0.0111" fullinertia="8.4e-06 1.9e-05 1.3e-05 0 -2.9e-06 0"/>
                <joint name="right_ankle_pitch_joint" range="-0.873 0.524"/>
                <body name="right_ankle_roll_link" pos="0 0 -0.0176">
                  <inertial mass="0.608" pos="0.0265 0 -0.0164" fullinertia="0.000223 0.00162 0.00167 0 8.9e-05 0"/>
                  <joint name="right_ankle_roll_joint" axis="1 0 0" range="-0.262 0.262"/>
                  <geom class="sole" pos="-0.05 0.025 -0.03"/>
                  <geom class="sole" pos="-0.05 -0.025 -0.03"/>
                  <geom class="sole" pos="0.12 0.03 -0.03"/>
                  <geom class="sole" pos="0.12 -0.03 -0.03"/>
                  <geom class="drawn" type="box" size="0.1 0.036 0.008" pos="0.037 0 -0.027" material="dark"/>
                  <geom class="drawn" type="capsule" size="0.024" fromto="-0.035 0 -0.005 0.07 0 -0.011" material="dark"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>

      <body name="waist_yaw_link">
        <inertial mass="0.214" pos="0.0035 0 0.018" fullinertia="0.000107 0.000104 0.000163 0 -8e-06 0"/>
        <joint name="waist_yaw_joint" axis="0 0 1" range="-2.618 2.618"/>
        <geom class="drawn" type="cylinder" size="0.042" fromto="0 0 0 0 0 0.054" material="dark"/>
        <body name="waist_roll_link" pos="-0.004 0 0.044">
          <inertial mass="0.086" pos="0 0 0" diaginertia="7.1e-06 6.3e-06 8.2e-06"/>
          <joint name="waist_roll_joint" axis="1 0 0" range="-0.52 0.52"/>
          <body name="torso_link">
            <inertial mass="7.818" pos="0.002 0 0.1846" fullinertia="0.1217 0.1098 0.02752 0 -0.00374 0"/>
            <joint name="waist_pitch_joint" range="-0.52 0.52"/>
            <geom class="drawn" type="capsule" size="0.072" fromto="0.007 0 0.07 0.007 0 0.23"/>
            <geom size="0.062" pos="0.008 0 0.425" material="dark"/>
            <geom type="capsule" size="0.066" fromto="0.007 0.02 0.06 0.007 0.04 0.235"/>
            <geom type="capsule" size="0.066" fromto="0.007 -0.02 0.06 0.007 -0.04 0.235"/>
            <geom class="drawn" type="capsule" size="0.048" fromto="0.012 0 0.375 0.012 0 0.41" material="dark"/>
            <geom class="drawn" type="cylinder" size="0.028" fromto="0 0 0.29 0 0 0.35" material="dark"/>
            <geom class="drawn" type="capsule" size="0.012" fromto="0.058 -0.024 0.425 0.058 0.024 0.425" material="visor"/>

            <body name="left_shoulder_pitch_link" pos="0.004 0.1002 0.2478" euler="0.2793 0 0">
              <inertial mass="0.718" pos="0 0.0359 -0.0116" fullinertia="0.000429 0.000453 0.000423 -9e-06 6e-06 2.3e-05"/>
              <joint name="left_shoulder_pitch_joint" range="-3.089 2.67"/>
              <geom class="drawn" size="0.042" pos="0 0.036 -0.008"/>
              <body name="left_shoulder_roll_link" pos="0 0.038 -0.0138" euler="-0.2793 0 0">
                <inertial mass="0.643" pos="-0.0002 0.0073 -0.0632" fullinertia="0.000618 0.000691 0.000389 0 9e-06 -5e-06"/>
                <joint name="left_shoulder_roll_joint" axis="1 0 0" range="-1.588 2.252"/>
                <geom class="drawn" type="cylinder" size="0.034" fromto="0 0.006 -0.02 0 0.006 -0.1"/>
                <body name="left_shoulder_yaw_link" pos="0 0.0062 -0.1032">
                  <inertial mass="0.734" pos="0.0108 -0.0029 -0.072" fullinertia="0.001 0.00106 0.000435 8e-06 0.00014 -2.9e-05"/>
                  <joint name="left_shoulder_yaw_joint" axis="0 0 1" range="-2.618 2.618"/>
                  <geom type="capsule" size="0.031" fromto="0 0 0.02 0.012 0 -0.06"/>
                  <body name="left_elbow_link" pos="0.0158 0 -0.0805">
                    <inertial mass="0.6" pos="0.065 0.0045 -0.0101" fullinertia="0.000289 0.000415 0.00042 6.5e-05 1.7e-05 -6e-06"/>
                    <joint name="left_elbow_joint" range="-1.047 2.094"/>
                    <geom type="capsule" size="0.03" fromto="0.03 0 -0.008 0.13 0 -0.01"/>
                    <geom class="drawn" type="cylinder" size="0.032" fromto="0 -0.035 0 0 0.035 0" material="dark"/>
                    <body name="left_wrist_roll_link" pos="0.1 0.0019 -0.01">
                      <inertial mass="0.0854" pos="0.0171 0.0005 0" fullinertia="4.8e-05 3.7e-05 5.5e-05 -4e-06 0 0"/>
                      <joint name="left_wrist_roll_joint" axis="1 0 0" range="-1.972 1.972"/>
                      <body name="left_wrist_pitch_link" pos="0.038 0 0">
                        <inertial mass="0.484" pos="0.023 -0.0011 -0.0011" fullinertia="0.000166 0.00043 0.00043 -1.2e-05 1.2e-05 0"/>
                        <joint name="left_wrist_pitch_joint" range="-1.614 1.614"/>
                        <geom class="drawn" type="capsule" size="0.028" fromto="0 0 0 0.055 0 0"/>
                        <body name="left_wrist_yaw_link" pos="0.046 0 0">
                          <inertial mass="0.2546" pos="0.0708 0.0002 0.0016" fullinertia="0.00015 0.000643 0.00056 3.8e-05 0 0"/>
                          <joint name="left_wrist_yaw_joint" axis="0 0 1" range="-1.614 1.614"/>
                          <geom type="capsule" size="0.026" fromto="0.065 0 0 0.14 -0.008 0" material="dark"/>
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>

            <body name="right_shoulder_pitch_link" pos="0.004 -0.1002 0.2478" euler="-0.2793 0 0">
              <inertial mass="0.718" pos="0 -0.0359 -0.0116" fullinertia="0.000429 0.000453 0.000423 9e-06 6e-06 -2.3e-05"/>
              <joint name="right_shoulder_pitch_joint" range="-3.089 2.67"/>
              <geom class="drawn" size="0.042" pos="0 -0.036 -0.008"/>
              <body name="right_shoulder_roll_link" pos="0 -0.038 -0.0138" euler="0.2793 0 0">
                <inertial mass="0.643" pos="-0.0002 -0.0073 -0.0632" fullinertia="0.000618 0.000691 0.000389 0 9e-06 5e-06"/>
                <joint name="right_shoulder_roll_joint" axis="1 0 0" range="-2.252 1.588"/>
                <geom class="drawn" type="cylinder" size="0.034" fromto="0 -0.006 -0.02 0 -0.006 -0.1"/>
                <body name="right_shoulder_yaw_link" pos="0 -0.0062 -0.1032">
                  <inertial mass="0.734" pos="0.0108 0.0029 -0.072" fullinertia="0.001 0.00106 0.000435 -8e-06 0.00014 2.9e-05"/>
                  <joint name="right_shoulder_yaw_joint" axis="0 0 1" range="-2.618 2.618"/>
                  <geom type="capsule" size="0.031" fromto="0 0 0.02 0.012 0 -0.06"/>
                  <body name="right_elbow_link" pos="0.0158 0 -0.0805">
                    <inertial mass="0.6" pos="0.065 -0.0045 -0.0101" fullinertia="0.000289 0.000415 0.00042 -6.5e-05 1.7e-05 6e-06"/>
                    <joint name="right_elbow_joint" range="-1.047 2.094"/>
                    <geom type="capsule" size="0.03" fromto="0.03 0 -0.008 0.13 0 -0.01"/>
                    <geom class="drawn" type="cylinder" size="0.032" fromto="0 0.035 0 0 -0.035 0" material="dark"/>
                    <body name="right_wrist_roll_link" pos="0.1 -0.0019 -0.01">
                      <inertial mass="0.0854" pos="0.0171 -0.0005 0" fullinertia="4.8e-05 3.7e-05 5.5e-05 4e-06 0 0"/>
                      <joint name="right_wrist_roll_joint" axis="1 0 0" range="-1.972 1.972"/>
                      <body name="right_wrist_pitch_link" pos="0.038 0 0">
                        <inertial mass="0.484" pos="0.023 0.0011 -0.0011" fullinertia="0.000166 0.00043 0.00043 1.2e-05 1.2e-05 0"/>
                        <joint name="right_wrist_pitch_joint" range="-1.614 1.614"/>
                        <geom class="drawn" type="capsule" size="0.028" fromto="0 0 0 0.055 0 0"/>
                        <body name="right_wrist_yaw_link" pos="0.046 0 0">
                          <inertial mass="0.2546" pos="0.0708 -0.0002 0.0016" fullinertia="0.00015 0.000643 0.00056 -3.8e-05 0 0"/>
                          <joint name="right_wrist_yaw_joint" axis="0 0 1" range="-1.614 1.614"/>
                          <geom type="capsule" size="0.026" fromto="0.065 0 0 0.14 0.008 0" material="dark"/>
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position class="hip" joint="left_hip_pitch_joint" forcerange="-88 88"/>
    <position class="hip" joint="left_hip_roll_joint" forcerange="-139 139"/>
    <position class="hip" joint="left_hip_yaw_joint" forcerange="-88 88"/>
    <position class="knee" joint="left_knee_joint" forcerange="-139 139"/>
    <position class="ankle" joint="left_ankle_pitch_joint" forcerange="-50 50"/>
    <position class="ankle" joint="left_ankle_roll_joint" forcerange="-50 50"/>
    <position class="hip" joint="right_hip_pitch_joint" forcerange="-88 88"/>
    <position class="hip" joint="right_hip_roll_joint" forcerange="-139 139"/>
    <position class="hip" joint="right_hip_yaw_joint" forcerange="-88 88"/>
    <position class="knee" joint="right_knee_joint" forcerange="-139 139"/>
    <position class="ankle" joint="right_ankle_pitch_joint" forcerange="-50 50"/>
    <position class="ankle" joint="right_ankle_roll_joint" forcerange="-50 50"/>
    <position class="waist" joint="waist_yaw_joint" forcerange="-88 88"/>
    <position class="waist" joint="waist_roll_joint" forcerange="-50 50"/>
    <position class="waist" joint="waist_pitch_joint" forcerange="-50 50"/>
    <position class="arm" joint="left_shoulder_pitch_joint" forcerange="-25 25"/>
    <position class="arm" joint="left_shoulder_roll_joint" forcerange="-25 25"/>
    <position class="arm" joint="left_shoulder_yaw_joint" forcerange="-25 25"/>
    <position class="arm" joint="left_elbow_joint" forcerange="-25 25"/>
    <position class="arm" joint="left_wrist_roll_joint" forcerange="-25 25"/>
    <position class="arm" joint="left_wrist_pitch_joint" forcerange="-5 5"/>
    <position class="arm" joint="left_wrist_yaw_joint" forcerange="-5 5"/>
    <position class="arm" joint="right_shoulder_pitch_joint" forcerange="-25 25"/>
    <position class="arm" joint="right_shoulder_roll_joint" forcerange="-25 25"/>
    <position class="arm" joint="right_shoulder_yaw_joint" forcerange="-25 25"/>
    <position class="arm" joint="right_elbow_joint" forcerange="-25 25"/>
    <position class="arm" joint="right_wrist_roll_joint" forcerange="-25 25"/>
    <position class="arm" joint="right_wrist_pitch_joint" forcerange="-5 5"/>
    <position class="arm" joint="right_wrist_yaw_joint" forcerange="-5 5"/>
  </actuator>

  <custom>
    <numeric name="velocity_limit:left_hip_pitch_joint" data="32"/>
    <numeric name="velocity_limit:left_hip_roll_joint" data="20"/>
    <numeric name="velocity_limit:left_hip_yaw_joint" data="32"/>
    <numeric name="velocity_limit:left_knee_joint" data="20"/>
    <numeric name="velocity_limit:left_ankle_pitch_joint" data="37"/>
    <numeric name="velocity_limit:left_ankle_roll_joint" data="37"/>
    <numeric name="velocity_limit:right_hip_pitch_joint" data="32"/>
    <numeric name="velocity_limit:right_hip_roll_joint" data="20"/>
    <numeric name="velocity_limit:right_hip_yaw_joint" data="32"/>
    <numeric name="velocity_limit:right_knee_joint" data="20"/>
    <numeric name="velocity_limit:right_ankle_pitch_joint" data="37"/>
    <numeric name="velocity_limit:right_ankle_roll_joint" data="37"/>
    <numeric name="velocity_limit:waist_yaw_joint" data="32"/>
    <numeric name="velocity_limit:waist_roll_joint" data="37"/>
    <numeric name="velocity_limit:waist_pitch_joint" data="37"/>
    <numeric name="velocity_limit:left_shoulder_pitch_joint" data="37"/>
    <numeric name="velocity_limit:left_shoulder_roll_joint" data="37"/>
    <numeric name="velocity_limit:left_shoulder_yaw_joint" data="37"/>
    <numeric name="velocity_limit:left_elbow_joint" data="37"/>
    <numeric name="velocity_limit:left_wrist_roll_joint" data="37"/>
    <numeric name="velocity_limit:left_wrist_pitch_joint" data="22"/>
    <numeric name="velocity_limit:left_wrist_yaw_joint" data="22"/>
    <numeric name="velocity_limit:right_shoulder_pitch_joint" data="37"/>
    <numeric name="velocity_limit:right_shoulder_roll_joint" data="37"/>
    <numeric name="velocity_limit:right_shoulder_yaw_joint" data="37"/>
    <numeric name="velocity_limit:right_elbow_joint" data="37"/>
    <numeric name="velocity_limit:right_wrist_roll_joint" data="37"/>
    <numeric name="velocity_limit:right_wrist_pitch_joint" data="22"/>
    <numeric name="velocity_limit:right_wrist_yaw_joint" data="22"/>
  </custom>

  <!-- Base, legs, waist, arms. The centre of mass is over the middle of the soles. -->
  <keyframe>
    <key name="home" qpos="0 0 0.764 1 0 0 0
                           -0.27 0 0 0.6 -0.33 0  -0.27 0 0 0.6 -0.33 0
                           0 0 0
                           0.2 0.3 0 0.9 0 0 0  0.2 -0.3 0 0.9 0 0 0"/>
  </keyframe>
</mujoco>

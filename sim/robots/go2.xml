<!-- Unitree Go2: the maker's published masses, lengths and limits, on primitive shapes. -->
<mujoco model="go2">
  <compiler angle="radian"/>
  <option timestep="0.002" cone="elliptic" impratio="10"/>

  <default>
    <joint axis="0 1 0" armature="0.01" damping="0.1" frictionloss="0.2"/>
    <position kp="25" kv="0.5"/>
    <geom friction="0.8" material="shell"/>
    <default class="thigh">
      <geom type="capsule" size="0.017" fromto="0 0 -0.02 0 0 -0.205"/>
    </default>
    <default class="shin">
      <geom type="capsule" size="0.011" fromto="0 0 0 0.015 0 -0.18"/>
    </default>
    <default class="foot">
      <geom type="sphere" size="0.022" pos="-0.002 0 -0.213" material="dark"/>
    </default>
  </default>

  <asset>
    <material name="shell" rgba="0.72 0.75 0.8 1"/>
    <material name="dark" rgba="0.18 0.19 0.22 1"/>
  </asset>

  <worldbody>
    <body name="base" pos="0 0 0.45">
      <freejoint/>
      <inertial mass="6.921" pos="0.0211 0 -0.0054" fullinertia="0.0245 0.0981 0.107 0 0.0015 0"/>
      <geom type="box" size="0.188 0.047 0.057"/>
      <geom type="capsule" size="0.047" fromto="0.285 0 0.01 0.293 0 -0.06"/>
      <geom type="box" size="0.05 0.035 0.04" pos="0.22 0 0.01" contype="0" conaffinity="0"/>

      <body name="FL_hip" pos="0.1934 0.0465 0">
        <inertial mass="0.678" pos="-0.0054 0.0019 -0.0001" diaginertia="0.00048 0.000884 0.000596"/>
        <joint name="FL_hip_joint" axis="1 0 0" range="-1.047 1.047"/>
        <geom type="cylinder" size="0.046" fromto="0 0.06 0 0 0.1 0" material="dark"/>
        <body name="FL_thigh" pos="0 0.0955 0">
          <inertial mass="1.152" pos="-0.0037 -0.0223 -0.0327" fullinertia="0.00584 0.0058 0.00103 8.7e-05 -0.00029 0.00081"/>
          <joint name="FL_thigh_joint" range="-1.571 3.491"/>
          <geom class="thigh"/>
          <body name="FL_calf" pos="0 0 -0.213">
            <inertial mass="0.241" pos="0.0063 -0.0006 -0.1414" diaginertia="0.00146 0.00149 0.000054"/>
            <joint name="FL_calf_joint" range="-2.723 -0.838"/>
            <geom class="shin"/>
            <geom name="FL_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="FR_hip" pos="0.1934 -0.0465 0">
        <inertial mass="0.678" pos="-0.0054 -0.0019 -0.0001" diaginertia="0.00048 0.000884 0.000596"/>
        <joint name="FR_hip_joint" axis="1 0 0" range="-1.047 1.047"/>
        <geom type="cylinder" size="0.046" fromto="0 -0.06 0 0 -0.1 0" material="dark"/>
        <body name="FR_thigh" pos="0 -0.0955 0">
          <inertial mass="1.152" pos="-0.0037 0.0223 -0.0327" fullinertia="0.00584 0.0058 0.00103 -8.7e-05 -0.00029 -0.00081"/>
          <joint name="FR_thigh_joint" range="-1.571 3.491"/>
          <geom class="thigh"/>
          <body name="FR_calf" pos="0 0 -0.213">
            <inertial mass="0.241" pos="0.0063 0.0006 -0.1414" diaginertia="0.00146 0.00149 0.000054"/>
            <joint name="FR_calf_joint" range="-2.723 -0.838"/>
            <geom class="shin"/>
            <geom name="FR_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="RL_hip" pos="-0.1934 0.0465 0">
        <inertial mass="0.678" pos="0.0054 0.0019 -0.0001" diaginertia="0.00048 0.000884 0.000596"/>
        <joint name="RL_hip_joint" axis="1 0 0" range="-1.047 1.047"/>
        <geom type="cylinder" size="0.046" fromto="0 0.06 0 0 0.1 0" material="dark"/>
        <body name="RL_thigh" pos="0 0.0955 0">
          <inertial mass="1.152" pos="-0.0037 -0.0223 -0.0327" fullinertia="0.00584 0.0058 0.00103 8.7e-05 -0.00029 0.00081"/>
          <joint name="RL_thigh_joint" range="-0.524 4.538"/>
          <geom class="thigh"/>
          <body name="RL_calf" pos="0 0 -0.213">
            <inertial mass="0.241" pos="0.0063 -0.0006 -0.1414" diaginertia="0.00146 0.00149 0.000054"/>
            <joint name="RL_calf_joint" range="-2.723 -0.838"/>
            <geom class="shin"/>
            <geom name="RL_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="RR_hip" pos="-0.1934 -0.0465 0">
        <inertial mass="0.678" pos="0.0054 -0.0019 -0.0001" diaginertia="0.00048 0.000884 0.000596"/>
        <joint name="RR_hip_joint" axis="1 0 0" range="-1.047 1.047"/>
        <geom type="cylinder" size="0.046" fromto="0 -0.06 0 0 -0.1 0" material="dark"/>
        <body name="RR_thigh" pos="0 -0.0955 0">
          <inertial mass="1.152" pos="-0.0037 0.0223 -0.0327" fullinertia="0.00584 0.0058 0.00103 -8.7e-05 -0.00029 -0.00081"/>
          <joint name="RR_thigh_joint" range="-0.524 4.538"/>
          <geom class="thigh"/>
          <body name="RR_calf" pos="0 0 -0.213">
            <inertial mass="0.241" pos="0.0063 0.0006 -0.1414" diaginertia="0.00146 0.00149 0.000054"/>
            <joint name="RR_calf_joint" range="-2.723 -0.838"/>
            <geom class="shin"/>
            <geom name="RR_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="FL_hip_joint" forcerange="-23.7 23.7"/>
    <position joint="FL_thigh_joint" forcerange="-23.7 23.7"/>
    <position joint="FL_calf_joint" forcerange="-45.43 45.43"/>
    <position joint="FR_hip_joint" forcerange="-23.7 23.7"/>
    <position joint="FR_thigh_joint" forcerange="-23.7 23.7"/>
    <position joint="FR_calf_joint" forcerange="-45.43 45.43"/>
    <position joint="RL_hip_joint" forcerange="-23.7 23.7"/>
    <position joint="RL_thigh_joint" forcerange="-23.7 23.7"/>
    <position joint="RL_calf_joint" forcerange="-45.43 45.43"/>
    <position joint="RR_hip_joint" forcerange="-23.7 23.7"/>
    <position joint="RR_thigh_joint" forcerange="-23.7 23.7"/>
    <position joint="RR_calf_joint" forcerange="-45.43 45.43"/>
  </actuator>

  <custom>
    <numeric name="velocity_limit:FL_hip_joint" data="30.1"/>
    <numeric name="velocity_limit:FL_thigh_joint" data="30.1"/>
    <numeric name="velocity_limit:FL_calf_joint" data="15.7"/>
    <numeric name="velocity_limit:FR_hip_joint" data="30.1"/>
    <numeric name="velocity_limit:FR_thigh_joint" data="30.1"/>
    <numeric name="velocity_limit:FR_calf_joint" data="15.7"/>
    <numeric name="velocity_limit:RL_hip_joint" data="30.1"/>
    <numeric name="velocity_limit:RL_thigh_joint" data="30.1"/>
    <numeric name="velocity_limit:RL_calf_joint" data="15.7"/>
    <numeric name="velocity_limit:RR_hip_joint" data="30.1"/>
    <numeric name="velocity_limit:RR_thigh_joint" data="30.1"/>
    <numeric name="velocity_limit:RR_calf_joint" data="15.7"/>
  </custom>

  <keyframe>
    <key name="home" qpos="0 0 0.312 1 0 0 0  0 0.82 -1.64  0 0.82 -1.64  0 0.82 -1.64  0 0.82 -1.64"/>
  </keyframe>
</mujoco>

<!-- ROBOTIS TurtleBot3 Burger: the maker's published masses, lengths and speed limit, on primitive shapes. -->
<mujoco model="turtlebot3">
  <compiler angle="radian"/>
  <option timestep="0.005"/>

  <default>
    <geom rgba="0.25 0.27 0.3 1"/>
    <default class="wheel">
      <!-- The armature is an estimate, for a servo geared 258:1. -->
      <joint axis="0 1 0" armature="0.002"/>
      <geom type="cylinder" size="0.033" fromto="0 -0.009 0 0 0.009 0" rgba="0.08 0.08 0.09 1"/>
    </default>
    <default class="drawn">
      <geom contype="0" conaffinity="0"/>
    </default>
  </default>

  <worldbody>
    <body name="base_footprint">
      <freejoint/>
      <!-- The centre of mass is an estimate: between the axle and the body's middle. -->
      <inertial mass="0.945" pos="-0.024 0 0.06" diaginertia="0.0046 0.0046 0.0031"/>
      <geom type="box" size="0.07 0.07 0.0715" pos="-0.032 0 0.0815"/>
      <geom name="caster" type="sphere" size="0.005" pos="-0.081 0 0.005" friction="0.05"/>
      <geom type="cylinder" size="0.035 0.019" pos="-0.032 0 0.172" rgba="0.1 0.1 0.12 1"/>
      <geom class="drawn" type="box" size="0.002 0.04 0.02" pos="0.038 0 0.11" rgba="0.95 0.45 0.15 1"/>
      <site name="base_scan" pos="-0.032 0 0.182" size="0.001"/>
      <body name="wheel_left_link" pos="0 0.08 0.033" childclass="wheel">
        <inertial mass="0.0285" pos="0 0 0" diaginertia="1.12e-5 2.07e-5 1.12e-5"/>
        <joint name="wheel_left_joint"/>
        <geom/>
      </body>
      <body name="wheel_right_link" pos="0 -0.08 0.033" childclass="wheel">
        <inertial mass="0.0285" pos="0 0 0" diaginertia="1.12e-5 2.07e-5 1.12e-5"/>
        <joint name="wheel_right_joint"/>
        <geom/>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="wheel_left" joint="wheel_left_joint" kp="1" kv="0.05" forcerange="-1.4 1.4"/>
    <position name="wheel_right" joint="wheel_right_joint" kp="1" kv="0.05" forcerange="-1.4 1.4"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0 1 0 0 0 0 0"/>
  </keyframe>

  <!-- 61 rpm, at which the firmware clamps. -->
  <custom>
    <numeric name="velocity_limit:wheel_left_joint" data="6.39"/>
    <numeric name="velocity_limit:wheel_right_joint" data="6.39"/>
  </custom>
</mujoco>

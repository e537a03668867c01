<!-- SO-101 follower arm: the designers' published masses, lengths and limits, on primitive shapes.
     Joints are zero in the middle of their travel, and the gripper is shut at its lower limit. -->
<mujoco model="so101">
  <compiler angle="radian"/>
  <option timestep="0.002"/>

  <default>
    <joint armature="0.028" damping="0.6" frictionloss="0.052"/>
    <position kp="17.8" forcerange="-2.94 2.94"/>
    <geom type="capsule" size="0.014" rgba="0.95 0.78 0.15 1"/>
  </default>

  <worldbody>
    <body name="base">
      <inertial mass="0.147" pos="0.0137 0 0.0335" diaginertia="1.15e-4 1.36e-4 1.3e-4"/>
      <geom type="box" size="0.04 0.04 0.028" pos="0.015 0 0.03" contype="0" conaffinity="0"/>
      <body name="shoulder" pos="0.03884 0 0.0624" quat="0 0 -1 0">
        <inertial mass="0.1" pos="-0.0308 0 -0.0253" diaginertia="8.38e-5 8.1e-5 2.4e-5"/>
        <joint name="shoulder_pan" range="-1.9199 1.9199"/>
        <geom size="0.018" fromto="-0.03 0 -0.005 -0.03 0 -0.05"/>
        <body name="upper_arm" pos="-0.0304 -0.01828 -0.0542" quat="0.5 -0.5 -0.5 -0.5">
          <inertial mass="0.103" pos="-0.0898 -0.0084 0.0184" fullinertia="4.08e-5 1.47e-4 1.42e-4 -1.98e-5 0 0"/>
          <joint name="shoulder_lift" range="-1.7453 1.7453"/>
          <geom fromto="0 0 0.018 -0.105 0 0.018"/>
          <body name="lower_arm" pos="-0.11257 -0.028 0" quat="1 0 0 1">
            <inertial mass="0.104" pos="-0.0981 0.0032 0.0183" diaginertia="2.87e-5 1.6e-4 1.45e-4"/>
            <joint name="elbow_flex" range="-1.69 1.69"/>
            <geom fromto="0 0 0.018 -0.125 0.005 0.018"/>
            <body name="wrist" pos="-0.1349 0.0052 0" quat="1 0 0 -1">
              <inertial mass="0.079" pos="0 -0.0386 0.0281" diaginertia="3.68e-5 2.54e-5 2.1e-5"/>
              <joint name="wrist_flex" range="-1.6581 1.6581"/>
              <geom fromto="0 0 0.018 0 -0.048 0.018"/>
              <body name="gripper" pos="0 -0.0611 0.0181" quat="0.01721 -0.01721 0.7069 0.7069">
                <inertial mass="0.087" pos="0.0002 0.0002 -0.0252" fullinertia="2.75e-5 4.34e-5 3.45e-5 0 -5.7e-6 0"/>
                <joint name="wrist_roll" range="-2.7438 2.8412"/>
                <geom type="box" size="0.03 0.024 0.019" pos="-0.003 -0.002 -0.019"/>
                <geom type="box" size="0.004 0.0055 0.03" pos="-0.0155 -0.0002 -0.066" euler="0 -0.12 0"/>
                <geom type="box" size="0.004 0.005 0.005" pos="-0.0119 -0.0002 -0.0994"/>
                <body name="moving_jaw" pos="0.0202 0.0188 -0.0234" quat="1 1 0 0">
                  <inertial mass="0.012" pos="-0.0016 -0.03 0.0193" diaginertia="6.6e-6 1.9e-6 5.3e-6"/>
                  <joint name="gripper" range="-0.1745 1.7453"/>
                  <geom type="box" size="0.004 0.033 0.0055" pos="-0.0043 -0.04 0.0189" euler="0 0 -0.12"/>
                  <geom type="box" size="0.004 0.005 0.005" pos="-0.0083 -0.077 0.0189"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="shoulder_pan"/>
    <position joint="shoulder_lift"/>
    <position joint="elbow_flex"/>
    <position joint="wrist_flex"/>
    <position joint="wrist_roll"/>
    <position joint="gripper"/>
  </actuator>
</mujoco>

<!-- Bitcraze Crazyflie 2.1, with the figures identified by the rl-tools/l2f project. Rotors are in the firmware's order. -->
<mujoco model="crazyflie">
  <option timestep="0.002"/>

  <default>
    <geom rgba="0.15 0.17 0.2 1"/>
    <motor ctrlrange="0 0.110128"/>
    <site size="0.001"/>
    <default class="drawn">
      <geom contype="0" conaffinity="0"/>
    </default>
  </default>

  <worldbody>
    <body name="base" pos="0 0 0.5">
      <freejoint/>
      <inertial mass="0.0306" pos="0 0 0" diaginertia="9.4e-6 9.6e-6 1.75e-5"/>
      <geom type="box" size="0.03 0.03 0.012" rgba="0 0 0 0"/>
      <geom class="drawn" type="box" size="0.015 0.011 0.006"/>
      <geom class="drawn" type="capsule" size="0.0025" fromto="0.028 0.028 0 -0.028 -0.028 0"/>
      <geom class="drawn" type="capsule" size="0.0025" fromto="0.028 -0.028 0 -0.028 0.028 0"/>
      <geom class="drawn" type="cylinder" size="0.0225 0.0006" pos="0.028 -0.028 0.006" rgba="0.95 0.45 0.15 1"/>
      <geom class="drawn" type="cylinder" size="0.0225 0.0006" pos="-0.028 -0.028 0.006" rgba="0.2 0.5 0.9 1"/>
      <geom class="drawn" type="cylinder" size="0.0225 0.0006" pos="-0.028 0.028 0.006" rgba="0.2 0.5 0.9 1"/>
      <geom class="drawn" type="cylinder" size="0.0225 0.0006" pos="0.028 0.028 0.006" rgba="0.95 0.45 0.15 1"/>
      <site name="front_right" pos="0.028 -0.028 0"/>
      <site name="rear_right" pos="-0.028 -0.028 0"/>
      <site name="rear_left" pos="-0.028 0.028 0"/>
      <site name="front_left" pos="0.028 0.028 0"/>
    </body>
  </worldbody>

  <!-- The last number of each gear is the drag torque per newton of thrust, in metres. -->
  <actuator>
    <motor name="front_right" site="front_right" gear="0 0 1 0 0 -0.004665"/>
    <motor name="rear_right" site="rear_right" gear="0 0 1 0 0 0.004665"/>
    <motor name="rear_left" site="rear_left" gear="0 0 1 0 0 -0.004665"/>
    <motor name="front_left" site="front_left" gear="0 0 1 0 0 0.004665"/>
  </actuator>

  <custom>
    <numeric name="rotor_thrust_curve" data="0.003525 0.014373 0.09223"/>
    <numeric name="rotor_lag" data="0.055 0.249"/>
    <!-- An estimate, not an identified figure: it slows a hovering craft by 0.2 m/s^2 per m/s. -->
    <numeric name="rotor_drag" data="0.002"/>
  </custom>
</mujoco>

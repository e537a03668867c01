<mujoco model="cart_pole">
  <worldbody>
    <body name="rail" pos="0 0 0.8">
      <geom type="capsule" fromto="-1.6 0.08 0 1.6 0.08 0" size="0.015" contype="0" conaffinity="0"/>
      <body name="cart">
        <joint name="slider" type="slide" axis="1 0 0" range="-1.5 1.5" damping="0.5"/>
        <geom type="box" size="0.12 0.06 0.05" mass="1" rgba="0.2 0.4 0.8 1"/>
        <body name="pole" pos="0 -0.09 0">
          <joint name="hinge" axis="0 1 0" damping="0.001"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.6" size="0.02" mass="0.15" rgba="0.9 0.5 0.1 1"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="slider" ctrlrange="-30 30"/>
  </actuator>
</mujoco>

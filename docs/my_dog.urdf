<?xml version="1.0"?>
<!-- A made-up quadruped of 13 kg for the tutorial. x is forward, y left and z up. -->
<robot name="my_dog">
  <link name="trunk">
    <inertial><mass value="6"/><inertia ixx="0.02" iyy="0.08" izz="0.09" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><geometry><box size="0.38 0.14 0.1"/></geometry></collision>
  </link>

  <link name="FL_hip">
    <inertial><mass value="0.6"/><inertia ixx="0.0005" iyy="0.0008" izz="0.0006" ixy="0" ixz="0" iyz="0"/></inertial>
  </link>
  <link name="FL_thigh">
    <inertial><origin xyz="0 0 -0.03"/><mass value="0.95"/><inertia ixx="0.005" iyy="0.005" izz="0.001" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.1"/><geometry><box size="0.03 0.025 0.16"/></geometry></collision>
  </link>
  <link name="FL_calf">
    <inertial><origin xyz="0 0 -0.12"/><mass value="0.2"/><inertia ixx="0.0014" iyy="0.0014" izz="4e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.09"/><geometry><box size="0.016 0.016 0.16"/></geometry></collision>
    <collision><origin xyz="0 0 -0.21"/><geometry><sphere radius="0.022"/></geometry></collision>
  </link>
  <joint name="FL_hip_joint" type="revolute">
    <parent link="trunk"/><child link="FL_hip"/><origin xyz="0.19 0.05 0"/><axis xyz="1 0 0"/>
    <limit lower="-0.9" upper="0.9" effort="25" velocity="25"/>
  </joint>
  <joint name="FL_thigh_joint" type="revolute">
    <parent link="FL_hip"/><child link="FL_thigh"/><origin xyz="0 0.09 0"/><axis xyz="0 1 0"/>
    <limit lower="-1" upper="3" effort="25" velocity="25"/>
  </joint>
  <joint name="FL_calf_joint" type="revolute">
    <parent link="FL_thigh"/><child link="FL_calf"/><origin xyz="0 0 -0.21"/><axis xyz="0 1 0"/>
    <limit lower="-2.7" upper="-0.6" effort="35" velocity="25"/>
  </joint>

  <link name="FR_hip">
    <inertial><mass value="0.6"/><inertia ixx="0.0005" iyy="0.0008" izz="0.0006" ixy="0" ixz="0" iyz="0"/></inertial>
  </link>
  <link name="FR_thigh">
    <inertial><origin xyz="0 0 -0.03"/><mass value="0.95"/><inertia ixx="0.005" iyy="0.005" izz="0.001" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.1"/><geometry><box size="0.03 0.025 0.16"/></geometry></collision>
  </link>
  <link name="FR_calf">
    <inertial><origin xyz="0 0 -0.12"/><mass value="0.2"/><inertia ixx="0.0014" iyy="0.0014" izz="4e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.09"/><geometry><box size="0.016 0.016 0.16"/></geometry></collision>
    <collision><origin xyz="0 0 -0.21"/><geometry><sphere radius="0.022"/></geometry></collision>
  </link>
  <joint name="FR_hip_joint" type="revolute">
    <parent link="trunk"/><child link="FR_hip"/><origin xyz="0.19 -0.05 0"/><axis xyz="1 0 0"/>
    <limit lower="-0.9" upper="0.9" effort="25" velocity="25"/>
  </joint>
  <joint name="FR_thigh_joint" type="revolute">
    <parent link="FR_hip"/><child link="FR_thigh"/><origin xyz="0 -0.09 0"/><axis xyz="0 1 0"/>
    <limit lower="-1" upper="3" effort="25" velocity="25"/>
  </joint>
  <joint name="FR_calf_joint" type="revolute">
    <parent link="FR_thigh"/><child link="FR_calf"/><origin xyz="0 0 -0.21"/><axis xyz="0 1 0"/>
    <limit lower="-2.7" upper="-0.6" effort="35" velocity="25"/>
  </joint>

  <link name="RL_hip">
    <inertial><mass value="0.6"/><inertia ixx="0.0005" iyy="0.0008" izz="0.0006" ixy="0" ixz="0" iyz="0"/></inertial>
  </link>
  <link name="RL_thigh">
    <inertial><origin xyz="0 0 -0.03"/><mass value="0.95"/><inertia ixx="0.005" iyy="0.005" izz="0.001" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.1"/><geometry><box size="0.03 0.025 0.16"/></geometry></collision>
  </link>
  <link name="RL_calf">
    <inertial><origin xyz="0 0 -0.12"/><mass value="0.2"/><inertia ixx="0.0014" iyy="0.0014" izz="4e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.09"/><geometry><box size="0.016 0.016 0.16"/></geometry></collision>
    <collision><origin xyz="0 0 -0.21"/><geometry><sphere radius="0.022"/></geometry></collision>
  </link>
  <joint name="RL_hip_joint" type="revolute">
    <parent link="trunk"/><child link="RL_hip"/><origin xyz="-0.19 0.05 0"/><axis xyz="1 0 0"/>
    <limit lower="-0.9" upper="0.9" effort="25" velocity="25"/>
  </joint>
  <joint name="RL_thigh_joint" type="revolute">
    <parent link="RL_hip"/><child link="RL_thigh"/><origin xyz="0 0.09 0"/><axis xyz="0 1 0"/>
    <limit lower="-1" upper="3" effort="25" velocity="25"/>
  </joint>
  <joint name="RL_calf_joint" type="revolute">
    <parent link="RL_thigh"/><child link="RL_calf"/><origin xyz="0 0 -0.21"/><axis xyz="0 1 0"/>
    <limit lower="-2.7" upper="-0.6" effort="35" velocity="25"/>
  </joint>

  <link name="RR_hip">
    <inertial><mass value="0.6"/><inertia ixx="0.0005" iyy="0.0008" izz="0.0006" ixy="0" ixz="0" iyz="0"/></inertial>
  </link>
  <link name="RR_thigh">
    <inertial><origin xyz="0 0 -0.03"/><mass value="0.95"/><inertia ixx="0.005" iyy="0.005" izz="0.001" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.1"/><geometry><box size="0.03 0.025 0.16"/></geometry></collision>
  </link>
  <link name="RR_calf">
    <inertial><origin xyz="0 0 -0.12"/><mass value="0.2"/><inertia ixx="0.0014" iyy="0.0014" izz="4e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 -0.09"/><geometry><box size="0.016 0.016 0.16"/></geometry></collision>
    <collision><origin xyz="0 0 -0.21"/><geometry><sphere radius="0.022"/></geometry></collision>
  </link>
  <joint name="RR_hip_joint" type="revolute">
    <parent link="trunk"/><child link="RR_hip"/><origin xyz="-0.19 -0.05 0"/><axis xyz="1 0 0"/>
    <limit lower="-0.9" upper="0.9" effort="25" velocity="25"/>
  </joint>
  <joint name="RR_thigh_joint" type="revolute">
    <parent link="RR_hip"/><child link="RR_thigh"/><origin xyz="0 -0.09 0"/><axis xyz="0 1 0"/>
    <limit lower="-1" upper="3" effort="25" velocity="25"/>
  </joint>
  <joint name="RR_calf_joint" type="revolute">
    <parent link="RR_thigh"/><child link="RR_calf"/><origin xyz="0 0 -0.21"/><axis xyz="0 1 0"/>
    <limit lower="-2.7" upper="-0.6" effort="35" velocity="25"/>
  </joint>
</robot>

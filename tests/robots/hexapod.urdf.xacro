<?xml version="1.0"?>
<!-- A six-legged robot of 2.6 kg on hobby servos, drawn as makers draw one: with its legs stretched out level. -->
<robot name="hexapod" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:macro name="solid" params="mass x y z at">
    <inertial>
      <origin xyz="${at} 0 0"/>
      <mass value="${mass}"/>
      <inertia ixx="${mass * (y*y + z*z) / 12}" iyy="${mass * (x*x + z*z) / 12}" izz="${mass * (x*x + y*y) / 12}"
               ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </xacro:macro>

  <xacro:macro name="segment" params="name parent xyz yaw axis low high length mass radius">
    <joint name="${name}" type="revolute">
      <parent link="${parent}"/>
      <child link="${name}_link"/>
      <origin xyz="${xyz}" rpy="0 0 ${radians(yaw)}"/>
      <axis xyz="${axis}"/>
      <limit lower="${low}" upper="${high}" effort="3" velocity="8"/>
    </joint>
    <link name="${name}_link">
      <xacro:solid mass="${mass}" x="${length}" y="${2 * radius}" z="${2 * radius}" at="${length / 2}"/>
      <collision>
        <origin xyz="${length / 2} 0 0" rpy="0 ${pi / 2} 0"/>
        <geometry><cylinder radius="${radius}" length="${length}"/></geometry>
      </collision>
    </link>
  </xacro:macro>

  <xacro:macro name="leg" params="id x y yaw">
    <xacro:segment name="a${id}" parent="hull" xyz="${x} ${y} 0" yaw="${yaw}" axis="0 0 1" low="-0.9" high="0.9"
                   length="0.05" mass="0.08" radius="0.014"/>
    <xacro:segment name="b${id}" parent="a${id}_link" xyz="0.05 0 0" yaw="0" axis="0 1 0" low="-1.5" high="1.5"
                   length="0.09" mass="0.1" radius="0.012"/>
    <xacro:segment name="c${id}" parent="b${id}_link" xyz="0.09 0 0" yaw="0" axis="0 1 0" low="-0.2" high="2.6"
                   length="0.14" mass="0.05" radius="0.007"/>
    <joint name="d${id}" type="fixed">
      <parent link="c${id}_link"/>
      <child link="tip${id}"/>
      <origin xyz="0.14 0 0"/>
    </joint>
    <link name="tip${id}">
      <xacro:solid mass="0.005" x="0.02" y="0.02" z="0.02" at="0"/>
      <collision><geometry><sphere radius="0.012"/></geometry></collision>
    </link>
  </xacro:macro>

  <link name="hull">
    <xacro:solid mass="1.2" x="0.26" y="0.13" z="0.05" at="0"/>
    <collision><geometry><box size="0.26 0.13 0.05"/></geometry></collision>
  </link>
  <xacro:leg id="1" x="0.125" y="0.065" yaw="45"/>
  <xacro:leg id="2" x="0" y="0.1" yaw="90"/>
  <xacro:leg id="3" x="-0.125" y="0.065" yaw="135"/>
  <xacro:leg id="4" x="0.125" y="-0.065" yaw="-45"/>
  <xacro:leg id="5" x="0" y="-0.1" yaw="-90"/>
  <xacro:leg id="6" x="-0.125" y="-0.065" yaw="-135"/>
</robot>

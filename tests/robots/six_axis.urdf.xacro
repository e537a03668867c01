<?xml version="1.0"?>
<!-- A made-up desk arm with six joints and two sliding fingers, of which one mimics the other. -->
<robot name="six_axis" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:macro name="bar" params="name length width mass">
    <link name="${name}">
      <inertial>
        <origin xyz="0 0 ${length / 2}"/>
        <mass value="${mass}"/>
        <inertia ixx="${mass * (length**2 + width**2) / 12}" iyy="${mass * (length**2 + width**2) / 12}"
                 izz="${mass * width**2 / 6}" ixy="0" ixz="0" iyz="0"/>
      </inertial>
      <collision>
        <origin xyz="0 0 ${length / 2}"/>
        <geometry><box size="${width} ${width} ${length}"/></geometry>
      </collision>
    </link>
  </xacro:macro>
  <xacro:macro name="segment" params="n after axis range length width mass effort">
    <xacro:bar name="l${n}" length="${length}" width="${width}" mass="${mass}"/>
    <joint name="j${n}" type="revolute">
      <parent link="l${n - 1}"/><child link="l${n}"/><origin xyz="0 0 ${after}"/><axis xyz="${axis}"/>
      <limit lower="${-range}" upper="${range}" effort="${effort}" velocity="3"/>
    </joint>
  </xacro:macro>

  <xacro:bar name="l0" length="0.06" width="0.08" mass="1"/>
  <xacro:segment n="1" after="0.07" axis="0 0 1" range="2.6" length="0.06" width="0.05" mass="0.4" effort="12"/>
  <xacro:segment n="2" after="0.08" axis="0 1 0" range="1.9" length="0.21" width="0.035" mass="0.4" effort="16"/>
  <xacro:segment n="3" after="0.23" axis="0 1 0" range="2.6" length="0.1" width="0.03" mass="0.25" effort="10"/>
  <xacro:segment n="4" after="0.11" axis="0 0 1" range="2.6" length="0.08" width="0.03" mass="0.15" effort="4"/>
  <xacro:segment n="5" after="0.1" axis="0 1 0" range="2.0" length="0.04" width="0.03" mass="0.12" effort="4"/>
  <xacro:segment n="6" after="0.045" axis="0 0 1" range="3.0" length="0.03" width="0.05" mass="0.12" effort="2"/>

  <xacro:bar name="a" length="0.06" width="0.01" mass="0.02"/>
  <xacro:bar name="b" length="0.06" width="0.01" mass="0.02"/>
  <joint name="slide_a" type="prismatic">
    <parent link="l6"/><child link="a"/><origin xyz="0 0.0055 0.03"/><axis xyz="0 1 0"/>
    <limit lower="0" upper="0.04" effort="25" velocity="0.2"/>
  </joint>
  <joint name="slide_b" type="prismatic">
    <parent link="l6"/><child link="b"/><origin xyz="0 -0.0055 0.03"/><axis xyz="0 -1 0"/>
    <limit lower="0" upper="0.04" effort="25" velocity="0.2"/>
    <mimic joint="slide_a"/>
  </joint>
</robot>

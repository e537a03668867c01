# Written by `robo-rl inspect`. Edit it and pass it as --robot. Delete a line to have it worked out again.
format: 1
file: go2  # the description, from this file's folder; or a built-in robot's name
repair: false  # replace impossible masses and inertias
floating: true  # whether the base of a URDF moves
symmetric: true  # false to ignore a left-right symmetry
contact_stiffness: 21028.9  # N/m at each contact point, in the native engine
feet: [FL_foot, FR_foot, RL_foot, RR_foot]  # what it stands on; walk's gait_phases follow this order
joints:  # default_pos is the standing pose (rad or m); kp and kd are the gains; SI units
  FL_hip_joint: {default_pos: 0.0, kp: 30.0, kd: 0.5, armature: 0.01, torque_limit: 23.7}
  FL_thigh_joint: {default_pos: 0.82, kp: 25.0, kd: 0.5, armature: 0.01, torque_limit: 23.7}
  FL_calf_joint: {default_pos: -1.64, kp: 25.0, kd: 0.5, armature: 0.01, torque_limit: 45.43}
  FR_hip_joint: {default_pos: 0.0, kp: 25.0, kd: 0.5, armature: 0.01, torque_limit: 23.7}
  FR_thigh_joint: {default_pos: 0.82, kp: 25.0, kd: 0.5, armature: 0.01, torque_limit: 23.7}
  FR_calf_joint: {default_pos: -1.64, kp: 25.0, kd: 0.5, armature: 0.01, torque_limit: 45.43}
  RL_hip_joint: {default_pos: 0.0, kp: 25.0, kd: 0.5, armature: 0.01, torque_limit: 23.7}
  RL_thigh_joint: {default_pos: 0.82, kp: 25.0, kd: 0.5, armature: 0.01, torque_limit: 23.7}
  RL_calf_joint: {default_pos: -1.64, kp: 25.0, kd: 0.5, armature: 0.01, torque_limit: 45.43}
  RR_hip_joint: {default_pos: 0.0, kp: 25.0, kd: 0.5, armature: 0.01, torque_limit: 23.7}
  RR_thigh_joint: {default_pos: 0.82, kp: 25.0, kd: 0.5, armature: 0.01, torque_limit: 23.7}
  RR_calf_joint: {default_pos: -1.64, kp: 25.0, kd: 0.5, armature: 0.01, torque_limit: 45.43}
walk:  # any settings of `train walk`; its flags override them
  max_forward: 0.8  # largest command forward and back, m/s
  max_sideways: 0.5  # largest command sideways, m/s
  max_yaw_rate: 1.0  # largest turn command, rad/s
  gait_hz: 2.51  # strides per second; null to suit the robot's height
  gait_phases: [0.5, 0.0, 0.0, 0.5]  # of each foot, in strides; null for neighbours that alternate
  # foot_lift: 0.24  # height of a swing, as a share of the standing height; left unset, it is raised on terrain
  action_scale: 0.25  # rad of joint target per unit of action
  learned_joints: legs  # the others hold their default pose

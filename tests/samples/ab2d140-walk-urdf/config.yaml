format: 1
task: walk
robot: /tmp/dog.urdf
repair: false
package_path: null
xacro_args: null
seed: 0
engine: auto
device: auto
threads: 1
num_envs: 8
control_hz: 50.0
physics_dt: null
episode_seconds: 9.6
curriculum: alp_gmm
teacher: null
imitation: 0.5
residual: null
residual_scale: 0.3
randomize:
  mass: [0.9, 1.2]
  link_mass: [0.9, 1.1]
  inertia: [0.8, 1.2]
  com_offset: null
  com_links: null
  friction: [0.3, 1.2]
  rolling_friction: [0.0, 0.03]
  contact_stiffness: [0.25, 1.6]
  contact_damping: [0.5, 2.0]
  kp: [0.9, 1.1]
  kd: [0.8, 1.3]
  motor_strength: [0.9, 1.1]
  joint_friction: [0.3, 1.7]
  encoder_offset: [-0.02, 0.02]
  action_delay: [0.0, 0.016]
  sensor_delay: [0.0, 0.005]
  joint_pos_noise: [-0.01, 0.01]
  joint_vel_noise: [-1.0, 1.0]
  tilt_noise: [-0.03, 0.03]
  tilt_bias: [-0.015, 0.015]
  gyro_noise: [-0.15, 0.15]
  gyro_bias: [-0.02, 0.02]
  position_noise: [0.0, 0.0]
  velocity_noise: [0.0, 0.0]
  velocity_bias: [0.0, 0.0]
  scan_noise: [-0.015, 0.015]
  scan_delay: [0.0, 0.0]
  scan_offset: [-0.025, 0.025]
  push: [-0.8, 0.8]
  push_interval: 2.5
  thrust: [1.0, 1.0]
  rotor_thrust: [1.0, 1.0]
  rotor_rise: [1.0, 1.0]
  rotor_fall: [1.0, 1.0]
  rotor_torque: [1.0, 1.0]
  rotor_arm: [1.0, 1.0]
  battery_sag: [0.0, 0.0]
  wind: [0.0, 0.0]
ppo:
  iterations: 3
  horizon: 8
  epochs: 2
  minibatches: 2
  learning_rate: 0.004
  discount: 0.97
  gae_lambda: 0.72
  clip: 0.2
  entropy: 0.003
  initial_noise: 0.8
  actor: [16]
  critic: [16]
  memory: none
  memory_width: 32
  symmetry: true
  precision: auto
  optimizer: adam
max_forward: 0.85
max_sideways: 0.425
max_yaw_rate: 1.0
max_crouch: 0.0
command_interval: 3.0
standing_share: 0.08
corner_share: 0.0
gait_hz: 2.94
gait_phases: [0.5, 0.0, 0.0, 0.5]
foot_lift: 0.24
guided_lift: 0.8
guided_stride: 0.8
stopping_half_strides: 3
catch_speed: 0.09
smoothing: 0.35
speed_tolerance: 1.0
action_scale: 0.25
learned_joints: legs
terrain: flat
step_height: 0.14
max_slope: 26.0
map_cell: 0.05
map_height: null
height_scan: false
rewards: {velocity: 1.5, mean_velocity: 1.3, yaw_rate: 0.5, mean_yaw_rate: 0.5, foot_height: 1.0,
  alive: 1.0, swing_force: -1.8, foot_slip: -0.8, bounce: -3.0, wobble: -1.0, tilt: -8.0,
  height: -5.0, pose: -0.8, feet_close: -10.0, body_contact: -0.5, action_rate: -0.18,
  torque: -2.0, legs_cross: null, twist: null, near_limits: -8.0, trunk_low: null,
  stillness: -3.0, swerve: null, crouch: null, shake: -1.0}

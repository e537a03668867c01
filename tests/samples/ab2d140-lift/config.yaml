format: 1
task: lift
robot: so101
repair: false
package_path: null
xacro_args: null
seed: 0
engine: auto
device: auto
threads: 1
num_envs: 8
control_hz: 10.0
physics_dt: null
episode_seconds: 6.4
curriculum: uniform
teacher: null
imitation: 0.5
residual: null
residual_scale: 0.3
randomize:
  mass: [0.85, 1.15]
  link_mass: [1.0, 1.0]
  inertia: [1.0, 1.0]
  com_offset: [0.0, 0.0]
  com_links: null
  friction: [0.3, 0.9]
  rolling_friction: null
  contact_stiffness: [1.0, 1.0]
  contact_damping: [1.0, 1.0]
  kp: [0.85, 1.15]
  kd: [1.0, 1.0]
  motor_strength: [0.9, 1.1]
  joint_friction: [0.85, 1.3]
  encoder_offset: [-0.006, 0.006]
  action_delay: [0.0, 0.05]
  sensor_delay: [0.0, 0.04]
  joint_pos_noise: [-0.001, 0.001]
  joint_vel_noise: [0.0, 0.0]
  tilt_noise: [0.0, 0.0]
  tilt_bias: [0.0, 0.0]
  gyro_noise: [0.0, 0.0]
  gyro_bias: [0.0, 0.0]
  position_noise: [0.0, 0.0]
  velocity_noise: [0.0, 0.0]
  velocity_bias: [0.0, 0.0]
  scan_noise: [0.0, 0.0]
  scan_delay: [0.0, 0.0]
  scan_offset: [0.0, 0.0]
  push: [0.0, 0.0]
  push_interval: 4.0
  thrust: [1.0, 1.0]
  rotor_thrust: [1.0, 1.0]
  rotor_rise: [1.0, 1.0]
  rotor_fall: [1.0, 1.0]
  rotor_torque: [1.0, 1.0]
  rotor_arm: [1.0, 1.0]
  battery_sag: [0.0, 0.0]
  wind: [0.0, 0.0]
  backlash: [0.0, 0.009]
  grip_torque: [0.25, 1.15]
  finger_friction: [0.7, 1.3]
  finger_shift: [-0.002, 0.002]
  finger_lean: [-0.05, 0.5]
  object_size: [0.85, 1.15]
  object_sides: [0.93, 1.07]
  object_density: [0.3, 2.0]
  object_noise: [-0.002, 0.002]
  object_bias: [-0.003, 0.003]
  object_offset: [0.0, 0.0, 0.0]
  object_turn_noise: [-0.04, 0.04]
  object_turn_bias: [-0.04, 0.04]
  object_dropout: [0.0, 0.15]
ppo:
  iterations: 3
  horizon: 8
  epochs: 4
  minibatches: 2
  learning_rate: 0.002
  discount: 0.95
  gae_lambda: 0.9
  clip: 0.2
  entropy: 0.002
  initial_noise: 0.6
  actor: [16]
  critic: [16]
  memory: none
  memory_width: 32
  symmetry: true
  precision: auto
  optimizer: adam
drive: servo
area_x: [0.14, 0.29]
area_y: [-0.1, 0.1]
object_size: 0.03
tool: [0.0121, -0.0001, -0.0969]
tool_speed: 0.14
camera: false
rewards: {near: 1.0, over: 0.5, close: 1.0, aligned: 0.5, fingers: 0.4, grasp: 1.0,
  height: 2.0, success: 1.0, action_rate: -0.1, saturation: -0.1, wander: -0.6, speed: -2.0,
  table: -0.5}

format: 1
task: navigate
robot: turtlebot3
repair: false
package_path: null
xacro_args: null
seed: 0
engine: auto
device: auto
threads: 1
num_envs: 8
control_hz: 5.0
physics_dt: 0.01
episode_seconds: 80.0
curriculum: uniform
teacher: null
imitation: 0.5
residual: null
residual_scale: 0.3
randomize:
  mass: [0.9, 1.3]
  link_mass: [1.0, 1.0]
  inertia: [1.0, 1.0]
  com_offset: [0.0, 0.0]
  com_links: null
  friction: null
  rolling_friction: null
  contact_stiffness: [1.0, 1.0]
  contact_damping: [1.0, 1.0]
  kp: [1.0, 1.0]
  kd: [0.6, 1.6]
  motor_strength: [1.0, 1.0]
  joint_friction: [1.0, 1.0]
  encoder_offset: [0.0, 0.0]
  action_delay: [0.0, 0.1]
  sensor_delay: [0.0, 0.05]
  joint_pos_noise: [0.0, 0.0]
  joint_vel_noise: [0.0, 0.0]
  tilt_noise: [-0.02, 0.02]
  tilt_bias: [0.0, 0.0]
  gyro_noise: [0.0, 0.0]
  gyro_bias: [0.0, 0.0]
  position_noise: [-0.01, 0.01]
  velocity_noise: [0.0, 0.0]
  velocity_bias: [0.0, 0.0]
  scan_noise: [-0.02, 0.02]
  scan_delay: [0.0, 0.2]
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
ppo:
  iterations: 3
  horizon: 8
  epochs: 2
  minibatches: 2
  learning_rate: 0.003
  discount: 0.98
  gae_lambda: 0.9
  clip: 0.2
  entropy: 0.005
  initial_noise: 0.8
  actor: [16]
  critic: [16]
  memory: none
  memory_width: 32
  symmetry: true
  precision: auto
  optimizer: adam
inner: null
map: null
moving: 2
narrowest_door: 2.2
max_speed: null
max_yaw_rate: null
beams: 64
field_of_view: 360.0
max_range: null
rewards: {alive: 1.5, progress: 1.0, grazing: -1.0, action_rate: -0.1}

format: 1
task: swarm
robot: crazyflie
repair: false
package_path: null
xacro_args: null
seed: 0
engine: auto
device: auto
threads: 1
num_envs: 8
control_hz: 100.0
physics_dt: null
episode_seconds: 8.0
curriculum: uniform
teacher: null
imitation: 0.5
residual: null
residual_scale: 0.3
randomize:
  mass: [0.88, 1.08]
  link_mass: [1.0, 1.0]
  inertia: [0.85, 1.3]
  com_offset: null
  com_links: null
  friction: null
  rolling_friction: null
  contact_stiffness: [1.0, 1.0]
  contact_damping: [1.0, 1.0]
  kp: [1.0, 1.0]
  kd: [1.0, 1.0]
  motor_strength: [1.0, 1.0]
  joint_friction: [1.0, 1.0]
  encoder_offset: [0.0, 0.0]
  action_delay: [0.0, 0.008]
  sensor_delay: [0.0, 0.01]
  joint_pos_noise: [0.0, 0.0]
  joint_vel_noise: [0.0, 0.0]
  tilt_noise: [-0.01, 0.01]
  tilt_bias: [-0.02, 0.02]
  gyro_noise: [-0.1, 0.1]
  gyro_bias: [-0.02, 0.02]
  position_noise: [-0.005, 0.005]
  velocity_noise: [-0.03, 0.03]
  velocity_bias: [-0.02, 0.02]
  scan_noise: [-0.02, 0.02]
  scan_delay: [0.0, 0.03]
  scan_offset: [0.0, 0.0]
  push: [-0.3, 0.3]
  push_interval: 4.0
  thrust: [0.97, 1.3]
  rotor_thrust: [0.96, 1.04]
  rotor_rise: [0.7, 1.4]
  rotor_fall: [0.25, 1.2]
  rotor_torque: [0.9, 1.6]
  rotor_arm: [0.95, 1.2]
  battery_sag: [0.0, 0.08]
  wind: [-1.0, 1.0]
ppo:
  iterations: 3
  horizon: 8
  epochs: 2
  minibatches: 2
  learning_rate: 0.004
  discount: 0.988
  gae_lambda: 0.93
  clip: 0.2
  entropy: 0.015
  initial_noise: 0.6
  actor: [16]
  critic: [16]
  memory: none
  memory_width: 32
  symmetry: true
  precision: auto
  optimizer: adam
crowd: 8
neighbors: 4
density: 0.2
max_speed: 1.2
replay: 0.5
rewards: {alive: 4.0, distance: 0.0, closeness: 0.5, off_course: -1.0, on_course: 1.5,
  heading: -0.2, spin: -0.02, action_rate: -0.05, saturation: -0.05, grazing: -3.0}

format: 1
task: lift
episode_seconds: 10.0
reward: object
reset: auto
lockstep: false
learner.method: rlpd
learner.critic: categorical
learner.batch: 256
learner.discount: 0.97
learner.lookahead: 3
learner.updates_per_step: 2.0
learner.learning_rate: 0.001
learner.width: 16
learner.imitation: 0.02
learner.expectile: 0.8
learner.sharpness: 60.0
learner.chunk: 4
robot: so101
repair: false
package_path: null
xacro_args: null
seed: 0
control_hz: 10.0
randomize.mass: [0.85, 1.15]
randomize.link_mass: [1.0, 1.0]
randomize.inertia: [1.0, 1.0]
randomize.com_offset: [0.0, 0.0]
randomize.com_links: null
randomize.friction: [0.3, 0.9]
randomize.rolling_friction: null
randomize.contact_stiffness: [1.0, 1.0]
randomize.contact_damping: [1.0, 1.0]
randomize.kp: [0.85, 1.15]
randomize.kd: [1.0, 1.0]
randomize.motor_strength: [0.9, 1.1]
randomize.joint_friction: [0.85, 1.3]
randomize.encoder_offset: [-0.006, 0.006]
randomize.action_delay: [0.0, 0.05]
randomize.sensor_delay: [0.0, 0.04]
randomize.joint_pos_noise: [-0.001, 0.001]
randomize.joint_vel_noise: [0.0, 0.0]
randomize.tilt_noise: [0.0, 0.0]
randomize.tilt_bias: [0.0, 0.0]
randomize.gyro_noise: [0.0, 0.0]
randomize.gyro_bias: [0.0, 0.0]
randomize.position_noise: [0.0, 0.0]
randomize.velocity_noise: [0.0, 0.0]
randomize.velocity_bias: [0.0, 0.0]
randomize.scan_noise: [0.0, 0.0]
randomize.scan_offset: [0.0, 0.0]
randomize.push: [0.0, 0.0]
randomize.push_interval: 4.0
randomize.thrust: [1.0, 1.0]
randomize.rotor_thrust: [1.0, 1.0]
randomize.rotor_rise: [1.0, 1.0]
randomize.rotor_fall: [1.0, 1.0]
randomize.rotor_torque: [1.0, 1.0]
randomize.rotor_arm: [1.0, 1.0]
randomize.battery_sag: [0.0, 0.0]
randomize.wind: [0.0, 0.0]
randomize.backlash: [0.0, 0.009]
randomize.grip_torque: [0.25, 1.15]
randomize.finger_friction: [0.7, 1.3]
randomize.finger_shift: [-0.002, 0.002]
randomize.finger_lean: [-0.05, 0.5]
randomize.object_size: [0.85, 1.15]
randomize.object_sides: [0.93, 1.07]
randomize.object_density: [0.3, 2.0]
randomize.object_noise: [-0.002, 0.002]
randomize.object_bias: [-0.003, 0.003]
randomize.object_offset: [0, 0, 0]
randomize.object_turn_noise: [-0.04, 0.04]
randomize.object_turn_bias: [-0.04, 0.04]
randomize.object_dropout: [0.0, 0.15]
drive: servo
area_x: [0.14, 0.29]
area_y: [-0.1, 0.1]
object_size: 0.03
tool: [0.0121, -0.0001, -0.0969]
tool_speed: 0.14

# Written by `robo-rl inspect`. Edit it and pass it as --robot. Axes: x forward, y left, z up.
format: 1
name: crazyflie
mass: 0.0306  # the take-off mass in kg
inertia: [9.4e-06, 9.6e-06, 1.75e-05]  # [xx, yy, zz] or [xx, yy, zz, xy, xz, yz] in kg m^2
thrust_curve: [0.003525, 0.014373, 0.09223]  # [constant, linear, quadratic] in newtons
torque_per_thrust: 0.004665  # drag torque over thrust, in metres
lag: [0.055, 0.249]  # a time constant or [rising, falling], in seconds
drag: 0.002  # newtons per m/s of air across one disc
rotors:  # pos in metres; spin is how the propeller turns, seen from above
  - {name: front_right, pos: [0.028, -0.028, 0.0], spin: ccw}
  - {name: rear_right, pos: [-0.028, -0.028, 0.0], spin: cw}
  - {name: rear_left, pos: [-0.028, 0.028, 0.0], spin: ccw}
  - {name: front_left, pos: [0.028, 0.028, 0.0], spin: cw}

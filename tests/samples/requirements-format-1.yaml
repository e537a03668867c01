format: 1
level: always tilt < 15 deg
stops: always if command_speed < 0.01 then within 1.5 s speed < 0.05
knee: in stress after 1 s torque[FL_calf_joint] < 45 and height > 0.1

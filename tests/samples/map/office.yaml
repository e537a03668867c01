image: office.pgm
mode: trinary
resolution: 0.05
origin: [-1.0, -1.5, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.25
overhangs:
  - {x: [1.4, 1.6], y: [0.4, 1.1], clearance: 0.3}

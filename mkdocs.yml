site_name: robo-rl
site_description: From a robot's description file to a learned controller
use_directory_urls: false  # so that the pages also open from disk
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/hooks.py]
watch: [README.md, CHANGELOG.md, hardware, policies, robo_rl]

theme:
  name: readthedocs
  highlightjs: false  # it would come from the network
  navigation_depth: 3
extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # anchors as on a git host

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # read the source, and never import torch
            extensions: [docs/hooks.py]
            filters: public
            heading_level: 3
            line_length: 100
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

# Paths are from the repository's root: see docs/hooks.py.
nav:
  - Start:
      - Overview: README.md
      - Tutorial: docs/tutorial.md
      - From robot file to motor: docs/how-it-works.md
      - Glossary: docs/glossary.md
  - Robots:
      - docs/robots.md
      - docs/walkers.md
      - docs/robot-files.md
      - docs/multirotors.md
      - docs/servos.md
      - docs/identifying.md
  - Training:
      - docs/training.md
      - docs/terrain.md
      - docs/tracking.md
      - docs/motions.md
      - docs/getting-up.md
      - docs/obstacles.md
      - docs/arms.md
      - docs/placing.md
      - docs/hands.md
      - docs/cameras.md
      - docs/own-task.md
      - docs/scenes.md
      - docs/teaching.md
      - docs/datasets.md
      - docs/importing.md
      - docs/other-learners.md
      - docs/compiling.md
      - docs/gpu.md
      - docs/workers.md
  - Evaluating:
      - docs/checking.md
      - docs/playing.md
      - docs/robustness.md
      - docs/experiments.md
  - Deploying:
      - docs/deploying.md
      - docs/skills.md
      - docs/drivers.md
      - docs/ros.md
      - docs/microcontrollers.md
      - docs/recordings.md
  - First time on hardware:
      - Unitree Go2: hardware/go2.md
      - Unitree G1: hardware/g1.md
      - SO-101: hardware/so101.md
      - Crazyflie: hardware/crazyflie.md
      - A ROS robot: hardware/ros-robots.md
  - Reference:
      - docs/api.md
      - docs/policy-file.md
      - docs/yaml.md
      - docs/engines.md
      - docs/contacts.md
      - policies/README.md
      - docs/benchmarks.md
  - Project:
      - CHANGELOG.md
      - docs/architecture.md
      - docs/contributing.md

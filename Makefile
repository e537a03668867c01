PYTHON ?= python3
PYTHON312 ?= python3.12
BIN := .venv/bin
# Each `make run` gets a folder of its own, as a run is never overwritten.
OUT := runs/go2-$(shell date +%Y%m%d-%H%M%S)
WITH_GAZEBO := micromamba run --prefix ./.gazebo
SYSTEM_PACKAGES := chromium libosmesa6 qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross iproute2 strace \
	gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm

.PHONY: run robot isaaclab gazebo test test-fast test-main test-dds test-long test-gpu test-isaaclab test-gazebo lint docs bench bench-gpu bench-contact bench-walkers bench-motions bench-kernel bench-engines bench-deploy bench-skills bench-teach bench-c bench-identify bench-mistakes bench-navigate bench-gazebo policies animation system-packages

run: .venv/installed
	$(BIN)/robo-rl train walk --out "$(OUT)"
	$(BIN)/robo-rl play "$(OUT)/policy.onnx" --video "$(OUT)/walking.png"
	$(BIN)/robo-rl check "$(OUT)/policy.onnx"

robot: .venv-robot/installed
	@echo "Ready: .venv-robot/bin/robo-rl deploy --help"

isaaclab: .venv-isaaclab/installed
	@echo "Ready: .venv-isaaclab/bin/robo-rl train walk --engine isaaclab"

gazebo: .venv/installed .gazebo/installed
	@echo "Ready: $(WITH_GAZEBO) $(BIN)/robo-rl check navigate-turtlebot3 --engine gazebo"

# Bytecode is made on first use, and kept: tests start hundreds of programs, and import few of the installed modules.
# They run side by side, so each takes one thread, and idle threads must not spin.
test test-fast test-main: export PYTHONDONTWRITEBYTECODE =
test test-fast test-main: export OMP_NUM_THREADS = 1
test test-fast test-main: export OMP_WAIT_POLICY = PASSIVE
IN_PARALLEL := --dist loadfile --no-loadscope-reorder --maxprocesses 4 --numprocesses

# The tests of DDS mostly wait, so they run beside the others.
test:
	PIP_COMPILE=false $(MAKE) -j 3 .venv-lerobot/installed system-packages .venv-ros/installed .venv-robot/installed
	$(MAKE) -j 3 test-main test-dds

# With one worker more than there are cores, as many of these tests run in real time too. Some run a make of their own.
test-main: lint docs system-packages .venv-lerobot/installed
	MAKEFLAGS= $(BIN)/pytest $(IN_PARALLEL) $$(($$(getconf _NPROCESSORS_ONLN) + 1))

test-fast: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/pytest $(IN_PARALLEL) logical -m "not (slow or long or isaaclab or gazebo or gpu)"

# The tests that speak DDS, in a network namespace that has only loopback.
test-dds: .venv/installed .venv-ros/installed .venv-robot/installed
	tests/loopback .venv-ros/bin/pytest --confcutdir tests/dds tests/dds

test-long: .venv/installed-dev
	$(BIN)/pytest -m long

# On a machine with an NVIDIA GPU. It needs no system package.
test-gpu: .venv/installed
	$(BIN)/python -c "from robo_rl.physics.devices import usable_device; usable_device('cuda')"
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[warp,cameras]" pytest pytest-xdist
	$(BIN)/pytest -m gpu --numprocesses 4 tests/test_calls.py tests/test_gpu.py tests/test_engine_contract.py tests/test_terrain.py

# About 10 minutes, on the CPU.
test-isaaclab: .venv-isaaclab/installed
	.venv-isaaclab/bin/pip install --quiet --constraint constraints.txt pytest opencv-python-headless
	.venv-isaaclab/bin/pytest -m isaaclab tests/test_engine_contract.py tests/test_terrain.py tests/test_hosted_engines.py

test-gazebo: .venv/installed-dev .venv-ros/installed .gazebo/installed
	tests/loopback $(WITH_GAZEBO) $(BIN)/pytest -m gazebo tests/test_gazebo.py
	tests/loopback $(WITH_GAZEBO) .venv-ros/bin/pytest -m gazebo --confcutdir tests/dds tests/dds/test_gazebo_ros.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in site/. A broken link or a page that the navigation lacks is an error.
docs: .venv/installed-dev
	$(BIN)/mkdocs build

bench: .venv/installed
	$(BIN)/robo-rl bench

# The GPU's tests and then its benchmarks, within 8 minutes. It installs nothing: it takes PYTHON if that is given, or
# if there is no .venv, and the report names what is missing.
REPORT := runs/gpu-report.md
bench-gpu:
	$(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),$(PYTHON)),$(PYTHON)) benchmarks/gpu_report.py "$(REPORT)"

bench-contact: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python benchmarks/contact.py

# ROBOTS is a folder of robot files. About 8 minutes for each seed of twelve robots.
bench-walkers: .venv/installed system-packages
	$(BIN)/python benchmarks/walkers.py "$(ROBOTS)" runs/bench-walkers-$(shell date +%Y%m%d-%H%M%S)

# About half an hour. benchmarks/motions.py takes any other trainings, such as of your own clips.
bench-motions: .venv/installed
	$(BIN)/python benchmarks/motions.py runs/bench-motions-$(shell date +%Y%m%d-%H%M%S) track rise 'rise --robot g1' \
		'walk --max-forward 3' 'walk --robot g1 --max-forward 2'

bench-kernel: .venv/installed-dev
	$(BIN)/python benchmarks/cuda_registers.py

# Over half an hour. A policy that fails a limit does not stop it.
bench-engines: .venv/installed-dev .venv-isaaclab/installed
	for engine in native mujoco warp pybullet; do $(BIN)/robo-rl check walk-go2 --engine $$engine; done; \
		.venv-isaaclab/bin/robo-rl check walk-go2 --engine isaaclab || [ $$? = 1 ]

# About half an hour, on an idle machine that permits real-time priority.
bench-deploy: export PYTHONPATH = $(CURDIR)/tests:$(CURDIR)/tests/dds:$(CURDIR)/ros2_ws/src/robo_rl_ros
bench-deploy: .venv-ros/installed
	tests/loopback .venv-ros/bin/python benchmarks/control_timing.py
	tests/loopback .venv-ros/bin/python benchmarks/rehearsals.py

# In real time, on an idle machine: about half a minute for each round.
ROUNDS := 50
bench-skills: .venv-ros/installed
	PYTHONPATH=tests tests/loopback .venv-ros/bin/python benchmarks/skills.py runs/bench-skills-$(shell date +%Y%m%d-%H%M%S) --rounds $(ROUNDS)

# About an hour and a half.
bench-teach: .venv/installed
	$(BIN)/python benchmarks/takeover.py
	$(BIN)/python benchmarks/teaching.py runs/bench-teach-$(shell date +%Y%m%d-%H%M%S)

bench-c: .venv/installed .venv-emx/installed system-packages
	PYTHONPATH=tests $(BIN)/python benchmarks/c_export.py .venv-emx/bin/python
	PYTHONPATH=tests $(BIN)/python benchmarks/crazyflie_hover.py

# About 15 minutes each. RUN is the folder of unitree_rl_lab's G1 velocity policy.
bench-identify: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python benchmarks/identification.py

bench-mistakes: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python benchmarks/mistakes.py "$(RUN)"

# About 20 minutes each.
bench-navigate: .venv/installed
	$(BIN)/python benchmarks/dynamic_window.py

bench-gazebo: export PYTHONPATH = $(CURDIR)/tests:$(CURDIR)/tests/dds
bench-gazebo: .venv-ros/installed .gazebo/installed
	tests/loopback $(WITH_GAZEBO) .venv-ros/bin/python benchmarks/gazebo_goals.py
	tests/loopback $(WITH_GAZEBO) .venv-ros/bin/python benchmarks/gazebo_goals.py --localized

# Trains the shipped policies anew. One that fails its check on any of three seeds is not copied.
policies: .venv/installed
	$(call ship,fly-crazyflie,fly --threads 2)
	$(call ship,walk-go2,walk --threads 1 --seed 2)
	$(call ship,walk-g1,walk --threads 1 --seed 4 --robot g1)
	$(call ship,walk-go2-run,walk --seed 51 --max-forward 3)
	$(call ship,track-g1,track --seed 60)
	$(call ship,rise-go2,rise --seed 60)
	$(call ship,rise-g1,rise --seed 50 --robot g1)
	$(call ship,walk-go2-crouch,walk --threads 1 --seed 2 --max-crouch 0.08)
	$(call ship,navigate-turtlebot3,navigate --threads 2 --seed 2)
	$(call ship,swarm-crazyflie,swarm --threads 1 --seed 2)
	$(call ship,dodge-crazyflie,dodge --threads 2 --seed 2)
	$(call ship,reach-so101,reach --threads 1 --seed 1)
	$(call ship,push-so101,push --threads 1 --seed 302)
	$(call ship,lift-so101,lift --threads 1 --seed 300)
	$(call ship,place-so101,place --threads 1 --seed 301)
	$(call ship,stack-so101,stack --threads 1 --seed 301)
	$(call ship,reorient-leap,reorient --threads 1 --seed 100)
	teacher=$$(mktemp -d) && $(BIN)/robo-rl train lift --threads 1 --seed 5 --out $$teacher \
		&& $(call ship,lift-so101-camera,lift --threads 1 --seed 5 --camera --teacher $$teacher)
	first=$$(mktemp -d) && $(BIN)/robo-rl train walk --threads 1 --seed 1 --terrain rough --out $$first \
		&& $(call ship,walk-go2-blind,walk --threads 1 --seed 1 --from $$first --ppo.entropy 0 --ppo.learning-rate 0.0012 --ppo.iterations 350)
	$(call ship,walk-go2-scan,walk --threads 1 --seed 1 --terrain rough --height-scan --corner-share 0.2 --guided-stride 0.7 --guide-lead 0.03 --rewards.stuck -2.5)
	$(call ship,navigate-go2,navigate --threads 1 --seed 1 --robot go2 --inner walk-go2-crouch)

ship = run=$$(mktemp -d) && $(BIN)/robo-rl train $(2) --out $$run \
	&& $(BIN)/robo-rl check $$run --seed 1 --report $$run/policy.check.json \
	&& $(BIN)/robo-rl check $$run --seed 2 && $(BIN)/robo-rl check $$run --seed 3 \
	&& for kind in onnx check.json verdict.json; do cp $$run/policy.$$kind policies/$(1).$$kind; done

# The README's picture: three by two videos, without their captions.
SHOWN := walk-go2-scan walk-g1 fly-crazyflie lift-so101 navigate-turtlebot3 swarm-crazyflie
TILE := crop=544:340:48:60,scale=272:170,fps=12.5
animation: .venv/installed system-packages
	videos=$$(mktemp -d) && for name in $(SHOWN); do $(BIN)/robo-rl play $$name --seconds 7 --video $$videos/$$name.mp4; done \
		&& $$($(BIN)/python -c "import imageio_ffmpeg as f; print(f.get_ffmpeg_exe())") -y -loglevel error \
		$(SHOWN:%=-i $$videos/%.mp4) -filter_complex "$(foreach n,0 1 2 3 4 5,[$(n)]$(TILE)[t$(n)];) \
		[t0][t1][t2][t3][t4][t5]xstack=grid=3x2" -loop 0 -quality 55 docs/policies.webp

# Installs what the tests drive, where that needs no password. Elsewhere it says what to install.
system-packages:
	@if ! command -v dpkg >/dev/null || dpkg -s $(SYSTEM_PACKAGES) >/dev/null 2>&1; then :; \
	elif [ "$$(id -u)" = 0 ]; then apt-get update -qq && apt-get install -y -qq --no-install-recommends $(SYSTEM_PACKAGES); \
	else echo "Some tests will skip. For all of them: sudo apt-get install $(SYSTEM_PACKAGES)"; fi

# pip leaves an editable package without bytecode. Where Python may not write any, each start would lose 0.2 s.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q robo_rl
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,peers]"
	touch $@

# For the robot's computer: no torch and no simulator. It sees the system's packages, and so its ROS.
.venv-robot/installed: pyproject.toml constraints.txt requirements-robot.txt
	$(PYTHON) -m venv --system-site-packages .venv-robot
	.venv-robot/bin/pip install --quiet --constraint constraints.txt --requirement requirements-robot.txt
	.venv-robot/bin/pip install --quiet --no-deps --editable .
	touch $@

# Apart from the others, as these builds of ROS restart every Python that sees them.
.venv-ros/installed: pyproject.toml constraints.txt requirements-robot.txt tests/dds/requirements.txt
	$(PYTHON) -m venv .venv-ros
	.venv-ros/bin/pip install --quiet --constraint constraints.txt --requirement tests/dds/requirements.txt
	.venv-ros/bin/pip install --quiet --no-deps --editable .
	touch $@

# Isaac Lab needs Python 3.12, and pins its own torch, Warp and MuJoCo. About 7 GB.
.venv-isaaclab/installed: pyproject.toml requirements-isaaclab.txt
	$(PYTHON312) -m venv .venv-isaaclab
	.venv-isaaclab/bin/pip install --quiet --requirement requirements-isaaclab.txt
	.venv-isaaclab/bin/pip install --quiet --no-deps isaaclab==3.0.0 --editable .
	touch $@

# Gazebo Ionic, with a Python of its own. About 3 GB. Its lidar needs EGL, such as Debian's libegl-mesa0.
.gazebo/installed:
	micromamba create --yes --quiet --prefix ./.gazebo --channel conda-forge python=3.11 \
		gz-sim9-python gz-transport14-python gz-msgs11-python gz-math8-python
	touch $@

# The C export's peer, apart so that it can have its own ONNX.
.venv-emx/installed:
	$(PYTHON) -m venv .venv-emx
	.venv-emx/bin/pip install --quiet emx-onnx-cgen==1.4.0 emx-regex-cgen==0.2.0
	touch $@

# LeRobot and Minari, which judge the exchange of datasets; cflib; rliable. Only packages, which tests add to .venv's.
.venv-lerobot/installed: tests/lerobot-requirements.txt | .venv/installed-dev
	rm -rf .venv-lerobot
	$(BIN)/pip install --quiet --no-deps --no-compile --ignore-requires-python --target .venv-lerobot --requirement $<
	touch $@

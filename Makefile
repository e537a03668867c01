PYTHON ?= python3
BIN := .venv/bin
# Each `make run` gets a folder of its own, as a run is never overwritten.
OUT := runs/go2-$(shell date +%Y%m%d-%H%M%S)
SYSTEM_PACKAGES := chromium libosmesa6 qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross

.PHONY: run test test-long lint bench policies system-packages

run: .venv/installed
	$(BIN)/robo-rl train walk --out "$(OUT)"
	$(BIN)/robo-rl play "$(OUT)/policy.onnx" --video "$(OUT)/walking.png"
	$(BIN)/robo-rl check "$(OUT)/policy.onnx"

test: lint system-packages
	$(BIN)/pytest

test-long: .venv/installed-dev
	$(BIN)/pytest -m long

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/robo-rl bench

# Trains the shipped policies anew. One that fails its check is not copied.
policies: .venv/installed
	set -e; for name in walk-go2 fly-crazyflie; do \
		run=$$(mktemp -d); flags="--threads 2"; \
		[ $$name != walk-go2 ] || flags="--threads 1 --ppo.iterations 300 --randomize.push -1 1"; \
		$(BIN)/robo-rl train $${name%%-*} --robot $${name#*-} $$flags --out $$run; \
		$(BIN)/robo-rl check $$run/policy.onnx --report $$run/check.json; \
		cp $$run/policy.onnx policies/$$name.onnx; cp $$run/check.json policies/$$name.check.json; \
	done

# Installs what the tests drive, where that needs no password. Elsewhere it says what to install.
system-packages:
	@if ! command -v dpkg >/dev/null || dpkg -s $(SYSTEM_PACKAGES) >/dev/null 2>&1; then :; \
	elif [ "$$(id -u)" = 0 ]; then apt-get update -qq && apt-get install -y -qq $(SYSTEM_PACKAGES); \
	else echo "Some tests will skip. For all of them: sudo apt-get install $(SYSTEM_PACKAGES)"; fi

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,peers]"
	touch $@

# The Python of .python-version if it is installed, otherwise python3. The fallback is resolved outside this
# directory, because here pyenv's shims fail if that version is missing.
PYTHON ?= $(shell python$$(cat .python-version) -c 'import sys; print(sys.executable)' 2>/dev/null \
	|| (cd / && python3 -c 'import sys; print(sys.executable)') || echo python3)
BIN := .venv/bin

.PHONY: install train test lint test-cuda test-slurm test-arm tensorboard bench bench-tiny

install: .venv/.installed

train: .venv/.runtime
	$(BIN)/hpo train env=breakout classifier=log $(ARGS)

# With bytecode, the tests' many subprocesses do not each compile the package again.
test: install
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n auto --dist worksteal $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-cuda: install
	$(BIN)/pytest --cuda tests/runs/test_cuda.py $(ARGS)

test-slurm: install
	tests/slurm/run.sh

# The kernels' tests, on an emulated ARM processor.
test-arm: install
	PYTHON=$(BIN)/python tests/arm/run.sh .venv-arm $(or $(ARGS),tests/kernels tests/envs/test_minatar_rules.py)

tensorboard: .venv/.runtime
	$(BIN)/tensorboard --logdir outputs $(ARGS)

bench: .venv/.simulators .venv-jax/.installed
	$(BIN)/python -m benchmarks --jax-python .venv-jax/bin/python $(ARGS)

bench-tiny: install
	$(BIN)/python -m benchmarks --tiny $(ARGS)

# Only what training needs.
.venv/.runtime: pyproject.toml .python-version
	"$(PYTHON)" -m venv .venv
	@echo "Installing hpo and its dependencies. PyTorch is a large download."
	$(BIN)/pip install --quiet --editable .
	touch $@

# Adds the test and lint tools, and the extras that have a build for this Python.
.venv/.installed: .venv/.runtime
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/.simulators: .venv/.installed
	$(BIN)/pip install --quiet --editable '.[box2d,mujoco]' opencv-python-headless
	touch $@

.venv-jax/.installed: benchmarks/peers/requirements.txt
	"$(PYTHON)" -m venv .venv-jax
	.venv-jax/bin/pip install --quiet --requirement $<
	touch $@

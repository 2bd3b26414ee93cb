PYTHON ?= python3
BIN := .venv/bin
# Tests start hundreds of Pythons, and without bytecode each takes most of a second longer.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest --dist loadfile --no-loadscope-reorder
# A test that hangs ends the run, with its name and its stack. Isolated tests have a shorter deadline of their own.
PYTEST += -o faulthandler_timeout=1000 -o faulthandler_exit_on_timeout=true --max-worker-restart 0
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test quick docs soak faults bench gpu lint install

demo: install
	$(BIN)/gela demo

# Three workers on two cores, since the slow tests often wait for other processes.
test: lint docs .venv-airsim/installed
	GELA_AIRSIM_PYTHON="$(CURDIR)/.venv-airsim/bin/python" $(PYTEST) --numprocesses 3

quick: install
	$(PYTEST) --numprocesses 2 -m "not slow"

docs: install
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

soak: install
	GELA_SOAK=1 $(BIN)/pytest -m soak --capture=no

faults: install
	$(BIN)/python -m tests.seeded_faults

bench: install .venv-airsim/installed .venv-airsim-new/installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

# It downloads nothing, so without .venv it takes any $(PYTHON) that has the dependencies.
gpu: DEVICE ?= cuda
gpu:
	$(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu --device $(DEVICE) $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --editable ".[train,encoders,chat,maps,wandb,docs,dev]"
	touch $@

# The official client, on each of its transports. The first's msgpack overwrites Ray's, so each has an environment of
# its own; and its setup.py imports the package, so that must be built without isolation.
.venv-airsim/installed: TRANSPORT := msgpack-rpc-python==0.4.1
.venv-airsim-new/installed: TRANSPORT := rpc-msgpack==0.6
.venv-airsim/installed .venv-airsim-new/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) --constraint constraints.txt numpy setuptools wheel $(TRANSPORT)
	$(@D)/bin/python $(PIP_INSTALL) --no-build-isolation --no-deps airsim==1.8.1
	touch $@

# Each target sets up what it needs in $(VENV) first.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# CUDA 13 needs a driver from release 580 on. With no driver, kernels still compile for the tests.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
	| sed -n '1s/^\([0-9][0-9]*\)\..*/\1/p')
CUDA ?= $(shell [ "$(or $(DRIVER),580)" -lt 580 ] && echo 12 || echo 13)
CUDA_EXTRA := $(if $(filter Darwin,$(shell uname)),,cu$(CUDA))
CUPY := $(if $(DRIVER),cupy-cuda$(CUDA)x)
WORKERS ?= $(shell n=$$(nproc 2>/dev/null || echo 2); echo $$((n < 2 ? 2 : n > 8 ? 8 : n)))

ARCH ?= 90

.PHONY: demo test test-all sweep lint bench docs wheel setup clean

demo: $(VENV)/has-package
	$(BIN)/python -m numba_scan $(FILES)

PYTEST := $(BIN)/python -m pytest -n $(WORKERS) --dist loadgroup -q -ra

# The summary at the end counts the skipped tests and gives each reason.
test: $(VENV)/has-test
	$(PYTEST) -m "not slow" $(ARGS)

# The slow tests follow the quick ones, whose kernels they find in the cache.
test-all: test
	$(PYTEST) -m slow $(ARGS)

# Every function over mixes of its options. A GPU runs all the cases, and the rest a slice.
sweep: $(VENV)/has-test
	$(PYTEST) tests/sweep $(ARGS)

lint: $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/has-bench
	mkdir -p build
	$(BIN)/python -m pytest $(or $(ARGS),bench) -q --benchmark-quiet --benchmark-json=build/bench.json
	$(BIN)/python -m bench.report --summary build/bench.json

docs: $(VENV)/has-docs
	$(BIN)/mkdocs build --strict

# A wheel that carries compiled kernels. KERNELS may name fewer, as in KERNELS="sort --dtype int32".
wheel: $(VENV)/has-package
	rm -rf build/wheel
	mkdir -p build/wheel
	cp -R numba_scan README.md pyproject.toml setup.cfg build/wheel
	$(BIN)/python -m numba_scan compile $(KERNELS) --arch $(ARCH) --into build/wheel/numba_scan/kernels
	$(BIN)/python -m pip wheel -q --no-deps --wheel-dir dist build/wheel

setup: $(VENV)/has-test

clean:
	rm -rf $(VENV) build dist site *.egg-info

$(VENV)/has-package: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e ".$(if $(CUDA_EXTRA),[$(CUDA_EXTRA)])"
	touch $@

$(VENV)/has-test $(VENV)/has-bench $(VENV)/has-docs: $(VENV)/has-%: $(VENV)/has-package
	$(BIN)/python -m pip install -q -e ".[$*]" $(CUPY)
	touch $@

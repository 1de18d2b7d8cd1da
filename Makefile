# Each target sets up what it needs in $(VENV), at the versions in constraints.txt. qops is installed
# in editable mode: a Python edit needs no build, and a C++ edit recompiles only what it affects.

PYTHON ?= python3
VENV ?= .venv
# The CPU targets to compile besides portable, such as avx2.
QOPS_TARGETS ?= all
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

BUILD_TOOLS := cmake ninja pybind11 scikit-build-core
PACKAGING_TOOLS := auditwheel build patchelf
PIP_INSTALL := $(BIN)/pip install --constraint constraints.txt
EDITABLE_OPTIONS := --config-settings editable.mode=inplace --config-settings wheel.cmake=false
BUILD_DIRECTORY := build/extension
CPP_FILES := $(shell find cpp examples tests benchmarks -name '*.cpp' -o -name '*.h')

.PHONY: extension demo test lint bench lock

extension: $(VENV)/tools.installed
	$(BIN)/cmake -S . -B $(BUILD_DIRECTORY) -G Ninja --log-level=WARNING -DQOPS_PYTHON=ON \
	  -DQOPS_TARGETS='$(QOPS_TARGETS)' $(CMAKE_OPTIONS) \
	  -DPython_EXECUTABLE=$(BIN)/python -Dpybind11_DIR=$$($(BIN)/python -m pybind11 --cmakedir)
	$(BIN)/cmake --build $(BUILD_DIRECTORY) --target _core
	$(BIN)/cmake --install $(BUILD_DIRECTORY) --prefix python

demo: $(VENV)/demo.installed extension
	$(BIN)/python examples/classify_with_operators.py
	$(BIN)/python examples/classify_with_onnx.py

test: $(VENV)/test.installed extension
	$(BIN)/pytest $(PYTEST_FLAGS)

lint: $(VENV)/lint.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)

bench: $(VENV)/bench.installed extension
	$(BIN)/python benchmarks/run.py $(BENCH_FLAGS)

# Resolves every extra and tool to its newest allowed version, for all supported Python versions.
LOCK := $(BIN)/uv pip compile --universal --python-version 3.10 --upgrade --no-annotate --quiet \
  --custom-compile-command 'make lock'
lock: | $(BIN)/python
	$(BIN)/pip install uv
	printf '%s\n' $(BUILD_TOOLS) $(PACKAGING_TOOLS) | \
	  $(LOCK) pyproject.toml - --all-extras --output-file constraints.txt
	$(LOCK) pyproject.toml tests/libraries/requirements.txt \
	  --output-file tests/libraries/constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/tools.installed: constraints.txt | $(BIN)/python
	$(PIP_INSTALL) $(BUILD_TOOLS)
	@touch $@

# NAME.installed stands for qops's Python sources and its extra NAME. `extension` adds the C++.
$(VENV)/%.installed: pyproject.toml $(VENV)/tools.installed
	$(PIP_INSTALL) --no-build-isolation $(EDITABLE_OPTIONS) --editable '.[$*]'
	@touch $@

include mk/packaging.mk
include mk/checks.mk
include mk/libraries.mk

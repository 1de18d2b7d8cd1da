# `make test-libraries` runs the recipes of docs/libraries.md. They have their own environment,
# because it must lack ONNX Runtime, and because optimum needs an older transformers.

LIBRARY_VENV := $(abspath $(VENV))-libraries
LIBRARY_PIP_INSTALL := $(LIBRARY_VENV)/bin/pip install --constraint tests/libraries/constraints.txt

.PHONY: test-libraries

$(LIBRARY_VENV)/installed: tests/libraries/constraints.txt pyproject.toml
	$(PYTHON) -m venv --clear $(LIBRARY_VENV)
	$(LIBRARY_PIP_INSTALL) $(EDITABLE_OPTIONS) --editable . --requirement tests/libraries/requirements.txt
	$(LIBRARY_PIP_INSTALL) --no-deps --target $(LIBRARY_VENV)/reference onnxruntime
	$(LIBRARY_VENV)/bin/pip uninstall --yes onnxruntime
	@touch $@

test-libraries: $(LIBRARY_VENV)/installed extension
	QOPS_REFERENCE_PATH=$(LIBRARY_VENV)/reference \
	  $(LIBRARY_VENV)/bin/pytest tests/libraries/test_recipes.py $(PYTEST_FLAGS)

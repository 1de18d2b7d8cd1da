# `make wheel` writes the sdist to dist/, and a manylinux wheel built from it to wheelhouse/.
# `make install-check` installs the sdist, a wheel and the committed tree's git URL, each in an empty
# environment of each of $(PYTHONS), and runs a model there. Each of those compiles qops anew.

PYTHONS ?= python3.10 python3.13
MAX_WHEEL_BYTES := 8000000
CHECK_DIRECTORY := $(abspath build/install-check)

.PHONY: sdist wheel install-check

$(VENV)/packaging.tools: constraints.txt | $(BIN)/python
	$(PIP_INSTALL) $(PACKAGING_TOOLS)
	@touch $@

sdist: $(VENV)/packaging.tools
	rm -rf dist
	$(BIN)/python -m build --sdist

# $(call build_audited_wheel,PYTHON,OUTPUT_DIRECTORY)
define build_audited_wheel
	rm -rf build/unaudited $(2); \
	$(1) -m pip wheel --no-deps --no-cache-dir --wheel-dir build/unaudited dist/*.tar.gz; \
	$(BIN)/auditwheel repair --wheel-dir $(2) build/unaudited/*.whl; \
	wheel_bytes=$$(wc -c < $$(ls $(2)/*manylinux*.whl)); \
	echo "The wheel has $$wheel_bytes bytes, and the limit is $(MAX_WHEEL_BYTES)."; \
	test $$wheel_bytes -lt $(MAX_WHEEL_BYTES)
endef

wheel: sdist
	set -e; $(call build_audited_wheel,$(BIN)/python,wheelhouse)

install-check: sdist
	set -e; for python in $(PYTHONS); do \
	  $$python -m venv --clear $(CHECK_DIRECTORY)/env; \
	  $(call build_audited_wheel,$(CHECK_DIRECTORY)/env/bin/python,$(CHECK_DIRECTORY)/wheel); \
	  for source in $(CHECK_DIRECTORY)/wheel/*.whl dist/*.tar.gz git+file://$(CURDIR)@$$(git rev-parse HEAD); do \
	    echo "Installing $$source"; \
	    $$python -m venv --clear $(CHECK_DIRECTORY)/env; \
	    $(CHECK_DIRECTORY)/env/bin/pip install --quiet --no-cache-dir $$source; \
	    $(CHECK_DIRECTORY)/env/bin/python -I tests/packaging/smoke.py; \
	  done; \
	done

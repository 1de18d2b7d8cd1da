# Other CPUs, other compilers and the sanitizers. docs/contributing.md lists the system packages.

CHECKS := build/checks
JOBS ?= $(shell nproc)
QUICK := -DQOPS_QUICK_BUILD=ON
ARM_OPTIONS ?= -DQOPS_QUICK_BUILD=OFF
ARM_FLAGS ?= -O3
EXTENSION ?= python/qops/_core*.so
SANITIZER_FLAGS := -gline-tables-only -fsanitize=address,undefined,float-cast-overflow \
  -fno-sanitize-recover=all -fno-sanitize=function,vptr
export UBSAN_OPTIONS ?= print_stacktrace=1

.PHONY: check check-quick check-sanitized-kernels check-arm check-clang check-native \
  check-old-cpus check-pool check-sanitized test-large

check: check-arm check-clang check-native check-old-cpus check-pool check-sanitized

check-quick: ARM_OPTIONS := $(QUICK)
check-quick: ARM_FLAGS :=
check-quick: check-sanitized-kernels check-arm check-old-cpus check-pool

# An empty build type leaves NDEBUG undefined, so QOPS_ASSERT is checked.
# $(call build,DIRECTORY,COMPILER,FLAGS,TARGETS,MORE CMAKE OPTIONS)
define build
	cmake -S cpp/tests -B $(CHECKS)/$(1) -G Ninja --log-level=WARNING -DQOPS_WERROR=ON \
	  -DCMAKE_BUILD_TYPE= -DCMAKE_CXX_COMPILER=$(2) -DCMAKE_CXX_FLAGS='$(3)' $(5)
	ninja -C $(CHECKS)/$(1) -j$(JOBS) --quiet $(4)
endef

define build_sanitized
	$(call build,sanitized,clang++,$(SANITIZER_FLAGS),$(1),$(QUICK) -DQOPS_PYTHON=ON $(2) \
	  -DPython_EXECUTABLE=$(BIN)/python -Dpybind11_DIR=$$($(BIN)/python -m pybind11 --cmakedir))
endef

# Every kernel under AddressSanitizer and UBSan, on this CPU's targets and on the software models of
# the 512-bit targets. The other builds must match this build's digests.
MODEL_TARGETS := -DQOPS_TARGETS=all,models
LISTING := $(CHECKS)/digests.txt
check-sanitized-kernels: $(VENV)/test.installed
	$(call build_sanitized,digests,$(MODEL_TARGETS))
	$(CHECKS)/sanitized/digests > $(LISTING)
	grep -q avx512_model $(LISTING) && grep -q avx512_vnni_model $(LISTING)

# The Cortex-A76 has the dot-product instructions, and the Cortex-A53 must fall back to portable.
check-arm: check-sanitized-kernels
	$(call build,arm,aarch64-linux-gnu-g++,$(ARM_FLAGS),digests,$(ARM_OPTIONS) -DCMAKE_SYSTEM_NAME=Linux \
	  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_EXE_LINKER_FLAGS=-static)
	qemu-aarch64 -cpu cortex-a76 $(CHECKS)/arm/digests $(LISTING) > $(CHECKS)/a76.txt
	qemu-aarch64 -cpu cortex-a53 $(CHECKS)/arm/digests $(LISTING) > $(CHECKS)/a53.txt
	grep -q neon_dot $(CHECKS)/a76.txt && ! grep -q neon_dot $(CHECKS)/a53.txt

# Without AVX, and then without AVX-512: an instruction that leaked out of its target faults here.
check-clang: check-sanitized-kernels
	$(call build,clang,clang++,-O3,digests)
	$(CHECKS)/clang/digests $(LISTING) > /dev/null
	qemu-x86_64 -cpu Nehalem $(CHECKS)/clang/digests $(LISTING) > /dev/null

# Inside a project whose own flags would change the arithmetic.
check-native: check-sanitized-kernels
	$(call build,native,g++,-O3 -march=native -ffast-math,digests)
	$(CHECKS)/native/digests $(LISTING) > /dev/null

# The package on CPUs without AVX, with AVX2 that the system has not enabled, without AVX-512, and
# from a vendor other than Intel and AMD. A fixed OPENBLAS_CORETYPE would crash NumPy on them.
check-old-cpus: $(VENV)/test.installed extension
	objdump -dC --no-show-raw-insn $(EXTENSION) | awk -f mk/leaked_avx.awk
	for cpu in Nehalem Haswell,-xsave Haswell Dhyana; do \
	  env -u OPENBLAS_CORETYPE qemu-x86_64 -cpu $$cpu,check=off \
	    $(BIN)/python -m pytest -q tests/test_targets.py || exit; \
	done

check-pool: $(VENV)/test.installed
	$(call build,pool,g++,-O1 -g1 -fsanitize=thread,pool_test)
	TSAN_OPTIONS=halt_on_error=1 $(CHECKS)/pool/pool_test

# The whole suite on a sanitized extension, which replaces the editable installation's until the
# next `make extension`. Python never frees everything, so only check-sanitized-kernels detects
# leaks. The sanitizer runtime must load first, and then find __cxa_throw.
check-sanitized: SANITIZER_FLAGS += -O1
check-sanitized: check-sanitized-kernels
	$(call build_sanitized,_core,-DQOPS_TARGETS=all)
	cp --remove-destination $(CHECKS)/sanitized/qops/_core*.so python/qops
	LD_PRELOAD="$$(clang++ -print-file-name=libclang_rt.asan-x86_64.so) libstdc++.so.6" \
	  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	  $(BIN)/pytest --capture=sys $(PYTEST_FLAGS)

test-large: $(VENV)/test.installed extension
	$(BIN)/pytest -m large $(PYTEST_FLAGS)

# Each target first sets up what it needs in .venv. Without a package index, .venv borrows the
# packages of $(PYTHON) instead.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet

DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
            | sed -n '1s/^\([0-9][0-9]*\)\..*/\1/p')
NVCC := $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
ifneq ($(DRIVER),)
  CUDA_EXTRA := $(shell test $(DRIVER) -ge 580 && echo cuda13 || echo cuda12)
endif
JAX_HE_CUDA ?= $(if $(and $(DRIVER),$(NVCC)),AUTO,OFF)
JAX_HE_CUDA_ARCH ?= native
# With this empty, pip builds as it does for users: on the oldest jaxlib's headers, from scratch.
BUILD_FLAGS ?= --no-build-isolation

NATIVE_FILES := $(shell find cpu cuda ffi include stubs -type f 2>/dev/null)
CXX_FILES := $(shell find benchmarks cpu cuda examples ffi include tests -type f 2>/dev/null \
               | grep -E '\.(cc|h|cu|cuh)$$')

# What pyproject.toml lists for an extra, or for the package itself.
requirements = $(BIN)/python -c 'import tomllib; \
  project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
  extras = project["optional-dependencies"]; \
  print(*project["dependencies"], *extras.get("$(1)", []), sep="\n")'

# Runs the tests that a marker expression selects. Most of their time goes to compiling thousands of
# small programs. These settings share them between the workers of one run, and save XLA from
# splitting each for many cores and from faulting in fresh memory.
PROGRAMS := $(abspath $(VENV))/programs
pytest = \
  JAX_COMPILATION_CACHE_DIR="$(PROGRAMS)" JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0 \
  XLA_FLAGS="--xla_cpu_parallel_codegen_split_count=1 $$XLA_FLAGS" \
  MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=1073741824 \
  $(BIN)/python -m pytest -n auto --maxprocesses 12 --durations 20 -m "$(1)" $(PYTEST_ARGS)

.PHONY: demo test test-slow forget-programs lint docs bench emulate emulate-slice replay install clean
.PRECIOUS: $(VENV)/has-%
.NOTPARALLEL:

demo: install $(VENV)/has-examples
	$(BIN)/python examples/digits.py

test: install $(VENV)/has-test forget-programs
	@$(call pytest,not slow)

# The papers' reproductions, the largest sizes, and every operation under every transformation.
test-slow: install $(VENV)/has-test forget-programs
	@$(call pytest,slow)

# Once for each run of make, so that no program of older code is ever tested.
forget-programs:
	@rm -rf "$(PROGRAMS)"

lint: $(VENV)/has-lint $(VENV)/has-testing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	@echo clang-format
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

# ruff lays out the signatures.
docs: $(VENV)/has-docs
	$(BIN)/python docs/gather_pages.py
	PATH="$(BIN):$$PATH" zensical build --clean --strict

bench: install
	$(BIN)/python benchmarks/gpu.py

# Runs the CUDA kernels on the host, and compares their results with the CPU kernels'.
emulate: install $(VENV)/has-test
	PATH="$(BIN):$$PATH" cmake -S . -B $(VENV)/emulator -G Ninja -DJAX_HE_CUDA=OFF \
	  -DJAX_HE_EMULATE_CUDA=ON -DPython_EXECUTABLE=$(BIN)/python
	PATH="$(BIN):$$PATH" cmake --build $(VENV)/emulator
	JAX_PLATFORMS=cpu $(BIN)/python tests/emulator/digests.py > $(VENV)/cpu.txt
	JAX_PLATFORMS=cpu JAX_HE_EXTENSION=$(VENV)/emulator $(BIN)/python tests/emulator/digests.py \
	  | diff $(VENV)/cpu.txt -

# A few cases that take every path, on an unoptimised build for three degrees.
emulate-slice: install $(VENV)/has-test
	PATH="$(BIN):$$PATH" cmake -S . -B $(VENV)/slice -G Ninja -DJAX_HE_CUDA=OFF \
	  -DJAX_HE_EMULATE_CUDA=ON -DJAX_HE_EMULATE_SLICE=ON -DPython_EXECUTABLE=$(BIN)/python \
	  -DCMAKE_BUILD_TYPE=None -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 \
	  -DCMAKE_COMPILE_WARNING_AS_ERROR=ON
	PATH="$(BIN):$$PATH" cmake --build $(VENV)/slice
	JAX_PLATFORMS=cpu $(BIN)/python tests/emulator/digests.py --slice > $(VENV)/slice/cpu.txt
	JAX_PLATFORMS=cpu JAX_HE_EXTENSION=$(VENV)/slice $(BIN)/python tests/emulator/digests.py \
	  --slice > $(VENV)/slice/emulated.txt
	diff $(VENV)/slice/cpu.txt $(VENV)/slice/emulated.txt

# Repeats the CPU kernels' calls under the address and undefined-behaviour sanitizers, and on Arm.
# The second needs Debian's g++-aarch64-linux-gnu and qemu-user; REPLAYS=sanitized leaves it out.
REPLAYS ?= sanitized arm
sanitized_options := -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-g1 \
  -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
arm_options := -DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux \
  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_EXE_LINKER_FLAGS=-static
arm_runner := qemu-aarch64

replay: install $(VENV)/has-test $(REPLAYS:%=build-replay-%)
	JAX_PLATFORMS=cpu $(BIN)/python tests/replay/compare.py \
	  $(foreach name,$(REPLAYS),"$($(name)_runner) $(VENV)/replay-$(name)/replay")

build-replay-%: install
	PATH="$(BIN):$$PATH" cmake -S tests/replay -B $(VENV)/replay-$* -G Ninja $($*_options) \
	  -DXLA_INCLUDE_DIR="$$($(BIN)/python -c 'import jax; print(jax.ffi.include_dir())')"
	PATH="$(BIN):$$PATH" cmake --build $(VENV)/replay-$*

install: $(VENV)/built-cuda-$(JAX_HE_CUDA)-$(JAX_HE_CUDA_ARCH)

clean:
	rm -rf $(VENV)

$(VENV)/created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
	  "jax-he needs Python 3.11 or later. Name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV) || $(PYTHON) -m venv --without-pip $(VENV)
	@$(PIP) install --retries 1 --timeout 10 'scikit-build-core>=0.11' 'nanobind>=2.5' \
	  'cmake>=3.26' ninja || { \
	  echo "pip cannot install packages, so $(VENV) borrows those of $(PYTHON)."; \
	  echo "To try again with a network, run: make clean"; \
	  $(PYTHON) -c 'import sys; print(*filter(None, sys.path), sep="\n")' > "$$($(BIN)/python -c \
	    'import sysconfig; print(sysconfig.get_path("purelib"))')/borrowed.pth" && \
	  touch $(VENV)/offline; }
	@touch $@

$(VENV)/has-%: pyproject.toml $(VENV)/created
	@$(call requirements,$*) > $@.txt
	test -e $(VENV)/offline || $(PIP) install -r $@.txt
	@touch $@

# The install is editable, so only the native sources make it stale.
$(VENV)/built-%: CMakeLists.txt $(NATIVE_FILES) $(VENV)/has-$(or $(CUDA_EXTRA),cpu)
	@rm -f $(VENV)/built-*
	PATH="$(BIN):$$PATH" $(if $(NVCC),CUDACXX=$(NVCC)) JAX_HE_CUDA=$(JAX_HE_CUDA) \
	  JAX_HE_CUDA_ARCH=$(JAX_HE_CUDA_ARCH) $(PIP) install $(BUILD_FLAGS) --no-deps \
	  --config-settings build-dir=$(VENV)/build --editable .
	@sed -n 's/.*"left_out": "\(..*\)"/jax-he: this build leaves out \1./p' \
	  $(VENV)/build/_jax_he_native.json
	@touch $@

# Every target sets up .venv first, and rebuilds what has changed. `make` alone lists them.

# The releases of PyTorch that pass `make test`. Another than the first gets its own environment and build folder.
RELEASES ?= 2.13.0 2.14.1
TORCH ?= 2.13.0
PYTHON ?= python3
JOBS ?= $(shell nproc)
WERROR ?= OFF
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
INSTALLS ?= wheel sdist git
PEERS ?= 0
STABLEHLO ?=
DIFFUSERS ?=
PEFT ?=
TRANSFORMERS ?=

SECOND = $(firstword $(filter-out $(TORCH),$(RELEASES)))
SUFFIX := $(if $(filter-out 2.13.0,$(TORCH)),-$(TORCH))
VENV := .venv$(SUFFIX)
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest
PARALLEL := --numprocesses $(JOBS) --maxprocesses 4 --dist loadfile
CONFIGURE := $(BIN)/cmake -S . -G Ninja --log-level=WARNING -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" \
	-DSYSTOLIC_TESTS=ON -DSYSTOLIC_WERROR=$(WERROR)
# Folders are listed too, so that removing a file counts as a change.
SOURCES := CMakeLists.txt $(shell find cmake include src)
export PATH := $(CURDIR)/$(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

# Prints a list of requirements from pyproject.toml, which the expression $(1) finds in `p`.
requirements = $(BIN)/python -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb")); print(*$(1), sep="\n")'
extra = p["project"]["optional-dependencies"]["$(1)"]

# Installs the release $(1) of PyTorch alone, with pip's options $(2). PyPI's build needs gigabytes of CUDA libraries, so it
# comes last: after a copy that pip has at hand, and the CPU build.
fetch_torch = $(PIP) --no-deps $(2) --no-index torch==$(1) 2>/dev/null || \
	$(PIP) --no-deps $(2) --retries 1 --index-url $(TORCH_INDEX) torch==$(1) 2>/dev/null || \
	$(PIP) --no-deps $(2) torch==$(1)

# Builds the C tests in build/$(1), with the CMake options $(2), and runs them, with the CTest options $(3).
define c_tests
$(CONFIGURE) -B build/$(1) -DSYSTOLIC_BINDING=OFF $(2)
$(BIN)/cmake --build build/$(1)
$(BIN)/ctest --test-dir build/$(1) --parallel $(JOBS) --output-on-failure --no-tests=error $(3)
endef

.NOTPARALLEL:
.PHONY: help install wheel demo serve test test-c test-host test-xla test-jax test-slow test-page test-libtpu test-install test-second conformance-ops conformance-growth conformance-stablehlo conformance-libraries test-arm conformance sanitize lint format bench bench-jax clean

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 23

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Systolic needs Python 3.11 or newer: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/requirements.txt: pyproject.toml | $(BIN)/python
	@echo "Installing the requirements into $(VENV)"
	@$(call requirements,p["build-system"]["requires"] + p["project"]["dependencies"] + $(call extra,test)) > $@.new
	@$(call fetch_torch,$(TORCH))
	$(PIP) -r $@.new torch==$(TORCH)
	@mv $@.new $@

$(VENV)/linters.txt: $(VENV)/requirements.txt
	@$(call requirements,$(call extra,lint)) > $@.new
	$(PIP) -r $@.new
	@mv $@.new $@

$(VENV)/installed: $(VENV)/requirements.txt $(SOURCES)
	@echo "Building Systolic, which takes a few minutes the first time"
	$(PIP) --no-build-isolation --no-deps --config-settings=cmake.define.SYSTOLIC_WERROR=$(WERROR) \
		--config-settings=build-dir=build/python$(SUFFIX) --editable .
	@touch $@

install: $(VENV)/installed ## Build, and install into .venv

# A binding is built from the headers and libraries of a release, which need not be able to run.
build/headers/%: | $(BIN)/python
	@echo "Fetching PyTorch $* to build against"
	@rm -rf $@.new && { $(call fetch_torch,$*,--no-compile --target $@.new); } && mv $@.new $@

HEADERS = $(addprefix build/headers/,$(RELEASES))

# auditwheel gives the oldest manylinux tag that this machine's C library allows. PyTorch's libraries are the user's.
wheel: $(VENV)/requirements.txt $(HEADERS) ## Build a manylinux wheel in dist/, with a binding for each of RELEASES
	@$(call requirements,$(call extra,wheel)) | $(PIP) -r /dev/stdin
	rm -rf build/wheel$(SUFFIX)/plain
	$(BIN)/python -m build --wheel --no-isolation --outdir build/wheel$(SUFFIX)/plain -Cbuild-dir=build/wheel$(SUFFIX) \
		-Ccmake.define.SYSTOLIC_WERROR=$(WERROR) '-Ccmake.define.SYSTOLIC_TORCH=$(subst $() ,;,$(HEADERS:%=$(CURDIR)/%/torch))'
	$(BIN)/auditwheel repair --exclude 'libtorch*.so' --exclude libc10.so --wheel-dir dist build/wheel$(SUFFIX)/plain/*.whl

# The seeds are sixteen of the clearest among the first 72.
demo: install ## Write demo.png with a trained model
	@$(BIN)/systolic generate google/ddpm-cifar10-32 --scheduler dpm --steps 25 --dtype f32 --enlarge 4 \
		--seed 7,19,23,65,53,47,39,15,26,62,32,31,56,29,40,11 --output demo.png

serve: install ## Serve the demo's model, with a page at http://127.0.0.1:8000
	@$(BIN)/systolic serve google/ddpm-cifar10-32 --scheduler dpm --steps 25 --dtype f32 $(OPTIONS)

test: test-c test-host test-xla test-jax ## Run the next four

test-c: $(VENV)/requirements.txt ## Run the C tests
	$(call c_tests,c)

test-host: install ## Run the Python tests on the host plugin
	SYSTOLIC_PLUGIN=host $(PYTEST) $(PARALLEL) -m "not install and not slow"

# Most of the time goes to LLVM, which is quicker without optimising. XLA's own passes all run, and test-slow has both.
ON_XLA := SYSTOLIC_PLUGIN=xla-cpu XLA_FLAGS=--xla_backend_optimization_level=0 $(PYTEST) $(PARALLEL) -m "not slow"
# On XLA these take minutes, mostly in Dynamo and in Python, and so they are left to test-slow.
WHOLE_MODELS := $(addprefix tests/python/,models training pipelines/test_savings.py \
	$(addprefix compile/,test_models.py test_quantized.py test_retracing.py))

test-xla: install ## Run the tests of ops, the device, pipelines and compiling on XLA's CPU plugin
	$(ON_XLA) $(addprefix tests/python/,ops conformance device pipelines compile properties/test_chains.py) \
		$(addprefix tests/python/adapters/,test_hugging_face.py test_safetensors.py) \
		$(addprefix --ignore ,$(WHOLE_MODELS) tests/python/device/test_disk_cache.py)

test-jax: install ## Run JAX on the host plugin, against its CPU backend
	$(PYTEST) $(PARALLEL) -m "not slow" tests/python/jax_plugin

test-slow: install ## Run the Python tests that are marked slow, on both plugins, and those of whole models on XLA
	SYSTOLIC_PLUGIN=host $(PYTEST) $(PARALLEL) -m slow
	SYSTOLIC_PLUGIN=xla-cpu $(PYTEST) $(PARALLEL) -m slow --ignore tests/python/chips
	$(ON_XLA) $(WHOLE_MODELS)
	$(PYTEST) $(PARALLEL) -m slow tests/python/jax_plugin

test-page: install ## Test the server's page in headless Chromium
	@sh tests/python/server/need_chromium.sh
	@$(call requirements,$(call extra,browser)) | $(PIP) -r /dev/stdin
	SYSTOLIC_PLUGIN=host $(PYTEST) tests/python/server/test_page.py

# libtpu stays out of .venv, where JAX would load it.
build/libtpu: | $(BIN)/python
	$(PIP) --no-deps --target $@ libtpu

test-libtpu: install $(if $(TPU_LIBRARY_PATH),,build/libtpu) ## Compile three pipelines for a TPU with libtpu, with no chip and no network
	$(CONFIGURE) -B build/c -DSYSTOLIC_BINDING=OFF
	$(BIN)/cmake --build build/c --target tpu_compile
	SYSTOLIC_PLUGIN=host $(PYTEST) tests/python/tpu/test_libtpu.py

test-install: install $(filter wheel,$(INSTALLS)) ## Install the wheel, an sdist and a git URL beside the second release of PyTorch
	OTHER_TORCH=$(SECOND) $(PYTEST) $(INSTALLS:%=tests/python/install/test_install.py::test_%) \
		$(if $(filter sdist,$(INSTALLS)),tests/python/docs/test_notebook.py::test_it_runs_from_nothing)

test-second: ## Run `make test` on the second release of PyTorch
	$(MAKE) test TORCH=$(SECOND)

conformance-ops: install ## Run PyTorch's OpInfo database against the CPU; without OPTIONS, write docs/reference/conformance.md
	PYTHONPATH=tests/python $(BIN)/python -m conformance $(or $(OPTIONS),--page docs/reference/conformance.md)

conformance-growth: install ## List the ops whose time or memory grows faster than on the CPU; it fails on any
	PYTHONPATH=tests/python $(BIN)/python -m growth $(OPTIONS)

conformance-stablehlo: $(VENV)/requirements.txt ## Run the tests of the checkout STABLEHLO=...; without OPTIONS, write docs/reference/stablehlo.md
	@test -n "$(STABLEHLO)" || { echo "Name a checkout of openxla/stablehlo: make $@ STABLEHLO=..."; exit 1; }
	$(CONFIGURE) -B build/c -DSYSTOLIC_BINDING=OFF
	$(BIN)/cmake --build build/c --target run_program
	PYTHONPATH=tests/python $(BIN)/python -m stablehlo_suite "$(STABLEHLO)" $(or $(OPTIONS),--page docs/reference/stablehlo.md)

CHECKOUTS = $(if $(DIFFUSERS),--diffusers "$(DIFFUSERS)")$(if $(PEFT), --peft "$(PEFT)")$(if $(TRANSFORMERS), --transformers "$(TRANSFORMERS)")

conformance-libraries: install ## Run the tests of the checkouts DIFFUSERS=, PEFT= and TRANSFORMERS=; without OPTIONS, write docs/reference/libraries.md
	@test -n '$(CHECKOUTS)' || { echo "Name a checkout: make $@ DIFFUSERS=... PEFT=... TRANSFORMERS=..."; exit 1; }
	@$(call requirements,$(call extra,suites)) | $(PIP) -r /dev/stdin
	PYTHONPATH=tests/python $(BIN)/python -m library_suites $(CHECKOUTS) $(or $(OPTIONS),--page docs/reference/libraries.md)

test-arm: $(VENV)/requirements.txt ## Build the C core for 64-bit Arm, and run the kernels' tests under QEMU
	@sh tests/c/need_arm_tools.sh
	$(call c_tests,arm,--toolchain cmake/aarch64.cmake,--tests-regex '^(base|kernels)_')

conformance: conformance-ops conformance-growth $(if $(STABLEHLO),conformance-stablehlo) $(if $(CHECKOUTS),conformance-libraries) test-slow test-page test-install test-second test-arm ## Run the checks that are too slow for `make test`

sanitize: $(VENV)/requirements.txt ## Run the C tests under AddressSanitizer and UBSan, and those of threads under ThreadSanitizer
	$(call c_tests,sanitize,'-DSYSTOLIC_SANITIZE=address$(COMMA)undefined')
	$(CONFIGURE) -B build/threads -DSYSTOLIC_BINDING=OFF -DSYSTOLIC_SANITIZE=thread
	$(BIN)/cmake --build build/threads --target $(THREADED)
	$(FIXED_ADDRESSES) $(BIN)/ctest --test-dir build/threads --output-on-failure --no-tests=error -R '$(subst $() ,|,$(THREADED))'

COMMA := ,
THREADED := api_test_engine aten_test_threads base_test_pool runtime_test_backlog
# Older ThreadSanitizers fail at the start under newer kernels' random addresses. Containers may forbid turning those off.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)
C_FILES = $(shell find bench examples include src tests/c -name '*.[ch]' -o -name '*.cpp' -o -name '*.hpp')

lint: $(VENV)/linters.txt ## Check the layout, and run clang-format, clang-tidy, ruff and mypy
	$(BIN)/python tools/layout.py
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(CONFIGURE) -B build/lint -DSYSTOLIC_UNITY=OFF
	sed -n 's/^ *"file": "\(.*\)",*$$/\1/p' build/lint/compile_commands.json | sort -u | \
		xargs -d '\n' -n 1 -P $(JOBS) $(BIN)/clang-tidy -p build/lint --quiet --extra-arg=-Wno-unknown-warning-option
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

format: $(VENV)/linters.txt ## Format the C, C++ and Python
	@$(BIN)/clang-format -i $(C_FILES)
	$(BIN)/ruff check --select I --fix --quiet
	$(BIN)/ruff format

bench: install ## Run the benchmarks of docs/reference/performance.md, and write their figures into it
	@$(call requirements,$(call extra,bench) + $(call extra,peers) * $(PEERS)) | $(PIP) -r /dev/stdin
	$(CONFIGURE) -B build/bench -DSYSTOLIC_BINDING=OFF
	$(BIN)/cmake --build build/bench --target kernel_bench
	@$(BIN)/python -m bench.page

bench-jax: install ## Race the CPU backend of JAX
	@$(BIN)/python -m bench.jax_race $(OPTIONS)

clean: ## Remove what was built; .venv stays
	rm -rf build dist demo.png .venv*/installed

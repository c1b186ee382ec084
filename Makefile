# make run [DATA=path] [ARGS="--epochs 50"]   build for this machine, then train a GIN
# make install                                build for this machine, with every optional package
# make build                                  build every back end, with the tools of development
# make test                                   build, then run the tests
# make machine-code                           build, then read the kernels' registers and accesses
# make lint                                   ruff, mypy and clang-format
# make gpu-check [PARTS=first]                check on the GPU, offline: docs/gpu.md
# make gpu-build [GPU_PYTHON=python3.12]      build for a check on another machine
PYTHON ?= python3
# Resolved before .venv joins PATH.
BASE_PYTHON := $(shell command -v $(PYTHON))
DATA ?=
ARGS ?=
PARTS ?=
OUT ?=
BUILD :=
EARLIER :=
GPU_PYTHON ?= python3.12

export PATH := $(CURDIR)/.venv/bin:$(PATH)
MAKEFLAGS += --no-print-directory
BIN := .venv/bin
# Python compiles the few files that it imports, so pip need not compile them all.
PIP := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check
TOOLS := "setuptools>=77" scikit-build-core pybind11 cmake ninja
CPU_TORCH := torch==2.13.0+cpu
NATIVE := $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
# Where .venv finds these two, which may be among the packages of $(PYTHON).
SITES = $(shell $(BIN)/python -c "import importlib.metadata as m; \
	print(*(m.distribution(name).locate_file('') for name in ('pybind11', 'torch')), sep=':')")

# What this machine loads; and what was built before, so that no library goes stale.
OWN = native$$(for file in gnnops/lib/*.so; do test -f $$file && printf ";%s" $$(basename $$file .so); done)
BACKENDS := all
# $(call prepare,EXTRA,BACKENDS,TARGETS) compiles while pip installs an extra.
prepare = $(MAKE) configure BACKENDS="$2" && $(MAKE) -j2 compile .venv/with-$1 TARGETS="$3"

.PHONY: run install build test machine-code gpu-check gpu-build lint format configure compile clean

# Generated molecules need no optional package. Other data or options may need any.
run:
	+@$(call prepare,$(if $(DATA)$(ARGS),all,none),$(OWN))
	$(BIN)/gnnops train $(if $(DATA),"$(DATA)",motifs --epochs 10) --model gin $(ARGS)

install:
	+@$(call prepare,all,$(OWN))

build:
	+@$(call prepare,dev,all)

test:
	+@$(call prepare,dev,all,test_libraries)
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

machine-code: build
	$(BIN)/python -m benchmarks.check.machine_code

# Makes no .venv, as the machine may be offline. Without one, it uses the packages of $(PYTHON).
gpu-check:
	env $(PYTHON) -m benchmarks.check $(PARTS) $(if $(OUT),--out "$(OUT)") \
		$(if $(BUILD),--build "$(BUILD)") $(if $(EARLIER),--earlier "$(EARLIER)") $(ARGS)

# The other Python lends only its headers. Those of torch and pybind11 suit every version.
gpu-build: | .venv/has-tools
	export PYTHONPATH="$(SITES)" TORCH_CUDA_ARCH_LIST="$${TORCH_CUDA_ARCH_LIST:-9.0}" \
		&& python=$$($(GPU_PYTHON) -c "import sys; print(sys.executable)") \
		&& $(BIN)/cmake -S . -B build/gpu-build -G Ninja -DPython_EXECUTABLE="$$python" \
			-DCMAKE_INSTALL_PREFIX="$(CURDIR)/build/gpu-build/tree" \
		&& $(BIN)/cmake --build build/gpu-build --target install/strip
	@test -f build/gpu-build/tree/gnnops/lib/cuda.so \
		|| { echo "No CUDA kernels were built. They need nvcc 12 or later on PATH." >&2; exit 1; }
	tar -C build/gpu-build/tree -czf build/gpu-build.tar.gz gnnops

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: .venv/with-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(NATIVE)

# CMake keeps the tools that it first found, so it starts afresh when one of them has changed.
configure: | .venv/has-tools
	@mkdir -p build
	@{ command -v nvcc && nvcc --version; $(CXX) --version; echo "$$CUDACXX $$CUDAHOSTCXX"; \
		$(BIN)/python -c "import importlib.metadata as m; t = m.distribution('torch'); \
			print(t.version, t.locate_file(''))"; } > build/tools.new 2>&1
	@cmp -s build/tools.new build/tools || rm -rf build/CMakeCache.txt build/CMakeFiles gnnops/lib/cuda.so
	@$(BIN)/cmake -S . -B build -G Ninja -DCMAKE_INSTALL_PREFIX="$(CURDIR)" -DGNNOPS_OWN_CARDS=ON \
		-DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" -DGNNOPS_BACKENDS="$(BACKENDS)" > /dev/null
	@mv build/tools.new build/tools

# Incremental, and installs the libraries into gnnops/. Ninja is not to share make's two jobs.
compile:
	@echo "Compiling the kernels. The first time takes some minutes."
	@MAKEFLAGS= $(BIN)/cmake --build build --target all $(TARGETS) -- $$(test -t 1 || echo --quiet)
	@$(BIN)/cmake --install build > /dev/null

.venv/with-%: pyproject.toml | .venv/has-tools
	@CMAKE_ARGS=-DGNNOPS_BACKENDS= $(PIP) --no-build-isolation --editable ".$(filter-out [none],[$*])"
	@touch $@

# Takes the torch that $(PYTHON) has; else the CUDA build with a GPU, and the CPU build without.
# With that torch, pip sees the packages beside it, and so puts none of their programs in .venv.
.venv/has-tools:
	@echo "Installing torch and the build tools into .venv."
	@test -x $(BIN)/python || $(BASE_PYTHON) -m venv .venv
	@site=$$($(BASE_PYTHON) -c "import torch; print(torch.__path__[0].rpartition('/')[0])" 2>/dev/null) \
		&& echo "$$site" > $$($(BIN)/python -c "import site; print(site.getsitepackages()[0])")/torch.pth \
		|| true
	@$(BIN)/python -c "import torch" 2>/dev/null \
		|| if nvidia-smi -L >/dev/null 2>&1; then $(PIP) "torch>=2.11"; \
		else $(PIP) $(CPU_TORCH) 2>/dev/null \
			|| $(PIP) $(CPU_TORCH) --index-url https://download.pytorch.org/whl/cpu; fi
	@$(PIP) $(TOOLS)
	@test -x $(BIN)/cmake -a -x $(BIN)/ninja || $(PIP) --ignore-installed cmake ninja
	@touch $@

clean:
	rm -rf build gnnops/lib gnnops/*.so

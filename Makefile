# make run [DATA=path] [ARGS="--epochs 50"]   build, then train a GIN
# make test                                   build, then run the tests
# make machine-code                           build, then read the kernels' registers and loads
# make lint                                   ruff, mypy and clang-format
# make gpu-check [PARTS="tests float32"]      build offline, then check on the GPU: docs/gpu.md
PYTHON ?= python3
# Resolved before .venv joins PATH.
BASE_PYTHON := $(shell command -v $(PYTHON))
DATA ?=
ARGS ?=
PARTS ?=
OUT ?=

export PATH := $(CURDIR)/.venv/bin:$(PATH)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
CPU_TORCH := torch==2.13.0+cpu
NATIVE := $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: run test gpu-check machine-code lint format build clean

run: build
	$(BIN)/gnnops train $(if $(DATA),"$(DATA)",motifs --epochs 10) --model gin $(ARGS)

test: build
	$(BIN)/cmake --build build --target simt simt_overrun simt_race
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

# Makes no .venv, as the machine may be offline. Without one, it uses the packages of $(PYTHON).
gpu-check:
	env $(PYTHON) -m benchmarks.check $(PARTS) $(if $(OUT),--out "$(OUT)") $(ARGS)

machine-code: build
	$(BIN)/python -m benchmarks.check.machine_code

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: .venv/installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(NATIVE)

# Incremental, and installs the libraries into gnnops/.
build: build/build.ninja
	$(BIN)/cmake --build build --target install

build/build.ninja: .venv/installed
	$(BIN)/cmake -S . -B build -G Ninja -DCMAKE_INSTALL_PREFIX="$(CURDIR)" \
		-DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"

# pip builds no kernels here, since `build` does.
.venv/installed: pyproject.toml | .venv/has-torch
	$(PIP) "setuptools>=77" scikit-build-core pybind11 cmake ninja
	CMAKE_ARGS=-DGNNOPS_BACKENDS= $(PIP) --no-build-isolation --editable ".[dev]"
	touch $@

# Takes the torch that $(PYTHON) has; else the CUDA build with a GPU, and the CPU build without.
.venv/has-torch:
	test -x $(BIN)/python || $(BASE_PYTHON) -m venv .venv
	site=$$($(BASE_PYTHON) -c "import torch; print(torch.__path__[0].rpartition('/')[0])" 2>/dev/null) \
		&& echo "$$site" > $$($(BIN)/python -c "import site; print(site.getsitepackages()[0])")/torch.pth \
		|| true
	$(BIN)/python -c "import torch" 2>/dev/null \
		|| if nvidia-smi -L >/dev/null 2>&1; then $(PIP) "torch>=2.11"; \
		else $(PIP) $(CPU_TORCH) 2>/dev/null \
			|| $(PIP) $(CPU_TORCH) --index-url https://download.pytorch.org/whl/cpu; fi
	touch $@

clean:
	rm -rf build gnnops/lib gnnops/*.so

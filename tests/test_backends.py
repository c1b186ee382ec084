"""Runs the tests marked `kernel` on the back ends that this process did not load."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from gnnops._backends import SIMD

ROOT = Path(__file__).parents[1]
SHIMS = ROOT / "build" / "tests" / "simt"
LEVELS = ["baseline", "avx2", "avx512"]
SORT_TEST = "tests/test_graph.py::test_plan_is_a_stable_sort"


def run_tests(*arguments, **environment):
    command = [sys.executable, "-m", "pytest", "-qxs", "-p", "no:cacheprovider"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | environment
    done = subprocess.run(
        [*command, *arguments],
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


run_kernel_tests = partial(run_tests, "-m=kernel")


def shim(library):
    """The option and the environment that put this library in place of the CPU's kernels."""
    path = SHIMS / f"{library}.so"
    assert path.exists(), f"{path} is missing; `make test` builds it"
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")  # ASan must find the C++ runtime at start-up
    ]
    return f"--kernels={path}", {
        "LD_PRELOAD": " ".join(runtimes),
        # Fresh memory reads as NaN, so that an output left unwritten fails its comparison.
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:alloc_dealloc_mismatch=0:"
        "quarantine_size_mb=16:malloc_fill_byte=255:max_malloc_fill_size=16777216",
    }


def run_under_shim(library, *tests):
    option, environment = shim(library)
    return run_tests(*tests, option, "-m=kernel and not triton", **environment)


@pytest.mark.parametrize("level", LEVELS[: LEVELS.index(SIMD)])
def test_lower_simd_level(level):
    status, output = run_kernel_tests(ATEN_CPU_CAPABILITY=level.replace("baseline", "default"))
    assert status == 0, output[-6000:]


@pytest.mark.kernel
def test_the_level_that_torch_was_given_is_in_use():
    given = os.environ.get("ATEN_CPU_CAPABILITY", SIMD).replace("default", "baseline")
    assert f"{given}.so" in Path("/proc/self/maps").read_text()


def test_cuda_kernels_under_the_shim():
    status, output = run_under_shim("simt")
    assert status == 0, output[-6000:]


def test_triton_kernels_in_the_interpreter():
    status, output = run_kernel_tests(
        "--kernels=triton", "-m=kernel and triton", TRITON_INTERPRET="1"
    )
    assert status == 0, output[-6000:]


def test_shim_catches_a_write_out_of_bounds():
    status, output = run_under_shim("simt_overrun", SORT_TEST)
    assert status != 0
    assert "heap-buffer-overflow" in output
    assert "WRITE of size 4" in output


def test_shim_catches_a_removed_barrier():
    status, output = run_under_shim("simt_race", SORT_TEST)
    assert status != 0
    assert "AssertionError" in output or "ERROR: AddressSanitizer" in output, output[-6000:]

"""Fuzzes the readers, Graph and collate under AddressSanitizer: `python -m tests.fuzz`.

It first builds the baseline kernels and the native module with the sanitiser, in build/asan.
An input follows from its target and its seed, so `--first SEED` starts with one that failed.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "asan"
SITE = BUILD / "site"


def build():
    """Makes a copy of the package that holds no libraries but the sanitised ones."""
    settings = {
        "Python_EXECUTABLE": sys.executable,
        "GNNOPS_BACKENDS": "baseline",
        "CMAKE_CUDA_COMPILER": "NOTFOUND",
        "CMAKE_BUILD_TYPE": "None",
        "CMAKE_CXX_FLAGS": "-O1 -g1 -fsanitize=address -fno-omit-frame-pointer",
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    shutil.rmtree(SITE, ignore_errors=True)
    shutil.copytree(ROOT / "gnnops", SITE / "gnnops", ignore=shutil.ignore_patterns("*.so"))
    for arguments in (
        ["-S", ROOT, "-B", BUILD, "-G", "Ninja", *options],
        ["--build", BUILD],
        ["--install", BUILD, "--prefix", SITE],
    ):
        subprocess.run(["cmake", *arguments], check=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    build()
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")  # ASan must find the C++ runtime at start-up
    ]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0:malloc_context_size=0",
        "ATEN_CPU_CAPABILITY": "default",
        "PYTHONMALLOC": "malloc",  # so that the sanitiser sees the objects that _C walks
        "PYTHONPATH": f"{SITE}{os.pathsep}{ROOT}",
    }
    progress = BUILD / "input.txt"
    progress.unlink(missing_ok=True)
    command = ["-m", "tests.fuzz.run", str(options.seconds), str(options.first), progress]
    status = subprocess.run([sys.executable, *command], cwd=SITE, env=environment).returncode
    if progress.exists():
        print(f"crashed or hung on: {progress.read_text()}")
    return status


sys.exit(main())

"""Loads the kernel libraries.

A library that does not load is recorded, not raised, so that `gnnops info` can still say what is
wrong. Its ops raise when they are called.
"""

from pathlib import Path
from typing import NoReturn

import torch

from gnnops._watch import Report

_REBUILD = "reinstall gnnops from source"
_LEVELS = {"AVX512": "avx512", "AVX2": "avx2"}

SIMD = _LEVELS.get(torch.backends.cpu.get_cpu_capability(), "baseline")
"""The CPU kernels in use. They follow PyTorch's choice, which ATEN_CPU_CAPABILITY overrides."""

PROCESSOR = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
"""Its name and its instructions, as far as this version of PyTorch tells them."""


def _path(name: str) -> Path:
    return Path(__file__).parent / "lib" / f"{name}.so"


def _load(name: str, if_missing: str) -> str | None:
    path = _path(name)
    if not path.exists():
        return if_missing
    try:
        torch.ops.load_library(str(path))
    except OSError as error:
        return (
            f"{path} does not load under torch {torch.__version__} ({error.__cause__ or error}); "
            f"use torch 2.11 or later, and {_REBUILD}"
        )
    return None


MISSING: dict[str, str | None] = {
    "cpu": _load(SIMD, f"the {SIMD} kernels are not built; {_REBUILD}, or run `make build`"),
    "cuda": _load(
        "cuda", f"gnnops was built without CUDA; put nvcc 12 or later on PATH and {_REBUILD}"
    )
    if torch.version.cuda
    else f"torch {torch.__version__} is not a CUDA build; install one",
}
"""For each device type, why it has no kernels, or None if it has."""


def no_kernel(op: str, device: torch.device) -> RuntimeError:
    reason = MISSING.get(device.type) or "move the tensors to 'cpu' or 'cuda'"
    return RuntimeError(f"gnnops.{op} has no kernel for {device.type}: {reason}")


def raise_reason(error: RuntimeError) -> NoReturn:
    """An op can only say that it was interrupted. This raises the reason, such as Ctrl-C."""
    try:
        if "gnnops was interrupted" in str(error):
            native.raise_interruption()
    except BaseException as reason:
        raise reason from None
    raise error


class _Unavailable:
    def __init__(self, error: ImportError) -> None:
        self._cause = f"the native module of gnnops does not load ({error}); {_REBUILD}"

    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError(self._cause)


try:
    import gnnops._C as native
except ImportError as error:
    native = _Unavailable(error)  # type: ignore[assignment]
else:
    native.watch([str(_path(name)) for name in (SIMD, "cuda")], Report)

__all__ = ["MISSING", "PROCESSOR", "SIMD", "native", "no_kernel", "raise_reason"]

"""What is installed, and what is wrong with it."""

import platform
from importlib import metadata
from typing import Any

import torch

from gnnops._backends import MISSING, SIMD, native
from gnnops._version import __version__
from gnnops.ops.aggregate import aggregate
from gnnops.references import compare_families


def report(check: bool = False) -> dict[str, Any]:
    """Versions, kernels and a list of `problems`, found by running an op on each device.

    With `check`, every family of ops is also compared with a reference there, and `checks` has each
    one's largest error in each dtype.
    """
    problems: list[str] = []
    checks: dict[str, Any] = {}
    build: dict[str, Any] = {}
    try:
        build = {
            "compiler": native.compiler,
            "built_against_torch": native.torch_version,
            "nvcc": native.cuda_version or None,
            "cuda_architectures": native.cuda_architectures.split(),
        }
    except RuntimeError as error:
        problems.append(str(error))
    gpus = range(torch.cuda.device_count())
    for device in ["cpu", *(f"cuda:{index}" for index in gpus)]:
        if problem := problem_on(torch.device(device)):
            problems.append(problem)
        elif check:
            checks[device], faults = compare_families(torch.device(device))
            problems += faults
    return {
        "gnnops": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torch_geometric": _version("torch_geometric"),
        "triton": _version("triton"),
        **build,
        "simd": SIMD,
        "threads": torch.get_num_threads(),
        "cuda_kernels": f"not loaded: {MISSING['cuda']}" if MISSING["cuda"] else "loaded",
        "gpus": [_describe_gpu(index) for index in gpus],
        **({"checks": checks} if check else {}),
        "problems": problems,
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _describe_gpu(index: int) -> str:
    try:
        major, minor = torch.cuda.get_device_capability(index)
    except RuntimeError:  # torch counts a card even if its driver is too old, which `problems` says
        return f"cuda:{index} (does not start)"
    return f"{torch.cuda.get_device_name(index)} (sm_{major}{minor})"


def problem_on(device: torch.device) -> str | None:
    """Why the kernels do not run on `device`, if they do not."""
    if MISSING[device.type]:
        return MISSING[device.type]
    try:
        x, edges = torch.tensor([1.0, 2.0]), torch.tensor([[0, 1], [1, 1]])
        found = aggregate(x.to(device), edges.to(device)).tolist()
    except RuntimeError as error:
        advice = "; rebuild with this card in TORCH_CUDA_ARCH_LIST and an nvcc that fits the driver"
        return f"the kernels fail on {device} ({error}){advice if device.type == 'cuda' else ''}"
    return None if found == [0, 3] else f"the kernels give {found} on {device}, not [0, 3]"

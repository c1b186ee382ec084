"""Refusing what a device cannot hold, before anything is allocated."""

import torch

from gnnops._backends import native


def memory_of(device: torch.device | None) -> tuple[str, int]:
    """The words for what holds the memory of `device`, by default the host; and its bytes."""
    if device is not None and device.type == "cuda":
        return f"{device} has", torch.cuda.get_device_properties(device).total_memory
    return "this process may use", native.host_memory()


def require_memory(
    needed: float, what: str, device: torch.device | None = None, advice: str = ""
) -> None:
    """Raises a MemoryError unless `device` has `needed` bytes in all."""
    holder, total = memory_of(device)
    if needed > total:
        size, limit = native.describe_bytes(min(needed, 1e300)), native.describe_bytes(total)
        message = f"{what} would need {size}, but {holder} {limit}"
        raise MemoryError(f"{message}; {advice}" if advice else message)

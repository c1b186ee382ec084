"""Seeding that leaves the caller's random numbers alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

_HOST = torch.device("cpu")


@contextmanager
def seeded(seed: int, device: torch.device = _HOST) -> Iterator[None]:
    """Seeds PyTorch's generators for the host and `device`, and puts them back afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield

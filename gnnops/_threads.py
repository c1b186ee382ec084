"""Keeping small work on one thread."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

SMALL = 1 << 16
"""The elements up to which a second thread cannot pay."""

# Unlike torch.set_num_threads, this is cheap and holds for the calling thread alone.
_set_threads = getattr(ctypes.CDLL(None), "omp_set_num_threads", lambda _: None)


@contextmanager
def one_thread() -> Iterator[None]:
    """Some of PyTorch's ops start all threads for any size. Each start is a wait for all of them,
    which takes milliseconds when another program holds a core."""
    threads = torch.get_num_threads()
    _set_threads(1)
    try:
        yield
    finally:
        _set_threads(threads)


def cross_entropy(scores: Tensor, y: Tensor) -> Tensor:
    """`F.cross_entropy` that ignores the class -1, and starts no threads for a small batch."""
    if scores.is_cpu and scores.numel() <= SMALL and torch.get_num_threads() > 1:
        return _CrossEntropy.apply(scores, y)
    return F.cross_entropy(scores, y, ignore_index=-1)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, y: Tensor) -> Tensor:
        with one_thread(), torch.enable_grad():
            ctx.scores = scores.detach().requires_grad_()
            ctx.loss = F.cross_entropy(ctx.scores, y, ignore_index=-1)
        return ctx.loss.detach()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        with one_thread():
            return torch.autograd.grad(ctx.loss, ctx.scores, grad)[0], None

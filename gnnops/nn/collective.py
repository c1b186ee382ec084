"""Sums and statistics over the processes of `torch.distributed`."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return summed(grad)


def summed(x: Tensor) -> Tensor:
    """The sum of every process's x. All must call it, and run its backward, in the same order."""
    return _Sum.apply(x)


def merged_moments(count: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The number of rows in all processes, and each column's mean and biased variance over them.

    The arguments are this process's own, in float64. A process may have no rows.
    """
    own = count * torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
    counts, sums, squares = summed(own)
    divisor = counts.masked_fill(counts == 0, 1)
    mean = sums / divisor
    return counts[0].detach(), mean, (squares / divisor - mean.square()).clamp(min=0)

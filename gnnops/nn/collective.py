"""Sums and statistics over the processes of `torch.distributed`."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def _all_reduce(x: Tensor) -> Tensor:
    total = x.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return _all_reduce(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _all_reduce(grad)


def summed(x: Tensor) -> Tensor:
    """The sum of every process's x. All must call it, and run its backward, in the same order."""
    return _Sum.apply(x)


def moments(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The number of rows in all processes, and each column's mean and biased variance, in float64.

    A process may have no rows. Its own are centred first, so one exchange loses no accuracy.
    """
    count = x.new_ones(x.size(0), dtype=torch.float64).sum()
    centre = x.detach().sum(0) / count.clamp(min=1).to(x.dtype)
    centred = x - centre
    first, second, origin = (t.double() for t in (centred.sum(0), centred.square().sum(0), centre))
    own = (
        count.expand_as(first),
        first + count * origin,
        second + origin * (2 * first + count * origin),
    )
    counts, sums, squares = summed(torch.stack(own))
    mean, square = sums / counts.clamp(min=1), squares / counts.clamp(min=1)
    return counts[0].detach(), mean, (square - mean.square()).clamp(min=0)

"""A linear map for the shape that graph networks have: many rows, few channels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops.ops.dense import TILED, dense


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, on our own kernel where that is faster than PyTorch's."""
    if (
        TILED
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.dim() == 2
        and x.layout == torch.strided
        and weight.numel() <= 512 * 512  # stays in the second-level cache
        and not torch.is_autocast_enabled("cpu")
    ):
        return dense(x, weight, bias)
    return F.linear(x, weight, bias)

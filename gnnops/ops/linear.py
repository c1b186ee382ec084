"""A linear map for the shape that graph networks have: many rows, few channels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._backends import PROCESSOR, SIMD
from gnnops.ops.dense import TILED, dense

# PyTorch's product is MKL's, which on Intel's processors leaves ours a gain only on large inputs.
_INTEL = "Intel" in str(PROCESSOR.get("cpu_name", ""))
_NARROWEST, _LEAST_WORK = (48, 1 << 24) if _INTEL else (1, 1 << 20)
_LARGEST_MATRIX = 256 * 256  # stays in the second-level cache

THREADS_SMALL_PRODUCTS = not (_INTEL and SIMD == "avx512")
"""Whether MKL may start its threads for a few rows, which is slow beside a busy program."""


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, same_bits: bool = False
) -> Tensor:
    """`torch.nn.functional.linear`, on our own kernel where that is faster than PyTorch's.

    `same_bits` takes our kernel at any size, as it rounds a row alike wherever it lies in `x`.
    """
    if (
        TILED
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.dim() == weight.dim() == 2
        and x.layout == torch.strided
        and (same_bits or _pays(x, weight))
        and not torch.is_autocast_enabled("cpu")
    ):
        return dense(x, weight, bias)
    return F.linear(x, weight, bias)


def _pays(x: Tensor, weight: Tensor) -> bool:
    outputs, inputs = weight.shape
    if outputs * inputs > _LARGEST_MATRIX or outputs < _NARROWEST or inputs < _NARROWEST:
        return False
    # A compiler would specialise on the number of rows.
    return torch.compiler.is_compiling() or x.size(0) * outputs * inputs >= _LEAST_WORK

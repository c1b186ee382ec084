"""A linear map for the shape that graph networks have: many rows, few channels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._backends import SIMD
from gnnops._derivatives import Differentiable, Tensors
from gnnops._library import define_named
from gnnops._schema import Arguments

_LARGEST_MATRIX = 256 * 256  # stays in the second-level cache


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, on our own kernel where that is faster than ATen's GEMM."""
    if (
        SIMD == "avx512"
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.dim() == 2
        and x.layout == torch.strided
        and weight.numel() <= _LARGEST_MATRIX
        and not torch.is_autocast_enabled("cpu")
    ):
        return _linear(x=x, weight=weight, bias=bias)
    return F.linear(x, weight, bias)


def _fake_backward(a: Arguments) -> list[Tensor]:
    shapes = [a.weight.shape] + [a.x.shape] * a.for_x + [a.weight.shape[:1]] * a.for_bias
    return [a.x.new_empty(shape) for shape in shapes]


def _gradients(a: Arguments, grad: Tensor) -> Tensors:
    for_x, for_bias = "x" in a.needed, "bias" in a.needed
    found = _backward(grad=grad, x=a.x, weight=a.weight, for_x=for_x, for_bias=for_bias)
    return dict(zip(["weight"] + ["x"] * for_x + ["bias"] * for_bias, found, strict=True))


_linear = Differentiable(
    "linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor",
    lambda a: a.x.new_empty(a.x.size(0), a.weight.size(0)),
    inputs=("x", "weight", "bias"),
    gradients=_gradients,
    formula=lambda a: F.linear(a.x, a.weight, a.bias),
)
_backward = define_named(
    "linear_backward(Tensor grad, Tensor x, Tensor weight, bool for_x, bool for_bias) -> Tensor[]",
    _fake_backward,
)

"""Batch normalisation with its ReLU fused in."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from gnnops._derivatives import Differentiable, Tensors
from gnnops._library import define_named
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator, as_weight


def batch_norm(
    x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5, relu: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalises the columns of x [N, C] by the batch's own statistics.

    Returns the result, and for running averages the mean and biased variance, without gradient.
    """
    weight, bias = as_weight(weight, x), as_weight(bias, x)
    return _batch_norm(x=x, weight=weight, bias=bias, eps=eps, relu=relu)


def _fake(a: Arguments) -> tuple[Tensor, ...]:
    columns = [a.x.new_empty(a.x.size(1), dtype=accumulator(a.x.dtype)) for _ in range(2)]
    return a.x.new_empty(a.x.shape), *columns


def _keep(a: Arguments, output: tuple[Tensor, ...]) -> Tensors:
    _, mean, variance = output
    return {"x": a.x, "weight": a.weight, "bias": a.bias, "mean": mean, "variance": variance}


def _formula(a: Arguments) -> Tensor:
    centred = a.x.to(a.weight.dtype) - a.x.mean(0, dtype=a.weight.dtype)
    out = centred * (centred.square().mean(0) + a.eps).rsqrt() * a.weight + a.bias
    return (out.relu() if a.relu else out).to(a.x.dtype)


_INPUTS = ("x", "weight", "bias")

_batch_norm = Differentiable(
    "batch_norm(Tensor x, Tensor weight, Tensor bias, float eps, bool relu) "
    "-> (Tensor, Tensor, Tensor)",
    _fake,
    inputs=_INPUTS,
    keep=_keep,
    gradients=lambda a, grad: dict(zip(_INPUTS, _backward(a, grad=grad), strict=True)),
    formula=_formula,
)
_backward: Callable[..., Any] = define_named(
    "batch_norm_backward(Tensor grad, Tensor x, Tensor weight, Tensor bias, Tensor mean, "
    "Tensor variance, float eps, bool relu) -> (Tensor, Tensor, Tensor)",
    _fake,
)

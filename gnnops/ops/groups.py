"""Reductions by an index along any axis, and their gathers, on the CPU and with no plan.

The axes of the index stand for those of `src` from `start` on, and it is broadcast over the rest.
With `pointers`, its last axis holds the offsets at which runs of items begin.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from gnnops._compat import in_forward_mode
from gnnops._derivatives import Differentiable, Tensors
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator

SUM, MEAN, MAX, MIN, PRODUCT, FLOORED_MEAN = range(6)  # `Combine` in csrc/groups
DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.int32)

_MEANS = (MEAN, FLOORED_MEAN)


def _resized(a: Arguments) -> list[int]:
    return [a.size if axis == a.dim else size for axis, size in enumerate(a.src.shape)]


def _fake(a: Arguments) -> tuple[Tensor, Tensor]:
    shape = extra = _resized(a)
    inner = range(a.dim + 1 - a.start, a.index.dim())
    if a.combine in (SUM, PRODUCT):
        extra = [0]
    elif a.combine in _MEANS and not any(a.index.size(i) != 1 and a.index.stride(i) for i in inner):
        extra = shape[: a.dim + 1] + [1] * (len(shape) - a.dim - 1)
    return a.src.new_empty(shape), a.src.new_empty(extra, dtype=torch.long)


def _keep_index(a: Arguments, _: object = None) -> Tensors:
    """Of `src`, only the length is needed. Saving the index lets autograd see a write to it."""
    vars(a)["items"] = a.src.size(a.dim)
    return {"index": a.index}


def _keep(a: Arguments, output: tuple[Tensor, Tensor]) -> Tensors:
    src, extra = (a.src, output[0]) if a.combine == PRODUCT else (None, output[1])
    return _keep_index(a) | {"src": src, "extra": extra}


def _again(a: Arguments, op: Differentiable, src: Tensor, size: int, **more: int) -> Any:
    return op(
        src=src, index=a.index, dim=a.dim, start=a.start, size=size, pointers=a.pointers, **more
    )


def _gradients(a: Arguments, grad: Tensor) -> Tensors:
    if a.combine in (MAX, MIN):
        shape = [a.items + 1 if axis == a.dim else size for axis, size in enumerate(grad.shape)]
        return {
            "src": grad.new_zeros(shape).scatter_(a.dim, a.extra, grad).narrow(a.dim, 0, a.items)
        }
    if a.combine != PRODUCT:
        if a.combine in _MEANS:
            grad = (grad / a.extra.to(accumulator(grad.dtype))).to(grad.dtype)
        return {"src": _again(a, spread_by_index, grad, a.items)}
    product = a.extra
    if a.fused and math.isfinite((product / product).sum(dtype=accumulator(grad.dtype))):
        return {"src": _again(a, spread_by_index, grad * product, a.items).div_(a.src)}
    with torch.enable_grad():  # a factor is 0, or the product is out of range
        vars(a)["src"] = a.src.detach().requires_grad_()
        return {"src": torch.autograd.grad(_formula(a), a.src, grad)[0]}


def refuse_product_tangent(src: Tensor) -> None:
    """PyTorch's product by an index gives zeros for its derivative in forward mode."""
    if src.is_floating_point() and not is_compiling() and in_forward_mode():
        raise RuntimeError("gnnops has no derivative of scatter_mul in forward mode")


def _formula(a: Arguments) -> Tensor:
    if a.combine == PRODUCT:
        refuse_product_tangent(a.src)
        index = a.index[
            (None,) * a.start + (...,) + (None,) * (a.src.dim() - a.start - a.index.dim())
        ]
        return a.src.new_ones(_resized(a)).scatter_reduce(
            a.dim, index.expand_as(a.src), a.src, "prod"
        )
    padding = a.src.new_zeros([1 if axis == a.dim else n for axis, n in enumerate(a.src.shape)])
    return torch.cat([a.src, padding], a.dim).gather(a.dim, a.extra)


_WHERE = "Tensor src, Tensor index, int dim, int start, SymInt size"

# The second result is the item that gave each max or min, or the size of each group for a mean.
reduce_by_index: Differentiable = Differentiable(
    f"reduce_by_index({_WHERE}, int combine, bool pointers) -> (Tensor, Tensor)",
    _fake,
    inputs=("src",),
    keep=_keep,
    gradients=_gradients,
    formula=_formula,
    multilinear=lambda a: a.combine in (SUM, *_MEANS),
)
spread_by_index: Differentiable = Differentiable(
    f"spread_by_index({_WHERE}, bool pointers) -> Tensor",
    lambda a: a.src.new_empty(_resized(a)),
    inputs=("src",),
    keep=_keep_index,
    gradients=lambda a, grad: {"src": _again(a, reduce_by_index, grad, a.items, combine=SUM)[0]},
    multilinear=True,
)


def reduce_rows(src: Tensor, index: Tensor, size: int, combine: int, dim: int = 0) -> Tensor:
    """`reduce_by_index` for an index of one dimension."""
    where = {"index": index, "dim": dim, "start": dim, "pointers": False}
    return reduce_by_index(src=src, size=size, combine=combine, **where)[0]


def take_rows(src: Tensor, index: Tensor, dim: int = 0) -> Tensor:
    """`src.index_select(dim, index)`, whose gradient is `reduce_rows`."""
    return spread_by_index(
        src=src, index=index, dim=dim, start=dim, size=len(index), pointers=False
    )

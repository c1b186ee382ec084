"""Block-sparse products with the gather fused in. Each one's gradients are these same products."""

from typing import Any

import torch
from torch import Tensor

from gnnops._library import define_differentiable, use_triton
from gnnops.ops._dtypes import accumulator, autocast_product, require_alike
from gnnops.plans.pattern import Pattern


def gathered_matmul(x: Tensor, weight: Tensor, pattern: Pattern) -> Tensor:
    """out[s, q] = Σ x[s, p] · weight[w] over the pattern's entries: [S, P, Cin] → [S, Q, Cout]."""
    x, weight = checked_operands(x, weight, pattern.by_input, pattern.by_weight.size(1))
    return product(widened(x), widened(weight), *pattern).to(x.dtype)


def checked_operands(
    x: Tensor, weight: Tensor, by_input: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """x [S, P, Cin] and weight [count, Cin, Cout], in the dtype of their product."""
    x, weight = autocast_product(x), autocast_product(weight)
    for name, tensor in (("x", x), ("weight", weight)):
        if tensor.dim() != 3:
            raise ValueError(f"{name} must have three dimensions, not shape {list(tensor.shape)}")
    require_alike(
        by_input.device,
        x=(x, (x.size(0), by_input.size(1), x.size(2))),
        weight=(weight, (count, x.size(2), weight.size(2))),
    )
    return x, weight


def widened(x: Tensor) -> Tensor:
    """The CPU multiplies half types in float32. The GPU's tensor cores take them as they are."""
    return x.to(accumulator(x.dtype)) if x.is_cpu else x


def mix(x: Tensor, matrix: Tensor) -> Tensor:
    """out[s] = matrix · x[s], for a constant matrix."""
    matrix = matrix.to(x.dtype)
    return _mix(x, matrix) if x.is_cpu else torch.matmul(matrix, x)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.pattern = Pattern(*inputs[2:])


def _matmul_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight), (for_x, for_weight) = ctx.saved_tensors, ctx.needs_input_grad[:2]
    return (
        product(grad, weight.mT, *ctx.pattern.transposed()) if for_x else None,
        _gram(x, grad, *ctx.pattern) if for_weight else None,
    )


def _gram_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, y = ctx.saved_tensors
    return product(y, grad.mT, *ctx.pattern.transposed()), product(x, grad, *ctx.pattern)


_PATTERN = ", ".join(f"Tensor {name}" for name in Pattern._fields)

product = define_differentiable(
    f"gathered_matmul(Tensor x, Tensor weight, {_PATTERN}) -> Tensor",
    lambda x, weight, *tables: x.new_empty(x.size(0), tables[0].size(1), weight.size(2)),
    _save,
    _matmul_gradients,
)
# out[w] = Σ_s Σ x[s, p]ᵀ · y[s, q]
_gram = define_differentiable(
    f"gathered_gram(Tensor x, Tensor y, {_PATTERN}) -> Tensor",
    lambda x, y, *tables: x.new_empty(tables[2].size(1), x.size(2), y.size(2)),
    _save,
    _gram_gradients,
)
_mix: Any = define_differentiable(
    "mix(Tensor x, Tensor matrix) -> Tensor",
    lambda x, matrix: x.new_empty(x.size(0), matrix.size(0), x.size(2)),
    lambda ctx, inputs, output: setattr(ctx, "matrix", inputs[1]),
    lambda ctx, grad: (_mix(grad, ctx.matrix.T),),
)
use_triton("gathered_matmul", "gnnops.ops.gathered_triton")
use_triton("gathered_gram", "gnnops.ops.gathered_triton")

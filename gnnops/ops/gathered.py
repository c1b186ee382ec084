"""Block-sparse products with the gather fused in. Each one's gradients are these same products."""

import torch
from torch import Tensor

from gnnops._derivatives import Differentiable, Tensors
from gnnops._library import use_triton
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator, autocast_product, require_alike
from gnnops.plans.pattern import Pattern


def gathered_matmul(x: Tensor, weight: Tensor, pattern: Pattern) -> Tensor:
    """out[s, q] = Σ x[s, p] · weight[w] over the pattern's entries: [S, P, Cin] → [S, Q, Cout]."""
    x, weight = checked_operands(x, weight, pattern.by_input, pattern.by_weight.size(1))
    return product(widened(x), widened(weight), pattern).to(x.dtype)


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
    return _mix(x=x, matrix=matrix) if x.is_cpu else torch.matmul(matrix, x)


def product(x: Tensor, weight: Tensor, pattern: Pattern) -> Tensor:
    """`gathered_matmul` on operands that are checked and widened."""
    return _product(x=x, weight=weight, pattern=pattern)


def _product_gradients(a: Arguments, grad: Tensor) -> Tensors:
    by_output, by_input, by_weight = a.pattern
    # Only a second derivative reads the last table, and transposing that one takes a launch.
    back = Pattern(by_input, by_output, by_weight) if a.fused else a.pattern.transposed()
    return {
        "x": product(grad, a.weight.transpose(1, 2), back) if "x" in a.needed else None,
        "weight": _gram(x=a.x, y=grad, pattern=a.pattern) if "weight" in a.needed else None,
    }


_product = Differentiable(
    "gathered_matmul(Tensor x, Tensor weight, Pattern pattern) -> Tensor",
    lambda a: a.x.new_empty(a.x.size(0), a.pattern.by_output.size(1), a.weight.size(2)),
    inputs=("x", "weight"),
    gradients=_product_gradients,
    multilinear=True,
)
# out[w] = Σ_s Σ x[s, p]ᵀ · y[s, q]
_gram = Differentiable(
    "gathered_gram(Tensor x, Tensor y, Pattern pattern) -> Tensor",
    lambda a: a.x.new_empty(a.pattern.by_weight.size(1), a.x.size(2), a.y.size(2)),
    inputs=("x", "y"),
    gradients=lambda a, grad: {
        "x": product(a.y, grad.transpose(1, 2), a.pattern.transposed()),
        "y": product(a.x, grad, a.pattern),
    },
    multilinear=True,
)
_mix = Differentiable(
    "mix(Tensor x, Tensor matrix) -> Tensor",
    lambda a: a.x.new_empty(a.x.size(0), a.matrix.size(0), a.x.size(2)),
    inputs=("x",),
    adjoint=lambda a: {"matrix": a.matrix.T},
)
use_triton("gathered_matmul", "gnnops.ops.gathered_triton")
use_triton("gathered_gram", "gnnops.ops.gathered_triton")

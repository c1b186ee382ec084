"""The sum of one learned vector for each column of labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._derivatives import Differentiable, Tensors
from gnnops._library import define_named
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator
from gnnops.ops.aggregate import gather, reduce_over
from gnnops.plans.graph import plan_own_index

_MOST_READS = 1 << 22  # of labels, by the GPU kernel that reads them all for each row of weights


def embed(weight: Tensor, bias: Tensor, label: Tensor, starts: Tensor, limits: Tensor) -> Tensor:
    """out[r] = bias + Σ_c weight[starts[c] + label[r, c]], over the labels from 0 to limits[c] - 1.

    `label` is [rows, columns]. Every start plus its limit must lie within `weight`.
    """
    if label.is_floating_point():
        raise ValueError(f"label must hold integers, not {label.dtype}")
    named = {"weight": weight, "bias": bias, "label": label.long()}
    if (wide := accumulator(weight.dtype)) == weight.dtype:
        return _embed(**named, starts=starts, limits=limits)
    return embed(weight.to(wide), bias.to(wide), label, starts, limits).to(weight.dtype)


def _entries(a: Arguments) -> Tensor:
    """[rows × columns]: each label's row of the weights, or the one past their end."""
    known = (a.label >= 0) & (a.label < a.limits)
    return torch.where(known, a.label + a.starts, a.weight.size(0)).flatten()


def _formula(a: Arguments) -> Tensor:
    vectors = gather(F.pad(a.weight, (0, 0, 0, 1)), _entries(a))
    return vectors.unflatten(0, a.label.shape).sum(1) + a.bias


def _gradients(a: Arguments, grad: Tensor) -> Tensors:
    reads = a.label.numel() * a.weight.size(0)  # not an int if the sizes are symbolic
    if grad.is_cpu or (isinstance(reads, int) and reads <= _MOST_READS):
        table = _backward(a, grad=grad)
        return {"weight": table[:-1], "bias": table[-1]}
    # A GPU has no atomic sum that repeats, so with many labels it sorts them and gathers.
    plan = plan_own_index(_entries(a), a.weight.size(0) + 1)
    table = reduce_over(grad.repeat_interleave(a.label.size(1), 0), plan)
    return {"weight": table[:-1], "bias": grad.sum(0)}


_LABELS = "Tensor label, Tensor starts, Tensor limits"

_embed = Differentiable(
    f"embed(Tensor weight, Tensor bias, {_LABELS}) -> Tensor",
    lambda a: a.weight.new_empty(a.label.size(0), a.weight.size(1)),
    inputs=("weight", "bias"),
    keep=lambda a, _: {"weight": a.weight, "bias": a.bias, "label": a.label},
    gradients=_gradients,
    formula=_formula,
)
_backward = define_named(
    f"embed_backward(Tensor grad, Tensor weight, {_LABELS}) -> Tensor",
    lambda a: a.weight.new_empty(a.weight.size(0) + 1, a.weight.size(1)),
)

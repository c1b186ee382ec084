"""The sum over triples, on which all ops on listed tuples and on sets of marks rest."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._derivatives import Differentiable, Tensors
from gnnops._library import define_named
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator, autocast_all, per_row
from gnnops.ops.aggregate import reduce_over
from gnnops.plans.triples import Triples

_INPUTS = ("a", "b", "weight")


def triple_sum(
    a: Tensor,
    b: Tensor | None,
    triples: Triples,
    weight: Tensor | None = None,
    *,
    multiply: bool = False,
    relu: bool = False,
) -> Tensor:
    """out[t] = Σ over the triples (t, i, j) of weight[j] * ReLU(a[i] + b[j]), storing no term.

    `multiply` puts a product in place of the sum. `b`, `weight` and the ReLU are optional.
    """
    a, b = autocast_all(a, b)
    return _sum(a=a, b=b, weight=weight, triples=triples, multiply=multiply, relu=relu)


def _gradients(call: Arguments, grad: Tensor) -> Tensors:
    found: Tensors = {
        name: _backward(call, grad=grad, operand=operand)
        for operand, name in enumerate(_INPUTS)
        if name in call.needed
    }
    if (table := found.get("weight")) is not None:
        found["weight"] = table.unsqueeze(-1).flatten(1).sum(1)
    return found


def _formula(call: Arguments) -> Tensor:
    triples, wide = call.triples, accumulator(call.a.dtype)
    targets, firsts, seconds = triples.plans()

    def at_triples(table: Tensor, first: bool) -> Tensor:
        padded = F.pad(table.to(wide), [0, 0] * (table.dim() - 1) + [0, 1])
        return reduce_over(padded, (firsts if first else seconds).transposed())

    term = alone = at_triples(call.a, True)
    if call.b is not None:
        other = at_triples(call.b, False)
        term, alone = alone * other if call.multiply else alone + other, alone + other
    term = term.relu() if call.relu else term
    if call.weight is not None:
        term = term * per_row(at_triples(call.weight, False), term)
    whole = (triples.i < firsts.num_targets - 1) & (triples.j < seconds.num_targets - 1)
    return reduce_over(torch.where(per_row(whole, term), term, alone), targets).to(call.a.dtype)


def _fake_backward(call: Arguments) -> Tensor:
    rows = vars(call)[_INPUTS[call.operand]].size(0)
    dtype = accumulator(call.a.dtype) if call.operand == 2 else call.a.dtype
    return call.a.new_empty(rows, *call.a.shape[1:], dtype=dtype)


_PARAMETERS = "Tensor a, Tensor? b, Tensor? weight, Triples triples, bool multiply, bool relu"

_sum = Differentiable(
    f"triple_sum({_PARAMETERS}) -> Tensor",
    lambda call: call.a.new_empty(call.triples.t_offsets.size(0) - 1, *call.a.shape[1:]),
    inputs=_INPUTS,
    gradients=_gradients,
    formula=_formula,
    channels=("a", "b"),
)
_backward = define_named(
    f"triple_sum_backward(Tensor grad, {_PARAMETERS}, int operand) -> Tensor", _fake_backward
)

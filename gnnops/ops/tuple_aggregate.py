"""Message passing between k-tuples, with no tuple graph."""

from typing import Any

import torch
from torch import Tensor

from gnnops._library import define, define_differentiable
from gnnops.ops._dtypes import accumulator
from gnnops.ops._reductions import is_mean
from gnnops.ops._replay import replay_gradients
from gnnops.ops.aggregate import aggregate, gather, message_arguments
from gnnops.ops.tuple_space import SPACE_SCHEMA, TupleSpace, save_linear
from gnnops.plans.graph import PLAN_SCHEMA, Graph, Plan

_SCOPES = {"local": 0, "nonlocal": 1, "all": 2}


def tuple_aggregate(
    x: Tensor,
    space: TupleSpace,
    scope: str = "local",
    reduce: str = "sum",
    *,
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
    combine: str = "add",
    activation: str | None = None,
    include_self: bool = False,
) -> Tensor:
    """out[v, j] = reduce over w of x[v with w at position j] (Morris et al., 2020).

    Args:
        x: [T, ...].
        scope: which w count. "local": the source of each edge w → v_j. "nonlocal": the nodes with
            no such edge, v_j included. "all": every node of the graph.
        reduce: "sum" (or "add") or "mean".
        edge_weight, edge_attr, combine, activation: as in `aggregate`, for the local scope.
        include_self: put x[v] before the k sums, which saves a layer its concatenation.

    Returns:
        [T, k, ...], or [T, 1 + k, ...].
    """
    if not isinstance(space, TupleSpace):
        raise TypeError(f"space must be a gnnops.TupleSpace, not {type(space).__name__}")
    if scope not in _SCOPES:
        raise ValueError(f"scope must be 'local', 'nonlocal' or 'all', not {scope!r}")
    options = is_mean(reduce), include_self
    x, edge_weight, edge_attr, (_, *message) = message_arguments(
        x, edge_weight, edge_attr, reduce, combine, activation
    )
    structure = *space.layout(), *(space.graph if scope == "local" else space.distinct).plan
    if edge_weight is None and edge_attr is None and activation is None:
        return _sum(x, *structure, _SCOPES[scope], *options, False)
    if scope != "local":
        raise ValueError("edge_weight, edge_attr and activation need scope='local'")
    return _message(x, edge_weight, edge_attr, *structure, *options, *message)


def spread_locally(y: Tensor, space: TupleSpace) -> Tensor:
    """The adjoint of the local sums with `include_self`, [T, 1 + k, C] → [T, C].

    On an undirected graph, that is y[v, 0] plus the sum over j of y[:, 1 + j]'s local sum at j.
    """
    return _sum(y, *space.layout(), *space.graph.plan, _SCOPES["local"], False, True, True)


def _fake_sums(x: Tensor, starts: Tensor, own: bool) -> Tensor:
    return x.new_empty(x.size(0), starts.size(0) - 1 + int(own), *x.shape[1:])


def _fake_sum(x: Tensor, *args: Any) -> Tensor:
    own, adjoint = args[-2:]
    return x.new_empty(x.size(0), *x.shape[2:]) if adjoint else _fake_sums(x, args[1], own)


def _fake_message_backward(grad: Tensor, x: Tensor, *args: Any) -> list[Tensor]:
    shape = Plan(*args[6:12]).in_edges.size(0), *x.shape[1:]
    tables = [x.new_empty(shape, dtype=accumulator(x.dtype)) for wanted in args[-2:] if wanted]
    return [x.new_empty(x.shape), *tables]


def _save_message(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.arguments = inputs[3:]


def _message_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    _, for_weight, for_attr = ctx.needs_input_grad[:3]
    if torch.is_grad_enabled():
        return replay_gradients(
            lambda *inputs: _on_explicit_edges(*inputs, ctx.arguments),
            saved,
            ctx.needs_input_grad,
            grad,
        )
    found = _message_backward(grad, *saved, *ctx.arguments, for_weight, for_attr)
    return (
        found[0],
        found[1].unsqueeze(-1).flatten(1).sum(1) if for_weight else None,
        found[-1].to(grad.dtype) if for_attr else None,
    )


def _on_explicit_edges(*inputs: Any) -> Tensor:
    """The same result on a list of all edges between tuples, for higher derivatives only."""
    x, weight, attr, (ptr, starts, _, _, *plan, mean, own, multiply, relu) = inputs
    offsets, sources, edges = (tensor.long() for tensor in plan[:3])
    k, rows = starts.size(0) - 1, torch.arange(x.size(0), device=x.device)
    graph = torch.repeat_interleave(starts[k].diff())
    size, sums = ptr.diff().long()[graph], [x] if own else []
    for j in range(k):
        stride = size ** (k - 1 - j)
        node = ptr[graph] + (rows - starts[k][graph]) // stride % size
        degree = offsets.diff()[node]
        target = torch.repeat_interleave(degree)
        position = torch.arange(len(target), device=x.device)
        position += (offsets[node + 1] - degree.cumsum(0))[target]
        source = target + (sources[position] - node[target]) * stride[target]
        summed = aggregate(
            x,
            Graph(torch.stack([source, target]), x.size(0)),
            "mean" if mean else "sum",
            edge_weight=None if weight is None else gather(weight, edges[position]),
            edge_attr=None if attr is None else gather(attr, edges[position]),
            combine="mul" if multiply else "add",
            activation="relu" if relu else None,
        )
        sums.append(summed)
    return torch.stack(sums, 1)


_STRUCTURE = f"{SPACE_SCHEMA}, {PLAN_SCHEMA}"
_MESSAGE = (
    f"Tensor x, Tensor? edge_weight, Tensor? edge_attr, {_STRUCTURE}, "
    "bool mean, bool own, bool multiply, bool relu"
)

_sum: Any = define_differentiable(
    f"tuple_sum(Tensor x, {_STRUCTURE}, int scope, bool mean, bool own, bool adjoint) -> Tensor",
    _fake_sum,
    save_linear,
    lambda ctx, grad: (_sum(grad, *ctx.adjoint_arguments),),
)
_message = define_differentiable(
    f"tuple_message({_MESSAGE}) -> Tensor",
    lambda x, *args: _fake_sums(x, args[3], args[-3]),
    _save_message,
    _message_gradients,
)
_message_backward = define(
    f"tuple_message_backward(Tensor grad, {_MESSAGE}, bool for_weight, bool for_attr) -> Tensor[]",
    _fake_message_backward,
)

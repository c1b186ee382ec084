"""Message passing between k-tuples, with no tuple graph."""

from typing import Any

import torch
from torch import Tensor

from gnnops._derivatives import Differentiable, Tensors
from gnnops._library import define_named
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator, per_row
from gnnops.ops._optional import message_gradients
from gnnops.ops._reductions import is_mean
from gnnops.ops.aggregate import aggregate_copies, message_arguments, reduce_over
from gnnops.ops.triples import triple_sum
from gnnops.ops.tuple_space import Layout, TupleSpace, require_rows
from gnnops.plans.graph import Graph, Plan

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
            no such edge, v_j included. "all": every node of the graph. On a hop-limited space,
            only those w count that give one of its tuples.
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
    message = message_arguments(x, edge_weight, edge_attr, combine, activation)
    plain = edge_weight is None and edge_attr is None and activation is None
    if scope != "local" and not plain:
        raise ValueError("edge_weight, edge_attr and activation need scope='local'")
    if not space.is_dense:
        return _on_listed(message, space, scope, is_mean(reduce), include_self)
    shared = {
        "layout": space.layout(),
        "plan": (space.graph if scope == "local" else space.distinct).plan,
        "mean": is_mean(reduce),
        "own": include_self,
    }
    if plain:
        return _sum(**shared, x=x, scope=_SCOPES[scope], adjoint=False)
    return _message(**shared, **message)


def _on_listed(
    message: dict[str, Any], space: TupleSpace, scope: str, mean: bool, own: bool
) -> Tensor:
    x, listed, k = message["x"], space.listed(), space.k
    require_rows(x, space.num_tuples, "x", "tuple")
    if scope == "all":
        lines, reduce = [listed.lines(j) for j in range(k)], "mean" if mean else "sum"
        parts = [reduce_over(reduce_over(x, line, reduce), line.transposed()) for line in lines]
        return torch.stack([x, *parts] if own else parts, 1)
    plan = listed.sums(scope == "local", own)
    how = {"multiply": message["multiply"], "relu": message["relu"]}
    sums = triple_sum(x, message["edge_attr"], plan, message["edge_weight"], **how)
    if mean:
        sums = sums / per_row(plan.t_offsets.diff().clamp(min=1), sums)
    return sums.unflatten(0, (x.size(0), k + own))


def spread_locally(y: Tensor, space: TupleSpace) -> Tensor:
    """The adjoint of the local sums with `include_self`, [T, 1 + k, C] → [T, C].

    On an undirected graph, that is y[v, 0] plus the sum over j of y[:, 1 + j]'s local sum at j.
    """
    return local_sums(y, space.layout(), space.graph.plan, adjoint=True)


def local_sums(x: Tensor, layout: Layout, plan: Plan, adjoint: bool = False) -> Tensor:
    """The local sums with `include_self`, on a bare layout and plan."""
    scope = _SCOPES["local"]
    return _sum(x=x, layout=layout, plan=plan, scope=scope, mean=False, own=True, adjoint=adjoint)


def _fake_sums(a: Arguments) -> Tensor:
    return a.x.new_empty(a.x.size(0), a.layout.starts.size(0) - 1 + int(a.own), *a.x.shape[1:])


def _fake_message_backward(a: Arguments) -> list[Tensor]:
    shape, wide = (a.plan.num_edges, *a.x.shape[1:]), accumulator(a.x.dtype)
    tables = [a.x.new_empty(shape, dtype=wide) for wanted in (a.for_weight, a.for_attr) if wanted]
    return [a.x.new_empty(a.x.shape), *tables]


def _message_gradients(a: Arguments, grad: Tensor) -> Tensors:
    for_weight, for_attr = "edge_weight" in a.needed, "edge_attr" in a.needed
    grads = _message_backward(a, grad=grad, for_weight=for_weight, for_attr=for_attr)
    found = message_gradients(for_weight, for_attr, grads)
    # The kernel leaves both as tables of [E, ...], in the accumulator's dtype.
    if (table := found["edge_weight"]) is not None:
        found["edge_weight"] = table.unsqueeze(-1).flatten(1).sum(1)
    if (table := found["edge_attr"]) is not None:
        found["edge_attr"] = table.to(grad.dtype)
    return found


def _on_explicit_edges(a: Arguments) -> Tensor:
    """The same result on a list of all edges between tuples."""
    x, ptr, starts, plan = a.x, a.layout.ptr, a.layout.starts, a.plan
    offsets, sources, edges = plan.in_offsets.long(), plan.in_sources.long(), plan.in_edges.long()
    k, rows = starts.size(0) - 1, torch.arange(x.size(0), device=x.device)
    graph = torch.repeat_interleave(starts[k].diff())
    size, sums = ptr.diff().long()[graph], [x] if a.own else []
    for j in range(k):
        stride = size ** (k - 1 - j)
        node = ptr[graph] + (rows - starts[k][graph]) // stride % size
        degree = offsets.diff()[node]
        target = torch.repeat_interleave(degree)
        position = torch.arange(len(target), device=x.device)
        position += (offsets[node + 1] - degree.cumsum(0))[target]
        source = target + (sources[position] - node[target]) * stride[target]
        copies = Graph(torch.stack([source, target]), x.size(0))
        sums.append(aggregate_copies(a, x, copies, edges[position], "mean" if a.mean else "sum"))
    return torch.stack(sums, 1)


_MESSAGE = (
    "Tensor x, Tensor? edge_weight, Tensor? edge_attr, Layout layout, Plan plan, "
    "bool mean, bool own, bool multiply, bool relu"
)

_sum = Differentiable(
    "tuple_sum(Tensor x, Layout layout, Plan plan, int scope, bool mean, bool own, bool adjoint) "
    "-> Tensor",
    lambda a: a.x.new_empty(a.x.size(0), *a.x.shape[2:]) if a.adjoint else _fake_sums(a),
    inputs=("x",),
    adjoint=lambda a: {"adjoint": not a.adjoint},
    channels=("x",),
)
_message = Differentiable(
    f"tuple_message({_MESSAGE}) -> Tensor",
    _fake_sums,
    inputs=("x", "edge_weight", "edge_attr"),
    gradients=_message_gradients,
    formula=_on_explicit_edges,
    channels=("x", "edge_attr"),
)
_message_backward = define_named(
    f"tuple_message_backward(Tensor grad, {_MESSAGE}, bool for_weight, bool for_attr) -> Tensor[]",
    _fake_message_backward,
)

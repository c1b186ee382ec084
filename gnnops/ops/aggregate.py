"""Sparse aggregation and its dual, the dot product along edges."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._derivatives import Differentiable, Tensors
from gnnops._library import define_named
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator, as_weight, autocast_pair, per_row
from gnnops.ops._optional import message_gradients
from gnnops.ops._reductions import MAX, MEAN, NAMES, SUM, reduction
from gnnops.plans.graph import Graph, Plan, plan_groups, plan_own_index


def aggregate(
    x: Tensor,
    graph: Graph | Tensor,
    reduce: str = "sum",
    *,
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
    combine: str = "add",
    activation: str | None = None,
    self_weight: Tensor | float | None = None,
) -> Tensor:
    """Reduces the messages into each node, and stores none of them.

        out[v] = reduce over e = (u → v) of edge_weight[e] * activation(x[u] <combine> edge_attr[e])
                 + self_weight * x[v]

    Args:
        x: [sources, ...].
        graph: a `Graph`, or a plain `edge_index`, which is then planned on every call.
        reduce: "sum" (or "add"), "mean", "max" or "min". No edges give 0. On a tie, the first edge
            in the caller's order takes the whole gradient.
        edge_weight: [E], in the caller's edge order.
        edge_attr: [E, ...], with the trailing shape of `x`.
        combine: "add" or "mul".
        activation: None or "relu".
        self_weight: a number, a tensor of one element, or [N].

    Returns:
        [targets, ...], in the dtype of `x`.
    """
    named = message_arguments(x, edge_weight, edge_attr, combine, activation)
    if isinstance(self_weight, Tensor):
        self_weight = as_weight(self_weight, named["x"])
    elif self_weight is not None:
        self_weight = x.new_full((1,), self_weight, dtype=accumulator(named["x"].dtype))
    named["plan"] = (graph if isinstance(graph, Graph) else Graph(graph, x.size(0))).plan
    named["self_weight"], named["reduce"] = self_weight, reduction(reduce)
    return _aggregate.call(named)[0]


def message_arguments(
    x: Tensor, weight: Tensor | None, attr: Tensor | None, combine: str, activation: str | None
) -> dict[str, Any]:
    """The arguments that make a message, by their names in a schema and in the kernels' dtypes."""
    if combine not in ("add", "mul"):
        raise ValueError(f"combine must be 'add' or 'mul', not {combine!r}")
    if activation not in (None, "relu"):
        raise ValueError(f"activation must be None or 'relu', not {activation!r}")
    if attr is not None:
        x, attr = autocast_pair(x, attr)
    return {
        "x": x,
        "edge_weight": None if weight is None else as_weight(weight, x),
        "edge_attr": attr,
        "multiply": combine == "mul",
        "relu": activation is not None,
    }


def aggregate_copies(a: Arguments, x: Tensor, graph: Graph, edges: Tensor, reduce: str) -> Tensor:
    """Aggregates the message that `a` describes on `graph`, whose edge e copies edges[e]."""
    return aggregate(
        x,
        graph,
        reduce,
        edge_weight=None if a.edge_weight is None else gather(a.edge_weight, edges),
        edge_attr=None if a.edge_attr is None else gather(a.edge_attr, edges),
        combine="mul" if a.multiply else "add",
        activation="relu" if a.relu else None,
    )


def edge_dot(source: Tensor, target: Tensor, graph: Graph | Tensor) -> Tensor:
    """out[e] = <source[u], target[v]> for each edge e = (u → v), in the caller's order.

    `source` is [sources, ...] and `target` [targets, ...]; the product runs over all other axes.
    """
    source, target = autocast_pair(source, target)
    if not isinstance(graph, Graph):
        graph = Graph(graph, (source.size(0), target.size(0)))
    return _edge_dot(source=source, target=target, plan=graph.plan).to(source.dtype)


def reduce_over(x: Tensor, plan: Plan, reduce: str = "sum", weight: Tensor | None = None) -> Tensor:
    """`aggregate` on a bare plan."""
    return _aggregate(
        x=x,
        edge_weight=weight,
        edge_attr=None,
        self_weight=None,
        plan=plan,
        reduce=reduction(reduce),
        multiply=False,
        relu=False,
    )[0]


def gather(x: Tensor, index: Tensor) -> Tensor:
    """x[index], with a gradient that has the same bits on every run. A GPU trusts `index`."""
    return reduce_over(x, plan_own_index(index, x.size(0)).transposed())


def _fake(a: Arguments) -> tuple[Tensor, Tensor]:
    shape = (a.plan.num_targets, *a.x.shape[1:])
    return a.x.new_empty(shape), a.x.new_empty(shape if a.reduce >= MAX else 0, dtype=torch.int32)


def _fake_backward(a: Arguments) -> list[Tensor]:
    grad, edges = a.grad, a.plan.num_edges
    grads = [grad.new_empty(a.plan.num_sources, *grad.shape[1:])]
    if a.for_weight:
        grads.append(grad.new_empty(edges, dtype=accumulator(grad.dtype)))
    if a.for_attr:
        grads.append(grad.new_empty(edges, *grad.shape[1:]))
    return grads


def _keep(a: Arguments, output: tuple[Tensor, Tensor]) -> Tensors:
    reads_x = a.relu or a.edge_attr is not None or not a.needed <= {"x"}
    return {
        "x": a.x if reads_x else None,
        "edge_weight": a.edge_weight,
        "edge_attr": a.edge_attr,
        "self_weight": a.self_weight,
        "winner": output[1] if a.reduce >= MAX else None,
    }


def _is_sparse_product(a: Arguments) -> bool:
    return a.reduce < MAX and not a.relu and a.edge_attr is None and a.self_weight is None


def _adjoint(a: Arguments) -> dict[str, Any] | None:
    """The gradient of a sum with constant weights is the same sum along the reversed edges."""
    if a.reduce != SUM or a.relu or a.edge_attr is not None:
        return None
    for weight in (a.edge_weight, a.self_weight):
        if weight is not None and weight.requires_grad:
            return None
    return {"plan": a.plan.transposed()}


def _gradients(a: Arguments, grad: Tensor) -> Tensors:
    for_weight, for_attr = "edge_weight" in a.needed, "edge_attr" in a.needed
    if not a.fused:  # only a sparse product comes here
        if a.reduce == MEAN:
            grad = (grad / per_row(a.plan.in_degree().clamp(min=1).double(), grad)).to(grad.dtype)
        return {
            "x": reduce_over(grad, a.plan.transposed(), weight=a.edge_weight),
            "edge_weight": _edge_dot(source=a.x, target=grad, plan=a.plan) if for_weight else None,
        }
    grads = _backward(a, grad=grad, for_weight=for_weight, for_attr=for_attr)
    found = message_gradients(for_weight, for_attr, grads)
    if "self_weight" in a.needed:
        found["self_weight"] = _self_weight_gradient(a.x, grad, a.self_weight)
    return found


def _self_weight_gradient(x: Tensor, grad: Tensor, self_weight: Tensor) -> Tensor:
    steps = torch.arange(x.size(0) + 1, dtype=torch.int32, device=x.device)
    dots = _edge_dot(source=x, target=grad, plan=plan_groups(steps, steps[:-1]))
    if self_weight.numel() == 1:  # not torch.sum, whose bits depend on the thread count
        ends = torch.stack([steps[0], steps[-1]])
        dots = reduce_over(dots, plan_groups(ends, steps.new_zeros(x.size(0))))
    return dots.view_as(self_weight)


def _formula(a: Arguments) -> Tensor:
    out = _summed(a) if a.winner is None else _selected(a)
    return out if a.self_weight is None else out + (per_row(a.self_weight, a.x) * a.x).to(out.dtype)


def _message(a: Arguments, x: Tensor, attr: Tensor | None) -> Tensor:
    if attr is not None:
        x = x * attr if a.multiply else x + attr
    return x.relu() if a.relu else x


def _summed(a: Arguments) -> Tensor:
    plan, x = a.plan, a.x
    if a.edge_attr is not None:  # the one case with a value for each edge and channel
        x, plan = gather(x, plan.sources()), by_target(plan)
    return reduce_over(_message(a, x, a.edge_attr), plan, NAMES[a.reduce], a.edge_weight)


def _selected(a: Arguments) -> Tensor:
    """The message of each winning edge. An entry with no winner reads an appended zero."""
    edge, width = a.winner.flatten().long(), a.winner.shape[1:].numel()
    channel = torch.arange(edge.size(0), device=edge.device) % max(width, 1)

    def entries(table: Tensor, index: Tensor) -> Tensor:
        return gather(F.pad(table.flatten(), (0, 1)), torch.where(edge < 0, table.numel(), index))

    source = F.pad(a.plan.sources(), (0, 1))[edge].long()
    attr = None if a.edge_attr is None else entries(a.edge_attr, edge * width + channel)
    value = _message(a, entries(a.x, source * width + channel), attr)
    if a.edge_weight is not None:
        value = (value * entries(a.edge_weight, edge)).to(value.dtype)
    return value.view(a.winner.shape)


def by_target(plan: Plan) -> Plan:
    """The plan that takes each edge, as a row of a table, to its target."""
    return plan_groups(plan.in_offsets, plan.transposed().sources(), plan.in_edges)


def _edge_dot_gradients(a: Arguments, grad: Tensor) -> Tensors:
    found: Tensors = {}
    if "source" in a.needed:
        found["source"] = reduce_over(a.target, a.plan.transposed(), weight=grad)
    if "target" in a.needed:
        found["target"] = reduce_over(a.source, a.plan, weight=grad)
    return found


_EDGE_INPUTS = "Tensor? edge_weight, Tensor? edge_attr, Tensor? self_weight"
_OPTIONS = "Plan plan, int reduce, bool multiply, bool relu"

_aggregate = Differentiable(
    f"aggregate(Tensor x, {_EDGE_INPUTS}, {_OPTIONS}) -> (Tensor, Tensor)",
    _fake,
    inputs=("x", "edge_weight", "edge_attr", "self_weight"),
    keep=_keep,
    gradients=_gradients,
    formula=_formula,
    multilinear=_is_sparse_product,
    adjoint=_adjoint,
    channels=("x", "edge_attr"),
)
_backward = define_named(
    f"aggregate_backward(Tensor grad, Tensor? x, {_EDGE_INPUTS}, Tensor? winner, {_OPTIONS}, "
    "bool for_weight, bool for_attr) -> Tensor[]",
    _fake_backward,
)
_edge_dot = Differentiable(
    "edge_dot(Tensor source, Tensor target, Plan plan) -> Tensor",
    lambda a: a.source.new_empty(a.plan.num_edges, dtype=accumulator(a.source.dtype)),
    inputs=("source", "target"),
    gradients=_edge_dot_gradients,
    multilinear=True,
)

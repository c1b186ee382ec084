"""Sparse aggregation and its dual, the dot product along edges."""

from typing import Any

import torch
from torch import Tensor

from gnnops._library import define, define_differentiable
from gnnops.ops._dtypes import accumulator, as_weight, autocast_pair, per_row
from gnnops.ops._reductions import MAX, MEAN, reduction
from gnnops.ops._replay import replay_gradients
from gnnops.plans.graph import PLAN_SCHEMA, Graph, Plan, plan_groups, plan_own_index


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
    x, edge_weight, edge_attr, options = message_arguments(
        x, edge_weight, edge_attr, reduce, combine, activation
    )
    plan = (graph if isinstance(graph, Graph) else Graph(graph, x.size(0))).plan
    if isinstance(self_weight, Tensor):
        self_weight = as_weight(self_weight, x)
    elif self_weight is not None:
        self_weight = x.new_full((1,), self_weight, dtype=accumulator(x.dtype))
    return _aggregate(x, edge_weight, edge_attr, self_weight, *plan, *options)[0]


def message_arguments(
    x: Tensor,
    weight: Tensor | None,
    attr: Tensor | None,
    reduce: str,
    combine: str,
    activation: str | None,
) -> tuple[Tensor, Tensor | None, Tensor | None, tuple[int, bool, bool]]:
    """The tensors in the dtypes that the kernels take, and the options as their codes."""
    if combine not in ("add", "mul"):
        raise ValueError(f"combine must be 'add' or 'mul', not {combine!r}")
    if activation not in (None, "relu"):
        raise ValueError(f"activation must be None or 'relu', not {activation!r}")
    if attr is not None:
        x, attr = autocast_pair(x, attr)
    if weight is not None:
        weight = as_weight(weight, x)
    return x, weight, attr, (reduction(reduce), combine == "mul", activation is not None)


def edge_dot(source: Tensor, target: Tensor, graph: Graph | Tensor) -> Tensor:
    """out[e] = <source[u], target[v]> for each edge e = (u → v), in the caller's order.

    `source` is [sources, ...] and `target` [targets, ...]; the product runs over all other axes.
    """
    source, target = autocast_pair(source, target)
    if not isinstance(graph, Graph):
        graph = Graph(graph, (source.size(0), target.size(0)))
    return _edge_dot(source, target, *graph.plan).to(source.dtype)


def reduce_over(x: Tensor, plan: Plan, reduce: str = "sum", weight: Tensor | None = None) -> Tensor:
    """`aggregate` on a bare plan."""
    return _aggregate(x, weight, None, None, *plan, reduction(reduce), False, False)[0]


def gather(x: Tensor, index: Tensor) -> Tensor:
    """x[index], with a gradient that has the same bits on every run. A GPU trusts `index`."""
    return reduce_over(x, plan_own_index(index, x.size(0)).transposed())


def _fake_aggregate(x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    shape = (Plan(*args[3:9]).in_offsets.size(0) - 1, *x.shape[1:])
    return x.new_empty(shape), x.new_empty(shape if args[9] >= MAX else 0, dtype=torch.int32)


def _fake_aggregate_backward(grad: Tensor, *args: Any) -> list[Tensor]:
    plan, (for_weight, for_attr) = Plan(*args[5:11]), args[-2:]
    edges = plan.in_edges.size(0)
    grads = [grad.new_empty(plan.out_offsets.size(0) - 1, *grad.shape[1:])]
    if for_weight:
        grads.append(grad.new_empty(edges, dtype=accumulator(grad.dtype)))
    if for_attr:
        grads.append(grad.new_empty(edges, *grad.shape[1:]))
    return grads


def _save_aggregate(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, attr, self_weight = inputs[:4]
    ctx.plan = inputs[4:10]
    ctx.options = reduce, _, relu = inputs[10:]
    if not (relu or attr is not None or True in ctx.needs_input_grad[1:4]):
        x = None
    ctx.save_for_backward(x, weight, attr, self_weight, output[1] if reduce >= MAX else None)


def _aggregate_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    saved = x, _, _, self_weight, _ = ctx.saved_tensors
    _, for_weight, for_attr, for_self = ctx.needs_input_grad[:4]
    if torch.is_grad_enabled():
        grads = _differentiable_gradients(ctx, saved, grad)
    else:
        found = _aggregate_backward(grad, *saved, *ctx.plan, *ctx.options, for_weight, for_attr)
        grads = found[0], found[1] if for_weight else None, found[-1] if for_attr else None
    return *grads, _self_weight_gradient(x, grad, self_weight) if for_self else None


def _self_weight_gradient(x: Tensor, grad: Tensor, self_weight: Tensor) -> Tensor:
    steps = torch.arange(x.size(0) + 1, dtype=torch.int32, device=x.device)
    dots = _edge_dot(x, grad, *plan_groups(steps, steps[:-1]))
    if self_weight.numel() == 1:  # not torch.sum, whose bits depend on the thread count
        ends = torch.stack([steps[0], steps[-1]])
        dots = reduce_over(dots, plan_groups(ends, steps.new_zeros(x.size(0))))
    return dots.view_as(self_weight)


def _differentiable_gradients(
    ctx: Any, saved: tuple[Any, ...], grad: Tensor
) -> tuple[Tensor | None, ...]:
    """The gradients of x, edge_weight and edge_attr, from ops that have gradients themselves."""
    x, weight, attr, self_weight, winner = saved
    plan, (reduce, multiply, relu) = Plan(*ctx.plan), ctx.options
    share = grad
    if reduce == MEAN:
        share = (grad / per_row(plan.in_degree().clamp(min=1).double(), grad)).to(grad.dtype)

    def message(x: Tensor, attr: Tensor | None) -> Tensor:
        if attr is not None:
            x = x * attr if multiply else x + attr
        return x.relu() if relu else x

    def summed(x: Tensor, weight: Tensor | None, attr: Tensor | None) -> Tensor:
        if attr is None:
            return reduce_over(message(x, None), plan, weight=weight)
        # The one case with a value for each edge and channel, as edge_attr itself has.
        by_target = plan_groups(plan.in_offsets, plan.transposed().sources(), plan.in_edges)
        return reduce_over(message(gather(x, plan.sources()), attr), by_target, weight=weight)

    def selected(x: Tensor, weight: Tensor | None, attr: Tensor | None) -> Tensor:
        won = (winner.flatten() >= 0).nonzero().flatten()
        width = winner.shape[1:].numel()
        edge, channel = winner.flatten()[won].long(), won % max(width, 1)
        value = message(
            gather(x.flatten(), plan.sources()[edge].long() * width + channel),
            None if attr is None else gather(attr.flatten(), edge * width + channel),
        )
        weight = None if weight is None else gather(weight, edge)
        return reduce_over(value, plan_own_index(won, winner.numel()), weight=weight).view_as(
            winner
        )

    grads: tuple[Tensor | None, ...]
    if winner is None and attr is None and not relu:
        grad_weight = _edge_dot(x, share, *plan) if ctx.needs_input_grad[1] else None
        grads = reduce_over(share, plan.transposed(), weight=weight), grad_weight, None
    else:
        if x is None:  # not kept, since no gradient depends on it
            x = grad.new_zeros(plan.out_offsets.size(0) - 1, *grad.shape[1:]).requires_grad_()
        formula = summed if winner is None else selected
        grads = replay_gradients(formula, (x, weight, attr), ctx.needs_input_grad, share)
    if self_weight is None or grads[0] is None:
        return grads
    return grads[0] + (per_row(self_weight, grad) * grad).to(grad.dtype), *grads[1:]


def _fake_edge_dot(source: Tensor, target: Tensor, *plan: Tensor) -> Tensor:
    return source.new_empty(Plan(*plan).in_edges.size(0), dtype=accumulator(source.dtype))


def _save_edge_dot(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.plan = Plan(*inputs[2:])


def _edge_dot_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    source, target = ctx.saved_tensors
    for_source, for_target = ctx.needs_input_grad[:2]
    return (
        reduce_over(target, ctx.plan.transposed(), weight=grad) if for_source else None,
        reduce_over(source, ctx.plan, weight=grad) if for_target else None,
    )


_EDGE_INPUTS = "Tensor? edge_weight, Tensor? edge_attr, Tensor? self_weight"
_OPTIONS = "int reduce, bool multiply, bool relu"

_aggregate = define_differentiable(
    f"aggregate(Tensor x, {_EDGE_INPUTS}, {PLAN_SCHEMA}, {_OPTIONS}) -> (Tensor, Tensor)",
    _fake_aggregate,
    _save_aggregate,
    _aggregate_gradients,
)
_aggregate_backward = define(
    f"aggregate_backward(Tensor grad, Tensor? x, {_EDGE_INPUTS}, Tensor? winner, {PLAN_SCHEMA}, "
    f"{_OPTIONS}, bool for_weight, bool for_attr) -> Tensor[]",
    _fake_aggregate_backward,
)
_edge_dot = define_differentiable(
    f"edge_dot(Tensor source, Tensor target, {PLAN_SCHEMA}) -> Tensor",
    _fake_edge_dot,
    _save_edge_dot,
    _edge_dot_gradients,
)

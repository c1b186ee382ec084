"""Aggregation in many runs of one graph, with marked and unmarked neighbours kept apart."""

from typing import Any

import torch
from torch import Tensor

from gnnops._library import define, define_differentiable
from gnnops.ops._dtypes import accumulator
from gnnops.ops._reductions import MAX
from gnnops.ops._replay import replay_gradients
from gnnops.ops.aggregate import _aggregate, gather, message_arguments
from gnnops.ops.runs import RunSpace
from gnnops.plans.graph import PLAN_SCHEMA, Graph, Plan, as_graph


def marked_aggregate(
    x: Tensor,
    graph: Graph | RunSpace | Tensor,
    marks: Tensor,
    reduce: str = "sum",
    *,
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
    combine: str = "add",
    activation: str | None = None,
    add_self: bool = False,
) -> tuple[Tensor, Tensor]:
    """`aggregate` in each run, over the marked sources and over the others, in one pass.

        marked[v, r]   = reduce over e = (u → v) with     marks[u, r] of message(x[u, r], e)
        unmarked[v, r] = reduce over e = (u → v) with not marks[u, r] of message(x[u, r], e)

    Args:
        x: [sources, R, ...]; with a `RunSpace`, [rows, ...].
        graph: a `Graph`, a plain `edge_index`, or a `RunSpace`.
        marks: bool, [sources, R] or [rows].
        reduce: as in `aggregate`. Each side's mean divides by its own count; an empty side is 0.
        edge_weight, edge_attr, combine, activation: the message of `aggregate`. The runs share
            the edge tensors, [E] and [E, ...].
        add_self: add x[v, r] to unmarked[v, r], as GIN's update needs.

    Returns:
        (marked, unmarked), each [targets, R, ...] or [rows, ...].
    """
    *inputs, options = message_arguments(x, edge_weight, edge_attr, reduce, combine, activation)
    unmarked, marked, _ = _marked(*inputs, marks, *_structure(graph, x), *options, add_self, True)
    return marked, unmarked


def dropped_aggregate(
    x: Tensor,
    graph: Graph | RunSpace | Tensor,
    marks: Tensor,
    reduce: str = "sum",
    *,
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
    combine: str = "add",
    activation: str | None = None,
    add_self: bool = False,
) -> Tensor:
    """The unmarked side of `marked_aggregate` alone: a marked node sends nothing in that run."""
    *inputs, options = message_arguments(x, edge_weight, edge_attr, reduce, combine, activation)
    return _marked(*inputs, marks, *_structure(graph, x), *options, add_self, False)[0]


def _structure(graph: Graph | RunSpace | Tensor, x: Tensor) -> tuple[Tensor | None, ...]:
    if isinstance(graph, RunSpace):
        return *graph.layout(), *graph.graph.plan
    return None, None, *as_graph(graph, x.size(0)).plan


def _fake(x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    ragged, plan, reduce, both = args[3] is not None, Plan(*args[5:11]), args[11], args[-1]
    shape = (x.size(0) if ragged else plan.in_offsets.size(0) - 1, *x.shape[1:])
    winner = x.new_empty((1 + both, *shape) if reduce >= MAX else 0, dtype=torch.int32)
    return x.new_empty(shape), x.new_empty(shape if both else 0), winner


def _fake_backward(grad: Tensor, *args: Any) -> list[Tensor]:
    marks, plan, (for_weight, for_attr) = args[5], Plan(*args[8:14]), args[-2:]
    edges, channels = plan.in_edges.size(0), grad.shape[marks.dim() :]
    grads = [grad.new_empty(*marks.shape, *channels)]
    if for_weight:
        grads.append(grad.new_empty(edges, dtype=accumulator(grad.dtype)))
    if for_attr:
        grads.append(grad.new_empty(edges, *channels))
    return grads


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, weight, attr, marks = inputs[:4]
    ctx.structure = inputs[4:12]
    ctx.options = reduce, _, relu, _, _ = inputs[12:]
    selects = reduce >= MAX
    if not (selects or relu or attr is not None or ctx.needs_input_grad[1]):
        x = None
    ctx.save_for_backward(output[2] if selects else None, x, weight, attr, marks)


def _gradients(ctx: Any, unmarked: Any, marked: Any) -> tuple[Tensor | None, ...]:
    both = ctx.options[-1]
    if unmarked is None:
        unmarked = torch.zeros_like(marked)
    if torch.is_grad_enabled():
        sides = [unmarked] if marked is None or not both else [unmarked, marked]
        return _differentiable_gradients(ctx, torch.stack(sides))
    for_weight, for_attr = wanted = ctx.needs_input_grad[1:3]
    found = _marked_backward(
        unmarked,
        marked if both else None,
        *ctx.saved_tensors,
        *ctx.structure,
        *ctx.options,
        *wanted,
    )
    return found[0], found[1] if for_weight else None, found[-1] if for_attr else None


def _differentiable_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Replays the op as `aggregate` on a copy of the edges for each run. `grad` is [sides, ...]."""
    _, x, weight, attr, marks = ctx.saved_tensors
    *options, add_self, _ = ctx.options
    if x is None:  # not kept, since no gradient depends on it
        x = grad.new_zeros(*marks.shape, *grad.shape[marks.dim() + 1 :]).requires_grad_()
    edge, source, target = _copies(Plan(*ctx.structure[2:]), ctx.structure[0], marks)
    sides, rows = grad.size(0), grad.shape[1 : marks.dim() + 1].numel()
    side = marks.flatten()[source].long()
    kept = side < sides
    index = torch.stack([source, side * rows + target])[:, kept]
    plan = Graph(index, (marks.numel(), sides * rows)).plan

    def formula(x: Tensor, *shared: Tensor | None) -> Tensor:
        copied = [None if tensor is None else gather(tensor, edge[kept]) for tensor in shared]
        out = _aggregate(x.flatten(0, marks.dim() - 1), *copied, None, *plan, *options)[0]
        out = out.view_as(grad)
        return torch.cat([out[:1] + x, out[1:]]) if add_self else out

    return replay_gradients(formula, (x, weight, attr), ctx.needs_input_grad, grad)


def _copies(plan: Plan, starts: Tensor | None, marks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each edge in each of its runs, in the caller's order: its number, and its ends' rows."""
    ends = torch.stack([plan.sources(), plan.transposed().sources()]).long()
    if starts is None:
        first, counts = ends * marks.size(1), torch.full_like(ends[0], marks.size(1))
    else:
        first, counts = starts[ends], starts.diff()[ends[0]].long()
    edge = torch.repeat_interleave(counts)
    run = torch.arange(len(edge), device=edge.device) - (counts.cumsum(0) - counts)[edge]
    return edge, first[0, edge] + run, first[1, edge] + run


_ARGUMENTS = (
    "Tensor? edge_weight, Tensor? edge_attr, Tensor marks, Tensor? starts, Tensor? nodes, "
    f"{PLAN_SCHEMA}, int reduce, bool multiply, bool relu, bool add_self, bool both"
)

_marked = define_differentiable(
    f"marked_aggregate(Tensor x, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    _fake,
    _save,
    _gradients,
    outputs=2,
)
_marked_backward = define(
    "marked_aggregate_backward(Tensor grad_unmarked, Tensor? grad_marked, Tensor? winner, "
    f"Tensor? x, {_ARGUMENTS}, bool for_weight, bool for_attr) -> Tensor[]",
    _fake_backward,
)

"""Aggregation in many runs of one graph, with marked and unmarked neighbours kept apart."""

import math
from typing import Any

import torch
from torch import Tensor

from gnnops._derivatives import Differentiable, Tensors
from gnnops._library import define_named
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator
from gnnops.ops._optional import message_gradients
from gnnops.ops._reductions import MAX, NAMES, reduction
from gnnops.ops.aggregate import aggregate_copies, message_arguments
from gnnops.ops.runs import RunSpace
from gnnops.plans.graph import Graph, Plan, as_graph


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
    message = message_arguments(x, edge_weight, edge_attr, combine, activation)
    unmarked, marked, _ = _marked(
        **message,
        **_structure(graph, x),
        marks=marks,
        reduce=reduction(reduce),
        add_self=add_self,
        both=True,
    )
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
    message = message_arguments(x, edge_weight, edge_attr, combine, activation)
    return _marked(
        **message,
        **_structure(graph, x),
        marks=marks,
        reduce=reduction(reduce),
        add_self=add_self,
        both=False,
    )[0]


def _structure(graph: Graph | RunSpace | Tensor, x: Tensor) -> dict[str, Any]:
    if isinstance(graph, RunSpace):
        starts, nodes = graph.layout()
        return {"starts": starts, "nodes": nodes, "plan": graph.graph.plan}
    return {"starts": None, "nodes": None, "plan": as_graph(graph, x.size(0)).plan}


def _output_shape(a: Arguments) -> tuple[int, ...]:
    return (a.plan.num_targets if a.starts is None else a.x.size(0), *a.x.shape[1:])


def _fake(a: Arguments) -> tuple[Tensor, ...]:
    shape = _output_shape(a)
    winner = a.x.new_empty((1 + a.both, *shape) if a.reduce >= MAX else 0, dtype=torch.int32)
    return a.x.new_empty(shape), a.x.new_empty(shape if a.both else 0), winner


def _fake_backward(a: Arguments) -> list[Tensor]:
    grad = a.grad_unmarked
    edges, channels = a.plan.num_edges, grad.shape[a.marks.dim() :]
    grads = [grad.new_empty(*a.marks.shape, *channels)]
    if a.for_weight:
        grads.append(grad.new_empty(edges, dtype=accumulator(grad.dtype)))
    if a.for_attr:
        grads.append(grad.new_empty(edges, *channels))
    return grads


def _keep(a: Arguments, output: tuple[Tensor, ...]) -> Tensors:
    selects = a.reduce >= MAX
    reads_x = selects or a.relu or a.edge_attr is not None or "edge_weight" in a.needed
    return {
        "x": a.x if reads_x else None,
        "edge_weight": a.edge_weight,
        "edge_attr": a.edge_attr,
        "marks": a.marks,
        "winner": output[2] if selects else None,
    }


def _gradients(a: Arguments, unmarked: Any, marked: Any) -> Tensors:
    for_weight, for_attr = "edge_weight" in a.needed, "edge_attr" in a.needed
    grads = _backward(
        a,
        grad_unmarked=torch.zeros_like(marked) if unmarked is None else unmarked,
        grad_marked=marked if a.both else None,
        for_weight=for_weight,
        for_attr=for_attr,
    )
    return message_gradients(for_weight, for_attr, grads)


def _formula(a: Arguments) -> tuple[Tensor, Tensor]:
    """`aggregate` on a copy of the edges for each run, into one row for each side."""
    marks, shape = a.marks, _output_shape(a)
    edge, source, target = _copies(a.plan, a.starts, marks)
    rows = math.prod(shape[: marks.dim()])
    index = torch.stack([source, marks.flatten()[source] * rows + target])
    graph, x = Graph(index, (marks.numel(), 2 * rows)), a.x.flatten(0, marks.dim() - 1)
    unmarked, marked = aggregate_copies(a, x, graph, edge, NAMES[a.reduce]).view(2, *shape)
    return unmarked + a.x if a.add_self else unmarked, marked if a.both else marked.flatten()[:0]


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
    "Plan plan, int reduce, bool multiply, bool relu, bool add_self, bool both"
)

_marked = Differentiable(
    f"marked_aggregate(Tensor x, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    _fake,
    inputs=("x", "edge_weight", "edge_attr"),
    outputs=2,
    keep=_keep,
    gradients=_gradients,
    formula=_formula,
    channels=("x", "edge_attr"),
)
_backward = define_named(
    "marked_aggregate_backward(Tensor grad_unmarked, Tensor? grad_marked, Tensor? winner, "
    f"Tensor? x, {_ARGUMENTS}, bool for_weight, bool for_attr) -> Tensor[]",
    _fake_backward,
)

"""GIN layers over many runs, each with a few nodes marked or dropped.

They take `x`, `graph` and `marks` as `marked_aggregate` does. With `edge_attr` [E, C], a message is
ReLU(h_u + e_uv), as in GINE. `nn` sees one row for each node and run.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from gnnops._compat import needs_dispatcher
from gnnops.nn.dense import Linear, is_plain
from gnnops.ops._dtypes import accumulator
from gnnops.ops.marked import dropped_aggregate, marked_aggregate
from gnnops.ops.runs import RunSpace
from gnnops.ops.triples import triple_sum
from gnnops.plans.graph import Graph
from gnnops.plans.mark_sets import MarkLayer

Runs = Graph | RunSpace | MarkLayer | Tensor
_MANY_ROWS = 4096


class MarkedConv(Module):
    """h'_v = nn(h_v + Σ_unmarked h_u + W Σ_marked h_u) (Papp and Wattenhofer, 2022)."""

    def __init__(self, nn: Callable[[Tensor], Tensor], channels: int, *, aggr: str = "add") -> None:
        super().__init__()
        self.nn, self.aggr = nn, aggr
        self.from_marked = Linear(channels, channels, bias=False)

    def forward(
        self, x: Tensor, graph: Runs, marks: Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        if isinstance(graph, MarkLayer):
            return _on_sets(self, x, graph, edge_attr)
        activation = None if edge_attr is None else "relu"
        message: dict[str, Any] = {"edge_attr": edge_attr, "activation": activation}
        few = None
        if self.aggr in ("add", "sum") and is_plain(self.from_marked, Linear):
            few = _few_marked_edges(x, graph, marks) if self.from_marked.bias is None else None
        if few is None:
            marked, others = marked_aggregate(x, graph, marks, self.aggr, **message, add_self=True)
            return _by_rows(self.nn, others + _by_rows(self.from_marked, marked))
        # W commutes with the sum, so it maps the few marked messages and not every row.
        sources, edges, targets = few
        x, sent = _AndRows.apply(x, sources)
        others = dropped_aggregate(x, graph, marks, **message, add_self=True)
        if edge_attr is not None:
            sent = (sent + edge_attr.index_select(0, edges)).relu()
        return self.nn(others.index_add_(0, targets, self.from_marked(sent).to(others.dtype)))


def _few_marked_edges(x: Tensor, runs: Runs, marks: Tensor) -> tuple[Tensor, ...] | None:
    """The source's row, the number and the target's row of each edge out of a marked row, if those
    are few among many rows. Neither a compiler nor a GPU should wait for their count."""
    if torch.compiler.is_compiling() or needs_dispatcher() or not isinstance(runs, RunSpace):
        return None
    shapes = x.dim() == 2 and marks.shape == (len(x),) == (runs.num_rows,)
    if (
        not (x.is_cpu and marks.is_cpu and shapes and marks.dtype == torch.bool)
        or len(x) < _MANY_ROWS
    ):
        return None
    (starts, nodes), plan, rows = runs.layout(), runs.graph.plan, marks.nonzero()[:, 0]
    if len(rows) * plan.num_edges > len(x) * plan.num_sources // 4:
        return None
    senders = nodes[rows]
    owner, position = plan.leaving(senders)
    run = (rows - starts[senders])[owner]
    return rows[owner], plan.out_edges[position], starts[plan.out_targets[position]] + run


class _AndRows(torch.autograd.Function):
    """x, and some of its rows. Their gradient is added into that of x, with no table of zeros.

    The gradient of the first result must be a new tensor that nothing else reads.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        ctx.rows = rows
        return x.view_as(x), x.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, of_rows: Tensor) -> tuple[Tensor, None]:
        add = grad.index_add if torch.is_grad_enabled() else grad.index_add_
        return add(0, ctx.rows, of_rows), None


class DropConv(Module):
    """h'_v = nn(h_v + Σ_unmarked h_u): a marked node is removed (Papp et al., 2021).

    A removed node still has a row, which no other node reads; leave it out when pooling.
    """

    def __init__(self, nn: Callable[[Tensor], Tensor], *, aggr: str = "add") -> None:
        super().__init__()
        self.nn, self.aggr = nn, aggr

    def forward(
        self, x: Tensor, graph: Runs, marks: Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        if isinstance(graph, MarkLayer):
            return _on_sets(self, x, graph, edge_attr)
        activation = None if edge_attr is None else "relu"
        others = dropped_aggregate(
            x, graph, marks, self.aggr, edge_attr=edge_attr, activation=activation, add_self=True
        )
        return _by_rows(self.nn, others)


def _by_rows(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return layer(x) if x.dim() == 2 else layer(x.flatten(0, -2)).unflatten(0, x.shape[:-1])


def _on_sets(
    conv: MarkedConv | DropConv, x: Tensor, layer: MarkLayer, edge_attr: Tensor | None
) -> Tensor:
    """The same layer on `MarkSets`. Its `nn` must take the rows' weights, as `MLP` does."""
    tables, relu = [] if edge_attr is None else [edge_attr], edge_attr is not None
    if layer.marked is not None and isinstance(conv, MarkedConv):
        tables.append(conv.from_marked(triple_sum(x, edge_attr, layer.marked, relu=relu)))
    sums = triple_sum(x, torch.cat(tables) if tables else None, layer.plain, relu=relu)
    return conv.nn(sums, layer.weight.to(accumulator(x.dtype)))  # type: ignore[call-arg]

"""GIN layers over many runs, each with a few nodes marked or dropped.

They take `x`, `graph` and `marks` as `marked_aggregate` does. With `edge_attr` [E, C], a message is
ReLU(h_u + e_uv), as in GINE. `nn` sees one row for each node and run.
"""

from collections.abc import Callable

from torch import Tensor
from torch.nn import Module

from gnnops.nn.dense import Linear
from gnnops.ops.marked import dropped_aggregate, marked_aggregate
from gnnops.ops.runs import RunSpace
from gnnops.plans.graph import Graph

Runs = Graph | RunSpace | Tensor


class MarkedConv(Module):
    """h'_v = nn(h_v + Σ_unmarked h_u + W Σ_marked h_u) (Papp and Wattenhofer, 2022)."""

    def __init__(self, nn: Callable[[Tensor], Tensor], channels: int, *, aggr: str = "add") -> None:
        super().__init__()
        self.nn, self.aggr = nn, aggr
        self.from_marked = Linear(channels, channels, bias=False)

    def forward(
        self, x: Tensor, graph: Runs, marks: Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        activation = None if edge_attr is None else "relu"
        marked, others = marked_aggregate(
            x, graph, marks, self.aggr, edge_attr=edge_attr, activation=activation, add_self=True
        )
        return _by_rows(self.nn, others + _by_rows(self.from_marked, marked))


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
        activation = None if edge_attr is None else "relu"
        others = dropped_aggregate(
            x, graph, marks, self.aggr, edge_attr=edge_attr, activation=activation, add_self=True
        )
        return _by_rows(self.nn, others)


def _by_rows(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return layer(x) if x.dim() == 2 else layer(x.flatten(0, -2)).unflatten(0, x.shape[:-1])

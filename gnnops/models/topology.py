"""Networks with persistent homology."""

from typing import Any

from torch import Tensor, nn

from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.nn import MLP, TOGL, BatchNorm, FiltrationReadout, GCNConv, GINConv
from gnnops.nn.dense import is_plain, normalise
from gnnops.nn.gin_blocks import convolve
from gnnops.ops.gcn import gcn_aggregate
from gnnops.ops.linear import linear
from gnnops.ops.scatter import pool
from gnnops.plans.graph import Graph
from gnnops.pyg.layers.linear import is_plain_linear
from gnnops.pyg.watching import is_watched


def _in_any_order(conv: Any, x: Tensor, graph: Graph) -> Tensor:
    """A GCN layer in float64. Rounded to float32, it does not depend on the order of its sums.

    TOGL's pairs jump where two values pass each other, so one rounding could change them.
    """
    if not is_plain(conv, GCNConv) or is_watched(conv) or not is_plain_linear(conv.lin):
        return conv(x, graph)
    return gcn_aggregate(linear(x, conv.lin.weight, same_bits=True).double(), graph) + conv.bias


class TopologicalGCN(Stack):
    """A residual GCN whose second layer is TOGL (Horn et al., 2022).

    Args:
        filtrations: the number of filtrations that are learned.
        embedding: how the persistence pairs are embedded: deepset or coordinates.
        static: the ablation, with the same weights and no persistence.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        *,
        filtrations: int = 8,
        embedding: str = "deepset",
        static: bool = False,
        virtual_node: bool = False,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        self.position, self.node_encoder.same_bits = min(1, layers - 1), True
        self.togl = TOGL(hidden, filtrations, embedding=embedding, static=static)
        self.convs = nn.ModuleList(GCNConv(hidden, hidden) for _ in range(layers - 1))
        self.norms = nn.ModuleList(BatchNorm(hidden, relu=True) for _ in self.convs)
        self.add_virtual_node(virtual_node, layers)

    def pool_virtual(self, x: Tensor, graph: Graph) -> Tensor:
        return pool(x.double(), graph).to(x.dtype)

    def _propagate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        graph, x, between = batch.graph, self.encode_nodes(batch), self.between_layers(batch)
        steps = list(zip(self.convs, self.norms, strict=True))
        for conv, norm in steps[: self.position]:
            x = between(x)
            x = x + norm(_in_any_order(conv, x, graph)).to(x.dtype)
        x, cycles = self.togl(between(x), graph)
        for conv, norm in steps[self.position :]:
            x = between(x)
            x = normalise(norm, conv(x, graph), x)
        return x, cycles

    def embed_nodes(self, batch: Batch) -> Tensor:
        return self._propagate(batch)[0]

    def embed(self, batch: Batch) -> Tensor:
        x, cycles = self._propagate(batch)
        return pool(x, batch.graph, self.readout) + cycles


class GFL(Stack):
    """Graph filtration learning (Hofer et al., 2020): GIN layers give one filtration, and the
    graph's vector comes from its persistence pairs alone.

    Args:
        hats: the number of rational hat functions for each kind of pair.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 1,
        *,
        hats: int = 32,
        virtual_node: bool = False,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        self.convs = nn.ModuleList(GINConv(MLP(hidden, hidden, hidden)) for _ in range(layers - 1))
        self.pool = FiltrationReadout(hidden, hidden, hats)  # holds the last GIN layer
        self.add_virtual_node(virtual_node, layers)

    def embed_nodes(self, batch: Batch) -> Tensor:
        x, between = self.encode_nodes(batch), self.between_layers(batch)
        for conv in (*self.convs, self.pool.conv):
            x = convolve(conv, between(x), batch.graph)
        return x

    def embed(self, batch: Batch) -> Tensor:
        x = self.embed_nodes(batch)
        self.hand_over(batch, x)
        return self.pool.summarise(x, batch.graph)

"""Networks on unordered subsets of nodes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnnops.data import Batch, Dataset, Schema
from gnnops.models.base import Network
from gnnops.nn import MLP, BatchNorm, Linear
from gnnops.nn.checkpoint import checkpointed
from gnnops.ops.aggregate import aggregate, reduce_over
from gnnops.ops.scatter import pool
from gnnops.plans.graph import Graph
from gnnops.plans.simple import undirected_simple
from gnnops.structure.subsets import Subsets, edges_to_pairs


def _structure(top: int, graph: Graph) -> dict[str, Any]:
    subsets = tuple(Subsets(graph, k) for k in range(2, top + 1))
    return {"subsets": subsets, "edge_pairs": edges_to_pairs(graph)}


def _add_structure(top: int, batch: Batch) -> None:
    vars(batch).update(_structure(top, batch.graph))


class _Round(nn.Module):
    """h' = ReLU(norm(W₁ h + W₂ Σ neighbours))."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own, self.neighbours = (Linear(width, width, bias=False) for _ in range(2))
        self.norm = BatchNorm(width, relu=True)

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        return self.norm(self.own(x) + self.neighbours(aggregate(x, graph)))


class SetGNN(Network):
    """The set-based k-GNN and its hierarchies (Morris et al., 2019), with `layers` at each order.

    A subset starts from its isomorphism type and, if the order below is among `orders`, the states
    of its subsets there. A node's vector gathers the states of the subsets that hold it.
    """

    def __init__(
        self,
        orders: Sequence[int],
        schema: Schema,
        hidden: int = 64,
        layers: int = 3,
        dropout: float = 0.0,
        checkpoint: bool = False,
    ) -> None:
        super().__init__(schema, hidden, layers, dropout)
        self.orders, self.top, self.checkpoint = list(orders), max(orders), checkpoint
        self.states = 10 + layers * (1 if checkpoint else 3)
        self.edge_encoder = self.edge_embedding()
        self.types = nn.ModuleList(MLP(hidden, hidden) for _ in range(2, self.top + 1))
        self.rounds = nn.ModuleDict(
            {str(k): nn.ModuleList(_Round(hidden) for _ in range(layers)) for k in orders}
        )
        width = len(orders) * hidden
        self.to_nodes = nn.Sequential(
            BatchNorm(width), Linear(width, hidden, bias=False), BatchNorm(hidden)
        )

    def add_structure(self, data: Dataset) -> Dataset:
        graph, sizes = undirected_simple(data.whole.graph), data.sizes().double()
        rows = sizes + sizes * (sizes - 1) / 2
        if self.top == 3:
            degrees = graph.in_degree().double()
            rows += pool(degrees * (degrees - 1) / 2, graph)  # counts a triangle three times
        data = self.with_costs(data, rows, self.states, "subsets")
        return data.with_step(partial(_add_structure, self.top))

    def prepare_batch(self, batch: Batch) -> Batch:
        if len(getattr(batch, "subsets", ())) >= self.top - 1:
            return batch
        return batch.extended(**_structure(self.top, batch.graph))

    def stack(self) -> list[nn.Module]:
        return [layer for order in self.rounds.values() for layer in order.children()]

    def pool_state(self, batch: Batch, x: Tensor, *arguments: Any) -> Tensor:
        return pool(x, arguments[0])  # the graph of the layer's own order

    def embed_nodes(self, batch: Batch) -> Tensor:
        kind = x = self.encode_nodes(batch)
        graph, found = batch.graph, []
        for k in range(1, self.top + 1):
            if k > 1:
                subsets = batch.subsets[k - 2]
                graph, kind = subsets.graph, aggregate(kind, subsets.parts)
                if k == 2:
                    (edges,) = self.encode_edges(batch)
                    kind = kind + aggregate(edges, batch.edge_pairs, "mean")
                kind = self.types[k - 2](kind)
                x = kind + aggregate(x, subsets.parts, "mean") if k - 1 in self.orders else kind
            if k in self.orders:
                for layer in self.rounds[str(k)].children():
                    x = checkpointed(layer, x, graph) if self.checkpoint else layer(x, graph)
                found.append(x if k == 1 else reduce_over(x, subsets.members.plan.transposed()))
        return self.to_nodes(torch.cat(found, 1))

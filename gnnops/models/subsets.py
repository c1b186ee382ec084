"""Networks on unordered subsets of nodes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.models.structure import Cost, Structure
from gnnops.nn import MLP, BatchNorm, Linear
from gnnops.nn.checkpoint import checkpointed
from gnnops.nn.dense import Dense, normalise_sum
from gnnops.ops.aggregate import aggregate, reduce_over
from gnnops.ops.scatter import pool
from gnnops.plans.graph import Graph
from gnnops.plans.simple import undirected_simple
from gnnops.structure.subsets import Subsets, edges_to_pairs


def _subsets(batch: Batch, top: int) -> dict[str, Any]:
    subsets = tuple(Subsets(batch.graph, k) for k in range(2, top + 1))
    return {"subsets": subsets, "edge_pairs": edges_to_pairs(batch.graph)}


def _rows(batch: Batch, top: int) -> Tensor:
    graph, sizes = undirected_simple(batch.graph), batch.ptr.diff().double()
    degrees = graph.in_degree().double()
    triples = pool(degrees * (degrees - 1) / 2, graph)  # counts a triangle three times
    return sizes + sizes * (sizes - 1) / 2 + triples * (top == 3)


class _Round(nn.Module):
    """h' = ReLU(norm(W₁ h + W₂ Σ neighbours))."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own, self.neighbours = (Linear(width, width, bias=False) for _ in range(2))
        self.norm = BatchNorm(width, relu=True)

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        return normalise_sum(self.norm, (self.own, x), (self.neighbours, aggregate(x, graph)))


class SetGNN(Stack):
    """The set-based k-GNN and its hierarchies (Morris et al., 2019), with `layers` at each order.

    A subset starts from its isomorphism type and, if the order below is among `orders`, the states
    of its subsets there. A node's vector gathers the states of the subsets that hold it.

    Args:
        orders: the sizes of the subsets, from 1 to 3.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 3,
        *,
        orders: Sequence[int] = (1, 2),
        checkpoint: bool = False,
        edge_features: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        self.orders, self.top, self.checkpoint = list(orders), max(orders), checkpoint
        vectors = 10 + layers * (1 if checkpoint else 3)
        cost = Cost(partial(_rows, top=self.top), vectors, "subsets")
        self.structure = [Structure("subsets", partial(_subsets, top=self.top), cost=cost)]
        self.edge_encoder = self.edge_embedding(edge_features)
        self.types = nn.ModuleList(MLP(hidden, hidden) for _ in range(2, self.top + 1))
        self.rounds = nn.ModuleDict(
            {str(k): nn.ModuleList(_Round(hidden) for _ in range(layers)) for k in orders}
        )
        width = len(orders) * hidden
        self.to_nodes = Dense(
            BatchNorm(width), Linear(width, hidden, bias=False), BatchNorm(hidden)
        )

    def embed_nodes(self, batch: Batch) -> Tensor:
        kind = x = self.encode_nodes(batch)
        graph, found, between = batch.graph, [], self.between_layers(batch)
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
                    x = between(x, graph)
                    x = checkpointed(layer, x, graph) if self.checkpoint else layer(x, graph)
                found.append(x if k == 1 else reduce_over(x, subsets.members.plan.transposed()))
        return self.to_nodes(torch.cat(found, 1))

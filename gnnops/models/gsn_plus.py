"""The default network: residual GINE layers on cycle counts and return probabilities."""

from typing import Any

import torch
from torch import Tensor, nn

from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.nn import MLP
from gnnops.nn.dense import of_parts
from gnnops.ops.aggregate import aggregate


class GSNPlus(Stack):
    """x ← x + MLP(ε x + Σ ReLU(x_u + e_uv)), and a head with a linear path beside its MLP."""

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        *,
        cycles: int = 8,
        walks: int = 16,
        head_skip: bool = True,
        virtual_node: bool = False,
        edge_features: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(
            schema, hidden, layers, cycles=cycles, walks=walks, head_skip=head_skip, **shared
        )
        self.edge_encoder = self.new_edge_encoder(edge_features)
        self.eps = nn.Parameter(torch.ones(layers, 1))
        self.mlps: Any = nn.ModuleList(MLP(hidden, hidden, hidden) for _ in range(layers))
        self.add_virtual_node(virtual_node, layers)

    def embed_nodes(self, batch: Batch) -> Tensor:
        x, between = self.encode_nodes(batch), self.between_layers(batch)
        edges = next(iter(self.encode_edges(batch)), None)
        for mlp, eps in zip(self.mlps, self.eps.unbind(), strict=True):
            x = between(x)
            sums = aggregate(x, batch.graph, edge_attr=edges, activation="relu", self_weight=eps)
            x = of_parts(mlp, [sums], residual=x)
        return x

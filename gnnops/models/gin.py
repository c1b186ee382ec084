"""The graph isomorphism network."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.models.options import require_at_least, require_one_of
from gnnops.models.structure import Structure
from gnnops.nn import MLP, Encoder, GINConv, GINEConv
from gnnops.nn.gin_blocks import convolve, convolve_all


class GINLayers(Stack):
    """GIN layers, or GINE layers where the edges have features.

    Args:
        residual: each layer's result is added to its input.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 5,
        *,
        residual: bool = False,
        virtual_node: bool = False,
        edge_features: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        self.residual = residual
        self.add_inputs()
        self.edge_encoder = self.new_edge_encoder(edge_features)
        self.convs = nn.ModuleList(
            self.new_conv(self.edge_encoder is not None) for _ in range(layers)
        )
        self.add_virtual_node(virtual_node, layers)

    def add_inputs(self) -> None:
        """Makes the modules that come before the layers."""

    def new_conv(self, with_edges: bool) -> nn.Module:
        return (GINEConv if with_edges else GINConv)(MLP(self.hidden, self.hidden, self.hidden))

    def embed_nodes(self, batch: Batch) -> Tensor:
        x, edges = self.encode_nodes(batch), self.encode_edges(batch)
        direct = not (edges or self.residual) and self.nothing_between(batch)
        if direct and (out := convolve_all(self.convs, x, batch.graph)) is not None:
            return out
        between = self.between_layers(batch)
        for conv in self.convs:
            update = convolve(conv, x := between(x), batch.graph, *edges)
            x = x + update if self.residual else update
        return x


def _numbers(batch: Batch, most: int) -> Tensor:
    numbers = torch.arange(batch.num_nodes, device=batch.graph.device) - batch.ptr[batch.batch]
    if len(numbers) and (size := int(numbers.max()) + 1) > most:
        raise ValueError(
            f"a graph has {size} nodes, but there are {most} fixed identifiers; "
            "raise max_nodes, or use random ones"
        )
    return numbers[:, None]


class GIN(GINLayers):
    """GIN (Xu et al., 2019), or GINE (Hu et al., 2020) where the edges have features.

    Args:
        identifiers: none; fixed, which adds each node's one-hot number within its graph, so the
            result depends on the numbering; or random, which adds values drawn anew at each pass.
        max_nodes: the number of fixed identifiers.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 5,
        *,
        identifiers: str = "none",
        max_nodes: int = 1024,
        **shared: Any,
    ) -> None:
        require_one_of(("none", "fixed", "random"), identifiers=identifiers)
        require_at_least(1, max_nodes=max_nodes)
        self.identifiers, self.max_nodes = identifiers, max_nodes
        super().__init__(schema, hidden, layers, **shared)

    def add_inputs(self) -> None:
        if self.identifiers == "fixed":
            self.id_encoder = Encoder(0, [self.max_nodes], self.hidden)
            numbers = partial(_numbers, most=self.max_nodes)
            self.structure = [Structure("identifier", numbers, "node")]
        elif self.identifiers == "random":
            self.id_encoder = Encoder(self.hidden, [], self.hidden)

    def encode_nodes(self, batch: Batch) -> Tensor:
        x = super().encode_nodes(batch)
        if self.identifiers == "fixed":
            return x + self.id_encoder(None, batch.identifier, x.size(0))
        if self.identifiers == "random":
            return x + self.id_encoder(torch.randn(x.shape, device=x.device), None, x.size(0))
        return x

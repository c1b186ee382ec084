"""The usual message-passing networks: one stack, and a layer for each name."""

from abc import abstractmethod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.models.options import require_at_least
from gnnops.nn import (
    BatchNorm,
    GATConv,
    GATv2Conv,
    GCNConv,
    PNAConv,
    ResGatedGraphConv,
    SAGEConv,
    TransformerConv,
)
from gnnops.nn.dense import normalise
from gnnops.nn.seed_pool import SeedPool


class _Residual(Stack):
    """h' = h + dropout(ReLU(norm(conv(h)))), for each layer.

    Args:
        plain: no normalisation and no skip connections, as in the first GCN. That suits two or
            three layers on one large graph with few labels.
        heads: the number of attention heads, which must divide hidden.
        attention_dropout: the dropout rate of the attention weights.
    """

    edge_features = False

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        *,
        plain: bool = False,
        virtual_node: bool = False,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        self.plain, self.edge_encoder = plain, self.new_edge_encoder(self.edge_features)
        edge_dim = None if self.edge_encoder is None else hidden
        self.convs = nn.ModuleList(self.new_conv(hidden, edge_dim) for _ in range(layers))
        self.norms = nn.ModuleList(
            BatchNorm(hidden, relu=True) for _ in range(0 if plain else layers)
        )
        self.add_virtual_node(virtual_node, layers)

    @abstractmethod
    def new_conv(self, width: int, edge_dim: int | None) -> nn.Module: ...

    def embed_nodes(self, batch: Batch) -> Tensor:
        graph, x, edges = batch.graph, self.encode_nodes(batch), self.encode_edges(batch)
        between = self.between_layers(batch, dropout=self.plain)
        for layer, conv in enumerate(self.convs):
            if self.plain:
                x = conv(between(x.relu() if layer else x), graph, *edges)
            else:
                x = between(x)
                norm, update = self.norms[layer], conv(x, graph, *edges)
                x = x + self.drop(norm(update)) if self.drop.p else normalise(norm, update, x)
        return x


class _WithEdges(_Residual):
    def __init__(
        self, schema: Schema, *arguments: Any, edge_features: bool = True, **shared: Any
    ) -> None:
        self.edge_features = edge_features
        super().__init__(schema, *arguments, **shared)


class GCN(_Residual):
    """The graph convolutional network (Kipf and Welling, 2017)."""

    def __init__(self, schema: Schema, *arguments: Any, **shared: Any) -> None:
        super().__init__(schema, *arguments, **shared)
        if self.plain:  # the encoder and the head are the weights of these two layers
            self.convs[0].lin = self.convs[-1].lin = nn.Identity()

    def new_conv(self, width: int, edge_dim: int | None) -> nn.Module:
        return GCNConv(width, width)


class SAGE(_Residual):
    """GraphSAGE (Hamilton et al., 2017), over all neighbours.

    Args:
        aggr: how the neighbours are gathered: sum, mean, max, min, var or std.
    """

    def __init__(self, schema: Schema, *arguments: Any, aggr: str = "mean", **shared: Any) -> None:
        self.aggr = aggr
        super().__init__(schema, *arguments, **shared)

    def new_conv(self, width: int, edge_dim: int | None) -> nn.Module:
        return SAGEConv(width, width, self.aggr)


class Transformer(_WithEdges):
    """Dot-product attention along the edges (Shi et al., 2021)."""

    layer: Any = TransformerConv

    def __init__(
        self,
        schema: Schema,
        *arguments: Any,
        heads: int = 4,
        attention_dropout: float = 0.0,
        **shared: Any,
    ) -> None:
        self.heads, self.attention_dropout = heads, attention_dropout
        super().__init__(schema, *arguments, **shared)

    def new_conv(self, width: int, edge_dim: int | None) -> nn.Module:
        sizes = width, _share(width, heads=self.heads), self.heads
        return self.layer(*sizes, dropout=self.attention_dropout, edge_dim=edge_dim)


class GAT(Transformer):
    """The graph attention network (Veličković et al., 2018).

    Args:
        v2: use the layers of GATv2 (Brody et al., 2022).
    """

    def __init__(self, schema: Schema, *arguments: Any, v2: bool = False, **shared: Any) -> None:
        self.layer = GATv2Conv if v2 else GATConv
        super().__init__(schema, *arguments, **shared)


class GMT(GCN):
    """The graph multiset transformer (Baek et al., 2021): GCN layers, pooled by attention.

    Args:
        seeds: the number of learned vectors that the nodes are pooled onto.
    """

    def __init__(
        self, schema: Schema, *arguments: Any, heads: int = 4, seeds: int = 8, **shared: Any
    ) -> None:
        super().__init__(schema, *arguments, **shared)
        _share(self.hidden, heads=heads)
        self.pool = SeedPool(self.hidden, seeds, heads)

    def embed(self, batch: Batch) -> Tensor:
        return self.pool(self.embed_nodes(batch), batch.graph)


class PNA(_WithEdges):
    """Principal neighbourhood aggregation (Corso et al., 2020): mean, min, max and deviation, each
    as it is, amplified and attenuated by the degree.

    Args:
        towers: the number of slices of the state that are gathered apart; it must divide hidden.
        typical_degree: the degree at which nothing is amplified or attenuated.
    """

    def __init__(
        self,
        schema: Schema,
        *arguments: Any,
        towers: int = 1,
        typical_degree: int = 3,
        **shared: Any,
    ) -> None:
        require_at_least(1, typical_degree=typical_degree)
        self.towers, self.typical_degree = towers, typical_degree
        super().__init__(schema, *arguments, **shared)

    def new_conv(self, width: int, edge_dim: int | None) -> nn.Module:
        _share(width, towers=self.towers)
        kinds = ["mean", "min", "max", "std"], ["identity", "amplification", "attenuation"]
        degrees = F.one_hot(torch.tensor(self.typical_degree))
        return PNAConv(width, width, *kinds, degrees, edge_dim, self.towers, divide_input=True)


class GatedGCN(_WithEdges):
    """Residual gated graph convolutions (Bresson and Laurent, 2017)."""

    def new_conv(self, width: int, edge_dim: int | None) -> nn.Module:
        return ResGatedGraphConv(width, width, edge_dim=edge_dim)


def _share(hidden: int, **parts: int) -> int:
    ((name, count),) = parts.items()
    if count < 1 or hidden % count:
        raise ValueError(f"{name} must divide hidden, {hidden}, but is {count}")
    return hidden // count

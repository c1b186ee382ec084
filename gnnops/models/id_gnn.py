"""Identity-aware networks (You et al., 2021), over any message-passing layer."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.models.options import require_at_least, require_one_of
from gnnops.models.parts.encoders import beside_features
from gnnops.models.structure import Cost, Structure
from gnnops.nn import MLP, BatchNorm, Encoder, GATConv, GCNConv, GINConv, GINEConv, Linear, SAGEConv
from gnnops.nn.gin_blocks import convolve
from gnnops.ops.aggregate import gather
from gnnops.ops.scatter import pool
from gnnops.plans.graph import Graph
from gnnops.structure import EgoNets, closed_walks, ego_sizes


class _Normalised(nn.Module):
    """A layer, then batch normalisation and ReLU, as GIN's MLP ends."""

    def __init__(self, conv: nn.Module, width: int) -> None:
        super().__init__()
        self.conv, self.norm = conv, BatchNorm(width, relu=True)

    def forward(self, x: Tensor, *edges: Graph | Tensor) -> Tensor:
        return self.norm(self.conv(x, *edges))


def _gat(width: int, edges: bool) -> nn.Module:
    heads, edge_dim = math.gcd(width, 4), width if edges else None
    # Through attention alone, a node's own state would count no more than a neighbour's.
    conv = GATConv(width, width // heads, heads, edge_dim=edge_dim, bias=False, residual=True)
    return _Normalised(conv, width)


# (width, whether the edges have features) → a layer with its normalisation and activation, which
# is called as layer(x, graph) or layer(x, graph, edge_attr).
_CONVS: dict[str, Callable[[int, bool], nn.Module]] = {
    "gin": lambda width, edges: (GINEConv if edges else GINConv)(MLP(width, width, width)),
    "gcn": lambda width, _: _Normalised(GCNConv(width, width, bias=False), width),
    "sage": lambda width, _: _Normalised(SAGEConv(width, width, bias=False), width),
    "gat": _gat,
}
_WITH_EDGE_FEATURES = ("gin", "gat")

_STATES_A_LAYER = 7  # the hidden vectors that a training step holds for one node of an ego net


class _IDGNN(Stack):
    """What both forms share.

    Args:
        conv: the kind of layer: gin, gcn, sage or gat.
        edge_features: whether the layers read the edges' features; by default, if their kind can.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int,
        layers: int,
        *,
        conv: str = "gin",
        edge_features: bool | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        require_one_of(_CONVS, conv=conv)
        if edge_features and conv not in _WITH_EDGE_FEATURES:
            raise ValueError(f"{conv} layers read no edge features; use conv=gin or conv=gat")
        wanted = edge_features is not False and conv in _WITH_EDGE_FEATURES
        self.edge_encoder = self.new_edge_encoder(wanted)
        edges = self.edge_encoder is not None
        self.convs = nn.ModuleList(_CONVS[conv](hidden, edges) for _ in range(layers))


def _walks(batch: Batch, length: int) -> Tensor:
    walks = closed_walks(batch.graph, length).log1p()
    if not walks.isfinite().all():
        raise ValueError(f"walk_length is {length}, at which the counts overflow float64")
    return walks


class IDGNNFast(_IDGNN):
    """Each node also starts from its numbers of closed walks, as log(1 + count).

    Args:
        walk_length: closed walks of 1 to this many edges are counted.
        walk_scale: the factor on those inputs.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 5,
        *,
        walk_length: int = 10,
        walk_scale: float = 1.0,
        virtual_node: bool = False,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        require_at_least(1, walk_length=walk_length)
        self.walk_scale = walk_scale
        self.walk_encoder = beside_features(schema, Encoder(walk_length, [], hidden))
        self.add_virtual_node(virtual_node, layers)
        self.structure = [Structure("walks", partial(_walks, length=walk_length), "node")]

    def embed_nodes(self, batch: Batch) -> Tensor:
        walks = self.walk_encoder(batch.walks, None, batch.num_nodes)
        x = self.encode_nodes(batch).add(walks, alpha=self.walk_scale)
        edges, between = self.encode_edges(batch), self.between_layers(batch)
        for conv in self.convs:
            x = convolve(conv, between(x), batch.graph, *edges)
        return x


def _ego_nets(batch: Batch, hops: int) -> EgoNets:
    return EgoNets(batch.graph, hops)


def _ego_rows(batch: Batch, hops: int, each_edge: float) -> Tensor:
    nodes, edges = pool(ego_sizes(batch.graph, hops).T.double(), batch.graph).T
    return (nodes + edges * each_edge).ceil()


class IDGNNFull(_IDGNN):
    """K layers on each node's K-hop ego net, of which the root's state is kept.

    Before each layer the root's state h becomes h + W h + b. That gives its messages weights of
    their own, whatever the layer is.
    """

    def __init__(self, schema: Schema, hidden: int = 64, layers: int = 3, **shared: Any) -> None:
        super().__init__(schema, hidden, layers, **shared)
        self.from_root = nn.ModuleList(Linear(hidden, hidden) for _ in range(layers))
        vectors = _STATES_A_LAYER * layers
        # An edge's features and their two gradients are vectors; its plans are 48 bytes.
        each_edge = (12 / hidden + (0 if self.edge_encoder is None else 3)) / vectors
        rows = partial(_ego_rows, hops=layers, each_edge=each_edge)
        cost = Cost(rows, vectors, "rows in its ego nets", "use fewer layers, or id-gnn-fast")
        self.structure = [Structure("ego", partial(_ego_nets, hops=layers), cost=cost)]

    def pool_state(self, batch: Batch, x: Tensor) -> Tensor:
        return super().pool_state(batch, torch.index_select(x, 0, batch.ego.roots))

    def embed_members(self, batch: Batch) -> Tensor:
        """The state of each node of `batch.ego`. That of v in u's net scores the link (u, v)."""
        ego, roots = batch.ego, batch.ego.roots
        x = gather(self.encode_nodes(batch), ego.nodes)
        edges = [gather(edge_attr, ego.edges) for edge_attr in self.encode_edges(batch)]
        between = self.between_layers(batch)
        for conv, from_root in zip(self.convs, self.from_root, strict=True):
            x = between(x)
            own = from_root(torch.index_select(x, 0, roots)).to(x.dtype)
            x = convolve(conv, x.index_add(0, roots, own), ego.graph, *edges)
        return x

    def embed_nodes(self, batch: Batch) -> Tensor:
        return torch.index_select(self.embed_members(batch), 0, batch.ego.roots)

    def score_links(self, batch: Batch, pairs: Tensor) -> Tensor:
        """The product of u's output with v's in u's ego net, averaged over the two orders.

        A node outside that net has its output from its own.
        """
        batch = self.prepare_batch(batch)
        ego, count = batch.ego, batch.num_nodes
        Graph(pairs, count)  # checks them
        u, v = torch.cat([pairs, pairs.flip(0)], 1).long()
        keys, order = (ego.graph.batch * count + ego.nodes).sort()
        place = torch.searchsorted(keys, u * count + v).clamp(max=len(keys) - 1)
        members = torch.where(keys[place] == u * count + v, order[place], ego.roots[v])
        states = self.embed_members(batch)
        first, second = (self.head[2:](gather(states, rows)) for rows in (ego.roots[u], members))
        return (first * second).sum(1).view(2, -1).mean(0) / first.size(1) ** 0.5

"""Deep local relational pooling (Chen et al., 2020)."""

from itertools import permutations
from typing import Any

import torch
from torch import Tensor, nn

from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.models.options import require_at_least
from gnnops.models.structure import Cost, Structure
from gnnops.nn import BatchNorm, Linear
from gnnops.ops.aggregate import aggregate
from gnnops.ops.scatter import pool
from gnnops.plans.graph import Graph
from gnnops.plans.simple import distinct_edges

_SLOTS = 4  # the root, and three neighbours
_LINKS = list(permutations(range(_SLOTS), 2))


def _simple(graph: Graph) -> tuple[Graph, Graph]:
    """The graph without self loops and repeats, and the way from its edges to those that remain."""
    index = graph.edge_index
    proper = (index[0] != index[1]).nonzero().flatten()
    simple, numbers = distinct_edges(Graph(index[:, proper], graph.num_nodes, graph.ptr))
    return simple, Graph(torch.stack([proper, numbers]), (graph.num_edges, simple.num_edges))


def _choices(degrees: Tensor) -> Tensor:
    """[N, 3]: how many neighbours are left for each slot, or 1 if none is."""
    return (degrees[:, None] - torch.arange(_SLOTS - 1, device=degrees.device)).clamp(min=1)


def _rows(batch: Batch) -> Tensor:
    simple = _simple(batch.graph)[0]
    return pool(_choices(simple.in_degree()).double().prod(1), simple)


def _orders(batch: Batch) -> dict[str, Any]:
    """Every order of up to three of a root's neighbours, as the table rows that it adds up."""
    graph, merged = _simple(batch.graph)
    nodes, degrees, plan = graph.num_nodes, graph.in_degree(), graph.plan
    choices = _choices(degrees)
    counts = choices.prod(1)
    root = torch.repeat_interleave(counts)
    orders = torch.arange(len(root), device=root.device)
    rest, (first, second, _) = orders - (counts.cumsum(0) - counts)[root], choices[root].T
    # The digits of an order's number choose among the neighbours that are left.
    a, b, c = rest % first, rest // first % second, rest // (first * second)
    b = b + (b >= a)
    c = c + (c >= torch.minimum(a, b))
    c = c + (c >= torch.maximum(a, b))
    filled = torch.arange(_SLOTS, device=root.device) <= degrees[root, None]
    places = (plan.in_offsets[root, None] + torch.stack([a, b, c], 1)) * filled[:, 1:]
    members = torch.cat([root[:, None], nn.functional.pad(plan.in_sources, (0, 1))[places]], 1)
    order, slot = filled.nonzero().T
    of_nodes = torch.stack([members[order, slot] * _SLOTS + slot, order])

    (source, target), (i, j) = graph.edge_index, map(list, zip(*_LINKS, strict=True))
    keys = nn.functional.pad(source * nodes + target, (0, 1), value=nodes**2)  # rising
    wanted = members[:, i] * nodes + members[:, j]
    edges = torch.searchsorted(keys, wanted)
    order, link = ((keys[edges] == wanted) & filled[:, i] & filled[:, j]).nonzero().T
    of_edges = torch.stack([edges[order, link], order * len(_LINKS) + link])
    return {
        "orders": Graph(torch.stack([orders, root]), (len(root), nodes)),
        "order_nodes": Graph(of_nodes, (nodes * _SLOTS, len(root))),
        "order_edges": Graph(of_edges, (graph.num_edges, len(root) * len(_LINKS))),
        "merged_edges": merged,
        "neighbour_counts": degrees,
    }


class _Layer(nn.Module):
    """The map of an order's 4 × 4 tensor is a sum over its entries. So each node is mapped once for
    each place, and only the narrow part off the diagonal is formed, once for all layers."""

    def __init__(self, width: int, edge_width: int) -> None:
        super().__init__()
        self.nodes = Linear(width, _SLOTS * width)
        self.edges = Linear(len(_LINKS) * edge_width, width, bias=False)
        self.factor = nn.Sequential(nn.Linear(1, width), nn.ReLU(), Linear(width, width))
        self.norm = BatchNorm(width)

    def forward(self, x: Tensor, edges: Tensor, batch: Batch) -> Tensor:
        sums = aggregate(self.nodes(x).view(-1, x.size(1)), batch.order_nodes)
        means = aggregate(sums + self.edges(edges), batch.orders, "mean", activation="relu")
        return self.norm(means * self.factor(batch.neighbour_counts[:, None].to(x.dtype)))


class DeepLRP(Stack):
    """For a root and each order of up to three of its neighbours, a linear map and a ReLU of the
    4 × 4 tensor of their states and edges. A node's next state is the mean over its orders, times
    an MLP of its degree, and batch-normalised. A node of degree d has d (d − 1)(d − 2) orders.

    Args:
        edge_width: the width of the edges' vectors.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        *,
        edge_width: int = 8,
        virtual_node: bool = False,
        edge_features: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        require_at_least(1, edge_width=edge_width)
        advice = "their number grows with the cube of a node's degree, so use another model"
        cost = Cost(
            _rows,
            6 + 2 * layers + 2 * len(_LINKS) * edge_width / hidden,
            "orders of neighbours",
            advice,
        )
        self.structure = [Structure("orders", _orders, cost=cost)]
        self.edge_encoder = self.edge_embedding(edge_features)
        self.narrow = nn.Linear(hidden, edge_width)
        self.convs = nn.ModuleList(_Layer(hidden, edge_width) for _ in range(layers))
        self.add_virtual_node(virtual_node, layers)

    def embed_nodes(self, batch: Batch) -> Tensor:
        x, between = self.encode_nodes(batch), self.between_layers(batch)
        edges = aggregate(self.narrow(self.encode_edges(batch)[0]), batch.merged_edges)
        edges = aggregate(edges, batch.order_edges).view(-1, len(_LINKS) * edges.size(1))
        for conv in self.convs:
            x = conv(between(x), edges, batch)
        return x

"""The graphs on node subsets that set-based k-GNNs pass messages over."""

from typing import Any

import torch
from torch import Tensor

from gnnops._library import define
from gnnops._movable import Movable
from gnnops.plans.graph import Graph
from gnnops.plans.simple import undirected_simple


def _fake(offsets: Tensor, neighbours: Tensor, ptr: Tensor, k: int) -> list[Tensor]:
    subsets, edges = (torch.library.get_ctx().new_dynamic_size() for _ in range(2))
    shapes: Any = (subsets, k), (subsets, k), (2, edges), ptr.shape
    return [ptr.new_empty(shape, dtype=torch.long) for shape in shapes]


_subset_graph = define(
    "subset_graph(Tensor offsets, Tensor neighbours, Tensor ptr, int k) -> Tensor[]", _fake
)


class Subsets(Movable):
    """All pairs (k = 2) or all connected triples (k = 3) of nodes in each undirected graph.

    They are found on the host, and listed graph after graph in lexicographic order.

    Attributes:
        nodes: [S, k], rising in each row.
        graph: the batch of graphs on the subsets. Two are neighbours if they share k - 1 nodes and
            their other two nodes are adjacent.
        members: the edges from each node to its subsets.
        parts: the edges from each (k - 1)-subset, node or pair, to the subsets that hold it.
    """

    def __init__(self, graph: Graph, k: int) -> None:
        simple, device = undirected_simple(graph).to("cpu"), graph.device
        found = _subset_graph(*simple.plan[:2], simple.batching()[0], k)
        self.nodes, parts, edge_index, ptr = (tensor.to(device) for tensor in found)
        count, sizes = len(self.nodes), simple.ptr.diff()
        owners = torch.arange(count, device=device).repeat_interleave(k)
        self.graph = Graph(edge_index, count, ptr)
        self.members = Graph(torch.stack([self.nodes.flatten(), owners]), (graph.num_nodes, count))
        self.parts = self.members
        if k == 3:
            pairs = int((sizes * (sizes - 1) // 2).sum())
            self.parts = Graph(torch.stack([parts.flatten(), owners]), (pairs, count))


def edges_to_pairs(graph: Graph) -> Graph:
    """The edges from each edge of `graph`, self loops aside, to its pair in `Subsets(graph, 2)`."""
    ptr, index = graph.ptr, graph.edge_index
    edges = (index[0] != index[1]).nonzero().flatten()
    owner, sizes = graph.batch[index[0, edges]], ptr.diff()
    a, b = index[:, edges].sort(0).values - ptr[owner]
    counts = sizes * (sizes - 1) // 2
    pairs = (counts.cumsum(0) - counts)[owner] + a * (2 * sizes[owner] - a - 1) // 2 + b - a - 1
    return Graph(torch.stack([edges, pairs]), (graph.num_edges, int(counts.sum())))

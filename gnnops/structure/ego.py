"""The ego net of every node."""

import torch
from torch import Tensor

from gnnops._library import define_named
from gnnops._movable import Movable
from gnnops._schema import Arguments
from gnnops.plans.graph import Graph
from gnnops.structure._host import host_plan


class EgoNets(Movable):
    """For each node v, the subgraph induced on the nodes that reach v in at most `hops` edges.

    Attributes:
        graph: all of them as one batch, in which graph v is the ego net of v. It lists its root
            first, then the other nodes by distance.
        nodes, edges: int32, the original of each of its nodes and edges.
    """

    _constants = ("hops",)

    def __init__(self, graph: Graph, hops: int) -> None:
        self.hops = hops
        found = _ego_nets(plan=host_plan(graph), hops=hops)
        edge_index, ptr, nodes, edges = (tensor.to(graph.device) for tensor in found)
        self.graph = Graph(edge_index, len(nodes), ptr)
        self.nodes: Tensor = nodes
        self.edges: Tensor = edges

    @property
    def roots(self) -> Tensor:
        """[N] int64: where each root is among the nodes of `graph`."""
        return self.graph.ptr[:-1]

    def __repr__(self) -> str:
        return f"EgoNets({self.graph!r}, hops={self.hops})"


def ego_sizes(graph: Graph, hops: int) -> Tensor:
    """[2, N] int64: the nodes and the edges of each ego net, counted without storing them."""
    return _ego_sizes(plan=host_plan(graph), hops=hops).to(graph.device)


def _fake_ego_nets(a: Arguments) -> list[Tensor]:
    offsets = a.plan.in_offsets
    nodes, edges = (torch.library.get_ctx().new_dynamic_size() for _ in range(2))
    ptr = torch.empty_like(offsets, dtype=torch.long)
    return [offsets.new_empty(2, edges), ptr, offsets.new_empty(nodes), offsets.new_empty(edges)]


_ego_nets = define_named("ego_nets(Plan plan, int hops) -> Tensor[]", _fake_ego_nets)
_ego_sizes = define_named(
    "ego_sizes(Plan plan, int hops) -> Tensor",
    lambda a: a.plan.in_offsets.new_empty(2, a.plan.num_targets, dtype=torch.long),
)

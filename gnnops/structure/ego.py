"""The ego net of every node."""

from typing import Any

import torch
from torch import Tensor

from gnnops._library import define
from gnnops._movable import Movable
from gnnops.plans.graph import PLAN_SCHEMA, Graph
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
        found = _ego_nets(*host_plan(graph), hops)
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
    return _ego_sizes(*host_plan(graph), hops).to(graph.device)


def _fake_ego_nets(offsets: Tensor, *_: Any) -> list[Tensor]:
    nodes, edges = (torch.library.get_ctx().new_dynamic_size() for _ in range(2))
    ptr = torch.empty_like(offsets, dtype=torch.long)
    return [offsets.new_empty(2, edges), ptr, offsets.new_empty(nodes), offsets.new_empty(edges)]


_ego_nets = define(f"ego_nets({PLAN_SCHEMA}, int hops) -> Tensor[]", _fake_ego_nets)
_ego_sizes = define(
    f"ego_sizes({PLAN_SCHEMA}, int hops) -> Tensor",
    lambda offsets, *_: offsets.new_empty(2, offsets.size(0) - 1, dtype=torch.long),
)

"""From a directed multigraph to the simple graph that a method is defined on."""

import torch
from torch import Tensor

from gnnops.plans.graph import Graph, require_graph


def require_square(graph: Graph) -> None:
    require_graph(graph)
    if graph.num_sources != graph.num_nodes:
        raise ValueError("graph must not be bipartite")


def distinct_edges(graph: Graph) -> tuple[Graph, Tensor]:
    """`graph` with each edge once, sorted by source, then target; and the new number of each edge.

    Every row of its plan lists the neighbours in rising order.
    """
    require_square(graph)
    nodes, (source, target) = graph.num_nodes, graph.edge_index
    keys, numbers = (source * nodes + target).unique(return_inverse=True)
    return Graph(torch.stack([keys // nodes, keys % nodes]), nodes, graph.ptr), numbers


def undirected_simple(graph: Graph) -> Graph:
    """`graph` without repeated edges and self loops. Every edge must have its reverse."""
    require_square(graph)
    index = graph.edge_index
    simple = distinct_edges(Graph(index[:, index[0] != index[1]], graph.num_nodes, graph.ptr))[0]
    plan = simple.plan
    if not (
        torch.equal(plan.in_offsets, plan.out_offsets)
        and torch.equal(plan.in_sources, plan.out_targets)
    ):
        source, target = simple.edge_index
        lone = ~torch.isin(target * graph.num_nodes + source, source * graph.num_nodes + target)
        u, v = int(source[lone][0]), int(target[lone][0])
        position = int(graph.batch[u])
        first = int(graph.ptr[position])
        raise ValueError(
            f"this method needs undirected graphs, but graph {position} has the edge {u - first} → "
            f"{v - first} without its reverse; list each edge in both directions"
        )
    return simple


def require_simple(graph: Graph) -> None:
    if undirected_simple(graph).num_edges != graph.num_edges:
        raise ValueError("this method needs simple graphs, with no self loops or repeated edges")

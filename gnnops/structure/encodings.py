"""Cycle counts and return probabilities as inputs of a network, and what they cost."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops.ops.aggregate import aggregate
from gnnops.plans.graph import Graph
from gnnops.plans.simple import distinct_edges
from gnnops.plans.template import Template
from gnnops.structure.counts import orbit_counts
from gnnops.structure.walks import random_walks

STEPS_A_NODE, LEAST_STEPS = 10_000, 300_000_000
"""The budget of each of the two: this many steps for each node, and at least that many in all."""

DEGREES = 8  # those from here on share a column


def _undirected(graph: Graph) -> tuple[Graph, Tensor]:
    """The simple graph beneath `graph` on the host, and each edge's number in it, or -1."""
    host = graph.to("cpu")
    index = host.edge_index
    proper = index[0] != index[1]
    both = torch.cat([index[:, proper], index[:, proper].flip(0)], 1)
    simple, numbers = distinct_edges(Graph(both, host.num_nodes, host.ptr))
    found = torch.full_like(index[0], -1)
    found[proper] = numbers[: len(numbers) // 2]
    return simple, found


def affordable(graph: Graph, cycles: int, walks: int) -> tuple[int, int]:
    """The longest cycles and walks, up to these, that the budget allows.

    A search for cycles of L nodes follows at most the walks of L - 1 edges that never turn back.
    Return probabilities after L steps read the edges within L / 2 hops, once for each hop.
    """
    simple = _undirected(graph)[0]
    budget = max(STEPS_A_NODE * simple.num_nodes, LEAST_STEPS)
    degree = simple.in_degree().double()
    paths = [degree, aggregate(degree, simple) - degree]  # of 1, 2, … edges, from each node
    while len(paths) < max(cycles - 1, walks // 2 + 1):
        paths.append(aggregate(paths[-1], simple) - (degree - 1) * paths[-2])
    edges = degree.new_zeros(simple.num_graphs).index_add_(0, simple.batch, degree)[simple.batch]
    reached = torch.stack(paths).cumsum(0)
    while cycles >= 3 and not reached[cycles - 2].sum() <= budget:
        cycles -= 1
    while walks and not reached[(hops := (walks + 1) // 2) - 1].fmin(edges).sum() * hops <= budget:
        walks -= 1
    return cycles if cycles >= 3 else 0, walks


def node_encodings(graph: Graph, cycles: int) -> Tensor:
    """float32: the one-hot degree, then min(c, 1) and log(1 + c) for each count c of the cycles of
    3 to `cycles` nodes. Like all here, they are of the undirected, simple graph."""
    simple = _undirected(graph)[0]
    degrees = F.one_hot(simple.in_degree().clamp(max=DEGREES), DEGREES + 1)[:, 1:]
    return torch.cat([degrees, _counts(simple, cycles, False)], 1).to(graph.device)


def edge_encodings(graph: Graph, cycles: int) -> Tensor:
    """The same two columns for the cycles through each edge."""
    simple, numbers = _undirected(graph)
    return F.pad(_counts(simple, cycles, True), (0, 0, 0, 1))[numbers].to(graph.device)


def return_probabilities(graph: Graph, walks: int) -> Tensor:
    simple = _undirected(graph)[0]
    found = random_walks(simple, walks) if walks else torch.zeros(graph.num_nodes, 0)
    return found.to(graph.device, torch.float32)


def _counts(simple: Graph, cycles: int, edges: bool) -> Tensor:
    counts = torch.zeros(simple.num_edges if edges else simple.num_nodes, 0)
    if cycles >= 3:
        counts = orbit_counts(simple, _cycles(cycles), edges=edges).float()
    return torch.stack([counts.clamp(max=1), counts.log1p()], 2).flatten(1)


@cache
def _cycles(longest: int) -> list[Template]:
    return [Template(f"cycle{length}") for length in range(3, longest + 1)]

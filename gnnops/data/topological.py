"""Data sets whose classes only topology tells apart (Horn et al., 2022)."""

import random
from typing import Any

from gnnops.data.conform import with_random_features
from gnnops.data.dataset import Dataset
from gnnops.data.formats.networkx import from_networkx


def cycles(count: int = 1000, seed: int = 0) -> Dataset:
    """10 to 19 nodes in one cycle (class 0), or in triangles and a shorter cycle (class 1)."""
    import networkx as nx

    rng, graphs = random.Random(seed), []
    for number in range(count):
        size = rng.randint(10, 19)
        triangles = rng.randint(1, size // 3 - 1) if number % 2 else 0
        lengths = [3] * triangles + [size - 3 * triangles]
        graphs.append(nx.disjoint_union_all(map(nx.cycle_graph, lengths)))
    return _finished(graphs, "cycles", seed)


def necklaces(count: int = 1000, seed: int = 0) -> Dataset:
    """A path of 10 to 19 nodes with two further edges, tied to the nodes at its thirds.

    Each edge makes a triangle with one of them (class 0), or bridges the two (class 1). 1-WL
    cannot tell which.
    """
    import networkx as nx

    rng, graphs = random.Random(seed), []
    for number in range(count):
        size = rng.randint(10, 19)
        graph, p, q = nx.path_graph(size), size // 3, size - 1 - size // 3
        a1, a2, b1, b2 = range(size, size + 4)
        ties = [(q, a2), (p, b1)] if number % 2 else [(p, a2), (q, b1)]
        graph.add_edges_from([(a1, a2), (b1, b2), (p, a1), (q, b2), *ties])
        graphs.append(graph)
    return _finished(graphs, "necklaces", seed)


def _finished(graphs: list[Any], name: str, seed: int) -> Dataset:
    for number, graph in enumerate(graphs):
        graph.graph["y"] = number % 2
    return with_random_features(from_networkx(graphs, name), seed=seed)

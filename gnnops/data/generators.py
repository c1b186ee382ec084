"""Data sets that gnnops makes itself. NetworkX is imported late, as it loads slowly."""

import random

from gnnops.data.dataset import Dataset
from gnnops.data.formats.networkx import from_networkx


def motifs(count: int = 1000, seed: int = 0) -> Dataset:
    """Molecule-like graphs of 10 to 40 atoms, each with one N and one O among its carbons.

    The class says whether the two are at most two bonds apart. Counting atoms does not tell.
    """
    import networkx as nx

    rng = random.Random(seed)
    graphs: list[nx.Graph] = []
    while len(graphs) < count:
        size, close = rng.randint(10, 40), len(graphs) % 2
        graph = nx.Graph([(v, rng.randrange(max(v - 3, 0), v)) for v in range(1, size)], y=close)
        graph.add_edges_from((v, v - 5) for v in rng.sample(range(5, size), size // 10))
        nitrogen = rng.randrange(size)
        distances = nx.shortest_path_length(graph, nitrogen)
        sites = [v for v, bonds in distances.items() if bonds > 0 and (bonds <= 2) == close]
        if sites:
            nx.set_node_attributes(graph, "C", "label")
            nx.set_node_attributes(graph, {nitrogen: "N", rng.choice(sites): "O"}, "label")
            graphs.append(graph)
    return from_networkx(graphs, "motifs")


def csl(copies: int = 15, seed: int = 0) -> Dataset:
    """Circular skip links (Murphy et al., 2019): ten 4-regular graphs that 1-WL cannot tell apart.

    Each is a cycle of 41 nodes with chords of one length, its class, in `copies` random numberings.
    """
    import networkx as nx

    rng, graphs = random.Random(seed), []
    for skip in (2, 3, 4, 5, 6, 9, 11, 12, 13, 16):
        for _ in range(copies):
            order = rng.sample(range(41), 41)
            graph = nx.empty_graph(41)
            graph.add_edges_from(
                (order[v], order[v - step]) for v in range(41) for step in (1, skip)
            )
            graph.graph["y"] = skip
            graphs.append(graph)
    return from_networkx(graphs, "csl")

"""Graph kernels, hashes and substructure counts.

Ours starts from NetworkX graphs, conversion included, and each peer from its own format.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import takewhile

import grakel
import networkx as nx
import torch
from torch import Tensor

import gnnops
from benchmarks import graphs
from benchmarks.harness import Case, Contest, Settings
from gnnops import graph_kernels, structure

KERNELS = {
    "wl": (graph_kernels.WeisfeilerLehman, partial(grakel.WeisfeilerLehman, n_iter=5), None),
    "shortest-path": (graph_kernels.ShortestPath, grakel.ShortestPath, None),
    "wl-oa": (
        graph_kernels.OptimalAssignment,
        partial(grakel.WeisfeilerLehmanOptimalAssignment, n_iter=5),
        1000,
    ),
}
COUNTED = {"molecules": 1000, "social": 50, "threads": 20}


def cases(settings: Settings) -> Iterator[Case]:
    for name in KERNELS:
        yield Case(f"{name} kernel", f"kernel {name}", partial(kernel, settings, name))
    yield Case("1-WL hashes", "hashes", partial(hashes, settings))
    for kind in COUNTED:
        for what in ("cycles", "cliques", "overlaps"):
            yield Case(what, f"count {what} {kind}", partial(counts, settings, kind, what))


def as_networkx(data: gnnops.data.Dataset) -> list[nx.Graph]:
    found = []
    for one in data:
        found.append(nx.empty_graph(one.num_nodes))
        found[-1].add_edges_from(one.edge_index.T.tolist())
        if one.node_label is not None:
            nx.set_node_attributes(
                found[-1], dict(enumerate(one.node_label[:, 0].tolist())), "label"
            )
    return found


def kernel(settings: Settings, name: str) -> Contest:
    ours, theirs, count = KERNELS[name]
    given = as_networkx(graphs.sample("molecules", settings, count))
    own_format = [[nx.to_numpy_array(g), dict(g.nodes(data="label"))] for g in given]
    return Contest(
        lambda: torch.from_numpy(ours().fit_transform(given)),
        {"GraKeL": lambda: torch.from_numpy(theirs().fit_transform(own_format))},
        exact=True,
    )


def hashes(settings: Settings) -> Contest:
    given = as_networkx(graphs.dataset("molecules", settings.data))

    def classes(found: list[str]) -> Tensor:
        number: dict[str, int] = {}
        return torch.tensor([number.setdefault(one, len(number)) for one in found])

    theirs = partial(nx.weisfeiler_lehman_graph_hash, node_attr="label", iterations=3)
    return Contest(
        lambda: classes(gnnops.wl.graph_hashes(given, rounds=3)),
        {"NetworkX": lambda: classes(list(map(theirs, given)))},
        exact=True,
    )


def counts(settings: Settings, kind: str, what: str) -> Contest:
    """Cycles of 3 to 6 nodes (to 4 in dense graphs and those with hubs), cliques of 3 and 4."""
    given = as_networkx(graphs.sample(kind, settings, COUNTED[kind]))
    sizes = range(3, 7 if (what, kind) == ("cycles", "molecules") else 5)
    patterns = (
        gnnops.plans.template.as_templates([f"{what[:-1]}{n}" for n in sizes])
        if what != "overlaps"
        else []
    )

    def ours() -> Tensor:
        graph = gnnops.data.load(given).whole.graph
        if what == "overlaps":
            return structure.overlap_weights(graph, normalize=False)
        return structure.orbit_counts(graph, patterns)

    def per_node(graph: nx.Graph) -> list[list[int]]:
        copies = nx.simple_cycles(graph, sizes[-1])
        if what == "cliques":
            copies = takewhile(
                lambda clique: len(clique) <= sizes[-1], nx.enumerate_all_cliques(graph)
            )
        tally = Counter((node, len(copy)) for copy in copies for node in copy)
        return [[tally[node, size] for size in sizes] for node in graph]

    def per_edge(graph: nx.Graph) -> list[float]:
        weights = {}
        for u, v in graph.edges:
            common = set(nx.common_neighbors(graph, u, v))
            cliques, size = sum(len(common & graph[w].keys()) for w in common) // 2, len(common) + 2
            weights[u, v] = weights[v, u] = (1 + 2 * len(common) + cliques) * size / (size - 1)
        return [weights[u, v] for u in graph for v in graph[u]]

    each = per_edge if what == "overlaps" else per_node
    return Contest(
        ours, {"NetworkX": lambda: torch.tensor([row for g in given for row in each(g)])}
    )

"""How often each node and edge takes each place in a pattern, and what follows from that."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from gnnops._progress import progress
from gnnops.ops.aggregate import reduce_over
from gnnops.plans.graph import Graph
from gnnops.plans.template import Template, as_templates
from gnnops.structure.search import Search


def _orbits(template: Template, items: list[frozenset[int]]) -> list[int]:
    """The number of each item's orbit, in order of first appearance."""
    number: dict[frozenset[int], int] = {}
    for item in items:
        if item not in number:
            queue, number[item] = [item], len(set(number.values()))
            for known in queue:
                for generator in template.generators:
                    if (image := frozenset(generator[v] for v in known)) not in number:
                        number[image] = number[item]
                        queue.append(image)
    return [number[item] for item in items]


def _places(template: Template, edges: bool) -> tuple[list[frozenset[int]], list[int]]:
    items = [frozenset([v]) for v in range(len(template))]
    if edges:
        items = [
            frozenset([u, v])
            for u, near in enumerate(template.neighbours)
            for v in sorted(near)
            if u < v
        ]
    return items, _orbits(template, items)


def orbit_columns(patterns: Any, edges: bool = False) -> int:
    """The number of columns that `orbit_counts` gives."""
    return sum(len(set(_places(template, edges)[1])) for template in as_templates(patterns))


def orbit_counts(
    graph: Graph | Search, patterns: Any, induced: bool = False, *, edges: bool = False
) -> Tensor:
    """[N, orbits] int64, or [E, orbits]: the copies of each pattern in which a node, or an edge in
    either direction, takes each orbit of the pattern's automorphism group (Bouritsas et al., 2022).

    A pattern's orbits are in the order of their first node or edge. No copy is stored.
    """
    search = graph if isinstance(graph, Search) else Search(graph)
    templates, rows = (
        as_templates(patterns),
        search.graph.num_edges if edges else search.graph.num_nodes,
    )
    counts, first = torch.zeros(rows, orbit_columns(templates, edges), dtype=torch.long), 0
    for template in templates:
        query, step = search.query(template, induced), template.order.index
        items, orbits = _places(template, edges)
        if edges:
            places = [
                (*map(step, item), first + orbit) for item, orbit in zip(items, orbits, strict=True)
            ]
            query.tally_edges(places, counts.numpy())
        else:
            query.tally_nodes([first + orbits[node] for node in template.order], counts.numpy())
        first += len(set(orbits))
    return counts.to(search.graph.device)


@cache
def connected_patterns(size: int) -> tuple[Template, ...]:
    """Every connected graph of `size` nodes, in the order of Read and Wilson's atlas."""
    import networkx as nx

    if not 1 <= size <= 7:
        raise ValueError(f"the connected graphs are listed for 1 to 7 nodes, not {size}")
    return tuple(Template(g) for g in nx.graph_atlas_g() if len(g) == size and nx.is_connected(g))


def subgraph_counts(graph: Graph, k: int) -> Tensor:
    """[N, patterns] int64: the induced copies that hold each node, of every connected graph on 2 to
    k nodes (Papp and Wattenhofer, 2022)."""
    if k < 2:
        raise ValueError(f"k must be at least 2, not {k}")
    patterns = [one for size in range(2, k + 1) for one in connected_patterns(size)]
    search, counts = Search(graph), torch.zeros(graph.num_nodes, len(patterns), dtype=torch.long)
    known = _up_to_four(search, min(k, 4))
    counts[:, : known.size(1)] = known
    with progress(len(patterns) - known.size(1), "counting subgraphs", "patterns") as bar:
        # The sparsest patterns of the largest size take longest, so any refusal comes at once.
        for column in sorted(range(known.size(1), len(patterns)), key=lambda i: -len(patterns[i])):
            template = patterns[column]
            search.query(template, True).tally_nodes([column] * len(template), counts.numpy())
            bar.update()
    return counts.to(graph.device)


def _up_to_four(search: Search, k: int) -> Tensor:
    """`subgraph_counts` for k ≤ 4. Around a hub, stars and paths are far too many to list.

    Their copies, induced or not, follow from degrees and triangles. Taking away those inside each
    denser pattern leaves the induced ones.
    """
    source, target = search.graph.edge_index.cpu()
    nodes = search.graph.num_nodes
    proper = source != target
    first = search.edges_between(source[proper], target[proper]).unique()  # of repeated edges
    source, target = source[first], target[first]

    def around(values: Tensor) -> Tensor:
        return values.new_zeros(nodes).index_add_(0, target, values)

    def holding(template: Template) -> Tensor:
        found = torch.zeros(nodes, 1, dtype=torch.long)
        search.query(template, False).tally_nodes([0] * len(template), found.numpy())
        return found[:, 0]

    def choose(n: Tensor, r: int) -> Tensor:
        return n * (n - 1) // 2 if r == 2 else choose(n, 2) * (n - 2) // 3

    degree = around(torch.ones_like(source))
    if k == 2:
        return degree[:, None]
    on_edge = orbit_counts(search, connected_patterns(3)[1:], edges=True).cpu()[first, 0]
    triangles, onward = around(on_edge) // 2, around(degree[source] - 1)
    columns = [degree, choose(degree, 2) + onward - 3 * triangles, triangles]
    if k == 4:
        star = choose(degree, 3) + around(choose(degree[source] - 1, 2))
        path = around(onward[source]) + (degree - 1) * (onward - degree) - 4 * triangles
        paw = triangles * (degree - 4) + around(triangles[source] + on_edge * (degree[source] - 2))
        cycle, diamond, clique = map(holding, connected_patterns(4)[3:])
        diamond = diamond - 6 * clique
        cycle = cycle - diamond - 3 * clique
        paw = paw - 4 * diamond - 12 * clique
        path = path - 2 * paw - 4 * cycle - 6 * diamond - 12 * clique
        star = star - paw - 2 * diamond - 4 * clique
        columns += [star, path, paw, cycle, diamond, clique]
    return torch.stack(columns, 1)


def overlap_counts(graph: Graph) -> Tensor:
    """[E, 2] int64: the triangles and the 4-cliques on each edge."""
    return orbit_counts(graph, _small_cliques(), edges=True)


@cache
def _small_cliques() -> list[Template]:
    return as_templates("clique3,clique4")


def overlap_weights(graph: Graph, exponent: float = 2, normalize: bool = True) -> Tensor:
    """[E] float64: GraphSNN's weights (Wijesinghe and Wang, 2022).

    An edge's overlap subgraph is induced on its ends and their common neighbours. With s nodes and
    e edges there, ω = e · s^exponent / (s (s − 1)). Normalised, the weights into a node sum to 1.
    """
    triangles, cliques = overlap_counts(graph).double().unbind(1)
    nodes = triangles + 2
    weights = (1 + 2 * triangles + cliques) * nodes ** (exponent - 1) / (nodes - 1)
    if not normalize:
        return weights
    totals = reduce_over(weights.new_ones(graph.num_nodes), graph.plan, weight=weights)
    return weights / totals.index_select(0, graph.plan.transposed().sources())

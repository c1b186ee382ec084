"""The named terms of pair networks, which their layer and their exact methods share."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from gnnops.plans.graph import Graph, Plan
from gnnops.plans.triples import Part, Triples, plan_triples
from gnnops.plans.tuple_list import TupleList, plan_listed

FAR = 5
DISTANCE_CODES = FAR + 2
"""Distances from `FAR` on share a code, and pairs without a path have their own."""

LOCAL = {"within": -1, "across": 0, "within-pair": -1, "across-pair": 0}
"""The sums over neighbours, and the position whose node they change."""

NODE_TERMS = {
    "root": ("diagonal", "first"),
    "row": ("row", "first"),
    "diagonal": ("diagonal", "second"),
    "subgraph": ("row", "second"),
    "column": ("column", "second"),
    "column-neighbours": ("column-neighbours", "second"),
    "own-diagonal": ("diagonal", "both"),
}
"""What each reads at a node w, and which pairs get it: (w, v), (u, w) or (w, w) alone."""

NAMES = (*LOCAL, *NODE_TERMS, "product")


class Family(NamedTuple):
    """A published network: its terms, its default hop limit, and what its tuples begin with."""

    terms: tuple[str, ...]
    hops: int | None = None
    root: str = "node"


_COLUMNS = ("column", "column-neighbours")
FAMILIES = {
    "ngnn": Family(("within",), 3),
    "gnn-ak": Family(("within", "diagonal", "subgraph", "column"), 3),
    "ds-gnn": Family(("within",)),
    "dss-gnn": Family(("within", *_COLUMNS)),
    "sun": Family(("within", "root", "row", "diagonal", *_COLUMNS, "own-diagonal")),
    "sswl+": Family(("within", "across", "diagonal")),
    "local-2-fgnn": Family(("within-pair", "across-pair", "column")),
    "drfwl": Family(("product",), 3),
    "i2-gnn": Family(("within",), 3, "edge"),
}


class Terms(NamedTuple):
    """A choice of terms, by kind. `nodes` has each place that gets any, with what is read."""

    names: tuple[str, ...]
    local: tuple[str, ...]
    nodes: tuple[tuple[str, tuple[str, ...]], ...]
    product: bool

    @staticmethod
    def of(names: Iterable[str] | str) -> "Terms":
        """The order of the names does not matter. A string has + between them."""
        chosen = names.split("+") if isinstance(names, str) else list(names)
        if not chosen or not set(chosen) <= set(NAMES):
            raise ValueError(f"terms must be some of {', '.join(NAMES)}; not {names!r}")
        nodes: dict[str, tuple[str, ...]] = {}
        for name, (source, place) in NODE_TERMS.items():
            if name in chosen:
                nodes[place] = *nodes.get(place, ()), source
        local = tuple(name for name in LOCAL if name in chosen)
        ordered = tuple(name for name in NAMES if name in chosen)
        return Terms(ordered, local, tuple(nodes.items()), "product" in chosen)

    @property
    def places(self) -> list[str]:
        return [place for place, _ in self.nodes]

    @property
    def sources(self) -> list[str]:
        return [source for _, sources in self.nodes for source in sources]

    @property
    def sums(self) -> list[str]:
        """The terms whose messages read the edges."""
        return [*self.local, *[one for one in self.sources if one == "column-neighbours"]]

    def require(self, k: int) -> None:
        if k != 2 and self.names != ("within",):
            raise ValueError("on tuples of three nodes, the only term is within")


def plan_terms(listed: TupleList, terms: Terms) -> Triples:
    """A row for each tuple and local term. The first also gets the tuple's own row and the nodes'.

    The second table has the edges' rows for each local term, and then the nodes' for each place.
    """
    local, places = terms.local, terms.places

    def make() -> Triples:
        graph, slots, used = listed.graph, max(len(local), 1), 0
        rows = torch.arange(listed.size, dtype=torch.int32)
        parts: list[Part] = [(rows * slots, rows, None)]
        for slot, term in enumerate(local):
            t, i, edges = listed.neighbours(LOCAL[term] % listed.k)
            parts.append((t * slots + slot, i, edges + used))
            used += graph.num_edges
        for place in places:
            nodes = listed.columns()[place == "second"].cpu()
            chosen = diagonal_rows(listed).cpu() if place == "both" else slice(None)
            parts.append((rows[chosen] * slots, None, nodes[chosen] + used))
            used += graph.num_nodes
        return plan_triples(parts, (listed.size * slots, listed.size, used), graph.device)

    return listed.planned("terms " + " ".join([*local, *places]), make)


def diagonal_rows(listed: TupleList) -> Tensor:
    def make() -> Tensor:
        nodes = torch.arange(listed.graph.num_nodes, device=listed.graph.device)
        return listed.rows_of(*[nodes] * listed.k)

    return listed.planned("diagonal", make)


def plan_edge_pairs(listed: TupleList, term: str) -> Plan:
    """From each edge w → v to the pair that its message reads: (w, v) within, and (v, w) across."""

    def make() -> Plan:
        source, target = listed.graph.edge_index
        ends = (source, target) if LOCAL[term] else (target, source)
        return plan_listed(listed.rows_of(*ends), listed.size)

    return listed.planned(term, make)


def distance_codes(listed: TupleList) -> list[Tensor]:
    """Of the last node from the first; and, if the tuples begin with an edge, from the second."""
    found = [listed.distances()[-1]]
    if listed.k == 3:
        rows = listed.rows_of(*listed.columns()[1:])
        # A pair that is not listed lies one hop beyond the limit.
        found.append(torch.where(rows < 0, found[0] + 1, listed.pairs.distances[rows]))
    return [one.clamp(max=FAR) + 1 for one in found]


def plan_start(listed: TupleList) -> Plan:
    """To each tuple from the rows whose sum is its first state.

    Those are the nodes' for each position, the codes' for each distance, and for pairs the edges'.
    """

    def make() -> Plan:
        graph, used, sources = listed.graph, 0, []
        for index, column in enumerate([*listed.columns(), *distance_codes(listed)]):
            sources.append(column + used)
            used += graph.num_nodes if index < listed.k else DISTANCE_CODES
        targets = [torch.arange(listed.size, dtype=torch.int32, device=graph.device)] * len(sources)
        if listed.k == 2:
            edges = torch.arange(graph.num_edges, dtype=torch.int32, device=graph.device)
            sources.append(edges + used)
            targets.append(listed.rows_of(*graph.edge_index).int())
            used += graph.num_edges
        return Graph(
            torch.stack([torch.cat(sources), torch.cat(targets)]), (used, listed.size)
        ).plan

    return listed.planned("start", make)

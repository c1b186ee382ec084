"""Exact methods on listed tuples: those of the pair networks, and the tuple methods with `hops`."""

from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnops.ops.tuple_space import TupleSpace
from gnnops.plans import pair_terms
from gnnops.plans.graph import Plan
from gnnops.plans.pair_terms import LOCAL, Terms
from gnnops.wl.labelled import Colours, Labelled
from gnnops.wl.method import Method


class _Listed(Method):
    def __init__(self, graphs: Labelled, mode: Any, k: int, hops: int | None, root: str) -> None:
        super().__init__(graphs, mode)
        self.listed = TupleSpace(graphs.graph, k, hops, root).listed()
        self.columns = [column.numpy() for column in self.listed.columns()]
        self.local: dict[int, list[Any]] = {}

    def _grouped(self, colours: Colours, plan: Plan) -> Colours:
        """The multiset of the colours of each target's sources."""
        return self._multisets(colours[plan.in_sources.numpy()], plan.in_offsets.long().numpy())

    def _neighbours(self, position: int, of_tuples: Colours, of_edges: Colours) -> Colours:
        if position not in self.local:
            t, i, edges = self.listed.neighbours(position)
            offsets = np.searchsorted(t.numpy(), np.arange(self.listed.size + 1))
            self.local[position] = [offsets, i.numpy(), edges.numpy()]
        offsets, i, edges = self.local[position]
        return self._multisets(self.mode.by_columns([of_tuples[i], of_edges[edges]]), offsets)

    def _products(self) -> Colours:
        triples = self.listed.products()
        both = [self.colours[place.numpy()] for place in (triples.i, triples.j)]
        return self._grouped(self.mode.by_columns(both), triples.plans()[0])

    def _bonds(self) -> Colours:
        """For each listed pair, whether it is an edge, and with which label."""
        found = np.zeros((2, len(self.listed.pairs.roots)), np.int64)
        rows = self.listed.rows_of(*self.graphs.graph.edge_index).numpy()
        found[0, rows], found[1, rows] = 1, self.graphs.edges
        return self.mode.by_columns(list(found))


class Pairs(_Listed):
    """What `PairGNN` can see. Its units are the nodes, each with the multiset of its tuples."""

    def __init__(
        self, terms: Terms, hops: int | None, root: str, graphs: Labelled, mode: Any
    ) -> None:
        super().__init__(graphs, mode, 3 if root == "edge" else 2, hops, root)
        self.terms = terms
        start = [graphs.nodes[column] for column in self.columns]
        start += [codes.long().numpy() for codes in pair_terms.distance_codes(self.listed)]
        self.colours = mode.by_columns(start if root == "edge" else [*start, self._bonds()])

    def refined(self) -> Colours:
        listed, colours, edges = self.listed, self.colours, self.graphs.edges
        parts = [colours, self._products()] if self.terms.product else [colours]
        for term in self.terms.local:
            tags = edges
            if term.endswith("-pair"):
                pairs = pair_terms.plan_edge_pairs(listed, term).transposed()
                tags = self.mode.by_columns([edges, self._grouped(colours, pairs)])
            parts.append(self._neighbours(LOCAL[term] % listed.k, colours, tags))
        for place, sources in self.terms.nodes:
            if place != "both":  # a pair on the diagonal knows that it is
                nodes = self.columns[place == "second"]
                parts += [self._at_nodes(source)[nodes] for source in sources]
        return self.mode.by_columns(parts)

    def _at_nodes(self, source: str) -> Colours:
        if source == "diagonal":
            return self.colours[pair_terms.diagonal_rows(self.listed).numpy()]
        lines = self._grouped(self.colours, self.listed.lines(int(source == "row")))
        if source != "column-neighbours":
            return lines
        offsets, nodes, edges = (part.long().numpy() for part in self.graphs.graph.plan[:3])
        messages = self.mode.by_columns([lines[nodes], self.graphs.edges[edges]])
        return self._multisets(messages, offsets)

    def units(self) -> Colours:
        rows = self._grouped(self.colours, self.listed.lines(self.listed.k - 1))
        if self.listed.k == 2:
            return rows
        pairs = self.listed.pairs
        roots = pairs.roots[pairs.distances == 1].numpy()
        rows = self._multisets(rows, np.searchsorted(roots, np.arange(self.nodes[-1] + 1)))
        return self.mode.by_columns([self.graphs.nodes, rows])

    node_colours = units


class NearTuples(_Listed):
    """A tuple method on the tuples within `hops`. Its multisets pass over all others."""

    def __init__(self, kind: str, k: int, hops: int, graphs: Labelled, mode: Any) -> None:
        if k not in (2, 3) or (kind, k) == ("fwl", 3):
            raise ValueError("a method with hops takes pairs, or triples unless it is 3-fwl")
        super().__init__(graphs, mode, k, hops, "node")
        self.kind, listed = kind, self.listed
        self.ptr = listed.starts().long().numpy()[self.nodes]
        bonds, start = self._bonds(), [graphs.nodes[column] for column in self.columns]
        for u, v in combinations(listed.columns(), 2):
            rows = listed.rows_of(u, v)
            start += [_numbers(u == v), _numbers(rows < 0), np.where(rows < 0, 0, bonds[rows])]
        self.colours = mode.by_columns(start)

    def node_colours(self) -> Colours:
        return self.colours[pair_terms.diagonal_rows(self.listed).numpy()]

    def line_counts(self) -> Colours:
        """[T, k]: how many tuples on each of a tuple's lines have its colour."""
        found = []
        for position in range(self.listed.k):
            lines = _numbers(self.listed.lines(position).out_targets)
            groups = np.unique(self.mode.by_columns([lines, self.colours]), return_inverse=True)[1]
            found.append(np.bincount(groups)[groups])
        return np.stack(found, 1)

    def refined(self) -> Colours:
        colours, parts = self.colours, [self.colours]
        if self.kind == "fwl":
            return self.mode.by_columns([colours, self._products()])
        counts = self.line_counts() if self.kind == "delta-lwl+" else None
        for position in range(self.listed.k):
            if self.kind in ("wl", "delta-wl"):
                lines = self.listed.lines(position)
                parts.append(self._grouped(colours, lines)[lines.out_targets.numpy()])
            if self.kind != "wl":
                sent = colours
                if counts is not None:
                    sent = self.mode.by_columns([colours, counts[:, position].copy()])
                parts.append(self._neighbours(position, sent, np.zeros_like(self.graphs.edges)))
        return self.mode.by_columns(parts)


def _numbers(values: Tensor) -> Colours:
    return values.to(torch.long).numpy()

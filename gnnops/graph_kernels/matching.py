"""The connected subgraph matching kernel (Kriege and Mutzel, 2012)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnnops._backends import native
from gnnops._library import define_named
from gnnops._limits import require_memory
from gnnops._progress import progress
from gnnops.data import Dataset
from gnnops.graph_kernels.base import CountingKernel, Matrix, normalised, require_counts, tally
from gnnops.graph_kernels.inputs import attributes, codes, ranges
from gnnops.plans.group import automorphisms
from gnnops.plans.simple import require_simple
from gnnops.plans.template import Template
from gnnops.structure.counts import connected_patterns
from gnnops.structure.search import Search
from gnnops.wl.labelled import Labelled

Width = float | Sequence[float]

_matching_gram = define_named(
    "matching_gram(Plan plan, Tensor ptr, int[] ranges, Tensor nodes, int node_labels, "
    "Tensor edges, int edge_labels, int size) -> Tensor[]",
    lambda a: [a.nodes.new_empty(a.ranges[1::2]), a.nodes.new_empty(a.ptr.size(0) - 1)],
)


class SubgraphMatching(CountingKernel):
    """CSM: the isomorphisms between connected induced subgraphs of up to k nodes, each weighed by
    the product of the kernels of the nodes and edges that it matches.

    Two nodes or edges weigh 0 if their labels differ, and else the product over their attributes of
    max(0, 1 − |difference| / width). Without attributes, the kernel is a product of counts, and its
    time is linear in the graphs but for the Gram matrix.

    Args:
        node_width, edge_width: one for all attributes, or one for each. `inf` leaves one out.
    """

    def __init__(
        self, k: int = 4, node_width: Width = 1.0, edge_width: Width = 1.0, normalize: bool = False
    ) -> None:
        self.k, self.node_width, self.edge_width = k, node_width, edge_width
        self.normalize = normalize

    def learn(self, data: Dataset) -> None:
        require_counts(1, 7, k=self.k)

    def block(self, data: Dataset, rows: slice, columns: slice) -> Matrix:
        graph, labels = data.whole.graph, [codes(data, level) for level in ("node", "edge")]
        require_simple(graph)
        values = [self._scaled(data, level) for level in ("node", "edge")]
        nodes, edges = (torch.cat(pair, 1) for pair in zip(labels, values, strict=True))
        source, target = graph.edge_index
        if not edges.equal(edges[Search(graph).edges_between(target, source).long()]):
            raise ValueError("subgraph matching needs the same features in both ways of an edge")
        if not any(one.size(1) for one in values):
            return super().block(data, rows, columns)
        matrix, own = _matching_gram(
            plan=graph.plan,
            ptr=graph.batching()[0],
            ranges=ranges(data, rows, columns),
            nodes=nodes,
            node_labels=labels[0].size(1),
            edges=edges,
            edge_labels=labels[1].size(1),
            size=int(self.k),
        )
        found = matrix.numpy()
        return normalised(found, own.numpy(), rows, columns) if self.normalize else found

    def _scaled(self, data: Dataset, level: str) -> Tensor:
        values, given = attributes(data, level), getattr(self, f"{level}_width")
        widths = torch.as_tensor(given, dtype=torch.float64).flatten()
        if not (widths > 0).all() or (values.numel() and len(widths) not in (1, values.size(1))):
            raise ValueError(
                f"{level}_width must be one positive number, or one for each of the "
                f"{values.size(1)} attributes, not {given!r}"
            )
        if not values.numel():
            return values[:, :0]
        return (values / widths)[:, widths.isfinite().expand(values.size(1))]

    def features(self, data: Dataset) -> Any:
        graphs = Labelled.of(data)
        search = Search(graphs.graph)
        sizes = range(self.k, 0, -1)  # the largest first, so that any refusal comes at once
        patterns, found = [pattern for size in sizes for pattern in connected_patterns(size)], []
        with progress(len(patterns), "counting subgraphs", "patterns") as bar:
            for pattern in patterns:
                found.append(_counts(graphs, search, pattern))
                bar.update()
        return sparse.hstack(found, format="csr")


def _counts(graphs: Labelled, search: Search, pattern: Template) -> Any:
    """Each labelling of the pattern is counted, times the root of its number of automorphisms."""
    size, by_columns = len(pattern), native.Mode(True).by_columns
    links = [(u, v) for u, near in enumerate(pattern.neighbours) for v in near if u < v]
    links = links if graphs.edges.any() else []  # only their labels are of use
    row_bytes = 8 * (size + len(links) + 8)
    nodes, ptr = search.find(pattern, True, native.host_memory() // (4 * row_bytes))
    if not len(nodes):
        return sparse.csr_array((len(ptr) - 1, 0))
    columns = [graphs.nodes[column.numpy()] for column in nodes.T]
    columns += [
        graphs.edges[search.edges_between(nodes[:, u], nodes[:, v]).numpy()] for u, v in links
    ]
    kinds = by_columns(columns)
    first = np.unique(kinds, return_index=True)[1]
    table = np.stack([column[first] for column in columns])

    # Labellings that an automorphism of the pattern turns into each other are one feature.
    moves = [
        [*move, *(size + links.index(tuple(sorted((move[u], move[v])))) for u, v in links)]
        for move in automorphisms(pattern).tolist()
    ]
    require_memory(2 * row_bytes * len(moves) * len(first), "the labellings of a subgraph")
    images = by_columns(list(table[np.transpose(moves)].reshape(len(table), -1)))
    images = images.reshape(len(moves), -1)
    least = images.min(0)
    feature, weights = np.unique(least, return_inverse=True)[1], np.sqrt((images == least).sum(0))
    return tally([feature[kinds]], ptr.numpy(), weights[kinds])

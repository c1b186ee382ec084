"""Persistent Weisfeiler-Leman features (Rieck et al., 2019)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gnnops.data import Dataset, join, load
from gnnops.ops.persistence import persistence
from gnnops.plans.graph import Graph
from gnnops.plans.simple import undirected_simple
from gnnops.wl import refine

Array = NDArray[Any]
_ENTRIES = 1 << 22  # of the histograms' differences, held at once


class PersistentWL(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """WL colour histograms in which each node counts by how long its component lasts.

    At level i, an edge weighs 1 + [its ends' colours differ] + the p-norm between the histograms
    of their neighbours' colours, both from level i − 1; at level 0, 1 + [its ends' labels differ].
    All nodes are born at 0, and each adds death^p to the bin of its colour at level i. Since any of
    them could be the elder, a node gets its mean over all numberings.

    `transform` gives a sparse matrix with a column for each level and colour seen in `fit`.

    Args:
        n_iter: the levels are 0 to n_iter.
        cycles: adds as many columns again, in which each cycle adds weight^p, half at each end of
            the edge that closes it. A graph's edges of equal weight share their cycles evenly.
    """

    def __init__(self, n_iter: int = 3, p: float = 1.0, cycles: bool = False) -> None:
        self.n_iter, self.p, self.cycles = n_iter, p, cycles

    def fit(self, X: Any, y: Any = None) -> "PersistentWL":
        if self.n_iter < 0 or not 0 < self.p < np.inf:
            raise ValueError(
                f"n_iter must be at least 0 and p positive, not {self.n_iter} and {self.p}"
            )
        self.graphs_ = load(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        colours = self._colours(self.fit(X).graphs_)
        return self._features(self.graphs_, colours, colours)

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        data, seen = load(X), int(self.graphs_.sizes().sum())
        colours = self._colours(join(self.graphs_, data))
        return self._features(data, [c[seen:] for c in colours], [c[:seen] for c in colours])

    def _colours(self, data: Dataset) -> list[Array]:
        return [colours.numpy() for colours in refine(data, "wl", rounds=self.n_iter).colours]

    def _features(self, data: Dataset, colours: Sequence[Array], fitted: Sequence[Array]) -> Any:
        graph = undirected_simple(data.whole.graph)
        index, batch = graph.edge_index, graph.batch.numpy()
        once = Graph(index[:, index[0] < index[1]], graph.num_nodes, graph.ptr)
        u, v = once.edge_index.numpy()
        blocks = []
        for level, (own, known) in enumerate(zip(colours, fitted, strict=True)):
            before = colours[max(level - 1, 0)]
            weights = 1.0 + (before[u] != before[v])
            if level:
                weights += _histogram_distances(index.numpy(), before, u, v, self.p)
            values = _node_values(once, weights.round(9), self.p, self.cycles)
            # Columns go by first appearance in the fitted graphs, which new graphs cannot change.
            distinct, first = np.unique(known, return_index=True)
            column = np.full(max(own.max(initial=0), known.max(initial=0)) + 1, -1)
            column[distinct] = first.argsort().argsort()
            kept = column[own] >= 0
            places, shape = (batch[kept], column[own[kept]]), (len(data), len(distinct))
            blocks += [sparse.csr_matrix((value[kept], places), shape) for value in values]
        features = sparse.hstack(blocks, "csr")
        features.eliminate_zeros()
        return features


def _histogram_distances(index: Array, colours: Array, u: Array, v: Array, p: float) -> Array:
    shape = len(colours), colours.max(initial=0) + 1
    counts = sparse.csr_matrix((np.ones(index.shape[1]), (index[0], colours[index[1]])), shape)
    sizes, sums = np.diff(counts.indptr), np.empty(len(u))
    work = np.cumsum(sizes[u] + sizes[v]) // _ENTRIES
    for edges in np.split(np.arange(len(u)), np.flatnonzero(np.diff(work)) + 1):
        sums[edges] = abs(counts[u[edges]] - counts[v[edges]]).power(p).sum(1).A1
    return sums ** (1 / p)


def _node_values(graph: Graph, weights: Array, p: float, cycles: bool) -> list[Array]:
    """What each node adds to its bin for components, and if asked for, for cycles."""
    nodes, (u, v) = graph.num_nodes, graph.edge_index.numpy()
    births = torch.zeros(nodes, 1, dtype=torch.float64)
    pairs = persistence(births, graph, edge_values=torch.from_numpy(weights**p)[:, None])
    closing, levels = pairs.cycles[:, 0].numpy(), pairs.dim1[:, 0, 0].numpy()
    merges = np.flatnonzero(closing == 0)
    merges = merges[levels[merges].argsort(kind="stable")]
    batch, tops = graph.batch.numpy(), np.zeros(graph.num_graphs)
    np.maximum.at(tops, batch[u], levels)
    values = [_mean_deaths(u[merges], v[merges], levels[merges], tops[batch])]
    if cycles:
        ranks = np.unique(levels, return_inverse=True)[1]
        ties = np.unique(batch[u] * len(levels) + ranks, return_inverse=True)[1]
        halves = (np.bincount(ties, closing * levels) / np.bincount(ties))[ties] / 2
        values.append(np.bincount(u, halves, nodes) + np.bincount(v, halves, nodes))
    return values


def _mean_deaths(u: Array, v: Array, levels: Array, tops: Array) -> Array:
    """A node is alive while it is the eldest of its component, which it is in one numbering out of
    the component's size. So its mean death is the integral of 1 / size over the levels.

    `credit` holds that integral relative to a node's parent, in a forest that is joined by size.
    """
    nodes = len(tops)
    parent, size, since, credit = list(range(nodes)), [1] * nodes, [0.0] * nodes, [0.0] * nodes
    joined = []
    for a, b, level in zip(u.tolist(), v.tolist(), levels.tolist(), strict=True):
        while parent[a] != a:
            a = parent[a]
        while parent[b] != b:
            b = parent[b]
        if size[a] < size[b]:
            a, b = b, a
        credit[a] += (level - since[a]) / size[a]
        credit[b] += (level - since[b]) / size[b] - credit[a]
        parent[b], since[a] = a, level
        size[a] += size[b]
        joined.append(b)
    roots = np.array(parent) == np.arange(nodes)
    deaths = (np.array(credit) + roots * (tops - since) / size).tolist()
    for node in reversed(joined):
        deaths[node] += deaths[parent[node]]
    return np.array(deaths)

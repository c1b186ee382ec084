"""Kernels that count paths and small subgraphs."""

from typing import Any

import torch
from scipy import sparse

from gnnops._backends import native
from gnnops.data import Dataset
from gnnops.graph_kernels.base import CountingKernel
from gnnops.structure.counts import connected_patterns
from gnnops.structure.search import Search
from gnnops.wl.labelled import Labelled


def path_counts(graphs: Labelled) -> Any:
    graph, labels, _ = graphs
    offsets, targets, ptr = (part.numpy() for part in (*graph.plan[3:5], graph.ptr))
    limits = int(labels.max(initial=0)) + 1, int(graph.ptr.diff().max())
    starts, keys, counts = native.count_distances(offsets, targets, ptr, labels, *limits)
    columns = native.Mode(True).by_columns([keys])
    return sparse.csr_array((counts, columns, starts), (len(ptr) - 1, columns.max(initial=0) + 1))


class ShortestPath(CountingKernel):
    """Counts of (label, label, distance) over ordered pairs (Borgwardt and Kriegel, 2005)."""

    def __init__(self, normalize: bool = False) -> None:
        self.normalize = normalize

    def features(self, data: Dataset) -> Any:
        return path_counts(Labelled.of(data))


class Graphlet(CountingKernel):
    """Counts of connected induced k-node subgraphs, unlabelled (Shervashidze et al., 2009)."""

    def __init__(self, k: int = 4, normalize: bool = False) -> None:
        self.k, self.normalize = k, normalize

    def features(self, data: Dataset) -> Any:
        search = Search(data.whole.graph)
        counts = [search.count(pattern, induced=True) for pattern in connected_patterns(self.k)]
        return sparse.csr_array(torch.stack(counts, 1).numpy())

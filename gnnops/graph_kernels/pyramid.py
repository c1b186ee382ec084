"""The pyramid match kernel on WL colours (Nikolentzos et al., 2017)."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnnops import wl
from gnnops._backends import native
from gnnops.data import Dataset
from gnnops.graph_kernels.base import CountingKernel, require_counts
from gnnops.graph_kernels.inputs import stacks
from gnnops.plans.graph import Graph
from gnnops.plans.simple import undirected_simple

_TIE = 1e-8  # eigenvalues that are closer than this are one


class PyramidMatch(CountingKernel):
    """Σ over the rounds 0 to `n_iter` of I_L + Σ_{l<L} 2^(l−L) (I_l − I_{l+1}), for L = `levels`.

    I_l is the intersection of two graphs' histograms, which have 2^l bins for each colour and each
    of the `dimensions` of `spectral_embedding`.
    """

    minimum = True

    def __init__(
        self, n_iter: int = 3, levels: int = 4, dimensions: int = 6, normalize: bool = False
    ) -> None:
        self.n_iter, self.levels, self.dimensions = n_iter, levels, dimensions
        self.normalize = normalize

    def learn(self, data: Dataset) -> None:
        require_counts(0, 20, levels=self.levels)
        require_counts(1, 1000, dimensions=self.dimensions)

    def features(self, data: Dataset) -> Any:
        """The kernel is Σ w_l I_l with positive weights, and so one intersection."""
        points = spectral_embedding(undirected_simple(data.whole.graph), self.dimensions).numpy()
        present, bins = points >= 0, 2 ** np.arange(self.levels + 1)
        cells = np.minimum((points[present, None].round(9) * bins).astype(np.int64), bins - 1)
        cells = ((cells + bins) * self.dimensions + present.nonzero()[1][:, None]).ravel()
        weights = np.tile(np.maximum(bins / 2, 1) / bins[-1], present.sum())
        counts, by_columns = present.sum(1) * len(bins), native.Mode(True).by_columns
        ptr, rounds = np.append(0, counts.cumsum())[data.whole.ptr.numpy()], []
        for colours in wl.refine(data, "wl", self.n_iter).colours:
            columns = by_columns([colours.numpy().repeat(counts), cells])
            shape = len(data), columns.max(initial=0) + 1
            rounds.append(sparse.csr_array((weights.copy(), columns, ptr.copy()), shape))
            rounds[-1].sum_duplicates()
        return sparse.hstack(rounds, format="csr")


def spectral_embedding(graph: Graph, dimensions: int) -> Tensor:
    """[N, dimensions]: the magnitudes of each graph's adjacency eigenvectors, and -1 past its size.

    They are those of the eigenvalues of largest magnitude, the positive one first in a tie, in
    falling order of value. A repeated eigenvalue gives the root mean square over its eigenvectors,
    which is the same in every basis, so the numbering of the nodes has no effect.
    """
    points = torch.full((graph.num_nodes, dimensions), -1, dtype=torch.float64)
    for _, nodes, adjacency in stacks(graph, "finding eigenvectors"):
        values, vectors = torch.linalg.eigh(adjacency)
        largest = (values + _TIE).abs().topk(min(dimensions, values.size(1))).indices
        chosen = values.gather(1, largest.sort(descending=True).values)
        shares = ((values[:, :, None] - chosen[:, None]).abs() < _TIE).double()
        squares = vectors.square_() @ (shares / shares.sum(1, keepdim=True))
        points[nodes, : chosen.size(1)] = squares.sqrt_()
    return points

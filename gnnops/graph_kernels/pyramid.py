"""The pyramid match kernel on WL colours (Nikolentzos et al., 2017)."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnnops import wl
from gnnops.data import Dataset
from gnnops.graph_kernels.base import CountingKernel, require_counts, tally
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
        (nodes, axes), levels = np.nonzero(points >= 0), np.arange(self.levels + 1)
        finest = 2**self.levels
        cells = np.minimum((points[nodes, axes].round(9) * finest).astype(np.int64), finest - 1)
        cells, ptr = axes * finest + cells, nodes.searchsorted(data.whole.ptr.numpy())
        weights, tables = np.maximum(2.0**levels / 2, 1) / finest, []
        for colours in wl.refine(data, "wl", self.n_iter).colours:
            # The few distinct bins of the last level are all that the others need to number.
            keys = colours.numpy()[nodes] * self.dimensions * finest + cells
            distinct, bins = np.unique(keys, return_inverse=True)
            merged = (
                np.unique(distinct >> shift, return_inverse=True)[1] for shift in levels[::-1]
            )
            tables += [
                weight * tally([own[bins]], ptr)
                for weight, own in zip(weights, merged, strict=True)
            ]
        return sparse.hstack(tables, format="csr")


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

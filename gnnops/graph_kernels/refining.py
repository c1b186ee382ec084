"""Kernels on the colour histograms of rounds 0 to `n_iter`."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.spatial.distance import cdist

from gnnops import wl
from gnnops._extras import require
from gnnops.data import DataError, Dataset
from gnnops.graph_kernels.base import CountingKernel, Kernel, Matrix, decayed, gram, tally
from gnnops.ops.aggregate import aggregate
from gnnops.wl.labelled import Labelled


def histograms(data: Dataset | Labelled, method: str, n_iter: int) -> Any:
    refinement = wl.refine(data, method, n_iter)
    return tally([colours.numpy() for colours in refinement.colours], refinement.ptr.numpy())


class WeisfeilerLehman(CountingKernel):
    """The subtree kernel Σ_i ⟨H_i, H'_i⟩ (Shervashidze et al., 2011), over any method."""

    def __init__(self, n_iter: int = 5, normalize: bool = False, method: str = "wl") -> None:
        self.n_iter, self.normalize, self.method = n_iter, normalize, method

    def features(self, data: Dataset) -> Any:
        return histograms(data, self.method, self.n_iter)


class OptimalAssignment(WeisfeilerLehman):
    """WL-OA: Σ_i Σ_c min(H_i(c), H'_i(c)) (Kriege et al., 2016)."""

    minimum = True


class WassersteinWL(Kernel):
    """exp(−γ D), for the earth mover's distance D of node embeddings (Togninalli et al., 2019).

    Args:
        features: "labels" compares colours, in closed form. "attributes" compares node attributes,
            standardised on the fitted graphs and averaged with the neighbours' in each round.
        normalize: changes nothing, as a graph's distance to itself is 0.
    """

    def __init__(
        self, n_iter: int = 5, normalize: bool = False, gamma: float = 1.0, features: str = "labels"
    ) -> None:
        self.n_iter, self.normalize, self.gamma, self.features = n_iter, normalize, gamma, features

    def block(self, data: Dataset, rows: slice, columns: slice) -> Matrix:
        if self.features not in ("labels", "attributes"):
            raise ValueError(f"features must be 'labels' or 'attributes', not {self.features!r}")
        distances = self._of_labels if self.features == "labels" else self._of_attributes
        return decayed(distances(data, rows, columns), self.gamma, data, rows, columns)

    def _of_labels(self, data: Dataset, rows: slice, columns: slice) -> Matrix:
        scale = 1 / (data.sizes().clamp(min=1).numpy() * (self.n_iter + 1))
        shares = sparse.csr_array(histograms(data, "wl", self.n_iter).multiply(scale[:, None]))
        shared = torch.from_numpy(gram(shares[rows], shares[columns], True))
        return shared.neg_().add_(1).clamp_(min=0).numpy()

    def _of_attributes(self, data: Dataset, rows: slice, columns: slice) -> Matrix:
        transport, batch = require("ot", "kernels"), data.whole
        if batch.node_attr is None:
            raise DataError(f"{data.name}: the nodes have no attributes; use features='labels'")
        fitted = batch.node_attr[: int(data.sizes()[columns].sum())].double()
        spread = fitted.std(0, correction=0)
        levels = [(batch.node_attr - fitted.mean(0)) / spread.where(spread > 0, 1)]
        for _ in range(self.n_iter):
            levels.append((levels[-1] + aggregate(levels[-1], batch.graph, "mean")) / 2)
        clouds = np.split(torch.cat(levels, 1).numpy(), batch.ptr[1:-1].numpy())
        found = np.zeros((len(clouds[rows]), len(clouds[columns])))
        for i, a in enumerate(clouds[rows]):
            for j, b in enumerate(clouds[columns][: i if rows == columns else None]):
                if len(a) and len(b):
                    found[i, j] = transport.emd2([], [], cdist(a, b), numItermax=10**8)
        return found + found.T if rows == columns else found

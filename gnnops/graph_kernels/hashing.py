"""Hash graph kernels (Morris et al., 2016)."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from gnnops._backends import native
from gnnops.data import Dataset
from gnnops.graph_kernels.base import CountingKernel, require_counts, watched
from gnnops.graph_kernels.counting import path_counts
from gnnops.graph_kernels.inputs import attributes
from gnnops.graph_kernels.refining import histograms
from gnnops.wl.labelled import Labelled


class HashGraph(CountingKernel):
    """The mean of a kernel on labels over `draws` labellings ⌊a·x + b⌋, with a ~ N(0, I) and
    b ~ U(0, 1), of the attributes x as standardised on the fitted graphs.

    If the nodes have no attributes, it is that kernel on their own labels.

    Args:
        base: "wl" for the subtree kernel of `n_iter` rounds, or "shortest-path".
        labels: two nodes must also have the same label of their own to be alike.
    """

    learned = ("mean_", "directions_", "shifts_")

    def __init__(
        self,
        base: str = "wl",
        n_iter: int = 3,
        draws: int = 20,
        labels: bool = False,
        random_state: Any = 0,
        normalize: bool = False,
    ) -> None:
        self.base, self.n_iter, self.draws, self.labels = base, n_iter, draws, labels
        self.random_state, self.normalize = random_state, normalize

    def learn(self, data: Dataset) -> None:
        if self.base not in ("wl", "shortest-path"):
            raise ValueError(f"base must be 'wl' or 'shortest-path', not {self.base!r}")
        require_counts(1, draws=self.draws)
        x, random = attributes(data).numpy(), check_random_state(self.random_state)
        x = x if len(x) else np.zeros((1, x.shape[1]))
        spread = np.where(np.ptp(x, 0) > 0, x.std(0), 1)
        self.mean_ = x.mean(0)
        self.directions_ = random.standard_normal((self.draws, x.shape[1])) / spread
        self.shifts_ = random.uniform(size=self.draws)

    def features(self, data: Dataset) -> Any:
        graphs, by_columns = Labelled.of(data), native.Mode(True).by_columns
        if not len(self.mean_):
            return self._counts(graphs)
        x, own, found = (
            attributes(data).numpy() - self.mean_,
            [graphs.nodes] * bool(self.labels),
            [],
        )
        with watched("hashing attributes", self.draws) as advance:
            for direction, shift in zip(self.directions_, self.shifts_, strict=True):
                hashed = np.floor(x @ direction + shift).view(np.int64)  # any size fits as bits
                found.append(self._counts(graphs._replace(nodes=by_columns([hashed, *own]))))
                advance(1)
        return sparse.hstack(found, format="csr") / np.sqrt(self.draws)

    def _counts(self, graphs: Labelled) -> Any:
        return histograms(graphs, "wl", self.n_iter) if self.base == "wl" else path_counts(graphs)

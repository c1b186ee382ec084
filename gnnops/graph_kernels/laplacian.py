"""The multiscale Laplacian kernel (Kondor and Pan, 2016)."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_random_state
from torch import Tensor

from gnnops._library import define
from gnnops._limits import require_memory
from gnnops.data import Dataset
from gnnops.graph_kernels.base import Kernel, Matrix, require_counts, require_positive
from gnnops.graph_kernels.inputs import attributes, codes, require_dense, stacks
from gnnops.plans.graph import Graph
from gnnops.plans.simple import undirected_simple
from gnnops.structure.ego import EgoNets

_LEAST_EIGENVALUE = 1e-6

_overlap_gram = define(
    "overlap_gram(Tensor a, Tensor b) -> Tensor", lambda a, b: a.new_empty(a.size(0), b.size(0))
)


class MultiscaleLaplacian(Kernel):
    """MLG. A graph with node features U has S = Uᵀ(L + ηI)⁻¹U + γI, and two graphs have the kernel
    (det S det S')^¼ / det((S + S') / 2)^½, which is 1 for a graph and itself.

    The first features are the one-hot labels and the attributes, or without either the one-hot
    degree. At level l, this kernel on the nodes' balls of radius 2^(l−1) gives them new features,
    by Nyström's method.

    Args:
        dimensions: the most features that are kept at each level.
        samples: how many of the fitted nodes are drawn at each level to span those features.
        use_attributes: without it, only the labels or the degrees are read.
        normalize: changes nothing.
    """

    learned = ("projection_", "landmarks_", "maps_")

    def __init__(
        self,
        levels: int = 3,
        dimensions: int = 10,
        samples: int = 100,
        eta: float = 0.01,
        gamma: float = 0.01,
        use_attributes: bool = True,
        random_state: Any = 0,
        normalize: bool = False,
    ) -> None:
        self.levels, self.dimensions, self.samples = levels, dimensions, samples
        self.eta, self.gamma, self.use_attributes = eta, gamma, use_attributes
        self.random_state, self.normalize = random_state, normalize

    def learn(self, data: Dataset) -> None:
        require_counts(0, 16, levels=self.levels)
        require_counts(1, 100, dimensions=self.dimensions)
        require_counts(1, 6000, samples=self.samples)
        require_positive(eta=self.eta, gamma=self.gamma)
        self._fitted = self._embed(data, check_random_state(self.random_state))

    def fit_transform(self, X: Any, y: Any = None) -> Matrix:
        data = self.fit(X).graphs_
        return _between(self._fitted, data, slice(None), slice(None))

    def block(self, data: Dataset, rows: slice, columns: slice) -> Matrix:
        return _between(self._embed(data), data, rows, columns)

    def _embed(self, data: Dataset, random: Any = None) -> Tensor:
        """Each graph's S. With `random`, it draws the nodes and learns from them on its way.

        Nodes are drawn from an order by their features, so their numbering has no effect.
        """
        graph, size = undirected_simple(data.whole.graph), self.dimensions
        require_dense(graph)
        require_memory(
            16 * graph.num_nodes * (size**2 + self.samples), "the matrices of the nodes' balls"
        )
        # The largest come first, so that any refusal comes at once.
        every_ball = [EgoNets(graph, 2**level) for level in reversed(range(self.levels))]
        inputs, owner = self._inputs(data, graph), graph.batch.numpy()
        count = min(self.samples, graph.num_nodes)

        def drawn(*keys: Any) -> Any:
            return np.lexsort([*keys, owner])[random.choice(len(owner), count, replace=False)]

        if random is not None:
            sample = inputs[drawn(*codes(data).T, *attributes(data).T, graph.in_degree())]
            self.projection_ = sample.T @ _nystrom((sample @ sample.T).toarray(), size)
            self.landmarks_ = np.zeros((self.levels, count, size, size))
            self.maps_ = np.zeros((self.levels, count, size))
        x = torch.from_numpy(inputs[:, : len(self.projection_)] @ self.projection_)
        for level, landmarks in enumerate(torch.from_numpy(self.landmarks_)):
            balls = every_ball.pop()
            matrices = self._covariances(balls.graph, x, balls.nodes)
            if random is not None:
                # Unlike the entries, this key is the same in any basis of the features.
                key = matrices.logdet() + (matrices @ x.mean(0) @ x.mean(0)).log1p()
                landmarks.copy_(matrices[drawn(key)])
                self.maps_[level] = _nystrom(_overlaps(landmarks, landmarks).numpy(), size)
            x = _overlaps(matrices, landmarks) @ torch.from_numpy(self.maps_[level])
        return self._covariances(graph, x, torch.arange(len(x)))

    def _inputs(self, data: Dataset, graph: Graph) -> Any:
        """Sparse rows in the columns of the fitted graphs, which have none for a new label."""
        fitted = self.graphs_.schema
        values = attributes(data)[:, : fitted.node_attributes * bool(self.use_attributes)]
        blocks = [sparse.csr_array(values.numpy())]
        vocabularies = fitted.node_vocabularies, data.schema.node_vocabularies
        for known, own, column in zip(*vocabularies, codes(data).T, strict=False):
            number = {value: code for code, value in enumerate(known)}
            recoded = np.array([number.get(value, len(known)) for value in own], np.int64)
            blocks.append(
                sparse.eye_array(len(known) + 1, len(known)).tocsr()[recoded[column.numpy()]]
            )
        if not (fitted.node_vocabularies or values.size(1)):
            degrees = graph.in_degree().numpy()
            width = max(degrees.max(initial=0) + 1, len(getattr(self, "projection_", ())))
            blocks.append(sparse.eye_array(width).tocsr()[degrees])
        return sparse.hstack(blocks, format="csr")

    def _covariances(self, graph: Graph, x: Tensor, rows: Tensor) -> Tensor:
        """S for each graph, whose node i has the features x[rows[i]]."""
        found = x.new_zeros(graph.num_graphs, x.size(1), x.size(1))
        for ids, nodes, adjacency in stacks(graph, "solving Laplacians"):
            laplacian = torch.diag_embed(adjacency.sum(2) + self.eta).sub_(adjacency)
            factor = torch.linalg.cholesky(laplacian)
            half = torch.linalg.solve_triangular(factor, x[rows[nodes]], upper=False)
            found[ids] = half.mT @ half
        found.diagonal(0, 1, 2).add_(self.gamma)
        return found


def _nystrom(gram: Matrix, size: int) -> Matrix:
    """[samples, size]: maps kernel values with the samples to features, of which some may be 0."""
    values, vectors = (part.numpy() for part in torch.linalg.eigh(torch.from_numpy(gram)))
    least = max(_LEAST_EIGENVALUE, 1e-13 * values.max(initial=0))
    kept = np.flatnonzero(values > least)[::-1][:size]
    return np.pad(vectors[:, kept] / np.sqrt(values[kept]), ((0, 0), (0, size - len(kept))))


def _between(matrices: Tensor, data: Dataset, rows: slice, columns: slice) -> Matrix:
    found, present = _overlaps(matrices[rows], matrices[columns]), data.sizes() > 0
    return found.mul_(present[rows, None]).mul_(present[columns]).numpy()


def _overlaps(a: Tensor, b: Tensor) -> Tensor:
    """[A, B]: the kernel of each two matrices."""
    found = _overlap_gram(a, b)
    if not found.sum().isfinite():
        raise ValueError("the attributes are too large for this gamma; standardise them")
    return found

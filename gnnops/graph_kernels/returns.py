"""RetGK: the kernel on return probabilities of random walks (Zhang et al., 2018)."""

import timeit
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import pdist
from sklearn.utils import check_random_state
from torch import Tensor

from gnnops._watch import require_time
from gnnops.data import Dataset
from gnnops.graph_kernels.base import (
    DistanceKernel,
    Matrix,
    new_block,
    positive_median,
    require_counts,
    require_positive,
    watched,
)
from gnnops.graph_kernels.inputs import attributes
from gnnops.plans.graph import Graph
from gnnops.plans.simple import undirected_simple
from gnnops.structure.walks import random_walks
from gnnops.wl.labelled import labels_of

_TILE, _SAMPLE = 384, 1500  # nodes


class _Nodes(NamedTuple):
    graph: Tensor  # rising
    label: Tensor
    walks: Tensor  # these two in units of their σ
    values: Tensor

    def at(self, which: Any) -> "_Nodes":
        return _Nodes(*(part[which] for part in self))

    def within(self, graphs: range) -> "_Nodes":
        ends = torch.searchsorted(self.graph, torch.tensor([graphs.start, graphs.stop]))
        found = self.at(slice(*ends.tolist()))
        return found._replace(graph=found.graph - graphs.start)

    def tiles(self) -> dict[int, tuple[Tensor, ...]]:
        """For each label, the positions of its nodes, a few at a time."""
        labels, counts = self.label.unique(return_counts=True)
        groups = self.label.argsort(stable=True).split(counts.tolist())
        return {key: one.split(_TILE) for key, one in zip(labels.tolist(), groups, strict=True)}


class ReturnProbability(DistanceKernel):
    """exp(−γ D / scale), for the distance D of two graphs' mean embeddings under the node kernel
    [labels are equal] exp(−‖p − p'‖ / σ) exp(−‖x − x'‖ / σ_x).

    p holds the chances that a walk on A + I is back after 1 to `steps` steps, and x the attributes.

    Args:
        sigma, attribute_sigma: by default the median positive distance among the fitted nodes,
            or among 1,500 of them that no numbering affects.
        components: approximate the node kernel by this many random Fourier features, for a time
            that is linear in the nodes. By default it is exact, and the time is quadratic.
    """

    learned = ("scale_", "sigmas_", "frequencies_")

    def __init__(
        self,
        steps: int = 50,
        gamma: float = 1.0,
        scale: float | None = None,
        sigma: float | None = None,
        attribute_sigma: float | None = None,
        components: int | None = None,
        random_state: Any = 0,
        normalize: bool = False,
    ) -> None:
        self.steps, self.gamma, self.scale, self.normalize = steps, gamma, scale, normalize
        self.sigma, self.attribute_sigma = sigma, attribute_sigma
        self.components, self.random_state = components, random_state

    def learn(self, data: Dataset) -> None:
        require_counts(1, steps=self.steps, components=self.components)
        require_positive(sigma=self.sigma, attribute_sigma=self.attribute_sigma)
        if not self.components:
            self._require_time(data)
        self._fitted = self._walks(data)
        parts, given = (self._fitted, attributes(data)), (self.sigma, self.attribute_sigma)
        self.sigmas_ = np.array([s or _median(x) for s, x in zip(given, parts, strict=True)])
        # The spectrum of exp(−‖x‖) is the multivariate Cauchy distribution.
        normal, count = check_random_state(self.random_state).standard_normal, self.components or 0
        self.frequencies_ = np.vstack([normal((x.size(1), count)) / normal(count) for x in parts])

    def distances(self, data: Dataset, rows: slice, columns: slice) -> Matrix:
        walks = self._fitted if data is self.graphs_ else self._walks(data)
        sigma, attribute_sigma = self.sigmas_.tolist()
        labels = torch.from_numpy(labels_of(data, "node")[0])
        nodes = _Nodes(data.whole.batch, labels, walks / sigma, attributes(data) / attribute_sigma)
        sums, every = torch.from_numpy(new_block(data, rows, columns)), range(len(data))
        if self.components:
            own = _add_random(
                sums, nodes, torch.from_numpy(self.frequencies_), every, rows, columns
            )
        else:
            own = _add_exact(sums, nodes, every, rows, columns)
        shares = 1 / data.sizes().clamp(min=1).double()
        own = own * shares.square()
        squares = sums.mul_(-2 * shares[rows, None]).mul_(shares[columns])
        squares.add_(own[rows, None]).add_(own[columns])
        return torch.threshold_(squares, 1e-12, 0).sqrt_().numpy()  # a root magnifies rounding

    def _require_time(self, data: Dataset) -> None:
        """From the time of one tile, since the walks may take minutes before the first."""
        pairs = np.square(np.bincount(labels_of(data, "node")[0]), dtype=float).sum() / 2
        if pairs > 1000 * _TILE**2:
            x = torch.arange(_TILE * self.steps, dtype=torch.float64).sin().view(_TILE, -1)
            tile = _Nodes(x, x, x, attributes(data)[:_TILE])
            seconds = min(timeit.repeat(lambda: _node_kernel(tile, tile), number=1))
            require_time("comparing nodes", seconds * pairs / _TILE**2 / 3600)

    def _walks(self, data: Dataset) -> Tensor:
        graph = undirected_simple(data.whole.graph)
        index = torch.cat([graph.edge_index, torch.arange(graph.num_nodes).expand(2, -1)], 1)
        return random_walks(Graph(index, graph.num_nodes), int(self.steps))


def _median(vectors: Tensor) -> float:
    if not vectors.numel():
        return 1.0
    x = vectors.numpy()
    x = x[np.lexsort(x.round(11).T)[:: -(-len(x) // _SAMPLE)]]
    distances = pdist(x)
    return positive_median(distances[distances > 1e-12 * abs(x).max()])


def _add_exact(sums: Tensor, nodes: _Nodes, every: range, rows: slice, columns: slice) -> Tensor:
    """Adds the node kernel over each two graphs to `sums`, and returns that within each graph."""
    a, b = nodes.within(every[rows]), nodes.within(every[columns])
    kinds = int(nodes.label.max()) + 1 if len(nodes.label) else 0
    pairs = a.label.bincount(minlength=kinds).double() @ b.label.bincount(minlength=kinds).double()
    with watched("comparing nodes", float(pairs)) as advance:
        _add_pairs(sums, a, a if rows == columns else b, advance)
    if rows == columns == slice(None):
        return sums.diagonal().clone()
    own = []
    for few in (every[first : first + 8] for first in every[::8]):
        block, members = sums.new_zeros(len(few), len(few)), nodes.within(few)
        own.append(_add_pairs(block, members, members, lambda _: None).diagonal())
    return torch.cat(own)


def _add_pairs(sums: Tensor, a: _Nodes, b: _Nodes, advance: Callable[[float], None]) -> Tensor:
    theirs = b.tiles()
    for label, own in a.tiles().items():
        for (i, here), (j, there) in product(enumerate(own), enumerate(theirs.get(label, ()))):
            if a is b and j > i:
                continue
            x, y, mirrored = a.at(here), b.at(there), a is b and j < i
            tile, graphs = _node_kernel(x, y), []
            for owner in (x.graph, y.graph):
                distinct, local = owner.unique_consecutive(return_inverse=True)
                tile = tile.new_zeros(len(distinct), tile.size(1)).index_add_(0, local, tile).T
                graphs.append(distinct)
            sums[graphs[0][:, None], graphs[1]] += tile
            if mirrored:
                sums[graphs[1][:, None], graphs[0]] += tile.T
            advance(len(here) * len(there) * (1 + mirrored))
    return sums


def _node_kernel(a: _Nodes, b: _Nodes) -> Tensor:
    """The walks' distances come from one product. What is within its rounding of 0 counts as 0."""
    x, y = a.walks - a.walks[0], b.walks - a.walks[0]
    own, theirs = x.square().sum(1, keepdim=True), y.square().sum(1)
    squares = (own + theirs).addmm_(x, y.T, alpha=-2)
    found = torch.threshold_(squares, 1e-14 * float(own.max() + theirs.max()), 0).sqrt_()
    if a.values.size(1):
        found += torch.cdist(a.values, b.values, compute_mode="donot_use_mm_for_euclid_dist")
    return found.neg_().exp_()


def _add_random(
    sums: Tensor, nodes: _Nodes, frequencies: Tensor, every: range, rows: slice, columns: slice
) -> Tensor:
    """As `_add_exact`, with the cosines and sines of random frequencies as the nodes' features."""
    own, count = sums.new_zeros(len(every)), frequencies.size(1)
    with watched("embedding nodes", len(nodes.graph)) as advance:
        for tiles in nodes.tiles().values():
            features = sums.new_zeros(len(every), 2 * count)
            for tile in map(nodes.at, tiles):
                angles = (
                    torch.cat([tile.walks, tile.values], 1)[:, : len(frequencies)] @ frequencies
                )
                features.index_add_(0, tile.graph, torch.cat([angles.cos(), angles.sin()], 1))
                advance(len(angles))
            sums.addmm_(features[rows], features[columns].T, alpha=1 / count)
            own += features.square().sum(1) / count
    return own

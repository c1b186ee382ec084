"""The fused Gromov-Wasserstein kernel (Vayer et al., 2019)."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import joblib
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from gnnops import wl
from gnnops._extras import require
from gnnops._limits import require_memory
from gnnops.data import DataError, Dataset
from gnnops.graph_kernels.base import DistanceKernel, Matrix, new_block, require_counts, watched
from gnnops.graph_kernels.inputs import attributes, codes, require_dense
from gnnops.plans.simple import undirected_simple
from gnnops.wl.labelled import Labelled

# A pair of n and m nodes counts as (n + _PAD)(m + _PAD) steps, of about a microsecond each.
_PAD, _TASK_STEPS, _PROCESS_STEPS = 12, 2e5, 5e6


class _Space(NamedTuple):
    """A graph with its nodes in a canonical order."""

    key: tuple[Any, ...]  # equal for isomorphic graphs, and in an order that no other graph affects
    paths: NDArray[np.int16]
    vectors: Matrix


class FusedGromovWasserstein(DistanceKernel):
    """exp(−γ D / scale), with D = min over couplings π of (1 − α) Σ M_ij π_ij +
    α Σ (C_ik − C'_jl)² π_ij π_kl, for the shortest paths C. The kernel is indefinite.

    Nodes with no path between them are one step further apart than any others of their graph. POT
    finds a local minimum, which depends on the order of the nodes and of the two graphs; so both
    are put in a canonical order first.

    Args:
        features: M is the Euclidean distance of the nodes' "attributes", or for "labels" the number
            of the WL rounds 0 to `n_iter` in which their colours differ. By default it is the first
            if there are attributes.
        n_jobs: the number of processes; by default PyTorch's threads, if the work is long.
    """

    def __init__(
        self,
        alpha: float = 0.5,
        n_iter: int = 2,
        features: str | None = None,
        gamma: float = 1.0,
        scale: float | None = None,
        n_jobs: int | None = None,
        normalize: bool = False,
    ) -> None:
        self.alpha, self.n_iter, self.features, self.n_jobs = alpha, n_iter, features, n_jobs
        self.gamma, self.scale, self.normalize = gamma, scale, normalize

    def learn(self, data: Dataset) -> None:
        require_counts(0, n_iter=self.n_iter)
        if not 0 <= self.alpha <= 1:
            raise ValueError(f"alpha must be from 0 to 1, not {self.alpha}")
        if self.features not in (None, "labels", "attributes"):
            raise ValueError(f"features must be 'labels' or 'attributes', not {self.features!r}")

    def distances(self, data: Dataset, rows: slice, columns: slice) -> Matrix:
        require("ot", "kernels")
        by_labels = self.features == "labels" or not attributes(data).size(1)
        if by_labels and self.features == "attributes":
            raise DataError(f"{data.name}: the nodes have no attributes; use features='labels'")
        found, space = new_block(data, rows, columns), self._spaces(data, by_labels)
        own, theirs = range(len(data))[rows], range(len(data))[columns]
        sizes = data.sizes().double().numpy() + _PAD
        before = np.append(0, sizes[columns].cumsum())
        ends = np.arange(len(own)) if own == theirs else np.full(len(own), len(theirs))
        total = sizes[rows] @ before[ends]

        def tasks() -> Iterator[tuple[int, int, int]]:
            for i, (size, end) in enumerate(zip(sizes[rows], ends.tolist(), strict=True)):
                cuts = np.flatnonzero(np.diff(size * before[:end] // _TASK_STEPS)) + 1
                yield from ((i, *run) for run in pairwise([0, *cuts.tolist(), end]))

        jobs = self.n_jobs or (torch.get_num_threads() if total > _PROCESS_STEPS else 1)
        solve = joblib.delayed(partial(_solve, alpha=self.alpha, by_labels=by_labels))
        results = joblib.Parallel(jobs, return_as="generator", batch_size=1)(
            solve(space(own[i]), list(map(space, theirs[j:end]))) for i, j, end in tasks()
        )
        try:
            started = list(islice(results, 1))  # starting processes must not count in the estimate
            with watched("solving transport problems", total) as advance:
                for (i, j, end), values in zip(tasks(), chain(started, results), strict=True):
                    found[i, j:end] = values
                    advance(sizes[own[i]] * (before[end] - before[j]))
        finally:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that an interruption has left tasks undone
                results.close()
        return found + found.T if own == theirs else found

    def _spaces(self, data: Dataset, by_labels: bool) -> Callable[[int], _Space]:
        """Each is made when it is first needed, so that the estimate of the time comes at once."""
        igraph, graph = require("igraph", "isomorphism"), undirected_simple(data.whole.graph)
        require_dense(graph)
        require_memory(4 * float(data.sizes().double().square().sum()), "the shortest paths")
        table = vectors = attributes(data).numpy()
        if by_labels:
            plain = Labelled(graph, Labelled.of(data).nodes, np.zeros(graph.num_edges, np.int64))
            vectors = torch.stack(wl.refine(plain, "wl", self.n_iter).colours, 1).double().numpy()
            table = codes(data).numpy() if codes(data).size(1) else table * np.isin(table, (0, 1))
        edges, offsets = graph.edge_index.T.numpy(), graph.plan.out_offsets.numpy()
        ptr = graph.ptr.tolist()

        @cache
        def space(position: int) -> _Space:
            first, end = ptr[position : position + 2]
            links, rows = edges[offsets[first] : offsets[end]] - first, table[first:end]
            values = list(map(tuple, rows.tolist()))
            rank = {value: number for number, value in enumerate(sorted(set(values)))}
            one = igraph.Graph(len(rows), links[links[:, 0] < links[:, 1]].tolist())
            one.vs["node"] = range(len(rows))
            one = one.permute_vertices(one.canonical_permutation(color=[rank[v] for v in values]))
            order, paths = one.vs["node"], np.reshape(one.distances(), (len(rows), len(rows)))
            paths = paths.clip(max=paths[np.isfinite(paths)].max(initial=0) + 1).astype(np.int16)
            key = len(rows), paths.tobytes(), rows[order].tolist()
            return _Space(key, paths, vectors[first:end][order])

        return space


def _solve(own: _Space, others: Sequence[_Space], alpha: float, by_labels: bool) -> Matrix:
    solver, found = require("ot", "kernels").gromov.fused_gromov_wasserstein, np.zeros(len(others))
    for position, other in enumerate(others):
        a, b = (own, other) if own.key < other.key else (other, own)
        if a.key == b.key or not len(a.paths):
            continue
        if by_labels:
            costs = (a.vectors[:, None] != b.vectors).sum(2, dtype=float)
        else:
            costs = cdist(a.vectors, b.vectors)
        paths = a.paths.astype(float), b.paths.astype(float)
        log = solver(costs, *paths, alpha=alpha, symmetric=True, log=True)[1]
        found[position] = max(log["fgw_dist"], 0)
    return found

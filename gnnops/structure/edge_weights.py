"""Weights that a graph's shape gives its edges. Each takes a simple undirected graph on the CPU,
and returns float64 [E]."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gnnops._extras import require
from gnnops._limits import require_memory
from gnnops._progress import progress
from gnnops.plans.graph import Graph

_DECIMALS = 9  # what a solver's rounding leaves the same under any numbering


def larger_degree(graph: Graph) -> Tensor:
    return graph.in_degree()[graph.edge_index].amax(0).double()


def heat_signature(graph: Graph, time: float = 10.0) -> Tensor:
    """The larger of the ends' exp(−time L)_vv, with L the normalised Laplacian."""
    heat = [np.empty(0)]
    for adjacency in _adjacencies(graph, "the heat kernel"):
        scale = np.maximum(adjacency.sum(1), 1) ** -0.5
        rates, modes = np.linalg.eigh(np.eye(len(scale)) - adjacency * scale * scale[:, None])
        heat.append(modes**2 @ np.exp(-time * rates))
    return torch.from_numpy(np.concatenate(heat).round(_DECIMALS))[graph.edge_index].amax(0)


def ricci_curvature(graph: Graph, alpha: float = 0.5) -> Tensor:
    """Ollivier's 1 − W(m_u, m_v), where m_v keeps `alpha` at v and spreads the rest evenly over its
    neighbours, and W is the earth mover's distance in hops."""
    emd2 = require("ot", "kernels").emd2
    if not 0 <= alpha <= 1:
        raise ValueError(f"alpha must be between 0 and 1, not {alpha}")
    found = [np.empty(0)]
    for adjacency in _adjacencies(graph, "the curvature"):
        # The neighbours of an edge's ends are at most three hops apart.
        hops = np.where(adjacency > 0, 1.0, np.where(adjacency @ adjacency > 0, 2.0, 3.0))
        np.fill_diagonal(hops, 0)
        masses = adjacency * ((1 - alpha) / np.maximum(adjacency.sum(1, keepdims=True), 1))
        np.fill_diagonal(masses, alpha)
        curvature = np.zeros_like(hops)
        for u, v in zip(*np.triu(adjacency).nonzero(), strict=True):
            surplus = masses[u] - masses[v]  # under a metric, shared mass need not move
            give, take = np.flatnonzero(surplus > 1e-15), np.flatnonzero(surplus < -1e-15)
            costs = hops[give[:, None], take]
            if min(costs.shape) > 1:
                work = emd2(surplus[give], -surplus[take], costs, numItermax=10**9)
            else:
                work = (costs * np.minimum(surplus[give, None], -surplus[take])).sum()
            curvature[u, v] = curvature[v, u] = 1 - work
        found.append(curvature[adjacency > 0])
    source, target = graph.edge_index
    ranks = (source * graph.num_nodes + target).argsort().argsort()
    return torch.from_numpy(np.concatenate(found).round(_DECIMALS))[ranks]


def _adjacencies(graph: Graph, what: str) -> Iterator[NDArray[Any]]:
    ptr, degrees = graph.ptr.tolist(), graph.in_degree().numpy()
    offsets, sources = graph.plan.in_offsets.numpy(), graph.plan.in_sources.numpy()
    largest = max((stop - start for start, stop in pairwise(ptr)), default=0)
    require_memory(48.0 * largest**2, f"{what} of a graph with {largest:,} nodes")
    with progress(graph.num_graphs, f"computing {what}", "graphs") as bar:
        for start, stop in pairwise(ptr):
            adjacency = np.zeros((stop - start, stop - start))
            rows = np.arange(stop - start).repeat(degrees[start:stop])
            adjacency[rows, sources[offsets[start] : offsets[stop]] - start] = 1
            yield adjacency
            bar.update()

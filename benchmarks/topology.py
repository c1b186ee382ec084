"""Persistence against GUDHI, a training step with TOGL, and filtration curves against NetworkX."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import gudhi
import networkx as nx
import numpy as np
import torch

import gnnops
from benchmarks import graphs
from benchmarks.harness import Case, Contest, Settings
from benchmarks.training import trainer

FILTRATIONS = 8


def cases(settings: Settings) -> Iterator[Case]:
    for kind in ("molecules", "proteins", "social", "power-law", *graphs.large_kinds(settings)[:1]):
        yield Case("persistence", f"persistence {kind}", partial(diagrams, settings, kind))
    for kind, size in (("molecules", 32), ("molecules", 128), ("proteins", 32)):
        yield Case("TOGL step", f"togl step {kind} {size}", partial(step, settings, kind, size))
    for most in (1000, None):
        name = f"filtration curves at {most or 'all'} thresholds"
        yield Case("filtration curves", name, partial(curves, settings, most))


def diagrams(settings: Settings, kind: str) -> Contest:
    """Forward only. GUDHI's complexes are built beforehand, or in bulk, whichever suits it.

    Everyone's values and results are on the host, so on a GPU we pay for the copies both ways.
    """
    graph = graphs.graph(kind, settings)
    f = settings.randn(graph.num_nodes, 2 if "power-law" in kind else FILTRATIONS, grad=False).cpu()
    values, ptr = f.double().T.contiguous().numpy(), graph.ptr.tolist()
    index = graph.edge_index.cpu().numpy()
    index = index[:, index[0] < index[1]]
    spans = [(a, b, index[:, (a <= index[0]) & (index[0] < b)] - a) for a, b in pairwise(ptr)]
    spans = [(a, b, np.arange(b - a)[None], np.ascontiguousarray(ends)) for a, b, ends in spans]

    def ours() -> gnnops.Pairs:
        return gnnops.Pairs(*map(torch.Tensor.cpu, gnnops.persistence(f.to(graph.device), graph)))

    def peer() -> list[list[np.ndarray]]:
        found = []
        for column in values:
            for start, stop, nodes, ends in spans:
                own, tree = column[start:stop], gudhi.SimplexTree()
                tree.insert_batch(nodes, own)
                tree.insert_batch(ends, np.maximum(own[ends[0]], own[ends[1]]))
                tree.compute_persistence(2, persistence_dim_max=True)
                found.append([tree.persistence_intervals_in_dimension(d) for d in (0, 1)])
        return found

    def lasting(points: np.ndarray) -> list[list[float]]:
        return sorted(points[points[:, 0] != points[:, 1]].tolist())

    def check() -> None:
        pairs, theirs = ours(), iter(peer())
        for k, column in enumerate(values):
            for start, stop, *_ in spans:
                own = gnnops.Pairs(*(part[start:stop] for part in pairs))
                for dimension, points in enumerate(next(theirs)):
                    expected = points.reshape(-1, 2).clip(max=column[start:stop].max())
                    assert lasting(own.diagram(dimension, k).double().numpy()) == lasting(expected)

    return Contest(ours, {"GUDHI": peer}, check=check)


def step(settings: Settings, kind: str, size: int) -> Contest:
    """Four steps of a GCN of 4 layers and width 64, and of the same with TOGL as its second."""
    data = graphs.sample(kind, settings, 4 * size)
    batches = [batch.to(settings.device) for batch in gnnops.data.Loader(data, size)]
    togl, gcn = (gnnops.models.create(name, data).to(settings.device) for name in ("togl", "gcn"))

    def check() -> None:
        assert togl(batches[0]).shape == gcn(batches[0]).shape

    runs = [trainer(model, lambda: batches) for model in (togl, gcn)]
    return Contest(runs[0], {"plain GCN": runs[1]}, check=check)


def curves(settings: Settings, most: int | None) -> Contest:
    """Label histograms over native weights. Each side starts from its own kind of graph."""
    from gnnops.graph_kernels import FiltrationCurves

    data, networks = graphs.dataset("distances", settings.data), []
    for one in data:
        networks.append(nx.Graph())
        networks[-1].add_nodes_from(
            (v, {"label": label}) for v, label in enumerate(one.node_label[:, 0].tolist())
        )
        networks[-1].add_weighted_edges_from(
            zip(*one.edge_index.tolist(), one.edge_attr[:, 0].tolist(), strict=True)
        )
    labels = range(len(data.schema.node_vocabularies[0]))

    def peer() -> torch.Tensor:
        """One pass over each graph's sorted edges, with no subgraph built."""
        distinct = np.unique([w for graph in networks for *_, w in graph.edges(data="weight")])
        count = min(len(distinct), most or len(distinct))
        thresholds = distinct[np.linspace(0, len(distinct) - 1, count).round().astype(int)]
        rows = []
        for graph in networks:
            seen, counts, times, steps = set(), Counter(), [], [[0] * len(labels)]
            for u, v, weight in sorted(graph.edges(data="weight"), key=lambda edge: edge[2]):
                if u not in seen or v not in seen:
                    counts.update(graph.nodes[node]["label"] for node in {u, v} - seen)
                    seen |= {u, v}
                    times.append(weight)
                    steps.append([counts[label] for label in labels])
            rows.append(np.float32(steps)[np.searchsorted(times, thresholds, "right")].T.ravel())
        return torch.from_numpy(np.stack(rows))

    return Contest(
        lambda: torch.from_numpy(FiltrationCurves(max_thresholds=most).fit_transform(data)),
        {"NetworkX": peer},
    )

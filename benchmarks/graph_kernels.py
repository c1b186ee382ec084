"""The further graph kernels. Ours starts from NetworkX graphs, and each peer from its own format.

The sets are as large as lets a peer finish in seconds.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import grakel
import networkx as nx
import numpy as np
import torch

from benchmarks import graphs
from benchmarks import kernel_references as references
from benchmarks.exact import as_networkx
from benchmarks.harness import Case, Contest, Settings
from gnnops import graph_kernels


def cases(settings: Settings) -> Iterator[Case]:
    for name, build in {
        "pyramid match": pyramid,
        "subgraph matching on labels": partial(matching, attributes=False),
        "subgraph matching on attributes": partial(matching, attributes=True),
        "multiscale Laplacian": laplacian,
        "neural tangent": tangent,
        "fused Gromov-Wasserstein": gromov,
    }.items():
        yield Case(name, name, partial(build, settings))


def _molecules(settings: Settings, count: int | None) -> list[nx.Graph]:
    return as_networkx(graphs.sample("molecules", settings, count))


def _one_hot(given: list[nx.Graph]) -> list[np.ndarray]:
    labels = [np.array([label for _, label in g.nodes(data="label")]) for g in given]
    return [1.0 * (own[:, None] == np.unique(np.concatenate(labels))) for own in labels]


def _contest(ours, given, name: str, theirs) -> Contest:
    def check() -> None:
        np.testing.assert_allclose(ours.fit_transform(given), theirs(), 1e-5, 1e-8)

    return Contest(lambda: torch.from_numpy(ours.fit_transform(given)), {name: theirs}, check=check)


def pyramid(settings: Settings) -> Contest:
    """GraKeL weighs its levels otherwise, so the check is on the kernel of its histograms."""
    given = list(islice(filter(references.has_one_embedding, _molecules(settings, None)), 400))
    own_format = [[nx.to_numpy_array(g), dict(g.nodes(data="label"))] for g in given]
    ours, theirs = graph_kernels.PyramidMatch(n_iter=0), grakel.PyramidMatch(L=5)

    def check() -> None:
        expected = references.pyramid(theirs.fit(own_format).X)
        np.testing.assert_allclose(ours.fit_transform(given), expected)

    peers = {"GraKeL": partial(theirs.fit_transform, own_format)}
    return Contest(partial(ours.fit_transform, given), peers, check=check)


def matching(settings: Settings, attributes: bool) -> Contest:
    given, rng = _molecules(settings, 14), np.random.default_rng(0)
    for graph in given:
        nx.set_edge_attributes(graph, 0, "label")
        for node in graph.nodes.values() if attributes else ():
            node["x"] = int(rng.integers(64)) / 64
            node["both"] = node["label"], node["x"]
    own_format = [references.for_matching(g, "both" if attributes else "label") for g in given]
    alike = {"kv": lambda a, b: (a[0] == b[0]) * (1 - abs(a[1] - b[1]))} if attributes else {}
    theirs = partial(grakel.SubgraphMatching(k=5, **alike).fit_transform, own_format)
    return _contest(graph_kernels.SubgraphMatching(5), given, "GraKeL", theirs)


def laplacian(settings: Settings) -> Contest:
    """With every node sampled, as the two would draw different ones."""
    given = _molecules(settings, 8)
    nodes = sum(map(len, given))
    own_format = [
        [nx.to_numpy_array(g), dict(enumerate(x))]
        for g, x in zip(given, _one_hot(given), strict=True)
    ]
    theirs = partial(references.NormalisedLaplacian(n_samples=nodes).fit_transform, own_format)
    return _contest(graph_kernels.MultiscaleLaplacian(samples=nodes), given, "GraKeL", theirs)


def tangent(settings: Settings) -> Contest:
    given = _molecules(settings, 120)
    matrices = list(map(nx.to_numpy_array, given))
    theirs = partial(references.tangent, matrices, _one_hot(given), 3, 2, False, True)
    return _contest(graph_kernels.NeuralTangent(3, 2), given, "NumPy", theirs)


def gromov(settings: Settings) -> Contest:
    """The same calls of POT, in as many processes as there are threads and in one."""
    given, kernel = _molecules(settings, 50), graph_kernels.FusedGromovWasserstein
    alone = partial(kernel(n_jobs=1).fit_transform, given)
    return _contest(kernel(n_jobs=torch.get_num_threads()), given, "one process", alone)

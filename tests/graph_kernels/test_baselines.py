"""RetGK, GNTK, pyramid match, FGW, subgraph matching, hash kernels and the multiscale Laplacian."""

import math
import random

import grakel
import joblib
import networkx as nx
import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist
from sklearn.base import clone
from torch.testing import assert_close

import gnnops
from benchmarks import kernel_references as references
from gnnops import graph_kernels as kernels
from gnnops import training
from gnnops._watch import TooMuchWork
from gnnops.models.classical import candidates
from tests.models.suite import labelled_graphs, renumbered

GRAPHS = labelled_graphs((5, 1, 8, 6, 7, 4, 9))
ONE_HOT = dict(zip("CNO", np.eye(3).tolist(), strict=True))
STATELESS = [
    kernels.ReturnProbability(8, scale=0.5, sigma=0.3, attribute_sigma=2),
    kernels.ReturnProbability(8, scale=0.5, sigma=0.3, attribute_sigma=2, components=16),
    kernels.NeuralTangent(normalize=True),
    kernels.PyramidMatch(2, normalize=True),
    kernels.FusedGromovWasserstein(scale=2),
    kernels.FusedGromovWasserstein(0.9, features="labels", scale=2),
    kernels.SubgraphMatching(normalize=True),
    kernels.SubgraphMatching(node_width=math.inf, normalize=True),
]
SAMPLING = [
    kernels.ReturnProbability(components=16),
    kernels.HashGraph(draws=3, normalize=True),
    kernels.HashGraph("shortest-path", draws=3, labels=True, normalize=True),
    kernels.MultiscaleLaplacian(samples=12, dimensions=4),
]
EVERY = STATELESS + SAMPLING
NAMES = ["retgk", "gntk", "wl-pm", "fgw", "csm", "hgk-wl", "hgk-sp", "mlg"]


def values(graph, key="x"):
    found = np.array([value for _, value in graph.nodes(data=key)])
    return found.astype(np.float32).astype(float) if key == "x" else found


def inputs(graph):
    return np.hstack([values(graph), [ONE_HOT[label] for label in values(graph, "label")]])


def without(graphs, *keys):
    graphs = [graph.copy() for graph in graphs]
    for holder in (one for g in graphs for one in (*g.nodes.values(), *g.edges.values())):
        for key in keys:
            holder.pop(key, None)
    return graphs


def test_return_probabilities(monkeypatch):
    monkeypatch.setattr("gnnops.graph_kernels.returns._TILE", 5)
    walks = []
    for graph in GRAPHS:
        step = nx.to_numpy_array(graph) + np.eye(len(graph))
        step /= step.sum(1, keepdims=True)
        walks.append(np.array([np.linalg.matrix_power(step, t).diagonal() for t in range(1, 51)]).T)
    labels = np.concatenate([values(graph, "label") for graph in GRAPHS])
    nodes = (labels[:, None] == labels).astype(float)
    for x in (np.vstack(walks), np.vstack(list(map(values, GRAPHS)))):
        nodes *= np.exp(-cdist(x, x) / np.median(pdist(x)[pdist(x) > 1e-9]))
    sizes = list(map(len, GRAPHS))
    means = np.repeat(np.diag(1 / np.array(sizes)), sizes, 1)
    inner = means @ nodes @ means.T
    squares = inner.diagonal()[:, None] + inner.diagonal() - 2 * inner
    expected = np.exp(-np.sqrt(squares / np.median(squares[squares > 0])))
    assert_allclose(kernels.ReturnProbability().fit_transform(GRAPHS), expected, 1e-7)
    sampled = kernels.ReturnProbability(components=5000).fit_transform(GRAPHS)
    assert_allclose(sampled, expected, atol=0.01)


@pytest.mark.kernel
@pytest.mark.parametrize(
    "settings", [(1, 1, False, False), (3, 2, True, True), (4, 3, False, False)]
)
def test_neural_tangent(settings):
    graphs = without(GRAPHS)
    for node in (node for graph in graphs for node in graph.nodes.values()):
        node["x"] = [8 * value - 4 for value in node["x"]]  # for cosines of both signs
    matrices = list(map(nx.to_numpy_array, graphs))
    degrees = [np.eye(9)[matrix.sum(1).astype(int)] for matrix in matrices]
    for given, x in ((graphs, map(inputs, graphs)), (without(graphs, "x", "label"), degrees)):
        expected = references.tangent(matrices, list(x), *settings)
        assert_allclose(kernels.NeuralTangent(*settings).fit_transform(given), expected, 1e-6)


def test_pyramid_match():
    graphs = without(filter(references.has_one_embedding, labelled_graphs([9, 12] * 5)), "x")
    for graph in graphs:
        nx.set_edge_attributes(graph, None, "label")
    expected = 0
    for colours in gnnops.wl.refine(graphs, rounds=1).colours:
        parts = colours.split(list(map(len, graphs)))
        given = [
            [nx.to_numpy_array(graph), dict(enumerate(own.tolist()))]
            for graph, own in zip(graphs, parts, strict=True)
        ]
        expected += references.pyramid(grakel.PyramidMatch(L=5).fit(given).X)
    assert len(graphs) > 5
    assert_allclose(kernels.PyramidMatch(1).fit_transform(graphs), expected)


def test_a_repeated_eigenvalue_gives_the_root_mean_square():
    graph = gnnops.data.load([nx.complete_graph(4)]).whole.graph
    found = kernels.pyramid.spectral_embedding(graph, 5)
    assert_allclose(found, [[0.5, 0.5, 0.5, 0.5, -1]] * 4)


@pytest.mark.parametrize(("features", "alpha"), [("attributes", 0.3), ("labels", 1e-9)])
def test_fused_gromov_wasserstein(features, alpha):
    """Attributes leave the solver no ties, and with α near 0 it has only one minimum."""
    graphs, expected = [*GRAPHS[:5], GRAPHS[0].copy()], np.zeros((6, 6))
    graphs[5].remove_edges_from(list(graphs[5].edges(0)))
    for node in graphs[5].nodes.values():
        node["x"] = [value**2 for value in node["x"]]
    paths = [nx.floyd_warshall_numpy(graph) for graph in graphs]
    paths = [np.where(np.isinf(c), c[np.isfinite(c)].max() + 1, c) for c in paths]
    hashes = [nx.weisfeiler_lehman_subgraph_hashes(g, None, "label", 2, 16, True) for g in graphs]
    colours = [np.array(list(one.values())) for one in hashes]
    for i, j in zip(*np.triu_indices(6, 1), strict=True):
        costs = cdist(values(graphs[i]), values(graphs[j]))
        if features == "labels":
            costs = (colours[i][:, None] != colours[j]).sum(2).astype(float)
        expected[i, j] = ot.gromov.fused_gromov_wasserstein2(costs, paths[i], paths[j], alpha=alpha)
    expected = np.exp(-2 * (expected + expected.T) / np.median(expected[expected > 0]))
    kernel = kernels.FusedGromovWasserstein(alpha, features=features, gamma=2)
    assert_allclose(kernel.fit_transform(graphs), expected, 1e-6)


def test_workers_give_the_same_distances(monkeypatch):
    expected = kernels.FusedGromovWasserstein().fit_transform(GRAPHS)
    monkeypatch.setattr("gnnops.graph_kernels.gromov._TASK_STEPS", 500)
    with joblib.parallel_config("threading"):  # processes take seconds to start
        assert_allclose(kernels.FusedGromovWasserstein(n_jobs=2).fit_transform(GRAPHS), expected)


@pytest.mark.kernel
@pytest.mark.parametrize("k", [1, 2, 3, 5])
@pytest.mark.parametrize("width", [math.inf, 0.8])
def test_subgraph_matching(k, width):
    graphs, rng = without([*GRAPHS, *labelled_graphs([6, 7], seed=1)]), random.Random(0)
    for graph in graphs:
        for node in graph.nodes.values():
            node["both"] = node["label"], np.float32(node["x"]).astype(float)
        for edge in graph.edges.values():
            edge["edge_attr"] = rng.randrange(8) / 8
            edge["both"] = edge["label"], np.array([edge["edge_attr"]])

    def alike(a, b):
        return float(a[0] == b[0] and (1 - abs(a[1] - b[1]) / width).clip(0).prod())

    given = [references.for_matching(g, "both", "both") for g in graphs if len(g) > 1]
    expected = grakel.SubgraphMatching(k=k, kv=alike, ke=alike).fit_transform(given)
    found = kernels.SubgraphMatching(k, width, width).fit_transform(
        [g for g in graphs if len(g) > 1]
    )
    assert_allclose(found, expected)


def test_both_ways_of_matching_agree_on_symmetric_graphs():
    graphs = [nx.complete_graph(6), nx.wheel_graph(7), nx.petersen_graph(), nx.star_graph(5)]
    counted = kernels.SubgraphMatching(6).fit_transform(graphs)
    for graph in graphs:
        nx.set_node_attributes(graph, 0.5, "x")
    assert_allclose(kernels.SubgraphMatching(6).fit_transform(graphs), counted)
    assert counted[0, 0] == pytest.approx(
        sum(math.comb(6, n) * math.perm(6, n) for n in range(1, 7))
    )


@pytest.mark.parametrize("base", ["wl", "shortest-path"])
def test_hash_kernels(base):
    graphs = without([graph for graph in GRAPHS if len(graph) > 1], "label")
    x, rng, expected = np.vstack(list(map(values, graphs))), np.random.RandomState(3), 0
    for a, b in zip(rng.standard_normal((4, 2)), rng.uniform(size=4), strict=True):
        hashed = [np.floor((values(g) - x.mean(0)) / x.std(0) @ a + b) for g in graphs]
        given = [
            [nx.to_numpy_array(graph), dict(enumerate(own.astype(int).tolist()))]
            for graph, own in zip(graphs, hashed, strict=True)
        ]
        peer = grakel.WeisfeilerLehman(n_iter=2) if base == "wl" else grakel.ShortestPath()
        expected += peer.fit_transform(given) / 4
    assert_allclose(kernels.HashGraph(base, 2, 4, random_state=3).fit_transform(graphs), expected)


@pytest.mark.kernel
def test_multiscale_laplacian():
    graphs = [graph for graph in GRAPHS[:5] if len(graph) > 1]
    given = [[nx.to_numpy_array(graph), dict(enumerate(inputs(graph)))] for graph in graphs]
    expected = references.NormalisedLaplacian(n_samples=100, P=6).fit_transform(given)
    assert_allclose(kernels.MultiscaleLaplacian(dimensions=6).fit_transform(graphs), expected, 1e-5)


def test_multiscale_laplacian_without_attributes():
    found = kernels.MultiscaleLaplacian(use_attributes=False).fit_transform(GRAPHS)
    assert_allclose(found, kernels.MultiscaleLaplacian().fit_transform(without(GRAPHS, "x")))


@pytest.mark.parametrize("kernel", EVERY, ids=repr)
def test_numbering_does_not_matter(kernel):
    symmetric = [nx.petersen_graph(), nx.cycle_graph(8), nx.star_graph(7), nx.wheel_graph(9)]
    for graphs in (GRAPHS, without(GRAPHS, "x"), symmetric):
        found = clone(kernel).fit_transform(list(map(renumbered, graphs)))
        assert_allclose(found, clone(kernel).fit_transform(graphs), atol=1e-7)


@pytest.mark.parametrize("kernel", EVERY, ids=repr)
def test_transform_is_a_block_of_the_joint_fit(kernel):
    """What a kernel learns or draws is that of the fitted graphs, whichever others come."""
    new = labelled_graphs([6, 3], seed=2)
    new[0].nodes[0]["label"] = "A"  # which shifts the codes
    found = clone(kernel).fit(GRAPHS).transform(new + GRAPHS)
    assert_allclose(found[2:], clone(kernel).fit_transform(GRAPHS), atol=1e-7)
    if kernel in STATELESS:
        assert_allclose(found[:2], clone(kernel).fit_transform(GRAPHS + new)[7:, :7], atol=1e-7)


@pytest.mark.parametrize("kernel", SAMPLING, ids=repr)
def test_sampling_follows_the_seed(kernel):
    one, again, other = (
        clone(kernel).set_params(random_state=seed).fit_transform(GRAPHS) for seed in (1, 1, 2)
    )
    assert (one == again).all() and abs(one - other).max() > 1e-3


@pytest.mark.parametrize("kernel", EVERY, ids=repr)
def test_graphs_with_no_nodes_or_edges(kernel):
    kernel, graphs = clone(kernel), [nx.empty_graph(n) for n in (0, 1, 3)]
    found = kernel.fit_transform([*graphs, nx.path_graph(3)])
    assert not found[0].any() and not found[:, 0].any() and found[3, 3] == pytest.approx(1)
    assert_allclose(kernel.transform(graphs[:2]), found[:2], atol=1e-7)
    for few in (graphs[:1], graphs):
        assert np.isfinite(kernel.fit(few).transform([nx.star_graph(4)])).all()


@pytest.mark.parametrize("kernel", [*STATELESS, SAMPLING[-1]], ids=repr)
def test_directed_graphs_are_refused(kernel):
    with pytest.raises(ValueError, match="without its reverse"):
        clone(kernel).fit_transform([nx.DiGraph([(0, 1)])])


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (kernels.ReturnProbability(gamma=0), "gamma must be a positive"),
        (kernels.NeuralTangent(0), "blocks must be an integer from 1"),
        (kernels.NeuralTangent(400), "overflow"),
        (kernels.PyramidMatch(levels=2.5), "levels must be an integer"),
        (kernels.FusedGromovWasserstein(2), "alpha must be"),
        (kernels.SubgraphMatching(8), "from 1 to 7"),
        (kernels.SubgraphMatching(node_width=[1, 2, 3]), "each of the 2 attributes"),
        (kernels.HashGraph("walks"), "base must be"),
        (kernels.MultiscaleLaplacian(eta=0), "eta must be"),
    ],
    ids=str,
)
def test_bad_settings(kernel, message):
    with pytest.raises(ValueError, match=message):
        kernel.fit_transform(GRAPHS)


def test_dense_methods_refuse_large_graphs():
    graphs = gnnops.data.load([nx.path_graph(6001)])
    for kind in (kernels.PyramidMatch, kernels.FusedGromovWasserstein, kernels.MultiscaleLaplacian):
        with pytest.raises(ValueError, match="at most 6,000"):
            kind().fit_transform(graphs)


@pytest.mark.parametrize("kernel", [STATELESS[i] for i in (0, 2, 4, 6)] + SAMPLING[-1:], ids=repr)
def test_long_work_is_refused_with_its_estimate(kernel, monkeypatch):
    monkeypatch.setattr("gnnops._watch._TRIAL", 0.03)
    monkeypatch.setenv("GNNOPS_MAX_HOURS", "1e-4")
    data = gnnops.data.load(labelled_graphs([20]))[[0] * 3000]
    data = data.with_field("node_attr", data.whole.node_attr.uniform_(), "node")
    with pytest.raises(TooMuchWork, match=r"would take about .* hours"):
        clone(kernel).fit_transform(data)


def test_return_probabilities_are_refused_before_the_walks(monkeypatch):
    monkeypatch.setenv("GNNOPS_MAX_HOURS", "1e-6")
    monkeypatch.delattr("gnnops.graph_kernels.returns.random_walks")
    with pytest.raises(TooMuchWork, match="comparing nodes would take"):
        kernels.ReturnProbability().fit(gnnops.data.load([nx.path_graph(20)])[[0] * 1000])


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_model_predicts_what_was_scored(name, tmp_path, monkeypatch):
    """It keeps only its support graphs, and its attributes lie far from 0."""
    monkeypatch.setattr(candidates, "_PENALTIES", (10,))
    graphs = labelled_graphs([3 + number % 4 for number in range(14)])
    for graph in graphs:
        graph.graph["y"] = graph.number_of_edges() + 0.5
        for node in graph.nodes.values():
            node["x"][0] += 1e5 * (name not in ("gntk", "mlg"))
    data, split = gnnops.data.load(graphs), training.Split(range(8), range(8, 11), range(11, 14))
    found = training.compare(f"{name}-kernel", data, split=[split], folder=tmp_path)
    (model,) = training.load_all(tmp_path)
    assert training.evaluate(model, data[11:]) == pytest.approx(found.models[0].mean, 1e-5)
    other = renumbered(graphs[12])
    other.nodes[0]["label"] = "A"
    new = gnnops.data.load([other, renumbered(graphs[13])], like=model.schema)
    assert_close(training.predict(model, new)[1], training.predict(model, data)[13])

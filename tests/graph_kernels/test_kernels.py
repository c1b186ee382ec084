import random
from collections import Counter
from functools import partial
from itertools import combinations, pairwise, product

import grakel
import networkx as nx
import numpy as np
import ot
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC

import gnnops
from gnnops import graph_kernels as kernels
from gnnops.graph_kernels.base import gram
from gnnops.training.experiments import classical


def molecules(count, alphabet="CCCNO", seed=0):
    rng = random.Random(seed)
    graphs = [nx.gnp_random_graph(rng.randint(4, 9), 0.4, seed=rng) for _ in range(count)]
    for graph in graphs:
        graph.add_edge(0, 1)
        for node in graph.nodes.values():
            node.update(label=rng.choice(alphabet), x=[rng.random(), rng.gauss(5, 3)])
    return graphs


GRAPHS = molecules(75)
EVERY = [
    kernels.WeisfeilerLehman(2),
    kernels.WeisfeilerLehman(2, True, "delta-2-lwl"),
    kernels.OptimalAssignment(3, True),
    kernels.WassersteinWL(2),
    kernels.ShortestPath(True),
    kernels.Graphlet(3),
]


@pytest.mark.kernel
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (kernels.WeisfeilerLehman, grakel.WeisfeilerLehman, {"n_iter": 3}),
        (kernels.OptimalAssignment, grakel.WeisfeilerLehmanOptimalAssignment, {"n_iter": 3}),
        (kernels.ShortestPath, grakel.ShortestPath, {}),
    ],
)
def test_equals_grakel(ours, theirs, options, normalize):
    given = [[nx.to_numpy_array(g), dict(g.nodes(data="label"))] for g in GRAPHS]
    expected = theirs(normalize=normalize, **options).fit_transform(given)
    assert_allclose(ours(normalize=normalize, **options).fit_transform(GRAPHS), expected)


@pytest.mark.kernel
@pytest.mark.parametrize("minimum", [False, True])
@pytest.mark.parametrize("unit", [1, 4097, 2**24 + 1, 0.1], ids=str)
def test_gram_matrices_keep_the_digits_of_float64(unit, minimum):
    """Small whole counts add up in float32, and others must not. Features are rare to common."""
    rng = np.random.default_rng(0)
    a, b = (
        unit
        * rng.integers(1, 4, (rows, 40))
        * (rng.random((rows, 40)) < np.geomspace(0.003, 1, 40))
        for rows in (37, 301)
    )
    expected = (np.minimum if minimum else np.multiply)(a[:, None], b).sum(2)
    assert_allclose(gram(csr_array(1.0 * a), csr_array(1.0 * b), minimum), expected, 1e-14)


def test_shortest_paths_with_many_labels():
    graph = nx.path_graph(120)
    nx.set_node_attributes(graph, dict(enumerate(graph)), "label")
    found = kernels.ShortestPath().fit_transform([graph, graph.subgraph(range(50))])
    assert found.tolist() == [[120 * 119, 50 * 49], [50 * 49, 50 * 49]]


def test_edges_out_count_where_the_degrees_in_and_out_agree():
    """By their edges in alone, the nodes of the two graphs are alike."""
    graphs = [nx.cycle_graph(4, nx.DiGraph), nx.cycle_graph(4, nx.DiGraph)]
    for graph, labels in zip(graphs, ("aabb", "abab"), strict=True):
        nx.set_edge_attributes(graph, dict(zip(graph.edges, labels, strict=True)), "label")
    assert kernels.WeisfeilerLehman(1).fit_transform(graphs).tolist() == [[20, 20], [20, 24]]


def test_graphlets():
    def counts(graph):
        induced = map(graph.subgraph, combinations(graph, 4))
        return Counter(tuple(sorted(d for _, d in g.degree)) for g in induced if nx.is_connected(g))

    found = list(map(counts, GRAPHS[:8]))
    expected = [[sum(a[kind] * b[kind] for kind in a) for b in found] for a in found]
    assert kernels.Graphlet(4).fit_transform(GRAPHS[:8]).tolist() == expected


@pytest.mark.parametrize("features", ["labels", "attributes"])
def test_wasserstein_equals_a_transport_solver(features):
    graphs = GRAPHS[:5]
    union = nx.disjoint_union_all(graphs)
    levels = [colours.numpy()[:, None] for colours in gnnops.wl.refine(graphs, rounds=2).colours]
    if features == "attributes":
        x, adjacency = np.array([x for _, x in union.nodes(data="x")]), nx.to_numpy_array(union)
        levels = [(x - x.mean(0)) / x.std(0)]
        for _ in range(2):
            levels.append(
                (levels[-1] + adjacency @ levels[-1] / adjacency.sum(1, keepdims=True).clip(1)) / 2
            )
    clouds = np.split(np.hstack(levels).astype(float), np.cumsum(list(map(len, graphs)))[:-1])
    metric = "hamming" if features == "labels" else "euclidean"
    distances = [[ot.emd2([], [], ot.dist(a, b, metric)) for b in clouds] for a in clouds]
    kernel = kernels.WassersteinWL(2, gamma=0.5, features=features)
    assert_allclose(kernel.fit_transform(graphs), np.exp(-0.5 * np.array(distances)), 1e-5)
    assert_allclose(kernel.transform(graphs[3:]), kernel.fit_transform(graphs)[3:], 1e-6)


@pytest.mark.parametrize("kernel", EVERY, ids=repr)
def test_transform_is_a_block_of_the_joint_fit(kernel):
    new = molecules(6, "BCS", seed=1)  # with unseen labels, which also shift the codes
    joint = kernel.fit_transform(GRAPHS[:40] + new)
    assert_allclose(kernel.fit(GRAPHS[:40]).transform(new), joint[40:, :40], atol=1e-12)


@pytest.mark.parametrize(
    "kind", [kernels.WeisfeilerLehman, kernels.OptimalAssignment, kernels.WassersteinWL]
)
def test_a_graph_with_no_nodes(kind):
    found = kind(normalize=True).fit_transform([nx.empty_graph(0), nx.empty_graph(1)])
    assert_allclose(found, [[0, 0], [0, 1]])


def test_in_a_grid_search():
    data = gnnops.data.generators.motifs(120)
    pipeline = Pipeline(
        [("kernel", kernels.WeisfeilerLehman()), ("svm", SVC(kernel="precomputed"))]
    )
    search = GridSearchCV(pipeline, {"kernel__n_iter": [0, 1]}, cv=3, error_score="raise")
    assert search.fit(data, data.y.numpy()).best_params_ == {"kernel__n_iter": 1}
    assert search.fit(GRAPHS, np.arange(75) % 2).predict(GRAPHS[:3]).shape == (3,)


def test_consistency_checks():
    subtree, assignment = (
        [kind(rounds, True).fit_transform(GRAPHS[:9]) for rounds in range(4)]
        for kind in (kernels.WeisfeilerLehman, kernels.OptimalAssignment)
    )
    assert kernels.monotonic_decrease(assignment) == [1, 1, 1]
    assert kernels.monotonic_decrease([np.eye(2), np.ones((2, 2))]) == [0.5]
    expected = []
    for a, b in pairwise(kernel.round(12) for kernel in subtree):
        kept = [b[x, y] >= b[x, z] for x, y, z in product(range(9), repeat=3) if a[x, y] > a[x, z]]
        expected.append(np.mean(kept))
    assert kernels.order_consistency(subtree) == pytest.approx(expected)
    assert min(expected) < 1


@pytest.mark.parametrize("name", classical.MODELS)
def test_nested_cross_validation(name):
    graphs = [make(n) for n in range(4, 19) for make in (nx.path_graph, nx.wheel_graph)]
    for number, graph in enumerate(graphs):
        graph.graph["y"] = number % 2
    assert gnnops.training.compare(name, gnnops.data.load(graphs), folds=3).models[0].mean > 0.8


def test_the_test_fold_chooses_nothing(monkeypatch):
    data = gnnops.data.generators.motifs(60)

    def candidates(_):
        def learn(good, train, _):
            return classical.Learned(
                lambda test: torch.eye(2)[data.y[test] ^ (not good(len(train)))]
            )

        yield "inner", partial(learn, lambda n: n < 40)
        yield "outer", partial(learn, lambda n: n == 40)

    monkeypatch.setitem(classical.MODELS, "rigged", candidates)
    result = classical.cross_validate("rigged", data, gnnops.training.kfold_splits(data, 3))
    assert [(fold.settings, fold.scores["accuracy"]) for fold in result] == [("inner", 0)] * 3

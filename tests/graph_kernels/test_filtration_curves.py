import random

import networkx as nx
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import linprog
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

import gnnops
from gnnops.graph_kernels import FiltrationCurves
from gnnops.models.classical import candidates
from tests.models.suite import labelled_graphs, renumbered


def weighted_graphs(sizes=(6, 1, 8, 0, 7, 3), seed=0):
    graphs, rng = labelled_graphs(sizes, seed), random.Random(seed)
    for graph in graphs:
        for edge in graph.edges.values():
            edge["edge_attr"] = rng.randint(-4, 8) / 4
    return graphs


def curvature(graph, u, v):
    """The transport problem as a linear program."""
    masses = [{w: 0.5 / len(graph[end]) for w in graph[end]} | {end: 0.5} for end in (u, v)]
    costs = [nx.shortest_path_length(graph, a, b) for a in masses[0] for b in masses[1]]
    m, n = map(len, masses)
    sums = np.vstack([np.kron(np.eye(m), np.ones(n)), np.kron(np.ones(m), np.eye(n))])
    return 1 - linprog(costs, A_eq=sums, b_eq=[*masses[0].values(), *masses[1].values()]).fun


def heat(graph, u, v):
    return expm(-10 * nx.normalized_laplacian_matrix(graph).toarray()).diagonal()[[u, v]].max()


WEIGHTS = {
    "native": lambda graph, u, v: graph.edges[u, v]["edge_attr"],
    "degree": lambda graph, u, v: max(len(graph[u]), len(graph[v])),
    "ricci": curvature,
    "heat": heat,
}


@pytest.mark.parametrize("descriptor", ["labels", "components"])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_curves_follow_the_definition(weights, descriptor):
    train, test = weighted_graphs(), weighted_graphs((9, 2, 5), seed=1)
    test[0].nodes[0]["label"] = "B"  # unseen, and it shifts the other labels' codes
    weigh = WEIGHTS[weights]
    thresholds = sorted({round(weigh(g, *edge), 9) for g in train for edge in g.edges})

    def curves(graph):
        edges, rows = {edge: round(weigh(graph, *edge), 9) for edge in graph.edges}, []
        for threshold in thresholds:
            part = nx.Graph([edge for edge in edges if edges[edge] <= threshold])
            labels = [graph.nodes[node]["label"] for node in part]
            part.add_nodes_from(graph)
            counts = [labels.count(label) for label in "CNO"]
            rows.append(
                counts if descriptor == "labels" else [nx.number_connected_components(part)]
            )
        return np.transpose(rows).ravel()

    fitted = FiltrationCurves(weights, descriptor)
    np.testing.assert_array_equal(fitted.fit_transform(train), list(map(curves, train)))
    shared = FiltrationCurves("native", descriptor).fit_transform(fitted.with_weights(train))
    np.testing.assert_array_equal(shared, fitted.transform(train))
    np.testing.assert_allclose(fitted.thresholds_, thresholds, atol=1e-12)
    np.testing.assert_array_equal(fitted.transform(test), list(map(curves, test)))
    np.testing.assert_array_equal(fitted.transform(map(renumbered, test)), fitted.transform(test))


def test_defaults_follow_the_data_and_thresholds_thin_out():
    fitted = FiltrationCurves(max_thresholds=3).fit(weighted_graphs())
    assert (fitted.weights_, fitted.labels_) == ("native", tuple("CNO"))
    every = FiltrationCurves(max_thresholds=None).fit(weighted_graphs()).thresholds_
    assert len(fitted.thresholds_) == 3 and fitted.thresholds_[::2].tolist() == [
        every[0],
        every[-1],
    ]
    assert FiltrationCurves().fit_transform([nx.path_graph(4), nx.star_graph(3)]).tolist() == [
        [1, 1],
        [4, 1],
    ]


@pytest.mark.parametrize("weights", WEIGHTS)
def test_graphs_without_edges(weights):
    graphs = [nx.empty_graph(3), nx.empty_graph(0)]
    assert FiltrationCurves(weights).fit_transform(graphs).tolist() == [[3], [0]]
    assert FiltrationCurves(weights, "labels").fit_transform(graphs).tolist() == [[0], [0]]


def test_in_a_pipeline():
    data = gnnops.data.topological.cycles(60)
    model = clone(make_pipeline(FiltrationCurves(), RandomForestClassifier(10, random_state=0)))
    assert model.fit(data[:40], data.y[:40]).score(data[40:], data.y[40:]) == 1


def test_bad_input():
    graphs = weighted_graphs()
    for option in ({"weights": "length"}, {"descriptor": "degree"}, {"max_thresholds": 0}):
        with pytest.raises(ValueError, match=next(iter(option))):
            FiltrationCurves(**option).fit(graphs)
    with pytest.raises(ValueError, match="edge_attr"):
        FiltrationCurves("native").fit([nx.path_graph(2)])
    with pytest.raises(ValueError, match="without its reverse"):
        FiltrationCurves("degree").fit([nx.DiGraph([(0, 1)])])
    next(iter(graphs[2].edges.values()))["edge_attr"] = float("nan")
    with pytest.raises(ValueError, match=r"graph 2 .* NaN"):
        FiltrationCurves().fit(graphs)


@pytest.mark.parametrize(
    "name", ["filtration-curves", "degree-curves", "ricci-curves", "heat-curves", "persistent-wl"]
)
def test_as_a_model_it_tells_cycles_apart(name, monkeypatch):
    monkeypatch.setattr(candidates, "_CURVE_TREES", 30)
    found = gnnops.training.compare(
        name, gnnops.data.topological.cycles(60), folds=2, validation=0.3
    )
    assert found.models[0].mean > 0.9

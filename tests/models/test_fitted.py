"""The forest and the kernel machines, against scikit-learn and through saving."""

import networkx as nx
import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.svm import SVC, SVR
from torch.testing import assert_close

import gnnops
from gnnops import training
from gnnops.graph_kernels import WeisfeilerLehman
from gnnops.models.classical.forest import Forest
from gnnops.models.classical.kernel_machine import fit_machine
from gnnops.training.tasks import task_of
from tests.models.suite import labelled_graphs, renumbered

GRAPHS = labelled_graphs([4 + number % 7 for number in range(70)])
KINDS = ["two classes", "four classes", "regression", "multilabel"]


def with_targets(kind):
    data = gnnops.data.load(GRAPHS)
    nodes, edges = data.sizes(), data.sizes("edge")
    if kind.endswith("classes"):
        count = 2 if kind == "two classes" else 4
        data = data.with_schema(classes=tuple(range(count)), outputs=count)
        return data.with_field("y", (nodes - 4) * count // 7, "graph")
    y = torch.stack([nodes, edges], 1).float()
    y = y if kind == "regression" else (y > y.median(0).values).float()
    y[::5, 0] = float("nan")
    schema = {"classes": None, "outputs": 2, "multilabel": kind == "multilabel"}
    return data.with_schema(**schema).with_field("y", y, "graph")


@pytest.mark.parametrize("kind", KINDS)
def test_machines_decide_as_scikit_learns(kind):
    data, train = with_targets(kind), torch.arange(50)
    gram = WeisfeilerLehman(2, True).fit_transform(data)
    machine = fit_machine(gram, train, data.y, 10, data.schema.target_kind)
    found = machine.outputs(torch.from_numpy(gram[50:, machine.support]), data.schema)
    expected = []
    for y in data.y[:50].reshape(50, -1).T.double().numpy():
        rows = np.flatnonzero(~np.isnan(y))
        known, new, y = gram[np.ix_(rows, rows)], gram[50:, rows], y[rows]
        if kind == "regression":
            svm = SVR(C=10, kernel="precomputed").fit(known, (y - y.mean()) / y.std())
            expected.append(svm.predict(new) * y.std() + y.mean())
        else:
            expected.append(SVC(C=10, kernel="precomputed").fit(known, y).decision_function(new))
    expected = [-expected[0], *expected] if kind == "two classes" else expected
    assert_close(found, torch.from_numpy(np.column_stack(expected)))


@pytest.mark.parametrize("kind", ["four classes", "regression"])
def test_trees_decide_as_scikit_learns(kind):
    data = with_targets(kind)
    model = Forest(data.schema, trees=20)
    model.learn(data[:50])
    features = model._features(model.prepare(data).whole).to_dense().numpy()

    known = csr_array(features[:50])
    if kind == "regression":
        forest = RandomForestRegressor(20, max_features=0.1, random_state=0)
        expected, found = (
            forest.fit(known, data.y[:50, 1]).predict(features),
            model(data.whole)[:, 1],
        )
    else:
        forest = RandomForestClassifier(20, random_state=0).fit(known, data.y[:50])
        expected, found = forest.predict_proba(features), model(data.whole).exp()
    assert_close(found, torch.from_numpy(expected), rtol=1e-6, atol=2e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["forest", "wl-oa-kernel", "shortest-path-kernel"])
def test_the_saved_model_gives_the_reported_score(name, kind, tmp_path):
    data = with_targets(kind)
    split = training.random_split(data, validation=0.2, test=0.2)
    found = training.compare(name, data, split=[split], folder=tmp_path)
    (model,), sign = training.load_all(tmp_path), task_of(data).sign
    assert training.evaluate(model, data[split.test]) == pytest.approx(found.models[0].mean)
    assert name != "forest" or sign * found.models[0].mean > sign * found.baseline.mean
    other = nx.path_graph(3)
    nx.set_node_attributes(other, "unseen", "label")
    nx.set_node_attributes(other, [0.5, 0.5], "x")
    nx.set_edge_attributes(other, "-", "label")
    new = gnnops.data.load([other, renumbered(GRAPHS[3])], like=model.schema)
    assert_close(training.predict(model, new)[1], training.predict(model, data)[3])
    assert "never occurred in training" in " ".join(training.predictions(model, new).notes)


def test_beside_a_forest_the_one_network_predicts(tmp_path):
    training.compare("forest,gin:epochs=1", with_targets("two classes"), folder=tmp_path)
    (model,) = training.load_all(tmp_path)
    assert model.name == "gin" and "name its folder" in model.notes[0]
    assert isinstance(training.load_all(tmp_path / "forest")[0], Forest)

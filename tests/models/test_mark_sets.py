"""Marking networks give the same results on sets of marks as on all their runs."""

import copy

import networkx as nx
import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops.nn.calibration import calibrating
from gnnops.ops import near_runs
from gnnops.plans.mark_sets import MarkSets
from tests.models.suite import labelled_graphs

DIRECTED = nx.MultiDiGraph([(0, 1), (0, 1), (1, 1), (1, 2), (3, 2), (4, 3), (4, 5), (5, 6)])
DATA = {
    "labelled": labelled_graphs,
    "plain": lambda: [nx.path_graph(9), nx.empty_graph(2), nx.cycle_graph(7), nx.empty_graph(0)],
    "directed": lambda: [DIRECTED, DIRECTED.reverse()],
}


def results(model, data):
    torch.manual_seed(1)
    out, vectors = model.forward_layers(data.whole)
    out.square().sum().backward()
    trained = copy.deepcopy(model.state_dict())
    with calibrating(model):
        model(data.whole)
    return out, vectors, [p.grad for p in model.parameters()], trained, model.state_dict()


@pytest.mark.parametrize("graphs", DATA)
@pytest.mark.parametrize(
    ("name", "options"),
    [("m1", {}), ("m2", {}), ("m2", {"k": 3}), ("m2", {"runs": 7}), ("drop-gnn", {})],
)
def test_outputs_gradients_and_statistics(name, options, graphs, monkeypatch):
    data, found = gnnops.data.load(DATA[graphs]()), []
    model = gnnops.models.create(name, data, hidden=6, layers=3, **options).double()
    for cost in (0, float("inf")):
        monkeypatch.setattr(near_runs, "_ROW_COST", cost)
        found.append(results(copy.deepcopy(model), data))
    assert_close(*found, rtol=1e-7, atol=1e-8)


def test_the_cheaper_form_is_chosen():
    for graph, on_sets in ((nx.path_graph(30), True), (nx.complete_graph(30), False)):
        data = gnnops.data.load([graph])
        runs = gnnops.models.create("m1", data).prepare(data)[0].runs
        assert isinstance(runs, MarkSets) == on_sets


def test_rows_grow_with_the_nodes_and_not_their_square():
    data = gnnops.data.load([nx.cycle_graph(20_000)])
    sets = gnnops.models.create("m2", data, hidden=2, layers=2).prepare(data)[0].runs
    assert [len(layer.weight) for layer in sets.layers] == [20_000 * 7, 20_000 * 16]
    assert sets.layers[-1].weight.sum() == 20_000 * (1 + 20_000 + 20_000 * 19_999 // 2)

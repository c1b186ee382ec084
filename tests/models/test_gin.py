import copy

import networkx as nx
import pytest
import torch
from torch.testing import assert_close

import gnnops
from tests.models.suite import count_distinct, labelled_graphs, outputs


def test_has_the_power_of_colour_refinement():
    hexagon, triangles = nx.cycle_graph(6), nx.disjoint_union(*[nx.cycle_graph(3)] * 2)
    assert count_distinct(outputs("gin", [hexagon, triangles])) == 1
    assert count_distinct(outputs("gin", [nx.path_graph(4), nx.star_graph(3)])) == 2


def test_sees_edge_labels():
    graphs = [nx.Graph([(0, 1, {"label": label})]) for label in "-="]
    assert count_distinct(outputs("gin", graphs)) == 2
    assert count_distinct(outputs("gin", graphs, edge_features=False)) == 1


def test_inductor_gives_the_eager_result(device):
    data = gnnops.data.load(labelled_graphs())
    model = gnnops.models.create("gin", data, hidden=8, layers=1).to(device)
    twin, batch = copy.deepcopy(model), data.whole.to(device)
    for run in (model, torch.compile(twin, fullgraph=True, dynamic=True)):
        run(batch).square().sum().backward()
    assert_close(twin.state_dict(), model.state_dict())
    grads = [[p.grad for p in one.parameters()] for one in (twin, model)]
    assert_close(*grads, atol=1e-4, rtol=1e-4)


def test_unknown_names_and_options():
    data = gnnops.data.load(labelled_graphs())
    with pytest.raises(ValueError, match=r"unknown model 'gim'; try .*gin"):
        gnnops.models.create("gim", data)
    with pytest.raises(ValueError, match="gin has no option 'width'; it has hidden"):
        gnnops.models.create("gin", data, width=3)

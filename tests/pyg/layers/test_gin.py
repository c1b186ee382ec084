import pytest
import torch
import torch_geometric as pyg
from torch import nn
from torch.testing import assert_close

import gnnops
from tests.graphs import random_edges


def twins(name, **options):
    ours, theirs = (
        getattr(library, name)(
            nn.Sequential(nn.Linear(6, 5), nn.Tanh()), eps=0.3, **options
        ).double()
        for library in (gnnops.nn, pyg.nn)
    )
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


@pytest.mark.parametrize("form", ["edge_index", "graph", "bipartite", "sources only"])
@pytest.mark.parametrize("train_eps", [False, True])
@pytest.mark.parametrize(
    ("name", "options", "edge_width"),
    [
        ("GINConv", {}, None),
        ("GINConv", {"aggr": "mean"}, None),
        ("GINEConv", {}, 6),
        ("GINEConv", {"edge_dim": 3}, 3),
    ],
)
def test_equals_pyg(name, options, edge_width, train_eps, form):
    edges = random_edges(9, 9 if form in ("edge_index", "graph") else 7, 30)
    x, target = (torch.randn(n, 6, dtype=torch.float64, requires_grad=True) for n in edges[1:3])
    features = {"bipartite": (x, target), "sources only": (x, None)}.get(form, x)
    extra = {"size": (9, 7)} if form == "sources only" else {}
    if edge_width:
        extra["edge_attr"] = torch.randn(30, edge_width, dtype=torch.float64)

    ours, theirs = twins(name, train_eps=train_eps, **options)
    results = []
    for layer, graph in (
        (ours, edges.graph() if form == "graph" else edges.index),
        (theirs, edges.index),
    ):
        out = layer(features, graph, **extra)
        inputs = {"x": x, **dict(layer.named_parameters())}
        results.append(
            (out, torch.autograd.grad(out.square().sum(), inputs, materialize_grads=True))
        )
    assert_close(*results)


def test_reset_parameters():
    layer = gnnops.nn.GINEConv(nn.Linear(2, 2), eps=0.5, train_eps=True, edge_dim=3)
    for parameter in layer.parameters():
        nn.init.constant_(parameter, 7)
    layer.reset_parameters()
    assert layer.eps.item() == 0.5
    assert all(parameter.abs().max() < 1 for parameter in layer.parameters())

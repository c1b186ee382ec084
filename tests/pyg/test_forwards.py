"""The layers whose whole `forward` is replaced, under their options."""

import pytest
import torch
from torch_geometric import nn as pyg

from tests.graphs import random_edges
from tests.pyg.helpers import assert_as_pyg, randn

LAYERS = [
    lambda: pyg.APPNP(3, 0.2, dropout=0.4),
    lambda: pyg.APPNP(2, 0.2, add_self_loops=False, cached=True),
    lambda: pyg.APPNP(2, 0.2, normalize=False),
    lambda: pyg.GCN2Conv(5, 0.3),
    lambda: pyg.GCN2Conv(5, 0.3, 0.5, 2, shared_weights=False, cached=True),
    lambda: pyg.LGConv(),
    lambda: pyg.LGConv(normalize=False),
    lambda: pyg.ChebConv(5, 3, 1),
    lambda: pyg.ChebConv(5, 3, 4, "rw", bias=False),
    lambda: pyg.ChebConv(5, 3, 3, None),
]


@pytest.mark.parametrize("weights", ["none", "constant", "learned"])
@pytest.mark.parametrize("make", LAYERS)
def test_values_and_gradients(make, weights):
    layer, given = make().double(), {"x": randn(9, 5), "edge_index": random_edges(9, 9, 40).index}
    if isinstance(layer, pyg.GCN2Conv):
        given["x_0"] = randn(9, 5)
    if weights != "none":
        weight = torch.rand(40, dtype=torch.float64) + 0.5
        given["edge_weight"] = weight.requires_grad_(weights == "learned")
        given["edge_index"][0, :9] = given["edge_index"][1, :9] = torch.arange(9)
    assert_as_pyg(layer, **given)
    if isinstance(layer, pyg.ChebConv):
        for largest in (3.0, torch.tensor([2.0, 3.0], dtype=torch.float64)):
            assert_as_pyg(layer, **given, batch=torch.arange(9) // 5, lambda_max=largest)


@pytest.mark.parametrize("alpha", [None, torch.tensor([0.5, 0.3, 0.2])])
@pytest.mark.parametrize("hooked", [False, True])
def test_the_light_gcn_model(alpha, hooked):
    model = pyg.LightGCN(9, 5, 2, alpha).double()
    if hooked:
        model.convs[1].register_forward_hook(lambda _, args, out: out.tanh())
    assert_as_pyg(model, random_edges(9, 9, 40).index)

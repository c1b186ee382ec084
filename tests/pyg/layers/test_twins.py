"""Our layers take what PyG's take, and work under PyG's tools."""

import pickle
import subprocess
import sys

import pytest
import torch
import torch_geometric as pyg
from torch import nn
from torch.testing import assert_close

import gnnops
from benchmarks.pyg_catalogue import NAMES, inputs, make
from tests.graphs import random_edges
from tests.pyg.helpers import accelerated, edge_mask, outcome, randn

OURS = [name for name in NAMES if hasattr(gnnops.nn, name)]
SUMMING = ["GCNConv", "GINConv", "GraphConv", "SAGEConv"]
# PyG decides from the first layer of a class whether the class has sparse products.
FIRST = [make(name, 6) for name in SUMMING]


def both(name, options=dict):
    ours, theirs = (make(name, 6, lib, **options()).double() for lib in (gnnops.nn, pyg.nn))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def edges_of(targets=9):
    return pyg.utils.coalesce(random_edges(9, targets, 30).index, sort_by_row=False)


def assert_alike(ours, theirs, *args, **kwargs):
    expected = outcome(theirs, *args, **kwargs)
    for layer in (ours, accelerated(theirs)):
        assert_close(outcome(layer, *args, **kwargs), expected)


@pytest.mark.parametrize("name", [name for name in OURS if name != "PNAConv"])
@pytest.mark.parametrize(
    "options",
    [
        lambda: {"aggr": pyg.nn.MeanAggregation()},
        lambda: {"aggr": pyg.nn.SoftmaxAggregation(learn=True)},
        lambda: {"aggr": "softmax", "aggr_kwargs": {"t": 0.3}},
        lambda: {"aggr": ["mean", "std"], "aggr_kwargs": {"mode": "sum"}},
        lambda: {"aggr": "min", "flow": "target_to_source"},
    ],
)
def test_aggregations(name, options):
    ours, theirs = both(name, options)
    assert repr(ours).split("nn=")[0] == repr(theirs).split("nn=")[0]
    assert_alike(ours, theirs, **inputs(name, randn(9, 6), edges_of()))


def test_other_options():
    x, edges = randn(9, 6), edges_of()
    assert_alike(*both("SAGEConv", lambda: {"aggr": "lstm"}), x, edges)
    assert_alike(*both("ResGatedGraphConv", lambda: {"act": nn.Tanh()}), x, edges)
    assert_alike(*both("GraphConv", lambda: {"decomposed_layers": 1}), x, edges)
    arguments = 6, 4, ["median", "max"], ["linear"], torch.arange(4)
    ours, theirs = gnnops.nn.PNAConv(*arguments).double(), pyg.nn.PNAConv(*arguments).double()
    ours.load_state_dict(theirs.state_dict())
    assert_alike(ours, theirs, x, edges)


@pytest.mark.parametrize("name", [*SUMMING, "GINEConv", "ResGatedGraphConv"])
def test_three_dimensional_features(name):
    assert_alike(*both(name), **inputs(name, randn(9, 6), edges_of()) | {"x": randn(2, 9, 6)})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in OURS if name != "GINEConv"])
def test_sparse_adjacency(name):
    edges = pyg.utils.coalesce(edges_of())
    matrix = pyg.utils.to_torch_csr_tensor(edges, torch.rand(edges.size(1)).double(), size=9)
    assert_alike(*both(name), randn(9, 6), matrix)


@pytest.mark.parametrize("name", ["GATConv", "GINConv", "GraphConv", "SAGEConv"])
def test_the_sizes_of_an_edge_index(name):
    options = {"add_self_loops": False} if name == "GATConv" else {}
    ours, theirs = both(name, lambda: options)
    edges = pyg.EdgeIndex(edges_of(12), sparse_size=(9, 12))
    for x in ((randn(9, 6), None), (randn(9, 6), randn(12, 6))):
        assert len(ours(x, edges)) == 12
        assert_alike(ours, theirs, x, edges)


class Two(nn.Module):
    def __init__(self, name, library, **options):
        super().__init__()
        self.first, self.second = (make(name, 6, library, **options) for _ in range(2))

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


@pytest.mark.parametrize("name", [name for name in OURS if name != "GINEConv"])
def test_explainers(name):
    ours, theirs = (Two(name, library).double() for library in (gnnops.nn, pyg.nn))
    ours.load_state_dict(theirs.state_dict())
    given = randn(9, 6).detach(), edges_of()
    expected = edge_mask(theirs, *given)
    assert expected.std() > 0
    assert_close(edge_mask(ours, *given), expected)
    assert_close(ours(*given), theirs(*given))
    if "GAT" in name:
        found = (edge_mask(one, *given, pyg.explain.AttentionExplainer()) for one in (ours, theirs))
        assert_close(*found)


@pytest.mark.parametrize("name", ["GATConv", "GINConv", "SAGEConv", "TransformerConv"])
def test_to_hetero(name):
    options = {"add_self_loops": False} if name == "GATConv" else {}
    kinds = [("a", "to", "b"), ("b", "to", "a"), ("a", "to", "a")]
    x = {"a": randn(9, 6), "b": randn(7, 6)}
    edges = {kind: random_edges(len(x[kind[0]]), len(x[kind[2]]), 20).index for kind in kinds}
    models = [Two(name, lib, **options).double() for lib in (pyg.nn, gnnops.nn)]
    theirs, *others = (
        pyg.nn.to_hetero(m, (list(x), kinds)) for m in (*models, accelerated(models[0]))
    )
    for model in (*others, accelerated(theirs)):
        model.load_state_dict(theirs.state_dict())
        assert_close(outcome(model, x, edges), outcome(theirs, x, edges))


def test_pyg_may_be_loaded_late_or_never():
    script = """
import pickle, sys, torch, gnnops
layer = pickle.loads(bytes.fromhex(sys.argv[1]))
given = torch.randn(3, 6), torch.tensor([[0, 1], [1, 2]])
gnnops.nn.GATConv(6, 6, flow="target_to_source")(*given), layer(*given)
assert "torch_geometric" not in sys.modules
from torch_geometric.explain.algorithm.utils import set_masks
set_masks(layer, torch.zeros(2), given[1], apply_sigmoid=False)
torch.testing.assert_close(layer(*given), layer.lin_root(given[0]) + layer.lin_rel.bias)
"""
    data = pickle.dumps(gnnops.nn.GraphConv(6, 6)).hex()
    subprocess.run([sys.executable, "-c", script, data], check=True)


def test_a_subclass_keeps_its_own_names():
    class Own(gnnops.nn.GraphConv):
        def __init__(self):
            super().__init__(6, 6)
            self.update = nn.Tanh()

    assert isinstance(Own(), pyg.nn.MessagePassing)
    assert isinstance(Own().update, nn.Tanh)

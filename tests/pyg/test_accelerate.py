import copy
import pickle
import subprocess
import sys

import pytest
import torch
import torch_geometric as pyg
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import gnnops
from gnnops.pyg.layers.base import PLANS
from tests.graphs import random_edges


class Doubled(pyg.nn.GCNConv):
    def message(self, x_j, edge_weight):
        return 2 * super().message(x_j, edge_weight)


class Chain(nn.Module):
    def __init__(self, *layers, between=None):
        super().__init__()
        self.layers, self.between = nn.ModuleList(layers), between

    def forward(self, x, edge_index):
        for layer in self.layers:
            x = layer(x, edge_index).tanh()
            if self.between:
                self.between(edge_index)
        return x


class Plannings(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.count += op is torch.ops.gnnops.plan_edges.default
        return op(*args, **(kwargs or {}))


def every_layer():
    layers = pyg.nn
    names = "GCNConv SAGEConv GraphConv GATConv GATv2Conv TransformerConv ResGatedGraphConv"
    return Chain(
        *(getattr(layers, name)(6, 6) for name in names.split()),
        layers.GINConv(nn.Linear(6, 6)),
        layers.PNAConv(6, 6, ["mean", "max"], ["amplification"], torch.tensor([1, 2, 3])),
    )


def inputs(nodes=9):
    return torch.randn(nodes, 6), random_edges(nodes, nodes, 3 * nodes + 2).index


def accelerated(model):
    return gnnops.accelerate(copy.deepcopy(model), verbose=False)


def test_keeps_the_model_its_parameters_and_its_keys():
    model, given = every_layer(), inputs()
    expected, parameters, keys = model(*given), list(model.parameters()), list(model.state_dict())
    for _ in range(2):
        assert gnnops.accelerate(model) is model
        assert list(map(id, model.parameters())) == list(map(id, parameters))
        assert list(model.state_dict()) == keys
        assert isinstance(model.layers[0], pyg.nn.GCNConv)
        assert_close(model(*given), expected)
    assert len(model._forward_pre_hooks) == 1


def test_reports_what_it_changed_and_left(capsys):
    hooked = pyg.nn.SAGEConv(6, 6)
    hooked.register_message_forward_hook(lambda layer, inputs, out: 3 * out)
    model = Chain(
        pyg.nn.GATConv(6, 6),
        Doubled(6, 6),
        pyg.nn.GCNConv(6, 6, flow="target_to_source"),
        pyg.nn.SAGEConv(6, 6, aggr=["mean", "max"], aggr_kwargs={"mode": "sum"}),
        pyg.nn.ResGatedGraphConv(6, 6, act=nn.Tanh()),
        pyg.nn.ChebConv(6, 6, 2),
        hooked,
    )
    given = inputs()
    expected = model(*given)
    assert_close(gnnops.accelerate(model)(*given), expected)
    report = gnnops.acceleration_report(model)
    assert report.changed == {"layers.0": "GATConv"}
    reasons = ["subclass of GCNConv", "flow=", "aggr=", "act=", "no fused form", "hook"]
    assert all(word in text for word, text in zip(reasons, report.left.values(), strict=True))
    assert capsys.readouterr().err == f"{report}\n"


def test_plans_once_a_pass_and_keeps_nothing():
    model, (x, edges) = accelerated(every_layer()), inputs()
    with Plannings() as mode:
        model(x, edges).sum().backward()
        with torch.inference_mode():
            model(x, edges.clone())
    assert mode.count == 2
    with pytest.raises(IndexError, match="edge_index"):
        model(x, edges + 9)
    assert PLANS.get() is None


def test_sees_edges_that_change_within_a_pass():
    def rewire(edges):
        edges.numpy()[0] = (edges.numpy()[0] + 1) % 9  # no version counter sees this

    model = Chain(*(pyg.nn.GATConv(6, 6) for _ in range(3)), between=rewire)
    x, edges = inputs()
    assert_close(accelerated(model)(x, edges.clone()), model(x, edges.clone()))


def test_survives_copying(tmp_path):
    model, given = accelerated(every_layer()), inputs()
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        with Plannings() as mode:
            assert torch.equal(twin(*given), model(*given))
        assert mode.count == 2
    model = accelerated(pyg.nn.GAT(6, 6, 2))
    torch.save((model, given, model(*given)), tmp_path / "model.pt")
    script = (
        "import sys, torch, gnnops; assert 'torch_geometric' not in sys.modules; "
        "model, given, out = torch.load(sys.argv[1], weights_only=False); "
        "torch.testing.assert_close(model(*given), out)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.pt"], check=True)


def test_compiles_once_and_plans_once():
    model = accelerated(every_layer())
    torch.compiler.reset()
    counter, frames = CompileCounterWithBackend("aot_eager"), set()
    compiled = torch.compile(model, backend=counter, fullgraph=True, dynamic=True)
    for nodes in (9, 11, 14):
        given = inputs(nodes)
        found = compiled(*given)
        found.sum().backward()
        assert_close(found, model(*given))
        frames.add(counter.frame_count)
    assert len(frames) == 1
    with torch.autograd.profiler.profile() as profile:
        compiled(*given)
    assert [event.name for event in profile.function_events].count("gnnops::plan_edges") == 1


def test_pygs_other_inputs_still_work():
    model = Chain(pyg.nn.GCNConv(6, 6), pyg.nn.GraphConv(6, 6))
    fast, (x, edges) = accelerated(model), inputs()
    edges = pyg.utils.coalesce(edges)
    matrix = pyg.utils.to_torch_coo_tensor(edges, size=(9, 9))
    for given in ((x, matrix), (torch.randn(2, 9, 6), edges), (x, pyg.EdgeIndex(edges))):
        assert_close(fast(*given), model(*given))
    assert_close(fast(x, gnnops.Graph(edges, 9)), model(x, edges))
    mask = torch.randn(edges.size(1))
    for one in (model, fast):
        pyg.explain.algorithm.utils.set_masks(one, mask, edges)
    assert_close(fast(x, edges), model(x, edges))


def test_lazy_and_heterogeneous_models():
    kinds = [("a", "to", "b"), ("b", "to", "a")]
    layers = pyg.nn.SAGEConv((-1, -1), 4), pyg.nn.GATConv((-1, -1), 4, add_self_loops=False)
    model = pyg.nn.HeteroConv(dict(zip(kinds, layers, strict=True)))
    fast = accelerated(model)
    x = {"a": torch.randn(9, 6), "b": torch.randn(7, 3)}
    edges = {kinds[0]: random_edges(9, 7, 20).index, kinds[1]: random_edges(7, 9, 20).index}
    found = fast(x, edges)
    model.load_state_dict(fast.state_dict())
    assert_close(found, model(x, edges))


@pytest.mark.parametrize(
    ("layer", "extra"),
    [
        (pyg.nn.GraphConv(4, 3), torch.arange(20)),
        (pyg.nn.GCNConv(4, 3, normalize=False), torch.arange(20) % 3 == 0),
        (pyg.nn.GCNConv(4, 3), torch.linspace(1, 2, 20)),
        (pyg.nn.GINEConv(nn.Linear(4, 3)), torch.ones(1, 4, dtype=torch.float64)),
    ],
)
def test_takes_the_edge_inputs_that_pyg_takes(layer, extra):
    inputs = torch.randn(6, 4, dtype=torch.float64), random_edges(6, 6, 20).index, extra
    expected = layer.double()(*inputs)
    assert_close(gnnops.accelerate(layer)(*inputs), expected, atol=1e-6, rtol=1e-6)


def test_sparse_features():
    layer, x, index = gnnops.nn.GCNConv(4, 3), torch.randn(6, 4), random_edges(6, 6, 20).index
    assert_close(layer(x.to_sparse(), index), layer(x, index))

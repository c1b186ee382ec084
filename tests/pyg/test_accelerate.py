import copy
import pickle
import subprocess
import sys
from functools import partial

import pytest
import torch
import torch_geometric as pyg
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.utils import parametrize
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import global_add_pool

import gnnops
from gnnops import _compat
from gnnops.pyg.edges import PASS
from tests.graphs import random_edges
from tests.pyg.helpers import Ops, accelerated, assert_as_pyg, edge_mask, outcome, randn


class Doubled(pyg.nn.GCNConv):
    def message(self, x_j, edge_weight):
        return 2 * super().message(x_j, edge_weight)


class InPlace(pyg.nn.SimpleConv):
    def message(self, x_j):
        x_j += 1
        return x_j


class OwnPropagate(pyg.nn.SimpleConv):
    def propagate(self, edge_index, x, **kwargs):
        return x[0] + 1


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


def every_layer():
    layers = pyg.nn
    names = "GCNConv SAGEConv GraphConv GATConv GATv2Conv TransformerConv ResGatedGraphConv"
    return Chain(
        *(getattr(layers, name)(6, 6) for name in names.split()),
        layers.APPNP(2, 0.1, normalize=False),
        layers.GINConv(nn.Linear(6, 6)),
        layers.PNAConv(6, 6, ["mean", "max"], ["amplification"], torch.tensor([1, 2, 3])),
    )


def inputs(nodes=9):
    return torch.randn(nodes, 6), random_edges(nodes, nodes, 3 * nodes + 2).index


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
        InPlace(),
        pyg.nn.CGConv(6),
        OwnPropagate(),
        hooked,
    )
    given = inputs()
    expected, before = model(*given), gnnops.acceleration_report(model)
    assert type(model.layers[0]) is pyg.nn.GATConv
    assert_close(gnnops.accelerate(model)(*given), expected)
    assert capsys.readouterr().err == f"{before}\n"
    report = gnnops.acceleration_report(model)
    assert list(report.changed.values()) == [
        "GATConv",
        "Doubled",
        "InPlace, which stores its messages, as its message works in place",
        "CGConv, which stores its messages, as no kernel has its linear",
    ]
    assert report.left == {
        "layers.4": "OwnPropagate, as it has its own propagate",
        "layers.5": "SAGEConv, as an explainer or a hook reads its messages",
    }


def test_plans_once_a_pass_and_keeps_nothing():
    model, (x, edges) = accelerated(every_layer()), inputs()
    with Ops() as mode:
        model(x, edges).sum().backward()
        with torch.inference_mode():
            model(x, edges.clone())
    assert mode.plannings == 2
    with pytest.raises(IndexError, match="edge_index"):
        model(x, edges + 9)
    assert PASS.get() is None


def test_sees_edges_that_change_within_a_pass():
    def rewire(edges):
        edges.numpy()[0] = (edges.numpy()[0] + 1) % 9  # no version counter sees this

    model = Chain(*(pyg.nn.GATConv(6, 6) for _ in range(3)), between=rewire)
    x, edges = inputs()
    assert_close(accelerated(model)(x, edges.clone()), model(x, edges.clone()))


def test_survives_copying(tmp_path):
    model, given = accelerated(every_layer()), inputs()
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        with Ops() as mode:
            assert torch.equal(twin(*given), model(*given))
        assert mode.plannings == 2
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


@pytest.mark.parametrize(
    "layer",
    [
        lambda: pyg.nn.APPNP(3, 0.1, dropout=0.3),
        lambda: pyg.nn.ChebConv(6, 6, 3),
        lambda: pyg.nn.LGConv(),
        lambda: pyg.nn.AGNNConv(),
    ],
)
def test_layers_that_make_their_own_edges_share_one_plan(layer):
    model, (x, edges) = Chain(layer(), layer(), layer()).double(), inputs()
    fast = assert_as_pyg(model, x.double().requires_grad_(), edges)
    for given in (edges, gnnops.Graph(edges, 9)):
        with Ops() as ops:
            found = fast.eval()(x.double(), given)
        assert ops.plannings <= 1 and ops.uses_kernels
        assert_close(found, model.eval()(x.double(), edges))


@pytest.mark.parametrize("name", ["GCNConv", "SGConv", "APPNP"])
def test_cached_layers_keep_their_first_graph_and_its_plan(name):
    model = getattr(pyg.nn, name)(*((2, 0.1) if name == "APPNP" else (6, 6)), cached=True)
    fast, (x, edges) = accelerated(model), inputs()
    assert_close(fast(x, edges), model(x, edges))
    with Ops() as ops:
        found = fast(x, edges.flip(0))
    assert ops.plannings == 0
    assert_close(found, model(x, edges.flip(0)))


@pytest.mark.parametrize("edges", [12, 300])  # few pairs of a node and a relation, or most
@pytest.mark.parametrize("options", [{}, {"num_bases": 2}, {"num_blocks": 2}, {"aggr": "max"}])
def test_relations_share_one_plan(edges, options):
    first, second = (pyg.nn.RGCNConv(6, 6, 5, **options) for _ in range(2))
    calls = [(first, "x, index, kind -> x"), (second, "x, index, kind -> x")]
    model = pyg.nn.Sequential("x, index, kind", calls).double()
    given = randn(9, 6), random_edges(9, 9, edges).index, torch.randint(4, (edges,))
    fast = assert_as_pyg(model, *given)
    with Ops() as ops:
        fast(*given)
    assert ops.plannings == 1
    assert_as_pyg(first, (given[0], randn(11, 6)), *given[1:])
    if "num_blocks" in options:  # here PyG passes over unknown relations
        assert_as_pyg(first, *given[:2], 3 * given[2] - 2)
    else:
        assert_as_pyg(first, None, given[1] % 6, given[2])


def test_heterogeneous_layers_plan_each_edge_type_once():
    kinds = [("a", "to", "b"), ("b", "to", "a")]
    convs = [pyg.nn.HeteroConv({kind: pyg.nn.LEConv(6, 6) for kind in kinds}) for _ in range(3)]
    model = pyg.nn.Sequential("x, edges", [(conv, "x, edges -> x") for conv in convs]).double()
    x = {"a": randn(9, 6), "b": randn(9, 6)}
    edges = {kind: random_edges(9, 9, 20).index for kind in kinds}
    fast = assert_as_pyg(model, x, edges)
    with Ops() as ops:
        fast(x, edges)
    assert ops.plannings == 2


class Pooling(nn.Module):
    """Reaches PyG's pools and softmax in each of the ways that models do."""

    def __init__(self):
        super().__init__()
        self.pool, self.mean = pyg.nn.global_max_pool, pyg.nn.MeanAggregation()
        self.attend = pyg.nn.AttentionalAggregation(nn.Linear(8, 1))

    def forward(self, x, batch):
        pooled = [self.pool(x, batch), self.mean(x, batch), self.attend(x, batch)]
        return torch.cat([*pooled, global_add_pool(x, batch), pyg.nn.global_mean_pool(x, batch, 5)])


def test_pools_and_softmax_use_a_plan_until_that_is_undone():
    model, given = Pooling().double(), (randn(30, 8), torch.randint(4, (30,)))
    fast = pickle.loads(pickle.dumps(assert_as_pyg(model, *given)))
    with Ops() as ops:
        fast(*given)
    assert not [name for name in ops.names if "scatter" in name]
    assert b"gnnops" not in pickle.dumps(gnnops.decelerate(fast))
    assert_close(outcome(fast, *given), outcome(model, *given))


def test_an_explanation_is_pygs_and_the_kernels_return_after_it():
    model, given = Chain(pyg.nn.GATConv(6, 6), pyg.nn.TAGConv(6, 3)), inputs()
    fast = accelerated(model)
    assert_close(edge_mask(fast, *given), edge_mask(model, *given))
    with Ops() as ops:
        fast(*given)
    assert "aten::index_select" not in ops.names


def test_decelerate_keeps_an_explainers_masks_at_work():
    model, (x, edges) = Chain(pyg.nn.TAGConv(6, 3)), inputs()
    fast, mask = accelerated(model), torch.randn(edges.size(1))
    for one in (model, fast):
        pyg.explain.algorithm.utils.set_masks(one, mask, edges)
    assert_close(gnnops.decelerate(fast)(x, edges), model(x, edges))
    assert not fast._forward_hooks | fast._forward_pre_hooks


def test_a_parametrization_of_the_layer_can_be_removed():
    layer, given = pyg.nn.GatedGraphConv(6, 2), inputs()
    parametrize.register_parametrization(layer, "weight", nn.Tanh())
    expected = layer(*given)
    parametrize.remove_parametrizations(gnnops.accelerate(layer, verbose=False), "weight")
    with Ops() as ops:
        assert_close(layer(*given), expected)
    assert ops.uses_kernels


@pytest.mark.filterwarnings("ignore")
def test_tracers_exporters_and_transforms_get_pygs_code():
    model, given, other = every_layer().eval(), inputs(), inputs(12)
    fast = accelerated(model)
    traced = torch.jit.trace(fast, given)
    assert not traced.inlined_graph.findAllNodes("prim::PythonOp")
    assert "gnnops::" not in str(traced.inlined_graph)
    assert_close(traced(*given), model(*given))
    x, edges = other
    found, expected = (
        torch.func.jvp(partial(m, edge_index=edges), (x,), (x,)) for m in (fast, model)
    )
    assert_close(found, expected)
    assert_close(
        torch.jit.script(gnnops.decelerate(accelerated(model.layers[0])))(*other),
        model.layers[0](*other),
    )


@pytest.mark.filterwarnings("ignore")
def test_onnx_export():
    pytest.importorskip("onnxscript")
    reference = pytest.importorskip("onnx.reference")
    model, given = Chain(pyg.nn.SAGEConv(6, 6), pyg.nn.GINConv(nn.Linear(6, 6))).eval(), inputs()
    program = torch.onnx.export(accelerated(model), given, verbose=False).model_proto
    feeds = {entry.name: t.numpy() for entry, t in zip(program.graph.input, given, strict=True)}
    found = reference.ReferenceEvaluator(program).run(None, feeds)[0]
    assert_close(torch.from_numpy(found), model(*given))


def test_checkpointing_inside_a_pass():
    class Checkpointed(Chain):
        def forward(self, x, edge_index):
            for layer in self.layers:
                x = checkpoint(layer, x, edge_index, use_reentrant=False)
            return x

    layers = pyg.nn.APPNP(2, 0.1), pyg.nn.APPNP(2, 0.2), pyg.nn.AGNNConv(), pyg.nn.SAGEConv(6, 6)
    assert_as_pyg(Checkpointed(*layers).double(), randn(9, 6), inputs()[1])


def test_opens_what_the_first_release_pickled():
    """It named the classes of accelerated layers, and its hooks, in modules that have moved."""
    model = Chain(pyg.nn.SAGEConv(6, 6))
    data = pickle.dumps(model, 2).replace(
        b"ctorch_geometric.nn.conv.sage_conv\n", b"cgnnops.nn.accelerated\n"
    )
    old = pickle.loads(
        data.replace(b"ctorch_geometric.nn.dense.linear\n", b"cgnnops.nn.accelerated\n")
    )
    old.register_forward_pre_hook(pickle.loads(b"cgnnops.accelerate\n_open_pass\n."))
    old.register_forward_hook(pickle.loads(b"cgnnops.accelerate\n_close_pass\n."))
    given = inputs()
    with Ops() as ops:
        assert_close(old(*given), model(*given))
    assert ops.uses_kernels and callable(gnnops.accelerate)


def test_global_hooks_see_what_they_see_in_pyg():
    def calls(module):
        seen = []
        with nn.modules.module.register_module_forward_hook(lambda *call: seen.append(call[2])):
            module(*given)
        return seen

    model, given = every_layer(), inputs()
    assert_close(calls(accelerated(model)), calls(model))


def test_a_cached_layer_compiles():
    model, given = Chain(pyg.nn.GCNConv(6, 6, cached=True)), inputs()
    compiled = torch.compile(accelerated(model), backend="eager", fullgraph=True)
    for _ in range(2):
        assert_close(compiled(*given), model(*given))
    with torch.autograd.profiler.profile() as profile:
        compiled(*given)
    assert "gnnops::aggregate" in [event.name for event in profile.function_events]


def test_pygs_code_runs_if_a_private_name_is_missing(monkeypatch):
    model, given = every_layer(), inputs()
    monkeypatch.setattr(_compat, "MESSAGE_HOOKS", ("_gone",))
    with Ops() as ops:
        assert_close(accelerated(model)(*given), model(*given))
    assert not ops.plannings

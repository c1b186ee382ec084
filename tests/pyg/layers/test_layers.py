"""Our layers, and PyG's after `accelerate`, against PyG's own, over random choices of options."""

import copy
import inspect
import random

import pytest
import torch
import torch_geometric as pyg
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import gnnops
from tests.graphs import random_edges
from tests.pyg.helpers import randn

EITHER, EDGE_DIM = [False, True], [None, 3]
ATTENTION = {"heads": [1, 3], "concat": EITHER, "edge_dim": EDGE_DIM, "bias": EITHER}
GAT = ATTENTION | {
    "negative_slope": [0.2, 0.05],
    "add_self_loops": EITHER,
    "fill_value": ["mean", "add", "min", 0.5, torch.tensor([1.0, 2.0, 3.0])],
    "residual": EITHER,
}
OPTIONS = {
    "GCNConv": {
        "improved": EITHER,
        "cached": EITHER,
        "add_self_loops": [None, False],
        "normalize": [True, True, False],
        "bias": EITHER,
    },
    "SAGEConv": {
        "aggr": ["mean", "sum", "max", "std", ["mean", "min", "var"]],
        "normalize": EITHER,
        "root_weight": EITHER,
        "project": EITHER,
        "bias": EITHER,
    },
    "GraphConv": {"aggr": ["add", "mean", "max"], "bias": EITHER},
    "GATConv": GAT,
    "GATv2Conv": GAT | {"share_weights": EITHER},
    "TransformerConv": ATTENTION | {"beta": EITHER, "root_weight": EITHER},
    "ResGatedGraphConv": {"edge_dim": EDGE_DIM, "root_weight": EITHER, "bias": EITHER},
    "PNAConv": {
        "aggregators": [["mean", "min", "max", "std"], ["var", "sum"]],
        "scalers": [["identity", "amplification", "attenuation"], ["inverse_linear", "linear"]],
        "deg": [torch.tensor([1, 4, 2, 0, 3])],
        "edge_dim": EDGE_DIM,
        "towers": [1, 2],
        "pre_layers": [1, 1, 2],
        "post_layers": [1, 2],
        "divide_input": EITHER,
        "act": ["tanh", "leaky_relu"],
        "train_norm": EITHER,
    },
}


def draw(name, rng):
    """Arguments for the layer and for its call, and the edges."""
    options = {option: rng.choice(choices) for option, choices in OPTIONS[name].items()}
    accepted = inspect.signature(getattr(pyg.nn, name).forward).parameters
    bipartite = name not in ("GCNConv", "PNAConv") and rng.random() < 0.5
    # PyG cannot reduce edge features for its self loops if there are more targets than sources.
    targets = [7] if options.get("edge_dim") and options.get("add_self_loops") else [7, 11]
    edges = random_edges(9, rng.choice(targets) if bipartite else 9, 30)
    channels, call = 6, {"x": randn(9, 6)}
    if bipartite:
        channels = 6 if options.get("share_weights") else rng.choice([6, (6, 5)])
        call["x"] = call["x"], randn(edges.targets, 6 if channels == 6 else 5)
        if "size" in accepted and rng.random() < 0.3:
            call |= {"x": (call["x"][0], None), "size": (9, edges.targets)}
    if options.get("edge_dim"):
        call["edge_attr"] = randn(30, 3)
    if "edge_weight" in accepted and rng.random() < 0.5:
        call["edge_weight"] = randn(30).abs()
        # PyG keeps one of a node's self loops, but sends a gradient to each.
        edges.index[0] = torch.where(edges.index[0] == edges.index[1], 8, edges.index[0])
        edges.index[:, 0] = 2
    if "return_attention_weights" in accepted and rng.random() < 0.5:
        call["return_attention_weights"] = True
    if not bipartite and rng.random() < 0.3:
        options["flow"] = "target_to_source"
    return {"in_channels": channels, "out_channels": 4, **options}, call, edges


def results(layer, edges, call):
    out = layer(edge_index=edges, **call)
    given = [t for t in tree_leaves(call) if isinstance(t, torch.Tensor)]
    inputs = dict(layer.named_parameters()) | {str(i): t for i, t in enumerate(given)}
    loss = sum(t.sin().sum() for t in tree_leaves(out) if t.is_floating_point())
    return out, torch.autograd.grad(loss, inputs, materialize_grads=True)


@pytest.mark.parametrize("name", OPTIONS)
def test_values_gradients_and_checkpoints_equal_pygs(name):
    for seed in range(30):
        options, call, edges = draw(name, random.Random(seed))
        ours, theirs = (getattr(lib, name)(**options).double() for lib in (gnnops.nn, pyg.nn))
        for parameter in ours.parameters():
            parameter.data.add_(torch.rand_like(parameter) / 4)
        theirs.load_state_dict(ours.state_dict())
        ours.reset_parameters()
        ours.load_state_dict(theirs.state_dict())
        fast = gnnops.accelerate(copy.deepcopy(theirs), verbose=False)
        assert type(fast) is not type(theirs)
        assert repr(ours) == repr(theirs)
        expected = results(theirs, edges.index, call)
        for layer, graph in ((ours, edges.index), (ours, edges.graph()), (fast, edges.index)):
            assert_close(
                results(layer, graph, call), expected, msg=lambda m, o=options: f"{o}: {m}"
            )


@pytest.mark.parametrize("name", [*OPTIONS, "GINConv", "GINEConv"])
def test_signatures_are_pygs(name):
    for method in ("__init__", "forward"):
        ours, theirs = (
            [
                (p.name, p.default if p.name != "act" else None)
                for p in inspect.signature(getattr(getattr(lib, name), method)).parameters.values()
                if p.kind is p.POSITIONAL_OR_KEYWORD
            ]
            for lib in (gnnops.nn, pyg.nn)
        )
        assert ours == theirs


def plain(name, library=gnnops.nn, channels=6, **options):
    if name == "PNAConv":
        options = {
            key: OPTIONS[name][key][0] for key in ("aggregators", "scalers", "deg")
        } | options
    return getattr(library, name)(channels, 4, **options)


@pytest.mark.parametrize("name", OPTIONS)
def test_starts_from_pygs_distribution(name):
    ours, theirs = (dict(plain(name, lib, 200).named_parameters()) for lib in (gnnops.nn, pyg.nn))
    for key, parameter in theirs.items():
        if parameter.numel() > 100 or not parameter.any():
            assert_close(ours[key].abs().max(), parameter.abs().max(), rtol=0.05, atol=0)


@pytest.mark.parametrize("name", [name for name in OPTIONS if name != "PNAConv"])
def test_lazy_channels(name):
    x, edges = torch.randn(9, 6), random_edges(9, 9, 30).index
    theirs, called, loaded = plain(name, pyg.nn), plain(name, channels=-1), plain(name, channels=-1)
    loaded.load_state_dict(theirs.state_dict())
    assert_close(loaded(x, edges), theirs(x, edges))
    out = called(x, edges)
    theirs.load_state_dict(called.state_dict())
    assert_close(out, theirs(x, edges))


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("nodes", [0, 3])
def test_no_edges_and_writing_over_the_output(name, nodes):
    layer = plain(name, **({"bias": False} if name != "PNAConv" else {}))
    x = torch.randn(nodes, 6, requires_grad=True)
    layer(x, torch.zeros(2, 0, dtype=torch.long)).relu_().sum().backward()
    assert x.grad.isfinite().all()


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv"])
def test_attention_drops_only_in_training(name):
    layer, x, edges = plain(name, dropout=0.5), torch.randn(9, 6), random_edges(9, 9, 30).index
    assert not torch.equal(layer(x, edges), layer(x, edges))
    assert torch.equal(layer.eval()(x, edges), layer(x, edges))


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("GCNConv", "flow", "upwards"),
        ("GCNConv", "colour", "red"),
        ("SAGEConv", "aggr", "commonest"),
        ("GATConv", "fill_value", "commonest"),
        ("TransformerConv", "dropout", 2),
        ("PNAConv", "scalers", ["cubic"]),
        ("PNAConv", "towers", 3),
    ],
)
def test_bad_options_are_refused(name, option, value):
    with pytest.raises((ValueError, TypeError), match=option):
        plain(name, **{option: value})


def test_bad_calls_are_refused():
    x, edges = torch.randn(9, 6), random_edges(9, 9, 30).index
    for name in ("GATv2Conv", "TransformerConv", "ResGatedGraphConv", "PNAConv"):
        with pytest.raises(ValueError, match="edge_dim"):
            plain(name)(x, edges, torch.randn(30, 4))
    with pytest.raises(ValueError, match="size"):
        plain("SAGEConv")(x, edges, size=(9, 8))
    with pytest.raises(ValueError, match="x has 9 sources"):
        plain("GATConv")(x, gnnops.Graph(edges, 10))


def test_degree_histogram():
    data = gnnops.data.load("motifs")[:20]
    items = [pyg.data.Data(one.x, one.edge_index) for one in data]
    expected = pyg.nn.PNAConv.get_degree_histogram(items)
    for loader in (items, gnnops.data.Loader(data, 8)):
        assert torch.equal(gnnops.nn.PNAConv.get_degree_histogram(loader), expected)

"""An accelerated layer is PyG's layer, whatever is attached to it or set on it, and whenever."""

import copy
import pickle
from functools import partial
from pathlib import Path

import pytest
import torch
import torch_geometric as pyg
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import gnnops
from benchmarks import pyg_catalogue as catalogue
from tests.graphs import random_edges
from tests.pyg.helpers import Ops, accelerated, outcome, randn

WIDTH = 8
OURS = [name for name in catalogue.NAMES if hasattr(gnnops.nn, name)]
WITH_EDGES = ["GATConv", "GATv2Conv", "PNAConv", "ResGatedGraphConv", "TransformerConv"]


@pytest.fixture(autouse=True)
def doubles():
    """Some layers make tensors of the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def sample(name):
    """Distinct edges without loops, so that no max ties, and every node is a source."""
    edges = pyg.utils.remove_self_loops(random_edges(10, 9, 45).index)[0].unique(dim=1)
    return catalogue.inputs(name, randn(9, WIDTH), edges[:, torch.randperm(edges.size(1))])


def linears(layer):
    return [one for one in layer.modules() if isinstance(one, (nn.Linear, pyg.nn.Linear))]


def parts(layer):
    """The submodules in an order that both libraries share, apart from the aggregations."""
    named = sorted(layer.named_modules(), key=lambda item: item[0])
    return [one for name, one in named if not name.startswith(("aggr_module", "act"))]


# Each change takes a layer, and a list in which it may keep what it sees.


def keep_outputs(layer, seen):
    for module in parts(layer):
        module.register_forward_hook(lambda _, args, out: seen.append((args, out)))


def change_inputs_and_outputs(layer, seen):
    for module in linears(layer):
        module.register_forward_pre_hook(lambda _, args: (args[0].tanh(),))
        module.register_forward_hook(lambda _, args, out: out.sigmoid())


def watch_gradients(layer, seen):
    for module in linears(layer):
        module.register_full_backward_pre_hook(lambda _, grads: (2 * grads[0],))
        module.register_full_backward_hook(lambda *_: None)


def hook_the_aggregation(layer, seen):
    if layer.aggr_module is not None:
        layer.aggr_module.register_forward_hook(lambda _, args, out: out.tanh())


def on_weights(function):
    def change(layer, seen):
        for module in parts(layer):
            for name, weight in sorted(module.named_parameters(recurse=False)):
                if weight.dim() > 1:
                    function(module, name)

    return change


def replace_linears(layer, seen):
    class Shifted(nn.Linear):
        def forward(self, x):
            return super().forward(x).tanh()

    for module in parts(layer):
        for name, child in sorted(module.named_children()):
            if child in linears(layer):
                setattr(module, name, Shifted(*child.weight.shape[::-1]))


def replace_forwards(layer, seen):
    for module in linears(layer):
        module.forward = partial(lambda m, x: nn.functional.linear(x.sin(), m.weight), module)


def replace_message(layer, seen):
    def message(*args, **kwargs):
        return type(layer).message(layer, *args, **kwargs).tanh()

    layer.message = message


def hook_messages(layer, seen):
    layer.register_message_forward_hook(lambda _, args, out: seen.append(out) or out.tanh())
    layer.register_propagate_forward_hook(lambda _, args, out: 2 * out)


def setting(**values):
    def change(layer, seen):
        for name, value in values.items():
            if hasattr(layer, name):
                setattr(layer, name, copy.deepcopy(value))

    return change


CHANGES = {
    "forward hooks that keep": keep_outputs,
    "forward hooks that change": change_inputs_and_outputs,
    "backward hooks": watch_gradients,
    "spectral_norm": on_weights(nn.utils.spectral_norm),
    "parametrized spectral_norm": on_weights(parametrizations.spectral_norm),
    "parametrization": on_weights(
        lambda module, name: parametrize.register_parametrization(module, name, nn.Tanh())
    ),
    "pruning": on_weights(partial(prune.l1_unstructured, amount=0.5)),
    "other linear maps": replace_linears,
    "other forwards": replace_forwards,
    "hooks on messages": hook_messages,
    "flow": setting(flow="target_to_source"),
    "aggr_module": setting(aggr_module=pyg.nn.SoftmaxAggregation(0.5)),
    "options": setting(
        root_weight=False, add_self_loops=False, negative_slope=0.7, act=nn.Tanh(), bias=None
    ),
    "other options": setting(normalize=False, fill_value="mul", improved=True, project=True),
}
# What these change is a part of PyG's layers alone.
PYG_CHANGES = {
    "aggr": setting(aggr="mean"),
    "another message": replace_message,
    "hooks on the aggregation": hook_the_aggregation,
}


def changed_outcome(layer, change, given, prepare=lambda layer: layer):
    seen = []
    torch.manual_seed(2)
    change(layer, seen)
    layer = prepare(layer)
    results = [outcome(layer, **given) for _ in range(2)]  # spectral_norm moves with each call
    return results, tree_map_only(torch.Tensor, torch.Tensor.detach, seen)


def variants(name):
    """Options of the layer, and further inputs."""
    yield {}, lambda edges: {}
    if name in WITH_EDGES:
        options = {"edge_dim": 3} | ({"residual": True} if name.startswith("GAT") else {})
        yield options, lambda edges: {"edge_attr": randn(edges.size(1), 3)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", catalogue.RUNNABLE)
def test_every_change_has_the_effect_that_it_has_in_pyg(name):
    compared = 0
    for options, more in variants(name):
        layer, given = catalogue.make(name, WIDTH, **options), sample(name)
        layer.train(name != "SuperGATConv")  # which samples edges with Python's generator
        given |= more(given.get("edge_index"))
        for what, change in (CHANGES | PYG_CHANGES | {"nothing": lambda *_: None}).items():
            try:
                expected = changed_outcome(copy.deepcopy(layer), change, given)
            except (
                AssertionError,
                AttributeError,
                IndexError,
                RuntimeError,
                TypeError,
                ValueError,
            ):
                continue  # PyG's layer cannot take this change
            later = partial(gnnops.accelerate, verbose=False)
            found = {
                "before": changed_outcome(copy.deepcopy(layer), change, given, later),
                "after": changed_outcome(accelerated(layer), change, given),
            }
            if name in OURS and what in CHANGES:
                ours = catalogue.make(name, WIDTH, gnnops.nn, **options)
                ours.load_state_dict(layer.state_dict())
                found["gnnops.nn"] = changed_outcome(ours, change, given)
            for when, result in found.items():
                note = f"{what}, {when}, {options}"
                assert_close(result, expected, equal_nan=True, msg=lambda m, n=note: f"{n}: {m}")
            compared += 1
    assert compared >= 12


@pytest.mark.parametrize("name", catalogue.RUNNABLE)
def test_runs_on_the_kernels_and_can_be_copied_and_undone(name):
    layer, given = catalogue.make(name, WIDTH).eval(), sample(name)
    fast, expected = accelerated(layer), outcome(layer, **given)
    assert repr(fast) == repr(layer)
    for twin in (fast, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        with Ops() as ops:
            assert_close(outcome(twin, **given), expected)
        assert ops.uses_kernels
    assert gnnops.decelerate(fast) is fast
    assert [type(one) for one in fast.modules()] == [type(one) for one in layer.modules()]
    assert b"gnnops" not in pickle.dumps(fast)
    assert_close(outcome(fast, **given), expected)


def test_the_manuals_table_is_current_and_most_layers_are_fused():
    torch.set_default_dtype(torch.float32)
    table = catalogue.table()
    assert table in (Path(__file__).parents[2] / "docs" / "pyg.md").read_text("utf-8")
    assert int(next(row for row in table.splitlines() if "Fused:" in row).split("|")[2]) >= 35
    assert not [
        name
        for name in catalogue.RUNNABLE
        if not catalogue.stores_messages(catalogue.make(name, 32), name, 32)
    ]


@pytest.mark.parametrize("name", catalogue.RUNNABLE)
def test_second_and_batched_derivatives(name):
    def derivatives(layer):
        out = tree_leaves(layer(**given))[0].sin()
        (first,) = torch.autograd.grad(out.sum(), x, create_graph=True)
        batch = torch.stack([out, out.cos()]).detach()
        batched = torch.autograd.grad(out, x, batch, retain_graph=True, is_grads_batched=True)
        return batched, torch.autograd.grad(first.square().sum(), x)

    layer, given = catalogue.make(name, WIDTH).eval(), sample(name)
    x = tree_leaves(given)[0]
    assert_close(derivatives(accelerated(layer)), derivatives(layer))

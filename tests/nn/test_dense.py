import copy

import networkx as nx
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import gnnops

SLOW = {"m2", "3-wl-gnn", "delta-3-gnn", "delta-3-lgnn+"}


def test_batch_norm_equals_pytorch(device):
    ours, theirs = gnnops.nn.BatchNorm(5, relu=True).to(device), nn.BatchNorm1d(5).to(device)
    for training in (True, True, False):
        x = torch.randn(20, 5, device=device) * 3 + 1
        assert_close(ours.train(training)(x), theirs.train(training)(x).relu())
        assert_close(ours.state_dict(), theirs.state_dict())


def test_batch_norm_trains_on_one_row():
    norm, x = gnnops.nn.BatchNorm(3), torch.ones(1, 3, requires_grad=True)
    (norm(x).sum() + norm(torch.randn(4, 3)).sum()).backward()
    assert_close(x.grad, torch.ones(1, 3))


def test_encoder_is_a_linear_map_of_one_hot_columns():
    encoder = gnnops.nn.Encoder(2, [3, 4], 8)
    attr, label = torch.randn(3, 2), torch.tensor([[0, 3], [2, 1], [3, -1]])
    dense = torch.cat([attr, F.one_hot(label[:, 0])[:, :3], F.one_hot(label[:, 1] % 5)[:, :4]], 1)
    expected = dense @ encoder.weight + encoder.bias
    assert_close(encoder(attr, label, 3), expected)
    assert_close(encoder(dense, None, 3), expected)
    with pytest.raises(ValueError, match="made for 2 continuous features and 2 label columns"):
        encoder(attr, None, 3)


def called_one_by_one(module):
    """A copy that cannot be fused, since a hook, which does nothing, is on each of its modules."""
    twin = copy.deepcopy(module)
    for one in twin.modules():
        one.register_forward_hook(lambda *_: None)
    return twin


def outcome(module, *inputs, create_graph=False):
    """The output, the gradients and the state after one pass."""
    torch.manual_seed(1)
    out = module(*inputs)
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    grads = torch.autograd.grad(out, trained, torch.randn_like(out), create_graph=create_graph)
    if create_graph:
        loss = sum(grad.square().sum() for grad in grads)
        grads = torch.autograd.grad(loss, trained, materialize_grads=True)
    return out, torch.cat([grad.flatten() for grad in grads]), *module.buffers()


def assert_same_outcome(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.double() - theirs.double()).norm() <= tolerance * (
            theirs.double().norm() + 1e-3
        )


@pytest.mark.kernel
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_mlp_equals_pytorch(training, create_graph, device):
    ours, x = gnnops.nn.MLP(5, 19, 40, 3).to(device), torch.randn(300, 5, device=device)
    layers = []
    for linear, norm in zip(list(ours)[::2], list(ours)[1::2], strict=True):
        layers += (
            nn.Linear(*linear.weight.T.shape, False),
            nn.BatchNorm1d(len(norm.bias)),
            nn.ReLU(),
        )
        layers[-3].load_state_dict(linear.state_dict())
    theirs = nn.Sequential(*layers).to(device)
    pair = (
        outcome(one.train(training), x, create_graph=create_graph)[:2] for one in (ours, theirs)
    )
    assert_same_outcome(*pair, 1e-3)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", sorted(set(gnnops.models.NAMES) - SLOW))
def test_fusing_changes_no_model(name, training):
    data = gnnops.data.load("motifs")[:4]
    model = gnnops.models.create(name, data, hidden=8, layers=2).double().train(training)
    batch = model.prepare_batch(data.whole)
    twin = called_one_by_one(model)
    assert_same_outcome(outcome(model, batch), outcome(twin, batch), 1e-8)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", ["gin", "delta-2-lgnn", "m1"])
def test_short_cuts_change_no_model(name, create_graph):
    """Only large batches take the last two, and only float32 the first."""
    graphs = [nx.gnm_random_graph(n, n, seed=n) for n in (30, 1, 45, 50)]
    for graph in graphs if name != "gin" else []:
        for _, _, edge in graph.edges(data=True):
            edge["label"] = int(torch.randint(3, ()))
    data = gnnops.data.load(graphs)
    dtype = torch.float32 if name == "gin" else torch.float64
    model = gnnops.models.create(name, data, hidden=8, layers=2).to(dtype)
    batch, twin = model.prepare_batch(data.whole), called_one_by_one(model)
    assert batch.ptr.diff().square().sum() > 4096
    pair = (outcome(one, batch, create_graph=create_graph) for one in (model, twin))
    assert_same_outcome(*pair, 2e-2 if name == "gin" else 1e-8)


def test_hooks_inside_a_block_have_their_effect():
    mlp, x, seen = gnnops.nn.MLP(3, 4, 5), torch.randn(9, 3, requires_grad=True), []
    mlp[1].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    mlp[2].register_forward_hook(lambda _, __, out: out * 0)
    mlp[0].register_full_backward_hook(lambda *_: seen.append("backward"))
    out = mlp(x)
    out.sum().backward()
    assert_close(seen[0], x @ mlp[0].weight.T)
    assert seen[1:] == ["backward"] and out.eq(0).all()


@pytest.mark.kernel
def test_a_weighted_row_stands_for_its_copies(device):
    mlp, x = gnnops.nn.MLP(3, 4, 5).to(device), torch.randn(70, 3, device=device)
    copies, twin = torch.randint(1, 4, (70,), device=device), copy.deepcopy(mlp)
    found = mlp(x, copies.float()).repeat_interleave(copies, 0)
    expected = twin(x.repeat_interleave(copies, 0))
    for out in (found, expected):
        out.square().mean().backward()
    assert_close((found, mlp.state_dict()), (expected, twin.state_dict()))
    assert_close(mlp[0].weight.grad, twin[0].weight.grad)


def test_momentum_is_read_at_each_pass():
    mlp, x = gnnops.nn.MLP(3, 4), torch.randn(2, 9, 3)
    means = (x @ mlp[0].weight.T).mean(1).detach()
    with torch.no_grad():
        for momentum, rows, expected in zip((1.0, None), x, (means[0], means.mean(0)), strict=True):
            mlp[1].momentum = momentum
            mlp(rows)
            assert_close(mlp[1].running_mean, expected)


def test_layers_under_torch_func():
    data = gnnops.data.load("motifs")[:3]
    model = gnnops.models.create("gin", data, hidden=8, layers=2).eval()
    weights = {name: value for name, value in model.named_parameters() if value.requires_grad}

    def loss(weights):
        return torch.func.functional_call(model, weights, data.whole).square().sum()

    expected = torch.autograd.grad(loss(weights), list(weights.values()))
    assert_close(tuple(torch.func.grad(loss)(weights).values()), expected)
    slope = sum(
        (grad * weight).sum() for grad, weight in zip(expected, weights.values(), strict=True)
    )
    assert_close(torch.func.jvp(loss, (weights,), (weights,))[1], slope, rtol=1e-4, atol=1e-4)
    model.train()
    with pytest.raises(RuntimeError, match=r"gnnops .* eval mode"):
        torch.func.grad(loss)(weights)


def test_conversion_to_sync_batch_norm_keeps_the_function_or_is_refused():
    convert, x = torch.nn.SyncBatchNorm.convert_sync_batchnorm, torch.randn(9, 4)
    mlp = gnnops.nn.MLP(4, 4, 4)
    assert_close(convert(copy.deepcopy(mlp))(x), mlp(x))
    assert convert(mlp)[1].synchronised
    with pytest.raises(ValueError, match="synchronised = True"):
        convert(gnnops.models.create("gcn", gnnops.data.generators.csl(1)))


def test_untracked_statistics_stay_and_weights_may_be_counts():
    norm, x, counts = gnnops.nn.BatchNorm(3), torch.randn(4, 3), torch.tensor([1, 2, 3, 1])
    norm.track_running_stats = False
    expected = torch.nn.BatchNorm1d(3)(x.repeat_interleave(counts, 0))
    assert_close(norm(x, counts), expected[counts.cumsum(0) - 1])
    assert not norm.running_mean.any()

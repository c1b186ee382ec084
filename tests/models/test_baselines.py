"""DGCNN, CapsGNN and Deep LRP, against their definitions on one dense graph at a time."""

from itertools import permutations

import networkx as nx
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import gnnops
from gnnops import models, training
from tests.models.suite import count_distinct, labelled_graphs, outputs

DATA = gnnops.data.load(labelled_graphs((5, 1, 14, 6, 12, 4)))
SPLIT = training.Split([0, 1, 2, 3], [4], [5])


def made(name, data=DATA, **options):
    return models.create(name, data, hidden=8, layers=2, **options).double().eval()


def with_loops(one):
    adjacency = torch.eye(one.num_nodes, dtype=torch.float64)
    adjacency[tuple(one.edge_index)] = 1
    return adjacency


def test_dgcnn():
    model = made("dgcnn", kept=11)
    for one, found in zip(DATA, model(DATA.whole), strict=True):
        x, states = model.encode_nodes(one), []
        for linear in model.maps:
            states.append(x := (F.normalize(with_loops(one), p=1) @ linear(x)).tanh())
        rows = sorted(torch.cat(states, 1), key=lambda row: row.flip(0).round(decimals=9).tolist())
        x = F.pad(torch.stack(rows[::-1]), (0, 0, 0, 11 - len(rows)))
        x = model.second(F.max_pool1d(model.first(x).relu().T, 2)).relu()
        assert_close(found, model.head(x.flatten()))


def test_dgcnn_breaks_ties_by_the_earlier_layers():
    graph = gnnops.Graph(torch.empty(2, 0, dtype=torch.long), 4, torch.tensor([0, 3, 3, 4]))
    keys = [torch.tensor([0.1, 0.2, 0.9, 0]), torch.tensor([0.5, 0.5, 0.25, 1])]
    found = models.baselines.sorting.sorted_nodes(keys, graph, 3)
    assert found.tolist() == [[1, 0, 2], [4, 4, 4], [3, 4, 4]]


def test_dgcnn_takes_its_length_from_the_training_graphs(tmp_path):
    data = gnnops.data.load(labelled_graphs((12, 14, 16, 18, 30, 30)))
    model = made("dgcnn", data)
    assert model.pairs == 9
    for _ in range(2):  # the second resumes
        training.fit(model, data, SPLIT, epochs=1, checkpoint=tmp_path / "checkpoint")
    training.save(model, tmp_path / "model")
    assert model.pairs == 8
    assert_close(training.load(tmp_path / "model")(data.whole), model(data.whole))


def routed(capsules, weight):
    """[nodes, inputs, size] → [outputs, size]"""
    votes = torch.einsum("nia,iabo->niob", capsules, weight.unflatten(2, (weight.size(1), -1)))
    votes = votes.flatten(0, 1)
    logits = torch.zeros(votes.shape[:2], dtype=torch.float64)
    for _ in range(3):
        sums = (logits.softmax(1)[..., None] * votes).sum(0)
        squashed = sums * (length := sums.norm(dim=1, keepdim=True)) / (1 + length**2)
        logits = logits + (votes * squashed).sum(2)
    return squashed


def test_capsules_and_their_loss():
    model = made("caps-gnn")
    out, layers = model.forward_layers(DATA.whole)
    losses = model.own_loss()(DATA.whole, out, layers[-1])
    for one, found, loss in zip(DATA, out, losses, strict=True):
        x, states, scale = model.encode_nodes(one), [], with_loops(one).sum(1).rsqrt()
        for conv in model.convs:
            x = (scale[:, None] * with_loops(one) * scale @ conv.lin(x) + conv.bias).tanh()
            states.append(x)
        x = torch.cat(states, 1)
        x = x.view(-1, 4, 4) * model.attention(x).softmax(0)[..., None]
        classes = routed(routed(x, model.to_graph.weight)[None], model.to_classes.weight)
        assert_close(found.sigmoid(), lengths := classes.norm(dim=1))
        y = int(one.y)
        margin = (0.9 - lengths[y]).relu() ** 2 + 0.5 * (lengths[1 - y] - 0.1).relu() ** 2
        decoded = model.decoder((classes * torch.eye(2)[y, :, None]).flatten()).sigmoid()
        shares = one.node_label[:, 0].bincount(minlength=3) / one.num_nodes
        assert_close(loss, margin + 0.1 * (decoded - shares).square().mean())


def test_fit_minimises_a_models_own_loss_unless_it_is_given_one():
    model = made("caps-gnn")
    model.adapt_to(DATA[:4])
    out, layers = model.forward_layers(batch := DATA[:4].whole)
    own = model.own_loss()(batch, out, layers[-1]).mean()
    for loss, expected in ((None, own), (F.cross_entropy, F.cross_entropy(out, batch.y))):
        result = training.fit(model, DATA, SPLIT, epochs=1, lr=1e-12, loss=loss)
        assert result.history[0].loss == pytest.approx(expected.item())


@pytest.mark.parametrize("name", ["dgcnn", "caps-gnn", "deep-lrp"])
@pytest.mark.parametrize("multilabel", [False, True])
def test_other_targets(name, multilabel):
    y = torch.stack([DATA.sizes() > 5, DATA.sizes() % 2], 1).float()
    data = DATA.with_schema(classes=None, outputs=2, multilabel=multilabel)
    data = data.with_field("y", y, "graph")
    split = training.Split([0, 1], [2, 5], [3, 4])
    options = {"epochs": 10, "lr": 0.01, "metric": "accuracy" if multilabel else "mae"}
    history = training.fit(made(name, data), data, split, **options).history
    assert history[-1].loss < 0.9 * history[0].loss


@pytest.mark.parametrize("option", [{"readout": "max"}, {"head_skip": True}], ids=str)
@pytest.mark.parametrize("kind", [models.DGCNN, models.CapsGNN])
def test_own_readouts_refuse_the_shared_ones(kind, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        kind(DATA.schema, **option)


def test_deep_lrp():
    """On a directed graph with a self loop, the neighbours are the other sources."""
    graph = nx.gnp_random_graph(8, 0.4, seed=1, directed=True)
    graph.add_edges_from([(2, 2), (8, 0), (8, 9)])
    for number, holder in enumerate([*graph.nodes.values(), *graph.edges.values()]):
        holder["label"] = number % 3
    batch = (data := gnnops.data.load([graph])).whole
    model = made("deep-lrp", data)
    x, edges = model.encode_nodes(batch), model.narrow(*model.encode_edges(batch))
    between = torch.zeros(10, 10, 8, dtype=torch.float64).index_put(tuple(batch.edge_index), edges)
    for layer in model.convs:
        weight, states = torch.zeros(4, 4, 8, 8, dtype=torch.float64), []
        weight[torch.eye(4) == 1] = layer.nodes.weight.view(4, 8, 8)
        weight[torch.eye(4) == 0] = layer.edges.weight.view(8, 12, 8).transpose(0, 1)
        between[range(10), range(10)] = x
        for root in graph:
            near, mapped = set(graph.predecessors(root)) - {root}, []
            for order in permutations(near, min(len(near), 3)):
                nodes, size = [root, *order], len(order) + 1
                linear = torch.einsum("ijc,ijoc->o", between[nodes][:, nodes], weight[:size, :size])
                mapped.append((linear + layer.nodes.bias.view(4, 8)[:size].sum(0)).relu())
            degree = torch.tensor([len(near)], dtype=torch.float64)
            states.append(torch.stack(mapped).mean(0) * layer.factor(degree))
        x = layer.norm(torch.stack(states))
    assert_close(model(batch)[0], model.head(x.sum(0)))


def test_deep_lrp_sees_triangles_and_refuses_hubs():
    triangles = nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(3))
    assert count_distinct(outputs("deep-lrp", [nx.cycle_graph(6), triangles])) == 2
    data = gnnops.data.load([nx.star_graph(5000)])
    with pytest.raises(MemoryError, match="orders of neighbours"):
        made("deep-lrp", data).prepare(data)

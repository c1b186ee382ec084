"""Marking, dropping and identity-aware networks, and GIN with identifiers."""

import networkx as nx
import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops.data import generators
from tests.models.suite import (
    count_distinct,
    labelled_graphs,
    outputs,
    renumbered,
    shrikhande_and_rook,
)

HEXAGON_AND_TRIANGLES = [nx.cycle_graph(6), nx.disjoint_union(*[nx.cycle_graph(3)] * 2)]
SAMPLING = [
    ("m1", {"runs": 8}),
    ("m2", {"runs": 8}),
    ("drop-gnn", {}),
    ("gin", {"identifiers": "random"}),
]


def test_m1_separates_the_csl_classes_with_four_layers():
    data = generators.csl()
    two_of_each = data[data.y.argsort().view(10, -1)[:, :2].flatten()]
    found = outputs("m1", two_of_each, layers=4)
    assert count_distinct(found) == 10
    assert_close(found[::2], found[1::2], rtol=0, atol=1e-12)
    assert count_distinct(outputs("m1", two_of_each, layers=3)) < 10


def test_strongly_regular_graphs_need_two_marks():
    assert count_distinct(outputs("m1", shrikhande_and_rook())) == 1
    assert count_distinct(outputs("m2", shrikhande_and_rook())) == 2


@pytest.mark.parametrize("seed", range(1, 5))
def test_power_needs_no_lucky_weights(seed):
    for name, graphs in (("m1", generators.csl(1)), ("m2", shrikhande_and_rook())):
        data = gnnops.data.load(graphs)
        torch.manual_seed(seed)
        model = gnnops.models.create(name, data, hidden=16).double()
        assert count_distinct(gnnops.training.predict(model, data)) == len(data)


@pytest.mark.parametrize("name", ["m1", "id-gnn-fast", "id-gnn-full"])
def test_sees_triangles(name):
    assert count_distinct(outputs(name, HEXAGON_AND_TRIANGLES)) == 2


def draws(name, graphs, count, **options):
    """[count, graphs, outputs]: independent samples, from copies of the graphs in one batch."""
    return outputs(name, graphs * count, 10**6, hidden=8, **options).unflatten(0, (count, -1))


def errors_apart(a, b):
    """How many standard errors lie between the means of two samples, at most."""
    return float(((a.mean(0) - b.mean(0)).abs() / ((a.var(0) + b.var(0)) / len(a)).sqrt()).max())


@pytest.mark.parametrize(("name", "options"), SAMPLING)
def test_sampling_is_invariant_in_distribution(name, options):
    graph = labelled_graphs([7])[0]
    found = draws(name, [graph, renumbered(graph)], 400, layers=2, **options)
    assert errors_apart(*found.unbind(1)) < 4


def test_dropping_learns_to_see_triangles():
    data, y = gnnops.data.load(HEXAGON_AND_TRIANGLES * 8), torch.arange(16) % 2
    model = gnnops.models.create("drop-gnn", data, hidden=16, layers=3, runs=50)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(80):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(data.whole), y).backward()
        optimizer.step()
    assert model.eval()(data.whole).argmax(1).equal(y)


def test_many_samples_approach_all_subsets():
    graphs = labelled_graphs()
    exact = outputs("m2", graphs, hidden=8)
    few, many = ((outputs("m2", graphs, hidden=8, runs=r) - exact).norm() for r in (4, 4000))
    assert many < few / 8


@pytest.mark.parametrize(("name", "options"), [*SAMPLING, ("m2", {})])
def test_only_sampling_models_draw_and_they_follow_the_seed(name, options):
    data = gnnops.data.load(labelled_graphs())
    model, found = gnnops.models.create(name, data, **options).eval(), []
    for _ in range(2):
        torch.manual_seed(3)
        found.append(torch.stack([model(data.whole) for _ in range(2)]))
    assert found[0].equal(found[1])
    assert found[0][0].equal(found[0][1]) == ((name, options) not in SAMPLING)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("m1", {"k": 2}),
        ("m1", {"runs": 3}),
        ("id-gnn-fast", {"walk_length": 3}),
        ("id-gnn-full", {"layers": 1}),
    ],
)
def test_a_batch_prepared_for_other_options_is_prepared_again(name, other):
    data = gnnops.data.load(labelled_graphs())
    model = gnnops.models.create(name, data).eval()
    foreign = gnnops.models.create(name, data, **other).prepare(data)
    assert_close(model(foreign[2]), model(data[2]))


def test_drop_gnn_keeps_the_runs_of_its_first_data():
    small, large = (gnnops.data.load([nx.path_graph(n), nx.path_graph(n + 4)]) for n in (5, 30))
    model, loaded = (gnnops.models.create("drop-gnn", small) for _ in range(2))
    assert model.prepare(small)[0].runs.counts.tolist() == [7]
    loaded.load_state_dict(model.state_dict())
    assert loaded.prepare(large)[0].runs.counts.tolist() == [7]


def test_id_gnn_full_is_a_gin_on_each_ego_net():
    graph = nx.gnp_random_graph(12, 0.2, seed=1)
    data = gnnops.data.load([graph])
    model = gnnops.models.create("id-gnn-full", data, hidden=8, layers=2).double().eval()
    found = model.embed_nodes(model.prepare(data)[0])
    for root in graph:
        ego = nx.ego_graph(graph, root, 2)
        matrix, x = torch.tensor(nx.to_numpy_array(ego)), model.encode_nodes(data[0])[list(ego)]
        is_root = torch.tensor(list(ego)) == root
        for conv, from_root in zip(model.convs, model.from_root, strict=True):
            x = x + is_root[:, None] * from_root(x)
            x = conv.nn(x + matrix @ x)
        assert_close(found[root], x[is_root][0])


def test_fixed_identifiers_see_the_numbering_but_not_batch_mates():
    graph = labelled_graphs([7])[0]
    found = outputs("gin", [graph, renumbered(graph), graph], identifiers="fixed")
    assert count_distinct(found) == 2
    assert_close(found[0], found[2])
    with pytest.raises(ValueError, match="a graph has 7 nodes, but there are 6 fixed identifiers"):
        outputs("gin", [graph], identifiers="fixed", max_nodes=6)


def triangle_accuracy(name):
    """Trains on cubic graphs, whose nodes GIN cannot tell apart. Returns the share of the nodes of
    other such graphs for which the number of triangles is right, and the best guess's share."""
    graphs = [nx.random_regular_graph(3, 10, seed) for seed in range(60)]
    triangles = torch.tensor([count for g in graphs for count in nx.triangles(g).values()])
    data = gnnops.data.load(graphs).with_field("triangles", triangles, "node")
    model = gnnops.models.create(name, data, hidden=16, layers=3)
    head, data = torch.nn.Linear(16, 1), model.prepare(data)
    train, test = (data.batch(ids) for ids in torch.arange(60).split(40))
    optimizer = torch.optim.Adam([*model.parameters(), *head.parameters()], 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 120)
    for _ in range(120):
        optimizer.zero_grad()
        (head(model.embed_nodes(train))[:, 0] - train.triangles).square().mean().backward()
        optimizer.step()
        schedule.step()
    found = head(model.eval().embed_nodes(test))[:, 0].round()
    return (found == test.triangles).float().mean(), test.triangles.bincount().max() / len(found)


def test_m1_learns_to_count_triangles_where_gin_cannot():
    assert triangle_accuracy("m1")[0] >= 0.99
    found, guessing = triangle_accuracy("gin")
    assert found <= guessing < 0.7


def test_too_many_runs_are_refused_with_their_count():
    data = gnnops.data.load([nx.path_graph(5), nx.star_graph(199)])
    model = gnnops.models.create("m1", data, k=4)
    message = r"9,919,272,[0-9]{3} rows, would need .*sample"  # from two hops on, every set counts
    with pytest.raises(MemoryError, match=f"graph 1, with 200 nodes.*{message}"):
        model.prepare(data)
    with pytest.raises(MemoryError, match=message):
        model(data.whole)
    assert gnnops.models.create("m1", data, k=4, runs=5)(data.whole).isfinite().all()


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("m1", "k", 0),
        ("m1", "runs", -1),
        ("drop-gnn", "probability", 1.0),
        ("id-gnn-fast", "walk_length", 0),
        ("id-gnn-full", "conv", "mlp"),
        ("gin", "identifiers", "learned"),
        ("gin", "max_nodes", 0),
    ],
)
def test_bad_options(name, option, value):
    with pytest.raises(ValueError, match=f"{option} must"):
        gnnops.models.create(name, gnnops.data.load(labelled_graphs()), **{option: value})

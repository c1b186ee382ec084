import math

import networkx as nx
import pytest
import torch

import gnnops
from gnnops.data import DataError, generators
from gnnops.training import Split, evaluate, fit, predict, random_split
from tests.models.suite import labelled_graphs


def trained(data, split, **options):
    torch.manual_seed(0)
    model = gnnops.models.create("gin", data, hidden=16, layers=3)
    return model, fit(model, data, split, **options)


def test_keeps_the_best_epoch_on_validation():
    data = generators.motifs(300)
    split = random_split(data)
    model, result = trained(data, split, epochs=8, lr=0.01)
    assert result.validation == max(epoch.validation for epoch in result.history)
    assert result.validation == evaluate(model, data[split.validation])
    assert result.test == evaluate(model, data[split.test]) > 0.9


def test_test_labels_change_nothing_but_the_test_score():
    data = generators.motifs(100)
    split = random_split(data)
    flipped = data.with_field("y", data.y.index_put((split.test,), 1 - data.y[split.test]), "graph")
    first, second = (trained(one, split, epochs=3)[1] for one in (data, flipped))
    assert (first.history, first.best_epoch) == (second.history, second.best_epoch)
    assert first.test == pytest.approx(1 - second.test)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (-4e4, 1e3), (0, 1e-12)])
def test_regression_in_any_units(offset, unit):
    graphs = [nx.path_graph(2 + i % 9) for i in range(120)]
    for graph in graphs:
        graph.graph["y"] = offset + unit * len(graph) / 5
    data = gnnops.data.load(graphs)
    result = trained(data, random_split(data), epochs=20, lr=0.01)[1]
    assert result.metric == "mae"
    assert result.test < 0.15 * unit  # a constant gives 0.44


def test_data_without_targets_is_refused():
    data = gnnops.data.load([nx.path_graph(3)] * 5)
    with pytest.raises(DataError, match="no targets"):
        trained(data, random_split(data))


def test_newly_loaded_graphs_are_read_in_the_models_codes():
    def chain(atoms, y):
        graph = nx.path_graph(3)
        nx.set_node_attributes(graph, dict(enumerate(atoms)), "label")
        graph.graph["y"] = y
        return graph

    data = gnnops.data.load([chain("CNO", "a"), chain("CCN", "b"), chain("OOC", "c")])
    model = gnnops.models.create("gin", data, hidden=8)
    new = gnnops.data.load([chain("OOC", "c"), chain("BOC", "d")])
    torch.testing.assert_close(predict(model, new)[0], predict(model, data)[2])
    assert model.prepare(new).y.tolist() == [2, 3]
    assert evaluate(model, new) == evaluate(model, data[2:]) / 2
    with pytest.raises(ValueError, match=r"model\.prepare"):
        model(new[0])


def test_multilabel_targets_with_gaps():
    graphs = [make(4 + i % 5) for i in range(40) for make in (nx.path_graph, nx.complete_graph)]
    for i, graph in enumerate(graphs):
        graph.graph["y"] = [i % 2 if i % 3 else math.nan, len(graph) > 5 if i % 7 else math.nan]
    data = gnnops.data.load(graphs)
    result = trained(data, random_split(data, 0, 0.2, 0.3), epochs=20, lr=0.01)[1]
    assert result.metric == "roc-auc" and min(result.scores["ap"], result.test) > 0.95


def test_training_leaves_the_callers_random_numbers_alone():
    data = generators.motifs(20)
    model = gnnops.models.create("gin", data, dropout=0.5)
    before = torch.get_rng_state()
    fit(model, data, random_split(data), epochs=1)
    assert torch.get_rng_state().equal(before)


def test_training_under_inductor():
    data = generators.motifs(40)
    eager, compiled = (
        trained(data, random_split(data), epochs=1, batch_size=16, compile=on)[1]
        for on in (False, True)
    )
    assert compiled.history[0].loss == pytest.approx(eager.history[0].loss, rel=1e-3)


def test_the_units_of_attributes_do_not_matter_and_come_from_training_graphs():
    data = gnnops.data.load(labelled_graphs([4, 5, 6] * 8))
    split, x = random_split(data), data.whole.node_attr.double()
    spoiled = torch.where(torch.isin(data.whole.batch, split.test)[:, None], 1e6, 9 * x)
    first, *others = (
        [
            epoch.loss
            for epoch in trained(
                data.with_field("node_attr", values.float(), "node"), split, epochs=2
            )[1].history
        ]
        for values in (9 * x, 1e-6 * x - 3e-6, spoiled)
    )
    assert others == [pytest.approx(first, rel=1e-2), first]


def test_a_large_target_does_not_drown_a_small_one():
    graphs = [nx.path_graph(2 + i % 9) for i in range(120)]
    for i, graph in enumerate(graphs):
        graph.graph |= {"small": len(graph) / 5, "noise": 1e6 * math.sin(i * i)}
    data = gnnops.data.load(graphs, targets="small,noise")
    split = random_split(data)
    model, result = trained(data, split, epochs=20, lr=0.01)
    assert min(epoch.loss for epoch in result.history) < 0.55  # in deviations; the noise has 0.45
    assert result.scores["mae of noise"] > 1e5 and result.scores["mae of small"] < 0.15
    with pytest.raises(DataError, match=r"like=model\.schema"):
        evaluate(model, gnnops.data.load(graphs, targets="noise,small"))


def test_a_label_of_held_out_graphs_alone_counts_for_nothing():
    graphs = labelled_graphs([4, 5] * 5)
    graphs[-1].nodes[0]["label"] = "Te"
    data, masks = gnnops.data.load(graphs), torch.arange(10) // 4 == torch.arange(3)[:, None]
    model, _ = trained(data, Split(*masks), epochs=2)
    graphs[-1].nodes[0]["label"] = "new"
    torch.testing.assert_close(predict(model, data), predict(model, gnnops.data.load(graphs)))
    assert model.known_labels("node") == [set("CNO")]
    with pytest.raises(ValueError, match=r"1 item.* in more than one part"):
        trained(data, Split([0, 1, 2], [3, 4], [2, 5]))


def test_random_features_are_not_learned_by_heart():
    data = gnnops.data.with_random_features(
        gnnops.data.load([nx.Graph([(0, 1)], y=i % 2) for i in range(40)]), 8
    )
    history = trained(data, random_split(data), epochs=40, lr=0.02)[1].history
    assert min(epoch.loss for epoch in history) > 0.5


def classes_as_features():
    data = gnnops.data.topological.cycles(60)
    return data.with_node_features(data.y[data.whole.batch, None].float())


@pytest.mark.parametrize("seed", range(4))
def test_features_that_replace_random_ones_are_trained_on(seed):
    data = classes_as_features()
    model, result = trained(data, random_split(data, seed), epochs=10, lr=0.01, seed=seed)
    assert result.test == evaluate(model, data) == 1
    # With two kinds of node, each normalised channel is a sign, so the loss jumps until it settles.
    settled = trained(data, random_split(data, seed), epochs=40, lr=0.01, seed=seed)[1]
    assert settled.history[-1].loss < 0.1 and settled.history[-1].validation == 1


@pytest.mark.parametrize("name", ["gin", "gcn", "gsn", "delta-2-lgnn"])
def test_evaluation_is_a_training_pass_over_all_graphs(name):
    data = generators.motifs(40)
    model = gnnops.models.create(name, data, hidden=8, layers=3).double()
    gnnops.training.calibrate(model, data)
    found = predict(model, data)
    torch.testing.assert_close(found, model.train()(data.whole))


def test_rounding_is_not_amplified_on_regular_graphs():
    data = generators.csl(copies=3)
    model = gnnops.models.create("gin", data, hidden=24, layers=6)
    history = fit(model, data, random_split(data), epochs=3, lr=0.01).history
    assert max(epoch.validation_loss for epoch in history) < 2 * math.log(10)
    torch.testing.assert_close(predict(model, data, 1), predict(model, data), atol=1e-2, rtol=0)


def test_advice_on_new_targets_works():
    graphs = [nx.Graph([(0, 1)], a=i / 2, b=i / 3) for i in range(20)]
    old, new = (gnnops.data.load(graphs, targets=name) for name in "ab")
    model = trained(old, random_split(old), epochs=1)[0]
    with pytest.raises(DataError, match=r"targets b .* model a .*models\.create"):
        fit(model, new, random_split(new))
    assert gnnops.data.load(graphs, targets="b", like=model.schema).y.equal(new.y)


def test_columns_far_from_zero_keep_their_digits(tmp_path):
    graphs = [nx.Graph([(0, 1)], y=1.7e9 + i % 50) for i in range(100)]
    for graph in graphs:
        nx.set_node_attributes(graph, graph.graph["y"], "x")
    data = gnnops.data.load(graphs)
    assert len(data.whole.node_attr.unique()) == len(data.y.unique()) == 50
    model, result = trained(data, random_split(data), epochs=30, lr=0.01)
    assert result.test < 4  # the mean gives 12.5
    gnnops.training.save(model, tmp_path)
    model, expected = gnnops.training.load(tmp_path), predict(model, data)[40:42]
    assert (expected - 1_700_000_040).abs().max() < 10
    for new in (graphs[40:42], graphs[40:41]):
        found = predict(model, gnnops.data.load(new, like=model.schema))
        torch.testing.assert_close(found, expected[: len(new)], rtol=0, atol=1e-2)
    found = predict(model, gnnops.data.load(graphs[40:42]))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-2)
    with pytest.raises(DataError, match="lost digits"):
        predict(model, gnnops.data.load(graphs[40:41]))

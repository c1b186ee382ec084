import gzip
import json

import networkx as nx
import pandas as pd
import pytest
import torch
import torch_geometric as pyg
from hypothesis import given
from hypothesis import strategies as st

import gnnops
from gnnops import training
from gnnops.cli import main
from gnnops.data import DataError, load_graph
from gnnops.training.links import _unlinked
from gnnops.training.nodes import with_feature_dropout
from tests.graphs import random_edges


def communities(size=40):
    graph = nx.planted_partition_graph(3, size, 0.3, 0.01, seed=0)
    y = torch.arange(3 * size) // size
    edges = pyg.utils.to_undirected(torch.tensor(list(graph.edges)).T)
    return pyg.data.Data(torch.randn(3 * size, 3) + torch.eye(3)[y], edges, y=y)


def unordered(pairs):
    return {frozenset(pair) for pair in pairs.T.tolist()}


def test_nodes_are_learned_from_the_training_labels_alone():
    item = communities()
    split = training.random_split(load_graph(item), validation=0.2, test=0.3)
    assert sorted(torch.cat(split).tolist()) == list(range(120))
    assert item.y[split.test].bincount().tolist() == [12, 12, 12]

    def run():
        data = load_graph(item)
        torch.manual_seed(0)
        model = gnnops.models.create("gcn", data, hidden=16, layers=2)
        result = training.fit_nodes(model, data, split, epochs=30)
        return result, training.predict_nodes(model, data).argmax(1)

    result, classes = run()
    assert result.test == (classes == item.y)[split.test].double().mean() > 0.9
    item.y[split.test] = 0
    assert run()[0].history == result.history


def test_feature_dropout_draws_anew_and_keeps_the_data():
    item = communities()
    batch = load_graph(item).whole
    noisy = with_feature_dropout(batch, 0.5)
    first, second = noisy().node_attr, noisy().node_attr
    assert (first / item.x).unique().tolist() == [0, 2] and not torch.equal(first, second)
    assert torch.equal(batch.node_attr, item.x)


def test_pygs_masks_are_the_split():
    item, part = communities(), torch.arange(120) % 4
    item.train_mask, item.val_mask, item.test_mask = part == 0, part == 1, part == 2
    item.y[0] = -1
    split = training.given_split(load_graph(item))
    assert [ids[:2].tolist() for ids in split] == [[4, 8], [1, 5], [2, 6]]
    item.test_mask = part <= 2
    with pytest.raises(DataError, match="overlap"):
        load_graph(item)


@pytest.mark.parametrize("disjoint", [0, 0.3])
def test_held_out_links_are_never_messages(disjoint):
    edges = random_edges(20, 20, 150).index  # directed, with duplicates and self loops
    data = load_graph(pyg.data.Data(None, edges, edges.T.float(), num_nodes=20))
    split = training.link_split(data, 1, 0.2, 0.2, disjoint)
    messages = split.messages.whole
    seen, (train, validation, test, *negatives) = (
        unordered(messages.edge_index),
        map(unordered, split[1:]),
    )
    assert not (seen | train) & (validation | test) and not validation & test
    assert not train & seen if disjoint else train <= seen
    assert seen | train | validation | test == unordered(edges)
    assert torch.equal(messages.edge_attr, messages.edge_index.T.float())
    assert list(map(len, negatives)) == [len(validation), len(test)]
    assert not (negatives[0] | negatives[1]) & unordered(edges) and not negatives[0] & negatives[1]


@given(st.integers(2, 12), st.floats(0, 1), st.floats(0, 1))
def test_unlinked_pairs_are_distinct_and_unlinked(nodes, density, share):
    low, high = torch.triu_indices(nodes, nodes, 1)
    linked = torch.rand(len(low)) < density
    keys, count = low * nodes + high, int(share * (~linked).sum())
    found = _unlinked(count, nodes, keys[linked], torch.Generator()).tolist()
    assert len(set(found)) == count and set(found) <= set(keys[~linked].tolist())


def test_links_are_learned():
    split = training.link_split(load_graph(communities()))
    model = gnnops.models.create("gcn", split.messages, hidden=16, layers=2)
    assert training.fit_links(model, split, epochs=30).test > 0.75
    logits = [training.predict_links(model, split.messages, pairs) for pairs in split[3::2]]
    assert logits[0].mean() > logits[1].mean()
    with pytest.raises(IndexError, match="120"):
        training.predict_links(model, split.messages, torch.tensor([[0], [120]]))


@pytest.mark.parametrize("name", gnnops.models.NAMES)
def test_every_model_takes_both_tasks(name):
    data = load_graph(communities(5))
    model = gnnops.models.create(name, data, hidden=8, layers=2)
    assert 0 <= training.fit_nodes(model, data, training.random_split(data), epochs=1).test <= 1
    split = training.link_split(data)
    model = gnnops.models.create(name, split.messages, hidden=8, layers=2)
    assert 0 <= training.fit_links(model, split, epochs=1).test <= 1


def test_id_gnn_scores_a_link_from_within_the_ego_net():
    """On a cycle all nodes are alike, so only their states in each other's nets differ."""
    edges = pyg.utils.to_undirected(torch.stack([torch.arange(9), torch.arange(1, 10) % 9]))
    data = load_graph(pyg.data.Data(torch.ones(9, 1), edges))
    pairs = torch.tensor([[0, 5, 0, 0, 0], [1, 4, 2, 3, 4]])  # at distances 1, 1, 2, 3 and 4
    model = gnnops.models.create("id-gnn-full", data, hidden=16, layers=2, conv="sage").double()
    near, same, middle, far, farther = training.predict_links(model, data, pairs).tolist()
    assert (near, far) == pytest.approx((same, farther), abs=1e-12)
    assert min(abs(near - middle), abs(middle - far)) > 1e-6


def test_edge_lists(tmp_path):
    edges, labels, features = (tmp_path / name for name in ("e.csv.gz", "y.txt", "x.tsv"))
    edges.write_bytes(
        gzip.compress(b"# a comment\nsource,target,w\n30,10,0.5\n10,30,0.5\n10,20,2\n")
    )
    labels.write_text("40 7\n10 3\n")
    features.write_text("40\t4\n20\t2\n10\t1\n30\t3\n")
    data = load_graph(edges, labels=labels, features=features)
    whole = data.whole
    assert whole.edge_index.tolist() == [[0, 0, 1, 2], [1, 2, 0, 0]]
    assert whole.edge_attr.flatten().tolist() == [2, 0.5, 2, 0.5]
    assert whole.node_attr.flatten().tolist() == [1, 2, 3, 4]
    assert (whole.node_y.tolist(), data.schema.classes) == ([0, -1, -1, 1], (3, 7))
    assert load_graph(edges, features=features, normalize=True).whole.node_attr.eq(1).all()
    bare = load_graph(edges, directed=True)
    assert bare.whole.edge_index.tolist() == [[2, 0, 0], [0, 2, 1]]
    assert bare.schema.node_vocabularies == ((10, 20, 30),)


@pytest.mark.parametrize(
    ("argument", "text", "message"),
    [
        ("source", "from,to\nn/a,2\n2,3\n", "line 2: from is missing"),
        ("source", "1 2\n2 2.5\n", "line 2: target is '2.5'"),
        ("labels", "1 0\n2 1\n1 1\n", "line 3: node 1 is listed twice"),
        ("features", "1 0.5\n", "node 2 has no features"),
        ("labels", None, "No such file"),
    ],
)
def test_bad_files_are_refused(tmp_path, argument, text, message):
    (tmp_path / "edges").write_text("1 2\n")
    if text is not None:
        (tmp_path / "bad").write_text(text)
    with pytest.raises(DataError, match=message):
        load_graph(**{"source": tmp_path / "edges", argument: tmp_path / "bad"})


def test_the_command(tmp_path, capsys):
    item, edges, labels = communities(), str(tmp_path / "edges.txt"), str(tmp_path / "labels.txt")
    (tmp_path / "edges.txt").write_text(
        "".join(f"{u} {v}\n" for u, v in item.edge_index.T.tolist())
    )
    (tmp_path / "labels.txt").write_text(
        "".join(f"{v},{y}\n" for v, y in enumerate(item.y.tolist()))
    )
    common = ["--model", "gcn", "--layers", "2", "--epochs", "20", "--quiet"]
    assert main(["train", edges, "--task", "node", "--labels", labels, "--json", *common]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["sizes"] == {"train": 96, "validation": 12, "test": 12}
    assert report["models"][0]["mean"] > 0.9
    assert main(["train", edges, "--task", "link", *common]) == 0
    assert "test roc-auc" in capsys.readouterr().out
    for arguments, message in (
        ([edges, "--task", "node"], "no classes"),
        (["motifs", "--labels", labels], "--labels"),
        ([edges, "--task", "link", "--batch-size", "4"], "batch_size does not go"),
        ([edges, "--task", "link", "--folds", "3"], "no folds"),
    ):
        assert main(["train", *arguments]) == 1
        assert message in capsys.readouterr().err


def listed_pairs(**columns):
    """Links within two halves of 20 nodes, and listed non-links between them."""
    rows = [(u, v, int(u // 10 == v // 10)) for u in range(20) for v in range(u) if (u + v) % 3]
    frame = pd.DataFrame(rows, columns=["source", "target", "label"])
    return frame.assign(**{name: [make(i) for i in frame.index] for name, make in columns.items()})


def test_rows_that_are_no_links_are_the_negatives_of_a_given_split(tmp_path):
    frame = listed_pairs(split=lambda i: ["train", "train", "val", "test"][i % 4])
    frame.to_csv(tmp_path / "pairs.csv", index=False)

    def pairs(part, label):
        rows = frame[(frame["split"] == part) & (frame["label"] == label)]
        return unordered(torch.tensor(rows[["source", "target"]].to_numpy().T))

    data = load_graph(tmp_path / "pairs.csv")
    split = training.link_split(data)
    wanted = [("train", 1), ("val", 1), ("test", 1), ("val", 0), ("test", 0)]
    assert list(map(unordered, split[1:])) == [pairs(*one) for one in wanted]
    assert unordered(split.messages.whole.edge_index) == pairs("train", 1)
    assert unordered(split.messages.non_links) == pairs("train", 0)
    assert split.messages.schema.edge_columns == ()
    found = training.compare("gcn", data, task="link", epochs=40, folder=tmp_path / "runs")
    assert (found.protocol, found.baseline.mean) == ("given split", 0.5) and found.best.mean > 0.8

    (model,) = training.load_all(tmp_path / "runs")
    links = frame[frame["label"] == 1][["source", "target"]]
    tables = (
        training.predictions(model, one, [(0, 1), (0, 19)]).rows
        for one in (
            data,
            load_graph(frame, like=model.schema),
            load_graph(links, like=model.schema),
        )
    )
    assert len(set(map(str, tables))) == 1
    with pytest.raises(DataError, match="row 128: line 1 lists the same pair with the other label"):
        load_graph(pd.concat([frame, frame[:1].assign(label=0)]))


def test_groups_of_links_stay_whole():
    frame = listed_pairs(group=lambda i: i % 25)
    groups = {frozenset(row[:2]): row[3] for row in frame.to_numpy().tolist()}
    split = training.link_split(load_graph(frame))
    parts = (split.train, split.messages.non_links), split[2::2], split[3::2]
    assert sum(len({groups[p] for own in part for p in unordered(own)}) for part in parts) == 25


@pytest.mark.parametrize("targets", [None, []])
def test_a_label_of_the_nodes_is_a_feature_for_links(targets):
    nodes = pd.DataFrame({"node": range(20), "label": ["yes"] * 10 + ["no"] * 10})
    tables = {"nodes": nodes, "edges": listed_pairs()}
    messages = training.link_split(load_graph(tables, targets=targets)).messages
    assert messages.schema.columns("node") == ((), ("label",))
    model = gnnops.models.create("gcn", messages)
    again = model.prepare(load_graph(tables, like=model.schema))
    assert again.whole.node_label.equal(messages.whole.node_label)
    assert len(again.whole.node_label.unique()) == 2

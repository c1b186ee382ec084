import json
import os

import networkx as nx
import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops import training
from gnnops.structure import balls
from tests.models.suite import labelled_graphs
from tests.training.processes import Killed, kill

DATA = gnnops.data.load(labelled_graphs([5, 3, 8, 6, 7, 4] * 4))


def new_model(name="gin", data=DATA, **options):
    torch.manual_seed(0)
    return gnnops.models.create(name, data, hidden=8, layers=2, **options)


def reloaded(model, folder):
    training.save(model, folder)
    return training.load(folder)


def test_labels_and_templates_of_any_plain_kind_come_back(tmp_path):
    graph = nx.path_graph(8)
    labels = ["é=1", 3, 2.5, (1, ("a", None)), None, True, float("inf"), "3"]
    nx.set_node_attributes(graph, dict(enumerate(labels)), "label")
    data = gnnops.data.load([graph])
    model = new_model("autobahn", data, templates=[graph.subgraph([1, 2, 3]), "path3"]).double()
    twin = reloaded(model, tmp_path)
    assert repr(twin.schema) == repr(model.schema)
    assert_close(training.predict(twin, data), training.predict(model, data), rtol=0, atol=0)


def test_ball_classes_outlast_a_change_of_canonical_form(tmp_path, monkeypatch):
    model = new_model("n2")
    expected = training.predict(model, DATA)
    training.save(model, tmp_path)
    igraph, before = pytest.importorskip("igraph"), model.known.clone()
    original = igraph.Graph.canonical_permutation
    monkeypatch.setattr(
        igraph.Graph,
        "canonical_permutation",
        lambda g, color: original(g, color=[max(color) - c for c in color]),
    )
    twin = training.load(tmp_path)
    assert not twin.known.equal(before) and twin.forms == list(map(balls.renewed, model.forms))
    assert_close(training.predict(twin, DATA), expected)


@pytest.mark.parametrize("crash_at", [0, 1])
def test_a_crash_while_saving_leaves_the_old_model(tmp_path, monkeypatch, crash_at):
    old, new, calls = new_model(), new_model("gcn"), iter(range(9))
    training.save(old, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(os, "fsync", lambda _: next(calls) == crash_at and kill(None))
        training.save(new, tmp_path)
    assert_close(training.load(tmp_path).state_dict(), old.state_dict())
    assert reloaded(new, tmp_path).name == "gcn"
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 9}, "format version 9.* upgrade"),
        ({"format": "other"}, "not a gnnops model"),
        ({"weights": "../x"}, "not the name of a weights file"),
        ({"options": {"hidden": 9}}, "does not describe its weights"),
        ({"schema": None}, "does not describe its weights"),
        ({"model": "new"}, "unknown model"),
    ],
)
def test_a_changed_description_is_refused(tmp_path, change, message):
    training.save(new_model(), tmp_path)
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        training.load(tmp_path)


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_a_cut_off_file_is_refused(tmp_path, pattern):
    training.save(new_model(), tmp_path)
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ValueError, match="cut off"):
        training.load(tmp_path)


def test_another_programs_file_is_not_overwritten(tmp_path):
    (tmp_path / "model.json").write_text('{"mine": 1}')
    with pytest.raises(ValueError, match="not a gnnops model"):
        training.save(new_model(), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": 1}']


@pytest.mark.parametrize(
    ("name", "precision"), [("drop-gnn", "float32"), ("n1", "bfloat16"), ("gin", "float16")]
)
def test_a_killed_run_resumes_to_the_same_bits(tmp_path, name, precision):
    def run(**options):
        model = new_model(name, dropout=0.3)
        result = training.fit(
            model,
            DATA,
            training.random_split(DATA),
            epochs=4,
            batch_size=5,
            precision=precision,
            **options,
        )
        return model.state_dict(), (result.history, result.scores, result.best_epoch)

    weights, result = run()
    with pytest.raises(Killed):
        run(checkpoint=tmp_path, on_epoch=kill)
    epochs = []
    found = run(checkpoint=tmp_path, on_epoch=lambda epoch: epochs.append(epoch.number))
    assert epochs == [2, 3, 4] and found[1] == result
    assert_close(found[0], weights, rtol=0, atol=0)
    with pytest.raises(ValueError, match=r"lr 0\.001, not 0\.5"):
        run(checkpoint=tmp_path, lr=0.5)

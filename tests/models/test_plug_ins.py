"""A researcher's own model comes in by the same door as ours."""

import json
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import gnnops
from gnnops import models, training
from gnnops.cli import main
from gnnops.models.records import RECORDS
from tests.models.suite import labelled_graphs
from tests.training.processes import Killed, kill

DATA = gnnops.data.load(labelled_graphs([4, 5, 6] * 8))
CALLS = []


def adjacent(batch, weight):
    CALLS.append(batch.num_graphs)
    return gnnops.TupleSpace(batch.graph, 2).lift_edges(
        torch.full((batch.graph.num_edges, 1), weight)
    )


def pairs(batch):
    return gnnops.TupleSpace(batch.graph, 2)


class OnPairs(models.Stack):
    """Args:
    weight: of an edge.
    """

    def __init__(self, schema, hidden=8, layers=2, *, weight: float = 1, **shared):
        super().__init__(schema, hidden, layers, **shared)
        self.steps = nn.ModuleList(gnnops.nn.TupleConv(2, hidden) for _ in range(layers))
        self.structure = [
            models.Structure("adjacent", partial(adjacent, weight=float(weight)), "pair"),
            models.Structure("pairs", pairs, cost=models.Cost(lambda b: b.ptr.diff() ** 2, 20)),
        ]

    def pool_state(self, batch, x):
        return gnnops.pool(batch.pairs.pool(x, 0), batch.graph)

    def embed_nodes(self, batch):
        x = batch.pairs.lift(self.encode_nodes(batch), 0) + batch.adjacent
        between = self.between_layers(batch)
        for step in self.steps:
            x = step(between(x), batch.pairs)
        return batch.pairs.pool(x, 0)


def narrow(schema, width=4):
    return models.GIN(schema, width, 2)


@pytest.fixture
def registered():
    models.register("On-Pairs", OnPairs, "delta-2-lwl", tasks={"graph": {"epochs": 2}})
    yield "on-pairs"
    del RECORDS["on-pairs"]


def test_a_field_on_pairs_is_computed_once_and_follows_its_graphs():
    model = OnPairs(DATA.schema)
    CALLS.clear()
    prepared = model.prepare(model.prepare(DATA))
    found = training.predict(model, prepared[[5, 0, 7]], 2)
    assert [len(DATA)] == CALLS and prepared.costs.equal(DATA.sizes() ** 2)
    assert_close(found, model(DATA[[5, 0, 7]].whole))
    other = OnPairs(DATA.schema, weight=2).prepare_batch(prepared[0])
    assert other.adjacent.equal(2 * prepared[0].adjacent)


def test_a_registered_model_has_all_that_ours_have(registered, tmp_path):
    assert registered in models.NAMES and models.BOUNDS[registered] == "delta-2-lwl"
    assert {"weight": 1, "hidden": 8, "readout": "sum"}.items() <= models.defaults(
        registered
    ).items()
    run = partial(training.compare, "on-pairs:weight=0.5", DATA, folds=2, consistency=0.5)
    with pytest.raises(Killed):
        run(folder=tmp_path, progress=kill)
    (resumed,), (whole,) = run(folder=tmp_path).models, run().models
    assert [one.details for one in resumed.runs] == [one.details for one in whole.runs]
    model = training.load_all(tmp_path)[0]
    assert (type(model), model.options["weight"]) == (OnPairs, 0.5)
    test = DATA[training.kfold_splits(DATA, 2)[0].test]
    assert training.evaluate(model, test) == whole.runs[0].test
    with pytest.raises(ValueError, match="built-in"):
        models.register("gin", OnPairs)


def test_compare_takes_classes_and_factories(tmp_path):
    found = training.compare([OnPairs, narrow, "gin"], DATA, epochs=1, width=6, folder=tmp_path)
    assert [row.model for row in found.models] == ["OnPairs", "narrow", "gin"]
    assert type(training.load_all(tmp_path / "OnPairs")[0]) is OnPairs
    with pytest.raises(ValueError, match="name it with model="):
        training.load_all(tmp_path / "narrow")
    assert training.load_all(tmp_path / "narrow", model=narrow)[0].hidden == 6
    twins = [partial(OnPairs, hidden=4), OnPairs]
    with pytest.raises(ValueError, match="give a dict"):
        training.compare(twins, DATA)
    small, large = training.compare(dict(zip("ab", twins, strict=True)), DATA, epochs=1).models
    assert small.parameters < large.parameters
    with pytest.raises(TypeError, match="subclass of gnnops"):
        training.compare([nn.Linear], DATA)


def test_a_model_that_was_made_directly_is_saved_with_its_arguments(tmp_path):
    for model in (
        OnPairs(DATA.schema, 6, weight=3),
        models.TupleGNN(DATA.schema, 4, 1, k=3, scopes=["all"]),
    ):
        training.save(model, tmp_path)
        assert_close(training.predict(training.load(tmp_path), DATA), training.predict(model, DATA))


def test_weights_do_not_load_under_another_vocabulary():
    def model(*smiles):
        return OnPairs(gnnops.data.load(smiles).schema)

    weights = model("CCl", "CF").state_dict()
    model("CF", "ClC").load_state_dict(weights)
    with pytest.raises(ValueError, match="node_encoder were trained on other labels"):
        model("CF", "CI").load_state_dict(weights)
    without = {key: value for key, value in weights.items() if "vocabulary" not in key}
    assert not model("CCl", "CF").load_state_dict(without).missing_keys


OWN = '''
import pathlib
import gnnops

pathlib.Path("imported").touch()


class Net(gnnops.models.Network):
    """A tiny one.

    Args:
        gain: how loud the neighbours are.
    """

    def __init__(self, schema, hidden=8, gain=1.0):
        super().__init__(schema, hidden)
        self.gain = gain

    def embed_nodes(self, batch):
        return self.gain * gnnops.aggregate(self.encode_nodes(batch), batch.graph)
'''


def test_the_command_imports_only_what_the_user_names(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_net.py").write_text(OWN)
    train = [
        "train",
        "csl",
        "--model=own_net:Net",
        "--gain=0.5",
        "--epochs=1",
        "--out=runs",
        "--json",
    ]
    assert main(train) == 0
    assert json.loads(capsys.readouterr().out)["models"][0]["options"]["gain"] == 0.5
    with pytest.raises(SystemExit):
        main([*train, "--help"])
    assert "how loud the neighbours are" in capsys.readouterr().out
    assert main([*train[:-2], "--consistency=1"]) == 1
    assert "hand_over" in capsys.readouterr().err

    (tmp_path / "imported").unlink()
    command = [sys.executable, "-m", "gnnops", "predict", "runs", "csl"]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert "--model package.module:Class" in refused.stderr and not (tmp_path / "imported").exists()
    assert subprocess.check_output([*command, "--model=own_net.py:Net"]).count(b"\n") == 151

    del sys.modules["own_net"]
    (tmp_path / "own_net.py").write_text(OWN.replace("self.gain *", "2 * self.gain *"))
    assert main(train) == 1 and "a run with other code" in capsys.readouterr().err
    del sys.modules["own_net"]

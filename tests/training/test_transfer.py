import json

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops import models, training
from gnnops.cli import main
from tests import molecules
from tests.models.suite import labelled_graphs
from tests.training.store.stored import SMALLER

FRAME = molecules.frame(60)
OTHER = pd.DataFrame({"smiles": ["CCBr", "CCO", "CCCBr", "OCCO"] * 5, "toxic": ["yes", "no"] * 10})
OTHER["smiles"] = ["C" * (number // 4) + one for number, one in enumerate(OTHER.smiles)]


@pytest.fixture(scope="module")
def trained():
    data = gnnops.data.load(FRAME, targets="value")
    model = models.create("gsn+", data, hidden=8, layers=2)
    training.fit(model, data, training.random_split(data), epochs=2)
    return model


def elements(model):
    return dict(
        zip(model.schema.node_vocabularies[0], model.node_encoder.label_rows()[0], strict=True)
    )


def test_known_labels_keep_their_vectors_and_new_ones_get_fresh_ones(trained):
    model = training.start_from(trained, data := gnnops.data.load(OTHER))
    old, new = elements(trained), elements(model)
    assert "F" in old and set(new) == {*old, "Br"} and new["Br"].any()
    assert_close({name: new[name] for name in old}, old)
    known = gnnops.data.load(FRAME[:5], like=trained.schema)
    assert_close(*(training.embed_layers(one, known)[-1] for one in (model, trained)))
    assert model.schema.classes == data.schema.classes and model.head[3].out_features == 2
    training.fit(model, data, training.random_split(data), epochs=1, optimizer="adamw")
    assert_close(elements(model)["F"], old["F"])


@pytest.mark.parametrize("name", models.NAMES)
def test_with_the_same_targets_it_starts_as_the_same_model(name):
    data = gnnops.data.load(labelled_graphs([5, 4, 6, 5]))
    old = models.create(name, data, **{"hidden": 4, "layers": 2} | SMALLER.get(name, {}))
    old.adapt_to(data)
    outputs = []
    for model in (old, training.start_from(old, data[1:])):
        torch.manual_seed(0)
        outputs.append(training.predict(model, data))
    assert_close(*outputs)


def test_the_command(trained, tmp_path, capsys):
    training.save(trained, saved := str(tmp_path / "first"))
    OTHER.to_csv(table := str(tmp_path / "other.csv"), index=False)
    command = [
        "train",
        table,
        "--epochs",
        "1",
        "--lr",
        "0",
        "--out",
        str(tmp_path / "runs"),
        "--json",
    ]
    assert main([*command, "--init", saved]) == 0
    assert json.loads(capsys.readouterr().out)["models"][0]["options"]["hidden"] == 8
    (model,) = training.load_all(tmp_path / "runs")
    assert_close(model.mlps[0][0].weight, trained.mlps[0][0].weight)
    for more, cause in (
        (["--hidden", "8", "--layers", "2"], "other init"),
        (["--init", saved, "--hidden", "16"], "has hidden=8"),
        (["--init", saved, "--model", "gin"], "cannot start from a gsn+"),
    ):
        assert main([*command, *more]) == 1 and cause in capsys.readouterr().err


def test_other_features_are_refused(trained):
    with pytest.raises(gnnops.data.DataError, match="the model to start from reads"):
        training.start_from(trained, gnnops.data.load("motifs"))


def test_another_quantity_of_the_same_name_gets_its_own_units(trained):
    for factor, kept in ((1.1, True), (123.4, False)):
        data = gnnops.data.load(FRAME.assign(value=FRAME.value * factor), targets="value")
        model = training.start_from(trained, data)
        assert model.head[3].weight.equal(trained.head[3].weight) == kept
        assert_close(model.head[4].shift, trained.head[4].shift if kept else data.y.mean(0))


def test_dgcnn_keeps_its_dense_layer_on_graphs_of_other_sizes():
    small, large = (gnnops.data.load(labelled_graphs([n] * 4)) for n in (5, 20))
    (old := models.create("dgcnn", large, hidden=4)).adapt_to(large)
    assert_close(training.start_from(old, small).head[0].weight, old.head[0].weight)


def test_a_kernel_is_refused(tmp_path):
    training.compare("wl-kernel", data := gnnops.data.load(OTHER), folder=tmp_path)
    with pytest.raises(ValueError, match="no network"):
        training.compare(None, data, init=tmp_path)

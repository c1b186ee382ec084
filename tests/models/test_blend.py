"""The option `blend`, and numbers of a whole graph as inputs."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from torch.testing import assert_close

import gnnops
from gnnops import models, training
from gnnops.cli import main
from gnnops.models.parts import blend
from tests import molecules

FRAME = molecules.frame(120).assign(
    other=lambda own: own.smiles.str.contains("F").where(own.index % 5 > 0)
)


def test_the_kernel_is_ridge_regression_on_each_targets_known_rows():
    frame = FRAME.assign(other=FRAME.other.astype(float) + 0.5)
    data, train = gnnops.data.load(frame, targets="value,other"), torch.arange(90)
    (own := blend.Blend(data.schema)).learn(data, train)
    order = blend._sampled(torch.zeros_like(train))[0]
    kernel = torch.cat(list(own.similarities_of(data.whole)))[:, order.argsort()].numpy()
    for column, y in enumerate(data.y[train].T.numpy()):
        known = np.flatnonzero(~np.isnan(y))
        ridge = KernelRidge(0.3, kernel="precomputed").fit(
            kernel[known][:, known], y[known] - y[known].mean()
        )
        expected = ridge.predict(kernel[:, known]) + y[known].mean()
        assert own.estimates_of(data.whole)[:, column].tolist() == pytest.approx(expected, abs=0.01)


def test_a_sample_keeps_the_rare_class_whole(monkeypatch):
    monkeypatch.setattr(blend, "_MOST_GRAPHS", 30)
    chosen, rates = blend._sampled(classes := (torch.arange(100) < 10).long())
    assert classes[chosen].bincount().tolist() == [20, 10] and len(chosen.unique()) == 30
    assert_close(rates, torch.where(classes[chosen] == 1, 1, 20 / 90))


@pytest.mark.parametrize("targets", ["value", "active", "active,other"])
def test_it_is_the_default_and_is_saved(targets, tmp_path):
    data = gnnops.data.load(FRAME, targets=targets)
    split, options = training.random_split(data, 0, 0.2, 0.2), {"epochs": 1, "hidden": 8}
    found = training.compare("gsn+,gsn+:blend=no", data, split=[split], folder=tmp_path, **options)
    assert found.best.model == "gsn+"
    (model,), (run,) = training.load_all(tmp_path / "gsn+"), found.best.runs
    scores = [training.evaluate(model, data[ids]) for ids in split[1:]]
    assert scores == pytest.approx([run.validation, run.test], abs=1e-5)
    (twin := models.create("gsn+", data, hidden=8, blend=True)).load_state_dict(model.state_dict())
    assert_close(twin.eval()(data[3]), training.predict(model, data[3:4]))


def test_a_temperature_is_an_input_and_a_kernel_that_cannot_see_it_is_dropped(tmp_path, capsys):
    frame = FRAME.assign(kelvin=np.random.default_rng(0).uniform(280, 330, len(FRAME)))
    data = gnnops.data.load(
        frame.assign(value=frame.kelvin / 10), targets="value", columns="kelvin=attribute"
    )
    found = training.compare(
        "gsn+", data, epochs=30, hidden=16, layers=1, readout="mean", folder=tmp_path
    )
    assert found.models[0].mean < found.baseline.mean / 5
    new = pd.DataFrame({"Kelvin": [290, None, 320], "smiles": "CCC(O)C(F)C(N)"})
    table = training.predictions(tmp_path, new).to_pandas()
    assert table.value[[0, 2]].tolist() == pytest.approx([29, 32], abs=0.6)
    assert "Kelvin is missing" in table.error[1]
    with pytest.raises(gnnops.data.DataError, match="kelvin"):
        training.predictions(tmp_path, "CCO")
    frame.to_csv(table := tmp_path / "more.csv", index=False)
    command = ["train", str(table), "--target=active", "--epochs=1", "--model=gsn+,wl-kernel"]
    assert main([*command, "--init", str(tmp_path)]) == 0
    assert "wl-kernel reads labels, and no numbers" in capsys.readouterr().err


def test_a_table_of_graphs_gives_inputs_too():
    tables = {
        "nodes": pd.DataFrame({"graph": [1, 0, 1], "node": [0, 1, 2], "mass": [0.5, 1.5, 2.5]}),
        "edges": pd.DataFrame({"source": [0], "target": [2]}),
        "graphs": pd.DataFrame({"graph": [0, 1], "dose": [7.5, 9.5], "y": [0.1, 0.2]}),
    }
    data = gnnops.data.load(tables, columns="dose=attribute")
    assert data.whole.node_attr.tolist() == [[7.5, 1.5], [9.5, 0.5], [9.5, 2.5]]
    assert_close(gnnops.data.load(tables, like=data.schema).whole.node_attr, data.whole.node_attr)

"""Spreads, similarities, and the tables that hold them."""

from collections import Counter

import networkx as nx
import numpy as np
import pytest
import torch

import gnnops
from gnnops import models, training
from gnnops.models.parts.coverage import Coverage
from tests import molecules

FRAME = molecules.frame(120)
DATA = gnnops.data.load(FRAME, targets="value")
SPLIT = training.random_split(DATA, validation=0.2)
ALKANE = "C" * 40


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    training.compare("gin", DATA, split=[SPLIT], repeats=3, epochs=2, hidden=8, folder=folder)
    return folder


def test_the_spread_is_the_deviation_over_the_runs(folder):
    runs = training.load_all(folder)
    found = training.predictions(runs, DATA[:9]).to_pandas()
    each = np.stack([training.predict(model, DATA[:9])[:, 0] for model in runs])
    assert found["value"].tolist() == pytest.approx(each.mean(0), rel=1e-5)
    assert found["value spread"].tolist() == pytest.approx(each.std(0, ddof=1), rel=1e-3)
    assert "value spread" not in training.predictions(runs[0], DATA[:9]).columns


def test_the_similarity_is_tanimotos_on_wl_colours():
    graphs = [nx.gnm_random_graph(3 + seed % 6, 2 + seed % 7, seed) for seed in range(90)]
    graphs.append(nx.empty_graph(0))

    def counts(graph):
        colours, found = dict.fromkeys(graph, 0), Counter({0: len(graph)})
        for _ in range(2):
            colours = {v: (colours[v], *sorted(map(colours.get, graph[v]))) for v in graph}
            found.update(colours.values())
        return found

    data, own = gnnops.data.load(graphs), list(map(counts, graphs))
    coverage = Coverage.of(data.schema, data, torch.arange(70), torch.arange(70, 80))
    expected = [max((a & b).total() / (a | b).total() for b in own[:70]) for a in own]
    assert coverage.nearest(data).tolist() == pytest.approx(expected)
    assert coverage.least == pytest.approx(min(expected[70:80]))


def test_an_alkane_is_flagged_and_training_molecules_are_not(folder):
    known = FRAME.smiles[int(SPLIT.train[0])]
    found = training.predictions(folder, [known, ALKANE, "C1CC"]).to_pandas()
    assert found.outside.tolist() == [False, True, None]
    assert found.similarity[0] == 1 > 0.2 > found.similarity[1]
    assert "no usable molecule" in found.error[2]


def test_one_smiles_needs_no_file(folder):
    (row,) = training.predictions(folder, "C/C=C/[C@H](N)Cl").rows
    assert row == training.predictions(folder, ["C/C=C/[C@H](N)Cl"]).rows[0]
    with pytest.raises(gnnops.data.DataError, match=r"new\.csv"):
        training.predictions(folder, "new.csv")


def test_one_model_of_other_graphs_gives_the_similarity_on_request():
    data = gnnops.data.load("motifs")[:40]
    training.fit(
        model := models.create("gin", data, hidden=4), data, training.random_split(data), epochs=1
    )
    plain, more = (training.predictions(model, data, similarity=on).columns for on in (None, True))
    assert more == [*plain, "similarity", "outside"]
    assert model.state_dict().keys() == models.create("gin", data, hidden=4).state_dict().keys()


def test_damaged_colour_counts_are_refused(folder, tmp_path):
    model = training.load_all(folder)[0]
    model.coverage.training.graphs[3] = 10**6
    training.save(model, tmp_path)
    with pytest.raises(ValueError, match="damaged"):
        training.load(tmp_path)


def test_embeddings_are_what_the_head_reads(folder):
    model = training.load_all(folder)[0]
    found = training.embeddings(model, ["CCO", "?", "CCN"]).to_pandas()
    vectors = torch.tensor(found.filter(regex=r"^e\d").dropna().to_numpy()).float()
    expected = training.predict(model, gnnops.data.load(["CCO", "CCN"], like=model.schema))
    torch.testing.assert_close(model.head(vectors), expected)
    with pytest.raises(ValueError, match="name one"):
        training.embeddings(folder, "CCO")


def test_a_notebook_shows_text_as_text():
    shown = training.Predictions(["<b>"], [["<script>"]] * 30, ["a & b"])._repr_html_()
    assert "<script>" not in shown and "<b>" not in shown
    assert shown.count("&lt;script&gt;") == 20 and "first 20 of 30" in shown


def test_models_of_other_targets_are_not_averaged(folder):
    other = models.create("gin", gnnops.data.load(FRAME, targets="active"))
    with pytest.raises(ValueError, match="same task and targets"):
        training.predictions([*training.load_all(folder), other], "CCO")
    with pytest.raises(TypeError, match="one model"):
        training.explain(folder, "CCO")

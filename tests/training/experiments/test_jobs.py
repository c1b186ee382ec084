"""Runs in several processes, and what a comparison leaves as evidence."""

import os
import signal
from functools import partial

import networkx as nx
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import gnnops
from gnnops import models, training
from gnnops._processes import WorkerDied, in_order, in_processes
from gnnops.training import loop
from tests import molecules

FRAME = molecules.frame(60)
FRAME.loc[5, "smiles"] = "C1C"
DATA = gnnops.data.load(FRAME, targets="active", skip_bad=True)
KARATE = gnnops.data.load_graph(nx.karate_club_graph(), targets="club")
SMALL = {"epochs": 3, "hidden": 8, "layers": 2}


def runs(found):
    return [(run.validation, run.scores, run.details) for row in found.models for run in row.runs]


@pytest.mark.parametrize(
    ("names", "data", "options"),
    [
        ("gsn+,wl-kernel", DATA, {"folds": 3}),
        ("gcn", KARATE, {"repeats": 2}),
        ("gcn", KARATE, {"repeats": 2, "task": "link"}),
    ],
)
def test_jobs_give_the_same_scores(names, data, options):
    lines = [], []
    alone, dealt = (
        training.compare(
            names, data, jobs=jobs, progress=lines[jobs - 1].append, **options, **SMALL
        )
        for jobs in (1, 2)
    )
    assert runs(alone) == runs(dealt) and sorted(lines[0]) == sorted(lines[1])


def test_a_worker_that_dies_loses_only_its_epoch(tmp_path, monkeypatch):
    expected, validate = training.compare("gin", DATA, folds=3, **SMALL), loop._validate

    def dying(state, problem, number):
        if number == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return validate(state, problem, number)

    monkeypatch.setattr(loop, "_validate", dying)
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    lines = []
    found = training.compare(
        "gin", DATA, folds=3, jobs=2, folder=tmp_path / "runs", progress=lines.append, **SMALL
    )
    assert (tmp_path / "died").exists() and runs(found) == runs(expected)
    assert len(lines) == len(set(lines)) == 9


def test_a_model_that_fails_in_a_worker_stops_no_other():
    class Failing(models.GIN):
        def embed_nodes(self, batch):
            raise MemoryError("too large")

    found = training.compare([Failing, "gin"], DATA, repeats=2, jobs=2, **SMALL)
    assert found.problems == {"Failing": "too large"} and len(found.models[0].runs) == 2


def _product(size, worker, tell):
    if not size:
        os._exit(3)
    return float((torch.ones(size, size) @ torch.ones(size, size)).sum()), torch.get_num_threads()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_have_threads_of_their_own(method):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = _product(300, 0, None)  # which starts this process's threads
        assert list(in_order(in_processes([partial(_product, 300)], 1, method=method))) == [
            expected
        ]
    finally:
        torch.set_num_threads(before)


def test_a_job_that_always_dies_is_given_up():
    found = sorted(in_processes([partial(_product, 0), partial(_product, 2)], 2))
    assert isinstance(found[0].error, WorkerDied) and "code 3" in str(found[0].error)
    assert found[1].value[0] == 8


@pytest.mark.parametrize("name", ["gin", "forest"])
def test_each_row_keeps_its_part_and_its_test_prediction(name, tmp_path):
    options = {"folds": 3, "metric": "roc-auc", "folder": tmp_path} | (
        SMALL if name == "gin" else {}
    )
    found, splits = training.compare(name, DATA, **options), training.make_splits(DATA, folds=3)
    for number, (run, split) in enumerate(zip(found.models[0].runs, splits, strict=True), 1):
        rows = pd.read_csv(tmp_path / name / f"run-{number}" / "predictions.csv")
        assert rows.smiles.tolist() == FRAME.smiles.tolist() and pd.isna(rows.part[5])
        for part, ids in split._asdict().items():
            assert rows.index[rows.part == part].tolist() == sorted(DATA.field("row")[ids].tolist())
        tested = rows[rows.prediction.notna()]
        assert (tested.part == "test").all() and (
            tested["true class"] == FRAME.active[tested.index]
        ).all()
        assert roc_auc_score(tested["true class"], tested["p(1)"]) == pytest.approx(run.test)
    again = training.compare(name, DATA, **options)
    assert again.models[0].runs[0].points == found.models[0].runs[0].points


def test_the_pairs_of_a_link_task_are_kept(tmp_path):
    found = training.compare("gcn", KARATE, task="link", folder=tmp_path, **SMALL)
    tested = pd.read_csv(tmp_path / "gcn" / "run-1" / "predictions.csv").query("part == 'test'")
    assert roc_auc_score(tested.linked, tested.probability) == pytest.approx(found.models[0].mean)
    assert all(
        nx.karate_club_graph().has_edge(u, v) == linked for u, v, _, linked, _ in tested.values
    )


def test_a_comparison_as_a_frame_a_table_and_a_plot(tmp_path):
    data = gnnops.data.load(FRAME, targets="value", skip_bad=True)
    found = training.compare({"<gin>": "gin"}, data, repeats=2, folder=tmp_path, **SMALL)
    (row,), frame = found.models, found.to_pandas()
    assert frame.model.tolist() == ["<gin>", "baseline: mean"] and frame.test[0] == row.mean
    assert found.to_pandas(runs=True).rmse[:2].tolist() == [run.scores["rmse"] for run in row.runs]
    assert "<td>&lt;gin&gt;</td>" in found._repr_html_() and "points" not in found.to_json()
    true, predicted = torch.tensor(row.runs[0].points)
    assert float((true - predicted).abs().mean()) == pytest.approx(row.runs[0].test, rel=1e-4)
    found.plot(tmp_path / "plot.svg")
    shown = (tmp_path / "plot.svg").read_text()
    assert all(text in shown for text in ("learning curves", "test predictions", "baseline: mean"))

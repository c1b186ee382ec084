import dataclasses
import json
import statistics
import weakref

import networkx as nx
import pytest
import torch

import gnnops
from gnnops import training
from gnnops.data import generators
from gnnops.training.experiments import classical, study
from gnnops.training.experiments.entries import parse_entries
from tests.training.processes import Killed

DATA = generators.motifs(60)
SMALL = {"epochs": 2, "hidden": 8, "layers": 2}


def outcomes(comparison):
    return [[(run.scores, run.details) for run in row.runs] for row in comparison.models]


def test_networks_and_kernels_are_tested_on_the_same_folds(monkeypatch):
    tested = []
    fit, cross_validate = study.fit, classical.cross_validate
    monkeypatch.setattr(
        study, "fit", lambda m, d, s, **k: tested.append(s.test) or fit(m, d, s, **k)
    )
    monkeypatch.setattr(
        classical,
        "cross_validate",
        lambda n, d, splits, *a: (
            tested.extend(s.test for s in splits) or cross_validate(n, d, splits, *a)
        ),
    )
    found = training.compare("wl-kernel, GIN,ppgn:hidden=4", DATA, folds=3, **SMALL)
    assert [ids.tolist() for ids in tested] == [
        s.test.tolist() for s in training.kfold_splits(DATA, 3)
    ] * 3
    assert [row.model for row in found.models] == ["wl-kernel", "gin", "ppgn:hidden=4"]
    assert [row.options.get("hidden") for row in found.models] == [None, 8, 4]
    for row in json.loads(found.to_json())["models"]:
        tests = [run["test"] for run in row["runs"]]
        assert row["mean"] == pytest.approx(statistics.mean(tests))
        assert row["deviation"] == pytest.approx(statistics.stdev(tests))
        assert f"{row['mean']:.1%} ± {row['deviation']:.1%}" in str(found)


def test_it_resumes_and_keeps_other_runs_safe(tmp_path):
    def run(stop_at=None, **options):
        steps = []

        def progress(step):
            steps.append(step)
            if len(steps) == stop_at:
                raise Killed

        options = SMALL | {"folds": 2, "progress": progress} | options
        return outcomes(training.compare("gin,graphlet-kernel", DATA, **options)), len(steps)

    expected, steps = run()
    with pytest.raises(Killed):
        run(3, folder=tmp_path)
    with pytest.raises(FileNotFoundError, match="command again"):
        training.load(tmp_path / "gin" / "run-2")
    (begun,) = training.load_all(tmp_path)
    assert "run-2 unfinished" in " ".join(training.predictions(begun, DATA[:1]).notes)
    assert run(folder=tmp_path) == (expected, steps - 3)
    assert run(folder=tmp_path) == (expected, 0)
    for change, message in (({"epochs": 3}, "epochs 2, not 3"), ({"folds": 3}, "other splits")):
        with pytest.raises(ValueError, match=message):
            run(folder=tmp_path, **change)
    with pytest.raises(ValueError, match="other splits"):
        training.compare("gcn", DATA, folder=tmp_path, **SMALL)
    for model, split, (scores, _) in zip(
        training.load_all(tmp_path), training.kfold_splits(DATA, 2), expected[0], strict=True
    ):
        assert training.evaluate(model, DATA[split.test], metric="ap") == scores["ap"]
    next(tmp_path.glob("gin/run-1/*.safetensors")).unlink()
    with pytest.raises(ValueError, match=r"remove .*run-1 to train it anew"):
        run(folder=tmp_path)


def test_a_model_that_fails_does_not_stop_the_others():
    graphs = [nx.path_graph(size) for size in [3, 4] * 5 + [20_000]]
    for graph in graphs:
        graph.graph["y"] = len(graph) % 2
    found = training.compare("delta-3-lgnn,gin", gnnops.data.load(graphs), **SMALL)
    assert [row.model for row in found.models] == ["gin"]
    assert "would need" in found.problems["delta-3-lgnn"]


def test_repeats_draw_new_splits_and_weights():
    (row,) = training.compare("gin", DATA, repeats=2, seed=5, **SMALL).models
    (second,) = training.compare("gin", DATA, seed=6, **SMALL).models[0].runs
    assert row.runs[0].details != row.runs[1].details == second.details


def test_memory_is_that_of_each_model():
    models = "ppgn:hidden=64,gin"
    large, small = training.compare(models, DATA, **SMALL | {"epochs": 1}).models
    assert large.memory > 50e6 > small.memory


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ("gin,pgn", {}, "unknown model 'pgn'; try ppgn"),
        ("gin:hiden=3", {}, "no option 'hiden'"),
        ("gin:hidden=x", {}, "hidden must be of type int"),
        ("gin,gat:heads=5", {}, "heads must divide"),
        ("wl-kernel", {"epochs": 3}, "epochs does not go with wl-kernel"),
        ("gin", {"metric": "mae"}, "the metrics of classification"),
        ("gin,gin:lr=-1", {}, "lr must be"),
        ("gin,gcn:consistency=1:layers=1", {}, "at least two"),
        ("s3,s4", {"k": 3}, "give it to one model"),
        ("", {}, "at least one model"),
    ],
)
def test_faults_are_found_before_any_training(names, options, message):
    with pytest.raises(ValueError, match=message):
        training.compare(names, DATA, progress=pytest.fail, **options)


def test_a_rare_class_is_scored_by_its_ranking():
    rare = DATA.with_field("y", (torch.arange(60) < 10).long(), "graph")
    assert training.compare("gin", rare, **SMALL).metric == "roc-auc"


def test_lists_of_patterns_and_baselines_of_an_ablation():
    labels = "gsn:patterns=cycle5,0-1 1-2:consistency=1,1-2-gnn"
    first, second = parse_entries(labels, "graph", {"references": 8}, DATA, "accuracy")
    assert (first.options["templates"], second.name) == ("cycle5,0-1 1-2", "1-2-gnn")
    assert (first.settings["references"], second.settings["references"]) == (8, None)


def test_notes_on_what_bears_on_the_scores(tmp_path):
    rows = [f"{'C' * (1 + i // 2)},{int(i < 8)},{['train', 'test'][i % 2]}" for i in range(80)]
    (tmp_path / "m.csv").write_text("\n".join(["smiles,y,split", *rows, "N,,train"]))
    data = gnnops.data.load(tmp_path / "m.csv")
    found = training.compare("gcn,m1", data, folds=5, validation=0.5, plain=True, **SMALL)
    for note in (
        *("set aside", "1 graph(s) have no target", "1 test part(s)"),
        *("m1 has no option plain", "gcn does not read the edges' features"),
    ):
        assert note in " ".join(found.notes)
    assert 0 <= found.models[0].mean <= 1
    given = training.compare("gin", data, validation=0.5, **SMALL)
    assert "20 test molecule(s) are in the training part too" in " ".join(given.notes)


def test_the_best_is_chosen_on_validation_in_the_metrics_direction():
    graphs = [nx.path_graph(2 + i % 9) for i in range(60)]
    for graph in graphs:
        graph.graph["y"] = len(graph) / 5
    data = gnnops.data.load(graphs)
    found = training.compare("gin:lr=0,gin:lr=0.02", data, **SMALL | {"epochs": 15})
    assert found.best.model == json.loads(found.to_json())["best"] == "gin:lr=0.02"
    rigged = [dataclasses.replace(row, mean=-row.validation) for row in found.models]
    assert dataclasses.replace(found, models=rigged).best.model == "gin:lr=0.02"
    by_accuracy = dataclasses.replace(found, metric="accuracy")
    assert by_accuracy.best.model == "gin:lr=0"
    split = training.random_split(data)
    expected = (data.y[split.test] - data.y[split.train].mean()).abs().mean()
    assert found.baseline.mean == pytest.approx(float(expected))
    assert f"baseline: mean {expected:#.4g}" in " ".join(str(found).split())


def test_the_baseline_names_the_majority_class():
    data = DATA.with_field("y", (torch.arange(60) % 3 > 0).long(), "graph")
    found = training.compare("gin", data, folds=2, **SMALL)
    assert found.baseline.mean == pytest.approx(2 / 3)
    assert found.baseline.runs[0].scores["roc-auc"] == 0.5


@pytest.mark.parametrize(("positive", "share"), [(None, 0.1), ("Inactive", 0.9)])
def test_ap_is_of_the_rarer_class_unless_one_is_named(positive, share, tmp_path):
    graphs = [nx.Graph([(0, 1)], y="inactive" if i % 10 else "active") for i in range(100)]
    data = gnnops.data.load(graphs)
    found = training.compare("gin", data, metric="ap", positive=positive, folder=tmp_path, **SMALL)
    assert found.baseline.mean == pytest.approx(share)
    assert f"the class {(positive or 'active').lower()!r}" in " ".join(found.notes)
    (model,) = training.load_all(tmp_path)
    assert training.evaluate(model, data[:10]) == pytest.approx(share, abs=0.02)
    with pytest.raises(ValueError, match="positive"):
        training.compare(
            "gin",
            data,
            metric="ap",
            positive="inactive" if positive is None else None,
            folder=tmp_path,
            **SMALL,
        )


def test_a_second_program_is_kept_out_of_the_folder(tmp_path):
    def intrude(_):
        with pytest.raises(OSError, match="another program is training there"):
            training.compare("gin", DATA, folder=tmp_path, **SMALL)
        raise Killed

    with pytest.raises(Killed):
        training.compare("gin", DATA, folder=tmp_path, progress=intrude, **SMALL)
    places = "", "gin/run-1", "gin/run-1/checkpoint"
    for place in places:
        (tmp_path / place / f".{'a' * 32}.partial").touch()
    training.compare("gin", DATA, folder=tmp_path, **SMALL)
    assert not list(tmp_path.rglob("*.partial"))


class Greedy(gnnops.models.GIN):
    def embed_nodes(self, batch):
        return torch.empty(1 << 58)


def test_a_failed_allocation_fails_one_model():
    found = training.compare(["gin", Greedy, "gcn"], DATA, **SMALL)
    assert [row.model for row in found.models] == ["gin", "gcn"]
    assert "allocate" in found.problems["Greedy"]


def test_a_kernel_holds_one_gram_matrix_and_checks_its_peak(monkeypatch):
    from gnnops import graph_kernels

    matrices, make = [], graph_kernels.WeisfeilerLehman.fit_transform

    def watched(self, data):
        assert all(earlier() is None for earlier in matrices)
        matrices.append(weakref.ref(matrix := make(self, data)))
        return matrix

    monkeypatch.setattr(graph_kernels.WeisfeilerLehman, "fit_transform", watched)
    training.compare("wl-kernel", DATA)
    assert len(matrices) == 5
    monkeypatch.setattr(gnnops._backends.native, "host_memory", lambda: int(1.5 * 8 * 60**2))
    with pytest.raises(MemoryError, match="Gram matrix of 60 graphs"):
        training.compare("wl-kernel", DATA)


@pytest.mark.parametrize("key", ["identity", "result", "validation"])
def test_a_damaged_record_is_named(tmp_path, key):
    training.compare("gin", DATA, folder=tmp_path, **SMALL)
    path = tmp_path / "gin" / "run-1" / "run.json"
    record = json.loads(path.read_text())
    del (record if key in record else record["result"])[key]
    path.write_text(json.dumps(record))
    with pytest.raises(ValueError, match=r"run-1/run\.json: it is damaged"):
        training.compare("gin", DATA, folder=tmp_path, **SMALL)

"""From a user's file to a saved model, and from that to one row for each row of another file."""

import csv
import io
import json
import signal
import subprocess
import sys
from functools import partial

import pytest

import gnnops
from gnnops import training
from gnnops.cli import main

SMALL = ["--hidden=8", "--layers=2", "--device=cpu"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, *lines):
    with open(name, "w") as file:
        print(*lines, sep="\n", file=file)


def predicted(capsys, *arguments):
    capsys.readouterr()
    assert main(["predict", "runs", *arguments]) == 0
    printed = capsys.readouterr()
    return list(csv.reader(io.StringIO(printed.out))), printed.err


def molecules(header, cells):
    write(
        "train.csv", header, *(f"{'C' * (1 + i // 2)}{'NO'[i % 2]},{cells(i)}" for i in range(40))
    )


def test_every_input_row_has_an_output_row(capsys):
    molecules("smiles,label", lambda i: ["=amine", "alcohol"][i % 2])
    assert (
        main(["train", "train.csv", "--out=runs", "--folds=2", "--epochs=30", "--lr=0.02", *SMALL])
        == 0
    )
    write("new.csv", "name;SMILES", "a;OCCC", "b;=1+1", "# 3;[U]", "d;", "", "e;CCCO")
    (header, *rows), notes = predicted(capsys, "new.csv")
    doubt = "p(=amine) spread", "p(alcohol) spread", "similarity", "outside"
    assert header == [
        "line",
        "name",
        "smiles",
        "prediction",
        "p(=amine)",
        "p(alcohol)",
        *doubt,
        "error",
    ]
    lines, names, smiles, classes, amine, alcohol, *_, errors = zip(*rows, strict=True)
    assert (lines, names) == (tuple("23457"), ("a", "b", "# 3", "d", "e"))
    assert smiles == ("OCCC", "'=1+1", "[U]", "", "CCCO")
    assert [error[:6] for error in errors] == ["", "line 3", "", "line 5", ""]
    assert classes[0] == classes[4] == "alcohol" and classes[1] == amine[1] == ""
    assert float(amine[2]) + float(alcohol[2]) == pytest.approx(1)
    assert "element: 'U' never occurred" in notes and "mean of 2 runs" in notes
    write("gap.csv", "smiles", "CO", '""', "CN")
    assert [row[1] for row in predicted(capsys, "gap.csv")[0][1:]] == ["CO", "", "CN"]

    assert main(["predict", "runs", "new.csv", "--json", "--out=new.json"]) == 0
    with open("new.json") as file:
        assert json.load(file)["rows"][1][2:4] == ["=1+1", None]
    assert main(["predict", "runs", "new.csv", "--out=new.csv"]) == 1


@pytest.mark.parametrize(
    ("cells", "low", "high"),
    [
        (lambda i: f"{i % 2},{'' if i % 5 else i % 2}", 0, 1),
        (lambda i: f"{900.5 + i},{950 - i / 3}", 800, 1100),
    ],
    ids=["multi-label", "regression"],
)
def test_target_columns_keep_their_names_and_units(capsys, cells, low, high):
    molecules("smiles,First,Second", cells)
    options = ["--target=first,second", "--epochs=2", "--validation=0.3"]
    assert main(["train", "train.csv", "--out=runs", *options, *SMALL]) == 0
    (header, *rows), _ = predicted(capsys, "train.csv")
    assert (
        header == ["line", "smiles", "First", "Second", "similarity", "outside"] and len(rows) == 40
    )
    assert all(low < float(cell) < high for row in rows for cell in row[2:4])


@pytest.mark.parametrize("reading", [[], ["--random-features=2"]])
def test_nodes_and_links_by_their_own_ids(capsys, reading):
    write(
        "edges.csv",
        "source,target",
        *(f"n{i},n{(i + step) % 30}" for i in range(30) for step in (2, 4)),
    )
    write("labels.csv", "node,class", *(f"n{i},{['even', 'odd'][i % 2]}" for i in range(30)))
    write("pairs.csv", "n0,n6", "n0,n99", "n0,n1", "n0,n6")
    common = ["train", "edges.csv", "--out=runs", "--epochs=3", *SMALL, *reading]
    assert main([*common, "--task=node", "--labels=labels.csv", "--model=gcn"]) == 0
    (header, *rows), _ = predicted(capsys, "edges.csv")
    assert header == ["node", "prediction", "p(even)", "p(odd)"]
    assert sorted(row[0] for row in rows) == sorted(f"n{i}" for i in range(30))

    assert main([*common, "--task=link", "--model=sage"]) == 1
    assert "task node, not link" in capsys.readouterr().err
    assert main([*common, "--task=link", "--model=sage,gcn", "--out=links"]) == 0
    for arguments, message in ((["links"], "several models"), (["links/sage"], "--pairs")):
        assert main(["predict", *arguments, "edges.csv"]) == 1
        assert message in capsys.readouterr().err
    assert main(["predict", "links/sage", "edges.csv", "--pairs=pairs.csv", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row[1] for row in rows] == ["n6", "n99", "n1", "n6"]
    assert rows[0] == rows[3] != rows[2] and rows[1][2:] == [None, "'n99' is not a node of edges"]


def test_a_model_from_python_remembers_how_its_data_was_read(capsys):
    write("edges.csv", *(f"{i},{(i + 1) % 20}" for i in range(20)))
    write("x.csv", *(f"{i},{i},{i % 3 + 1}" for i in range(20)))
    write("y.csv", *(f"{i},{i % 2}" for i in range(20)))
    data = gnnops.data.load_graph(
        "edges.csv", labels="y.csv", features="x.csv", normalize=True, directed=True
    )
    model = gnnops.models.create("gcn", data, hidden=8)
    training.fit_nodes(model, data, training.random_split(data), epochs=2)
    training.save(model, "runs")
    assert main(["predict", "runs", "edges.csv", "--features=x.csv"]) == 0
    expected, model = capsys.readouterr().out, training.load("runs")
    read = partial(gnnops.data.load_graph, "edges.csv", features="x.csv")
    for same in (data, read(like=model.schema), read(directed=True)):
        assert training.predictions(model, same).to_csv() == expected
    with pytest.raises(ValueError, match=r"directed=True; load it with like="):
        training.predictions(model, read())


@pytest.mark.parametrize("options", [["--normalize", "--random-features=3"], ["--no-attributes"]])
def test_python_and_the_command_give_the_same_rows(capsys, options):
    write("edges.csv", *(f"{i},{(i + 1) % 20},{i}" for i in range(20)))
    write("x.csv", "node,a,type", *(f"{i},{i},{i % 3}" for i in range(20)))
    write("y.csv", *(f"{i},{i % 2}" for i in range(20)))
    files = ["edges.csv", "--features=x.csv"]
    arguments = ["--task=node", "--labels=y.csv", "--out=runs", "--epochs=2", "--seed=4"]
    assert main(["train", *files, *arguments, *options, *SMALL]) == 0
    rows, (model,) = predicted(capsys, *files)[0], training.load_all("runs")
    for like in (model.schema, None):
        data = gnnops.data.load_graph("edges.csv", features="x.csv", like=like)
        assert list(csv.reader(io.StringIO(training.predictions(model, data).to_csv()))) == rows


def test_a_row_that_the_model_cannot_take_fails_alone(capsys):
    molecules("smiles,y", lambda i: i % 2)
    data = gnnops.data.load("train.csv")
    training.save(gnnops.models.create("delta-3-lgnn", data, layers=1), "runs")
    write("new.csv", "smiles", "CCO", "C" * 999, "CCN", "C1")
    (header, *rows), notes = predicted(capsys, "new.csv")
    assert header[-1] == "error" and [bool(row[2]) for row in rows] == [True, False, True, False]
    assert "the graph, with 999 nodes" in rows[1][-1] and "1 row(s) could not be scored" in notes
    write("bad.csv", "smiles", "C1", "oops")
    assert [row[-1][:6] for row in predicted(capsys, "bad.csv")[0][1:]] == ["line 2", "line 3"]


def test_a_killed_command_resumes_and_predicts_in_new_processes(capsys):
    arguments = ["train", "motifs", "--epochs=4", "--folds=2", "--dropout=0.2", *SMALL]
    command = [sys.executable, "-m", "gnnops"]
    with subprocess.Popen(
        [*command, *arguments, "--out=killed"], stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("run 2 of 2" in line for line in process.stderr)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert main([*arguments, "--out=killed"]) == main([*arguments, "--out=runs"]) == 0
    printed = subprocess.check_output([*command, "predict", "killed", "motifs"], text=True)
    assert list(csv.reader(io.StringIO(printed))) == predicted(capsys, "motifs")[0]

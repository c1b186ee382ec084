import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gnnops
from gnnops.cli import main

QUICK = ["train", "motifs", "--epochs", "2", "--hidden", "8", "--layers", "2", "--device", "cpu"]


def first_run(capsys):
    return json.loads(capsys.readouterr().out)["models"][0]["runs"][0]


def test_train_repeats_under_a_seed(capsys):
    runs = []
    for seed in "001":
        assert main([*QUICK, "--virtual-node", "--json", "--seed", seed]) == 0
        runs.append(first_run(capsys) | {"seconds": 0, "memory": 0})
    assert runs[0] == runs[1]
    assert runs[0]["details"]["history"] != runs[2]["details"]["history"]


def test_train_shows_progress_a_table_and_a_plot(capsys, tmp_path):
    plot = tmp_path / "new" / "plot.svg"
    assert (
        main([*QUICK, "--model", "gin,graphlet-kernel", "--folds", "2", "--plot", str(plot)]) == 0
    )
    printed = capsys.readouterr()
    assert "gin, run 2 of 2: epoch 2/2" in printed.err
    assert "2 random folds (450 train, 50 validation, 500 test graphs)" in printed.out
    assert re.search(r"\ngin +[\d.]+% ± [\d.]+% .* s .* MB +[\d,]+\ngraphlet-kernel", printed.out)
    assert "graphlet-kernel" in plot.read_text()


def test_train_with_the_consistency_loss_and_random_features(capsys):
    losses = []
    for extra in (["0"], ["1", "--references", "8", "--first-to-last"]):
        assert main([*QUICK, "--random-features", "2", "--json", "--consistency", *extra]) == 0
        details = first_run(capsys)["details"]
        assert 0 < details["correlation"] <= 1
        losses.append(details["history"][0]["loss"])
    assert losses[1] > losses[0] + 0.3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "absent.zip"], "absent.zip: no such file"),
        (["train", __file__], "unknown format"),
        ([*QUICK, "--epochs", "0"], "epochs must be at least 1"),
        ([*QUICK, "--readout", "median"], "not 'median'"),
        ([*QUICK, "--references", "4"], "need a consistency weight"),
        ([*QUICK, "--random-features", "0"], "at least 1"),
        ([*QUICK, "--plot", "a.txt"], "must end in .png"),
        ([*QUICK, "--model", "pna", "--towers", "0"], "towers must divide"),
        ([*QUICK, "--model", "id-gnn-fast:conv=gcn:edge-features"], "read no edge features"),
        ([*QUICK, "--model", "absent.module:Net"], "No module named 'absent'"),
        ([*QUICK, "--out", f"{__file__}/runs"], f"{__file__}/runs: it cannot be written"),
        (["predict", "nowhere", "motifs"], "no model is saved there"),
        ([*QUICK, "--device", "cuda:99"], "no device cuda:99"),
    ],
)
def test_a_fault_is_one_line(arguments, cause, capsys):
    assert main(arguments) == 1
    printed = capsys.readouterr()
    assert printed.out == ""
    assert cause in printed.err
    assert printed.err.count("\n") == 1


def test_info(capsys):
    assert main(["info", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["problems"] == []
    assert bool(report["cuda_architectures"]) == bool(report["nvcc"])


def test_a_broken_install_says_what_is_wrong(tmp_path):
    package = Path(gnnops.__file__).parent
    shutil.copytree(package, tmp_path / "gnnops", ignore=shutil.ignore_patterns("lib"))
    for arguments in (["info"], QUICK):
        command = [sys.executable, "-m", "gnnops", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 1
        assert "kernels are not built; reinstall" in done.stdout + done.stderr


def test_import_loads_no_heavy_library():
    heavy = {"sklearn", "torch_geometric", "triton", "networkx", "torch._dynamo"}
    heavy |= {"rdkit", "safetensors", "matplotlib", "scipy", "igraph", "pyarrow", "bs4"}
    code = f"import sys, gnnops.cli; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_help_fits_two_screens_and_explains_every_option(capsys):
    pages = []
    for flag in ("--help", "--help-all"):
        with pytest.raises(SystemExit):
            main(["train", flag])
        pages.append(capsys.readouterr().out)
    assert len(pages[0].splitlines()) <= 50 and "--towers" not in pages[0]
    assert re.search(r"--towers N +the number of slices", pages[1])
    assert "an option of your model" not in pages[1]


def test_compare_takes_the_target_that_it_asks_for(tmp_path, capsys):
    (tmp_path / "m.csv").write_text("smiles,a,b\nCC,1.5,0\nCO,2.5,1\nCN,1,1\n")
    arguments = ["compare", str(tmp_path / "m.csv"), "--methods=wl"]
    assert main(arguments) == 1 and "--target" in capsys.readouterr().err
    assert main([*arguments, "--target=b"]) == 0 and "100.00%" in capsys.readouterr().out

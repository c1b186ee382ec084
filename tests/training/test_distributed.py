"""Two processes on gloo, against one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from gnnops.cli import main
from gnnops.training.splits import deal
from tests.training.processes import CASES, dealt, trained


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*launcher, *local, "-m", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


def test_every_network_trains_as_in_one_process(tmp_path):
    torchrun("tests.training.processes", tmp_path)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first["resumed"], first["drop-gnn"], rtol=0, atol=0)
    assert_close(first["dealt"], dealt(None), rtol=0, atol=0)
    assert len(list(tmp_path.glob("*/*/run-*/model.json"))) == 3 + 2
    for label, (name, options, settings) in CASES.items():
        if name != "drop-gnn":  # each process draws its own runs
            alone = trained(name, options, settings | {"compile": False})
            assert_close({label: first[label]}, {label: alone}, rtol=1e-6, atol=1e-6)


def test_the_command(tmp_path, capsys):
    arguments = [
        "train",
        "motifs",
        "--model=wl-kernel,2-gnn",
        "--epochs=1",
        "--hidden=8",
        "--layers=1",
    ]
    arguments += ["--device=cpu", "--json"]
    shared = json.loads(torchrun("gnnops", *arguments, "--out", tmp_path))
    assert main(arguments) == 0
    alone = json.loads(capsys.readouterr().out)
    assert (shared["processes"], alone["processes"]) == (2, 1)
    for one, other in zip(shared["models"], alone["models"], strict=True):
        assert one["runs"][0]["scores"] == pytest.approx(other["runs"][0]["scores"], abs=0.011)
    assert main(["predict", str(tmp_path), "motifs"]) == 0


def test_shares_are_balanced_by_cost():
    costs = torch.tensor([100, 1, 1, 60, 1, 37])
    assert torch.bincount(deal(costs, 2), costs).tolist() == [100, 100]


def test_a_fault_in_one_process_stops_all_before_they_mix_runs(tmp_path):
    (tmp_path / "gin" / "run-1").mkdir(parents=True)
    (tmp_path / "gin" / "run-1" / "model.json").write_text("{")  # only the first process saves
    options = ["--model=gin,graphlet-kernel", "--epochs=1", "--hidden=4", "--layers=1"]
    with pytest.raises(AssertionError):
        torchrun("gnnops", "train", "csl", *options, "--device=cpu", "--out", tmp_path)
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["gin"]

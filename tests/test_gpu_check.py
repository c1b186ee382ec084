"""`make gpu-check` and the GPU's benchmarks, as far as a CPU can show them."""

import copy
import os
import sys
import time

import pytest
import torch

import gnnops
from benchmarks import harness, report
from benchmarks.check import __main__ as check
from benchmarks.check import summary, targets, worker
from benchmarks.check.journal import Journal
from benchmarks.check.processes import Workshop
from benchmarks.training import replayer, shuffled, trainer
from tests.promises import assert_same_bits

TESTS = """
import os, pytest, torch, gnnops

@pytest.fixture(params=["cpu"])
def device(request):
    return request.param

@pytest.mark.kernel
def test_launches(device):
    assert gnnops.scatter(torch.ones(1), torch.tensor([0])) == 1

@pytest.mark.kernel
def test_is_wrong(device):
    assert 1 == 2

@pytest.mark.kernel
def test_alarms_the_sanitizer(device, capfd):
    with capfd.disabled():
        print("========= Invalid __global__ write of size 4")

def test_of_another_part(device):
    pass
"""
# Takes items as a worker does, without the seconds that importing torch takes.
WORKER = """
import os, time
from pathlib import Path
from benchmarks.check.journal import Journal
from benchmarks.check.processes import FINISHED
journal, names = Journal(Path(os.environ["JOURNAL"])), ["crashes", "hangs", "works", "long", "last"]
journal.announce("tests", names)
for name in names:
    if journal.claim("tests", name, os.environ["CHECK_WORKER"]):
        if name == "crashes":
            os._exit(3)
        time.sleep(60 * (name == os.environ["SLOW"]))
        journal.write("tests", name, "passed")
        if name == os.environ.get("UNTIL"):
            break
print(FINISHED)
"""


def outcomes(journal, part):
    return {record["name"].split("::")[-1]: record["status"] for record in journal.records(part)}


def test_a_rehearsal(tmp_path, capsys):
    (tmp_path / "test_sample.py").write_text(TESTS)
    results, out = tmp_path / "results", tmp_path / "out"
    options = f"--rehearse --built --workers 1 --results {results} --out {out} --wheels {tmp_path}"
    assert check.main(["kernels", *options.split(), "--files", str(tmp_path / "test_sample.py")])
    assert outcomes(Journal(out / "results.jsonl"), "kernels") == {
        "test_launches[cpu]": "passed",
        "test_is_wrong[cpu]": "failed",
        "test_alarms_the_sanitizer[cpu]": "failed",
    }
    assert sorted(os.listdir(out)) == ["log.txt", "results.jsonl", "summary.md"]
    missing, launched = (out / "summary.md").read_text().split("\nLaunched:")
    assert "- aggregate\n" in launched and "- edge_dot\n" in missing
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("rehearsal", "assert 1 == 2", "Invalid __global__"))


def test_no_gpu_is_a_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(SystemExit, match="finds no GPU"):
        check.main(["--results", str(tmp_path)])


def test_work_goes_on_past_a_crash_or_a_hang_and_resumes_after_a_deadline(tmp_path):
    shop = Workshop(tmp_path, None)

    def work(seconds, patience, **environment):
        command, deadline = [sys.executable, "-c", WORKER], time.time() + seconds
        shop.work(
            "tests", command, 1, deadline, patience, JOURNAL=str(shop.journal.path), **environment
        )
        return list(outcomes(shop.journal, "tests").values())

    assert work(60, 1, SLOW="hangs", UNTIL="works") == ["failed"] * 2 + ["passed"] + ["waiting"] * 2
    assert work(0.7, 60, SLOW="long")[3:] == ["waiting"] * 2
    assert "- tests: long" in "\n".join(summary.page(shop.journal)).split("Not reached: 2")[1]
    assert work(60, 60, SLOW="") == ["failed"] * 2 + ["passed"] * 3


@pytest.mark.parametrize("tool", ["no-sanitizer", "true"])
def test_a_worker_that_never_starts_is_a_failure(tool, tmp_path):
    shop = Workshop(tmp_path, None)
    shop.work("memcheck", [tool], 2, time.time() + 60, 60)
    assert outcomes(shop.journal, "memcheck") == {"workers": "failed"}


def test_ratios_stand_beside_their_targets(tmp_path):
    journal, results = Journal(tmp_path / "results.jsonl"), []
    for name, peers in (("sum molecules 64", [1, 8]), ("sum power-law-1e8 64", [4, None])):
        seconds = {p: s for p, s in zip(("CSR", "PyG"), peers, strict=True) if s} | {"gnnops": 1}
        results.append({"name": name, "seconds": seconds, "bandwidth": {"gathered": 0.5}})
        results[-1] |= {"peers": ["CSR"], "notes": {} if peers[1] else {"CSR": "differs"}}
        machine = {"bytes_per_second": 1, "flops_per_second": 1}
        journal.write("float32", name, "passed", result=results[-1], row="", machine=machine)
    page = "\n".join(summary.page(journal))
    assert "cuSPARSE | ≥ 1.5 | 2.00 (1.00) | 2 of 12 | met on average |" in page
    assert "PyG | ≥ 4 | 8.00 (8.00) | 1 of 12 | met |" in page
    assert "each edge | ≥ 0.7 | 0.50 (0.50) | 1 of 3 | missed |" in page
    assert "GUDHI | ≥ 50 |  | 0 of 2 | not measured |" in page
    assert "ran and agreed: 1\n\n- sum power-law-1e8 64" in page
    assert targets.worst_case(results) == "sum molecules 64"


def test_every_target_has_its_cases():
    settings = harness.Settings(torch.device("cpu"), torch.float32, targets.WIDTHS, None, 1)
    for name, (family, _) in targets.schedule().items():
        assert worker.find_case(settings, family, name).name == name


def test_a_peer_that_fails_is_noted_and_one_that_differs_stops_the_case():
    def measured(dtype=torch.float32, **peers):
        case = harness.Case("", "", lambda: harness.Contest(right, peers))
        settings = harness.Settings(torch.device("cpu"), dtype, [], None)
        return harness.measure(case, settings, harness.Machine(1, 1), 0, "$^")

    def right():
        return torch.ones(3)

    def large():
        raise torch.OutOfMemoryError("CUDA out of memory")

    result = measured(large=large, right=right)
    assert set(result.seconds) == {"gnnops", "right"}
    assert report.row(result, False).endswith("large: out of memory")
    with pytest.raises(AssertionError, match="differs"):
        measured(wrong=lambda: 2 * right())
    assert "differs" in measured(torch.bfloat16, wrong=lambda: 2 * right()).notes["wrong"]


def test_replayed_steps_are_the_eager_ones(device):
    data = gnnops.data.generators.motifs(20)
    batches = [batch.to(device) for batch in gnnops.data.Loader(data, 8)]
    model = gnnops.models.create("gin", data, hidden=16, layers=2).to(device)
    twin = copy.deepcopy(model)
    torch.manual_seed(1)
    replay = replayer(model, batches)
    replay(), replay()
    torch.manual_seed(1)
    trainer(twin, lambda: [batches[0], *shuffled(batches), *shuffled(batches)])()
    assert_same_bits(model.state_dict(), twin.state_dict())

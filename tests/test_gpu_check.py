"""`make gpu-check` and the GPU's benchmarks, as far as a CPU can show them."""

import copy
import os
import time

import pytest
import torch

import gnnops
from benchmarks import harness, report
from benchmarks.check import __main__ as check
from benchmarks.check import on_card, results, summary, targets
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
def test_was_done(device):
    assert 2 == 3

@pytest.mark.kernel
def test_is_wrong(device):
    assert 1 == 2

@pytest.mark.kernel
def test_crashes(device):
    os._exit(3)

def test_of_another_part(device):
    pass
"""


def outcomes(folder, part):
    return {one["name"].split("::")[-1]: one["status"] for one in results.latest(folder)[part]}


def test_a_rehearsal_goes_on_from_earlier_results_and_past_a_crash(tmp_path, capsys):
    (tmp_path / "test_sample.py").write_text(TESTS)
    folder, out = tmp_path / "results", tmp_path / "out"
    results.add(tmp_path, "kernels", "::test_was_done[cpu]", "passed")
    found = {"gpus": [], "optional": {}, "kernels": ["aggregate", "edge_dot"]}
    results.add(tmp_path, "commands", "machine", "passed", found=found)
    options = f"kernels --rehearse --built --workers 1 --results {folder} --out {out}"
    options += f" --wheels {tmp_path} --earlier {tmp_path}/results.jsonl"
    assert check.main([*options.split(), "--files", str(tmp_path / "test_sample.py")]) == 1
    assert outcomes(out, "kernels") == {
        "test_was_done[cpu]": "passed",
        "test_launches[cpu]": "passed",
        "test_is_wrong[cpu]": "failed",
        "test_crashes[cpu]": "failed",
    }
    assert sorted(os.listdir(out)) == ["log.txt", "results.jsonl", "summary.md"]
    missing, launched = (out / "summary.md").read_text().split("\nLaunched:")
    assert "- aggregate\n" in launched and "- edge_dot\n" in missing
    printed = capsys.readouterr().out
    assert "rehearsal" in printed and "assert 1 == 2" in printed


def test_no_gpu_is_a_failure(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert check.main(["first", "--results", str(tmp_path), "--wheels", str(tmp_path)]) == 1
    assert "finds no GPU" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("script", "failed"),
    [
        ("echo ========= COMPUTE-SANITIZER; echo ========= ERROR SUMMARY: 0 errors", False),
        ("echo ========= Invalid __global__ write of size 4", True),
        ("exit 86", True),
        ("sleep 60", False),
    ],
)
def test_a_sanitizer_is_heard_and_stopped_at_the_deadline(script, failed, tmp_path, monkeypatch):
    monkeypatch.setattr(results, "sanitizer", lambda _: ["sh", "-c", script])
    (tmp_path / "log.txt").touch()
    check.run_part(check.parse(["--results", str(tmp_path)]), "memcheck", time.time() + 1)
    assert outcomes(tmp_path, "memcheck") == ({"as a whole": "failed"} if failed else {})


def test_ratios_stand_beside_their_targets(tmp_path):
    timed, machine = [], {"bytes_per_second": 1, "flops_per_second": 1}
    for name, peers in (("sum molecules 64", [1, 8]), ("sum power-law-1e8 64", [4, None])):
        seconds = {p: s for p, s in zip(("CSR", "PyG"), peers, strict=True) if s} | {"gnnops": 1}
        timed.append({"name": name, "seconds": seconds, "bandwidth": {"gathered": 0.5}})
        timed[-1] |= {"peers": ["CSR"], "notes": {} if peers[1] else {"CSR": "differs"}}
        found = {"result": timed[-1], "row": "", "machine": machine, "dtype": "float32"}
        results.add(tmp_path, "headline", name, "passed", **found)
    page = "\n".join(summary.page(results.latest(tmp_path)))
    assert "cuSPARSE | ≥ 1.5 | 2.00 (1.00) | 2 of 12 | met on average |" in page
    assert "PyG | ≥ 4 | 8.00 (8.00) | 1 of 12 | met |" in page
    assert "each edge | ≥ 0.7 | 0.50 (0.50) | 1 of 3 | missed |" in page
    assert "GUDHI | ≥ 50 |  | 0 of 2 | not measured |" in page
    assert "ran and agreed: 1\n\n- sum power-law-1e8 64" in page
    assert targets.worst_case(timed) == "sum molecules 64"


def test_every_target_has_its_cases():
    settings = harness.Settings(torch.device("cpu"), torch.float32, targets.WIDTHS, None, 1)
    for name in targets.schedule():
        assert on_card.find_case(settings, name).name == name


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

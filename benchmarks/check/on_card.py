"""The commands, the benchmarks and the profile, as tests for `plugin.py` to select."""

import json
import os
import subprocess
import sys
import time
import warnings
from contextlib import nullcontext
from dataclasses import asdict
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

import gnnops
from benchmarks import harness, report
from benchmarks.check import machine_code, results, targets
from benchmarks.check.plugin import OPTIONS, device
from gnnops import diagnostics

_REHEARSAL_SCALE = 1e-3
_SLOW_PEERS = "compiled|turbo-gnn|torch-scatter"  # which must first be compiled or built
part = pytest.mark.part


def output_of(*command: object, **variables: str) -> str:
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | variables
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def in_a_process(function: str, *arguments: str) -> list[str]:
    code = f"from benchmarks.check.on_card import {function}; {function}(*{arguments!r})"
    return [sys.executable, "-c", code]


@part("commands")
def test_every_family_of_ops(record_property):
    found = diagnostics.report(check=True)
    optional = "gudhi", "igraph", "torch_scatter", "turbo_gnn", "cudnn"
    found["optional"] = {name: bool(find_spec(name)) for name in optional}
    if device() == "cuda":
        architecture = "sm_{}{}".format(*torch.cuda.get_device_capability())
        kernels = machine_code.resources(architecture=architecture)
        found["kernels"] = [*(kernel.name for kernel in kernels), *results.TRITON_KERNELS]
    else:
        ops = torch._C._dispatch_get_all_op_names()
        found["kernels"] = [machine_code.readable(op) for op in ops if op.startswith("gnnops::")]
    record_property("found", found)
    assert found["problems"] == []


@part("commands")
def test_the_command_trains_resumes_and_predicts(tmp_path):
    def command(*arguments: object) -> list[object]:
        return [sys.executable, "-m", "gnnops", *arguments, "--device", device(), "--json"]

    train = [*command("train", "motifs", "--model", "gin", "--epochs", 12), "--out"]
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    output_of(*train, whole)
    # The second run is stopped once it has a checkpoint, and then goes on from there.
    with subprocess.Popen([*map(str, train), cut], stdout=subprocess.DEVNULL) as run:
        while run.poll() is None and not any(cut.rglob("checkpoint*")):
            time.sleep(0.01)
        run.kill()
    output_of(*train, cut)
    first, second = (json.loads(output_of(*command("predict", f, "motifs"))) for f in (whole, cut))
    assert first == second


def overrun() -> None:
    """Reads one row past a tensor, by too little to leave a block of PyTorch's allocator."""
    graph = gnnops.Graph(torch.tensor([[2], [0]], device="cuda"), 3)
    graph.plan.in_sources.add_(1)
    gnnops.aggregate(torch.ones(3, 4, device="cuda"), graph).tolist()


@part("commands")
@pytest.mark.skipif(not torch.cuda.is_available(), reason="the sanitizer needs a driver")
def test_memcheck_finds_a_planted_overrun():
    command = [*results.sanitizer("memcheck"), *in_a_process("overrun")]
    with pytest.raises(AssertionError, match=r"Invalid __global__ read|ERROR SUMMARY: [1-9]"):
        output_of(*command, PYTORCH_NO_CUDA_MEMORY_CACHING="1")


def settings_for(dtype: str) -> harness.Settings:
    warnings.filterwarnings("ignore", "Sparse .*")
    large = 1 if device() == "cuda" else _REHEARSAL_SCALE
    return harness.Settings(
        torch.device(device()), getattr(torch, dtype), targets.WIDTHS, None, large
    )


def find_case(settings: harness.Settings, name: str) -> harness.Case:
    cases = import_module(f"benchmarks.{targets.schedule()[name][0]}").cases(settings)
    return {case.name: case for case in cases}[name]


@cache
def _machine(dtype: str) -> harness.Machine:
    return harness.Machine.measure(settings_for(dtype))


def _measure(name: str, dtype: str, skip: str, record) -> None:
    settings, machine = settings_for(dtype), _machine(dtype)
    try:
        case = find_case(settings, name)
        result = harness.measure(case, settings, machine, 0.5 * (device() == "cuda"), skip)
    except ModuleNotFoundError as error:
        pytest.skip(f"{error.name} is not installed")
    found = {"result": asdict(result), "row": report.row(result, True), "machine": asdict(machine)}
    for item in (found | {"dtype": dtype}).items():
        record(*item)


def _cases(part_of):
    """The first case of each target comes first, in both dtypes."""
    headline = {row.cases[0][1] for row in targets.ROWS}
    cases = [(name, dtype) for dtype in results.DTYPES for name in targets.schedule()]
    return [
        pytest.param(*case, id=", ".join(case), marks=part(part_of(case[0] in headline, case[1])))
        for case in sorted(cases, key=lambda case: case[0] not in headline)
    ]


@pytest.mark.parametrize(("name", "dtype"), _cases(lambda first, d: "headline" if first else d))
def test_speed(name, dtype, record_property):
    _measure(name, dtype, _SLOW_PEERS, record_property)


@pytest.mark.parametrize(("name", "dtype"), _cases(lambda *_: "peers"))
def test_with_all_peers(name, dtype, record_property):
    skip = targets.schedule()[name][1] if device() == "cuda" else "compiled"
    _measure(name, dtype, skip, record_property)


def profiled(name: str, dtype: str) -> None:
    """One warm run of ours, between the marks that Nsight Compute waits for."""
    run = find_case(settings_for(dtype), name).build().ours
    run()
    with torch.cuda.profiler.profile() if device() == "cuda" else nullcontext():
        run()
        getattr(torch, device()).synchronize()


@part("profile")
def test_profile():
    path = Path(OPTIONS.results) / "profile.ncu-rep"
    timed = [one["result"] for one in results.timings(results.latest(path.parent), OPTIONS.dtype)]
    name = OPTIONS.case or targets.worst_case(timed) or next(iter(targets.schedule()))
    ncu = ["ncu", "--clock-control", "none", "--set", "full", "--profile-from-start", "off"]
    ncu += ["--kernel-name-base", "mangled", "--kernel-name", f"regex:{results.OUR_KERNELS}"]
    ncu += ["--launch-count", "10", "--force-overwrite", "--export", path]
    output_of(*([] if OPTIONS.rehearse else ncu), *in_a_process("profiled", name, OPTIONS.dtype))
    details = "" if OPTIONS.rehearse else output_of("ncu", "--import", path, "--page", "details")
    path.with_suffix(".txt").write_text(f"{name}, {OPTIONS.dtype}\n{details}")
